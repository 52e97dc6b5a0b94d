"""Carrying out cued runs: their cues go to the outlet, the recording and the decoder, and scores come back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.live.models import Models
from bci_mtml.live.rig import Rig
from bci_mtml.live.runs import Cue, FollowedRun, OwnRun, Plan, Run, chosen_classes
from bci_mtml.live.summary import Score
from bci_mtml.online.decision import ScoredTrial
from bci_mtml.online.lsl import load_lsl

LOST = "The amplifier's signal was lost."
_BROKEN_OFF = "BAD_interrupted"  # a marker that the readers take for no cue
_SAME_CLOCK_SECONDS = 2.0


class Conductor:
    """`classes` are those of the latest run. `left_out` counts the day's trials that could not be scored.

    `learned` are the trials that the decoder has learned from, those of rest too.
    """

    def __init__(self, rig: Rig, models: Models) -> None:
        self._rig, self._models, self._window = rig, models, models.preparation.window
        self._clock: Callable[[], float] = load_lsl().local_clock
        self.run: Run | None = None
        self.plan: Plan | None = None
        self.classes, self.left_out, self.n_runs = models.chosen, 0, 0
        self.learned: list[ScoredTrial] = []
        self._waiting: Plan | tuple[str, ...] | None = None  # for its model
        self._choices: dict[float, tuple[str, ...]] = {}  # for each trial that the decoder has yet to score

    @property
    def offered(self) -> tuple[str, ...]:
        return self._models.offered if self._rig.can_change_classes else self._rig.classes

    def start(self, settings: dict[str, Any]) -> None:
        rig = self._rig
        if self.run or rig.is_preparing or not rig.decision or rig.is_lost:
            raise InputError("A run can start once the signal is being decoded.")
        if settings.get("follow"):
            classes = self._waiting = chosen_classes(settings, self.offered)
        else:
            self.plan = Plan.read(settings, self.offered, self._window)
            if abs(offset := rig.signal_time - self._clock()) > _SAME_CLOCK_SECONDS:
                raise InputError(
                    f"The signal's time stamps are {offset:+.0f} s off LSL's clock, so cues would miss their signal. "
                    "Stamp it with local_clock(), or replay it at its own speed."
                )
            self._waiting, classes = self.plan, self.plan.classes
        # A stranger's centre so far is of a cap that was being fitted, and would take minutes to fade.
        if rig.is_stranger or (rig.can_change_classes and classes != rig.classes):
            rig.prepare(classes)

    def forget_start(self) -> None:
        self._waiting = None

    def halt(self, reason: str) -> None:
        if (run := self.run) and not run.halted:
            if isinstance(run, OwnRun) and run.onset is not None:
                self._rig.publish(_BROKEN_OFF, self._clock())
            run.halt(reason)

    def halt_own(self, reason: str) -> None:
        """Another program's cues go on, whatever happens to the page."""
        if isinstance(self.run, OwnRun):
            self.halt(reason)

    def resume(self) -> None:
        if self._rig.is_lost:
            raise InputError("There is no signal yet. Check the amplifier; it is being looked for.")
        if self.run and self.run.halted:
            self.run.resume(self._clock())

    def stop(self) -> None:
        self.halt("Stopped.")
        self.run = None

    def drawn(self, showing: int, time: float) -> None:
        run, rest = self.run, self._models.rest
        if isinstance(run, OwnRun) and run.drawn(showing, time, self._clock()):
            if rest and run.learns_rest:  # the window before the cue, which is the farthest from the last imagery
                self._rig.publish(rest, time - self._window[1])
                self._take(Cue(rest, time - self._window[1], self._window[1]))
            self._rig.publish(str(run.label), time)

    def poll(self) -> None:
        """Call before the rig's own `poll`, so that a marker is known before a backlog of signal passes it."""
        rig = self._rig
        if self._waiting and not rig.is_preparing:
            self._begin(self._waiting)
        for label, time in rig.poll_cues():
            self._follow(label, time)
        if rig.is_lost:
            self.halt_own(LOST)
        if self.run and (trial := self.run.advance(self._clock(), rig.signal_time)):
            self._take(trial)
        self._score()

    def _begin(self, wish: Plan | tuple[str, ...]) -> None:
        if self.n_runs and self._rig.day:
            self._rig.day.recorder.end_run()
        if isinstance(wish, Plan):
            self.run = OwnRun(wish, self._window, self._clock(), np.random.default_rng())
        else:
            self.run = FollowedRun(wish, self._window)
        self.classes, self._waiting, self.n_runs = self.run.classes, None, self.n_runs + 1

    def _follow(self, label: str, time: float) -> None:
        if not self.n_runs:  # a replay does not wait for the button
            self._begin(self._rig.classes)
        run, cue = self.run, Cue(label, time, max(0, self._window[1]))
        if isinstance(run, OwnRun):
            return
        is_wanted = isinstance(run, FollowedRun) and not run.halted and label in (*run.classes, self._models.rest)
        self._take(cue, learn=is_wanted)
        if is_wanted and isinstance(run, FollowedRun) and label in run.classes:
            run.follow(label, time)

    def _take(self, cue: Cue, learn: bool = True) -> None:
        if (decoder := self._rig.decoder) and decoder.recorder:
            decoder.recorder.cue(cue.label, cue.time, cue.duration)
            if learn:
                decoder.cue(cue.label, cue.time)
            if learn and cue.label != decoder.rest:
                self._choices[cue.time] = self.classes

    def _score(self) -> None:
        if not ((decoder := self._rig.decoder) and (day := self._rig.day)):
            return
        for trial in decoder.take_trials():
            if trial.learned:
                self.learned.append(trial)
            if trial.label == decoder.rest or not (classes := self._choices.pop(trial.time, None)):
                continue
            if trial.probabilities is None:
                self.left_out += 1
                continue
            shares = dict(zip(decoder.classes_, trial.probabilities, strict=True))
            score = Score(str(trial.label), max(classes, key=shares.__getitem__), classes)
            day.add(score, trial.time)
            self._rig.journal.note_trial(score.cue == score.answer)
            if self.run:
                self.run.outcomes.append(score.cue == score.answer)
