"""Recentring: whiten a subject's covariances by their mean, regularise them, and take logarithms."""

from dataclasses import dataclass

import numpy as np

from bci_mtml.core.spd import map_eigenvalues
from bci_mtml.core.types import Array

SHRINKAGE = 0.05  # towards the subject's own mean, which unlike the identity keeps the weak directions
_NULL = 1e-7  # of the top eigenvalue: below this is rounding, even in single precision
_MEAN_STEPS = 2
_VOLTS = 1e12  # µV² in one V²


@dataclass(frozen=True)
class Centre:
    """A mean G as its root, its inverse root and the projector on its null space, each (views, d, d).

    Directions that an average reference, ICA or a flat channel removed have a logarithm of zero.
    """

    root: Array
    whitener: Array
    null: Array

    @classmethod
    def at(cls, mean: Array) -> "Centre":
        values, vectors = np.linalg.eigh(mean)
        # Judged against the median too, so that one channel gone wild does not drown the others.
        typical = np.median(values, axis=-1, keepdims=True)
        top = values[..., -1:]
        kept = values > _NULL * np.where(typical > 1e-12 * top, np.minimum(top, 1e3 * typical), top)
        roots = np.sqrt(np.where(kept, values, 1))
        return cls(*((vectors * own[..., None, :]) @ vectors.mT for own in (kept * roots, kept / roots, ~kept)))

    @classmethod
    def of(cls, covariances: Array) -> "Centre":
        """The Riemannian mean, to within two fixed-point steps, which is far inside its sampling error."""
        alike = in_units_of(covariances, float(_power(covariances[:1])[0]))
        # Equal power for every trial keeps an artefact from pulling the start away.
        power = _power(alike)
        centre = cls.at(np.tensordot(np.median(power) / power, alike, 1) / len(alike))
        for _ in range(_MEAN_STEPS):
            centre = centre.moved(centre.logs(covariances).mean(axis=0))
        return centre

    @property
    def mean(self) -> Array:
        return self.root @ self.root

    def moved(self, step: Array) -> "Centre":
        """The centre at the end of a tangent step."""
        return self.at(self.root @ map_eigenvalues(step, np.exp) @ self.root)

    def logs(self, covariances: Array) -> Array:
        """log(G^-½ C G^-½) for covariances (trials, views, d, d), in volts or microvolts."""
        scaled = in_units_of(covariances, float(np.vdot(self.root, self.root)))
        values, vectors = np.linalg.eigh(self.whitener @ scaled @ self.whitener + self.null)
        shrunk = (1 - SHRINKAGE) * np.maximum(values, 0) + SHRINKAGE
        return (vectors * np.log(shrunk)[..., None, :]) @ vectors.mT


def _power(covariances: Array) -> Array:
    return np.einsum("nvii->n", covariances)


def in_units_of(covariances: Array, power: float) -> Array:
    """Convert each trial between V² and µV² if that brings it nearer to `power`."""
    jumps = np.round(np.log(power / _power(covariances)) / np.log(_VOLTS))
    return covariances * (_VOLTS**jumps)[:, None, None, None] if jumps.any() else covariances


class RunningCentre:
    """A centre that follows a session, one unlabelled trial at a time.

    It starts with the weight of `inertia` trials, and forgets with a time constant of `memory` trials.
    """

    def __init__(self, start: Centre, memory: float = 100, inertia: float = 8) -> None:
        self.centre, self._memory, self._count = start, memory, inertia

    def follow(self, covariance: Array) -> Array:
        """One trial's logarithm at the current centre, which then steps towards the trial."""
        logs = self.centre.logs(covariance[None])[0]
        self._count = min(self._count + 1, self._memory)
        self.centre = self.centre.moved(logs / self._count)
        return logs
