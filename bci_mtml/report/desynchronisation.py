"""The numbers behind the figures of a motor-imagery paper: how the rhythms change after the cue, where and when.

Each transform is one product with a small basis. MNE's give the same, but compute far more than is shown.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from bci_mtml.datasets.channels import channel_keys
from bci_mtml.datasets.electrodes import CENTRE, FEWEST_FOR_AVERAGE, NEAR, Cap, Positions
from bci_mtml.datasets.trials import UNLABELLED
from bci_mtml.utils.types import Array

SITES = ("C3", "Cz", "C4")
FREQUENCIES = np.arange(5.0, 36.0)
BANDS = {"mu": (8, 13), "beta": (14, 30)}
PAUSE = (-1.5, -0.25)
EDGE = 0.25  # seconds, and three of a wavelet's standard deviations: what lies beyond the epoch is not seen from here
STRIDE, FOLDS, MOST_CHANNELS = 0.25, 5, 20  # of the sliding windows, which are a second long
_SPREAD = 1 / (4 * np.pi)  # seconds: the standard deviation of any wavelet with half as many cycles as hertz
_SHORTEST_PAUSE = 0.25
_EARLIEST = 0.5  # before this, the classes may differ by the response to the cue's picture
_SHRINKAGE = 0.1


@dataclass(frozen=True, kw_only=True)
class Maps:
    """Changes are shares of the power in the pause: -0.3 is a desynchronisation of 30%."""

    power: pd.DataFrame  # rows by class, site and frequency, and a column for each time; empty without a pause
    electrodes: dict[str, str]  # the channel that shows each site
    scalp: pd.Series  # by class, band and electrode; empty without a pause
    places: dict[str, tuple[float, float]]  # from above, with the rim of the head at radius 1
    accuracy: pd.Series  # balanced, by the time of the window's centre; empty with too few trials
    chance: float
    n_trials: float  # independent ones that `accuracy` is worth: cross-validation up to doubles its variance
    settings: dict[str, str]  # those that depend on the data, in words


def maps_of(
    epochs: Array,
    tmin: float,
    sfreq: float,
    ch_names: Sequence[str],
    positions: Positions,
    y: Array,
    window: tuple[float, float] = (0.5, 3.5),
    bad: Container[str] = (),
) -> Maps:
    """From unfiltered (trials, channels, samples) that start `tmin` s after the cue. `window` is the scalp maps'."""
    y, ranges = np.asarray(y).astype(str), np.ptp(epochs, axis=2)
    usable = (y != UNLABELLED) & np.isfinite(ranges).all(axis=1)
    alive = ranges[usable].any(axis=0) & [name not in bad for name in ch_names]
    names = [name for name, is_alive in zip(ch_names, alive, strict=True) if is_alive]
    signal, y = np.asarray(epochs[np.ix_(usable, alive)], float), y[usable]
    if to_average := len(names) >= FEWEST_FOR_AVERAGE and not any("-" in key for key in channel_keys(names)):
        signal -= signal.mean(axis=1, keepdims=True)
    times = (round(tmin * sfreq) + np.arange(signal.shape[2])) / sfreq
    places = _places(ch_names, positions)
    unknown, sites = np.full(3, np.inf), _places(SITES, {}).values()
    gaps = np.array([[np.linalg.norm(places.get(name, unknown) - site) for name in names] for site in sites])
    electrodes = _nearest(gaps, names)
    settings = {"Reference": "the average of the channels" if to_average else "that of the recording"}

    power, scalp, accuracy = pd.DataFrame(), pd.Series(), pd.Series()
    pause = max(PAUSE[0], times[0] + EDGE), PAUSE[1]
    window = max(window[0], times[0]), min(window[1], times[-1])
    if names and min(pause[1] - pause[0], window[1] - window[0]) >= _SHORTEST_PAUSE:
        shown = signal[:, [names.index(name) for name in electrodes.values()]]
        power = _power(shown, times, sfreq, y, list(electrodes), pause)
        scalp = _scalp([signal[..., slice(*times.searchsorted(span))] for span in (pause, window)], sfreq, y, names)
        settings |= {"Pause": "{:.3g} to {:.3g} s".format(*pause), "Imagery": "{:.3g} to {:.3g} s".format(*window)}
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if names and len(counts) > 1 and counts.min() >= FOLDS and len(times) >= round(sfreq):
        central = np.argsort(gaps.min(axis=0), kind="stable")[: MOST_CHANNELS if places else None]
        accuracy = _accuracy(signal.take(central, axis=1), times[0], sfreq, codes)
    return Maps(
        power=power,
        electrodes=electrodes,
        scalp=scalp,
        places={name: _from_above(places[name]) for name in names if name in places},
        accuracy=accuracy,
        chance=1 / max(len(counts), 1),
        n_trials=len(counts) ** 2 / np.sum(1 / counts) / 2 if len(counts) else 0,
        settings=settings,
    )


