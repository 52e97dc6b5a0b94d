"""A simulated person at a simulated amplifier. They show the page at work, and say nothing about real EEG."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import butter

from bci_mtml.datasets.demo import ELECTRODES, MOTOR_SOURCES, SFREQ, SOURCE, mixing_matrix
from bci_mtml.datasets.electrodes import Channels
from bci_mtml.datasets.preparation import CausalFilter, Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.online.source import Chunk, Clock, SignalInfo
from bci_mtml.online.start_model import StartModel
from bci_mtml.utils.types import Array

DECODER_SETTINGS = {"memory_seconds": 0}  # nothing drifts here
_COHORT = range(1, 6)
_NEWCOMER = 6
_TRIALS_A_CLASS = 12
# The demo's recordings share this person's head, but are computed a whole run at once, and cannot be steered. Their
# imagery also weakens a rhythm by only 0.4, with which a key held for 3 s or more gave its command 58% of the time.
_DEPTH = 0.85  # gives 95%; far more than in real people
# In microvolts, before filtering.
_RHYTHM = 16.0
_NOISE = 5.0
_LOOSE = 500.0
_PACKET_SAMPLES = 2


class SimulatedSubject:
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


class SimulatedSource:
    """A `Source` of the subject's signal, at the pace of the clock."""

    title = "The simulated amplifier"

    def __init__(self, subject: SimulatedSubject, clock: Clock) -> None:
        self._subject = subject
        self._clock = clock

    def open(self) -> SignalInfo:
        self._newest = self._clock.now()
        return SignalInfo(sfreq=SFREQ, n_channels=len(ELECTRODES), ch_names=tuple(ELECTRODES), simulated=True)

    def read(self) -> Chunk | None:
        if (count := int((self._clock.now() - self._newest) * SFREQ)) < _PACKET_SAMPLES:
            return None
        times = self._newest + np.arange(1, count + 1) / SFREQ
        self._newest = times[-1]
        return Chunk(self._subject.signal(count), times)

    def close(self) -> None: ...


class SimulatedCohort(StartModel):
    """Five other simulated people. It knows the newcomer's centre, so that the keys steer at once."""

    classes = usual = (*MOTOR_SOURCES, "rest")

    def fit(self, ch_names: Channels | None, classes: Sequence[str]) -> MultitaskDecoder:
        *others, newcomer = (simulated_trials(number, classes, self.preparation) for number in (*_COHORT, _NEWCOMER))
        return MultitaskDecoder().fit(Trials.joined(others)).calibrate(newcomer.X)


def simulated_trials(number: int, classes: Sequence[str], preparation: Preparation) -> Trials:
    """The person rests during any class that is not a movement."""
    person = SimulatedSubject(number, seed=number)
    band_pass = CausalFilter(preparation.sections(SFREQ))
    labels = np.tile(classes, _TRIALS_A_CLASS)
    epochs = []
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
