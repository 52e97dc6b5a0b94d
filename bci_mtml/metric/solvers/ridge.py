"""The solver for Frobenius penalties: L-BFGS on full-rank factors, stopped by the duality gap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from bci_mtml.metric.objective.geometry import Geometry
from bci_mtml.metric.objective.losses import ImpostorConstraints, PairConstraints, Rule, TripletConstraints, hinge
from bci_mtml.metric.objective.problem import Solution
from bci_mtml.metric.solvers.lbfgs import descend, whitening
from bci_mtml.utils.types import Array

Constraints = PairConstraints | TripletConstraints | ImpostorConstraints
_NUDGE = 0.01
_CHECK_EVERY = 10  # rounds between duality gaps, each of which costs several rounds


class Block(NamedTuple):
    """A matrix H that `tasks` use, at the cost `penalty` · ‖H − `centre` · I‖²."""

    tasks: Sequence[int]
    penalty: float
    centre: float = 0.0


@dataclass(frozen=True)
class RidgeProblem:
    """Σ_t loss_t(the sum of task t's blocks) + the blocks' costs, for a linear geometry."""

    geometry: Geometry
    samples: Sequence[Array]
    constraints: Sequence[Constraints]
    blocks: Sequence[Block]
    loss: Callable[..., tuple[Array, Array]]
    fixed: Array | float = 0.0  # a matrix that every task adds to its blocks

    def evaluate(self, factors: Array, rule: Rule | None = None) -> tuple[float, Array]:
        """The objective, and its gradient in each block's matrix, in the factors' precision."""
        matrices = factors @ factors.mT
        offsets = matrices.copy()
        gradients = np.empty_like(matrices)
        value = 0.0
        for block, offset, gradient in zip(self.blocks, offsets, gradients, strict=True):
            offset.flat[:: len(offset) + 1] -= block.centre
            value += block.penalty * float(np.vdot(offset, offset))
            np.multiply(offset, 2 * block.penalty, out=gradient)
        for task, (samples, constraints) in enumerate(zip(self.samples, self.constraints, strict=True)):
            used = [index for index, block in enumerate(self.blocks) if task in block.tasks]
            metric = np.asarray(sum((matrices[index] for index in used), self.fixed), factors.dtype)
            samples = samples.astype(factors.dtype, copy=False)
            images = self.geometry.project(samples, metric)
            distances = constraints.distances(samples.reshape(images.shape), images)
            loss, weights = constraints.total(distances, rule or self.loss)
            value += float(loss)
            gradient = constraints.scatter(weights, samples)
            for index in used:
                gradients[index] += gradient
        return value, gradients

    def certify(self, factors: Array, smoothing: float) -> tuple[float, float, float]:
        """The exact objective, and the two parts of its duality gap: the smoothing's and the solver's."""

        def tangent(violations: Array) -> tuple[Array, Array]:
            """slope · z lies below the hinge everywhere, and is the hinge's tangent that the dual uses."""
            slopes = hinge(violations, smoothing)[1]
            return slopes * violations, slopes

        exact, gradients = self.evaluate(factors)
        below, gradients = self.evaluate(factors, tangent) if smoothing else (exact, gradients)
        unsolved = 0.0
        for block, matrix, gradient in zip(self.blocks, factors @ factors.mT, gradients, strict=True):
            best = np.maximum(np.linalg.eigvalsh(matrix - gradient / (2 * block.penalty)), 0)
            unsolved += np.vdot(gradient, matrix) + block.penalty * (best @ best - np.vdot(matrix, matrix))
        return exact, exact - below, max(unsolved, 0)


def solve_ridge(problem: RidgeProblem, max_iter: int, tol: float) -> Solution:
    """Stops when the duality gap is below `tol` of the objective. A hinge is smoothed, less and less."""
    # These units even out the curvature of penalties that lie far apart. Where they do not, the loss's counts for more.
    penalties = np.array([block.penalty for block in problem.blocks])[:, None, None]
    units = (np.maximum(penalties / (100 * penalties.min()), 1) ** 0.25).astype(np.float32)
    point = start = np.eye(problem.samples[0].shape[-1]) / units
    smoothing = float(problem.loss is hinge)
    history: list[tuple[float, float]] = []
    nudged = False
    guess = whitening(problem.samples)

    def objective(point: Array) -> tuple[float, Array]:
        factors = point / units
        value, gradients = problem.evaluate(factors, partial(problem.loss, smoothing=smoothing))
        return value, gradients @ factors * (2 / units)

    steps = islice(descend(objective, point, tol, guess), 1, None)
    while True:
        step = next(steps, None)
        point, value, _ = step or (point, np.nan, None)
        history.append((value, np.nan))
        if step and len(history) % _CHECK_EVERY and len(history) < max_iter:
            continue
        factors = point.astype(float) / units
        exact, rounding, unsolved = problem.certify(factors, smoothing)
        history[-1] = exact, (rounding + unsolved) / (exact or 1.0)
        sharpen = unsolved < rounding / 2
        if history[-1][1] <= tol:
            return Solution(list(factors), "converged", history)
        if len(history) >= max_iter or (not step and nudged and not sharpen):
            return Solution(list(factors), "max_iter" if step else "stalled", history)
        if sharpen:
            smoothing /= 4
        elif step:
            continue
        else:  # perhaps stalled on a column of zeros, whose gradient is zero even if the optimum needs it
            point = point + _NUDGE * start
        nudged = not sharpen
        steps = islice(descend(objective, point, tol, guess), 1, None)
