"""BIDS: listing a root's recordings, and reading the tables beside each, which overrule the recording."""

import json
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import numpy as np

from bci_mtml.datasets.channels import channel_key, is_eeg
from bci_mtml.datasets.csv_text import as_number, find_header, read_text, too_many_cells
from bci_mtml.datasets.events import FILLED_IN, PAUSE, is_join
from bci_mtml.datasets.files.layout import Entry, in_recording_order
from bci_mtml.datasets.formats.timeline import annotate
from bci_mtml.datasets.inputs import in_metres
from bci_mtml.datasets.names import folded, listing, natural_key
from bci_mtml.datasets.trials import Place
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory

if TYPE_CHECKING:
    import mne  # archives are listed and read without it

logger = logging.getLogger(__name__)

Rows = dict[int, dict[str, str]]  # by line, the cells that are not blank
_SUFFIXES = (".edf", ".bdf", ".vhdr", ".set", ".fif", ".gdf", ".xdf")
_BLANK = ("", "n/a", "nan", "na")
_KNOWN_TYPE = re.compile(r"eeg|trig|[hv]?eog|e[cm]g|misc|ref|resp|gsr|ppg|temp|audio|eyegaze|pupil|sysclock|meg.*")
_NOSE_FIRST = ("ctf", "4dbti", "kityokogawa", "eeglab", "als")  # systems with x to the nose and y to the left
_RIGHT_FIRST = ("captrak", "elekta", "neuromag", "chieti", "ras", "acpc", "scanras", "mni", "fsaverage", "icbm")


def eeg_files(root: Path) -> Iterator[Path]:
    return chain(root.glob("sub-*/eeg/sub-*_eeg.*"), root.glob("sub-*/ses-*/eeg/sub-*_eeg.*"))


def read_bids(root: Path) -> list[Entry]:
    from mne_bids import get_entities_from_fname

    files = [file for file in eeg_files(root) if file.suffix.lower() in _SUFFIXES]
    files.sort(key=lambda file: natural_key(file.name))
    # LabRecorder's original may lie beside its conversion, and MNE reads a split file from its first part.
    stems = Counter(file.stem for file in files)
    files = [file for file in files if file.suffix != ".xdf" or stems[file.stem] == 1]
    if not (files := [file for file in files if not re.search(r"_split-0*(?!0*1_)\d+_", file.name)]):
        raise InputError(
            f"{root} is a folder, but no BIDS root with EEG (sub-*/eeg/sub-*_eeg.edf and the like). "
            "Give one recording, or a manifest: a CSV with the columns file and subject."
        )
    entities = {file: get_entities_from_fname(file.name, on_error="ignore") for file in files}
    telling = [key for key in ("task", "acquisition") if len({found[key] for found in entities.values()}) > 1]
    subjects = defaultdict(list)
    for file, found in entities.items():
        run = "-".join(found[key] for key in (*telling, "run") if found[key])
        subjects[found["subject"]].append(Entry(file, found["subject"], found["session"] or "0", run or "0"))
    return [entry for entries in subjects.values() for entry in _in_order(entries)]


def _in_order(entries: list[Entry]) -> list[Entry]:
    """That of their `acq_time` if each has a different one, else that of their names."""
    times: dict[str, float] = {}
    for folder in {entry.file.parent.parent for entry in entries}:
        for table in folder.glob("*_scans.tsv"):
            times |= _start_times(table)
    starts = {times.get(entry.file.name) for entry in entries}
    if None in starts or len(starts) < len(entries):
        return in_recording_order(entries)
    return sorted(entries, key=lambda entry: times[entry.file.name])


def _start_times(table: Path) -> dict[str, float]:
    import pandas as pd

    times = {}
    for line, row in _rows(table, "filename").items():
        if not {"filename", "acq_time"} <= set(row):
            continue
        if pd.isna(time := pd.to_datetime(row["acq_time"], format="ISO8601", utc=True, errors="coerce")):
            outcome = "so the recordings are taken in the order of their names. Write it as 2020-03-14T09:30:00"
            logger.warning("%s, line %d: cannot read the time %r, %s.", table, line, row["acq_time"], outcome)
            return {}
        times[PureWindowsPath(row["filename"]).name] = time.timestamp()
    return times


def sidecar(recording: Path, kind: str) -> Path | None:
    """The recording's table of `events` or `channels`, which it may inherit from a folder above."""
    if not (recording.name.startswith("sub-") and recording.stem.endswith("_eeg")):
        return None
    beside = recording.with_name(f"{recording.stem.removesuffix('_eeg')}_{kind}.tsv")
    if beside.is_file() or recording.absolute().parent.name != "eeg":
        return beside
    from mne_bids import get_bids_path_from_fname

    try:
        place = get_bids_path_from_fname(recording.absolute(), check=False)
    except (KeyError, ValueError, RuntimeError):  # a name that BIDS does not know inherits nothing
        return beside
    return Path(place.find_matching_sidecar(kind, ".tsv", on_error="ignore") or beside)


