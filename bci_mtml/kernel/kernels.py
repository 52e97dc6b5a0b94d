"""The input kernels. Each works on samples in its own form: vectors, logarithms, or rows of a Gram matrix."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from bci_mtml.utils.errors import InputError
from bci_mtml.utils.pairs import ListedPairs
from bci_mtml.utils.spd import matrix_logs, to_vectors
from bci_mtml.utils.types import Array

KERNELS = ("linear", "rbf", "precomputed", "log-euclidean")
_BLOCK = 4096
_ROUNDING = 1e-4  # relative; covers matrices stored in single precision


class Linear:
    """x . y"""

    def __call__(self, X: Array, Y: Array) -> Array:
        return X @ Y.T

    def from_euclidean(self, squared_distances: Array) -> Array:
        """Squared distances in feature space."""
        return squared_distances


@dataclass(frozen=True)
class Gaussian:
    """exp(-gamma |x - y|^2)"""

    gamma: float
    centre: Array  # subtracted first, so that a large offset costs no digits

    @classmethod
    def for_data(cls, X: Array, width: float) -> "Gaussian":
        """1 / gamma is `width` times the mean squared distance between two samples."""
        return cls(1 / (width * 2 * X.var(axis=0).sum() or 1), X.mean(axis=0))

    def __call__(self, X: Array, Y: Array) -> Array:
        return np.exp(-self.gamma * euclidean_distances(X - self.centre, Y - self.centre, squared=True))

    def from_euclidean(self, squared_distances: Array) -> Array:
        """Squared distances in feature space."""
        return -2 * np.expm1(-self.gamma * squared_distances)


Kernel = Linear | Gaussian | None  # None: the samples are rows of a precomputed kernel


@dataclass(frozen=True)
class Basis:
    """An orthonormal basis of the landmarks' span in feature space."""

    kernel: Kernel
    indices: Array
    landmarks: Array
    whitening: Array  # from products with the landmarks to coordinates

    @classmethod
    def spanning(cls, kernel: Kernel, X: Array, candidates: Array) -> "Basis":
        """Pivoting leaves out each candidate that the others span, so the kernel may be singular."""
        gram = X[np.ix_(candidates, candidates)] if kernel is None else kernel(X[candidates], X[candidates])
        noise = max(1e-12 * np.abs(gram).max(), _rounding_error(gram) if kernel is None else 0)
        lower, order, rank, _ = lapack.dpstrf(gram, tol=noise, lower=True)
        indices = candidates[order[:rank] - 1]
        whitening = lapack.dtrtri(np.tril(lower[:rank, :rank]).T)[0] if rank else lower[:0, :0]
        return cls(kernel, indices, X[:0] if kernel is None else X[indices], whitening)

    def coordinates(self, X: Array, factor: Array | None = None) -> Array:
        """Each sample's projection on the basis, times `factor`, a block of rows at a time."""
        weights = self.whitening if factor is None else self.whitening @ factor
        result = np.empty((len(X), weights.shape[1]))
        for start in range(0, len(X), _BLOCK):
            block = X[start : start + _BLOCK]
            products = block[:, self.indices] if self.kernel is None else self.kernel(block, self.landmarks)
            np.matmul(products, weights, out=result[start : start + _BLOCK])
        return result


def _rounding_error(gram: Array) -> float:
    """A kernel that was stored with few digits shows its rounding as small negative eigenvalues."""
    values = np.linalg.eigvalsh(gram)
    if values[0] < -_ROUNDING * values[-1] or np.abs(gram - gram.T).max() > _ROUNDING * np.abs(gram).max():
        raise InputError(
            "The precomputed kernel is not symmetric and positive semidefinite. Give inner products, not distances."
        )
    return float(-values[0])


def kernel_distances(kernel: Kernel, X: Array, pairs: Array) -> Array:
    """The squared distance in feature space of each pair of training samples."""
    if kernel is None:
        return X.diagonal()[pairs].sum(axis=1) - 2 * X[pairs[:, 0], pairs[:, 1]]
    return kernel.from_euclidean(ListedPairs(pairs, len(X)).distances(X - X[0]))


def neighbour_pairs(kernel: Kernel, X: Array, n_neighbors: int) -> Array:
    """Each training sample with each of its nearest neighbours in feature space."""
    search = NearestNeighbors(n_neighbors=min(n_neighbors, len(X) - 1))
    if kernel is None:
        search.set_params(metric="precomputed").fit((X.diagonal()[:, None] + X.diagonal() - 2 * X).clip(0))
    else:
        search.fit(X - X[0])
    nearest = search.kneighbors(return_distance=False)
    return np.column_stack([np.repeat(np.arange(len(X)), nearest.shape[1]), nearest.ravel()])


def log_vectors(matrices: Array) -> Array:
    """Vectors whose inner products are tr(log X log Y)."""
    return to_vectors(matrix_logs(matrices))
