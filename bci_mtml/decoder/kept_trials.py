"""The covariances that a session keeps of the trials that it has learned from."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bci_mtml.core.spd import to_matrices, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.decoder.recorded import Recorded


class KeptTrial(NamedTuple):
    key: float  # by which the trial is recognised when its label comes
    broadband: Array
    bands: Array  # as vectors in single precision, since they would take most of a session's memory

    @classmethod
    def of(cls, key: float, covariance: Array, n_broad_views: int) -> Self:
        return cls(key, covariance[:n_broad_views].copy(), to_vectors(covariance[n_broad_views:]).astype(np.float32))

    @property
    def covariance(self) -> Array:
        return np.r_[self.broadband, to_matrices(self.bands)]


def recorded_of(trials: Sequence[KeptTrial], labels: Array, gain: float) -> Recorded:
    def bands_through(filters: Array) -> Array:
        return gain * np.stack([filters @ to_matrices(trial.bands) @ filters.T for trial in trials])

    return Recorded(
        covariances=gain * np.array([trial.broadband for trial in trials]),
        bands_through=bands_through if trials and len(trials[0].bands) else None,
        labels=labels,
        runs=np.zeros(len(labels)),
    )
