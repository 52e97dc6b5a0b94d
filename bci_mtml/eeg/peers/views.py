"""One subject's trials in the forms that the methods use, each computed once and shared between them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyriemann.geometry.base import invsqrtm
from pyriemann.geometry.covariance import covariances
from pyriemann.geometry.mean import mean_riemann

from bci_mtml.core.spd import map_eigenvalues, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.eeg.covariances import covariances_of
from bci_mtml.eeg.inputs import Batch

_FLOOR = 1e-6  # of the mean eigenvalue


def positive_definite(batch: Batch) -> Array:
    """OAS covariances of epochs; given covariances, with a floor under their eigenvalues if they need one."""
    matrices = covariances_of(batch)[:, 0]
    if batch.kind == "epochs":
        return covariances(batch.X, estimator="oas")
    weak = np.linalg.eigvalsh(matrices)[:, 0] < _FLOOR * np.einsum("nii->n", matrices) / matrices.shape[-1]
    floored = matrices.copy()
    floored[weak] = map_eigenvalues(
        matrices[weak], lambda values: np.maximum(values, _FLOOR * values.mean(axis=-1, keepdims=True))
    )
    return floored


class Views:
    """Covariances, and their recentred forms. Test trials take the centre of the training trials.

    `used` gathers the cost of each form that is read, computed now or earlier, so that methods that share
    the work are each charged for it.
    """

    def __init__(self, matrices: Array, labels: Array | None = None, centre: Array | None = None) -> None:
        self.matrices, self.labels = matrices, np.zeros(0, int) if labels is None else labels
        self._forms: dict[str, tuple[Array, float]] = {} if centre is None else {"centre": (centre, 0)}
        self.used: dict[str, float] = {}

    def _form(self, name: str, compute: Callable[[], Array]) -> Array:
        if name not in self._forms:
            start = time.perf_counter()
            self._forms[name] = compute(), time.perf_counter() - start
        form, self.used[name] = self._forms[name]
        return form

    @property
    def centre(self) -> Array:
        return self._form("centre", lambda: mean_riemann(self.matrices, tol=1e-4))

    @property
    def recentred(self) -> Array:
        whitener = invsqrtm(self.centre)
        return self._form("recentred", lambda: whitener @ self.matrices @ whitener)

    @property
    def logs(self) -> Array:
        recentred = self.recentred
        return self._form("logs", lambda: map_eigenvalues(recentred, np.log))

    @property
    def tangent(self) -> Array:
        return to_vectors(self.logs)

    def ready_seconds(self) -> float:
        """What the forms computed so far have cost."""
        return sum(seconds for _, seconds in self._forms.values())


@dataclass(frozen=True)
class Fitted:
    """A classifier of one form of the trials, with `classes_` and `predict_proba`."""

    form: str
    classifier: Any

    def probabilities(self, trials: Views, n_classes: int) -> Array:
        found = np.zeros((len(trials.matrices), n_classes))
        found[:, self.classifier.classes_] = self.classifier.predict_proba(getattr(trials, self.form))
        return found


@dataclass(frozen=True)
class Request:
    """The labelled subjects, and those among them, or without labels beside them, to be decoded."""

    cohort: Sequence[Views]
    targets: Sequence[Views]
    rank: int | None = None
    seed: int = 0

    def sources(self, target: Views) -> list[Views]:
        return [own for own in self.cohort if own is not target]


def subject_views(matrices: Array, labels: Array) -> Views:
    """A subject's training trials: the labelled ones (not −1), or all if none has a label."""
    known = labels >= 0
    return Views(matrices[known], labels[known]) if known.any() else Views(matrices)
