"""Whose recordings they are, and in which order they were made: as a manifest says, or as the names of the files do."""

import logging
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from bci_mtml.datasets.csv_text import find_header, read_text, too_many_cells, without_blank_end
from bci_mtml.datasets.events import parse_events
from bci_mtml.datasets.names import folded, in_any_case, in_serial_order, listing, natural_key, serial_numbers
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)

Clue = Literal["template", "labels", "folders", "files", "nothing"]  # what told the people apart
GROUPS = ("subject", "session", "run")
MAX_MANIFEST_BYTES = 10 * 2**20
_SPELLINGS = {
    "file": ("file", "files", "filename", "filepath", "path", "recording"),
    "subject": ("subject", "subjects", "subjectid", "participant", "participantid"),
    "session": ("session", "sessions", "sessionid"),
    "run": ("run", "runs", "runid"),
    "events": ("events", "event"),
    "labels": ("labels", "labelfile"),
}
_NO_RECORDING = "Nor is it a table of samples, whose header names electrodes and a column of times or markers."
_CONDITION = "condition"  # what is left of the names, where it tells a session's files apart
# Finds `ses-pre`, `day 2` and `D2`. A label may follow a number at once, as in `S001R04`.
_LABEL = r"(?i)(?<![^\W\d_])(?:{}-(?P<name>[^\W_]+)|(?:(?:{})[-_ ]?|{})(?P<number>\d+))"
_SUBJECT = re.compile(_LABEL.format("sub", "subject|subj|sub|sbj|participant|patient|person|user|pp|vp", "[ps]"))
_SESSION = re.compile(_LABEL.format("ses", "session|sess|ses|day|visit|week", "[ds]"))
_RUN = re.compile(_LABEL.format("run", "run|block|recording|rec", "r"))
_MONTH = r"(?:0?[1-9]|1[0-2])"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_HOUR, _SIXTY = r"(?:[01]?\d|2[0-3])", r"[0-5]\d"
_DAYS = (
    r"20\d\d[-_.]?[01]\d[-_.]?[0-3]\d",
    rf"20\d\d[-_. ](?:{_MONTH}|{_MONTH_NAME})[-_. ]{_DAY}",
    rf"{_DAY}[-_.]{_DAY}[-_.]20\d\d",
    r"[0-3]\d[0-3]\d20\d\d",
    rf"(?:{_DAY}[-_. ]?{_MONTH_NAME}|{_MONTH_NAME}[-_. ]?{_DAY},?)[-_. ]?20\d\d",
    rf"[12]\d(?:0[1-9]|1[0-2])[0-3]\d(?:(?=[-_T]{_HOUR}{_SIXTY})|(?<=[_ -]\d{{6}}))",
)
_HALF_DAY = r"[-_ ]?[ap]m(?![a-z])"
_CLOCK = rf"{_HOUR}(?:[-_.:h]?{_SIXTY}(?:[-_.:m]?{_SIXTY}s?(?:[-_.]?\d{{3,6}})?)?|h)(?:{_HALF_DAY}|Z|\+\d\d[.:]?\d\d)?"
_DATE = re.compile(rf"(?<!\d)({'|'.join(_DAYS)})(?:(?:T|[-_ .]*|[-_ ]at[-_ ]){_CLOCK}|[T_ -]\d\d)?(?!\d)", re.I)
# With no date before it: 14h30, 14:30, 2pm, 14-30-05, or the seconds since 1970.
_TIME = re.compile(
    rf"(?<![^\W_])(?:(?={_HOUR}(?:[h:]|([-.]){_SIXTY}\1{_SIXTY}|(?:[-_.]?{_SIXTY})*{_HALF_DAY}))"
    rf"(?:{_CLOCK}|{_HOUR}{_HALF_DAY})|1\d{{9}}(?:\d{{3}})?)(?![^\W_])",
    re.I,
)
_MAYBE_TIME = re.compile(rf"(?<=[^\W\d_][-_ ])(0[6-9]|1\d|2[0-3])[-_.]?({_SIXTY})(?:[-_.]?{_SIXTY})?(?![^\W_])")
_EARLY = re.compile("pre|before|train|training|calibration|T", re.I)
_STAGE = re.compile(rf"(?<![^\W\d_])({_EARLY.pattern}|post|after|test|E)(?![^\W_])", re.I)
_PROCESSING = re.compile(r"raw|epo|csd|ica|laplacian|filt(ered)?|clean(ed)?|preproc(essed)?|reref|resampled", re.I)
_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class Entry:
    """One recording to read. An empty `run` is filled in from the order of the session's files."""

    file: Path
    subject: str
    session: str = "0"
    run: str = ""
    events: dict[str, str] | None = None
    label_file: Path | None = None
    conditions: Mapping[str, str] = field(default_factory=dict)
    unstated: tuple[str, ...] = ()  # the `GROUPS` that the user did not give, and that the file's metadata may


