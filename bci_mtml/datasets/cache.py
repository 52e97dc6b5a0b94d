"""Prepared trials kept on disk, for as long as their source files and settings stay the same."""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from bci_mtml import __version__
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.files import note_inputs, scratch_for
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)

CACHE_VARIABLE = "BCI_MTML_CACHE"
_OFF = "off"  # as that variable's value
FORMAT_VERSION = 5
_HEADER = "header.json"
MAX_BYTES = 10 * 2**30
_IN_MEMORY = 2**26  # bytes of a shelf that is no entry of the cache
_LABELS = ("y", "subject", "session", "run")
_FACTS = ("source", "ch_names", "sfreq", "conditions", "positions", "in_recording_order", "simulated")
_READERS = [Path(__file__).parents[1] / name for name in ("utils", "datasets")]
_LIBRARIES = ("mne", "mne-bids", "moabb", "pyxdf", "pymatreader")


class SourceFiles:
    """The files that trials were made from, as they were then. An absent file counts too: it may appear."""

    def __init__(self) -> None:
        self.stamps: dict[str, list[int] | None] = {}
        self.inputs: set[str] = set()

    def add(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        """Files, or whole folders, that belong to the source, so that no output may replace them."""
        items = [item for path in map(Path, paths) for item in (path, *(path.rglob("*") if path.is_dir() else ()))]
        self.watch(items)
        self.inputs.update(map(os.path.abspath, items))
        note_inputs(items)

    def watch(self, paths: Iterable[Path]) -> None:
        """Only notice their change. Of a folder, that is entries coming and going."""
        for path in paths:
            self.stamps.setdefault(os.path.abspath(path), _stamp(path))


class Shelf:
    """An `.npz` that takes the signal of trials as they are cut, so that a study need not fit in memory."""

    def __init__(self, file: Path | IO[bytes], mode: Any = "w") -> None:
        self.archive = ZipFile(file, mode)

    def put(self, trials: Trials) -> "ShelvedTrials":
        if isinstance(trials, ShelvedTrials):
            return trials
        members = {}
        for name, array in {"X": trials.X, "pauses": trials.pauses}.items():
            if array is not None:
                members[name] = f"{len(self.archive.filelist)}.{name}.npy", array.shape[2]
                with _as_cache_error(), self.archive.open(members[name][0], "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
                    member.write(array.ravel("A").data)  # `np.save` would copy it
        return self.outline(vars(trials), members, list(range(trials.X.shape[1])))

    def outline(self, fields: dict[str, Any], members: dict[str, Any], channels: list[int]) -> "ShelvedTrials":
        size = len(fields["y"]), len(channels)
        shapes: Any = {name: np.broadcast_to(np.nan, (*size, length)) for name, (_, length) in members.items()}
        return ShelvedTrials(**fields | shapes, shelf=self, members=members, channels=channels)

    def close(self) -> None:
        with suppress(OSError):  # of a full disk, which has been told
            self.archive.close()

    def get(self, name: str) -> Array:
        with self.archive.open(name) as member:
            return np.lib.format.read_array(member)


@dataclass(frozen=True, eq=False, kw_only=True)
class ShelvedTrials(Trials):
    """Epochs whose signal lies on a shelf. Until they are `loaded`, `X` and `pauses` have only their shape."""

    shelf: Shelf
    members: dict[str, Any]  # for `X` and `pauses`: the name in the archive, and the samples
    channels: list[int]  # among the stored ones

    def loaded(self) -> Trials:
        signals: dict[str, Any] = {name: self.shelf.get(member) for name, (member, _) in self.members.items()}
        if self.channels != list(range(signals["X"].shape[1])):
            signals = {name: signal.take(self.channels, axis=1) for name, signal in signals.items()}
        return Trials(**self._fields() | signals)

    def pick(self, channels: Sequence[int]) -> Trials:
        picked = replace(Trials(**self._fields()), X=self.X[..., :0], pauses=None).pick(channels)
        return self.shelf.outline(vars(picked), self.members, [self.channels[index] for index in channels])

    def without_signal(self) -> Trials:
        return Trials(**self._fields()).without_signal()

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Trials.__dataclass_fields__}


class _CacheError(Exception):
    """Unlike a recording that cannot be read, this does not stop the work."""


@contextmanager
def _as_cache_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _CacheError(error) from error


def cache_folder() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_dir("bci-mtml")).expanduser()


@contextmanager
def without_cache() -> Iterator[None]:
    """Nothing is read from the cache or written to it. It is told by the environment, which workers inherit."""
    before = os.environ.get(CACHE_VARIABLE, "")
    os.environ[CACHE_VARIABLE] = _OFF
    try:
        yield
    finally:
        os.environ[CACHE_VARIABLE] = before


def cache_entry(kind: str, key: object) -> Path | None:
    """The file for this `repr(key)`; None if the cache is off. What killed runs left unfinished is removed."""
    if os.environ.get(CACHE_VARIABLE) == _OFF:
        return None
    folder = cache_folder()
    with suppress(OSError), _locked(folder, alone=True):
        for unfinished in folder.glob(f".*-{'?' * 32}.npz.*.part"):
            unfinished.unlink()
    return folder / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npz"


