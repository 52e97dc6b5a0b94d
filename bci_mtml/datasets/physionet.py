"""PhysioNet's EEG Motor Movement/Imagery (Schalk et al. 2004; Goldberger et al. 2000; ODC-By 1.0), through MNE."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import mne
import numpy as np

from bci_mtml.datasets.cutting import Recording
from bci_mtml.datasets.files.listing import PHYSIONET_CUES
from bci_mtml.datasets.files.recordings import read_signal
from bci_mtml.datasets.formats.repairs import check_size
from bci_mtml.datasets.gathering import gather
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

N_SUBJECTS = 109
TRIAL_SECONDS = 4.1
SFREQ = 160.0
URL = "https://physionet.org/files/eegmmidb/1.0.0/"
CLASSES = ("left_hand", "right_hand", "feet", "hands", "rest")
# In runs 3, 7 and 11 the hands really move, which gives the same patterns more clearly.
_RUN_EVENTS = {run: {"T0": "rest"} | PHYSIONET_CUES[run] for run in (3, 4, 6, 7, 8, 10, 11, 12, 14)}
DEFAULT_SUBJECTS = range(1, 9)
_N_CHANNELS = 64
_TRIALS_PER_RUN = 15  # and as many of rest
_SHORTEST_RUN_SECONDS = 115
_RUN_MEGABYTES = 2.6
_CONNECT_SECONDS = 4


class PhysioNet:
    """The people of the public cohort, as a source of `bci_mtml.Cohort`."""

    title = "the public cohort (PhysioNet)"
    prefix = "public"

    def __init__(self, subjects: Sequence[str] | str | None, classes: Sequence[str], preparation: Preparation) -> None:
        if len(classes) < 2 or not set(classes) <= set(CLASSES):
            raise InputError(
                f"The public cohort has the classes {', '.join(CLASSES)}. Choose two or more of them (`classes=`), "
                f"not {', '.join(classes) or 'none'}."
            )
        everyone = [str(number) for number in range(1, N_SUBJECTS + 1)]
        asked = DEFAULT_SUBJECTS if subjects is None else everyone if subjects == "all" else subjects
        self.people = list(map(str, asked))
        if not self.people or not set(self.people) <= set(everyone):
            raise InputError(
                f"The public cohort's subjects are the numbers 1 to {N_SUBJECTS}. Give one or more of them, or all."
            )
        if preparation.is_whole_trial and preparation.window[1] > TRIAL_SECONDS:
            preparation = replace(preparation, window=Preparation().lengthened(TRIAL_SECONDS).window)
        low, high = preparation.window
        if low < -1 or high > TRIAL_SECONDS + 0.5:
            raise InputError(
                f"The public cohort's trials last {TRIAL_SECONDS:g} s, so the window {low:g} to {high:g} s does not "
                "fit. Choose a `window=` within them."
            )
        self._classes = set(classes)
        movements = self._classes - {"rest"}
        self._runs = sorted(run for run, events in _RUN_EVENTS.items() if movements & set(events.values()))
        self._request = Request(preparation=preparation)
        self._cues = ("T0", "T1", "T2") if "rest" in classes else ("T1", "T2")

    @cached_property
    def _folder(self) -> Path:
        folder = mne.get_config("MNE_DATASETS_EEGBCI_PATH") or mne.get_config("MNE_DATA") or "~/mne_data"
        return Path(folder).expanduser().absolute()

    def fetch(self) -> None:
        """Download the files that are absent, or that an earlier download left in part."""
        wanted = [(person, run) for person in self.people for run in self._runs]
        if not (lacking := [key for key in wanted if not _is_whole(self._path(*key))]):
            return
        import requests
        from mne.datasets import eegbci
        from tqdm import tqdm

        size = f"{len(lacking)} recording(s), about {len(lacking) * _RUN_MEGABYTES:.0f} MB, from {URL}"
        logger.warning("The public cohort needs %s. Downloading to %s, once.", size, self._folder)
        download = partial(eegbci.load_data, path=self._folder, force_update=True, update_path=False, verbose="error")
        try:
            # MNE tries each file three times, with long waits: too slow a way to learn that there is no network.
            requests.head(URL, timeout=_CONNECT_SECONDS)
            for person in tqdm(dict(lacking), "Downloading", unit="person"):
                download(int(person), [run for name, run in lacking if name == person], base_url=URL)
        except (requests.RequestException, ValueError) as error:  # pooch's ValueError is a wrong checksum
            cause = "a file came damaged" if type(error) is ValueError else "the server cannot be reached, or refuses"
            raise InputError(
                f"The public cohort needs {size}, but {cause}. Try again online, or set MNE_DATA to a folder that "
                f"holds MNE-eegbci-data ({self._folder} lacks a whole {self._path(*lacking[-1]).name})."
            ) from error

    def n_bytes(self, n_channels: int | None) -> int:
        n_trials = len(self.people) * sum(
            _TRIALS_PER_RUN * (1 if name == "rest" else 0.5)
            for run in self._runs
            for name in self._classes & set(_RUN_EVENTS[run].values())
        )
        return round(8 * n_trials * (n_channels or _N_CHANNELS) * self._request.preparation.n_samples(SFREQ))

    def identity(self, person: str) -> object:
        paths = [self._path(person, run) for run in self._runs]
        statuses = [path.stat() if path.is_file() else None for path in paths]
        stamps = [status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
        return self._request, self._cues, paths, stamps

    def read(self, person: str) -> tuple[Trials | None, list[str]]:
        runs = []
        misfits = dict[str, list[str]]()
        for number in self._runs:
            path = self._path(person, number)
            try:
                misfit = _misfit(raw := read_signal(path))
            except InputError:
                misfit = f"a file that cannot be read; delete {path} to fetch it again"
            if misfit:
                misfits.setdefault(misfit, []).append(str(number))
            else:
                events = {cue: _RUN_EVENTS[number][cue] for cue in self._cues}
                runs.append(Recording(raw, str(path), person, name=str(number), events=events))
        notices = [
            f"Leaving out run(s) {', '.join(numbers)} of PhysioNet's subject {person}: {misfit}."
            for misfit, numbers in misfits.items()
        ]
        return gather(lambda: runs, self._request, self.title) if runs else None, notices

    def _path(self, person: str, run: int) -> Path:
        return self._folder / f"MNE-eegbci-data/files/eegmmidb/1.0.0/S{person:0>3}/S{person:0>3}R{run:02}.edf"


def _is_whole(path: Path) -> bool:
    try:
        check_size(path)
    except (InputError, OSError):
        return False
    return path.stat().st_size > 256 * (_N_CHANNELS + 2)  # `check_size` leaves half a header to the reader


def _misfit(raw: mne.io.BaseRaw) -> str | None:
    """How a run differs from the published protocol. A few of the 109 people have such runs."""
    onsets, durations = raw.annotations.onset, raw.annotations.duration
    if (rate := raw.info["sfreq"]) != SFREQ:
        return f"sampled at {rate:g} Hz, not {SFREQ:g}"
    if len(raw.ch_names) != _N_CHANNELS:
        return f"{len(raw.ch_names)} channels, not {_N_CHANNELS}"
    if set(raw.annotations.description) != {"T0", "T1", "T2"}:
        return "other events than T0, T1 and T2"
    if raw.duration < _SHORTEST_RUN_SECONDS:
        return f"only {raw.duration:.0f} s long"
    if (np.diff(onsets) < durations[:-1] - 0.1).any():
        return "overlapping annotations"
    if abs(np.median(durations) - TRIAL_SECONDS) > 0.3:
        return f"trials of {np.median(durations):.1f} s, not {TRIAL_SECONDS:g}"
    return None
