"""Telling of a stream: every decision as a line of JSON, changes of state in words, and the view in the terminal."""

import json
import logging
import math
import os
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import TextIO

from bci_mtml.datasets.units import UNIT_HINT
from bci_mtml.decoder.channel_check import Finding
from bci_mtml.online.decision import Decision, ScoredTrial
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.source import Cue, Observer, Signal, SignalInfo

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_FIELDS = ("time", "end", "label", "status", "probabilities", "channels", "troubles", "gain", "skipped")

_QUIET_SECONDS = 5.0
_CHECK = " If this lasts, check the electrodes and the unit (`scale=`)."
_HINTS = {"artefact": _CHECK, "weak": _CHECK, "gap": " If the time stamps only jitter, raise `max_gap=`."}

_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"  # the alternate screen, without a cursor
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_BOLD, _PLAIN = "\x1b[1m", "\x1b[0m"
_LOGGER = logging.getLogger("bci_mtml")
_FRAME_SECONDS = 0.08
_SHOWN_MESSAGES, _KEPT_MESSAGES = 5, 200
_WIDEST_BAR, _WIDEST_NAME = 50, 20


def learned_trials(decoder: OnlineDecoder) -> str:
    counts = decoder.trial_counts
    if unlabelled := decoder.n_learned - sum(counts.values()):
        counts["unlabelled"] = unlabelled
    return ", ".join(f"{name} {count}" for name, count in counts.items())


class JsonLines(Observer):
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        self._classes = decoder.classes_
        self._simulated = simulated

    def on_decision(self, decision: Decision) -> None:
        line = {"format": FORMAT_VERSION, **{name: getattr(decision, name) for name in _FIELDS}}
        line["probabilities"] = dict(zip(self._classes, decision.probabilities.tolist(), strict=True))
        if decision.evidence:
            line["evidence"] = decision.evidence
        print(json.dumps(line | {"simulated": self._simulated}, allow_nan=False), file=self._file, flush=True)


class StatusLog(Observer):
    """With `sits_first`, the person is asked to sit still from the first sample on, and not once the model is ready."""

    def __init__(self, sits_first: bool = False) -> None:
        self._sits_first = sits_first
        self._statuses: Counter[str] = Counter()
        self._without: Counter[str] = Counter()
        self._hits: Counter[bool] = Counter()
        self._skipped = 0
        self._decoder: OnlineDecoder | None = None
        self._is_sitting = False
        self._fault: str | None = None
        self._troubled_at: dict[str, float] = {}
        self._seen_at: dict[str, float] = {}

    def on_connect(self, info: SignalInfo) -> None:
        if not self._decoder:
            self._note_sitting(self._sits_first)

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        self._decoder = decoder

    def on_decision(self, decision: Decision) -> None:
        self._note_sitting(bool(self._decoder and self._decoder.rest_progress is not None))
        fault = decision.status if decision.fault else None
        if fault and fault != self._fault:
            logger.warning("Abstaining: %s.%s", decision.fault, _HINTS.get(fault, ""))
        elif self._fault and not fault:
            logger.info("The signal is good again.")
        if not fault:
            self._note_channels(decision)
        if decision.skipped and self._statuses and self._is_news("lag", decision.time):  # the first waited for a model
            logger.warning("Fell behind, and skipped %d windows to the newest.", decision.skipped)
        self._fault = fault
        self._skipped += decision.skipped
        self._statuses[decision.status] += 1

    def on_trial(self, cue: Cue, trial: ScoredTrial, answer: str | None) -> None:
        if answer:
            self._hits[answer == cue.label] += 1

    def close(self) -> None:
        parts = ["Decisions: " + ", ".join(f"{count} {status}" for status, count in self._statuses.most_common()) + "."]
        if self._skipped:
            parts.append(f"{self._skipped} more were skipped to catch up.")
        if self._without:
            worst = ", ".join(f"{name} in {count}" for name, count in self._without.most_common(5))
            parts.append(f"Bad channels: {worst}.")
        if self._hits:
            parts.append(f"Cued trials, each scored before learning: {self._hits[True]} of {self._hits.total()} right.")
        if self._statuses:
            logger.info("%s", " ".join(parts))

    def _is_news(self, topic: str, time: float) -> bool:
        """What comes and goes is told once, until it has stayed away for a while."""
        last = self._seen_at.get(topic, -math.inf)
        self._seen_at[topic] = time
        return abs(time - last) > _QUIET_SECONDS

    def _note_sitting(self, is_sitting: bool) -> None:
        if is_sitting and not self._is_sitting:
            logger.info("Sit still with open eyes, and imagine no movement.")
        elif self._is_sitting and not is_sitting:
            logger.info("Sitting still is over. Commands can start now.")
        self._is_sitting = is_sitting

    def _note_channels(self, decision: Decision) -> None:
        self._without.update(decision.channels)
        for name, state in decision.troubles.items():
            if name not in self._troubled_at:
                outcome = "as if it were in its place" if state == "swapped" else "without it"
                logger.warning("The channel %s is %s. Decoding goes on %s.", name, state, outcome)
            self._troubled_at[name] = decision.time
        if decision.gain != 1 and self._is_news("gain", decision.time):
            logger.warning("The signal has a %s. %s", Finding("gain", factor=decision.gain), UNIT_HINT)
        for name in [name for name, last in self._troubled_at.items() if abs(decision.time - last) > _QUIET_SECONDS]:
            logger.info("The channel %s is good again.", name)
            del self._troubled_at[name]


