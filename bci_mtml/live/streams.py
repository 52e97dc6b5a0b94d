"""The streams in sight that could be an amplifier."""

from collections import Counter
from typing import Any

from bci_mtml.datasets.events import marker_text
from bci_mtml.online.lsl import load_lsl

_SEARCH_SECONDS = 1.0


def signal_streams() -> list[dict[str, Any]]:
    """`id` is the name where that is unique, since a restarted amplifier may have another source id."""
    found = [own for own in load_lsl().resolve_streams(_SEARCH_SECONDS) if own.sfreq and own.dtype != "string"]
    names = Counter(_text(own, "name") for own in found)
    streams = [
        {
            "id": _text(own, "name" if names[_text(own, "name")] == 1 else "source_id") or _text(own, "name"),
            "name": _text(own, "name"),
            "kind": _text(own, "stype"),
            "host": _text(own, "hostname"),
            "channels": own.n_channels,
            "rate": f"{own.sfreq:g}",
        }
        for own in found
    ]
    return sorted(streams, key=lambda own: (own["kind"].upper() != "EEG", own["name"], own["id"]))


def _text(info: Any, attribute: str) -> str:
    try:
        return getattr(info, attribute)
    except UnicodeDecodeError as error:
        return marker_text(error.object)
