"""The multitask objective that every trace-penalised solver minimises.

A *block* is one positive semidefinite matrix H = U Uᵀ and the tasks that use it: the shared block serves
them all, a task's block only that task. Single-task and pooled learning leave blocks out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from bci_mtml.metric.objective.geometry import Geometry
from bci_mtml.metric.objective.losses import AllAnchors, NeighbourAnchors
from bci_mtml.metric.objective.triplets import AllTriplets, ListedTriplets, log_sum_exp
from bci_mtml.utils.types import Array

_WALL_STIFFNESS = 20.0  # keeps the overshoot of the budget to a few percent


class Task(NamedTuple):
    samples: Array
    triplets: AllTriplets | ListedTriplets | AllAnchors | NeighbourAnchors


class Solution(NamedTuple):
    """One factor a block, why the solver stopped, and the objective and optimality measure by round."""

    factors: list[Array]
    stop: str
    history: list[tuple[float, float]]


def top_eigenpair(matrix: Array) -> tuple[float, Array]:
    last = len(matrix) - 1
    values, vectors = eigh(matrix, subset_by_index=(last, last), check_finite=False)
    if not len(values):  # LAPACK's subset driver can come back empty on tied eigenvalues
        values, vectors = np.linalg.eigh(matrix)
    return float(values[-1]), vectors[:, -1]


class Problem:
    """Loss + Σ_b λ_b tr H_b + for each task, a wall that rises once it has spent the budget.

    s_b (`thresholds`) is the least λ_b at which the block stays zero, and λ_b is `fractions[b]` of it.
    s_b tr H_b bounds the mean margin that the block can give, and its users spend equal parts of that, so the
    budget has no unit. Without a wall the objective is unbounded below on separable data; with one wall for all,
    the easiest task would spend the others' budgets. A `joint` loss favours the hardest task, and has one wall.

    `fixed` is the factor of a matrix that every task adds to its blocks, at no cost.
    """

    def __init__(
        self,
        geometry: Geometry,
        tasks: Sequence[Task],
        members: Sequence[Sequence[int]],
        fractions: Sequence[float],
        joint: bool,
        budget: float,
        fixed: Array | None = None,
    ) -> None:
        self.geometry = geometry
        self.tasks = tasks
        self.members = members
        self.joint = joint
        self.dimension = tasks[0].samples.shape[-1]
        self.fixed = np.zeros((self.dimension, 0)) if fixed is None else fixed
        self.budget = budget
        uses = np.zeros((len(tasks), len(members)), bool)
        for block, users in enumerate(members):
            uses[users, block] = True
        self.blocks_of = [np.flatnonzero(blocks).tolist() for blocks in uses]
        zero = np.zeros((self.dimension, 1))
        losses, weights = zip(
            *(task.triplets.loss(self.distances(t, zero)) for t, task in enumerate(tasks)), strict=True
        )
        # The two-sided gradient vanishes at zero, so its scale is taken at the identity, where it is twice this.
        shares = self.combine(np.array(losses))[1] * (1 if geometry.linear else 2)
        gains = [share * self.task_gain(task, weights[task]) for task, share in enumerate(shares)]
        self.initial_values, self.initial_vectors = np.linalg.eigh([sum(gains[t] for t in users) for users in members])
        spectra = self.initial_values[:, [0, -1]]
        self.thresholds = np.maximum(spectra[:, 1], 1e-6 * np.abs(spectra).max() + 1e-30)
        self.penalties = np.asarray(fractions) * self.thresholds
        self._shares = np.ones((1, len(members))) if joint else uses / uses.sum(axis=0)  # (walls, blocks)

    def distances(self, task: int, factor: Array) -> Array:
        samples, triplets = self.tasks[task]
        return triplets.distances(self.geometry.project(samples, factor))

    def task_factor(self, task: int, factors: Sequence[Array]) -> Array:
        parts = [*(factors[block] for block in self.blocks_of[task]), self.fixed]
        return np.concatenate(parts, axis=1, dtype=parts[0].dtype)

    def combine(self, task_losses: Array) -> tuple[float, Array]:
        """The loss of all tasks, and each task's share in its gradient."""
        return log_sum_exp(task_losses) if self.joint else (task_losses.sum(), np.ones(len(task_losses)))

    def penalty(self, traces: Array) -> tuple[float, Array]:
        """The penalty and its derivative in each block's trace."""
        excess = np.maximum(self.spent(traces) - 1, 0)
        slopes = _WALL_STIFFNESS * excess
        value = self.penalties @ traces + self.budget * (slopes @ excess) / 2
        return value, self.penalties + (slopes @ self._shares) * self.thresholds

    def spent(self, traces: Array) -> Array:
        """The fraction of each budget that the blocks use."""
        return self._shares @ (self.thresholds * traces) / self.budget

    def is_open(self, traces: Array) -> Array:
        """For each block, whether one of its users has budget left."""
        return (self.spent(traces) < 1) @ self._shares > 0

    def stop_reason(self, traces: Array) -> str:
        """Of a solver that has met its tolerance."""
        return "budget" if self.spent(traces).max() >= 1 else "converged"

    def task_gain(self, task: int, weights: Array) -> Array:
        """Â_t: minus the gradient of the loss in the task's metric."""
        samples, triplets = self.tasks[task]
        return -triplets.scatter(weights, samples)

    def duality_gap(self, factors: Sequence[Array], gains: Sequence[Array], tops: Array) -> float:
        """An upper bound on the distance to the least objective; `tops` are the gains' top eigenvalues."""
        # The least slopes of the walls that meet every block's dual constraint. A widely used block comes last,
        # and raises the lowest ones to a level.
        slopes = np.zeros(len(self._shares))
        for block in np.argsort(np.count_nonzero(self._shares, axis=0)):
            walls = self._shares[:, block] > 0
            needed = walls.sum() * (tops[block] - self.penalties[block]) / self.thresholds[block]
            highest = np.r_[0, np.sort(slopes[walls])[:0:-1].cumsum()]
            slopes[walls] = np.maximum(slopes[walls], ((needed - highest) / np.arange(walls.sum(), 0, -1)).min())
        conjugate = self.budget * (slopes + slopes**2 / (2 * _WALL_STIFFNESS)).sum()
        gained = sum(np.vdot(factor, gain @ factor) for factor, gain in zip(factors, gains, strict=True))
        return float(self.penalty(traces_of(factors))[0] + conjugate - gained)

    def value_and_gradient(self, factors: Sequence[Array]) -> tuple[float, list[Array]]:
        """The objective and its gradient in each factor, in their precision, with one task's pairs at a time."""
        parts = [self._task_loss(task, self.task_factor(task, factors)) for task in range(len(self.tasks))]
        loss, shares = self.combine(np.array([value for value, _ in parts]))
        penalty, slopes = self.penalty(traces_of(factors))
        gradients = [2 * slope * factor for slope, factor in zip(slopes.tolist(), factors, strict=True)]
        for blocks, share, (_, gradient) in zip(self.blocks_of, shares.tolist(), parts, strict=True):
            for block in blocks:
                rank = factors[block].shape[1]
                gradients[block] += share * gradient[:, :rank]
                gradient = gradient[:, rank:]
        return loss + penalty, gradients

    def _task_loss(self, task: int, factor: Array) -> tuple[float, Array]:
        samples, triplets = self.tasks[task]
        samples = samples.astype(factor.dtype, copy=False)
        if self.geometry.linear and factor.shape[1] > len(factor):  # the metric is then narrower than its factor
            images = self.geometry.project(samples, factor @ factor.T)
            loss, weights = triplets.loss(triplets.distances(samples.reshape(images.shape), images))
            return loss, 2 * triplets.scatter(weights, samples) @ factor
        points = self.geometry.project(samples, factor)
        loss, weights = triplets.loss(triplets.distances(points))
        return loss, 2 * self.geometry.factor_gradient(samples, factor, triplets.mix(weights, points))


def traces_of(factors: Sequence[Array]) -> Array:
    return np.array([np.vdot(factor, factor) for factor in factors])


def compress(factor: Array, cutoff: float = 1e-7) -> Array:
    """An equivalent factor with orthogonal columns, longest first, less the negligible ones."""
    left, lengths, _ = np.linalg.svd(factor, full_matrices=False)
    return (left * lengths)[:, lengths > cutoff * lengths.max(initial=0)]
