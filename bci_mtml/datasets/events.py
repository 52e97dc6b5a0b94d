"""From a trigger channel or a marker stream to cues and their classes. A file comes whole, and a stream in chunks."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bci_mtml.datasets.names import listing
from bci_mtml.datasets.trials import UNLABELLED
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)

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
_SILENCE_SECONDS = 0.08
_PERIOD_SLACK = 0.6  # a step this near to the declared one is no silence, however long
_STEADY_SECONDS, _STEADY_SAMPLES = 0.05, 10  # a stream that once sends so much without a silence is truly sampled
_SETTLING_SECONDS, _SETTLING_SAMPLES = 0.004, 2  # a port's lines do not all switch in the same sample
_CUE_RATE = 0.5  # Hz; at this rate or below, a sample lasts as long as a trial
_IDLE_SHARE = 2 / 3
_PORT = 2**16  # the bits from here up report on the amplifier
_BYTE = 2**8
_BLANKS = ("", "nan")
_STATUS_WORDS = ("status", "trig1")  # BioSemi's, in ActiView's files and in its LSL stream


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
    if isinstance(stored := value, bytes):
        try:
            value = stored.decode()
        except UnicodeDecodeError:  # its user cannot save a recording anew
            value = stored.decode("latin_1")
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
    events = filter(is_event, descriptions)
    counts = Counter(f'"{event}"' if re.search(f"[={_SEPARATORS}]", event) else event for event in events)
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


class Marker(NamedTuple):
    """A whole number is written without a point, as "769". `channel` is for a source with several marker channels."""

    text: str
    time: float
    channel: str = ""


def resumptions(channel: str, values: Array) -> Array:
    """For each value but the first, whether BioSemi's bit 16 rises, as it does when a paused recording goes on."""
    if channel.lower() not in _STATUS_WORDS:
        return np.zeros(len(values) - 1, bool)
    is_set = np.nan_to_num(values, posinf=0, neginf=0).astype(np.int64) & _PORT > 0
    return is_set[1:] & ~is_set[:-1] & (np.abs(values[1:]) >= _PORT)  # a small negative code has the bit too


class MarkerReader:
    """`sfreq` is the declared rate, or 0. Once a value `is_cue(channel, text)`, its channel is read as it is stored.

    With `is_one_hot`, the marker is the name of the channel that is not 0, as in mne-lsl's annotations.
    """

    def __init__(
        self, channels: Sequence[str], sfreq: float, is_cue: Callable[[str, str], bool], where: str, is_one_hot: bool
    ) -> None:
        self._channels = channels
        self._is_one_hot = is_one_hot
        self._blanks = (*_BLANKS, "0") if is_one_hot or len(channels) > 1 else _BLANKS
        self._lines = [
            TriggerLine(sfreq, bool if is_one_hot else partial(is_cue, channel), f"{where}: the channel {channel}")
            for channel in channels
            if sfreq > 0
        ]

    def read(self, samples: Array, times: Array, is_last: bool = False) -> list[Marker]:
        """The markers of the next (channels, samples), in the order of time."""
        markers = []
        for index, (channel, values) in enumerate(zip(self._channels, samples, strict=True)):
            if self._lines:
                found = self._lines[index].read(values, times, is_last)
            else:
                found = list(map(Marker, map(marker_text, values), times.tolist()))
            texts = (marker for marker in found if marker.text not in self._blanks)
            markers += [Marker(channel if self._is_one_hot else text, time, channel) for text, time, _ in texts]
        return sorted(markers, key=lambda marker: marker.time)


@dataclass
class _Level:
    value: int | str
    time: float
    length: int
    follows_silence: bool


