"""Multitask metric learning with Frobenius penalties: the objective that the guarantees are about."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from sklearn.utils import check_random_state

from bci_mtml.metric.base import OUTPUTS, Factors, MetricLearner
from bci_mtml.metric.embedding import centred_tasks
from bci_mtml.metric.objective.geometry import GEOMETRIES, LINEAR_GEOMETRIES
from bci_mtml.metric.objective.losses import LOSSES, PairConstraints, TripletConstraints, count_triplets
from bci_mtml.metric.solvers.ridge import Block, Constraints, RidgeProblem, solve_ridge
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import POSITIVE, RANDOM_STATE, one_of, whole_from


@dataclass(eq=False, repr=False)
class FrobeniusMetric(MetricLearner):
    """Learn M_t = H_0 + H_t by minimising (1/T) Σ_t [L_t(M_t) + λ_0 ‖H_0‖² + λ ‖H_t‖²].

    Parameters
    ----------
    geometry : "vector", "one-sided" or "tangent"
    constraints : "triplets" or "pairs"
        L_t is the mean loss over all ordered triples, of which only (anchor, same class, other class) cost
        anything, with the margin d_ik − d_ij; or over all pairs, with the margin ±(2 − d_ij).
    loss : "logistic" or "hinge"
        log(1 + exp(−margin)), or max(0, 1 − margin).
    shared_penalty, task_penalty : float
        λ_0 and λ, for the samples divided by `scale`.
    scale : float or None
        The unit of length. Defaults to the samples' root mean square distance from their task's centre.
    max_triplets : int or None
        A task with more triplets uses a random sample of this size, drawn by `random_state`.
    max_iter, tol : int, float
        The round limit, and the duality gap, as a fraction of the objective, at which the solver stops.
    output : "vectors" or "spd"
        What `transform` gives. SPD matrices, for pyRiemann's estimators, need a matrix geometry.

    Attributes
    ----------
    tasks_, shared_matrix_, task_matrices_, stop_reason_ : as in `MultitaskMetric`.
    scale_, objective_ : the unit of length, and the objective reached.
    history_ : one array of T times the objective and the relative gap by round; the gap is NaN in the rounds
        that skip it.
    """

    geometry: str = "vector"
    _: KW_ONLY
    constraints: str = "triplets"
    loss: str = "logistic"
    shared_penalty: float = 1e-7
    task_penalty: float = 1e-5
    scale: float | None = None
    max_triplets: int | None = 10_000
    max_iter: int = 1000
    tol: float = 1e-2
    output: str = "vectors"
    random_state: int | np.random.RandomState | None = 0

    _allowed = {
        "geometry": one_of(LINEAR_GEOMETRIES),
        "output": one_of(OUTPUTS),
        "constraints": one_of({"pairs", "triplets"}),
        "loss": one_of(LOSSES),
        **dict.fromkeys(["shared_penalty", "task_penalty", "tol"], POSITIVE),
        "scale": POSITIVE.or_none(),
        "max_triplets": whole_from(1).or_none(),
        "max_iter": whole_from(1),
        "random_state": RANDOM_STATE,
    }

    def _learn(self, samples: Array, labels: Array, task_of: Array, fixed: Array | None = None) -> Factors:
        solution = solve_ridge(self._pose(samples, labels, task_of, fixed), self.max_iter, self.tol)
        self._record([solution], "The solver", self.tol)
        self.objective_ = solution.history[-1][0] / len(self.tasks_)
        factors = [factor / self.scale_ for factor in solution.factors]
        return (factors[0], factors[1:]) if fixed is None else (fixed, factors)

    def _pose(self, samples: Array, labels: Array, task_of: Array, fixed: Array | None = None) -> RidgeProblem:
        """Set `scale_`; return T times the objective."""
        rows, centred, spread = centred_tasks(samples, task_of)
        if fixed is None:
            self.scale_ = float(self.scale or spread)
        self._require_triplets(labels, rows)
        constraints: list[Constraints]
        if self.constraints == "pairs":
            self._check_all_pairs(task_of, 'Use constraints="triplets".')
            constraints = [PairConstraints(labels[task_rows]) for task_rows in rows]
        else:
            count = sum(min(count_triplets(labels[task_rows]), self.max_triplets or np.inf) for task_rows in rows)
            check_memory(200 * count, f"{count:,} triplets", "Set max_triplets=10000.")
            rng = check_random_state(self.random_state)
            constraints = [TripletConstraints(labels[task_rows], self.max_triplets, rng) for task_rows in rows]
        scaled = [task_samples / self.scale_ for task_samples in centred]
        blocks = [Block([task], self.task_penalty) for task in range(len(rows))]
        if fixed is None:
            blocks.insert(0, Block(range(len(rows)), len(rows) * self.shared_penalty))
        held = 0.0 if fixed is None else fixed @ fixed.T * self.scale_**2
        return RidgeProblem(GEOMETRIES[self.geometry], scaled, constraints, blocks, LOSSES[self.loss], held)
