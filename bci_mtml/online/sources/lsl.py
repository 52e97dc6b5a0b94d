"""Feeding an `OnlineDecoder` from an EEG stream and a marker stream."""

import logging
import time
from collections.abc import Mapping, Sequence

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import group_name
from bci_mtml.core.types import Array
from bci_mtml.data.channels import is_stimulus
from bci_mtml.datasets.events import cue_classes, find_event, marker_text
from bci_mtml.online.decision import Decision, Fault
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.defaults import MAX_LAG
from bci_mtml.online.inlets import Connection, Inlet
from bci_mtml.online.lsl import load_lsl

logger = logging.getLogger(__name__)

_LOST_SECONDS = 1.0  # of silence; amplifiers send at least a few chunks a second
_RECONNECT_SECONDS = 5.0  # a pulled cable closes no connection
_MOST_NOTED_MARKERS = 20
_MOST_TRIGGER_CHANNELS = 8


class _Source:
    """An inlet whose faults are errors at the start, and only warnings once decoding has begun."""

    def __init__(self, name: str) -> None:
        self.inlet = Inlet(name)
        self._complaint = ""

    def connect(self) -> bool:
        """Whether the stream is open and fit for use. Raises `InputError` for one that is not fit."""
        if connection := self.inlet.connect():
            try:
                self._accept(connection)
            except InputError:
                self.inlet.disconnect()
                raise
        return self.inlet.connection is not None

    def _reconnect(self) -> None:
        try:
            if self.inlet.connection is None and self.connect():
                logger.info("The stream %r is back.", self.inlet.name)
                self._complaint = ""
        except InputError as error:
            if str(error) != self._complaint:
                logger.warning("%s Still waiting.", error)
            self._complaint = str(error)

    def _accept(self, connection: Connection) -> None:
        raise NotImplementedError


class SignalSource(_Source):
    """`ch_names` and `scale` (microvolts a unit) override what the stream says of itself."""

    def __init__(
        self,
        name: str,
        decoder: OnlineDecoder,
        *,
        ch_names: Sequence[str] | None = None,
        scale: float | None = None,
        max_lag: float = MAX_LAG,
    ) -> None:
        super().__init__(name)
        self.simulated = False
        self._decoder, self._ch_names, self._given_scale, self._max_lag = decoder, ch_names, scale, max_lag
        self._scale, self._heard, self._opened, self._told_lost = 1.0, time.monotonic(), 0.0, 0.0

    @property
    def silence(self) -> float:
        """Seconds since the last sample."""
        return time.monotonic() - self._heard

    def poll(self) -> list[Decision]:
        """Decode what has arrived. While nothing does, abstain at the decoder's usual pace."""
        self._reconnect()
        decoder, (samples, times) = self._decoder, self.inlet.pull()
        if not (timed := np.isfinite(times)).all():
            samples, times = samples[:, timed], times[timed]
            decoder.mark_gap()
        now = time.monotonic()
        if len(times):
            self._heard = now
            behind = len(times) > self._max_lag * decoder.sfreq
            return decoder.push(samples.astype(float) * self._scale, times, newest_only=behind)
        if min(self.silence, now - self._opened) > _RECONNECT_SECONDS:
            self.inlet.disconnect()
        patience = _LOST_SECONDS if decoder.n_samples else _RECONNECT_SECONDS
        lost = self.inlet.connection is None or self.silence > patience
        if not lost or now - self._told_lost < decoder.step_samples / decoder.sfreq:
            return []
        self._told_lost, clock = now, load_lsl().local_clock()
        return [Decision.at_fault(Fault("lost"), decoder.n_samples, clock, len(decoder.classes_))]

    def _accept(self, connection: Connection) -> None:
        where, names = f"The stream {self.inlet.name!r}", self._ch_names or connection.ch_names
        if connection.is_text:
            raise InputError(f"{where} carries text, not EEG. Give it as --markers, and the EEG as --source.")
        if len(names or ()) != connection.n_channels:
            raise InputError(
                f"{where} has {connection.n_channels} channels, and there are {len(names or ())} names for "
                "them. Name them all, in the stream's order, with --stream-channels."
            )
        self._decoder.connect(names or (), connection.sfreq, where)
        self._scale, self.simulated = self._given_scale or connection.scale, connection.simulated
        if not self._opened:
            self._heard = time.monotonic()
        self._opened = time.monotonic()


