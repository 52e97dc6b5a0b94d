"""A recording's time: its rate, its lost samples and pauses, and adding events to it at the right samples."""

import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.datasets.channels import is_stimulus
from bci_mtml.datasets.events import GDF_CUES, PAUSE, TriggerLine, find_event, is_event, marker_text, resumptions
from bci_mtml.datasets.stretches import overlapping, spans
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    import mne  # archives are listed and read without it

logger = logging.getLogger(__name__)

GANGLION_PERIOD = 100  # its numbers run to 100, or from 101 to 200, and in either case may pass through 0
_LARGEST_STEP = 256
_FEWEST_STEPS = 4  # before the usual one is believed
_USUAL_RATES = (100, 125, 128, 160, 200, 250, 256, 300, 500, 512, 1000, 1024, 1600, 2000, 2048)
_POSSIBLE_RATES = (20, 50_000)
_STATED_TOLERANCE, _USUAL_TOLERANCE = 0.1, 0.015
_STRIDE = 4000  # samples over which the rate is measured
_ECHO_SECONDS = 0.25  # the delay of a screen, a cable or a network
_SUMMED_LINES = ("STI101", "STI 014")  # such a channel makes the single lines redundant
_BIOSEMI_CODES = 2**16  # the higher bits of Status report on the amplifier
_PLATEAU_SAMPLES, _RINGING_SECONDS = 5, 0.25


class PacketCounter:
    """Boards number their packets differently, so the usual step and the range are learned from the numbers.

    A Cyton counts to 255 by ones, a Daisy by twos, a Muse gives twelve samples one number, and a Unicorn never wraps.
    Numbers with no usual step tell of no loss. Nor does the loss of a whole cycle, which only the time stamps show.
    """

    def __init__(self, period: int | None = None) -> None:
        self._period = period
        self._last: float | None = None
        self._lowest, self._highest = np.inf, -np.inf
        self._n_samples, self._n_packets = 0, 1
        self._step_counts = np.zeros(_LARGEST_STEP + 1, int)

    def count_lost(self, numbers: Array) -> Array:
        """For each of the next samples, how many are missing just before it."""
        numbers = np.round(np.nan_to_num(numbers, posinf=0, neginf=0))
        if self._period and numbers.max() > 2 * self._period:  # then it is not that counter
            self._period = None
        if self._period:
            numbers %= self._period
        steps = np.diff(numbers, prepend=numbers[0] if self._last is None else self._last)
        self._last = numbers[-1]
        self._lowest = min(self._lowest, numbers.min())
        self._highest = max(self._highest, numbers.max())
        self._n_samples += len(numbers)
        self._n_packets += int(np.count_nonzero(steps))
        forward = steps[(steps > 0) & (steps <= _LARGEST_STEP)].astype(int)
        self._step_counts += np.bincount(forward, minlength=len(self._step_counts))
        usual = int(self._step_counts.argmax())
        if self._step_counts[usual] < max(_FEWEST_STEPS, self._n_packets / 2):
            return np.zeros(len(numbers), int)
        steps[steps < 0] += self._highest - self._lowest + usual
        return np.maximum(steps // usual - 1, 0).astype(int) * round(self._n_samples / self._n_packets)


def stamped_rate(stamps: Array, n_lost: Array) -> float | None:
    """The rate that time stamps in seconds show, if any."""
    if len(stamps) < 2:
        return None
    positions = np.cumsum(1 + n_lost)
    # Samples come in bursts, whose length would bias any single stride.
    strides = np.unique(np.linspace(0.5, 1, 32) * min(_STRIDE, len(stamps) // 4) // 1).astype(int).clip(1)
    steps = [((stamps[n:] - stamps[:-n]) / (positions[n:] - positions[:-n]))[::7] for n in strides]
    seconds = np.median(np.concatenate(steps))
    return float(1 / seconds) if 1 / _POSSIBLE_RATES[1] < seconds < 1 / _POSSIBLE_RATES[0] else None


def true_rate(stated: float | None, measured: float | None, path: Path) -> float:
    if stated and (not measured or abs(stated / measured - 1) <= _STATED_TOLERANCE):
        return float(stated)
    if not measured:
        raise InputError(
            f"{path} does not give its rate, and has no time stamps that show it (a spreadsheet rounds them). "
            "Give the rate in Hz with `sfreq=`."
        )
    nearest = min(_USUAL_RATES, key=lambda rate: abs(rate - measured))
    rate = nearest if abs(nearest / measured - 1) <= _USUAL_TOLERANCE else round(measured)
    if stated:
        logger.warning("%s is read at %d Hz, as its time stamps say, and not at %g Hz.", path, rate, stated)
    return float(rate)


def true_delays(delays: Array, catch_up_samples: float) -> Array:
    """Packets come late and catch up, so the least delay ahead is the true one."""
    from scipy.ndimage import minimum_filter1d

    ahead = max(1, round(catch_up_samples))
    return minimum_filter1d(delays, ahead, origin=-(ahead // 2), mode="nearest")


def annotate(raw: "mne.io.BaseRaw", seconds: ArrayLike, texts: Sequence[str], durations: ArrayLike = 0.0) -> None:
    """`seconds` count from the first sample. `set_annotations` would drop those outside, which we count."""
    if len(texts):
        raw.annotations.append(np.asarray(seconds) + raw.first_time, durations, list(texts))


def annotate_new(raw: "mne.io.BaseRaw", seconds: Array, texts: Sequence[str], same_time: float = -1) -> None:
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


def annotate_pauses(raw: "mne.io.BaseRaw", times: Array, shortest: float) -> None:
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


def triggers_of(raw: "mne.io.BaseRaw") -> Iterator[Trigger]:
    for index, (name, kind) in enumerate(zip(raw.ch_names, raw.get_channel_types(), strict=True)):
        if kind == "stim" or is_stimulus(name):
            yield Trigger(name, raw.get_data([index])[0], raw.info["sfreq"])


def annotate_triggers(raw: "mne.io.BaseRaw", triggers: list[Trigger], wanted: Collection[str], where: str) -> None:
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
