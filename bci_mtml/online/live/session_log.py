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
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, TextIO, TypeVar

from bci_mtml.online.decision import Decision
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.live.summary import Score, Target
from bci_mtml.online.logs import JsonLines
from bci_mtml.online.recorder import Recorder, write_json
from bci_mtml.utils.background import in_background
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

MODEL, POSITIONS, _SITTING = "model.bci", "positions.json", "sitting.json"
_SCORES, _TARGETS, _DECISIONS = "scores.jsonl", "targets.jsonl", "decisions.jsonl"
FORMAT_VERSION = 1  # of the scores, the targets and the sitting
_SAVE_SECONDS = 2.0
_SOON_SECONDS = 30 * 60
Entry = TypeVar("Entry")


@dataclass
class Sitting:
    """What the page knows of the day, besides its scores and targets.

    `plan` is the form of the latest run, and `rest` the decoder's `rest_state`. `n_pauses` counts the trials of rest
    that were learned from, and `n_left_out` those that could not be scored. `bad` counts, for each channel, the
    scored trials in which it was bad.
    """

    day: int = 0
    amplifier: dict[str, Any] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)
    rest: dict[str, Any] = field(default_factory=dict)
    n_pauses: int = 0
    n_left_out: int = 0
    bad: dict[str, int] = field(default_factory=dict)


class SessionLog(JsonLines):
    """It writes only once decoding starts, since by then `recorder` has accepted the folder.

    `scores` and `targets` are by day. A second start on one date `is_resumed`, in the same day.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        folder = recorder.folder
        for unfinished in [*folder.glob(f".{_SITTING}.*.part"), *folder.glob(f".{POSITIONS}.*.part")]:
            unfinished.unlink()  # left by a kill
        self.scores = _by_day(folder / _SCORES, _score)
        self.targets = _by_day(folder / _TARGETS, _target)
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
            content = self._content(self._decoder)
            self._saving = in_background(lambda: self._save(content, has_failed=bool(earlier and earlier.exception())))

    def add(self, entry: Score | Target, when: float) -> None:
        days: dict[int, list[Any]] = self.scores if isinstance(entry, Score) else self.targets
        days[self.sitting.day].append(entry)
        line = {"format": FORMAT_VERSION, "day": self.sitting.day, "time": when} | asdict(entry)
        print(json.dumps(line), file=self._scores if isinstance(entry, Score) else self._targets)
        self._saved_at = -math.inf

    def end_sitting(self) -> None:
        """The next start asks for the amplifier again."""
        self.close()
        if self._decoder:
            with suppress(InputError, OSError):
                write_json(self.recorder.folder / _SITTING, self._content(self._decoder) | {"amplifier": {}})

    def close(self) -> None:
        if self._saving:
            self._saving.exception()  # waits
        self._files.close()

    def _content(self, decoder: OnlineDecoder) -> dict[str, Any]:
        self.sitting.rest = decoder.rest_state()
        return {"format": FORMAT_VERSION, "saved": time.time()} | asdict(self.sitting)

    def _save(self, content: dict[str, Any], has_failed: bool) -> None:
        try:
            write_json(self.recorder.folder / _SITTING, content)
        except (InputError, OSError) as error:
            if not has_failed:
                logger.warning("The sitting's settings are not saved (%s). It is tried again.", error)
            raise


def _lines(path: Path) -> TextIO:
    with path.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read() not in (b"", b"\n"):  # a crash cut the last line short
            file.write(b"\n")
    return path.open("a", buffering=1, encoding="utf-8")


def _score(line: Any) -> Score:
    return Score(str(line["cue"]), str(line["answer"]), tuple(map(str, line["classes"])))


def _target(line: Any) -> Target:
    return Target(str(line["label"]), bool(line["hit"]), float(line["seconds"]))


def _by_day(path: Path, read: Callable[[Any], Entry]) -> defaultdict[int, list[Entry]]:
    days = defaultdict(list)
    for text in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, KeyError, TypeError):
            if (line := json.loads(text))["format"] == FORMAT_VERSION:
                days[int(line["day"])].append(read(line))
    return days


def _earlier_today(path: Path, last_day: int) -> Sitting | None:
    if not path.is_file():
        return None
    with suppress(ValueError, KeyError, TypeError, OverflowError, OSError):
        content, usual = json.loads(path.read_bytes()), asdict(Sitting())
        if content["format"] == FORMAT_VERSION and all(type(content[key]) is type(usual[key]) for key in usual):
            if content["day"] != last_day:
                return None
            if abs(time.time() - content["saved"]) < _SOON_SECONDS:
                return Sitting(**{key: content[key] for key in usual})
            # After a longer break the cap has been moved, and the level of rest no longer holds.
            return Sitting(last_day) if date.fromtimestamp(content["saved"]) == date.today() else None
    logger.warning("%s is damaged, or from a later release. A new day begins.", path)
    return None
