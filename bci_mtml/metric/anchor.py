"""The metric that the classifier learns by default."""

from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.core.parameters import Interval, StrOptions
from bci_mtml.core.types import Array
from bci_mtml.metric.anchor_loss import AllAnchors, NeighbourAnchors
from bci_mtml.metric.base import SHARINGS, MetricLearner, centred_tasks, separate_fits
from bci_mtml.metric.factored import solve_on_factors
from bci_mtml.metric.geometry import GEOMETRIES
from bci_mtml.metric.problem import Problem, Task
from bci_mtml.metric.triplets import Triplets, require_triplets

_N_NEAR, _N_FAR = 5, 15
_LEAST_RANK = 32
_BUDGET = 1e3  # the loss is bounded below, so this only guards a penalty of zero


class AnchorMetric(MetricLearner):
    """Learn M_t = floor · I + H_0 + H_t for vectors, with a trace penalty and one loss term a sample.

    Sample i costs log(1 + Σ_k exp(mean_j d_ij − d_ik)), for j of its own class and k of the others.

    Parameters
    ----------
    sharing : "multitask", "single-task" or "pooled"
        Both parts; every task as if it were the only one; H_0 alone.
    shared_penalty, task_penalty : float
        Fractions of the least penalties at which the part is zero.
    floor : float
        The weight of the Euclidean distance, for data scaled to a mean squared distance of 1 from the centre.
    rank, task_rank : int
        The ranks of H_0 and H_t. `rank` defaults to 32, or to the number of classes if there are more.
    triplets : "auto", "all" or "neighbours"
        "neighbours" keeps 5 near samples of the same class and 15 of the others, and "auto" takes it when a
        task has over 300 samples.
    max_iter, tol : int, float
        The round limit, and the fraction of its first norm at which the gradient is small enough.

    Attributes
    ----------
    tasks_, shared_matrix_, task_matrices_, stop_reason_, history_ : as in `MultitaskMetric`. The floor is
        part of `shared_matrix_`, or of `task_matrices_` when nothing is shared.
    """

    _parameter_constraints = {
        "sharing": [StrOptions(SHARINGS)],
        "triplets": [StrOptions({"auto", "all", "neighbours"})],
        **dict.fromkeys(["shared_penalty", "task_penalty", "floor", "tol"], [Interval(Real, 0, None, closed="left")]),
        "rank": [Interval(Integral, 1, None, closed="left"), None],
        **dict.fromkeys(["task_rank", "max_iter"], [Interval(Integral, 1, None, closed="left")]),
    }

    def __init__(
        self,
        *,
        sharing: str = "multitask",
        shared_penalty: float = 0.01,
        task_penalty: float = 0.1,
        floor: float = 3.0,
        rank: int | None = None,
        task_rank: int = 4,
        triplets: str = "auto",
        max_iter: int = 500,
        tol: float = 0.03,
    ) -> None:
        self.sharing = sharing
        self.shared_penalty = shared_penalty
        self.task_penalty = task_penalty
        self.floor = floor
        self.rank = rank
        self.task_rank = task_rank
        self.triplets = triplets
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None) -> Self:
        self._validate_params()
        samples, labels, task_of = self._check_training(X, y, tasks)
        rows, centred, spread = centred_tasks(samples, task_of)
        use_all = self._uses_all_triplets(self.triplets, task_of)
        built = [
            Task(own / spread, self._anchors(name, own[:, 0] / spread, labels[index], use_all))
            for name, own, index in zip(self.tasks_, centred, rows, strict=True)
        ]
        dimension, rank = samples.shape[-1], self.rank or max(_LEAST_RANK, labels.max() + 1)
        factors, solutions = [np.zeros((dimension, 0))] * (len(rows) + 1), []
        for used, slots, members in separate_fits(self.sharing, len(rows)):
            # The first block of a fit serves all its tasks, so a task alone gets the shared settings.
            fractions = [self.shared_penalty] + [self.task_penalty] * (len(slots) - 1)
            ranks = np.minimum([rank] + [self.task_rank] * (len(slots) - 1), dimension).tolist()
            problem = Problem(GEOMETRIES["vector"], [built[i] for i in used], members, fractions, False, _BUDGET)
            solutions.append(solve_on_factors(problem, ranks, self.max_iter, self.tol))
            for slot, factor in zip(slots, solutions[-1].factors, strict=True):
                factors[slot] = factor / spread
            factors[slots[0]] = np.hstack([factors[slots[0]], np.sqrt(self.floor) / spread * np.eye(dimension)])
        self._keep(factors[-1], factors[:-1])
        self._record(solutions, "The solver", self.tol)
        return self

    def _anchors(self, name: object, points: Array, labels: Array, use_all: bool) -> Triplets:
        require_triplets(name, labels)
        if use_all:
            return AllAnchors(points, labels, self.floor)
        return NeighbourAnchors(points, labels, self.floor, _N_NEAR, _N_FAR)
