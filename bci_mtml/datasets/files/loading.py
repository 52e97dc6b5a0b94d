"""Reading the recordings of a listing."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import mne
import numpy as np

from bci_mtml.datasets.cache import Shelf, SourceFiles
from bci_mtml.datasets.cutting import Recording, Unread
from bci_mtml.datasets.events import cue_classes
from bci_mtml.datasets.files.layout import GROUPS, Entry
from bci_mtml.datasets.files.listing import Listing
from bci_mtml.datasets.files.npz import load_archives
from bci_mtml.datasets.files.recordings import companions, read_signal
from bci_mtml.datasets.formats.text_tables import is_synthetic, read_header
from bci_mtml.datasets.gathering import cut_runs, join
from bci_mtml.datasets.inputs import metadata_conditions, metadata_groups
from bci_mtml.datasets.names import choose, listing
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.background import progress
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

Item = TypeVar("Item", Entry, Recording)
_SIDECARS = (".tsv", ".json")


def load_files(found: Listing, request: Request, files: SourceFiles, shelf: Shelf | None) -> list[Trials]:
    source = found.source
    entries = found.entries
    for root in found.bids_roots:
        files.watch([root, *root.glob("sub-*"), *root.glob("sub-*/**/*")])
        files.add(file for pattern in ("*", "sub-*/**/*") for file in root.glob(pattern) if file.suffix in _SIDECARS)
    for entry in entries:  # those that are not chosen too
        files.add([*companions(entry.file), *filter(None, [entry.label_file])])
    has_metadata = _has_metadata(entries)
    entries = entries if has_metadata else _chosen(entries, request, source)
    people = [entry for entry in entries if not is_simulated(entry.file)]
    if 0 < len(people) < len(entries):
        others = {entry.file.name for entry in entries if is_simulated(entry.file)}
        logger.warning("%s: leaving out %s, whose signal is simulated and no person's.", source, listing(others))
    entries = people or entries

    def read_runs() -> Iterable[Recording]:
        shown = progress(entries, "Reading", "file")
        runs: Iterable[Recording] = (run for one in shown for run in _by_metadata(_read(one, request, files), one))
        if has_metadata and (request.subjects or request.sessions):
            runs = _chosen(list(runs), request, source)
        return _with_cues(runs) if found.may_lack_cues else runs

    records = join(cut_runs(read_runs, request, source, shelf), request, source, refuse_copies=len(found.entries) > 1)
    return records if people else [replace(trials, simulated=True) for trials in records]


def unread_files(found: Listing, request: Request) -> list[Unread]:
    files = SourceFiles()
    files.add(file for entry in found.entries for file in companions(entry.file))
    is_late = _has_metadata(found.entries) or any(entry.file.suffix.lower() == ".npz" for entry in found.entries)

    def read(entry: Entry) -> Iterable[Recording | Trials]:
        if entry in found.of_other_tasks:
            raise InputError("It is a run of another task. `classes=` or `events=` chooses the task.")
        if entry.file.suffix.lower() == ".npz":
            return load_archives([entry], request, str(entry.file))
        runs = _by_metadata(_read(entry, request, files), entry)
        return _chosen(runs, request, str(entry.file)) if is_late else runs

    entries = found.entries if is_late else _chosen(found.entries, request, found.source)
    subjects = {entry.subject for entry in entries}
    return [
        Unread(str(entry.file), entry.subject, entry.session, partial(read, entry), is_simulated(entry.file))
        for entry in [*entries, *found.of_other_tasks]
        if entry.subject in subjects
    ]


def _has_metadata(entries: list[Entry]) -> bool:
    """Whose trials an epochs file holds may show only once it is read."""
    return any(entry.unstated and (len(entries) == 1 or "epo.fif" in entry.file.name) for entry in entries)


def is_simulated(path: Path) -> bool:
    """As a synthetic board's table shows, and as the description of a folder that we recorded says."""
    if header := read_header(path):
        return is_synthetic(header)
    for folder in path.absolute().parents[2:4] if path.name.startswith("sub-") else ():
        with suppress(OSError, ValueError, KeyError, TypeError):
            return json.loads((folder / "dataset_description.json").read_bytes())["Simulated"] is True
    return False


def _chosen(items: list[Item], request: Request, source: str) -> list[Item]:
    subjects = choose(request.subjects, (item.subject for item in items), "subject", source)
    items = [item for item in items if item.subject in subjects]
    sessions = choose(request.sessions, (item.session for item in items), "session", source)
    items = [item for item in items if item.session in sessions]
    if lost := subjects - {item.subject for item in items}:
        logger.warning("%s: subject %s has none of these sessions, and is left out.", source, listing(lost))
    return items


def _read(entry: Entry, request: Request, files: SourceFiles) -> Recording:
    events = entry.events or request.events
    signal = read_signal(entry.file, entry.label_file, replace(request, events=events))
    files.add(filter(None, getattr(signal, "filenames", ())))
    return Recording(signal, str(entry.file), entry.subject, entry.session, entry.run, events, entry.conditions)


def _by_metadata(run: Recording, entry: Entry) -> list[Recording]:
    """An epochs file may hold a whole cohort, with `subject`, `session`, `run` and conditions in its metadata."""
    if not isinstance(epochs := run.signal, mne.BaseEpochs) or epochs.metadata is None or not entry.unstated:
        return [run]
    groups = {name: np.full(len(epochs), getattr(entry, name)) for name in GROUPS}
    groups |= {name: values for name, values in metadata_groups(epochs, run.where).items() if name in entry.unstated}
    conditions = metadata_conditions(epochs)
    keys = np.column_stack(list(groups.values()))
    edges = np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1)) + 1
    return [
        replace(
            run,
            signal=epochs[block],
            subject=subject,
            session=session,
            name=name,
            conditions={**{title: values[block] for title, values in conditions.items()}, **run.conditions},
        )
        for block in np.split(np.arange(len(keys)), edges)
        for subject, session, name in keys[block[:1]].tolist()
    ]


def _with_cues(runs: Iterable[Recording]) -> Iterator[Recording]:
    """A folder also holds other tasks, such as rest; nobody listed those, so they are no error."""
    skipped = []
    example = None
    any_cues = False
    for run in runs:
        if cue_classes(run.descriptions(), run.events):
            any_cues = True
            yield run
        else:
            skipped.append(Path(run.where).name)
            example = run if example is None or run.descriptions() else example
    if example is not None and not any_cues:
        yield example  # to be refused, with the events that it does have
    elif skipped:
        logger.warning("Left out %d recording(s) without cues: %s.", len(skipped), listing(skipped))
