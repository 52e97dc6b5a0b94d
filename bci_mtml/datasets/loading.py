"""`load_trials`: telling what kind of source a name is, and handing it to its reader."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bci_mtml.datasets.cache import Shelf, SourceFiles, cached, cached_records
from bci_mtml.datasets.files.listing import holds_recordings, list_recordings
from bci_mtml.datasets.files.npz import load_archives
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.request import Names, Request
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.validation import group_name

if TYPE_CHECKING:
    from bci_mtml.datasets.cutting import Unread

logger = logging.getLogger(__name__)

DataSource = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load_trials(
    source: DataSource = "demo",
    *,
    subjects: Names = None,
    sessions: Names = None,
    classes: Names = None,
    channels: Names = None,
    optional_channels: Names = None,
    channel_names: Iterable[str] | str | None = None,
    montage: str | os.PathLike[str] | None = None,
    preparation: Preparation | None = None,
    whole_trial: bool | None = None,
    resample: float | None = None,
    events: Mapping[str, str] | Mapping[int, str] | str | None = None,
    drop_artefacts: bool = False,
    class_column: str | None = None,
    eeg_stream: str | None = None,
    sfreq: float | None = None,
    accept_terms: bool = False,
    cache: bool = True,
) -> Trials:
    """Read trials, in microvolts and in each subject's recording order, as far as the source keeps it.

    Parameters
    ----------
    source
        `demo` (simulated), `IV-IIa`, `III-IIIa`, the class name of a MOABB motor-imagery data set, or the
        path of an `.npz`, a recording, an epochs file, a manifest, a BIDS root or any folder of recordings.
        It may also be a glob, a template such as `data/{subject}/{cap}/day{session}/run{run}.edf`, or a list of
        paths, which make one data set. A template's other fields, like a manifest's other columns, are `conditions`.
    subjects, sessions, classes
        Those to keep; all by default, except for the class `rest` of MOABB's data sets.
        Unlabelled trials are kept whatever `classes` says.
    channels
        Those to keep, in this order, matched by name. By default, the EEG channels that all files have.
    optional_channels
        In place of `channels`: those of these that all files have and none marks as bad, two at least.
    channel_names
        A name for each EEG channel of the files, in their order, with "none" for an unused input. They replace the
        names in the files, and `channels` picks among them.
    montage
        The electrodes' positions, in place of any in the files: one of MNE's standard montages, or a file that MNE
        reads. Channels are matched by name, or else in order if the counts agree, and then get the montage's names.
    preparation
        The band and the window. By default 8-30 Hz, and from 0.5 s to the end of imagery where the source states it,
        or else to 2.5 s. It is not applied to an `.npz`.
    whole_trial
        Lengthen the window to where the source says that imagery ends, in steps of half a second and to 5 s at most.
        All trials get one window, and none is lost by it. The result's `preparation` has that window.
        It is done by default unless `preparation` is given.
    resample
        The sampling rate to bring the signals to, in Hz. By default, the lowest among the files.
    events
        The class of each event that is a cue, as `{"T1": "left_hand"}` or `"T1=left_hand T2=right_hand"`.
    drop_artefacts
        Drop the trials that the source marks as bad.
    class_column
        The column of BIDS's `events.tsv` that names the events; by default `trial_type`, or else `value`. For
        FieldTrip's epochs, the number of the column of `trialinfo`; by default the first.
    eeg_stream
        The name or source id of the stream to read, where an XDF file holds several of EEG.
    sfreq
        The sampling rate, in Hz, of a table of samples that does not state it.
    accept_terms
        Accept the terms of use of a public data set that asks for this. Its refusal says where to read them.
    cache
        Keep the prepared trials on disk, and use them while files and settings stay the same.
    """
    request = Request.of(
        subjects=subjects,
        sessions=sessions,
        classes=classes,
        channels=channels,
        optional_channels=optional_channels,
        channel_names=channel_names,
        montage=montage,
        preparation=preparation,
        whole_trial=preparation is None if whole_trial is None else whole_trial,
        resample=resample,
        events=events,
        drop_artefacts=drop_artefacts,
        class_column=class_column,
        eeg_stream=eeg_stream,
        sfreq=sfreq,
        accept_terms=accept_terms,
    )
    return load_records(source, request, cache)[0]


def load_within(source: DataSource, preparation: Preparation, cache: bool = True, **options: Any) -> Trials:
    """A cohort for trials that were cut whole. It gets their window, or less if its imagery ends sooner."""
    shortest = replace(preparation, window=Preparation().window)
    request = Request.of(preparation=shortest, whole_trial=True, latest_end=preparation.window[1], **options)
    return load_records(source, request, cache)[0]


def load_records(source: DataSource, request: Request, cache: bool) -> list[Trials]:
    """One record, or with `request.by_cap`, one for each file, whose signal is there once it is `loaded`."""
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not sources:
        raise InputError("The list of files is empty. Name at least one.")
    if len(sources) == 1 and isinstance(name := sources[0], str) and _names_data_set(name):
        _note_unused(request, name)
        return [_load_named(name, replace(request, by_cap=False), cache)]
    found = list_recordings([os.fspath(path) for path in sources], request)
    if archives := [entry for entry in found.entries if entry.file.suffix.lower() == ".npz"]:
        if len(archives) < len(found.entries):
            raise InputError(
                f"{found.source} mixes recordings with archives such as {archives[0].file}. Give one kind."
            )
        _note_unused(request, found.source)
        records = load_archives(archives, request, found.source)
    else:

        def load(files: SourceFiles, shelf: Shelf | None) -> list[Trials]:
            from bci_mtml.datasets.files.loading import load_files  # MNE is not needed for what is cached

            return load_files(found, request, files, shelf)

        key = (found, [os.path.abspath(entry.file) for entry in found.entries], request)
        records = cached_records(key, load, on_shelf=request.by_cap, use_cache=cache)
    # A file may name its subjects itself.
    names = {name for trials in records for name in trials.subject.tolist()}
    named_after_files = found.named_after_files and names <= {group_name(entry.subject) for entry in found.entries}
    return [replace(trials, named_after_files=named_after_files) for trials in records]


def list_unread(source: str | list[str], request: Request) -> tuple[Request, list["Unread"]]:
    """The source's parts, to be read one at a time, and the request as the source completes it."""
    if not isinstance(source, str) or not _names_data_set(source):
        from bci_mtml.datasets.files.loading import unread_files

        return request, unread_files(list_recordings([source] if isinstance(source, str) else source, request), request)
    if source.casefold() == "demo":
        from bci_mtml.datasets.demo import unread_demo

        return replace(request, whole_trial=False), unread_demo(request)
    from bci_mtml.datasets.moabb_sets import unread_subjects

    return unread_subjects(source, request)


