"""The page in a real browser, in front of a command that runs fast on the fake clock. The people are simulated."""

import asyncio
import re
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np
import pytest

from bci_mtml import MultitaskDecoder
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.demo import ELECTRODES
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.online import listening as parts
from bci_mtml.online.simulated import SimulatedSubject
from tests.live.stand_in import HANDS, lines

expect = pytest.importorskip("playwright.sync_api").expect
serving = pytest.importorskip("bci_mtml.online.live.server").serving
pytestmark = pytest.mark.slow

DECIDE = """async ([label, seconds]) => {
    const { onDecision } = await import("./free.js"), status = label ? "ok" : "rest";
    for (let step = 0; step < 8 * seconds; step++) {
        window.decidedAt = (window.decidedAt ?? 0) + 1 / 8;
        onDecision({ time: decidedAt, label, status, evidence: [], probabilities: [] });
    }
}"""
INK = """() => {
    const { data, width, height } = traces.getContext("2d").getImageData(0, 0, traces.width || 1, traces.height || 1);
    const isDark = (x, y) => data[4 * (y * width + x) + 3] > 128 && data[4 * (y * width + x) + 2] < 100;
    const share = (from, to) => {
        const rows = Array.from({ length: height }, (_, y) => y), columns = Array.from({ length: width }, (_, x) => x);
        const some = columns.slice(from * width, to * width);
        return some.filter((x) => rows.some((y) => isDark(x, y))).length / some.length;
    };
    return { old: share(0.15, 0.3), new: share(0.97, 1) };
}"""


@pytest.fixture
def shown(window, lab):
    """Serve the stand-in's page to a tab. The clock stands still until that is there, and while `held` is set."""

    @contextmanager
    def show(stand_in, tab=None, port=0):
        address, stopped, page = Future(), threading.Event(), stand_in.page

        async def serve():
            async with serving(page, port) as url:
                address.set_result(url)
                while not stopped.is_set():
                    page.poll()
                    if page._tab not in (None, stand_in) and not show.held.is_set():
                        lab.clock.sleep()
                    await asyncio.sleep(0.012)

        (thread := threading.Thread(target=lambda: asyncio.run(serve()))).start()
        try:
            url = address.result(30)
            if not tab:
                (tab := window.new_page()).goto(url)
            yield tab
        finally:
            stopped.set()
            thread.join()

    show.held = threading.Event()
    return show


def test_the_demo_from_signal_check_to_free_control(live, shown, name, monkeypatch):
    lsl = pytest.importorskip("mne_lsl.lsl")
    monkeypatch.setattr(parts, "has_lsl", lambda: True)
    with live("--demo", "--name", name) as stand_in, shown(stand_in) as page:
        page.get_by_role("button", name="Signal check").click()
        expect(page.locator("#electrode-verdict")).to_have_text("All electrodes are good")
        expect(page.locator("header .simulated")).to_be_visible()
        page.wait_for_function("() => traces.getContext('2d').getImageData(0, 0, 999, 999).data.some(Boolean)")
        page.get_by_role("button", name="C3: good", exact=True).press("Enter")
        expect(page.locator("#electrode-list")).to_contain_text("C3: noisy")
        page.get_by_role("button", name="C3: noisy", exact=True).press("Enter")
        expect(page.locator("#electrode-verdict")).to_have_text("All electrodes are good")

        decisions = lsl.StreamInlet(lsl.resolve_streams(timeout=30, name=f"{name}-decisions")[0])
        decisions.open_stream(30)
        page.keyboard.press("3")
        expect(page.locator("#command")).to_have_text("At rest")
        for key, moved in (("ArrowLeft", "ball.cx.baseVal.value < -60"), ("ArrowDown", "ball.cy.baseVal.value > 60")):
            page.keyboard.down(key)
            page.wait_for_function(f"() => {moved}")
            page.keyboard.up(key)
        places = page.evaluate(
            """async () => {
                for (let seen = []; ; await new Promise(requestAnimationFrame)) {
                    seen = command.innerText === "At rest" ? [...seen, ball.outerHTML] : [];
                    if (seen.length === 30) return seen;
                }
            }"""
        )
        assert len(set(places)) == 1
        assert {("left_hand", "ok"), ("feet", "ok"), ("", "rest")} <= set(map(tuple, decisions.pull_chunk()[0]))

        page.keyboard.press("f")
        page.wait_for_function("() => document.fullscreenElement")
        expect(page.locator("#free .simulated")).to_be_visible()
        page.keyboard.press("f")

        page.get_by_role("button", name="Cued run").click()
        page.fill("[name=imagery]", "0.6")
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_contain_text("Imagine for longer")
        for label in ("Feet", "Tongue"):
            page.get_by_label(label, exact=True).uncheck()
        page.fill("[name=imagery]", "3")
        page.keyboard.press("Enter")
        expect(page.locator("#feedback.two-sided[data-time]")).to_be_attached()
        assert lsl.resolve_streams(timeout=30, name=name)[0].n_channels == 3  # a model for the chosen classes


