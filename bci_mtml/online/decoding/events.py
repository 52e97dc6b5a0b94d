"""From a label at every step to one start and one end for each command."""

from collections import deque
from dataclasses import replace

from bci_mtml.online.sink import CommandEvent

_MOST_WAITING = 10_000  # hours of commands, for a caller who never takes them


class CommandTracker:
    """`running` is the command that has started and not ended, with its newest time and confidence."""

    def __init__(self) -> None:
        self.running: CommandEvent | None = None
        self._events: deque[CommandEvent] = deque(maxlen=_MOST_WAITING)

    def choose(self, label: str, time: float, confidence: float) -> None:
        newest = CommandEvent(kind="start", label=label, time=time, confidence=confidence)
        if not self.running or self.running.label != label:
            self.end(time)
            self._events.append(newest)
        self.running = newest

    def end(self, time: float) -> None:
        if self.running:
            self._events.append(replace(self.running, kind="end", time=max(time, self.running.time)))
        self.running = None

    def take(self) -> list[CommandEvent]:
        return [self._events.popleft() for _ in range(len(self._events))]
