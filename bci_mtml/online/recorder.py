"""Keeping what a stream brings, valid at every moment: its signal and cues as one person's BIDS folder, and the model.

Each `Recorder` adds a session, and each of its runs is a BrainVision recording that is only ever appended to:

    dataset_description.json          RecordingFormat is the version of this layout
    sub-NAME/ses-01/eeg/sub-NAME_ses-01_task-imagery_run-01_{eeg.vhdr,eeg.eeg,eeg.vmrk,eeg.json,events.tsv,channels.tsv}
"""

import csv
import glob
import io
import json
import logging
import math
import os
import re
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from bci_mtml import __version__
from bci_mtml.datasets.channels import is_eeg
from bci_mtml.online.decision import Decision
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.defaults import MAX_GAP
from bci_mtml.online.source import Cue, Observer, Signal, SignalInfo
from bci_mtml.online.windows import GapFinder
from bci_mtml.utils.background import in_background
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import write_text
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)

# The readers take neither for a cue.
_GAP = "boundary"
_FILLED_IN = "BAD_missing"
_LATE_CUE_SECONDS = 30
_RETRY_SECONDS = 5.0  # of signal
FORMAT_VERSION = 1
_DESCRIPTION = "dataset_description.json"
_MOST_PENDING_CUES = 1000


class _BrainVisionWriter:
    """A mark is written after its sample, and the header after the first ones, so no file promises too much."""

    def __init__(self, stem: Path, ch_names: tuple[str, ...], sfreq: float, max_gap: float) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        self.ch_names, self.sfreq = ch_names, sfreq
        self._stem = stem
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
        if self._filled and (not missing.size or self._filled[1] - self._filled[0] >= self.sfreq):
            self._mark_filled()

    def cue(self, time: float, label: str, duration: float) -> None:
        distances = np.abs(np.concatenate(self._stamps) - time)
        if distances.min() > min(self.gaps.max_gap, 1) + 1 / self.sfreq:
            logger.warning("The cue %s at %.2f s is not recorded: there is no signal from that time.", label, time)
            return
        self._mark(self._n_samples - len(distances) + int(distances.argmin()), round(duration * self.sfreq), label)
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
        _append(self._events, _row(round(sample / self.sfreq, 6), round(length / self.sfreq, 6), name, sample))
        self._n_markers += 1
        kind = {_GAP: "New Segment,", _FILLED_IN: "Bad Interval,"}.get(name, f"Comment,{_field(name)}")
        date = f",{datetime.now(UTC):%Y%m%d%H%M%S%f}" if self._n_markers == 1 else ""
        _append(self._markers, f"Mk{self._n_markers}={kind},{sample + 1},{max(length, 1)},0{date}\n".encode())

    def _write_headers(self) -> None:
        name = f"{self._stem.name}_eeg"
        common = f"\n[Common Infos]\nCodepage=UTF-8\nDataFile={name}.eeg\n"
        marker_header = f"Brain Vision Data Exchange Marker File, Version 1.0\n{common}\n[Marker Infos]\n"
        _append(self._markers, marker_header.encode())
        _append(self._events, _row("onset", "duration", "trial_type", "sample"))
        self._mark(0, 0, _GAP)
        about = {"TaskName": "imagery", "SamplingFrequency": self.sfreq}
        unknown = dict.fromkeys(("EEGReference", "PowerLineFrequency", "SoftwareFilters"), "n/a")
        write_json(self._stem.with_name(f"{name}.json"), about | unknown)
        rows = [_row(_one_line(channel), "EEG" if is_eeg(channel) else "MISC", "µV") for channel in self.ch_names]
        Path(f"{self._stem}_channels.tsv").write_bytes(_row("name", "type", "units") + b"".join(rows))
        channels = "".join(f"Ch{number}={_field(channel)},,1,µV\n" for number, channel in enumerate(self.ch_names, 1))
        write_text(
            self._stem.with_name(f"{name}.vhdr"),
            f"Brain Vision Data Exchange Header File Version 1.0\n{common}MarkerFile={name}.vmrk\n"
            f"DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels={len(self.ch_names)}\n"
            f"SamplingInterval={1e6 / self.sfreq!r}\n\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n\n"
            f"[Channel Infos]\n{channels}",
        )


