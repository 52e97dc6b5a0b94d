"""Each task's samples and fitted metric M_t = H_0 + H_t, and the coordinates in which that is Euclidean."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import orthogonal_procrustes

from bci_mtml.metric.objective.geometry import GEOMETRIES
from bci_mtml.metric.objective.problem import compress
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.spd import psd_power, to_matrices
from bci_mtml.utils.types import Array

UNSEEN = -1  # the position of any task that was not fitted
# Of an output's log-eigenvalues: a condition number of e^32 leaves two digits in the least one.
_MOST_TRAINING_LOG = 4.0
_MOST_LOG = 16.0


def centred_tasks(samples: Array, task_of: Array) -> tuple[list[Array], list[Array], float]:
    """Each task's rows and centred samples, and their root mean square length.

    Dividing by that spread makes penalties and tolerances independent of the data's scale.
    """
    rows = [np.flatnonzero(task_of == task) for task in range(task_of.max() + 1)]
    centred = [samples[task_rows] - samples[task_rows].mean(axis=0) for task_rows in rows]
    return rows, centred, np.sqrt(sum(np.vdot(part, part) for part in centred) / len(samples)) or 1.0


def separate_fits(sharing: str, n_tasks: int) -> list[tuple[list[int], list[int], list[list[int]]]]:
    """For each fit: its tasks, each block's slot (a task, or −1 for shared), and each block's users."""
    everyone = list(range(n_tasks))
    if sharing == "single-task":
        return [([task], [task], [[0]]) for task in everyone]
    if sharing == "pooled" or n_tasks == 1:
        return [(everyone, [-1], [everyone])]
    return [(everyone, [-1, *everyone], [everyone, *([task] for task in everyone)])]


def by_task(function: Callable[[Array, int], Array], samples: Array, task_of: Array) -> Array:
    """`function(samples, task)` for each task's samples, put back in the samples' order."""
    parts = [function(samples[task_of == task], task) for task in np.unique(task_of)]
    return np.concatenate(parts)[task_of.argsort(kind="stable").argsort()]


def warn_without_tasks(estimator: object, method: str) -> None:
    warn(
        f"{type(estimator).__name__} was fitted on several tasks, but `{method}` was called without `tasks`, so only "
        "the shared metric is used and scores may be too low. Pass `tasks=`. In a pipeline, search or "
        "cross-validation, turn on `sklearn.set_config(enable_metadata_routing=True)` and use the default scorer or "
        "`bci_mtml.subject_scorer`: scikit-learn's other scorers, `cross_val_predict` and a search's own `predict` "
        "never pass `tasks` on. To ask for the shared metric, name a task that was not fitted."
    )


def mean_factor(shared: Array, task_factors: list[Array]) -> Array:
    """A factor of the tasks' mean metric."""
    return np.hstack([shared, *(factor / np.sqrt(len(task_factors)) for factor in task_factors)])


@dataclass(frozen=True, eq=False)
class TaskEmbeddings:
    """`shared` and `task_factors` are factors of H_0 and of each H_t.

    Distances fix a task's coordinates only up to a rotation and a shift. A classifier that follows sees all tasks
    at once, so each is rotated to lie closest to the factor `reference`, and all agree at the sample `centre`.
    """

    geometry: str
    shared: Array
    task_factors: list[Array]
    reference: Array
    centre: Array
    spd_scale: float = 1.0
    _narrow: dict[int, Array] = field(default_factory=dict, init=False)

    @property
    def tasks_differ(self) -> bool:
        return len(self.task_factors) > 1 and any(factor.any() for factor in self.task_factors)

    def factor(self, task: int) -> Array:
        if task != UNSEEN:
            return np.hstack([self.shared, self.task_factors[task]])
        if self.shared.any() and len(self.task_factors) > 1:
            return self.shared
        return mean_factor(self.shared, self.task_factors)

    def task_points(self, samples: Array, task: int) -> Array:
        """Points to compare within one task only. They cost no alignment."""
        if task not in self._narrow:
            factor = self.factor(task)
            if factor.shape[1] > 1.5 * len(factor):  # narrowing it then pays for itself
                factor = np.transpose(np.linalg.qr(factor.T, mode="r"))
            self._narrow[task] = factor if factor.size else np.zeros((len(factor), 1))
        return self._project(samples - self.centre, self._narrow[task])

    def points(self, samples: Array, task: int) -> Array:
        origin = self._project(self.centre[None], self._aligned[UNSEEN])
        return origin + self._project(samples - self.centre, self._aligned[task])

    def matrices(self, samples: Array, task: int) -> Array:
        """SPD matrices around the identity, whose log-Euclidean distances are `spd_scale` times the learned ones."""
        values, vectors = np.linalg.eigh(self.spd_scale * self._logarithms(samples, task))
        if np.abs(values).max() > _MOST_LOG:
            raise InputError(
                "A sample lies too far from the training data to give an SPD matrix in double precision. Check that "
                "X is in the training data's unit, and drop outliers; or use `output='vectors'`."
            )
        return (vectors * np.exp(values)[:, None]) @ vectors.mT

    def scaled_for(self, samples: Array, task_of: Array) -> Self:
        """With an `spd_scale` of at most 1, at which these samples give well-conditioned matrices."""
        reach = np.abs(np.linalg.eigvalsh(by_task(self._logarithms, samples, task_of))).max()
        return replace(self, spd_scale=_MOST_TRAINING_LOG / max(reach, _MOST_TRAINING_LOG))

    def _logarithms(self, samples: Array, task: int) -> Array:
        samples = samples - self.centre
        factor = self._aligned[task]
        if self.geometry == "two-sided":
            return factor.T @ samples @ factor
        if self.geometry == "tangent":
            return to_matrices(samples[:, 0] @ psd_power(factor @ factor.T, 0.5))
        # In M's eigenvectors, tr(D D M) = Σ_ij D_ij² (m_i + m_j) / 2.
        values, vectors = np.linalg.eigh(factor @ factor.T)
        weights = np.sqrt(np.maximum(values[:, None] + values, 0) / 2)
        return vectors @ (weights * (vectors.T @ samples @ vectors)) @ vectors.T

    def _project(self, samples: Array, factor: Array) -> Array:
        return GEOMETRIES[self.geometry].project(samples, factor)

    @cached_property
    def _aligned(self) -> list[Array]:
        factors = [compress(self.factor(task)) for task in [*range(len(self.task_factors)), UNSEEN]]
        width = max(1, *(factor.shape[1] for factor in factors))
        target, *factors = (
            np.pad(factor, ((0, 0), (0, width)))[:, :width] for factor in [compress(self.reference), *factors]
        )
        return [factor @ orthogonal_procrustes(factor, target)[0] for factor in factors]
