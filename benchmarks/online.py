"""The figures of docs/online.md: python benchmarks/online.py FOLDER {quality,cost,memory}

FOLDER is MNE's data folder, or any other above the PhysioNet files S001R04.edf to S008R12.edf.
"""

import argparse
import csv
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import mne
import numpy as np
import psutil
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from bci_mtml import MultitaskDecoder
from bci_mtml.core.types import Array
from bci_mtml.data.preparation import Preparation
from bci_mtml.datasets import Trials, load_trials
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.online import Decision, OnlineDecoder

SUBJECTS, RUNS = range(1, 9), (4, 8, 12)
EVENTS = {"T1": "left_hand", "T2": "right_hand"}
THRESHOLDS = (0.0, 0.55, 0.6, 0.7, 0.8)
PREPARATION = Preparation(causal=True)
WINDOW_START, WINDOW_END = PREPARATION.window


def find_run(folder: Path, subject: int, run: int) -> Path:
    name = f"S{subject:03d}R{run:02d}.edf"
    return next(folder.rglob(name), None) or sys.exit(f"{name} is not under {folder}.")


def load_runs(folder: Path) -> Trials:
    """Each run is a session of its own, named by its number."""
    with tempfile.TemporaryDirectory() as scratch:
        manifest = Path(scratch) / "runs.csv"
        with manifest.open("w", newline="") as file:
            rows = [(find_run(folder, subject, run), subject, run) for subject in SUBJECTS for run in RUNS]
            csv.writer(file).writerows([("file", "subject", "session"), *rows])
        return load_trials(manifest, events=EVENTS, preparation=PREPARATION, cache=False)


@dataclass
class Replayed:
    """One unseen run's decisions. A threshold only hides answers, so one pass serves them all."""

    subject: int
    times: Array  # of each window's end
    labels: Array
    confidence: Array  # NaN during a fault
    annotations: mne.Annotations

    @classmethod
    def of(cls, subject: int, decisions: list[Decision], raw: mne.io.BaseRaw) -> "Replayed":
        times = np.array([decision.end for decision in decisions]) / raw.info["sfreq"]
        confidence = np.array([np.nan if own.fault else own.probabilities.max() for own in decisions])
        return cls(subject, times, np.array([own.label for own in decisions]), confidence, raw.annotations)

    def periods(self, *names: str) -> Iterator[tuple[float, float, str]]:
        for mark in self.annotations:
            if mark["description"] in names:
                yield mark["onset"], mark["onset"] + mark["duration"], EVENTS.get(mark["description"], "")

    def right_at_window_end(self) -> list[bool]:
        """By the decision nearest to the end of each trial's offline window. A fault counts as wrong."""
        cues = self.periods(*EVENTS)
        return [self.labels[np.abs(self.times - cue - WINDOW_END).argmin()] == name for cue, _, name in cues]

    def answers(self, threshold: float) -> Iterator[tuple[bool, float] | None]:
        """Each cue's first answer, and its delay, from windows that lie at least half in the imagery."""
        earliest = (WINDOW_START + WINDOW_END) / 2
        for cue, end, name in self.periods(*EVENTS):
            given = np.flatnonzero((self.times >= cue + earliest) & (self.times <= end) & self.on(threshold))
            yield (self.labels[given[0]] == name, self.times[given[0]] - cue) if len(given) else None

    def rest(self, threshold: float) -> Iterator[tuple[int, int, int]]:
        """Activations, answers and decisions among the windows that lie wholly in each rest period."""
        for start, end, _ in self.periods("T0"):
            inside = (self.times >= start + WINDOW_END - WINDOW_START) & (self.times <= end)
            said = np.where(self.on(threshold), self.labels, "")[inside]
            begins = (said != "") & (said != np.r_[[""], said[:-1]])
            yield int(begins.sum()), int((said != "").sum()), len(said)

    def on(self, threshold: float) -> Array:
        return self.confidence >= threshold


def quality(folder: Path) -> None:
    """The cohort is the other seven subjects; two runs calibrate, and the third is streamed, in rotation."""
    trials = load_runs(folder)
    replays, offline, as_it_comes = [], [], {"cohort": [], "live": []}
    for subject in SUBJECTS:
        own = trials.subject == str(subject)
        cohort = MultitaskDecoder().fit(trials.select(~own))
        for run in RUNS:
            unseen = own & (trials.session == str(run))
            personal = cohort.calibrate(trials.select(own & ~unseen))
            offline += list(personal.predict(trials.X[unseen]) == trials.y[unseen])
            raw = read_recording(find_run(folder, subject, run))
            online = OnlineDecoder(personal, ch_names=raw.ch_names, threshold=0)
            replays.append(Replayed.of(subject, online.push(raw.get_data()), raw))
        for name, hits in as_it_comes.items():
            hits.append(from_scratch(cohort, folder, subject, calibrate=name == "live"))

    hits = np.concatenate([replay.right_at_window_end() for replay in replays])
    by_subject = (hits.astype(float) - offline).reshape(len(SUBJECTS), -1).mean(axis=1)
    print(f"{len(hits)} cues, at the window's end: online {hits.mean():.1%}, offline {np.mean(offline):.1%}")
    print(f"difference {by_subject.mean():+.1%}, s.e. over subjects {by_subject.std(ddof=1) / 8**0.5:.1%}")
    print("online by subject:", np.round(100 * hits.reshape(len(SUBJECTS), -1).mean(axis=1)))
    print(f"windows at fault: {np.isnan(np.concatenate([own.confidence for own in replays])).mean():.2%}")
    for name, runs in as_it_comes.items():
        print(f"from the cohort model, {name}, by run:", np.round(100 * np.mean(runs, axis=0), 1))
    print("threshold | answered | right | median delay (s) | false activations a minute | rest active")
    step = online.step_samples / online.sfreq
    for threshold in THRESHOLDS:
        answers = [answer for replay in replays for answer in replay.answers(threshold)]
        right, delays = np.transpose([answer for answer in answers if answer])
        activations, active, windows = np.sum([part for own in replays for part in own.rest(threshold)], axis=0)
        print(
            f"{threshold:g} | {len(right) / len(answers):.0%} | {right.mean():.1%} | {np.median(delays):.2f} | "
            f"{activations / (windows * step / 60):.1f} | {active / windows:.0%}"
        )