def suggested_window(accuracy: pd.Series, chance: float, n_trials: float) -> tuple[float, float] | None:
    """The stretch around the peak that keeps half of its lead over chance. None if the peak could be luck."""
    lead = accuracy[accuracy.index >= _EARLIEST + STRIDE] - chance
    # So many standard errors, since the peak is the best of many windows.
    if lead.empty or lead.max() < 2.5 * np.sqrt(chance * (1 - chance) / n_trials):
        return None
    stretches = (lead < lead.max() / 2).cumsum()[lead >= lead.max() / 2]
    centres = stretches.index[stretches == stretches[lead.idxmax()]]
    start = max(_EARLIEST, min(centres[0] - STRIDE, centres[-1] - 0.5))
    end = max(centres[-1] + STRIDE, start + 1)
    return round(start / STRIDE) * STRIDE, round(end / STRIDE) * STRIDE


def stratified_folds(y: Array, count: int, runs: Array | None = None) -> Array:
    """Each trial's fold. Given `runs`, each of them stays whole."""
    splitter = StratifiedKFold if runs is None else StratifiedGroupKFold
    folds = np.empty(len(y), int)
    for fold, (_, test) in enumerate(splitter(count).split(y, y, runs)):
        folds[test] = fold
    return folds


def _places(names: Sequence[str], positions: Positions) -> dict[str, Array]:
    """On the template's head. A bipolar channel lies between its electrodes."""
    cap = Cap.of(names, positions)
    poles = {name: [cap.places.get(key) for key in cap.key_of[name].split("-")] for name in names}
    return {name: np.mean(np.array(at), axis=0) for name, at in poles.items() if all(p is not None for p in at)}


def _from_above(place: Array) -> tuple[float, float]:
    x, y, z = place - CENTRE
    flat = np.arctan2(np.hypot(x, y), z) / (np.pi / 2) * np.exp(1j * np.arctan2(y, x))
    return float(flat.real), float(flat.imag)


def _nearest(gaps: Array, names: list[str]) -> dict[str, str]:
    """By site. A channel stands in for one site at most, and one that is far from all keeps its own name."""
    chosen: dict[int, int] = {}
    for site, channel in zip(*np.unravel_index(np.argsort(gaps, axis=None, kind="stable"), gaps.shape), strict=True):
        if site not in chosen and channel not in chosen.values():
            chosen[site] = channel
    near = {SITES[site]: names[channel] for site, channel in sorted(chosen.items()) if gaps[site, channel] < NEAR}
    return near or {names[channel]: names[channel] for _, channel in sorted(chosen.items())}


def _power(
    signal: Array, times: Array, sfreq: float, y: Array, sites: list[str], pause: tuple[float, float]
) -> pd.DataFrame:
    """By Morlet wavelets of zero mean. Their scale cancels against the pause."""
    hertz, decim, half = FREQUENCIES[sfreq / 2 > FREQUENCIES], round(sfreq / 10), int(5 * _SPREAD * sfreq)
    lags = np.arange(-half, half + 1)[:, None] / sfreq
    waves = np.exp(2j * np.pi * hertz * lags) - np.exp(-2 * (np.pi * hertz * _SPREAD) ** 2)
    wavelets = waves * np.exp(-((lags / _SPREAD) ** 2) / 2)
    power = _class_power(np.pad(_detrended(signal), [(0, 0), (0, 0), (half, half)]), wavelets, decim, y)
    centres, rows = times[::decim], pd.MultiIndex.from_product([np.unique(y), sites, hertz])
    change = power / power[(centres >= pause[0]) & (centres <= pause[1])].mean(axis=0) - 1
    table = pd.DataFrame(change.reshape(len(centres), -1).T, rows.set_names(["class", "site", "frequency"]), centres)
    return table.loc[:, times[0] + EDGE : times[-1] - EDGE]


