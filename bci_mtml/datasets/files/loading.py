"""People's own data: one recording, a manifest or a BIDS root."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import mne
import numpy as np
from tqdm import tqdm

from bci_mtml.core.errors import InputError
from bci_mtml.data.epochs import metadata_groups
from bci_mtml.data.trials import Trials
from bci_mtml.datasets.cache import SourceFiles
from bci_mtml.datasets.cohort import gather
from bci_mtml.datasets.cutting import Run
from bci_mtml.datasets.events import cue_classes
from bci_mtml.datasets.files.manifest import Entry, read_manifest
from bci_mtml.datasets.files.recordings import companions, read_signal
from bci_mtml.datasets.names import choose, listing
from bci_mtml.datasets.request import Request

logger = logging.getLogger(__name__)

Item = TypeVar("Item", Entry, Run)
_SIDECARS = (".tsv", ".json")


def load_files(path: Path, request: Request, files: SourceFiles) -> Trials:
    source, suffix = str(path), path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the manifest as CSV (File > Save As), and give that.")
    if path.is_dir():
        from bci_mtml.datasets.files.bids import read_bids

        entries = read_bids(path)
        files.watch([path, *path.glob("sub-*"), *path.glob("sub-*/**/*")])
        files.add(file for pattern in ("*", "sub-*/**/*") for file in path.glob(pattern) if file.suffix in _SIDECARS)
    elif suffix in (".csv", ".tsv", ".txt"):
        files.add([path])
        entries = read_manifest(path)
    else:
        subject = Path(path.name.removesuffix(".gz")).stem
        files.add(companions(path))
        runs = _by_metadata(_read(Entry(path, subject, run="0"), request, files))
        return gather(lambda: _chosen(runs, request, source), request, source)
    for entry in entries:  # those that are not chosen too
        files.add([*companions(entry.file), *filter(None, [entry.label_file])])
    entries = _chosen(entries, request, source)

    def read_runs() -> Iterator[Run]:
        progress = tqdm(entries, "Reading", unit="file", leave=False, disable=None, delay=1)
        runs = (_read(entry, request, files) for entry in progress)
        return _with_cues(runs) if path.is_dir() else runs

    return gather(read_runs, request, source, refuse_copies=True)


def _chosen(items: list[Item], request: Request, source: str) -> list[Item]:
    subjects = choose(request.subjects, (item.subject for item in items), "subject", source)
    items = [item for item in items if item.subject in subjects]
    sessions = choose(request.sessions, (item.session for item in items), "session", source)
    items = [item for item in items if item.session in sessions]
    if lost := subjects - {item.subject for item in items}:
        logger.warning("%s: subject %s has none of these sessions, and is left out.", source, listing(lost))
    return items


def _read(entry: Entry, request: Request, files: SourceFiles) -> Run:
    events = entry.events or request.events
    signal = read_signal(entry.file, entry.label_file, replace(request, events=events))
    files.add(filter(None, getattr(signal, "filenames", ())))
    return Run(signal, str(entry.file), entry.subject, entry.session, entry.run, events)


def _by_metadata(run: Run) -> list[Run]:
    """An epochs file may hold a whole cohort, with `subject`, `session` and `run` in its metadata."""
    if not isinstance(run.signal, mne.BaseEpochs) or run.signal.metadata is None:
        return [run]
    defaults = {"subject": run.subject, "session": run.session, "run": run.name}
    groups = {name: np.full(len(run.signal), value) for name, value in defaults.items()}
    keys = np.column_stack(list((groups | metadata_groups(run.signal, run.where)).values()))
    edges = np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1)) + 1
    return [
        replace(run, signal=run.signal[block], subject=subject, session=session, name=name)
        for block in np.split(np.arange(len(keys)), edges)
        for subject, session, name in keys[block[:1]].tolist()
    ]


def _with_cues(runs: Iterator[Run]) -> Iterator[Run]:
    """A BIDS root also holds other tasks, such as rest; nobody listed those, so they are no error."""
    skipped, example, any_cues = [], None, False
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
