"""Pauses, joins, frozen stretches and missing samples."""

import mne
import numpy as np
import pytest

from bci_mtml.datasets import Preparation, load_trials
from tests.datasets.eeg_files import (
    SMALL_ROWS,
    assert_bursts,
    save,
    small_raw,
    small_signals,
    write_edf,
    write_gdf,
)

NOTES = [(2, b"T1"), (6, b"T2"), (10, b"T2"), (14, b"T1")]


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
def test_notes_after_pauses_are_placed_by_their_records(tmp_path, suffix):
    starts = np.arange(18) + 0.25 + np.repeat([0, 30, 100.5], [5, 5, 8])
    signals = {
        name: values + np.repeat([0, 40, -40], np.array([5, 5, 8]) * 128) for name, values in small_signals().items()
    }
    path = write_edf(tmp_path / f"a{suffix}", signals, [(starts[time], text) for time, text in NOTES], starts)
    assert_bursts(load_trials(path), SMALL_ROWS)


def test_trials_that_a_pause_cuts_are_counted(tmp_path, caplog):
    starts = np.arange(18) + 30 * (np.arange(18) >= 7)
    notes = [(starts[time], text) for time, text in NOTES] + [(20, b"T1"), (25, b"T2")]
    assert_bursts(load_trials(write_edf(tmp_path / "a.edf", small_signals(), notes, starts)), [0, 2, 0])
    assert "dropped 3 of 6 trials cut by a pause" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"resample": 100}, {"preparation": Preparation(causal=True)}])
@pytest.mark.parametrize("mark", ["EDGE boundary", "BAD boundary", "boundary", "New Segment/"])
def test_the_filter_does_not_ring_across_a_join(tmp_path, caplog, mark, options):
    raw, join = small_raw(), 800
    expected = load_trials(save(raw, tmp_path / "a.fif"), **options).X
    raw[:, join:] = raw.get_data(start=join) + 0.01
    raw.annotations.append([(join - 0.5 * (mark == "boundary")) / 128, 11.5], [5 * (mark == "boundary"), 0], mark)
    found = load_trials(save(raw, tmp_path / "b.fif"), drop_artefacts=True, **options)
    np.testing.assert_allclose(found.X, expected[[0, 1, 3]], atol=0.5)
    assert "dropped 1 of 4 trials cut by a join" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("suffix", "held", "stop"), [(".fif", True, 10.4), (".edf", False, 10.4), (".fif", False, 7.02)]
)
def test_a_frozen_or_zeroed_stretch_costs_its_own_trials_alone(tmp_path, caplog, suffix, held, stop, causal):
    raw, settings = small_raw().apply_function(lambda x: x + 2e-3), {"preparation": Preparation(causal=causal)}
    expected = load_trials(save(raw, tmp_path / "a.fif"), **settings).X
    raw[:, 7 * 128 : round(stop * 128)] = held * (raw.get_data()[:, [7 * 128]] + 1e-3)
    np.testing.assert_allclose(
        load_trials(save(raw, tmp_path / f"b{suffix}"), **settings).X, expected[[0, 2, 3]], atol=0.5
    )
    assert "dropped 1 of 4 trials whose signal is frozen or zeroed" in caplog.text


def test_a_dead_channel_and_a_repeated_sample_pass(tmp_path):
    raw = small_raw()
    raw[1] = 0
    raw[:, 1000:1003] = raw.get_data()[:, [999]]
    path = save(raw, tmp_path / "a.fif")
    assert_bursts(trials := load_trials(path), SMALL_ROWS)
    assert not trials.X[:, 1].any() and len(load_trials(path, channels="Cz")) == 4


def test_an_edf_whose_second_half_is_zeros_says_so(tmp_path, caplog):
    path = write_edf(tmp_path / "a.edf", small_signals(), NOTES)
    whole = path.read_bytes()
    half = 1280 + (len(whole) - 1280) // 2
    path.write_bytes(whole[:half].ljust(len(whole), b"\0"))
    assert len(load_trials(path)) == 2
    assert "frozen or zeroed from 9.0 to 18.0 s. Events there may be lost" in caplog.text


def test_frozen_epochs_are_left_out_and_padding_does_not_ring(tmp_path, caplog):
    raw = small_raw().apply_function(lambda x: x + 2e-3)
    raw[:, 7 * 128 : round(10.4 * 128)] = 0
    save(mne.Epochs(raw, tmin=-0.5, tmax=3, baseline=None, preload=True), tmp_path / "a-epo.fif")
    assert_bursts(load_trials(tmp_path / "a-epo.fif"), [0, 2, 0])
    assert "dropped 1 of 4 trials whose signal is frozen" in caplog.text


def test_gdfs_missing_samples_are_no_signal(tmp_path, caplog):
    data, events = small_raw(sfreq=250).get_data() * 1e6, [(2, 769), (6, 770), (10, 770), (14, 769)]
    expected = load_trials(write_gdf(tmp_path / "a.gdf", data, ["C3", "Cz", "C4"], events)).X
    data[:, 1500:1600] = data[1, 2700:2704] = -100  # between runs, and one channel in the third trial
    path = write_gdf(tmp_path / "b.gdf", data, ["C3", "Cz", "C4"], events)
    np.testing.assert_allclose(load_trials(path).X, expected, atol=2)
    assert "samples are missing (NaN) in 1 trial" in caplog.text
    assert_bursts(load_trials(path, drop_artefacts=True), [0, 2, 0])
    assert len(load_trials(path, drop_artefacts=True, channels=["C3", "C4"])) == 4
