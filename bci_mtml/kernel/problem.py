"""Distance constraints on points in orthonormal coordinates of the kernel's feature space."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bci_mtml.core.types import Array

_BLOCK = 2048


@dataclass(frozen=True)
class KernelProblem:
    """Minimise f(W) + <pull, W> + sum of cap * max(0, sign * (d_W - bound)), with one term a pair."""

    points: Array
    pairs: Array
    sign: Array  # 1 for a pair to keep near, -1 for a pair to keep far
    bound: Array
    cap: Array
    pull: Array | float = 0.0

    def violations(self, factor: Array) -> Array:
        """Positive where a pair breaks its bound under W = factor @ factor.T."""
        return self.sign * (pair_distances(self.points @ factor, self.pairs) - self.bound)

    def combine(self, multipliers: Array) -> Array:
        """The paper's C = -sum of z_i C_i, with the constraints that are always active."""
        return -scatter(self.points, self.pairs, self.sign * multipliers) - self.pull


def pair_distances(points: Array, pairs: Array) -> Array:
    """The squared Euclidean distance of each pair. scikit-learn's `paired_distances` would copy both ends of all."""
    if _is_dense(points, pairs):
        gram = points @ points.T
        return gram.diagonal()[pairs].sum(axis=1) - 2 * gram[pairs[:, 0], pairs[:, 1]]
    distances = np.empty(len(pairs))
    for start in range(0, len(pairs), _BLOCK):
        first, second = pairs[start : start + _BLOCK].T
        difference = points[first] - points[second]
        distances[start : start + _BLOCK] = np.einsum("ij,ij->i", difference, difference)
    return distances


def scatter(points: Array, pairs: Array, weights: Array) -> Array:
    """The sum of weight * (x_i - x_j)(x_i - x_j)^T, through the Laplacian of the weights."""
    n = len(points)
    first, second = pairs.T
    if _is_dense(points, pairs):
        adjacency = np.bincount(first * n + second, weights, n * n).reshape(n, n)
    else:
        adjacency = csr_array((weights, (first, second)), shape=(n, n))
    degree = np.bincount(first, weights, n) + np.bincount(second, weights, n)
    half = points.T @ (degree[:, None] / 2 * points - adjacency @ points)
    return half + half.T


def _is_dense(points: Array, pairs: Array) -> bool:
    """Whether the pairs are so many that one matrix product is faster than looking each of them up."""
    return len(points) ** 2 < 30 * len(pairs)
