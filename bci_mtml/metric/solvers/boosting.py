"""Boosting: mt-BML grows each block by the top eigenvector of its gain, and mt-LRBML retracts it to a fixed rank."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from scipy.optimize import brentq

from bci_mtml.metric.objective.problem import Problem, Solution, compress, top_eigenpair, traces_of
from bci_mtml.metric.solvers.factored import refine
from bci_mtml.utils.types import Array

_MAX_REACH = 0.5  # of |step| · s: the retraction is a series in it, and blows up near 1
_BACKTRACKS = 12
_NEGLIGIBLE_MARGIN = 1e-3
_SLOW_ROUND = 0.01  # of the fall in the objective so far
_REFINING_STEPS = 20


class Iterate:
    """A step on one block recomputes only the tasks that use it. For linear geometries."""

    def __init__(self, problem: Problem, factors: list[Array] | None = None) -> None:
        self.problem = problem
        self.factors = factors or [np.zeros((problem.dimension, 0)) for _ in problem.members]
        self.traces = traces_of(self.factors)
        tasks = range(len(problem.tasks))
        self._distances: dict[int, Array] = {}
        self._weights: dict[int, Array] = {}
        self._gains: dict[int, Array] = {}
        self._losses = np.zeros(len(tasks))
        self._tops: dict[int, tuple[float, Array]] = {}
        self._commit(
            {task: self._at(task, problem.distances(task, problem.task_factor(task, self.factors))) for task in tasks}
        )

    @property
    def value(self) -> float:
        return self._loss + self.problem.penalty(self.traces)[0]

    @property
    def slopes(self) -> Array:
        """What one more unit of trace costs in each block."""
        return self.problem.penalty(self.traces)[1]

    def gain(self, block: int) -> Array:
        """The block's Â, as a d × d matrix."""
        users = self.problem.members[block]
        for task in users:
            if task not in self._gains:
                self._gains[task] = self.problem.task_gain(task, self._weights[task])
        return np.sum([self._shares[task] * self._gains[task] for task in users], axis=0)

    def top_gain(self, block: int) -> tuple[float, Array]:
        """The top eigenpair of the block's Â."""
        if block not in self._tops:
            self._tops[block] = top_eigenpair(self.gain(block))
        return self._tops[block]

    def gain_times(self, block: int, basis: Array) -> Array:
        """Â @ basis, without forming Â."""
        geometry = self.problem.geometry
        product = np.zeros_like(basis)
        for index in self.problem.members[block]:
            task = self.problem.tasks[index]
            mixed = task.triplets.mix(self._weights[index], geometry.project(task.samples, basis))
            product -= self._shares[index] * geometry.factor_gradient(task.samples, basis, mixed)
        return product

    def along(self, block: int, direction: Array) -> dict[int, Array]:
        """The distances that `direction directionᵀ` alone gives in each of the block's tasks."""
        return {task: self.problem.distances(task, direction[:, None]) for task in self.problem.members[block]}

    def add(self, block: int, direction: Array) -> None:
        """Add a unit vector's outer product to a block, with the weight that minimises the objective."""
        change = self.along(block, direction)
        unit = np.eye(1, len(self.traces), block)[0]

        @cache  # the root finder asks for the bracket's ends again
        def slope(weight: float) -> float:
            losses = self._losses.copy()
            slopes = np.zeros(len(self._losses))
            for task, delta in change.items():
                if weight:
                    _, losses[task], weights = self._at(task, weight * delta + self._distances[task])
                else:
                    weights = self._weights[task]
                slopes[task] = np.vdot(weights, delta)
            cost = self.problem.penalty(self.traces + weight * unit)[1][block]
            return float(self.problem.combine(losses)[1] @ slopes + cost)

        low = 0.0
        high = 0.1 * len(change) / self.problem.thresholds[block]
        while slope(high) < 0:  # ends, because the budget's wall rises without bound
            low = high
            high = 4 * high
        if low == 0 and slope(0) >= 0:
            return
        weight = brentq(slope, low, high, xtol=1e-12, rtol=1e-2)
        factor = np.column_stack([self.factors[block], np.sqrt(weight) * direction])
        if factor.shape[1] > 2 * len(factor):
            factor = compress(factor)
        self.replace(block, factor, {task: weight * delta for task, delta in change.items()})

    def replace(self, block: int, factor: Array, change: Mapping[int, Array], at_most: float = np.inf) -> float:
        """The objective with a new factor, which adds `change` to its tasks' distances. Kept if `at_most` that."""
        moved = {task: self._at(task, self._distances[task] + delta) for task, delta in change.items()}
        losses = self._losses.copy()
        traces = self.traces.copy()
        losses[list(moved)] = [loss for _, loss, _ in moved.values()]
        traces[block] = np.vdot(factor, factor)
        value = self.problem.combine(losses)[0] + self.problem.penalty(traces)[0]
        if value <= at_most:
            self.factors[block] = factor
            self.traces = traces
            self._commit(moved)
        return value

    def _at(self, task: int, distances: Array) -> tuple[Array, float, Array]:
        return distances, *self.problem.tasks[task].triplets.loss(distances)

    def _commit(self, moved: Mapping[int, tuple[Array, float, Array]]) -> None:
        for task, state in moved.items():
            self._distances[task], self._losses[task], self._weights[task] = state
            self._gains.pop(task, None)
            for block in list(self._tops) if self.problem.joint else self.problem.blocks_of[task]:
                self._tops.pop(block, None)
        self._loss, self._shares = self.problem.combine(self._losses)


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
        refined = refine(problem, state.factors, 10 * len(history))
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


