"""Feeding an `OnlineDecoder` from an EEG stream and a marker stream."""

import logging
import time
from collections.abc import Mapping, Sequence

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.datasets.events import cue_classes
from bci_mtml.online.decision import Decision, Fault
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.defaults import MAX_LAG
from bci_mtml.online.inlets import Connection, Inlet
from bci_mtml.online.lsl import load_lsl

logger = logging.getLogger(__name__)

_LOST_SECONDS = 1.0  # of silence; amplifiers send at least a few chunks a second
_RECONNECT_SECONDS = 5.0  # a pulled cable closes no connection
_MOST_NOTED_MARKERS = 20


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
    """Markers, as text or numbers. Those that name a class, or that `events` maps to one, are cues."""

    def __init__(self, name: str, classes: Sequence[str], events: Mapping[str, str] | None) -> None:
        if unknown := sorted(set((events or {}).values()) - set(classes)):
            raise InputError(f"--events names the class {', '.join(unknown)}, and the model has {', '.join(classes)}.")
        super().__init__(name)
        self._classes, self._events = classes, events
        self._noted: set[str] = set()
        self._is_sampled, self._previous = False, ""

    def poll(self) -> list[tuple[str, float]]:
        """The class and the time of each new cue."""
        self._reconnect()
        was_open, (samples, times), cues = bool(self.inlet.connection), self.inlet.pull(), []
        if was_open and not self.inlet.connection:
            logger.warning("The marker stream %r is lost; looking for it.", self.inlet.name)
        for values, stamp in zip(samples.T, times, strict=True):
            marker = str(values[0]).removesuffix(".0")
            # A trigger channel holds its code for many samples.
            held, self._previous = self._is_sampled and marker == self._previous, marker
            if not held and np.isfinite(stamp) and (label := self._class_of(marker)):
                cues.append((label, float(stamp)))
        return cues

    def _class_of(self, marker: str) -> str | None:
        label = cue_classes([marker], self._events).get(marker)
        if label in self._classes:
            return label
        if self._events is None and marker in self._classes:
            return marker
        if marker not in self._noted and len(self._noted) < _MOST_NOTED_MARKERS:
            self._noted.add(marker)
            logger.info("Ignoring the marker %r: no class has it (see --events).", marker)
        return None

    def _accept(self, connection: Connection) -> None:
        self._is_sampled = connection.sfreq > 0 and not connection.is_text
        if self._is_sampled and connection.n_channels > 1:
            raise InputError(
                f"The stream {self.inlet.name!r} is a signal of {connection.n_channels} channels. "
                "Give --markers a stream of markers."
            )
