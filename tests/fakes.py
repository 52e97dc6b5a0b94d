"""A clock, an amplifier and a marker stream that let the stream pipeline run at the speed of the processor."""

import heapq
import itertools
import threading
from dataclasses import replace

import numpy as np

from bci_mtml.online import listening as parts
from bci_mtml.online.source import Chunk, SignalInfo, SourceAbsent, SourceEnded
from bci_mtml.online.start_model import StoredModel
from bci_mtml.utils.background import wait_for_background

START = 1000.0


class FakeClock:
    """Each sleep is one `tick`. Background work takes no time, unless it waits at `hold`."""

    def __init__(self, tick=0.125):
        self.time, self.tick = START, tick
        self._agenda, self._order = [], itertools.count()
        self._is_holding, self._released = threading.Event(), threading.Event()

    def now(self):
        return self.time

    def sleep(self, _=0):
        while not wait_for_background(0.002) and not self._is_holding.is_set():
            pass
        self.time += self.tick
        assert self.time < START + 600, "the pipeline never finished"
        while self._agenda and self._agenda[0][0] <= self.time:
            heapq.heappop(self._agenda)[2]()

    def at(self, seconds, action):
        """Call `action` when so many seconds have passed since the start."""
        heapq.heappush(self._agenda, (START + seconds, next(self._order), action))

    def hold(self):
        """For a background thread: let the time pass until `release`."""
        if not self._released.is_set():
            self._is_holding.set()
            assert self._released.wait(60)

    def release(self):
        self._released.set()
        self._is_holding.clear()


class FakeAmplifier:
    """It plays (channels, samples), or a function of their number, at the clock's pace from its first `open`.

    While it `is_present`, that is. `offset` is how far its stamps are ahead of the clock.
    """

    title = "The stream 'amp'"

    def __init__(self, clock, samples, ch_names, sfreq=128, markers=(), **info):
        self.clock, self.samples, self.markers = clock, samples, list(markers)
        self.info = SignalInfo(**{"sfreq": sfreq, "n_channels": len(ch_names), "ch_names": tuple(ch_names)} | info)
        self.is_present, self.is_silent, self.is_open, self.offset = True, False, False, 0
        self.started, self.sent, self._was_away = None, 0, False

    def change(self, samples=None, **info):
        """Go away, and come back as another amplifier."""
        self.samples = self.samples if samples is None else samples
        self.info, self.is_open = replace(self.info, **info), False

    def open(self):
        if not self.is_present:
            raise SourceAbsent(f"{self.title} is not there.")
        self.is_open = True
        return self.info

    def read(self):
        if not (self.is_present and self.is_open):
            self._was_away = True
            raise SourceAbsent(f"{self.title} is lost.")
        self.started = self.started or self.clock.now()
        due = round((self.clock.now() - self.started) * self.info.sfreq)
        first = due if self._was_away or self.is_silent else self.sent
        self.sent, self._was_away = due, False
        if not callable(self.samples) and first >= self.samples.shape[1]:
            raise SourceEnded(f"{self.title} has ended.")
        if first == due:
            return None
        samples = self.samples(due - first) if callable(self.samples) else self.samples[:, first:due]
        times = self.started + self.offset + (first + np.arange(samples.shape[1])) / self.info.sfreq
        return Chunk(samples=samples, times=times)

    def close(self):
        self.is_open = False


class FakeMarkers:
    """The amplifier's `markers`, as (seconds of its signal, text). It is there only if there are any."""

    title = "The stream 'amp-markers'"

    def __init__(self, amplifier):
        self._amplifier = amplifier

    def open(self):
        if not self._amplifier.markers:
            raise SourceAbsent(f"{self.title} is not there.")
        return SignalInfo(sfreq=0, n_channels=1, ch_names=None, kind="Markers", is_text=True)

    def read(self):
        amplifier = self._amplifier
        if not amplifier.markers or amplifier.markers[0][0] * amplifier.info.sfreq >= amplifier.sent:
            return None
        onset, text = amplifier.markers.pop(0)
        return Chunk(samples=np.array([[text]]), times=np.array([amplifier.started + onset]))

    def close(self): ...


class Lab:
    """In place of LSL and the system's clock, for the commands and `listen`. Its one stream is called amp."""

    def __init__(self, monkeypatch):
        self.clock, self.amplifier = FakeClock(), None
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(parts, "default_clock", lambda: self.clock)
        monkeypatch.setattr(parts, "has_lsl", lambda: False)
        monkeypatch.setattr(parts, "streams_in_sight", lambda: [{"id": "amp", "name": "amp", "about": ""}])
        monkeypatch.setattr(parts, "lsl_source", self._source)

    def plug(self, samples, ch_names, **settings):
        """Start a day: the clock is set back."""
        self.clock.time = START
        self.amplifier = FakeAmplifier(self.clock, samples, ch_names, **settings)
        return self.amplifier

    def play(self, raw, seconds, **settings):
        """The start of an MNE recording, in volts, with its annotations as markers."""
        sfreq, marks = raw.info["sfreq"], raw.annotations
        markers = zip(marks.onset, marks.description, strict=True)
        return self.plug(
            raw.get_data(stop=round(seconds * sfreq)), raw.ch_names, sfreq=sfreq, markers=markers, **settings
        )

    def fit_until(self, seconds):
        """A stored model is ready only then, as if it were a cohort that has to be fitted."""
        self._monkeypatch.setattr(
            StoredModel, "fit", lambda start, names, _: (names and self.clock.hold()) or start.stored
        )
        self.clock.at(seconds, self.clock.release)

    def _source(self, name, is_markers=False):
        return FakeMarkers(self.amplifier) if is_markers else self.amplifier
