"""Trials → covariances of shape (trials, views, d, d). A view is one frequency band."""

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.limits import check_memory
from bci_mtml.core.spd import map_eigenvalues
from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials

FEATURES = ("covariance", "filter-bank", "time-delay")
_BAND_EDGES = (13.0, 20.0)  # Hz: mu, low beta and high beta, within whatever band the epochs hold
DELAY = 0.02  # seconds: about a quarter of a mu cycle
_CHUNK = 2**17  # values: the filter bank makes eight copies of them
_FLOOR = 1e-6  # of the mean eigenvalue


def covariances_of(trials: Trials, features: str = "covariance", sfreq: float | None = None) -> Array:
    """Sample covariances. `Centre` regularises them once it knows the subject's mean."""
    if trials.kind == "covariances":
        if features != "covariance":
            raise InputError(f"{trials.source} holds covariances, and {features} features need epochs.")
        _check_semidefinite(trials.X, trials.source)
        matrices = trials.X[:, None]
    else:
        count, channels, _ = trials.X.shape
        check_memory(
            32 * count * channels**2,
            f"The covariances of {trials.source}",
            "Use fewer `channels=` or `subjects=`.",
        )
        rate = trials.sfreq or sfreq
        if features != "covariance" and not rate:
            raise InputError(f"{features} features need the sampling rate. Set sfreq, or pass mne.Epochs.")
        step = max(1, _CHUNK // trials.X[0].size)
        parts = [trials.X[start : start + step] for start in range(0, count, step)]
        matrices = np.concatenate([sample_covariances(part, features, rate or 0) for part in parts])
    if trials.average_reference:
        matrices = average_referenced(matrices, trials.X.shape[1])
    if (flat := (np.trace(matrices, axis1=2, axis2=3) <= 0).any(axis=1)).any():
        raise InputError(
            f"{trials.source}: trial {flat.argmax()} (counting from 0) has no power: it is flat on every channel"
            f"{', or in one band' if features == 'filter-bank' else ''}. Drop it."
        )
    return matrices


def average_referenced(covariances: Array, n_channels: int) -> Array:
    """Against the mean of the channels. Time-delay features hold every channel twice."""
    copies = covariances.shape[-1] // n_channels
    blocks = covariances.reshape(*covariances.shape[:-2], copies, n_channels, copies, n_channels)
    blocks = blocks - blocks.mean(axis=-1, keepdims=True)
    return (blocks - blocks.mean(axis=-3, keepdims=True)).reshape(covariances.shape)


def mixed(covariances: Array, mixing: Array) -> Array:
    """The covariances of the channels `mixing @ signal`. Time-delay features hold every channel twice."""
    mixing = np.kron(np.eye(covariances.shape[-1] // mixing.shape[1]), mixing)
    return mixing @ covariances @ mixing.T


def broadband_of(covariances: Array, n_channels: int) -> Array:
    """(..., channels, channels) of (..., views, d, d), whatever the features."""
    return covariances[..., :n_channels, :n_channels].sum(axis=-3)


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


def sample_covariances(epochs: Array, features: str, sfreq: float) -> Array:
    epochs = epochs - epochs.mean(axis=-1, keepdims=True)
    length = epochs.shape[-1]
    if features == "filter-bank":
        # Masking the window's own spectrum needs no filter state, so a stream gives the same result.
        spectrum = np.fft.rfft(epochs)
        band_of = np.digitize(np.fft.rfftfreq(length, 1 / sfreq), _BAND_EDGES)
        bands = [np.fft.irfft(spectrum * (band_of == band), length) for band in range(len(_BAND_EDGES) + 1)]
        views = np.stack(bands, axis=1)
    elif features == "time-delay":
        lag = max(1, round(DELAY * sfreq))
        views = np.concatenate([epochs[..., lag:], epochs[..., :-lag]], axis=1)[:, None]
    else:
        views = epochs[:, None]
    return views @ views.mT / max(views.shape[-1], 1)


def _oas(matrices: Array, n_samples: int) -> Array:
    """scikit-learn's OAS for all trials at once. One by one, its input checks take most of a baseline's time."""
    size = matrices.shape[-1]
    variance, square = np.einsum("nii->n", matrices) / size, np.mean(matrices**2, axis=(1, 2))
    noise, spread = square + variance**2, (n_samples + 1) * (square - variance**2 / size)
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
