"""Reading LSL streams that may come late, go away and come back."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.online.lsl import load_lsl

_SEARCH_SECONDS = 1.0  # liblsl asks known peers only after half a second
_HANDSHAKE_SECONDS = 3.0
_BUFFER_SECONDS = 60
_PULL_SAMPLES = 4096
_LSL_ERRORS = (RuntimeError, TimeoutError)  # mne-lsl's LostError is a RuntimeError
# Volts need no entry: the decoder tells them from microvolts, also in streams that name the wrong one.
_MICROVOLTS = {"mv": 1e3, "millivolts": 1e3, "-3": 1e3, "nv": 1e-3, "nanovolts": 1e-3, "-9": 1e-3}


@dataclass(frozen=True)
class Connection:
    """An open stream, and what it says of itself."""

    inlet: Any
    sfreq: float
    n_channels: int
    ch_names: list[str] | None
    scale: float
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
        self.connection = search.result()
        return self.connection

    def pull(self) -> tuple[Array, Array]:
        """Everything that has arrived, as (channels, samples), and its times on this machine's clock."""
        chunks, stamps = [], []
        try:
            while self.connection:
                chunk, times = self.connection.inlet.pull_chunk(timeout=0.0, max_samples=_PULL_SAMPLES)
                if len(times):
                    chunks.append(np.array(chunk))  # mne-lsl reuses its buffers
                    stamps.append(np.array(times))
                if len(times) < _PULL_SAMPLES:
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
        found = [stream for stream in streams if self.name in (stream.name, stream.source_id)]
        self._others = sorted({f"{stream.name!r} ({stream.stype})" for stream in streams})
        self.is_absent = not found
        if len(found) > 1:
            origins = " and ".join(f"{stream.source_id!r} on {stream.hostname}" for stream in found)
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
        names, units = info.get_channel_names(), [unit for unit in info.get_channel_units() or [] if unit]
        return Connection(
            inlet,
            info.sfreq,
            info.n_channels,
            names and [name or f"(unnamed {index + 1})" for index, name in enumerate(names)],
            _MICROVOLTS.get(max(units, key=units.count).lower(), 1.0) if units else 1.0,
            info.dtype == "string",
            info.desc.child_value("simulated") == "true",
        )
