"""PhysioNet's motor-imagery files in a user's folder. Their events T1 and T2 mean other things from run to run.

From what the user named (files, folders, globs, templates, manifests, BIDS roots) to one list of recordings.
"""

import glob
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from bci_mtml.datasets.csv_text import find_header, folded, read_text, too_many_cells
from bci_mtml.datasets.events import parse_events
from bci_mtml.datasets.files.layout import (
    GROUPS,
    SPELLINGS,
    Clue,
    Entry,
    column_name,
    in_recording_order,
    is_template,
    lay_out,
    no_match,
    read_template,
)
from bci_mtml.datasets.files.search import (
    MAX_FILES,
    files_in,
    is_bids,
    is_folder,
    matches_of,
    recordings_among,
    stem_of,
)
from bci_mtml.datasets.formats import edf
from bci_mtml.datasets.formats.text_tables import SUFFIXES as TABLES
from bci_mtml.datasets.formats.text_tables import read_header
from bci_mtml.datasets.names import counted, listing
from bci_mtml.datasets.request import Request
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import note_inputs
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)


_NAME = re.compile(r"S\d{3}R(0[1-9]|1[0-4])\.edf", re.I)
_FIRST_CHANNELS = ["Fc5.", "Fc3.", "Fc1."]
_LEFT_RIGHT = {"T1": "left_hand", "T2": "right_hand"}
_HANDS_FEET = {"T1": "hands", "T2": "feet"}
_CUES = dict.fromkeys((3, 4, 7, 8, 11, 12), _LEFT_RIGHT) | dict.fromkeys((5, 6, 9, 10, 13, 14), _HANDS_FEET)
_IMAGINED = {4, 6, 8, 10, 12, 14}
_CLASSES = {"rest", *_LEFT_RIGHT.values(), *_HANDS_FEET.values()}


def with_physionet_events(entries: list[Entry], request: Request) -> list[Entry]:
    """PhysioNet's files get their run's events, and those of another task are left out. Others stay as they are."""
    runs = {entry.file: run for entry in entries if (run := _run_of(entry.file))}
    present = set(runs.values())
    if not runs or (not request.events and not set(request.classes or ()) <= _CLASSES):
        return entries
    if request.events:
        kept = _runs_for_events(present, " ".join(request.events.values()))
        events = {}
    else:
        kept = _runs_for_classes(present, set(request.classes or _LEFT_RIGHT.values()))
        rest = {"T0": "rest"} if "rest" in (request.classes or ()) else {}
        events = {run: rest | _CUES[run] for run in kept & set(_CUES)}
    if events or kept != present or kept & set(_CUES) - _IMAGINED:
        _tell(kept, present - kept, sum(run not in kept for run in runs.values()))
    return [
        replace(entry, events=events.get(runs[entry.file])) if entry.file in runs else entry
        for entry in entries
        if entry.file not in runs or runs[entry.file] in kept
    ]


def _run_of(file: Path) -> int | None:
    try:
        match = _NAME.fullmatch(file.name)
        return int(match[1]) if match and edf.read_header(file).labels[:3] == _FIRST_CHANNELS else None
    except ValueError:  # what is wrong with a damaged file is for its reader to say
        return None


def _runs_for_events(present: set[int], classes: str) -> set[int]:
    """The user's names hold for one kind of run only: the left and right hand's, unless they speak of feet."""
    cues = _HANDS_FEET if re.search("f[eo]+t", classes, re.I) else _LEFT_RIGHT
    return {run for run in present if _CUES.get(run) == cues} or present


def _runs_for_classes(present: set[int], classes: set[str]) -> set[int]:
    cued = present & set(_CUES)
    wanted = {run for run in cued if classes & set(_CUES[run].values())} or cued
    return wanted & _IMAGINED or wanted or present


def _tell(kept: set[int], left_out: set[int], n_files: int) -> None:
    told = f"These are PhysioNet's recordings. Reading {_described(kept)}."
    if left_out:
        told += f" Leaving out {counted(n_files, 'file')}: {_described(left_out)}."
    is_mixed = bool(kept & _IMAGINED and kept - _IMAGINED)
    advice = " Without `events=`, only the imagined movements are read." * is_mixed
    logger.log(logging.WARNING if left_out or is_mixed else logging.INFO, "%s%s", told, advice)


