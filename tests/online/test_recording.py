import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import mne
import mne_bids
import numpy as np
import pytest

from bci_mtml.cli.main import main
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.demo import simulate_recording
from bci_mtml.online.recorder import Recorder
from bci_mtml.online.source import Cue, Signal, SignalInfo
from bci_mtml.utils.errors import InputError

START = 5000.0  # LSL's clock counts from the machine's start


@contextmanager
def recording_in(folder, simulated=False):
    with closing(Recorder(folder)) as recorder:
        recorder.on_connect(SignalInfo(sfreq=128, n_channels=0, ch_names=(), simulated=simulated))
        yield recorder


def record(recorder, raw, seconds=None, lost=(0, 0), chunk=37):
    """Push `raw` with each cue ahead of its signal. The samples between the `lost` seconds never arrive."""
    data = raw.get_data(stop=seconds and seconds * 128) * 1e6
    sfreq = raw.info["sfreq"]
    times = np.arange(data.shape[1]) / sfreq
    arrives = (times < lost[0]) | (times >= lost[1])
    data, times = data[:, arrives], START + times[arrives]
    for mark in raw.annotations:
        recorder.on_cue(Cue(mark["description"], START + mark["onset"], mark["duration"]))
    for first in range(0, len(times), chunk):
        part = slice(first, first + chunk)
        recorder.on_signal(Signal(tuple(raw.ch_names), sfreq, data[:, part], times[part], False))
    recorder.end_run()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_trials_come_back_as_runs_and_days_of_one_person(tmp_path):
    folder = tmp_path / "Anna B."
    for day in (1, 2):
        before = contents(folder)
        with recording_in(folder) as recorder:
            assert recorder.session == day
            for run in (1, 2, 3):
                record(recorder, simulate_recording(1, day, run), chunk=1000)
        assert before.items() <= contents(folder).items()
    ours, theirs = load_trials(folder, whole_trial=False), load_trials("demo", subjects=1)
    np.testing.assert_allclose(ours.X, theirs.X, atol=1e-4)
    assert ours.y.tolist() == theirs.y.tolist() and set(ours.subject) == {"AnnaB"}
    assert list(map(int, ours.session)) == list(map(int, theirs.session))
    assert list(map(int, ours.run)) == list(map(int, theirs.run))
    assert main(["fit", str(folder), "--out", str(tmp_path / "anna.bci")]) == 0
    assert main(["evaluate", str(folder), "--methods", "mdm", "--out", str(tmp_path / "scores")]) == 0


@pytest.mark.filterwarnings("ignore")
def test_mne_and_mne_bids_read_it(tmp_path, recording):
    recording = recording.copy().rename_channels({"Pz": "P,z 100%", "C5": "Électrode"})
    with recording_in(tmp_path / "me") as recorder:
        record(recorder, recording, seconds=20)
    (header,) = tmp_path.rglob("*.vhdr")
    alone, in_bids = mne.io.read_raw(header), mne_bids.read_raw_bids(mne_bids.get_bids_path_from_fname(header))
    assert alone.ch_names == recording.ch_names and alone.info["sfreq"] == 128
    np.testing.assert_allclose(alone.get_data(), recording.get_data(stop=20 * 128), atol=1e-11)
    for raw, prefix in ((alone, "Comment/"), (in_bids, "")):
        assert list(raw.annotations.description[-5:]) == [
            prefix + name for name in recording.annotations.description[:5]
        ]
        np.testing.assert_allclose(raw.annotations.onset[-5:], recording.annotations.onset[:5])


def test_a_gap_costs_only_the_trials_that_it_touches(tmp_path, recording, caplog):
    with recording_in(tmp_path) as recorder:
        record(recorder, recording, seconds=41, lost=(11, 15))  # cues come at 2, 6, 10, 14, ... s
    assert "is not recorded" in caplog.text
    trials = load_trials(tmp_path, whole_trial=False)
    whole = load_trials("demo", subjects=3, sessions=1)
    kept = 96 + np.array([0, 1, 4, 5, 6, 7, 8, 9])
    assert trials.y.tolist() == whole.y[kept].tolist()
    np.testing.assert_allclose(trials.X[:-1], whole.X[kept[:-1]], atol=0.01)


def test_missing_samples_are_held_and_marked(tmp_path, recording):
    broken = recording.copy()
    broken[4, 7 * 128 : 7 * 128 + 50] = np.nan
    with recording_in(tmp_path) as recorder:
        record(recorder, broken, seconds=21)
    assert len(load_trials(tmp_path)) == 5
    assert len(load_trials(tmp_path, drop_artefacts=True)) == 4


