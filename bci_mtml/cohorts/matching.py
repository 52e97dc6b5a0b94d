"""Bringing a cohort's person to the user's electrodes, and their runs to one centre."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.channels import channel_key
from bci_mtml.data.coverage import near_motor_cortex
from bci_mtml.data.electrodes import distance_to, interpolation
from bci_mtml.preprocessing.recentring import Centre
from bci_mtml.preprocessing.runs import COMMONEST_SHARE

_NEAR_COHORT = 0.03
_MOST_INTERPOLATED_SHARE = 0.5  # of the cohort's channels: they cannot stand for a cap as dense as their own
_FEWEST_FOR_AVERAGE = 5  # channels; with fewer, the dimension that an average reference removes is too much to lose
_SHORTEST_RUN = 8  # trials; the mean of fewer says more about their classes than about drift


@dataclass(frozen=True, kw_only=True)
class ChannelMatch:
    names: tuple[str, ...]  # those of the user's that the cohort can serve
    mixing: Array  # (names, the cohort's channels)
    notices: list[str]

    @property
    def average_reference(self) -> bool:
        """Amplifiers differ in their reference."""
        return len(self.names) >= _FEWEST_FOR_AVERAGE


def check_channel_list(names: Sequence[str]) -> None:
    if isinstance(names, str):
        raise InputError(f"Give the channels as a list of names, such as ['C3', 'Cz', 'C4'], not as {names!r}.")
    keys = [channel_key(str(name)) for name in names]
    if twice := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
        raise InputError(f"The channels {' and '.join(twice)} are the same electrode. Name each once.")


def check_motor_cortex(names: Sequence[str], title: str) -> None:
    """Names that are all outside the 10-05 system, such as E36, are refused too."""
    if len(near_motor_cortex(names)) < 2:
        raise InputError(
            f"To start from {title}, two or more electrodes must lie over the motor cortex, such as C3 and C4, under "
            f"their 10-05 names. These are called {', '.join(names)}. Rename them (a file's with `channel_names=`), "
            "or fit a model of your own."
        )


def match_electrodes(wanted: Sequence[str] | None, found: Sequence[str] | None, title: str) -> ChannelMatch:
    """An electrode that the cohort lacks is interpolated if one of its own is near, and is otherwise left out."""
    if not found:
        raise InputError(f"The channels of {title} have no names. Add `ch_names` to it.")
    wanted = found if wanted is None else wanted
    keys = set(map(channel_key, found))
    lacking = [name for name in wanted if channel_key(name) not in keys]
    is_sparse = len(wanted) <= _MOST_INTERPOLATED_SHARE * len(found)
    near = [name for name in lacking if is_sparse and distance_to(name, found) < _NEAR_COHORT]
    left_out = [name for name in lacking if name not in near]
    notices = [
        f"The electrodes {', '.join(names)} are not in {title}; they are {outcome}."
        for names, outcome in ((near, "interpolated from its own"), (left_out, "left out"))
        if names
    ]
    if len(kept := tuple(name for name in wanted if name not in left_out)) < 2:
        raise InputError(
            f"Under two of the electrodes {', '.join(wanted)} are in {title}. Give them the same names, or pick "
            "fewer, to be interpolated (`channels=`)."
        )
    return ChannelMatch(names=kept, mixing=interpolation(kept, found), notices=notices)


def run_alignments(covariances: Array, y: Array, runs: Array) -> Iterator[tuple[Array, Array]]:
    """Each run's trials, and the map of the channels that moves it to the person's centre.

    Give every movement of a run, wanted or not. PhysioNet's feet share their runs with both hands only, and this
    makes those stand for the mean of left and right.
    """
    moving = y != "rest"
    common = Centre.of(covariances[moving])
    for run in np.unique(runs):
        rows = runs == run
        counts = np.unique(y[rows & moving], return_counts=True)[1]
        if counts.sum() >= _SHORTEST_RUN and counts.max() <= COMMONEST_SHARE * counts.sum():
            yield rows, common.root @ Centre.of(covariances[rows & moving]).whitener
        else:
            yield rows, np.eye(covariances.shape[-1])
