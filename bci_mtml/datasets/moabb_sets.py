"""MOABB's motor-imagery data sets by name, and BCI Competition III's IIIa as one of them.

Where MOABB has no public way, one of its functions is replaced while a subject is read. `pyproject.toml` therefore
admits only the minor version on which `tests/datasets/test_named_sets.py` has checked this.
"""

import difflib
import inspect
import json
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mne
import moabb.datasets
import numpy as np
from moabb.datasets import PhysionetMI, Stieger2021, download
from moabb.datasets.base import BaseDataset
from moabb.datasets.bnci import base as bnci
from pooch.utils import unique_file_name

from bci_mtml.datasets.cache import SourceFiles
from bci_mtml.datasets.cutting import Recording, Unread, shrunk
from bci_mtml.datasets.downloads import fetch
from bci_mtml.datasets.events import GDF_CUES, GDF_REJECTED_TRIAL, cue_classes, is_artefact
from bci_mtml.datasets.files.listing import FORMATS
from bci_mtml.datasets.files.recordings import keep_eeg, read_signal
from bci_mtml.datasets.formats.repairs import check_size
from bci_mtml.datasets.gathering import gather
from bci_mtml.datasets.names import choose, natural_key
from bci_mtml.datasets.physionet import TRIAL_SECONDS
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.quiet import quiet_libraries
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.background import progress
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import write_text

logger = logging.getLogger(__name__)

SIGNALS_URL = "https://www.bbci.de/competition/download/competition_iii/graz/"
LABELS_URL = "https://www.bbci.de/competition/iii/results/graz_IIIa/"
_SIGN = "BCICOMPETITIONIIIA"
_PEOPLE = {1: "k3", 2: "k6", 3: "l1"}
_TRIALS_PER_RUN = 40
_SECONDS_BEFORE_CUE = 3
_PROVIDER_VARIABLE = "MOABB_DOWNLOAD_PROVIDER"
_PATCHING = threading.RLock()  # two threads would each put back the other's replacement


class BCICompetitionIIIa(BaseDataset):
    """Cued imagery of the left hand, right hand, feet and tongue: 3 subjects, 60 channels, 250 Hz.

    Subjects 1, 2 and 3 are k3b, k6b and l1b, with 360, 240 and 240 trials. Each has one session, which is
    split into runs of 40 trials. Events stand at the cue, and the competition's hidden classes are filled in
    from its true labels.

    Parameters
    ----------
    subjects, sessions
        Those to use, as for any MOABB data set.
    path
        A folder that holds, or is to receive, `k3b.gdf`, `true_label_k3.txt` and so on. By default it is
        `MNE-bcicompetitioniiia-data` in MNE's data folder.
    drop_artefacts
        Leave out the trials that the files mark as artefacts.
    """

    def __init__(
        self,
        subjects: list[int] | None = None,
        sessions: list[int | str] | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        drop_artefacts: bool = False,
    ) -> None:
        super().__init__(
            subjects=list(_PEOPLE),
            sessions_per_subject=1,
            events={name: code for code, name in enumerate(GDF_CUES.values(), 1)},
            # MOABB files its results and caches under the code, so other trials need another code.
            code="BCICompetitionIIIa-Clean" if drop_artefacts else "BCICompetitionIIIa",
            interval=[0, 4],
            paradigm="imagery",
            selected_subjects=subjects,
            selected_sessions=sessions,
        )
        self.path = path
        self.drop_artefacts = drop_artefacts

    def data_path(
        self,
        subject: int,
        path: str | None = None,
        force_update: bool = False,
        update_path: bool | None = None,
        verbose: bool | str | int | None = None,
    ) -> list[str]:
        """The subject's signal file and label file, downloaded unless they are there."""
        if subject not in _PEOPLE:
            raise InputError(f"III-IIIa has no subject {subject!r}. Choose from: 1, 2, 3.")
        if self.path is not None and path is None:
            folder = Path(self.path).expanduser()
        else:
            folder = Path(download.get_dataset_path(_SIGN, path)) / f"MNE-{_SIGN.lower()}-data"
        files = {f"{_PEOPLE[subject]}b.gdf": SIGNALS_URL, f"true_label_{_PEOPLE[subject]}.txt": LABELS_URL}
        return [str(fetch(url + name, folder / name, force=force_update)) for name, url in files.items()]

    def _get_single_subject_data(self, subject: int) -> dict[str, dict[str, mne.io.BaseRaw]]:
        recording, label_file = map(Path, self.data_path(subject))
        raw = read_signal(recording, label_file)
        sfreq = raw.info["sfreq"]
        descriptions = raw.annotations.description.tolist()
        samples = np.round(raw.annotations.onset * sfreq).astype(int)
        cues = samples[[event in GDF_CUES for event in descriptions]]
        codes = np.array([self.event_id[GDF_CUES[event]] for event in descriptions if event in GDF_CUES])
        if self.drop_artefacts:
            marks = samples[[event == GDF_REJECTED_TRIAL for event in descriptions]]
            marked = np.isin(np.arange(len(cues)), np.searchsorted(cues, marks))  # a mark precedes its cue
            logger.warning("%s: dropped %d of %d trials marked as artefacts.", recording, marked.sum(), len(cues))
            codes[marked] = 0
        stimulus = np.zeros(raw.n_times)
        stimulus[cues] = codes
        info = mne.create_info([*raw.ch_names, "STI"], sfreq, ["eeg"] * len(raw.ch_names) + ["stim"])
        starts = cues[_TRIALS_PER_RUN::_TRIALS_PER_RUN] - round(_SECONDS_BEFORE_CUE * sfreq)
        runs = np.split(np.vstack([raw.get_data(), stimulus]), starts, axis=1)
        with_cues = {str(index): run for index, run in enumerate(runs) if run[-1].any()}
        return {"0": {name: mne.io.RawArray(run, info, verbose="error") for name, run in with_cues.items()}}


