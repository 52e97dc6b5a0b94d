"""Playing a recording, with its markers, as LSL streams."""

import json
import os
import time

import mne
import numpy as np
from mne_lsl import lsl

from bci_mtml.data.units import MICROVOLTS_PER_VOLT
from bci_mtml.datasets.events import is_event
from bci_mtml.online.sources.markers import markers_name

_TICK_SECONDS = 0.02
_JOIN_SECONDS = 1.5  # for a listener to finish connecting, to the markers too
_DRAIN_SECONDS = 0.5  # closing an outlet discards what its listeners have not read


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
