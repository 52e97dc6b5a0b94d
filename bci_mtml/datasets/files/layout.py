"""The list of a study's recordings, from whatever source: whose each one is, and in which order they were made.

Whose recordings they are, by the names of files and folders.

A template such as `data/{subject}/{cap}/day{session}/run{run}.edf` states it. Without one, it is inferred.
"""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from bci_mtml.datasets.files.search import files_in, header_of, is_folder, recordings_among, stem_of
from bci_mtml.datasets.names import counted, in_serial_order, listing, natural_key, serial_numbers
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)

GROUPS = ("subject", "session", "run")
SPELLINGS = {
    "file": ("file", "files", "filename", "filepath", "path", "recording"),
    "subject": ("subject", "subjects", "subjectid", "participant", "participantid"),
    "session": ("session", "sessions", "sessionid"),
    "run": ("run", "runs", "runid"),
    "events": ("events", "event"),
    "labels": ("labels", "labelfile"),
}


@dataclass(frozen=True)
class Entry:
    """One recording to read. An empty `run` is filled in from the order of the session's files.

    `unstated` are those of `GROUPS` that the user did not give, on which the file's metadata has the last word.
    """

    file: Path
    subject: str
    session: str = "0"
    run: str = ""
    events: dict[str, str] | None = None
    label_file: Path | None = None
    conditions: Mapping[str, str] = field(default_factory=dict)
    unstated: tuple[str, ...] = ()


def column_name(title: str) -> str:
    """Which of `SPELLINGS` a manifest's column or a template's field is. Empty for a condition."""
    key = re.sub(r"[\W_]", "", title.casefold())
    return next((name for name, spellings in SPELLINGS.items() if key in spellings), "")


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


_PIECE = re.compile(r"(\{[^{}/]*\}|\*\*/|\*|\?|\[[^\]/]+\])")
_FIELD = re.compile(r"\{\s*(?P<title>[^\W\d][\w -]*?)\s*(?::0?(?P<width>[1-9]\d?)?(?P<digits>d)?)?\}")
_WILDCARDS = {"**/": "(?:[^/]+/)*?", "*": "[^/]*?", "?": "[^/]"}
_CONDITION = "condition"  # what is left of the names, where it tells a session's files apart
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
_EARLY, _LATE = "pre|before|train|training|calibration|T", "post|after|test|E"
_STAGE = re.compile(rf"(?<![^\W\d_])({_EARLY}|{_LATE})(?![^\W_])", re.I)
_PROCESSING = re.compile(r"raw|epo|csd|ica|laplacian|filt(ered)?|clean(ed)?|preproc(essed)?|reref|resampled", re.I)
_WORD = re.compile(r"[^\W_]+")


def is_template(text: str) -> bool:
    return "{" in text or "}" in text


def read_template(template: str) -> dict[Path, dict[str, str]]:
    """The fields of each recording that fits, in natural order. A template may also end at a folder."""
    template = Path(template).as_posix()
    pattern, expression, names = _translate(template)
    fields: dict[Path, dict[str, str]] = {}
    misfits = []
    for path in map(Path, glob.iglob(pattern, recursive=True)):
        if match := re.fullmatch(expression, path.as_posix()):
            values = {name: group_name(value) for name, value in zip(names, match.groups(), strict=True)}
            fields |= dict.fromkeys(map(header_of, files_in(path) if is_folder(path) else [path]), values)
        else:
            misfits.append(str(path))
    if not fields:
        raise no_match(template, pattern, misfits)
    if misfits:
        told = counted(len(misfits), "file")
        logger.warning("%s: leaving out %s whose fields do not fit: %s.", template, told, listing(misfits))
    return {path: fields[path] for path in recordings_among(fields, template)}


def no_match(text: str, pattern: str, nearest: list[str] | None = None) -> InputError:
    """Shows what lies at the deepest level that the pattern does reach."""
    for parent in Path(pattern).parents:
        nearest = nearest or sorted(glob.glob(str(parent / "*"), recursive=True))
    found = f" The nearest are {', '.join(nearest[:3])}." if nearest else ""
    return InputError(f"{text}: no file fits this pattern.{found} Check its folders, letter case and suffix.")


