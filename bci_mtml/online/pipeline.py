"""The one way of a sample, under `stream`, `live` and `listen`.

Source → SignalReader → OnlineDecoder → commands to the sinks; signal, decisions and trials to the observers
MarkerCues ─────────────┘
"""

import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from enum import Enum
from itertools import pairwise
from typing import Any

import numpy as np

from bci_mtml.datasets.channels import electrodes, is_eeg, match_channels
from bci_mtml.datasets.electrodes import coverage_warning
from bci_mtml.online.decision import CommandEvent, Decision
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.defaults import MAX_GAP, MAX_LAG, POLL_SECONDS, TIMEOUT
from bci_mtml.online.reader import UNIT_SECONDS, MarkerCues, Naming, SignalReader
from bci_mtml.online.source import Clock, Cue, Observer, Signal, SignalInfo, Source
from bci_mtml.online.start_model import Placing, StartModel, StoredModel, check_rate, rest_class
from bci_mtml.online.targets import BackgroundSink, open_target
from bci_mtml.utils.background import in_background
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.5  # this loop sends them, and no timer, so that they stop if it hangs
_LONGEST_SLEEP = 0.1
_BACKLOG_SECONDS = 600  # of signal that waits for a model; what is older is only recorded


class State(Enum):
    SEARCHING = "no source has been accepted yet"
    FITTING = "the signal is recorded, and waits for the model or for the source of its cues"
    DECODING = "each step gives a decision"
    LOST = "the source is away or silent, and is sought again"
    CLOSED = "the running command has been ended, and the source let go"


