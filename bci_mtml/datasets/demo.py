"""A small simulated cohort. It shows the tools at work, and says nothing about accuracy on real EEG."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import mne
import numpy as np
from scipy import fft

from bci_mtml.datasets.cutting import Recording, Unread
from bci_mtml.datasets.files.recordings import keep_eeg
from bci_mtml.datasets.gathering import gather
from bci_mtml.datasets.names import choose
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.trials import Trials
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

SOURCE = "demo (simulated)"
SUBJECTS, SESSIONS, RUNS = ("1", "2", "3", "4", "5"), ("1", "2"), ("1", "2", "3")
SFREQ = 128.0
# Places on the scalp in steps of the 10-10 grid: (to the right, to the front).
ELECTRODES = {
    "FC3": (-2, 1), "FCz": (0, 1), "FC4": (2, 1),
    "C5": (-3, 0), "C3": (-2, 0), "Cz": (0, 0), "C4": (2, 0), "C6": (3, 0),
    "CP3": (-2, -1), "CPz": (0, -1), "CP4": (2, -1), "Pz": (0, -2),
}  # fmt: skip
# The sources whose rhythm weakens while each movement is imagined.
MOTOR_SOURCES = {
    "left_hand": [(2.0, 0.0)],
    "right_hand": [(-2.0, 0.0)],
    "feet": [(0.0, 0.0)],
    "tongue": [(-3.2, 0.4), (3.2, 0.4)],
}
_BACKGROUND_SOURCES = [(-1.0, -2.5), (1.0, -2.5), (-1.5, 1.8), (1.5, 1.8), (-2.5, -1.5), (2.5, -1.5)]
_TRIALS_PER_CLASS = 12
_TRIAL_SECONDS, _IMAGERY_SECONDS, _LEAD_SECONDS = 4, 3, 2
_SEED = 2024


def load_demo(request: Request) -> Trials:
    trials = gather(lambda: (run for names in _runs(request) for run in _read(request, *names)), request, SOURCE)
    return replace(trials, simulated=True)


def unread_demo(request: Request) -> list[Unread]:
    return [Unread(SOURCE, *names[:2], partial(_read, request, *names), True) for names in _runs(request)]


def _runs(request: Request) -> Iterator[tuple[str, str, str]]:
    subjects = sorted(choose(request.subjects, SUBJECTS, "subject", SOURCE))
    return product(subjects, sorted(choose(request.sessions, SESSIONS, "session", SOURCE)), RUNS)


def _read(request: Request, subject: str, session: str, run: str) -> Iterator[Recording]:
    raw = simulate_recording(subject, session, run)
    if request.channel_names or request.montage:
        raw = keep_eeg(raw, SOURCE, request.channel_names, request.montage)
    where = f"{SOURCE}, subject {subject}, session {session}, run {run}"
    yield Recording(raw, where, subject, session, run, request.events)


def simulate_recording(subject: int | str = 1, session: int | str = 1, run: int | str = 1) -> mne.io.BaseRaw:
    """One simulated run of 48 trials, with an annotation named after the class at each cue.

    The same numbers give the same run. The demo holds subjects 1-5, sessions 1-2 and runs 1-3; other
    numbers give more of the same kind.
    """
    if not all(str(number).isdecimal() for number in (subject, session, run)):
        raise InputError(f"A simulated subject, session and run are numbers, not {(subject, session, run)}.")
    person = np.random.default_rng([_SEED, 0, int(subject)])
    day = np.random.default_rng([_SEED, 1, int(subject), int(session)])
    rng = np.random.default_rng([_SEED, 2, int(subject), int(session), int(run)])
    mixing = mixing_matrix(person, day)
    labels = rng.permutation(np.repeat(list(MOTOR_SOURCES), _TRIALS_PER_CLASS))
    onsets = _LEAD_SECONDS + _TRIAL_SECONDS * np.arange(len(labels))
    n_samples = int((onsets[-1] + _TRIAL_SECONDS + _LEAD_SECONDS) * SFREQ)

    frequencies = fft.rfftfreq(n_samples, 1 / SFREQ)
    peak = person.uniform(9.5, 12)
    rhythm = np.exp(-(((frequencies - peak) / 2) ** 2)) + 0.5 * np.exp(-(((frequencies - 2 * peak) / 4) ** 2))
    sources = _noise(rng, mixing.shape[1], rhythm)
    sources *= _envelopes(rng, labels, onsets, sources.shape, depth=person.uniform(0.3, 0.45))
    data = 6 * mixing @ sources + 4 * _noise(rng, len(ELECTRODES), 1 / np.sqrt(1 + frequencies))

    info = mne.create_info(list(ELECTRODES), SFREQ, "eeg")
    info["description"] = SOURCE
    raw = mne.io.RawArray(data / MICROVOLTS_PER_VOLT, info, verbose="error")
    return raw.set_annotations(mne.Annotations(onsets, _IMAGERY_SECONDS, labels))


def mixing_matrix(person: np.random.Generator, day: np.random.Generator) -> Array:
    """(channels, sources): everyone has the same layout, shifted by anatomy and by the day's cap."""
    places = np.array([*(place for sources in MOTOR_SOURCES.values() for place in sources), *_BACKGROUND_SOURCES])
    places = places + person.normal(0, 0.35, places.shape) + day.normal(0, 0.1, 2)
    distances = np.linalg.norm(np.array(list(ELECTRODES.values()))[:, None] - places, axis=2)
    spread = np.exp(-((distances / 1.6) ** 2)) + person.normal(0, 0.08, distances.shape)
    contact = person.lognormal(0, 0.15, len(ELECTRODES)) * day.lognormal(0, 0.08, len(ELECTRODES))
    return contact[:, None] * spread * person.lognormal(0, 0.2, len(places))


def _noise(rng: np.random.Generator, n_signals: int, spectrum: Array) -> Array:
    """Gaussian signals of unit variance with the given amplitude spectrum."""
    white = rng.standard_normal((n_signals, 2 * len(spectrum))).view(complex)
    signals = fft.irfft(white * spectrum)
    return signals / signals.std(axis=1, keepdims=True)


def _envelopes(rng: np.random.Generator, labels: Array, onsets: Array, shape: tuple[int, ...], depth: float) -> Array:
    """Each source's amplitude over time: it varies by trial, and dips while its class is imagined."""
    owners = np.array([name for name, sources in MOTOR_SOURCES.items() for _ in sources])
    variation = np.where(np.arange(shape[0]) < len(owners), 0.12, 0.35)
    envelopes = np.ones(shape)
    for label, onset in zip(labels, onsets, strict=True):
        gains = rng.lognormal(0, variation)
        gains[np.flatnonzero(owners == label)] *= 1 - depth
        envelopes[:, int(onset * SFREQ) : int((onset + _IMAGERY_SECONDS) * SFREQ)] = gains[:, None]
    return envelopes