class TriggerLine:
    """One channel with a declared rate. It holds each code for a while, or else sends a sample only for a marker."""

    def __init__(self, sfreq: float, is_cue: Callable[[str], bool], where: str) -> None:
        self._sfreq, self._is_cue, self._where = sfreq, is_cue, where
        self._newest = -np.inf
        self._n_unbroken = 0
        self._is_steady = self._has_cues = self._has_warned = False
        self._is_all_cues = sfreq <= _CUE_RATE
        self._visits: Counter[int | str] = Counter()
        self._lengths: Counter[int | str] = Counter()
        self._current: _Level | None = None
        self._waiting: list[_Level] = []
        self._before: int | str = 0
        self._switched_at: float | None = None

    def read(self, values: Array, times: Array, is_last: bool = False) -> list[Marker]:
        """A step at the very end waits for the next samples, which show whether the lines have settled."""
        self._add_levels(values, times)
        levels, self._waiting = self._waiting, []
        if not self._is_steady:
            return [Marker(str(level.value), level.time) for level in levels if level.value or level.follows_silence]
        idle = self._idle() if levels else 0
        markers = []
        for level, following in zip(levels, [*levels[1:], None], strict=False):
            is_brief = level.length <= max(_SETTLING_SAMPLES, _SETTLING_SECONDS * self._sfreq)
            if is_brief and not following and not is_last:
                self._waiting = [level]
                break
            time = level.time if self._switched_at is None else self._switched_at
            code = _above(level.value, idle)
            is_passing = code and is_brief and following and _is_between(self._before, level.value, following.value)
            self._switched_at = time if is_passing else None
            if code and not is_passing and code != _above(self._before, idle):
                markers.append(Marker(str(code), time))
                if idle and str(code) != str(level.value) and not self._has_warned:
                    logger.warning("%s rests at %d, and %s is the event %s.", self._where, idle, level.value, code)
                    self._has_warned = True
            self._before = level.value
        return markers

    def _add_levels(self, values: Array, times: Array) -> None:
        steps = np.diff(times, prepend=self._newest)
        self._newest = times[-1]
        silences = (steps > _SILENCE_SECONDS) & (np.abs(steps * self._sfreq - 1) > _PERIOD_SLACK)
        self._is_all_cues = self._is_all_cues and {*_BLANKS, "0"}.isdisjoint(map(marker_text, values))
        silences |= self._is_all_cues
        unbroken = np.diff(np.r_[-self._n_unbroken, np.flatnonzero(silences), len(times)])
        self._n_unbroken = unbroken[-1]
        self._is_steady |= unbroken.max() >= max(_STEADY_SAMPLES, _STEADY_SECONDS * self._sfreq)
        values = np.nan_to_num(values) if values.dtype.kind == "f" else values
        starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]] | silences)
        for start, length in zip(starts, np.diff(starts, append=len(times)).tolist(), strict=True):
            text = marker_text(values[start])
            value = int(text) if re.fullmatch(r"-?[1-9][0-9]{0,18}|0", text) else text
            self._lengths[value] += length
            if self._current and value == self._current.value and (self._is_steady or not silences[start]):
                self._current.length += length
                continue
            self._has_cues |= bool(value) and not self._visits[value] and self._is_cue(text)
            self._visits[value] += 1
            self._current = _Level(value, float(times[start]), length, silences[start])
            self._waiting.append(self._current)

    def _idle(self) -> int:
        """Unconnected lines float high, so a channel may rest at another level than 0. That level is no event."""
        visits, lengths = self._visits, self._lengths
        idle = max(visits, key=lambda value: (visits[value], lengths[value]))
        if self._has_cues or not isinstance(idle, int):
            return 0
        others = [value for value in visits if isinstance(value, int) and value not in (idle, 0)]
        lines_stay_high = all(value & idle == idle for value in others)
        always_returns = len(others) > 1 and 2 * visits[idle] >= visits.total() - 2
        is_usual = lengths[idle] >= _IDLE_SHARE * lengths.total()
        return idle if is_usual or abs(idle) >= _PORT or (lines_stay_high and always_returns) else 0


def _above(value: int | str, idle: int) -> int | str:
    """The code that a value stands for, on a channel that rests at `idle`."""
    if isinstance(value, str) or not idle or not value:
        return value
    if abs(idle) >= _PORT:
        return value % _PORT - idle % _PORT * (value % _PORT >= idle % _PORT)
    return value - idle if value & idle == idle or 0 < value - idle < _BYTE <= abs(idle) else value


def _is_between(before: int | str, value: int | str, after: int | str) -> bool:
    """Whether each of its lines stands as it did before, or as it does after."""
    if isinstance(before, str) or isinstance(value, str) or isinstance(after, str):
        return False
    return not (value ^ before) & (value ^ after)
