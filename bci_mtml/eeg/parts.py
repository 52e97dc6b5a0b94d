"""The fitted parts of a decoder, and how they score a trial."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bci_mtml.core.types import Array
from bci_mtml.eeg.alignment import Centre
from bci_mtml.eeg.scatter_metric import embed, pull_back, tangent_vectors

_CURVATURE = 0.25
_CHUNK = 2**19  # numbers in the embedded trials held at a time


@dataclass(frozen=True)
class Shared:
    """What the cohort gives to anyone."""

    centre: Centre
    scatter: Array  # (classes, views, d, d)
    metric: Array  # H_0, in the same shape
    root: Array  # its square root
    heads: Array  # (classes, sources, features): each source subject's part of the shared linear head
    expected: Array  # (true class, scored class): the mean shared score of a subject that was left out
    sharpness: Array  # the softmax's inverse temperature for a subject without labels


@dataclass(frozen=True)
class Person:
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
    sharpness: Array

    def probabilities(self, logs: Array) -> Array:
        vectors = tangent_vectors(logs) - self.offset
        step = max(1, _CHUNK // self.linear.size)
        scores = [self.scores(vectors[start : start + step]) for start in range(0, len(vectors), step)]
        return softmax(self.sharpness * np.concatenate(scores), axis=1)

    def scores(self, vectors: Array) -> Array:
        scores = vectors @ self.linear.T + self.intercept
        if len(self.support):
            # Pulling the trial back spares storing the support once for each class's metric.
            points = embed(vectors, self.root)
            products = pull_back(points, self.root) @ self.support.T
            similarity = kernel(products, np.vecdot(points, points), self.support_norms)
            scores += (similarity @ self.dual[..., None])[..., 0].T
        return scores


def kernel(products: Array, row_norms: Array, column_norms: Array) -> Array:
    """A wide Gaussian kernel. Near unit spread it has the linear kernel's slope, and outliers fade."""
    distances = row_norms[..., :, None] + column_norms[..., None, :] - 2 * products
    return np.exp(_CURVATURE * (1 - distances)) / (2 * _CURVATURE)
