"""What the online decoder says: of one window, of one cued trial, and of a command's start and end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    from bci_mtml.report.spectra import TrialSpectra

Status = Literal["ok", "unsure", "rest", "invalid", "gap", "saturated", "artefact", "weak", "lost"]
ChannelState = Literal["good", "unknown", "missing", "invalid", "clipped", "flat", "noisy", "bridged", "swapped"]
Troubles = Mapping[str, ChannelState]  # of the channels that are not good
_PROBLEMS = {
    "invalid": "NaN or infinite samples",
    "gap": "a gap in the signal",
    "saturated": "a flat or clipped signal",
    "artefact": "far more power than the model knows (noise, or units such as raw counts)",
    "weak": "far less power than the model knows (wrong units, perhaps)",
    "lost": "the stream is lost or silent",
}


@dataclass(frozen=True)
class Fault:
    """Why a window cannot be decoded. `channels` is empty where no channel is to blame."""

    status: Status
    channels: tuple[str, ...] = ()

    def __str__(self) -> str:
        where = f" on {', '.join(self.channels[:5])}" if self.channels else ""
        return _PROBLEMS[self.status] + where + (f" and {len(self.channels) - 5} more" if self.channels[5:] else "")


@dataclass(frozen=True, eq=False, kw_only=True)
class Decision:
    """The decoder's answer for the window of samples `[end - window_samples, end)`.

    Attributes
    ----------
    end : the number of samples pushed up to the end of the window.
    time : the time stamp of the window's last sample, in seconds.
    label : the class, or None for an abstention and at rest.
    status : "ok" with a label, "unsure" below the threshold, "rest", or else the fault in the signal.
    probabilities : smoothed, in the order of `classes_`; all equal during a fault.
    window_probabilities : those of this window alone; None during a fault.
    evidence : with `rest`, how far each command is on the way to its start, from 0 to 1. It is 1 while that runs.
    channels : those at fault. Unless the status is a fault too, the window was decoded without them.
    troubles : what is wrong with each of those.
    gain : the signal's amplitude over the model's, where the two are far apart; otherwise 1.
    skipped : how many decisions were left out just before this one, to catch up.
    """

    end: int
    time: float
    label: str | None
    status: Status
    probabilities: Array
    window_probabilities: Array | None = None
    evidence: Mapping[str, float] = field(default_factory=dict)
    channels: tuple[str, ...] = ()
    troubles: Troubles = field(default_factory=dict)
    gain: float = 1.0
    skipped: int = 0

    @property
    def fault(self) -> Fault | None:
        return None if self.status in ("ok", "unsure", "rest") else Fault(self.status, self.channels)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredTrial:
    """A cued trial, as the decoder saw it before learning from it.

    Attributes
    ----------
    time, label : as given to `cue`.
    probabilities : of the trial's window, in the order of `classes_`; None if it could not be decoded.
    predicted : the most probable class. Where the cue is a command, rest is no candidate.
    learned : whether the model then learned from it.
    problem : in words, why it was not decoded, or not learned from; otherwise empty.
    spectra : of a trial that was learned from, each channel's power in `decibels` at the `frequencies`.
    """

    time: float
    label: str | None
    probabilities: Array | None = None
    predicted: str | None = None
    learned: bool = False
    problem: str = ""
    spectra: "TrialSpectra | None" = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True, slots=True)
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
