"""Bringing signals to one sampling rate."""

from fractions import Fraction

from scipy import signal

from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array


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
