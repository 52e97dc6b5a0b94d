"""Reading one file, in any format that MNE reads, into EEG channels and annotated events."""

import glob
import logging
import os
import re
import warnings
from functools import cache
from pathlib import Path
from typing import TypeAlias

import mne
import numpy as np
from scipy.io import loadmat

from bci_mtml.core.errors import InputError
from bci_mtml.core.limits import check_memory
from bci_mtml.data.channels import channel_key, is_stimulus
from bci_mtml.data.epochs import eeg_channels
from bci_mtml.data.units import MICROVOLTS_PER_VOLT, is_in_volts
from bci_mtml.datasets.events import GDF_HIDDEN_CUE, is_event
from bci_mtml.datasets.files.competition import competition_names, label_candidates, merge_labels, read_labels
from bci_mtml.datasets.files.truncation import check_reading, check_size

logger = logging.getLogger(__name__)

Signal: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs

_HEADER_SUFFIXES = {".eeg": ".vhdr", ".vmrk": ".vhdr", ".dat": ".vhdr", ".fdt": ".set"}
# Of the formats that keep one recording in several files of one stem.
_PART_SUFFIXES = {
    *(*_HEADER_SUFFIXES, ".vhdr", ".ahdr", ".amrk", ".set", ".evt", ".seg", ".head", ".lay", ".21e", ".pnt"),
    *(".cdt", ".dap", ".dpa", ".dpo", ".rs3", ".cef", ".ceo"),
}
_BIOSEMI_TRIGGER_BITS = 2**16 - 1  # the higher bits report on the amplifier


def read_recording(path: str | os.PathLike[str]) -> mne.io.BaseRaw:
    """A continuous recording, preloaded, in volts, with its EEG channels only and every event annotated.

    Annotations keep the file's own names. Hidden competition cues (783) become 769-772 if their label file
    lies beside the recording.
    """
    signal = read_signal(Path(path))
    if isinstance(signal, mne.BaseEpochs):
        raise InputError(f"{path} holds epochs. Give a continuous recording.")
    return signal


def read_signal(path: Path, label_file: Path | None = None) -> Signal:
    """Like `read_recording`, but an epochs file gives its epochs."""
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    path = _header_of(path)
    check_size(path)
    try:
        with warnings.catch_warnings(record=True) as caught, mne.use_log_level("warning"):
            warnings.simplefilter("always")
            signal = _open(path)
            check_reading(path, len(signal.times), [str(warning.message) for warning in caught])
            n_values = len(signal.ch_names) * len(signal.times)
            n_values *= len(signal.events) if isinstance(signal, mne.BaseEpochs) else 1
            check_memory(8 * n_values, f"{path}: its samples", "Split the recording.")
            signal.load_data()
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # MNE's readers fail on damaged files with errors of every type
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path} is truncated, damaged, or not a recording that MNE reads ({cause}). "
            "Copy it again, with the files that belong to it, or export it as EDF, BrainVision or FIF."
        ) from error
    for warning in caught:
        logger.debug("%s: %s", path, warning.message)
    if isinstance(signal, mne.BaseEpochs):
        return keep_eeg(signal, str(path))
    _annotate_stimuli(signal, _BIOSEMI_TRIGGER_BITS if path.suffix.lower() == ".bdf" else None)
    if label_file is None and GDF_HIDDEN_CUE in signal.annotations.description:
        present = filter(Path.is_file, label_candidates(path))
        label_file = next((file for file in present if read_labels(file) is not None), None)
    if label_file is not None:
        merge_labels(signal, path, label_file)
    return _in_volts(keep_eeg(signal, str(path)))


def companions(path: Path) -> list[Path]:
    """Every file that is part of the recording, or whose arrival could change what `read_signal` gives."""
    path = _header_of(path)
    files = [path, *label_candidates(path), _bids_events(path)]
    stem = glob.escape(path.stem)
    files += [file for file in path.parent.glob(f"{stem}.*") if file.suffix.lower() in _PART_SUFFIXES]
    if path.suffix.lower() == ".fif":  # the later parts of a split file
        files += path.parent.glob(f"{stem}-[0-9]*.fif")
    if _is_bids(path):
        files += [file for file in path.parent.iterdir() if file.suffix in (".tsv", ".json")]
    if path.suffix.lower() == ".vhdr" and path.is_file():
        names = re.findall(rb"(?im)^(?:Data|Marker)File=(.*\S)", path.read_bytes())
        files += [path.parent / os.fsdecode(name) for name in names]
    return files


