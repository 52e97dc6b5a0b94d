"""Learning a kernel under distance constraints and a spectral regulariser, by Uzawa's method.

Points are in orthonormal coordinates of the feature space. A regulariser f is seen through the W >= 0 that maximises
<C, W> - f(W): it gives the map of points by a factor of that W, and the maximum; or None where that is infinite.
The constraints' multipliers rise by projected ascent until the duality gap is small.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, get_blas_funcs, get_lapack_funcs, qr

from bci_mtml.utils.pairs import LEAST_SINGLE_TOL, ListedPairs
from bci_mtml.utils.types import Array

Maximiser = tuple[Callable[[Array], Array], float]
Regulariser = Callable[[Array], Maximiser | None]
_MEMORY = 10  # a step must improve on the worst of this many earlier values
_SHORTEST_STEP = 1e-14
_PROXIMAL_STEPS = 4
_REACH = 5.0
_SUBSPACE_STEPS = 8
_FIRST_DIRECTIONS = 20
_SPARE_DIRECTIONS = 4


def log_det(C: Array) -> Maximiser | None:
    """f(W) = tr W - log det W - r, for which W = (I - C)^-1."""
    upper, failed = get_lapack_funcs("potrf", [C])(_shifted(-C, 1).T, overwrite_a=True, clean=False)
    if failed:
        return None
    divide = get_blas_funcs("trsm", [C])
    return lambda points: divide(1, upper, points.T, trans_a=1).T, -2 * np.log(upper.diagonal(), dtype=float).sum()


def quadratic(C: Array, centre: Array | float = 0, trace_penalty: float = 0, reach: float = 1) -> Maximiser:
    """f(W) = trace_penalty tr W + |W - centre|^2 / (2 reach), for which W keeps the positive eigenvalues."""
    target = _shifted(reach * C, -reach * trace_penalty)
    target += centre
    factor, indefinite = get_lapack_funcs("potrf", [C])(target, lower=True)
    kept = target
    if indefinite:
        few = {"subset_by_value": (0, np.inf)} if trace_penalty and len(C) > 100 else {"driver": "evd"}
        values, vectors = eigh(target, check_finite=False, **few)
        kept = values[values > 0]
        factor = vectors[:, values > 0] * np.sqrt(kept)
    return lambda points: points @ factor, (np.square(kept, dtype=float).sum() - np.square(centre).sum()) / (2 * reach)


def _shifted(matrix: Array, shift: float) -> Array:
    matrix.flat[:: len(matrix) + 1] += shift
    return matrix


class KernelProblem(NamedTuple):
    """Minimise f(W) + <pull, W> + sum of cap * max(0, sign * (d_W - bound)), with one term a pair."""

    points: Array
    pairs: ListedPairs
    sign: Array  # 1 for a pair to keep near, -1 for a pair to keep far
    bound: Array
    cap: Array
    pull: Array | None = None

    def violations(self, mapped: Array) -> Array:
        """Positive where a pair of the mapped points breaks its bound."""
        return self.sign * (self.pairs.distances(mapped) - self.bound)

    def combine(self, multipliers: Array) -> Array:
        """The paper's C = -sum of z_i C_i, with the constraints that are always active."""
        C = self.pairs.scatter((-self.sign * multipliers).astype(self.points.dtype), self.points)
        return C if self.pull is None else np.subtract(C, self.pull, out=C)

    def start(self, share: float = 0) -> Array:
        """Multipliers at a share of their caps. Those of pairs that can never be near enough belong at the cap."""
        return self.cap * np.where((self.sign > 0) & (self.bound <= 0), 1, share)


class KernelSolution(NamedTuple):
    """W = factor @ factor.T. The objective is above its optimum by at most the fraction `gap`."""

    factor: Array
    multipliers: Array
    gap: float
    n_iter: int
    length: float = 0  # of the next step


class _DualPoint(NamedTuple):
    multipliers: Array
    project: Callable[[Array], Array]
    dual: float
    violations: Array  # the dual's gradient


def solve(
    problem: KernelProblem, regulariser: Regulariser, tol: float, max_iter: int, start: Array | None = None
) -> KernelSolution:
    """In single precision, if that can reach `tol`."""
    start = problem.start() if start is None else start
    n_iter = 0
    for precision in [np.float32, float][tol < LEAST_SINGLE_TOL :]:
        rounded = problem._replace(points=problem.points.astype(precision, copy=False))
        found = _ascend(rounded, regulariser, tol, max_iter - n_iter, start)
        start, n_iter = found.multipliers, n_iter + found.n_iter
        if found.gap <= tol:
            break
    return found._replace(n_iter=n_iter)


