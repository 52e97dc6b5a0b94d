"""Squared distances of pairs of points, and sums over weighted pairs, in the points' own precision.

These are the inner loops of the metric and kernel solvers. On 150 to 1,000 points, scikit-learn's
`euclidean_distances` takes 4 to 7 times as long, and its `paired_distances` copies both ends of all pairs.
"""

from typing import Any

import numpy as np
from scipy import sparse

from bci_mtml.utils.types import Array

LEAST_SINGLE_TOL = 0.01  # single precision is twice as fast, and its rounding stalls much finer searches
_CHUNK = 2**15  # numbers in one block of pair differences; small enough for the cache
# Entries of a dense product that cost as much as looking up one pair, and as one entry of a sparse product.
_PER_LOOKUP = 40
_PER_SPARSE_ENTRY = 10
_SMALL = 200  # points, up to which setting up a sparse product costs more than it saves
_WIDE = 50  # columns, from which NumPy's product of an array with its own transpose is the faster


class AllPairs:
    """Distances and weights as n × n arrays."""

    def distances(self, points: Array, images: Array | None = None) -> Array:
        """Squared distances. Given `images` = points @ M, those under the metric M."""
        if images is None and points.shape[1] > _WIDE:
            products = points @ points.T
            products *= -2
        else:
            products = (-2 * (points if images is None else images)) @ points.T
        lengths = products.diagonal() / -2
        products += lengths
        products += lengths[:, None]
        return products

    def mix(self, weights: Array, points: Array) -> Array:
        """Λ @ points, for the Laplacian Λ of the weights: half the gradient of Σ weight · distance."""
        graph, degrees = self._graph(weights)
        return degrees[:, None] * points - graph @ points - graph.T @ points

    def scatter(self, weights: Array, samples: Array) -> Array:
        """Σ weight · Dᵀ D, for the difference D of two rows or matrices: the gradient in M of Σ weight · distance."""
        graph, degrees = self._graph(weights)
        flat = samples.reshape(len(samples), -1)
        mixed = degrees[:, None] / 2 * flat - graph @ flat
        half = samples.reshape(-1, samples.shape[-1]).T @ mixed.reshape(-1, samples.shape[-1])
        return half + half.T

    def _graph(self, weights: Array) -> tuple[Any, Array]:
        """The weights as a matrix, and each point's total."""
        ones = np.ones(len(weights), weights.dtype)
        return weights, weights @ ones + ones @ weights


class ListedPairs(AllPairs):
    """Distances and weights as vectors, one entry for each row of `pairs`."""

    def __init__(self, pairs: Array, n_samples: int) -> None:
        self._first, self._second = np.ascontiguousarray(pairs.T, np.int64)
        self._places = self._first * n_samples + self._second
        self._n_samples = n_samples
        self._sparsity = n_samples**2 / max(len(pairs), 1)

    def distances(self, points: Array, images: Array | None = None) -> Array:
        if self._sparsity < _PER_LOOKUP:
            return super().distances(points, images).take(self._places)
        distances = np.empty(len(self._first), points.dtype)
        step = max(1, _CHUNK // max(1, points.shape[1]))
        for start in range(0, len(distances), step):
            first, second = self._first[start : start + step], self._second[start : start + step]
            differences = points.take(first, axis=0) - points.take(second, axis=0)
            mapped = differences if images is None else images.take(first, axis=0) - images.take(second, axis=0)
            distances[start : start + step] = np.einsum("ij,ij->i", differences, mapped)
        return distances

    def _graph(self, weights: Array) -> tuple[Any, Array]:
        n = self._n_samples
        if self._sparsity < _PER_SPARSE_ENTRY or n <= _SMALL:
            matrix = np.zeros(n * n, weights.dtype)
            np.add.at(matrix, self._places, weights)
            return super()._graph(matrix.reshape(n, n))
        degrees = np.bincount(self._first, weights, n) + np.bincount(self._second, weights, n)
        return sparse.coo_array((weights, (self._first, self._second)), shape=(n, n)), degrees.astype(weights.dtype)


def distinct_pairs(pairs: Array) -> tuple[Array, Array]:
    """Each pair once, whichever way round it came, and where each given pair is among those."""
    first, second = pairs.T.astype(np.int64)
    size = pairs.max(initial=0) + np.int64(1)
    codes, places = np.unique(np.minimum(first, second) * size + np.maximum(first, second), return_inverse=True)
    return np.column_stack(np.divmod(codes, size)), places
