"""Publishing decisions: as LSL streams, and as JSON lines."""

import json
from collections.abc import Sequence

from bci_mtml.online.decision import Decision
from bci_mtml.online.lsl import load_lsl

FORMAT_VERSION = 1
_IRREGULAR = 0.0


class DecisionOutlets:
    """`name` has a channel for each class's probability; `name-decisions` has the label and the status."""

    def __init__(self, name: str, classes: Sequence[str], simulated: bool) -> None:
        lsl = load_lsl()
        numbers = lsl.StreamInfo(name, "Probabilities", len(classes), _IRREGULAR, "float64", name)
        numbers.set_channel_names(list(classes))
        words = lsl.StreamInfo(f"{name}-decisions", "Markers", 2, _IRREGULAR, "string", f"{name}-decisions")
        words.set_channel_names(["label", "status"])
        for info in (numbers, words):
            info.desc.append_child_value("format", str(FORMAT_VERSION))
            info.desc.append_child_value("simulated", json.dumps(simulated))
        self._numbers, self._words = lsl.StreamOutlet(numbers), lsl.StreamOutlet(words)

    def publish(self, decision: Decision) -> None:
        self._numbers.push_sample(decision.probabilities, decision.time)
        self._words.push_sample([decision.label or "", decision.status], decision.time)


def json_line(decision: Decision, classes: Sequence[str], simulated: bool) -> str:
    record = {
        "format": FORMAT_VERSION,
        "time": decision.time,
        "end": decision.end,
        "label": decision.label,
        "status": decision.status,
        "probabilities": dict(zip(classes, decision.probabilities.tolist(), strict=True)),
        "channels": decision.channels,
        "troubles": decision.troubles,
        "gain": decision.gain,
        "skipped": decision.skipped,
        "simulated": simulated,
    }
    return json.dumps(record, allow_nan=False) + "\n"
