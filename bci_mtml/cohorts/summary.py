"""What is kept of a cohort's person: their trials' covariances on all channels, in half precision."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bci_mtml.cohorts.cache import CacheEntry, cached
from bci_mtml.cohorts.sources import CohortSource
from bci_mtml.core.spd import to_matrices, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.data.filtering import Band
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.feature_spec import FeatureSpec, features_for
from bci_mtml.preprocessing.recentring import Centre


@dataclass(frozen=True, kw_only=True)
class Summary:
    whitened: Array  # (trials, views, features), each of unit size
    scales: Array
    root: Array  # (d, d): what undoes the whitening
    y: Array
    runs: Array
    features: FeatureSpec
    acquisition: Acquisition

    def covariances(self, mixing: Array, rows: Array | slice, views: slice) -> Array:
        """Of the channels `mixing @ signal`, in the amplifier's reference."""
        filters = np.kron(np.eye(len(self.root) // mixing.shape[1]), mixing) @ self.root
        return filters @ to_matrices(self.whitened[rows, views] * self.scales[rows, views]) @ filters.T


def summary_of(source: CohortSource, person: str, parameters: Mapping[str, Any]) -> tuple[Summary | None, list[str]]:
    """None for a person of whom no run fits. The notices say what was left out."""
    asked = parameters["features"], np.array(parameters["bands"]).tolist()
    header, arrays = cached("person", (source.identity(person), asked), lambda: _packed(source, person, *asked))
    if not arrays:
        return None, header["notices"]
    features = FeatureSpec.from_header(header["features"])
    return Summary(**arrays, features=features, acquisition=Acquisition.from_header(header)), header["notices"]


def _packed(source: CohortSource, person: str, name: str, bands: Sequence[Band] | None) -> CacheEntry:
    """Whitened, all entries are of one size, so three digits lose nothing, also on fewer channels."""
    trials, notices = source.read(person)
    if trials is None:
        return {"notices": notices}, {}
    features = features_for(name, bands, trials)
    covariances = covariances_of(trials, features)
    centre = Centre.at(covariances[:, : features.n_broad_views].mean(axis=(0, 1)))
    whitened = to_vectors(centre.whitener @ covariances @ centre.whitener)
    scales = np.abs(whitened).max(axis=-1, keepdims=True)
    arrays = {
        "whitened": (whitened / scales).astype(np.float16),
        "scales": scales,
        "root": centre.root,
        "y": trials.y,
        "runs": trials.session_runs(),
    }
    return {"notices": notices, "features": asdict(features), **asdict(Acquisition.of(trials))}, arrays
