"""Lab Streaming Layer, an optional extra: finding and reading streams, publishing decisions, and playing a recording.

mne-lsl's `resolve_streams` merges streams that describe themselves alike, and fails if any name in sight is not UTF-8.
So this module calls liblsl through mne-lsl's private names. Its version is bounded, and tests check these calls.
"""

import json
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from ctypes import byref, c_double, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from bci_mtml.datasets.events import is_event, marker_text
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT, stream_scale
from bci_mtml.online.decision import Decision
from bci_mtml.online.reader import markers_name
from bci_mtml.online.source import Chunk, Clock, Observer, SignalInfo, SourceAbsent
from bci_mtml.utils.errors import InputError, import_extra
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import group_name

if TYPE_CHECKING:
    import mne

    from bci_mtml.online.decoder import OnlineDecoder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1  # of the streams of decisions and cues
_CONFIG_FILES = ("lsl_api.cfg", "~/lsl_api/lsl_api.cfg", "/etc/lsl_api/lsl_api.cfg")  # where liblsl looks
_SEARCH_SECONDS = 1.0  # liblsl asks known peers only after half a second
_MOST_STREAMS = 1024
_HANDSHAKE_SECONDS = 3.0
_BUFFER_SECONDS = 60
_PULL_SAMPLES = 4096
_LSL_ERRORS = (RuntimeError, TimeoutError)  # mne-lsl's LostError is a RuntimeError
_UNIX_TIME = 1e9  # 2001 in Unix time; LSL's clock counts from the machine's start
_SAME_CLOCK_SECONDS = 600
_TICK_SECONDS = 0.02
_JOIN_SECONDS = 1.5  # for a listener to finish connecting, to the markers too
_DRAIN_SECONDS = 0.5  # closing an outlet discards what its listeners have not read
# From each wrongly set wall clock seen so far to LSL's clock: streams that share one need the very same offset.
_unix_offsets: list[float] = []

import_extra("mne_lsl", "online")
from mne_lsl import lsl  # noqa: E402
from mne_lsl.lsl.load_liblsl import lib  # noqa: E402

logging.getLogger("mne_lsl").handlers = [logging.StreamHandler()]  # it writes to standard output, among the JSON lines


def quieten() -> None:
    """Stop liblsl's log, unless the user has a configuration: ours would replace all of theirs."""
    if "LSLAPICFG" not in os.environ and not any(Path(os.path.expanduser(name)).exists() for name in _CONFIG_FILES):
        with suppress(NotImplementedError):  # an old liblsl
            lsl.set_config_content("[log]\nlevel = -3\n")


quieten()


class LslClock(Clock):
    now = staticmethod(lsl.local_clock)


class Stream(lsl.stream_info._BaseStreamInfo):
    name = property(lambda self: marker_text(lib.lsl_get_name(self._obj)))
    stype = property(lambda self: marker_text(lib.lsl_get_type(self._obj)))
    source_id = property(lambda self: marker_text(lib.lsl_get_source_id(self._obj)))
    hostname = property(lambda self: marker_text(lib.lsl_get_hostname(self._obj)))

    @property
    def is_signal(self) -> bool:
        """A lone channel is none, whatever its type: the OpenBCI GUI sends its markers as EEG."""
        return self.sfreq > 0 and self.dtype != "string" and self.n_channels > 1

    @property
    def aliases(self) -> tuple[str, ...]:
        """What a user may call it. The name comes first, since a restarted amplifier may have another source id."""
        return self.name, self.source_id, f"{self.name}:{self.stype}"


def _find_streams() -> list[Stream]:
    found = (c_void_p * _MOST_STREAMS)()
    count = lib.lsl_resolve_all(byref(found), _MOST_STREAMS, c_double(_SEARCH_SECONDS))
    return [Stream(address) for address in found[: max(count, 0)]]


