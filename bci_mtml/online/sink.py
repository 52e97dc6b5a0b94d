"""Commands as events, and what the pipeline needs of their receivers."""

from dataclasses import dataclass
from typing import Literal, Protocol

EVENT_FORMAT = 1  # of an event as JSON
HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class CommandEvent:
    """Each command has one "start" and one "end". It ends before the next one starts.

    Attributes
    ----------
    kind : "start", "end" or "heartbeat". A heartbeat says that the decoder is alive, and goes only to sinks.
    label : the command's class. A heartbeat has that of the running command, or None if there is none.
    time : in seconds, on the clock of the signal's time stamps.
    confidence : the probability of `label` in the newest decision that chose it; None without a label.
    """

    kind: Literal["start", "end", "heartbeat"]
    label: str | None
    time: float
    confidence: float | None = None


class Sink(Protocol):
    """A receiver of commands, such as a socket, a serial port or the keyboard.

    The pipeline supplies the heartbeats, every `HEARTBEAT_SECONDS`, from the loop that decodes. A sink has no timer,
    so the heartbeats stop when that loop hangs.
    """

    def send(self, event: CommandEvent) -> None:
        """Return at once, and raise nothing, however slow or absent the receiver is."""

    def close(self) -> None:
        """Deliver the events that still wait, for about a second at most. The running command has been ended."""
