"""Recentring: whiten a subject's covariances by their mean, and take logarithms.

A narrow band has fewer degrees of freedom than a dense cap has channels. So the bands are taken in a few spatial
components of the whitened signal, which also keeps their cost below that of the broad band.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from bci_mtml.datasets.units import in_units_of, total_power
from bci_mtml.utils.spd import Blocks, Layout, from_eigenvalues, map_eigenvalues
from bci_mtml.utils.types import Array

SHRINKAGE = 0.05  # towards the subject's own mean, which unlike the identity keeps the weak directions
_NULL = 1e-7  # of the top eigenvalue: below this is rounding, even in single precision
_MEAN_STEPS = 2
# The weight of a session's first centre, in trials. The cohort's is a poor guess at an unknown person's.
_KNOWN_WEIGHT = 8
_UNKNOWN_WEIGHT = 0.5
_FREEDOM = 20  # about the independent samples that one trial has in a narrow band


@dataclass(frozen=True, eq=False, kw_only=True)
class Centre:
    """A mean G as its root, its inverse root and the projector on its null space, each (d, d) or (views, d, d).

    Directions that an average reference, ICA or a flat channel removed have a logarithm of zero.
    """

    root: Array
    whitener: Array
    null: Array

    @classmethod
    def at(cls, mean: Array) -> "Centre":
        values, vectors = np.linalg.eigh(mean)
        # Judged against the median too, so that one channel gone wild does not drown the others.
        size = values.shape[-1]
        typical = (values[..., [(size - 1) // 2]] + values[..., [size // 2]]) / 2
        top = values[..., -1:]
        kept = values > _NULL * np.where(typical > 1e-12 * top, np.minimum(top, 1e3 * typical), top)
        roots = np.sqrt(np.where(kept, values, 1))
        root, whitener, null = (from_eigenvalues(scale, vectors) for scale in (kept * roots, kept / roots, ~kept))
        return Centre(root=root, whitener=whitener, null=null)

    @classmethod
    def of(cls, covariances: Array, shrinkage: float = SHRINKAGE) -> "Centre":
        """The Riemannian mean of any covariances, to within two steps, which is far inside its sampling error."""
        alike = in_units_of(covariances, total_power(covariances[:1])[0])
        # Equal power for every trial keeps an artefact from pulling the start away.
        power = total_power(alike)
        centre = cls.at(np.tensordot(np.median(power) / power, alike, 1) / len(alike))
        for _ in range(_MEAN_STEPS):
            centre = centre.moved(centre.logs(covariances, shrinkage).mean(axis=0))
        return centre

    def like(self, covariances: Array, shrinkage: float, n_trials: float | None = None) -> "Centre":
        """Another person's centre with the same layout. Their covariances may be means that stand for `n_trials`."""
        return Centre.of(covariances, shrinkage)

    @property
    def mean(self) -> Array:
        return self.root @ self.root

    @property
    def layout(self) -> Layout:
        return [(len(self.root), self.root.shape[-1])]

    @property
    def broadband(self) -> "Centre":
        """Without the narrow bands, of which a `BandCentre` knows."""
        return self

    @property
    def filters(self) -> Blocks:
        """For each block, what takes the channels to its whitened components: (views, size, channels)."""
        return (self.whitener,)

    @property
    def all_views(self) -> "Centre":
        """With a matrix on all the channels for each of a trial's views."""
        return self

    @cached_property
    def power(self) -> float:
        return float(np.vdot(self.root, self.root))

    def moved(self, step: Array) -> "Centre":
        """The centre at the end of a tangent step."""
        return self.at(self.root @ map_eigenvalues(step, np.exp) @ self.root)

    def whitened(self, covariances: Array) -> Array:
        """G^-½ C G^-½ for each trial, in volts or microvolts."""
        return self.whitener @ in_units_of(covariances, self.power) @ self.whitener + self.null

    def logs(self, covariances: Array, shrinkage: float = 0) -> Array:
        return map_eigenvalues(self.whitened(covariances), partial(_shrunk_logs, shrinkage))

    def log_blocks(self, covariances: Array, shrinkage: float) -> Blocks:
        return (self.logs(covariances, shrinkage),)

    def towards(self, covariance: Array, shrinkage: float, share: float) -> tuple[Blocks, "Centre"]:
        """One trial's logarithm as a batch of one, and the centre after this share of the way to it."""
        values, vectors = np.linalg.eigh(self.whitened(covariance[None]))
        values = _shrunk_logs(shrinkage, values)
        factor = self.root @ (vectors[0] * np.exp(share * values[0] / 2)[..., None, :])
        return (from_eigenvalues(values, vectors),), self.at(factor @ factor.mT)


def _shrunk_logs(shrinkage: float, values: Array) -> Array:
    return np.log((1 - shrinkage) * np.maximum(values, 1e-300) + shrinkage)


def trimming(covariances: Array) -> Array:
    """Factors that scale each trial down to twice the median power at most, so that no artefact dominates a mean."""
    power = total_power(covariances)
    return np.minimum(1, 2 * np.median(power) / power)