def stem_of(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def column_name(title: str) -> str:
    """The usual name of a manifest's column or a template's field. Empty for a condition."""
    key = re.sub(r"[\W_]", "", title.casefold())
    return next((name for name, spellings in _SPELLINGS.items() if key in spellings), "")


def in_recording_order(entries: list[Entry]) -> list[Entry]:
    """Group by subject and session, and name the runs. Numbers set the order; without them it is kept."""
    groups: dict[str, dict[str, list[Entry]]] = {}
    for entry in entries:
        groups.setdefault(entry.subject, {}).setdefault(entry.session, []).append(entry)
    sessions = (groups[name][session] for name in in_serial_order(groups) for session in in_serial_order(groups[name]))
    return [entry for session in sessions for entry in _ordered_runs(session)]


def _ordered_runs(entries: list[Entry]) -> list[Entry]:
    if not any(entry.run for entry in entries):
        numbers = serial_numbers([entry.file.stem for entry in entries]) or range(len(entries))
        return [replace(entry, run=str(number)) for number, entry in sorted(zip(numbers, entries, strict=True))]
    if unnamed := [entry.file for entry in entries if not entry.run]:
        raise InputError(f"{unnamed[0]} has no run, but other files of its session have. Fill it in.")
    runs = in_serial_order(entry.run for entry in entries)
    conditions = [entry.conditions for entry in entries]
    # Where each condition counts its runs from the start, one condition came after the other.
    restarts = len(runs) < len(entries)
    return sorted(entries, key=lambda entry: (restarts * conditions.index(entry.conditions), runs.index(entry.run)))


def is_manifest_header(header: list[str]) -> bool:
    return {"file", "subject"} <= set(map(column_name, header))


def read_manifest(path: Path) -> list[Entry]:
    """The manifest's recordings, in recording order. Every file is checked to exist."""
    entries = []
    lines: dict[str, int] = {}
    spellings: dict[tuple[str, str], str] = {}

    def spelt(column: str, name: str) -> str:
        return spellings.setdefault((column, folded(name)), group_name(name))

    if not (rows := _manifest_rows(path)):
        raise InputError(f"{path} lists no recordings. Add a line for each, below the header.")
    with_sessions = {row.get("subject") for row in rows.values() if "session" in row}
    for line, row in rows.items():
        where = f"{path}, line {line}"
        for column in ["file", "subject"] + ["session"] * (row.get("subject") in with_sessions):
            if column not in row:
                raise InputError(f"{where}: the column '{column}' is empty. Fill it in on every line.")
        file = _locate(row["file"], path.parent, where)
        if (first := lines.setdefault(os.path.realpath(file), line)) != line:
            raise InputError(f"{where}: {row['file']} is on line {first} too. List each recording once.")
        subject, session = spelt("subject", row["subject"]), spelt("session", row.get("session", "0"))
        cues = parse_events(row["events"], where) if "events" in row else {}
        events = {event: spelt("class", name) for event, name in cues.items()}
        label_file = _locate(row["labels"], path.parent, where) if "labels" in row else None
        conditions = {name: spelt(name, cell) for name, cell in row.items() if name not in _SPELLINGS}
        entries.append(Entry(file, subject, session, row.get("run", ""), events or None, label_file, conditions))
    return in_recording_order(entries)


def _manifest_rows(path: Path) -> dict[int, dict[str, str]]:
    """By line, the cells that are not blank and whose column has a title."""
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        limit = f"{MAX_MANIFEST_BYTES >> 20} MB"
        raise InputError(f"{path} is over {limit}, the limit for a manifest, which only lists files. {_NO_RECORDING}")
    if (found := find_header(path, is_manifest_header)) is None:
        raise InputError(
            f"{path} has no header with the columns 'file' and 'subject', which a manifest needs "
            f"('session' and 'events' are optional). It starts with {read_text(path).strip()[:60]!r}. {_NO_RECORDING}"
        )
    columns = _manifest_columns(without_blank_end(found[0]), path)
    rows = {}
    for line, cells in found[1]:
        if surplus := list(filter(None, cells[len(columns) :])):
            if columns[-1] != "events" or "=" not in surplus[-1]:
                raise too_many_cells(path, line)
            cells[len(columns) - 1] += "," + ",".join(surplus)  # events that were typed without quotes
        rows[line] = {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}
    return rows


def _manifest_columns(header: list[str], path: Path) -> list[str]:
    columns: list[str] = []
    for title in header:
        name = column_name(title) or group_name(title)
        if name in _SPELLINGS and name in columns:
            twins = listing(other for other in header if column_name(other) == name)
            raise InputError(f"{path} has more than one column for '{name}' ({twins}). Keep one.")
        if name and name in columns:
            logger.warning("%s has more than one column '%s'. Only the first is read.", path, name)
        columns.append("" if name in columns else name)
    return columns


def _locate(name: str, folder: Path, where: str) -> Path:
    given = folder / os.path.expanduser(name.strip('"').replace("\\", "/"))
    if not os.path.exists(found := in_any_case(given)):
        raise InputError(f"{where}: there is no file {given}. Paths count from the manifest's folder.")
    return found


@dataclass
class _ParsedPath:
    """One file's path below the study's folder. Each thing that is recognised in `names` is taken out of them."""

    file: Path
    names: list[str]
    stated: Mapping[str, str]
    found: dict[str, str] = field(default_factory=dict)

    def first(self, label: re.Pattern[str]) -> re.Match[str] | None:
        return next(filter(None, map(label.search, self.names)), None)

    def take(self, label: re.Pattern[str]) -> re.Match[str] | None:
        """The outermost label of this kind. It goes wherever it stands."""
        if first := self.first(label):
            key = natural_key(first[0])
            self.names = [label.sub(lambda m: "_" if natural_key(m[0]) == key else m[0], name) for name in self.names]
        return first

    def folder_words(self) -> list[str]:
        return [name for name in self.names[:-1] if _words(name) and not _SUBJECT.search(name)]

    def file_words(self) -> list[str]:
        return [] if self.stated else [word for word in _words(self.names[-1]) if not _PROCESSING.fullmatch(word)]

    def entry(self) -> Entry:
        values = {"session": "0", "run": "", **self.found, **self.stated}
        conditions = {name: value for name, value in values.items() if name not in GROUPS and value}
        unstated = tuple(name for name in GROUPS if name not in self.stated)
        return Entry(self.file, values["subject"], values["session"], values["run"], None, None, conditions, unstated)


def lay_out(files: Mapping[Path, Mapping[str, str]]) -> tuple[list[Entry], Clue]:
    """`files` come in natural order, each with its template's fields. The clue is the weakest that was used.

    A template says all that there is to say, unless it leaves out the subject.
    """
    folders = {file: Path(os.path.abspath(file.parent)) for file in files}
    root = Path(os.path.commonpath(list(folders.values())))
    names = {file: [*folder.relative_to(root).parts, stem_of(file)] for file, folder in folders.items()}
    paths = [_ParsedPath(file, list(map(_without_times, names[file])), stated) for file, stated in files.items()]
    _drop_bare_times(paths)
    clue: Clue = "template" if all("subject" in path.stated for path in paths) else _find_subjects(paths, root)
    _find_sessions_and_runs([path for path in paths if not path.stated])
    entries = [path.entry() for path in paths]
    # The alphabet would put post before pre, and test before train.
    entries.sort(key=lambda e: (natural_key(e.subject), not _EARLY.fullmatch(e.session), natural_key(e.session)))
    with_runs = {(entry.subject, entry.session) for entry in entries if entry.run}
    for index, entry in enumerate(entries):
        if not entry.run and (entry.subject, entry.session) in with_runs:  # as practice.edf beside run1.edf
            entries[index] = replace(entry, run=stem_of(entry.file))
    return in_recording_order(entries), clue


def _without_times(name: str) -> str:
    """The time of day names nobody."""
    parts = _DATE.split(group_name(name))  # the days are at the odd places
    return "".join(part if index % 2 else _TIME.sub("", part) for index, part in enumerate(parts))


def _drop_bare_times(paths: list[_ParsedPath]) -> None:
    """`anna_0930` and `anna_1415` are times, but `id_1001` and `id_1002` are not."""
    names = [_SUBJECT.sub("_", _DATE.sub("_", path.names[-1])) for path in paths]
    times = list(filter(None, map(_MAYBE_TIME.search, names)))
    if len(times) == len(paths) < max(int(time[2]) for time in times) / 2 and len({time[1] for time in times}) > 1:
        for path, time in zip(paths, times, strict=True):
            path.names[-1] = path.names[-1].replace(time[0], "")


def _find_subjects(paths: list[_ParsedPath], root: Path) -> Clue:
    for path in paths:
        for value in path.stated.values():  # a template's other fields are not people
            path.names = [re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "", name) for name in path.names]
    # Under a person's folder, such as anna/s1.edf, s1 is a session.
    has_named_folders = _first_varying([path.folder_words() for path in paths]) is not None
    spellings: dict[tuple[object, ...], str] = {}
    for path in paths:
        if (label := path.first(_SUBJECT)) and not (has_named_folders and re.fullmatch(r"[sS]\d", label[0])):
            path.take(_SUBJECT)
            path.found["subject"] = spellings.setdefault(tuple(natural_key(label[0])), label["name"] or label[0])
    if not (others := [path for path in paths if not path.found]):
        return "labels"
    if not _SUBJECT.fullmatch(root.name):
        if _name_by_words(others, [path.folder_words() for path in others], bool(spellings)):
            return "folders"
        if _name_by_words(others, [path.file_words() for path in others], bool(spellings)):
            return "files"
    for path in others:
        path.found["subject"] = _lone_subject(root)
    return "folders" if spellings else "nothing"


