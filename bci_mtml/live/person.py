"""A simulated person at a simulated amplifier. They show the page at work, and say nothing about real EEG."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from scipy.signal import butter

from bci_mtml.core.types import Array
from bci_mtml.data.preparation import CausalFilter, Preparation
from bci_mtml.data.trials import Trials
from bci_mtml.datasets.demo import ELECTRODES, MOTOR_SOURCES, SFREQ, SOURCE, mixing_matrix
from bci_mtml.online.lsl import load_lsl

CLASSES = tuple(MOTOR_SOURCES)
_COHORT, _NEWCOMER = range(1, 6), 6
_COHORT_TRIALS = 24  # a class
_DEPTH = 0.85  # by which imagery weakens a rhythm: far more than in real people, so that the keys steer
_RHYTHM, _NOISE, _LOOSE = 16.0, 5.0, 500.0  # microvolts, before filtering
_TICK_SECONDS = 0.02


class SimulatedPerson:
    """Set `imagining` to a class, or to None for rest. The electrodes in `loose` pick up only noise."""

    def __init__(self, number: int = _NEWCOMER) -> None:
        self.imagining: str | None = None
        self.loose: frozenset[str] = frozenset()
        self._mixing = mixing_matrix(np.random.default_rng([0, number]), np.random.default_rng([1, number]))
        self._rng = np.random.default_rng(None if number == _NEWCOMER else [2, number])
        owners = [name for name, places in MOTOR_SOURCES.items() for _ in places]
        self._owners = np.array(owners + [""] * (self._mixing.shape[1] - len(owners)))
        self._mu = CausalFilter(butter(2, (9, 13), "bandpass", fs=SFREQ, output="sos"))
        self._beta = CausalFilter(butter(2, (18, 26), "bandpass", fs=SFREQ, output="sos"))
        self._noise = CausalFilter(butter(1, 12, fs=SFREQ, output="sos"))

    def signal(self, n_samples: int) -> Array:
        """The next (channels, samples), in microvolts."""
        drive = self._rng.standard_normal((len(self._owners), n_samples))
        drive[self._owners == self.imagining] *= 1 - _DEPTH
        noise = self._rng.standard_normal((len(ELECTRODES), n_samples))
        signal = _RHYTHM * self._mixing @ (self._mu(drive) + 0.5 * self._beta(drive)) + _NOISE * self._noise(noise)
        loose = np.isin(list(ELECTRODES), list(self.loose))
        signal[loose] = _LOOSE * noise[loose]
        return signal

    @contextmanager
    def streaming(self) -> Iterator[str]:
        """Send the signal as an LSL stream, in real time. Yields the stream's source id."""
        lsl, source_id, stopped = load_lsl(), f"simulated-{os.urandom(4).hex()}", threading.Event()
        info = lsl.StreamInfo("simulated person", "EEG", len(ELECTRODES), SFREQ, "float64", source_id)
        info.set_channel_names(list(ELECTRODES))
        info.set_channel_units("microvolts")
        info.desc.append_child_value("simulated", json.dumps(True))
        outlet = lsl.StreamOutlet(info)

        def send() -> None:
            started, sent = lsl.local_clock(), 0
            while not stopped.wait(_TICK_SECONDS):
                if (due := int((lsl.local_clock() - started) * SFREQ)) > sent + 1:
                    outlet.push_chunk(self.signal(due - sent).T.copy(), started + np.arange(sent + 1, due + 1) / SFREQ)
                    sent = due

        sender = threading.Thread(target=send)
        sender.start()
        try:
            yield source_id
        finally:
            stopped.set()
            sender.join()


def simulated_cohort(classes: Sequence[str], preparation: Preparation) -> Trials:
    """Trials of five other simulated people. They rest during any class that is not a movement."""
    epochs, subjects = [], np.repeat(_COHORT, _COHORT_TRIALS * len(classes)).astype(str)
    for number in _COHORT:
        person, band_pass = SimulatedPerson(number), CausalFilter(preparation.sections(SFREQ))
        for person.imagining in list(classes) * _COHORT_TRIALS:  # noqa: B020
            trial = band_pass(person.signal(round(preparation.window[1] * SFREQ)))
            epochs.append(trial[:, -preparation.n_samples(SFREQ) :])
    return Trials.of(
        np.array(epochs),
        "epochs",
        SOURCE,
        y=np.resize(classes, len(epochs)),
        subject=subjects,
        ch_names=tuple(ELECTRODES),
        sfreq=SFREQ,
        preparation=preparation,
        simulated=True,
    )
