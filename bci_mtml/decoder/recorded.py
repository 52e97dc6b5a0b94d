"""One person's trials on their way into a fit, which asks for the bands only in the components that it keeps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials
from bci_mtml.preprocessing.bands import band_covariances
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.feature_spec import FeatureSpec
from bci_mtml.preprocessing.screening import ScreenedTrials

_CHUNK_TRIALS = 64

BandsThrough = Callable[[Array], Array]  # spatial filters (components, channels) → (trials, bands, components, ...)


@dataclass(frozen=True, kw_only=True)
class Recorded:
    covariances: Array  # (trials, views, d, d), of the broad band
    bands_through: BandsThrough | None = None
    labels: Array  # positions among the classes, or −1
    runs: Array

    @classmethod
    def of(cls, trials: Trials, features: FeatureSpec, classes: Array) -> Self:
        """In the amplifier's reference, where a bad channel has not yet spread to the others."""
        return cls(
            covariances=covariances_of(replace(trials, average_reference=False), features.broadband),
            bands_through=partial(_of_epochs, trials, features) if features.bands else None,
            labels=trials.codes(classes),
            runs=trials.session_runs(),
        )

    def after(self, screening: ScreenedTrials) -> Self:
        """The sound trials, mended and in the model's reference."""
        kept = screening.kept
        return replace(
            self,
            covariances=screening.covariances,
            bands_through=self.bands_through
            and partial(_mended, self.bands_through, screening.mixing, screening.gains, kept),
            labels=self.labels[kept],
            runs=self.runs[kept],
        )


def _of_epochs(trials: Trials, features: FeatureSpec, filters: Array) -> Array:
    chunks = (filters @ trials.X[start : start + _CHUNK_TRIALS] for start in range(0, len(trials), _CHUNK_TRIALS))
    rate = trials.sfreq or np.nan
    return np.concatenate([band_covariances(chunk, rate, features.bands, features.band_order) for chunk in chunks])


def _mended(bands_through: BandsThrough, mixing: Array, gains: Array, kept: Array, filters: Array) -> Array:
    return (bands_through(filters @ mixing) / gains[:, None, None, None])[kept]
