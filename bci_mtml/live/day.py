"""One day in a person's folder. Beside the recording (see `online.recording`), the folder holds:

model.bci          the person's model, replaced after each trial
scores.jsonl       a line for each scored trial
decisions.jsonl    a line for each decision, as `stream` writes them
"""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from bci_mtml.core.types import Array
from bci_mtml.live.scalp import Traces
from bci_mtml.live.summary import Score
from bci_mtml.online.recording import Recorder

MODEL, _SCORES, _DECISIONS = "model.bci", "scores.jsonl", "decisions.jsonl"
FORMAT_VERSION = 1


class _TracingRecorder(Recorder):
    """The page's traces show what is recorded."""

    traces: Traces | None = None

    def connect(self, ch_names: Sequence[str], sfreq: float) -> None:
        super().connect(ch_names, sfreq)
        self.traces = Traces(ch_names, sfreq)

    def push(self, samples: Array, times: Array) -> None:
        super().push(samples, times)
        if self.traces:
            self.traces.push(samples)


class Day:
    """`earlier` has, for each earlier day, how many trials were right and how many there were."""

    def __init__(self, folder: Path, simulated: bool, max_gap: float) -> None:
        with ExitStack() as stack:
            self.recorder = stack.enter_context(_TracingRecorder(folder, simulated=simulated, max_gap=max_gap))
            (folder / ".bidsignore").write_text(f"{MODEL}\n{_SCORES}\n{_DECISIONS}\n", encoding="utf-8")
            self._scores, self.decisions = (stack.enter_context(_lines(folder / own)) for own in (_SCORES, _DECISIONS))
            self.earlier = _results(folder / _SCORES)
            self.close = stack.pop_all().close
        self.scores: list[Score] = []

    def add(self, score: Score, time: float) -> None:
        self.scores.append(score)
        line = {"format": FORMAT_VERSION, "day": self.recorder.session, "time": time} | asdict(score)
        self._scores.write(json.dumps(line) + "\n")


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
