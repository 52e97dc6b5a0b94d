"""Sending events to a `--send` TARGET: UDP, OSC, keys or a serial port. Each has a thread, so no decision waits."""

import atexit
import errno
import importlib.util
import json
import logging
import os
import re
import socket
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from types import ModuleType
from typing import Any, Protocol
from urllib.parse import urlsplit

from bci_mtml.online.decision import CommandEvent
from bci_mtml.utils.errors import InputError, import_extra
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)

EVENT_FORMAT = 1
TARGET_HELP = "udp://HOST:PORT, osc://HOST:PORT, serial:PORT or keys:left_hand=left,right_hand=right"
_RETRY_SECONDS = 0.25
_CLOSING_SECONDS = 1.0
_OSC_ADDRESS = re.compile(r"(/[A-Za-z0-9_.-]+)+")
_SERIAL_TARGET = re.compile(r"serial:(?://(?=.))?(?P<port>[^?]+)(?:\?baud=(?P<baud>[1-9][0-9]{2,6}))?", re.IGNORECASE)
_BAUD = 115200
_OTHER_KEY_NAMES = {"escape": "esc", "return": "enter", "control": "ctrl", "comma": ","}
_ON_X = sys.platform not in ("win32", "darwin")


class _Receiver(Protocol):
    def deliver(self, event: CommandEvent) -> None:
        """It may wait, and raises an error if the event cannot be sent."""

    def close(self) -> None:
        """It may be called from another thread while `deliver` waits."""


def _as_json(event: CommandEvent) -> bytes:
    """One line of ASCII, without its line break."""
    return json.dumps({"format": EVENT_FORMAT, **asdict(event)}, default=float).encode()


class BackgroundSink:
    """`send` never waits or fails. A slow receiver gets every start and end in order, and only the newest heartbeat.

    While a receiver is away, an end is kept and tried again. A start is not, since a robot that returns must not act
    on what was meant a minute ago.
    """

    def __init__(self, target: str, receiver: _Receiver) -> None:
        self._target = target
        self._receiver = receiver
        self._waiting: deque[CommandEvent] = deque()
        self._changed = threading.Condition()
        self._is_closing = False
        self._is_closed = threading.Event()
        self._is_away = False
        self._thread = threading.Thread(target=self._run, name=f"send {target}", daemon=True)
        self._thread.start()

    def send(self, event: CommandEvent) -> None:
        with self._changed:
            if self._waiting and self._waiting[-1].kind == "heartbeat":
                self._waiting.pop()
            self._waiting.append(event)
            self._changed.notify()

    def close(self) -> None:
        """Deliver the events that still wait, for about a second at most."""
        if self._is_closed.is_set():
            return
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        try:
            self._thread.join(_CLOSING_SECONDS)
            if self._thread.is_alive():
                logger.warning("%s did not take its last events. Check that it has stopped.", self._target)
        finally:  # a second Ctrl-C must not leave a key down
            self._is_closed.set()
            try:
                self._receiver.close()
            except Exception as error:  # the other sinks must still be closed
                logger.warning("%s did not close (%s).", self._target, error)

    def _run(self) -> None:
        while (event := self._next()) and not self._is_closed.is_set():
            try:
                self._receiver.deliver(event)
            except Exception as error:  # each library has errors of its own
                self._keep_ends(event, error)
            else:
                if self._is_away:
                    logger.info("%s is back.", self._target)
                self._is_away = False

    def _next(self) -> CommandEvent | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closing)
            return self._waiting.popleft() if self._waiting else None

    def _keep_ends(self, failed: CommandEvent, error: Exception) -> None:
        if not self._is_away and not self._is_closed.is_set():
            logger.warning("Cannot send to %s (%s). Decoding goes on, and it is tried again.", self._target, error)
        self._is_away = True
        with self._changed:
            self._waiting = deque(event for event in (failed, *self._waiting) if event.kind == "end")
        self._is_closed.wait(_RETRY_SECONDS)


