"""The command and its page in a real browser, over real LSL. The people are simulated."""

import re
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from signal import SIGINT

import numpy as np
import pandas as pd
import pytest

from bci_mtml import load
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.demo import ELECTRODES, simulate_recording
from bci_mtml.online.simulated import SimulatedSubject
from tests.live.stand_in import LONG_IMAGERY, lines

lsl, playwright = pytest.importorskip("mne_lsl.lsl"), pytest.importorskip("playwright.sync_api")
Player = pytest.importorskip("bci_mtml.online.lsl").Player
expect = playwright.expect
pytestmark = pytest.mark.slow

QUICK = {"fixation": 0.3, "cue": 0.2, "imagery": 0.6, "pause": 0.5}
# The command, with the order of its cues and its simulated person drawn from the seed 0.
SEEDED = """
import sys, numpy as np
from bci_mtml.cli.main import main
make = np.random.default_rng
np.random.default_rng = lambda seed=None: make(0 if seed is None else seed)
sys.exit(main())
"""


@pytest.fixture
def command(window, name):
    """Start the command, and open its page."""
    processes = []

    def start(*words):
        line = [sys.executable, "-c", SEEDED, "live", *map(str, words), "--no-browser", "--name", f"{name}-out"]
        processes.append(subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        page = window.new_page()
        page.goto(re.search(r"http://127\.0\.0\.1:\d+/", processes[-1].stdout.readline())[0])
        return page, processes[-1]

    yield start
    for process in processes:
        process.kill()
        assert "Traceback" not in process.communicate()[1]


@contextmanager
def amplifier(name, ch_names):
    """Of a person at rest, in volts."""
    info = lsl.StreamInfo(name, "EEG", len(ch_names), 128, "float64", f"{name}-id")
    info.set_channel_names(list(ch_names))
    stopped, person = threading.Event(), SimulatedSubject(seed=0)

    def send():
        outlet, started, sent = lsl.StreamOutlet(info), lsl.local_clock(), 0
        while not stopped.wait(0.02):
            if (due := int((lsl.local_clock() - started) * 128)) > sent + 1:
                samples = person.signal(due - sent)[: len(ch_names)].T * 1e-6
                outlet.push_chunk(samples.copy(), started + np.arange(sent, due) / 128)
                sent = due

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def start_run(page, trials, without=(), **seconds):
    page.get_by_role("button", name="Cued run").click()
    expect(page.locator("#start:visible")).to_be_enabled()  # a hidden one says nothing yet, and Enter would be lost
    for label in without:
        page.get_by_label(label, exact=True).uncheck()
    for key, value in (QUICK | {"trials": trials} | seconds).items():
        page.fill(f"[name={key}]", str(value))
    page.keyboard.press("Enter")


def phase(page, name):
    page.wait_for_function("name => run.dataset.phase === name && !run.hidden", arg=name)


def finish(page):
    """On a busy machine the page may draw a cue too late, which pauses the run."""
    while (
        page.wait_for_function("() => !summary.hidden ? 1 : reason.innerText.includes('draw') && 2").json_value() == 2
    ):
        page.keyboard.press("Space")
        expect(page.locator("#reason")).to_be_empty()


def stop(process):
    process.send_signal(SIGINT)
    assert process.wait(60) == 130


def listen(name):
    (info,) = lsl.resolve_streams(timeout=30, name=name)
    inlet = lsl.StreamInlet(info)
    inlet.open_stream(30)
    return inlet


def events(folder):
    table = pd.concat(pd.read_csv(path, sep="\t") for path in sorted(folder.rglob("*_events.tsv")))
    return table[table["trial_type"] != "boundary"]


def test_the_signal_follows_the_cues_that_the_page_draws(command, sure_model, folder):
    page, process = command(sure_model, "--demo", "--out", folder)
    start_run(page, 10, without=["Feet"], imagery=LONG_IMAGERY)
    page.set_default_timeout(180_000)
    finish(page)
    expect(page.locator("#headline")).to_have_text("You have control")
    stop(process)
    scores = lines(folder / "scores.jsonl")
    assert len(scores) == 20 and sum(entry["cue"] == entry["answer"] for entry in scores) >= 15


def test_a_run_survives_its_tab_and_a_kill(command, name, quick_model, folder):
    page, process = command(quick_model, "--demo", "--out", folder)
    expect(page.locator("#signal")).to_have_text("Good signal")
    markers = listen(f"{name}-out-cues")
    start_run(page, 2, without=["Feet"])
    phase(page, "cue")
    page.keyboard.press("Space")
    expect(page.locator("#instruction")).to_have_text("Paused")
    page.keyboard.press("Space")
    phase(page, "cue")
    page.reload()
    expect(page.locator("#reason")).to_contain_text("closed or reloaded")
    page.keyboard.press("Space")
    phase(page, "fixation")
    earlier, page = page, page.context.new_page()
    page.goto(earlier.url)
    expect(earlier.locator("#problem")).to_contain_text("another tab")
    earlier.close()
    page.get_by_role("button", name="Resume").click()
    finish(page)

    expect(page.locator("#headline")).to_have_text("Too few trials to tell")
    expect(page.locator("#advice")).to_contain_text("of 4 trials")
    page.get_by_text("Show the statistics").click()
    page.wait_for_function("() => maps.naturalWidth > 0 && spectra.naturalWidth > 0")
    scores, recorded = lines(folder / "scores.jsonl"), events(folder)
    pairs = Counter((entry["cue"], entry["answer"]) for entry in scores)
    hands = ("left_hand", "right_hand")
    assert page.locator("#confusion td").all_inner_texts() == [
        str(pairs[cue, entry]) for cue in hands for entry in hands
    ]
    cued = recorded[recorded["trial_type"] != "rest"]
    assert cued["trial_type"].tolist() == [entry["cue"] for entry in scores]
    assert Counter(cued["trial_type"]) == dict.fromkeys(hands, 2)
    texts, stamps = markers.pull_chunk()
    assert {(entry["cue"], entry["time"]) for entry in scores} <= {
        (text, at) for (text,), at in zip(texts, stamps, strict=True)
    }
    assert np.ptp(cued["onset"] - np.array([entry["time"] for entry in scores])) < 2 / 128

    process.kill()
    process.wait()
    first_day = load(folder / "model.bci")._model
    n_first = len(first_day.subjects[first_day.default_subject].labels)
    assert len(recorded) - 2 <= n_first <= len(recorded)  # a trial and its rest

    page, process = command(quick_model, "--demo", "--out", folder)
    expect(page.locator("#where")).to_contain_text("day 1")
    expect(page.locator("#hint")).to_contain_text("Going on with day 1, after 4 trials")
    start_run(page, 1, without=["Feet"])
    finish(page)
    expect(page.locator("#days")).to_contain_text(re.compile(r"Day 1, today.*\d+ of 6 right"))
    stop(process)
    both = load(folder / "model.bci")._model
    assert len(both.subjects[first_day.default_subject].labels) == n_first + len(events(folder)) - len(recorded)
    trials = load_trials(folder, preparation=load(quick_model).preparation_)
    assert set(trials.session) == {"01"}
    assert Counter(trials.y).items() >= dict.fromkeys(hands, 3).items()


def test_a_stream_is_chosen_on_the_page_and_its_loss_pauses_the_run(command, name, quick_model, tmp_path):
    source, channels = f"<b>{name} & co</b>", [*list(ELECTRODES)[:-1], "<i>x</i>"]
    page, process = command(quick_model, "--out", tmp_path)
    with amplifier(f"{name}-other", ["O1", "O2"]):
        page.get_by_role("button", name=f"{name}-other").click()
        expect(page.locator("#problem")).to_contain_text("has none of the channels")
    with amplifier(source, channels):
        page.get_by_role("button", name=source).click()
        expect(page.locator("#electrode-list")).to_contain_text("<i>x</i>: not used")
        expect(page.locator("body b, body i, .simulated:visible:not(header *)")).to_have_count(0)
        start_run(page, 1, without=["Feet"])
        phase(page, "imagery")
    expect(page.locator("#reason")).to_contain_text("signal was lost")
    page.keyboard.press("Space")
    expect(page.locator("#problem")).to_contain_text("no signal yet")
    with amplifier(source, channels):
        expect(page.locator("#signal")).to_have_text("Good signal")
        page.keyboard.press("Space")
        finish(page)
        stop(process)
    trials = load_trials(tmp_path, classes=["left_hand", "right_hand"], preparation=load(quick_model).preparation_)
    assert sorted(trials.y) == sorted(entry["cue"] for entry in lines(tmp_path / "scores.jsonl"))
    assert Counter(trials.y) == {"left_hand": 1, "right_hand": 1}
    assert 2 < trials.X.std() < 20
    assert {"lost", "rest"} <= {entry["status"] for entry in lines(tmp_path / "decisions.jsonl")}


def test_a_replays_own_markers_are_the_cues(command, name, quick_model, tmp_path):
    raw = simulate_recording(6).crop(0, 50)
    player = Player(raw, name, simulated=True)
    page, process = command(quick_model, "--source", name, "--out", tmp_path)
    page.get_by_role("button", name="Cued run").click()
    expect(page.locator("#markers-name")).to_contain_text(f"{name}-markers")
    player.wait_for_listener()
    player.play(speed=25, seconds=49)
    cues = [entry for entry in raw.annotations if entry["description"] != "tongue" and entry["onset"] < 48]
    expect(page.locator("#outcome")).to_contain_text(f"of {len(cues)} right")
    page.keyboard.press("s")
    expect(page.locator("#advice")).to_contain_text(f"of {len(cues)} trials")
    stop(process)
    assert events(tmp_path)["trial_type"].tolist() == [entry["description"] for entry in cues]
    np.testing.assert_allclose(events(tmp_path)["onset"], [entry["onset"] for entry in cues], atol=0.01)