def test_after_sitting_still_a_held_command_fills_its_bar_and_moves_the_ball(live, shown, lab):
    with live("--demo", "--rest-seconds", 8) as stand_in:
        stand_in.until(lambda state: state["screen"] == "still")  # the run breaks this off
        stand_in.run(trials=4, imagery=2.4, pause=2.5)
        with shown(stand_in) as page:
            page.get_by_role("button", name="Free control").click()
            expect(page.locator("#rest-note")).to_contain_text("If the ball moves while you rest, sit still.")
            shown.held.set()
            page.get_by_role("button", name="Sit still for 8 s").click()
            expect(page.locator("#still")).to_be_visible()
            lab.clock.at(lab.clock.now() - 1000 + 5, shown.held.set)
            shown.held.clear()
            page.wait_for_function("() => !still.hidden && stillness.value > 0")
            assert shown.held.wait(60)
            shown.held.clear()
            expect(page.locator("#rest-note")).to_contain_text("8 s of sitting still and 8 pauses")

            page.evaluate("""() => {
                const bar = document.querySelector("[data-class=right_hand]");
                window.widths = [];
                new MutationObserver(() => widths.push(parseFloat(bar.style.width))).observe(bar, { attributes: true });
            }""")
            page.keyboard.down("ArrowRight")
            page.wait_for_function("() => ball.cx.baseVal.value > 60 && command.innerText.includes('Right hand')")
            page.keyboard.up("ArrowRight")
            widths = page.evaluate("widths")
            assert max(widths) == 100 and any(20 < width < 100 for width in widths[: widths.index(100)])


def test_rings_are_reached_missed_or_steered_back_to_and_the_summary_counts_them(live, shown, folder):
    """The decisions are scripted, because a decoder's false commands would now and then reach a ring."""

    def decide(label, seconds):
        page.evaluate(DECIDE, [label, seconds])

    def advised():
        return re.search(r"Imagine: ([a-z ]+)", page.inner_text("#task"))[1].replace(" ", "_")

    shown.held.set()
    with live("--demo") as stand_in:
        stand_in.look_at("free")
        with shown(stand_in) as page:
            expect(page.locator("#play:visible")).to_be_enabled()
            decide(None, 1)
            page.get_by_role("button", name="Play with rings").click()
            decide(None, 3)
            decide(first := advised(), 2)
            expect(page.locator("#task")).to_have_text("Reached in 2.0 s. Now relax.")

            decide(None, 3)
            aside, back = ("feet", "tongue") if (second := advised()) in HANDS else HANDS
            decide(aside, 1)
            decide(second, 2.375)
            assert advised() == back
            decide(back, 0.625)

            decide(None, 3)
            third = advised()
            decide(None, 15)
            expect(page.locator("#reached")).to_have_text("Ring 4 of 8, 2 reached")
            page.keyboard.press("4")
            expect(page.locator("#rings")).to_contain_text("you reached 2 of 3 rings")
            expect(page.locator("#days")).to_contain_text("in 3.0 s")
    assert [(target["label"], target["hit"], target["seconds"]) for target in lines(folder / "targets.jsonl")] == [
        (first, True, 2),
        (second, True, 4),
        (third, False, 15),
    ]


