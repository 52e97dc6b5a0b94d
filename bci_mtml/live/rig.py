"""From the amplifier to the folder, the decoder and the outlets. It runs whether or not a page is open."""

import json
import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bci_mtml.core.errors import InputError
from bci_mtml.estimators.multitask import MultitaskDecoder
from bci_mtml.live.background import in_background
from bci_mtml.live.day import MODEL, Day
from bci_mtml.live.models import Models
from bci_mtml.online.decision import Decision
from bci_mtml.online.defaults import MAX_GAP
from bci_mtml.online.feed import OpenSource, RecordingDecoder
from bci_mtml.online.inlets import Connection, Inlet
from bci_mtml.online.journal import Journal
from bci_mtml.online.lsl import load_lsl, markers_name
from bci_mtml.online.outlets import DecisionOutlets, json_line
from bci_mtml.online.saving import ModelSaver
from bci_mtml.online.sources.lsl import CueSource

logger = logging.getLogger(__name__)

_CUES_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Options:
    """`source` and `decoder` are keywords for `SignalSource` and `OnlineDecoder`. `name` is that of the outlets."""

    folder: Path
    is_kept: bool = True
    name: str = "bci-mtml"
    timeout: float = 15.0
    markers: str | None = None
    events: dict[str, str] | None = None
    source: dict[str, Any] = field(default_factory=dict)
    decoder: dict[str, Any] = field(default_factory=dict)


class Rig:
    """It finds the stream, opens the folder, has the model made, and then decodes.

    While a model is being made, the signal waits in the inlet.
    """

    def __init__(self, source: str, models: Models, options: Options) -> None:
        self._models, self._options, self._began = models, options, time.monotonic()
        self.inlet, self.journal = Inlet(source), Journal()
        cued = [*models.offered, *filter(None, [models.rest])]
        self._cues = CueSource(options.markers or markers_name(source), cued, options.events)
        self.markers: str | None = None  # the name of a stream of cues, once it has been found
        self.day: Day | None = None
        self.decoder: RecordingDecoder | None = None
        self.decision: Decision | None = None
        self.classes: tuple[str, ...] = ()
        self.simulated = False
        self._model: MultitaskDecoder
        self._making: Future[MultitaskDecoder] | None = None

    @property
    def is_preparing(self) -> bool:
        return self._making is not None

    @property
    def is_lost(self) -> bool:
        return self.decision is not None and self.decision.status == "lost"

    @property
    def signal_time(self) -> float:
        return self.decision.time if self.decision and not self.is_lost else -math.inf

    @property
    def can_change_classes(self) -> bool:
        return not self._models.is_fixed and not (self.decoder and self.decoder.n_learned)

    @property
    def is_stranger(self) -> bool:
        """Whether the decoder has nothing of the person but a running centre."""
        return self.decoder is not None and not self.decoder.n_learned and self._model.subject_ is None

    def prepare(self, classes: Sequence[str]) -> None:
        """Have a model made for these classes, and then start decoding afresh."""
        if self.decoder and (tuple(classes) == self.classes or self._models.is_fixed):
            self._making = in_background(lambda: self._model)
            return
        connection = self.inlet.connection
        names = self._options.source.get("ch_names") or (connection and connection.ch_names) or ()
        self._making = in_background(lambda: self._models.make(names, classes))

    def poll_cues(self) -> list[tuple[str, float]]:
        """Those of the marker stream. They wait with the signal."""
        if not self.markers and self._cues.connect():
            self.markers = self._cues.inlet.name
        return self._cues.poll() if self.markers and self.decoder and not self._making else []

    def connect(self) -> None:
        """Go on with what has to come before decoding."""
        if self.day is None:
            if connection := self.inlet.connect():
                self._open(connection)
            elif self.inlet.is_absent and time.monotonic() - self._began > self._options.timeout:
                raise self.inlet.not_found(self._options.timeout, "--source")
        elif self._making and self._making.done() and self.inlet.connection:
            making, self._making = self._making, None
            self._adopt(making.result(), self.inlet.connection, self.day)

    def poll(self) -> list[Decision]:
        if self._making or not (self.decoder and self.day):
            return []
        for decision in (decisions := self._source.poll()):
            self._outlets.publish(decision)
            self.journal.note(decision if self.decision else replace(decision, skipped=0))  # the model took its time
            self.day.decisions.write(json_line(decision, self.decoder.classes_, self.simulated))
            self.decision = decision
        self._saver.update()
        return decisions

    def publish(self, marker: str, time: float) -> None:
        self._marker_outlet.push_sample([marker], time)

    def close(self) -> None:
        with ExitStack() as stack:
            if self.day:
                stack.callback(self.day.close)
            if self.decoder:
                stack.callback(self.decoder.flush)
                logger.info("%s", self.journal.summary())
                self._saver.close()

    def _open(self, connection: Connection) -> None:
        if connection.is_text or not (self._options.source.get("ch_names") or connection.ch_names):
            raise InputError(
                f"The stream {self.inlet.name!r} is not EEG with channel names. "
                "Choose another, or name its channels with --stream-channels."
            )
        self.simulated, name = connection.simulated, f"{self._options.name}-cues"
        self.day = Day(self._options.folder, connection.simulated, self._options.decoder.get("max_gap", MAX_GAP))
        info = load_lsl().StreamInfo(name, "Markers", 1, 0.0, "string", name)
        info.desc.append_child_value("format", str(_CUES_FORMAT))
        info.desc.append_child_value("simulated", json.dumps(connection.simulated))
        self._marker_outlet = load_lsl().StreamOutlet(info)
        self.prepare(self._models.chosen)

    def _adopt(self, model: MultitaskDecoder, connection: Connection, day: Day) -> None:
        options = self._options
        decoder = RecordingDecoder(model, rest=self._models.rest, **options.decoder)
        if self.decoder:
            self.decoder.flush()
        decoder.recorder = day.recorder
        source = OpenSource(self.inlet, connection, decoder, **options.source)
        lacking = [name for name, state in decoder.channel_states.items() if state == "missing"]
        if lacking and self._models.continues:  # its model would lose these channels for good
            raise InputError(
                f"The stream {self.inlet.name!r} lacks {', '.join(lacking)}, which the earlier days have. "
                f"Use the same cap, or give {options.folder / MODEL} as MODEL with another --out."
            )
        self.classes = tuple(name for name in self._models.offered if name in decoder.classes_)
        self.simulated = connection.simulated or model.simulated_
        self._saver = ModelSaver(decoder, options.folder / MODEL)
        if not self.decoder or self.decoder.classes_ != decoder.classes_:
            self._outlets = DecisionOutlets(options.name, decoder.classes_, self.simulated)
        self._model, self.decoder, self._source, self.decision = model, decoder, source, None
