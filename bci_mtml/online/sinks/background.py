"""Sending events from a thread of their own, so that no receiver can delay a decision."""

import json
import logging
import threading
from collections import deque
from dataclasses import asdict
from typing import Protocol

from bci_mtml.online.sink import EVENT_FORMAT, CommandEvent

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_CLOSING_SECONDS = 1.0


class Receiver(Protocol):
    def deliver(self, event: CommandEvent) -> None:
        """It may wait, and raises an error if the event cannot be sent."""

    def close(self) -> None:
        """It may be called from another thread while `deliver` waits."""


def as_json(event: CommandEvent) -> bytes:
    """One line of ASCII, without its line break."""
    return json.dumps({"format": EVENT_FORMAT, **asdict(event)}, default=float).encode()


class BackgroundSink:
    """A `Sink` for any receiver. A slow one gets every start and end in order, and only the newest heartbeat.

    While a receiver is away, an end is kept and tried again. A start is not, since a robot that returns must not act
    on what was meant a minute ago.
    """

    def __init__(self, target: str, receiver: Receiver) -> None:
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