def _name_by_words(paths: list[_ParsedPath], words: list[list[str]], has_other_people: bool) -> bool:
    """Call each person by the first word that differs. False if the words tell nobody apart."""
    if (place := _first_varying(words)) is None and not (has_other_people and all(words)):
        return False
    for path, parts in zip(paths, words, strict=True):
        name = path.found["subject"] = next(iter(parts[place:]), stem_of(path.file))
        path.names = [other.replace(name, "", 1) for other in path.names]
    return True


def _words(name: str) -> list[str]:
    """Without those that name a session or a run."""
    return _WORD.findall(_RUN.sub("_", _SESSION.sub("_", _DATE.sub("_", _STAGE.sub("_", name)))))


def _first_varying(rows: list[list[str]]) -> int | None:
    return next((place for place, words in enumerate(zip_longest(*rows)) if len(set(words)) > 1), None)


def _lone_subject(root: Path) -> str:
    """Named after the nearest folder that has a person's label, or else after the nearest that is no session."""
    names = list(map(group_name, reversed(root.parts[1:])))
    if label := next(filter(None, map(_SUBJECT.fullmatch, names[:3])), None):
        return label["name"] or label[0]
    return next((name for name in names if _words(name) and name.casefold() not in ("eeg", "raw")), "0")


def _find_sessions_and_runs(paths: list[_ParsedPath]) -> None:
    for path in paths:
        if session := path.take(_SESSION):
            path.found["session"] = session["name"] or session[0]
        elif occasion := path.take(_DATE) or path.take(_STAGE):
            path.found["session"] = occasion[1]
        if run := path.take(_RUN):
            path.found["run"] = (run["name"] or run["number"]).lstrip("0") or "0"
    folders = _varying([list(filter(_WORD.search, path.names[:-1])) for path in paths])
    for path, parts in zip(paths, folders, strict=True):
        if parts:
            path.found[_CONDITION if "session" in path.found else "session"] = "/".join(parts).strip("_- ")
    # As with P1_dry_run1 and P1_wet_run1.
    twins = Counter(tuple(path.found.items()) for path in paths if "run" in path.found)
    if max(twins.values(), default=0) > 1:
        for path, parts in zip(paths, _varying([_WORD.findall(each.names[-1]) for each in paths]), strict=True):
            path.found[_CONDITION] = "/".join(filter(None, [path.found.get(_CONDITION), "_".join(parts)]))


def _varying(rows: list[list[str]]) -> list[list[str]]:
    """Each row without the words that all rows have."""
    return [[word for word in row if not all(word in other for other in rows)] for row in rows]
