"""XDF, which LabRecorder writes: LSL streams side by side, each with separate time stamps."""

import logging
import re
from collections.abc import Collection
from itertools import compress
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pyxdf

from bci_mtml.datasets.channels import is_stimulus
from bci_mtml.datasets.events import GDF_CUES, MarkerReader, find_event
from bci_mtml.datasets.formats.timeline import annotate_new, annotate_pauses, recording_seconds, true_delays
from bci_mtml.datasets.names import listing
from bci_mtml.datasets.units import stream_scale
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)
logging.getLogger("pyxdf").addHandler(logging.NullHandler())  # its warnings say nothing to a user

_MARKER_TYPE = re.compile(r"marker|annotation|event|stim|trig", re.IGNORECASE)
_SHORTEST_PAUSE = 0.1
_CATCH_UP_SECONDS = 1.0
_RATE_TOLERANCE = 0.05
_HELD_SHARE = 0.9


class _XdfStream:
    def __init__(self, parsed: dict[str, Any]) -> None:
        info = parsed["info"]
        self.name, self.kind, self.source_id = (_text(info, key) for key in ("name", "type", "source_id"))
        self.sfreq = float(_text(info, "nominal_srate"))
        self.is_text = _text(info, "channel_format") == "string"
        self.stamps = parsed["time_stamps"]
        self.samples = np.array(parsed["time_series"], object if self.is_text else None)
        count = int(_text(info, "channel_count"))
        listed = _child(_child(info, "desc"), "channels").get("channel", [])
        self.channels = [channel or {} for channel in listed] if len(listed) == count else [{}] * count
        self.labels = [_text(channel, "label") or str(number) for number, channel in enumerate(self.channels, 1)]
        self.is_sampled = self.sfreq > 0 and not self.is_text
        self.is_markers = self.is_text or bool(_MARKER_TYPE.search(self.kind)) or self._holds_codes()

    def _holds_codes(self) -> bool:
        """The OpenBCI GUI gives every stream the type EEG. Codes stand still, or come far more seldom than the rate."""
        is_lone = len(self.labels) == 1 and (self.kind.upper() == "EEG" or _MARKER_TYPE.search(self.name))
        if len(self.stamps) < 2 or not (is_lone or all(map(is_stimulus, self.labels))):
            return False
        is_sparse = np.median(np.diff(self.stamps)) > max(_SHORTEST_PAUSE, 2 / (self.sfreq or np.inf))
        return bool(np.mean(np.diff(self.samples, axis=0) == 0) > _HELD_SHARE or (self.is_sampled and is_sparse))


def _child(element: dict[str, Any], key: str) -> dict[str, Any]:
    found = element.get(key, [None])[0]
    return found if isinstance(found, dict) else {}


def _text(element: dict[str, Any], key: str) -> str:
    found = element.get(key, [None])[0]
    return found.strip() if isinstance(found, str) else ""


def open_xdf(path: Path, eeg_stream: str | None, wanted: Collection[str]) -> mne.io.BaseRaw:
    """One stream of EEG, with the markers of all the others. Values that are `wanted` stay as stored."""
    check_memory(7 * path.stat().st_size, f"{path}: its samples", "Split the recording.")
    # pyxdf's smoothing of the stamps would spread a dropout of under two seconds over the whole recording.
    parsed, _ = pyxdf.load_xdf(path, dejitter_timestamps=False)
    streams = [_XdfStream(stream) for stream in parsed if len(stream["time_stamps"])]
    eeg = _eeg_stream(streams, eeg_stream, path)
    sfreq, times = _sample_times(eeg, path)
    raw = _as_raw(eeg, sfreq)
    marked = [(stream, *found) for stream in streams if stream is not eeg and (found := _markers(stream, wanted, path))]
    for stream, stamps, texts in sorted(marked, key=lambda entry: not _MARKER_TYPE.search(entry[0].kind)):
        if stamps.min() > times[-1] or stamps.max() < times[0]:
            apart = f"the markers of {stream.name!r} lie {abs(stamps[0] - times[0]):.0f} s from the EEG"
            logger.warning("%s: %s, so one of the two was not stamped with LSL's clock.", path, apart)
        annotate_new(raw, recording_seconds(stamps, times, sfreq), texts)
    if len(marked) > 1 and not wanted:
        names = listing(entry[0].name for entry in marked)
        logger.warning("%s has markers in the streams %s. All of them are taken.", path, names)
    annotate_pauses(raw, times, _SHORTEST_PAUSE)
    return raw


