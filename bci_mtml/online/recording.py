"""Recording a stream with its cues, as a BIDS folder of one person that is valid at every moment.

Each `Recorder` adds a session, and each of its runs is a BrainVision recording that is only ever appended to:

    dataset_description.json          RecordingFormat is the version of this layout
    sub-NAME/ses-01/eeg/sub-NAME_ses-01_task-imagery_run-01_{eeg.vhdr,eeg.eeg,eeg.vmrk,eeg.json,events.tsv,channels.tsv}
"""

import json
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from filelock import FileLock, Timeout

from bci_mtml import __version__
from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.online.defaults import MAX_GAP
from bci_mtml.online.recorded_run import TASK, RecordedRun, write_json

FORMAT_VERSION = 1
_DESCRIPTION = "dataset_description.json"
_MOST_PENDING_CUES = 1000


class Recorder:
    """Call `connect`, then `push` and `cue` in any order. Nothing that is in `folder` is ever overwritten.

    Attributes
    ----------
    subject : the person's name in the folder, which is the folder's own when it is new.
    session : the number of this day, from 1. Its folder appears with the first sample.
    """

    def __init__(self, folder: str | Path, *, simulated: bool = False, max_gap: float = MAX_GAP) -> None:
        self.folder, self._max_gap = Path(folder), max_gap
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{folder} is a file. Give a folder to record in.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.folder / ".recording.lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another program is recording in {folder}. Stop it, or give another folder.") from None
        try:
            self.subject = _describe(self.folder, simulated)
        except BaseException:
            self._lock.release()
            raise
        days = [path.name.removeprefix("ses-") for path in self.folder.glob("sub-*/ses-*")]
        self.session = 1 + max((int(day) for day in days if day.isdecimal()), default=0)
        self._layout: tuple[tuple[str, ...], float] | None = None
        self._run: RecordedRun | None = None
        self._n_runs = 0
        self._cues: deque[tuple[float, str, float]] = deque(maxlen=_MOST_PENDING_CUES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self, ch_names: Sequence[str], sfreq: float) -> None:
        """Take the following chunks from this source. Other channels or another rate start a new run."""
        if (layout := (tuple(ch_names), float(sfreq))) != self._layout:
            self.end_run()
        self._layout = layout
        self.mark_gap()

    def mark_gap(self) -> None:
        """Say that samples are missing before the next chunk. Jumps in the time stamps are found unaided."""
        if self._run:
            self._run.gaps.mark()

    def push(self, samples: Array, times: Array) -> None:
        """Append (channels, samples) in microvolts, with a finite time stamp for each sample."""
        if not len(times):
            return
        if self._layout is None or np.shape(samples) != (len(self._layout[0]), len(times)):
            raise InputError("Give `connect` the channels first, and then chunks of (channels, samples).")
        if self._run is None:
            self._n_runs += 1
            person, day = f"sub-{self.subject}", f"ses-{self.session:02}"
            stem = self.folder / person / day / "eeg" / f"{person}_{day}_task-{TASK}_run-{self._n_runs:02}"
            self._run = RecordedRun(stem, *self._layout, self._max_gap)
        self._run.append(np.asarray(samples), np.asarray(times, float))
        self._write_cues()

    def cue(self, label: str, time: float, duration: float = 0.0) -> None:
        """Mark a trial at `time`, on the clock of `push`. It is written once the signal has got there."""
        self._cues.append((time, label, duration))
        self._write_cues()

    def end_run(self) -> None:
        """Finish this run's files. The next chunk starts another."""
        run, self._run = self._run, None
        if run:
            self._cues.clear()
            run.close()

    def close(self) -> None:
        try:
            self.end_run()
        finally:
            self._lock.release()

    def _write_cues(self) -> None:
        if run := self._run:
            for cue in [cue for cue in self._cues if cue[0] <= run.newest]:
                self._cues.remove(cue)
                run.cue(*cue)


def _describe(folder: Path, simulated: bool) -> str:
    """Claim a new folder, or check that it is one of ours. Returns the person's name."""
    path, people = folder / _DESCRIPTION, [own.name.removeprefix("sub-") for own in folder.glob("sub-*")]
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
        kinds = ("real", "simulated")
        raise InputError(
            f"{folder} holds {kinds[not simulated]} signal, and this is {kinds[simulated]}. Give another folder."
        )
    if len(people) > 1:
        raise InputError(f"{folder} holds several people. Give each person a folder of their own.")
    return people[0] if people else re.sub(r"[^A-Za-z0-9]", "", folder.resolve().name)[:40] or "me"
