"""Reading LSL streams that may come late, go away and come back."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.units import stream_scale
from bci_mtml.datasets.events import marker_text
from bci_mtml.online.lsl import load_lsl

logger = logging.getLogger(__name__)

_SEARCH_SECONDS = 1.0  # liblsl asks known peers only after half a second
_HANDSHAKE_SECONDS = 3.0
_BUFFER_SECONDS = 60
_PULL_SAMPLES = 4096
_LSL_ERRORS = (RuntimeError, TimeoutError)  # mne-lsl's LostError is a RuntimeError
_UNIX_TIME = 1e9  # 2001 in Unix time; LSL's clock counts from the machine's start
_SAME_CLOCK_SECONDS = 600
# From each wrongly set wall clock seen so far to LSL's clock: streams that share one need the very same offset.
_unix_offsets: list[float] = []


@dataclass(frozen=True)
class Connection:
    """An open stream, and what it says of itself."""

    inlet: Any
    sfreq: float
    n_channels: int
    ch_names: list[str] | None
    scale: float
    kind: str
    is_text: bool
    simulated: bool


class Inlet:
    """The stream with a given name or source id. It is sought in the background, so no call blocks.

    liblsl's own recovery is off: it would not notice a stream that returns with its channels in another order.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.connection: Connection | None = None
        self.is_absent = False  # by the last search; False also while a stream that was found is opening
        self._others: list[str] = []
        self._lsl = load_lsl()
        self._search: Future[Connection | None] | None = None
        self._unix_offset: float | None = None
        self._has_pulled = False

    def connect(self) -> Connection | None:
        """Go on searching. Returns the connection at the one call that finds it newly made."""
        if self.connection:
            return None
        if self._search is None:
            self._search = Future()
            threading.Thread(target=self._run_search, args=[self._search]).start()
        if not self._search.done():
            return None
        search, self._search = self._search, None
        self.connection, self._unix_offset, self._has_pulled = search.result(), None, False
        return self.connection

    def pull(self) -> tuple[Array, Array]:
        """Everything that has arrived, as (channels, samples), and its times on this machine's clock."""
        chunks, stamps = [], []
        try:
            while self.connection:
                chunk, times = _pull_chunk(self.connection)
                if len(times):
                    chunks.append(np.array(chunk))  # mne-lsl reuses its buffers
                    stamps.append(self._on_lsl_clock(np.array(times), self.connection))
                if len(times) < (1 if self.connection.is_text else _PULL_SAMPLES):
                    break
        except _LSL_ERRORS:
            self.disconnect()
        return (np.concatenate(chunks).T, np.concatenate(stamps)) if chunks else (np.empty((0, 0)), np.empty(0))

    def disconnect(self) -> None:
        self.connection = None

    def not_found(self, seconds: float, option: str) -> InputError:
        seen = f"There are: {', '.join(self._others)}." if self._others else "No other stream is in sight."
        return InputError(
            f"No LSL stream named {self.name!r} answered within {seconds:g} s. {seen} "
            f"Start the stream (or `bci-mtml replay`), correct {option}, or raise --timeout."
        )

    def _on_lsl_clock(self, stamps: Array, connection: Connection) -> Array:
        """Some programs stamp with Unix time, which would put their samples decades from every cue."""
        now = self._lsl.local_clock()
        if (unix := np.isfinite(stamps) & (stamps > now + _UNIX_TIME)).any():
            stamps[unix] -= connection.inlet.time_correction(_HANDSHAKE_SECONDS)  # liblsl added it, for its own clock
            if self._unix_offset is None:
                logger.info("The stream %r is stamped with Unix time, which is converted to LSL's clock.", self.name)
                self._unix_offset = _unix_offset(stamps[unix], now)
            stamps[unix] += self._unix_offset
        elif not self._has_pulled and abs(stamps[0] - now) > _SAME_CLOCK_SECONDS:
            logger.warning(
                "The time stamps of the stream %r are %.0f s off LSL's clock. Cues find their signal only if both "
                "streams use one clock: stamp them with local_clock(), or leave that to LSL.",
                *(self.name, stamps[0] - now),
            )
        self._has_pulled = True
        return stamps

    def _run_search(self, result: "Future[Connection | None]") -> None:
        try:
            result.set_result(self._open())
        except _LSL_ERRORS:  # it went away while we were connecting
            self.is_absent = True
            result.set_result(None)
        except Exception as error:
            result.set_exception(error)

    def _open(self) -> Connection | None:
        streams = self._lsl.resolve_streams(timeout=_SEARCH_SECONDS)
        found = [own for own in streams if self.name in (_attribute(own, "name"), _attribute(own, "source_id"))]
        self._others = sorted({f"{_attribute(own, 'name')!r} ({_attribute(own, 'stype')})" for own in streams})
        self.is_absent = not found
        if len(found) > 1:
            origins = " and ".join(
                f"{_attribute(own, 'source_id')!r} on {_attribute(own, 'hostname')}" for own in found
            )
            raise InputError(
                f"{len(found)} LSL streams are named {self.name!r}: {origins}. "
                "Close all but one, or give its source id in place of the name."
            )
        if not found:
            return None
        inlet = self._lsl.StreamInlet(
            found[0], max_buffered=_BUFFER_SECONDS, recover=False, processing_flags=["clocksync"]
        )
        inlet.time_correction(_HANDSHAKE_SECONDS)  # the first estimate is slow, and would stall a pull
        inlet.open_stream(_HANDSHAKE_SECONDS)
        info = inlet.get_sinfo(_HANDSHAKE_SECONDS)
        names = _channel_field(info, "label")
        return Connection(
            inlet=inlet,
            sfreq=info.sfreq,
            n_channels=info.n_channels,
            ch_names=[name or f"(unnamed {index + 1})" for index, name in enumerate(names)] if any(names) else None,
            scale=stream_scale(_channel_field(info, "unit")),
            kind=_attribute(info, "stype"),
            is_text=info.dtype == "string",
            simulated=info.desc.child_value("simulated") == "true",
        )


def _pull_chunk(connection: Connection) -> tuple[Any, Any]:
    """mne-lsl takes all text for UTF-8, and on any other loses the whole chunk. So text comes one sample a time."""
    inlet = connection.inlet
    try:
        return inlet.pull_chunk(timeout=0.0, max_samples=1 if connection.is_text else _PULL_SAMPLES)
    except UnicodeDecodeError:  # the sample is still in its buffers, to which there is no public way
        return [list(map(marker_text, inlet._buffer_data[connection.n_channels]))], list(inlet._buffer_ts[1])


def _unix_offset(stamps: Array, now: float) -> float:
    """By this machine's wall clock if the sender's roughly agrees with it, or else by when the stamps arrived."""
    for offset in (*_unix_offsets, now - time.time()):
        if abs(stamps[0] + offset - now) < _SAME_CLOCK_SECONDS:
            return offset
    _unix_offsets.append(now - stamps[-1])
    return _unix_offsets[-1]


def _text(read: Callable[[], str]) -> str:
    try:
        return read()
    except UnicodeDecodeError as error:
        return marker_text(error.object)


def _attribute(info: Any, name: str) -> str:
    return _text(lambda: getattr(info, name))


def _channel_field(info: Any, field: str) -> list[str]:
    values, channel = [], info.desc.child("channels").child("channel")
    while not channel.empty():
        values.append(_text(channel.child(field).first_child().value))
        channel = channel.next_sibling()
    return values
