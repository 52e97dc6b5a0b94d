"""A manifest: a CSV that lists recordings, with the subject and session of each."""

import logging
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import group_name
from bci_mtml.datasets.csv_text import find_header, folded, read_text
from bci_mtml.datasets.events import parse_events
from bci_mtml.datasets.names import in_serial_order, listing, serial_numbers

logger = logging.getLogger(__name__)

MAX_BYTES = 10 * 2**20
_SPELLINGS = {
    "file": ("file", "files", "filename", "filepath", "path", "recording"),
    "subject": ("subject", "subjects", "subjectid", "participant", "participantid"),
    "session": ("session", "sessions", "sessionid"),
    "run": ("run", "runs", "runid"),
    "events": ("events", "event"),
    "labels": ("labels", "labelfile"),
}


@dataclass(frozen=True)
class Entry:
    """One recording to read. An empty `run` is filled in from the order of the session's files."""

    file: Path
    subject: str
    session: str = "0"
    run: str = ""
    events: dict[str, str] | None = None
    label_file: Path | None = None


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
            )
        )
    if not entries:
        raise InputError(f"{path} lists no recordings. Add a line for each, below the header.")
    return in_recording_order(entries)


def in_recording_order(entries: list[Entry]) -> list[Entry]:
    """Group by subject and session, and name the runs. Numbers set the order; without them it is kept."""
    groups: dict[str, dict[str, list[Entry]]] = {}
    for entry in entries:
        groups.setdefault(entry.subject, {}).setdefault(entry.session, []).append(entry)
    ordered = []
    for subject in in_serial_order(groups):
        for session in in_serial_order(groups[subject]):
            ordered += _ordered_runs(groups[subject][session])
    return ordered


def _ordered_runs(entries: list[Entry]) -> list[Entry]:
    if any(entry.run for entry in entries):
        if unnamed := [entry.file for entry in entries if not entry.run]:
            raise InputError(f"{unnamed[0]} has no run, but other files of its session have. Fill it in.")
        order = in_serial_order(entry.run for entry in entries)
        return sorted(entries, key=lambda entry: order.index(entry.run))
    numbers = serial_numbers([entry.file.stem for entry in entries]) or range(len(entries))
    return [replace(entry, run=str(number)) for number, entry in sorted(zip(numbers, entries, strict=True))]


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The line number and the cells, by column, of each row below the header."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, the limit for a manifest, which only lists files.")
    if (found := find_header(path, is_manifest_header)) is None:
        raise InputError(
            f"{path} has no header with the columns 'file' and 'subject', which a manifest needs "
            f"('session' and 'events' are optional). It starts with {read_text(path).strip()[:60]!r}."
        )
    header, rows, _ = found
    columns = _columns(header, path)
    return [(line, _by_column(cells, columns, f"{path}, line {line}")) for line, cells in rows]


def is_manifest_header(header: list[str]) -> bool:
    return {"file", "subject"} <= set(map(_column_name, header))


def _column_name(title: str) -> str:
    key = re.sub(r"[\W_]", "", title.casefold())
    return next((name for name, spellings in _SPELLINGS.items() if key in spellings), "")


def _columns(header: list[str], path: Path) -> list[str]:
    columns = [_column_name(title) for title in header]
    for name in filter(None, columns):
        if columns.count(name) > 1:
            twins = listing(title for title in header if _column_name(title) == name)
            raise InputError(f"{path} has more than one column for '{name}' ({twins}). Keep one.")
    if unknown := [title for title, name in zip(header, columns, strict=True) if title and not name]:
        logger.warning("%s: ignoring the column(s) %s; known are %s.", path, listing(unknown), ", ".join(_SPELLINGS))
    return columns[: max(index for index, title in enumerate(header) if title) + 1]


def _by_column(cells: list[str], columns: list[str], where: str) -> dict[str, str]:
    row = dict(zip(columns, cells, strict=False))
    if surplus := list(filter(None, cells[len(columns) :])):
        if columns[-1] == "events" and "=" in surplus[-1]:  # typed without quotes
            row["events"] = ",".join([row["events"], *surplus])
        elif columns[-1]:
            raise InputError(f"{where} has more cells than the header. Put quotes around a cell with commas.")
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
