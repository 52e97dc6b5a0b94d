"""Recognising a cohort's own people, who must not be decoded by a model that has learned their trials.

A mean covariance depends on the head and on how the cap sat that day, and hardly on the window or the filter.
"""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials
from bci_mtml.preprocessing.covariances import average_referenced, covariances_of
from bci_mtml.preprocessing.recentring import Centre

FEWEST_CHANNELS = 6  # on fewer, two people's means can be as alike as one person's
_SAMPLE = 24  # trials
_FEWEST_TRIALS = 4
_SAME_HEAD = 0.125  # times the root of the channels: between the distances within and across PhysioNet's people
_TIED = 1.05


@dataclass(frozen=True, kw_only=True, eq=False)
class Members:
    title: str  # of the cohort
    names: list[str]
    means: Array  # (people, channels, channels)
    sfreq: float | None  # of their recordings

    @classmethod
    def of(cls, cohort: Trials) -> Self:
        people = cohort.by_subject()
        means = np.stack([mean_of(covariances_of(trials)[:, 0]) for trials in people.values()])
        return cls(title=cohort.source, names=list(people), means=means, sfreq=cohort.sfreq)

    @property
    def are_recognisable(self) -> bool:
        return self.means.shape[-1] >= FEWEST_CHANNELS

    def pick(self, channels: Sequence[int]) -> Self:
        return replace(self, means=self.means[:, channels][:, :, channels])

    def recognised(self, trials: Trials) -> list[str]:
        """Whose trials these are: nobody's, one member's, or also their copies'."""
        if not self.are_recognisable:
            return []
        size = trials.X.shape[1]
        covariances = covariances_of(trials.select(_sample(len(trials))))[:, 0]
        centre = Centre.at(average_referenced(mean_of(covariances), size))
        # The data's own directions count, since ICA or a flat channel may have removed some.
        if (rank := size - round(np.trace(centre.null))) < FEWEST_CHANNELS - 1:
            return []
        ratios = np.linalg.eigvalsh(centre.whitener @ self.means @ centre.whitener)[:, -rank:]
        distances = np.log(np.maximum(ratios, 1e-300)).std(axis=1)
        limit = min(_SAME_HEAD * np.sqrt(rank + 1), _TIED * distances.min() + 1e-6)
        return [name for name, distance in zip(self.names, distances, strict=True) if distance < limit]

    def among(self, people: Collection[Trials]) -> list[str]:
        """The members whose trials these are, with a warning that they are left out."""
        if not self.are_recognisable and any(trials.sfreq in (None, self.sfreq) for trials in people):
            warnings.warn(
                f"On under {FEWEST_CHANNELS} channels, the people of {self.title} cannot be recognised. If these "
                "trials come from it, leave their subject out of the cohort, or scores are too high.",
                stacklevel=5,
            )
        if found := list(dict.fromkeys(name for trials in people for name in self.recognised(trials))):
            warnings.warn(
                f"Some trials look like those of subject {', '.join(found)} of {self.title}, who is left out of it.",
                stacklevel=5,
            )
        return found

    def warn_if_among(self, trials: Trials) -> None:
        """For a model that is fitted already, and cannot leave them out."""
        if len(trials) >= _FEWEST_TRIALS and (found := self.recognised(trials)):
            warnings.warn(
                f"{trials.source}: the trials look like those of subject {', '.join(found)} of {self.title}, whom the "
                "model has learned from, so its score would be too high. Use `decoder.leaving_out(trials)`.",
                stacklevel=5,
            )


def mean_of(covariances: Array) -> Array:
    return Centre.of(covariances[_sample(len(covariances))]).mean


def _sample(count: int) -> Array:
    return np.linspace(0, count - 1, min(count, _SAMPLE)).astype(int)