def signal_streams() -> list[dict[str, object]]:
    """Those that could be an amplifier, for a person to choose from. `id` tells each from the others, if any can."""
    found = sorted(_find_streams(), key=lambda stream: (stream.stype.upper() != "EEG", stream.aliases))
    aliases = [alias for stream in found for alias in set(stream.aliases)]
    return [
        {
            "id": min(filter(None, stream.aliases), key=aliases.count),
            "name": stream.name,
            "about": f"{stream.stype}, {stream.n_channels} channels at {stream.sfreq:g} Hz, on {stream.hostname}",
        }
        for stream in found
        if stream.is_signal
    ]


class LslSource:
    """The stream with this name, source id or NAME:TYPE. Of several, the one of EEG is taken, or else that of markers.

    liblsl's recovery is off: it would not notice a stream that returns with its channels in another order.
    """

    def __init__(self, name: str, is_markers: bool = False) -> None:
        self.title = f"The stream {name!r}"
        self._name = name
        self._is_markers = is_markers
        self._inlet: Any = None

    def open(self) -> SignalInfo:
        stream = self._find()
        inlet = lsl.StreamInlet(stream, max_buffered=_BUFFER_SECONDS, recover=False, processing_flags=["clocksync"])
        try:
            inlet.time_correction(_HANDSHAKE_SECONDS)  # the first estimate is slow, and would stall a pull
            inlet.open_stream(_HANDSHAKE_SECONDS)
            info = inlet.get_sinfo(_HANDSHAKE_SECONDS)
        except _LSL_ERRORS as error:
            raise SourceAbsent(f"{self.title} is in sight, but does not open. Check the firewall.") from error
        self._inlet = inlet
        self._unix_offset: float | None = None
        self._has_pulled = False
        names = _channel_field(info, "label")
        return SignalInfo(
            sfreq=inlet.sfreq,
            n_channels=inlet.n_channels,
            ch_names=tuple(name or f"(unnamed {place})" for place, name in enumerate(names, 1)) if any(names) else None,
            scale=stream_scale(_channel_field(info, "unit")),
            simulated=info.desc.child_value("simulated") == "true",
            kind=inlet.stype,
            is_text=inlet.dtype == "string",
        )

    def read(self) -> Chunk | None:
        try:
            samples, stamps = _pull(self._inlet)
            if not (is_timed := np.isfinite(stamps)).any():
                return None
            return Chunk(np.asarray(samples)[is_timed].T, self._on_lsl_clock(np.asarray(stamps)[is_timed]))
        except _LSL_ERRORS as error:
            raise SourceAbsent(f"{self.title} is lost.") from error

    def close(self) -> None:
        self._inlet = None  # which destroys it

    def _find(self) -> Stream:
        streams = _find_streams()
        found = [stream for stream in streams if group_name(self._name) in stream.aliases]
        if not found:
            others = ", ".join(sorted({f"{stream.name!r} ({stream.stype})" for stream in streams}))
            raise SourceAbsent(
                f"No LSL stream named {self._name!r} answers. In sight: {others or 'none'}."
                f" Start it (or `bci-mtml replay`), or correct `{'markers' if self._is_markers else 'source'}=`."
            )
        kind = "MARKERS" if self._is_markers else "EEG"
        found = [stream for stream in found if stream.stype.upper() == kind] or found
        found = [stream for stream in found if stream.is_signal != self._is_markers] or found
        if len(found) > 1:
            origins = " and ".join(f"{stream.source_id!r} ({stream.stype}) on {stream.hostname}" for stream in found)
            raise InputError(
                f"{len(found)} LSL streams are named {self._name!r}: {origins}. "
                "Close all but one, or give its source id or NAME:TYPE in place of the name."
            )
        return found[0]

    def _on_lsl_clock(self, stamps: Array) -> Array:
        """Some programs stamp with Unix time, which would put their samples decades from every cue."""
        now = lsl.local_clock()
        if (unix := stamps > now + _UNIX_TIME).any():
            stamps[unix] -= self._inlet.time_correction(_HANDSHAKE_SECONDS)  # liblsl added it, for LSL's clock
            if self._unix_offset is None:
                logger.info("%s is stamped with Unix time, which is converted to LSL's clock.", self.title)
                self._unix_offset = _unix_offset(stamps[unix], now)
            stamps[unix] += self._unix_offset
        elif not self._has_pulled and abs(stamps[0] - now) > _SAME_CLOCK_SECONDS:
            logger.warning(
                "The time stamps of the stream %r are %.0f s off LSL's clock. Cues find their signal only if both "
                "streams use one clock: stamp them with local_clock(), or leave that to LSL.",
                *(self._name, stamps[0] - now),
            )
        self._has_pulled = True
        return stamps


