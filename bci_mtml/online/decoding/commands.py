"""From each window's probabilities to a command, an abstention or rest."""

import math

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.online.decoding.decision import Status

# Chosen on PhysioNet's imagined hands and feet and executed left and right hand (`benchmarks/online.py design`).
_DWELL = 0.6  # seconds
_RECENT_SECONDS, _RECENT_SHARE = 2.0, 0.5
_LEVEL_AT_ONE, _LEVEL_SLOPE = 1.22, 0.71  # the level for one false activation a minute, and its fall with their log
_USUAL_CHANGE, _CHANGE_EXPONENT = 2.7, 0.8  # of the evidence in a step, by the share of the window that is new
_NOISE_SECONDS = 5, 120  # what the usual noise is worth at first, and the time constant of the person's
_NOISE_RANGE = 0.5, 2.0
_SECONDS_ABOVE = 1.5  # that rest spends above the level, for each false activation
_LEVEL_STEP = 0.15
_SWITCH = 1.5  # times as probable as the running command, another takes over


class RestGate:
    """Open while the person means a command. The evidence is the log-odds of the mean command against rest,
    over how much they jitter from window to window, so that a level means the same for a bold model and a timid one.

    It opens once the evidence, less half its recent mean, has stayed above a level for the dwell time, so that
    a rise counts for more than a drift. It closes as soon as neither is above the level.
    """

    def __init__(self, rest: int, false_activations: float, window: float) -> None:
        self._window, self._noise, self._noise_weight = window, 1.0, float(_NOISE_SECONDS[0])
        self.rest, self._allowed_share = rest, min(0.5, false_activations * _SECONDS_ABOVE / 60)
        self._level = self._lowest = _LEVEL_AT_ONE - _LEVEL_SLOPE * math.log(false_activations)
        self.reset()

    def reset(self) -> None:
        self._recent = 0.0
        self._previous: float | None = None
        self._above: float | None = None  # for how long

    def __call__(self, probabilities: Array, elapsed: float) -> bool:
        self._follow_noise(odds := self._log_odds(probabilities), elapsed)
        evidence, was_open = odds / self._noise, (self._above or 0) >= _DWELL
        self._recent += (evidence - self._recent) * -math.expm1(-elapsed / _RECENT_SECONDS)
        if evidence - _RECENT_SHARE * self._recent > self._level or (was_open and evidence > self._level):
            self._above = 0 if self._above is None else self._above + elapsed
        else:
            self._above = None
        return (self._above or 0) >= _DWELL

    def note_rest(self, probabilities: Array) -> None:
        """Take a window that is known to be rest. The level rises until no more of them pass it than is allowed."""
        passes = self._log_odds(probabilities) / self._noise > self._level
        self._level = max(self._lowest, self._level + _LEVEL_STEP * (passes - self._allowed_share))

    def _follow_noise(self, odds: float, elapsed: float) -> None:
        previous, self._previous = self._previous, odds
        if previous is not None and elapsed <= self._window / 4:  # further apart, the change is the person's
            change = abs(odds - previous) / (_USUAL_CHANGE * (elapsed / self._window) ** _CHANGE_EXPONENT)
            self._noise_weight = min(self._noise_weight + elapsed, _NOISE_SECONDS[1])
            noise = self._noise + (change - self._noise) * elapsed / self._noise_weight
            self._noise = min(max(noise, _NOISE_RANGE[0]), _NOISE_RANGE[1])

    def _log_odds(self, probabilities: Array) -> float:
        rest = min(max(float(probabilities[self.rest]), 1e-9), 1 - 1e-9)
        return math.log((1 - rest) / (len(probabilities) - 1) / rest)


class Selector:
    """Smooths the probabilities over `smoothing` seconds, and chooses."""

    def __init__(self, smoothing: float, gate: RestGate | None) -> None:
        self._smoothing, self.gate = smoothing, gate
        self.reset()

    def reset(self) -> None:
        self._mean: Array | None = None
        self._command: int | None = None
        if self.gate:
            self.gate.reset()

    def __call__(self, probabilities: Array, elapsed: float, threshold: float) -> tuple[Array, int | None, Status]:
        """The smoothed probabilities, and the chosen class's position, after a window with these probabilities."""
        mean = probabilities
        if self._smoothing and self._mean is not None:
            kept = math.exp(-elapsed / self._smoothing)
            mean = kept * self._mean + (1 - kept) * probabilities
        self._mean, shares, running = mean, mean, self._command
        self._command = None
        if self.gate:
            if not self.gate(probabilities, elapsed):
                return mean, None, "rest"
            shares = np.where(np.arange(len(mean)) == self.gate.rest, 0, mean + 1e-300)
            shares /= shares.sum()
        best = int(shares.argmax())
        if self.gate and running is not None and shares[best] < _SWITCH * shares[running]:
            best = running
        if shares[best] < threshold:
            return mean, None, "unsure"
        self._command = best
        return mean, best, "ok"
