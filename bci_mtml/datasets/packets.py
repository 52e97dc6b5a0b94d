"""Counting the samples that a wireless amplifier lost, from the numbers of the packets that arrived."""

import math

import numpy as np

from bci_mtml.core.types import Array

GANGLION_PERIOD = 100  # its numbers run to 100, or from 101 to 200, and in either case may pass through 0
_LARGEST_STEP = 256
_FEWEST_STEPS = 4  # before the usual one is believed


class PacketCounter:
    """Boards number their packets differently, so the usual step and the range are learned from the numbers.

    A Cyton counts to 255 by ones, a Daisy by twos, a Muse gives twelve samples one number, and a Unicorn never wraps.
    Numbers with no usual step tell of no loss. Nor does the loss of a whole cycle, which only the time stamps show.
    """

    def __init__(self, period: int | None = None) -> None:
        self._period = period
        self._last: float | None = None
        self._lowest = math.inf
        self._highest = -math.inf
        self._n_samples = 0
        self._n_packets = 1
        self._step_counts = np.zeros(_LARGEST_STEP + 1, int)

    def count_lost(self, numbers: Array) -> Array:
        """For each of the next samples, how many are missing just before it."""
        numbers = np.round(np.nan_to_num(numbers, posinf=0, neginf=0))
        if self._period:
            numbers %= self._period
        steps = np.diff(numbers, prepend=numbers[0] if self._last is None else self._last)
        self._last = numbers[-1]
        self._lowest = min(self._lowest, numbers.min())
        self._highest = max(self._highest, numbers.max())
        self._n_samples += len(numbers)
        self._n_packets += int(np.count_nonzero(steps))
        forward = steps[(steps > 0) & (steps <= _LARGEST_STEP)].astype(int)
        self._step_counts += np.bincount(forward, minlength=len(self._step_counts))
        usual = int(self._step_counts.argmax())
        if self._step_counts[usual] < max(_FEWEST_STEPS, self._n_packets / 2):
            return np.zeros(len(numbers), int)
        steps[steps < 0] += self._highest - self._lowest + usual
        return np.maximum(steps // usual - 1, 0).astype(int) * round(self._n_samples / self._n_packets)
