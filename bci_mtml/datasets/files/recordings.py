"""Reading one file, of any format that we or MNE read, into EEG channels and annotated events."""

import glob
import logging
import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import mne
import numpy as np
import scipy

from bci_mtml.datasets.channels import channel_key, electrodes
from bci_mtml.datasets.events import GDF_HIDDEN_CUE
from bci_mtml.datasets.files.bids import apply_channels, apply_events, electrode_positions, sidecar
from bci_mtml.datasets.files.listing import header_of, is_bci2000
from bci_mtml.datasets.formats import edf, text_tables
from bci_mtml.datasets.formats.repairs import (
    brainvision_parts,
    check_size,
    competition_names,
    fill_in_missing,
    label_candidates,
    merge_labels,
    open_bci2000,
    open_brainvision,
    read_labels,
)
from bci_mtml.datasets.formats.text_tables import open_table
from bci_mtml.datasets.formats.timeline import annotate_triggers, triggers_of
from bci_mtml.datasets.formats.xdf import open_xdf
from bci_mtml.datasets.inputs import eeg_channels, fif_text
from bci_mtml.datasets.montage import Montage, place_channels
from bci_mtml.datasets.quiet import quiet_libraries
from bci_mtml.datasets.request import UNUSED_CHANNEL, Request, check_name_count
from bci_mtml.datasets.trials import Place
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT, is_in_volts
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory

logger = logging.getLogger(__name__)

Signal: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs

_BYTES_A_VALUE = 24  # at the peak: the recording, its chosen channels, and the trials
_STRIDE = 11  # a prime, so that it keeps step with no amplifier that repeats its samples
# Of the formats that keep one recording in several files of one stem.
_PART_SUFFIXES = {
    *(".eeg", ".vmrk", ".dat", ".fdt", ".vhdr", ".ahdr", ".amrk", ".set", ".evt", ".seg", ".head", ".lay"),
    *(".21e", ".pnt", ".cdt", ".dap", ".dpa", ".dpo", ".rs3", ".cef", ".ceo"),
}


def read_recording(path: str | os.PathLike[str], request: Request | None = None) -> mne.io.BaseRaw:
    """A continuous recording, preloaded, in volts, with its EEG channels only and every event annotated.

    Annotations are named as in the file. Hidden competition cues (783) become 769-772 if their label file
    lies beside the recording. `Request(channel_names=...)` names the channels.
    """
    signal = read_signal(Path(path), request=request)
    if isinstance(signal, mne.BaseEpochs):
        raise InputError(f"{path} holds epochs. Give a continuous recording.")
    return signal


