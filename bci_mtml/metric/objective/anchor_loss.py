"""A convex loss that gives every sample one vote, so that a few hard triplets cannot take all the weight.

Anchor i costs log(1 + Σ_k exp(mean_j d_ij − d_ik)), for j of its own class and k of the others.
"""

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.metric.objective.triplets import AllPairs, ListedPairs, class_neighbours

_LEAST_EXPONENT = -50.0  # lower ones add nothing, and their denormal results are slow


class _AnchorLoss:
    """Each row of the arrays is one anchor. `base` holds the distances that the floor alone gives."""

    def __init__(self, near: Array, far: Array, base: Array) -> None:
        counts = near.sum(axis=1, keepdims=True)
        self._pull = near / np.maximum(counts, 1).astype(base.dtype)
        self._worth = ((counts[:, 0] > 0) / np.count_nonzero(counts)).astype(base.dtype)
        self._offset = np.where(far, self._mean_near(base) - base, -np.inf)

    def __call__(self, distances: Array) -> tuple[float, Array]:
        terms = self._offset - distances
        near = self._mean_near(distances)
        top = np.maximum(terms.max(axis=1, keepdims=True) + near, 0)
        terms += near - top
        np.exp(np.maximum(terms, _LEAST_EXPONENT, out=terms), out=terms)
        push = terms.sum(axis=1)
        total = push + np.exp(-top[:, 0])
        terms -= push[:, None] * self._pull
        terms *= -(self._worth / total)[:, None]
        return float(self._worth @ (top[:, 0] + np.log(total))), terms

    def _mean_near(self, distances: Array) -> Array:
        return np.einsum("ij,ij->i", self._pull, distances)[:, None]


class AllAnchors(AllPairs):
    """Every sample against all others of its task."""

    def __init__(self, points: Array, labels: Array, floor: float) -> None:
        far = labels[:, None] != labels
        self._loss = _AnchorLoss(~far & ~np.eye(len(far), dtype=bool), far, float(floor) * self.distances(points))

    def loss(self, distances: Array) -> tuple[float, Array]:
        return self._loss(distances)


class NeighbourAnchors(ListedPairs):
    """Every sample against its nearest of its own class and of the others, by Euclidean distance."""

    def __init__(self, points: Array, labels: Array, floor: float, n_near: int, n_far: int) -> None:
        rows = np.arange(len(labels))[:, None]
        table = np.tile(rows, n_near + n_far)  # a place that stays empty points at the anchor itself
        for anchors, near, far in class_neighbours(points, labels, n_near, n_far):
            table[anchors, : near.shape[1]] = near
            table[anchors, n_near : n_near + far.shape[1]] = far
        super().__init__(np.repeat(rows, table.shape[1]), table.ravel(), len(labels))
        other = labels[table] != labels[:, None]
        base = float(floor) * self.distances(points).reshape(table.shape)
        self._loss = _AnchorLoss(~other & (table != rows), other, base)

    def loss(self, distances: Array) -> tuple[float, Array]:
        value, weights = self._loss(distances.reshape(self._n_samples, -1))
        return value, weights.ravel()
