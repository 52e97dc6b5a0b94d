"""From a signal at any rate to the covariances of its windows, with the gaps and faults that only samples show."""

import math
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.signal import sos2zpk, sosfilt, sosfilt_zi, unit_impulse

from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.covariances import sample_covariances
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.online.decision import ChannelState
from bci_mtml.report.spectra import TrialSpectra, trial_spectra, why_no_spectra
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

_STUCK_SHARE = 0.05  # of the samples
_FEWEST_STUCK = 8  # a coarse converter repeats a value a few times by chance
_WILD = 1e6  # times the median power: rounding would carry it into the other channels

_LARGEST = 1e15  # no unit of EEG comes near; past it, squares and the filter's state could overflow
_LONGEST_BLOCK = 128  # samples; past it, the matrix takes longer than the recursion

_LATE_SECONDS = 0.25  # wireless amplifiers, such as OpenBCI's, deliver packets up to 0.2 s late
_CATCH_UP_SECONDS = 1.0
_DRIFT = 0.02  # the share by which the true rate may fall short of the declared one

_LATE_CUE_SECONDS = 10
_MOST_SETTLING_SECONDS = 5
_RINGING = 1e-3  # what may be left of a disturbance when a window starts


def _sample_faults(raw: Array, powers: Array) -> dict[int, ChannelState]:
    """By channel, in (channels, samples) as they came. `powers` are those of the filtered signal."""
    highest, lowest = raw.max(axis=1, keepdims=True), raw.min(axis=1, keepdims=True)
    enough = max(_FEWEST_STUCK, round(_STUCK_SHARE * raw.shape[1]))
    at_limit = ((raw == highest) | (raw == lowest)).ravel().nonzero()[0] // raw.shape[1]
    live = sorted(power for power in powers.tolist() if power > 0) or [math.inf]
    # The later of these explains the earlier.
    found: dict[ChannelState, Array] = {
        "noisy": (powers > _WILD * live[(len(live) - 1) // 2]).nonzero()[0],
        "clipped": (np.bincount(at_limit) >= enough).nonzero()[0],
        "flat": _standing_still(raw, enough),
        "invalid": np.isnan(highest).nonzero()[0],
    }
    return {index: state for state, channels in found.items() for index in channels.tolist()}


def _standing_still(raw: Array, enough: int) -> Array:
    """The channels that keep one value for a block of `enough` samples."""
    blocks = raw[:, raw.shape[1] % enough :].reshape(len(raw), -1, enough)
    first = blocks[..., 0]
    rows, columns = ((first == blocks[..., -1]) & (first == blocks[..., enough // 2])).nonzero()
    return rows[np.ptp(blocks[rows, columns], axis=1) == 0] if len(rows) else rows


class _Span(NamedTuple):
    """Views of a stretch of the history, good until its next `append`."""

    raw: Array  # (channels, samples); NaN where invalid
    filtered: Array
    times: Array
    after_gap: Array  # for each sample, whether some are missing just before it


class _History:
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
        self._store = _Span(raw, filtered, np.zeros(2 * length), np.zeros(2 * length, bool))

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

    def span(self, start: int, stop: int) -> _Span:
        # Filtering waits until here: a call costs the same for one sample as for a step's.
        if self._filtered < self.count:
            self._filter_in(self._views(self._filtered, self.count))
            self._filtered = self.count
        return self._views(start, stop)

    def _views(self, start: int, stop: int) -> _Span:
        store = self._store
        where = slice(max(start, self._offset) - self._offset, stop - self._offset)
        return _Span(store.raw[:, where], store.filtered[:, where], store.times[where], store.after_gap[where])

    def _filter_in(self, new: _Span) -> None:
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


class Window(NamedTuple):
    covariance: Array  # (views, d, d), in the amplifier's reference
    faults: dict[int, ChannelState]


class Windows:
    """The filter is designed for the signal's rate, so nothing is resampled: covariances do not depend on it."""

    def __init__(
        self, model: MultitaskDecoder, preparation: Preparation, sfreq: float, step: float, first: int, where: str
    ) -> None:
        self.sfreq = sfreq
        self._features = model._model.features
        self._ch_names = model.ch_names_
        self._preparation = preparation
        self.length = preparation.n_samples(sfreq)
        self.step = round(step * sfreq) or 1
        # Twice forwards has the gain of forwards and backwards at every frequency, and only comes later.
        passes = 1 if preparation.causal else 2
        sections = np.tile(preparation.sections(sfreq, where), (passes, 1))
        ringing = passes * math.log(_RINGING) / math.log(np.abs(sos2zpk(sections)[1]).max())
        self._settling = min(math.ceil(ringing), round(_MOST_SETTLING_SECONDS * sfreq))
        energy = sosfilt(sections, unit_impulse(self._settling)) ** 2
        lateness = 0 if preparation.causal else round(np.average(np.arange(len(energy)), weights=energy))
        self._cue_offset = (round(preparation.window[0] * sfreq) + lateness) / sfreq
        kept = self._settling + self.length + self.step + round(_LATE_CUE_SECONDS * sfreq)
        self.history = _History(len(model.ch_names_ or ()), kept, sections, first)

    def ending_at(self, end: int, length: int) -> Window | None:
        """No longer than a trial's. None if there is a gap in it, or before it while the filter settles."""
        span = self.history.span(end - length - self._settling, end)
        if span.after_gap.any():
            return None
        covariance = sample_covariances(span.filtered[None, :, -length:], self._features, self.sfreq)[0]
        powers = covariance.diagonal(axis1=1, axis2=2)[: self._features.n_broad_views].sum(axis=0)[: len(span.raw)]
        return Window(covariance, _sample_faults(span.raw, powers))

    def spectra_at(self, end: int) -> TrialSpectra | None:
        """Of the window that ends there, unless windows are too short to have one."""
        epoch = self.history.span(end - self.length, end).filtered[None]
        trial = Trials.of(epoch, "epochs", ch_names=self._ch_names, sfreq=self.sfreq, preparation=self._preparation)
        return None if why_no_spectra(trial) else trial_spectra(trial)

    def end_of_trial(self, cue: float, tolerance: float) -> int | str | None:
        """Where the window of the trial cued at this time ends; None until it has; or why there is no such window."""
        history = self.history
        opens = cue + self._cue_offset
        if not len(times := history.times) or times[-1] < opens:
            return None
        start = history.oldest + (nearest := int(np.abs(times - opens).argmin()))
        if start + self.length > history.count:
            return None
        if history.oldest > history.first and nearest < self._settling:
            return "it came too late"
        if abs(times[nearest] - opens) > tolerance + 1 / self.sfreq:
            return "there is no signal from that time"
        return start + self.length
