"""Triplet sets of one task, and their loss log Σ exp(−margin), held as weights on pairs."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array

_CHUNK = 2**15  # numbers in one block of pair differences; small enough for the cache


class Triplets(Protocol):
    def distances(self, points: Array) -> Array:
        """Squared distances of the pairs that the triplets use."""

    def loss(self, distances: Array) -> tuple[float, Array]:
        """The loss and its derivative in each distance."""

    def mix(self, weights: Array, points: Array) -> Array:
        """Λ @ points, for the Laplacian Λ of the pair weights: half the gradient of Σ weight · distance."""


def squared_distances(first: Array, second: Array) -> Array:
    """All squared Euclidean distances between two sets of points."""
    distances = first @ second.T
    distances *= -2
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    distances += np.einsum("ij,ij->i", second, second)
    return np.maximum(distances, 0, out=distances)


def require_triplets(task: object, labels: Array) -> None:
    if not has_triplets(labels):
        raise InputError(
            f"Task {task} has too few samples for a triplet: it needs two of one class and one of another."
        )


def has_triplets(labels: Array) -> bool:
    counts = np.unique(labels, return_counts=True)[1]
    return len(counts) > 1 and counts.max() > 1


class AllPairs:
    """Distances and weights as n × n arrays."""

    def distances(self, points: Array) -> Array:
        return squared_distances(points, points)

    def mix(self, weights: Array, points: Array) -> Array:
        both = weights + weights.T
        return both.sum(axis=1)[:, None] * points - both @ points


class ListedPairs:
    """Distances and weights as vectors, one entry for each (first, second)."""

    def __init__(self, first: Array, second: Array, n_samples: int) -> None:
        self._first, self._second, self._n_samples = first, second, n_samples

    def distances(self, points: Array) -> Array:
        distances = np.empty(len(self._first))
        step = max(1, _CHUNK // max(1, points.shape[1]))
        for start in range(0, len(distances), step):
            part = slice(start, start + step)
            differences = points[self._first[part]] - points[self._second[part]]
            distances[part] = np.einsum("ij,ij->i", differences, differences)
        return distances

    def mix(self, weights: Array, points: Array) -> Array:
        graph = sparse.coo_array((weights, (self._first, self._second)), shape=(self._n_samples,) * 2)
        degrees = graph.sum(axis=0) + graph.sum(axis=1)
        return degrees[:, None] * points - graph @ points - graph.T @ points


class AllTriplets(AllPairs):
    """Every (anchor, same class, other class), in O(n²): exp(d_ij − d_ik) factorises for each anchor."""

    def __init__(self, labels: Array) -> None:
        self._other = labels[:, None] != labels
        self._same = ~self._other
        np.fill_diagonal(self._same, False)
        self._anchors = self._same.any(axis=1)

    def loss(self, distances: Array) -> tuple[float, Array]:
        farthest = np.where(self._same, distances, 0).max(axis=1, keepdims=True)
        nearest = np.where(self._other, distances, np.inf).min(axis=1, keepdims=True)
        exponents = np.where(self._other, nearest - distances, distances - farthest)
        terms = np.exp(exponents, out=exponents)
        pull, push = terms * self._same, terms * self._other
        pull_sum, push_sum = np.where(self._anchors, pull.sum(axis=1), 1), push.sum(axis=1)
        per_anchor = (farthest - nearest)[:, 0] + np.log(pull_sum * push_sum)
        value, share = log_sum_exp(np.where(self._anchors, per_anchor, -np.inf))
        pull *= (share / pull_sum)[:, None]
        push *= (share / push_sum)[:, None]
        return value, np.subtract(pull, push, out=pull)


class ListedTriplets(ListedPairs):
    """The rows (anchor, same class, other class) of an index array."""

    def __init__(self, triplets: Array, n_samples: int) -> None:
        ends = np.sort(np.concatenate([triplets[:, :2], triplets[:, ::2]]).astype(np.int64), axis=1)
        codes, pair_of = np.unique(ends[:, 0] * n_samples + ends[:, 1], return_inverse=True)
        self._near, self._far = pair_of.reshape(2, -1)
        super().__init__(codes // n_samples, codes % n_samples, n_samples)

    def loss(self, distances: Array) -> tuple[float, Array]:
        return self.loss_by(log_sum_exp, distances)

    def loss_by(self, total: Callable[[Array], tuple[float, Array]], distances: Array) -> tuple[float, Array]:
        """Like `loss`, for any function of minus the margins that returns its value and gradient."""
        value, share = total(distances[self._near] - distances[self._far])
        n_pairs = len(distances)
        return value, np.bincount(self._near, share, n_pairs) - np.bincount(self._far, share, n_pairs)


def class_neighbours(points: Array, labels: Array, n_near: int, n_far: int) -> Iterator[tuple[Array, ...]]:
    """For each class of two or more: its rows, their nearest rows in it, and their nearest in the others."""
    for label in np.unique(labels):
        own, others = np.flatnonzero(labels == label), np.flatnonzero(labels != label)
        if len(own) < 2:
            continue
        targets = NearestNeighbors(n_neighbors=min(n_near, len(own) - 1)).fit(points[own])
        impostors = NearestNeighbors(n_neighbors=min(n_far, len(others))).fit(points[others])
        near = own[targets.kneighbors(return_distance=False)]
        yield own, near, others[impostors.kneighbors(points[own], return_distance=False)]


def neighbour_triplets(points: Array, labels: Array, n_neighbors: int) -> Array:
    """Each point with its nearest neighbours of its own class, against its nearest of the others."""
    found = []
    for own, near, far in class_neighbours(points, labels, n_neighbors, n_neighbors):
        columns = np.broadcast_arrays(own[:, None, None], near[:, :, None], far[:, None, :])
        found.append(np.stack(columns, axis=-1).reshape(-1, 3))
    return np.concatenate(found)


def log_sum_exp(values: Array) -> tuple[float, Array]:
    """log Σ exp and its gradient from one pass; SciPy's two calls cost many times more on small arrays."""
    top = values.max()
    terms = np.exp(values - top)
    total = terms.sum()
    return float(top + np.log(total)), terms / total
