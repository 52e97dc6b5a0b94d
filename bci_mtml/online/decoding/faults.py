"""Channel faults that only the samples show. The decoder's session finds the rest in the covariance."""

import math

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.online.decoding.decision import ChannelState

_STUCK_SHARE = 0.05  # of the samples
_FEWEST_STUCK = 8  # a coarse converter repeats a value a few times by chance
_WILD = 1e6  # times the median power: rounding would carry it into the other channels


def sample_faults(raw: Array, powers: Array) -> dict[int, ChannelState]:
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
