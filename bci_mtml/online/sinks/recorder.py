"""Recording a stream with its cues, as a BIDS folder of one person that is valid at every moment.

Each `Recorder` adds a session, and each of its runs is a BrainVision recording that is only ever appended to:

    dataset_description.json          RecordingFormat is the version of this layout
    sub-NAME/ses-01/eeg/sub-NAME_ses-01_task-imagery_run-01_{eeg.vhdr,eeg.eeg,eeg.vmrk,eeg.json,events.tsv,channels.tsv}
"""

import json
import re
from collections import deque
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from bci_mtml import __version__
from bci_mtml.core.errors import InputError
from bci_mtml.online.defaults import MAX_GAP
from bci_mtml.online.sink import Observer
from bci_mtml.online.sinks.brainvision import TASK, BrainVisionWriter, write_json
from bci_mtml.online.source import Cue, Signal, SignalInfo

FORMAT_VERSION = 1
_DESCRIPTION = "dataset_description.json"
_MOST_PENDING_CUES = 1000


class Recorder(Observer):
    """Nothing that is in `folder` is ever overwritten. Other channels or another rate start a new run.

    `session` is the number of this day, from 1. Its folder appears with the first sample.
    """

    def __init__(self, folder: Path, max_gap: float = MAX_GAP) -> None:
        if folder.is_file():
            raise InputError(f"{folder} is a file. Give a folder to record in.")
        self._lock = locked(folder / ".recording.lock", folder)
        for unfinished in [*folder.glob(f".{_DESCRIPTION}.*.part"), *folder.glob("sub-*/ses-*/eeg/.sub-*.part")]:
            unfinished.unlink()  # left by a kill
        days = [path.name.removeprefix("ses-") for path in folder.glob("sub-*/ses-*")]
        self.session = 1 + max((int(day) for day in days if day.isdecimal()), default=0)
        self.folder = folder
        self.n_runs = 0
        self._max_gap = max_gap
        self._run: BrainVisionWriter | None = None
        self._cues: deque[Cue] = deque(maxlen=_MOST_PENDING_CUES)

    def continue_day(self, session: int) -> None:
        """Add runs to that day, in place of a new one."""
        self.session = session
        runs = [re.search(r"_run-(\d+)_", path.name) for path in self.folder.glob(f"sub-*/ses-{session:02}/eeg/*")]
        self.n_runs = max((int(run[1]) for run in runs if run), default=0)

    def on_connect(self, info: SignalInfo) -> None:
        self._subject = _describe(self.folder, info.simulated)

    def on_signal(self, signal: Signal) -> None:
        if self._run and self._run.layout != (signal.ch_names, signal.sfreq):
            self.end_run()
        if self._run is None:
            self.n_runs += 1
            person = f"sub-{self._subject}"
            day = f"ses-{self.session:02}"
            stem = self.folder / person / day / "eeg" / f"{person}_{day}_task-{TASK}_run-{self.n_runs:02}"
            self._run = BrainVisionWriter(stem, signal.ch_names, signal.sfreq, self._max_gap)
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


def locked(lock_file: Path, target: Path) -> BaseFileLock:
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
        version = description["RecordingFormat"]
        was_simulated = description["Simulated"]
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
        raise InputError(f"{folder} holds several people. Give each person a separate folder.")
    return people[0] if people else re.sub(r"[^A-Za-z0-9]", "", folder.resolve().name)[:40] or "me"
