from unittest.mock import Mock

import numpy as np
import pytest

from bci_mtml.datasets import load_trials
from bci_mtml.datasets.events import TriggerLine
from bci_mtml.online.reader import SignalReader
from bci_mtml.online.source import Chunk, Clock, SignalInfo
from bci_mtml.utils.errors import InputError
from tests.datasets.eeg_files import (
    SMALL_ROWS,
    assert_bursts,
    pulses,
    small_raw,
    write_xdf,
)

CUES = 500.0 + np.arange(2, 15, 4)
TIMES = 500 + np.arange(18 * 128) / 128


def eeg(**changes):
    samples = small_raw().get_data().T * 1e6
    return {
        "name": "amp",
        "kind": "EEG",
        "rate": 128,
        "stamps": TIMES,
        "samples": samples,
        "labels": ["C3", "Cz", "C4"],
    } | changes


def markers(one=("1",), two=("2",), **changes):
    return {"name": "cues", "kind": "Markers", "rate": 0, "stamps": CUES, "samples": [one, two, two, one]} | changes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (markers(["go,1,0"], ["go,1,1"]), "go,1,0=a,go,1,1=b"),
        (markers(["1.000000"], ["2.000000"]), "1=a 2=b"),
        (markers([0, 1.0, 0], [0, 2.0, 0]), "1=a 2=b"),
        (markers([2.0, 1.0], [1.0, 2.0], labels=["block", "code"]), "code:1=a code:2=b"),
        (markers([-1.0, 0], [0, 1.0], kind="annotations", labels=["T1", "T2"]), "T1=a T2=b"),
        (markers(rate=128, stamps=TIMES, samples=pulses()[:, None]), "1=a 2=b"),
        (markers([1.0], [2.0], rate=100), "1=a 2=b"),
        (markers([1.0], [2.0], rate=0.25), "1=a 2=b"),
        (markers([0.0], [1.0], rate=1), "0=a 1=b"),
        (markers([1.0], [2.0], rate=250, kind="EEG"), "1=a 2=b"),
        (markers(rate=128, stamps=TIMES, samples=pulses(seconds=1 / 128)[:, None], kind="EEG"), "1=a 2=b"),
        (markers(rate=128, stamps=TIMES, samples=pulses()[:, None] - 8192000), "1=a 2=b"),
        (markers(rate=128, stamps=TIMES, samples=[[["", "l", "r"][int(code)]] for code in pulses()]), "l=a r=b"),
    ],
)
def test_markers_in_any_form_give_the_planted_trials(tmp_path, stream, events):
    motion = eeg(name="head", kind="Accelerometer")
    path = write_xdf(
        tmp_path / "a.xdf", motion, stream, eeg(), stream | {"name": "echo", "stamps": stream["stamps"] + 0.05}
    )
    trials = load_trials(path, events=events)
    assert trials.y.tolist() == list("abba") and trials.ch_names == ("C3", "Cz", "C4")
    assert_bursts(trials, SMALL_ROWS)


def test_a_dropout_within_a_held_code_is_no_new_cue(tmp_path):
    kept = (TIMES < 502.5) | (TIMES > 503.5)
    stream = markers(rate=128, stamps=TIMES[kept], samples=pulses(seconds=3)[kept, None])
    assert load_trials(write_xdf(tmp_path / "a.xdf", eeg(), stream)).y.tolist() == list("1221")


def test_late_packets_a_dropout_and_millivolts(tmp_path, caplog):
    stamps = np.maximum.accumulate(TIMES + 0.2 * (np.arange(len(TIMES)) % 250 == 0))
    kept = (TIMES < 507) | (TIMES >= 507.5)
    stream = eeg(stamps=stamps[kept], samples=eeg()["samples"][kept] / 1000, unit="mV")
    assert_bursts(load_trials(write_xdf(tmp_path / "a.xdf", stream, markers())), [0, 2, 0])
    assert "dropped 1 of 4 trials cut by a pause" in caplog.text


def test_one_of_several_eeg_streams_has_to_be_named(tmp_path):
    path = tmp_path / "bids/sub-P1/ses-S1/eeg/sub-P1_ses-S1_task-Default_run-001_eeg.xdf"
    write_xdf(path, eeg(), eeg(name="other", labels=["F3", "Fz", "F4"]), markers())
    with pytest.raises(InputError, match="2 streams of EEG.*'amp'.*'other'.*`eeg_stream=`"):
        load_trials(path)
    trials = load_trials(tmp_path / "bids", eeg_stream="other")
    assert (trials.ch_names[0], trials.subject[0]) == ("F3", "P1")


def test_what_is_wrong_with_a_file_is_named(tmp_path, caplog):
    path = tmp_path / "a.xdf"
    for streams, message in [
        ([markers()], "no streams of EEG"),
        ([eeg(stamps=TIMES % 510), markers()], "jump back after 10 s"),
        ([eeg(stamps=TIMES + 1.7e9), markers()], "no trials are left"),
    ]:
        with pytest.raises(InputError, match=message):
            load_trials(write_xdf(path, *streams))
    assert "not stamped with LSL's clock" in caplog.text
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="a.xdf is truncated"):
        load_trials(path)


def test_a_real_file_of_labrecorder(real_data):
    path = real_data / "formats/labrecorder.xdf"
    with pytest.raises(InputError, match=r'"switch,3,0,2" \(15x\)'):
        load_trials(path)
    trials = load_trials(path, events="switch,3,0,2=a,switch,3,1,2=b")
    assert trials.X.shape == (30, 16, 512) and 1 < trials.X.std() < 50


@pytest.mark.parametrize("n_chunks", [1, 24])
@pytest.mark.parametrize(("sent", "cues"), [([1, 1, 2] * 8, "112" * 8), ([0, 1, 1] * 8, "1" * 8)])
def test_each_sample_of_a_slow_stream_is_a_cue_unless_it_rests(sent, cues, n_chunks):
    line = TriggerLine(0.125, bool, "")
    chunks = np.split(np.array([sent, 8.0 * np.arange(24)]), n_chunks, axis=1)
    found = [marker for chunk in chunks for marker in line.read(*chunk, is_last=True)]
    assert "".join(marker.text for marker in found).replace("0", "") == cues


@pytest.mark.parametrize("idle", [2**20, 2**20 - 2**23])
def test_biosemis_pause_in_trig1_is_a_gap_in_a_file_and_live(tmp_path, idle):
    word = pulses() + idle + 2**16 * ((TIMES >= 507.5) & (TIMES < 508.5))
    stream = eeg(samples=np.c_[word, eeg()["samples"]], labels=["Trig1", "C3", "Cz", "C4"])
    assert load_trials(write_xdf(tmp_path / "a.xdf", stream)).y.tolist() == list("121")
    source = Mock()
    source.open.return_value = SignalInfo(sfreq=128, n_channels=4, ch_names=tuple(stream["labels"]))
    source.read.side_effect = [
        Chunk(samples=stream["samples"][part].T, times=TIMES[part]) for part in np.split(np.arange(len(TIMES)), 36)
    ]
    reader = SignalReader(source, Clock(), Mock(), None, None, 0.1)
    while not reader.connection.is_open:  # it opens on a thread
        reader.connection.connect()
    assert [part.times[0] for _ in range(36) for part in reader.read()[0] if part.after_gap] == [500, 507.5]