def _described(runs: set[int]) -> str:
    tasks: dict[str, list[str]] = {}
    for run in sorted(runs):
        movement = f"{'imagined' if run in _IMAGINED else 'executed'} {' or '.join(_CUES.get(run, {}).values())}"
        tasks.setdefault(movement if run in _CUES else "no cues", []).append(str(run))
    return "; ".join(f"run{'s' * (len(numbers) > 1)} {listing(numbers)} ({task})" for task, numbers in tasks.items())


MAX_BYTES = 10 * 2**20
_NO_RECORDING = "Nor is it a table of samples, whose header names electrodes and a column of times or markers."
_WORKBOOKS = (".xlsx", ".xls", ".ods")
_TEMPLATE_ADVICE = 'If that is wrong, give a template in quotes, such as "data/{subject}/day{session}/run{run}.edf".'


def read_manifest(path: Path) -> list[Entry]:
    """The manifest's recordings, in recording order. Every file is checked to exist."""
    entries = []
    lines: dict[str, int] = {}
    spellings: dict[tuple[str, str], str] = {}

    def spelt(column: str, name: str) -> str:
        return spellings.setdefault((column, folded([name])[0]), group_name(name))

    rows = _rows(path)
    with_sessions = {row.get("subject") for _, row in rows if row.get("session")}
    for line, row in rows:
        where = f"{path}, line {line}"
        for column in ["file", "subject"] + ["session"] * (row.get("subject") in with_sessions):
            if not row.get(column):
                raise InputError(f"{where}: the column '{column}' is empty. Fill it in on every line.")
        file = _locate(row["file"], path.parent, where)
        if (first := lines.setdefault(os.path.realpath(file), line)) != line:
            raise InputError(f"{where}: {row['file']} is on line {first} too. List each recording once.")
        events = parse_events(row["events"], where) if row.get("events") else None
        entries.append(
            Entry(
                file=file,
                subject=spelt("subject", row["subject"]),
                session=spelt("session", row.get("session") or "0"),
                run=row.get("run", ""),
                events=events and {event: spelt("class", name) for event, name in events.items()},
                label_file=_locate(row["labels"], path.parent, where) if row.get("labels") else None,
                conditions={name: spelt(name, cell) for name, cell in row.items() if name not in SPELLINGS and cell},
            )
        )
    if not entries:
        raise InputError(f"{path} lists no recordings. Add a line for each, below the header.")
    return in_recording_order(entries)


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The line number and the cells, by column, of each row below the header."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES >> 20} MB, the limit for a manifest, which only lists files. {_NO_RECORDING}"
        )
    if (found := find_header(path, is_manifest_header)) is None:
        raise InputError(
            f"{path} has no header with the columns 'file' and 'subject', which a manifest needs "
            f"('session' and 'events' are optional). It starts with {read_text(path).strip()[:60]!r}. " + _NO_RECORDING
        )
    header, rows, _ = found
    columns = _columns(header, path)
    return [(line, _by_column(cells, columns, f"{path}, line {line}")) for line, cells in rows]


def is_manifest_header(header: list[str]) -> bool:
    return {"file", "subject"} <= set(map(column_name, header))


def _columns(header: list[str], path: Path) -> list[str]:
    """A condition is called by its title. A column without a title is ignored."""
    columns: list[str] = []
    for title in header:
        name = column_name(title) or group_name(title)
        if name in SPELLINGS and name in columns:
            twins = listing(other for other in header if column_name(other) == name)
            raise InputError(f"{path} has more than one column for '{name}' ({twins}). Keep one.")
        if name and name in columns:
            logger.warning("%s has more than one column '%s'. Only the first is read.", path, name)
        columns.append("" if name in columns else name)
    return columns[: max(index for index, title in enumerate(header) if title) + 1]


def _by_column(cells: list[str], columns: list[str], where: str) -> dict[str, str]:
    row = dict(zip(columns, cells, strict=False))
    last = columns[-1]
    if surplus := list(filter(None, cells[len(columns) :])):
        if last != "events" or "=" not in surplus[-1]:
            raise too_many_cells(where)
        row[last] = ",".join([row[last], *surplus])  # typed without quotes
    row.pop("", None)
    return row


def _locate(name: str, folder: Path, where: str) -> Path:
    """Find the file as Windows would: with either kind of slash, and in any letter case or Unicode form."""
    given = folder / os.path.expanduser(name.strip('"').replace("\\", "/"))
    if os.path.exists(given):
        return given
    found = Path()
    for part in given.parts:
        alike = [found / part] if os.path.exists(found / part) else []
        if not alike and found.is_dir():
            alike = [other for other in found.iterdir() if folded([other.name]) == folded([part])]
        if len(alike) != 1:
            raise InputError(f"{where}: there is no file {given}. Paths count from the manifest's folder.")
        found = alike[0]
    return found


