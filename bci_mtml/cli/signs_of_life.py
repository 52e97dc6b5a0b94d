"""Showing that a command is at work while it has nothing to say, as during an import, a long fit or a report."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

_PATIENCE_SECONDS = 0.8
_DONE = threading.Event()


class _Signs:
    """A terminal shows a clock, which the next output replaces. A pipe or a log gets a row of dots."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.RLock()
        self._started = self._spoke = time.monotonic()
        self._is_mid_line = False
        self._eraser = ""

    def write(self, stream: TextIO, text: str) -> int:
        with self._lock:
            if self._eraser:
                self._put(self._eraser, "")
            self._spoke = time.monotonic()
            self._is_mid_line = not text.endswith(("\n", "\r")) if text else self._is_mid_line
            return stream.write(text)

    def show_until_done(self) -> None:
        while not _DONE.wait(_PATIENCE_SECONDS / 8):
            with self._lock, suppress(OSError):  # nobody reads the pipe any more
                if time.monotonic() - self._spoke > _PATIENCE_SECONDS:
                    self._show()

    def _show(self) -> None:
        self._spoke = time.monotonic()
        if not self._stream.isatty():
            self._put(".", "\n")
            return
        seconds = round(self._spoke - self._started)
        sign = "-\\|/"[seconds % 4] if self._is_mid_line else f"Working: {seconds} s"  # a bar leaves one column free
        self._put(sign + "\b" * len(sign), " " * len(sign) + "\b" * len(sign))

    def _put(self, text: str, eraser: str) -> None:
        self._eraser = eraser
        self._stream.write(text)
        self._stream.flush()


class _Watched:
    def __init__(self, stream: TextIO, signs: _Signs) -> None:
        self._stream, self._signs = stream, signs

    def write(self, text: str) -> int:
        return self._signs.write(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def showing_life() -> Iterator[None]:
    """The signs go to standard error, whenever neither stream has had output for a while."""
    _DONE.clear()
    signs = _Signs(sys.stderr)
    shower = threading.Thread(target=signs.show_until_done, daemon=True)
    out, err = _Watched(sys.stdout, signs), _Watched(sys.stderr, signs)
    with redirect_stdout(out), redirect_stderr(err):
        shower.start()
        try:
            yield
        finally:
            end_signs_of_life()
            shower.join()
            err.write("")


def end_signs_of_life() -> None:
    """For a command that now runs in real time, and shows its own state."""
    _DONE.set()
