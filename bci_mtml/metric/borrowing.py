"""Whether a task should classify among other tasks' samples too, judged on its own training samples."""

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.metric.heads import local_mean_votes

_MOST_PROBES = 100  # samples that one task leaves out in turn


def distinct_rows(X: Array) -> Array:
    """A number for each sample, equal for equal samples."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(sample.tobytes(), len(seen)) for sample in X])


def lendable(own: Array, labels: Array, row_of: Array) -> Array:
    """Other tasks' samples with one of this task's labels.

    A copy of one of the task's own samples is left out: it would stand in for the sample being tested.
    """
    rows = np.flatnonzero(np.isin(labels, labels[own]) & ~np.isin(row_of, row_of[own]))
    return rows[np.unique(row_of[rows] * (labels.max() + 1) + labels[rows], return_index=True)[1]]


def borrowing_helps(views: list[Array], labels: Array, n_own: int, n_neighbors: int) -> bool:
    """Whether all the samples give fewer leave-one-out errors on the first `n_own` than those alone do.

    Errors are summed over `views`, which are the same samples under different metrics.
    """
    probes = np.linspace(0, n_own - 1, min(n_own, _MOST_PROBES)).astype(int)

    def errors(points: Array, end: int) -> int:
        votes = local_mean_votes(
            points[probes], points[:end], labels[:end], labels.max() + 1, n_neighbors, probes
        )
        return int(np.count_nonzero(votes.argmax(axis=1) != labels[probes]))

    return sum(errors(points, len(labels)) - errors(points, n_own) for points in views) < 0
