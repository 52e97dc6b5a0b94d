"""Making up for MNE's readers: files that were cut short, BrainVision's renamed parts, BCI2000, and Graz's GDF."""

import logging
import re
import struct
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

import mne
import numpy as np
from mne.io.constants import FIFF

from bci_mtml.datasets.channels import channel_key, is_eeg
from bci_mtml.datasets.csv_text import ENCODING
from bci_mtml.datasets.events import FILLED_IN, GDF_CUES, GDF_HIDDEN_CUE, marker_text
from bci_mtml.datasets.formats import edf
from bci_mtml.datasets.formats.timeline import annotate
from bci_mtml.datasets.names import in_any_case
from bci_mtml.datasets.stretches import fill_in, frozen_samples, spans
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)

_FIF_TAG = struct.Struct(">4i")  # kind, type, size, and the place of the next tag if that does not follow
_LATE_SECONDS = 1  # recorders write a last marker while they stop
_CUE_STATES = ("StimulusCode", "TargetCode")  # of BCI2000's stimulus presentation and of its cursor task
_GAIN = re.compile(r"([-+\d.e]+)(V|mV|muV|uV|nV|)")
_VOLTS = {"V": 1, "mV": 1e-3, "muV": 1e-6, "uV": 1e-6, "nV": 1e-9, "": 1e-6}
_EXTREMES = 2  # where the range was fitted to the data, so many samples may truly lie at its end
IV_IIA_CHANNELS = (
    "Fz", "FC3", "FC1", "FCz", "FC2", "FC4", "C5", "C3", "C1", "Cz", "C2",
    "C4", "C6", "CP3", "CP1", "CPz", "CP2", "CP4", "P1", "Pz", "P2", "POz",
)  # fmt: skip
_USE_TRUE_LABELS = "Use the competition's file of true labels."
_IV_IIA_NAMED = (0, 7, 9, 11, 19)
_III_IIIA_NAMED = {28: "C3", 31: "Cz", 34: "C4"}


def _truncated(path: Path, evidence: str) -> InputError:
    return InputError(f"{path} is truncated: {evidence}. Copy, export or download it again.")


def check_size(path: Path) -> None:
    """Refuse an empty file, and an EDF, BDF, FIF or XDF file that is cut short. MNE would read what is left."""
    size = path.stat().st_size
    suffix = path.suffix.lower()
    if path.is_file() and not size:
        raise _truncated(path, "it is empty")
    if suffix == ".xdf" and not _ends_with_a_whole_chunk(path, size):
        raise _truncated(path, "it ends within a chunk")
    if suffix == ".fif" and not _closes_its_blocks(path):  # gzip notices a cut by itself
        raise _truncated(path, "it ends abruptly")
    if suffix in edf.SUFFIXES:
        try:
            header = edf.read_header(path)
        except (ValueError, OSError):
            return  # the reader says what is wrong with the header
        # A recorder that was never stopped leaves the count at -1, and its file is read to the end.
        if size < (expected := header.n_bytes + header.n_records * sum(header.sizes)):
            raise _truncated(path, f"it has {size} bytes, and its header promises {expected}")


def _ends_with_a_whole_chunk(path: Path, size: int) -> bool:
    """After `XDF:`, each chunk gives the width of its length, and then its length."""
    with path.open("rb") as file:
        position = 4 if file.read(4) == b"XDF:" else size
        while position < size:
            file.seek(position)
            if (width := file.read(1)[0]) not in (1, 4, 8):
                return True  # pyxdf goes on after such damage, and the samples that it skips count as a pause
            position += 1 + width + int.from_bytes(file.read(width), "little")
    return position == size


def _closes_its_blocks(path: Path) -> bool:
    """FIF states no length. It is a chain of tags, some of which open and close blocks."""
    position = depth = 0
    with path.open("rb") as file:
        while len(header := file.read(_FIF_TAG.size)) == _FIF_TAG.size:
            kind, _, size, link = _FIF_TAG.unpack(header)
            depth += (kind == FIFF.FIFF_BLOCK_START) - (kind == FIFF.FIFF_BLOCK_END)
            following = link or position + _FIF_TAG.size + size
            if following <= position or (not position and kind != FIFF.FIFF_FILE_ID):
                return True  # the last tag, or something that the reader has to judge
            position = file.seek(following)
    return depth <= 0


def brainvision_parts(header: Path) -> tuple[Path, Path]:
    """The data file and the marker file. Those that were renamed along with the header come before those it names."""
    named = [_named(header, key, suffix) for key, suffix in (("DataFile", ".eeg"), ("MarkerFile", ".vmrk"))]
    data, markers = (in_any_case(header.with_suffix(file.suffix)) for file in named)
    if data.is_file() and data != named[0]:
        return data, markers if markers.is_file() else named[1]
    return named[0], named[1] if named[1].is_file() else markers