@dataclass
class Listing:
    """`source` names the data set in messages and results."""

    source: str
    entries: list[Entry] = field(default_factory=list)
    bids_roots: list[Path] = field(default_factory=list)
    may_lack_cues: bool = False  # nobody listed the files one by one, so some may be of other tasks, such as rest
    named_after_files: bool = False
    of_other_tasks: list[Entry] = field(default_factory=list, repr=False)  # found, and not to be read


def list_recordings(names: Sequence[str], request: Request) -> Listing:
    paths = [_as_path(name) for name in names]
    found = Listing(str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more")
    loose: list[Path] = []
    fields: dict[Path, dict[str, str]] = {}
    for name, path in zip(names, paths, strict=True):
        if not path.exists():
            if is_template(str(path)):
                fields |= read_template(str(path))
            else:
                loose += _matches(name, path)
        elif is_folder(path) and is_bids(path):
            from bci_mtml.datasets.files.bids import read_bids

            found.entries += read_bids(path)
            found.bids_roots.append(path)
        elif is_folder(path):
            loose += _files_of_folder(path)
        elif path.suffix.lower() in TABLES and not read_header(path) and (len(paths) == 1 or _is_manifest(path)):
            note_inputs([path])
            found.entries += read_manifest(path)
        elif len(paths) > 1:
            loose.append(path)
        elif path.suffix.lower() in _WORKBOOKS:
            raise InputError(f"{path} is a workbook. Save the manifest as CSV (File > Save As), and give that.")
        else:
            found.entries.append(Entry(path, stem_of(path), run="0", unstated=GROUPS))
            found.named_after_files = True
    if loose or not (found.entries or fields):
        recordings = recordings_among(loose, found.source)
        if skipped := set(paths) & set(loose) - set(recordings):
            logger.info("Not read as separate recordings: %s.", listing(path.name for path in skipped))
        fields = {path: {} for path in recordings} | fields
    listed = {os.path.realpath(entry.file) for entry in found.entries}
    if fields := {path: values for path, values in fields.items() if os.path.realpath(path) not in listed}:
        _add_found(found, fields, request)
    found.may_lack_cues = bool(fields or found.bids_roots)
    return found


def _as_path(name: str) -> Path:
    """A path typed for Windows serves anywhere."""
    path = Path(os.path.expanduser(name))
    return path if path.exists() else Path(os.path.expanduser(name.replace("\\", "/")))


def _matches(name: str, pattern: Path) -> list[Path]:
    if glob.escape(str(pattern)) == str(pattern):
        raise InputError(f"{name}: no such file or folder.")
    if not (files := list(matches_of(str(pattern)))):
        raise no_match(name, str(pattern))
    return files


def _files_of_folder(folder: Path) -> list[Path]:
    for table in sorted(folder.glob("[!.]*.[ct]sv")):
        if _is_manifest(table):
            logger.info("%s looks like a manifest. It is used only if you give it in the folder's place.", table)
    return list(islice(files_in(folder), MAX_FILES + 1))


def _is_manifest(table: Path) -> bool:
    try:
        return table.stat().st_size <= MAX_BYTES and find_header(table, is_manifest_header) is not None
    except (InputError, OSError):  # a stray table is no reason to stop
        return False


def _add_found(found: Listing, fields: dict[Path, dict[str, str]], request: Request) -> None:
    entries, clue = lay_out(fields)
    people = listing(entry.subject for entry in entries)
    if clue is Clue.NONE:
        logger.info("No name tells people apart, so all is taken to be of one person, %s. %s", people, _TEMPLATE_ADVICE)
    elif clue is Clue.LABEL:
        logger.info("People were told apart by %s, such as %s in %s.", clue.value, entries[0].subject, entries[0].file)
    elif clue is not Clue.STATED:
        logger.warning("People were told apart by %s, which is a guess: %s. %s", clue.value, people, _TEMPLATE_ADVICE)
    found.named_after_files = clue in (Clue.FILE, Clue.NONE) and not found.entries
    found.entries += with_physionet_events(entries, request)
    kept = {entry.file for entry in found.entries}
    found.of_other_tasks = [entry for entry in entries if entry.file not in kept]
