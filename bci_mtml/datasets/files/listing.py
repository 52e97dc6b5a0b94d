"""From what the user named (files, folders, globs, templates, manifests, BIDS roots) to one list of recordings."""

import glob
import logging
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from bci_mtml.datasets import csv_text
from bci_mtml.datasets.files import bids, layout
from bci_mtml.datasets.files.layout import GROUPS, Entry, stem_of
from bci_mtml.datasets.formats.text_tables import brainflow_copies, read_header
from bci_mtml.datasets.names import counted, listing, natural_key
from bci_mtml.datasets.request import Request
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import note_inputs
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)

_MAX_FILES = 200_000
# Of one recording in several formats, the earliest here is read.
_SUFFIXES = (
    *(".vhdr", ".ahdr", ".bdf", ".edf", ".gdf", ".set", ".fif", ".fif.gz", ".cnt", ".cdt", ".mff", ".xdf"),
    *(".dat", ".mat", ".txt", ".csv", ".tsv", ".npz"),
)
FORMATS = "EDF, BDF, GDF, BrainVision, EEGLAB, FIF, CNT, Curry, MFF, XDF, BCI2000, FieldTrip, or a table in UTF-8"
_HEADER_SUFFIXES = {".eeg": ".vhdr", ".vmrk": ".vhdr", ".dat": ".vhdr", ".fdt": ".set"}
_NO_RECORDING = re.compile(r"[-_](annot|ave|bem|cov|eve|fwd|ica|inv|proj|sol|src|trans)\.fif(\.gz)?$", re.I)
_LATER_PART = re.compile(r"(.*)-\d+(\.fif(?:\.gz)?)")
_SKIPPED_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "derivatives"}
_BRACE = re.compile("[{}]")
_PIECE = re.compile(r"(\{[^{}/]*\}|\*\*/|\*|\?|\[[^\]/]+\])")
_FIELD = re.compile(r"\{\s*(?P<title>[^\W\d][\w -]*?)\s*(?::0?(?P<width>[1-9]\d?)?(?P<digits>d)?)?\}")
_WILDCARDS = {"**/": "(?:[^/]+/)*?", "*": "[^/]*?", "?": "[^/]"}
_TEMPLATE_ADVICE = 'If that is wrong, give a template in quotes, such as "data/{subject}/day{session}/run{run}.edf".'
# In PhysioNet's files, T1 and T2 mean other things from run to run.
_LEFT_RIGHT, _HANDS_FEET = {"T1": "left_hand", "T2": "right_hand"}, {"T1": "hands", "T2": "feet"}
PHYSIONET_CUES = dict.fromkeys((3, 4, 7, 8, 11, 12), _LEFT_RIGHT) | dict.fromkeys((5, 6, 9, 10, 13, 14), _HANDS_FEET)
_IMAGINED = {4, 6, 8, 10, 12, 14}


@dataclass
class Listing:
    source: str  # names the data set in messages and results
    entries: list[Entry] = field(default_factory=list)
    bids_roots: list[Path] = field(default_factory=list)
    may_lack_cues: bool = False  # nobody listed the files one by one, so some may be of other tasks, such as rest
    named_after_files: bool = False
    of_other_tasks: list[Entry] = field(default_factory=list, repr=False)  # found, and not to be read