def _eeg_stream(streams: list[_XdfStream], wanted: str | None, path: Path) -> _XdfStream:
    signals = [stream for stream in streams if stream.is_sampled and not stream.is_markers and len(stream.stamps) > 1]
    if wanted:
        found = [stream for stream in signals if wanted in (stream.name, stream.source_id)]
    else:
        found = [stream for stream in signals if stream.kind.upper() == "EEG"] or signals
    if len(found) != 1:
        named = f" named {wanted!r}" if wanted else ""
        there = listing(f"{stream.name!r} ({stream.kind}, source id {stream.source_id!r})" for stream in signals)
        raise InputError(
            f"{path} has {len(found) or 'no'} streams of EEG{named}. Its signals with a regular rate are: {there}. "
            + ("Name one (`eeg_stream=`)." if signals else "Record it again with the amplifier's stream ticked.")
        )
    return found[0]


def _as_raw(eeg: _XdfStream, sfreq: float) -> mne.io.BaseRaw:
    data = eeg.samples.T.astype(float)
    kinds = [_text(channel, "type").lower() for channel in eeg.channels]
    types = ["eeg" if kind in ("eeg", "") or "eeg" not in kinds else "misc" for kind in kinds]
    for index, label in enumerate(eeg.labels):
        if is_stimulus(label) or _MARKER_TYPE.search(kinds[index]):
            types[index] = "stim"
    is_eeg = np.array(types) == "eeg"
    data[is_eeg] *= stream_scale(_text(channel, "unit") for channel in compress(eeg.channels, is_eeg))
    return mne.io.RawArray(data, mne.create_info(eeg.labels, sfreq, types))


def _sample_times(eeg: _XdfStream, path: Path) -> tuple[float, Array]:
    """The rate, and when each sample was taken."""
    sfreq, stamps = eeg.sfreq, eeg.stamps
    if (back := np.flatnonzero(np.diff(stamps) < -_CATCH_UP_SECONDS)).size:
        raise InputError(
            f"{path}: the time stamps of {eeg.name!r} jump back after {back[0] / sfreq:.0f} s, so its markers cannot "
            "be placed. Split the recording there."
        )
    stride = round(5 * _CATCH_UP_SECONDS * sfreq)
    seconds = np.median(stamps[stride:] - stamps[:-stride]) if len(stamps) > 4 * stride > 0 else 0
    if seconds > 0 and abs(stride / seconds / sfreq - 1) > _RATE_TOLERANCE:
        sfreq = float(round(stride / seconds))
        logger.warning("%s: %r declares %g Hz, but its time stamps say %g Hz.", path, eeg.name, eeg.sfreq, sfreq)
    regular = np.arange(len(stamps)) / sfreq
    return sfreq, regular + true_delays(stamps - regular, _CATCH_UP_SECONDS * sfreq)


def _markers(stream: _XdfStream, wanted: Collection[str], path: Path) -> tuple[Array, list[str]] | None:
    """Where several channels carry values, a marker is called `channel:value`."""
    values = stream.samples
    is_lone = len(stream.labels) == 1
    if not stream.is_markers and (stream.is_sampled or not is_lone or (values % 1).any()):
        return None

    def is_cue(channel: str, text: str) -> bool:
        return any(find_event(event, [text, f"{channel}:{text}"]) for event in (*wanted, *GDF_CUES))

    is_one_hot = stream.kind == "annotations" and not stream.is_text
    reader = MarkerReader(stream.labels, stream.sfreq, is_cue, f"{path}, stream {stream.name!r}", is_one_hot)
    markers = reader.read(values.T, stream.stamps, is_last=True)
    has_prefix = not is_one_hot and len({marker.channel for marker in markers}) > 1
    texts = [f"{marker.channel}:" * has_prefix + marker.text for marker in markers]
    return (np.array([marker.time for marker in markers]), texts) if texts else None
