"""L-BFGS on the factors. It serves every geometry, and is the only solver for the two-sided one."""

from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np
from scipy.optimize import minimize

from bci_mtml.metric.objective.problem import Problem, Solution, traces_of
from bci_mtml.metric.solvers.lbfgs import descend, whitening
from bci_mtml.utils.types import Array

_LEAST_SCALE = 0.1  # so that factors on their way to zero can converge


class _Packed:
    """All factors side by side, in units in which a block's trace is its share of the budget.

    That evens out the curvature. A block with nothing to gain has a threshold near zero, and its gradient would then
    drown all the others.
    """

    def __init__(self, problem: Problem, factors: Sequence[Array]) -> None:
        self._problem = problem
        self._ends = np.cumsum([0, *(factor.shape[1] for factor in factors)]).tolist()
        scales = np.maximum(problem.thresholds, 0.1 * np.abs(problem.initial_values).max(axis=1))
        self._units = np.repeat(np.sqrt(scales), np.diff(self._ends))
        self.start = np.hstack(factors) * self._units

    def factors(self, point: Array) -> list[Array]:
        columns = point.reshape(self.start.shape) / self._units.astype(point.dtype)
        return [columns[:, start:end] for start, end in pairwise(self._ends)]

    def objective(self, point: Array) -> tuple[float, Array]:
        value, gradients = self._problem.value_and_gradient(self.factors(point))
        return value, (np.concatenate(gradients, axis=1) / self._units.astype(point.dtype)).reshape(point.shape)


def solve_on_factors(problem: Problem, ranks: Sequence[int], max_iter: int, tol: float) -> Solution:
    """Stops when the gradient's norm is below `tol` of its first, and of what penalties at their thresholds give."""
    packed = _Packed(problem, _scatter_start(problem, ranks))
    steps = descend(packed.objective, packed.start, tol, whitening(task.samples for task in problem.tasks))
    point, value, gradient = next(steps)
    first = float(np.linalg.norm(gradient))
    history = []
    for point, value, gradient in islice(steps, max_iter):
        # Against the first gradient alone, a bad start would meet `tol` as soon as it had shrunk.
        scale = max(2 * float(np.linalg.norm(point)), _LEAST_SCALE)
        history.append((value, float(np.linalg.norm(gradient)) / min(first, scale)))
        if history[-1][1] <= tol:
            break
    solved = packed.factors(point.astype(float))
    history = history or [(value, float(first > 0))]
    if history[-1][1] > tol:
        return Solution(solved, "max_iter" if len(history) >= max_iter else "stalled", history)
    return Solution(solved, problem.stop_reason(traces_of(solved)), history)


def _scatter_start(problem: Problem, ranks: Sequence[int]) -> list[Array]:
    """The directions of greatest mean margin. No column is zero, since its gradient would be zero too."""
    factors = []
    for block, (rank, users) in enumerate(zip(ranks, problem.members, strict=True)):
        values = problem.initial_values[block]
        vectors = problem.initial_vectors[block]
        lengths = np.maximum(values[::-1][:rank] / max(values[-1], 1e-100), 0.02) ** 0.25
        factor = vectors[:, ::-1][:, :rank] * lengths
        spread = np.mean([problem.distances(task, factor).mean() for task in users]) or 1.0
        factors.append(factor / spread ** (0.5 if problem.geometry.linear else 0.25))
    spent = problem.spent(traces_of(factors)).max()
    return [factor / np.sqrt(max(spent, 1)) for factor in factors]


def refine(problem: Problem, factors: list[Array], n_steps: int) -> list[Array]:
    """A few plain steps between rounds of boosting. Where the budget ends a fit, its result depends on their path."""
    packed = _Packed(problem, factors)
    if not packed.start.size:
        return factors
    options = {"maxiter": n_steps, "ftol": 0, "gtol": 0}
    return packed.factors(
        minimize(packed.objective, packed.start.ravel(), jac=True, method="L-BFGS-B", options=options).x
    )
