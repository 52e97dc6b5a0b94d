"""Decisions as JSON lines."""

import json
from typing import TextIO

from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.decoding.decision import Decision
from bci_mtml.online.sink import Observer

FORMAT_VERSION = 1
_FIELDS = ("time", "end", "label", "status", "probabilities", "channels", "troubles", "gain", "skipped")


class JsonLines(Observer):
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def on_start(self, decoder: OnlineDecoder, simulated: bool) -> None:
        self._classes = decoder.classes_
        self._simulated = simulated

    def on_decision(self, decision: Decision) -> None:
        line = {"format": FORMAT_VERSION, **{name: getattr(decision, name) for name in _FIELDS}}
        line["probabilities"] = dict(zip(self._classes, decision.probabilities.tolist(), strict=True))
        if decision.evidence:
            line["evidence"] = decision.evidence
        print(json.dumps(line | {"simulated": self._simulated}, allow_nan=False), file=self._file, flush=True)
