"""Publishing decisions and cues as LSL streams."""

import json
from collections.abc import Sequence

from mne_lsl.lsl import StreamInfo, StreamOutlet

from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.decoding.decision import Decision
from bci_mtml.online.sink import Observer

FORMAT_VERSION = 1  # of all three streams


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
