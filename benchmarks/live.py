"""The delay from a sample's time stamp to the frame that shows its decision, and the error of the cues' stamps.

    python benchmarks/live.py        Needs the test extra, and Chromium on the PATH.

The person is simulated. The reference is the arrival of the same decisions on their LSL stream, in the same run.
The browser's times come from the wall clock, not from the page's own estimate of LSL's. A headless browser has no
monitor, so a real screen adds its own lag.
"""

import re
import shutil
import subprocess
import sys
import threading
import time
import uuid

import numpy as np
from playwright.sync_api import sync_playwright

from bci_mtml.online.defaults import STEP
from bci_mtml.online.lsl import lsl

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PLAN = {"trials": 3, "fixation": 1, "cue": 1, "imagery": 2, "pause": 1.5}
# A message posted from a frame's callback arrives once that frame has been rendered.
WATCH = """() => {
    window.frames_ = { decisions: [], cues: [] };
    const afterFrame = (note) => requestAnimationFrame(() => {
        const channel = new MessageChannel();
        channel.port1.onmessage = () => note((performance.timeOrigin + performance.now()) / 1000);
        channel.port2.postMessage(0);
    });
    const watch = (node, name, call) =>
        new MutationObserver(call).observe(node, { attributeFilter: [name], attributeOldValue: true });
    watch(feedback, "data-time", () => {
        const sample = Number(feedback.dataset.time);
        if (run.dataset.phase === "imagery") afterFrame((shown) => frames_.decisions.push([sample, shown]));
    });
    watch(run, "data-phase", ([{ oldValue }]) => {
        if (run.dataset.phase === "cue" && oldValue !== "cue") afterFrame((shown) => frames_.cues.push(shown));
    });
}"""


def listen(name: str):
    inlet = lsl.StreamInlet(lsl.resolve_streams(timeout=30, name=name)[0])
    inlet.open_stream(30)
    return inlet


def measure(address: str, name: str) -> None:
    clock, arrivals, stopped = lsl.local_clock, {}, threading.Event()

    def note_arrivals(inlet) -> None:
        while not stopped.is_set():
            if stamp := inlet.pull_sample(timeout=0.5)[1]:
                arrivals[stamp] = clock()

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS).new_page()
        page.goto(address)
        page.wait_for_selector("#signal.good")
        page.keyboard.press("2")
        cues = listen(f"{name}-cues")
        threading.Thread(target=note_arrivals, args=[listen(name)], daemon=True).start()
        for key, value in PLAN.items():
            page.fill(f"[name={key}]", str(value))
        page.evaluate(WATCH)
        page.click("#start")
        page.wait_for_selector("#summary", timeout=180_000)
        frames, wall_to_lsl = page.evaluate("frames_"), clock() - time.time()
    stopped.set()

    samples, shown = np.transpose(frames["decisions"])
    on_screen, on_lsl = shown + wall_to_lsl - samples, np.array([arrivals[stamp] - stamp for stamp in samples])
    stamps = [stamp for (text,), stamp in zip(*cues.pull_chunk(), strict=True) if text != "rest"]
    print(f"{len(samples)} decisions and {len(stamps)} cues; median and 95th percentile")
    for title, seconds in {
        "sample to LSL stream": on_lsl,
        "sample to screen": on_screen,
        "cue's stamp to its frame": np.abs(np.array(frames["cues"]) + wall_to_lsl - stamps),
    }.items():
        print(f"{title:26}", *(f"{1000 * value:6.1f} ms" for value in np.percentile(seconds, [50, 95])))
    median = np.median(on_screen)
    print(f"the screen takes {median / np.median(on_lsl):.1f} times as long as LSL, and {median / STEP:.2f} of a step")


def main() -> None:
    name = f"benchmark-{uuid.uuid4().hex[:8]}"
    command = [sys.executable, "-m", "bci_mtml", "live", "--demo", "--no-browser", "--name", name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            measure(re.search(r"http\S+", process.stdout.readline())[0], name)
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
