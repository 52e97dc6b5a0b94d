"""What every fitted multitask metric offers, whichever objective it came from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bci_mtml.metric.embedding import UNSEEN, TaskEmbeddings, by_task, mean_factor, warn_without_tasks
from bci_mtml.metric.objective.geometry import GEOMETRIES
from bci_mtml.metric.objective.problem import Solution
from bci_mtml.metric.objective.triplets import has_triplets
from bci_mtml.utils.background import one_blas_thread
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import Allowed, check_groups, check_parameters, group_name

Factors = tuple[Array, list[Array]]
OUTPUTS = {"vectors", "spd"}
MAX_ALL_PAIRS = 5000  # samples a task
_MOST_FOR_AUTO = 300  # samples in the largest task, up to which triplets="auto" takes all
SHARINGS = {"multitask", "single-task", "pooled"}
_STOPS = ["converged", "budget", "stalled", "max_iter"]  # from best to worst


def array_rules(geometry: str) -> dict[str, Any]:
    """For `validate_data`. Matrices get a finiteness check of their own, which names the sample."""
    vectors = geometry == "vector"
    return {"dtype": float, "allow_nd": not vectors, "ensure_all_finite": vectors}


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Task t has the metric `shared_matrix_ + task_matrices_[t]`, in the order of `tasks_`.

    Any other task gets the shared metric, or the tasks' mean if nothing is shared.
    """

    geometry: str = "vector"
    sharing: str = "multitask"
    output: str = "vectors"
    _allowed: dict[str, Allowed] = {}
    __metadata_request__fit = {"tasks": True}
    __metadata_request__transform = {"tasks": True}

    @abstractmethod
    def _learn(self, samples: Array, labels: Array, task_of: Array, fixed: Array | None = None) -> Factors:
        """The factors of H_0 and of each H_t. Given H_0's as `fixed`, only the latter are learned."""

    @one_blas_thread()
    def fit(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None) -> Self:
        """Learn the metrics. `tasks` names each sample's task; without it, all samples are one task."""
        samples, labels, task_of = self._check_training(X, y, tasks)
        return self._keep(*self._learn(samples, labels, task_of), samples, task_of)

    def fit_transform(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None, **params: Any) -> Array:
        return self.fit(X, y, tasks=tasks, **params).transform(X, tasks=tasks)

    @one_blas_thread()
    def calibrate(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike) -> Self:
        """A new learner that also knows these tasks. H_0, the other tasks and the settings stay as they were fitted.

        `tasks` has one entry a sample, or is one name. A task that is already known gets a new H_t.
        `stop_reason_` and `history_` then describe this last fit.
        """
        check_is_fitted(self)
        new = copy(self).set_params(**self._fitted_params)
        embedding = self._embedding
        samples, labels, task_of = new._check_training(X, y, tasks, reset=False)
        if new.sharing == "pooled":
            task_factors = [embedding.shared[:, :0]] * len(new.tasks_)
        else:
            fixed = embedding.shared if new.sharing == "multitask" else None
            task_factors = new._learn(samples, labels, task_of, fixed)[1]
        new._warn_if_zero(embedding.shared, task_factors)
        kept = np.setdiff1d(range(len(self.tasks_)), self._task_positions(new.tasks_, len(task_factors)))
        names = [*self.tasks_[kept], *new.tasks_]
        new.tasks_ = np.array(names if self.tasks_.dtype.kind == new.tasks_.dtype.kind else [*map(group_name, names)])
        kept_factors = [embedding.task_factors[task] for task in kept]
        return new._adopt(replace(embedding, task_factors=[*kept_factors, *task_factors]))

    def transform(self, X: ArrayLike, tasks: ArrayLike | None = None) -> Array:
        """Points whose Euclidean distances, within a task, are the learned ones. All tasks share their axes.

        With `output="spd"`, SPD matrices whose log-Euclidean distances are, times one factor that is below 1 only if
        the training samples' matrices would be ill-conditioned.

        `tasks` has one entry a sample, or is one name. Leaving it out gives the shared metric, and a warning if the
        tasks' metrics differ.
        """
        samples = self._samples(X)
        embedding = self._embedding
        if tasks is None and embedding.tasks_differ:
            warn_without_tasks(self, "transform")
        task_of = self._task_positions(tasks, len(samples))
        embed = embedding.matrices if self._fitted_params.get("output") == "spd" else embedding.points
        return by_task(embed, samples, task_of)

    def pairwise_distances(self, X: ArrayLike, Y: ArrayLike | None = None, task: Any = None) -> Array:
        """Distances (not squared) between the samples of `X` and of `Y` under one task's metric, or the shared one."""
        samples = [self._samples(given) for given in ([X] if Y is None else [X, Y])]
        embed = self._embedding.task_points if np.ndim(task) == 0 else self._embedding.points
        return euclidean_distances(*(by_task(embed, side, self._task_positions(task, len(side))) for side in samples))

    @property
    def _n_features_out(self) -> int:
        return self._embedding.points(self._embedding.centre[None], UNSEEN).shape[1]

    def _task_positions(self, tasks: ArrayLike | None, n_samples: int) -> Array:
        if tasks is None:
            return np.full(n_samples, UNSEEN)
        known = {group_name(name): position for position, name in enumerate(self.tasks_)}
        names, inverse = np.unique(check_groups(tasks, n_samples, "tasks"), return_inverse=True)
        return np.array([known.get(group_name(name), UNSEEN) for name in names])[inverse]

    def _samples(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        geometry = self._embedding.geometry
        return GEOMETRIES[geometry].embed(validate_data(self, X, reset=False, **array_rules(geometry)))

    def _check_training(
        self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None, reset: bool = True
    ) -> tuple[Array, Array, Array]:
        """Set `tasks_`; return the samples, and each one's class and task as integers."""
        check_parameters(self)
        if self.output == "spd" and self.geometry == "vector":
            raise InputError("`output='spd'` needs SPD input. Choose a matrix geometry, such as `geometry='tangent'`.")
        X, y = validate_data(self, X, y, reset=reset, ensure_min_samples=2, **array_rules(self.geometry))
        check_classification_targets(y)
        samples = GEOMETRIES[self.geometry].embed(np.asarray(X))
        names = check_groups(0 if tasks is None else tasks, len(samples), "tasks")
        self.tasks_, task_of = np.unique(names, return_inverse=True)
        labels = np.unique(y, return_inverse=True)[1]
        if not labels.any():
            raise InputError("y has one class only, and a metric needs two. Add samples of another class.")
        size = samples.shape[-1]
        check_memory(32 * (len(self.tasks_) + 1) * size**2, f"Metrics of dimension {size}", "Apply PCA first.")
        return samples, labels, task_of

    def _require_triplets(self, labels: Array, rows: list[Array]) -> None:
        for name, index in zip(self.tasks_, rows, strict=True):
            if not has_triplets(labels[index]):
                raise InputError(
                    f"Task {name} has too few samples for a triplet: it needs two of one class and one of another."
                )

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
            warn(f"{solver} did not reach tol={tol:g} in {self.n_iter_} rounds. {remedy}", ConvergenceWarning)

    def _keep(self, shared: Array, task_factors: list[Array], samples: Array, task_of: Array) -> Self:
        self._fitted_params = self.get_params()  # `set_params` changes nothing until the next fit
        self._warn_if_zero(shared, task_factors)
        embedding = TaskEmbeddings(
            self.geometry, shared, task_factors, mean_factor(shared, task_factors), samples.mean(axis=0)
        )
        return self._adopt(embedding.scaled_for(samples, task_of) if self.output == "spd" else embedding)

    def _adopt(self, embedding: TaskEmbeddings) -> Self:
        self._embedding = embedding
        self.shared_matrix_ = embedding.shared @ embedding.shared.T
        self.task_matrices_ = np.stack([factor @ factor.T for factor in embedding.task_factors])
        return self

    def _warn_if_zero(self, shared: Array, task_factors: list[Array]) -> None:
        empty = [str(name) for name, factor in zip(self.tasks_, task_factors, strict=True) if not factor.any()]
        if empty and not shared.any():
            warn(
                f"The metric of task {', '.join(empty)} is zero, so all its distances are. Lower the "
                "penalties, or check the labels."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.two_d_array = self.geometry == "vector"
        tags.input_tags.three_d_array = self.geometry != "vector"
        return tags