def _scalp(spans: list[Array], sfreq: float, y: Array, names: list[str]) -> pd.Series:
    """The change from the first span to the second. Their segments are of one length, so that both leak alike."""
    length = min(round(sfreq), *(span.shape[2] for span in spans))
    hertz, basis = _fourier(sfreq, length)
    in_band = np.array([(hertz >= low) & (hertz <= high) for low, high in BANDS.values()])
    pause, imagery = (in_band @ _class_power(span, basis, length // 4, y).mean(axis=0).mT for span in spans)
    rows = pd.MultiIndex.from_product([np.unique(y), list(BANDS), names], names=["class", "band", "electrode"])
    return pd.Series((imagery / pause - 1).ravel(), rows)


def _class_power(signal: Array, basis: Array, stride: int, y: Array) -> Array:
    """(segments, classes, channels, frequencies), summed over each class's trials."""
    squares = np.square(_coefficients(signal, basis, stride))
    sums = (np.unique(y)[:, None] == y) @ squares.reshape(*squares.shape[:2], -1)
    return sums.reshape(len(squares), -1, signal.shape[1], basis.shape[1], 2).sum(axis=-1)


def _coefficients(signal: Array, basis: Array, stride: int) -> Array:
    """(segments, trials, channels, parts): the real and the imaginary part at each frequency, in turn."""
    rows = signal.reshape(-1, signal.shape[2])
    segments = np.lib.stride_tricks.sliding_window_view(rows, len(basis), axis=1)[:, ::stride].swapaxes(0, 1)
    return (segments @ np.ascontiguousarray(basis).view(float)).reshape(len(segments), *signal.shape[:2], -1)


def _fourier(sfreq: float, length: int) -> tuple[Array, Array]:
    """The whole hertz of the bands, and their waves under a Hann window. Without a trend, they see no signal's."""
    hertz = np.arange(BANDS["mu"][0], min(BANDS["beta"][1] + 1, sfreq / 2))
    waves = np.hanning(length + 1)[:-1] * np.exp(2j * np.pi * hertz[:, None] * np.arange(length) / sfreq)
    return hertz, _detrended(waves).T


def _detrended(signal: Array) -> Array:
    trends = np.linalg.qr(np.vander(np.arange(signal.shape[-1]), 2))[0]
    return signal - signal @ trends @ trends.T


def _accuracy(signal: Array, start: float, sfreq: float, codes: Array) -> pd.Series:
    length, stride, folds = round(sfreq), round(STRIDE * sfreq), stratified_folds(codes, FOLDS)
    waves = _coefficients(signal, _fourier(sfreq, length)[1], stride).swapaxes(0, 1)
    covariances = _shrunk(waves @ waves.mT, 1e-3)  # An average reference leaves one direction empty.
    is_right = np.empty(waves.shape[:2])
    for test in np.arange(FOLDS)[:, None] == folds:
        is_right[test] = _answers(covariances, np.where(test, -1, codes))[test] == codes[test, None]
    centres = start + (stride * np.arange(waves.shape[1]) + length / 2) / sfreq
    return pd.Series(np.mean([is_right[codes == code].mean(axis=0) for code in set(codes)], axis=0), centres)


def _answers(covariances: Array, codes: Array) -> Array:
    """(trials, windows), by CSP and LDA on the trials whose code is not -1. No library fits all windows at once."""
    members = np.arange(codes.max() + 1)[:, None] == codes
    shares = members / members.sum(axis=1, keepdims=True)
    means = np.tensordot(shares, covariances, 1)
    whitener = np.linalg.inv(np.linalg.cholesky(means.mean(axis=0)))
    vectors = np.linalg.eigh(whitener @ means @ whitener.mT)[1]
    filters = np.concatenate(whitener.mT @ vectors[..., :2], axis=-1)
    features = np.log(np.vecdot((covariances @ filters).mT, filters.mT))
    centres = np.tensordot(shares, features, 1)
    spread = (features - centres[codes])[codes >= 0].swapaxes(0, 1)
    gaps = features[:, None] - centres
    precision = np.linalg.inv(_shrunk(spread.mT @ spread, _SHRINKAGE))
    return np.vecdot(np.matvec(precision, gaps), gaps).argmin(axis=1)


def _shrunk(matrices: Array, share: float) -> Array:
    """In place."""
    diagonal = np.einsum("...ii->...i", matrices)
    diagonal += share / (1 - share) * np.maximum(diagonal.mean(axis=-1, keepdims=True), 1e-30)
    return matrices