def test_a_run_without_cues_and_another_cap_do_no_harm(tmp_path, recording, signal):
    with recording_in(tmp_path) as recorder:
        recorder.on_signal(Signal((*recording.ch_names[:-1], "Trigger"), 128, signal[:, :1], np.zeros(1), True))
        record(recorder, recording, seconds=21)
    assert len(list(tmp_path.rglob("*.vhdr"))) == 2
    assert len(load_trials(tmp_path)) == 5


def test_it_is_readable_before_every_write(tmp_path, recording, monkeypatch):
    """Whatever a kill can leave behind is the state between two writes, or a torn block of samples."""
    from bci_mtml.online import recorder as module

    with recording_in(tmp_path) as recorder:
        record(recorder, recording, seconds=9)
    counts = []
    append = module._append

    def read_and_append(file, content):
        torn = len(content) // 2 + 1 if file.name.endswith(".eeg") else 0
        file.write(content[:torn])
        counts.append(len(load_trials(tmp_path, cache=False)))
        append(file, content[torn:])

    monkeypatch.setattr(module, "_append", read_and_append)
    with recording_in(tmp_path) as recorder:
        record(recorder, simulate_recording(3, 2, 1), seconds=9, chunk=200)
    assert counts == sorted(counts) and (counts[0], counts[-1]) == (2, 3)


KILLED = """
import sys, numpy as np
from pathlib import Path
from bci_mtml.online.recorder import Recorder
from bci_mtml.online.source import Cue, Signal, SignalInfo
recorder, rng, names = Recorder(Path(sys.argv[1])), np.random.default_rng(0), ("C3", "Cz", "C4")
recorder.on_connect(SignalInfo(sfreq=128, n_channels=3, ch_names=names))
for trial in range(10_000):
    recorder.on_cue(Cue("ab"[trial % 2], 4 * trial + 1))
    for second in range(4 * trial, 4 * trial + 4):
        recorder.on_signal(Signal(names, 128, rng.normal(0, 10, (3, 128)), second + np.arange(128) / 128, False))
    print(trial, flush=True)
"""


def test_a_kill_loses_no_finished_trial_and_frees_the_folder(tmp_path):
    with subprocess.Popen([sys.executable, "-c", KILLED, tmp_path], stdout=subprocess.PIPE) as process:
        finished = [process.stdout.readline() for _ in range(10)]
        with pytest.raises(InputError, match="Another program is recording"):
            Recorder(tmp_path)
        time.sleep(0.01)
        process.kill()
        finished += process.stdout.readlines()
    assert len(load_trials(tmp_path)) - len(finished) in (0, 1)
    with recording_in(tmp_path) as recorder:
        assert recorder.session == 2


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
def test_a_full_disk_names_the_file_and_leaves_whole_samples(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_001, 100_001))"
    ended = subprocess.run([sys.executable, "-c", limit + KILLED, tmp_path], capture_output=True, text=True)
    assert "Cannot be written" in ended.stderr and "run-01_eeg.eeg" in ended.stderr
    assert next(tmp_path.rglob("*.eeg")).stat().st_size % 12 == 0
    assert len(load_trials(tmp_path)) == len(ended.stdout.split())


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"Name": "Someone's study"}, "did not record"),
        ([], "did not record"),
        ({"RecordingFormat": 2, "Simulated": False}, "format 2"),
        ({"RecordingFormat": 1, "Simulated": True}, "holds simulated signal, and this is real"),
    ],
)
def test_folders_that_hold_something_else_are_refused(tmp_path, description, message):
    (path := tmp_path / "dataset_description.json").write_text(json.dumps(description))
    (tmp_path / "sub-a").mkdir()
    with pytest.raises(InputError, match=message), recording_in(tmp_path):
        pass
    assert json.loads(path.read_text()) == description
    with pytest.raises(InputError, match="is a file"):
        Recorder(path)


def test_a_damaged_description_is_called_damaged_and_kept(tmp_path):
    with recording_in(tmp_path):
        path = tmp_path / "dataset_description.json"
    path.write_bytes(half := path.read_bytes()[:40])
    with pytest.raises(InputError, match="dataset_description.json is damaged"), recording_in(tmp_path):
        pass
    assert path.read_bytes() == half


def test_a_folder_that_was_never_recorded_in_takes_either_kind_of_signal(tmp_path, recording):
    with recording_in(tmp_path, simulated=True):
        pass
    with recording_in(tmp_path) as recorder:
        record(recorder, recording, seconds=1)
    with pytest.raises(InputError, match="holds real signal"), recording_in(tmp_path, simulated=True):
        pass
