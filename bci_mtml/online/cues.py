"""Cued trials: each waits for its signal, is scored, and is then learned from."""

import logging
import warnings
from collections import deque

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.online.commands import RestGate
from bci_mtml.online.decision import Fault, ScoredTrial
from bci_mtml.online.person import Person
from bci_mtml.online.windows import Windows
from bci_mtml.preprocessing.findings import SignalWarning
from bci_mtml.preprocessing.spectra import TrialSpectra

logger = logging.getLogger(__name__)

_MOST_WAITING = 1000  # cues for their signal, and scored trials to be taken
_PATIENCE = 20  # seconds of signal without a cue


class CuedTrials:
    """A label is a position in `classes`, or −1. With `follow`, the trials that are learned also move the centre.

    `tolerance` is how far, in seconds, the nearest sample may be from a trial's start.
    """

    def __init__(
        self, classes: tuple[str, ...], gate: RestGate | None, *, learn: bool, follow: bool, tolerance: float
    ) -> None:
        self._classes, self._gate = classes, gate
        self._learns, self._follows, self._tolerance = learn, follow, tolerance
        self._waiting: list[tuple[float, int]] = []
        self._scored: deque[ScoredTrial] = deque(maxlen=_MOST_WAITING)
        self._lacks_cues = learn  # until one comes, or the caller has been told

    def add(self, time: float, label: int) -> None:
        self._lacks_cues = False
        if len(self._waiting) == _MOST_WAITING:
            self._report(*self._waiting.pop(0), f"{_MOST_WAITING} cues are waiting for their signal")
        self._waiting.append((time, label))

    def check_for_cues(self, seconds: float = _PATIENCE) -> None:
        """Warn, once, if learning was asked for and no cue has come in these seconds of signal, or at its end."""
        if self._lacks_cues and seconds >= _PATIENCE:
            self._lacks_cues = False
            warnings.warn(
                "`learn=True` has learned nothing so far, since no cue has come. It learns only from cued trials, "
                "whose class may be unknown: call cue(None, time), or check the stream's markers and their names.",
                SignalWarning,
                stacklevel=3,
            )

    def take(self) -> list[ScoredTrial]:
        return [self._scored.popleft() for _ in range(len(self._scored))]

    def settle(self, windows: Windows, person: Person) -> None:
        cues, self._waiting = self._waiting, []
        for time, label in cues:
            end = windows.end_of_trial(time, self._tolerance)
            if end is None:
                self._waiting.append((time, label))
            elif isinstance(end, str):
                self._report(time, label, end)
            else:
                self._score_and_learn(time, label, windows, end, person)

    def _is_wanted(self, label: int) -> bool:
        return self._learns or label >= 0

    def _score_and_learn(self, time: float, label: int, windows: Windows, end: int, person: Person) -> None:
        window = windows.ending_at(end)
        own, troubles, _ = person.read(window, follow=self._follows and self._is_wanted(label))
        if window is None or isinstance(own, Fault):
            self._report(time, label, f"its window has {own}")
            return
        if self._gate and label == self._gate.rest:
            self._gate.note_rest(own)
        if self._is_wanted(label) and not person.learn(window, label):
            what = ", ".join(f"{name} {state}" for name, state in troubles.items()) or "an unusual amplitude"
            self._report(time, label, f"its window has {what}", own)
        else:
            self._report(time, label, "", own, windows.spectra_at(end) if self._is_wanted(label) else None)

    def _report(
        self,
        time: float,
        label: int,
        problem: str,
        probabilities: Array | None = None,
        spectra: TrialSpectra | None = None,
    ) -> None:
        name, predicted = None if label < 0 else self._classes[label], None
        if problem:
            outcome = "left out of the calibration" if self._is_wanted(label) else "not scored"
            logger.warning("The cue %sat %.2f s is %s: %s.", f"{name} " * (label >= 0), time, outcome, problem)
        if probabilities is not None:
            barred = self._gate.rest if self._gate and label not in (-1, self._gate.rest) else -1
            predicted = self._classes[np.where(np.arange(len(probabilities)) == barred, -1, probabilities).argmax()]
        learned = self._is_wanted(label) and not problem
        trial = ScoredTrial(
            time=time,
            label=name,
            probabilities=probabilities,
            predicted=predicted,
            learned=learned,
            problem=problem,
            spectra=spectra,
        )
        self._scored.append(trial)
