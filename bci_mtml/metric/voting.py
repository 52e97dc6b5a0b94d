"""Class probabilities from squared distances to labelled points, and whether other tasks' points should vote too."""

import numpy as np
from scipy.special import softmax
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import KNeighborsClassifier

from bci_mtml.utils.types import Array

_CHUNK = 2**20  # numbers held at a time
_SMALL_CLASS = 24  # samples
_INVERSE_TEMPERATURE = 4.0  # a class twice as far (squared) as the nearest gets 2% of its share
_MOST_PROBES = 100  # samples that one task leaves out in turn


def nearer_wins_ties(distances: Array) -> Array:
    """`weights=` for `KNeighborsClassifier`: equal votes, but for a tie, which goes to the nearer neighbour."""
    return np.ones_like(distances) + 1e-3 * 0.5 ** np.arange(distances.shape[1])


def neighbour_votes(points: Array, known: Array, labels: Array, n_classes: int, n_neighbors: int) -> Array:
    """The share of each class among the nearest known points."""
    head = KNeighborsClassifier(min(n_neighbors, len(known)), weights=nearer_wins_ties, algorithm="brute")
    votes = np.zeros((len(points), n_classes))
    votes[:, np.unique(labels)] = head.fit(known, labels).predict_proba(points)
    return votes


def nearest_mean_votes(points: Array, known: Array, labels: Array, n_classes: int) -> Array:
    """A softmax of minus the squared distance to each class mean, in units of the spread within classes."""
    present, position = np.unique(labels, return_inverse=True)
    means = np.stack([known[labels == label].mean(axis=0) for label in present])
    spread = ((known - means[position]) ** 2).sum(axis=1).mean() or 1.0
    centre = means.mean(axis=0)
    votes = np.zeros((len(points), n_classes))
    votes[:, present] = softmax(-euclidean_distances(points - centre, means - centre, squared=True) / spread, axis=1)
    return votes


def local_mean_votes(points: Array, known: Array, labels: Array, n_classes: int, n_neighbors: int) -> Array:
    """A softmax of minus the `local_mean_gaps`, in units of the least one."""
    centre = known.mean(axis=0)
    gaps = local_mean_gaps(points - centre, known - centre, labels, n_classes, n_neighbors)
    unit = np.maximum(gaps.min(axis=1, keepdims=True), 1e-12 * known.var(axis=0).sum() / 2 or 1.0)
    return softmax(-_INVERSE_TEMPERATURE * gaps / unit, axis=1)


def local_mean_gaps(
    points: Array, known: Array, labels: Array, n_classes: int, n_neighbors: int, skip: Array | None = None
) -> Array:
    """Squared distances to the mean of each class's nearest known points. Centre the points first, for precision.

    `skip` names, for each point, a known point to leave out.
    """
    gaps = np.full((n_classes, len(points)), np.inf)
    sizes = np.bincount(labels)
    halves = np.einsum("ij,ij->i", known, known) / 2
    order = labels.argsort(kind="stable")
    # Classes of one size go through each product together, and so do all small ones, which are padded.
    # A `NearestNeighbors` for each is over ten times slower.
    bands = np.where(sizes, np.maximum(sizes, _SMALL_CLASS), 0)
    for band in np.unique(bands[sizes > 0]):
        classes = np.flatnonzero(bands == band)
        size = sizes[classes].max()
        rows = order.take((sizes.cumsum() - sizes)[classes, None] + np.arange(size), mode="clip")
        members = known[rows]
        offsets = np.where(np.arange(size) < sizes[classes, None], halves[rows], np.inf)[:, None]
        gram = members @ members.mT if size < known.shape[1] else None
        step = max(1, _CHUNK // rows.size)
        for start in range(0, len(points), step):
            part = slice(start, start + step)
            products = points[part] @ members.mT
            ranking = offsets - products
            if skip is not None:
                ranking[skip[part, None] == rows[:, None]] = np.inf
            weights, found = _mean_of_least(ranking, min(n_neighbors, size))
            left, right = (weights @ members,) * 2 if gram is None else (weights @ gram, weights)
            lengths = np.einsum("cpd,cpd->cp", left, right) - 2 * np.einsum("cpm,cpm->cp", weights, products)
            gaps[classes, part] = np.where(found, lengths, np.inf)
    return np.maximum(gaps.T + np.einsum("ij,ij->i", points, points)[:, None], 0)


def _mean_of_least(ranking: Array, count: int) -> tuple[Array, Array]:
    """Weights that average the `count` least finite entries along the last axis, and how many those are."""
    nearest = np.argpartition(ranking, count - 1, axis=-1)[..., :count]
    nearest = nearest + np.arange(0, ranking.size, ranking.shape[-1]).reshape(*ranking.shape[:-1], 1)
    usable = np.isfinite(ranking.ravel()[nearest])
    weights = np.zeros(ranking.size, ranking.dtype)
    found = usable @ np.ones(count)
    weights[nearest] = usable / np.maximum(found, 1)[..., None]
    return weights.reshape(ranking.shape), found


def distinct_rows(X: Array) -> Array:
    """A number for each sample, equal for equal samples."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(sample.tobytes(), len(seen)) for sample in X])


def lendable(task_rows: Array, everyone: Array, labels: Array, row_of: Array) -> Array:
    """Other tasks' samples with one of this task's labels.

    A copy of one of the task's own samples is left out: it would stand in for the sample being tested.
    """
    known, copied = (np.bincount(codes[task_rows], minlength=codes.max() + 1)[codes] > 0 for codes in (labels, row_of))
    rows = everyone[(known & ~copied)[everyone]]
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
