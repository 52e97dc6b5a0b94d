"""The trials of a folder or a template: conditions, caps, the cache, archives and PhysioNet's own layout."""

import errno
from collections import Counter
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest

from bci_mtml.datasets import Preparation, Trials, load_trials
from bci_mtml.datasets.files import loading
from bci_mtml.datasets.files.listing import list_recordings
from bci_mtml.datasets.loading import load_records
from bci_mtml.datasets.request import Request
from bci_mtml.utils.errors import InputError
from tests.datasets.eeg_files import SMALL_ROWS, assert_bursts, save, small_raw

TEMPLATE = "data/{subject}/{cap}/run{run}_raw.fif"
DRY, WET = ("C3", "Cz", "C4"), ("C3", "Pz", "C4", "CP3")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def study():
    for seed, (name, channels) in enumerate([("P2/dry", DRY), ("P2/wet", WET), ("P10/wet", WET)]):
        save(small_raw(channels, seed=seed), Path(f"data/{name}/run1_raw.fif"))


def test_conditions_come_from_the_cache_until_a_file_arrives(study, monkeypatch):
    first = load_trials(TEMPLATE)
    assert first.conditions["cap"].tolist() == 4 * ["dry"] + 8 * ["wet"]
    assert (first.subject.tolist(), first.ch_names) == (8 * ["P2"] + 4 * ["P10"], ("C3", "C4"))
    assert len(set(first.by_subject()["P2"].session_runs())) == 2
    with monkeypatch.context() as patch:
        patch.setattr(loading, "read_signal", None)
        np.testing.assert_equal(vars(load_trials(TEMPLATE)), vars(first))
    save(small_raw(seed=9), Path("data/P3/dry/run1_raw.fif"))
    assert set(load_trials(TEMPLATE, subjects=3).subject) == {"P3"}


def test_each_cap_can_keep_its_own_channels(study):
    for _ in ("read", "cached"):
        dry, *wet = load_records(TEMPLATE, Request(by_cap=True), cache=True)
        assert (dry.ch_names, wet[0].ch_names, wet[1].ch_names) == (DRY, WET, WET)
        assert_bursts(Trials.joined(wet), SMALL_ROWS * 2)


def test_caps_that_nothing_else_tells_apart_become_a_condition(study):
    records = load_records("data/{subject}/*/*.fif", Request(by_cap=True), cache=False)
    assert [set(one.conditions["channel_set"]) for one in records] == [{"3 channels"}, *[{"4 channels"}] * 2]


def test_a_channel_marked_bad_in_one_run_makes_no_other_cap():
    marked = small_raw(WET, seed=1)
    marked.info["bads"] = ["Pz"]
    files = [save(small_raw(WET), Path("P1/run1_raw.fif")), save(marked, Path("P1/run2_raw.fif"))]
    whole = load_trials(files, preparation=Preparation(), cache=False)
    for cache in (False, True, True):
        trials = Trials.joined(load_records(files, Request(by_cap=True), cache))
        assert (trials.ch_names, trials.conditions) == (("C3", "C4", "CP3"), {})
        np.testing.assert_equal(vars(trials), vars(whole))


def test_a_damaged_signal_in_the_cache_is_prepared_anew(study, tmp_path):
    expected = load_records(TEMPLATE, Request(by_cap=True), cache=True)[0].loaded().X
    (entry,) = (tmp_path / "cache").iterdir()
    content = bytearray(entry.read_bytes())
    content[1000] ^= 0xFF
    entry.write_bytes(content)
    np.testing.assert_array_equal(load_records(TEMPLATE, Request(by_cap=True), cache=True)[0].loaded().X, expected)


def test_a_recording_that_may_not_be_read_is_named_and_leaves_nothing_in_the_cache(study, tmp_path, monkeypatch):
    def refuse(path, **_):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(mne.io, "read_raw", refuse)
    with pytest.raises(PermissionError, match="run1_raw.fif"):
        load_trials(TEMPLATE)
    assert not list((tmp_path / "cache").iterdir())


