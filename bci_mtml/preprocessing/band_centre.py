"""Recentring narrow bands beside the broad one.

A band has few degrees of freedom, far fewer than a dense cap has channels. So the bands are taken in a few spatial
components of the whitened signal, which also keeps their cost below that of the broad band.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bci_mtml.core.blocks import Blocks, Layout
from bci_mtml.core.types import Array
from bci_mtml.preprocessing.recentring import Centre


@dataclass(frozen=True, eq=False, kw_only=True)
class BandCentre(Centre):
    """The broad band's centre, with that of each band. Covariances have the broad band as their first view."""

    basis: Array  # (channels, components): orthonormal
    bands: Centre  # (bands, components, components)

    @classmethod
    def around(cls, broad: Centre, basis: Array, bands: Centre) -> Self:
        return cls(root=broad.root, whitener=broad.whitener, null=broad.null, basis=basis, bands=bands)

    @property
    def broadband(self) -> Centre:
        return Centre(root=self.root, whitener=self.whitener, null=self.null)

    @property
    def layout(self) -> Layout:
        return [*super().layout, *self.bands.layout]

    @cached_property
    def filters(self) -> Array:
        return spatial_filters(self, self.basis)

    @cached_property
    def all_views(self) -> Centre:
        """Outside the components, a band is taken to be like the broad band."""
        outside = np.eye(len(self.basis)) - self.basis @ self.basis.T
        whitened = self.basis @ self.bands.mean @ self.basis.T + self.levels[:, None, None] * outside
        return Centre.at(np.r_[self.mean, self.root @ whitened @ self.root])

    @property
    def levels(self) -> Array:
        """Each band's mean power in a component."""
        return np.einsum("vii->v", self.bands.mean) / np.einsum("vii->v", np.eye(self.basis.shape[1]) - self.bands.null)

    def log_blocks(self, covariances: Array, shrinkage: float) -> Blocks:
        bands = self.filters @ covariances[:, 1:] @ self.filters.T
        return self.logs(covariances[:, :1], shrinkage), self.bands.logs(bands, shrinkage)

    def moved_by(self, step: Blocks) -> Self:
        broad = self.moved(step[0])
        bands = self.bands.moved(step[1])
        return replace(self, root=broad.root, whitener=broad.whitener, null=broad.null, bands=bands)


def spatial_filters(broad: Centre, basis: Array) -> Array:
    """(components, channels)"""
    return basis.T @ broad.whitener[0]


def basis_of(scatter: Array, n_components: int) -> Array:
    """The directions of the whitened signal in which the classes differ most. `scatter` is (classes, 1, d, d)."""
    if (size := scatter.shape[-1]) <= n_components:
        return np.eye(size)
    return np.linalg.eigh(scatter.mean(axis=(0, 1)))[1][:, -n_components:]