def solve_low_rank(problem: KernelProblem, trace_penalty: float, tol: float, max_iter: int) -> KernelSolution:
    """For f(W) = trace_penalty tr W + |W|^2 / 2, whose W is the part of C above the penalty.

    Steps are taken within a few directions: C's leading eigenvectors, and their images under C, which improve them.
    The whole space then confirms the result, or finishes it.
    """
    regulariser = partial(quadratic, trace_penalty=trace_penalty)
    found = KernelSolution(problem.points[:0], problem.start(0.5), np.inf, 0)
    points = problem.points.astype(np.float32)
    pull = None if problem.pull is None else problem.pull.astype(np.float32)
    n_iter, size = 0, points.shape[1]

    def times(vectors: Array) -> Array:
        weights = (-problem.sign * found.multipliers).astype(np.float32)
        return points.T @ problem.pairs.mix(weights, points @ vectors) - (0 if pull is None else pull @ vectors)

    C = problem._replace(points=points).combine(found.multipliers)
    values, vectors = eigh(C, subset_by_index=(max(size - _FIRST_DIRECTIONS, 0), size - 1), check_finite=False)
    while 0 < 4 * len(values) < size and n_iter < max_iter // 2:
        residuals = times(vectors) - vectors * values
        excess = (values - trace_penalty).clip(0)
        if found.gap < 0.7 * LEAST_SINGLE_TOL and np.sum(residuals[:, excess > 0] ** 2) <= 1e-5 * excess @ excess:
            break
        basis = qr(np.hstack([vectors, residuals, times(residuals)]), mode="economic", check_finite=False)[0]
        within = problem._replace(points=points @ basis, pull=None if pull is None else basis.T @ pull @ basis)
        found = _ascend(within, regulariser, LEAST_SINGLE_TOL / 2, _SUBSPACE_STEPS, found.multipliers, found.length)
        n_iter += max(found.n_iter, 1)
        values, vectors = eigh(within.combine(found.multipliers), driver="evd", check_finite=False)
        count = found.factor.shape[1] + _SPARE_DIRECTIONS
        values, vectors = values[-count:], basis @ vectors[:, -count:]
    found = solve(problem, regulariser, tol, max(max_iter - n_iter, 0), found.multipliers)
    return found._replace(n_iter=n_iter + found.n_iter)


def solve_trace(problem: KernelProblem, tol: float, max_iter: int) -> KernelSolution:
    """For f(W) = tr W, whose dual is not smooth: solve again and again, each time staying near the last W."""
    rank = problem.points.shape[1]
    W = np.zeros((rank, rank))
    multipliers = problem.start()
    n_iter = 0
    gap = 1.0
    while True:
        near = partial(quadratic, centre=W, trace_penalty=1, reach=_REACH)
        steps = min(_PROXIMAL_STEPS, max_iter - n_iter)
        factor, multipliers, _, used, _ = _ascend(problem, near, gap / 10, steps, multipliers)
        W = factor @ factor.T
        n_iter = n_iter + max(used, 1)
        primal = np.trace(W) + problem.cap @ problem.violations(problem.points @ factor).clip(0)
        # Shrunk until C <= I, the multipliers are feasible and bound the optimum from below.
        top = eigh(problem.combine(multipliers), eigvals_only=True, subset_by_index=(rank - 1, rank - 1))[0]
        dual = -multipliers @ (problem.sign * problem.bound) / max(1, top)
        gap = float((primal - dual) / primal) if primal > 0 else 0.0
        if gap <= tol or n_iter >= max_iter:
            return KernelSolution(factor, multipliers, gap, n_iter)


def _ascend(
    problem: KernelProblem, regulariser: Regulariser, tol: float, max_iter: int, start: Array, length: float = 0
) -> KernelSolution:
    """With Barzilai-Borwein step lengths and a non-monotone line search."""

    def evaluate(multipliers: Array) -> _DualPoint | None:
        if (best := regulariser(problem.combine(multipliers))) is None:
            return None
        dual = -best[1] - multipliers @ (problem.sign * problem.bound)
        return _DualPoint(multipliers, best[0], dual, problem.violations(best[0](problem.points)))

    def softness(at: _DualPoint) -> Array | float:
        """LogDet's dual curves in each multiplier by the square of its pair's distance."""
        return (problem.sign * at.violations + problem.bound + 0.05) ** -2 if regulariser is log_det else 1.0

    def step(at: _DualPoint) -> _DualPoint | None:
        direction = (at.multipliers + length * softness(at) * at.violations).clip(0, problem.cap) - at.multipliers
        slope = direction @ at.violations
        fraction = 1.0
        while slope > 0 and fraction > _SHORTEST_STEP:
            trial = evaluate(at.multipliers + fraction * direction)
            if trial is not None and trial.dual >= min(recent) + 1e-4 * fraction * slope:
                return trial
            fraction /= 3
        return None

    current = evaluate(start) or evaluate(0 * start)
    assert current is not None  # every regulariser has a maximiser at zero
    recent = deque([current.dual], maxlen=_MEMORY)
    length = length or float(problem.cap.mean()) / 10
    n_iter = 0
    while (gap := _relative_gap(problem, current)) > tol and n_iter < max_iter:
        n_iter += 1
        if (following := step(current)) is None:
            break
        moved = following.multipliers - current.multipliers
        bent = (current.violations - following.violations) * (moved != 0)
        if (curvature := moved @ bent) <= 0:
            length *= 4
        else:
            soft = softness(following)
            long = moved @ (moved / soft) / curvature
            short = curvature / (bent @ (bent * soft))
            length = short if short < long / 2 else long
        current = following
        recent.append(current.dual)
    factor = current.project(np.eye(problem.points.shape[1], dtype=problem.points.dtype))
    return KernelSolution(factor, current.multipliers, gap, n_iter, length)


def _relative_gap(problem: KernelProblem, at: _DualPoint) -> float:
    gap = problem.cap @ at.violations.clip(0) - at.multipliers @ at.violations
    return float(gap / max(at.dual + gap, gap)) if gap > 0 else 0.0
