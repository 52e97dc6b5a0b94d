"""Which events are cues, and of which class."""

import re
from collections.abc import Iterable, Mapping

from bci_mtml.core.errors import InputError
from bci_mtml.data.trials import UNLABELLED

# GDF's event table, as the BCI competitions use it.
GDF_CUES = {"769": "left_hand", "770": "right_hand", "771": "feet", "772": "tongue"}
GDF_HIDDEN_CUE = "783"
GDF_REJECTED_TRIAL = "1023"
GDF_NEW_RUN = "32766"

_ARTEFACT = re.compile(r"bad|boundary$|bnci_artifact$|bad interval/", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"edge|new segment/|comment/(no usb|acticap)|syncstatus/|\s*$", re.IGNORECASE)
_MARKER_TYPE = re.compile(r"^(stimulus|response|comment)/")
_PAIR = re.compile(r"\s*([^=]+?)\s*=\s*([^=\s]+)")


def parse_events(text: str, where: str = "`events=`") -> dict[str, str]:
    """Read `T1=left_hand T2=right_hand`. A class may hold spaces if commas part the pairs."""
    pairs: list[tuple[str, str]] = []
    for part in filter(str.strip, re.split(r"[,;|\n]", text)):
        if part.count("=") == 1:
            event, name = part.split("=")
            pairs.append((event.strip(), name.strip()))
        else:
            pairs += [("", "")] if _PAIR.sub("", part).strip() else _PAIR.findall(part)
    if not pairs or not all(event and name for event, name in pairs):
        raise InputError(
            f"{where}: cannot read the events {text!r}. Write EVENT=CLASS pairs, such as "
            "T1=left_hand T2=right_hand, with commas between the pairs if a class has spaces."
        )
    events = dict(pairs)
    for event, name in pairs:
        if events[event] != name:
            raise InputError(f"{where}: the event {event} is given two classes, {name} and {events[event]}.")
    return events


def is_artefact(description: str) -> bool:
    return bool(_ARTEFACT.match(description))


def is_event(description: str) -> bool:
    """False for the marks that recorders and MNE add for their own use."""
    return not is_artefact(description) and not _BOOKKEEPING.match(description)


def find_event(event: str, descriptions: Iterable[str]) -> list[str]:
    """The descriptions meant by `event`: `S1`, `s 1` and `1` all find BrainVision's `Stimulus/S  1`."""
    found = set(descriptions)
    if event in found:
        return [event]
    for key in (_event_key(event), f"s{_event_key(event)}" if event.isdigit() else None):
        if matches := sorted(other for other in found if _event_key(other) == key):
            return matches
    return []


def cue_classes(descriptions: Iterable[str], events: Mapping[str, str] | None) -> dict[str, str]:
    """The class of each description that is a cue. Without `events`: GDF's cues, or else every event."""
    found = set(descriptions)
    hidden = {GDF_HIDDEN_CUE: UNLABELLED} if GDF_HIDDEN_CUE in found else {}
    if events is not None:
        return hidden | {other: name for event, name in events.items() for other in find_event(event, found)}
    standard = hidden | {code: name for code, name in GDF_CUES.items() if code in found}
    return standard or {description: description for description in found if is_event(description)}


def _event_key(description: str) -> str:
    key = _MARKER_TYPE.sub("", "".join(description.casefold().split()))
    return re.sub(r"^([0-9]+)\.0$", r"\1", key)  # EEGLAB stores numeric types as floats
