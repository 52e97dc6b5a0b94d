"""How a recording becomes trials: the rate, the band-pass filter and the window after the cue."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

import numpy as np
import scipy  # its `signal` is slow to import, and is loaded on first use

from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

FILTER_ORDER = 4
LATEST_END = 5.0  # of a whole trial's window, in seconds after the cue
END_STEP = 0.5  # it ends on a multiple of this


@dataclass(frozen=True)
class Preparation:
    """A Butterworth band-pass in Hz and a window in seconds after the cue (its end is excluded).

    A causal filter runs forwards only, as it must on a live stream; otherwise it runs both ways.
    """

    band: tuple[float, float] = (8.0, 30.0)
    window: tuple[float, float] = (0.5, 2.5)
    causal: bool = False

    def __post_init__(self) -> None:
        if len(self.band) != 2 or not 0 < self.band[0] < self.band[1] < np.inf:
            raise InputError(f"The band {self.band} needs two rising frequencies above 0, such as 8,30.")
        if len(self.window) != 2 or not -np.inf < self.window[0] < self.window[1] < np.inf:
            raise InputError(f"The window {self.window} needs a start and a later end, such as 0.5,2.5.")

    @classmethod
    def from_header(cls, stored: Mapping[str, Any]) -> Self:
        return cls(tuple(stored["band"]), tuple(stored["window"]), stored["causal"])

    @property
    def is_whole_trial(self) -> bool:
        """Whether the window is the default one, lengthened as `load_trials` does to the end of imagery."""
        return self.window != Preparation.window and self.window == Preparation().lengthened(self.window[1]).window

    def lengthened(self, imagery_end: float) -> Self:
        """With the window as near to the end of imagery as the step and the limit allow. It never gets shorter."""
        end = END_STEP * math.floor(min(imagery_end, LATEST_END) / END_STEP)
        return replace(self, window=(self.window[0], end)) if end > self.window[1] else self

    def n_samples(self, sfreq: float) -> int:
        return round((self.window[1] - self.window[0]) * sfreq)

    def sections(self, sfreq: float, where: str = "The data") -> Array:
        """The filter as second-order sections."""
        if self.band[1] >= sfreq / 2:
            raise InputError(
                f"{where} is sampled at {sfreq:g} Hz, so the band must end below its Nyquist frequency, "
                f"{sfreq / 2:g} Hz, not at {self.band[1]:g} Hz. Lower `band=`."
            )
        return _butterworth(*map(float, (*self.band, sfreq))).copy()


@lru_cache
def _butterworth(low: float, high: float, sfreq: float) -> Array:
    """Designing it takes longer than filtering a short recording."""
    return scipy.signal.butter(FILTER_ORDER, (low, high), "bandpass", fs=sfreq, output="sos")


class CausalFilter:
    """A forward filter that keeps its state, so the result does not depend on the chunk sizes."""

    def __init__(self, sections: Array) -> None:
        self._sections = sections
        self._state: Array | None = None

    def __call__(self, chunk: Array) -> Array:
        """Filter the next (channels, samples) of the signal."""
        if self._state is None:
            # Starting as if the first sample had always been there keeps a DC offset from ringing.
            self._state = scipy.signal.sosfilt_zi(self._sections)[:, None, :] * chunk[None, :, :1]
        filtered, self._state = scipy.signal.sosfilt(self._sections, chunk, zi=self._state)
        return filtered

    def reset(self) -> None:
        self._state = None


def resampled(data: Array, sfreq: float, new_sfreq: float) -> Array:
    """Resample along the last axis. The first sample keeps its time."""
    if new_sfreq == sfreq:
        return data
    check_memory(data.nbytes * new_sfreq / sfreq, f"The data at {new_sfreq:g} Hz", "Lower `resample=`.")
    # Cues must still fall in place after an hour at a rate such as 499.997 Hz.
    ratio = Fraction(new_sfreq / sfreq).limit_denominator(200_000)
    # The polyphase filter would turn a large offset into ripple.
    offset = data.mean(axis=-1, keepdims=True)
    return offset + scipy.signal.resample_poly(data - offset, *ratio.as_integer_ratio(), axis=-1, padtype="edge")
