"""`load_trials`: telling what kind of source a name is, and handing it to its reader."""

import logging
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from bci_mtml.core.errors import InputError
from bci_mtml.core.files import note_inputs
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials
from bci_mtml.datasets.cache import SourceFiles, cached
from bci_mtml.datasets.events import parse_events
from bci_mtml.datasets.files.npz import load_npz
from bci_mtml.datasets.request import Names, Request, as_names

logger = logging.getLogger(__name__)


def load_trials(
    source: str | os.PathLike[str] = "demo",
    *,
    subjects: Names = None,
    sessions: Names = None,
    classes: Names = None,
    channels: Names = None,
    optional_channels: Names = None,
    preparation: Preparation | None = None,
    resample: float | None = None,
    events: Mapping[str, str] | Mapping[int, str] | str | None = None,
    drop_artefacts: bool = False,
    class_column: str | None = None,
    eeg_stream: str | None = None,
    cache: bool = True,
) -> Trials:
    """Read trials, in microvolts and in each subject's recording order.

    Parameters
    ----------
    source
        `demo` (simulated), `IV-IIa`, `III-IIIa`, the class name of a MOABB motor-imagery data set, or the
        path of an `.npz`, a recording, an epochs file, a manifest or a BIDS root.
    subjects, sessions, classes
        Those to keep; all by default, except for the class `rest` of MOABB's data sets.
        Unlabelled trials are kept whatever `classes` says.
    channels
        Those to keep, in this order, matched by name. By default, the EEG channels that all files have.
    optional_channels
        In place of `channels`: those of these that all files have and none marks as bad, two at least.
    preparation
        The band and the window; 8-30 Hz and 0.5-2.5 s by default. It is not applied to an `.npz`.
    resample
        The sampling rate to bring the signals to, in Hz. By default, the lowest among the files.
    events
        The class of each event that is a cue, as `{"T1": "left_hand"}` or `"T1=left_hand T2=right_hand"`.
    drop_artefacts
        Drop the trials that the source marks as bad.
    class_column
        The column of BIDS's `events.tsv` that names the events; by default `trial_type`, or else `value`.
    eeg_stream
        The name or source id of the stream to read, where an XDF file holds several of EEG.
    cache
        Keep the prepared trials on disk, and use them while files and settings stay the same.
    """
    if isinstance(events, str):
        events = parse_events(events)
    request = Request(
        subjects=as_names(subjects, "subjects"),
        sessions=as_names(sessions, "sessions"),
        classes=as_names(classes, "classes"),
        channels=as_names(channels, "channels"),
        optional_channels=as_names(optional_channels, "channels"),
        preparation=preparation or Preparation(),
        resample=None if resample is None else float(resample),
        events={str(event): str(name) for event, name in events.items()} if events else None,
        drop_artefacts=drop_artefacts,
        class_column=class_column,
        eeg_stream=eeg_stream,
    )
    name = os.fspath(source)
    path = Path(os.path.expanduser(name))
    if (class_column or eeg_stream) and (path.suffix.lower() == ".npz" or not path.exists()):
        logger.warning("%s is neither BIDS nor XDF, so `class_column=` and `eeg_stream=` cannot apply.", name)
    if isinstance(source, str) and name.casefold() == "demo":
        from bci_mtml.datasets.demo import load_demo

        return load_demo(request)
    if path.suffix.lower() == ".npz":
        note_inputs([path])
        return load_npz(path, request)
    if isinstance(source, str) and _names_data_set(name, path):
        load = partial(_load_data_set, name, request)
        key: object = (name, _data_folder_settings(), request)
    elif path.exists():
        load = partial(_load_files, path, request)
        key = (name, os.path.abspath(path), request)
    else:
        raise InputError(f"{name}: no such file or folder.")
    return cached(key, load) if cache else load(SourceFiles())


def _names_data_set(name: str, path: Path) -> bool:
    """A folder that merely shares a data set's name, such as one of results, does not hide it."""
    if not re.fullmatch(r"[\w-]+", name) or path.is_file():
        return False
    return not path.is_dir() or not any(path.glob("sub-*"))


def _data_folder_settings() -> list[tuple[str, str]]:
    """What decides where MOABB looks for files, found without importing it."""
    from mne import get_config

    # MOABB itself fills in MNE_DATA with the default on first use, which must not count as a change.
    folders = {"MNE_DATA": str(Path.home() / "mne_data")} | get_config() | dict(os.environ)
    return sorted((key, value) for key, value in folders.items() if key.startswith("MNE_DATA"))


def _load_data_set(name: str, request: Request, files: SourceFiles) -> Trials:
    from bci_mtml.datasets.public.moabb_sets import load_data_set

    return load_data_set(name, request, files)


def _load_files(path: Path, request: Request, files: SourceFiles) -> Trials:
    from bci_mtml.datasets.files.loading import load_files

    return load_files(path, request, files)
