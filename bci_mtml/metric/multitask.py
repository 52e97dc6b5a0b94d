"""The scikit-learn estimator for mt-BML, mt-LRBML and the solver on the factors."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.metric.base import OUTPUTS, SHARINGS, Factors, MetricLearner
from bci_mtml.metric.embedding import centred_tasks, separate_fits
from bci_mtml.metric.objective.geometry import GEOMETRIES
from bci_mtml.metric.objective.problem import Problem, Solution, Task
from bci_mtml.metric.objective.triplets import AllTriplets, ListedTriplets, neighbour_triplets
from bci_mtml.metric.solvers.boosting import boost, boost_low_rank, boost_stagewise
from bci_mtml.metric.solvers.factored import solve_on_factors
from bci_mtml.utils.background import one_blas_thread
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import NOT_NEGATIVE, POSITIVE, group_name, one_of, whole_from


@dataclass(eq=False, repr=False)
class MultitaskMetric(MetricLearner):
    """Learn M_t = H_0 + H_t from triplets: log Σ exp(−margin) + T λ_0 tr H_0 + Σ λ_t tr H_t.

    Parameters
    ----------
    geometry : "vector", "one-sided", "two-sided" or "tangent"
        All but the first take SPD matrices (n, d, d) and compare their logarithms.
    solver : "factors", "boosting", "stagewise" or "retraction"
        L-BFGS on the factors; mt-BML to a certified optimum; mt-BML that never revisits a weight;
        mt-LRBML. Only the first serves the two-sided geometry.
    sharing : "multitask", "single-task" or "pooled"
        Both parts; a separate fit for each task; H_0 alone.
    shared_penalty, task_penalty : float
        T λ_0 and λ_t, as fractions of the least values at which the solution is zero.
    rank, task_rank : int or None
        The ranks of H_0 and H_t for "factors" and "retraction". `rank` defaults to full, and `task_rank`
        to `rank`.
    triplets : "all", "neighbours" or "auto"
        Every triplet, or each sample's `n_neighbors` nearest of its own class against as many of the others.
        "auto" takes the neighbours when a task has over 300 samples.
    normalisation : "task" or "joint"
        One log-sum-exp for each task, or the paper's one over all tasks.
    budget : float
        The stop for separable data: a cap on each task's traces, as the mean margin that they could give.
    max_iter, tol : int, float
        The round limit, and the level of the solver's optimality measure at which it stops.
    output : "vectors" or "spd"
        What `transform` gives. SPD matrices, for pyRiemann's estimators, need a matrix geometry.
        They are d × d, or as wide as the metrics' rank for the two-sided one.

    Attributes
    ----------
    tasks_, shared_matrix_, task_matrices_ : the task names, H_0 (d, d) and every H_t (T, d, d).
    shared_penalty_, task_penalties_ : T λ_0 and every λ_t in the data's units; infinite for a part left out.
    stop_reason_ : "converged", "budget", or, with a `ConvergenceWarning`, "stalled" or "max_iter".
    history_ : for each separate fit, the objective and the optimality measure by round, (rounds, 2).
    """

    geometry: str = "vector"
    _: KW_ONLY
    solver: str = "factors"
    sharing: str = "multitask"
    shared_penalty: float = 0.01
    task_penalty: float = 0.1
    rank: int | None = None
    task_rank: int | None = None
    triplets: str = "all"
    n_neighbors: int = 5
    normalisation: str = "task"
    budget: float = 30.0
    max_iter: int = 1000
    tol: float = 1e-2
    output: str = "vectors"

    _allowed = {
        "geometry": one_of(GEOMETRIES),
        "solver": one_of({"factors", "boosting", "stagewise", "retraction"}),
        "output": one_of(OUTPUTS),
        "sharing": one_of(SHARINGS),
        "triplets": one_of({"all", "neighbours", "auto"}),
        "normalisation": one_of({"task", "joint"}),
        **dict.fromkeys(["shared_penalty", "task_penalty", "tol"], NOT_NEGATIVE),
        **dict.fromkeys(["rank", "task_rank"], whole_from(1).or_none()),
        **dict.fromkeys(["n_neighbors", "max_iter"], whole_from(1)),
        "budget": POSITIVE,
    }

    @one_blas_thread()
    def fit(
        self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None, triplets: ArrayLike | None = None
    ) -> Self:
        """Learn the metrics. Given `triplets`, rows of (anchor, near, far) in `X`, only those are used."""
        samples, labels, task_of = self._check_training(X, y, tasks)
        self._check_solver()
        given = None if triplets is None else _check_triplets(triplets, task_of)
        self._penalty_of: dict[str, float] = {}
        return self._keep(*self._learn(samples, labels, task_of, given=given), samples, task_of)

    @property
    def task_penalties_(self) -> Array:
        return np.array([self._penalty_of.get(group_name(name), np.inf) for name in self.tasks_])

    def _learn(
        self, samples: Array, labels: Array, task_of: Array, fixed: Array | None = None, given: Array | None = None
    ) -> Factors:
        rows, centred, spread = centred_tasks(samples, task_of)
        use_all = given is None and self._uses_all_triplets(self.triplets, task_of)
        if given is None:
            self._require_triplets(labels, rows)
        built = [
            Task(task_samples / spread, self._triplets_of(name, task_samples, labels[index], index, given, use_all))
            for name, task_samples, index in zip(self.tasks_, centred, rows, strict=True)
        ]
        unit = spread**2 if GEOMETRIES[self.geometry].linear else spread
        factors = [np.zeros((samples.shape[-1], 0))] * (len(rows) + 1)
        penalties = np.full(len(rows) + 1, np.inf)
        solutions = []
        for slots, problem in self._problems(built, None if fixed is None else fixed * np.sqrt(unit)):
            solutions.append(self._solve(problem, slots))
            for slot, factor, penalty in zip(slots, solutions[-1].factors, problem.penalties, strict=True):
                factors[slot] = factor / np.sqrt(unit)
                penalties[slot] = penalty * unit
        if fixed is None:
            self.shared_penalty_ = penalties[-1]
        self._penalty_of = self._penalty_of | dict(zip(map(group_name, self.tasks_), penalties[:-1], strict=True))
        self._record(solutions, f"The {self.solver} solver", self.tol)
        return factors[-1], factors[:-1]

    def _check_solver(self) -> None:
        if not GEOMETRIES[self.geometry].linear and self.solver != "factors":
            raise InputError('The two-sided distance is not linear in the metric. Use solver="factors".')
        if self.solver in ("boosting", "stagewise") and (self.rank or self.task_rank):
            raise InputError('Boosting sets its own rank. For a fixed one, use solver="retraction".')

    def _triplets_of(
        self, name: object, samples: Array, labels: Array, rows: Array, given: Array | None, use_all: bool
    ) -> AllTriplets | ListedTriplets:
        if given is not None:
            of_task = given[np.isin(given[:, 0], rows)]
            if not len(of_task):
                raise InputError(f"No given triplet lies in task {name}. Add some, or leave the task out.")
            return ListedTriplets(np.searchsorted(rows, of_task), len(rows))
        if use_all:
            return AllTriplets(labels)
        return ListedTriplets(neighbour_triplets(samples.reshape(len(rows), -1), labels, self.n_neighbors), len(rows))

    def _problems(self, tasks: list[Task], fixed: Array | None) -> list[tuple[list[int], Problem]]:
        """Each separate fit, with the slot of each of its blocks: a task's position, or −1 for shared."""
        geometry = GEOMETRIES[self.geometry]
        joint = self.normalisation == "joint"
        problems = []
        for used, slots, members in separate_fits(self.sharing if fixed is None else "single-task", len(tasks)):
            fractions = [self.shared_penalty if slot < 0 else self.task_penalty for slot in slots]
            used_tasks = [tasks[index] for index in used]
            problems.append((slots, Problem(geometry, used_tasks, members, fractions, joint, self.budget, fixed)))
        return problems

    def _solve(self, problem: Problem, slots: list[int]) -> Solution:
        if self.solver in ("boosting", "stagewise"):
            return (boost if self.solver == "boosting" else boost_stagewise)(problem, self.max_iter, self.tol)
        rank = self.rank or problem.dimension
        ranks = [min(rank if slot < 0 else self.task_rank or rank, problem.dimension) for slot in slots]
        solve = solve_on_factors if self.solver == "factors" else boost_low_rank
        return solve(problem, ranks, self.max_iter, self.tol)


def _check_triplets(triplets: ArrayLike, task_of: Array) -> Array:
    rows = np.asarray(triplets)
    if rows.ndim != 2 or rows.shape[1] != 3 or rows.dtype.kind not in "iu":
        raise InputError(f"triplets must be integers of shape (m, 3), not {rows.dtype} of shape {rows.shape}.")
    if (outside := ((rows < 0) | (rows >= len(task_of))).any(axis=1)).any():
        raise InputError(f"Triplet {outside.argmax()} points outside X. Use rows 0 to {len(task_of) - 1}.")
    if (mixed := (task_of[rows] != task_of[rows[:, :1]]).any(axis=1)).any():
        raise InputError(f"Triplet {mixed.argmax()} spans tasks. Take all three samples from one task.")
    return rows