def test_the_feedback_swings_towards_the_cued_hand(live, shown, lab, quick_model):
    person = SimulatedSubject(seed=0)
    lab.plug(person.signal, ELECTRODES, markers=[(8, "right_hand")])
    lab.clock.at(8, lambda: setattr(person, "imagining", "right_hand"))
    lab.clock.at(9.7, shown.held.set)
    with live(quick_model, "--source", "amp") as stand_in:
        stand_in.start(follow=True)
        with shown(stand_in) as page:
            expect(page.locator("#feedback.two-sided .bar.cued")).to_be_visible()
            expect(page.locator("#feedback .bar")).to_have_attribute("style", re.compile("left: 50%"))


def test_the_statistics_are_a_click_away_and_the_maps_can_be_read(live, shown, model_without_rest, monkeypatch):
    from bci_mtml.report import patterns

    drawn, topography = [], patterns.Topography
    monkeypatch.setattr(patterns, "Topography", lambda keys: drawn.extend(keys) or topography(keys))
    with live(model_without_rest, "--demo") as stand_in:
        stand_in.say("loosen", channel="CP4")
        stand_in.wait(3)
        stand_in.run(trials=2, classes=[*HANDS, "feet", "tongue"])
        with shown(stand_in) as page:
            expect(page.locator("#advice")).to_contain_text(re.compile(r"Your movement was recognised in \d of 8"))
            expect(page.locator("#days")).to_contain_text("Day 1, today")
            expect(page.locator("#confusion")).to_be_hidden()
            page.get_by_text("Show the statistics").click()
            page.wait_for_function("() => maps.naturalWidth > 0 && spectra.naturalWidth > 0")
            assert page.evaluate("(7 * 240 / 72) * maps.width / maps.naturalWidth") > 12  # the least letters, in pixels
            expect(page.locator("#maps-note")).to_have_text("Left out for a bad signal: CP4.")
            assert len(drawn) == 11 and "CP4" not in drawn
            spectra = page.request.get(f"{page.url}spectra.svg").text()
    assert set(re.findall(r">([^<>]+)</text>", spectra)) >= {*HANDS, "feet", "tongue", "C3", "C4"}


def test_no_screen_can_be_chosen_before_the_command_has_answered(live, shown, window, quick_model):
    window.route_web_socket("**/socket", lambda _: None)
    with live(quick_model, "--demo") as stand_in, shown(stand_in) as page:
        assert [button.is_enabled() for button in page.locator("nav button").all()] == [False] * 4


def test_keys_do_one_thing_once_and_a_new_command_starts_new_traces(live, shown, lab, quick_model):
    with live(quick_model, "--demo") as stand_in, shown(stand_in) as page:
        page.get_by_role("button", name="Signal check").click()
        page.focus("#scale:visible")
        page.keyboard.press("2")
        expect(page.locator("#start:visible")).to_be_enabled()
        assert page.input_value("#scale") == ""
        shown.held.set()  # or the run might be past its first trial
        page.evaluate("() => { plan.requestSubmit(); plan.requestSubmit(); }")
        expect(page.locator("#progress")).to_have_text("Trial 1 of 15")
        page.keyboard.press("Space")
        expect(page.locator("#instruction")).to_have_text("Paused")
        expect(page.locator("#problem")).to_be_hidden()
        shown.held.clear()
        page.keyboard.press("1")
        page.wait_for_function(f"() => ({INK})().old > 0.9")
    expect(page.locator("#problem")).to_contain_text("The command has stopped")
    with live(quick_model, "--demo") as stand_in:
        stand_in.look_at("check")
        lab.clock.at(lab.clock.now() - 1000 + 1, shown.held.set)
        with shown(stand_in, page, int(page.url.strip("/").rpartition(":")[2])):
            page.wait_for_function(f"() => !check.hidden && ({INK})().new > 0.9")
            assert page.evaluate(INK)["old"] == 0