def open_brainvision(header: Path) -> mne.io.BaseRaw:
    data, markers = brainvision_parts(header)
    if (named := _named(header, "DataFile", ".eeg")) != data and named.is_file():
        logger.warning("%s names %s, but %s shares its name, and is read instead.", header, named.name, data.name)
    # MNE's reading of the markers fails on Windows' encoding, and drops late ones unasked.
    raw = mne.io.read_raw_brainvision(header, overrides={"data_fname": data.absolute(), "marker_fname": False})
    if (promised := _setting(header, "DataPoints")).isdigit() and raw.n_times < int(promised):
        raise _truncated(header, f"its data file has {raw.n_times} of {promised} samples")
    if not markers.is_file():
        logger.warning("%s: its marker file %s is missing.", header, markers.name)
        return raw
    marks = mne.read_annotations(markers, raw.info["sfreq"])
    if (marks.onset > raw.n_times / raw.info["sfreq"] + _LATE_SECONDS).any():
        raise _truncated(header, "it has events after its last sample")
    annotate(raw, marks.onset, marks.description.tolist(), marks.duration)
    return raw


def _setting(header: Path, key: str) -> str:
    found = re.search(rb"(?im)^%s=(.*\S)" % key.encode(), header.read_bytes())
    return marker_text(found[1]) if found else ""


def _named(header: Path, key: str, suffix: str) -> Path:
    name = PureWindowsPath(_setting(header, key) or header.stem + suffix)
    given = header.parent / name.as_posix()
    return given if given.is_file() else in_any_case(header.parent / name.name)


def open_bci2000(path: Path) -> mne.io.BaseRaw:
    """MNE would leave out the channels' names and gains, and every state but StimulusCode."""
    check_memory(12 * path.stat().st_size, f"{path}: its samples", "Split the recording.")
    with path.open("rb") as file:
        facts = {"DataFormat": "int16"} | dict(re.findall(r"(\w+) *= *(\S+)", file.readline().decode("latin-1")))
        file.seek(0)
        header = file.read(int(facts["HeaderLen"])).decode("latin-1")
        body = file.read()
    count = int(facts["SourceCh"])
    frame = np.dtype([("signal", facts["DataFormat"], (count,)), ("states", "u1", (int(facts["StatevectorLen"]),))])
    if len(body) % frame.itemsize:
        raise _truncated(path, "it ends within a sample")
    if not (rate := re.search(r"\sSamplingRate= *([\d.e+]+)", header)):
        raise InputError(f"{path} states no SamplingRate. Export it as EDF or BrainVision.")
    frames = np.frombuffer(body, frame)
    data = frames["signal"].T.astype(float)
    offsets, gains = (_listed(header, name, count) for name in ("SourceChOffset", "SourceChGain"))
    data -= np.array(offsets or ["0"], float)[:, None]
    data *= np.array([_volts(gain, path) for gain in gains or ["1"]])[:, None]
    names = _listed(header, "ChannelNames", count)
    names += map(str, range(len(names) + 1, count + 1))
    cues = next(filter(np.any, (_state(header, name, frames["states"]) for name in _CUE_STATES)), np.zeros(len(frames)))
    info = mne.create_info([*names, "STI 014"], float(rate[1]), ["eeg"] * count + ["stim"])
    return mne.io.RawArray(np.vstack([data, cues]), info)


