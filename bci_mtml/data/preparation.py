"""How a recording becomes trials: the band-pass filter and the window after the cue."""

from dataclasses import dataclass

import numpy as np
from scipy import signal

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array

FILTER_ORDER = 4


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

    def n_samples(self, sfreq: float) -> int:
        return round((self.window[1] - self.window[0]) * sfreq)

    def sections(self, sfreq: float, where: str = "The data") -> Array:
        """The filter as second-order sections."""
        if self.band[1] >= sfreq / 2:
            raise InputError(
                f"{where} is sampled at {sfreq:g} Hz, so the band must end below its Nyquist frequency, "
                f"{sfreq / 2:g} Hz, not at {self.band[1]:g} Hz. Lower `band=`."
            )
        return signal.butter(FILTER_ORDER, self.band, "bandpass", fs=sfreq, output="sos")


class CausalFilter:
    """A forward filter that keeps its state, so the result does not depend on the chunk sizes."""

    def __init__(self, sections: Array) -> None:
        self._sections = sections
        self._state: Array | None = None

    def __call__(self, chunk: Array) -> Array:
        """Filter the next (channels, samples) of the signal."""
        if self._state is None:
            # Starting as if the first sample had always been there keeps a DC offset from ringing.
            self._state = signal.sosfilt_zi(self._sections)[:, None, :] * chunk[None, :, :1]
        filtered, self._state = signal.sosfilt(self._sections, chunk, zi=self._state)
        return filtered

    def reset(self) -> None:
        self._state = None