def write_json(path: Path, content: dict) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def remove_unfinished(folder: Path, *patterns: str) -> None:
    """What a kill left of the files that were being written."""
    for pattern in patterns:
        for path in list(folder.glob(f"{pattern}.????????.part")):
            path.unlink()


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


class Recorder(Observer):
    """Nothing that is in `folder` is ever overwritten. Other channels or another rate start a new run.

    `session` is the number of this day, from 1. Its folder appears with the first sample.
    """

    def __init__(self, folder: Path, max_gap: float | None = None, setting: str = "`record=`") -> None:
        if folder.is_file():
            raise InputError(f"{folder} is a file. Give {setting} a folder.")
        self._lock = _locked(folder / ".recording.lock", folder)
        remove_unfinished(folder, f".{_DESCRIPTION}", "sub-*/ses-*/eeg/.sub-*")
        days = [path.name.removeprefix("ses-") for path in folder.glob("sub-*/ses-*")]
        self.session = 1 + max((int(day) for day in days if day.isdecimal()), default=0)
        self.folder = folder
        self.n_runs = 0
        self._max_gap = max_gap or MAX_GAP
        self._run: _BrainVisionWriter | None = None
        self._cues: deque[Cue] = deque(maxlen=_MOST_PENDING_CUES)

    def continue_day(self, session: int) -> None:
        """Add runs to that day, in place of a new one."""
        self.session = session
        runs = [re.search(r"_run-(\d+)_", path.name) for path in self.folder.glob(f"sub-*/ses-{session:02}/eeg/*")]
        self.n_runs = max((int(run[1]) for run in runs if run), default=0)

    def on_connect(self, info: SignalInfo) -> None:
        self._subject = _describe(self.folder, info.simulated)

    def on_signal(self, signal: Signal) -> None:
        if self._run and (self._run.ch_names, self._run.sfreq) != (signal.ch_names, signal.sfreq):
            self.end_run()
        if self._run is None:
            self.n_runs += 1
            person, day = f"sub-{self._subject}", f"ses-{self.session:02}"
            stem = self.folder / person / day / "eeg" / f"{person}_{day}_task-imagery_run-{self.n_runs:02}"
            self._run = _BrainVisionWriter(stem, signal.ch_names, signal.sfreq, self._max_gap)
        if signal.after_gap:  # jumps in the time stamps are found unaided
            self._run.gaps.mark()
        self._run.append(signal.samples, signal.times)
        self._write_cues()

    def on_cue(self, cue: Cue) -> None:
        """It is written once the signal has got there."""
        self._cues.append(cue)
        self._write_cues()

    def end_run(self) -> None:
        """Finish this run's files. The next signal starts another."""
        run, self._run = self._run, None
        if run:
            run.close()

    def close(self) -> None:
        try:
            self.end_run()
        finally:
            self._lock.release()

    def _write_cues(self) -> None:
        if run := self._run:
            for cue in [cue for cue in self._cues if cue.time <= run.newest]:
                self._cues.remove(cue)
                run.cue(cue.time, cue.label, cue.duration)


