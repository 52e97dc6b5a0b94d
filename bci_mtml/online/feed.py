"""Feeding a decoder that is made only once its stream is open, and recording what it is fed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.core.types import Array
from bci_mtml.data.units import MICROVOLTS_PER_VOLT, is_in_volts
from bci_mtml.online.decision import Decision
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.inlets import Connection, Inlet
from bci_mtml.online.recording import Recorder
from bci_mtml.online.sources.lsl import SignalSource


class OpenSource(SignalSource):
    """Takes over an open inlet, so that what has arrived in the meantime is not lost."""

    def __init__(self, inlet: Inlet, connection: Connection, decoder: OnlineDecoder, **options: Any) -> None:
        super().__init__(inlet.name, decoder, **options)
        self.inlet = inlet
        self._accept(connection)


class RecordingDecoder(OnlineDecoder):
    """Once it has a `recorder`, that gets every channel of the sources that are connected from then on."""

    recorder: Recorder | None = None
    _scale: float | None = None
    _unscaled: tuple[tuple[Array, Array], ...] = ()

    def connect(self, ch_names: Sequence[str], sfreq: float, where: str = "The signal") -> None:
        self.flush()
        super().connect(ch_names, sfreq, where)
        self._scale = None
        if self.recorder:
            self.recorder.connect(ch_names, sfreq)

    def mark_gap(self) -> None:
        super().mark_gap()
        if self.recorder:
            self.flush()
            self.recorder.mark_gap()

    def push(self, chunk: ArrayLike, times: ArrayLike | None = None, *, newest_only: bool = False) -> list[Decision]:
        if self.recorder:
            self._unscaled += ((np.asarray(chunk), np.asarray(times)),)
            # It takes a second of signal to tell volts from microvolts.
            if self._scale or sum(len(own) for _, own in self._unscaled) >= self.sfreq:
                self.flush()
        return super().push(chunk, times, newest_only=newest_only)

    def flush(self) -> None:
        if self.recorder and self._unscaled:
            (chunks, times), self._unscaled = zip(*self._unscaled, strict=True), ()
            samples = np.concatenate(chunks, axis=1)
            electrodes = np.nan_to_num(samples[None, self._picks]).clip(-1e15, 1e15)
            if self._scale is None and np.ptp(electrodes, axis=2).any():
                self._scale = MICROVOLTS_PER_VOLT if is_in_volts(electrodes) else 1
            self.recorder.push(samples * (self._scale or 1), np.concatenate(times))
