"""Listing the EEG recordings of a BIDS root."""

import logging
import re
from collections import Counter
from pathlib import Path, PureWindowsPath

import mne_bids
import pandas as pd

from bci_mtml.datasets.files.layout import Entry, in_recording_order
from bci_mtml.datasets.formats.sidecars import table_rows
from bci_mtml.datasets.names import natural_key
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

_SUFFIXES = (".edf", ".bdf", ".vhdr", ".set", ".fif", ".gdf", ".xdf")


def read_bids(root: Path) -> list[Entry]:
    """The recordings in the order of their `acq_time` if each has a different one, else of their names."""
    found = [*root.glob("sub-*/eeg/sub-*_eeg.*"), *root.glob("sub-*/ses-*/eeg/sub-*_eeg.*")]
    files = sorted((file for file in found if file.suffix.lower() in _SUFFIXES), key=lambda f: natural_key(f.name))
    # LabRecorder's original may lie beside its conversion, and MNE reads a split file from its first part.
    stems = Counter(file.stem for file in files)
    files = [file for file in files if file.suffix != ".xdf" or stems[file.stem] == 1]
    files = [file for file in files if not re.search(r"_split-0*(?!0*1_)\d+_", file.name)]
    if not files:
        raise InputError(
            f"{root} is a folder, but no BIDS root with EEG (sub-*/eeg/sub-*_eeg.edf and the like). "
            "Give one recording, or a manifest: a CSV with the columns file and subject."
        )
    entities = [mne_bids.get_entities_from_fname(file.name, on_error="ignore") for file in files]
    telling = [key for key in ("task", "acquisition") if len({found[key] for found in entities}) > 1]
    subjects: dict[str, list[Entry]] = {}
    for file, found_in in zip(files, entities, strict=True):
        run = "-".join(found_in[key] for key in (*telling, "run") if found_in[key])
        entry = Entry(file, found_in["subject"], found_in["session"] or "0", run or "0")
        subjects.setdefault(entry.subject, []).append(entry)
    return [entry for entries in subjects.values() for entry in _in_order(entries)]


def _in_order(entries: list[Entry]) -> list[Entry]:
    times: dict[str, pd.Timestamp] = {}
    for folder in {entry.file.parent.parent for entry in entries}:
        for table in folder.glob("*_scans.tsv"):
            times |= _start_times(table)
    starts = [times.get(entry.file.name) for entry in entries]
    if None not in starts and len(set(starts)) == len(starts):
        return sorted(entries, key=lambda entry: times[entry.file.name])
    return in_recording_order(entries)


def _start_times(table: Path) -> dict[str, pd.Timestamp]:
    rows = [(line, row) for line, row in table_rows(table, "filename") if {"filename", "acq_time"} <= set(row)]
    times = {}
    for line, row in rows:
        if pd.isna(time := pd.to_datetime(row["acq_time"], format="ISO8601", utc=True, errors="coerce")):
            logger.warning(
                "%s, line %d: cannot read the time %r, so the recordings are taken in the order of their names. "
                "Write it as 2020-03-14T09:30:00.",
                *(table, line, row["acq_time"]),
            )
            return {}
        times[PureWindowsPath(row["filename"]).name] = time
    return times