class CueSource(_Source):
    """Markers, as text or numbers. Those that name a class, or that `events` maps to one, are cues.

    Of several channels, any may carry the marker, and `channel:value` names one of them. Where the channels are
    named after the events, as in mne-lsl's annotations, the marker is the name of the one that is not 0.
    """

    def __init__(self, name: str, classes: Sequence[str], events: Mapping[str, str] | None) -> None:
        self._classes = {group_name(own): own for own in classes}
        if unknown := sorted(set(map(group_name, (events or {}).values())) - set(self._classes)):
            raise InputError(f"--events names the class {', '.join(unknown)}, and the model has {', '.join(classes)}.")
        super().__init__(name)
        self._events = events
        self._noted: dict[int, set[str]] = {}
        self._channels: dict[int, str] = {}
        self._previous: dict[int, str] = {}
        self._is_sampled = self._is_one_hot = False

    def poll(self) -> list[tuple[str, float]]:
        """The class and the time of each new cue."""
        self._reconnect()
        was_open, (samples, times), cues = bool(self.inlet.connection), self.inlet.pull(), []
        if was_open and not self.inlet.connection:
            logger.warning("The marker stream %r is lost; looking for it.", self.inlet.name)
        for values, stamp in zip(samples.T, times, strict=True):
            markers = self._markers(values)
            labels = {label for channel, marker in markers if (label := self._class_of(channel, marker))}
            if len(labels) > 1:
                found = " and ".join(f"{channel}:{marker}" for channel, marker in markers)
                remedy = "Give --events as CHANNEL:VALUE=CLASS."
                self._note(logging.WARNING, f"Ignoring {found}, cues of different classes at once. {remedy}")
            elif labels and np.isfinite(stamp):
                cues.append((labels.pop(), float(stamp)))
            else:
                for _, marker in markers:
                    self._note(logging.INFO, f"Ignoring the marker {marker!r}: no class has it (see --events).")
        return cues

    def _markers(self, values: Array) -> list[tuple[str, str]]:
        """The channel and the text of each marker in one sample."""
        texts = {index: marker_text(values[index]) for index in self._channels}
        # A trigger channel holds its code for many samples.
        previous, self._previous = self._previous, texts if self._is_sampled else {}
        blanks = ("", "0", "nan") if len(texts) > 1 or self._is_one_hot else ("",)
        return [
            (self._channels[index], self._channels[index] if self._is_one_hot else text)
            for index, text in texts.items()
            if text != previous.get(index) and text not in blanks
        ]

    def _class_of(self, channel: str, marker: str) -> str | None:
        names = [f"{channel}:{marker}", marker]
        if self._events is None and (named := [own for own in self._classes if find_event(own, [marker])]):
            return self._classes[marker if marker in named else named[0]]
        found = cue_classes(names, self._events)
        return next((label for name in names if (label := self._classes.get(group_name(found.get(name, ""))))), None)

    def _note(self, level: int, message: str) -> None:
        if message not in (noted := self._noted.setdefault(level, set())) and len(noted) < _MOST_NOTED_MARKERS:
            noted.add(message)
            logger.log(level, "%s", message)

    def _accept(self, connection: Connection) -> None:
        names = connection.ch_names if len(connection.ch_names or ()) == connection.n_channels else None
        channels = dict(enumerate(names or map(str, range(1, connection.n_channels + 1))))
        self._is_sampled, self._previous = connection.sfreq > 0 and not connection.is_text, {}
        triggers = {index: name for index, name in channels.items() if self._is_sampled and is_stimulus(name)}
        is_signal = connection.kind.upper() == "EEG" or len(channels) > _MOST_TRIGGER_CHANNELS
        if self._is_sampled and is_signal and len(channels) > 1 and not triggers:
            raise InputError(
                f"The stream {self.inlet.name!r} is a signal of {connection.n_channels} channels. "
                "Give --markers a stream of markers."
            )
        self._channels = triggers or channels
        names_cues = any(self._class_of("", name) for name in names or () if not name.isdigit())
        self._is_one_hot = bool(names) and not connection.is_text and (connection.kind == "annotations" or names_cues)
