"""Which events are cues, and of which class."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import group_name
from bci_mtml.data.trials import UNLABELLED
from bci_mtml.datasets.csv_text import decoded
from bci_mtml.datasets.names import listing

# GDF's event table, as the BCI competitions use it.
GDF_CUES = {"769": "left_hand", "770": "right_hand", "771": "feet", "772": "tongue"}
GDF_HIDDEN_CUE = "783"
GDF_REJECTED_TRIAL = "1023"
GDF_NEW_RUN = "32766"

# Marks that the readers add: where a recording paused, under MNE's name, and where they filled samples in.
PAUSE = "BAD_ACQ_SKIP"
FILLED_IN = "BAD_missing"
NAME_EVENTS = "Name the cues as in `events='T1=left_hand T2=right_hand'`, or in a manifest's events column."

# `BAD_blink`, `BadSegment` and `BADblink`, but not `badminton`.
_ARTEFACT = re.compile(r"(?i:bad(?![a-z])|bad(seg|chan|epoch|trial|data)|bnci_artifact$)|[Bb]ad[A-Z]|BAD[a-z]")
_JOIN = re.compile(rf"((bad|edge) )?boundary$|edge$|new segment/|dc correction/|{GDF_NEW_RUN}$", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"edge(?![a-z])|comment/(no usb|acticap)|syncstatus/|time 0/|\s*$", re.IGNORECASE)
_MARKER_TYPE = re.compile(r"^(stimulus|response|comment)/")
_WHOLE_NUMBER = re.compile(r"\+?(-?[0-9]+)\.0*(e\+?0+)?")
_SEPARATORS = ",;|\n"
_QUOTED_EVENT = re.compile(r"""(["'])(.+?)\1\s*=""")


def parse_events(text: str, where: str = "`events=`") -> dict[str, str]:
    """Read `T1=left_hand T2=right_hand`. A class may hold spaces if commas part the pairs.

    An event may hold commas, and anything at all if it is in quotes.
    """
    events: dict[str, str] = {}
    rest = text.strip(_SEPARATORS + " \t")
    spaced_classes = " " in rest.rpartition("=")[2].strip()
    while rest or not events:
        quoted = _QUOTED_EVENT.match(rest)
        event, _, rest = (quoted[2], "", rest[quoted.end() :]) if quoted else rest.partition("=")
        event, (name, rest) = event.strip(), _split_class(rest.lstrip(), spaced_classes)
        if not event or not name:
            raise InputError(
                f"{where}: cannot read the events {text!r}. Write EVENT=CLASS pairs, such as "
                "T1=left_hand T2=right_hand, with commas between the pairs if a class has spaces."
            )
        if events.setdefault(event, name) != name:
            raise InputError(f"{where}: the event {event} is given two classes, {events[event]} and {name}.")
    return events


def _split_class(text: str, spaced_classes: bool) -> tuple[str, str]:
    """The class that `text` starts with, and the pairs after it."""
    name, *later = re.split(f"[{_SEPARATORS}]", text)
    if "=" in name and spaced_classes and not later:
        return "", ""  # in `a=left hand b=right hand`, is the second event `hand b`?
    # In `a,1,2=left b,1,2=right`, the commas belong to the events.
    next_has_commas = bool(later) and "=" not in later[0] and later[0].strip() and not spaced_classes
    if "=" in name or next_has_commas or re.search(r"""\s["']""", name):
        name = re.split(r"[\s=]", name)[0]
    return name.strip(), text[len(name) :].lstrip(_SEPARATORS + " \t")


def marker_text(value: object) -> str:
    """A marker as it came from a recorder, in one spelling: text for bytes, and 1 for 1.000."""
    if isinstance(value, bytes):
        value = decoded(value, "latin_1")
    text = group_name(value).strip("\0 \t\r\n")
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def is_artefact(description: str) -> bool:
    return bool(_ARTEFACT.match(description)) and not is_join(description)


def is_join(description: str) -> bool:
    """Whether the mark says that the signal after it does not continue the signal before it."""
    return bool(_JOIN.match(description))


def is_event(description: str) -> bool:
    """False for the marks that recorders and MNE add for internal use."""
    return not (is_artefact(description) or is_join(description) or _BOOKKEEPING.match(description))


def events_found(descriptions: Iterable[str]) -> str:
    counts = Counter(
        f'"{event}"' if re.search(f"[={_SEPARATORS}]", event) else event for event in descriptions if is_event(event)
    )
    return f"Events found: {listing(f'{event} ({count}x)' for event, count in counts.items())}."


def find_event(event: str, descriptions: Iterable[str]) -> list[str]:
    """The descriptions meant by `event`: `S1`, `s 1` and `1` all find BrainVision's `Stimulus/S  1`."""
    found = set(descriptions)
    if exact := sorted(other for other in found if group_name(other) == group_name(event)):
        return exact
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
    return marker_text(_MARKER_TYPE.sub("", "".join(group_name(description).casefold().split())))
