"""What is kept of a cohort's person: their trials' covariances on all channels, in half precision."""

from dataclasses import asdict, dataclass

import numpy as np

from bci_mtml.cohorts.cache import Entry, cached
from bci_mtml.cohorts.sources import Source
from bci_mtml.core.spd import to_matrices, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.recentring import Centre


@dataclass(frozen=True, kw_only=True)
class Summary:
    covariances: Array  # (trials, views, d, d), in the amplifier's reference
    y: Array
    runs: Array
    acquisition: Acquisition


def summary_of(source: Source, person: str, features: str) -> tuple[Summary | None, list[str]]:
    """None for a person of whom no run fits. The notices say what was left out."""
    key = (source.identity(person), features)
    header, arrays = cached("person", key, lambda: _packed(source, person, features))
    if not arrays:
        return None, header["notices"]
    whitened = to_matrices(arrays["whitened"] * arrays["scales"])
    summary = Summary(
        covariances=arrays["root"] @ whitened @ arrays["root"],
        y=arrays["y"],
        runs=arrays["runs"],
        acquisition=Acquisition.from_header(header),
    )
    return summary, header["notices"]


def _packed(source: Source, person: str, features: str) -> Entry:
    """Whitened, all entries are of one size, so three digits lose nothing, also on fewer channels."""
    trials, notices = source.read(person)
    if trials is None:
        return {"notices": notices}, {}
    covariances = covariances_of(trials, features)
    centre = Centre.at(covariances.mean(axis=(0, 1)))
    whitened = to_vectors(centre.whitener @ covariances @ centre.whitener)
    scales = np.abs(whitened).max(axis=-1, keepdims=True)
    arrays = {
        "whitened": (whitened / scales).astype(np.float16),
        "scales": scales,
        "root": centre.root,
        "y": trials.y,
        "runs": trials.session_runs(),
    }
    return {"notices": notices, **asdict(Acquisition.of(trials))}, arrays
