"""What needs no browser: the session behind a stand-in for the page, the folder, the models and the traces."""

import json
import time
from contextlib import closing

import numpy as np
import pytest

from bci_mtml import InputError
from bci_mtml.datasets.demo import ELECTRODES
from bci_mtml.live.day import Day
from bci_mtml.live.models import Models
from bci_mtml.live.person import SimulatedPerson
from bci_mtml.live.scalp import Traces
from bci_mtml.live.summary import Score

lsl = pytest.importorskip("mne_lsl.lsl")
pytest.importorskip("aiohttp")

from bci_mtml.live.rig import Options  # noqa: E402
from bci_mtml.live.session import Session  # noqa: E402

PLAN = {"classes": ["left_hand", "right_hand"], "trials": 1, "fixation": 0.3, "cue": 0.2, "imagery": 0.6, "pause": 0.5}


class Page:
    """It plays the amplifier too, whose clock is `offset` seconds ahead."""

    def __init__(self, name, session):
        info = lsl.StreamInfo(name, "EEG", len(ELECTRODES), 128, "float64", name)
        info.set_channel_names(list(ELECTRODES))
        self.session, self.outlet, self.person = session, lsl.StreamOutlet(info), SimulatedPerson(seed=0)
        self.state, self.offset, self.sent = {}, 0, round(lsl.local_clock() * 128)
        session.attach(self)
        self.say("screen", screen="cued")

    def send(self, kind, **content):
        self.state |= content if kind == "state" else {}

    def say(self, kind, **content):
        self.session.receive(self, {"type": kind, **content})

    def until(self, condition):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            if (due := round(lsl.local_clock() * 128)) > self.sent + 1:
                stamps, self.sent = np.arange(self.sent, due) / 128 + self.offset, due
                self.outlet.push_chunk(self.person.signal(len(stamps)).T.copy(), stamps)
            self.session.poll()
            if condition(self.state):
                return
            time.sleep(0.005)
        pytest.fail(f"timed out at {self.state}")


@pytest.fixture
def page(name, quick_model, tmp_path):
    models = Models(str(quick_model), tmp_path / "model.bci", demo=False)
    with closing(Session(models, Options(folder=tmp_path, name=f"{name}-out"), name, None, str)) as session:
        yield Page(name, session)


def test_no_run_starts_on_a_signal_with_another_clock(page):
    page.offset = 30
    page.until(lambda state: state["form"]["ready"])
    page.say("start", **PLAN)
    page.until(lambda state: state["problem"])
    assert "off LSL's clock" in page.state["problem"]
    assert page.state["run"] is None


@pytest.mark.slow
def test_a_first_run_forgets_the_fitting_of_the_cap_and_a_broken_trial_is_not_learned(page, tmp_path):
    page.until(lambda state: state["form"]["ready"])
    fitting = page.session._rig.decoder
    page.say("start", **PLAN)
    page.until(lambda state: state["run"] and state["run"]["phase"] == "cue")
    page.say("drawn", showing=page.state["run"]["showing"], time=lsl.local_clock())
    page.say("screen", screen="free")
    decoder, waited = page.session._rig.decoder, time.monotonic() + 1.5
    page.until(lambda _: time.monotonic() > waited)
    assert decoder is not fitting
    assert decoder.trial_counts == {"feet": 0, "left_hand": 0, "rest": 1, "right_hand": 0}
    assert "hand" not in next(tmp_path.rglob("*_events.tsv")).read_text()


def test_a_line_that_a_crash_cut_short_costs_no_other(tmp_path):
    with closing(Day(tmp_path, False, 0.1)) as day:
        day.add(Score("a", "a", ("a", "b")), 1.0)
        day.add(Score("b", "a", ("a", "b")), 2.0)
    with (tmp_path / "scores.jsonl").open("a") as file:
        file.write('{"format": 1, "da')
    with closing(Day(tmp_path, False, 0.1)) as day:
        assert day.earlier == {1: (1, 2)}
        day.add(Score("b", "b", ("a", "b")), 3.0)
    last = json.loads((tmp_path / "scores.jsonl").read_text().splitlines()[-1])
    assert last == {"format": 1, "day": 1, "time": 3.0, "cue": "b", "answer": "b", "classes": ["a", "b"]}


def test_a_folder_that_was_never_recorded_in_takes_either_kind_of_signal(tmp_path):
    Day(tmp_path, True, 0.1).close()
    with closing(Day(tmp_path, False, 0.1)) as day:
        day.recorder.connect(["C3", "C4"], 128)
        day.recorder.push(np.ones((2, 4)), np.arange(4) / 128)
    with pytest.raises(InputError, match="holds real signal"):
        Day(tmp_path, True, 0.1)


def test_the_default_model_is_the_public_cohort_for_the_streams_electrodes_with_rest(physionet, tmp_path):
    models = Models(None, tmp_path / "model.bci", demo=False, public_subjects=2)
    model = models.make(["C3", "Cz", "C4", "AccX", "Status"], models.chosen)
    assert models.offered == ("left_hand", "right_hand", "feet", "hands")
    assert (list(model.classes_), model.ch_names_) == (["left_hand", "rest", "right_hand"], ("C3", "Cz", "C4"))


def test_traces_keep_the_rhythm_and_lose_the_offset_in_chunks_of_any_size():
    traces, wave = Traces(["C3..", "Status", "EEG C4"], 500), 20 * np.sin(2 * np.pi * 10 * np.arange(5000) / 500)
    signal, drawn = np.array([wave + 1e4, wave, np.full(5000, np.nan)]), []
    for chunk in np.array_split(signal, 333, axis=1):
        traces.push(chunk)
        drawn.append(traces.take())
    drawn = np.concatenate(drawn, axis=1)
    assert drawn.shape == (2, 10 * traces.rate)
    np.testing.assert_allclose(np.sqrt((drawn[:, -500:] ** 2).mean(axis=1)), [20 / np.sqrt(2), 0], rtol=0.01)
    assert [(own["short"], own["place"]) for own in traces.channels] == [("C3", [-0.4, 0]), ("C4", [0.4, 0])]