class Pipeline:
    """Give it a source with `use`, and call `poll` and `sleep` in turn while it is `running`.

    A cohort is fitted for `rest` and the `commands`, which are chosen from those that are `wanted`. It `is_finished`
    after `duration` seconds of signal, `give_up` seconds of silence, or the end of a file. `events` keeps the newest
    starts and ends of commands, for a caller who wants them.
    """

    def __init__(
        self,
        start: StartModel,
        wanted: Sequence[str],
        clock: Clock,
        *,
        rest: object = None,
        montage: str | None = None,
        scale: float | None = None,
        timeout: float = TIMEOUT,
        max_lag: float = MAX_LAG,
        duration: float | None = None,
        give_up: float | None = None,
        **decoder_options: Any,
    ) -> None:
        if start.stored:  # so that a wrong option is refused before the search
            OnlineDecoder(start.stored, rest=rest, **decoder_options)
        self.start = start
        self.rest = rest_class(rest, decoder_options.get("rest_seconds"), start.classes)
        self.commands = start.chosen(wanted, self.rest)
        self.clock = clock
        self.placed = Placing(montage)
        self.decoder_options: dict[str, Any] = decoder_options | {"montage": self.placed.montage, "rest": self.rest}
        self.max_gap: float = decoder_options.get("max_gap", MAX_GAP)
        self.timeout = timeout
        self.cues: MarkerCues | None = None
        self.state = State.SEARCHING
        self.reader: SignalReader | None = None
        self.decoder: OnlineDecoder | None = None
        self.decision: Decision | None = None
        self.simulated = False
        self.events: deque[CommandEvent] = deque(maxlen=1000)
        self._observers: list[Observer] = []
        self._sinks: list[BackgroundSink] = []
        self._scale = scale
        self._max_lag = max_lag
        self._duration = duration or math.inf
        self._give_up = give_up or math.inf
        self._fitting: Future[OnlineDecoder] | None = None
        self._backlog: deque[Signal] = deque()
        self._new_cues: list[Cue] = []
        self._unscored: dict[float, Cue] = {}
        self._heartbeat_at = self._lost_at = -math.inf

    @contextmanager
    def running(self, observers: Sequence[Observer | None], targets: Sequence[str]) -> Iterator[None]:
        """Whatever ends the block, the command is ended and its end delivered before anything is saved."""
        with ExitStack() as stack:
            self._observers = [stack.enter_context(closing(observer)) for observer in observers if observer]
            self._sinks = [stack.enter_context(closing(open_target(target, self.offered))) for target in targets]
            stack.callback(self.close)
            yield

    def use(self, source: Source | None, naming: Naming | None = None) -> None:
        """Start afresh on this source, or on none. What was learned is kept."""
        self.close()
        self.keep_learned()
        self.reader = self.decoder = self.decision = self._fitting = None
        if source:
            self.reader = SignalReader(source, self.clock, self._check, naming, self._scale, self.max_gap)
        self._backlog.clear()
        self._new_cues.clear()
        self.state = State.SEARCHING

    def keep_learned(self) -> None:
        """Let later decoders start from the person's model."""
        if self.decoder and self.decoder.n_learned:
            with suppress(InputError):  # a first day's first trial makes no model
                self.start = StoredModel(self.decoder.personal_model(), continues=True)

    def sit_still(self, seconds: float) -> None:
        """As the decoder's. One that knows no rest is replaced by one that learns it in this way."""
        if self.decoder and self.decoder.rest:
            self.end_command()
            self.decoder.sit_still(seconds)
        elif self.decoder and seconds:
            self.decoder_options["rest_seconds"] = seconds
            self.keep_learned()
            self.refit(self.commands)

    def refit(self, commands: Sequence[str]) -> None:
        """Make a new decoder, in the background. If that fails, `poll` raises the error, and the old one goes on."""
        assert self.reader and (info := self.reader.info)
        options: dict[str, Any] = self.decoder_options | {"ch_names": info.ch_names, "sfreq": info.sfreq}
        classes = [*commands, *filter(None, [self.rest])]
        is_same = not self.start.stored and tuple(commands) == self.commands
        fitted = self.decoder.start if self.decoder and is_same else None
        self._fitting = in_background(
            lambda: OnlineDecoder(fitted or self.start.fit(self.placed(info.ch_names or ()), classes), **options)
        )
        self.end_command()
        self.state = State.FITTING

    @property
    def offered(self) -> tuple[str, ...]:
        """All the commands that `start` can have."""
        return tuple(name for name in self.start.classes if name != self.rest)

    @property
    def is_finished(self) -> bool:
        if not self.reader or self.state not in (State.DECODING, State.LOST):
            return False
        return self._has_all_signal(self.reader) or self.reader.silence > self._give_up

    def poll(self) -> None:
        has_cues = self.cues is None or self.cues.connect()
        if reader := self.reader:
            self._receive(reader)
            if self.state is State.SEARCHING and reader.info:
                self.refit(self.commands)
            if self._fitting and self._fitting.done() and has_cues:
                self._adopt(self._fitting, reader)
            if self.decoder and not self._fitting:
                self.state = State.LOST if reader.is_lost else State.DECODING
                self._decode(self.decoder, reader)
        if (now := self.clock.now()) - self._heartbeat_at >= _HEARTBEAT_SECONDS:
            self._heartbeat_at = now
            running = self.decoder and self.decoder.command
            label, confidence = (running.label, running.confidence) if running else (None, None)
            for sink in self._sinks:
                sink.send(CommandEvent(kind="heartbeat", label=label, time=now, confidence=confidence))

    def sleep(self) -> None:
        """Until the next decision's last sample is due. Stamps that run ahead, as in a fast replay, do not tell."""
        idle = 0.0
        if self.reader and self.decoder and (age := self.clock.now() - self.reader.newest) >= 0:
            lacking = (self.decoder.next_end - self.decoder.n_samples) / self.decoder.sfreq
            idle = min(lacking, self._duration - self.reader.seconds, _LONGEST_SLEEP) - age
        self.clock.sleep(max(idle, POLL_SECONDS))

    def end_command(self) -> None:
        if self.decoder:
            self.decoder.end_command(self.clock.now())
            self._send(self.decoder.take_events())

    def close(self) -> None:
        self.end_command()
        was_decoding = self.state in (State.DECODING, State.LOST)
        self.state = State.CLOSED
        if self.reader:
            self.reader.connection.close()
            self._record(self.reader.release())
        if self.decoder and was_decoding:
            self.decoder.settle_cues()
            self._score(self.decoder)
            self.decoder.check_for_cues()

    def _has_all_signal(self, reader: SignalReader) -> bool:
        return reader.has_ended or reader.seconds >= self._duration

    def _check(self, info: SignalInfo, title: str) -> None:
        """Of the first connection and of every later one."""
        names = info.ch_names or ()
        earlier = self.reader and self.reader.info
        check_rate(info.sfreq, self.start.preparation, title)
        if self.decoder and not self._fitting:
            self.decoder.connect(names, info.sfreq, title)
        elif earlier:  # the model is being fitted for those channels
            match_channels(list(filter(is_eeg, earlier.ch_names or ())), names, title)
        else:
            self.start.check(self.placed(names, title), title)
        for observer in self._observers:
            observer.on_connect(info)
        if not earlier and info.names_are_defaults:
            logger.info("%s is taken to be wired to %s. If not, give `stream_channels=`.", title, ", ".join(names))
        warning = None if earlier or self.placed.montage else coverage_warning(electrodes(list(filter(is_eeg, names))))
        if warning:
            logger.warning("%s", warning)

    def _receive(self, reader: SignalReader) -> None:
        signals, markers = reader.read() if reader.seconds < self._duration else (reader.release(), ())
        reader.connection.check_found(self.timeout)
        # Cues first: a recording can place one only in the last half minute of its signal.
        for cue in self.cues.take_cues(markers) if self.cues and reader.info else ():
            self._new_cues.append(cue)
            for observer in self._observers:
                observer.on_cue(cue)
        self._record(signals)

    def _record(self, signals: list[Signal]) -> None:
        for signal in signals:
            for observer in self._observers:
                observer.on_signal(signal)
            self._backlog.append(signal)
            while len(self._backlog) > 1 and signal.times[-1] - self._backlog[0].times[-1] > _BACKLOG_SECONDS:
                self._backlog.popleft()
                self._backlog[0] = self._backlog[0]._replace(after_gap=True)

    def _adopt(self, fitting: Future[OnlineDecoder], reader: SignalReader) -> None:
        self._fitting = None
        earlier, self.decoder = self.decoder, fitting.result()
        if earlier and earlier.rest:  # the person does not sit still a second time
            self.decoder.sit_still(0)
            if earlier.rested_seconds and earlier.commands == self.decoder.commands:
                self.decoder.restore_rest(earlier.rest_state())
        self.decision = None
        self.commands = tuple(name for name in self.start.classes if name in self.decoder.commands)
        self.simulated = bool(reader.info and reader.info.simulated) or self.decoder.start.simulated_
        for observer in self._observers:
            observer.on_start(self.decoder, self.simulated)

    def _decode(self, decoder: OnlineDecoder, reader: SignalReader) -> None:
        while self._new_cues:
            cue = self._new_cues.pop(0)
            self._unscored[cue.time] = cue
            decoder.cue(cue.label if cue.is_supervised and cue.label in decoder.classes_ else None, cue.time)
        decisions = []
        for signal in self._take_backlog():
            if signal.after_gap:
                decoder.connect(signal.ch_names, signal.sfreq)
            is_behind = len(signal.times) > (self._max_lag + UNIT_SECONDS * signal.after_gap) * signal.sfreq
            decisions += decoder.push(signal.samples, signal.times, newest_only=is_behind)
        if self.state is State.LOST:
            decoder.end_command(now := self.clock.now())
            if not self.decision:  # the signal waited for the model, and is too old to act on
                decoder.take_events()
            if not self._has_all_signal(reader) and now - self._lost_at >= decoder.step_samples / decoder.sfreq:
                self._lost_at = now
                even = np.full(len(decoder.classes_), 1 / len(decoder.classes_))
                lost = Decision(end=decoder.n_samples, time=now, label=None, status="lost", probabilities=even)
                decisions.append(lost)
        self._send(decoder.take_events())
        for decision in decisions:
            self.decision = decision
            for observer in self._observers:
                observer.on_decision(decision)
        self._score(decoder)

    def _take_backlog(self) -> Iterator[Signal]:
        """One signal for each stretch without a gap."""
        parts = [self._backlog.popleft() for _ in range(len(self._backlog))]
        starts = [index for index, part in enumerate(parts) if part.after_gap or not index]
        for start, stop in pairwise([*starts, len(parts)]):
            _, _, samples, times, _ = zip(*parts[start:stop], strict=True)
            yield parts[start]._replace(samples=np.hstack(samples), times=np.hstack(times))

    def _score(self, decoder: OnlineDecoder) -> None:
        for trial in decoder.take_trials():
            if cue := self._unscored.pop(trial.time, None):
                choices = cue.choices or decoder.commands
                answer = None
                if trial.probabilities is not None and cue.label in choices:
                    answer = max(choices, key=dict(zip(decoder.classes_, trial.probabilities, strict=True)).__getitem__)
                for observer in self._observers:
                    observer.on_trial(cue, trial, answer)

    def _send(self, events: list[CommandEvent]) -> None:
        self.events.extend(events)
        for event in events:
            for sink in self._sinks:
                sink.send(event)
