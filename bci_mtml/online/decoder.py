"""`OnlineDecoder`: push a chunk of signal, get decisions."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.datasets.channels import match_channels, present_channels
from bci_mtml.datasets.montage import Montage
from bci_mtml.decoder.channel_check import SignalWarning
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.online import defaults
from bci_mtml.online.adaptive_model import AdaptiveModel, Reading
from bci_mtml.online.commands import CommandRule, Selector, Streak
from bci_mtml.online.decision import ChannelState, CommandEvent, Decision, Fault, ScoredTrial
from bci_mtml.online.start_model import REST, Placing, check_rate, class_named, rest_class, start_model
from bci_mtml.online.windows import GapFinder, Windows
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)

_RATE_TOLERANCE = 1e-3  # amplifiers declare rates such as 499.997 Hz
_SHORTEST_WINDOW = 0.5
_MOST_TRIALS = 1000  # that wait for their signal, and that wait to be taken
_MOST_EVENTS = 10_000  # hours of commands, for a caller who never takes them
_PATIENCE = 20  # seconds of signal without a cue


class OnlineDecoder:
    """Filter causally, decode sliding windows without their bad channels, follow drift, and abstain when unsure.

    The decisions do not depend on how the signal is cut into chunks. All durations are in seconds.

    Parameters
    ----------
    model : a decoder that was fitted or calibrated on recordings, or its file. It is left as it is.
        "public" fits the public cohort for `ch_names`, with left hand, right hand and `rest`.
    ch_names, sfreq : those of the signal; by default the model's. Two of the model's channels are enough.
    montage : where the electrodes lie, as for `load_trials`: one of MNE's standard montages, or a file.
        With "public", its channels are the default `ch_names`.
    scale : the microvolts in one unit of the signal, if that is neither microvolts nor volts.
    subject : one of the model's subjects; by default whom it was calibrated on, or else an unknown person.
    window : the signal that a decision rests on; by default as long as the model's trials.
        That is cut to 2 unless the model is causal, and so promises the same probabilities as offline.
    step : the time between decisions, rounded to whole samples.
    smoothing : the time constant of the running mean of the probabilities; 0 turns it off.
    threshold : abstain while no class is this probable; 0 always answers. By default 0.6.
        With `rest` it applies among the commands, and is 0 by default.
    memory_seconds : the time constant with which the centre follows drift; 0 leaves it to the learned trials.
    max_gap : time stamps that shift by more than this, and do not catch up, mark a gap.
    learn : learn from cued trials that have no label, too. A `SignalWarning` tells if no cue comes.
    rest : the model's class that means "no command".
    false_activations : with `rest`, how many commands are acceptable in a minute of rest.
    rest_seconds : the signal begins with this much rest, as after `sit_still`. `rest` is then "rest" by default,
        and the model need not have that class.

    Attributes
    ----------
    classes_, rest, threshold
    start : the `MultitaskDecoder` that it started from.
    commands : the classes other than `rest`.
    command : the running one as a `CommandEvent`, with the time and the confidence of the newest decision; or None.
    sfreq, window_samples, step_samples : at the signal's rate.
    next_end : the `end` of the next decision.
    """

    def __init__(
        self,
        model: MultitaskDecoder | str | os.PathLike[str],
        *,
        ch_names: Sequence[str] | None = None,
        sfreq: float | None = None,
        montage: Montage | str | os.PathLike[str] | None = None,
        scale: float = 1.0,
        subject: object = None,
        window: float | None = None,
        step: float = defaults.STEP,
        smoothing: float = defaults.SMOOTHING,
        threshold: float | None = None,
        memory_seconds: float = defaults.MEMORY_SECONDS,
        max_gap: float = defaults.MAX_GAP,
        learn: bool = False,
        rest: object = None,
        false_activations: float | None = None,
        rest_seconds: float | None = None,
    ) -> None:
        start = start_model(model)
        in_model = rest_class(rest, rest_seconds, start.classes)
        self.rest = in_model or (REST if rest_seconds else None)
        self._placed = Placing(montage)
        if ch_names is None and self._placed.montage and not start.stored:
            ch_names = list(self._placed.montage.places)
        channels = None if ch_names is None else self._placed(ch_names)
        self.start = start.fit(channels, [*start.chosen([], in_model), *filter(None, [in_model])])
        self._preparation = start.preparation
        self._all_channels = tuple(self.start.ch_names_ or ())
        self.sfreq = float(self.start.sfreq_ or 0)
        self.classes_ = tuple(map(str, self.start.classes_))
        self.commands = tuple(name for name in self.classes_ if name != self.rest)
        self.threshold = defaults.THRESHOLD * (self.rest is None) if threshold is None else threshold
        trial = float(np.ptp(self._preparation.window))
        usual = trial if self._preparation.causal else min(trial, defaults.LONGEST_WINDOW)
        self._window = usual if window is None else window
        _check_range("window", self._window, min(trial, _SHORTEST_WINDOW), trial + 1e-9)
        _check_range("scale", scale, 1e-12, 1e12)
        _check_range("step", step, 0.5 / self.sfreq, 60)
        _check_range("smoothing", smoothing, 0, 60)
        _check_range("threshold", self.threshold, 0, 1)
        _check_range("max_gap", max_gap, 1e-6, math.inf)
        if memory_seconds:
            _check_range("`memory_seconds=`, unless 0,", memory_seconds, 2 * max(step, trial), math.inf)
        if false_activations is not None:
            if self.rest is None:
                raise InputError("`false_activations=` needs `rest=`, the class for no command, or `rest_seconds=`.")
            _check_range("false_activations", false_activations, 0.1, 60)
        self._is_known = subject is not None or self.start.subject_ is not None
        accepted = false_activations or defaults.FALSE_ACTIVATIONS
        self._rule = None
        if self.rest is not None:
            self._rule = CommandRule(self.classes_, self.rest, accepted, self._window, self._is_known)
        self._selector = Selector(smoothing, self._rule)
        self._streak = Streak()
        self.command: CommandEvent | None = None
        self._events: deque[CommandEvent] = deque(maxlen=_MOST_EVENTS)
        self._cued: list[ScoredTrial] = []
        self._scored: deque[ScoredTrial] = deque(maxlen=_MOST_TRIALS)
        self._learns = self._lacks_cues = learn
        self._subject = subject
        self._scale = scale
        self._step = step
        self._memory_seconds = memory_seconds
        self._max_gap = max_gap
        self._layout: tuple[tuple[str, ...], float] | None = None  # the channels and rate that the model began with
        self._last: Decision | None = None
        self._earlier_seconds = self._decided_at = 0.0
        self._skipped = 0
        names = self._all_channels if channels is None else list(channels)
        self._connect(names, self.sfreq if sfreq is None else sfreq)
        if rest_seconds:
            self.sit_still(rest_seconds)

    def connect(self, ch_names: Sequence[str], sfreq: float, where: str = "The signal") -> None:
        """Take the following chunks from a source with these channels and this rate. No window spans the change."""
        self._connect(list(self._placed(ch_names, where)), sfreq, where)

    def _connect(self, ch_names: Sequence[str], sfreq: float, where: str = "The signal") -> None:
        check_rate(sfreq, self._preparation, where)
        sfreq = self.sfreq if abs(sfreq / self.sfreq - 1) <= _RATE_TOLERANCE else float(sfreq)
        has_started = self._layout and self.n_samples
        present = present_channels(self._model.ch_names if has_started else self._all_channels, ch_names, where)
        picks = match_channels(present, ch_names, where)
        if has_started:  # what was learned belongs to the first source's channels, so only a few may now be missing
            model = self._model
            if len(model.ch_names) - len(present) > model.most_bad:
                match_channels(model.ch_names, ch_names, where)  # names them
            if sfreq != self.sfreq:
                self.settle_cues()
                self._earlier_seconds = self.seconds
                self._open(model.start, sfreq, self.n_samples)
                self._selector.reset()
            model.missing = {index: "missing" for index, name in enumerate(model.ch_names) if name not in present}
        elif self._layout != (present, sfreq):
            self._begin(present, sfreq, where)
        # A missing channel reads as any other, and is then left out.
        places = dict(zip(present, picks, strict=True))
        self._picks = np.array([places.get(name, picks[0]) for name in self._model.ch_names])
        self._n_channels = len(ch_names)
        self.mark_gap()
        self.end_command()

    def mark_gap(self) -> None:
        """Say that samples are missing before the next chunk. With time stamps, gaps are found unaided."""
        self._gaps.mark()

    @property
    def n_samples(self) -> int:
        """How many have been pushed."""
        return self._windows.count

    @property
    def seconds(self) -> float:
        """How much signal has been pushed."""
        return self._earlier_seconds + (self.n_samples - self._windows.first) / self.sfreq

    @property
    def channel_states(self) -> dict[str, ChannelState]:
        """Each of the model's channels in the newest window. "unknown" is for when it cannot be judged."""
        last, used = self._last, self._model.ch_names
        usual: ChannelState = "good" if last and not last.fault else "unknown"
        troubles = last.troubles if last else {}
        return {name: troubles.get(name, usual) if name in used else "missing" for name in self._all_channels}

    def push(self, chunk: ArrayLike, times: ArrayLike | None = None, *, newest_only: bool = False) -> list[Decision]:
        """Take the next (channels, samples), in microvolts, volts or units of `scale`. Returns the decisions now due.

        `times` holds each sample's time stamp; by default they count the seconds of signal.
        With `newest_only`, all but the last decision are skipped. Recentring and learning still go on.
        """
        samples, stamps = self._checked(chunk, times)
        after_gap = self._gaps(stamps)
        decisions: list[Decision] = []
        done = 0
        while done < len(stamps):
            part = slice(done, min(len(stamps), done + self.next_end - self.n_samples))
            self._windows.append(samples[:, part], stamps[part], after_gap[part])
            done = part.stop
            if self.n_samples == self.next_end:
                self.next_end += self.step_samples
                skip = newest_only and len(stamps) - done >= self.step_samples
                self._on_window(float(stamps[done - 1]), skip)
                if self._last and not skip:
                    decisions.append(self._last)
        if self.seconds >= _PATIENCE:
            self.check_for_cues()
        return decisions

    def take_events(self) -> list[CommandEvent]:
        """The starts and ends of commands since the last call. A fault, an abstention and rest all end a command."""
        return [self._events.popleft() for _ in range(len(self._events))]

    def end_command(self, time: float = -math.inf) -> None:
        """End the running command, if there is one, as when the signal stops. `take_events` then has its end."""
        if self.command:
            self._events.append(replace(self.command, kind="end", time=max(time, self.command.time)))
        self.command = None

    def sit_still(self, seconds: float = defaults.REST_SECONDS) -> None:
        """Take the next `seconds` of signal as rest, and set its level from them. No command comes meanwhile.

        0 cancels a step that is under way.
        """
        rule = self._needed_rule()
        if seconds:
            _check_range("`rest_seconds=`", seconds, 1, defaults.LONGEST_REST)
            self.end_command()
        rule.sit_still(seconds)

    @property
    def rest_progress(self) -> float | None:
        """From 0 to 1 while the person is to sit still, and otherwise None. It stalls if most of that has faults."""
        return self._rule.sitting.progress if self._rule and self._rule.sitting else None

    @property
    def rested_seconds(self) -> float:
        """How long the person last sat still; 0 if they have not."""
        return self._rule.level.rested_seconds if self._rule else 0.0

    def rest_state(self) -> dict[str, Any]:
        """What is known of this person's rest, as values that JSON can hold. It is empty without `rest`."""
        return self._rule.level.state() if self._rule else {}

    def restore_rest(self, state: Mapping[str, Any]) -> None:
        """Go on from the `rest_state` of a decoder with the same commands, in place of sitting still."""
        if state != {}:
            self._needed_rule().level.restore(state)
            self.sit_still(0)

    def cue(self, label: object, time: float) -> None:
        """Score the trial cued at `time`, on the clock of `push`, once its window has arrived; then learn from it.

        A trial whose `label` is None is learned from only with `learn`.
        """
        name = None if label is None else class_named(label, self.classes_)
        if not math.isfinite(time):
            raise InputError(f"The cue {label} has the time {time}; give a number of seconds.")
        self._lacks_cues = False
        if len(self._cued) == _MOST_TRIALS:
            self._report(replace(self._cued.pop(0), problem=f"{_MOST_TRIALS} cues are waiting for their signal"))
        self._cued.append(ScoredTrial(time=time, label=name))

    def take_trials(self) -> list[ScoredTrial]:
        """The cued trials that were settled since the last call, also those that had to be left out."""
        return [self._scored.popleft() for _ in range(len(self._scored))]

    def settle_cues(self) -> None:
        """Score and learn the cued trials that are complete now, and not after the next decision."""
        for trial in self._cued.copy():
            if (end := self._windows.end_of_trial(trial.time, tolerance=min(self._max_gap, 1))) is not None:
                self._cued.remove(trial)
                self._report(replace(trial, problem=end) if isinstance(end, str) else self._score(trial, end))

    def check_for_cues(self) -> None:
        """At the end of a stream, however short: warn if `learn` had no cue to learn from."""
        if self._lacks_cues:
            self._lacks_cues = False
            warn(
                "`learn=True` has learned nothing so far, since no cue has come. It learns only from cued trials, "
                "whose class may be unknown: call cue(None, time), or check the stream's markers and their names.",
                SignalWarning,
            )

    @property
    def trial_counts(self) -> dict[str, int]:
        """The labelled trials learned from so far, by class."""
        return {name: self._model.learned[index] for index, name in enumerate(self.classes_)}

    @property
    def n_learned(self) -> int:
        """The trials learned from so far, with a label or without."""
        return self._model.learned.total()

    def personal_model(self, *, extend: bool = True) -> MultitaskDecoder:
        """The model calibrated on every cued trial that is complete. With `extend`, the person's earlier ones stay."""
        self.settle_cues()
        return self.snapshot(extend=extend)()

    def snapshot(self, *, extend: bool = True) -> Callable[[], MultitaskDecoder]:
        """A function that fits the personal model of this moment. Another thread may call it while `push` goes on."""
        if self.n_learned < (1 if extend and self._is_known else 2):
            raise InputError(f"Calibration needs 2 trials or more, or 1 on a later day, and has {self.n_learned}.")
        return partial(self._model.session.snapshot().to_decoder, extend=extend)

    def _begin(self, present: tuple[str, ...], sfreq: float, where: str) -> None:
        model = self.start
        if lacking := [name for name in self._all_channels if name not in present]:
            logger.warning("%s lacks %s. The model's other %d channels serve.", where, ", ".join(lacking), len(present))
            model = model.select_channels(present)
        self._open(model, sfreq, 0)
        n_windows = max(2, self._memory_seconds * sfreq / self._adapt_every) if self._memory_seconds else math.inf
        self._model = AdaptiveModel(model, self._subject, n_windows, self._learns)
        self._layout = present, sfreq

    def _open(self, model: MultitaskDecoder, sfreq: float, first: int) -> None:
        self.sfreq = sfreq
        self.step_samples = round(self._step * sfreq) or 1
        self._windows = Windows(model, self._preparation, sfreq, self.step_samples, first)
        self.window_samples = min(round(self._window * sfreq), self._windows.length)
        # The centre learns from windows that do not overlap: the others would add cost and no information.
        self._adapt_every = math.ceil(self._windows.length / self.step_samples) * self.step_samples
        self._gaps = GapFinder(sfreq, self._max_gap)
        self.next_end = first + self.window_samples

    def _checked(self, chunk: ArrayLike, times: ArrayLike | None) -> tuple[Array, Array]:
        samples = np.asarray(chunk)
        if samples.ndim != 2 or len(samples) != self._n_channels or samples.dtype.kind not in "fiu":
            raise InputError(
                f"The chunk holds {samples.dtype} in the shape {samples.shape}. Give numbers in the shape "
                f"({self._n_channels} channels, samples); if it is transposed, pass chunk.T."
            )
        count = samples.shape[1]
        if times is None:
            stamps = self._earlier_seconds + (self.n_samples - self._windows.first + np.arange(count)) / self.sfreq
        elif (stamps := np.asarray(times, float)).shape != (count,) or not np.isfinite(stamps).all():
            raise InputError(f"times must hold one finite number for each of the chunk's {count} samples.")
        return np.multiply(samples[self._picks], self._scale, dtype=float), stamps

    def _on_window(self, time: float, skip: bool) -> None:
        end = self.n_samples
        since_first = end - self._windows.first - self.window_samples
        is_due = bool(self._memory_seconds) and since_first % self._adapt_every == 0
        is_read = not skip or self.rest_progress is not None  # rest that waited for the model still sets the level
        # The centre is that of windows as long as the trials', whose covariances are less noisy than shorter ones'.
        at_once = is_due and is_read and self.window_samples == self._windows.length
        if is_read:
            reading = self._follow() if at_once else self._model.read(self._windows.ending_at(end, self.window_samples))
            self._last = self._decide(time, reading)
        self._skipped = self._skipped + 1 if skip else 0
        if is_due and not at_once:
            self._follow()
        # Only now, so that the decision at the end of a trial has not seen that trial's label.
        self.settle_cues()

    def _follow(self) -> Reading:
        """Read the newest window, and move the centre towards it unless it continues a held command."""
        window = self._windows.ending_at(self.n_samples, self._windows.length)
        is_wary = self._model.session.is_settled and self._streak.is_held
        reading = self._model.read(window, follow=not is_wary)
        shares, shown = reading.outcome, None
        if not isinstance(shares, Fault) and shares.max() >= self.threshold:
            shown = self.classes_[shares.argmax()]
        goes_on = self._streak.add(None if shown == self.rest else shown, self._adapt_every / self.sfreq)
        return self._model.read(window, follow=True) if is_wary and not goes_on else reading

    def _decide(self, time: float, reading: Reading) -> Decision:
        elapsed = self.seconds - self._decided_at
        self._decided_at = self.seconds
        outcome, troubles, gain = reading
        if isinstance(outcome, Fault):
            self._selector.reset(elapsed)
            shares, best, status = np.full(len(self.classes_), 1 / len(self.classes_)), None, outcome.status
        else:
            shares, best, status = self._selector(outcome, self._model.scores_of(outcome), elapsed, self.threshold)
        label = None if best is None else self.classes_[best]
        if self.command and self.command.label != label:
            self.end_command(time)
        if best is not None:
            newest = CommandEvent(kind="start", label=label, time=time, confidence=float(shares[best]))
            if not self.command:
                self._events.append(newest)
            self.command = newest
        return Decision(
            end=self.n_samples,
            time=time,
            label=label,
            status=status,
            probabilities=shares,
            window_probabilities=None if isinstance(outcome, Fault) else outcome,
            evidence=dict(zip(self.commands, self._rule.test.evidence.tolist(), strict=True)) if self._rule else {},
            channels=tuple(troubles),
            troubles=troubles,
            gain=gain,
            skipped=self._skipped,
        )

    def _score(self, trial: ScoredTrial, end: int) -> ScoredTrial:
        """And learn from it. Where the centre follows no drift, the trials that are learned move it."""
        is_wanted = self._learns or trial.label is not None
        window = self._windows.ending_at(end, self._windows.length)
        outcome, troubles, _ = self._model.read(window, follow=is_wanted and not self._memory_seconds)
        if window is None or isinstance(outcome, Fault):
            return replace(trial, problem=f"its window has {outcome}")
        candidates = self.commands if trial.label in self.commands else self.classes_
        predicted = max(candidates, key=lambda name: outcome[self.classes_.index(name)])
        trial = replace(trial, probabilities=outcome, predicted=predicted)
        if not is_wanted:
            return trial
        if self._model.learn(window, -1 if trial.label is None else self.classes_.index(trial.label)):
            return replace(trial, learned=True, spectra=self._windows.spectra_at(end))
        what = ", ".join(f"{name} {state}" for name, state in troubles.items()) or "an unusual amplitude"
        return replace(trial, problem=f"its window has {what}")

    def _report(self, trial: ScoredTrial) -> None:
        if trial.problem:
            outcome = "left out of the calibration" if self._learns or trial.label is not None else "not scored"
            cue = "The cue" if trial.label is None else f"The cue {trial.label}"
            logger.warning("%s at %.2f s is %s: %s.", cue, trial.time, outcome, trial.problem)
        self._scored.append(trial)

    def _needed_rule(self) -> CommandRule:
        if not self._rule:
            raise InputError("This decoder knows no rest. Make it with `rest=` or `rest_seconds=`.")
        return self._rule


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be {allowed}, not {value:g}.")
