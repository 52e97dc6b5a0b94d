"""How a model's training trials were recorded and prepared, which later trials have to match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from bci_mtml.datasets.channels import match_channels
from bci_mtml.datasets.inputs import TRANSPOSE, as_trials, is_near
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.errors import InputError, warn


class ArrayRate(NamedTuple):
    """The rate that is assumed for epochs that state none."""

    sfreq: float
    n_samples: int | None  # only for epochs of this length, since another may mean another rate


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    n_channels: int
    ch_names: tuple[str, ...] | None
    array_channels: tuple[str, ...] | None = None  # what an array holds, if that is more than the model uses
    sfreq: float | None
    array_rate: ArrayRate | None = None
    preparation: Preparation | None
    band: tuple[float, float] | None
    average_reference: bool
    simulated: bool

    @classmethod
    def of(cls, trials: Trials) -> "Acquisition":
        return cls(
            n_channels=trials.X.shape[1],
            ch_names=trials.ch_names,
            sfreq=trials.sfreq,
            array_rate=_rate_of(trials),
            preparation=trials.preparation,
            band=trials.passband,
            average_reference=trials.average_reference,
            simulated=trials.simulated,
        )

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> "Acquisition":
        """The inverse of `asdict`, after a way through JSON."""

        def optional_tuple(key: str) -> Any:
            return header[key] and tuple(header[key])

        return cls(
            n_channels=header["n_channels"],
            ch_names=optional_tuple("ch_names"),
            array_channels=optional_tuple("array_channels"),
            sfreq=header["sfreq"],
            array_rate=header["array_rate"] and ArrayRate(*header["array_rate"]),
            preparation=header["preparation"] and Preparation.from_header(header["preparation"]),
            band=optional_tuple("band"),
            average_reference=header["average_reference"],
            simulated=header["simulated"],
        )

    def pick(self, channels: Sequence[int]) -> "Acquisition":
        names = self.ch_names and tuple(self.ch_names[index] for index in channels)
        return replace(self, n_channels=len(channels), ch_names=names, array_channels=None)

    def completed_by(self, trials: Trials) -> "Acquisition":
        """With what a person's trials say, and a cohort that came as bare arrays did not."""
        is_assumed = self.array_rate and self.array_rate.sfreq == trials.sfreq
        is_stated = self.array_rate and self.array_rate.n_samples is None
        return replace(
            self,
            ch_names=self.ch_names or trials.ch_names,
            sfreq=self.sfreq or (None if is_assumed else trials.sfreq),
            array_rate=self.array_rate if is_stated else _rate_of(trials) or self.array_rate,
            preparation=self.preparation or trials.preparation,
            band=self.band or trials.passband,
            simulated=self.simulated or trials.simulated,
        )

    def read(
        self, X: Any, y: ArrayLike | None = None, subjects: ArrayLike | None = None, runs: ArrayLike | None = None
    ) -> Trials:
        """Any input as trials with these channels in this order: by name if both have names."""
        trials = as_trials(X, y, subjects, runs, self.ch_names, self.band)
        self._check_preparation(trials)
        if not trials.sfreq and (rate := self.array_rate) and rate.n_samples in (None, trials.X.shape[2]):
            trials = replace(trials, sfreq=rate.sfreq)
        if self.array_channels and not trials.ch_names and trials.X.shape[1] == len(self.array_channels):
            trials = replace(trials, ch_names=self.array_channels)
        if trials.average_reference != self.average_reference:
            trials = replace(trials, average_reference=self.average_reference)
        if self.ch_names and trials.ch_names and self.ch_names != trials.ch_names:
            return trials.pick(match_channels(self.ch_names, trials.ch_names, trials.source))
        if (found := trials.X.shape[1]) != self.n_channels:
            remedy = TRANSPOSE if trials.X.shape[2] == self.n_channels else "Give the same channels in the same order."
            raise InputError(f"{trials.source} has {found} channels, and the model has {self.n_channels}. {remedy}")
        return trials

    def _check_preparation(self, trials: Trials) -> None:
        """A band that mostly misses the model's holds other rhythms, and is refused. Other differences cost less."""
        ours, theirs = self.preparation, trials.preparation
        remedy = "Prepare them as the model's were (its `preparation_`), or fit a model on trials like these."
        for what, unit, expected, found in (
            ("band", "Hz", self.band, trials.passband),
            ("window", "s", ours and ours.window, theirs and theirs.window),
        ):
            if expected and found and tuple(expected) != tuple(found) and (theirs or not is_near(expected, found)):
                spans = [f"{low:g} to {high:g} {unit}" for low, high in (found, expected)]
                problem = f"{trials.source}: the trials' {what} is {spans[0]}, and the model's is {spans[1]}."
                overlap = min(expected[1], found[1]) - max(expected[0], found[0])
                if what == "band" and overlap < min(expected[1] - expected[0], found[1] - found[0]) / 2:
                    raise InputError(f"{problem} {remedy}")
                warn(f"{problem} {remedy}")
        if ours and theirs and ours.causal != theirs.causal:
            how = ["both ways", "forwards only"]
            problem = f"the trials were filtered {how[theirs.causal]}, and the model's {how[ours.causal]}"
            warn(f"{trials.source}: {problem}. {remedy}")


def _rate_of(trials: Trials) -> ArrayRate | None:
    return ArrayRate(trials.sfreq, trials.X.shape[2]) if trials.sfreq and trials.kind == "epochs" else None
