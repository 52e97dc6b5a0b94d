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
    """Holds at least the last `length` samples. Samples are numbered from `first`.

    The filter starts afresh after a gap. In place of an invalid sample it gets that channel's last valid one.
    """

    def __init__(self, n_channels: int, length: int, sections: Array, first: int = 0) -> None:
        check_memory(32 * n_channels * length, "The signal's buffer", "Use fewer channels or a lower rate.")
        self.count = self.first = self._filtered = first
        self._held: Array = np.zeros((n_channels, 1))
        self._length, self._offset, self._filter = length, first, CausalFilter(sections)
        raw, filtered = np.zeros((2, n_channels, 2 * length))
        self._store = Span(raw, filtered, np.zeros(2 * length), np.zeros(2 * length, bool))

    @property
    def oldest(self) -> int:
        return max(self.first, self.count - self._length)

    @property
    def times(self) -> Array:
        """From the `oldest` sample on."""
        return self._store.times[self.oldest - self._offset : self.count - self._offset]

    def append(self, samples: Array, times: Array, after_gap: Array) -> None:
        """Add (channels, samples), of no more than `length` samples."""
        if self.count + len(times) - self._offset > 2 * self._length:
            for store, kept in zip(self._store, self.span(self.oldest, self.count), strict=True):
                store[..., : self._length] = kept
            self._offset = self.oldest
        store, new = self._store, slice(self.count - self._offset, self.count - self._offset + len(times))
        store.raw[:, new], store.times[new], store.after_gap[new] = samples, times, after_gap
        self.count += len(times)

    def span(self, start: int, stop: int) -> Span:
        # Filtering waits until here: a call costs the same for one sample as for a step's.
        if self._filtered < self.count:
            self._filter_in(self._views(self._filtered, self.count))
            self._filtered = self.count
        return self._views(start, stop)

    def _views(self, start: int, stop: int) -> Span:
        store, where = self._store, slice(max(start, self._offset) - self._offset, stop - self._offset)
        return Span(store.raw[:, where], store.filtered[:, where], store.times[where], store.after_gap[where])

    def _filter_in(self, new: Span) -> None:
        samples, count = new.raw, len(new.times)
        if not (valid := np.abs(samples) < _LARGEST).all():
            new.raw[~valid] = np.nan
            last_valid = np.maximum.accumulate(valid * np.arange(1, count + 1), axis=1)
            samples = np.take_along_axis(np.c_[self._held, samples], last_valid, axis=1)
        self._held = samples[:, -1:].copy()
        for start, stop in pairwise([0, *(new.after_gap[1:].nonzero()[0] + 1), count]):
            if new.after_gap[start]:
                self._filter.reset()
            new.filtered[:, start:stop] = self._filter(samples[:, start:stop])
