"""Adding events to a recording: from a trigger channel or a second source, or timed by a clock that it paused on."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import mne
import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.datasets.channels import is_stimulus
from bci_mtml.datasets.events import GDF_CUES, PAUSE, TriggerLine, find_event, is_event, marker_text, resumptions
from bci_mtml.datasets.stretches import overlapping, spans
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)

_ECHO_SECONDS = 0.25  # the delay of a screen, a cable or a network
_SUMMED_LINES = ("STI101", "STI 014")  # such a channel makes the single lines redundant
_BIOSEMI_CODES = 2**16  # the higher bits of Status report on the amplifier
_PLATEAU_SAMPLES = 5
_RINGING_SECONDS = 0.25


def annotate(raw: mne.io.BaseRaw, seconds: ArrayLike, texts: Sequence[str], durations: ArrayLike = 0.0) -> None:
    """`seconds` count from the first sample. `set_annotations` would drop those outside, which we count."""
    if len(texts):
        raw.annotations.append(np.asarray(seconds) + raw.first_time, durations, list(texts))


def annotate_new(raw: mne.io.BaseRaw, seconds: Array, texts: Sequence[str], same_time: float = -1) -> None:
    """Leave out the events that are there already: under their name and near, or under any within `same_time`."""
    marks = raw.annotations
    known = marks.onset - raw.first_time
    names = marks.description.tolist()
    taken = known[np.array(list(map(is_event, names)), bool)]
    distinct = set(names)
    alike = {text: known[np.isin(names, find_event(text, distinct))] for text in set(texts)}
    new = [
        index
        for index, (time, text) in enumerate(zip(seconds, texts, strict=True))
        if not (np.abs(taken - time) <= same_time).any() and not (np.abs(alike[text] - time) <= _ECHO_SECONDS).any()
    ]
    annotate(raw, seconds[new], [texts[index] for index in new])


def annotate_pauses(raw: mne.io.BaseRaw, times: Array, shortest: float) -> None:
    """Mark where the samples' `times` jump by more than `shortest` seconds."""
    sfreq = raw.info["sfreq"]
    resumed = np.flatnonzero(np.abs(np.diff(times) - 1 / sfreq) > shortest) + 1
    annotate(raw, resumed / sfreq, [PAUSE] * len(resumed))


def recording_seconds(moments: ArrayLike, times: Array, sfreq: float) -> Array:
    """Where `moments` fall among samples taken at `times`. One in a pause falls on the sample before it."""
    moments = np.asarray(moments, float)
    sample = (np.searchsorted(np.maximum.accumulate(times), moments + 0.5 / sfreq, side="right") - 1).clip(0)
    outside = np.minimum(moments - times[0], 0) + np.maximum(moments - times[-1], 0)
    return sample / sfreq + outside


class Trigger(NamedTuple):
    name: str
    levels: Array
    sfreq: float


def triggers_of(raw: mne.io.BaseRaw) -> Iterator[Trigger]:
    for index, (name, kind) in enumerate(zip(raw.ch_names, raw.get_channel_types(), strict=True)):
        if kind == "stim" or is_stimulus(name):
            yield Trigger(name, raw.get_data([index])[0], raw.info["sfreq"])


def annotate_triggers(raw: mne.io.BaseRaw, triggers: list[Trigger], wanted: Collection[str], where: str) -> None:
    """Add each step as an annotation, named by its value. Values that are `wanted` events stay as stored."""
    cues = {*map(marker_text, wanted), *GDF_CUES}
    for trigger in [line for line in triggers if line.name in _SUMMED_LINES] or triggers:
        place = f"{where}: the trigger channel {trigger.name}"
        codes = _whole_codes(trigger, place)
        times = np.arange(len(codes)) / trigger.sfreq
        resumed = times[1:][resumptions(trigger.name, codes)]
        annotate(raw, resumed, [PAUSE] * len(resumed))
        if trigger.name.lower() == "status" and codes.min() >= 0:
            codes %= _BIOSEMI_CODES
        line = TriggerLine(trigger.sfreq, lambda text: not cues.isdisjoint([text, text.lstrip("-")]), place)
        steps = line.read(codes, times, is_last=True)
        names = [step.text for step in steps]
        if cues.isdisjoint(names) and all(name.startswith("-") for name in names):  # some ports count downwards
            names = [name[1:] for name in names]
        annotate_new(raw, np.array([step.time for step in steps]), names, 1.5 / min(trigger.sfreq, raw.info["sfreq"]))


def _whole_codes(trigger: Trigger, place: str) -> Array:
    """A channel that was resampled or filtered rings, and passes through other codes on its way to each."""
    levels = np.nan_to_num(trigger.levels, posinf=0, neginf=0)
    if 0 < np.abs(levels).max() < 0.5:  # read as if it were EEG in microvolts
        levels = levels * MICROVOLTS_PER_VOLT
    codes = np.round(levels).astype(np.int64)
    off = np.abs(levels - codes) > 0.2
    moves = np.abs(np.diff(levels)) > 0.05
    if not (off[1:-1] & moves[:-1] & moves[1:]).any():
        return codes
    idle = round(np.median(levels))
    pulses = spans(codes != idle)
    level = pulses[:, 1] - pulses[:, 0] >= _PLATEAU_SAMPLES
    reach = _RINGING_SECONDS * trigger.sfreq * np.array([-1, 1])
    if not level.any() or not overlapping(pulses[~level, 0], pulses[~level, 1], pulses[level] + reach).all():
        logger.warning(
            "%s is ignored: it was resampled or filtered, so its codes cannot be told. Export it unchanged.", place
        )
        return np.zeros_like(codes)
    logger.warning("%s was resampled or filtered, so each pulse is read by its median. Check the events.", place)
    codes[:] = idle
    for start, stop in pulses[level]:
        codes[start:stop] = round(np.median(levels[start:stop]))
    return codes
