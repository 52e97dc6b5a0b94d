"""One person's model during a stream: it decodes windows without their bad channels, and learns from cued trials."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from bci_mtml.datasets.units import UNIT_HINT
from bci_mtml.decoder.channel_check import Finding, SignalWarning
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.online.decision import ChannelState, Fault, Status, Troubles
from bci_mtml.online.windows import Window
from bci_mtml.utils.errors import warn
from bci_mtml.utils.types import Array

_MOST_BAD = 0.25  # of the channels
_AMPLITUDE_RANGE = 30  # times the model's usual amplitude, either way
_UNIT_STEP = 500, 2000  # a gain in this range, or its inverse, is millivolts
_SILENT = 1e-6  # of the median power: a channel that was flat in training too, such as the reference
_STATUS_OF: dict[ChannelState, Status] = {"missing": "invalid", "invalid": "invalid", "noisy": "artefact"}


class Reading(NamedTuple):
    outcome: Array | Fault
    troubles: Troubles
    gain: float = 1.0


class AdaptiveModel:
    """`memory_windows` is the time constant of the running centre, in the windows that it follows."""

    def __init__(self, model: MultitaskDecoder, subject: object, memory_windows: float, learn: bool) -> None:
        self.start = model
        self.ch_names = tuple(model.ch_names_ or ())
        self.most_bad = min(len(self.ch_names) - 2, max(2, int(_MOST_BAD * len(self.ch_names))))
        self.missing: dict[int, ChannelState] = {}
        self.learned: Counter[int] = Counter()  # trials by their class's position; −1 for those without a label
        self.session = model.start_session(subject, memory=memory_windows, learn=learn)
        self.scores_of = self.session.scores_of
        self._gain_is_plausible = self._has_warned = False
        powers = self.session.channel_powers(len(self.ch_names))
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
        probabilities, findings = self.session.decode(window.covariance, at_once, list(bad))
        gain = 1.0
        for finding in findings:
            if finding.trouble == "gain":
                gain = finding.factor
            elif finding.trouble != "artefact" and finding.trouble != "unusable":
                troubles |= dict.fromkeys(finding.channels, finding.trouble)
        distance = max(gain, 1 / gain)
        self._gain_is_plausible = distance <= _AMPLITUDE_RANGE or _UNIT_STEP[0] < distance < _UNIT_STEP[1]
        if not self._gain_is_plausible and not self._has_warned:
            self._has_warned = True
            warn(f"The signal has a {Finding('gain', factor=gain)}. {UNIT_HINT}", SignalWarning)
        if not self._gain_is_plausible or any(finding.trouble == "artefact" for finding in findings):
            status: Status = "weak" if gain < 1 / _AMPLITUDE_RANGE else "artefact"
            return Reading(Fault(status, tuple(troubles)), troubles, gain)
        if follow and not at_once:
            self.session.decode(window.covariance, follow=True, without=list(bad))
        return Reading(probabilities, troubles, gain)

    def learn(self, window: Window, label: int) -> bool:
        is_sound = self.session.learn(window.covariance, label, list(self._bad(window)))
        self.learned[label] += bool(is_sound)
        return is_sound

    def _bad(self, window: Window) -> dict[int, ChannelState]:
        faults = window.faults | self.missing
        return {
            index: faults[index] for index in sorted(faults) if faults[index] != "flat" or index not in self._silent
        }
