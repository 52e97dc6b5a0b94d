"""Rest and held commands through `OnlineDecoder` and `stream`."""

import json

import numpy as np
import pytest

from bci_mtml import InputError, MultitaskDecoder
from bci_mtml.cli.main import main
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.online import OnlineDecoder, listen
from bci_mtml.online.commands import Streak
from bci_mtml.online.simulated import SimulatedSubject, simulated_trials
from bci_mtml.online.start_model import StoredModel

HANDS = ("left_hand", "right_hand")


def fitted(classes, window=(0.5, 2.5), causal=True):
    """On the simulated person's own trials."""
    trials = simulated_trials(6, classes, Preparation(window=window, causal=causal))
    return MultitaskDecoder(features="covariance").fit(trials)


@pytest.fixture(scope="module")
def with_rest():
    return fitted((*HANDS, "rest"))


@pytest.fixture(scope="module")
def hands_only():
    return fitted(HANDS)


def imagine(online, *stretches):
    """The decisions of each (class or None, seconds)."""
    person = SimulatedSubject(seed=0)
    found = []
    for person.imagining, seconds in stretches:
        found.append(online.push(person.signal(round(seconds * online.sfreq))))
    return found


def labels(decisions):
    return {decision.label for decision in decisions}


def test_after_sitting_still_a_command_is_held_for_ten_seconds_and_rest_is_left_alone(with_rest):
    online = OnlineDecoder(with_rest, rest_seconds=20, false_activations=0.5, step=0.25)
    sitting, held, after = imagine(online, (None, 20), ("right_hand", 10), (None, 8))
    assert {decision.status for decision in sitting} == {"rest"} and online.rested_seconds == 20
    assert labels(held[10:]) == {"right_hand"} and labels(after[8:]) == {None}
    assert [(event.kind, event.label) for event in online.take_events()] == [
        ("start", "right_hand"),
        ("end", "right_hand"),
    ]
    assert all(decision.evidence == dict.fromkeys(HANDS, 0) for decision in sitting)
    assert any(0 < decision.evidence["right_hand"] < 1 for decision in held) and held[-1].evidence["right_hand"] == 1


def test_a_model_with_no_class_for_rest_learns_it_from_sitting_still(hands_only):
    online = OnlineDecoder(hands_only, rest_seconds=20, step=0.25)
    _, resting, held = imagine(online, (None, 20), (None, 20), ("right_hand", 10))
    assert (online.rest, online.classes_, online.commands) == ("rest", HANDS, HANDS)
    assert np.mean([decision.status == "rest" for decision in resting]) > 0.8
    assert labels(held[8:]) - {None} == {"right_hand"}


def test_sitting_still_can_begin_at_any_time_and_be_cancelled(with_rest):
    online = OnlineDecoder(with_rest, rest="rest", step=0.5)
    imagine(online, (None, 8), ("right_hand", 4))
    assert online.command and online.rest_progress is None
    online.sit_still(10)
    assert not online.command and online.rest_progress == 0
    assert labels(imagine(online, ("right_hand", 5))[0]) == {None} and online.rest_progress == pytest.approx(0.5)
    online.sit_still(0)
    assert online.rest_progress is None and online.rested_seconds == 0


def test_a_restored_state_takes_the_place_of_sitting_still(with_rest):
    first, second = (OnlineDecoder(with_rest, rest_seconds=10, step=0.5) for _ in range(2))
    imagine(first, (None, 10))
    second.restore_rest({})
    assert second.rest_progress == 0
    second.restore_rest(json.loads(json.dumps(first.rest_state())))
    assert (second.rest_progress, second.rested_seconds, second.rest_state()) == (None, 10, first.rest_state())
    plain = OnlineDecoder(with_rest)
    assert plain.rest_state() == {}
    with pytest.raises(InputError, match="knows no rest"):
        plain.sit_still()


def test_the_centre_follows_a_held_command_only_briefly_unless_it_never_ends(hands_only, monkeypatch):
    online = OnlineDecoder(hands_only, subject="6", step=0.5)
    followed = []
    read = online._model.read

    def noting(window, follow=False):
        followed.extend([online.seconds] * follow)
        return read(window, follow)

    monkeypatch.setattr(online._model, "read", noting)
    assert labels(imagine(online, ("right_hand", 24))[0][:20]) == {"right_hand"}
    assert followed == [2, 4, 14, 16, 18, 20, 22, 24]


