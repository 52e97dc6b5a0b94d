"""The stretches of a recording: imagery, the pauses before it, and those that hold no usable signal."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from bci_mtml.datasets.events import FILLED_IN, GDF_REJECTED_TRIAL, PAUSE, cue_classes, is_artefact, is_event, is_join
from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    import mne  # archives are read without it

_HALFWAY = 0.2  # EEGLAB puts a join between two samples, and it belongs to the later
_FROZEN_SECONDS, _FROZEN_SAMPLES = 0.05, 8  # radios repeat a sample or two, and coarse converters do by chance
_STILL = 1e-6  # of the usual step: a stretch stays frozen through another program's rounding
_JUMP = 20  # usual steps
_SEAM = 12  # median deviations: unbroken EEG stays under 10
_LAGS = 8
SLACK_SECONDS = 0.05  # a planned 4 s is logged a sample or a screen's frame short
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.75, 2.0  # seconds
_JITTER_SECONDS = 0.3  # pauses are drawn at random from a wider range than this
_REST = re.compile(r"^T0$|(?<![a-z])(rest|relax|idle|pause|break|baseline)", re.IGNORECASE)
_TRIAL_START = re.compile(r"^(768|785|786)$|fix|cross|ready|trial.?(start|begin)|(start|begin|new).*trial", re.I)


class Marks:
    """`starts` has each annotation's sample, and `rejected` that of each rejected cue. The others are (spans, 2).

    An annotation that is a cue, or that concerns only channels outside `picks`, marks nothing.
    """

    def __init__(self, raw: "mne.io.BaseRaw", events: Mapping[str, str] | None, picks: list[int]) -> None:
        annotations = raw.annotations
        rate = raw.info["sfreq"]
        descriptions = annotations.description.tolist()
        picked = {raw.ch_names[index] for index in picks}
        classes = cue_classes(descriptions, events)
        applies = np.array([not names or not picked.isdisjoint(names) for names in annotations.ch_names], bool)
        applies &= np.array([text not in classes for text in descriptions], bool)
        exact = (annotations.onset - raw.first_time) * rate
        self.starts = np.round(exact)
        stops = self.starts + np.round(annotations.duration * rate)

        def where(is_meant: Callable[[str], bool], starts: Array = self.starts, stops: Array = stops) -> Array:
            return np.column_stack([starts, stops])[applies & np.array(list(map(is_meant, descriptions)), bool)]

        self.joins = where(is_join, *[np.round(exact + _HALFWAY)] * 2)
        self.pauses = where(lambda text: text == PAUSE)
        self.filled_in = where(lambda text: text == FILLED_IN)
        self.artefacts = where(is_artefact)
        classes |= cue_classes(descriptions, None)
        cues = self.starts[[text in classes and text != GDF_REJECTED_TRIAL for text in descriptions]]
        # GDF's mark stands at the trial's start, before its cue.
        following = np.searchsorted(cues, self.starts[[text == GDF_REJECTED_TRIAL for text in descriptions]])
        self.rejected = cues[following[following < len(cues)]]


def spans(mask: ArrayLike) -> Array:
    """The start and the stop of each run of True, as (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def frozen_samples(data: Array, sfreq: float) -> Array:
    """Where all of (channels, samples) stand still for a while, or drop to zero from far off."""
    frozen = np.zeros(data.shape[1], bool)
    steps = np.zeros(data.shape[1] - 1)
    for channel in data:
        np.maximum(steps, np.abs(np.diff(channel)), out=steps)
    usual = np.quantile(steps, 0.9) if steps.size else 0
    still = spans(steps <= _STILL * usual) + [0, 1]
    for start, stop in still[still[:, 1] - still[:, 0] >= max(_FROZEN_SAMPLES, _FROZEN_SECONDS * sfreq)]:
        frozen[start:stop] = True
    for start, stop in spans(~data.any(axis=0)):
        frozen[start:stop] |= steps[max(start - 1, 0) : stop].max(initial=0) > _JUMP * usual
    return frozen


def seams(data: Array, cues: Array) -> Array:
    """The samples at which epochs were glued together: the cues are evenly spaced, and the signal jumps in step."""
    gaps = np.diff(cues)
    period = int(np.median(gaps))
    starts = cues[:-1][(gaps == period) & (cues[:-1] >= _LAGS) & (cues[1:] < data.shape[1])].astype(int)
    if period <= _LAGS or 2 * len(starts) <= max(len(gaps), 2):
        return np.empty(0)
    # A jump is what the steps before it do not predict, since mains hum would hide it among plain steps.
    windows = (sliding_window_view(np.diff(data[:, at - _LAGS : at + period + 1]), _LAGS + 1, axis=1) for at in starts)
    first = next(windows).reshape(-1, _LAGS + 1)
    weights = np.r_[-np.linalg.lstsq(first[:, :-1], first[:, -1])[0], 1]
    jumps = np.median([np.abs(steps @ weights).mean(axis=0) for steps in windows], axis=0)
    excess = jumps - np.median(jumps)
    return cues + jumps.argmax() + 1 - period if excess.max() > _SEAM * np.median(np.abs(excess)) else np.empty(0)


def pieces(unusable: Array, joins: Array) -> Array:
    """The start and the stop of each piece that holds no unusable sample, and a join at its start at most."""
    edges = np.unique(np.r_[0, spans(unusable).ravel(), joins, len(unusable)].clip(0, len(unusable))).astype(int)
    return np.column_stack([edges[:-1], edges[1:]])[~unusable[edges[:-1]]]


def overlapping(starts: Array, stops: Array, others: Array) -> Array:
    """Whether each of the intervals overlaps one of (others, 2). One of no length must lie inside."""
    begun = np.searchsorted(np.sort(others[:, 0]), stops, side="left")
    return begun > np.searchsorted(np.sort(others[:, 1]), starts, side="right")


def fill_in(channel: Array, missing: Array) -> None:
    """Interpolate over samples that a filter would spread."""
    channel[missing] = np.interp(np.flatnonzero(missing), np.flatnonzero(~missing), channel[~missing])


def imagery_seconds(annotations: "mne.Annotations", events: Mapping[str, str] | None, stated: float | None) -> Array:
    """For each annotation that is a cue: its duration, or the data set's `stated` one, but not past the next cue.

    All are 0 if the durations take in the pause, since they then say nothing of where imagery ends.
    """
    texts = annotations.description.tolist()
    classes = cue_classes(texts, events)
    is_cue = np.array([text in classes for text in texts], bool)
    if stated is None and _run_through_pauses(annotations, classes):
        return np.zeros(len(texts))
    cues = np.r_[annotations.onset[is_cue], np.inf]
    to_next_cue = cues[np.searchsorted(cues, annotations.onset, side="right")] - annotations.onset
    return np.minimum(annotations.duration if stated is None else stated, to_next_cue)


def imagery_spans(
    annotations: "mne.Annotations",
    events: Mapping[str, str] | None,
    stated: float | None,
    cues: Array,
    window_end: float,
) -> Array:
    """The seconds that each annotation keeps a person busy. The `cues` of trials do so to their window's end at least.

    The cues of other classes count too, unless they are of rest or of getting ready.
    """
    texts = annotations.description.tolist()
    classes = cue_classes(texts, events)
    tasks = {text for text, name in classes.items() if not any(map(_is_idle, (text, name)))}
    seconds = imagery_seconds(annotations, events, stated)
    busy = np.where([text in tasks for text in texts], seconds, 0.0)
    busy[cues] = np.maximum(seconds[cues], window_end)
    return busy


def _is_idle(name: str) -> bool:
    return bool(_REST.search(name) or _TRIAL_START.search(name))


def pause_seconds(cues: Array, busy: Array) -> float:
    """The pause that nine in ten of the `cues` have after the `busy` (spans, 2), or 0 if that is too short."""
    busy = busy[busy[:, 0].argsort()]
    ends = np.r_[-np.inf, np.maximum.accumulate(busy[:, 1])][np.searchsorted(busy[:, 0], cues)]
    seconds = float(np.quantile(np.minimum(cues - ends, _LONGEST_PAUSE), 0.1, method="lower"))
    return seconds if seconds >= _SHORTEST_PAUSE else 0.0


def _run_through_pauses(annotations: "mne.Annotations", classes: Mapping[str, str]) -> bool:
    """Some exporters let every marker last until the next. That is imagery alone only if a pause starts there."""
    markers = [marker for marker in annotations if is_event(marker["description"])]
    onsets = np.array([marker["onset"] for marker in markers])
    texts = [str(marker["description"]) for marker in markers]
    movements = {text for text, name in classes.items() if not _REST.search(text) and not _REST.search(name)}
    cues = [marker for marker in markers if marker["description"] in movements]
    durations = []
    n_to_next_trial = 0
    for cue in cues:
        later = onsets - cue["onset"]
        met = np.flatnonzero((later > SLACK_SECONDS) & (np.abs(later - cue["duration"]) < SLACK_SECONDS))
        if met.size:
            durations.append(cue["duration"])
            n_to_next_trial += all(texts[index] in movements or _TRIAL_START.search(texts[index]) for index in met)
    if 2 * len(durations) < max(len(cues), 1):
        return False
    low, high = np.quantile(durations, [0.1, 0.9])
    return bool(2 * n_to_next_trial > len(durations) or high - low > _JITTER_SECONDS)