def keep_eeg(signal: Signal, where: str) -> Signal:
    """Drop all other channels, and spell the names as the 10-05 system does (`Fc5.` becomes `FC5`)."""
    eeg = eeg_channels(signal, where)
    signal.pick([signal.ch_names.index(name) for name in eeg], verbose="error")
    names = competition_names(eeg)
    tidy = [_standard_names().get(channel_key(name), name) for name in names]
    unique = [new if tidy.count(new) == 1 else old for old, new in zip(names, tidy, strict=True)]
    return signal.rename_channels(dict(zip(eeg, unique, strict=True)), verbose="error")


@cache
def _standard_names() -> dict[str, str]:
    with warnings.catch_warnings(action="ignore"), mne.use_log_level("error"):
        names = mne.channels.make_standard_montage("colin27_1005").ch_names
    return {name.upper(): name for name in names}


def _header_of(path: Path) -> Path:
    """People pick the large data file, but MNE has to be given the header beside it."""
    suffix = _HEADER_SUFFIXES.get(path.suffix.lower())
    return path.with_suffix(suffix) if suffix and path.with_suffix(suffix).is_file() else path


def _bids_events(path: Path) -> Path:
    return path.with_name(f"{path.stem.removesuffix('_eeg')}_events.tsv")


def _is_bids(path: Path) -> bool:
    return path.name.startswith("sub-") and path.absolute().parent.name == "eeg" and path.stem.endswith("_eeg")


def _open(path: Path) -> Signal:
    name = path.name.lower()
    if _is_bids(path):
        import mne_bids

        return mne_bids.read_raw_bids(mne_bids.get_bids_path_from_fname(path.absolute(), check=False))
    try:
        return mne.io.read_raw(path)
    except (TypeError, ValueError) as error:
        if name.endswith(".set") and "number of trials" in str(error):
            return _eeglab_epochs(path)
        if name.endswith((".fif", ".fif.gz")) and "No raw data" in str(error):
            return mne.read_epochs(path, preload=False)
        raise


def _eeglab_epochs(path: Path) -> mne.BaseEpochs:
    """MNE names an epoch after all its events (`cue/response`), but its class is the one at time zero."""
    epochs = mne.read_epochs_eeglab(path)
    if not any("/" in name for name in epochs.event_id):
        return epochs
    try:
        content = loadmat(path, variable_names=["EEG", "epoch"], simplify_cells=True)
    except NotImplementedError:  # MATLAB 7.3, which SciPy does not read
        return epochs
    names = []
    for epoch in content.get("EEG", content)["epoch"]:
        latencies = np.atleast_1d(epoch["eventlatency"]).astype(float)
        names.append(str(np.atleast_1d(epoch["eventtype"])[np.abs(latencies).argmin()]))
    epochs.event_id = {name: code for code, name in enumerate(dict.fromkeys(names), 1)}
    epochs.events[:, 2] = [epochs.event_id[name] for name in names]
    return epochs


def _annotate_stimuli(raw: mne.io.BaseRaw, mask: int | None) -> None:
    """Add each stimulus channel's steps as annotations, named by their value, where none stands yet."""
    sfreq = raw.info["sfreq"]
    kinds = zip(raw.ch_names, raw.get_channel_types(), strict=True)
    channels = [name for name, kind in kinds if kind == "stim" or is_stimulus(name)]
    # A channel that sums the single trigger lines makes them redundant.
    for name in [name for name in channels if name in ("STI101", "STI 014")] or channels:
        levels = np.nan_to_num(raw.get_data([raw.ch_names.index(name)]))
        if 0 < np.abs(levels).max() < 0.5:  # read as if it were EEG in microvolts
            levels = levels * MICROVOLTS_PER_VOLT
        lone = mne.io.RawArray(np.round(levels), mne.create_info(["STI"], sfreq, "stim"), verbose="error")
        events = mne.find_events(
            lone, "STI", consecutive=True, shortest_event=1, mask=mask, initial_event=True, verbose="error"
        )
        marks = raw.annotations
        taken = np.round((marks.onset[list(map(is_event, marks.description))] - raw.first_time) * sfreq)
        events = events[~np.isin(events[:, 0], [taken - 1, taken, taken + 1])]
        if len(events):
            marks.append(events[:, 0] / sfreq + raw.first_time, 0.0, events[:, 2].astype(str))


def _in_volts(raw: mne.io.BaseRaw) -> mne.io.BaseRaw:
    """MNE takes values of no or unknown unit for volts, where the file nearly always holds microvolts."""
    steps = np.diff(np.nan_to_num(raw.get_data(stop=min(raw.n_times, 20_000)), posinf=0, neginf=0))
    if steps.size and not is_in_volts(steps[None]):
        raw.apply_function(lambda data: data / MICROVOLTS_PER_VOLT, "all", channel_wise=False, verbose="error")
    return raw