@pytest.mark.parametrize("subject", ["6", None])
def test_the_centre_does_not_absorb_a_command_that_is_held_for_ten_seconds(subject, with_rest, monkeypatch):
    def log_odds():
        """Of the command against rest, 6 and 12 s into the hold."""
        online = OnlineDecoder(with_rest, subject=subject, rest_seconds=20, step=1)
        person = SimulatedSubject(seed=0)
        online.push(person.signal(20 * 128))
        person.imagining = "right_hand"
        # The same two seconds over and over, so that only the centre can change the answer.
        decisions = online.push(np.tile(person.signal(2 * 128), 6))
        assert labels(decisions[1:10]) == {"right_hand"}
        _, rest, right = np.log([decision.window_probabilities for decision in decisions]).T
        return (right - rest)[[5, 11]]

    early, late = log_odds()
    assert late == pytest.approx(early, rel=0.01)
    monkeypatch.setattr(Streak, "is_held", False)
    early, late = log_odds()
    assert late < 0.95 * early


def test_a_model_of_whole_trials_decides_on_two_seconds_and_scores_trials_whole():
    model = fitted(HANDS, (0.5, 4.5), causal=False)
    short, whole = (OnlineDecoder(model, subject="6", step=0.5, window=window) for window in (None, 4))
    answers = []
    for online in (short, whole):
        online.cue(None, 8)
        answers.append(imagine(online, ("left_hand", 8), ("right_hand", 5))[1][3].probabilities[1])
    assert (short.window_samples, whole.window_samples) == (256, 512) and answers[0] > answers[1]
    # The centres differ only in when they were moved.
    np.testing.assert_allclose(short.take_trials()[0].probabilities, whole.take_trials()[0].probabilities, atol=0.05)


def test_rest_is_no_answer_to_a_commands_cue(with_rest):
    online = OnlineDecoder(with_rest, rest="rest", subject="6", step=1)
    for label, time in ((None, 2), ("left_hand", 2), ("rest", 2)):
        online.cue(label, time)
    imagine(online, (None, 5))
    assert [trial.predicted == "rest" for trial in online.take_trials()] == [True, False, True]


def test_stream_and_listen_begin_by_sitting_still(model_file, recording, lab, capsys):
    lab.play(recording, 20)
    options = ["--source", "amp", "--step", "0.5", "--rest-seconds", "10", "--duration", "18"]
    assert main(["stream", model_file, *options]) == 0
    output = capsys.readouterr()
    lines = list(map(json.loads, output.out.splitlines()))
    assert not any(any(line["evidence"].values()) for line in lines if line["end"] <= 1280)
    assert any(lines[-1]["evidence"].values()) and output.err.index("Sit still") < output.err.index("is over")
    lab.play(recording, 20)
    with listen(model_file, source="amp", step=0.5, rest_seconds=20, duration=18) as events:
        assert not list(events)


def test_rest_that_waited_for_the_model_sets_the_same_level(with_rest):
    prompt, late = (OnlineDecoder(with_rest, rest_seconds=10) for _ in range(2))
    signal = SimulatedSubject(seed=0).signal(10 * 128)
    decisions = prompt.push(signal)
    (newest,) = late.push(signal, newest_only=True)
    assert late.rested_seconds == 10 and late.rest_state() == prompt.rest_state()
    assert newest.skipped == len(decisions) - 1


def test_the_person_is_asked_to_sit_still_before_the_model_is_ready(model_file, recording, lab, monkeypatch, caplog):
    def slow_fit(self, names, classes):
        if names:
            lab.clock.hold()
        return self.stored

    asked = []
    monkeypatch.setattr(StoredModel, "fit", slow_fit)
    lab.play(recording, 14)
    lab.clock.at(2, lambda: asked.append("Sit still" in caplog.text))
    lab.clock.at(12, lab.clock.release)
    assert main(["stream", model_file, "--source", "amp", "--rest-seconds", "10"]) == 0
    assert asked == [True] and caplog.text.count("Sit still") == caplog.text.count("Sitting still is over") == 1


@pytest.mark.filterwarnings("ignore::bci_mtml.SignalWarning")
def test_a_real_person_is_answered_at_cues_and_left_alone_in_pauses(physionet):
    classes = {"T0": "rest", "T1": "left", "T2": "right"}
    preparation = Preparation(causal=True)
    runs = [load_trials(physionet / f"S007/S007R0{run}.edf", events=classes, preparation=preparation) for run in (4, 8)]
    raw = read_recording(physionet / "S007/S007R12.edf")
    model = MultitaskDecoder().fit(runs[0].joined(runs), subjects=["7"] * 60)
    decisions = OnlineDecoder(model, rest="rest", step=0.25).push(raw.get_data())
    hits = {"rest": [], "left": [], "right": []}
    for mark in raw.annotations:
        name = classes[mark["description"]]
        labels = [one.label for one in decisions if 2 <= one.time - mark["onset"] <= mark["duration"] and one.label]
        hits[name].append(labels[:1] == ([] if name == "rest" else [name]))
    assert np.mean(hits["rest"]) > 0.7 and np.mean(hits["left"] + hits["right"]) > 0.6
