import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import softmax

from bci_mtml import MultitaskDecoder
from bci_mtml.data.preparation import Preparation
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.online import OnlineDecoder
from bci_mtml.online.decoding.commands import RestGate, Selector

REST, LEFT, RIGHT, EITHER = [0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.05, 0.05, 0.9], [0.04, 0.45, 0.51]


def said(windows, accepted=2.5, step=0.125, threshold=0, gate=None):
    """A letter a window: a dot at rest, a question mark if unsure, or the command."""
    selector = Selector(0, gate or RestGate(0, accepted, 2))
    answers = [selector(np.array(own), step, threshold)[1:] for own in windows]
    return "".join({"rest": ".", "unsure": "?"}.get(status) or " LR"[best] for best, status in answers)


def restless(count, bias=0.0):
    """Probabilities that wander as slowly as those of overlapping windows."""
    scores = lfilter(np.ones(16) / 4, 1, np.random.default_rng(0).normal(size=(count, 3)), axis=0)
    return softmax(scores - [bias - 1, 0, 0], axis=1)


def test_a_command_starts_after_the_dwell_lasts_and_ends_at_once():
    assert said([REST] * 20 + [LEFT] * 400 + [REST] * 5) == "." * 25 + "L" * 395 + "." * 5
    assert said([REST] * 20 + [LEFT] * 5 + [REST] * 5) == "." * 30
    assert said([REST, LEFT, LEFT, LEFT, REST], step=0.5) == "...L."


def test_a_running_command_gives_way_only_to_a_clear_one():
    assert said([LEFT] * 7 + [EITHER] * 3 + [RIGHT] * 2) == ".....LLLLLRR"
    assert said([EITHER] * 7 + [RIGHT], threshold=0.6) == ".....??R"


def test_accepting_fewer_false_activations_gives_fewer():
    counts = [len(said(restless(5000), accepted).replace(".", " ").split()) for accepted in (0.5, 2.5, 10)]
    assert counts[0] < counts[1] / 1.5 < counts[2] / 1.5**2


def test_a_bolder_model_fires_no_more_often():
    windows = restless(4000)
    bolder = softmax(1.6 * np.log(windows), axis=1)
    usual, bold = (len(said(own).replace(".", " ").split()) for own in (windows, bolder))
    assert bold == pytest.approx(usual, rel=0.25)


def test_cued_rest_reins_in_a_model_that_fires_too_often_and_loosens_none():
    def active(bias, n_cued):
        gate, windows = RestGate(0, 2.5, 2), restless(4000, bias)
        for window in windows[: 20 * n_cued : 20]:
            gate.note_rest(window)
        return np.mean([letter != "." for letter in said(windows[2000:], gate=gate)])

    assert active(2, 100) < active(2, 0) / 4
    assert active(-1, 100) <= active(-1, 0)


@pytest.mark.slow
def test_rest_is_no_label_and_no_fault_and_its_cues_reach_the_gate(personal, recording, unseen):
    def decisions(as_rest):
        online = OnlineDecoder(personal, rest="tongue", step=0.5)
        online._model.learn = lambda *_: True  # the model stays as it is, so only the gate can differ
        for onset, label in zip(recording.annotations.onset, unseen.y, strict=True):
            online.cue("tongue" if as_rest else label, onset)
        return online.push(recording.get_data()), online.take_trials()

    (usual, trials), (wary, _) = decisions(False), decisions(True)
    assert {own.label for own in usual} == {None, "feet", "left_hand", "right_hand"}
    assert all((own.status == "rest") == (own.label is None) and not own.fault for own in usual)
    assert all(trial.predicted != "tongue" for trial in trials if trial.label != "tongue")
    assert sum(own.status == "ok" for own in wary) < 0.7 * sum(own.status == "ok" for own in usual)


@pytest.mark.filterwarnings("ignore::bci_mtml.SignalWarning")
def test_a_real_person_is_answered_at_cues_and_left_alone_in_pauses(physionet):
    classes, preparation = {"T0": "rest", "T1": "left", "T2": "right"}, Preparation(causal=True)
    runs = [load_trials(physionet / f"S007/S007R0{run}.edf", events=classes, preparation=preparation) for run in (4, 8)]
    raw = read_recording(physionet / "S007/S007R12.edf")
    model = MultitaskDecoder().fit(runs[0].joined(runs), subjects=["7"] * 60)
    decisions = OnlineDecoder(model, rest="rest", step=0.25).push(raw.get_data())
    hits = {"rest": [], "left": [], "right": []}
    for mark in raw.annotations:
        name = classes[mark["description"]]
        labels = [own.label for own in decisions if 2 <= own.time - mark["onset"] <= mark["duration"] and own.label]
        hits[name].append(labels[:1] == ([] if name == "rest" else [name]))
    assert np.mean(hits["rest"]) > 0.7 and np.mean(hits["left"] + hits["right"]) > 0.6