def _pull(inlet: Any) -> tuple[Any, Any]:
    """mne-lsl takes all text for UTF-8, and on any other loses the whole chunk. So text comes one sample a time."""
    if inlet.dtype != "string":
        return inlet.pull_chunk(timeout=0.0, max_samples=_PULL_SAMPLES)
    samples: list[list[str]] = []
    stamps: list[float] = []
    while len(stamps) < _PULL_SAMPLES:
        try:
            sample, stamp = inlet.pull_chunk(timeout=0.0, max_samples=1)
        except UnicodeDecodeError:  # the sample is still in its private buffers
            sample, stamp = [list(map(marker_text, inlet._buffer_data[inlet.n_channels]))], inlet._buffer_ts[1]
        if not sample:
            break
        samples += sample
        stamps.append(stamp[0])
    return samples, stamps


def _unix_offset(stamps: Array, now: float) -> float:
    """By this machine's wall clock if the sender's roughly agrees with it, or else by when the stamps arrived."""
    for offset in (*_unix_offsets, now - time.time()):
        if abs(stamps[0] + offset - now) < _SAME_CLOCK_SECONDS:
            return offset
    _unix_offsets.append(now - stamps[-1])
    return _unix_offsets[-1]


def _channel_field(info: Any, field: str) -> list[str]:
    values = []
    channel = info.desc.child("channels").child("channel")
    while not channel.empty():
        try:
            values.append(channel.child_value(field))
        except UnicodeDecodeError as error:
            values.append(marker_text(error.object))
        channel = channel.next_sibling()
    return values


class Outlets(Observer):
    """`name` has a channel for each class's probability, and `name-decisions` the label and the status.

    With `has_cues`, `name-cues` has what `mark` is given.
    """

    def __init__(self, name: str, has_cues: bool = False) -> None:
        self._name = name
        self._has_cues = has_cues
        self._contents: tuple[Sequence[str], bool] | None = None

    def on_start(self, decoder: "OnlineDecoder", simulated: bool) -> None:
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


def _outlet(name: str, kind: str, ch_names: Sequence[str], simulated: bool) -> lsl.StreamOutlet:
    info = lsl.StreamInfo(name, kind, len(ch_names), 0.0, "string" if kind == "Markers" else "float64", name)
    info.set_channel_names(list(ch_names))
    info.desc.append_child_value("format", str(FORMAT_VERSION))
    info.desc.append_child_value("simulated", json.dumps(simulated))
    return lsl.StreamOutlet(info)


class Player:
    """Samples go out in microvolts. Time stamps keep the recording's pace at any speed, and so do the cues.

    mne-lsl's player has one speed, and sends annotations as numeric channels rather than as text.
    """

    def __init__(self, raw: "mne.io.BaseRaw", name: str, simulated: bool = False) -> None:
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
        with tqdm(bar_format="Waiting: {elapsed}", leave=False, disable=None, miniters=0, mininterval=0.5) as clock:
            while not self._signal.has_consumers:
                time.sleep(_TICK_SECONDS)
                clock.update(0)
        time.sleep(_JOIN_SECONDS)

    def play(self, speed: float, seconds: float) -> None:
        """Play so many seconds of signal, starting over at the recording's end."""
        total = np.round(seconds * self._sfreq)
        length = self._raw.n_times
        started = lsl.local_clock()
        sent = 0
        words = "Played {n:.0f} s" + (f" of {seconds:.0f}" if total < np.inf else "")
        with tqdm(bar_format=words, leave=False, disable=None, miniters=0, mininterval=0.5) as progress:
            while sent < total:
                time.sleep(_TICK_SECONDS)
                due = int(min(total, (lsl.local_clock() - started) * speed * self._sfreq))
                progress.update((due - sent) / self._sfreq)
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
