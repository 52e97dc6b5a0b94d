"""Ctrl-C, however often it is pressed, ends a command without a traceback."""

import atexit
import os
import signal
import sys
import time

from bci_mtml.core.background import wait_for_background

_CLEAN_UP_SECONDS = 3


class Interrupts:
    """The first Ctrl-C raises `KeyboardInterrupt`, and the next ones let the clean-up finish.

    If that takes over three seconds, another ends the process at once. A caller's process is left alone.
    """

    def __init__(self, is_main_program: bool) -> None:
        self._disarmed_at: float | None = None
        self._is_main_program = is_main_program
        if is_main_program and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._handle)
            atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)  # Python drops its handlers as it shuts down

    def disarm(self) -> None:
        """From now on, nothing would catch a `KeyboardInterrupt`."""
        self._disarmed_at = self._disarmed_at or time.monotonic()

    def leave(self, code: int) -> int:
        """Python would wait for a background fit or download whose result nobody wants any more."""
        self.disarm()
        if self._is_main_program and not wait_for_background(_CLEAN_UP_SECONDS):
            sys.stdout.flush()
            os._exit(code)
        return code

    def _handle(self, *_: object) -> None:
        if self._disarmed_at is None:
            self.disarm()
            raise KeyboardInterrupt
        if time.monotonic() - self._disarmed_at > _CLEAN_UP_SECONDS:
            os._exit(130)
