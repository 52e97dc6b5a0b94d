"""Over real LSL, which `conftest.py` keeps on loopback."""

import json
import logging
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from signal import SIGINT

import numpy as np
import pytest

from bci_mtml import InputError, MultitaskDecoder, load
from bci_mtml.cli.main import main
from bci_mtml.data.preparation import Preparation
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.events import parse_events
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.online import OnlineDecoder
from bci_mtml.online.inlets import Inlet
from bci_mtml.online.journal import Journal
from bci_mtml.online.sources.lsl import CueSource, SignalSource

lsl = pytest.importorskip("mne_lsl.lsl")
pytestmark = pytest.mark.slow


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def model_file(cohort, tmp_path):
    cohort.save(tmp_path / "cohort.model")
    return str(tmp_path / "cohort.model")


@pytest.fixture
def start():
    """Run the command in a process of its own."""
    processes = []

    def run(*words):
        command = [sys.executable, "-m", "bci_mtml", *map(str, words)]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


def amplifier(name, ch_names, sfreq=128, unit="microvolts", labelled=True):
    info = lsl.StreamInfo(name, "EEG", len(ch_names), sfreq, "float32", uuid.uuid4().hex)
    if labelled:
        info.set_channel_names(list(ch_names))
        info.set_channel_units(unit)
    return lsl.StreamOutlet(info)


