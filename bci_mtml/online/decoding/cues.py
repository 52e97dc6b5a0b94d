"""Cued trials: each waits for its signal, is scored, and is then learned from."""

import logging
import warnings
from collections import deque
from dataclasses import replace

from bci_mtml.online.decoding.adaptive_model import AdaptiveModel
from bci_mtml.online.decoding.decision import Fault, ScoredTrial
from bci_mtml.online.decoding.windows import Windows
from bci_mtml.preprocessing.findings import SignalWarning

logger = logging.getLogger(__name__)

_MOST_WAITING = 1000  # cues for their signal, and scored trials to be taken
_PATIENCE = 20  # seconds of signal without a cue


class CuedTrials:
    """With `follow`, the trials that are learned also move the centre."""

    def __init__(self, classes: tuple[str, ...], rest: str | None, *, learn: bool, follow: bool) -> None:
        self._classes = classes
        self._rest = rest
        self._learns = learn
        self._follows = follow
        self._waiting: list[ScoredTrial] = []
        self._scored: deque[ScoredTrial] = deque(maxlen=_MOST_WAITING)
        self._lacks_cues = learn  # until one comes, or the caller has been told

    def add(self, time: float, label: str | None) -> None:
        self._lacks_cues = False
        if len(self._waiting) == _MOST_WAITING:
            self._report(replace(self._waiting.pop(0), problem=f"{_MOST_WAITING} cues are waiting for their signal"))
        self._waiting.append(ScoredTrial(time=time, label=label))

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

    def settle(self, windows: Windows, model: AdaptiveModel, tolerance: float) -> None:
        """`tolerance` is how far, in seconds, the nearest sample may be from a trial's start."""
        for trial in self._waiting.copy():
            if (end := windows.end_of_trial(trial.time, tolerance)) is not None:
                self._waiting.remove(trial)
                self._report(
                    replace(trial, problem=end) if isinstance(end, str) else self._learn(trial, windows, end, model)
                )

    def _is_wanted(self, trial: ScoredTrial) -> bool:
        return self._learns or trial.label is not None

    def _learn(self, trial: ScoredTrial, windows: Windows, end: int, model: AdaptiveModel) -> ScoredTrial:
        window = windows.ending_at(end, windows.length)
        outcome, troubles, _ = model.read(window, follow=self._follows and self._is_wanted(trial))
        if window is None or isinstance(outcome, Fault):
            return replace(trial, problem=f"its window has {outcome}")
        label = -1 if trial.label is None else self._classes.index(trial.label)
        candidates = outcome.copy()
        if self._rest in self._classes and trial.label not in (None, self._rest):
            candidates[self._classes.index(self._rest)] = -1
        trial = replace(trial, probabilities=outcome, predicted=self._classes[candidates.argmax()])
        if not self._is_wanted(trial):
            return trial
        if model.learn(window, label):
            return replace(trial, learned=True, spectra=windows.spectra_at(end))
        what = ", ".join(f"{name} {state}" for name, state in troubles.items()) or "an unusual amplitude"
        return replace(trial, problem=f"its window has {what}")

    def _report(self, trial: ScoredTrial) -> None:
        if trial.problem:
            outcome = "left out of the calibration" if self._is_wanted(trial) else "not scored"
            cue = "The cue" if trial.label is None else f"The cue {trial.label}"
            logger.warning("%s at %.2f s is %s: %s.", cue, trial.time, outcome, trial.problem)
        self._scored.append(trial)
