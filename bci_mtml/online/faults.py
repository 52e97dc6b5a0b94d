"""Telling a window that can be decoded from one that cannot. The check has no state to be poisoned."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.signal import sos2zpk

from bci_mtml.core.types import Array
from bci_mtml.data.units import MICROVOLTS_PER_VOLT, power_factor
from bci_mtml.online.decision import Fault, Status
from bci_mtml.online.history import Span

_AMPLITUDE_RANGE = 30  # times the model's usual amplitude, either way
_STUCK_SHARE = 0.05  # of the samples
_FEWEST_STUCK = 8  # a coarse converter repeats a value a few times by chance
_SILENT = 1e-6  # of the median power: a channel that was flat in training too, such as the reference
_RINGING = 1e-3  # what may be left of a disturbance when a window starts


def settling_samples(sections: Array, most: int) -> int:
    """How long the filter rings, by its slowest pole."""
    slowest = np.abs(sos2zpk(sections)[1]).max()
    return min(most, math.ceil(math.log(_RINGING) / math.log(slowest)))


class FaultFinder:
    """`usual_power` is each channel's band-passed variance in the data that the model was fitted on."""

    def __init__(self, ch_names: Sequence[str], usual_power: Array) -> None:
        self._names = np.array(ch_names)
        self._live = usual_power > _SILENT * np.median(usual_power)
        self._usual = np.where(self._live, usual_power, np.inf)

    def __call__(self, span: Span) -> Fault | None:
        """The fault in a window and the settling time before it, if there is one."""
        raw, n_samples = span.raw, len(span.times)
        highest, lowest = raw.max(axis=1, keepdims=True), raw.min(axis=1, keepdims=True)
        if (invalid := np.isnan(highest[:, 0])).any():
            return self._fault("invalid", invalid)
        if span.after_gap.any():
            return Fault("gap")
        enough = max(_FEWEST_STUCK, round(_STUCK_SHARE * n_samples))
        if (saturated := self._live & _stuck(raw, (raw == highest) | (raw == lowest), enough)).any():
            return self._fault("saturated", saturated)
        ratios = np.vecdot(span.filtered, span.filtered) / (n_samples * self._usual)
        live = np.sort(ratios[self._live])
        typical = live[len(live) // 2]
        step = MICROVOLTS_PER_VOLT**2
        unit = np.clip(power_factor(1.0, typical), 1 / step, step) if typical > 0 else 1.0
        if (loud := ratios > unit * _AMPLITUDE_RANGE**2).any():
            return self._fault("artefact", loud)
        return Fault("weak") if typical < unit / _AMPLITUDE_RANGE**2 else None

    def _fault(self, status: Status, channels: Array) -> Fault:
        return Fault(status, tuple(self._names[channels].tolist()))


def _stuck(raw: Array, at_limit: Array, enough: int) -> Array:
    """The channels that have `enough` samples at their extremes, or that stand still for a block of so many."""
    whole = raw.shape[1] // enough * enough
    blocks = raw[:, raw.shape[1] - whole :].reshape(len(raw), -1, enough)
    rows, columns = np.nonzero(blocks[..., 0] == blocks[..., -1])  # few blocks need a closer look
    stuck = np.bincount(np.flatnonzero(at_limit) // raw.shape[1], minlength=len(raw)) >= enough
    stuck[rows[np.ptp(blocks[rows, columns], axis=1) == 0]] = True
    return stuck
