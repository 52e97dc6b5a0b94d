"""What the page is told, and what its messages do. All state is here, so a page may come and go."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from bci_mtml.core.errors import InputError
from bci_mtml.live import views
from bci_mtml.live.background import in_background
from bci_mtml.live.conductor import Conductor
from bci_mtml.live.models import Models
from bci_mtml.live.person import SimulatedPerson
from bci_mtml.live.rig import Options, Rig
from bci_mtml.live.scalp import scalp_maps
from bci_mtml.live.server import Tab
from bci_mtml.live.spectra import spectra_picture
from bci_mtml.live.streams import signal_streams
from bci_mtml.online.lsl import load_lsl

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


class Session:
    """Call `poll` every few milliseconds. Without a `source`, the page chooses one. `reword` is for messages."""

    def __init__(
        self,
        models: Models,
        options: Options,
        source: str | None,
        person: SimulatedPerson | None,
        reword: Callable[[str], str],
    ) -> None:
        self._models, self._options, self._person, self._reword = models, options, person, reword
        self._is_given = source is not None
        self._rig: Rig | None = None
        self._streams: list[dict[str, Any]] = []
        self._search: Future[list[dict[str, Any]]] | None = None
        self._pictures: tuple[object, Future[dict[str, bytes | None]]] | None = None
        self._summary: tuple[object, dict[str, Any]] | None = None
        self._tab: Tab | None = None
        self._told: dict[str, Any] | None = None
        self._screen, self._problem, self._traced, self._steering = _SCREENS[0], "", 0.0, None
        if source is not None:
            self._choose(source)
        self._notices = _Notices()
        logging.getLogger("bci_mtml").addHandler(self._notices)

    def close(self) -> None:
        logging.getLogger("bci_mtml").removeHandler(self._notices)
        if rig := self._rig:
            rig.close()
            if rig.decoder and self._options.is_kept:
                logger.info("The recording is in %s.", self._options.folder)

    def poll(self) -> None:
        if self._rig:
            self._connect(self._rig)
        else:
            self._look_around()
        if rig := self._rig:
            self._conduct()
            for decision in rig.poll()[-1:]:
                self._send("decision", **views.decision(decision, rig))
            if rig.day and self._screen == "check" and time.monotonic() - self._traced > _TRACE_SECONDS:
                self._traced, traces = time.monotonic(), rig.day.recorder.traces
                if traces and (samples := traces.take()):
                    self._send("traces", rate=traces.rate, samples=samples)
        if self._tab and (state := self._state()) != self._told:
            self._told = state
            self._send("state", **state)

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
            if self._rig:
                self._conductor.halt_own(_AWAY)

    def receive(self, tab: Tab, message: dict[str, Any]) -> None:
        if tab is not self._tab:
            return
        try:
            match message:
                case {"type": "clock", "sent": int(sent) | float(sent)} if abs(sent) < 1e15:
                    tab.send("clock", sent=sent, time=load_lsl().local_clock())
                case {"type": "choose", "source": str(source)} if not self._rig:
                    self._problem = ""
                    self._choose(source)
                case _ if self._rig:
                    self._obey(message, self._conductor)
        except InputError as error:
            self._problem = str(error)

    async def picture(self, name: str) -> bytes | None:
        if not (self._rig and self._rig.decoder and (key := views.maps_key(self._rig, self._conductor))):
            return None
        if not self._pictures or self._pictures[0] != key:
            classes, simulated, trials = self._conductor.classes, self._rig.simulated, list(self._conductor.learned)
            fit, baseline = self._rig.decoder.snapshot(), views.baseline(self._rig, self._conductor)

            def draw() -> dict[str, bytes | None]:
                model = fit()
                patterns, subject = model.patterns(), str(model.subject_)
                return {
                    "maps.png": scalp_maps(patterns, subject, classes, baseline, simulated),
                    "spectra.svg": spectra_picture(trials, patterns, subject, simulated),
                }

            self._pictures = key, in_background(draw)
        return (await asyncio.wrap_future(self._pictures[1]))[name]

    def _obey(self, message: dict[str, Any], conductor: Conductor) -> None:
        match message:
            case {"type": "screen", "screen": screen} if screen in _SCREENS and screen != self._screen:
                self._screen, self._problem, self._steering = screen, "", None
            case {"type": "start"}:
                self._problem = ""
                conductor.start(message)
            case {"type": "drawn", "showing": int(showing), "time": int(stamp) | float(stamp)}:
                conductor.drawn(showing, stamp)
            case {"type": "pause"}:
                conductor.halt("Press Space to go on.")
            case {"type": "hidden"}:
                conductor.halt_own(_AWAY)
            case {"type": "resume"}:
                self._problem = ""
                conductor.resume()
            case {"type": "stop"}:
                self._end_run()
            case {"type": "imagine", "label": label} if label in (None, *conductor.offered):
                self._steering = label
            case {"type": "loosen", "channel": str(channel)} if self._person:
                self._person.loose ^= {channel}

    def _choose(self, source: str) -> None:
        self._rig = Rig(source, self._models, self._options)
        self._conductor = Conductor(self._rig, self._models)

    def _look_around(self) -> None:
        if self._search and self._search.done():
            self._streams, self._search = self._search.result(), None
        if self._tab and not self._search:
            self._search = in_background(signal_streams)

    def _connect(self, rig: Rig) -> None:
        """What was given on the command line fails there. What was chosen on the page may be chosen again."""
        try:
            rig.connect()
        except InputError as error:
            if self._is_given and not rig.decoder:
                raise
            logger.warning("%s", error)
            self._problem = str(error)
            self._conductor.forget_start()
            if not rig.decoder:
                self._rig = None
                rig.close()

    def _conduct(self) -> None:
        conductor = self._conductor
        if not self._tab or self._screen != "cued":
            conductor.halt_own("The run's screen was left.")
        conductor.poll()
        if conductor.run and conductor.run.phase == "done":
            self._end_run()
        if self._person:
            self._person.imagining = self._steering or (conductor.run.label if conductor.run else None)

    def _end_run(self) -> None:
        if self._conductor.run:
            self._conductor.stop()
            self._screen, self._problem = "summary", ""

    def _send(self, kind: str, **content: Any) -> None:
        if self._tab:
            self._tab.send(kind, **content)

    def _state(self) -> dict[str, Any]:
        rig, options = self._rig, self._options
        state = {
            "screen": self._screen,
            "demo": bool(self._person),
            "simulated": bool(self._person or (rig and rig.simulated)),
            "problem": self._reword(self._problem),
            "notice": self._reword(self._notices.text),
            "where": views.where(rig, options),
            "signal": views.signal(rig),
        }
        if not rig:
            return state | {"streams": self._streams}
        conductor, state["classes"] = self._conductor, rig.classes
        if self._screen == "check":
            return state | {"channels": views.channels(rig)}
        if self._screen == "cued":
            return state | {"run": views.run(rig, conductor), "form": views.form(rig, conductor)}
        if self._screen == "free":
            return state | {"rest": views.rest(rig, self._models, options)}
        key = views.maps_key(rig, conductor), conductor.left_out, rig.day and len(rig.day.scores)
        if not self._summary or self._summary[0] != key:
            self._summary = key, views.summary(rig, conductor)
        return state | {"summary": self._summary[1]}