class TerminalView(Observer, logging.Handler):
    """Bars for the classes' probabilities or, with rest, for the commands' evidence.

    While it is open it takes the log's messages, and hands them on when it closes.
    """

    def __init__(self, terminal: TextIO, title: str) -> None:
        super().__init__()
        self._terminal = terminal
        self._title = title
        self._records: deque[logging.LogRecord] = deque(maxlen=_KEPT_MESSAGES)
        self._replaced: list[logging.Handler] | None = None
        self._drawn_at = 0.0
        self._cue: str | None = None
        self._blocks = ("█", "·", "│") if "utf" in (terminal.encoding or "").lower() else ("#", ".", "|")

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        self._decoder = decoder
        self._title += " (simulated)" * simulated
        self._replaced, _LOGGER.handlers = _LOGGER.handlers, [self]
        self._write(_ENTER)
        self._draw(None)

    def on_signal(self, signal: Signal) -> None:
        if self._replaced is not None and not self._drawn_at:  # the seconds count on until the first decision
            self._draw(None)

    def on_cue(self, cue: Cue) -> None:
        self._cue = cue.label

    def on_decision(self, decision: Decision) -> None:
        if time.monotonic() - self._drawn_at >= _FRAME_SECONDS:
            self._drawn_at = time.monotonic()
            self._draw(decision)

    def close(self) -> None:
        if self._replaced is not None:
            self._write(_LEAVE)
            _LOGGER.handlers, self._replaced = self._replaced, None
            for record in self._records:
                _LOGGER.handle(record)

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append(record)

    def _draw(self, decision: Decision | None) -> None:
        columns = rows = 0
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self._terminal.fileno())
        columns, rows = columns or 80, rows or 24
        headline = self._headline(decision)
        lines = [self._title, "", *self._bars(decision, columns), "", headline, *self._progress(decision), ""]
        lines += [self.format(record) for record in list(self._records)[-_SHOWN_MESSAGES:]]
        frame = []
        for line in lines[: rows - 1]:
            # Names come from files and from the network, and must not steer the terminal.
            text = "".join(letter if letter.isprintable() else "?" for letter in line)[: columns - 1]
            frame.append(f"{_BOLD}{text}{_PLAIN}" if line is headline else text)
        self._write(_HOME + "".join(f"{line}{_CLEAR_LINE}\n" for line in frame) + _CLEAR_BELOW)

    def _bars(self, decision: Decision | None, columns: int) -> list[str]:
        classes = self._decoder.commands
        full, empty, mark = self._blocks
        indent = min(_WIDEST_NAME, max(map(len, classes)))
        width = max(5, min(_WIDEST_BAR, columns - indent - 14))
        lines = []
        place = 0 if self._decoder.rest else round(self._decoder.threshold * width)
        shares: Mapping[str, float] = {}
        if decision and not decision.fault:
            shares = decision.evidence or dict(zip(classes, decision.probabilities.tolist(), strict=True))
        for name in classes:
            share = shares.get(name)
            cells = list((full * round((share or 0) * width)).ljust(width, empty))
            if 0 < place < width and cells[place] == empty:
                cells[place] = mark
            pointer = ">" if decision and decision.label == name else " "
            figure = "" if share is None else f"{share:4.0%}"
            lines.append(f"{pointer} {name[:indent]:<{indent}}  {''.join(cells)} {figure}")
        return lines

    def _headline(self, decision: Decision | None) -> str:
        if decision is None:
            return "Waiting for the first full window"
        if decision.fault:
            return f"No decision: {decision.fault}"
        if (progress := self._decoder.rest_progress) is not None:
            return f"Sit still: {progress:.0%} done"
        if decision.status == "rest":
            return "At rest"
        if decision.label is None:
            return f"No decision: no class reaches {self._decoder.threshold:.0%}"
        return f"Decision: {decision.label}"

    def _progress(self, decision: Decision | None) -> list[str]:
        minutes, seconds = divmod(int(self._decoder.seconds), 60)
        lines = [f"Last cue: {self._cue}"] if self._cue else []
        if decision and decision.troubles and not decision.fault:
            lines.append("Bad channels: " + ", ".join(f"{name} {state}" for name, state in decision.troubles.items()))
        if self._decoder.n_learned:
            lines.append(f"Calibration trials: {learned_trials(self._decoder)}")
        return [*lines, f"{minutes}:{seconds:02d} of signal. Ctrl-C stops."]

    def _write(self, text: str) -> None:
        with suppress(OSError):  # the window was closed, and the model must still be saved
            print(text, end="", file=self._terminal, flush=True)