@contextmanager
def _replaced(module: object, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """`function` is given the original as its first argument."""
    with _PATCHING:
        original = getattr(module, name)
        setattr(module, name, partial(function, original))
        try:
            yield
        finally:
            setattr(module, name, original)


def _annotated_artefacts(dataset: BaseDataset) -> AbstractContextManager[None]:
    """Graz's files flag trials, and MOABB can annotate those, but offers that for BNCI2014_001 alone."""
    settings = {"artifact_handling": "annotate", "artifact_interval": tuple(dataset.interval)}
    return _replaced(bnci, "_convert_run", lambda original, *given, **named: original(*given, **named | settings))


def listed_locally(dataset: BaseDataset, subject: int) -> AbstractContextManager[None]:
    """Stieger2021 asks figshare for its list of files every time. The answer is kept, so that a download that broke
    off goes on. Files that were put there by hand are their own list.
    """

    def file_list(original: Callable[..., Any], *article: Any) -> list[dict[str, Any]]:
        folder = Path(download.get_dataset_path(dataset.code, None)) / f"MNE-{dataset.code}-data"
        if (kept := folder / "figshare-files.json").is_file():
            return json.loads(kept.read_bytes())
        if there := sorted(folder.glob(f"S{subject}_Session_*.mat")):
            return [{"name": file.name, "id": file.name, "supplied_md5": ""} for file in there]
        files = original(*article)
        write_text(kept, json.dumps(files))
        return files

    return _replaced(download, "fs_get_file_list", file_list) if isinstance(dataset, Stieger2021) else nullcontext()


@contextmanager
def checked_downloads() -> Iterator[list[Path]]:
    """Send MOABB's downloads through `fetch`, and yield the list of the files that it asks for.

    Left alone, MOABB skips certificate checks, and retries a mirror for minutes even if the files are there.
    """
    used: list[Path] = []

    def retrieve(_: object, url: str, known_hash: str | None, fname: str = "", path: str = "", **more: Any) -> str:
        headers = getattr(more.get("downloader"), "kwargs", {}).get("headers")
        used.append(fetch(url, Path(path) / (fname or unique_file_name(url)), known_hash=known_hash, headers=headers))
        check_size(used[-1])
        return str(used[-1])

    with _replaced(download, "retrieve", retrieve):
        if unset := mne.get_config(_PROVIDER_VARIABLE) is None:
            os.environ[_PROVIDER_VARIABLE] = "upstream"
        try:
            yield used
        finally:
            if unset:
                del os.environ[_PROVIDER_VARIABLE]


def load_data_set(name: str, request: Request, files: SourceFiles) -> Trials:
    name, dataset = find_data_set(name, request)
    request, subjects = _completed(request, name, dataset)
    marks: set[str] = set()

    def read_runs() -> Iterator[Recording]:
        for subject in progress(subjects, f"Reading {name}", "subject"):
            for run in _runs(name, dataset, subject, request, files):
                marks.update(filter(is_artefact, run.descriptions()))
                yield run

    trials = gather(read_runs, request, name)
    if request.drop_artefacts and not marks and not isinstance(dataset, BCICompetitionIIIa):
        logger.warning("%s marks no artefacts in these runs, so `drop_artefacts=` drops none.", name)
    return trials


def unread_subjects(name: str, request: Request) -> tuple[Request, list[Unread]]:
    name, dataset = find_data_set(name, request)
    request, subjects = _completed(request, name, dataset)
    read = partial(_runs, name, dataset, request=request, files=SourceFiles())
    return request, [Unread(f"{name}, subject {subject}", subject, "", partial(read, subject)) for subject in subjects]


def _completed(request: Request, name: str, dataset: BaseDataset) -> tuple[Request, list[str]]:
    """With the data set's classes and window; and the subjects that it asks for."""
    subjects = sorted(choose(request.subjects, map(str, dataset.subject_list), "subject", name), key=natural_key)
    if request.events is None:
        default = [event for event in dataset.event_id if event != "rest" or len(dataset.event_id) <= 2]
        request = replace(request, classes=tuple(choose(request.classes or default, dataset.event_id, "class", name)))
    else:
        choose(list(request.events), dataset.event_id, "event", name)
    return replace(request, preparation=_within_trials(request.preparation, _imagery_seconds(dataset), name)), subjects


def _runs(name: str, dataset: BaseDataset, subject: str, request: Request, files: SourceFiles) -> Iterator[Recording]:
    number = next(number for number in dataset.subject_list if str(number) == subject)
    with _annotated_artefacts(dataset) if request.drop_artefacts else nullcontext():
        sessions = read_subject(dataset, number, f"{name}, subject {subject}", files)
    events = request.events or {event: event for event in dataset.event_id}
    for session in _chosen_sessions(list(sessions), request.sessions, f"{name}, subject {subject}"):
        runs = sessions[session]
        if isinstance(dataset, PhysionetMI):  # MOABB lists the left/right runs first
            runs = {str((dataset.hand_runs + dataset.feet_runs)[int(index)]): raw for index, raw in runs.items()}
        for run in sorted(runs, key=natural_key):
            where, marks = f"{name}, subject {subject}, session {session}, run {run}", runs[run].annotations
            if cues := cue_classes(marks.description, events):  # runs differ in their classes, and some hold none
                # An interval that starts before the event, unlike one after it, does not start at the cue.
                marks.onset[np.isin(marks.description.tolist(), list(cues))] -= min(dataset.interval[0], 0)
                eeg = keep_eeg(runs[run], where, request.channel_names, request.montage)
                yield Recording(eeg, where, subject, session, run, cues, imagery_seconds=_imagery_seconds(dataset))


def _imagery_seconds(dataset: BaseDataset) -> float:
    """For PhysioNet, MOABB's interval stops at 3 s, unlike the files' annotations."""
    start, end = dataset.interval
    return TRIAL_SECONDS if isinstance(dataset, PhysionetMI) else float(end - max(start, 0))


def _within_trials(preparation: Preparation, end: float, name: str) -> Preparation:
    """Past a trial's end come the pause and the next trial. The default window shrinks to fit."""
    if preparation.window[1] <= end + 0.01:
        return preparation
    span = f"{name}: a trial ends {end:g} s after its cue"
    if preparation.window == Preparation().window:
        return shrunk(preparation, 0, end, span)
    logger.warning("%s, so a window up to %g s takes in what follows it.", span, preparation.window[1])
    return preparation


def find_data_set(name: str, request: Request) -> tuple[str, BaseDataset]:
    competitions = {"IV-IIa": moabb.datasets.BNCI2014_001, "III-IIIa": BCICompetitionIIIa}
    known = competitions | {"BCICompetitionIIIa": BCICompetitionIIIa} | moabb.datasets.dataset_dict
    spellings = {_key(title): title for title in known} | {"iv2a": "IV-IIa", "iii3a": "III-IIIa"}
    if (title := spellings.get(_key(name))) is None:
        if os.path.isdir(name):
            raise InputError(
                f"{name} is a folder that holds no recordings ({FORMATS}). For another format, list the "
                "files in a manifest: a CSV with the columns file and subject."
            )
        close = [spellings[key] for key in difflib.get_close_matches(_key(name), spellings)]
        raise InputError(
            f"{name!r} is neither a file nor a known data set."
            + (f" Did you mean {' or '.join(close)}?" if close else "")
            + " Give demo, IV-IIa, III-IIIa, a MOABB motor-imagery class name such as PhysionetMI, or a path."
        )
    parameters = inspect.signature(known[title]).parameters
    offered = {"drop_artefacts": request.drop_artefacts, "accept": request.accept_terms}
    options = {option: value for option, value in offered.items() if option in parameters}
    try:
        dataset = known[title](**options)
    except TypeError as error:
        raise InputError(f"{title} cannot be loaded by its name alone ({error}). Use a manifest.") from error
    if dataset.paradigm != "imagery":
        raise InputError(f"{title} is a {dataset.paradigm} data set. Give a motor-imagery one, such as IV-IIa.")
    return title, dataset


def _key(name: str) -> str:
    return re.sub(r"[-_]", "", name).casefold()


def read_subject(
    dataset: BaseDataset, subject: int, where: str, files: SourceFiles
) -> dict[str, dict[str, mne.io.BaseRaw]]:
    """MOABB's runs, in which each trial is annotated with its class at the start of the data set's interval."""
    with checked_downloads() as used, listed_locally(dataset, subject), quiet_libraries():
        try:
            sessions = dataset.get_data([subject])[subject]
            files.add(used or _flattened(dataset.data_path(subject)))
        except (InputError, MemoryError):
            raise
        except Exception as error:  # a hundred readers, each failing in its own way
            if "accept=True" in str(error):
                raise InputError(
                    f"{where} is downloaded only if you accept its terms of use. Read them at {_terms(dataset)}, "
                    "and then give `accept_terms=`."
                ) from error
            last = f" The last file opened was {used[-1]}; if it is truncated, delete it." if used else ""
            raise InputError(f"{where} cannot be read ({type(error).__name__}: {error}).{last}") from error
    # Where files come in an archive, these are the unpacked ones.
    files.add(file for runs in sessions.values() for raw in runs.values() for file in raw.filenames if file)
    return sessions


def _terms(dataset: BaseDataset) -> str:
    """MOABB links them among the references on the data set's page."""
    link = re.search(r"Licen[sc]e.*\s*`<(http\S+)>", type(dataset).__doc__ or "")
    page = f"https://moabb.neurotechx.com/docs/generated/moabb.datasets.{type(dataset).__name__}.html"
    return link[1] if link else page


def _flattened(paths: object) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [path for item in paths for path in _flattened(item)] if isinstance(paths, list | tuple) else []


def _chosen_sessions(sessions: list[str], wanted: tuple[str, ...] | None, where: str) -> list[str]:
    """MOABB calls a session by its index and a description, such as `0train`; either part finds it."""
    if wanted is not None:
        parts = {part: session for session in sessions for part in re.findall(r"^\d+|(?<=\d)\D.*", session)}
        wanted = tuple(name if name in sessions else parts.get(name, name) for name in wanted)
    return sorted(choose(wanted, sessions, "session", where), key=natural_key)