def retraction_shift(direction: Array, projection: Array, size: float, step: float) -> Array:
    """The v for which U + v hᵀ stands for U Uᵀ + step · z zᵀ, given z, U h and s = hᵀh, with h = U⁺ z."""
    reach = step * size
    return step * ((1 - reach / 2) * direction + (3 * reach / 8 - 1 / 2) * projection)


def boost_low_rank(problem: Problem, ranks: Sequence[int], max_iter: int, tol: float) -> Solution:
    """Each round steps every block once: by plain boosting until it has its rank, then by retraction.

    Rank-one steps zigzag near the optimum, so a round that gains little is followed by L-BFGS steps on all factors.
    Stops when, in every block with budget left, the projected gradient promises less than `tol` of the threshold.
    """
    state = Iterate(problem)
    history = []
    start = state.value
    for _ in range(max_iter):
        before = state.value
        promise = 0.0
        for block, rank in enumerate(ranks):
            if problem.is_open(state.traces)[block]:
                promise = max(promise, step_block(state, block, rank, tol))
        history.append((state.value, promise))
        if promise <= tol or not problem.is_open(state.traces).any():
            return Solution(state.factors, problem.stop_reason(state.traces), history)
        if before - state.value < _SLOW_ROUND * (start - state.value):
            state = Iterate(problem, refine(problem, state.factors, _REFINING_STEPS))
    return Solution(state.factors, "max_iter", history)


def step_block(state: Iterate, block: int, rank: int, tol: float) -> float:
    """Improve one block, and return its optimality measure from before the step."""
    factor = state.factors[block]
    threshold = state.problem.thresholds[block]
    if factor.shape[1] < rank:
        value, direction = state.top_gain(block)
        if (violation := (value - state.slopes[block]) / threshold) > tol:
            state.add(block, direction)
            return violation
        if not factor.shape[1]:
            return max(violation, 0)
    column_trace = state.traces[block] / factor.shape[1]
    gain, direction, inside = _steepest_direction(state, block, column_trace)
    # A block on its way to zero promises the same fraction of itself for ever, so a tiny one counts as gone.
    if (promise := abs(gain) / max(column_trace * threshold, _NEGLIGIBLE_MARGIN * (gain < 0))) > tol:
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
    factor = state.factors[block]
    size = float(inside @ inside)
    step = _MAX_REACH
    projection = factor @ inside
    before = state.along(block, projection / np.sqrt(size))
    value = state.value
    for _ in range(_BACKTRACKS):
        shift = retraction_shift(direction, projection, size, np.copysign(step, gain))
        # H changes by (q qᵀ − p pᵀ) / s, which has rank two, so the distances update in O(n d).
        change = state.along(block, (projection + size * shift) / np.sqrt(size))
        for task, delta in change.items():
            delta -= before[task]
        promised = step * abs(gain)
        achieved = value - state.replace(block, factor + np.outer(shift, inside), change, at_most=value - promised / 4)
        if achieved >= promised / 4:
            return
        step *= max(promised / (2 * (promised - achieved)), 0.05)  # the least of the fitted parabola
