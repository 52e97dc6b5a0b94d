"""The metric that the classifier learns by default."""

from dataclasses import dataclass

import numpy as np

from bci_mtml.metric.base import SHARINGS, Factors, MetricLearner
from bci_mtml.metric.embedding import centred_tasks, separate_fits
from bci_mtml.metric.objective.geometry import GEOMETRIES
from bci_mtml.metric.objective.losses import AllAnchors, NeighbourAnchors
from bci_mtml.metric.objective.problem import Problem, Task
from bci_mtml.metric.solvers.factored import solve_on_factors
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import NOT_NEGATIVE, one_of, whole_from

_N_NEAR = 5
_N_FAR = 15
_LEAST_RANK = 32
_BUDGET = 1e3  # the loss is bounded below, so this only guards a penalty of zero


@dataclass(eq=False, repr=False, kw_only=True)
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
        The round limit, and the relative norm at which the gradient is small enough.

    Attributes
    ----------
    tasks_, shared_matrix_, task_matrices_, stop_reason_, history_ : as in `MultitaskMetric`. The floor is
        part of `shared_matrix_`, or of `task_matrices_` when nothing is shared.
    """

    sharing: str = "multitask"
    shared_penalty: float = 0.01
    task_penalty: float = 0.1
    floor: float = 3.0
    rank: int | None = None
    task_rank: int = 4
    triplets: str = "auto"
    max_iter: int = 500
    tol: float = 0.03

    _allowed = {
        "sharing": one_of(SHARINGS),
        "triplets": one_of({"auto", "all", "neighbours"}),
        **dict.fromkeys(["shared_penalty", "task_penalty", "floor", "tol"], NOT_NEGATIVE),
        "rank": whole_from(1).or_none(),
        **dict.fromkeys(["task_rank", "max_iter"], whole_from(1)),
    }

    def _learn(self, samples: Array, labels: Array, task_of: Array, fixed: Array | None = None) -> Factors:
        rows, centred, spread = centred_tasks(samples, task_of)
        if fixed is None:
            self._spread = spread
        spread = self._spread
        use_all = self._uses_all_triplets(self.triplets, task_of)
        self._require_triplets(labels, rows)
        floor = self.floor
        built = []
        for task_samples, index in zip(centred, rows, strict=True):
            given = task_samples[:, 0] / spread, labels[index], floor
            anchors = AllAnchors(*given) if use_all else NeighbourAnchors(*given, _N_NEAR, _N_FAR)
            built.append(Task(task_samples / spread, anchors))
        dimension = samples.shape[-1]
        rank = self.rank or max(_LEAST_RANK, labels.max() + 1)
        held = None if fixed is None else fixed[:, :-dimension] * spread  # the loss adds the floor itself
        factors = [np.zeros((dimension, 0))] * (len(rows) + 1)
        solutions = []
        for used, slots, members in separate_fits(self.sharing if fixed is None else "single-task", len(rows)):
            # The block that carries the floor gets the shared settings, even if it serves one task alone.
            carries = [fixed is None and slot == slots[0] for slot in slots]
            fractions = [self.shared_penalty if shared else self.task_penalty for shared in carries]
            ranks = [min(rank if shared else self.task_rank, dimension) for shared in carries]
            problem = Problem(GEOMETRIES["vector"], [built[i] for i in used], members, fractions, False, _BUDGET, held)
            solutions.append(solve_on_factors(problem, ranks, self.max_iter, self.tol))
            for slot, factor, shared in zip(slots, solutions[-1].factors, carries, strict=True):
                factors[slot] = (np.hstack([factor, np.sqrt(floor) * np.eye(dimension)]) if shared else factor) / spread
        self._record(solutions, "The solver", self.tol)
        return factors[-1], factors[:-1]