def _locked(lock_file: Path, target: Path) -> BaseFileLock:
    """The system lets go of the lock if the program is killed."""
    lock = FileLock(lock_file, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another program is recording in {target}. Stop it, or record elsewhere.") from None
    except OSError as error:
        raise InputError(f"{target} cannot be written ({error.strerror}).") from error
    return lock


def _describe(folder: Path, simulated: bool) -> str:
    """Claim a new folder, or check that it is one of ours. Returns the person's name."""
    path = folder / _DESCRIPTION
    people = [entry.name.removeprefix("sub-") for entry in folder.glob("sub-*")]
    if not path.exists() and not people:
        about = {"Name": "Simulated motor imagery" if simulated else "Motor imagery", "BIDSVersion": "1.9.0"}
        maker = {"GeneratedBy": [{"Name": "bci-mtml", "Version": __version__}]}
        write_json(path, about | maker | {"RecordingFormat": FORMAT_VERSION, "Simulated": simulated})
    try:
        description = json.loads(path.read_bytes())
        version, was_simulated = description["RecordingFormat"], description["Simulated"]
    except ValueError as error:
        raise InputError(
            f"{path} is damaged ({error}), so it does not say who recorded this folder. "
            "Restore it from a copy, or give another folder."
        ) from None
    except (FileNotFoundError, KeyError, TypeError):
        raise InputError(f"{folder} holds a data set that bci-mtml did not record. Give another folder.") from None
    if version != FORMAT_VERSION:
        raise InputError(f"{folder} is a recording of format {version}. Update bci-mtml, or give another folder.")
    if was_simulated != simulated and not people:  # claimed, but never recorded in
        path.unlink()
        return _describe(folder, simulated)
    if was_simulated != simulated:
        held, new = ("real", "simulated") if simulated else ("simulated", "real")
        raise InputError(f"{folder} holds {held} signal, and this is {new}. Give another folder.")
    if len(people) > 1:
        raise InputError(f"{folder} holds several people. Give each person a separate folder.")
    return people[0] if people else re.sub(r"[^A-Za-z0-9]", "", folder.resolve().name)[:40] or "me"


class ModelSaver(Observer):
    """The model is fitted and written in the background after each trial, so no decision waits.

    Make this before the file is loaded: it keeps other programs from adding trials that a save would then undo.
    `n_saved` counts today's trials in the file.
    """

    def __init__(self, path: Path) -> None:
        self._lock = _locked(path.with_name(f".{path.name}.lock"), path)
        remove_unfinished(path.parent, f".{glob.escape(path.name[:50])}")
        self.n_saved = 0
        self._path = path
        self._decoder: OnlineDecoder | None = None
        self._saving: Future[None] | None = None

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        """An earlier decoder's trials are in the model that this one started from."""
        try:
            self._save_now()
        except (InputError, OSError) as error:
            logger.warning("The model is not saved (%s).", error)
        self._decoder, self.n_saved, self._retry_at = decoder, 0, 0.0

    def on_decision(self, decision: Decision) -> None:
        earlier, seconds = self._saving, self._decoder.seconds if self._decoder else 0
        must_wait = earlier and (not earlier.done() or (earlier.exception() and seconds < self._retry_at))
        if not must_wait and (save := self._next_save()):
            self._retry_at = seconds + _RETRY_SECONDS
            self._saving = save_in_background(save, earlier, "The model is")

    def close(self) -> None:
        """Write the final model. If that fails too, it is an error."""
        try:
            self._save_now()
        finally:
            self._decoder = None
            self._lock.release()

    def _save_now(self) -> None:
        if self._saving:
            self._saving.exception()  # waits
        if save := self._next_save():
            save()

    def _next_save(self) -> Callable[[], None] | None:
        if not self._decoder or (n_trials := self._decoder.n_learned) == self.n_saved:
            return None
        try:
            fit = self._decoder.snapshot()
        except InputError:  # a first day's first trial makes no model
            return None

        def save() -> None:
            fit().save(self._path)
            self.n_saved = n_trials

        return save


def save_in_background(save: Callable[[], None], earlier: Future[None] | None, what_is: str) -> Future[None]:
    """A failure is told, unless the `earlier` try, which must be over, failed too."""
    is_told = bool(earlier and earlier.exception())

    def tell(saving: Future[None]) -> None:
        if (error := saving.exception()) and not is_told:
            logger.warning("%s not saved (%s). Decoding goes on, and it is tried again.", what_is, error)

    saving = in_background(save)
    saving.add_done_callback(tell)
    return saving
