"""Where electrodes lie on the head, and estimating one from the others."""

from collections.abc import Sequence
from functools import cache

import mne
import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.data.channels import channel_key


@cache
def _positions() -> dict[str, Array]:
    places = mne.channels.make_standard_montage("colin27_1005").get_positions()["ch_pos"]
    return {channel_key(name): place for name, place in places.items()}


def distance_to(name: str, others: Sequence[str]) -> float:
    """Metres to the nearest of the `others`; infinite for a name outside the 10-05 system."""
    places = [_positions().get(channel_key(other)) for other in others]
    place = _positions().get(channel_key(name), np.full(3, np.inf))
    return float(min((np.linalg.norm(place - other) for other in places if other is not None), default=np.inf))


def interpolation(wanted: Sequence[str], found: Sequence[str]) -> Array:
    """(wanted, found): MNE's spherical splines. A wanted channel that was found is taken as it is."""
    names = list(dict.fromkeys(map(channel_key, [*found, *wanted])))
    raw = mne.io.RawArray(np.eye(len(names), len(found)), mne.create_info(names, 1.0, "eeg"), verbose="error")
    if len(names) > len(found):
        places = {name: _positions()[name] for name in names if name in _positions()}
        raw.set_channel_types({name: "misc" for name in names if name not in places}, verbose="error")
        raw.set_montage(mne.channels.make_dig_montage(places, coord_frame="head"), verbose="error")
        raw.info["bads"] = names[len(found) :]
        raw.interpolate_bads(verbose="error")
    return raw.get_data([names.index(channel_key(name)) for name in wanted])
