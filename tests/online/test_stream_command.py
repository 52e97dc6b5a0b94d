"""`bci-mtml stream` from end to end, on the fake clock."""

import json
import shutil
import sys
import time
from signal import SIGINT, raise_signal

import numpy as np
import pytest

from bci_mtml import InputError, MultitaskDecoder, load
from bci_mtml.cli import signs_of_life
from bci_mtml.cli.main import main
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.online import OnlineDecoder
from bci_mtml.online.start_model import StoredModel

CAUSAL = Preparation(causal=True)


@pytest.fixture
def stream(lab, capsys):
    """Run the command on the lab's amplifier, and return its JSON lines and its messages."""

    def run(model, *words, code=0):
        capsys.readouterr()
        found = main(["stream", str(model), "--source", "amp", "--step", "0.5", *map(str, words)])
        output = capsys.readouterr()
        assert found == code, output.err
        return list(map(json.loads, output.out.splitlines())), output.err

    return run


def n_trials(path):
    model = load(path)._model
    return len(model.subjects[model.default_subject].labels)


def test_a_physionet_run_is_decoded_as_offline(physionet, tmp_path, lab, stream):
    settings = {"events": "T1=left_hand T2=right_hand", "preparation": CAUSAL}
    model = MultitaskDecoder().fit(load_trials(physionet / "S007/S007R04.edf", **settings))
    model.save(tmp_path / "model")
    run = physionet / "S007/S007R08.edf"
    out = tmp_path / "decisions.jsonl"
    lab.play(raw := read_recording(run), 70)
    stream(
        tmp_path / "model", "--out", out, *["--step", 0.1, "--smoothing", 0, "--memory-seconds", 0, "--duration", 60]
    )

    lines = {line["end"]: line for line in map(json.loads, out.read_text().splitlines())}
    marks = raw.annotations
    ends = [round((cue + 2.5) * 160) for cue in marks.onset[marks.description != "T0"] if cue < 57]
    streamed = [list(lines[end]["probabilities"].values()) for end in ends]
    offline = model.predict_proba(load_trials(run, **settings).X[: len(ends)])
    assert len(ends) == 7 and not lines[ends[0]]["simulated"]
    np.testing.assert_allclose(streamed, offline, atol=1e-6, rtol=0)
    assert max(lines) == 60 * 160


def test_the_public_cohort_learns_from_a_headset_without_its_labels(physionet, lab, stream):
    raw = read_recording(physionet / "S007/S007R04.edf").pick(["FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"])
    raw.load_data().resample(250).apply_function(lambda row: row * (raw.times < 30), picks="Pz")
    lab.play(raw, 60)
    options = "--public-subjects 2 --learn --rest rest --events T1=left_hand,T2=right_hand,T0=unlabelled"
    lines, messages = stream("public", *options.split(), "--false-activations", 8)
    assert set(lines[0]["probabilities"]) == {"left_hand", "right_hand", "rest"} and lines[0]["end"] == 500
    assert {(line["status"], line["label"] is None) for line in lines} == {("ok", False), ("rest", True)}
    assert (lines[-1]["format"], lines[-1]["channels"], lines[-1]["troubles"]) == (1, ["Pz"], {"Pz": "flat"})
    assert messages.count("The channel Pz is") == 1 and "of 7 right" in messages


def test_at_any_moment_the_model_and_the_recording_hold_the_trials_so_far(
    model_file, cohort, recording, unseen, tmp_path, lab, stream
):
    """The copy is what a kill would leave."""
    folder = tmp_path / "running"
    left = tmp_path / "left"
    lab.play(recording, 27)
    lab.clock.at(26, lambda: shutil.copytree(folder, left))
    stream(model_file, "--calibrate", folder / "me.model", "--record", folder / "me")
    expected = cohort.calibrate(unseen.X[:6], unseen.y[:6]).predict_proba(unseen.X)
    np.testing.assert_allclose(load(left / "me.model").predict_proba(unseen.X), expected, atol=1e-3)
    recorded = load_trials(left / "me", preparation=CAUSAL)
    assert list(recorded.y) == list(unseen.y[:6])
    np.testing.assert_allclose(recorded.X, unseen.X[:6], atol=1e-3)


