"""The losses over one task's pairs, triplets, LMNN impostors or anchors.

A *violation* z is one minus a constraint's margin. A *rule* maps violations to losses and their slopes.

Anchor i costs log(1 + Σ_k exp(mean_j d_ij − d_ik)), for j of its own class and k of the others. This is convex, and
gives every sample one vote, so that a few hard triplets cannot take all the weight.
"""

from collections.abc import Callable

import numpy as np

from bci_mtml.metric.objective.triplets import LEAST_EXPONENT, ListedTriplets, neighbour_table
from bci_mtml.utils.pairs import AllPairs, ListedPairs
from bci_mtml.utils.types import Array

Rule = Callable[[Array], tuple[Array, Array]]
PAIR_THRESHOLD = 2.0  # so the hinge wants squared distances below 1 within a class, and above 3 between


def hinge(violations: Array, smoothing: float = 0.0) -> tuple[Array, Array]:
    """max(z, 0), with the corner rounded from 0 to `smoothing`."""
    slopes = np.clip(violations / smoothing, 0, 1) if smoothing else (violations > 0).astype(violations.dtype)
    return slopes * (violations - smoothing / 2 * slopes), slopes


def logistic(violations: Array, smoothing: float = 0.0) -> tuple[Array, Array]:
    """log(1 + exp(−margin)), which needs no smoothing."""
    shortfalls = np.maximum(violations - 1, LEAST_EXPONENT)
    losses = np.maximum(shortfalls, 0) + np.log1p(np.exp(-np.abs(shortfalls)))  # many times as fast as `logaddexp`
    return losses, np.exp(shortfalls - losses)


LOSSES = {"hinge": hinge, "logistic": logistic}


class PairConstraints(AllPairs):
    """The mean over all pairs, of the margin ±(threshold − distance)."""

    def __init__(self, labels: Array) -> None:
        self._signs = np.where(labels[:, None] == labels, np.float32(1), np.float32(-1))
        np.fill_diagonal(self._signs, 0)

    def total(self, distances: Array, rule: Rule) -> tuple[float, Array]:
        """The task's loss and its derivative in each distance."""
        losses, slopes = rule(1 + self._signs * (distances - PAIR_THRESHOLD))
        count = len(distances) * (len(distances) - 1)
        return (losses.sum() - losses.trace()) / count, slopes * self._signs / count


class TripletConstraints(ListedTriplets):
    """The mean over all n(n − 1)(n − 2) ordered triples; one that is no (anchor, same, other) costs nothing.

    A count that does not depend on the labels keeps every sample in exactly 3/n of the terms, which the
    stability bound needs. Past `most` triplets, a random sample of that size estimates the mean.
    """

    def __init__(self, labels: Array, most: int | None, rng: np.random.RandomState) -> None:
        n = len(labels)
        order = np.argsort(labels, kind="stable")
        _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
        start = np.repeat(starts, sizes)
        size = np.repeat(sizes, sizes)
        ends = np.cumsum((size - 1) * (n - size))
        self.complete = most is None or ends[-1] <= most
        codes = np.arange(ends[-1]) if self.complete else rng.randint(ends[-1], size=most, dtype=np.int64)
        anchor = np.searchsorted(ends, codes, side="right")
        near, far = np.divmod(ends[anchor] - 1 - codes, n - size[anchor])
        near += start[anchor]
        near += near >= anchor
        far += size[anchor] * (far >= start[anchor])
        super().__init__(order[np.column_stack([anchor, near, far])], n)
        self._worth = float(ends[-1]) / len(codes) / (n * (n - 1) * (n - 2))

    def total(self, distances: Array, rule: Rule) -> tuple[float, Array]:
        def weighted(shortfalls: Array) -> tuple[float, Array]:
            losses, slopes = rule(1 + shortfalls)
            return self._worth * losses.sum(), self._worth * slopes

        return self.loss(distances, weighted)


def count_triplets(labels: Array) -> int:
    sizes = np.bincount(labels)
    return int(sizes * (sizes - 1) @ (len(labels) - sizes))


class ImpostorConstraints(AllPairs):
    """LMNN's sum: the distance to each target neighbour, and a loss for each impostor inside its margin.

    The rule must vanish for violations up to zero, as the hinge does: only the others are visited.
    """

    def __init__(self, points: Array, labels: Array, n_neighbors: int) -> None:
        targets = neighbour_table(points, labels, n_neighbors, 0).T
        anchors = np.arange(len(labels))
        self._places = anchors * len(labels) + targets  # in the flat n × n array, as (target, anchor)
        self._other = labels[:, None] != labels
        self._filled = targets != anchors

    def total(self, distances: Array, rule: Rule) -> tuple[float, Array]:
        near = distances.take(self._places)
        reach = np.where(self._filled, 1 + near, -1.0)
        impostors = np.flatnonzero((distances < reach.max(axis=0)[:, None]) & self._other)
        anchors = impostors // len(distances)
        losses, slopes = rule(reach.take(anchors, axis=1) - distances.take(impostors))
        weights = np.zeros(distances.size, distances.dtype)
        weights[impostors] = -slopes.sum(axis=0)
        weights[self._places] = self._filled + np.array([np.bincount(anchors, row, len(distances)) for row in slopes])
        return near[self._filled].sum() + losses.sum(), weights.reshape(distances.shape)


class _AnchorLoss:
    def _weigh(self, near: Array, far: Array, base: Array) -> None:
        """Each row of the arrays is one anchor. `base` holds the distances that the floor alone gives."""
        counts = near.sum(axis=1, keepdims=True)
        self._pull = near / np.maximum(counts, 1).astype(np.float32)
        self._worth = ((counts[:, 0] > 0) / np.count_nonzero(counts)).astype(np.float32)
        self._offset = np.where(far, np.vecdot(self._pull, base)[:, None] - base, -np.inf).astype(np.float32)

    def loss(self, distances: Array) -> tuple[float, Array]:
        table = distances.reshape(self._offset.shape)
        terms = self._offset - table
        near = np.vecdot(self._pull, table)
        top = np.maximum(terms.max(axis=1) + near, 0)
        terms += (near - top)[:, None]
        np.exp(np.maximum(terms, LEAST_EXPONENT, out=terms), out=terms)
        push = terms.sum(axis=1)
        total = push + np.exp(-top)
        terms -= push[:, None] * self._pull
        terms *= -(self._worth / total)[:, None]
        return float(self._worth @ (top + np.log(total))), terms.reshape(distances.shape)


class AllAnchors(AllPairs, _AnchorLoss):
    """Every sample against all others of its task."""

    def __init__(self, points: Array, labels: Array, floor: float) -> None:
        far = labels[:, None] != labels
        self._weigh(~far & ~np.eye(len(far), dtype=bool), far, floor * self.distances(points))


class NeighbourAnchors(ListedPairs, _AnchorLoss):
    """Every sample against its nearest of its own class and of the others, by Euclidean distance."""

    def __init__(self, points: Array, labels: Array, floor: float, n_near: int, n_far: int) -> None:
        rows = np.arange(len(labels))[:, None]
        table = neighbour_table(points, labels, n_near, n_far)
        super().__init__(np.column_stack([np.repeat(rows, table.shape[1]), table.ravel()]), len(labels))
        other = labels[table] != labels[:, None]
        self._weigh(~other & (table != rows), other, floor * self.distances(points).reshape(table.shape))