def _state(header: str, name: str, states: Array) -> Array:
    """Its line gives its length in bits, a first value, and the byte and the bit at which it starts."""
    found = re.search(rf"^{name} +(\d+) +\d+ +(\d+) +(\d+)", header, re.MULTILINE)
    length, byte, bit = map(int, found.groups()) if found else (0, 0, 0)
    bits = np.unpackbits(states[:, byte : byte + length // 8 + 2], axis=1, bitorder="little")[:, bit : bit + length]
    return bits @ 2 ** np.arange(bits.shape[1])


def _listed(header: str, name: str, most: int) -> list[str]:
    """A list starts with its length, or with its entries' labels in braces. Defaults and limits follow its values."""
    if not (found := re.search(rf"\s{name}= *(?:(\d+)|\{{(.*?)\}})(.*)", header)):
        return []
    length = int(found[1]) if found[1] else len(found[2].split())
    values = found[3].partition("//")[0].split()[: min(length, most)]
    return [] if "auto" in values else [unquote(value, "latin-1") for value in values]


def _volts(gain: str, path: Path) -> float:
    if not (found := _GAIN.fullmatch(gain)):
        raise InputError(f"{path}: its SourceChGain {gain!r} is no voltage. Export it as EDF or BrainVision.")
    return float(found[1]) * _VOLTS[found[2]]


def fill_in_missing(raw: mne.io.BaseRaw) -> None:
    """GDF stores a missing sample as the lowest value of its range, which MNE reads as signal: -100 µV in Graz's files.

    They are interpolated and marked. A long stretch on all channels, as between runs, stays frozen.
    """
    header = raw._raw_extras[0]  # MNE has no public way to the ranges
    sfreq = raw.info["sfreq"]
    if not (picks := [index for index, name in enumerate(raw.ch_names) if is_eeg(name)]):
        return
    frozen = frozen_samples(np.nan_to_num(raw.get_data(picks), copy=False), sfreq)
    for index in picks:
        low, high, step, unit = (header[key][index] for key in ("physical_min", "physical_max", "cal", "units"))
        stored = raw.get_data([index])[0]
        missing = stored <= (low + min(step, (high - low) / 2**8) / 2) * unit
        if missing.all() or missing.sum() <= (0 if np.isclose(low, -high, rtol=1e-3) else _EXTREMES):
            continue
        mended = stored.copy()
        fill_in(mended, missing)
        raw[index] = np.where(frozen, stored, mended)
        if len(found := spans(missing & ~frozen) / sfreq):
            names = [(raw.ch_names[index],)] * len(found)
            raw.annotations.append(found[:, 0] + raw.first_time, found[:, 1] - found[:, 0], FILLED_IN, names)


def competition_names(ch_names: list[str]) -> list[str]:
    """Name the channels if they are laid out as in IV-2a (`EEG-0`) or III-IIIa (`#  1`)."""
    keys = [channel_key(name) for name in ch_names]
    if keys == [f"#{number}" for number in range(1, 61)]:
        return [_III_IIIA_NAMED.get(number, name) for number, name in enumerate(ch_names, 1)]
    if len(keys) == len(IV_IIA_CHANNELS) and all(
        key == name.upper() if index in _IV_IIA_NAMED else re.fullmatch(r"(EEG-?)?\d*", key)
        for index, (key, name) in enumerate(zip(keys, IV_IIA_CHANNELS, strict=True))
    ):
        return list(IV_IIA_CHANNELS)
    return ch_names


def label_candidates(recording: Path) -> list[Path]:
    """Where the labels of `A01E.gdf` or `k3b.gdf` lie if they were unpacked beside it."""
    names = (f"{recording.stem}.mat", f"true_label_{recording.stem.removesuffix('b')}.txt")
    return [folder / name for folder in (recording.parent / "true_labels", recording.parent) for name in names]


def read_labels(path: Path) -> Array | None:
    """One class from 1 to 4 for each trial, or None for a MATLAB file that holds something else."""
    from scipy.io import loadmat

    try:
        if path.suffix.lower() != ".mat":
            labels = np.array(path.read_text(ENCODING).split(), dtype=float)
        elif (labels := loadmat(path, variable_names=["classlabel"]).get("classlabel")) is None:
            return None
    except Exception as error:  # SciPy's reader fails in many ways on a damaged file
        raise InputError(f"{path} is truncated, or is not a label file ({error}). Fetch it again.") from error
    for number, label in enumerate(labels.ravel(), 1):
        if not np.isin(label, [1, 2, 3, 4]).all():
            raise InputError(f"{path}: label {number} is {label}, not one of 1-4. {_USE_TRUE_LABELS}")
    return labels.ravel().astype(int)


def merge_labels(raw: mne.io.BaseRaw, recording: Path, label_file: Path) -> None:
    """Give each hidden cue its class, after checking the labels against the cues that are not hidden."""
    if (labels := read_labels(label_file)) is None:
        raise InputError(f"{label_file} holds no 'classlabel'. {_USE_TRUE_LABELS}")
    descriptions = raw.annotations.description.tolist()
    cues = [index for index, event in enumerate(descriptions) if event in (*GDF_CUES, GDF_HIDDEN_CUE)]
    remedy = "Check that both files are whole and belong to the same subject and session."
    if len(labels) != len(cues):
        raise InputError(f"{label_file} has {len(labels)} labels, but {recording} has {len(cues)} cues. {remedy}")
    for trial, (cue, label) in enumerate(zip(cues, labels, strict=True), 1):
        code = list(GDF_CUES)[label - 1]
        if descriptions[cue] not in (code, GDF_HIDDEN_CUE):
            told, cued = GDF_CUES[code], GDF_CUES[descriptions[cue]]
            raise InputError(f"{label_file} calls trial {trial} {told}, but {recording} cues {cued}. {remedy}")
        raw.annotations.description[cue] = code
