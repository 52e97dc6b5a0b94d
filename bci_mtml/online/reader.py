"""Keeping a source open, and turning its chunks into cues, or into a signal with names, microvolts and marked gaps."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from bci_mtml.datasets.channels import is_eeg, is_stimulus
from bci_mtml.datasets.events import Marker, MarkerReader, cue_classes, find_event, resumptions
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT, is_in_volts
from bci_mtml.online.source import Chunk, Clock, Cue, Observer, Signal, SignalInfo, Source, SourceAbsent, SourceEnded
from bci_mtml.utils.background import in_background
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0  # from the start of one try to that of the next
_LOST_SECONDS = 1.0  # of silence; amplifiers send at least a few chunks a second
_REOPEN_SECONDS = 5.0  # a pulled cable closes no connection
UNIT_SECONDS = 1.0  # of signal, to tell volts from microvolts
_MOST_NOTED_MARKERS = 20
_MOST_TRIGGER_CHANNELS = 8

Naming = Callable[[SignalInfo], Sequence[str] | None]  # names that override a source's own


@dataclass
class Connection:
    """No call waits. Every time that the source opens, `accept` gets its description, and may raise `InputError`.

    A source that is refused is an error at first. Once it has been open, it is only a warning, and is tried again.
    """

    source: Source
    clock: Clock
    accept: Callable[[SignalInfo], None]
    is_quiet: bool = False  # about a source that has never been there
    is_open: bool = False
    problem: InputError | None = None  # why it is not open, once a try has failed
    opened_at: float | None = None  # when it was last accepted
    _attempt: Future[SignalInfo] | None = None
    _tried_at: float = -math.inf

    def __post_init__(self) -> None:
        self._created_at = self.clock.now()

    def connect(self) -> None:
        if self._attempt and self._attempt.done():
            attempt, self._attempt = self._attempt, None
            try:
                self.accept(attempt.result())
            except InputError as error:
                if self.opened_at is None and not isinstance(error, SourceAbsent):
                    raise
                self.drop(error)
                return
            if self.problem and not self.is_quiet:
                logger.info("%s is %s.", self.source.title, "there" if self.opened_at is None else "back")
            self.is_open = True
            self.problem = None
            self.opened_at = self.clock.now()
            self.is_quiet = False
        elif not (self.is_open or self._attempt) and self.clock.now() - self._tried_at >= _RETRY_SECONDS:
            self._tried_at = self.clock.now()
            self._attempt = in_background(self._reopen)

    def check_found(self, timeout: float) -> None:
        """Give up on a source that has never been there, between two tries."""
        is_overdue = self.clock.now() - self._created_at > timeout
        if self.problem and self.opened_at is None and not self._attempt and is_overdue:
            raise InputError(f"{self.problem} It was sought for {timeout:g} s; `timeout=` allows more.")

    def read(self) -> Chunk | None:
        try:
            return self.source.read() if self.is_open else None
        except SourceAbsent as error:
            self.drop(error)
            return None

    def drop(self, problem: InputError) -> None:
        if str(problem) != str(self.problem) and not self.is_quiet:
            logger.warning("%s%s", problem, "" if isinstance(problem, SourceEnded) else " Still looking.")
        self.is_open = False
        self.problem = problem

    def close(self) -> None:
        self.is_open = False
        if self._attempt:
            self._attempt.add_done_callback(lambda _: self.source.close())
        else:
            self.source.close()

    def _reopen(self) -> SignalInfo:
        self.source.close()
        return self.source.open()


class SignalReader:
    """`naming` and `scale` override what the source says. `check` may refuse a connection with `InputError`."""

    info: SignalInfo | None = None  # of the last connection that was accepted, with the names in use
    seconds = 0.0  # how much signal has come
    newest = -math.inf  # the time stamp of its last sample

    def __init__(
        self, source: Source, clock: Clock, check: Callable, naming: Naming | None, scale: float | None, max_gap: float
    ) -> None:
        self.connection = Connection(source, clock, self._accept)
        self._now = clock.now
        self._check = check
        self._naming = naming
        self._scale = scale
        self._max_gap = max_gap
        self._heard_at = clock.now()
        self._held: list[Signal] = []  # until their unit is known
        self._unit: float | None = None
        self._last_sample: Array | None = None

    @property
    def silence(self) -> float:
        """Seconds since the last sample, or since the first connection."""
        return self._now() - self._heard_at

    @property
    def has_ended(self) -> bool:
        return isinstance(self.connection.problem, SourceEnded)

    @property
    def is_lost(self) -> bool:
        return not self.connection.is_open or self.silence > (_LOST_SECONDS if self.seconds else _REOPEN_SECONDS)

    def read(self) -> tuple[list[Signal], Sequence[Marker]]:
        connection = self.connection
        connection.connect()
        if not (self.info and (chunk := connection.read())):
            open_for = self._now() - (connection.opened_at or 0)
            if connection.is_open and min(self.silence, open_for) > _REOPEN_SECONDS:
                connection.drop(SourceAbsent(f"{connection.source.title} sends nothing. Check its power and range."))
            return self.release() if self.is_lost else [], ()
        names, sfreq, count = self.info.ch_names or (), self.info.sfreq, len(chunk.times)
        samples = np.multiply(chunk.samples, self._scale or self.info.scale, dtype=float)
        after_gap = np.zeros(count, bool) if chunk.n_lost is None else chunk.n_lost > self._max_gap * sfreq
        if self._last_sample is None:
            after_gap[0] = True
            self._last_sample = chunk.samples[:, 0]
        for name, row in zip(names, np.c_[self._last_sample, chunk.samples], strict=True):
            after_gap |= resumptions(name, row)
        for start, stop in pairwise([0, *after_gap[1:].nonzero()[0] + 1, count]):
            self._held.append(Signal(names, sfreq, samples[:, start:stop], chunk.times[start:stop], after_gap[start]))
        self._last_sample = chunk.samples[:, -1].copy()
        self._heard_at = self._now()
        self.seconds += count / sfreq
        self.newest = float(chunk.times[-1])
        is_enough = self._unit or sum(len(part.times) for part in self._held) >= UNIT_SECONDS * sfreq
        return self.release() if is_enough else [], chunk.markers

    def release(self) -> list[Signal]:
        held, self._held = self._held, []
        if held and not self._unit:
            electrodes = np.hstack([part.samples for part in held])[list(map(is_eeg, held[0].ch_names))]
            electrodes = np.nan_to_num(electrodes[None]).clip(-1e15, 1e15)
            if np.ptp(electrodes, axis=2).any():
                self._unit = MICROVOLTS_PER_VOLT if is_in_volts(electrodes) else 1
        return [part._replace(samples=part.samples * (self._unit or 1)) for part in held]

    def _accept(self, info: SignalInfo) -> None:
        title = self.connection.source.title
        if info.is_text:
            raise InputError(f"{title} carries text, not EEG. Give it as `markers=`, and the EEG as `source=`.")
        if self.info and info.simulated != self.info.simulated:
            raise InputError(f"{title} is now {'simulated' if info.simulated else 'real'}, and was not at first.")
        given = self._naming(info) if self._naming else None
        if len(names := tuple(given or info.ch_names or ())) != info.n_channels:
            raise InputError(
                f"{title} has {info.n_channels} channels, and there are {len(names)} names for them. "
                "Name them all, in its order, with `stream_channels=`."
            )
        info = replace(info, ch_names=names, names_are_defaults=info.names_are_defaults and not given)
        self._check(info, title)
        self._heard_at = self._heard_at if self.info else self._now()
        self.info = info
        self._unit = self._last_sample = None


class MarkerCues(Observer):
    """Says when trials start: at the markers that name a class, or that `events` maps to one. No call waits.

    They come with the signal, or from a stream that `follow` is given. Of its channels, any may carry the marker, and
    `channel:value` names one of them. Where the channels are named after the events, as in mne-lsl's annotations, the
    marker is the name of the one that is not 0.
    """

    def __init__(self, classes: Sequence[str], events: Mapping[str, str] | None, is_supervised: bool = True) -> None:
        self._classes = {group_name(name): name for name in classes}
        if unknown := sorted(set(map(group_name, (events or {}).values())) - set(self._classes)):
            raise InputError(f"`events=` names the class {', '.join(unknown)}, and the model has {', '.join(classes)}.")
        self.connection: Connection | None = None
        self._events = events
        self._is_supervised = is_supervised
        self._noted: dict[int, set[str]] = {}

    def follow(self, stream: Source | None, clock: Clock, timeout: float = math.inf, is_quiet: bool = True) -> None:
        """With a `timeout` the stream is needed: decoding waits for it, and it is an error if it does not come."""
        self.close()
        self.connection = Connection(stream, clock, self._accept, is_quiet) if stream else None
        self._timeout = timeout

    @property
    def is_found(self) -> bool:
        return self.connection is not None and self.connection.opened_at is not None

    def connect(self) -> bool:
        """Go on connecting, and say whether decoding may begin."""
        if not (connection := self.connection):
            return True
        connection.connect()
        return self.is_found or (bool(connection.problem) and self._timeout == math.inf)

    def take_cues(self, markers: Sequence[Marker]) -> list[Cue]:
        """The new cues, once there is a signal. `markers` are those that came with it since the last call."""
        if self.connection:
            self.connection.check_found(self._timeout)
            if chunk := self.connection.read():
                markers = [*markers, *self._reader.read(chunk.samples[self._rows], chunk.times)]
        cues = []
        for time, group in groupby(markers, lambda marker: marker.time):
            together = list(group)
            labels = {label for marker in together if (label := self._class_of(marker.channel, marker.text))}
            if len(labels) > 1:
                found = " and ".join(f"{marker.channel}:{marker.text}" for marker in together)
                remedy = "Give `events=` as CHANNEL:VALUE=CLASS."
                self._note(logging.WARNING, f"Ignoring {found}, cues of different classes at once. {remedy}")
            elif labels:
                cues.append(Cue(labels.pop(), time, is_supervised=self._is_supervised))
            else:
                for marker in together:
                    self._note(logging.INFO, f"Ignoring the marker {marker.text!r}: no class has it (see `events=`).")
        return cues

    def close(self) -> None:
        if self.connection:
            self.connection.close()

    def _class_of(self, channel: str, marker: str) -> str | None:
        names = [f"{channel}:{marker}", marker]
        if self._events is None and (named := [name for name in self._classes if find_event(name, [marker])]):
            return self._classes[marker if marker in named else named[0]]
        found = cue_classes(names, self._events)
        return next((label for name in names if (label := self._classes.get(group_name(found.get(name, ""))))), None)

    def _note(self, level: int, message: str) -> None:
        if message not in (noted := self._noted.setdefault(level, set())) and len(noted) < _MOST_NOTED_MARKERS:
            noted.add(message)
            logger.log(level, "%s", message)

    def _accept(self, info: SignalInfo) -> None:
        names = info.ch_names if len(info.ch_names or ()) == info.n_channels else None
        channels = dict(enumerate(names or map(str, range(1, info.n_channels + 1))))
        is_sampled = info.sfreq > 0 and not info.is_text
        triggers = {index: name for index, name in channels.items() if is_sampled and is_stimulus(name)}
        is_signal = info.kind.upper() == "EEG" or len(channels) > _MOST_TRIGGER_CHANNELS
        if is_sampled and is_signal and len(channels) > 1 and not triggers:
            raise InputError(f"The markers' stream is a signal of {len(channels)} channels. Give `markers=` another.")
        channels = triggers or channels
        names_cues = any(self._class_of("", name) for name in names or () if not name.isdigit())
        self._rows = list(channels)
        self._reader = MarkerReader(
            list(channels.values()),
            info.sfreq,
            lambda channel, text: bool(self._class_of(channel, text)),
            "The markers' stream",
            is_one_hot=bool(names) and not info.is_text and (info.kind == "annotations" or names_cues),
        )


def markers_name(stream: str) -> str:
    """The name under which a stream's markers are played, and looked for by default."""
    return f"{stream}-markers"