def _translate(template: str) -> tuple[str, str, list[str]]:
    """As a glob, and as a regular expression with a group for each of the names. Fields take as little as they can."""
    pattern = ""
    expression = ""
    names = list[str]()
    is_open = False  # whether the last piece was a field of any length
    for index, piece in enumerate(_PIECE.split(template)):
        if index % 2 and piece.startswith("{") and (field := _FIELD.fullmatch(piece)):
            name = group if (group := column_name(field["title"])) in GROUPS else field["title"]
            if is_open and not field["width"]:
                raise InputError(
                    f"{template}: nothing says where {piece} starts. Give it, or the field before it, a length, "
                    "as in {subject:3}{session}."
                )
            length = f"{{{field['width']}}}" if field["width"] else "+?"
            if name in names:
                expression += f"(?P=field{names.index(name)})"
            else:
                expression += f"(?P<field{len(names)}>{'[0-9]' if field['digits'] else '[^/]'}{length})"
                names.append(name)
            pattern += "?*"
            is_open = not field["width"] and not field["digits"]
        elif is_template(piece):
            raise InputError(
                f"{template}: cannot read {piece!r}. Write each field as a name in braces, like {{subject}}."
            )
        elif piece:
            pattern += piece
            expression += _WILDCARDS.get(piece, "[^/]") if index % 2 else re.escape(piece)
            is_open = False
    return pattern, expression, names


def _label(bids: str, words: str, letters: str) -> re.Pattern[str]:
    """Finds `ses-pre`, `day 2` and `D2`. A label may follow a number at once, as in `S001R04`."""
    return re.compile(
        rf"(?<![^\W\d_])(?:{bids}-(?P<name>[^\W_]+)|(?:(?:{words})[-_ ]?|{letters})(?P<number>\d+))", re.I
    )


_SUBJECT = _label("sub", "subject|subj|sub|sbj|participant|patient|person|user|pp|vp", "[ps]")
_SESSION = _label("ses", "session|sess|ses|day|visit|week", "[ds]")
_RUN = _label("run", "run|block|recording|rec", "r")


class Clue(Enum):
    """What told the people apart."""

    STATED = "the template"
    LABEL = "labels in the names"
    FOLDER = "the names of their folders"
    FILE = "the names of their files"
    NONE = "nothing"


@dataclass
class _ParsedPath:
    """One file's path below the study's folder. Each thing that is recognised in `names` is taken out of them."""

    file: Path
    names: list[str]
    stated: Mapping[str, str]
    found: dict[str, str] = field(default_factory=dict)

    def take(self, label: re.Pattern[str]) -> re.Match[str] | None:
        """The outermost label of this kind. It goes wherever it stands."""
        matches = [match for name in self.names for match in label.finditer(name)]
        if matches:
            key = natural_key(matches[0][0])
            self.names = [
                label.sub(lambda match: "_" if natural_key(match[0]) == key else match[0], name) for name in self.names
            ]
        return matches[0] if matches else None


def lay_out(files: Mapping[Path, Mapping[str, str]]) -> tuple[list[Entry], Clue]:
    """`files` come in natural order, each with its template's fields. The clue is the weakest that was used.

    A template says all that there is to say, unless it leaves out the subject.
    """
    root = Path(os.path.commonpath([os.path.abspath(file.parent) for file in files]))
    paths = [_ParsedPath(file, _names_below(root, file), stated) for file, stated in files.items()]
    _drop_times(paths)
    clue = Clue.STATED if all("subject" in stated for stated in files.values()) else _find_subjects(paths, root)
    _find_sessions_and_runs([path for path in paths if not path.stated])
    entries = [_entry(path) for path in paths]
    entries.sort(key=lambda entry: (natural_key(entry.subject), _session_key(entry.session)))
    return in_recording_order(_with_all_runs_or_none(entries)), clue


def _drop_times(paths: list[_ParsedPath]) -> None:
    """The time of day names nobody. `anna_0930` and `anna_1415` are times, but `id_1001` and `id_1002` are not."""
    for path in paths:
        dated = (_DATE.split(name) for name in path.names)  # the days are at the odd places
        path.names = [
            "".join(part if i % 2 else _TIME.sub("", part) for i, part in enumerate(parts)) for parts in dated
        ]
    names = [_SUBJECT.sub("_", _DATE.sub("_", path.names[-1])) for path in paths]
    times = list(filter(None, map(_MAYBE_TIME.search, names)))
    if len(times) == len(paths) < max(int(time[2]) for time in times) / 2 and len({time[1] for time in times}) > 1:
        for path, time in zip(paths, times, strict=True):
            path.names[-1] = path.names[-1].replace(time[0], "")


