"""The verdicts of `inspect --report`: `python benchmarks/confounds.py PART PHYSIONET [--hand-or-rest DIR]`.

PHYSIONET is the folder that holds S001 to S008. The confounds are simulated, and added to real recordings.
"""

import argparse
import io
import logging
import shutil
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mne
import numpy as np
from scipy import signal

from bci_mtml.cli.main import main as command
from bci_mtml.datasets.cutting import Recording, Unread
from bci_mtml.datasets.files.recordings import read_recording
from bci_mtml.datasets.loading import list_unread
from bci_mtml.datasets.request import Request
from bci_mtml.evaluation.controls import CONTROLS, check
from bci_mtml.evaluation.recordings import Session, Survey
from bci_mtml.report.desynchronisation import maps_of
from bci_mtml.utils.types import Array

IMAGINED, EXECUTED = (4, 8, 12), (3, 7, 11)
EVENTS = {"T1": "left_hand", "T2": "right_hand"}
TEN_TWENTY = "Fp1 Fp2 F7 F3 Fz F4 F8 T7 C3 Cz C4 T8 P7 P3 Pz P4 P8 O1 O2".split()  # noqa: SIM905
PLACES = mne.channels.make_standard_montage("colin27_1005").get_positions()["ch_pos"]
Plant = Callable[[mne.io.BaseRaw, int, np.random.Generator], None]


def add(raw: mne.io.BaseRaw, site: str, band: tuple[float, float], sizes: Array, rng: np.random.Generator) -> None:
    """Noise of these sizes in microvolts, which falls to a third 5 cm from the site."""
    noise = signal.sosfilt(signal.butter(2, band, "bandpass", fs=160, output="sos"), rng.standard_normal(raw.n_times))
    spread = np.exp(-(np.array([np.linalg.norm(PLACES[name] - PLACES[site]) / 0.05 for name in raw.ch_names]) ** 2))
    raw[:] = raw.get_data() + 1e-6 * np.outer(spread, sizes * noise / noise.std())


def cued(sites: tuple[str, str], band: tuple[float, float], size: float, raw: Any, _: int, rng: Any) -> None:
    for event, site in zip(EVENTS, sites, strict=True):
        sizes = np.zeros(raw.n_times)
        for onset in raw.annotations.onset[raw.annotations.description == event]:
            sizes[round(160 * onset) : round(160 * (onset + 4))] = size * rng.lognormal(0, 0.3)
        add(raw, site, band, sizes, rng)


def blocks(per_run: bool, size: float, raw: Any, number: int, rng: Any) -> None:
    """One class and then the other, in each run or in the session, while noise over the motor cortex grows."""
    progress = raw.times / raw.duration if per_run else (number + raw.times / raw.duration) / 3
    cues = raw.annotations.description != "T0"
    raw.annotations.description[cues] = np.where(
        progress[raw.time_as_index(raw.annotations.onset[cues])] < 0.5, *EVENTS
    )
    add(raw, "C3", (5, 40), size * progress, rng)


PLANTS: dict[str, tuple[str, Callable[..., None]]] = {
    "muscle at T7 or T8": ("muscle", partial(cued, ("T7", "T8"), (15, 75))),
    "alpha at O1 or O2": ("occipital", partial(cued, ("O1", "O2"), (8, 12))),
    "two blocks a session": ("order", partial(blocks, False)),
    "two blocks a run": ("order", partial(blocks, True)),
}


def files(folder: Path, subject: int, runs: tuple[int, ...] = IMAGINED) -> list[Path]:
    return [folder / f"S{subject:03}" / f"S{subject:03}R{run:02}.edf" for run in runs]


def session_of(paths: list[Path], plant: Plant | None = None, channels: list[str] | None = None) -> Session:
    runs = []
    for number, path in enumerate(paths):
        raw = read_recording(path)
        if plant:
            plant(raw, number, np.random.default_rng([number, int(path.name[1:4])]))
        runs.append(Recording(raw, str(path), path.parent.name, name=str(number), events=EVENTS))
    (session,) = Survey(Request.of(channels=channels, whole_trial=True)).sessions([Unread("", "", "", lambda: runs)])
    return session


