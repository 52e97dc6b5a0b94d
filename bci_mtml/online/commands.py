"""From each window's reading to a command, an abstention or rest.

Page's sequential test (CUSUM), with hysteresis, decides between rest and each command. At rest a command's score is
normal about a level. While the command is meant, it lies twice `reference` standard deviations higher. The
log-likelihood ratio of the two then grows with the score less the reference, and that is what the test adds up.
The constants come from PhysioNet's imagined hands and feet and executed hands (`benchmarks/control.py design`).
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.online.decision import Status
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

STATE_VERSION = 1
LONGEST_HOLD = 12.0  # seconds; a command that stands for longer is more likely a change in the signal

# Time constants of the level, in seconds. A command that goes unanswered looks like a rise, so it rises more slowly.
_FALLING, _RISING = 4.0, 6.0
_BETWEEN_COMMANDS = 40.0
_SHARE_WHILE_HELD = 0.16  # of the pace at which it rises at rest
_FIRST_SECONDS = 1.0  # what a level that was not measured in this stream is worth

_USUAL_NOISE = 0.4  # of a score against rest, times the root of the number of classes
_USUAL_WINDOW = 2.0  # seconds
_STRANGER_NOISE = 0.6  # of that: a cohort's scores are smaller
_PRIOR_SECONDS = 20.0  # what the usual noise is worth
_STRANGER_PRIOR_SECONDS = 10.0
_NOISE_SECONDS = 120.0  # the time constant of the person's own
_LAG = 0.25  # seconds between the scores whose difference shows the noise; a command changes little in that time
_LARGEST_CHANGE = 1.5  # times the noise; more is the start or the end of a command
_LEAST_NOISE = 1e-3
_USUAL_VARIANCE = 1.2  # of true rest, over the squared noise
_USUAL_VARIANCE_SECONDS = 30.0  # what that is worth
_USUAL_RESTLESSNESS = 1.2  # is assumed until the person has sat still
_MOST_RESTLESS = 2.0

# In standard deviations: the reference for one false command a minute, and its fall with their logarithm.
_REFERENCE_AT_ONE = 2.5
_REFERENCE_SLOPE = 0.63
_LEAST_REFERENCE = 0.2
_HOLDING = 0.85  # of the reference, for the command that is running
_TAKING_OVER = 0.5  # standard deviations above the running command, for another
# The sums that decide, in standard deviations times seconds.
_TO_START = 0.4
_TO_END = 0.125

_CUED_SECONDS = 3.0  # a cued command lasts about this long, and the centre is to hold as much of any other


@dataclass
class SittingStill:
    """The scores of `seconds` of rest. If faults leave less than a third to use, it goes on until it has that much."""

    seconds: float
    scores: list[Array] = field(default_factory=list)
    kept_seconds: float = 0.0
    passed: float = 0.0

    @property
    def progress(self) -> float:
        return min(1, self.passed / self.seconds, 2 / 3 + self.kept_seconds / self.seconds)


class RestLevel:
    """Follows scores against rest, one for each command, from windows of `window` seconds.

    `means` are the scores at rest, and `noise` is their standard deviation as their quick changes show it. In true rest
    they wander `restlessness` times wider than that. `is_known` says that the model was calibrated on this person.
    """

    def __init__(self, commands: Sequence[str], has_rest_class: bool, window: float, is_known: bool = True) -> None:
        self._commands = list(commands)
        self._window = window
        self.means: Array = np.zeros(len(commands))
        self.noise = _USUAL_NOISE * math.sqrt(_USUAL_WINDOW / window / (len(commands) + has_rest_class))
        if not has_rest_class:  # a score against the mean of all has half the spread
            self.noise /= 2
        if not is_known:
            self.noise *= _STRANGER_NOISE
        self.restlessness = _USUAL_RESTLESSNESS
        self.rested_seconds = 0.0
        self._level_seconds = _FIRST_SECONDS * is_known
        self._noise_seconds = _PRIOR_SECONDS if is_known else _STRANGER_PRIOR_SECONDS
        self._clock = 0.0
        self.earlier: deque[tuple[float, Array]] = deque()  # is cleared where the scores break off

    @property
    def is_usable(self) -> bool:
        """A stranger's first scores are far from any level that could be guessed."""
        return self._level_seconds >= _FIRST_SECONDS

    def deviations(self, scores: Array) -> Array:
        """Above the level, in standard deviations of rest."""
        spread = self.noise * self.restlessness
        # The centre keeps the commands in balance already, so small differences between their levels are chance.
        chance = np.minimum(np.maximum(self.means - self.means.sum() / len(self.means), -spread), spread)
        return (scores - self.means + chance) / spread

    def follow_level(self, scores: Array, elapsed: float, busy_seconds: float) -> None:
        """`busy_seconds` is for how long commands have been running without a break."""
        residuals = scores - self.means
        if busy_seconds > LONGEST_HOLD:
            self.means = self.means + residuals * min(1, elapsed / _RISING)
            return
        slowed = elapsed * (_SHARE_WHILE_HELD if busy_seconds else 1)
        if (common := float(residuals.sum()) / len(residuals)) > 0:
            self._level_seconds += slowed
            shift = common * min(1, slowed / min(self._level_seconds, _RISING))
        else:  # one command's fall must not pull another's level below its score, which would start that one
            self._level_seconds += elapsed
            shift = np.clip(residuals, common, 0) * min(1, elapsed / min(self._level_seconds, _FALLING))
        self.means = self.means + shift + (residuals - common) * (slowed / _BETWEEN_COMMANDS)

    def follow_noise(self, scores: Array, elapsed: float) -> None:
        self._clock += elapsed
        earlier = self.earlier
        earlier.append((self._clock, scores))
        while len(earlier) > 2 and self._clock - earlier[1][0] >= _LAG:
            earlier.popleft()
        if (lag := self._clock - earlier[0][0]) < _LAG:
            return
        # The mean absolute difference of two normal scores whose windows overlap.
        expected = math.sqrt(4 / math.pi * min(1, lag / self._window))
        change = float(np.abs(scores - earlier[0][1]).sum()) / len(scores) / expected
        self._noise_seconds = min(self._noise_seconds + elapsed, _NOISE_SECONDS)
        self.noise += (min(change, _LARGEST_CHANGE * self.noise) - self.noise) * elapsed / self._noise_seconds
        self.noise = max(self.noise, _LEAST_NOISE)

    def set_from(self, step: SittingStill) -> None:
        scores = np.array(step.scores)
        self.means = scores.mean(axis=0)
        excess = float(scores.var(axis=0).mean()) / self.noise**2 / _USUAL_VARIANCE - 1
        trust = step.kept_seconds / (step.kept_seconds + _USUAL_VARIANCE_SECONDS)
        self.restlessness = min(math.sqrt(1 + trust * max(0, excess)), _MOST_RESTLESS)
        self.rested_seconds = step.seconds
        self._level_seconds = _FIRST_SECONDS + step.kept_seconds

    def state(self) -> dict[str, Any]:
        return {
            "format": STATE_VERSION,
            "levels": dict(zip(self._commands, self.means.tolist(), strict=True)),
            "noise": self.noise,
            "restlessness": self.restlessness,
            "rested_seconds": self.rested_seconds,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        remedy = "Go on without it, and sit still again."
        if not isinstance(state, Mapping) or state.get("format") != STATE_VERSION:
            raise InputError(f"The state of rest is damaged, or from a later release. {remedy}")
        if not isinstance(levels := state.get("levels"), Mapping) or set(levels) != set(self._commands):
            raise InputError(f"The state of rest is not for the commands {', '.join(self._commands)}. {remedy}")
        means = [levels[name] for name in self._commands]
        noise, restlessness, seconds = (state.get(key, math.nan) for key in ("noise", "restlessness", "rested_seconds"))
        numbers = (*means, noise, restlessness, seconds)
        are_finite = all(type(number) in (int, float) and abs(number) < 1e6 for number in numbers)
        if not (are_finite and noise >= _LEAST_NOISE and 1 <= restlessness <= _MOST_RESTLESS and seconds >= 0):
            raise InputError(f"The state of rest holds a value that is missing or out of range. {remedy}")
        self.means = np.array(means, float)
        self.noise = float(noise)
        self.restlessness = float(restlessness)
        self.rested_seconds = float(seconds)
        self._level_seconds = _FIRST_SECONDS


class SequentialTest:
    """`running` is the position of the command that has started, if one has. `evidence` is 1 for that alone."""

    def __init__(self, n_commands: int, false_activations: float) -> None:
        self.reference = max(_REFERENCE_AT_ONE - _REFERENCE_SLOPE * math.log(false_activations), _LEAST_REFERENCE)
        self.running: int | None = None
        self.evidence: Array = np.zeros(n_commands)
        self._sums: Array = np.zeros(n_commands)  # as shares of `_TO_START`
        self._shortfall = 0.0  # of the running command

    def update(self, deviations: Array, elapsed: float) -> None:
        """Take each command's score, in standard deviations above its level, for the last `elapsed` seconds."""
        reference = self.reference
        if self.running is not None:
            held = float(deviations[self.running])
            self._shortfall = max(0, self._shortfall + elapsed * (_HOLDING * reference - held))
            if self._shortfall >= _TO_END:
                self.running = None
            else:
                reference = max(reference, held + _TAKING_OVER)
        self._sums = np.maximum(0, self._sums + elapsed / _TO_START * (deviations - reference))
        if self._sums.max() >= 1:
            self.running = int(np.where(self._sums >= 1, deviations, -np.inf).argmax())
            self._sums[:] = self._shortfall = 0
        # The sum is zero below the reference, where a person who is learning most needs to see what helps.
        self.evidence = (np.minimum(np.maximum(deviations / reference, 0), 1) + self._sums) / 2
        if self.running is not None:
            self.evidence[self.running] = 1


class CommandRule:
    """Tests the commands' scores against their level at rest. `rest` need not be among the model's `classes`."""

    def __init__(
        self, classes: Sequence[str], rest: str, false_activations: float, window: float, is_known: bool = True
    ) -> None:
        self.commands = [name for name in classes if name != rest]
        self.positions = [classes.index(name) for name in self.commands]
        self.level = RestLevel(self.commands, rest in classes, window, is_known)
        self._new_test = partial(SequentialTest, len(self.commands), false_activations)
        self.sitting: SittingStill | None = None
        baseline = np.eye(len(classes))[classes.index(rest)] if rest in classes else 1 / len(classes)
        self._contrasts = np.eye(len(classes))[self.positions] - baseline
        self._window = window
        self.reset()

    def reset(self) -> None:
        self.level.earlier.clear()
        self.test = self._new_test()
        self._busy_seconds = 0.0

    def sit_still(self, seconds: float) -> None:
        self.sitting = SittingStill(seconds) if seconds else None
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
        if sitting := self.sitting:
            sitting.passed += elapsed
            # The first third is left out, while the person and the centre settle.
            if scores is not None and sitting.passed > max(sitting.seconds / 3, self._window):
                sitting.scores.append(scores)
                sitting.kept_seconds += seen
            if sitting.progress == 1:
                self.level.set_from(sitting)
                self.sitting = None
        elif scores is not None:
            if self.level.is_usable:
                self.test.update(self.level.deviations(scores), seen)
            self._busy_seconds = 0 if self.test.running is None else self._busy_seconds + elapsed
            self.level.follow_level(scores, seen, self._busy_seconds)


class _Choice(NamedTuple):
    probabilities: Array  # smoothed
    position: int | None  # of the chosen class
    status: Status


@dataclass
class Selector:
    """Smooths the probabilities over `smoothing` seconds, and chooses: by the `rule`, or else the likeliest class."""

    smoothing: float
    rule: CommandRule | None
    _mean: Array | None = None

    def reset(self, elapsed: float = 0) -> None:
        """At a fault, `elapsed` seconds after the last decision."""
        self._mean = None
        if self.rule:
            self.rule.update(None, elapsed)

    def __call__(self, probabilities: Array, scores: Array, elapsed: float, threshold: float) -> _Choice:
        if self.smoothing and self._mean is not None:
            kept = math.exp(-elapsed / self.smoothing)
            probabilities = kept * self._mean + (1 - kept) * probabilities
        self._mean = probabilities
        best = int(probabilities.argmax())
        if rule := self.rule:
            rule.update(scores, elapsed)
            if rule.test.running is None:
                return _Choice(probabilities, None, "rest")
            best = rule.positions[rule.test.running]
            threshold *= probabilities[rule.positions].sum()
        if probabilities[best] < threshold:
            return _Choice(probabilities, None, "unsure")
        return _Choice(probabilities, best, "ok")


@dataclass
class Streak:
    """For how long one command has been the most probable class: the centre would take a held one for drift.

    It sees only the windows that the centre could follow, so decisions that are skipped to catch up change nothing.
    """

    _command: str | None = None
    _seconds: float = 0.0

    @property
    def is_held(self) -> bool:
        return _CUED_SECONDS <= self._seconds < LONGEST_HOLD

    def add(self, command: str | None, seconds: float) -> bool:
        """Take the command that the next window shows, if any, and say whether it is the same as the last."""
        goes_on = command is not None and command == self._command
        self._seconds = 0 if command is None else seconds + goes_on * self._seconds
        self._command = command
        return goes_on