def apply_channels(signal: "mne.io.BaseRaw | mne.BaseEpochs", table: Path) -> None:
    names = {channel_key(name): name for name in signal.ch_names}
    absent = []
    for line, row in _rows(table, "name").items():
        given, stated = row.get("name", ""), row.get("type", "eeg")
        kind = {"eeg": "eeg", "trig": "stim"}.get(stated.casefold(), "misc")
        if not _KNOWN_TYPE.fullmatch(stated.casefold()) and is_eeg(given):
            logger.warning("%s, line %d: %s is left out, since its type is %r, not EEG.", table, line, given, stated)
        if name := given if given in signal.ch_names else names.get(channel_key(given)):
            if "type" in row and signal.get_channel_types([signal.ch_names.index(name)]) != [kind]:
                signal.set_channel_types({name: kind}, on_unit_change="ignore")
            if row.get("status", "").casefold() == "bad" and name not in signal.info["bads"]:
                signal.info["bads"].append(name)
        elif kind == "eeg" and is_eeg(given):
            absent.append(given)
    if absent:
        logger.warning("%s lists %s, which the recording lacks.", table, listing(absent))


def electrode_positions(recording: Path) -> dict[str, Place]:
    """From an `electrodes.tsv` beside the recording, if its `coordsystem.json` says which way the axes point."""
    entities = set(recording.stem.split("_"))
    for table in sorted(recording.parent.glob("sub-*_electrodes.tsv")) if recording.name.startswith("sub-") else ():
        stem = table.name.removesuffix("_electrodes.tsv")
        if not {part for part in stem.split("_") if not part.startswith("space-")} <= entities:
            continue
        try:
            description = table.with_name(f"{stem}_coordsystem.json").read_bytes()
            system = str(json.loads(description)["EEGCoordinateSystem"]).casefold()
            rows = [row for row in _rows(table, "name").values() if "name" in row]
            places = in_metres({row["name"]: [float(row.get(axis, "nan")) for axis in "xyz"] for row in rows})
        except (OSError, ValueError, KeyError, TypeError) as error:
            logger.warning("%s is ignored (%s: %s). `montage=` gives positions.", table, type(error).__name__, error)
            continue
        if system.startswith(_NOSE_FIRST):
            return {name: (-y, x, z) for name, (x, y, z) in places.items()}
        if system.startswith(_RIGHT_FIRST):
            return places
        logger.warning("%s is ignored: its system, %r, has unknown axes. `montage=` gives positions.", table, system)
    return {}


def apply_events(raw: "mne.io.BaseRaw", table: Path, class_column: str | None) -> bool:
    """Put the table's events in place of those in the recording. False if it has none."""
    rows = _rows(table, "onset")
    if untimed := [str(line) for line, row in rows.items() if row and "onset" not in row]:
        logger.warning("%s: leaving out the events without an onset, on line %s.", table, listing(untimed))
    if not (rows := {line: row for line, row in rows.items() if "onset" in row}):
        return False
    names = _event_names(rows, table, class_column)
    onsets = [_seconds(rows[line], "onset", f"{table}, line {line}") for line in names]
    durations = [_seconds(rows[line], "duration", f"{table}, line {line}") for line in names]
    if len(onsets) > 1 and np.median(onsets) > raw.duration:
        raise InputError(
            f"{table}: most onsets lie after the recording's end at {raw.duration:g} s. They must be in seconds, not "
            "in samples or milliseconds; if they are, the recording is cut short."
        )
    marks = enumerate(raw.annotations.description.tolist())
    raw.annotations.delete([index for index, text in marks if not is_join(text) and text not in (PAUSE, FILLED_IN)])
    annotate(raw, onsets, list(names.values()), durations)
    return True


def _event_names(rows: Rows, table: Path, class_column: str | None) -> dict[int, str]:
    """By line, for the rows that have one."""
    filled = {column for row in rows.values() for column in row} - {"onset", "duration"}
    if not filled and not class_column:
        return dict.fromkeys(rows, "n/a")
    wanted = [_column_name(class_column)] if class_column else ["trial_type", "stim_type", "value"]
    if (column := next((title for title in wanted if title in filled), None)) is None:
        raise InputError(
            f"{table} has nothing in a column {' or '.join(wanted)}. Name the column of classes (`class_column=`): "
            f"it has {listing(filled)}."
        )
    pairs = {line: (row[column], row.get("value", "na")) for line, row in rows.items() if column in row}
    # As in MNE-BIDS, a type that has several values is called `type/value`.
    n_values = Counter(name for name, _ in set(pairs.values()) if not class_column)
    return {line: f"{name}/{value}" if n_values[name] > 1 else name for line, (name, value) in pairs.items()}


def _seconds(row: dict[str, str], column: str, where: str) -> float:
    if (seconds := as_number(row.get(column, "0"))) is None or not math.isfinite(seconds):
        raise InputError(f"{where}: the {column} is {row[column]!r}. Write it in seconds, such as 12.5.")
    return seconds


def _rows(table: Path, required: str) -> Rows:
    check_memory(40 * table.stat().st_size, f"Reading {table}", "Split the recording.")
    if (found := find_header(table, lambda titles: required in titles)) is None:
        if not read_text(table).strip():
            return {}
        raise InputError(f"{table} has no header with the column '{required}'. Add it.")
    columns = list(map(_column_name, found[0]))
    rows = {}
    for line, cells in found[1]:
        if any(cells[len(columns) :]):
            raise too_many_cells(table, line)
        rows[line] = {key: cell for key, cell in zip(columns, cells, strict=False) if cell.casefold() not in _BLANK}
    return rows


def _column_name(title: str) -> str:
    return folded(title).replace(" ", "_")