@dataclass(frozen=True, eq=False, kw_only=True)
class RunningCentre:
    """A centre that follows a session without labels, and forgets with a time constant of `memory_trials` trials."""

    centre: Centre
    weight: float
    memory_trials: float
    shrinkage: float = SHRINKAGE

    @classmethod
    def starting_at(cls, centre: Centre, memory_trials: float, known: bool) -> "RunningCentre":
        return cls(centre=centre, weight=_KNOWN_WEIGHT if known else _UNKNOWN_WEIGHT, memory_trials=memory_trials)

    @property
    def settled(self) -> float:
        """From 0 at the cohort's centre to 1 with the weight of a person's own."""
        return min(1, (self.weight - _UNKNOWN_WEIGHT) / (min(_KNOWN_WEIGHT, self.memory_trials) - _UNKNOWN_WEIGHT))

    def follow(self, covariance: Array) -> tuple[Blocks, "RunningCentre"]:
        """One trial's logarithm at this centre, as a batch of one, and the centre after its step towards the trial."""
        weight = min(self.weight + 1, self.memory_trials)
        logs, centre = self.centre.towards(covariance, self.shrinkage, 1 / weight)
        return logs, replace(self, centre=centre, weight=weight)

    def transports(self, covariances: Array, home: Centre, adapt: bool) -> tuple[Array, "RunningCentre"]:
        """For each trial, the map from the centre of the trials before it to `home`; and the centre after them."""
        running = self
        whiteners = []
        for covariance in covariances:
            whiteners.append(running.centre.whitener)
            running = running.follow(covariance)[1] if adapt else running
        return home.root @ np.stack(whiteners) + home.null, running


@dataclass(frozen=True, eq=False, kw_only=True)
class BandCentre(Centre):
    """The broad band's centre, with that of each band. Covariances have the broad band as their first view."""

    components: Array  # (channels, components), orthonormal: everyone's, once each band is whitened by its own mean
    basis: Array  # (bands, channels, components): this person's, once the signal is whitened by the broad band
    bands: Centre  # (bands, components, components)

    @classmethod
    def around(cls, broad: Centre, bands: Array, components: Array, basis: Array, shrinkage: float) -> Self:
        """From the narrow bands' covariances (trials, bands, channels, channels)."""
        filters = basis.mT @ broad.whitener
        inner = Centre.of(filters @ in_units_of(bands, broad.power) @ filters.mT, shrinkage)
        return cls(
            root=broad.root, whitener=broad.whitener, null=broad.null, components=components, basis=basis, bands=inner
        )

    def like(self, covariances: Array, shrinkage: float, n_trials: float | None = None) -> Centre:
        broad = Centre.of(covariances[:, :1], shrinkage)
        return with_bands(broad, covariances[:, 1:], self.components, shrinkage, n_trials)

    @property
    def broadband(self) -> Centre:
        return Centre(root=self.root, whitener=self.whitener, null=self.null)

    @property
    def layout(self) -> Layout:
        return [*super().layout, *self.bands.layout]

    @property
    def filters(self) -> Blocks:
        return self.whitener, self.bands.whitener @ self._into_components

    @cached_property
    def all_views(self) -> Centre:
        """Outside the components, a band is taken to be like the broad band."""
        patterns = np.linalg.pinv(self.basis).mT
        inside = patterns @ self.bands.mean @ patterns.mT
        ranks = self.basis.shape[-1] - np.einsum("vii->v", self.bands.null)
        outside = np.eye(len(self.components)) - patterns @ self.basis.mT
        whitened = inside + (np.einsum("vii->v", inside) / ranks)[:, None, None] * outside
        return Centre.at(np.r_[self.mean, self.root @ whitened @ self.root])

    def log_blocks(self, covariances: Array, shrinkage: float) -> Blocks:
        return self.logs(covariances[:, :1], shrinkage), self.band_logs(covariances[:, 1:], shrinkage)

    def band_logs(self, bands: Array, shrinkage: float) -> Array:
        return self.bands.logs(self._into_components @ bands @ self._into_components.mT, shrinkage)

    def towards(self, covariance: Array, shrinkage: float, share: float) -> tuple[Blocks, Self]:
        logs, broad = super().towards(covariance[:1], shrinkage, share)
        narrow = self._into_components @ covariance[1:] @ self._into_components.mT
        band_logs, bands = self.bands.towards(narrow, shrinkage, share)
        return logs + band_logs, replace(self, root=broad.root, whitener=broad.whitener, null=broad.null, bands=bands)

    @cached_property
    def _into_components(self) -> Array:
        return self.basis.mT @ self.whitener


def with_bands(
    broad: Centre, bands: Array, components: Array, shrinkage: float, n_trials: float | None = None
) -> Centre:
    """`bands` (trials, bands, channels, channels) may be means that stand for `n_trials`."""
    basis = band_whiteners(broad, bands, n_trials or len(bands)) @ components
    return BandCentre.around(broad, bands, components, basis, shrinkage)


def band_whiteners(broad: Centre, bands: Array, n_trials: float) -> Array:
    """What whitens each band after the broad band has been. With few trials, a band is taken to be like that one."""
    bands = in_units_of(bands, broad.power)
    mean = broad.whitener @ np.einsum("n,n...->...", trimming(bands) / len(bands), bands) @ broad.whitener
    size = mean.shape[-1]
    doubt = size / (size + _FREEDOM * n_trials)
    levels = np.einsum("vii->v", mean)[:, None, None] / size
    return Centre.at((1 - doubt) * mean + doubt * levels * np.eye(size)).whitener


def components_of(scatter: Array, n_components: int) -> Array:
    """The directions of the whitened signal in which the classes differ most. `scatter` is (classes, 1, d, d)."""
    if (size := scatter.shape[-1]) <= n_components:
        return np.eye(size)
    return np.linalg.eigh(scatter.mean(axis=(0, 1)))[1][:, -n_components:]
