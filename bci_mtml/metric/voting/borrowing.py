"""Whether a task should classify among other tasks' samples too, judged on its own training samples."""

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.metric.voting.heads import local_mean_gaps

_MOST_PROBES = 100  # samples that one task leaves out in turn


def distinct_rows(X: Array) -> Array:
    """A number for each sample, equal for equal samples."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(sample.tobytes(), len(seen)) for sample in X])


def lendable(task_rows: Array, everyone: Array, labels: Array, row_of: Array) -> Array:
    """Other tasks' samples with one of this task's labels.

    A copy of one of the task's own samples is left out: it would stand in for the sample being tested.
    """
    rows = everyone[np.isin(labels[everyone], labels[task_rows]) & ~np.isin(row_of[everyone], row_of[task_rows])]
    return rows[np.unique(row_of[rows] * (labels.max() + 1) + labels[rows], return_index=True)[1]]


def should_borrow(views: list[Array], labels: Array, n_task_rows: int, n_neighbors: int) -> bool:
    """Compare leave-one-out errors on the first `n_task_rows` samples, among those alone and among all.

    Errors are summed over `views`, the same samples under different metrics. All the samples win unless they
    are a standard error worse: a fitted metric flatters a task's own, and a clash of labels is far larger.
    """
    probes = np.linspace(0, n_task_rows - 1, min(n_task_rows, _MOST_PROBES)).astype(int)

    def errors(points: Array, end: int) -> Array:
        gaps = local_mean_gaps(points[probes], points[:end], labels[:end], labels.max() + 1, n_neighbors, probes)
        return (gaps.argmin(axis=1) != labels[probes]).astype(int)

    harm = np.sum([errors(points, len(labels)) - errors(points, n_task_rows) for points in map(_single, views)], axis=0)
    return bool(harm.sum() < np.linalg.norm(harm))


def _single(points: Array) -> Array:
    """In single precision, which is enough to count errors once the points are centred and scaled."""
    centred = points - np.median(points[:9], axis=0)  # of the task's own: an outlier would drag a mean away
    return (centred / (np.linalg.norm(centred) or 1.0)).astype(np.float32)