def test_a_disk_that_fills_up_on_the_way_loses_no_trial(study, tmp_path, monkeypatch, caplog):
    expected = load_records(TEMPLATE, Request(by_cap=True), cache=False)
    room, write = iter(range(3)), np.lib.format.write_array_header_1_0

    def write_until_full(*given):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*given)

    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", write_until_full)
    found = load_records(TEMPLATE, Request(by_cap=True), cache=True)
    np.testing.assert_equal([vars(one.loaded()) for one in found], [vars(one.loaded()) for one in expected])
    assert "not cached" in caplog.text and not list((tmp_path / "cache").iterdir())


def test_a_folders_recordings_without_cues_are_left_out(study, caplog):
    save(small_raw().set_annotations(None), Path("data/P2/dry/rest_raw.fif"))
    assert len(load_trials("data")) == 12
    assert "without cues: rest_raw.fif" in caplog.text


def test_metadata_gives_people_and_conditions():
    raw = small_raw(events=["T1", "T2"] * 6)
    columns = {
        "Subject": "ann",
        "feedback": ["on", "on", "off"] * 4,
        "side": ["l", "r"] * 6,
        "delay": np.arange(12) / 7,
    }
    events, names = mne.events_from_annotations(raw, verbose="error")
    epochs = mne.Epochs(raw, events, names, 0, 3, None, metadata=pd.DataFrame(columns), verbose="error")
    Path("data").mkdir()
    epochs.save("data/x-epo.fif", verbose="error")
    trials = load_trials("data", subjects="ann", classes="T1")
    np.testing.assert_equal(trials.conditions, {"feedback": columns["feedback"][::2]})
    assert not trials.named_after_files
    assert set(load_trials("data/{subject}-epo.fif").subject) == {"x"}


def test_a_folder_of_archives_is_one_data_set():
    X, y = np.random.default_rng(0).normal(size=(3, 20, 3, 50)), ["a", "b"] * 10
    Path("data").mkdir()
    np.savez("data/S10.npz", X=X[0], y=y, ch_names=DRY, cap=["dry"] * 10 + ["wet"] * 10)
    np.savez("data/S2.npz", X=X[1, :, ::-1], y=y, ch_names=DRY[::-1])
    np.savez("data/model.npz", other=[1])
    trials = load_trials("data", channels=DRY)
    np.testing.assert_array_equal(trials.X, np.r_[X[1], X[0]])
    assert Counter(zip(trials.subject, trials.conditions["cap"], strict=True)) == {
        ("S2", ""): 20,
        ("S10", "dry"): 10,
        ("S10", "wet"): 10,
    }
    np.savez("data/S3.npz", X=X[2, ..., :40], y=y, ch_names=DRY)
    with pytest.raises(InputError, match="S3.npz holds epochs of named channels and 40 samples"):
        load_trials("data")


def test_an_archives_frozen_trials_are_dropped(caplog):
    X = np.random.default_rng(0).normal(size=(6, 3, 100))
    X[1], X[4, :, 50:], X[5, 0] = 0, X[4, :, 50:51], 0
    np.savez("a.npz", X=X, y=list("abcdef"), sfreq=100)
    assert load_trials("a.npz").y.tolist() == list("acdf")
    assert "dropped 2 of 6 trials whose signal is frozen" in caplog.text


@pytest.mark.parametrize(
    ("options", "runs", "first_cue"),
    [
        ({}, [4, 8, 12], "left_hand"),
        ({"classes": ["hands", "feet"]}, [6, 10, 14], "hands"),
        ({"events": "T1=left,T2=right"}, [3, 4, 7, 8, 11, 12], None),
        ({"events": "T1=fists,T2=feet"}, [6, 10, 14], None),
    ],
)
def test_physionets_runs_of_another_task_are_left_out(real_data, options, runs, first_cue, caplog):
    folder = next(real_data.rglob("S002")).parent
    entries = [
        entry for entry in list_recordings([str(folder)], Request.of(**options)).entries if entry.subject == "S002"
    ]
    assert [int(entry.run) for entry in entries] == runs
    assert (entries[0].events or {}).get("T1") == first_cue
    assert "Leaving out" in caplog.text
