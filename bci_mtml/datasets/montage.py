"""A montage that the user names, and which channel each of its electrodes is."""

import difflib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bci_mtml.datasets.channels import channel_key, channel_keys, electrodes, is_eeg
from bci_mtml.datasets.inputs import in_metres
from bci_mtml.datasets.names import listing
from bci_mtml.datasets.trials import Place
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import note_inputs

logger = logging.getLogger(__name__)

_DIGITISERS = {".fif": "read_dig_fif", ".bvct": "read_dig_captrak", ".xml": "read_dig_egi", ".hpts": "read_dig_hpts"}
_MIDLINE = {"FZ", "CZ", "PZ"}  # names that only the 10-20 system has


@dataclass(frozen=True)
class Montage:
    """Its electrodes in their order, in MNE's head frame and in metres."""

    title: str
    places: dict[str, Place]


def read_montage(source: str | os.PathLike[str]) -> Montage:
    """One of MNE's standard montages, or a file that MNE reads."""
    import mne

    from bci_mtml.datasets.quiet import quiet_libraries

    title, path = os.fspath(source), Path(source).expanduser()
    known = {name.casefold(): name for name in mne.channels.get_builtin_montages()}
    name = title.casefold().replace("standard_", "colin27_")  # as MNE called them before 1.13
    if name not in known and not path.is_file():
        close = [known[key] for key in difflib.get_close_matches(name, known)]
        raise InputError(
            f"The montage {title} is neither a file nor one of MNE's standard montages. "
            + (f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(known.values())}.")
        )
    try:
        with quiet_libraries():
            if name in known:
                found = mne.channels.make_standard_montage(known[name])
            else:
                note_inputs([path])
                found = getattr(mne.channels, _DIGITISERS.get(path.suffix.lower(), "read_custom_montage"))(path)
            places = in_metres(mne.channels.transform_to_head(found).get_positions()["ch_pos"])
    except Exception as error:  # MNE's readers fail on other files with errors of every type
        raise InputError(
            f"{title} is not a montage that MNE reads ({' '.join(str(error).split())[:300]}). "
            "Give one that is, such as a CSV file with the columns name, x, y and z."
        ) from error
    if not places:
        raise InputError(f"The montage {title} holds no positions of electrodes. Give another.")
    return Montage(title, places)


def place_channels(
    ch_names: Sequence[str], montage: Montage | str | os.PathLike[str], where: str
) -> tuple[tuple[str, ...], dict[str, Place]]:
    """A name for each channel, and the positions under those names. Channels that are not EEG are passed over.

    They are matched by name if half of them can be, and else in order, which gives them the montage's names.
    """
    montage = montage if isinstance(montage, Montage) else read_montage(montage)
    by_key = {channel_key(name): place for name, place in montage.places.items()}
    eeg = list(filter(is_eeg, ch_names))
    eeg = eeg if len(eeg) == len(montage.places) else electrodes(eeg)
    named = {name: by_key[key] for name, key in zip(eeg, channel_keys(eeg), strict=True) if key in by_key}
    pairs = dict(zip(eeg, montage.places, strict=True)) if len(eeg) == len(montage.places) else {}
    # A few names may agree by chance, as BioSemi's C3 does with that of the 10-20 system.
    if named and 2 * len(named) >= min(len(eeg), len(montage.places)):
        if pairs and all(place == montage.places[pairs[name]] for name, place in named.items()):
            named = dict(zip(eeg, montage.places.values(), strict=True))  # EGI's reference has many names
        if lacking := [name for name in eeg if name not in named]:
            logger.warning("%s: the montage %s has no position for %s.", where, montage.title, listing(lacking))
        return tuple(ch_names), named
    if not pairs:
        raise InputError(
            f"{where} has {len(eeg)} EEG channels ({listing(eeg)}), and the montage {montage.title} has "
            f"{len(montage.places)} with other names ({listing(montage.places)}). Give the montage of this cap, or "
            "name the channels as it does (`channel_names=`)."
        )
    if _MIDLINE.intersection(map(channel_key, eeg)):
        logger.warning("%s names its electrodes itself; the montage %s renames them in order.", where, montage.title)
    return tuple(pairs.get(name, name) for name in ch_names), dict(montage.places)
