"""Bringing signals to one sampling rate and one unit."""

from fractions import Fraction

import numpy as np
from scipy import signal

from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array
from bci_mtml.core.validation import Kind

MICROVOLTS_PER_VOLT = 1e6
# A recording that swings by more than this, offsets apart, is in microvolts whatever unit it names.
MOST_VOLTS = 0.05


def resampled(data: Array, sfreq: float, new_sfreq: float) -> Array:
    """Resample along the last axis. The first sample keeps its time."""
    if new_sfreq == sfreq:
        return data
    check_memory(data.nbytes * new_sfreq / sfreq, f"The data at {new_sfreq:g} Hz", "Lower `resample=`.")
    # Cues must still fall in place after an hour at a rate such as 499.997 Hz.
    ratio = Fraction(new_sfreq / sfreq).limit_denominator(200_000)
    # The polyphase filter would turn a large offset into ripple.
    offset = data.mean(axis=-1, keepdims=True)
    return offset + signal.resample_poly(data - offset, *ratio.as_integer_ratio(), axis=-1, padtype="edge")


def typical_amplitude(X: Array, kind: Kind) -> float:
    """The median standard deviation of the channels that are not flat."""
    variances = X.var(axis=2) if kind == "epochs" else np.diagonal(X, axis1=1, axis2=2)
    live = variances[variances > 1e-20 * variances.max(axis=1, keepdims=True)]
    return float(np.sqrt(np.median(live))) if live.size else 0.0