def test_each_day_is_added_from_its_first_trial_on(model_file, recording, tmp_path, lab, stream):
    me = tmp_path / "me.model"
    counts = []
    (unfinished := tmp_path / ".me.model.0123abcd.part").touch()
    for model, seconds in ((model_file, 17), (model_file, 9), (me, 9), (me, 5.5)):
        lab.play(recording, seconds)
        if seconds == 5.5:  # before the end, which saves anyway
            lab.clock.at(5.5, lambda: counts.append(n_trials(me)))
        stream(model, "--calibrate", me)
        counts.append(n_trials(me))
    assert counts == [4, 6, 8, 9, 9] and not unfinished.exists()


def test_one_trial_makes_no_first_model_and_another_file_is_not_replaced(model_file, recording, tmp_path, lab, stream):
    lab.play(recording, 5.5)
    assert "was not written" in stream(model_file, "--calibrate", tmp_path / "me", code=2)[1]
    (tmp_path / "me").write_text("notes")
    stream(model_file, "--calibrate", tmp_path / "me", code=2)
    assert (tmp_path / "me").read_text() == "notes"


def test_a_failed_save_is_told_once_and_tried_again(model_file, recording, tmp_path, lab, stream):
    me = tmp_path / "me.model"
    counts = []
    lab.play(recording, 29)
    lab.clock.at(1, me.mkdir)
    lab.clock.at(19, me.rmdir)
    lab.clock.at(28, lambda: counts.append(n_trials(me)))
    lines, messages = stream(model_file, "--calibrate", me)
    assert messages.count("The model is not saved") == 1 and lines[-1]["end"] == 29 * 128
    assert counts == [6] and n_trials(me) == 7


@pytest.mark.parametrize("ending", ["source", "ctrl-c", "failure"])
def test_what_comes_while_the_model_is_fitted_is_recorded(
    ending, model_file, recording, unseen, tmp_path, lab, stream, monkeypatch
):
    def fit(self, *_):
        lab.clock.hold()
        if ending == "failure":
            raise InputError("The cohort cannot be read.")
        return self.stored

    monkeypatch.setattr(StoredModel, "fit", lambda self, names, classes: fit(self) if names else self.stored)
    lab.play(recording, 13)
    lab.clock.at(20, (lambda: raise_signal(SIGINT)) if ending == "ctrl-c" else lab.clock.release)
    code = {"source": 0, "ctrl-c": 130, "failure": 2}[ending]
    lines, messages = stream(model_file, "--record", tmp_path / "me", "--max-lag", 100, code=code)
    np.testing.assert_allclose(load_trials(tmp_path / "me", preparation=CAUSAL).X, unseen.X[:3], atol=1e-3)
    assert len(lines) == (23 if ending == "source" else 0)
    assert ("The cohort cannot be read" if ending == "failure" else "The recording is in") in messages


def test_a_duration_that_ends_during_the_fit_is_no_lost_stream(model_file, recording, lab, stream):
    lab.play(recording, 13)
    lab.fit_until(10)
    lines, messages = stream(model_file, "--duration", 5)
    assert lines and "lost" not in {line["status"] for line in lines} and "lost" not in messages


def test_a_backlog_is_skipped_and_a_lost_stream_is_matched_anew(personal, signal, tmp_path, lab, stream):
    personal.save(tmp_path / "me")
    settings = {"threshold": 0, "smoothing": 0, "memory_seconds": 0, "step": 0.5}
    names = personal.ch_names_
    clock = lab.clock
    expected = OnlineDecoder(personal, **settings).push(signal)
    amplifier = lab.plug(signal, names)
    clock.at(4, lambda: setattr(clock, "time", clock.time + 4))
    clock.at(10, lambda: amplifier.change(n_channels=len(names) - 6, ch_names=names[6:]))
    clock.at(13, lambda: amplifier.change(signal[::-1] / 1000, n_channels=len(names), ch_names=names[::-1], scale=1000))
    lines, messages = stream(tmp_path / "me", "--threshold", 0, "--smoothing", 0, "--memory-seconds", 0)
    (late,) = (line for line in lines if line["skipped"])
    (same,) = (decision for decision in expected if decision.end == late["end"])
    np.testing.assert_allclose(list(late["probabilities"].values()), same.probabilities, atol=1e-5)
    assert {line["label"] for line in lines if line["status"] == "lost"} == {None}
    end = round((lines[-1]["time"] - amplifier.started) * 128) + 1
    same = OnlineDecoder(personal, **settings).push(signal[:, end - 1280 : end])[-1]
    np.testing.assert_allclose(list(lines[-1]["probabilities"].values()), same.probabilities, atol=1e-5)
    for words in ("Fell behind, and skipped", "lacks the channels FC3", "is back", "The signal is good again"):
        assert words in messages


