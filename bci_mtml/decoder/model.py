"""The fitted parts of a decoder, and how they score a trial."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from bci_mtml.core.spd import to_matrices, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.members import Members
from bci_mtml.metric.scatter import Embedding
from bci_mtml.preprocessing.recentring import Centre

_CHUNK = 2**19  # numbers in the embedded trials held at a time


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What the cohort gives to anyone. It holds no trial."""

    centre: Centre
    contrasts: Array  # (classes, features): the mean of the subjects'
    scatter: Array  # (classes, views, d, d)
    metric: Array  # H_0, in the same shape
    root: Array  # its square root
    heads: Array  # (classes, sources, features): each source subject's linear head
    expected: Array  # (true class, scored class): the mean shared score of a subject that was left out
    inverse_temperature: Array  # for a subject without labels


@dataclass(frozen=True, kw_only=True)
class SubjectModel:
    """One subject's centre, metric and head, and the trials behind them."""

    centre: Centre  # of the newest session
    offset: Array  # (features,): that session's mean tangent vector
    contrasts: Array  # (classes, features): each class against the rest, within runs
    factor: Array  # (classes, views, d, rank): H_t = U Uᵀ
    root: Array  # of H_0 + H_t, scaled so that the subject's points have unit spread
    support: Array  # (trials, features), each session's about its own centre
    labels: Array  # (trials,): positions among the classes, or −1
    runs: Array  # (trials,): numbers
    support_norms: Array  # (classes, trials): squared, under the metric
    dual: Array  # (classes, trials)
    linear: Array  # (classes, features): the sources' heads, weighted by their likeness to this subject
    intercept: Array  # (classes,)
    inverse_temperature: Array

    def probabilities(self, vectors: Array, hyper: Hyperparameters) -> Array:
        return softmax(self.inverse_temperature * self.scores(vectors, hyper), axis=1)

    def scores(self, vectors: Array, hyper: Hyperparameters) -> Array:
        """(trials, classes), for tangent vectors from which `offset` has been subtracted."""
        scores, step = vectors @ self.linear.T + self.intercept, max(1, _CHUNK // self.linear.size)
        for start in range(0, len(vectors) if self.dual.any() else 0, step):
            similarity, _ = self.similarity(vectors[start : start + step], hyper)
            scores[start : start + step] += (similarity @ self.dual[..., None])[..., 0].T
        return scores

    def similarity(self, vectors: Array, hyper: Hyperparameters) -> tuple[Array, Array]:
        """The kernel with the support (classes, trials, support), and the vectors' squared norms."""
        # Pulling the trial back spares storing the support once for each class's metric.
        embedding = Embedding(self.root, hyper.diagonal_weight)
        points = embedding.embed(vectors)
        norms = np.vecdot(points, points)
        return kernel(embedding.pull_back(points) @ self.support.T, norms, self.support_norms, hyper), norms


@dataclass(frozen=True, kw_only=True)
class Model:
    """Everything that a fitted decoder knows."""

    parameters: dict[str, Any]  # the estimator's, when it was fitted
    hyper: Hyperparameters
    classes: Array
    acquisition: Acquisition
    sources: list[str]  # the subjects behind `shared.heads`; empty names in a shared-only model
    shared: Shared
    subjects: dict[str, SubjectModel]
    population_model: SubjectModel  # for an unknown person
    default_subject: str | None
    members: Members | None = None  # of a `Cohort`, to recognise them by; a file does not hold them

    def shared_part(self) -> "Model":
        return replace(self, sources=[""] * len(self.sources), subjects={}, default_subject=None)

    def heads_for(self, subject: str | None) -> Array:
        """The sources' heads but the subject's own, whose labels must not count twice."""
        return self.shared.heads[:, np.array(self.sources) != subject]


def spread_ratio(metric: Array, other: Array) -> Array:
    """For each class. Votes are divided by a person's spread, which goes with the metric's trace."""
    squares = [(np.einsum("kvii->kv", each) ** 2).sum(axis=1) for each in (metric, other)]
    return np.sqrt(squares[0] / squares[1])


def tangent_vectors(logs: Array, hyper: Hyperparameters) -> Array:
    """(trials, views · d(d+1)/2), with overall power, which is mostly nuisance, played down."""
    size = logs.shape[-1]
    level = np.trace(logs, axis1=-2, axis2=-1)[..., None, None] * (hyper.global_power / size)
    return to_vectors(logs - level * np.eye(size)).reshape(len(logs), -1)


def logs_of(vectors: Array, n_views: int, hyper: Hyperparameters) -> Array:
    """The inverse of `tangent_vectors`."""
    logs = to_matrices(vectors.reshape(len(vectors), n_views, -1))
    size, removed = logs.shape[-1], hyper.global_power / (1 - hyper.global_power)
    return logs + np.trace(logs, axis1=-2, axis2=-1)[..., None, None] * (removed / size) * np.eye(size)


def kernel(products: Array, row_norms: Array, column_norms: Array, hyper: Hyperparameters) -> Array:
    """A wide Gaussian kernel. Near unit spread it has the linear kernel's slope, and outliers fade."""
    distances = row_norms[..., :, None] + column_norms[..., None, :] - 2 * products
    return np.exp(hyper.rbf_gamma * (1 - distances)) / (2 * hyper.rbf_gamma)


def gram_matrix(points: Array, hyper: Hyperparameters) -> Array:
    norms = np.vecdot(points, points)
    return kernel(points @ points.mT, norms, norms, hyper)


def spread_of(points: Array) -> Array:
    """The root-mean-square length of points (..., trials, features); 1 where they all coincide."""
    spread = np.sqrt(np.vecdot(points, points).mean(axis=-1))
    return np.where(spread > 1e-12, spread, 1)
