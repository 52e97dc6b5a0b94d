import mne
import numpy as np
import pandas as pd
import pytest
from scipy.signal import welch
from sklearn.model_selection import StratifiedKFold

from bci_mtml.report.desynchronisation import maps_of, stratified_folds, suggested_window

CAP = ["Fz", "C4", "Cz", "C3", "Pz", "Oz"]


def simulated(names=CAP, sfreq=100, tmin=-2.0, depth=0.3):
    """Each hand damps the signal at the opposite side from 1 to 3 s."""
    random = np.random.default_rng(0)
    times = tmin + np.arange(round((4.5 - tmin) * sfreq)) / sfreq
    y = np.array(["left", "right"] * 20)
    rhythm = 3 * random.normal(size=(len(y), len(names), len(times)))
    for hand, channel in (("left", 1), ("right", len(names) // 2)):
        rhythm[y == hand, channel] *= np.where((times > 1) & (times < 3), depth, 1)
    return rhythm + random.normal(size=rhythm.shape) + 500 * random.normal(size=(len(names), 1)), y


@pytest.mark.slow
@pytest.mark.parametrize(("sfreq", "names"), [(160, CAP), (125, CAP), (512, CAP[1:4])])
def test_the_maps_equal_those_of_mne(sfreq, names):
    X, y = simulated(names, sfreq)
    power = maps_of(X, -2, sfreq, names, {}, y).power
    info = mne.create_info(names, sfreq, "eeg")
    epochs = mne.EpochsArray(1e-6 * mne.filter.detrend(X), info, tmin=-2, verbose="error")
    if len(names) >= 5:
        epochs.set_eeg_reference(verbose="error")
    freqs = np.arange(5.0, 36)
    for name in ("left", "right"):
        tfr = epochs[y == name].compute_tfr(
            "morlet", freqs, n_cycles=freqs / 2, decim=round(sfreq / 10), picks=["C3", "Cz", "C4"], average=True
        )
        tfr.apply_baseline((-1.5, -0.25), "percent").crop(power.columns[0], power.columns[-1])
        np.testing.assert_allclose(power.columns, tfr.times, atol=1e-9)
        for site, expected in zip(tfr.ch_names, tfr.data, strict=True):
            np.testing.assert_allclose(power.xs(name).xs(site), expected, atol=1e-6, rtol=0)


def test_the_scalp_maps_are_the_change_of_welchs_power():
    X, y = simulated(CAP[:4])
    scalp = maps_of(X, -2, 100, CAP[:4], {}, y, window=(1, 3)).scalp
    pause, imagery = (
        welch(X[y == "left", :, span], 100, nperseg=100, noverlap=75, detrend="linear")[1]
        for span in (slice(50, 175), slice(300, 500))
    )
    for band, hertz in {"mu": slice(8, 14), "beta": slice(14, 31)}.items():
        expected = imagery[..., hertz].sum(axis=(0, 2)) / pause[..., hertz].sum(axis=(0, 2)) - 1
        np.testing.assert_allclose(scalp["left"][band], expected, atol=1e-6)


def test_accuracy_rises_with_the_imagery_and_suggests_its_window():
    X, y = simulated()
    maps = maps_of(X, -2, 100, CAP, {}, y)
    assert maps.accuracy[2.0] > 0.95
    assert maps.accuracy[:0.0].mean() < 0.62
    assert suggested_window(maps.accuracy, maps.chance, maps.n_trials) == pytest.approx((1, 3), abs=0.5)


def test_no_window_is_suggested_without_imagery():
    X, y = simulated(depth=1)
    maps = maps_of(X, -2, 100, CAP, {}, y)
    assert maps.accuracy.mean() == pytest.approx(0.5, abs=0.06)
    assert suggested_window(maps.accuracy, maps.chance, maps.n_trials) is None


@pytest.mark.parametrize("seed", range(4))
def test_the_folds_are_scikit_learns(seed):
    y = np.random.default_rng(seed).integers(2 + seed, size=67)
    for fold, (_, test) in enumerate(StratifiedKFold(5).split(y, y)):
        np.testing.assert_array_equal(np.flatnonzero(stratified_folds(y, 5) == fold), test)


def test_the_window_is_the_stretch_around_the_peak():
    accuracy = pd.Series([0.9, 0.8, 0.5, 0.8, 0.9, 0.8, 0.6], np.arange(0.5, 4, 0.5))
    assert suggested_window(accuracy, 0.5, 100) == (1.75, 3.25)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["FC3", "CP4", "Oz"], {"C3": "FC3", "C4": "CP4"}),
        (["one", "two"], {"one": "one", "two": "two"}),
        (["EEG c4", "EEG c3"], {"C3": "EEG c3", "C4": "EEG c4"}),
    ],
)
def test_other_electrodes_stand_in_by_name(names, expected):
    X, y = simulated(names)
    assert maps_of(X, -2, 100, names, {}, y).electrodes == expected


def test_a_flat_channel_and_a_broken_trial_are_left_out():
    X, y = simulated()
    X[:, 2], X[0, 0, 5] = 3, np.nan
    maps = maps_of(X, -2, 100, CAP, {}, y)
    assert list(maps.electrodes) == ["C3", "C4"]
    assert np.isfinite(maps.power).all(axis=None)
    assert np.isfinite(maps.scalp).all()


def test_bad_channels_and_unlabelled_trials_count_for_nothing():
    X, y = simulated()
    expected = maps_of(X[1:, 1:], -2, 100, CAP[1:], {}, y[1:])
    X[0] *= 100
    y[0] = ""
    pd.testing.assert_frame_equal(maps_of(X, -2, 100, CAP, {}, y, bad=["Fz"]).power, expected.power)


def test_trials_without_a_pause_have_accuracy_and_no_maps():
    X, y = simulated(tmin=0)
    maps = maps_of(X, 0, 100, CAP, {}, y)
    assert maps.power.empty
    assert maps.scalp.empty
    assert maps.accuracy[2.0] > 0.95
