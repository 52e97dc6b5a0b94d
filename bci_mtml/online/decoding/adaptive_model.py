"""One person's model during a stream: it decodes windows without their bad channels, and learns from trials."""

import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.units import UNIT_HINT
from bci_mtml.estimators.multitask import MultitaskDecoder
from bci_mtml.online.decoding.decision import ChannelState, Fault, Status, Troubles
from bci_mtml.online.decoding.windows import Window
from bci_mtml.preprocessing.findings import Finding, SignalWarning

_MOST_BAD = 0.25  # of the channels
_AMPLITUDE_RANGE = 30  # times the model's usual amplitude, either way
_UNIT_STEP = 500, 2000  # a gain in this range, or its inverse, is millivolts
_SILENT = 1e-6  # of the median power: a channel that was flat in training too, such as the reference
_STATUS_OF: dict[ChannelState, Status] = {"missing": "invalid", "invalid": "invalid", "noisy": "artefact"}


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
            warnings.warn(f"The signal has a {Finding('gain', factor=gain)}. {UNIT_HINT}", SignalWarning, stacklevel=5)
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
