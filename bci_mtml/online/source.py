"""What the pipeline needs of an amplifier and of a clock, and what it tells those who watch."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from bci_mtml.datasets.events import Marker
from bci_mtml.online.decision import Decision, ScoredTrial
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    from bci_mtml.online.decoder import OnlineDecoder


class Clock:
    """Samples, cues and events all carry seconds on one clock, which never goes back."""

    now = staticmethod(time.perf_counter)
    sleep = staticmethod(time.sleep)


class SourceAbsent(InputError):
    """The source is not there, is busy or has gone away, and may be tried again. The message says what to check."""


class SourceEnded(SourceAbsent):
    """The source has no more signal to give, as at the end of a file."""


@dataclass(frozen=True, kw_only=True)
class SignalInfo:
    """What an open source says of its signal."""

    sfreq: float
    n_channels: int
    ch_names: tuple[str, ...] | None
    names_are_defaults: bool = False  # only the maker's suggestion, which the wiring need not follow
    scale: float = 1.0  # the microvolts in one unit of the samples
    simulated: bool = False  # known to come from no person
    kind: str = "EEG"  # as an LSL stream declares it
    is_text: bool = False


class Chunk(NamedTuple):
    """A jump of over 0.35 s in `times` is a gap at once, so a source with longer bursts spaces them by the rate."""

    samples: Array  # (channels, samples), in the source's unit
    times: Array  # when each sample was taken, on the pipeline's clock
    n_lost: Array | None = None  # for each sample, how many are missing just before it, if the source can tell
    markers: tuple[Marker, ...] = ()


class Signal(NamedTuple):
    ch_names: tuple[str, ...]
    sfreq: float
    samples: Array  # (channels, samples), in microvolts
    times: Array
    after_gap: bool  # as is the first after each connection


class Cue(NamedTuple):
    """The start of a trial. It is recorded with its label, which the decoder is told only if `is_supervised`."""

    label: str
    time: float
    duration: float = 0.0
    is_supervised: bool = True
    choices: tuple[str, ...] = ()  # the trial's answer is the most probable of these; by default, of all commands


class Source(Protocol):
    """An amplifier. The pipeline calls `open`, `read` again and again, and `close`, never two of them at once.

    It closes a source that raises `SourceAbsent` from `read`, or that stays silent for five seconds, and then tries
    to open it about once a second. So a source needs no thread, timer or retry.
    """

    title: str  # how a message about it begins: "The board cyton"

    def open(self) -> SignalInfo:
        """Try once, in the background. Any `InputError` but `SourceAbsent` says that the user must change something."""

    def read(self) -> Chunk | None:
        """All that has arrived since the last call, without waiting."""

    def close(self) -> None:
        """Let go of the device. It does nothing if the source is not open, and raises nothing if that has gone."""


class Observer:
    """A recording, a log or a display: it gets more than the commands, and overrides what it needs."""

    def on_connect(self, info: SignalInfo) -> None:
        """A source is about to be accepted, unless this raises `InputError`."""

    def on_signal(self, signal: Signal) -> None:
        """Every sample comes here, from the first, whether or not there is a decoder yet."""

    def on_cue(self, cue: Cue) -> None: ...

    def on_start(self, decoder: "OnlineDecoder", simulated: bool) -> None:
        """This decoder takes over. `simulated` says whether the signal or the model is."""

    def on_decision(self, decision: Decision) -> None: ...

    def on_trial(self, cue: Cue, trial: ScoredTrial, answer: str | None) -> None:
        """`answer` is None unless the cue is a command, and its trial could be decoded."""

    def close(self) -> None:
        """This may be called twice."""
