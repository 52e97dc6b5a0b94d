"""Cued runs: what the person is shown, the cues that go to the pipeline, and the scores that come back.

Times are seconds on the pipeline's clock.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np

from bci_mtml.datasets.events import Marker
from bci_mtml.online.decision import ScoredTrial
from bci_mtml.online.live.session_log import Score, SessionLog
from bci_mtml.online.pipeline import Pipeline, State
from bci_mtml.online.reader import MarkerCues
from bci_mtml.online.source import Cue
from bci_mtml.utils.errors import InputError

_Phase = Literal["pause", "fixation", "cue", "imagery", "done"]
_Publish = Callable[[str, float], None]  # a marker and its time

# For each setting: its name on the page, its least and its greatest value.
# A trial reaches the decoder when it is over, and the decoder keeps only 10 s of signal.
LIMITS = {
    "trials": ("The number of trials of each movement", 1, 200),
    "fixation": ("The time of the cross", 0, 10),
    "cue": ("The time of the arrow", 0.1, 2),
    "imagery": ("The time of imagining", 0.1, 8),
    "pause": ("The pause", 0.1, 30),
}
_JITTER = 0.25  # of the pause, so that the cue cannot be foreseen
_DRAW_SECONDS = 1.0  # a page that takes longer to draw a cue is hidden or frozen
_FOLLOWED_CUE_SECONDS, _FOLLOWED_TAIL_SECONDS = 1.0, 1.0

LOST = "The amplifier's signal was lost."
_BROKEN_OFF = "BAD_interrupted"  # a marker that the readers take for no cue
_SAME_CLOCK_SECONDS = 2.0


@dataclass(frozen=True)
class Plan:
    """`trials` is for each class. The person imagines from the start of the cue to the end of the imagery."""

    classes: tuple[str, ...]
    trials: int = 20
    fixation: float = 2.0
    cue: float = 1.0
    imagery: float = 3.0
    pause: float = 2.5

    @classmethod
    def read(cls, settings: dict[str, Any], offered: Sequence[str], window: tuple[float, float]) -> Self:
        """From the page's form. `window` is the model's, in seconds after the cue."""
        for key, (name, low, high) in LIMITS.items():
            if type(value := settings.get(key)) not in (int, float) or not low <= value <= high:  # type: ignore[operator]
                raise InputError(f"{name} must be from {low} to {high}{' s' * (key != 'trials')}.")
        if settings["trials"] % 1:
            raise InputError("The number of trials must be whole.")
        if settings["cue"] + settings["imagery"] < window[1]:
            raise InputError(f"The model reads until {window[1]:g} s after the cue. Imagine for longer.")
        numbers = {key: settings[key] for key in LIMITS} | {"trials": int(settings["trials"])}
        return cls(_chosen_classes(settings, offered), **numbers)


def _chosen_classes(settings: dict[str, Any], offered: Sequence[str]) -> tuple[str, ...]:
    wanted = settings.get("classes")
    if len(classes := tuple(name for name in offered if isinstance(wanted, list) and name in wanted)) < 2:
        raise InputError("Choose two or more movements.")
    return classes


@dataclass
class Run:
    """As the page is told of it."""

    classes: tuple[str, ...]
    window: tuple[float, float]
    phase: _Phase = "pause"
    label: str | None = None
    halted: str | None = None  # why it is paused
    total: int | None = None
    done: int = 0
    showing: int = 0  # numbers each cue that is put up, repeated ones too
    right: int = 0
    scored: int = 0

    def halt(self, reason: str) -> None:
        self.halted, self.phase, self.label = reason, "pause", None

    def resume(self, now: float) -> None:
        self.halted = None

    def advance(self, now: float, signal_time: float) -> Cue | None:
        """Move on, given the time of the newest sample. Returns a trial that has just been completed."""
        raise NotImplementedError


class ScheduledRun(Run):
    """Classes balanced and shuffled. A trial counts only once it is over; one that is broken off comes again."""

    def __init__(self, plan: Plan, window: tuple[float, float], now: float, rng: np.random.Generator) -> None:
        super().__init__(plan.classes, window)
        self.plan, self._rng = plan, rng
        self._queue: list[str] = rng.permutation(np.repeat(plan.classes, plan.trials)).tolist()
        self.total = len(self._queue)
        self.onset: float | None = None
        self._enter("pause", now)

    def halt(self, reason: str) -> None:
        if self.label:
            self._queue.insert(self._rng.integers(len(self._queue) + 1), self.label)
        self.onset = None
        super().halt(reason)

    def resume(self, now: float) -> None:
        super().resume(now)
        self._enter("pause", now)

    def drawn(self, showing: int, time: float, now: float) -> bool:
        """Take the time at which the page drew the cue. False if that is no longer the one awaited."""
        if (self.phase, self.showing, self.onset) != ("cue", showing, None) or not abs(time - now) <= _DRAW_SECONDS:
            return False
        self.onset, self._until = time, time + self.plan.cue
        return True

    def advance(self, now: float, signal_time: float) -> Cue | None:
        if self.halted or now < self._until:
            return None
        if self.phase == "pause":
            self._enter("fixation" if self._queue else "done", now)
        elif self.phase == "fixation":
            self.label, self.showing = self._queue.pop(), self.showing + 1
            self._enter("cue", now)
        elif self.onset is None or self.label is None:
            self.halt("The page did not draw the cue in time.")
        elif self.phase == "cue":
            self._enter("imagery", self._until)
        elif signal_time >= self.onset + self.window[1]:
            trial = Cue(self.label, self.onset, self.plan.cue + self.plan.imagery, choices=self.classes)
            self.label, self.onset, self.done = None, None, self.done + 1
            self._enter("pause", now)
            return trial
        return None

    def _enter(self, phase: _Phase, now: float) -> None:
        plan, self.phase = self.plan, phase
        pause = plan.pause * (1 + _JITTER * self._rng.random())
        seconds = {"pause": pause, "fixation": plan.fixation, "cue": _DRAW_SECONDS, "imagery": plan.imagery}
        self._until = now + seconds.get(phase, math.inf)


class FollowedRun(Run):
    """Shows the cues of a marker stream. It goes by the signal's time, which a replay may speed up."""

    _onset = -math.inf

    def follow(self, label: str, time: float) -> None:
        self.label, self._onset, self.phase = label, time, "cue"
        self.done, self.showing = self.done + 1, self.showing + 1

    def advance(self, now: float, signal_time: float) -> None:
        if self.label and signal_time > self._onset + self.window[1] + _FOLLOWED_TAIL_SECONDS:
            self.phase, self.label = "pause", None
        elif self.label and signal_time > self._onset + _FOLLOWED_CUE_SECONDS:
            self.phase = "imagery"


