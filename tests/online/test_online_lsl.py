"""What only real LSL can show. `conftest.py` keeps it on loopback."""

import json
import re
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from signal import SIGINT

import numpy as np
import pytest

from bci_mtml import InputError, load
from bci_mtml.online import OnlineDecoder
from bci_mtml.online import listening as parts
from bci_mtml.online.reader import MarkerCues
from bci_mtml.online.source import SourceAbsent

lsl = pytest.importorskip("mne_lsl.lsl")
pytestmark = pytest.mark.slow


class Latin(str):
    def encode(self, *_):
        return super().encode("latin-1")


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:8]}"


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


def amplifier(name, ch_names, unit="microvolts", kind="EEG", source_id=None):
    info = lsl.StreamInfo(name, kind, len(ch_names), 128, "float32", source_id or uuid.uuid4().hex)
    if unit:
        info.set_channel_names(list(ch_names))
        info.set_channel_units(unit)
    return lsl.StreamOutlet(info)


def marker_outlet(name):
    return lsl.StreamOutlet(lsl.StreamInfo(name, "Markers", 1, 0, "string", name))


def opening(*names):
    """Each stream's source, and the outcome of opening it. A search takes a second, so they run side by side."""
    sources = [parts.lsl_source(name, name.endswith("markers")) for name in names]
    with ThreadPoolExecutor(len(names)) as pool:
        return sources, [pool.submit(source.open) for source in sources]


