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
from bci_mtml.estimators.multitask import MultitaskDecoder
from bci_mtml.online.lsl import load_lsl

CLASSES = tuple(MOTOR_SOURCES)
DECODER_SETTINGS = {"memory": 0, "false_activations": 1}  # nothing drifts here, and commands are clear
_COHORT, _NEWCOMER = range(1, 6), 6
_TRIALS_A_CLASS = 12
_DEPTH = 0.85  # by which imagery weakens a rhythm: far more than in real people, so that the keys steer
_RHYTHM, _NOISE, _LOOSE = 16.0, 5.0, 500.0  # microvolts, before filtering
_TICK_SECONDS = 0.02


class SimulatedPerson:
    """Set `imagining` to a class, or to None for rest. The electrodes in `loose` pick up only noise."""

    def __init__(self, number: int = _NEWCOMER, seed: int | None = None) -> None:
        self.imagining: str | None = None
        self.loose: frozenset[str] = frozenset()
        self._mixing = mixing_matrix(np.random.default_rng([0, number]), np.random.default_rng([1, number]))
        self._rng = np.random.default_rng(seed)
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


def simulated_model(classes: Sequence[str], preparation: Preparation) -> MultitaskDecoder:
    """Fitted on five other simulated people. It knows the newcomer's centre, so that the keys steer at once."""
    cohort = MultitaskDecoder().fit(
        Trials.joined([simulated_trials(number, classes, preparation) for number in _COHORT])
    )
    return cohort.calibrate(simulated_trials(_NEWCOMER, classes, preparation).X)


def simulated_trials(number: int, classes: Sequence[str], preparation: Preparation) -> Trials:
    """The person rests during any class that is not a movement."""
    person, band_pass = SimulatedPerson(number, seed=number), CausalFilter(preparation.sections(SFREQ))
    labels, epochs = np.tile(classes, _TRIALS_A_CLASS), []
    for label in labels:
        person.imagining = label
        epochs.append(band_pass(person.signal(round(preparation.window[1] * SFREQ))))
    return Trials.of(
        np.array(epochs)[..., -preparation.n_samples(SFREQ) :],
        "epochs",
        SOURCE,
        y=labels,
        subject=np.full(len(labels), str(number)),
        ch_names=tuple(ELECTRODES),
        sfreq=SFREQ,
        preparation=preparation,
        simulated=True,
    )