def from_scratch(cohort: MultitaskDecoder, folder: Path, subject: int, calibrate: bool) -> list[float]:
    """The accuracy in each of three runs streamed in a row. A trial is scored before it is learned from."""
    online, accuracies = OnlineDecoder(cohort, threshold=0), []
    for run in RUNS:
        raw, before = read_recording(find_run(folder, subject, run)), online.n_samples
        online.connect(raw.ch_names, raw.info["sfreq"])
        data, hits, sent = raw.get_data(), [], 0
        for onset, event in zip(raw.annotations.onset, raw.annotations.description, strict=True):
            if event in EVENTS:
                if calibrate:
                    online.cue(EVENTS[event], before / online.sfreq + onset)
                # Just short of the window's end, so that the last decision cannot know this label.
                stop = round((onset + WINDOW_END) * online.sfreq) - 1
                lead = stop - round(online.sfreq)  # all that the smoothing remembers
                online.push(data[:, sent:lead], newest_only=True)
                hits.append(online.push(data[:, lead:stop])[-1].label == EVENTS[event])
                sent = stop
        online.push(data[:, sent:], newest_only=True)
        accuracies.append(float(np.mean(hits)))
    return accuracies


def first_subject(folder: Path) -> tuple[MultitaskDecoder, Trials, Array]:
    """A model calibrated on two runs, its trials, and the third run without the zeros that pad it."""
    trials = load_runs(folder)
    own = trials.subject == "1"
    calibration = trials.select(own & (trials.session != "12"))
    model = MultitaskDecoder().fit(trials.select(~own)).calibrate(calibration)
    return model, calibration, read_recording(find_run(folder, 1, 12)).get_data()[:, : 120 * 160] * 1e6


def cost(folder: Path) -> None:
    """Ours is all of `push`: filter, checks, recentring, smoothing. The peer is handed a filtered window."""
    model, calibration, data = first_subject(folder)
    online = OnlineDecoder(model)
    online.push(data[:, -online.window_samples :])
    chunks, windows = cycle(np.split(data, data.shape[1] // online.step_samples, axis=1)), cycle(calibration.X)
    contenders: dict[str, Callable[[], object]] = {"bci-mtml": lambda: online.push(next(chunks))}
    for estimator in ("scm", "oas"):
        peer = make_pipeline(Covariances(estimator), TangentSpace(), LogisticRegression())
        peer.fit(calibration.X, calibration.y)
        contenders[f"pyRiemann, {estimator}"] = lambda peer=peer: peer.predict_proba(next(windows)[None])
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(25):
        for name, decide in contenders.items():
            start = time.process_time()
            for _ in range(64):  # four whole cycles of recentring
                decide()
            seconds[name].append((time.process_time() - start) / 64)
    for name, own in seconds.items():
        ratio = np.median(np.divide(seconds["bci-mtml"], own))
        print(f"{name}: {1e3 * np.median(own):.2f} ms a decision; ours takes {ratio:.2f} of that")


def memory(folder: Path) -> None:
    """Eight hours of one run on a loop, with a chunk and a decision for each second."""
    model, _, data = first_subject(folder)
    online, process, sizes = OnlineDecoder(model, step=1), psutil.Process(), []
    chunks, start = cycle(np.split(data, 120, axis=1)), time.process_time()
    for hour in range(1, 9):
        decoded = sum(not own.fault for chunk in islice(chunks, 3600) for own in online.push(chunk))
        sizes.append(process.memory_info().rss)
        print(f"hour {hour}: {decoded} windows decoded, {sizes[-1] / 2**20:.1f} MB resident", flush=True)
    speed = 8 * 3600 / (time.process_time() - start)
    print(f"hour 8 over hour 1: {sizes[-1] / sizes[0]:.4f}; {speed:.0f} times real time")


if __name__ == "__main__":
    benchmarks = {"quality": quality, "cost": cost, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("benchmark", choices=benchmarks)
    args = parser.parse_args()
    with threadpool_limits(1):
        benchmarks[args.benchmark](args.folder.resolve())