def _names_data_set(name: str) -> bool:
    """A folder that merely shares a data set's name, such as one of results, does not hide it."""
    if name.casefold() == "demo":
        return True
    path = Path(name)
    if not re.fullmatch(r"[\w-]+", name) or path.is_file():
        return False
    return not path.is_dir() or not (any(path.glob("sub-*")) or holds_recordings(path))


def _note_unused(request: Request, source: str) -> None:
    if request.class_column or request.eeg_stream:
        logger.warning("%s is not BIDS, FieldTrip or XDF, so `class_column=` and `eeg_stream=` cannot apply.", source)


def _load_named(name: str, request: Request, cache: bool) -> Trials:
    if name.casefold() == "demo":
        from bci_mtml.datasets.demo import load_demo

        return load_demo(replace(request, whole_trial=False))  # streams replay it, and their window is 2 s

    def load(files: SourceFiles) -> Trials:
        from bci_mtml.datasets.moabb_sets import load_data_set

        return load_data_set(name, request, files)

    return cached((name, data_folder_settings(), request), load) if cache else load(SourceFiles())


def data_folder_settings() -> list[tuple[str, str]]:
    """What decides where MOABB looks for files, found without importing it."""
    from mne import get_config

    # MOABB itself fills in MNE_DATA with the default on first use, which must not count as a change.
    folders = {"MNE_DATA": str(Path.home() / "mne_data")} | get_config() | dict(os.environ)
    return sorted((key, value) for key, value in folders.items() if key.startswith("MNE_DATA"))
