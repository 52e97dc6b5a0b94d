"""What the pipeline needs of an amplifier, of a source of cues and of a clock."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from bci_mtml.datasets.events import Marker as Marker
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array


class Clock:
    """Samples, cues and events all carry seconds on one clock, which never goes back."""

    def now(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class SourceAbsent(InputError):
    """The source is not there, is busy or has gone away, and may be tried again. The message says what to check."""


class SourceEnded(SourceAbsent):
    """The source has no more signal to give, as at the end of a file."""


@dataclass(frozen=True, kw_only=True)
class SignalInfo:
    """What an open source says of its signal.

    Attributes
    ----------
    ch_names : one for each channel, or None if the source does not know them.
    names_are_defaults : whether the names are only the maker's suggestion, which the wiring need not follow.
    scale : the microvolts in one unit of the samples.
    simulated : whether the signal is known to come from no person.
    has_markers : whether the chunks can carry markers.
    kind, is_text : the type that an LSL stream declares, and whether its samples are text.
    """

    sfreq: float
    n_channels: int
    ch_names: tuple[str, ...] | None
    names_are_defaults: bool = False
    scale: float = 1.0
    simulated: bool = False
    has_markers: bool = False
    kind: str = "EEG"
    is_text: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """Consecutive samples, with the markers that came with them.

    Attributes
    ----------
    samples : (channels, samples), in the source's unit.
    times : when each sample was taken, on the pipeline's clock. A jump of over 0.35 s counts as a gap at once, so a
        source whose packets come in longer bursts spaces its stamps by the rate.
    n_lost : for each sample, how many are known to be missing just before it; None if the source cannot tell.
        The pipeline marks a gap where they last longer than its `max_gap`.
    """

    samples: Array
    times: Array
    n_lost: Array | None = None
    markers: tuple[Marker, ...] = ()


class Signal(NamedTuple):
    """(channels, samples) in microvolts. The first after each connection counts as `after_gap` too."""

    ch_names: tuple[str, ...]
    sfreq: float
    samples: Array
    times: Array
    after_gap: bool


class Source(Protocol):
    """An amplifier. The pipeline calls `open`, `read` again and again, and `close`, never two of them at once.

    It closes a source that raises `SourceAbsent` from `read`, or that stays silent for five seconds, and then tries
    to open it about once a second. So a source needs no thread, timer or retry. It is given the pipeline's `Clock`
    when it is made, and refuses wrong options then.
    """

    @property
    def title(self) -> str:
        """How a message begins that is about this source: "The board cyton", "The stream 'EEG'"."""

    def open(self) -> SignalInfo:
        """Try once to start the signal. This may take seconds, and so runs in a background thread.

        Raises `SourceAbsent` if another try may succeed, and any other `InputError` if the user must change
        something. Either way nothing is left open.
        """

    def read(self) -> Chunk | None:
        """All that has arrived since the last call, or None, without waiting. Raises `SourceAbsent` once it is lost."""

    def close(self) -> None:
        """Let go of the device. It does nothing if the source is not open, and raises nothing if that has gone."""


class Cue(NamedTuple):
    """The start of a trial. It is recorded with its label, which the decoder is told only if `is_supervised`.

    The trial's answer is the most probable of `choices`, which are by default all the commands.
    """

    label: str
    time: float
    duration: float = 0.0
    is_supervised: bool = True
    choices: tuple[str, ...] = ()


class CueSource(Protocol):
    """Says when trials start: markers, or the live page. Neither call waits."""

    def connect(self) -> bool:
        """Go on connecting, and say whether decoding may begin."""

    def take_cues(self, markers: Sequence[Marker]) -> list[Cue]:
        """The new cues, once there is a signal. `markers` are those that came with it since the last call."""
