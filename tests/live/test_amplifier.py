"""Choosing an amplifier, placing its electrodes and losing it, on the fake clock."""

import json

import numpy as np
import pytest

from bci_mtml import InputError, load
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.demo import ELECTRODES
from bci_mtml.online.simulated import SimulatedSubject
from tests.live.stand_in import HANDS, lines, n_trials

NAMES = list(ELECTRODES)


def on(browser, screen):
    return browser.until(lambda state: state["screen"] == screen)


def recorded_channels(folder):
    tables = sorted(folder.rglob("*_channels.tsv"))
    return [[row.split("\t")[0] for row in path.read_text().splitlines()[1:]] for path in tables]


def test_a_stream_that_cannot_serve_leads_back_to_the_choice(live, lab, quick_model):
    lab.amplifier.change(n_channels=2, ch_names=("O1", "O2"))
    with live(quick_model) as browser:
        browser.say("choose", source="amp")
        state = browser.until(lambda state: state["problem"])
    assert "has none of the channels" in state["problem"] and state["screen"] == "amplifiers"


def test_another_source_keeps_what_was_learned(live, quick_model, folder):
    with live(quick_model) as browser:
        browser.until(lambda state: state["streams"])
        browser.say("choose", source="amp")
        browser.run()
        browser.say("leave")
        on(browser, "amplifiers")
        browser.say("choose", source="amp")
        assert "of 4 trials" in browser.run()["advice"]
    assert n_trials(folder) == 8  # each trial has its rest


@pytest.mark.parametrize("ch_names", [None, tuple(f"Channel {number}" for number in range(1, 13))])
def test_unnamed_channels_are_placed_on_the_page_and_the_folder_remembers(ch_names, live, lab, quick_model, folder):
    lab.amplifier.change(ch_names=ch_names)
    placed = [*NAMES[:-1], "AUX12"]
    with live(quick_model, "--source", "amp") as browser:
        assert on(browser, "positions")["placing"]["best"] == NAMES
        assert not recorded_channels(folder)
        browser.say("place", positions=[*map(str.lower, NAMES[:-1]), ""])
        browser.run()
    with live(quick_model, "--source", "amp") as browser:
        assert [channel["name"] for channel in browser.look_at("check")["channels"]] == NAMES[:-1]
    assert recorded_channels(folder) == [placed, placed]
    assert load(folder / "model.bci").ch_names_ == tuple(NAMES[:-1])
    lab.amplifier.change(ch_names=tuple(NAMES[::-1]))
    with live(quick_model, "--source", "amp") as browser:  # other channels under the same name keep theirs
        assert [channel["name"] for channel in browser.look_at("check")["channels"]] == NAMES[::-1]


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        (["C3", "C33"], "Channel 2: C33 is no 10-05 position"),
        (["C3", "c3"], "same electrode"),
        (["O1", "O2"], "none of the channels"),
        ([], "none of the channels"),
    ],
)
def test_positions_that_cannot_serve_are_refused_and_not_kept(positions, message, live, lab, quick_model, folder):
    lab.amplifier.change(ch_names=None)
    with live(quick_model, "--source", "amp") as browser:
        on(browser, "positions")
        browser.say("place", positions=positions + [""] * (12 - len(positions)))
        assert message in browser.wait(1)["problem"] and browser.state["screen"] == "positions"
    assert not (folder / "positions.json").exists()


def test_a_boards_default_names_serve_with_a_warning_until_they_are_corrected(live, lab, quick_model):
    lab.amplifier.change(names_are_defaults=True)
    with live(quick_model, "--source", "amp") as browser:
        assert browser.look_at("check")["are_defaults"] and not browser.state["coverage"]
        browser.say("placing")
        assert on(browser, "positions")["placing"]["defaults"] == NAMES
        browser.say("place", positions=["C3", "CP3", *[""] * 10])
        state = browser.look_at("check")
    assert not state["are_defaults"] and "No electrode lies over the motor cortex on the right" in state["coverage"]


@pytest.mark.parametrize("text", ["{", json.dumps({"format": 2, "amplifiers": {}}), '{"format": 1, "amplifiers": [1]}'])
def test_a_damaged_file_of_positions_is_named_and_kept(text, live, quick_model, folder):
    folder.mkdir()
    (folder / "positions.json").write_text(text)
    with pytest.raises(InputError, match="positions.json is damaged"), live(quick_model):
        pass
    assert (folder / "positions.json").read_text() == text


def test_electrodes_that_do_not_come_back_are_shown_as_missing(live, lab, quick_model):
    person, kept = SimulatedSubject(seed=1), ~np.isin(NAMES, ["C4", "Pz"])
    with live(quick_model, "--source", "amp") as browser:
        browser.look_at("check")
        lab.amplifier.change(lambda n: person.signal(n)[kept], n_channels=10, ch_names=(*np.array(NAMES)[kept],))
        states = {channel["name"]: channel["state"] for channel in browser.wait(5)["channels"] if channel["place"]}
        assert states == dict.fromkeys(NAMES, "good") | {"C4": "missing", "Pz": "missing"}
        lab.amplifier.change(person.signal, n_channels=12, ch_names=tuple(NAMES))
        assert [channel["state"] for channel in browser.wait(5)["channels"]] == ["good"] * 12


def test_a_lost_stream_gets_advice_and_a_simulated_one_cannot_take_its_place(live, lab, quick_model, folder):
    with live(quick_model, "--source", "amp") as browser:
        browser.run()
        browser.start()
        lab.amplifier.is_present = False
        assert "Check that the amplifier is on" in browser.wait(2)["advice"]
        size = sum(path.stat().st_size for path in folder.rglob("*.eeg"))
        lab.amplifier.is_present = True
        lab.amplifier.change(simulated=True)
        browser.say("resume")
        assert "is now simulated" in browser.wait(8)["advice"] and browser.state["run"]["halted"]
    assert sum(path.stat().st_size for path in folder.rglob("*.eeg")) == size
    trials = load_trials(folder, classes=HANDS, preparation=load(quick_model).preparation_)
    assert len(trials) == len(lines(folder / "scores.jsonl")) == n_trials(folder) / 2 == 2
