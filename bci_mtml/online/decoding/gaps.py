"""Telling lost samples from late ones, by their time stamps."""

import math

import numpy as np

from bci_mtml.core.types import Array

_LATE_SECONDS = 0.25  # wireless amplifiers, such as OpenBCI's, deliver packets up to 0.2 s late
_CATCH_UP_SECONDS = 1.0
_DRIFT = 0.02  # the share by which the true rate may fall short of the declared one


class GapFinder:
    """A sample's delay is its stamp less its number over the rate. A gap is a lasting shift of the least delay.

    A shift of over `max_gap` is a gap once it has lasted for a second, and is marked there. One that no late
    packet could explain is a gap at once. Each sample is judged by the earlier ones, so chunk sizes do not matter.
    """

    def __init__(self, sfreq: float, max_gap: float) -> None:
        self._sfreq = sfreq
        self._max_gap = max_gap
        self._patience = math.ceil(_CATCH_UP_SECONDS * sfreq)
        self._count = 0
        self._start = 0  # the count at the last gap
        self._least = math.nan
        self._late = 0
        self._gap_is_next = False

    def mark(self) -> None:
        """Say that samples are missing before the next one, if there were any yet."""
        self._gap_is_next = self._count > 0

    def __call__(self, stamps: Array) -> Array:
        """For each of the next samples, whether a gap is marked just before it."""
        return np.array([self._follows_gap(stamp) for stamp in stamps.tolist()], dtype=bool)

    def _follows_gap(self, stamp: float) -> bool:
        delay = stamp - self._count / self._sfreq
        shift = delay - self._least
        longest = self._max_gap + _LATE_SECONDS
        self._late = self._late + 1 if shift > self._max_gap else 0
        # The first packets may be late ones, so at first the delay may also fall.
        lowest = -longest if self._count - self._start <= self._patience else -self._max_gap
        is_gap = self._gap_is_next or shift > longest or shift < lowest or self._late > self._patience
        if is_gap or not self._count:
            self._least = delay
            self._late = 0
            self._start = self._count
            self._gap_is_next = False
        elif not self._late:
            self._least = min(delay, self._least + _DRIFT / self._sfreq)
        self._count += 1
        return is_gap
