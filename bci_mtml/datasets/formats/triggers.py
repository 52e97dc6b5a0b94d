"""Events from the steps of a trigger channel."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import mne
import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.data.channels import is_stimulus
from bci_mtml.data.units import MICROVOLTS_PER_VOLT
from bci_mtml.datasets.epoching.stretches import overlapping, spans
from bci_mtml.datasets.events import GDF_CUES, marker_text
from bci_mtml.datasets.formats.timeline import annotate_new

logger = logging.getLogger(__name__)

_SUMMED_LINES = ("STI101", "STI 014")  # such a channel makes the single lines redundant
_IDLE_SHARE = 2 / 3
_PLATEAU_SAMPLES = 5
_RINGING_SECONDS = 0.25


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
    for trigger in [line for line in triggers if line.name in _SUMMED_LINES] or triggers:
        place = f"{where}: the trigger channel {trigger.name}"
        codes = _whole_codes(trigger, place)
        if {*map(marker_text, wanted), *GDF_CUES}.isdisjoint(np.abs(np.unique(codes)).astype(str).tolist()):
            codes = _from_idle(codes, place)
        steps = np.flatnonzero((np.diff(codes, prepend=0) != 0) & (codes != 0))
        names = np.abs(codes[steps]).astype(str).tolist()
        annotate_new(raw, steps / trigger.sfreq, names, 1.5 / min(trigger.sfreq, raw.info["sfreq"]))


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


def _from_idle(codes: Array, place: str) -> Array:
    """Unconnected lines float high, so a channel may rest at another level than 0. That level is no event."""
    visits = codes[np.diff(codes, prepend=codes[0] - 1) != 0]
    counts = Counter(visits.tolist())
    most = max(counts.values())
    idle = max((level for level in counts if counts[level] == most), key=lambda level: np.sum(codes == level))
    others = np.array([level for level in counts if level not in (idle, 0)], np.int64)
    lines_stay_high = (others & idle == idle).all()
    always_returns = len(others) > 1 and 2 * counts[idle] >= len(visits) - 2
    if not idle or not (np.mean(codes == idle) >= _IDLE_SHARE or (lines_stay_high and always_returns)):
        return codes
    if len(others):
        renamed = f", and {others[0]} is the event {others[0] & ~idle}" if lines_stay_high else ""
        logger.warning("%s rests at %d, which is no event%s.", place, idle, renamed)
    return codes & ~idle if lines_stay_high else np.where(codes == idle, 0, codes)