def line(row: dict[str, Any]) -> str:
    aucs = " ".join(f"{name} {row.get(f'{name}_auc', np.nan):.2f}" for name in ("imagery", "motor_channels", *CONTROLS))
    named = ",".join(name for name in CONTROLS if f"{name} (" in row["reason"])
    return f"{row['subject']} {aucs}: {row['verdict']} {named}"


def planted(args: argparse.Namespace) -> None:
    tally: Counter[str] = Counter()
    for title, (control, plant) in PLANTS.items():
        for size in args.sizes:
            for subject in (3, 5, 6, 8):
                row = check(session_of(files(args.physionet, subject), partial(plant, size)))
                is_lifted = row["imagery_auc"] > row["chance_bound"]
                tally.update({row["verdict"]: 1, "lifted": is_lifted, "right reason": f"{control} (" in row["reason"]})
                print(f"{title}, {size} µV: {line(row)}", flush=True)
    print(dict(tally))


def real(args: argparse.Namespace) -> None:
    for title, runs in {"imagined": IMAGINED, "executed": EXECUTED}.items():
        for subject in range(1, 9):
            print(title, line(check(session_of(files(args.physionet, subject, runs)))), flush=True)
    if args.hand_or_rest:
        events = "OVTK_GDF_Right=right_hand OVTK_GDF_Tongue=rest"
        request, unread = list_unread(args.hand_or_rest, Request.of(events=events, whole_trial=True))
        for session in Survey(request).sessions(unread):
            print("hand-or-rest", line(check(session)), flush=True)


def shuffled(args: argparse.Namespace) -> None:
    """25 times for each of eight people, on the 19 channels of the 10-20 system."""
    rng = np.random.default_rng(0)
    tally: Counter[str] = Counter()
    for subject in range(1, 9):
        session = session_of(files(args.physionet, subject), channels=TEN_TWENTY)
        for _ in range(25):
            trials = replace(session.trials, y=rng.permutation(session.trials.y))
            tally[check(replace(session, trials=trials))["verdict"]] += 1
    print(dict(tally))


def maps_alone(folder: Path, count: int, by_mne: bool) -> None:
    for subject in range(1, count + 1):
        raw = mne.concatenate_raws([mne.io.read_raw(path, preload=True) for path in files(folder, subject)])
        mne.datasets.eegbci.standardize(raw)
        events, _ = mne.events_from_annotations(raw, {"T1": 1, "T2": 2})
        epochs = mne.Epochs(raw, events, tmin=-2, tmax=4.5, baseline=None, preload=True)
        if not by_mne:
            maps_of(1e6 * epochs.get_data(), -2, 160, epochs.ch_names, {}, epochs.events[:, 2])
            continue
        for label in "12":
            frequencies = np.arange(6.0, 36)
            epochs[label].compute_tfr(
                "morlet", frequencies, n_cycles=frequencies / 2, picks=["C3", "Cz", "C4"], average=True
            )
            for start, stop in (-2, 0), (0.5, 4):
                epochs[label].compute_psd("welch", fmin=8, fmax=30, tmin=start, tmax=stop)


def timed(args: argparse.Namespace) -> None:
    """Processor time once everything is imported, and the peak of Python's and NumPy's memory."""

    def inspect(count: int) -> None:
        folder = tempfile.mkdtemp()
        paths = [str(path) for subject in range(1, count + 1) for path in files(args.physionet, subject)]
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            assert command(["inspect", *paths, "--report", folder]) == 0
        shutil.rmtree(folder)

    def seconds(work: Callable[[], None]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    inspect(1)
    maps_alone(args.physionet, 1, True)
    for count in (2, 8):
        ours = seconds(partial(inspect, count))
        own, plain = (seconds(partial(maps_alone, args.physionet, count, by_mne)) for by_mne in (False, True))
        tracemalloc.start()
        inspect(count)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"{count} people: {ours:.1f} s, {peak:.0f} MB; {ours / own:.1f} times MNE's reading with maps_of, ", end=""
        )
        print(f"{ours / plain:.1f} times MNE's reading with its own spectra and maps", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, real, shuffled, timed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("physionet", type=Path)
    parser.add_argument("--hand-or-rest")
    parser.add_argument("--sizes", type=float, nargs="+", default=[3, 10, 40], help="of the confounds, in microvolts")
    mne.set_log_level("error")
    logging.disable(logging.WARNING)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