class CueScheduler(MarkerCues):
    """It schedules cues, which it tells `publish`, or else follows those of the markers."""

    def __init__(self, pipeline: Pipeline, log: SessionLog, events: dict[str, str] | None, publish: _Publish) -> None:
        super().__init__(pipeline.start.classes, events)
        self.log = log
        self.run: Run | None = None
        self.n_runs = 0
        self.learned: list[ScoredTrial] = []  # those of rest too
        self._pipeline = pipeline
        self._publish = publish
        self._now = pipeline.clock.now
        self.window = pipeline.start.preparation.window
        self._cues: list[Cue] = []

    @property
    def offered(self) -> tuple[str, ...]:
        """A cohort can be fitted for other classes until it has learned a trial."""
        decoder = self._pipeline.decoder
        return self._pipeline.commands if decoder and decoder.n_learned else self._pipeline.offered

    @property
    def is_ready(self) -> bool:
        return self._pipeline.state is State.DECODING and self._pipeline.decision is not None

    def start(self, settings: dict[str, Any]) -> None:
        pipeline = self._pipeline
        if self.run:  # Start was pressed twice
            return
        if not (self.is_ready and pipeline.reader and (decoder := pipeline.decoder)):
            raise InputError("A run can start once the signal is being decoded.")
        classes = _chosen_classes(settings, self.offered)
        if settings.get("follow"):
            self.log.sitting.plan["classes"] = classes
            self._begin(FollowedRun(classes, self.window))
        else:
            plan = Plan.read(settings, self.offered, self.window)
            self.log.sitting.plan = asdict(plan)
            if abs(offset := pipeline.reader.newest - self._now()) > _SAME_CLOCK_SECONDS:
                raise InputError(
                    f"The signal's time stamps are {offset:+.0f} s off LSL's clock, so cues would miss their signal. "
                    "Stamp it with local_clock(), or replay it at its own speed."
                )
            self._begin(ScheduledRun(plan, self.window, self._now(), np.random.default_rng()))
        commands = pipeline.commands if pipeline.start.stored else classes
        # A stranger's centre so far is of a cap that was being fitted, and would take minutes to fade.
        if not decoder.n_learned and (decoder.start.subject_ is None or commands != pipeline.commands):
            pipeline.refit(commands)

    def halt(self, reason: str) -> None:
        if (run := self.run) and not run.halted:
            if isinstance(run, ScheduledRun) and run.onset is not None:
                self._publish(_BROKEN_OFF, self._now())
            run.halt(reason)

    def halt_scheduled(self, reason: str) -> None:
        """Another program's cues go on, whatever happens to the page."""
        if isinstance(self.run, ScheduledRun):
            self.halt(reason)

    def resume(self) -> None:
        if self._pipeline.state is State.LOST:
            raise InputError("There is no signal yet. Check the amplifier; it is being looked for.")
        if self.run and self.run.halted:
            self.run.resume(self._now())

    def stop(self) -> None:
        self.halt("Stopped.")
        self.run = None

    def drawn(self, showing: int, time: float) -> None:
        run, rest = self.run, self._pipeline.rest
        if isinstance(run, ScheduledRun) and run.drawn(showing, time, self._now()):
            # The window before the cue is the farthest from the last imagery.
            if rest and run.plan.pause + run.plan.fixation >= self.window[1]:
                self._publish(rest, time - self.window[1])
                self._cues.append(Cue(rest, time - self.window[1], self.window[1]))
            self._publish(str(run.label), time)

    def connect(self) -> bool:
        super().connect()
        return True

    def take_cues(self, markers: Sequence[Marker]) -> list[Cue]:
        for cue in super().take_cues(markers):
            self._follow(cue)
        state, reader = self._pipeline.state, self._pipeline.reader
        if state is State.LOST:
            self.halt_scheduled(LOST)
        if self.run and reader and state is State.DECODING and (trial := self.run.advance(self._now(), reader.newest)):
            self._cues.append(trial)
        cues, self._cues = self._cues, []
        return cues

    def on_trial(self, cue: Cue, trial: ScoredTrial, answer: str | None) -> None:
        sitting, newest = self.log.sitting, self._pipeline.decision
        if trial.learned:
            self.learned.append(trial)
            sitting.n_pauses += cue.label == self._pipeline.rest
        if cue.choices and answer:
            sitting.bad |= {name: sitting.bad.get(name, 0) + 1 for name in (newest.channels if newest else ())}
            self.log.add(Score(cue.label, answer, cue.choices), trial.time)
            if self.run:
                self.run.right += cue.label == answer
                self.run.scored += 1
        elif cue.choices:
            sitting.n_left_out += 1

    def _begin(self, run: Run) -> None:
        if self.n_runs:
            self.log.recorder.end_run()
        self.run = run
        self.n_runs += 1

    def _follow(self, cue: Cue) -> None:
        if not self.n_runs:  # a replay does not wait for the button
            self._begin(FollowedRun(self._pipeline.commands, self.window))
        if isinstance(run := self.run, ScheduledRun):
            return
        classes = run.classes if run and not run.halted else ()
        is_asked = cue.label in classes
        is_taught = is_asked or (bool(classes) and cue.label == self._pipeline.rest)
        self._cues.append(Cue(cue.label, cue.time, max(0, self.window[1]), is_taught, classes if is_asked else ()))
        if is_asked and isinstance(run, FollowedRun):
            run.follow(cue.label, cue.time)
