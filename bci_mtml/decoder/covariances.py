"""Trials → covariances of shape (trials, views, d, d). A view is one frequency band.

The narrow bands come from a window's own spectrum. No filter keeps a state, so a stream gives the same.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from bci_mtml.datasets.inputs import Band, probed_spectra
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.background import in_threads
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.spd import map_eigenvalues
from bci_mtml.utils.types import Array

_NEGLIGIBLE = 1e-3  # of a band's amplitude gain
_PROBES = 32  # trials
_EDGE = 0.05  # of the median density in the pass band
FEATURES = ("auto", "bands", "covariance", "filter-bank", "time-delay")
BANDS = ((8.0, 11.0), (10.0, 13.0), (12.0, 16.0), (15.0, 21.0), (19.0, 26.0), (24.0, 32.0))
_EDGES = (13.0, 20.0)  # Hz: mu, low beta and high beta
_DELAY = 0.02  # seconds: about a quarter of a mu cycle
_SHORTEST_SECONDS = 0.75  # a shorter window cannot tell the bands apart

_CHUNK = 2**17  # values: the filter bank makes eight copies of them
_FLOOR = 1e-6  # of the mean eigenvalue


def band_covariances(epochs: Array, sfreq: float, bands: tuple[Band, ...], order: int) -> Array:
    """(trials, bands, d, d), as after Butterworth filters that run both ways."""
    length = epochs.shape[-1]
    spectrum = np.ascontiguousarray(np.fft.rfft(epochs), complex).view(float)  # real and imaginary parts, in turn
    covariances = np.empty((len(epochs), len(bands), epochs.shape[1], epochs.shape[1]))
    for index, (bins, gains) in enumerate(_gains(length, sfreq, bands, order)):
        parts = spectrum[..., bins] * gains
        np.matmul(parts, parts.mT, out=covariances[:, index])
    return covariances


@lru_cache(maxsize=16)
def _gains(length: int, sfreq: float, bands: tuple[Band, ...], order: int) -> list[tuple[slice, Array]]:
    """The analogue filter's, which unlike a digital one's are the same at every rate."""
    frequencies = np.fft.rfftfreq(length, 1 / sfreq)[1:]
    found = []
    for low, high in bands:
        gains = 1 / (1 + ((frequencies**2 - low * high) / (frequencies * (high - low))) ** (2 * order))
        first, last = np.flatnonzero(gains >= _NEGLIGIBLE * gains.max())[[0, -1]]
        found.append((slice(2 * first + 2, 2 * last + 4), gains[first : last + 1].repeat(2) * np.sqrt(2) / length))
    return found


def occupied_band(epochs: Array) -> Band | None:
    """The pass band of filtered epochs, in cycles a sample; None if they are not clearly band-limited."""
    frequencies, density = np.fft.rfftfreq(epochs.shape[2]), probed_spectra(epochs, _PROBES)
    density = np.median(density.reshape(-1, len(frequencies)), axis=0)
    if not density.any():
        return None
    inside = density > 1e-3 * density.max()
    first, last = np.flatnonzero(density > _EDGE * np.median(density[inside]))[[0, -1]]
    if first < 3 or last > 0.95 * len(frequencies):
        return None
    return float(frequencies[first]), float(frequencies[last])


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    """By default, one covariance of the whole signal. At most one of `bands`, `edges` and `delay` is set."""

    bands: tuple[Band, ...] = ()  # in Hz; they may overlap, and come after the broad band
    band_order: int = 3  # of their Butterworth filters
    band_components: int = 8  # spatial ones, in which the bands are taken
    edges: tuple[float, ...] = ()  # in Hz: these split the broad band, and the parts take its place
    delay: float = 0.0  # in seconds: the signal is stacked with a copy that much later

    @classmethod
    def from_header(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "bands": tuple(map(tuple, stored["bands"])), "edges": tuple(stored["edges"])})

    @property
    def broadband(self) -> Self:
        return replace(self, bands=())

    @property
    def n_broad_views(self) -> int:
        """The first views, which add up to the broad band."""
        return len(self.edges) + 1


COVARIANCE = FeatureSpec()


def features_for(name: str, bands: Sequence[Band] | None, trials: Trials) -> FeatureSpec:
    """What the parameters `features` and `bands` mean for these trials. Bands outside their pass band are left out."""
    if bands is not None and name not in ("auto", "bands"):
        raise InputError(f"`bands=` is for the features 'bands', and these are {name!r}. Leave one of the two out.")
    if name == "covariance":
        return COVARIANCE
    if trials.kind == "covariances" or not trials.sfreq:
        if name == "auto" and bands is None:
            return COVARIANCE
        what = "bands" if name == "auto" else name
        if trials.kind == "covariances":
            raise InputError(f"{trials.source} holds covariances, and the features {what!r} need epochs.")
        raise InputError(f"The features {what!r} need the sampling rate. Set `sfreq=`, or pass mne.Epochs.")
    if name == "time-delay":
        return FeatureSpec(delay=max(1, round(_DELAY * trials.sfreq)) / trials.sfreq)
    low, high = trials.passband or trials.sfreq * np.array(occupied_band(trials.X) or (0, 0.5))
    if name == "filter-bank":
        return FeatureSpec(edges=tuple(edge for edge in _EDGES if low + 1 < edge < high - 1))
    wanted = BANDS if bands is None else _checked(bands)
    inside = tuple(band for band in wanted if min(high, band[1]) - max(low, band[0]) >= (band[1] - band[0]) / 2)
    if bands is not None and inside != wanted:
        outside = next(band for band in wanted if band not in inside)
        raise InputError(
            f"The band {outside[0]:g} to {outside[1]:g} Hz lies outside the trials', which is about {low:.0f} to "
            f"{high:.0f} Hz. Change `bands=`, or filter the trials more widely."
        )
    if name == "auto" and bands is None and (len(inside) < 2 or trials.X.shape[2] < _SHORTEST_SECONDS * trials.sfreq):
        return COVARIANCE
    return FeatureSpec(bands=inside)


def _checked(bands: Sequence[Band]) -> tuple[Band, ...]:
    try:
        pairs = tuple((float(low), float(high)) for low, high in bands)
    except (TypeError, ValueError):
        pairs = ((0, 0),)
    if not all(0 < low < high < np.inf for low, high in pairs):
        raise InputError(f"`bands=` is {bands!r}. Give pairs of rising frequencies in Hz, such as [(8, 13), (13, 30)].")
    return pairs


def covariances_of(trials: Trials, features: FeatureSpec = COVARIANCE) -> Array:
    """Sample covariances. `Centre` regularises them once it knows the subject's mean."""
    if trials.kind == "covariances":
        if features != COVARIANCE:
            raise InputError(f"{trials.source} holds covariances, and the model's features need epochs.")
        _check_semidefinite(trials.X, trials.source)
        matrices = trials.X[:, None]
    else:
        count, channels, _ = trials.X.shape
        check_memory(
            32 * count * (1 + len(features.bands)) * channels**2,
            f"The covariances of {trials.source}",
            "Use fewer `channels=` or `subjects=`.",
        )
        if features != COVARIANCE and not trials.sfreq:
            raise InputError("The model's features need the sampling rate. Set `sfreq=`, or pass mne.Epochs.")
        step = max(1, _CHUNK // trials.X[0].size)
        first = sample_covariances(trials.X[:step], features, trials.sfreq or 0)
        matrices = np.empty((count, *first.shape[1:]), first.dtype)
        matrices[:step] = first

        def fill(start: int) -> None:
            rows = slice(start, start + step)
            matrices[rows] = sample_covariances(trials.X[rows], features, trials.sfreq or 0)

        in_threads(fill, range(step, count, step))
    if trials.average_reference:
        matrices = average_referenced(matrices, trials.X.shape[1])
    if (flat := (np.trace(matrices[:, : features.n_broad_views], axis1=2, axis2=3) <= 0).any(axis=1)).any():
        raise InputError(
            f"{trials.source}: trial {flat.argmax()} (counting from 0) has no power: it is flat on every channel"
            f"{', or in one band' if features.edges else ''}. Drop it."
        )
    return matrices


def average_referenced(covariances: Array, n_channels: int) -> Array:
    """Against the mean of the channels. Time-delay features hold every channel twice."""
    copies = covariances.shape[-1] // n_channels
    shares = np.full(n_channels, 1 / n_channels)  # a product takes a third of the time of `mean`
    rows = covariances.reshape(-1, n_channels)
    blocks = (rows - (rows @ shares)[:, None]).reshape(-1, n_channels, copies * n_channels)
    blocks -= (shares @ blocks)[:, None]
    return blocks.reshape(covariances.shape)


def mixed(covariances: Array, mixing: Array) -> Array:
    """The covariances of the channels `mixing @ signal`. Time-delay features hold every channel twice."""
    if (copies := covariances.shape[-1] // mixing.shape[1]) > 1:
        mixing = np.kron(np.eye(copies), mixing)
    return mixing @ covariances @ mixing.T


def broadband_of(covariances: Array, n_channels: int, n_broad_views: int) -> Array:
    """(..., channels, channels) of (..., views, d, d), whatever the features."""
    return covariances[..., :n_broad_views, :n_channels, :n_channels].sum(axis=-3)


def positive_definite(trials: Trials) -> Array:
    """(trials, d, d) as pyRiemann's users have them: by OAS, or as given, with a floor under small eigenvalues."""
    matrices = covariances_of(trials)[:, 0]
    size = matrices.shape[-1]
    if trials.kind == "epochs":
        matrices = _oas(matrices, trials.X.shape[-1])
    if trials.average_reference:  # the direction that it removes gets the mean variance
        matrices = matrices + np.einsum("nii->n", matrices)[:, None, None] / size**2
    if trials.kind == "epochs":
        return matrices
    weak = np.linalg.eigvalsh(matrices)[:, 0] < _FLOOR * np.einsum("nii->n", matrices) / matrices.shape[-1]
    floored = matrices.copy()
    floored[weak] = map_eigenvalues(
        matrices[weak], lambda values: np.maximum(values, _FLOOR * values.mean(axis=-1, keepdims=True))
    )
    return floored


def sample_covariances(epochs: Array, features: FeatureSpec, sfreq: float) -> Array:
    epochs = epochs - epochs.mean(axis=-1, keepdims=True)
    length = epochs.shape[-1]
    if features.edges:
        # Masking the window's own spectrum needs no filter state, so a stream gives the same result.
        spectrum = np.fft.rfft(epochs)
        band_of = np.digitize(np.fft.rfftfreq(length, 1 / sfreq), features.edges)
        bands = [np.fft.irfft(spectrum * (band_of == band), length) for band in range(len(features.edges) + 1)]
        views = np.stack(bands, axis=1)
    elif features.delay:
        lag = max(1, round(features.delay * sfreq))
        views = np.concatenate([epochs[..., lag:], epochs[..., :-lag]], axis=1)[:, None]
    else:
        views = epochs[:, None]
    broad = views @ views.mT / max(views.shape[-1], 1)
    if not features.bands:
        return broad
    return np.concatenate([broad, band_covariances(epochs, sfreq, features.bands, features.band_order)], axis=1)


def _oas(matrices: Array, n_samples: int) -> Array:
    """scikit-learn's OAS for all trials at once. pyRiemann's calls it one by one, which measured 14 times slower."""
    size = matrices.shape[-1]
    variance = np.einsum("nii->n", matrices) / size
    square = np.mean(matrices**2, axis=(1, 2))
    noise = square + variance**2
    spread = (n_samples + 1) * (square - variance**2 / size)
    shrinkage = (noise / np.maximum(spread, noise))[:, None, None]
    return (1 - shrinkage) * matrices + shrinkage * variance[:, None, None] * np.eye(size)


def _check_semidefinite(matrices: Array, where: str) -> None:
    """Refuse symmetric matrices (trials, d, d) with a clearly negative eigenvalue."""
    slack = 1e-5 * np.abs(np.trace(matrices, axis1=1, axis2=2))[:, None, None] + np.finfo(float).tiny
    try:
        np.linalg.cholesky(matrices + slack * np.eye(matrices.shape[-1]))
    except np.linalg.LinAlgError:
        trial = (np.linalg.eigvalsh(matrices)[:, 0] / slack[:, 0, 0]).argmin()
        raise InputError(
            f"{where}: the matrix of trial {trial} (counting from 0) has a negative eigenvalue, so it is no "
            "covariance. Compute it as E @ E.T / samples, or pass the epochs themselves."
        ) from None
