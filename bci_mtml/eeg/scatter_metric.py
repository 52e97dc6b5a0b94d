"""The decoder's two-sided metric M = H_0 + H_t, in closed form, one for each class against the rest.

Logarithms have the shape (trials, views, d, d), and scatters and metrics (classes, views, d, d).
"""

from functools import lru_cache

import numpy as np

from bci_mtml.core.spd import psd_power, to_matrices, to_vectors
from bci_mtml.core.types import Array

_OWN_CLASS = 0.8  # of a class's scatter; the rest is the mean over classes
_OWN_SUBJECT = 0.3  # of the scatter behind a personal metric; the rest is the cohort's
_DIAGONAL = 1.5  # the weight of log-powers against that of couplings between channels
_GLOBAL_POWER = 0.5  # the share of a trial's overall log-power that is removed


def tangent_vectors(logs: Array) -> Array:
    """(trials, views · d(d+1)/2), with overall power, which is mostly nuisance, played down."""
    size = logs.shape[-1]
    level = np.trace(logs, axis1=-2, axis2=-1)[..., None] * (_GLOBAL_POWER / size)
    return (to_vectors(logs) - level * _identity(size)).reshape(len(logs), -1)


def class_scatter(contrasts: Array, n_views: int) -> Array:
    """The squares of the class contrasts (classes, features), each blended with the mean of all."""
    matrices = to_matrices(contrasts.reshape(len(contrasts), n_views, -1))
    squares = matrices @ matrices
    return _OWN_CLASS * squares + (1 - _OWN_CLASS) * squares.mean(axis=0)


def shared_metric(scatter: Array) -> Array:
    """H_0. The root weighs directions softly, which beats cutting the rank."""
    return psd_power(scatter, 0.5)


def personal_factor(cohort_scatter: Array, shared: Array, own_scatter: Array, rank: int) -> Array:
    """U_t with H_t = U_t U_tᵀ: the `rank` directions in which the subject's scatter most raises the metric."""
    raised = shared_metric(cohort_scatter + _OWN_SUBJECT / (1 - _OWN_SUBJECT) * own_scatter)
    values, vectors = np.linalg.eigh(raised - shared)
    return (vectors * np.sqrt(np.maximum(values, 0))[..., None, :])[..., ::-1][..., :rank]


def embed(vectors: Array, root: Array) -> Array:
    """Tangent vectors (..., trials, features) as points, under the metric with the root (..., views, d, d)."""
    root = root[..., None, :, :, :]
    matrices = to_matrices(vectors.reshape(*vectors.shape[:-1], root.shape[-3], -1))
    points = to_vectors(root @ matrices @ root) * _weights(root.shape[-1])
    return points.reshape(*points.shape[:-2], -1)


def pull_back(points: Array, root: Array) -> Array:
    """The adjoint of `embed`: pull_back(p) · x = p · embed(x)."""
    root = root[..., None, :, :, :]
    matrices = to_matrices(points.reshape(*points.shape[:-1], root.shape[-3], -1) * _weights(root.shape[-1]))
    vectors = to_vectors(root @ matrices @ root)
    return vectors.reshape(*vectors.shape[:-2], -1)


@lru_cache(maxsize=8)
def _identity(size: int) -> Array:
    return to_vectors(np.eye(size))


@lru_cache(maxsize=8)
def _weights(size: int) -> Array:
    return 1 + (_DIAGONAL - 1) * _identity(size)