def list_recordings(names: Sequence[str], request: Request) -> Listing:
    paths = list(map(_as_path, names))
    found = Listing(str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more")
    loose: list[Path] = []
    fields: dict[Path, dict[str, str]] = {}
    for name, path in zip(names, paths, strict=True):
        is_table = path.suffix.lower() in csv_text.SUFFIXES
        if not path.exists() and _BRACE.search(str(path)):
            fields |= _read_template(path.as_posix())
        elif not path.exists():
            loose += _matches(name, str(path))
        elif _is_folder(path) and any(bids.eeg_files(path)):
            found.entries += bids.read_bids(path)
            found.bids_roots.append(path)
        elif _is_folder(path):
            for table in filter(_is_manifest, sorted(path.glob("[!.]*.[ct]sv"))):
                logger.info("%s looks like a manifest. It is used only if you give it in the folder's place.", table)
            loose += islice(_files_in(path), _MAX_FILES + 1)
        elif is_table and not read_header(path) and (len(paths) == 1 or _is_manifest(path)):
            note_inputs([path])
            found.entries += layout.read_manifest(path)
        elif len(paths) > 1:
            loose.append(path)
        elif path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path} is a workbook. Save the manifest as CSV (File > Save As), and give that.")
        else:
            found.entries.append(Entry(path, stem_of(path), run="0", unstated=GROUPS))
            found.named_after_files = True
    if loose or not (found.entries or fields):
        recordings = _recordings_among(loose, found.source)
        if skipped := set(paths) & set(loose) - set(recordings):
            logger.info("Not read as separate recordings: %s.", listing(path.name for path in skipped))
        fields = {path: {} for path in recordings} | fields
    listed = {os.path.realpath(entry.file) for entry in found.entries}
    if fields := {path: values for path, values in fields.items() if os.path.realpath(path) not in listed}:
        _add_found(found, *layout.lay_out(fields), request)
    found.may_lack_cues = bool(fields or found.bids_roots)
    return found


def _add_found(found: Listing, entries: list[Entry], clue: layout.Clue, request: Request) -> None:
    people = listing(entry.subject for entry in entries)
    if clue == "nothing":
        logger.info("No name tells people apart, so all is taken to be of one person, %s. %s", people, _TEMPLATE_ADVICE)
    elif clue == "labels":
        first = entries[0]
        logger.info("People were told apart by labels in the names, such as %s in %s.", first.subject, first.file)
    elif clue != "template":
        guess = f"the names of their {clue}, which is a guess: {people}"
        logger.warning("People were told apart by %s. %s", guess, _TEMPLATE_ADVICE)
    found.named_after_files = clue in ("files", "nothing") and not found.entries
    found.entries += _with_physionet_events(entries, request)
    kept = {entry.file for entry in found.entries}
    found.of_other_tasks = [entry for entry in entries if entry.file not in kept]


def _as_path(name: str) -> Path:
    """A path typed for Windows serves anywhere."""
    path = Path(os.path.expanduser(name))
    return path if path.exists() else Path(os.path.expanduser(name.replace("\\", "/")))


def _is_manifest(table: Path) -> bool:
    with suppress(InputError, OSError):  # a stray table is no reason to stop
        is_small = table.stat().st_size <= layout.MAX_MANIFEST_BYTES
        return is_small and csv_text.find_header(table, layout.is_manifest_header) is not None
    return False


def _matches(name: str, pattern: str) -> list[Path]:
    if glob.escape(pattern) == pattern:
        raise InputError(f"{name}: no such file or folder.")
    paths = [path for path in map(Path, glob.iglob(pattern, recursive=True)) if "__MACOSX" not in path.parts]
    if not (files := [file for path in paths for file in _files_in(path)]):
        raise _no_match(name, pattern, [])
    return files


def _no_match(text: str, pattern: str, nearest: list[str]) -> InputError:
    """Shows what lies at the deepest level that the pattern does reach."""
    for parent in Path(pattern).parents:
        nearest = nearest or sorted(glob.glob(str(parent / "*"), recursive=True))
    found = f" The nearest are {', '.join(nearest[:3])}." if nearest else ""
    return InputError(f"{text}: no file fits this pattern.{found} Check its folders, letter case and suffix.")