def test_a_simulated_stream_cannot_take_over_a_real_one(model_file, recording, tmp_path, lab, stream):
    amplifier = lab.play(recording, 30)
    lab.clock.at(13.5, lambda: amplifier.change(simulated=True))
    options = "--calibrate", tmp_path / "me.model", "--record", tmp_path / "me", "--give-up", 10
    assert "is now simulated" in stream(model_file, *options)[1]
    assert len(load_trials(tmp_path / "me")) == n_trials(tmp_path / "me.model") == 3


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"sfreq": 50}, "is sampled at 50 Hz, so the band must end"),
        ({"ch_names": None}, "--stream-channels"),
        ({"is_text": True}, "carries text"),
        ({}, "is not there. It was sought for 3 s; --timeout"),
    ],
)
def test_unfit_streams_are_named_before_decoding(info, message, model_file, recording, lab, stream):
    lab.play(recording, 5).change(**info)
    lab.amplifier.is_present = bool(info)
    lines, messages = stream(model_file, "--timeout", 3, code=2)
    assert message in messages and not lines


@pytest.mark.parametrize("is_decoding", [False, True])
def test_signs_of_life_show_until_decoding_starts(is_decoding, model_file, recording, lab, stream, monkeypatch):
    monkeypatch.setattr(signs_of_life, "_PATIENCE_SECONDS", 0.02)
    lab.play(recording, 5)
    lab.amplifier.is_present = is_decoding
    lab.clock.at(2.5, lambda: (print("<", file=sys.stderr), time.sleep(0.5), print(">", file=sys.stderr)))
    with signs_of_life.showing_life():
        messages = stream(model_file, "--timeout", 3, code=0 if is_decoding else 2)[1]
    assert ("<\n>" in messages) == is_decoding and ("<\n." in messages) != is_decoding


def test_raw_counts_get_a_message_about_units_and_scale_mends_them(model_file, recording, signal, lab, stream):
    lab.plug(counts := signal[:, :1280] / 0.02235, recording.ch_names)
    lines, messages = stream(model_file)
    assert "give --scale the microvolts in one unit: 0.02235" in messages and lines[-1]["status"] == "artefact"
    lab.plug(counts, recording.ch_names)
    lines, messages = stream(model_file, "--scale", 0.02235)
    assert "--scale" not in messages and {line["status"] for line in lines} <= {"ok", "unsure"}


def test_a_montage_that_misses_the_motor_cortex_gets_a_warning(model_file, recording, lab, stream):
    for names, is_warned in ((["C3", "Cz", "C4"], False), (["C3", "C5", "Pz"], True)):
        lab.play(recording.copy().pick(names), 3)
        assert ("No electrode lies over the motor cortex on the right" in stream(model_file)[1]) == is_warned


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--events T1=rest", "the class rest"),
        ("--calibrate .", "is a folder"),
        ("--out MODEL", "is a model's file"),
        ("--board-option serial_port=COM3", "needs --board"),
        ("--send ftp://x", "Cannot send to"),
        ("--record MODEL", "Give --record a folder"),
        ("--rest rest", "Unknown class rest"),
        ("--false-activations 1", "--false-activations needs --rest"),
        ("--events T1=unlabelled", "the class unlabelled"),
        ("--name amp", "another --name"),
    ],
)
def test_bad_options_are_refused_before_searching(model_file, options, message, lab, capsys):
    words = [model_file if word == "MODEL" else word for word in options.split()]
    lab.plug(None, []).is_present = False
    assert main(["stream", model_file, "--source", "amp", *words]) == 2
    assert message in capsys.readouterr().err
