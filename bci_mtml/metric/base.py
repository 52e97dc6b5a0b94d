"""What every fitted multitask metric offers, whichever objective it came from."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import check_groups, positions_in
from bci_mtml.core.types import Array
from bci_mtml.metric.geometry import GEOMETRIES
from bci_mtml.metric.problem import compress
from bci_mtml.metric.triplets import squared_distances


class MetricLearner(TransformerMixin, BaseEstimator):
    """Task t has the metric `shared_matrix_ + task_matrices_[t]`, in the order of `tasks_`."""

    geometry: str = "vector"
    __metadata_request__fit = {"tasks": True}
    __metadata_request__transform = {"tasks": True}

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None, **params: Any
    ) -> Array:
        return self.fit(X, y, tasks=tasks, **params).transform(X, tasks=tasks)

    def transform(self, X: ArrayLike, tasks: ArrayLike | None = None) -> Array:
        """Points whose Euclidean distances, within a task, are the learned ones.

        Without `tasks`, a model of several tasks uses the shared metric, or the tasks' mean if it has none.
        """
        check_is_fitted(self)
        samples = self._embed(validate_data(self, X, reset=False, **self._array_rules()))
        project = GEOMETRIES[self.geometry].project
        if tasks is None:
            return project(samples, self._factors[-1])
        task_of = self._task_positions(tasks, len(samples))
        points = np.empty((len(samples), project(samples[:1], self._factors[0]).shape[1]))
        for task in np.unique(task_of):
            points[task_of == task] = project(samples[task_of == task], self._factors[task])
        return points

    def pairwise_distances(self, X: ArrayLike, Y: ArrayLike | None = None, task: Any = None) -> Array:
        """Distances (not squared) between the samples of `X` and of `Y` under one task's metric."""
        first = self.transform(X, tasks=task)
        second = first if Y is None else self.transform(Y, tasks=task)
        centre = first.mean(axis=0)
        distances = np.sqrt(squared_distances(first - centre, second - centre))
        if Y is None:
            np.fill_diagonal(distances, 0)
        return distances

    def _task_positions(self, tasks: ArrayLike, n_samples: int) -> Array:
        remedy = "Fit with it, or leave `tasks` out to use the shared metric."
        return positions_in(check_groups(tasks, n_samples, "tasks"), self.tasks_, "task", remedy)

    def _array_rules(self) -> dict[str, Any]:
        # Matrices get a finiteness check of their own, which names the trial.
        vectors = self.geometry == "vector"
        return {"dtype": float, "allow_nd": not vectors, "ensure_all_finite": vectors}

    def _embed(self, X: Array) -> Array:
        return GEOMETRIES[self.geometry].embed(X)

    def _check_training(
        self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None
    ) -> tuple[Array, Array, Array]:
        """Set `tasks_`; return the samples, and each one's class and task as integers."""
        X, y = validate_data(self, X, y, ensure_min_samples=2, **self._array_rules())
        check_classification_targets(y)
        samples = self._embed(np.asarray(X))
        names = check_groups(0 if tasks is None else tasks, len(samples), "tasks")
        self.tasks_, task_of = np.unique(names, return_inverse=True)
        labels = np.unique(y, return_inverse=True)[1]
        if not labels.any():
            raise InputError("y has one class only, and a metric needs two. Add samples of another class.")
        return samples, labels, task_of

    def _keep(self, shared: Array, own: Sequence[Array]) -> None:
        """Store the factors of the shared matrix and of each task's."""
        self.shared_matrix_ = shared @ shared.T
        self.task_matrices_ = np.stack([factor @ factor.T for factor in own])
        factors = [compress(np.hstack([shared, factor])) for factor in own]
        if empty := [str(name) for name, factor in zip(self.tasks_, factors, strict=True) if not factor.size]:
            warnings.warn(
                f"The metric of task {', '.join(empty)} is zero, so all its distances are. Lower the "
                "penalties, or check the labels.",
                stacklevel=3,
            )
        has_shared = shared.any() and len(own) > 1
        factors.append(compress(shared if has_shared else np.hstack(factors) / np.sqrt(len(own))))
        width = max(1, *(factor.shape[1] for factor in factors))
        self._factors = [np.pad(factor, ((0, 0), (0, width - factor.shape[1]))) for factor in factors]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.two_d_array = self.geometry == "vector"
        tags.input_tags.three_d_array = self.geometry != "vector"
        return tags
