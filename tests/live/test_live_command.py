"""`bci-mtml live` on the fake clock, behind a stand-in for the browser."""

import asyncio
import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest

from bci_mtml import InputError, MultitaskDecoder, load
from bci_mtml.cli.main import main
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.demo import ELECTRODES
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.online.live.views import Traces
from bci_mtml.online.simulated import SimulatedCohort, simulated_trials
from bci_mtml.online.start_model import PublicCohort
from tests.live.stand_in import HANDS, LONG_IMAGERY, lines, n_trials


def scores(folder):
    return lines(folder / "scores.jsonl")


@pytest.mark.slow
def test_the_signal_follows_the_cues_in_time_and_the_folder_can_be_fitted(live, sure_model, tmp_path):
    with live(sure_model, "--demo") as browser:
        browser.run(trials=10, imagery=LONG_IMAGERY)
        assert "of 20 trials" in browser.state["summary"]["advice"]
    assert Counter(score["cue"] for score in scores(tmp_path / "ada")) == dict.fromkeys(HANDS, 10)
    assert sum(score["cue"] == score["answer"] for score in scores(tmp_path / "ada")) >= 15
    assert main(["fit", str(tmp_path / "ada"), "--out", str(tmp_path / "ada.bci")]) == 0


def test_no_run_starts_on_a_signal_with_another_clock(live, lab, quick_model):
    lab.amplifier.offset = 30
    with live(quick_model, "--source", "amp") as browser:
        browser.start()
        browser.until(lambda state: state["problem"])
    assert "off LSL's clock" in browser.state["problem"]
    assert browser.state["run"] is None


def test_a_first_run_forgets_the_fitting_of_the_cap_and_a_broken_trial_is_not_learned(live, quick_model, tmp_path):
    with live(quick_model, "--source", "amp") as browser:
        browser.start()
        fitting = browser.pipeline.decoder
        browser.until(lambda state: state["run"] and state["run"]["phase"] == "cue")
        browser.say("screen", screen="free")
        browser.wait(1.5)
    assert browser.pipeline.decoder is not fitting
    assert browser.pipeline.decoder.trial_counts == {"feet": 0, "left_hand": 0, "rest": 1, "right_hand": 0}
    assert "hand" not in next(tmp_path.rglob("*_events.tsv")).read_text()


def test_a_line_that_a_crash_cut_short_costs_no_other(live, quick_model, tmp_path):
    with live(quick_model, "--demo") as browser:
        browser.run()
    right = sum(score["cue"] == score["answer"] for score in scores(tmp_path / "ada"))
    with (path := tmp_path / "ada/scores.jsonl").open("a") as file:
        file.write('{"format": 1, "da')
    (tmp_path / "ada/sitting.json").unlink()  # so the next start is another day
    with live(quick_model, "--demo") as browser:
        browser.run()
        assert browser.state["summary"]["days"][0]["runs"] == [{"classes": HANDS, "right": right, "total": 2}]
    first_today = json.loads(path.read_text().splitlines()[-2])
    assert list(first_today) == ["format", "day", "time", "cue", "answer", "classes"]
    assert first_today.items() >= {"format": 1, "day": 2, "classes": HANDS}.items()


def test_the_folder_is_locked_while_the_amplifier_is_awaited(live, lab, quick_model, tmp_path, caplog, capsys):
    caplog.set_level("INFO", "bci_mtml")
    lab.amplifier.is_present = False
    with live(quick_model, "--source", "amp") as browser:
        browser.wait(2)
        with pytest.raises(InputError, match="Another program is recording"), live(quick_model, "--demo"):
            pass
        assert main(["stream", "public", "--source", "amp", "--calibrate", str(tmp_path / "ada/model.bci")]) == 2
        assert "Another program is recording" in capsys.readouterr().err
    assert "The recording is in" not in caplog.text


def test_what_the_command_line_gets_wrong_fails_there(lab, quick_model, tmp_path, capsys, monkeypatch):
    def error(*words):
        assert main(["live", *map(str, words), "--no-browser"]) == 2
        return capsys.readouterr().err

    pytest.importorskip("aiohttp")
    monkeypatch.setattr(lab.clock, "now", lambda: lab.clock.sleep() or lab.clock.time)
    assert "--out" in error(quick_model, "--source", "amp")
    assert "is a file" in error("--demo", "--out", quick_model)
    assert "--public-subjects is for" in error("--demo", "--public-subjects", 2)
    assert "Unknown class sleep" in error(quick_model, "--demo", "--rest", "sleep")
    assert "--board" in error(quick_model, "--board-option", "serial_port=COM3", "--out", tmp_path)
    shutil.copy(quick_model, tmp_path / "model.bci")
    lab.amplifier.change(n_channels=11, ch_names=tuple(ELECTRODES)[:-1])
    assert "lacks Pz, which the earlier days have" in error("--source", "amp", "--out", tmp_path)
    assert (tmp_path / "model.bci").read_bytes() == quick_model.read_bytes()