def test_real_traces_keep_to_their_rows(live, shown, lab, physionet, tmp_path):
    raw = read_recording(path := physionet / "S001/S001R04.edf")
    MultitaskDecoder().fit(
        load_trials(path, events="T1=left_hand,T2=right_hand", channels=["C3", "C4"], whole_trial=False)
    ).save(tmp_path / "model")
    lab.play(raw, 20)
    lab.clock.at(10, shown.held.set)
    with live(tmp_path / "model", "--source", "amp") as stand_in:
        stand_in.say("screen", screen="check")
        with shown(stand_in) as page:
            page.wait_for_function(f"() => ({INK})().old > 0.9")
            scale = int(re.search(r"\d+", page.inner_text("#scale option >> nth=0"))[0])
    microvolts = 1e6 * raw.crop(0, 10).load_data().filter(1, 40).get_data()
    assert np.mean(np.abs(microvolts) > 50 / 2) > 0.3  # so they overlap at 50 µV
    assert np.mean(np.abs(microvolts) > scale / 2) < 0.05 and scale < 20 * np.median(microvolts.std(axis=1))


def test_a_board_is_picked_and_placed_on_the_head_and_there_is_a_way_back(
    live, shown, lab, quick_model, folder, monkeypatch
):
    pytest.importorskip("brainflow")
    asked, board = [], parts.BrainFlowSource
    monkeypatch.setattr(
        parts, "BrainFlowSource", lambda *given: asked.append(given[:2]) or board(*given) and lab.amplifier
    )
    lab.amplifier.change(names_are_defaults=True)
    with live(quick_model) as stand_in, shown(stand_in) as page:
        page.select_option("#board", "cyton")
        page.get_by_label("Its serial port").fill("COM3")
        page.get_by_label("Other options").fill("timeot=20")
        page.get_by_role("button", name="Connect").click()
        expect(page.locator("#problem")).to_contain_text("Did you mean timeout?")
        page.get_by_label("Other options").fill("")
        page.get_by_role("button", name="Connect").click()
        for position in ("C3", "Fp1", "Fp1: channel 2", "CP3"):  # pressed again, a place is freed
            page.get_by_role("button", name=position, exact=True).click()
        page.get_by_label("Channel 3", exact=True).fill("FC3")
        page.get_by_role("button", name="Done").click()
        expect(page.locator("#coverage")).to_contain_text("No electrode lies over the motor cortex on the right")
        assert page.locator("#head g").all_text_contents()[1].endswith("CP3")
        page.get_by_role("button", name="Place your electrodes").click()
        expect(page.get_by_label("Channel 2", exact=True)).to_have_value("CP3")
        page.get_by_role("button", name="Fill in the board's defaults").click()
        page.get_by_role("button", name="Done").click()
        expect(page.locator("#electrode-list")).to_contain_text("12 electrodes: good")
        expect(page.locator("#coverage")).to_be_hidden()
        lab.amplifier.change(
            lambda n: np.random.default_rng(0).normal(0, 5, (11, n)),
            n_channels=11,
            ch_names=(*ELECTRODES,)[:-1],
            names_are_defaults=False,
        )
        expect(page.locator("#electrode-list")).to_contain_text("Pz: missing")
        expect(page.locator("#head .bad[aria-label='Pz: missing']")).to_be_visible()
        page.get_by_role("button", name="Change amplifier").click()
        expect(page.get_by_role("heading", name="Choose your amplifier")).to_be_visible()
    assert asked[-1] == ("cyton", {"serial_port": "COM3"})
    assert '"cyton"' in (folder / "positions.json").read_text()
