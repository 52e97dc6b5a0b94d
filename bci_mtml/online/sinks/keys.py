"""Commands as keys, which stay down from a command's start to its end."""

import atexit
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from bci_mtml.core.errors import InputError, import_extra
from bci_mtml.core.groups import group_name
from bci_mtml.online.sink import CommandEvent

logger = logging.getLogger(__name__)

_OTHER_NAMES = {"escape": "esc", "return": "enter", "control": "ctrl", "comma": ","}
_ON_X = sys.platform not in ("win32", "darwin")


class Keyboard:
    def __init__(self, target: str, classes: Sequence[str] | None) -> None:
        names = _key_names(target, classes)
        library, self._controller = _connect(target)
        self._keys = {label: _key(library, name, target) for label, name in names.items()}
        self._held: Any = None
        self._is_closed = False
        self._lock = threading.Lock()
        atexit.register(self.close)

    def deliver(self, event: CommandEvent) -> None:
        if event.kind == "heartbeat":
            return
        with self._lock:
            self._release()
            if event.kind == "start" and not self._is_closed:
                self._held = self._keys.get(group_name(event.label))
                if self._held is not None:
                    self._controller.press(self._held)

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._lock:
            self._is_closed = True
            self._release()

    def _release(self) -> None:
        if self._held is not None:
            self._controller.release(self._held)
            self._held = None


def _key_names(target: str, classes: Sequence[str] | None) -> dict[str, str]:
    names: dict[str, str] = {}
    for pair in target.partition(":")[2].rstrip(", ").split(","):
        label, _, name = (part.strip() for part in pair.partition("="))
        if not (label and name):
            raise InputError(f"The target {target} needs CLASS=KEY pairs, as in keys:left_hand=left,right_hand=right.")
        if classes is not None and group_name(label) not in map(group_name, classes):
            raise InputError(f"The target {target} names the class {label}. The commands are {', '.join(classes)}.")
        if names.setdefault(group_name(label), name) != name:
            raise InputError(f"The target {target} gives the class {label} two keys. Keep one.")
    return names


def _connect(target: str) -> tuple[ModuleType, Any]:
    if importlib.util.find_spec("pynput") is None:
        import_extra("pynput", "outputs")
    try:
        library = importlib.import_module("pynput.keyboard")  # on X, the import itself opens the screen
        controller = library.Controller()
    except Exception as error:  # Xlib's errors, or pynput's ImportError in their place
        display = os.environ.get("DISPLAY")
        cause = f"the X display {display} does not answer" if display else "DISPLAY is not set"
        raise InputError(
            f"The target {target} needs a screen to press keys on, but {cause if _ON_X else error}. "
            "Run the command in a desktop session, or send to udp://HOST:PORT."
        ) from error
    if _ON_X and os.environ.get("WAYLAND_DISPLAY"):
        logger.warning("Under Wayland, the keys reach only programs that run through XWayland.")
    return library, controller


def _key(library: ModuleType, name: str, target: str) -> Any:
    key = _OTHER_NAMES.get(name.lower(), name.lower())
    if key in library.Key.__members__:
        return library.Key[key]
    if len(key) != 1:
        raise InputError(
            f"The target {target} names the key {name}, which is not known. Give a letter, a digit, or one of: "
            f"{', '.join(library.Key.__members__)}."
        )
    # Given a character, pynput sends X a made-up event that games ignore. Given its code, it presses the key.
    return library.KeyCode.from_vk(ord(key)) if _ON_X and key.isascii() else library.KeyCode.from_char(key)
