"""Publishing LSL streams: decisions and cues, or a recording with its markers."""

import json
import os
import time
from collections.abc import Sequence

import mne
import numpy as np
from mne_lsl import lsl
from mne_lsl.lsl import StreamInfo, StreamOutlet

from bci_mtml.datasets.events import is_event
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.online.decision import Decision
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.pipeline import Observer
from bci_mtml.online.sources.reader import markers_name

FORMAT_VERSION = 1  # of all three streams

_TICK_SECONDS = 0.02
_JOIN_SECONDS = 1.5  # for a listener to finish connecting, to the markers too
_DRAIN_SECONDS = 0.5  # closing an outlet discards what its listeners have not read


class Outlets(Observer):
    """`name` has a channel for each class's probability, and `name-decisions` the label and the status.

    With `has_cues`, `name-cues` has what `mark` is given.
    """

    def __init__(self, name: str, has_cues: bool = False) -> None:
        self._name = name
        self._has_cues = has_cues
        self._contents: tuple[Sequence[str], bool] | None = None

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        if not self._contents or self._contents[1] != simulated:
            self._words = _outlet(f"{self._name}-decisions", "Markers", ["label", "status"], simulated)
            self._cues = _outlet(f"{self._name}-cues", "Markers", ["cue"], simulated) if self._has_cues else None
        if self._contents != (decoder.classes_, simulated):
            self._numbers = _outlet(self._name, "Probabilities", decoder.classes_, simulated)
        self._contents = decoder.classes_, simulated

    def on_decision(self, decision: Decision) -> None:
        self._numbers.push_sample(decision.probabilities, decision.time)
        self._words.push_sample([decision.label or "", decision.status], decision.time)

    def mark(self, text: str, time: float) -> None:
        if self._cues:
            self._cues.push_sample([text], time)


def _outlet(name: str, kind: str, ch_names: Sequence[str], simulated: bool) -> StreamOutlet:
    info = StreamInfo(name, kind, len(ch_names), 0.0, "string" if kind == "Markers" else "float64", name)
    info.set_channel_names(list(ch_names))
    info.desc.append_child_value("format", str(FORMAT_VERSION))
    info.desc.append_child_value("simulated", json.dumps(simulated))
    return StreamOutlet(info)


class Player:
    """Samples go out in microvolts. Time stamps keep the recording's pace at any speed, and so do the cues.

    mne-lsl's player has one speed, and sends annotations as numeric channels rather than as text.
    """

    def __init__(self, raw: mne.io.BaseRaw, name: str, simulated: bool = False) -> None:
        self._raw = raw
        self._sfreq = float(raw.info["sfreq"])
        marks = raw.annotations
        samples = np.round((marks.onset - raw.first_time) * self._sfreq)
        played = np.array(list(map(is_event, marks.description)), bool) & (samples >= 0) & (samples <= raw.n_times)
        self.markers: list[str] = marks.description[played].tolist()
        self._marked = samples[played].clip(max=raw.n_times - 1)
        source_id = f"{name}-{os.getpid()}"
        signal = lsl.StreamInfo(name, "EEG", len(raw.ch_names), self._sfreq, "float64", source_id)
        signal.set_channel_names(raw.ch_names)
        signal.set_channel_types("eeg")
        signal.set_channel_units("microvolts")
        signal.desc.append_child_value("simulated", json.dumps(simulated))
        markers = lsl.StreamInfo(markers_name(name), "Markers", 1, 0.0, "string", markers_name(source_id))
        self._signal = lsl.StreamOutlet(signal)
        self._markers = lsl.StreamOutlet(markers)

    def wait_for_listener(self) -> None:
        while not self._signal.has_consumers:
            time.sleep(_TICK_SECONDS)
        time.sleep(_JOIN_SECONDS)

    def play(self, speed: float, seconds: float) -> None:
        """Play so many seconds of signal, starting over at the recording's end."""
        total = np.round(seconds * self._sfreq)
        length = self._raw.n_times
        started = lsl.local_clock()
        sent = 0
        while sent < total:
            time.sleep(_TICK_SECONDS)
            due = int(min(total, (lsl.local_clock() - started) * speed * self._sfreq))
            while sent < due:
                start = sent % length
                stop = min(length, start + due - sent)
                self._send(start, stop, started + (sent - start) / self._sfreq)
                sent += stop - start
        time.sleep(_DRAIN_SECONDS)

    def _send(self, start: int, stop: int, origin: float) -> None:
        for index in np.flatnonzero((start <= self._marked) & (self._marked < stop)):
            self._markers.push_sample([self.markers[index]], origin + self._marked[index] / self._sfreq)
        samples = (self._raw.get_data(start=start, stop=stop) * MICROVOLTS_PER_VOLT).T.copy()
        times = origin + np.arange(start, stop) / self._sfreq
        if len(times) == 1:
            self._signal.push_sample(samples[0], times[0])
        else:
            self._signal.push_chunk(samples, times)
