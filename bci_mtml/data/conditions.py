"""A study's conditions, such as the cap: which columns are conditions, and which of them divide a session."""

from collections.abc import Mapping

import numpy as np

from bci_mtml.core.types import Array

_MOST_VALUES = 20
_FEWEST_TRIALS = 5  # of a value, or in a block, on average


def conditions_among(columns: Mapping[str, Array], y: Array) -> dict[str, Array]:
    """Of columns of text with an entry a trial, those that put the trials in a few groups.

    A reaction time does not, and a column that only repeats the class is no condition either.
    """
    return {name: values for name, values in columns.items() if _makes_groups(values, y)}


def _makes_groups(values: Array, y: Array) -> bool:
    n_values = len(set(values.tolist()))
    tells_the_class = len(set(zip(values.tolist(), y.tolist(), strict=True))) == n_values and len(set(y.tolist())) > 1
    return n_values == 1 or (n_values <= min(_MOST_VALUES, len(values) / _FEWEST_TRIALS) and not tells_the_class)


def comes_in_blocks(values: Array) -> bool:
    """Whether a condition lasts, as a cap does, rather than changing from trial to trial, as a kind of cue may."""
    n_blocks = 1 + int(np.count_nonzero(values[1:] != values[:-1]))
    return n_blocks <= max(len(set(values.tolist())), len(values) / _FEWEST_TRIALS)
