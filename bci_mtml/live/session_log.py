"""One day in a person's folder. Beside the recording (see `online.sinks.recorder`), the folder holds:

model.bci          the person's model, replaced after each trial
scores.jsonl       a line for each scored trial
decisions.jsonl    a line for each decision, as `stream` writes them
"""

import json
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from bci_mtml.live.summary import Score
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.sinks.json_lines import JsonLines
from bci_mtml.online.sinks.recorder import Recorder

MODEL, _SCORES, _DECISIONS = "model.bci", "scores.jsonl", "decisions.jsonl"
FORMAT_VERSION = 1


class SessionLog(JsonLines):
    """Its files are opened only when decoding starts, since by then `recorder` has accepted the folder.

    `earlier` has, for each earlier day, how many trials were right and how many there were.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.scores: list[Score] = []
        self.earlier: dict[int, tuple[int, int]] = {}
        self._files: ExitStack | None = None

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        super().on_start(decoder, simulated)
        if not self._files:
            folder, self._files = self.recorder.folder, ExitStack()
            (folder / ".bidsignore").write_text(f"{MODEL}\n{_SCORES}\n{_DECISIONS}\n", encoding="utf-8")
            self._scores = self._files.enter_context(_lines(folder / _SCORES))
            self._file = self._files.enter_context(_lines(folder / _DECISIONS))
            self.earlier = _results(folder / _SCORES)

    def add(self, score: Score, time: float) -> None:
        self.scores.append(score)
        line = {"format": FORMAT_VERSION, "day": self.recorder.session, "time": time} | asdict(score)
        self._scores.write(json.dumps(line) + "\n")

    def close(self) -> None:
        if self._files:
            self._files.close()


def _lines(path: Path) -> TextIO:
    with path.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read() not in (b"", b"\n"):  # a crash cut the last line short
            file.write(b"\n")
    return path.open("a", buffering=1, encoding="utf-8")


def _results(path: Path) -> dict[int, tuple[int, int]]:
    counts: Counter[tuple[int, bool]] = Counter()
    for text in path.read_bytes().splitlines():
        with suppress(ValueError, KeyError, TypeError):
            if (line := json.loads(text))["format"] == FORMAT_VERSION:
                counts[int(line["day"]), line["cue"] == line["answer"]] += 1
    return {day: (counts[day, True], counts[day, True] + counts[day, False]) for day, _ in counts}
