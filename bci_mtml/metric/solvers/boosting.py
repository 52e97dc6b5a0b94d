"""mt-BML: grow each block by the top eigenvector of its gain matrix."""

import numpy as np

from bci_mtml.metric.objective.problem import Problem, Solution, compress, top_eigenpair
from bci_mtml.metric.solvers.factored import refine
from bci_mtml.metric.solvers.iterate import Iterate


def boost(problem: Problem, max_iter: int, tol: float) -> Solution:
    """Add to every block whose dual constraint is violated, then re-optimise all earlier terms.

    Stops when the duality gap is below `tol` a task.
    """
    state = Iterate(problem)
    history = []
    for _ in range(max_iter):
        gains = [state.gain(block) for block in range(len(state.factors))]
        tops = [top_eigenpair(gain) for gain in gains]
        gap = problem.duality_gap(state.factors, gains, np.array([value for value, _ in tops]))
        history.append((state.value, gap))
        if gap <= tol * len(problem.tasks):
            return Solution(state.factors, problem.stop_reason(state.traces), history)
        for block, (value, direction) in enumerate(tops):
            if value > state.slopes[block]:
                state.add(block, direction)
        # Early rounds still lack directions, so solving them finely would be wasted.
        refined = refine(problem, state.factors, max_iter=10 * len(history), tol=0).factors
        state = Iterate(problem, [compress(factor, cutoff=1e-5) for factor in refined])
    return Solution(state.factors, "max_iter", history)


def boost_stagewise(problem: Problem, max_iter: int, tol: float) -> Solution:
    """Add to the most violated block and never revisit a weight. Cheap, and short of the optimum.

    Stops when no block with budget left violates its dual constraint by more than `tol` of its threshold.
    """
    state = Iterate(problem)
    history = []
    for _ in range(max_iter):
        values, directions = zip(*map(state.top_gain, range(len(state.factors))), strict=True)
        violations = np.maximum(values - state.slopes, 0) / problem.thresholds * problem.is_open(state.traces)
        history.append((state.value, violations.max()))
        if violations.max() <= tol:
            return Solution(state.factors, problem.stop_reason(state.traces), history)
        # Compared as fractions of their thresholds, the shared block's violation would almost never be the largest.
        block = int(np.where(violations > tol, values - state.slopes, 0).argmax())
        state.add(block, directions[block])
    return Solution(state.factors, "max_iter", history)