def until(attempt, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_saves_the_live_calibration_and_decisions_are_published(model_file, tmp_path, name, start):
    new = tmp_path / "me.model"
    out = f"{name}-out"
    stream = start("stream", model_file, "--source", name, "--name", out, "--calibrate", new, "--timeout", 60)
    start("replay", "demo", "--name", name, "--speed", 12, "--loop", "--wait")
    lines = [json.loads(stream.stdout.readline())]
    with ThreadPoolExecutor(1) as pool:
        connected = pool.submit(opening, out, f"{out}-decisions")
        while not connected.done():
            lines.append(json.loads(stream.stdout.readline()))
    (numbers, words), (info, _) = connected.result()
    enough = max(lines[-1]["end"] + 5 * 128, 20 * 128)
    while lines[-1]["end"] < enough:
        lines.append(json.loads(stream.stdout.readline()))
    assert list(info.result().ch_names) == list(lines[0]["probabilities"]) and info.result().simulated
    published, said = until(numbers.read).samples, until(words.read).samples
    stream.send_signal(SIGINT)
    lines += map(json.loads, stream.stdout.read().splitlines())

    assert stream.wait(30) == 130 and f"Saved {new}" in stream.stderr.read()
    assert load(new).subjects_ == ["1", "2", "new"] and load(new).preparation_.causal
    assert published[:, -1].tolist() in [list(line["probabilities"].values()) for line in lines]
    assert set(map(tuple, said.T)) <= {(line["label"] or "", line["status"]) for line in lines} and said.size
    assert all(line["simulated"] and line["format"] == 1 for line in lines)


def test_a_marker_that_is_not_utf_8_is_read_and_costs_no_other(name):
    """This rests on mne-lsl's private buffers, and is what the upper bound on its version protects."""
    outlet = marker_outlet(name)
    now = lsl.local_clock()
    source = MarkerCues(["left", "Füße"], None)
    cues = []
    source.follow(parts.lsl_source(name, is_markers=True), parts.default_clock(), timeout=30)
    until(source.connect)
    for index, marker in enumerate(["left", Latin("Füße"), "Fu\u0308ße"]):
        outlet.push_sample([marker], now + index)
    until(lambda: cues.extend(source.take_cues(())) or len(cues) == 3)
    assert [(cue.label, round(cue.time - now)) for cue in cues] == [("left", 0), ("Füße", 1), ("Füße", 2)]


def test_one_read_takes_all_the_text_that_has_come(name):
    outlet = lsl.StreamOutlet(lsl.StreamInfo(f"{name}markers", "Markers", 1, 500, "string", name))
    (source,), _ = opening(f"{name}markers")
    outlet.push_chunk([[str(number)] for number in range(500)])
    reads = []
    while sum(map(len, reads)) < 500:
        time.sleep(0.05)
        reads.append(until(source.read).samples[0].tolist())
        assert len(reads) < 50
    assert sum(reads, []) == list(map(str, range(500)))


def test_cues_find_a_signal_that_is_stamped_with_unix_time(cohort, signal, name, caplog):
    # How far each stream's clock is from LSL's.
    unix = time.time() - lsl.local_clock()
    clocks = [(unix, 0), (0, unix), (unix - 86400, 0), (5000, 0)]
    outlets = [(amplifier(f"{name}{n}", cohort.ch_names_), marker_outlet(f"{name}{n}markers")) for n in range(4)]
    sources, _ = opening(*(f"{name}{n}{end}" for end in ("", "markers") for n in range(4)))
    counts = []
    for (eeg, markers), source, cues, (ours, theirs) in zip(outlets, sources, sources[4:], clocks, strict=False):
        start = lsl.local_clock() - 5
        decoder = OnlineDecoder(cohort, step=1)
        eeg.push_chunk(signal[:, :640].T.astype("float32", order="C"), start + ours + np.arange(640) / 128)
        markers.push_sample(["feet"], start + theirs + 1)
        decoder.cue("feet", until(cues.read).times[0])
        while decoder.n_samples < 640:
            chunk = until(source.read)
            decoder.push(chunk.samples, chunk.times)
        counts.append(decoder.trial_counts["feet"])
    assert counts == [1, 1, 1, 0]
    assert f"'{name}3' are 4995 s off LSL's clock" in caplog.text


def test_streams_are_told_apart_described_and_missed(name):
    outlets = [
        amplifier(name, ["C3", "C4"], unit="mV", source_id=name),
        amplifier(name, ["X", "Y", "Z"], kind="Accelerometer", source_id=name),
        amplifier(f"{name}-bare", ["C3", "C4"], unit=None),
        *(amplifier(f"{name}-twin", ["C3", "C4"], source_id="same") for _ in range(2)),
        amplifier(Latin(f"{name}-Gerät"), ["C3", "C4"]),
    ]
    with ThreadPoolExecutor(1) as pool:
        in_sight = pool.submit(parts.streams_in_sight)
        _, attempts = opening(*(name + end for end in ("", ":Accelerometer", "-bare", "-Gerät", "-twin", "-no")))
    eeg, motion, bare, latin = (attempt.result() for attempt in attempts[:4])
    assert (eeg.ch_names, eeg.scale, eeg.sfreq, eeg.simulated) == (("C3", "C4"), 1000, 128, False)
    assert (motion.n_channels, bare.ch_names, latin.n_channels) == (3, None, 2)
    with pytest.raises(InputError, match="2 LSL streams are named"):
        attempts[4].result()
    with pytest.raises(SourceAbsent, match=rf"No LSL stream named .*'{name}-bare' \(EEG\)"):
        attempts[5].result()
    assert {f"{name}:EEG", f"{name}:Accelerometer", f"{name}-Gerät"} <= {entry["id"] for entry in in_sight.result()}
    outlets.clear()


def test_a_stream_whose_program_dies_is_lost(name, start):
    """In another process: an outlet that is only deleted may leave its socket open, and then just falls silent."""
    player = start("replay", "demo", "--name", name, "--loop")
    until(lambda: any(entry["name"] == name for entry in parts.streams_in_sight()), 60)
    (source := parts.lsl_source(name)).open()
    until(source.read)
    player.kill()
    with pytest.raises(SourceAbsent, match="is lost"):
        until(lambda: source.read() and None)


def test_a_replay_shows_its_progress_on_a_terminal(recording, name, monkeypatch, capsys):
    from bci_mtml.online.lsl import Player

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Player(recording, name).play(speed=10, seconds=12)
    assert len(set(re.findall(r"Played (\d+) s of 12", capsys.readouterr().err))) > 1


def test_a_replay_loads_no_decoder(name, tmp_path, recording):
    recording.save(path := tmp_path / "run_eeg.fif")
    script = f"""
import sys
from bci_mtml.cli.main import main
assert main(["replay", {str(path)!r}, "--name", {name!r}, "--duration", "0.1"]) == 0
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
