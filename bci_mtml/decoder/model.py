"""The fitted parts of a decoder, and how they score a trial."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from bci_mtml.core.spd import to_vectors
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.metric.scatter import Embedding
from bci_mtml.preprocessing.recentring import Centre

_CHUNK = 2**19  # numbers in the embedded trials held at a time


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What the cohort gives to anyone."""

    centre: Centre
    scatter: Array  # (classes, views, d, d)
    metric: Array  # H_0, in the same shape
    root: Array  # its square root
    heads: Array  # (classes, sources, features): each source subject's part of the shared linear head
    expected: Array  # (true class, scored class): the mean shared score of a subject that was left out
    inverse_temperature: Array  # for a subject without labels


@dataclass(frozen=True, kw_only=True)
class SubjectModel:
    """One subject's centre, metric and head. Without labelled trials, `support` has no rows."""

    centre: Centre
    offset: Array  # (features,): the mean tangent vector
    contrasts: Array  # (classes, features): each class against the rest, within runs
    factor: Array  # (classes, views, d, rank): H_t = U Uᵀ
    root: Array  # of H_0 + H_t, scaled so that the subject's points have unit spread
    support: Array  # (trials, features)
    support_norms: Array  # (classes, trials): squared, under the metric
    dual: Array  # (classes, trials)
    linear: Array  # (classes, features): the sources' heads, weighted by their likeness to this subject
    intercept: Array  # (classes,)
    inverse_temperature: Array

    def probabilities(self, logs: Array, hyper: Hyperparameters) -> Array:
        vectors = tangent_vectors(logs, hyper) - self.offset
        step = max(1, _CHUNK // self.linear.size)
        scores = [self.scores(vectors[start : start + step], hyper) for start in range(0, len(vectors), step)]
        return softmax(self.inverse_temperature * np.concatenate(scores), axis=1)

    def scores(self, vectors: Array, hyper: Hyperparameters) -> Array:
        scores = vectors @ self.linear.T + self.intercept
        if len(self.support):
            # Pulling the trial back spares storing the support once for each class's metric.
            embedding = Embedding(self.root, hyper.diagonal_weight)
            points = embedding.embed(vectors)
            products = embedding.pull_back(points) @ self.support.T
            similarity = kernel(products, np.vecdot(points, points), self.support_norms, hyper.rbf_gamma)
            scores += (similarity @ self.dual[..., None])[..., 0].T
        return scores


@dataclass(frozen=True, kw_only=True)
class Model:
    """Everything that a fitted decoder knows."""

    parameters: dict[str, Any]  # the estimator's, when it was fitted
    hyper: Hyperparameters
    classes: Array
    acquisition: Acquisition
    sources: list[str]  # the subjects behind `shared.heads`
    shared: Shared
    subjects: dict[str, SubjectModel]
    population_model: SubjectModel  # for an unknown person
    default_subject: str | None


def tangent_vectors(logs: Array, hyper: Hyperparameters) -> Array:
    """(trials, views · d(d+1)/2), with overall power, which is mostly nuisance, played down."""
    size = logs.shape[-1]
    level = np.trace(logs, axis1=-2, axis2=-1)[..., None, None] * (hyper.global_power / size)
    return to_vectors(logs - level * np.eye(size)).reshape(len(logs), -1)


def kernel(products: Array, row_norms: Array, column_norms: Array, gamma: float) -> Array:
    """A wide Gaussian kernel. Near unit spread it has the linear kernel's slope, and outliers fade."""
    distances = row_norms[..., :, None] + column_norms[..., None, :] - 2 * products
    return np.exp(gamma * (1 - distances)) / (2 * gamma)
