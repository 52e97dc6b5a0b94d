"""The last seconds of a signal, as it came and band-passed, in memory of a fixed size."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array
from bci_mtml.data.preparation import CausalFilter

_LARGEST = 1e15  # no unit of EEG comes near; past it, squares and the filter's state could overflow


class Span(NamedTuple):
    """Views of a stretch of the history, good until its next `append`."""

    raw: Array  # (channels, samples); NaN where invalid
    filtered: Array
    times: Array
    after_gap: Array  # for each sample, whether some are missing just before it


class History:
    """Holds at least the last `length` samples. Samples are numbered from 0, the first ever appended.

    The filter starts afresh after an invalid sample or a gap, so neither stays in its state.
    """

    def __init__(self, n_channels: int, length: int, sections: Array) -> None:
        check_memory(32 * n_channels * length, "The signal's buffer", "Use fewer channels or a lower rate.")
        self.count = 0
        self._length, self._first, self._filter = length, 0, CausalFilter(sections)
        raw, filtered = np.zeros((2, n_channels, 2 * length))
        self._store = Span(raw, filtered, np.zeros(2 * length), np.zeros(2 * length, bool))

    @property
    def oldest(self) -> int:
        return max(0, self.count - self._length)

    def append(self, samples: Array, times: Array, after_gap: Array) -> None:
        """Add (channels, samples), of no more than `length` samples."""
        if self.count + len(times) - self._first > 2 * self._length:
            for store, kept in zip(self._store, self.span(self.oldest, self.count), strict=True):
                store[..., : self._length] = kept
            self._first = self.oldest
        new = self.span(self.count, self.count + len(times))
        new.raw[:], new.times[:], new.after_gap[:] = samples, times, after_gap
        valid = np.abs(samples) < _LARGEST
        if valid.all() and not after_gap.any():
            new.filtered[:] = self._filter(samples)
        else:
            new.raw[~valid] = np.nan
            self._filter_in_parts(new)
        self.count += len(times)

    def span(self, start: int, stop: int) -> Span:
        where = slice(max(start, self._first) - self._first, stop - self._first)
        return Span(*(store[..., where] for store in self._store))

    def _filter_in_parts(self, new: Span) -> None:
        valid = ~np.isnan(new.raw.sum(axis=0))
        cuts = np.flatnonzero((valid[1:] != valid[:-1]) | new.after_gap[1:]) + 1
        for start, stop in pairwise([0, *cuts, len(valid)]):
            if new.after_gap[start] or not valid[start]:
                self._filter.reset()
            new.filtered[:, start:stop] = self._filter(new.raw[:, start:stop]) if valid[start] else 0