def until(attempt, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def test_a_physionet_run_is_decoded_as_offline(physionet, tmp_path, name, start):
    settings = {"events": "T1=left_hand T2=right_hand", "preparation": Preparation(causal=True)}
    model = MultitaskDecoder().fit(load_trials(physionet / "S007/S007R04.edf", **settings))
    model.save(tmp_path / "model")
    run, out = physionet / "S007/S007R08.edf", tmp_path / "decisions.jsonl"
    replay = start("replay", run, "--name", name, "--speed", 30, "--wait")
    options = "--step 0.1 --smoothing 0 --memory 0 --max-lag 100 --give-up 5 --duration 60 --timeout 60"
    words = ["--source", name, "--name", f"{name}-out", "--out", str(out), *options.split()]
    assert main(["stream", str(tmp_path / "model"), *words]) == 0
    assert replay.wait(30) == 0

    lines = {line["end"]: line for line in map(json.loads, out.read_text().splitlines())}
    marks = read_recording(run).annotations
    ends = [round((cue + 2.5) * 160) for cue in marks.onset[marks.description != "T0"] if cue < 57]
    streamed = [list(lines[end]["probabilities"].values()) for end in ends]
    offline = model.predict_proba(load_trials(run, **settings).X[: len(ends)])
    assert len(ends) == 7 and not lines[ends[0]]["simulated"]
    np.testing.assert_allclose(streamed, offline, atol=1e-6, rtol=0)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_saves_the_live_calibration_and_decisions_are_published(model_file, tmp_path, name, start):
    new, out = tmp_path / "me.model", f"{name}-out"
    stream = start("stream", model_file, "--source", name, "--name", out, "--calibrate", new, "--timeout", 60)
    start("replay", "demo", "--name", name, "--speed", 12, "--loop", "--wait")
    numbers, words = Inlet(out), Inlet(f"{out}-decisions")
    with ThreadPoolExecutor(1) as pool:
        connected, lines = pool.submit(until, lambda: all_open(numbers, words)), []
        while not connected.done() or not lines:
            lines.append(json.loads(stream.stdout.readline()))
        connected.result()
    enough = lines[-1]["end"] + 20 * 128
    while lines[-1]["end"] < enough:
        lines.append(json.loads(stream.stdout.readline()))
    assert numbers.connection.ch_names == list(lines[0]["probabilities"]) and numbers.connection.simulated
    (published, _), (said, _) = numbers.pull(), words.pull()
    stream.send_signal(SIGINT)
    lines += map(json.loads, stream.stdout.read().splitlines())

    assert stream.wait(30) == 130 and f"Saved {new}" in stream.stderr.read()
    assert load(new).subjects_ == ["1", "2", "new"] and load(new).preparation_.causal
    assert published[:, -1].tolist() in [list(line["probabilities"].values()) for line in lines]
    assert set(map(tuple, said.T)) <= {(line["label"] or "", line["status"]) for line in lines} and said.size
    assert all(line["simulated"] and line["format"] == 1 for line in lines)


def test_a_killed_stream_leaves_its_model_and_its_recording(
    model_file, cohort, recording, unseen, tmp_path, name, start
):
    new, folder, now = tmp_path / "me.model", tmp_path / "me", lsl.local_clock()
    outlets = eeg, markers = amplifier(name, cohort.ch_names_, unit="volts"), marker_outlet(f"{name}-markers")
    options = ["--calibrate", new, "--record", folder, "--timeout", 60, "--out", tmp_path / "lines"]
    stream = start("stream", model_file, "--source", name, "--name", f"{name}-out", *options)
    until(lambda: all(outlet.has_consumers for outlet in outlets), 60)
    onsets = recording.annotations.onset[:6]
    for onset, label in zip(onsets, unseen.y, strict=False):
        markers.push_sample([label], now + onset)
    time.sleep(0.2)
    volts = recording.get_data(stop=round((onsets[-1] + 3) * 128))
    eeg.push_chunk(volts.T.astype("float32", order="C"), now + np.arange(volts.shape[1]) / 128)
    expected = cohort.calibrate(unseen.X[:6], unseen.y[:6]).predict_proba(unseen.X)
    until(lambda: new.exists() and np.allclose(load(new).predict_proba(unseen.X), expected, atol=1e-3))
    assert stream.poll() is None
    stream.kill()
    stream.wait()

    recorded = load_trials(folder, preparation=Preparation(causal=True))
    assert list(recorded.y) == list(unseen.y[:6])
    np.testing.assert_allclose(recorded.X, unseen.X[:6], atol=1e-3)


def test_the_public_cohort_learns_from_a_headset_without_its_labels(physionet, tmp_path, name, start, capsys):
    raw = read_recording(physionet / "S007/S007R04.edf").pick(["FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"])
    raw.load_data().resample(250).apply_function(lambda row: row * (raw.times < 30), picks="Pz")
    raw.save(tmp_path / "headset_raw.fif")
    capsys.readouterr()
    start("replay", tmp_path / "headset_raw.fif", "--name", name, "--speed", 20, "--wait", "--duration", 60)
    options = "--public-subjects 2 --learn --rest rest --events T1=left_hand,T2=right_hand,T0=unlabelled"
    options += " --step 0.5 --max-lag 100 --give-up 5 --duration 60 --timeout 60"
    assert main(["stream", "public", "--source", name, "--name", f"{name}-out", *options.split()]) == 0

    output = capsys.readouterr()
    lines = list(map(json.loads, output.out.splitlines()))
    assert set(lines[0]["probabilities"]) == {"left_hand", "right_hand", "rest"} and lines[0]["end"] == 500
    assert {(line["status"], line["label"] is None) for line in lines} == {("ok", False), ("rest", True)}
    assert (lines[-1]["format"], lines[-1]["channels"], lines[-1]["troubles"]) == (1, ["Pz"], {"Pz": "flat"})
    assert output.err.count("The channel Pz is") == 1 and "of 7 right" in output.err


def all_open(*inlets):
    for inlet in inlets:
        inlet.connect()
    return all(inlet.connection for inlet in inlets)


def test_a_backlog_is_skipped_and_a_lost_stream_is_matched_anew(personal, signal, name, caplog, monkeypatch):
    monkeypatch.setattr("bci_mtml.online.inlets._SEARCH_SECONDS", 0.7)
    caplog.set_level(logging.INFO, "bci_mtml")
    settings, names = {"threshold": 0, "smoothing": 0, "memory": 0}, personal.ch_names_
    expected = OnlineDecoder(personal, **settings).push(signal)[-1].probabilities
    source, journal = SignalSource(name, OnlineDecoder(personal, **settings)), Journal()

    def decode_until(wanted):
        def attempt():
            decisions = source.poll()
            for decision in decisions:
                journal.note(decision)
            return next(filter(wanted, decisions), None)

        return until(attempt)

    outlet = amplifier(name, names)
    until(source.connect)
    outlet.push_chunk(signal.T)
    time.sleep(0.2)
    np.testing.assert_allclose(decode_until(lambda own: own.end == 3840).probabilities, expected, atol=1e-5)
    assert "Fell behind, and skipped" in caplog.text

    del outlet
    assert decode_until(lambda own: own.status == "lost").label is None
    outlet = amplifier(name, names[6:])
    decode_until(lambda _: "lacks the channels FC3" in caplog.text)
    del outlet
    outlet = amplifier(name, names[::-1], unit="mV")
    decode_until(lambda _: "is back" in caplog.text)
    outlet.push_chunk(signal[::-1].T / 1000)
    np.testing.assert_allclose(decode_until(lambda own: own.end == 7680).probabilities, expected, atol=1e-5)
    assert "The signal is good again" in caplog.text


def test_a_trigger_channel_gives_one_cue_for_each_step(name):
    outlet = lsl.StreamOutlet(lsl.StreamInfo(name, "Markers", 1, 100, "float32", name))
    source, cues = CueSource(name, ["left", "right"], {"1": "left", "2": "right"}), []
    until(source.connect)
    outlet.push_chunk(np.array([[0, 1, 1, 1, 0, 7, 2, 2]], "float32").T, 50 + np.arange(8.0))
    until(lambda: cues.extend(source.poll()) or len(cues) >= 2)
    assert [(label, round(when)) for label, when in cues] == [("left", 51), ("right", 56)]


MARKER_FORMS = {
    # The stream's type, rate and channel names; the samples for left and right; and the events.
    "decimals": ("Markers", 0, None, [["1.000000000000000"], ["2.000000000000000"]], "1=left 2=right"),
    "second": ("Markers", 0, None, [[0, 1, 0], [0, 2, 0]], "1=left 2=right"),
    "sampled": ("Markers", 100, None, [[0, 1, 0], [0, 2, 0]], "1=left 2=right"),
    "text": ("Markers", 0, None, [["7", "left", ""], ["8", "right", ""]], None),
    "chosen": ("Markers", 0, ["trial", "code"], [[2, 1], [1, 2]], "code:1=left code:2=right"),
    "one-hot": ("annotations", 0, ["0", "1", "2"], [[0, 2, 0], [0, 0, -1]], "1=left 2=right"),
    "named": ("Markers", 0, ["right", "left"], [[0, 1], [1, 0]], None),
    "trigger": ("EEG", 100, ["C3", "Trigger"], [[2, 1], [1, 2]], "1=left 2=right"),
}


def marker_outlet(name, kind="Markers", rate=0, names=None, first=("",)):
    info = lsl.StreamInfo(name, kind, len(first), rate, "string" if isinstance(first[0], str) else "float64", name)
    if names:
        info.set_channel_names(names)
    return lsl.StreamOutlet(info)


def connected(*sources):
    until(lambda: sum(source.connect() for source in sources) == len(sources))
    return sources


def cues_of(source, count):
    cues = []
    until(lambda: cues.extend(source.poll()) or len(cues) >= count)
    return cues


def test_markers_in_any_form_are_cues(name, caplog):
    outlets, sources, now = [], [], lsl.local_clock()
    forms = MARKER_FORMS | {"unclear": ("Markers", 0, None, [[1, 2], [1, 0], [0, 2]], "1=left 2=right")}
    for form, (kind, rate, names, samples, events) in forms.items():
        outlets.append(marker_outlet(f"{name}-{form}", kind, rate, names, samples[0]))
        sources.append(CueSource(f"{name}-{form}", ["left", "right"], events and parse_events(events)))
    for outlet, source, (*_, samples, _) in zip(outlets, connected(*sources), forms.values(), strict=True):
        for index, sample in enumerate(samples, 2 - len(samples)):
            outlet.push_sample(sample if isinstance(sample[0], str) else np.array(sample, float), now + index)
        assert [(label, round(when - now)) for label, when in cues_of(source, 2)] == [("left", 0), ("right", 1)]
    assert "Ignoring 1:1 and 2:2, cues of different classes at once" in caplog.text


def test_a_marker_that_is_not_utf_8_is_read_and_costs_no_other(name):
    class Latin(str):
        def encode(self, *_):
            return super().encode("latin-1")

    outlet, now = marker_outlet(name), lsl.local_clock()
    (source,) = connected(CueSource(name, ["left", "Füße"], None))
    for index, marker in enumerate(["left", Latin("Füße"), "Fu\u0308ße"]):
        outlet.push_sample([marker], now + index)
    assert [(label, round(when - now)) for label, when in cues_of(source, 3)] == [("left", 0), ("Füße", 1), ("Füße", 2)]


def test_cues_find_a_signal_that_is_stamped_with_unix_time(cohort, signal, name, caplog):
    # How far each stream's clock is from LSL's.
    unix = time.time() - lsl.local_clock()
    clocks = [(unix, 0), (0, unix), (unix - 86400, 0), (5000, 0)]
    decoders = [OnlineDecoder(cohort, step=1) for _ in clocks]
    outlets = [(amplifier(f"{name}{n}", cohort.ch_names_), marker_outlet(f"{name}{n}m")) for n in range(4)]
    sources = [
        (SignalSource(f"{name}{n}", decoders[n]), CueSource(f"{name}{n}m", cohort.classes_, None)) for n in range(4)
    ]
    connected(*(source for pair in sources for source in pair))
    for (eeg, markers), (source, cues), decoder, (ours, theirs) in zip(outlets, sources, decoders, clocks, strict=True):
        start = lsl.local_clock() - 5
        eeg.push_chunk(signal[:, :640].T.astype("float32", order="C"), start + ours + np.arange(640) / 128)
        markers.push_sample(["feet"], start + theirs + 1)
        decoder.cue(*cues_of(cues, 1)[0])
        until(lambda: source.poll() and decoder.n_samples == 640)  # noqa: B023
    assert [decoder.trial_counts["feet"] for decoder in decoders] == [1, 1, 1, 0]
    assert f"'{name}3' are 4995 s off LSL's clock" in caplog.text


def test_unfit_streams_are_named_before_decoding(cohort, model_file, name, capsys):
    names = cohort.ch_names_
    outlets = [
        amplifier(f"{name}-slow", names, sfreq=50),
        amplifier(f"{name}-bare", names, labelled=False),
        *(amplifier(f"{name}-twin", names) for _ in range(2)),
    ]
    cases = {
        "slow": "is sampled at 50 Hz, so the band must end",
        "bare": "--stream-channels",
        "twin": "2 LSL streams are named",
    }
    with ThreadPoolExecutor(3) as pool:
        sources = [SignalSource(f"{name}-{case}", OnlineDecoder(cohort)) for case in cases]
        attempts = [pool.submit(until, source.connect) for source in sources]
        assert main(["stream", model_file, "--source", name, "--timeout", "0.1"]) == 2
    for attempt, message in zip(attempts, cases.values(), strict=True):
        with pytest.raises(InputError, match=message):
            attempt.result()
    output = capsys.readouterr()
    assert f"'{name}-slow' (EEG)" in output.err and not output.out
    del outlets


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--events T1=rest", "the class rest"),
        ("--calibrate .", "is a folder"),
        ("--out MODEL", "is a model's file"),
        ("--calibrate MODEL", "overwrite an input"),
        ("--record MODEL", "Give --record a folder"),
        ("--rest rest", "Unknown class rest"),
        ("--false-activations 1", "--false-activations needs --rest"),
        ("--events T1=unlabelled", "the class unlabelled"),
        ("--name amp", "another --name"),
    ],
)
def test_bad_options_are_refused_before_searching(model_file, options, message, capsys):
    words = [model_file if word == "MODEL" else word for word in options.split()]
    assert main(["stream", model_file, "--source", "amp", *words]) == 2
    assert message in capsys.readouterr().err
