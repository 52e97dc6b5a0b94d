"""What every fitted multitask metric offers, whichever objective it came from."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import check_groups, positions_in
from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array
from bci_mtml.metric.geometry import GEOMETRIES
from bci_mtml.metric.problem import Solution, compress
from bci_mtml.metric.triplets import squared_distances

MAX_ALL_PAIRS = 5000  # samples a task
_MOST_FOR_AUTO = 300  # samples in the largest task, up to which triplets="auto" takes all
SHARINGS = {"multitask", "single-task", "pooled"}
_STOPS = ["converged", "budget", "stalled", "max_iter"]  # from best to worst


def centred_tasks(samples: Array, task_of: Array) -> tuple[list[Array], list[Array], float]:
    """Each task's rows and centred samples, and their root mean square length.

    Dividing by that spread makes penalties and tolerances independent of the data's scale.
    """
    rows = [np.flatnonzero(task_of == task) for task in range(task_of.max() + 1)]
    centred = [samples[own] - samples[own].mean(axis=0) for own in rows]
    return rows, centred, np.sqrt(sum(np.vdot(own, own) for own in centred) / len(samples)) or 1.0


def separate_fits(sharing: str, n_tasks: int) -> list[tuple[list[int], list[int], list[list[int]]]]:
    """For each fit: its tasks, each block's slot (a task, or −1 for shared), and each block's users."""
    everyone = list(range(n_tasks))
    if sharing == "single-task":
        return [([task], [task], [[0]]) for task in everyone]
    if sharing == "pooled" or n_tasks == 1:
        return [(everyone, [-1], [everyone])]
    return [(everyone, [-1, *everyone], [everyone, *([task] for task in everyone)])]


class MetricLearner(TransformerMixin, BaseEstimator):
    """Task t has the metric `shared_matrix_ + task_matrices_[t]`, in the order of `tasks_`."""

    geometry: str = "vector"
    sharing: str = "multitask"
    __metadata_request__fit = {"tasks": True}
    __metadata_request__transform = {"tasks": True}

    def fit_transform(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None, **params: Any) -> Array:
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

    def _check_training(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None) -> tuple[Array, Array, Array]:
        """Set `tasks_`; return the samples, and each one's class and task as integers."""
        X, y = validate_data(self, X, y, ensure_min_samples=2, **self._array_rules())
        check_classification_targets(y)
        samples = self._embed(np.asarray(X))
        names = check_groups(0 if tasks is None else tasks, len(samples), "tasks")
        self.tasks_, task_of = np.unique(names, return_inverse=True)
        labels = np.unique(y, return_inverse=True)[1]
        if not labels.any():
            raise InputError("y has one class only, and a metric needs two. Add samples of another class.")
        size = samples.shape[-1]
        check_memory(32 * (len(self.tasks_) + 1) * size**2, f"Metrics of dimension {size}", "Apply PCA first.")
        return samples, labels, task_of

    def _uses_all_triplets(self, triplets: str, task_of: Array) -> bool:
        if triplets == "neighbours" or (triplets == "auto" and np.bincount(task_of).max() > _MOST_FOR_AUTO):
            return False
        self._check_all_pairs(task_of, 'Use triplets="neighbours".')
        return True

    def _check_all_pairs(self, task_of: Array, remedy: str) -> None:
        sizes = np.bincount(task_of)
        if sizes.max() > MAX_ALL_PAIRS:
            raise InputError(
                f"Task {self.tasks_[sizes.argmax()]} has {sizes.max()} samples, and comparing all with all "
                f"is limited to {MAX_ALL_PAIRS} a task. {remedy}"
            )
        check_memory(48 * float(sizes @ sizes), "Comparing all samples with all", remedy)

    def _record(self, solutions: Sequence[Solution], solver: str, tol: float) -> None:
        self.history_ = [np.array(solution.history) for solution in solutions]
        self.n_iter_ = max(map(len, self.history_))
        self.stop_reason_ = max((solution.stop for solution in solutions), key=_STOPS.index)
        if self.stop_reason_ in ("stalled", "max_iter"):
            remedy = "Raise max_iter or tol." if self.stop_reason_ == "max_iter" else "It stalled: raise tol."
            warnings.warn(
                f"{solver} did not reach tol={tol:g} in {self.n_iter_} rounds. {remedy}",
                ConvergenceWarning,
                stacklevel=3,
            )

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
