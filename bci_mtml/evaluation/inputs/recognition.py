"""Finding the people who have the same trials in two sets, however each set was filtered, cut and named."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import stats
from sklearn.preprocessing import normalize

from bci_mtml.core.spd import to_vectors
from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.recentring import SHRINKAGE, Centre

_PROBES = 12  # of each subject's trials
# A time course survives a change of rate or a recentring. Any two of a person's covariances are alike.
_COPY_COSINE = {"epochs": 0.9, "covariances": 1 - 1e-10}
_STRETCH = 7  # steps from trial to trial: few enough to fit between dropped trials and the ends of runs
_FEWEST_FOR_AVERAGE = 5
_MOST_CHANNELS = 24
_FALSE_MATCH = 1e-6  # for one pair of people, of whom two large data sets have ten thousand


def with_shared_trials(first: Trials, second: Trials) -> dict[str, list[str]]:
    """For each subject of `first`, those of `second` with some of their trials. Channels, kind and rate must match."""
    n_samples = min(first.X.shape[2], second.X.shape[2])
    signatures = {name: _Signature(trials, n_samples) for name, trials in first.by_subject().items()}
    found: dict[str, list[str]] = {name: [] for name in signatures}
    for other, trials in second.by_subject().items():
        theirs = _Signature(trials, n_samples)
        for name, signature in signatures.items():
            if signature.is_copied_in(theirs) or signature.fluctuates_as(theirs):
                found[name].append(other)
    return found


class _Signature:
    """What one person's trials can be recognised by."""

    def __init__(self, trials: Trials, n_samples: int) -> None:
        count = trials.X.shape[1]
        self._channels = np.linspace(0, count - 1, min(count, _MOST_CHANNELS)).astype(int).tolist()
        self._trials = trials
        self._n_samples = n_samples

    def is_copied_in(self, other: "_Signature") -> bool:
        """Two trials or more are the same signal, in any order and under any labels."""
        return (self._probes @ other._directions.T > _COPY_COSINE[self._trials.kind]).any(axis=1).sum() > 1

    def fluctuates_as(self, other: "_Signature") -> bool:
        """Where the order of the cues is the same, the covariances change alike from trial to trial.

        That survives another band or reference, and any window that overlaps. Each stretch of these trials is laid
        against every stretch of the other's. Nearly all of those are unrelated, and so tell what chance gives.
        """
        if min(len(self._trials), len(other._trials)) < 2 * _STRETCH:
            return False
        likeness = _stretch_sums(self._steps @ other._steps.T)
        same_cues = _stretch_sums(self._switches[:, None] == other._switches) == _STRETCH
        scores = likeness / max(stats.median_abs_deviation(likeness, axis=None, scale="normal"), 1e-12)
        best = np.where(same_cues, scores, -np.inf).max(axis=1)
        tries = same_cues.sum(axis=1)
        p = np.clip(tries * stats.norm.sf(best), 1e-300, 1)[tries > 0]
        return len(p) > 0 and stats.combine_pvalues(p).pvalue < _FALSE_MATCH

    @cached_property
    def _probes(self) -> Array:
        return self._unit_vectors(np.unique(np.linspace(0, len(self._trials) - 1, _PROBES).astype(int)))

    @cached_property
    def _directions(self) -> Array:
        return self._unit_vectors(slice(None))

    def _unit_vectors(self, rows: Array | slice) -> Array:
        X = self._trials.select(rows).pick(self._channels).X[..., : self._n_samples]
        X = X - X.mean(axis=2, keepdims=True) if self._trials.kind == "epochs" else X
        return normalize(X.reshape(len(X), -1) / np.abs(X).max())

    @cached_property
    def _switches(self) -> Array:
        """Whether each trial's class differs from the last one's, which holds under any naming of the classes."""
        return self._trials.y[1:] != self._trials.y[:-1]

    @cached_property
    def _steps(self) -> Array:
        """The direction of each step from trial to trial in the tangent space, less what the classes explain."""
        trials = replace(
            self._trials.pick(self._channels), average_reference=len(self._channels) >= _FEWEST_FOR_AVERAGE
        )
        covariances = covariances_of(trials)[:, 0]
        vectors = to_vectors(Centre.of(covariances).logs(covariances, SHRINKAGE))
        for label in np.unique(trials.y):
            vectors[trials.y == label] -= vectors[trials.y == label].mean(axis=0)
        steps = np.diff(vectors, axis=0)
        return normalize(steps / np.maximum(steps.std(axis=0), 1e-9))


def _stretch_sums(pairs: Array) -> Array:
    """Sums along the diagonals: a row for each disjoint stretch of the rows, a column for each start in the columns."""
    n_rows = len(pairs) // _STRETCH * _STRETCH
    n_starts = pairs.shape[1] - _STRETCH + 1
    return np.sum([pairs[step:n_rows:_STRETCH, step : step + n_starts] for step in range(_STRETCH)], axis=0)
