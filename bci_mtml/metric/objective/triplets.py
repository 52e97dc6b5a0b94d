"""Triplet sets of one task, and their loss log Σ exp(−margin), held as weights on pairs."""

from collections.abc import Callable

import numpy as np
from sklearn.neighbors import NearestNeighbors

from bci_mtml.utils.pairs import AllPairs, ListedPairs, distinct_pairs
from bci_mtml.utils.types import Array

LEAST_EXPONENT = -40.0  # lower ones add nothing, and their denormal results are slow


def has_triplets(labels: Array) -> bool:
    counts = np.unique(labels, return_counts=True)[1]
    return len(counts) > 1 and counts.max() > 1


def log_sum_exp(values: Array) -> tuple[float, Array]:
    """log Σ exp and its gradient from one pass; SciPy's two calls cost many times more on small arrays."""
    top = values.max()
    terms = np.exp(np.maximum(values - top, LEAST_EXPONENT))
    total = terms.sum()
    return float(top + np.log(total)), terms / total


class AllTriplets(AllPairs):
    """Every (anchor, same class, other class), in O(n²): exp(d_ij − d_ik) factorises for each anchor."""

    def __init__(self, labels: Array) -> None:
        self._classes = labels[:, None] == np.unique(labels)
        self._indicators = self._classes.astype(np.float32)
        same = labels[:, None] == labels
        self._signs = np.where(same, np.float32(1), np.float32(-1))
        self._others_only = np.where(same, np.float32(-np.inf), np.float32(0))
        self._anchors = same.sum(axis=1) > 1

    def loss(self, distances: Array) -> tuple[float, Array]:
        """The loss and its derivative in each distance."""
        terms = distances * self._signs
        shifts = 0.0
        np.fill_diagonal(terms, -np.inf)
        if distances.max() > 0.4 * np.log(np.finfo(distances.dtype).max):
            farthest = terms.max(axis=1, initial=0)
            nearest = (terms + self._others_only).max(axis=1)
            terms -= self._by_kind(farthest, nearest)
            np.maximum(terms, LEAST_EXPONENT, out=terms)
            shifts = farthest + nearest
        by_class = np.exp(terms, out=terms) @ self._indicators
        pull = np.where(self._anchors, by_class[self._classes], 1)
        push = by_class.sum(axis=1, where=~self._classes)
        value, share = log_sum_exp(np.where(self._anchors, shifts + np.log(pull * push), -np.inf))
        terms *= self._by_kind(share / pull, -share / push)
        return value, terms

    def _by_kind(self, same: Array, other: Array) -> Array:
        """For each pair, one of its anchor's two values."""
        return np.where(self._classes, same[:, None], other[:, None]) @ self._indicators.T


class ListedTriplets(ListedPairs):
    """The rows (anchor, same class, other class) of an index array."""

    def __init__(self, triplets: Array, n_samples: int) -> None:
        pairs, places = distinct_pairs(np.concatenate([triplets[:, :2], triplets[:, ::2]]))
        self._near, self._far = places.reshape(2, -1)
        super().__init__(pairs, n_samples)

    def loss(
        self, distances: Array, total: Callable[[Array], tuple[float, Array]] = log_sum_exp
    ) -> tuple[float, Array]:
        """`total` takes minus the margins, and returns the loss and its gradient."""
        value, share = total(distances.take(self._near) - distances.take(self._far))
        weights = np.zeros_like(distances)
        np.add.at(weights, self._near, share)
        np.subtract.at(weights, self._far, share)
        return value, weights


def neighbour_table(points: Array, labels: Array, n_near: int, n_far: int) -> Array:
    """For each row, its nearest rows of its own class and then of the others. An empty place holds the row itself."""
    table = np.tile(np.arange(len(labels))[:, None], n_near + n_far)
    for label in np.unique(labels):
        anchors = np.flatnonzero(labels == label)
        others = np.flatnonzero(labels != label)
        if len(anchors) > 1:
            search = NearestNeighbors(n_neighbors=min(n_near, len(anchors) - 1)).fit(points[anchors])
            table[anchors, : search.n_neighbors] = anchors[search.kneighbors(return_distance=False)]
        if len(anchors) > 1 and n_far:
            search = NearestNeighbors(n_neighbors=min(n_far, len(others))).fit(points[others])
            far = others[search.kneighbors(points[anchors], return_distance=False)]
            table[anchors, n_near : n_near + far.shape[1]] = far
    return table


def neighbour_triplets(points: Array, labels: Array, n_neighbors: int) -> Array:
    """Each point with its nearest neighbours of its own class, against its nearest of the others."""
    anchors = np.argsort(labels, kind="stable")
    near, far = np.hsplit(neighbour_table(points, labels, n_neighbors, n_neighbors)[anchors], 2)
    rows = np.stack(np.broadcast_arrays(anchors[:, None, None], near[:, :, None], far[:, None, :]), axis=-1)
    return rows[(rows[..., 1:] != rows[..., :1]).all(axis=-1)]
