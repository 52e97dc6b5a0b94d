"""A two-sided metric M = H_0 + H_t in closed form, from the scatter of class contrasts: one for each class.

Samples are symmetric matrices in several views, stored as one vector each; scatters and metrics have the shape
(classes, views, d, d).
"""

from dataclasses import dataclass

import numpy as np

from bci_mtml.core.spd import psd_power, to_matrices, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.metric.geometry import TwoSided


def class_scatter(contrasts: Array, n_views: int, own_class: float) -> Array:
    """The squares of the class contrasts (classes, features), each blended with the mean of all."""
    matrices = to_matrices(contrasts.reshape(len(contrasts), n_views, -1))
    squares = matrices @ matrices
    return own_class * squares + (1 - own_class) * squares.mean(axis=0)


def shared_metric(scatter: Array) -> Array:
    """H_0. The root weighs directions softly, which beats cutting the rank."""
    return psd_power(scatter, 0.5)


def task_factor(shared_scatter: Array, shared: Array, own_scatter: Array, own_task: float, rank: int) -> Array:
    """U_t with H_t = U_t U_tᵀ: the `rank` directions in which the task's scatter most raises the metric."""
    raised = shared_metric(shared_scatter + own_task / (1 - own_task) * own_scatter)
    values, vectors = np.linalg.eigh(raised - shared)
    return (vectors * np.sqrt(np.maximum(values, 0))[..., None, :])[..., ::-1][..., :rank]


@dataclass(frozen=True)
class Embedding:
    """The two-sided geometry under the metric with this `root` (..., views, d, d), its diagonal weighted."""

    root: Array
    diagonal_weight: float

    def embed(self, vectors: Array) -> Array:
        """Vectors (..., samples, features) as points whose Euclidean distances are the metric's."""
        return self._congruent(vectors) * self._weights()

    def pull_back(self, points: Array) -> Array:
        """The adjoint: pull_back(p) · x = p · embed(x)."""
        return self._congruent(points * self._weights())

    def _congruent(self, vectors: Array) -> Array:
        root = self.root[..., None, :, :, :]
        matrices = to_matrices(vectors.reshape(*vectors.shape[:-1], root.shape[-3], -1))
        moved = to_vectors(TwoSided.congruence(matrices, root))
        return moved.reshape(*moved.shape[:-2], -1)

    def _weights(self) -> Array:
        views, size, _ = self.root.shape[-3:]
        return np.tile(1 + (self.diagonal_weight - 1) * to_vectors(np.eye(size)), views)
