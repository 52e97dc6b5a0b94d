"""mt-LMNN, after Parameswaran and Weinberger (NIPS 2010)."""

from dataclasses import KW_ONLY, dataclass

from bci_mtml.metric.base import OUTPUTS, Factors, MetricLearner
from bci_mtml.metric.embedding import centred_tasks
from bci_mtml.metric.objective.geometry import GEOMETRIES, LINEAR_GEOMETRIES
from bci_mtml.metric.objective.losses import ImpostorConstraints, hinge
from bci_mtml.metric.solvers.ridge import Block, RidgeProblem, solve_ridge
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import POSITIVE, one_of, whole_from


@dataclass(eq=False, repr=False)
class MultitaskLMNN(MetricLearner):
    """Learn M_t = H_0 + H_t by minimising γ_0 ‖H_0 − I‖² + Σ_t [γ ‖H_t‖² + LMNN's loss of task t].

    That loss sums d_ij over each sample's target neighbours j, and max(0, 1 + d_ij − d_ik) over those and
    every k of another class.

    Parameters
    ----------
    geometry : "vector", "one-sided" or "tangent"
    n_neighbors : int
        The target neighbours of a sample: the nearest of its class and task, by Euclidean distance.
    shared_penalty, task_penalty : float
        γ_0 and γ, for the samples divided by `scale_`.
    max_iter, tol : int, float
        The round limit, and the duality gap, as a fraction of the objective, at which the solver stops.
    output : "vectors" or "spd"
        What `transform` gives. SPD matrices, for pyRiemann's estimators, need a matrix geometry.

    Attributes
    ----------
    tasks_, shared_matrix_, task_matrices_, stop_reason_, history_, objective_ : as in `FrobeniusMetric`.
    scale_ : the samples' root mean square distance from their task's centre.
    """

    geometry: str = "vector"
    _: KW_ONLY
    n_neighbors: int = 3
    shared_penalty: float = 0.3
    task_penalty: float = 3.0
    max_iter: int = 1000
    tol: float = 1e-2
    output: str = "vectors"

    _allowed = {
        "geometry": one_of(LINEAR_GEOMETRIES),
        "output": one_of(OUTPUTS),
        **dict.fromkeys(["shared_penalty", "task_penalty", "tol"], POSITIVE),
        **dict.fromkeys(["n_neighbors", "max_iter"], whole_from(1)),
    }

    def _learn(self, samples: Array, labels: Array, task_of: Array, fixed: Array | None = None) -> Factors:
        self._check_all_pairs(task_of, "Use AnchorMetric, which scales further.")
        rows, centred, spread = centred_tasks(samples, task_of)
        if fixed is None:
            self.scale_ = spread
        scaled = [task_samples / self.scale_ for task_samples in centred]
        self._require_triplets(labels, rows)
        constraints = [
            ImpostorConstraints(task_samples.reshape(len(index), -1), labels[index], self.n_neighbors)
            for task_samples, index in zip(scaled, rows, strict=True)
        ]
        blocks = [Block([task], self.task_penalty) for task in range(len(rows))]
        if fixed is None:
            blocks.insert(0, Block(range(len(rows)), self.shared_penalty, centre=1))
        held = 0.0 if fixed is None else fixed @ fixed.T * self.scale_**2
        problem = RidgeProblem(GEOMETRIES[self.geometry], scaled, constraints, blocks, hinge, held)
        solution = solve_ridge(problem, self.max_iter, self.tol)
        self._record([solution], "The solver", self.tol)
        self.objective_ = solution.history[-1][0]
        factors = [factor / self.scale_ for factor in solution.factors]
        return (factors[0], factors[1:]) if fixed is None else (fixed, factors)
