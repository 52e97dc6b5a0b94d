"""From each window's reading to a command, an abstention or rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.online.decoding.decision import Status
from bci_mtml.online.decoding.rest_level import RestLevel, SittingStill
from bci_mtml.online.decoding.sequential_test import SequentialTest


class CommandRule:
    """Tests the commands' scores against their level at rest. `rest` need not be among the model's `classes`."""

    def __init__(
        self, classes: Sequence[str], rest: str, false_activations: float, window: float, is_known: bool = True
    ) -> None:
        self.commands = [name for name in classes if name != rest]
        self.positions = [classes.index(name) for name in self.commands]
        self.level = RestLevel(self.commands, rest in classes, window, is_known)
        self.test = SequentialTest(len(self.commands), false_activations)
        self.sitting: SittingStill | None = None
        baseline = np.eye(len(classes))[classes.index(rest)] if rest in classes else 1 / len(classes)
        self._contrasts = np.eye(len(classes))[self.positions] - baseline
        self._window = window
        self._busy_seconds = 0.0

    def reset(self) -> None:
        self.level.reset()
        self.test.reset()
        self._busy_seconds = 0.0

    def sit_still(self, seconds: float) -> None:
        self.sitting = SittingStill(seconds, self._window) if seconds else None
        if seconds:
            self.reset()

    def update(self, class_scores: Array | None, elapsed: float) -> None:
        """Take a window's scores, or None for one with a fault."""
        scores = None if class_scores is None else self._contrasts @ class_scores
        seen = min(elapsed, self._window)  # after skipped decisions, a window tells only of its own length
        if scores is None:
            self.reset()
        else:
            self.level.follow_noise(scores, seen)
        if self.sitting:
            self.sitting.add(scores, elapsed)
            if self.sitting.progress == 1:
                self.level.set_from(self.sitting)
                self.sitting = None
        elif scores is not None:
            if self.level.is_usable:
                self.test.update(self.level.deviations(scores), seen)
            self._busy_seconds = 0 if self.test.running is None else self._busy_seconds + elapsed
            self.level.follow_level(scores, seen, self._busy_seconds)


class Choice(NamedTuple):
    probabilities: Array  # smoothed
    position: int | None  # of the chosen class
    status: Status


class Selector:
    """Smooths the probabilities over `smoothing` seconds, and chooses: by the `rule`, or else the likeliest class."""

    def __init__(self, smoothing: float, rule: CommandRule | None) -> None:
        self._smoothing = smoothing
        self._rule = rule
        self.reset()

    def reset(self, elapsed: float = 0) -> None:
        """At a fault, `elapsed` seconds after the last decision."""
        self._mean: Array | None = None
        if self._rule:
            self._rule.update(None, elapsed)

    def __call__(self, probabilities: Array, scores: Array, elapsed: float, threshold: float) -> Choice:
        if self._smoothing and self._mean is not None:
            kept = math.exp(-elapsed / self._smoothing)
            probabilities = kept * self._mean + (1 - kept) * probabilities
        self._mean = probabilities
        best = int(probabilities.argmax())
        if rule := self._rule:
            rule.update(scores, elapsed)
            if rule.test.running is None:
                return Choice(probabilities, None, "rest")
            best = rule.positions[rule.test.running]
            threshold *= probabilities[rule.positions].sum()
        if probabilities[best] < threshold:
            return Choice(probabilities, None, "unsure")
        return Choice(probabilities, best, "ok")
