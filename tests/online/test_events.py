"""Commands as events: from `push`, from `listen`, and from the commands to a socket."""

import json
import re
import runpy
import socket
from itertools import groupby
from pathlib import Path
from signal import SIGINT, raise_signal
from unittest.mock import Mock

import numpy as np
import pytest

from bci_mtml import InputError, MultitaskDecoder, SignalWarning
from bci_mtml.cli.main import _parser, main
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.online import OnlineDecoder, listen
from bci_mtml.online.logs import StatusLog
from tests.fakes import START


@pytest.fixture
def receiver():
    """A target on loopback, and a function that gives what it has received."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)

        def received():
            try:
                return [json.loads(udp.recv(9999)), *received()]
            except BlockingIOError:
                return []

        yield f"udp://127.0.0.1:{udp.getsockname()[1]}", received


def commands(events):
    """(label, start, end) of each, after a check that every start is followed by its end."""
    events = [event for event in events if event[0] != "heartbeat"]
    assert [kind for kind, *_ in events] == ["start", "end"] * (len(events) // 2)
    assert [time for *_, time in events] == sorted(time for *_, time in events)
    pairs = list(zip(events[::2], events[1::2], strict=True))
    assert pairs and all(start[1] == end[1] for start, end in pairs)
    return [(start[1], start[2], end[2]) for start, end in pairs]


def of_python(events):
    return commands((event.kind, event.label, event.time) for event in events)


def of_json(events):
    return commands((event["kind"], event["label"], event["time"]) for event in events)


def test_each_stretch_of_one_label_is_one_command_and_a_fault_ends_it(personal, signal):
    signal[:, 2000:2010] = np.nan
    online = OnlineDecoder(personal)
    decisions = online.push(signal)
    online.end_command()
    stretches = [list(group) for _, group in groupby(decisions, lambda decision: decision.label)]
    ends = [stretch[0].time for stretch in stretches[1:]] + [decisions[-1].time]
    expected = [(first.label, first.time, end) for (first, *_), end in zip(stretches, ends, strict=True) if first.label]
    events = online.take_events()
    assert of_python(events) == expected and not online.take_events()
    assert "invalid" in {decision.status for decision in decisions}
    assert events[0].confidence == next(decision for decision in decisions if decision.label).probabilities.max()


def test_a_path_and_a_scale_give_the_same_decisions_and_raw_counts_a_warning(cohort, model_file, signal):
    counts = signal[:, :640] / 0.02235
    expected = OnlineDecoder(cohort).push(signal[:, :640])[-1]
    found = OnlineDecoder(Path(model_file), scale=0.02235).push(counts)[-1]
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-6)
    with pytest.warns(SignalWarning, match="raw counts, give `scale=`"):
        assert OnlineDecoder(model_file).push(counts)[-1].label is None


def test_the_public_cohort_is_fitted_for_the_given_channels(physionet, signal):
    online = OnlineDecoder("public", ch_names=["C3", "Cz", "C4", "AccX"], sfreq=128)
    assert (online.classes_, list(online.channel_states)) == (("left_hand", "right_hand"), ["C3", "Cz", "C4"])
    assert not online.push(signal[[4, 5, 6, 0], :640])[-1].fault


def test_listen_yields_the_events_of_push(personal, recording, signal, lab):
    lab.play(recording, 15)
    with listen(personal, source="amp") as events:
        found = of_python(events)
    online = OnlineDecoder(personal)
    online.push(signal[:, : 15 * 128])
    online.end_command()
    expected = of_python(online.take_events())
    assert [label for label, *_ in found] == [label for label, *_ in expected]
    np.testing.assert_allclose([start - lab.amplifier.started for _, start, _ in found], [at for _, at, _ in expected])
    assert not lab.amplifier.is_open


@pytest.mark.parametrize(("offset", "sleeps"), [(0, True), (5, False)])
def test_the_loop_sleeps_between_decisions_and_delays_none(offset, sleeps, personal, recording, lab, monkeypatch):
    """Unless the stamps run ahead, which do not tell when a sample will come."""
    amplifier = lab.play(recording, 3)
    amplifier.offset = offset
    monkeypatch.setattr(amplifier, "read", reading := Mock(wraps=amplifier.read))
    tick = lab.clock.sleep
    monkeypatch.setattr(lab.clock, "sleep", lambda seconds: setattr(lab.clock, "tick", seconds) or tick())
    delays = []
    monkeypatch.setattr(StatusLog, "on_decision", lambda _, one: delays.append(lab.clock.now() + offset - one.time))
    with listen(personal, source="amp") as events:
        list(events)
    assert len(delays) == 9 and max(delays) < 1 / 128 + 0.005
    assert reading.call_count < 100 if sleeps else reading.call_count >= 3 / 0.005


@pytest.mark.parametrize("ending", ["unplugged", "silent", "ctrl-c", "error", "caller"])
def test_whatever_happens_the_running_command_is_ended(ending, personal, recording, lab, receiver):
    amplifier = lab.play(recording, 30)
    target, received = receiver
    seen = []
    mishaps = {
        "unplugged": lambda: setattr(amplifier, "is_present", False),
        "silent": lambda: setattr(amplifier, "is_silent", True),
        "ctrl-c": lambda: raise_signal(SIGINT),
        "error": lambda: setattr(amplifier, "read", lambda: 1 / 0),
        "caller": lambda: None,
    }
    lab.clock.at(6, mishaps[ending])
    raised = None
    try:
        with listen(personal, source="amp", threshold=0, send=target, give_up=4) as events:  # always a command
            for event in events:
                seen.append(event)
                if ending == "caller":
                    raise KeyError
    except (KeyboardInterrupt, ZeroDivisionError, KeyError) as error:
        raised = type(error)
    assert raised is {"ctrl-c": KeyboardInterrupt, "error": ZeroDivisionError, "caller": KeyError}.get(ending)
    sent = of_json(received())
    if ending != "caller":
        assert [label for label, *_ in sent] == [label for label, *_ in of_python(seen)]
        assert sent[-1][2] - START == pytest.approx(7 if ending == "silent" else 6, abs=0.2)


def test_stream_sends_commands_and_a_heartbeat_with_the_running_one(model_file, recording, lab, receiver):
    target, received = receiver
    lab.play(recording, 10)
    assert main(["stream", model_file, "--source", "amp", "--send", target]) == 0
    events = received()
    running = None
    assert of_json(events) and {event["format"] for event in events} == {1}
    for event in events:
        assert event["kind"] != "heartbeat" or event["label"] == running
        running = None if event["kind"] == "end" else event["label"]
    # A receiver's queue may drop a heartbeat that a newer one overtakes, which it does at this pace.
    steps = np.diff([event["time"] for event in events if event["kind"] == "heartbeat"])
    assert steps.min() == 0.5


def test_live_takes_a_board_and_sends_too(model_file, recording, lab, receiver, tmp_path, monkeypatch):
    from bci_mtml.cli.live import open_page

    target, received = receiver
    asked = []
    amplifier = lab.play(recording, 30)
    monkeypatch.setattr(
        "bci_mtml.online.listening.BrainFlowSource", lambda *given: asked.append(given[:2]) or amplifier
    )
    words = [model_file, "--board", "cyton", "--board-option", "serial_port=COM3", "--threshold", "0"]
    with open_page(_parser("live").parse_args(["live", *words, "--send", target, "--out", str(tmp_path)])) as page:
        while lab.clock.now() < START + 5:
            page.poll()
            lab.clock.sleep()
    assert asked == [("cyton", {"serial_port": "COM3"})] and of_json(received())[-1][2] == START + 5


@pytest.mark.parametrize(
    "given", [{}, {"source": "amp", "board": "cyton"}, {"source": "amp", "board_options": {"a": 1}}]
)
def test_listen_needs_one_amplifier(given, cohort, lab):
    with pytest.raises(InputError, match="Give either"), listen(cohort, **given):
        pass


@pytest.mark.slow
def test_a_window_of_a_whole_trial_is_decided_and_scored_as_offline(recording):
    settings = {"sessions": ["1"], "preparation": Preparation(window=(0, 4.5), causal=True)}
    trials = load_trials("demo", subjects=["3"], **settings)
    model = MultitaskDecoder().fit(trials.select(trials.run != "3"))
    online = OnlineDecoder(model, memory_seconds=0)
    for onset in recording.annotations.onset[:5]:  # four seconds apart, so that they overlap
        online.cue(None, onset)
    decisions = online.push(recording.get_data(stop=23 * 128))
    assert (decisions[0].end, len(decisions)) == (576, 149)
    expected = model.predict_proba(trials.X[trials.run == "3"][:5])
    np.testing.assert_allclose([trial.probabilities for trial in online.take_trials()], expected, atol=1e-6)


def test_the_example_robot_drives_on_the_demo(model_file, recording, lab, monkeypatch, capsys):
    lab.play(recording, 40)
    monkeypatch.setattr("sys.argv", ["robot.py", model_file, "--source", "amp"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/robot.py"), run_name="__main__")
    moves = re.findall(r"After (\w+): at (\(.*\)) cm, facing (\d+)", capsys.readouterr().out)
    labels, places, headings = map(set, zip(*moves, strict=True))
    assert {"feet", "left_hand"} <= labels and len(places) > 1 and len(headings) > 1
