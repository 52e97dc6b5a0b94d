"""One person's covariances on their way into a fit, and the class means that a cohort keeps of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bci_mtml.datasets.trials import Trials
from bci_mtml.datasets.units import in_units_of, total_power
from bci_mtml.decoder.channel_check import ChannelMap
from bci_mtml.decoder.covariances import FeatureSpec, covariances_of, mixed
from bci_mtml.decoder.head import COMMONEST_SHARE
from bci_mtml.decoder.recentring import Centre, trimming
from bci_mtml.decoder.screening import ScreenedTrials, screened
from bci_mtml.utils.types import Array

REST = "rest"  # the pauses between cues count as this class
_SHORTEST_RUN = 8  # trials; the mean of fewer says more about their classes than about drift
_MOST_PAUSES = 64


@dataclass(frozen=True, eq=False)
class ClassMeans:
    """All that a cohort knows of one member."""

    classes: Array
    means: Array  # (classes, views, d, d)
    counts: Array  # of the trials behind each
    _derived: dict[str, tuple[object, Any]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, covariances: Array, y: Array, runs: Array) -> Self:
        covariances = in_units_of(covariances, total_power(covariances[:1])[0])
        factors = trimming(covariances)
        classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        shares = factors * np.eye(len(classes))[:, codes] / counts[:, None]
        parts = (
            alignment @ np.tensordot(shares[:, rows], covariances[rows], 1) @ alignment.T
            for rows, alignment in run_alignments(covariances[:, 0] * factors[:, None, None], y, runs, _plain_centre)
        )
        return cls(classes, sum(parts, np.zeros(1)), counts)

    def on(self, mixing: Array, n_views: int) -> Self:
        """On the channels `mixing @ signal`, and in the first views."""
        key = mixing.tobytes(), n_views
        return self.derived("on", key, lambda: replace(self, means=mixed(self.means[:, :n_views], mixing)))

    def derived(self, kind: str, key: object, make: Callable[[], Any]) -> Any:
        """The latest of each kind is kept: a cohort is fitted again for each fold, and without each of its members."""
        latest = self._derived.get(kind)
        if latest is None or latest[0] != key:
            latest = self._derived[kind] = key, make()
        return latest[1]


@dataclass(frozen=True)
class Recorded:
    """A person's trials, and what a check of their signal made of them. The narrow bands are computed when read."""

    trials: Trials
    features: FeatureSpec
    screening: ScreenedTrials

    @classmethod
    def of(cls, trials: Trials, features: FeatureSpec, centre: Centre | None = None, known: bool = False) -> Self:
        """They are checked in the amplifier's reference, where a bad channel has not yet spread to the others."""
        channels = ChannelMap.of(trials.ch_names, trials.X.shape[1], trials.average_reference, features)
        trials = replace(trials, average_reference=False)
        screening = screened(covariances_of(trials, features.broadband), channels, centre, known)
        return cls(trials, features, screening)

    @property
    def covariances(self) -> Array:
        """(trials, views, d, d) of the sound trials, mended and in the model's reference."""
        screening = self.screening
        if not self.features.bands:
            return screening.covariances
        covariances = self._mended(covariances_of(self.trials, self.features), screening.gains, screening.kept)
        covariances[:, :1] = screening.covariances
        return covariances

    @property
    def runs(self) -> Array:
        return self.trials.session_runs()[self.screening.kept]

    def labels(self, classes: Array) -> Array:
        return self.trials.codes(classes)[self.screening.kept]

    def class_means(self, covariances: Array | None = None) -> ClassMeans:
        """Give the `covariances` if they are at hand."""
        covariances = self.covariances if covariances is None else covariances
        found = ClassMeans.of(covariances, self.trials.y[self.screening.kept], self.runs)
        rows = pause_rows(self.trials)
        if REST in found.classes or not len(rows := rows[:: 1 + len(rows) // _MOST_PAUSES]):
            return found
        pauses = self._mended(pause_covariances(self.trials, rows, self.features), self.screening.gains[rows])
        mean = np.tensordot(trimming(pauses) / len(pauses), pauses, 1)[None]
        return ClassMeans(np.r_[found.classes, [REST]], np.r_[found.means, mean], np.r_[found.counts, len(rows)])

    def _mended(self, covariances: Array, gains: Array, kept: Array | slice = slice(None)) -> Array:
        """The `kept` ones, in place: on a dense cap, these are most of a fit's memory."""
        rows = np.arange(len(covariances))[kept]
        mixing = self.screening.mixing
        is_mixed = not np.array_equal(mixing, np.eye(len(mixing)))
        for place, row in enumerate(rows):
            covariances[place] = (mixed(covariances[row], mixing) if is_mixed else covariances[row]) / gains[row]
        return covariances[: len(rows)]


def pause_rows(trials: Trials) -> Array:
    """The trials that have a pause before them."""
    return np.zeros(0, int) if trials.pauses is None else np.flatnonzero(np.ptp(trials.pauses, axis=2).any(axis=1))


def pause_covariances(trials: Trials, rows: Array, features: FeatureSpec) -> Array:
    assert trials.pauses is not None
    return covariances_of(Trials.of(trials.pauses[rows].astype(float), "epochs", sfreq=trials.sfreq), features)


def run_alignments(
    covariances: Array, y: Array, runs: Array, centre_of: Callable[[Array], Centre] = Centre.of
) -> Iterator[tuple[Array, Array]]:
    """Each run's trials, and the map of the channels that moves it to the person's centre.

    Give every movement of a run, wanted or not. PhysioNet's feet share their runs with both hands only, and this
    makes those stand for the mean of left and right.
    """
    names = np.unique(runs)
    moving = y != REST
    common = centre_of(covariances[moving]) if len(names) > 1 and moving.any() else None
    for run in names:
        rows = runs == run
        counts = np.unique(y[rows & moving], return_counts=True)[1]
        if common and counts.sum() >= _SHORTEST_RUN and counts.max() <= COMMONEST_SHARE * counts.sum():
            yield rows, common.root @ centre_of(covariances[rows & moving]).whitener
        else:
            yield rows, np.eye(covariances.shape[-1])


def _plain_centre(covariances: Array) -> Centre:
    return Centre.at(covariances.mean(axis=0))
