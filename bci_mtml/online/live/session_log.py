"""A person's days in their folder. Beside the recording (see `online.recorder`), the folder holds:

model.bci          the person's model, replaced after each trial
scores.jsonl       a line for each scored trial
targets.jsonl      a line for each target of free control
decisions.jsonl    a line for each decision, as `stream` writes them
positions.json     where each amplifier's electrodes lie, if the page was told
sitting.json       the latest day, for a restart to go on with
"""

import json
import logging
import math
import time
from collections import defaultdict
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec

from bci_mtml.online.decision import Decision
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.logs import JsonLines
from bci_mtml.online.recorder import Recorder, remove_unfinished, save_in_background, write_json
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

MODEL, POSITIONS, _SITTING = "model.bci", "positions.json", "sitting.json"
_SCORES, _TARGETS, _DECISIONS = "scores.jsonl", "targets.jsonl", "decisions.jsonl"
FORMAT_VERSION = 1  # of the scores, the targets and the sitting
_SAVE_SECONDS = 2.0
_SOON_SECONDS = 30 * 60
_DAMAGED = (ValueError, KeyError, TypeError, OverflowError, msgspec.ValidationError)
Entry = TypeVar("Entry")


@dataclass
class Score:
    cue: str
    answer: str  # the most probable of the run's `classes`, before the trial was learned from
    classes: tuple[str, ...]


@dataclass
class Target:
    """A ring of free control, which the command `label` leads to. `seconds` is how long it was tried."""

    label: str
    hit: bool
    seconds: float


@dataclass
class Sitting:
    """What the page knows of the day, besides its scores and targets."""

    day: int
    amplifier: dict[str, Any] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)  # the form of the latest run
    rest: dict[str, Any] = field(default_factory=dict)  # the decoder's `rest_state`
    n_pauses: int = 0  # the trials of rest that were learned from
    n_left_out: int = 0  # the trials that could not be scored
    bad: dict[str, int] = field(default_factory=dict)  # for each channel, the scored trials in which it was bad


class SessionLog(JsonLines):
    """It writes only once decoding starts, since by then `recorder` has accepted the folder.

    `scores` and `targets` are by day. A second start on one date `is_resumed`, in the same day.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        folder = recorder.folder
        remove_unfinished(folder, f".{_SITTING}", f".{POSITIONS}")
        self.scores = _by_day(folder / _SCORES, Score)
        self.targets = _by_day(folder / _TARGETS, Target)
        self.sitting = _earlier_today(folder / _SITTING, recorder.session - 1) or Sitting(recorder.session)
        self.is_resumed = self.sitting.day != recorder.session
        if self.is_resumed:
            recorder.continue_day(self.sitting.day)
        self._files = ExitStack()
        self._decoder: OnlineDecoder | None = None
        self._saving: Future[None] | None = None
        self._saved_at = -math.inf

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        super().on_start(decoder, simulated)
        if not self._decoder:
            folder, names = self.recorder.folder, (_SCORES, _TARGETS, _DECISIONS)
            (folder / ".bidsignore").write_text("\n".join([MODEL, POSITIONS, _SITTING, *names, ""]), encoding="utf-8")
            self._scores, self._targets, self._file = (self._files.enter_context(_lines(folder / one)) for one in names)
            if self.sitting.rest.get("rested_seconds") or decoder.rest_progress is None:
                with suppress(InputError):  # it is for other commands
                    decoder.restore_rest(self.sitting.rest)
        self._decoder = decoder

    def on_decision(self, decision: Decision) -> None:
        super().on_decision(decision)
        earlier = self._saving
        if self._decoder and abs(decision.time - self._saved_at) >= _SAVE_SECONDS and (not earlier or earlier.done()):
            self._saved_at = decision.time
            self._saving = save_in_background(self._next_save(self._decoder), earlier, "The sitting's settings are")

    def add(self, entry: Score | Target, when: float) -> None:
        days: dict[int, list[Any]] = self.scores if isinstance(entry, Score) else self.targets
        days[self.sitting.day].append(entry)
        line = {"format": FORMAT_VERSION, "day": self.sitting.day, "time": when} | asdict(entry)
        print(json.dumps(line), file=self._scores if isinstance(entry, Score) else self._targets)
        self._saved_at = -math.inf

    def end_sitting(self) -> None:
        """The next start asks for the amplifier again."""
        self.close()
        self.sitting.amplifier = {}
        if self._decoder:
            with suppress(InputError, OSError):
                self._next_save(self._decoder)()

    def close(self) -> None:
        if self._saving:
            self._saving.exception()  # waits
        self._files.close()

    def _next_save(self, decoder: OnlineDecoder) -> partial[None]:
        self.sitting.rest = decoder.rest_state()
        content = {"format": FORMAT_VERSION, "saved": time.time()} | asdict(self.sitting)
        return partial(write_json, self.recorder.folder / _SITTING, content)


def _lines(path: Path) -> TextIO:
    with path.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read() not in (b"", b"\n"):  # a crash cut the last line short
            file.write(b"\n")
    return path.open("a", buffering=1, encoding="utf-8")


def _by_day(path: Path, kind: type[Entry]) -> defaultdict[int, list[Entry]]:
    days = defaultdict(list)
    for text in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(*_DAMAGED):
            if (line := json.loads(text))["format"] == FORMAT_VERSION:
                days[int(line["day"])].append(msgspec.convert(line, kind))
    return days


def _earlier_today(path: Path, last_day: int) -> Sitting | None:
    if not path.is_file():
        return None
    with suppress(*_DAMAGED, OSError):
        content = json.loads(path.read_bytes())
        if content["format"] == FORMAT_VERSION:
            if (sitting := msgspec.convert(content, Sitting)).day != last_day:
                return None
            if abs(time.time() - content["saved"]) < _SOON_SECONDS:
                return sitting
            # After a longer break the cap has been moved, and the level of rest no longer holds.
            return Sitting(last_day) if date.fromtimestamp(content["saved"]) == date.today() else None
    logger.warning("%s is damaged, or from a later release. A new day begins.", path)
    return None
