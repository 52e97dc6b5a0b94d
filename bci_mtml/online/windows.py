"""From a signal at any rate to the covariances of its windows, with the gaps and faults that only samples show."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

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


class _Filter:
    """As `CausalFilter`, but a few samples go through one matrix product, which saves 13% of a whole decision.

    It starts afresh after a gap. In place of an invalid sample it takes that channel's last valid one.
    """

    def __init__(self, sections: Array, n_channels: int) -> None:
        self._sections = sections
        self._settled = sosfilt_zi(sections).ravel()
        self._matrix = lru_cache(4)(lambda size: _response(sections, np.eye(size)))
        self._state: Array | None = None  # (channels, 2 · sections)
        self._held: Array = np.zeros((n_channels, 1))

    def __call__(self, samples: Array, after_gap: Array, filtered: Array) -> None:
        """It fills `filtered`, and sets the invalid `samples` to NaN."""
        if not (valid := np.abs(samples) < _LARGEST).all():
            samples[~valid] = np.nan
            last_valid = np.maximum.accumulate(valid * np.arange(1, len(after_gap) + 1), axis=1)
            samples = np.take_along_axis(np.c_[self._held, samples], last_valid, axis=1)
        self._held = samples[:, -1:].copy()
        for start, stop in pairwise([0, *(after_gap[1:].nonzero()[0] + 1), len(after_gap)]):
            if after_gap[start] or self._state is None:
                self._state = samples[:, start, None] * self._settled
            given = np.concatenate([samples[:, start:stop], self._state], axis=1)
            is_short = stop - start <= _LONGEST_BLOCK
            result = given @ self._matrix(given.shape[1]) if is_short else _response(self._sections, given)
            filtered[:, start:stop], self._state = result[:, : stop - start], result[:, stop - start :]


def _response(sections: Array, given: Array) -> Array:
    """From rows of samples followed by the state before them, to the filtered samples and the state after them."""
    samples, state = np.split(given, [-2 * len(sections)], axis=1)
    filtered, state = sosfilt(sections, samples, zi=state.reshape(len(given), -1, 2).swapaxes(0, 1))
    return np.c_[filtered, state.swapaxes(0, 1).reshape(len(given), -1)]


@dataclass
class GapFinder:
    """A sample's delay is its stamp less its number over the rate. A gap is a lasting shift of the least delay.

    A shift of over `max_gap` is a gap once it has lasted for a second, and is marked there. One that no late
    packet could explain is a gap at once. Each sample is judged by the earlier ones, so chunk sizes do not matter.
    """

    sfreq: float
    max_gap: float
    _count: int = 0
    _start: int = 0  # the count at the last gap
    _least: float = math.nan
    _late: int = 0
    _gap_is_next: bool = False

    def mark(self) -> None:
        """Say that samples are missing before the next one, if there were any yet."""
        self._gap_is_next = self._count > 0

    def __call__(self, stamps: Array) -> Array:
        """For each of the next samples, whether a gap is marked just before it."""
        patience = math.ceil(_CATCH_UP_SECONDS * self.sfreq)
        return np.array([self._follows_gap(stamp, patience) for stamp in stamps.tolist()], dtype=bool)

    def _follows_gap(self, stamp: float, patience: int) -> bool:
        delay = stamp - self._count / self.sfreq
        shift = delay - self._least
        longest = self.max_gap + _LATE_SECONDS
        self._late = self._late + 1 if shift > self.max_gap else 0
        # The first packets may be late ones, so at first the delay may also fall.
        lowest = -longest if self._count - self._start <= patience else -self.max_gap
        is_gap = self._gap_is_next or shift > longest or shift < lowest or self._late > patience
        if is_gap or not self._count:
            self._least = delay
            self._late = 0
            self._start = self._count
            self._gap_is_next = False
        elif not self._late:
            self._least = min(delay, self._least + _DRIFT / self.sfreq)
        self._count += 1
        return is_gap


class Window(NamedTuple):
    covariance: Array  # (views, d, d), in the amplifier's reference
    faults: dict[int, ChannelState]


class Windows:
    """The newest stretch of signal. Its samples are numbered from `first`, up to `count`.

    The filter is designed for the signal's rate, so nothing is resampled: covariances do not depend on it.
    """

    def __init__(self, model: MultitaskDecoder, preparation: Preparation, sfreq: float, step: int, first: int) -> None:
        self.count = self.first = self._n_filtered = self._offset = first
        self.length = preparation.n_samples(sfreq)
        self._sfreq = sfreq
        self._features = model._model.features
        self._about: dict[str, Any] = {"ch_names": model.ch_names_, "sfreq": sfreq, "preparation": preparation}
        # Twice forwards has the gain of forwards and backwards at every frequency, and only comes later.
        passes = 1 if preparation.causal else 2
        sections = np.tile(preparation.sections(sfreq), (passes, 1))
        ringing = passes * math.log(_RINGING) / math.log(np.abs(sos2zpk(sections)[1]).max())
        self._settling = min(math.ceil(ringing), round(_MOST_SETTLING_SECONDS * sfreq))
        energy = sosfilt(sections, unit_impulse(self._settling)) ** 2
        lateness = 0 if preparation.causal else round(np.average(np.arange(len(energy)), weights=energy))
        self._cue_offset = (round(preparation.window[0] * sfreq) + lateness) / sfreq
        self._kept = self._settling + self.length + step + round(_LATE_CUE_SECONDS * sfreq)
        n_channels = len(model.ch_names_ or ())
        check_memory(32 * n_channels * self._kept, "The signal's buffer", "Use fewer channels or a lower rate.")
        self._filter = _Filter(sections, n_channels)
        self._raw, self._filtered = np.zeros((2, n_channels, 2 * self._kept))
        self._times = np.zeros(2 * self._kept)
        self._after_gap = np.zeros(2 * self._kept, bool)

    def append(self, samples: Array, times: Array, after_gap: Array) -> None:
        """Add (channels, samples), of no more than a window or a step."""
        if self.count + len(times) - self._offset > 2 * self._kept:
            kept = self._columns(self.count - self._kept, self.count)
            for store in (self._raw, self._filtered, self._times, self._after_gap):
                store[..., : self._kept] = store[..., kept]
            self._offset = self.count - self._kept
        new = slice(self.count - self._offset, self.count - self._offset + len(times))
        self._raw[:, new] = samples
        self._times[new] = times
        self._after_gap[new] = after_gap
        self.count += len(times)

    def ending_at(self, end: int, length: int) -> Window | None:
        """No longer than a trial's. None if there is a gap in it, or before it while the filter settles."""
        span = self._columns(end - length - self._settling, end)
        if self._after_gap[span].any():
            return None
        covariance = sample_covariances(self._filtered[None, :, span][..., -length:], self._features, self._sfreq)[0]
        powers = covariance.diagonal(axis1=1, axis2=2)[: self._features.n_broad_views].sum(axis=0)[: len(self._raw)]
        return Window(covariance, _sample_faults(self._raw[:, span], powers))

    def spectra_at(self, end: int) -> TrialSpectra | None:
        """Of the window that ends there, unless windows are too short to have one."""
        trial = Trials.of(self._filtered[None, :, self._columns(end - self.length, end)], "epochs", **self._about)
        return None if why_no_spectra(trial) else trial_spectra(trial)

    def end_of_trial(self, cue: float, tolerance: float) -> int | str | None:
        """Where the window of the trial cued at this time ends; None until it has; or why there is no such window."""
        opens = cue + self._cue_offset
        oldest = max(self.first, self.count - self._kept)
        times = self._times[oldest - self._offset : self.count - self._offset]
        if not len(times) or times[-1] < opens:
            return None
        nearest = int(np.abs(times - opens).argmin())
        if (end := oldest + nearest + self.length) > self.count:
            return None
        if oldest > self.first and nearest < self._settling:
            return "it came too late"
        return "there is no signal from that time" if abs(times[nearest] - opens) > tolerance + 1 / self._sfreq else end

    def _columns(self, start: int, stop: int) -> slice:
        """Where these samples lie. Filtering waits until here: a call costs the same for one sample as for a step's."""
        if self._n_filtered < self.count:
            new = slice(self._n_filtered - self._offset, self.count - self._offset)
            self._filter(self._raw[:, new], self._after_gap[new], self._filtered[:, new])
            self._n_filtered = self.count
        return slice(max(start - self._offset, 0), stop - self._offset)
