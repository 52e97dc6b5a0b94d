"""What the page is told, and what its messages do. All state is here, so a page may come and go."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from bci_mtml.core.background import in_background
from bci_mtml.core.errors import InputError
from bci_mtml.live import views
from bci_mtml.live.scalp import Traces, scalp_maps
from bci_mtml.live.scheduler import CueScheduler
from bci_mtml.live.server import Tab
from bci_mtml.live.spectra import spectra_picture
from bci_mtml.online import parts
from bci_mtml.online.pipeline import Pipeline
from bci_mtml.online.sink import Observer
from bci_mtml.online.source import Signal, Source
from bci_mtml.online.sources.markers import markers_name
from bci_mtml.online.sources.simulated import SimulatedSubject

logger = logging.getLogger(__name__)

_SCREENS = ("check", "cued", "free", "summary")
_AWAY = "The page was hidden, closed or reloaded."
_TRACE_SECONDS, _NOTICE_SECONDS = 0.04, 20.0


class _Notices(logging.Handler):
    """The newest line of the terminal, which the page shows too."""

    _text, _until = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self._text, self._until = record.getMessage(), time.monotonic() + _NOTICE_SECONDS

    @property
    def text(self) -> str:
        return self._text if time.monotonic() < self._until else ""


class Page(Observer):
    """Call `poll` every few milliseconds, in place of the pipeline's. Until `use` is called, the page offers streams.

    `subject` is the demo's. `stream_channels` and `markers` are for any source, and `reword` is for messages.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        scheduler: CueScheduler,
        *,
        is_kept: bool,
        subject: SimulatedSubject | None,
        stream_channels: Sequence[str] | None,
        markers: str | None,
        reword: Callable[[str], str],
    ) -> None:
        self.pipeline = pipeline
        self._scheduler = scheduler
        self._is_kept = is_kept
        self._subject = subject
        self._stream_channels = stream_channels
        self._given_markers = self._markers = markers
        self._reword = reword
        self._is_chosen_here = False
        self._streams: list[dict[str, Any]] = []
        self._search: Future[list[dict[str, Any]]] | None = None
        self._pictures: tuple[object, Future[dict[str, bytes | None]]] | None = None
        self._summary: tuple[object, dict[str, Any]] | None = None
        self._traces: Traces | None = None
        self._tab: Tab | None = None
        self._told: dict[str, Any] | None = None
        self._screen, self._problem, self._traced, self._steering = _SCREENS[0], "", 0.0, None
        self._notices = _Notices()
        logging.getLogger("bci_mtml").addHandler(self._notices)

    def use(self, source: Source | None, stream: str | None = None) -> None:
        """`stream` is the source's name, if it is an LSL stream."""
        self._markers = self._given_markers or (stream and markers_name(stream))
        markers = parts.lsl_source(self._markers, is_markers=True) if source and self._markers else None
        self.pipeline.use(source, self._stream_channels)
        self._scheduler.markers.follow(markers, self.pipeline.clock)

    def poll(self) -> None:
        pipeline, shown = self.pipeline, self.pipeline.decision
        if not pipeline.reader:
            self._look_around()
        self._follow_run()
        try:
            pipeline.poll()
        except InputError as error:
            self._recover_from(error)
        if pipeline.decision and pipeline.decision is not shown:
            self._send("decision", **views.decision(pipeline.decision, pipeline))
        if self._traces and self._screen == "check" and (now := pipeline.clock.now()) - self._traced > _TRACE_SECONDS:
            self._traced = now
            if samples := self._traces.take():
                self._send("traces", rate=self._traces.rate, samples=samples)
        if self._tab and (state := self._state()) != self._told:
            self._told = state
            self._send("state", **state)

    def on_signal(self, signal: Signal) -> None:
        if signal.after_gap or not self._traces:
            self._traces = Traces(signal.ch_names, signal.sfreq)
        self._traces.push(signal.samples)

    def close(self) -> None:
        logging.getLogger("bci_mtml").removeHandler(self._notices)

    def attach(self, tab: Tab) -> None:
        """The newest tab is the page: two would each draw the cues."""
        if earlier := self._tab:
            earlier.send("replaced")
            earlier.close()
            self.detach(earlier)
        self._tab, self._told = tab, None

    def detach(self, tab: Tab) -> None:
        if tab is self._tab:
            self._tab = self._steering = None
            self._scheduler.halt_scheduled(_AWAY)

    def receive(self, tab: Tab, message: dict[str, Any]) -> None:
        if tab is not self._tab:
            return
        try:
            match message:
                case {"type": "clock", "sent": int(sent) | float(sent)} if abs(sent) < 1e15:
                    tab.send("clock", sent=sent, time=self.pipeline.clock.now())
                case {"type": "choose", "source": str(stream)} if not self.pipeline.reader:
                    self._problem, self._is_chosen_here = "", True
                    self.use(parts.lsl_source(stream), stream)
                case _:
                    self._obey(message, self._scheduler)
        except InputError as error:
            self._problem = str(error)

    async def picture(self, name: str) -> bytes | None:
        if not (self.pipeline.decoder and (key := views.maps_key(self.pipeline, self._scheduler))):
            return None
        if not self._pictures or self._pictures[0] != key:
            classes, simulated, trials = self._scheduler.classes, self.pipeline.simulated, list(self._scheduler.learned)
            fit, baseline = self.pipeline.decoder.snapshot(), views.baseline(self.pipeline, self._scheduler)

            def draw() -> dict[str, bytes | None]:
                model = fit()
                patterns, subject = model.patterns(), str(model.subject_)
                return {
                    "maps.png": scalp_maps(patterns, subject, classes, baseline, simulated),
                    "spectra.svg": spectra_picture(trials, patterns, subject, simulated),
                }

            self._pictures = key, in_background(draw)
        return (await asyncio.wrap_future(self._pictures[1]))[name]

    def _obey(self, message: dict[str, Any], scheduler: CueScheduler) -> None:
        match message:
            case {"type": "screen", "screen": screen} if screen in _SCREENS and screen != self._screen:
                self._screen, self._problem, self._steering = screen, "", None
            case {"type": "start"}:
                self._problem = ""
                scheduler.start(message)
            case {"type": "drawn", "showing": int(showing), "time": int(stamp) | float(stamp)}:
                scheduler.drawn(showing, stamp)
            case {"type": "pause"}:
                scheduler.halt("Press Space to go on.")
            case {"type": "hidden"}:
                scheduler.halt_scheduled(_AWAY)
            case {"type": "resume"}:
                self._problem = ""
                scheduler.resume()
            case {"type": "stop"}:
                self._end_run()
            case {"type": "imagine", "label": label} if label in (None, *scheduler.offered):
                self._steering = label
            case {"type": "loosen", "channel": str(channel)} if self._subject:
                self._subject.loose ^= {channel}

    def _look_around(self) -> None:
        if self._search and self._search.done():
            self._streams, self._search = self._search.result(), None
        if self._tab and not self._search:
            self._search = in_background(parts.streams_in_sight)

    def _recover_from(self, error: InputError) -> None:
        """What was given on the command line fails there. What was chosen on the page may be chosen again."""
        if not (self._is_chosen_here or self.pipeline.decoder):
            raise error
        logger.warning("%s", error)
        self._problem = str(error)
        self._scheduler.stop()
        if not self.pipeline.decoder:
            self.use(None)

    def _follow_run(self) -> None:
        run = self._scheduler.run
        if not self._tab or self._screen != "cued":
            self._scheduler.halt_scheduled("The run's screen was left.")
        if run and run.phase == "done":
            self._end_run()
        if self._subject:
            self._subject.imagining = self._steering or (run.label if run else None)

    def _end_run(self) -> None:
        if self._scheduler.run:
            self._scheduler.stop()
            self._screen, self._problem = "summary", ""

    def _send(self, kind: str, **content: Any) -> None:
        if self._tab:
            self._tab.send(kind, **content)

    def _state(self) -> dict[str, Any]:
        pipeline, scheduler = self.pipeline, self._scheduler
        state = {
            "screen": self._screen,
            "demo": bool(self._subject),
            "simulated": bool(self._subject) or pipeline.simulated,
            "problem": self._reword(self._problem),
            "notice": self._reword(self._notices.text),
            "where": views.where(scheduler.log.recorder, self._is_kept),
            "signal": views.signal(pipeline),
        }
        if not pipeline.reader:
            return state | {"streams": self._streams}
        state["classes"] = pipeline.commands if pipeline.decoder else ()
        if self._screen == "check":
            return state | {"channels": views.channels(pipeline, self._traces)}
        if self._screen == "cued":
            markers = self._markers if scheduler.markers.is_found else None
            return state | {"run": views.run(pipeline, scheduler.run), "form": views.form(pipeline, scheduler, markers)}
        if self._screen == "free":
            return state | {"rest": views.rest(pipeline)}
        key = views.maps_key(pipeline, scheduler), scheduler.left_out, len(scheduler.log.scores)
        if not self._summary or self._summary[0] != key:
            self._summary = key, views.summary(pipeline, scheduler)
        return state | {"summary": self._summary[1]}
