"""Telling volts from microvolts."""

from collections.abc import Iterable
from statistics import mode

import numpy as np

from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import Kind

MICROVOLTS_PER_VOLT = 1e6
UNIT_HINT = (
    "If its unit is neither microvolts nor volts, as with raw counts, give `scale=` the microvolts in one unit: "
    "0.02235 for a Cyton's counts."
)
# A signal that swings by more than this is in microvolts: where its file says volts, and where it names no unit.
_MOST_DECLARED_VOLTS, _MOST_UNDECLARED_VOLTS = 0.05, 1e-3
# Volts need no entry: they are told from microvolts by size, also where a stream names the wrong one.
_MICROVOLTS = {"mv": 1e3, "millivolts": 1e3, "-3": 1e3, "nv": 1e-3, "nanovolts": 1e-3, "-9": 1e-3}


def stream_scale(units: Iterable[str]) -> float:
    """What brings an LSL stream to microvolts or volts, by the unit that most of its channels name."""
    return _MICROVOLTS.get(mode([unit.lower() for unit in units if unit] or [""]), 1.0)


def is_in_volts(X: Array, kind: Kind = "epochs", *, declared: bool = True) -> bool:
    """Judged by the median standard deviation of the channels that are not flat."""
    variances = X.var(axis=2) if kind == "epochs" else np.diagonal(X, axis1=1, axis2=2)
    live = variances[variances > 1e-20 * variances.max(axis=1, keepdims=True)]
    return not live.size or np.sqrt(np.median(live)) < (_MOST_DECLARED_VOLTS if declared else _MOST_UNDECLARED_VOLTS)


def in_units_of(covariances: Array, power: float) -> Array:
    """Each of (trials, ..., d, d) in V² or µV², whichever brings its total power nearer to `power`."""
    powers = total_power(covariances)
    if len(powers) == 1 and power / 1e5 < powers[0] < power * 1e5:  # a stream's every decision comes by here
        return covariances
    step = MICROVOLTS_PER_VOLT**2
    factors = step ** np.round(np.log(power / powers) / np.log(step))
    return covariances if (factors == 1).all() else (covariances.T * factors).T


def total_power(covariances: Array) -> Array:
    return np.einsum("...ii->...", covariances).reshape(len(covariances), -1).sum(axis=1)
