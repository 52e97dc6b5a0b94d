"""What the page is told, and what its messages do. All state is here, so a page may come and go."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from bci_mtml.datasets.names import counted
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.defaults import LONGEST_REST, REST_SECONDS
from bci_mtml.online.live import views
from bci_mtml.online.live.amplifier import Amplifier
from bci_mtml.online.live.scheduler import CueScheduler
from bci_mtml.online.live.server import Tab
from bci_mtml.online.live.session_log import Target
from bci_mtml.online.live.summary import drawing, summary_of_day
from bci_mtml.online.pipeline import Pipeline
from bci_mtml.online.simulated import SimulatedSubject
from bci_mtml.online.source import Observer, Signal, SignalInfo
from bci_mtml.utils.background import in_background
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

_SCREENS = ("check", "cued", "free", "summary")
_AWAY = "The page was hidden, closed or reloaded."
_TRACE_SECONDS, _NOTICE_SECONDS = 0.04, 20.0


class _Notices(logging.Handler):
    """The newest line of the terminal, which the page shows too."""

    text, until = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.text, self.until = record.getMessage(), time.monotonic() + _NOTICE_SECONDS


@dataclass
class Page(Observer):
    """Call `poll` every few milliseconds, in place of the pipeline's."""

    pipeline: Pipeline
    scheduler: CueScheduler
    amplifier: Amplifier
    is_kept: bool
    subject: SimulatedSubject | None  # the demo's
    reword: Callable[[str], str]
    _tab: Tab | None = None
    _told: dict[str, Any] | None = None
    _screen: str = "check"
    _problem: str = ""
    _resumed: str = ""
    _steering: str | None = None
    _traces: views.Traces | None = None
    _traced: float = 0.0
    _summary: tuple[object, dict[str, Any]] | None = None
    _pictures: tuple[object, Future[dict[str, bytes]]] | None = None

    def __post_init__(self) -> None:
        self._log = log = self.scheduler.log
        if log.is_resumed:
            trials = counted(len(log.scores[log.sitting.day]), "trial")
            self._resumed = f"Going on with day {log.sitting.day}, after {trials}. Your results are kept."
            logger.info("%s", self._resumed)
        self._notices = _Notices()
        logging.getLogger("bci_mtml").addHandler(self._notices)

    def choose(self, choice: dict[str, Any]) -> None:
        """An amplifier as `Amplifier.choose` takes it, or none."""
        self.scheduler.stop()
        self._screen, self._problem = "check", ""
        try:
            self.amplifier.choose(choice)
        except InputError as error:
            self._problem = str(error)

    def poll(self) -> None:
        pipeline, shown, earlier = self.pipeline, self.pipeline.decision, self.pipeline.decoder
        run = self.scheduler.run
        if not self._tab or self._screen != "cued":
            self.scheduler.halt_scheduled("The run's screen was left.")
        if run and run.phase == "done":
            self._end_run()
        if self.subject:
            self.subject.imagining = self._steering or (run.label if run else None)
        try:
            pipeline.poll()
        except InputError as error:
            self.scheduler.stop()
            if pipeline.decoder:  # another one could not be fitted
                logger.warning("%s", error)
            self._problem = str(error) if pipeline.decoder else self.amplifier.recover(error)
        if pipeline.decoder and pipeline.decoder is not earlier and pipeline.decoder.rest_progress is not None:
            pipeline.sit_still(self._rest_seconds)
        if pipeline.decision and pipeline.decision is not shown:
            self._send("decision", **views.decision(pipeline.decision, pipeline))
        if self._traces and self._screen == "check" and (now := pipeline.clock.now()) - self._traced > _TRACE_SECONDS:
            self._traced = now
            if samples := self._traces.take():
                self._send("traces", names=self._traces.names, rate=self._traces.rate, samples=samples)
        if self._tab and (state := self._state()) != self._told:
            self._told = state
            self._send("state", **state)

    def on_connect(self, info: SignalInfo) -> None:
        if not (self.pipeline.reader and self.pipeline.reader.info):  # another amplifier, and not the same one again
            self._traces = None
            self._log.sitting.amplifier = self.amplifier.choice

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        """The signal that waited for the model is no rest: the page had not asked for it yet. `poll` starts anew."""
        if decoder.rest_progress is not None:
            decoder.sit_still(LONGEST_REST)

    def on_signal(self, signal: Signal) -> None:
        if signal.after_gap or not self._traces:
            self._traces = views.Traces(signal.ch_names, signal.sfreq, self._traces)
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
            self.scheduler.halt_scheduled(_AWAY)

    def receive(self, tab: Tab, message: dict[str, Any]) -> None:
        try:
            if tab is self._tab:
                self._obey(message)
        except (InputError, OSError) as error:
            self._problem = str(error)

    async def picture(self, name: str) -> bytes | None:
        if not ((decoder := self.pipeline.decoder) and (summary := self._summarise())["maps"]):
            return None
        if not self._pictures or self._pictures[0] != summary["maps"]:
            draw = drawing(decoder, self.scheduler, summary, self.pipeline.simulated)
            self._pictures = summary["maps"], in_background(draw)
        return (await asyncio.wrap_future(self._pictures[1])).get(name)

    def _obey(self, message: dict[str, Any]) -> None:
        pipeline, scheduler, amplifier = self.pipeline, self.scheduler, self.amplifier
        if message.get("type") in ("start", "resume", "still", "place", "placing", "cancel"):
            self._problem = ""
        match message:
            case {"type": "clock", "sent": int(sent) | float(sent)} if abs(sent) < 1e15:
                self._send("clock", sent=sent, time=pipeline.clock.now())
            case {"type": "choose", "source": str(stream)} if not pipeline.reader:
                self.choose({"source": stream})
            case {"type": "choose", "board": str(board), "options": list(options)} if not pipeline.reader:
                self.choose({"board": board, "options": list(map(str, options))})
            case {"type": "leave"} if not self.subject:
                self.choose({})
            case {"type": "placing" | "cancel" as kind} if amplifier.channels and pipeline.reader:
                scheduler.stop()
                amplifier.is_placing = kind == "placing"
            case {"type": "place", "positions": list(positions)} if amplifier.is_placing:
                amplifier.place(positions)
            case {"type": "screen", "screen": screen} if screen in _SCREENS:
                pipeline.sit_still(0)
                if screen != self._screen:
                    self._screen, self._problem, self._steering = screen, "", None
            case {"type": "skip"}:
                pipeline.sit_still(0)
            case {"type": "still"} if scheduler.is_ready:
                scheduler.stop()
                self._steering = None
                pipeline.sit_still(self._rest_seconds)
            case {"type": "target", "label": label, "hit": bool(hit), "seconds": int(seconds) | float(seconds)}:
                if pipeline.decoder and label in pipeline.commands and 0 <= seconds < 1e6:
                    self._log.add(Target(label, hit, round(seconds, 3)), pipeline.clock.now())
            case {"type": "start"}:
                scheduler.start(message)
            case {"type": "drawn", "showing": int(showing), "time": int(stamp) | float(stamp)}:
                scheduler.drawn(showing, stamp)
            case {"type": "pause"}:
                scheduler.halt("Press Space to go on.")
            case {"type": "hidden"}:
                scheduler.halt_scheduled(_AWAY)
            case {"type": "resume"}:
                scheduler.resume()
            case {"type": "stop"}:
                self._end_run()
            case {"type": "imagine", "label": label} if label in (None, *scheduler.offered):
                self._steering = label
            case {"type": "loosen", "channel": str(channel)} if self.subject:
                self.subject.loose ^= {channel}

    @property
    def _rest_seconds(self) -> float:
        return self.pipeline.decoder_options.get("rest_seconds") or REST_SECONDS

    def _end_run(self) -> None:
        if self.scheduler.run:
            self.scheduler.stop()
            self._screen, self._problem = "summary", ""

    def _send(self, kind: str, **content: Any) -> None:
        if self._tab:
            self._tab.send(kind, **content)

    def _summarise(self) -> dict[str, Any]:
        log, sitting = self._log, self._log.sitting
        counts = sitting.n_pauses, sitting.n_left_out, len(log.scores[sitting.day]), len(log.targets[sitting.day])
        if not self._summary or self._summary[0] != (self.pipeline.decoder, counts):
            self._summary = (self.pipeline.decoder, counts), summary_of_day(self.pipeline, log)
        return self._summary[1]

    def _state(self) -> dict[str, Any]:
        pipeline, amplifier, log = self.pipeline, self.amplifier, self._log
        signal = views.signal(pipeline)
        recording = f"Recording day {log.sitting.day} in {log.recorder.folder}" if log.recorder.n_runs else ""
        resumed = "" if self.scheduler.n_runs or self._screen == "free" else self._resumed
        state = {
            "screen": self._screen,
            "demo": bool(self.subject),
            "simulated": bool(self.subject) or (pipeline.simulated and bool(pipeline.decoder)),
            "problem": self.reword(self._problem),
            "notice": self.reword(self._notices.text) if time.monotonic() < self._notices.until else "",
            "advice": self.reword(signal["advice"]) or resumed,
            "where": recording if self.is_kept else "Nothing is kept: give --out for that.",
            "signal": signal,
            "classes": pipeline.commands if pipeline.decoder else (),
        }
        if amplifier.is_placing:
            return state | {"screen": "positions", "placing": amplifier.placing()}
        if not pipeline.reader:
            return state | {"screen": "amplifiers"} | amplifier.offer()
        if pipeline.decoder and pipeline.decoder.rest_progress is not None:
            return state | {"screen": "still"}
        if self._screen == "check":
            return state | views.check(pipeline, self._traces) | {"can_place": bool(amplifier.channels)}
        if self._screen == "cued":
            return state | views.cued(pipeline, self.scheduler, amplifier.markers)
        if self._screen == "free":
            return state | {"rest": views.rest(pipeline, log) | {"seconds": self._rest_seconds}}
        return state | {"summary": self._summarise()}