def _read_template(template: str) -> dict[Path, dict[str, str]]:
    """The fields of each recording that fits, in natural order. A template may also end at a folder."""
    pattern, expression, names = _translate(template)
    fields: dict[Path, dict[str, str]] = {}
    misfits = []
    for path in map(Path, glob.iglob(pattern, recursive=True)):
        if match := re.fullmatch(expression, path.as_posix()):
            values = dict(zip(names, map(group_name, match.groups()), strict=True))
            fields |= dict.fromkeys(map(header_of, _files_in(path)), values)
        else:
            misfits.append(str(path))
    if not fields:
        raise _no_match(template, pattern, misfits)
    if misfits:
        told = counted(len(misfits), "file")
        logger.warning("%s: leaving out %s whose fields do not fit: %s.", template, told, listing(misfits))
    return {path: fields[path] for path in _recordings_among(list(fields), template)}


def _translate(template: str) -> tuple[str, str, list[str]]:
    """As a glob, and as a regular expression with a group for each of the names. Fields take as little as they can."""
    pattern = expression = ""
    names = list[str]()
    is_open = False  # whether the last piece was a field of any length
    for index, piece in enumerate(_PIECE.split(template)):
        if field := _FIELD.fullmatch(piece):
            name = group if (group := layout.column_name(field["title"])) in GROUPS else field["title"]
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
        elif _BRACE.search(piece):
            remedy = "Write each field as a name in braces, like {subject}."
            raise InputError(f"{template}: cannot read {piece!r}. {remedy}")
        elif piece:
            pattern += piece
            expression += _WILDCARDS.get(piece, "[^/]") if index % 2 else re.escape(piece)
            is_open = False
    return pattern, expression, names


def header_of(path: Path) -> Path:
    """People pick the large data file, but MNE has to be given the header beside it."""
    suffix = _HEADER_SUFFIXES.get(path.suffix.lower())
    return path.with_suffix(suffix) if suffix and path.with_suffix(suffix).is_file() else path


def holds_recordings(folder: Path) -> bool:
    return any(map(_is_recording, _files_in(folder)))


def _is_folder(path: Path) -> bool:
    """EGI's recordings are folders too."""
    return os.path.isdir(path) and path.suffix.lower() != ".mff"


def _files_in(path: Path, seen: set[str] | None = None) -> Iterator[Path]:
    """A file itself, or a folder's at any depth but for the hidden. A folder that is linked twice is entered once."""
    seen = seen or set()
    if not _is_folder(path):
        yield path
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        for inner in sorted(path.iterdir()):
            if not inner.name.startswith(".") and inner.name not in _SKIPPED_FOLDERS:
                yield from _files_in(inner, seen)


def _is_recording(path: Path) -> bool:
    """By its name, or where that says too little, by its content. MNE reads a split FIF file from its first part."""
    suffix = path.suffix.lower()
    if path.name.startswith("."):
        return False
    if suffix in csv_text.SUFFIXES:
        return read_header(path) is not None
    if suffix == ".dat":
        return is_bci2000(path)
    if suffix == ".mat":
        from bci_mtml.datasets.formats.fieldtrip import is_fieldtrip

        return is_fieldtrip(path)
    if suffix == ".npz":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return "x.npy" in map(str.lower, archive.namelist())
    if (part := _LATER_PART.fullmatch(path.name)) and path.with_name(part[1] + part[2]).is_file():
        return False
    return path.name.lower().endswith(_SUFFIXES) and not _NO_RECORDING.search(path.name)


