"""One run of a recording: BrainVision files and their BIDS tables, written as the signal arrives."""

import csv
import io
import json
import logging
import math
import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from bci_mtml.core.files import atomic_path
from bci_mtml.core.types import Array
from bci_mtml.data.channels import is_eeg
from bci_mtml.online.decoding.gaps import GapFinder

logger = logging.getLogger(__name__)

TASK = "imagery"
# The readers take neither for a cue.
_GAP = "boundary"
_FILLED_IN = "BAD_missing"
_LATE_CUE_SECONDS = 30


class BrainVisionWriter:
    """A mark is written after its sample, and the header after the first ones, so no file promises too much."""

    def __init__(self, stem: Path, ch_names: tuple[str, ...], sfreq: float, max_gap: float) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        self.layout = ch_names, sfreq
        self._ch_names, self._sfreq = self.layout
        self._stem = stem
        self._max_gap = max_gap
        self._signal, self._markers, self._events = (
            open(f"{stem}_{end}", "xb", buffering=0)  # noqa: SIM115
            for end in ("eeg.eeg", "eeg.vmrk", "events.tsv")
        )
        self.gaps = GapFinder(sfreq, max_gap)
        self.newest = -math.inf
        self._n_samples = self._n_markers = 0
        self._stamps: deque[Array] = deque()
        self._is_eeg = np.array([is_eeg(name) for name in ch_names])
        self._held = np.zeros(len(ch_names), "<f4")
        self._filled: tuple[int, int] | None = None
        self._syncing = ThreadPoolExecutor(1)

    def append(self, samples: Array, times: Array) -> None:
        with np.errstate(over="ignore"):
            frames = samples.T.astype("<f4", order="C")
        first = self._n_samples
        missing = self._hold_missing(frames)
        _append(self._signal, frames.tobytes())
        self._n_samples = first + len(times)
        self.newest = times[-1]
        self._stamps.append(times.copy())
        while self._stamps[0][-1] < self.newest - _LATE_CUE_SECONDS:
            self._stamps.popleft()
        if not first:
            self._write_headers()
        for index in np.flatnonzero(self.gaps(times)):
            self._mark(first + int(index), 0, _GAP)
        if missing.size:
            self._filled = (self._filled[0] if self._filled else first + int(missing[0]), first + int(missing[-1]) + 1)
        if self._filled and (not missing.size or self._filled[1] - self._filled[0] >= self._sfreq):
            self._mark_filled()

    def cue(self, time: float, label: str, duration: float) -> None:
        distances = np.abs(np.concatenate(self._stamps) - time)
        if distances.min() > min(self._max_gap, 1) + 1 / self._sfreq:
            logger.warning("The cue %s at %.2f s is not recorded: there is no signal from that time.", label, time)
            return
        self._mark(self._n_samples - len(distances) + int(distances.argmin()), round(duration * self._sfreq), label)
        self._syncing.submit(self._sync)  # against a power cut; a busy disk must not hold up a decision

    def close(self) -> None:
        self._syncing.shutdown()
        with self._signal, self._markers, self._events:
            self._mark_filled()
            self._sync()

    def _sync(self) -> None:
        for file in (self._signal, self._markers, self._events):
            os.fsync(file.fileno())

    def _hold_missing(self, frames: Array) -> Array:
        """Repeat an electrode's last value in place of NaN, which filters would spread. Returns those frames."""
        broken = ~np.isfinite(frames) & self._is_eeg
        rows = np.flatnonzero(broken.any(axis=1))
        for row in rows:
            frames[row] = np.where(broken[row], frames[row - 1] if row else self._held, frames[row])
        self._held = frames[-1]
        return rows

    def _mark_filled(self) -> None:
        if self._filled:
            (start, stop), self._filled = self._filled, None
            self._mark(start, stop - start, _FILLED_IN)

    def _mark(self, sample: int, length: int, name: str) -> None:
        _append(self._events, _row(round(sample / self._sfreq, 6), round(length / self._sfreq, 6), name, sample))
        self._n_markers += 1
        kind = {_GAP: "New Segment,", _FILLED_IN: "Bad Interval,"}.get(name, f"Comment,{_field(name)}")
        date = f",{datetime.now(UTC):%Y%m%d%H%M%S%f}" if self._n_markers == 1 else ""
        _append(self._markers, f"Mk{self._n_markers}={kind},{sample + 1},{max(length, 1)},0{date}\n".encode())

    def _write_headers(self) -> None:
        name = f"{self._stem.name}_eeg"
        common = f"\n[Common Infos]\nCodepage=UTF-8\nDataFile={name}.eeg\n"
        _append(
            self._markers, f"Brain Vision Data Exchange Marker File, Version 1.0\n{common}\n[Marker Infos]\n".encode()
        )
        _append(self._events, _row("onset", "duration", "trial_type", "sample"))
        self._mark(0, 0, _GAP)
        unknown = dict.fromkeys(("EEGReference", "PowerLineFrequency", "SoftwareFilters"), "n/a")
        write_json(self._stem.with_name(f"{name}.json"), {"TaskName": TASK, "SamplingFrequency": self._sfreq} | unknown)
        kinds = ["EEG" if is_electrode else "MISC" for is_electrode in self._is_eeg]
        with open(f"{self._stem}_channels.tsv", "xb") as table:
            table.write(_row("name", "type", "units"))
            table.writelines(
                _row(_one_line(channel), kind, "µV") for channel, kind in zip(self._ch_names, kinds, strict=True)
            )
        channels = "".join(f"Ch{number}={_field(channel)},,1,µV\n" for number, channel in enumerate(self._ch_names, 1))
        with atomic_path(self._stem.with_name(f"{name}.vhdr")) as scratch:
            scratch.write_text(
                f"Brain Vision Data Exchange Header File Version 1.0\n{common}MarkerFile={name}.vmrk\n"
                f"DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels={len(self._ch_names)}\n"
                f"SamplingInterval={1e6 / self._sfreq!r}\n\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n\n"
                f"[Channel Infos]\n{channels}",
                encoding="utf-8",
            )


def write_json(path: Path, content: dict) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _append(file: io.FileIO, content: bytes) -> None:
    """All of it or, on a full disk, none: half a line could pass for another class."""
    end = file.tell()
    rest = memoryview(content)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError as error:
        file.seek(file.truncate(end))
        raise OSError(error.errno, f"Cannot be written ({error.strerror})", file.name) from error


def _row(*cells: object) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


def _field(text: str) -> str:
    """BrainVision writes a comma as `\\1`, and has no way to write a line break."""
    return _one_line(text).replace(",", r"\1")


def _one_line(text: str) -> str:
    return " ".join(text.split())
