"""mt-LRBML: boosting that keeps each block at a fixed rank by a second-order retraction."""

from collections.abc import Sequence

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.metric.iterate import Iterate
from bci_mtml.metric.problem import Problem, Solution, top_eigenpair

_MAX_REACH = 0.5  # of |step| · s: the retraction is a series in it, and blows up near 1
_BACKTRACKS = 12


def retract(factor: Array, direction: Array, step: float = 1.0) -> Array:
    """The factor, of the same rank, for `factor factorᵀ + step · direction directionᵀ`."""
    inside = np.linalg.lstsq(factor, direction)[0]
    return factor + np.outer(_shift(direction, factor @ inside, float(inside @ inside), step), inside)


def _shift(direction: Array, projection: Array, size: float, step: float) -> Array:
    reach = step * size
    return step * ((1 - reach / 2) * direction + (3 * reach / 8 - 1 / 2) * projection)


def boost_low_rank(problem: Problem, ranks: Sequence[int], max_iter: int, tol: float) -> Solution:
    """Each round steps every block once: by plain boosting until it has its rank, then by retraction.

    Stops at the budget, or when the projected gradient promises less than `tol` of the threshold.
    """
    state, history = Iterate(problem), []
    for _ in range(max_iter):
        promises = [step_block(state, block, rank, tol) for block, rank in enumerate(ranks)]
        history.append((state.value, max(promises)))
        if problem.budget_spent(state.traces):
            return Solution(state.factors, "budget", history)
        if max(promises) <= tol:
            return Solution(state.factors, "converged", history)
    return Solution(state.factors, "max_iter", history)


def step_block(state: Iterate, block: int, rank: int, tol: float) -> float:
    """Improve one block, and return its optimality measure from before the step."""
    factor, threshold = state.factors[block], state.problem.thresholds[block]
    if factor.shape[1] < rank:
        value, direction = top_eigenpair(state.gain(block))
        if (violation := (value - state.slopes[block]) / threshold) > tol:
            state.add(block, direction)
            return violation
        if not factor.shape[1]:
            return max(violation, 0)
    column_trace = state.traces[block] / factor.shape[1]
    gain, direction, inside = _steepest_direction(state, block, column_trace)
    if (promise := abs(gain) / (column_trace * threshold)) > tol:
        _descend(state, block, direction, inside, gain)
    return float(promise)


def _steepest_direction(state: Iterate, block: int, column_trace: float) -> tuple[float, Array, Array]:
    """The z whose z zᵀ gains most against the projected gradient, with that gain and h = U⁺ z.

    z = U h + w is measured by ‖h‖² + ‖w‖² / column_trace, so that a short column cannot block long steps.
    The projected gradient has rank 2k at most, so no d × d matrix is formed.
    """
    factor = state.factors[block]
    rank = factor.shape[1]
    pulled = state.gain_times(block, factor) - state.slopes[block] * factor
    outside = np.sqrt(column_trace) * np.linalg.qr(np.hstack([factor, pulled]))[0][:, rank:]
    span = np.hstack([factor, outside])
    values, vectors = np.linalg.eigh(np.pad(span.T @ pulled, ((0, 0), (0, outside.shape[1]))), UPLO="L")
    best = np.abs(values).argmax()
    return values[best], span @ vectors[:, best], vectors[:rank, best]


def _descend(state: Iterate, block: int, direction: Array, inside: Array, gain: float) -> None:
    factor, size, step = state.factors[block], float(inside @ inside), _MAX_REACH
    projection = factor @ inside
    before = state.along(block, projection)
    for _ in range(_BACKTRACKS):
        shift = _shift(direction, projection, size, np.copysign(step, gain))
        # H changes by (q qᵀ − p pᵀ) / s, which has rank two, so the distances update in O(n d).
        after = state.along(block, projection + size * shift)
        change = {task: (after[task] - before[task]) / size for task in after}
        moved = factor + np.outer(shift, inside)
        promised, achieved = step * abs(gain), state.value - state.value_after(block, moved, change)
        if achieved >= promised / 4:
            state.replace(block, moved, change)
            return
        step *= max(promised / (2 * (promised - achieved)), 0.05)  # the least of the fitted parabola