def is_bci2000(path: Path) -> bool:
    """Many programs call their files .dat."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(10).startswith((b"BCI2000V=", b"HeaderLen="))
    return False


def _recordings_among(files: list[Path], where: str) -> list[Path]:
    """Each recording once, in natural order. Archives of trials count only where there is no recording."""
    if len(files) > _MAX_FILES:
        raise InputError(f"{where} holds over {_MAX_FILES:,} files. Give only the study's folder.")
    if not (headers := sorted(filter(_is_recording, dict.fromkeys(map(header_of, files))), key=_preference)):
        others = f", only {listing(path.name for path in files)}" if files else ""
        raise InputError(
            f"{where} holds no recordings ({FORMATS}){others}. "
            "Check the path. For another format, list the files in a manifest: a CSV with the columns file and subject."
        )
    kept: dict[object, Path] = {}
    copies = brainflow_copies(headers)
    for path in headers:
        if path not in copies and (path.suffix.lower() != ".npz" or headers[0].suffix.lower() == ".npz"):
            kept.setdefault((os.path.realpath(path.parent), stem_of(path)), path)
    if twins := {os.path.realpath(path) for path in headers} - {os.path.realpath(path) for path in kept.values()}:
        count, names = counted(len(twins), "file"), listing(map(os.path.basename, twins))
        logger.warning("%s: leaving out %s, taken to hold the same trials in another format: %s.", where, count, names)
    return sorted(kept.values(), key=lambda path: [*map(natural_key, path.parent.parts), natural_key(stem_of(path))])


def _preference(path: Path) -> tuple[int, str]:
    return next(rank for rank, suffix in enumerate(_SUFFIXES) if path.name.lower().endswith(suffix)), str(path)


def _with_physionet_events(entries: list[Entry], request: Request) -> list[Entry]:
    """PhysioNet's files get their run's events, and those of another task are left out. Others stay as they are."""
    runs = {entry.file: run for entry in entries if (run := _physionet_run(entry.file))}
    present = set(runs.values())
    cued = present & PHYSIONET_CUES.keys()
    classes = set(request.classes or _LEFT_RIGHT.values())
    if not runs or not (request.events or classes <= {"rest", *_LEFT_RIGHT.values(), *_HANDS_FEET.values()}):
        return entries
    if request.events:  # these hold for one kind of run only: the left and right hand's, unless they speak of feet
        cues = _HANDS_FEET if re.search("(?i)f[eo]+t", " ".join(request.events.values())) else _LEFT_RIGHT
        kept = {run for run in cued if PHYSIONET_CUES[run] == cues} or present
        events = {}
    else:
        wanted = {run for run in cued if classes & set(PHYSIONET_CUES[run].values())} or cued
        kept = wanted & _IMAGINED or wanted or present
        events = {run: ({"T0": "rest"} if "rest" in classes else {}) | PHYSIONET_CUES[run] for run in kept & cued}
    left_out = {file for file, run in runs.items() if run not in kept}
    if events or left_out or kept & cued - _IMAGINED:
        is_mixed = bool(kept & _IMAGINED and kept - _IMAGINED)
        told = f"These are PhysioNet's recordings. Reading {_tasks_of(kept)}."
        told += f" Leaving out {counted(len(left_out), 'file')}: {_tasks_of(present - kept)}." if left_out else ""
        told += " Without `events=`, only the imagined movements are read." if is_mixed else ""
        logger.log(logging.WARNING if left_out or is_mixed else logging.INFO, told)
    entries = [entry for entry in entries if entry.file not in left_out]
    return [replace(entry, events=events.get(runs[entry.file])) if entry.file in runs else entry for entry in entries]


def _physionet_run(file: Path) -> int | None:
    if match := re.fullmatch(r"(?i)S\d{3}R(0[1-9]|1[0-4])\.edf", file.name):
        from bci_mtml.datasets.formats import edf  # it loads MNE

        with suppress(ValueError):  # what is wrong with a damaged file is for its reader to say
            return int(match[1]) if edf.read_header(file).labels[:3] == ["Fc5.", "Fc3.", "Fc1."] else None
    return None


def _tasks_of(runs: Iterable[int]) -> str:
    tasks: dict[str, list[str]] = {}
    for run in sorted(runs):
        cues = " or ".join(PHYSIONET_CUES.get(run, {}).values())
        task = f"{'imagined' if run in _IMAGINED else 'executed'} {cues}" if cues else "no cues"
        tasks.setdefault(task, []).append(str(run))
    return "; ".join(f"run{'s' * (len(numbers) > 1)} {listing(numbers)} ({task})" for task, numbers in tasks.items())