def _session_key(name: str) -> tuple[bool, list[str | int]]:
    """The alphabet would put post before pre, and test before train."""
    return not re.fullmatch(_EARLY, name, re.I), natural_key(name)


def _names_below(root: Path, file: Path) -> list[str]:
    return list(map(group_name, [*Path(os.path.abspath(file.parent)).relative_to(root).parts, stem_of(file)]))


def _find_subjects(paths: list[_ParsedPath], root: Path) -> Clue:
    for path in paths:
        for value in path.stated.values():  # a template's other fields are not people
            path.names = [re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "", name) for name in path.names]
    # Under a person's folder, such as anna/s1.edf, s1 is a session.
    has_named_folders = _first_varying([_folder_words(path) for path in paths]) is not None
    spellings: dict[tuple[object, ...], str] = {}
    for path in paths:
        first = next(filter(None, map(_SUBJECT.search, path.names)), None)
        if first and not (has_named_folders and re.fullmatch(r"[sS]\d", first[0])):
            path.take(_SUBJECT)
            path.found["subject"] = spellings.setdefault(tuple(natural_key(first[0])), first["name"] or first[0])
    if not (others := [path for path in paths if not path.found]):
        return Clue.LABEL
    is_one_person = bool(_SUBJECT.fullmatch(root.name))
    for clue, words_of in ((Clue.FOLDER, _folder_words), (Clue.FILE, _file_words)) if not is_one_person else ():
        words = [words_of(path) for path in others]
        if (place := _first_varying(words)) is not None or (spellings and all(words)):
            for path, parts in zip(others, words, strict=True):
                name = path.found["subject"] = parts[place or 0] if len(parts) > (place or 0) else stem_of(path.file)
                path.names = [other.replace(name, "", 1) for other in path.names]
            return clue
    for path in others:
        path.found["subject"] = _lone_subject(root)
    return Clue.FOLDER if spellings else Clue.NONE


def _folder_words(path: _ParsedPath) -> list[str]:
    return [name for name in path.names[:-1] if _words(name) and not _SUBJECT.search(name)]


def _file_words(path: _ParsedPath) -> list[str]:
    return [] if path.stated else [word for word in _words(path.names[-1]) if not _PROCESSING.fullmatch(word)]


def _words(name: str) -> list[str]:
    """Without those that name a session or a run."""
    return _WORD.findall(_RUN.sub("_", _SESSION.sub("_", _DATE.sub("_", _STAGE.sub("_", name)))))


def _first_varying(rows: list[list[str]]) -> int | None:
    places = range(max(map(len, rows)))
    return next((place for place in places if len({tuple(row[place : place + 1]) for row in rows}) > 1), None)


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
        for path, parts in zip(paths, _varying(_WORD.findall(each.names[-1]) for each in paths), strict=True):
            path.found[_CONDITION] = "/".join(filter(None, [path.found.get(_CONDITION), "_".join(parts)]))


def _varying(rows: Iterable[list[str]]) -> list[list[str]]:
    """Each row without the words that all rows have."""
    listed = list(rows)
    return [[word for word in row if not all(word in other for other in listed)] for row in listed]


def _entry(path: _ParsedPath) -> Entry:
    values = {**path.found, **path.stated}
    return Entry(
        file=path.file,
        subject=values["subject"],
        session=values.get("session", "0"),
        run=values.get("run", ""),
        conditions={name: value for name, value in values.items() if name not in GROUPS and value},
        unstated=tuple(name for name in GROUPS if name not in path.stated),
    )


def _with_all_runs_or_none(entries: list[Entry]) -> list[Entry]:
    """Beside run1.edf and run2.edf, practice.edf is a run called practice."""
    named = {(entry.subject, entry.session) for entry in entries if entry.run}
    return [
        replace(entry, run=stem_of(entry.file)) if not entry.run and (entry.subject, entry.session) in named else entry
        for entry in entries
    ]
