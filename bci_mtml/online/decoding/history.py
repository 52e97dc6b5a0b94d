"""The last seconds of a signal, as it came and band-passed, in memory of a fixed size."""

from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.signal import sosfilt, sosfilt_zi

from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array

_LARGEST = 1e15  # no unit of EEG comes near; past it, squares and the filter's state could overflow
_LONGEST_BLOCK = 128  # samples; past it, the matrix takes longer than the recursion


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
        self._length = length
        self._offset = first
        self._filter = _Filter(sections)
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
            for column, kept in zip(self._store, self.span(self.oldest, self.count), strict=True):
                column[..., : self._length] = kept
            self._offset = self.oldest
        store = self._store
        new = slice(self.count - self._offset, self.count - self._offset + len(times))
        store.raw[:, new] = samples
        store.times[new] = times
        store.after_gap[new] = after_gap
        self.count += len(times)

    def span(self, start: int, stop: int) -> Span:
        # Filtering waits until here: a call costs the same for one sample as for a step's.
        if self._filtered < self.count:
            self._filter_in(self._views(self._filtered, self.count))
            self._filtered = self.count
        return self._views(start, stop)

    def _views(self, start: int, stop: int) -> Span:
        store = self._store
        where = slice(max(start, self._offset) - self._offset, stop - self._offset)
        return Span(store.raw[:, where], store.filtered[:, where], store.times[where], store.after_gap[where])

    def _filter_in(self, new: Span) -> None:
        samples = new.raw
        count = len(new.times)
        if not (valid := np.abs(samples) < _LARGEST).all():
            new.raw[~valid] = np.nan
            last_valid = np.maximum.accumulate(valid * np.arange(1, count + 1), axis=1)
            samples = np.take_along_axis(np.c_[self._held, samples], last_valid, axis=1)
        self._held = samples[:, -1:].copy()
        for start, stop in pairwise([0, *(new.after_gap[1:].nonzero()[0] + 1), count]):
            if new.after_gap[start]:
                self._filter.reset()
            new.filtered[:, start:stop] = self._filter(samples[:, start:stop])


class _Filter:
    """As `CausalFilter`, but a few samples go through one matrix product.

    With `CausalFilter` in its place, a whole decision on 64 channels took 13% longer.
    """

    def __init__(self, sections: Array) -> None:
        self._sections = sections
        self._settled = sosfilt_zi(sections).ravel()
        self._matrix = lru_cache(4)(partial(_response_matrix, sections))
        self._state: Array | None = None  # (channels, 2 · sections)

    def __call__(self, chunk: Array) -> Array:
        state = chunk[:, :1] * self._settled if self._state is None else self._state
        count = chunk.shape[1]
        given = np.concatenate([chunk, state], axis=1)
        result = given @ self._matrix(count) if count <= _LONGEST_BLOCK else _response(self._sections, given)
        self._state = result[:, count:]
        return result[:, :count]

    def reset(self) -> None:
        self._state = None


def _response(sections: Array, given: Array) -> Array:
    """From rows of samples followed by the state before them, to the filtered samples and the state after them."""
    samples, state = np.split(given, [-2 * len(sections)], axis=1)
    filtered, state = sosfilt(sections, samples, zi=state.reshape(len(given), -1, 2).swapaxes(0, 1))
    return np.c_[filtered, state.swapaxes(0, 1).reshape(len(given), -1)]


def _response_matrix(sections: Array, count: int) -> Array:
    return _response(sections, np.eye(count + 2 * len(sections)))