def read_signal(path: Path, label_file: Path | None = None, request: Request | None = None) -> Signal:
    """Like `read_recording`, but an epochs file gives its epochs.

    Of the request, `channel_names`, `montage`, `class_column`, `eeg_stream` and the names in `events` bear on this.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    path = header_of(path)
    request = request or Request()
    signal = _load(path, request)
    if (channels := sidecar(path, "channels")) and channels.is_file():
        apply_channels(signal, channels)
    if not request.montage and (places := electrode_positions(path)):
        _set_positions(signal, places)
    if isinstance(signal, mne.BaseEpochs):
        return keep_eeg(signal, str(path), request.channel_names, request.montage)
    if not (
        (table := sidecar(path, "events")) and table.is_file() and apply_events(signal, table, request.class_column)
    ):
        if request.class_column:
            logger.warning("%s has no BIDS table of events, so `class_column=` cannot apply.", path)
        with quiet_libraries():
            triggers = [*triggers_of(signal), *(edf.edf_triggers(path) if path.suffix.lower() in edf.SUFFIXES else ())]
        annotate_triggers(signal, triggers, request.events or (), str(path))
    if label_file is None and GDF_HIDDEN_CUE in signal.annotations.description:
        present = filter(Path.is_file, label_candidates(path))
        label_file = next((file for file in present if read_labels(file) is not None), None)
    if label_file is not None:
        merge_labels(signal, path, label_file)
    return _in_volts(keep_eeg(signal, str(path), request.channel_names, request.montage))


def companions(path: Path) -> list[Path]:
    """Every file that is part of the recording, or whose arrival could change what `read_signal` gives."""
    path = header_of(path)
    files = [path, *label_candidates(path), *filter(None, (sidecar(path, kind) for kind in ("events", "channels")))]
    stem = glob.escape(path.stem)
    files += [file for file in path.parent.glob(f"{stem}.*") if file.suffix.lower() in _PART_SUFFIXES]
    if path.suffix.lower() == ".fif":  # the later parts of a split file
        files += path.parent.glob(f"{stem}-[0-9]*.fif")
    if sidecar(path, "events"):
        files += [file for file in path.parent.glob("sub-*") if file.suffix in (".tsv", ".json")]
    if path.suffix.lower() == ".vhdr" and path.is_file():
        files += brainvision_parts(path)
    return files


def keep_eeg(
    signal: Signal, where: str, channel_names: tuple[str, ...] | None = None, montage: Montage | None = None
) -> Signal:
    """Drop all other channels, place them, and spell the names as the 10-05 system does (`Fc5.` becomes `FC5`)."""
    if channel_names:
        _rename(signal, where, channel_names)
    eeg = eeg_channels(signal, where)
    if eeg != signal.ch_names:  # picking copies the whole signal
        signal.pick([signal.ch_names.index(name) for name in eeg], verbose="error")
    names = competition_names(eeg)
    if montage:
        placed, places = place_channels(names, montage, where)
        names = list(placed)
        _set_positions(signal, {old: places[new] for old, new in zip(eeg, names, strict=True) if new in places})
    tidy = [_electrode_spellings().get(channel_key(name), name) for name in names]
    unique = [new if tidy.count(new) == 1 else old for old, new in zip(names, tidy, strict=True)]
    return signal.rename_channels(dict(zip(eeg, unique, strict=True)), verbose="error")


def _set_positions(signal: Signal, places: dict[str, Place]) -> None:
    """In place of all that it had. Unlike `set_montage`, this matches names as the rest of the reader does."""
    by_key = {channel_key(name): place for name, place in places.items()}
    for channel in signal.info["chs"]:
        channel["loc"][:3] = by_key.get(channel_key(channel["ch_name"]), np.nan)


def _rename(signal: Signal, where: str, channel_names: tuple[str, ...]) -> None:
    eeg = eeg_channels(signal, where)
    old_names = eeg if len(eeg) == len(channel_names) else electrodes(eeg)
    check_name_count(channel_names, len(old_names), where)
    names = {old: new for old, new in zip(old_names, channel_names, strict=True) if new != UNUSED_CHANNEL}
    known = [old for old in names if channel_key(old) in _electrode_spellings()]
    if changed := [f"{old} to {names[old]}" for old in known if channel_key(old) != channel_key(names[old])]:
        logger.warning("%s names its channels itself, and `channel_names=` changes %s.", where, ", ".join(changed))
    signal.pick(list(map(signal.ch_names.index, names)), verbose="error")
    for channel, (old, new) in zip(signal.info["chs"], names.items(), strict=True):
        if channel_key(old) != channel_key(new) in _electrode_spellings():  # the new name says where it lay
            channel["loc"][:3] = np.nan
    signal.rename_channels(names, verbose="error")


@cache
def _electrode_spellings() -> dict[str, str]:
    with quiet_libraries():
        names = mne.channels.make_standard_montage("colin27_1005").ch_names
    return {name.upper(): name for name in names}


def _load(path: Path, request: Request) -> Signal:
    check_size(path)
    try:
        with quiet_libraries():
            signal = _open(path, request)
            for part in signal.filenames[1:] if isinstance(signal, mne.io.BaseRaw) else ():
                check_size(part)  # of a split FIF file
            n_values = len(signal.ch_names) * len(signal.times)
            n_values *= len(signal.events) if isinstance(signal, mne.BaseEpochs) else 1
            check_memory(_BYTES_A_VALUE * n_values, f"{path}: its samples", "Split the recording.")
            signal.load_data()
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # MNE's readers fail on damaged files with errors of every type
        raise InputError(_unreadable(path, error)) from error
    if path.suffix.lower() == ".gdf":
        fill_in_missing(signal)
    if path.suffix.lower() in edf.SUFFIXES:
        edf.fill_in_units(signal, path)
    if path.name.lower().endswith((".fif", ".fif.gz")):
        if isinstance(signal, mne.io.BaseRaw):
            _apply_projectors(signal)
            signal.annotations.rename({text: fif_text(text) for text in set(signal.annotations.description)})
        signal.rename_channels(fif_text, verbose="error")
    return signal


def _apply_projectors(raw: mne.io.BaseRaw) -> None:
    """As MNE does when it cuts or reads epochs. On the EEG alone, since a NaN in any channel would spread to all."""
    picks = mne.pick_types(raw.info, eeg=True)
    if len(picks) and not all(projector["active"] for projector in raw.info["projs"]):
        raw[picks] = raw.copy().pick(picks, verbose="error").apply_proj(verbose="error").get_data()


def _unreadable(path: Path, error: Exception) -> str:
    """Only where nothing points elsewhere is the file suspected."""
    cause = " ".join(str(error).split())[:200] or type(error).__name__
    export = "export it as EDF, BrainVision or FIF."
    if isinstance(error, FileNotFoundError):
        return (
            f"{path} needs another file, which is missing ({error.filename or cause}). Put it there, under that name."
        )
    if any(isinstance(link, ImportError) for link in (error, error.__cause__, error.__context__)):
        return f"{path} needs a package that is not installed ({cause}). Install it, or {export}"
    return (
        f"{path} is truncated, or else not a recording that MNE reads ({cause}). "
        f"Copy it again, with the files that belong to it, or {export}"
    )


def _open(path: Path, request: Request) -> Signal:
    suffix = path.suffix.lower()
    if suffix in edf.SUFFIXES:
        return edf.open_edf(path)
    if suffix == ".vhdr":
        return open_brainvision(path)
    if suffix == ".xdf":
        return open_xdf(path, request.eeg_stream, request.events or request.classes or ())
    if suffix == ".dat" and is_bci2000(path):
        return open_bci2000(path)
    if suffix == ".mat":
        from bci_mtml.datasets.formats.fieldtrip import open_fieldtrip  # it loads h5py

        return open_fieldtrip(path, request.class_column)
    if suffix in text_tables.SUFFIXES:
        return open_table(path, request.sfreq)
    try:
        return mne.io.read_raw(path)
    except (TypeError, ValueError) as error:
        if suffix == ".set" and "number of trials" in str(error):
            return _eeglab_epochs(path)
        if path.name.lower().endswith((".fif", ".fif.gz")) and "No raw data" in str(error):
            return _fif_epochs(path)
        raise


def _fif_epochs(path: Path) -> mne.BaseEpochs:
    """MNE saves a class such as `左` as `&#24038;`, and then fails on the semicolon, by which it parts the classes."""
    original = mne.event.read_tag

    def read_tag(*place: Any) -> Any:
        tag = original(*place)
        return SimpleNamespace(data=fif_text(tag.data)) if isinstance(tag.data, str) else tag

    mne.event.read_tag = read_tag
    try:
        return mne.read_epochs(path, preload=False)
    finally:
        mne.event.read_tag = original


def _eeglab_epochs(path: Path) -> mne.BaseEpochs:
    """MNE names an epoch after all its events (`cue/response`), but its class is the one at time zero."""
    epochs = mne.read_epochs_eeglab(path)
    if not any("/" in name for name in epochs.event_id):
        return epochs
    try:
        content = scipy.io.loadmat(path, variable_names=["EEG", "epoch"], simplify_cells=True)
    except NotImplementedError:  # MATLAB 7.3, which SciPy does not read
        return epochs
    names = []
    for epoch in content.get("EEG", content)["epoch"]:
        latencies = np.atleast_1d(epoch["eventlatency"]).astype(float)
        names.append(str(np.atleast_1d(epoch["eventtype"])[np.abs(latencies).argmin()]))
    epochs.event_id = {name: code for code, name in enumerate(dict.fromkeys(names), 1)}
    epochs.events[:, 2] = [epochs.event_id[name] for name in names]
    return epochs


def _in_volts(raw: mne.io.BaseRaw) -> mne.io.BaseRaw:
    """MNE takes values of no or unknown unit for volts, where the file nearly always holds microvolts."""
    start = raw.get_data(slice(None, None, 1 + len(raw.ch_names) // 32), stop=min(raw.n_times, 20_000))
    start[~np.isfinite(start)] = 0
    steps = start[:, 1::_STRIDE] - start[:, :-1:_STRIDE]
    if steps.size and not is_in_volts(steps[None]):
        raw.apply_function(lambda data: data / MICROVOLTS_PER_VOLT, "all", channel_wise=False, verbose="error")
    return raw
