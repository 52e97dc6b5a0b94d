"""One person's model during a stream: it decodes windows without their bad channels, and learns from cued trials."""

import logging
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bci_mtml.datasets.units import UNIT_HINT
from bci_mtml.decoder.channel_check import Finding, SignalWarning
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.online.decision import ChannelState, Fault, ScoredTrial, Status, Troubles
from bci_mtml.online.windows import Window, Windows
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)

_MOST_BAD = 0.25  # of the channels
_AMPLITUDE_RANGE = 30  # times the model's usual amplitude, either way
_UNIT_STEP = 500, 2000  # a gain in this range, or its inverse, is millivolts
_SILENT = 1e-6  # of the median power: a channel that was flat in training too, such as the reference
_STATUS_OF: dict[ChannelState, Status] = {"missing": "invalid", "invalid": "invalid", "noisy": "artefact"}

_MOST_WAITING = 1000  # cues for their signal, and scored trials to be taken
_PATIENCE = 20  # seconds of signal without a cue


class Reading(NamedTuple):
    """What one window gave."""

    outcome: Array | Fault
    troubles: Troubles
    gain: float = 1.0


class AdaptiveModel:
    """`memory_windows` is the time constant of the running centre, in the windows that it follows."""

    def __init__(self, model: MultitaskDecoder, subject: object, memory_windows: float, learn: bool) -> None:
        self.start = model
        self.ch_names = tuple(model.ch_names_ or ())
        self.most_bad = min(len(self.ch_names) - 2, max(2, int(_MOST_BAD * len(self.ch_names))))
        self.missing: list[int] = []
        self.learned: Counter[int] = Counter()  # trials by their class's position; −1 for those without a label
        self._gain_is_plausible = False
        self._has_warned = False
        self._is_known = subject is not None or model.subject_ is not None
        self._session = model.start_session(subject, memory=memory_windows, learn=learn)
        powers = self._session.channel_powers(len(self.ch_names))
        self._silent = np.flatnonzero(powers <= _SILENT * np.median(powers)).tolist()

    def read(self, window: Window | None, follow: bool = False) -> Reading:
        """With `follow`, the centre then moves towards the window, unless that has a fault."""
        if window is None:
            return Reading(Fault("gap"), {})
        bad = self._bad(window)
        troubles = {self.ch_names[index]: state for index, state in bad.items()}
        if len(bad) > self.most_bad:
            commonest = Counter(bad.values()).most_common(1)[0][0]
            return Reading(Fault(_STATUS_OF.get(commonest, "saturated"), tuple(troubles)), troubles)
        # The session would get used to an absurd gain, so after one a window is looked at before it is followed.
        at_once = follow and self._gain_is_plausible
        probabilities, findings = self._session.decode(window.covariance, at_once, list(bad))
        gain = 1.0
        spoilt = False
        for finding in findings:
            if finding.trouble == "gain":
                gain = finding.factor
            elif finding.trouble == "artefact":
                spoilt = True
            elif finding.trouble != "unusable":
                troubles |= dict.fromkeys(finding.channels, finding.trouble)
        distance = max(gain, 1 / gain)
        self._gain_is_plausible = distance <= _AMPLITUDE_RANGE or _UNIT_STEP[0] < distance < _UNIT_STEP[1]
        if not self._gain_is_plausible and not self._has_warned:
            self._has_warned = True
            warn(f"The signal has a {Finding('gain', factor=gain)}. {UNIT_HINT}", SignalWarning)
        if spoilt or not self._gain_is_plausible:
            status: Status = "weak" if gain < 1 / _AMPLITUDE_RANGE else "artefact"
            return Reading(Fault(status, tuple(troubles)), troubles, gain)
        if follow and not at_once:
            self._session.decode(window.covariance, follow=True, without=list(bad))
        return Reading(probabilities, troubles, gain)

    def scores_of(self, probabilities: Array) -> Array:
        return self._session.scores_of(probabilities)

    @property
    def is_settled(self) -> bool:
        return self._session.is_settled

    def learn(self, window: Window, label: int) -> bool:
        if sound := self._session.learn(window.covariance, label, list(self._bad(window))):
            self.learned[label] += 1
        return sound

    def snapshot(self, extend: bool) -> Callable[[], MultitaskDecoder]:
        if (count := self.learned.total()) < (1 if extend and self._is_known else 2):
            raise InputError(f"Calibration needs 2 trials or more, or 1 on a later day, and has {count}.")
        return partial(self._session.snapshot().to_decoder, extend=extend)

    def _bad(self, window: Window) -> dict[int, ChannelState]:
        faults = {
            index: state for index, state in window.faults.items() if state != "flat" or index not in self._silent
        }
        faults.update((index, "missing") for index in self.missing)
        return dict(sorted(faults.items()))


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
            warn(
                "`learn=True` has learned nothing so far, since no cue has come. It learns only from cued trials, "
                "whose class may be unknown: call cue(None, time), or check the stream's markers and their names.",
                SignalWarning,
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
