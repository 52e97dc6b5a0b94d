"""Methods that differ only in their metric: all end in the same k-NN on recentred trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bci_mtml.core.spd import map_eigenvalues
from bci_mtml.core.types import Array
from bci_mtml.eeg.peers.selection import choose
from bci_mtml.eeg.peers.views import Fitted, Request, Views
from bci_mtml.kernel import KernelLearner, TraceSSIKDR
from bci_mtml.metric import MultitaskMetric
from bci_mtml.metric.geometry import GEOMETRIES
from bci_mtml.metric.heads import neighbour_votes
from bci_mtml.metric.leml import learn_leml
from bci_mtml.metric.problem import compress
from bci_mtml.metric.triplets import has_triplets

_LEML_MARGINS = (0.5, 0.1, 1.5)
# Chosen on development data; the single-task forms use the same.
_SOLVERS: dict[str, dict[str, float]] = {
    "stagewise": {"shared_penalty": 0.02, "task_penalty": 0.05, "budget": 2.0, "tol": 0.03},
    "retraction": {"shared_penalty": 0.05, "task_penalty": 0.15, "budget": 3.0, "tol": 0.04},
}
DEFAULT_RANK = 8


@dataclass(frozen=True)
class _Projection:
    geometry: str
    factor: Array

    def transform(self, logs: Array) -> Array:
        return GEOMETRIES[self.geometry].project(logs, self.factor)


class _Neighbours:
    """A vote of about √n neighbours, after an optional embedding."""

    def __init__(self, trials: Array, labels: Array, embedding: Any = None) -> None:
        self._embedding = embedding
        self._known = self._points(trials)
        self.classes_, self._labels = np.unique(labels, return_inverse=True)

    def _points(self, trials: Array) -> Array:
        return self._embedding.transform(trials) if self._embedding else trials.reshape(len(trials), -1)

    def predict_proba(self, trials: Array) -> Array:
        count = round(len(self._known) ** 0.5)
        return neighbour_votes(self._points(trials), self._known, self._labels, len(self.classes_), count)


def euclidean(request: Request) -> list[Fitted]:
    return [Fitted("matrices", _Neighbours(own.matrices, own.labels)) for own in request.targets]


def lem(request: Request) -> list[Fitted]:
    return [Fitted("logs", _Neighbours(own.logs, own.labels)) for own in request.targets]


def leml(request: Request) -> list[Fitted]:
    def fit(logs: Array, labels: Array, margin: float) -> _Neighbours:
        factor = learn_leml(logs, labels, margin, request.rank, request.seed)
        return _Neighbours(logs, labels, _Projection("two-sided", factor))

    def tuned(own: Views) -> Fitted:
        def predict(train: Array, test: Array) -> list[Array]:
            heads = [fit(own.logs[train], own.labels[train], margin) for margin in _LEML_MARGINS]
            return [head.classes_[head.predict_proba(own.logs[test]).argmax(axis=1)] for head in heads]

        return Fitted("logs", fit(own.logs, own.labels, choose(_LEML_MARGINS, own.labels, predict, folds=3)))

    return list(map(tuned, request.targets))


def boosted(request: Request, *, multitask: bool, solver: str) -> list[Fitted]:
    """mt-BML, mt-LRBML and their single-task forms, on the paper's one-sided metric."""
    tasks = [own for own in (request.cohort if multitask else request.targets) if has_triplets(own.labels)]
    size = request.cohort[0].matrices.shape[-1]
    shared, personal = np.eye(size), np.zeros((0, size, size))
    if tasks:
        learner = MultitaskMetric(
            "one-sided",
            solver=solver,
            sharing="multitask" if multitask else "single-task",
            rank=(request.rank or DEFAULT_RANK) if solver == "retraction" else None,
        ).set_params(**_SOLVERS[solver])
        task_of = np.repeat(range(len(tasks)), [len(own.labels) for own in tasks])
        labels = np.concatenate([own.labels for own in tasks])
        learner.fit(np.concatenate([own.recentred for own in tasks]), labels, tasks=task_of)
        shared, personal = learner.shared_matrix_, learner.task_matrices_
    fitted = []
    for target in request.targets:
        metric = shared + (personal[tasks.index(target)] if target in tasks else 0)
        root = map_eigenvalues(metric if metric.any() else np.eye(size), lambda values: np.sqrt(np.abs(values)))
        # Without labelled trials of its own, a subject is compared with the cohort's.
        known = [target] if len(target.labels) else request.cohort
        logs, labels = (
            np.concatenate([own.logs for own in known]),
            np.concatenate([own.labels for own in known]),
        )
        fitted.append(Fitted("logs", _Neighbours(logs, labels, _Projection("one-sided", compress(root, 1e-5)))))
    return fitted


def learned_kernel(request: Request, *, reduce: bool) -> list[Fitted]:
    def fit(own: Views) -> Fitted:
        options: dict[str, Any] = {"kernel": "log-euclidean", "random_state": request.seed}
        learner = TraceSSIKDR(request.rank or 10, **options) if reduce else KernelLearner("logdet", **options)
        return Fitted("recentred", _Neighbours(own.recentred, own.labels, learner.fit(own.recentred, own.labels)))

    return list(map(fit, request.targets))