class _Datagrams:
    """The socket is not connected, so a receiver that starts later, or starts again, misses only what came before."""

    def __init__(self, target: str, scheme: str) -> None:
        path = re.sub(r"^\w+:(//)?[^/?#]*", "", target).rstrip("/")  # all that follows the port
        self._osc = import_extra("pythonosc.osc_message_builder", "outputs") if scheme == "osc" else None
        self._prefix = path or "/bci"
        if path and not self._osc:
            raise InputError(f"The target {target} must end with its port, as in udp://127.0.0.1:5005.")
        if not _OSC_ADDRESS.fullmatch(self._prefix):
            raise InputError(f"The target {target} has no valid OSC address. Write it as osc://127.0.0.1:9000/robot.")
        host = port = None
        with suppress(ValueError):
            host, port = urlsplit(target).hostname, urlsplit(target).port
        if not (host and port):
            raise InputError(f"The target {target} needs a host and a port from 1 to 65535: {scheme}://127.0.0.1:5005.")
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        except (OSError, UnicodeError) as error:
            raise InputError(f"The target {target} names a host that is not known. Give its IP address.") from error
        # For a name such as localhost, most receivers listen on IPv4 alone.
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        self._address = address
        self._socket = socket.socket(family, socket.SOCK_DGRAM)

    def deliver(self, event: CommandEvent) -> None:
        content = _as_json(event)
        if self._osc:  # with only the types that every receiver knows: no nil, and no double
            arguments = [event.label or "", float(event.confidence or 0), float(event.time), EVENT_FORMAT]
            content = self._osc.build_msg(f"{self._prefix}/{event.kind}", arguments).dgram
        self._socket.sendto(content, self._address)

    def close(self) -> None:
        self._socket.close()


class _Keyboard:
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
    key = _OTHER_KEY_NAMES.get(name.lower(), name.lower())
    if key in library.Key.__members__:
        return library.Key[key]
    if len(key) != 1:
        raise InputError(
            f"The target {target} names the key {name}, which is not known. Give a letter, a digit, or one of: "
            f"{', '.join(library.Key.__members__)}."
        )
    # Given a character, pynput sends X a made-up event that games ignore. Given its code, it presses the key.
    return library.KeyCode.from_vk(ord(key)) if _ON_X and key.isascii() else library.KeyCode.from_char(key)


class _SerialPort:
    """A port that fails is opened again for the next event, so a device may be unplugged and plugged in."""

    def __init__(self, target: str) -> None:
        if not (match := _SERIAL_TARGET.fullmatch(target)):
            raise InputError(f"Write the target {target} as serial:COM3, or as serial:/dev/ttyACM0?baud=9600.")
        self._port = import_extra("serial", "outputs").Serial(baudrate=int(match["baud"] or _BAUD), exclusive=True)
        self._port.port = match["port"]
        self._is_writing = False
        try:
            self._port.open()
        except (OSError, ValueError) as error:
            raise InputError(f"The target {target} does not open: {_trouble(error)}") from error

    def deliver(self, event: CommandEvent) -> None:
        self._is_writing = True
        try:
            if not self._port.is_open:
                self._port.open()
            self._port.reset_input_buffer()  # a device whose answers nobody reads may stop until somebody does
            self._port.write(_as_json(event) + b"\n")
        except Exception:
            self._port.close()
            raise
        finally:
            self._is_writing = False

    def close(self) -> None:
        if self._is_writing:
            with suppress(Exception):  # it may have failed meanwhile
                self._port.cancel_write()
                self._port.reset_output_buffer()  # closing would wait for the device to take it
        self._port.close()


def _trouble(error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code in (errno.EACCES, errno.EPERM):
        return "you may not use the port. On Linux, join the group dialout, and log in again."
    # On Windows a busy port is "Access is denied", which pyserial passes on as text alone.
    if code in (errno.EBUSY, errno.EWOULDBLOCK) or "PermissionError" in str(error):
        return "the port is busy. Close any other program that uses it, such as a serial monitor."
    ports = sorted(port.device for port in import_extra("serial.tools.list_ports", "outputs").comports())
    found = f"The ports here are {', '.join(ports)}." if ports else "No serial port is in sight."
    return f"{os.strerror(code) if code else error}. Plug the device in, or correct the port's name. {found}"


def open_target(target: str, classes: Sequence[str] | None = None) -> BackgroundSink:
    """Open one of `TARGET_HELP`, or raise `InputError`, and send nothing yet. Keys are only for these `classes`."""
    target = target.strip()
    match scheme := target.partition(":")[0].lower():
        case "udp" | "osc":
            return BackgroundSink(target, _Datagrams(target, scheme))
        case "serial":
            return BackgroundSink(target, _SerialPort(target))
        case "keys":
            return BackgroundSink(target, _Keyboard(target, classes))
    raise InputError(f"Cannot send to {target!r}. Give {TARGET_HELP}.")