@pytest.mark.slow
def test_an_absent_stream_fails_on_the_command_line(name, quick_model, tmp_path, capsys):
    pytest.importorskip("mne_lsl")
    words = [quick_model, "--source", name, "--out", tmp_path, "--timeout", 0.1, "--no-browser"]
    assert main(["live", *map(str, words)]) == 2
    assert "No LSL stream named" in capsys.readouterr().err


def test_a_failed_fit_stops_the_run_and_the_old_model_goes_on(live, monkeypatch):
    def fail(*_):
        raise InputError("The cohort cannot be read.")

    monkeypatch.setattr("bci_mtml.online.simulated._COHORT", (1, 2))
    with live("--demo") as browser:
        browser.until(lambda state: state["form"]["ready"])
        monkeypatch.setattr(SimulatedCohort, "fit", fail)
        browser.start(imagery=3)
        browser.until(lambda state: state["problem"] and state["form"]["ready"])
        assert (browser.state["problem"], browser.state["run"]) == ("The cohort cannot be read.", None)
    with pytest.raises(InputError, match="cannot be read"), live("--demo") as browser:
        browser.wait(5)


@pytest.mark.slow
def test_a_window_of_a_whole_trial_gets_a_form_and_trials_that_fit_it_and_the_summary_has_its_bands(live, tmp_path):
    preparation = Preparation(window=(0, 4.5), causal=True)
    trials = Trials.joined([simulated_trials(number, [*HANDS, "rest"], preparation) for number in (1, 2)])
    MultitaskDecoder().fit(trials).save(tmp_path / "long.bci")
    with live(tmp_path / "long.bci", "--demo") as browser:
        browser.until(lambda state: state["form"]["ready"])
        browser.run(**{key: usual for key, (usual, *_) in browser.state["form"]["numbers"].items()} | {"trials": 2})
        spectra = asyncio.run(browser.page.picture("spectra.svg")).decode()
    assert set(re.findall(r">([^<>]+)</text>", spectra)) >= {*HANDS, "rest", "C3", "Cz", "C4", "bands"}
    assert browser.pipeline.decoder.trial_counts == {"left_hand": 2, "right_hand": 2, "rest": 4}
    assert len(scores(tmp_path / "ada")) == 4


def test_the_public_cohort_is_the_default_and_learns_a_source_that_ends_during_its_fit(
    live, lab, physionet, tmp_path, monkeypatch
):
    raw = read_recording(physionet / "S007/S007R04.edf").pick(["C3", "Cz", "C4", "Pz", "Oz"])
    lab.play(raw, 41).change(ch_names=("C3", "Cz", "C4", "AccX", "Status"))
    fit = PublicCohort.fit
    monkeypatch.setattr(PublicCohort, "fit", lambda *given: lab.clock.hold() or fit(*given))
    lab.clock.at(45, lab.clock.release)
    with live("--source", "amp", "--public-subjects", 2, "--events", "T1=left_hand,T2=right_hand") as browser:
        browser.wait(44)
        assert browser.state["signal"]["words"] == "Preparing the model"
        assert browser.state["form"]["offered"] == ["left_hand", "right_hand", "feet", "hands"]
        browser.until(lambda state: "lost" in state["signal"]["words"])
    model = load(tmp_path / "ada/model.bci")
    assert (list(model.classes_), model.ch_names_) == (["left_hand", "rest", "right_hand"], ("C3", "Cz", "C4"))
    assert len(load_trials(tmp_path / "ada")) == len(scores(tmp_path / "ada")) == n_trials(tmp_path / "ada") == 5


def test_traces_keep_the_rhythm_and_lose_the_offset_in_chunks_of_any_size():
    traces, wave = Traces(["C3..", "Status", "EEG C4"], 500), 20 * np.sin(2 * np.pi * 10 * np.arange(5000) / 500)
    signal, drawn = np.array([wave + 1e4, wave, np.full(5000, np.nan)]), []
    for chunk in np.array_split(signal, 333, axis=1):
        traces.push(chunk)
        drawn.append(traces.take())
    drawn = np.concatenate(drawn, axis=1)
    assert drawn.shape == (2, 10 * traces.rate)
    np.testing.assert_allclose(np.sqrt((drawn[:, -500:] ** 2).mean(axis=1)), [20 / np.sqrt(2), 0], rtol=0.01)
    assert [(channel["short"], channel["place"]) for channel in traces.channels] == [
        ("C3", [-0.4, 0]),
        ("C4", [0.4, 0]),
    ]
