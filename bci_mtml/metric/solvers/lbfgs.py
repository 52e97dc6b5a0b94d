"""L-BFGS with a preconditioner and in single precision. SciPy's has neither, and costs as much as the objective."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy.linalg import get_blas_funcs

from bci_mtml.utils.pairs import LEAST_SINGLE_TOL
from bci_mtml.utils.types import Array

Objective = Callable[[Array], tuple[float, Array]]
_MEMORY = 8
_TRIALS = 20
_DAMPING = 0.3  # of the mean variance


def whitening(tasks: Iterable[Array]) -> Array:
    """Directions in which the samples vary more are stiffer. Half whitening them saves a quarter to half the steps."""
    rows = np.concatenate([samples.reshape(-1, samples.shape[-1]) for samples in tasks])
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return (vectors / np.sqrt(values / (values.mean() or 1) + _DAMPING) @ vectors.T).astype(np.float32)


def descend(objective: Objective, point: Array, tol: float, guess: Array) -> Iterator[tuple[Array, float, Array]]:
    """The point, value and gradient: at the start, and after each step until none gains anything in double precision.

    The caller stops at its `tol`. `guess @ gradient` stands for Newton's step, up to a factor.
    """
    point = point.astype(np.float32 if tol >= LEAST_SINGLE_TOL else float, order="C")
    value, gradient = objective(point)
    yield point, value, gradient
    memory: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    while True:
        with np.errstate(all="ignore"):  # a trial that overflows is only too long
            direction = _direction(gradient, memory, guess)
            found = _search(objective, point, value, direction, float(np.vdot(gradient, direction)))
        if found:
            moved, bent = found[0] - point, found[2] - gradient
            if (curvature := float(np.vdot(moved, bent))) > 0:
                memory.append((moved.ravel(), bent.ravel(), curvature))
            point, value, gradient = found
            yield found
        elif point.dtype == float and not memory:
            return
        else:
            memory.clear()
            point = point.astype(float)
            value, gradient = objective(point)


def _direction(gradient: Array, memory: deque[tuple[Array, Array, float]], guess: Array) -> Array:
    """The two-loop recursion."""
    if not memory:
        direction = guess @ -gradient
        return direction / np.linalg.norm(direction)
    add, dot = get_blas_funcs(["axpy", "dot"], [gradient])
    direction = -gradient.ravel()
    shares = []
    for moved, bent, curvature in reversed(memory):
        shares.append(dot(moved, direction) / curvature)
        direction = add(bent, direction, a=-shares[-1])
    _, bent, curvature = memory[-1]
    direction = (guess @ direction.reshape(gradient.shape)).ravel()
    direction *= curvature / np.vdot(bent, guess @ bent.reshape(gradient.shape))
    for moved, bent, curvature in memory:
        direction = add(moved, direction, a=shares.pop() - dot(bent, direction) / curvature)
    return direction.reshape(gradient.shape)


def _search(
    objective: Objective, point: Array, value: float, direction: Array, slope: float
) -> tuple[Array, float, Array] | None:
    """A step that meets the weak Wolfe conditions, or failing that the longest that gained enough."""
    found = None
    short, length, long = 0.0, 1.0, np.inf
    for _ in range(_TRIALS):
        if not value + length * slope < value:  # what it promises is lost in rounding
            break
        trial = point + length * direction
        reached, gradient = objective(trial)
        if reached < value + 1e-4 * length * slope:
            found = trial, reached, gradient
            if np.vdot(gradient, direction) >= 0.9 * slope:
                break
            short, length = length, min(4 * length, (length + long) / 2)
        else:
            excess = (reached - value) / (length * -slope)
            long, length = (
                length,
                short + (length - short) * max(0.1, 0.5 / (1 + max(float(excess), 0))),
            )  # a parabola's least
    return found
