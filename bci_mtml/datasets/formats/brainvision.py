"""BrainVision: a header that names a data file and a marker file, which people rename without telling it."""

import logging
import re
from pathlib import Path, PureWindowsPath

import mne

from bci_mtml.datasets.csv_text import folded
from bci_mtml.datasets.events import marker_text
from bci_mtml.datasets.formats.timeline import annotate
from bci_mtml.datasets.formats.truncation import truncated

logger = logging.getLogger(__name__)

_LATE_SECONDS = 1  # recorders write a last marker while they stop


def brainvision_parts(header: Path) -> tuple[Path, Path]:
    """The data file and the marker file. Those that were renamed along with the header come before those it names."""
    named = [_named(header, key, suffix) for key, suffix in (("DataFile", ".eeg"), ("MarkerFile", ".vmrk"))]
    data, markers = (_in_any_case(header.with_suffix(file.suffix)) for file in named)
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
        raise truncated(header, f"its data file has {raw.n_times} of {promised} samples")
    if not markers.is_file():
        logger.warning("%s: its marker file %s is missing.", header, markers.name)
        return raw
    marks = mne.read_annotations(markers, raw.info["sfreq"])
    if (marks.onset > raw.n_times / raw.info["sfreq"] + _LATE_SECONDS).any():
        raise truncated(header, "it has events after its last sample")
    annotate(raw, marks.onset, marks.description.tolist(), marks.duration)
    return raw


def _setting(header: Path, key: str) -> str:
    found = re.search(rb"(?im)^%s=(.*\S)" % key.encode(), header.read_bytes())
    return marker_text(found[1]) if found else ""


def _named(header: Path, key: str, suffix: str) -> Path:
    name = PureWindowsPath(_setting(header, key) or header.stem + suffix)
    given = header.parent / name.as_posix()
    return given if given.is_file() else _in_any_case(header.parent / name.name)


def _in_any_case(path: Path) -> Path:
    if path.is_file():
        return path
    return next((other for other in path.parent.iterdir() if folded([other.name]) == folded([path.name])), path)
