"""Uzawa's method: projected ascent on the constraints' multipliers, stopped on the duality gap."""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from bci_mtml.core.types import Array
from bci_mtml.kernel.problem import KernelProblem
from bci_mtml.kernel.regularisers import Quadratic, Regulariser

_MEMORY = 10  # a step must improve on the worst of this many earlier values
_SHORTEST_STEP = 1e-14
_PROXIMAL_STEPS = 4
_REACH = 5.0


class KernelSolution(NamedTuple):
    """W = factor @ factor.T. The objective is above its optimum by at most the fraction `gap`."""

    factor: Array
    multipliers: Array
    gap: float
    n_iter: int


class _DualPoint(NamedTuple):
    multipliers: Array
    factor: Array
    dual: float
    violations: Array  # the dual's gradient


def solve(
    problem: KernelProblem, regulariser: Regulariser, tol: float, max_iter: int, start: Array | None = None
) -> KernelSolution:
    """Ascend with Barzilai-Borwein step lengths and a non-monotone line search."""
    current = _evaluate(problem, regulariser, np.zeros(len(problem.pairs)) if start is None else start)
    assert current is not None  # every regulariser has a maximiser at zero
    recent = deque([current.dual], maxlen=_MEMORY)
    length = float(problem.cap.mean()) / 10
    n_iter = 0
    while (gap := _relative_gap(problem, current)) > tol and n_iter < max_iter:
        n_iter += 1
        following = _step(problem, regulariser, current, length, min(recent))
        if following is None:
            break
        moved = following.multipliers - current.multipliers
        bent = current.violations - following.violations
        bent[moved == 0] = 0
        if (curvature := moved @ bent) <= 0:
            length *= 4
        else:
            long = moved @ moved / curvature
            short = curvature / (bent @ bent)
            length = short if short < long / 2 else long
        current = following
        recent.append(current.dual)
    return KernelSolution(current.factor, current.multipliers, gap, n_iter)


def solve_trace(problem: KernelProblem, tol: float, max_iter: int) -> KernelSolution:
    """For f(W) = tr W, whose dual is not smooth: solve again and again, each time staying near the last W."""
    rank = problem.points.shape[1]
    W = np.zeros((rank, rank))
    multipliers = np.zeros(len(problem.pairs))
    n_iter = 0
    gap = 1.0
    while True:
        steps = min(_PROXIMAL_STEPS, max_iter - n_iter)
        factor, multipliers, _, used = solve(problem, Quadratic(W, 1, _REACH), gap / 10, steps, multipliers)
        W = factor @ factor.T
        n_iter = n_iter + max(used, 1)
        primal = np.trace(W) + problem.cap @ problem.violations(factor).clip(0)
        # Shrunk until C <= I, the multipliers are feasible and bound the optimum from below.
        top = eigvalsh(problem.combine(multipliers), subset_by_index=(rank - 1, rank - 1))[0]
        dual = -multipliers @ (problem.sign * problem.bound) / max(1, top)
        gap = float((primal - dual) / primal) if primal > 0 else 0.0
        if gap <= tol or n_iter >= max_iter:
            return KernelSolution(factor, multipliers, gap, n_iter)


def _step(
    problem: KernelProblem, regulariser: Regulariser, current: _DualPoint, length: float, floor: float
) -> _DualPoint | None:
    start = current.multipliers
    direction = (start + length * current.violations).clip(0, problem.cap) - start
    slope = direction @ current.violations
    fraction = 1.0
    while slope > 0 and fraction > _SHORTEST_STEP:
        trial = _evaluate(problem, regulariser, start + fraction * direction)
        if trial is not None and trial.dual >= floor + 1e-4 * fraction * slope:
            return trial
        fraction /= 3
    return None


def _evaluate(problem: KernelProblem, regulariser: Regulariser, multipliers: Array) -> _DualPoint | None:
    if (best := regulariser.maximise(problem.combine(multipliers))) is None:
        return None
    dual = -best.value - multipliers @ (problem.sign * problem.bound)
    return _DualPoint(multipliers, best.factor, dual, problem.violations(best.factor))


def _relative_gap(problem: KernelProblem, at: _DualPoint) -> float:
    gap = problem.cap @ at.violations.clip(0) - at.multipliers @ at.violations
    return float(gap / max(at.dual + gap, gap)) if gap > 0 else 0.0
