"""FieldTrip's raw data in a MATLAB file. MNE's reader takes neither its events nor trials of uneven length."""

import logging
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pymatreader

from bci_mtml.datasets.events import GDF_HIDDEN_CUE, marker_text
from bci_mtml.datasets.formats.timeline import annotate
from bci_mtml.datasets.names import listing
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)

_BYTES_A_BYTE = 6
_OTHER_TYPES = ("eog", "emg", "ecg", "misc", "refmag", "refgrad", "megmag", "megplanar", "meggrad")
_TYPES = {"trigger": "stim"} | dict.fromkeys(_OTHER_TYPES, "misc")
Struct = dict[str, Any]


def is_fieldtrip(path: Path) -> bool:
    """Only a file with a struct is loaded to find out."""
    try:
        structs = [name for name, _, kind in pymatreader.whosmat(path) if kind == "struct"]
        return bool(structs) and any(map(_is_raw_data, _variables(path, structs).values()))
    except Exception as error:  # SciPy and h5py fail in many ways on a damaged file
        logger.warning("Passing over %s, which cannot be read (%s).", path, error)
        return False


def open_fieldtrip(path: Path, class_column: str | None) -> mne.io.BaseRaw | mne.BaseEpochs:
    """One trial is a continuous recording, and several are epochs."""
    variables = _variables(path)
    struct = _raw_data(variables, path)
    labels = [str(label).strip() for label in np.atleast_1d(struct["label"])]
    trials = list(map(np.atleast_2d, _cells(struct["trial"], 1 + (len(labels) > 1))))
    times = _cells(struct["time"], 1)
    if not trials or [trial.shape for trial in trials] != [(len(labels), len(time)) for time in times]:
        raise InputError(
            f"{path}: each cell of `trial` must have a row for each of the {len(labels)} labels, and a column for each "
            "value of its `time`. Check the data with ft_datatype_raw, and save it again."
        )
    sfreq = float(struct.get("fsample") or round(1 / np.mean(np.diff(times[0])), 6))
    header = struct["hdr"] if isinstance(struct.get("hdr"), dict) else {}
    stated = dict(zip(*(np.atleast_1d(header.get(key, [])) for key in ("label", "chantype")), strict=False))
    info = mne.create_info(labels, sfreq, [_TYPES.get(str(stated.get(label)).lower(), "eeg") for label in labels])
    if len(trials) > 1:
        return _epochs(trials, times, info, _classes(struct, len(trials), class_column, path), path)
    raw = mne.io.RawArray(trials[0], info)
    if events := _event_list(struct, variables):
        rate = float(header.get("Fs") or sfreq)
        is_original = rate == sfreq and np.size(struct.get("sampleinfo", ())) == 2
        start = (float(np.ravel(struct["sampleinfo"])[0]) - 1) / rate if is_original else times[0][0]
        _annotate_events(raw, events, rate, start)
    return raw


def _variables(path: Path, names: list[str] | None = None) -> dict[str, Any]:
    check_memory(_BYTES_A_BYTE * path.stat().st_size, f"{path}: its samples", "Split the recording.")
    found = pymatreader.read_mat(path, variable_names=names)
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _is_raw_data(value: object) -> bool:
    return isinstance(value, dict) and {"label", "trial", "time"} <= set(value)


def _raw_data(variables: dict[str, Any], path: Path) -> Struct:
    if _is_raw_data(variables):  # saved with -struct
        return variables
    names = [name for name, value in variables.items() if _is_raw_data(value)]
    if len(names) > 1:
        raise InputError(
            f"{path} holds several sets of FieldTrip's data: {listing(names)}. Save one alone, or join them with "
            "ft_appenddata."
        )
    if not names:
        keys = [f"{key} ({', '.join(value)})" if isinstance(value, dict) else key for key, value in variables.items()]
        raise InputError(
            f"{path} is a MATLAB file with the keys {listing(keys)}, and none is FieldTrip's data (a struct with "
            "label, trial and time). Read it with scipy.io.loadmat. Then save trials as an .npz, with np.savez(path, "
            "X=trials, y=classes, ch_names=names, sfreq=rate), or a continuous recording as FIF, with mne.io.RawArray."
        )
    return variables[names[0]]


def _cells(value: Any, n_dimensions: int) -> list[Array]:
    """A cell array with one cell comes without its wrapping."""
    if isinstance(value, np.ndarray) and value.dtype != object and value.ndim <= n_dimensions:
        value = [value]
    return [np.asarray(cell, float) for cell in value]


def _classes(struct: Struct, n_trials: int, class_column: str | None, path: Path) -> list[str]:
    """Without `trialinfo`, the trials are unlabelled."""
    if not np.size(table := struct.get("trialinfo", ())):
        return [GDF_HIDDEN_CUE] * n_trials
    if (table := np.atleast_1d(table)).dtype.kind not in "fiubU" or len(table) != n_trials:
        raise InputError(f"{path}: `trialinfo` must be a matrix with a row for each trial. Convert it by table2array.")
    table = table.reshape(n_trials, -1)
    column = class_column or "1"
    if not (column.isdecimal() and 0 < int(column) <= table.shape[1]):
        raise InputError(f"{path}: `class_column=` must be a column of `trialinfo`, from 1 to {table.shape[1]}.")
    if table.shape[1] > 1 and not class_column:
        logger.warning("%s: the classes are column 1 of `trialinfo`. `class_column=2` takes the next.", path)
    names = map(marker_text, table[:, int(column) - 1].tolist())
    return [GDF_HIDDEN_CUE if name == "nan" else name for name in names]


def _epochs(trials: list[Array], times: list[Array], info: mne.Info, classes: list[str], path: Path) -> mne.BaseEpochs:
    """Cut to the times that all trials cover."""
    firsts = np.array([round(time[0] * info["sfreq"]) for time in times])
    start, stop = firsts.max(), (firsts + list(map(len, times))).min()
    if stop - start < 2:
        raise InputError(f"{path}: its trials share no stretch of `time`. Put each cue at 0, with ft_redefinetrial.")
    data = np.array([trial[:, start - first : stop - first] for trial, first in zip(trials, firsts, strict=True)])
    codes = {name: code for code, name in enumerate(dict.fromkeys(classes), 1)}
    events = np.array([[number, 0, codes[name]] for number, name in enumerate(classes)])
    return mne.EpochsArray(data, info, events, start / info["sfreq"], codes)


def _event_list(struct: Struct, variables: dict[str, Any]) -> Struct | None:
    """That of ft_read_event: beside the data, in it, or in the settings of one of the steps that made it."""
    lists = [*variables.values(), struct.get("event")]
    settings = struct.get("cfg")
    while isinstance(settings, dict):
        lists.append(settings.get("event"))
        settings = settings.get("previous")
    return next((events for events in lists if isinstance(events, dict) and {"type", "sample"} <= set(events)), None)


def _annotate_events(raw: mne.io.BaseRaw, events: Struct, rate: float, start: float) -> None:
    """They count the samples of the original file from 1 and at its `rate`, also after resampling."""
    if np.isscalar(events["sample"]):
        events = {key: [value] for key, value in events.items()}
    onsets, texts, durations = [], [], []
    for index, sample in enumerate(events["sample"]):
        value, kind, length = (events[key][index] if key in events else () for key in ("value", "type", "duration"))
        if np.size(sample) == 1:
            onsets.append((float(sample) - 1) / rate - start)
            texts.append(marker_text(value if np.size(value) == 1 and str(value) else kind))
            durations.append(np.asarray(length, float).item() / rate if np.size(length) == 1 else 0)
    annotate(raw, onsets, texts, durations)
