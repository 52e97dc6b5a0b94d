"""PhysioNet's EEG Motor Movement/Imagery (Schalk et al. 2004; Goldberger et al. 2000; ODC-By 1.0), through MNE."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import mne
import requests
from mne.datasets import eegbci
from tqdm import tqdm

from bci_mtml.core.errors import InputError
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials
from bci_mtml.datasets.cache import SourceFiles, cached
from bci_mtml.datasets.cohort import gather
from bci_mtml.datasets.cutting import Run
from bci_mtml.datasets.files.recordings import read_signal
from bci_mtml.datasets.request import Request

logger = logging.getLogger(__name__)

SOURCE = "the public cohort (PhysioNet)"
N_SUBJECTS = 109
URL = "https://physionet.org/files/eegmmidb/1.0.0/"
_LEFT_RIGHT = {"T0": "rest", "T1": "left_hand", "T2": "right_hand"}
_HANDS_FEET = {"T0": "rest", "T1": "hands", "T2": "feet"}
# In runs 3, 7 and 11 the hands really move, which gives the same patterns more clearly.
RUN_EVENTS = dict.fromkeys((3, 4, 7, 8, 11, 12), _LEFT_RIGHT) | dict.fromkeys((6, 10, 14), _HANDS_FEET)
_SFREQ, _SECONDS = 160.0, 4.1  # a few subjects were recorded at 128 Hz
_RUN_MEGABYTES, _CONNECT_SECONDS = 2.6, 4


def load_physionet(subjects: Sequence[int], runs: Sequence[int], preparation: Preparation) -> Trials:
    """All 64 channels, and every class that the runs hold."""
    low, high = preparation.window
    if low < -1 or high > _SECONDS + 0.5:
        raise InputError(
            f"The public cohort's trials last {_SECONDS:g} s, so the window {low:g} to {high:g} s does not fit. "
            "Choose a `window=` within them."
        )
    paths = {(subject, run): _path(subject, run) for subject in subjects for run in sorted(runs)}
    request = Request(preparation=preparation, resample=_SFREQ)

    def read_runs() -> Iterator[Run]:
        for (subject, run), path in tqdm(paths.items(), "Reading PhysioNet", leave=False, disable=None, delay=1):
            yield Run(read_signal(path), str(path), str(subject), "0", str(run), RUN_EVENTS[run])

    def load(files: SourceFiles) -> Trials:
        _download([key for key, path in paths.items() if not path.is_file()])
        files.add(paths.values())
        return gather(read_runs, request, SOURCE)

    return cached((SOURCE, list(paths.values()), request), load)


def _data_folder() -> Path:
    folder = mne.get_config("MNE_DATASETS_EEGBCI_PATH") or mne.get_config("MNE_DATA") or "~/mne_data"
    return Path(folder).expanduser().absolute()


def _path(subject: int, run: int) -> Path:
    return _data_folder() / f"MNE-eegbci-data/files/eegmmidb/1.0.0/S{subject:03}/S{subject:03}R{run:02}.edf"


def _download(runs: list[tuple[int, int]]) -> None:
    if not runs:
        return
    folder = _data_folder()
    wanted = f"{len(runs)} recording(s), about {len(runs) * _RUN_MEGABYTES:.0f} MB, from {URL}"
    logger.warning("The public cohort needs %s. Downloading to %s, once.", wanted, folder)
    try:
        # MNE tries each file three times, with long waits: too slow a way to learn that there is no network.
        requests.head(URL, timeout=_CONNECT_SECONDS)
        for subject, run in tqdm(runs, "Downloading", unit="file"):
            eegbci.load_data(subject, run, path=folder, update_path=False, base_url=URL, verbose="error")
    except (requests.RequestException, ValueError) as error:  # pooch's ValueError is a wrong checksum
        cause = "a file came damaged" if type(error) is ValueError else "the server cannot be reached, or refuses"
        raise InputError(
            f"The public cohort needs {wanted}, but {cause}. Try again online, or set MNE_DATA to a folder that "
            f"holds MNE-eegbci-data ({folder} lacks {_path(*runs[-1]).name})."
        ) from error
