"""What `mne.Epochs` say of their trials, read the same way from a file and from memory."""

import html
import logging
from typing import TYPE_CHECKING, Any

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import as_text, group_name
from bci_mtml.core.types import Array
from bci_mtml.data.channels import electrodes, is_eeg
from bci_mtml.data.conditions import conditions_among

if TYPE_CHECKING:
    import mne

logger = logging.getLogger(__name__)


def eeg_channels(signal: Any, where: str) -> list[str]:
    """Of a recording or epochs: by type, and by name too, since most formats store no type."""
    types = dict(zip(signal.ch_names, signal.get_channel_types(), strict=True))
    if not (names := [name for name, kind in types.items() if kind in ("eeg", "csd") and is_eeg(name)]):
        found = ", ".join(f"{name} ({kind})" for name, kind in list(types.items())[:30])
        raise InputError(f"{where} has no EEG channels, only {found}. Mark them with set_channel_types.")
    return names


def good_channels(signal: Any, where: str) -> list[str]:
    names = electrodes(eeg := eeg_channels(signal, where))
    if others := [name for name in eeg if name not in names]:
        logger.warning("%s: leaving out %s, not named like electrodes (see `channels=`).", where, ", ".join(others))
    if bads := [name for name in names if name in signal.info["bads"]]:
        logger.warning("%s: leaving out %s, marked as bad.", where, ", ".join(bads))
    if len(bads) == len(names):
        raise InputError(f"{where}: every EEG channel is marked as bad. Unmark some, or name them (`channels=`).")
    return [name for name in names if name not in bads]


def fif_text(stored: str) -> str:
    """FIF stores what is beyond Latin-1 as `&#769;`, and MNE does not turn that back."""
    return html.unescape(stored) if "&#" in stored else stored


def event_names(epochs: "mne.BaseEpochs") -> list[str]:
    names = {code: fif_text(name) for name, code in epochs.event_id.items()}
    return [group_name(names[code]) for code in epochs.events[:, 2]]


def metadata_groups(epochs: "mne.BaseEpochs", where: str) -> dict[str, Array]:
    """Those of `subject`, `session` and `run` that the metadata has, whatever the case of their titles."""
    groups = {}
    for title, column in {} if epochs.metadata is None else epochs.metadata.items():
        if (name := str(title).strip().lower()) in ("subject", "session", "run"):
            if name in groups:
                raise InputError(f"{where}: the metadata has two columns for the {name}. Remove one.")
            if (blank := np.flatnonzero(column.isna())).size:
                raise InputError(f"{where}: epoch {blank[0]} has no {name} in the metadata. Fill it in.")
            groups[name] = as_text(np.array(column.tolist()))
    return groups


def metadata_conditions(epochs: "mne.BaseEpochs") -> dict[str, Array]:
    """The metadata's other columns, where they put the epochs in a few groups."""
    columns = {
        group_name(title).strip(): np.where(column.isna(), "", [group_name(value) for value in column.tolist()])
        for title, column in ({} if epochs.metadata is None else epochs.metadata).items()
        if str(title).strip().lower() not in ("subject", "session", "run")
    }
    return conditions_among(columns, np.array(event_names(epochs)))