@contextmanager
def writing(entry: Path) -> Iterator[None]:
    """Within this block, no other run removes unfinished files."""
    with ExitStack() as stack:
        with suppress(OSError):  # the write will tell of a folder that cannot be used
            entry.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(entry.parent, alone=False))
        yield


@contextmanager
def _locked(folder: Path, alone: bool) -> Iterator[None]:
    """The lock ends with its process. Windows has none, but does not delete a file that is open."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        yield


Load = Callable[[SourceFiles, Shelf | None], list[Trials]]


def cached(key: object, load: Callable[[SourceFiles], Trials]) -> Trials:
    """What `load` returned last time for this `repr(key)`, unless one of the files that it named changed."""
    return cached_records(key, lambda files, _: [load(files)])[0]


def cached_records(key: object, load: Load, *, on_shelf: bool = False, use_cache: bool = True) -> list[Trials]:
    """As `cached`, for several records. With `on_shelf`, `load` gets a shelf, and their signal may stay there."""
    path = cache_entry("trials", (FORMAT_VERSION, __version__, _readers(), key)) if use_cache else None
    with suppress(OSError, BadZipFile, KeyError, TypeError, ValueError):  # absent or damaged: prepare anew
        if path and (records := _read(path, on_shelf)):
            return records
    try:
        if path:
            return _prepare(path, load, on_shelf)
        if on_shelf:
            return load(SourceFiles(), Shelf(SpooledTemporaryFile(_IN_MEMORY)))
    except _CacheError as error:
        logger.warning("The trials are not cached (%s). Set %s to a writable folder.", error, CACHE_VARIABLE)
    return load(SourceFiles(), None)


@cache
def _readers() -> tuple[str, ...]:
    """A mended reader must not be served its old mistakes, and a clone's version number does not change."""
    sources = (file.read_bytes() for folder in _READERS for file in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest(), *map(version, _LIBRARIES)


def _stamp(path: str | Path) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@contextmanager
def _recorded_messages() -> Iterator[list[str]]:
    """Warnings about dropped trials and channels hold for a cached copy too, so they are stored with it."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())
            # Having a handler must not silence Python's default of printing warnings.
            if logging.lastResort and package.handlers == [self] and not logging.root.handlers:
                logging.lastResort.handle(record)

    package = logging.getLogger("bci_mtml")
    collector = Collector(logging.WARNING)
    package.addHandler(collector)
    try:
        yield messages
    finally:
        package.removeHandler(collector)


def _prepare(path: Path, load: Load, on_shelf: bool) -> list[Trials]:
    files, scratch = SourceFiles(), scratch_for(path)
    with writing(path), ExitStack() as unfinished:
        with _as_cache_error():
            shelf = Shelf(scratch)
        unfinished.callback(scratch.unlink, missing_ok=True)
        unfinished.callback(shelf.close)
        with _recorded_messages() as messages:
            records = load(files, shelf if on_shelf else None)
        facts = [_facts(shelf.put(trials)) for trials in records]
        header = {"files": files.stamps, "inputs": sorted(files.inputs), "messages": messages, "records": facts}
        with _as_cache_error():
            shelf.archive.writestr(_HEADER, json.dumps(header, default=np.ndarray.tolist))
            shelf.archive.close()
            shelf.archive = ZipFile(scratch.replace(path))
            unfinished.pop_all()
    _prune(keep=path)
    return records


def _facts(trials: ShelvedTrials) -> dict[str, Any]:
    facts = {name: getattr(trials, name) for name in (*_LABELS, *_FACTS, "members", "channels")}
    return facts | {"preparation": asdict(trials.preparation or Preparation())}


def _read(path: Path, on_shelf: bool) -> list[Trials] | None:
    shelf = Shelf(path, "r")
    header = json.loads(shelf.archive.read(_HEADER))
    if not header["files"] or any(_stamp(file) != old for file, old in header["files"].items()):
        return None
    if on_shelf and shelf.archive.testzip():  # damage must not show only when half of the people are decoded
        return None
    records = [_record(facts, shelf) if on_shelf else _record(facts, shelf).loaded() for facts in header["records"]]
    note_inputs(header["inputs"])
    for message in header["messages"]:
        logger.warning("%s", message)
    with suppress(OSError):
        path.touch()  # pruning goes by last use
    return records


def _record(facts: dict[str, Any], shelf: Shelf) -> Trials:
    fields = {name: facts[name] for name in _FACTS} | {name: np.array(facts[name]) for name in _LABELS}
    fields |= {
        "kind": "epochs",
        "ch_names": tuple(facts["ch_names"]),
        "preparation": Preparation.from_header(facts["preparation"]),
        "conditions": {name: np.array(values) for name, values in facts["conditions"].items()},
        "positions": {name: tuple(place) for name, place in facts["positions"].items()},
    }
    return shelf.outline(fields, facts["members"], facts["channels"])


def _prune(keep: Path) -> None:
    entries = {path: stamp for path in keep.parent.glob(f"trials-{'?' * 32}.npz") if (stamp := _stamp(path))}
    total = 0
    for path, (size, *_) in sorted(entries.items(), key=lambda entry: entry[1][1], reverse=True):
        total += size
        if total > MAX_BYTES and path != keep:
            path.unlink(missing_ok=True)
