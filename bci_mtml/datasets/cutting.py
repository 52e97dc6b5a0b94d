"""The one path from a recording to trials: pick channels, resample, filter, cut."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

import mne
import numpy as np
import scipy

from bci_mtml.datasets.channels import channel_key, match_channels, present_channels, without_reference
from bci_mtml.datasets.events import GDF_NEW_RUN, NAME_EVENTS, cue_classes, events_found
from bci_mtml.datasets.inputs import channel_positions, event_names, events_rise, good_channels
from bci_mtml.datasets.names import counted, natural_key
from bci_mtml.datasets.preparation import END_STEP, CausalFilter, Preparation, resampled
from bci_mtml.datasets.quiet import quiet_libraries
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.stretches import (
    SLACK_SECONDS,
    Marks,
    fill_in,
    frozen_samples,
    imagery_seconds,
    imagery_spans,
    overlapping,
    pause_seconds,
    pieces,
    seams,
    spans,
)
from bci_mtml.datasets.trials import UNLABELLED, Trials, is_sorted_by_class
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT, is_in_volts
from bci_mtml.utils.background import in_threads
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import MAX_CHANNELS, check_memory
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import as_text, check_trials, group_name

logger = logging.getLogger(__name__)

_FROZEN = "whose signal is frozen or zeroed"
_BLOCK_VALUES = 2**17
_RINGING_CYCLES = 8  # of the band's lower edge
_PADDING_SECONDS = 2  # writers fill up their last record with zeros


@dataclass(frozen=True)
class Recording:
    """One recording, with EEG channels only and its events as annotations. `where` names it in messages.

    A condition has one value, or for epochs, one each. `imagery_seconds` overrules the cues' durations.
    """

    signal: mne.io.BaseRaw | mne.BaseEpochs
    where: str
    subject: str
    session: str = "0"
    name: str = "0"
    events: Mapping[str, str] | None = None
    conditions: Mapping[str, str | Array] = field(default_factory=dict)
    imagery_seconds: float | None = None

    def descriptions(self) -> list[str]:
        """What each annotation, or each epoch's event, is called."""
        if isinstance(self.signal, mne.BaseEpochs):
            return event_names(self.signal)
        return self.signal.annotations.description.tolist()


class Unread(NamedTuple):
    """A file, or a public data set's subject. Reading it may fail without harm to the others."""

    where: str
    subject: str
    session: str
    read: Callable[[], Iterable[Recording | Trials]]
    simulated: bool = False


class _Cuts(NamedTuple):
    """`kept` are the positions of the cues that the epochs belong to."""

    X: Array
    kept: Array
    preparation: Preparation
    pauses: Array | None = None
    in_recording_order: bool = True


def cut(run: Recording, request: Request) -> Trials | None:
    """The run's trials of the requested classes, or None if it has none."""
    found = cut_at_cues(run, request)
    return found[0] if found else None


def cut_at_cues(run: Recording, request: Request) -> tuple[Trials, Array] | None:
    """As `cut`, with the position of each trial's cue among the run's descriptions."""
    descriptions = run.descriptions()
    classes = cue_classes(descriptions, run.events)
    if request.classes is not None:
        wanted = [natural_key(name) for name in (*request.classes, UNLABELLED)]
        classes = {event: name for event, name in classes.items() if natural_key(name) in wanted}
    cues = np.flatnonzero([description in classes for description in descriptions])
    if not cues.size:
        return None
    y = as_text(np.array([classes[descriptions[cue]] for cue in cues]))
    picks, ch_names = _pick_channels(run, request)
    sfreq = float(request.resample or run.signal.info["sfreq"])
    request.preparation.sections(run.signal.info["sfreq"], run.where)
    if request.preparation.n_samples(sfreq) < 2:
        raise InputError(f"At {sfreq:g} Hz the window holds under 2 samples. Widen `window=` (in seconds).")
    if isinstance(run.signal, mne.BaseEpochs):
        preparation = _covered(run, request.preparation, sfreq)
        X, kept = _cut_epochs(run, cues, picks, preparation, sfreq)
        names, pauses = np.full(len(kept), run.name), None
        is_in_order = events_rise(run.signal) and not is_sorted_by_class(y)
    else:
        X, kept, preparation, pauses, is_in_order = _cut_continuous(run, cues, y, picks, request, sfreq)
        names = _run_names(run, cues[kept])
    if not len(X):
        return None
    X, _ = check_trials(X, run.where, ch_names, "epochs")
    if is_in_volts(X):
        X *= MICROVOLTS_PER_VOLT
        if pauses is not None:
            pauses *= MICROVOLTS_PER_VOLT
    own_names = [run.signal.ch_names[index] for index in picks]
    places = channel_positions(run.signal.info, own_names, run.where)
    trials = Trials(
        X=X,
        kind="epochs",
        y=y[kept],
        subject=np.full(len(X), group_name(run.subject)),
        session=np.full(len(X), group_name(run.session)),
        run=as_text(names),
        source=run.where,
        ch_names=ch_names,
        sfreq=sfreq,
        preparation=preparation,
        positions={name: places[own] for name, own in zip(ch_names, own_names, strict=True) if own in places},
        pauses=pauses,
        in_recording_order=is_in_order,
        conditions={
            name: np.broadcast_to(value, len(descriptions))[cues[kept]] for name, value in run.conditions.items()
        },
    )
    return trials, cues[kept]


def _pick_channels(run: Recording, request: Request) -> tuple[list[int], tuple[str, ...]]:
    found = run.signal.ch_names
    channels = request.channels
    if request.optional_channels:
        wanted = set(map(channel_key, request.optional_channels))
        bads = run.signal.info["bads"]
        if lost := [name for name in bads if channel_key(name) in wanted]:
            logger.warning("%s: leaving out %s, marked as bad.", run.where, ", ".join(lost))
        channels = present_channels(request.optional_channels, [name for name in found if name not in bads], run.where)
    if channels is not None:
        return match_channels(channels, found, run.where), channels
    picks = list(map(found.index, good_channels(run.signal, run.where)))
    if len(picks) > MAX_CHANNELS:
        raise InputError(
            f"{run.where} has {len(picks)} good EEG channels; it needs 1 to {MAX_CHANNELS}. Use `channels=`."
        )
    return picks, tuple(without_reference([found[index] for index in picks]))


def _band_pass(preparation: Preparation, sfreq: float, where: str) -> Callable[[Array], Array]:
    """What filters (signals, samples). Threads may share it."""
    sections = preparation.sections(sfreq, where)
    if preparation.causal:
        return lambda data: CausalFilter(sections)(data)
    # To the last bit what `mne.filter.filter_data` gives, without its checks of the filter at every call.
    ringing = _ringing_samples(*preparation.band, sfreq)
    return lambda data: scipy.signal.sosfiltfilt(sections, data, padlen=min(ringing, data.shape[-1] - 1))


@lru_cache
def _ringing_samples(low: float, high: float, sfreq: float) -> int:
    with quiet_libraries():
        return int(mne.filter.estimate_ringing_samples(Preparation((low, high)).sections(sfreq)))


def _cut_continuous(run: Recording, cues: Array, y: Array, picks: list[int], request: Request, sfreq: float) -> _Cuts:
    """Each unbroken piece is filtered alone, so that nothing rings across a join or out of a frozen stretch."""
    raw = run.signal
    preparation = request.preparation
    rate = run.signal.info["sfreq"]
    data = raw.get_data(picks)
    marks = Marks(raw, run.events, picks)
    invalid = _bridge_gaps(data, run, picks, request.drop_artefacts)
    frozen = _frozen(run, data) & ~invalid
    samples = marks.starts[cues]
    starts = samples + float(round(preparation.window[0] * rate))

    def reasons_to_drop(preparation: Preparation) -> dict[str, Array]:
        stops = starts + preparation.n_samples(rate)
        reasons = {
            "whose window lies outside the recording": (starts < 0) | (stops > raw.n_times),
            "cut by a pause in the recording": overlapping(np.minimum(starts, samples), stops, marks.pauses),
            "cut by a join in the recording": overlapping(starts, stops, marks.joins),
            _FROZEN: overlapping(starts, stops, spans(frozen)),
        }
        reasons["cued twice"] = _repeats(run, samples, y, np.any(list(reasons.values()), axis=0))
        if request.drop_artefacts:
            missing = np.r_[marks.filled_in, spans(invalid)]
            rejected = np.isin(samples, marks.rejected)
            reasons["with NaN or infinite samples"] = overlapping(starts, stops, missing)
            reasons["marked as artefacts"] = overlapping(starts, stops, marks.artefacts) | rejected
        return reasons

    kept = _kept(run, reasons_to_drop(preparation))
    if not kept.size:
        return _Cuts(np.empty(0), kept, preparation)
    if request.whole_trial:
        end = imagery_seconds(raw.annotations, run.events, run.imagery_seconds)[cues[kept]].min() + SLACK_SECONDS
        longer = preparation.lengthened(min(end, request.latest_end))
        while any(dropped[kept].any() for dropped in reasons_to_drop(longer).values()):
            longer = preparation.lengthened(longer.window[1] - END_STEP)
        preparation = longer
    stops = starts + preparation.n_samples(rate)
    if count := int(overlapping(starts, stops, marks.filled_in)[kept].sum()):
        advice = "They were interpolated; `drop_artefacts=True` drops these trials."
        logger.warning("%s: samples are missing (NaN) in %s. %s", run.where, counted(count, "trial"), advice)
    first = round(preparation.window[0] * sfreq)
    length = preparation.n_samples(sfreq)
    X = _room_for_trials(run, len(kept), len(picks), length)
    unbroken = pieces(frozen, np.r_[marks.joins, marks.pauses].ravel())
    # Padding that cannot ring into a trial stays in: version 1 output folders know their data to the last bit.
    padding = raw.n_times - unbroken[-1, 1]
    clear = unbroken[-1, 1] - stops[kept].max()
    if padding <= _PADDING_SECONDS * rate and clear > _RINGING_CYCLES * rate / preparation.band[0]:
        unbroken[-1, 1] = raw.n_times
    homes = np.searchsorted(unbroken[:, 0], starts[kept], side="right") - 1
    # Blocks of classes were recorded so only if the signal runs on from one into the next.
    is_sorted = is_sorted_by_class(y[kept])
    glued = seams(data, samples[kept]) if is_sorted else np.empty(0)
    is_made_up = is_sorted and bool(glued.size or np.diff(homes)[y[kept][1:] != y[kept][:-1]].any())
    spoilt = np.r_[marks.pauses, marks.filled_in, marks.artefacts, spans(invalid), spans(frozen)]
    seconds, has_pause = _pauses_before(run, marks, cues, kept, preparation, unbroken[homes], spoilt, glued)
    pauses = np.zeros((len(kept), len(picks), round(seconds * sfreq) * has_pause.any()), np.float32)
    band_pass = _band_pass(preparation, sfreq, run.where)

    def fill(home: int, rows: slice) -> None:
        start, stop = unbroken[home]
        piece = band_pass(resampled(data[rows, start:stop], rate, sfreq))
        for trial in np.flatnonzero(homes == home):
            cue = round((samples[kept[trial]] - start) * (sfreq / rate))
            X[trial, rows] = _window(piece, cue + first, length)
            if has_pause[trial]:
                pauses[trial, rows] = _window(piece, cue - pauses.shape[2], pauses.shape[2])

    for home in np.unique(homes):
        in_threads(partial(fill, home), _blocks(data[:, slice(*unbroken[home])]))
    return _Cuts(X, kept, preparation, pauses if pauses.size else None, not is_made_up)


def _pauses_before(
    run: Recording,
    marks: Marks,
    cues: Array,
    kept: Array,
    preparation: Preparation,
    homes: Array,
    spoilt: Array,
    glued: Array,
) -> tuple[float, Array]:
    """The pauses' length in seconds, and which of the kept trials have a clean one within their piece of `homes`."""
    rate = run.signal.info["sfreq"]
    lasting = imagery_spans(run.signal.annotations, run.events, run.imagery_seconds, cues, preparation.window[1])
    busy = np.column_stack([marks.starts, marks.starts + np.round(lasting * rate)])[lasting > 0]
    busy = np.r_[busy, glued[:, None] + [0, round(_RINGING_CYCLES / 2 * rate / preparation.band[0])]]
    stops = marks.starts[cues[kept]]
    seconds = pause_seconds(stops / rate, busy / rate)
    starts = stops - round(seconds * rate)
    is_clean = ~overlapping(starts, stops, np.r_[busy, spoilt]) & ~np.isin(stops, marks.rejected)
    return seconds, is_clean & (homes[:, 0] <= starts) & (stops <= homes[:, 1]) & (seconds > 0)


def _room_for_trials(run: Recording, *shape: int) -> Array:
    check_memory(8 * math.prod(shape), f"{run.where}: its trials", "Lower `resample=`, or shorten `window=`.")
    return np.empty(shape)


def _blocks(data: Array) -> list[slice]:
    """Along the first axis. A filter makes several copies of what it is given."""
    size = max(1, _BLOCK_VALUES // data[0].size)
    return [slice(start, start + size) for start in range(0, len(data), size)]


def _window(data: Array, first: int, length: int) -> Array:
    """Rounding to another rate can overshoot an edge by a sample."""
    first = max(0, min(first, data.shape[-1] - length))
    window = data[..., first : first + length]
    return window if window.shape[-1] == length else window.take(np.arange(length), axis=-1, mode="clip")


def _kept(run: Recording, reasons: Mapping[str, Array]) -> Array:
    """The positions of the trials that no reason drops. The others are counted."""
    keep = np.ones_like(next(iter(reasons.values())))
    for reason, dropped in reasons.items():
        if count := int((keep & dropped).sum()):
            logger.warning("%s: dropped %d of %s %s.", run.where, count, counted(len(keep), "trial"), reason)
        keep &= ~dropped
    return np.flatnonzero(keep)


def _frozen(run: Recording, data: Array) -> Array:
    """One flat channel is no frozen recording, even if it is the only one asked for."""
    rate = run.signal.info["sfreq"]
    frozen = frozen_samples(data if len(data) > 1 else np.nan_to_num(run.signal.get_data()), rate)
    if long := [
        f"{start:.1f} to {stop:.1f} s" for start, stop in spans(frozen) / rate if stop - start > _PADDING_SECONDS
    ]:
        times = ", ".join(long[:3]) + ", and more" * (len(long) > 3)
        logger.warning("%s: all channels are frozen or zeroed from %s. Events there may be lost too.", run.where, times)
    return frozen


def _bridge_gaps(data: Array, run: Recording, picks: list[int], allowed: bool) -> Array:
    """Interpolate over non-finite samples. Returns where any channel had one."""
    broken = ~np.isfinite(data)
    for row in np.flatnonzero(broken.any(axis=1)):
        gap = broken[row]
        if not allowed or gap.all():
            raise InputError(
                f"{run.where}: the channel {run.signal.ch_names[picks[row]]} has NaN or infinite samples, "
                f"first at {run.signal.times[gap.argmax()]:.2f} s. Leave it out (`channels=`)"
                + ("." if gap.all() else ", or drop the trials that they touch (`drop_artefacts=`).")
            )
        fill_in(data[row], gap)
    return np.asarray(broken.any(axis=0))


def _repeats(run: Recording, samples: Array, y: Array, dropped: Array) -> Array:
    repeated = np.r_[False, np.diff(samples) == 0] & ~dropped
    for index in np.flatnonzero(repeated):
        if y[index] != y[index - 1]:
            raise InputError(
                f"{run.where}: the events {y[index - 1]} and {y[index]} fall on the same sample, so they cannot "
                f"both be cues. {events_found(run.descriptions())} {NAME_EVENTS}"
            )
    return repeated


def _run_names(run: Recording, cues: Array) -> Array:
    """A GDF file may hold a whole session, with a mark at the start of each run."""
    annotations = run.signal.annotations
    starts = annotations.onset[annotations.description == GDF_NEW_RUN]
    _, parts = np.unique(np.searchsorted(starts, annotations.onset[cues], side="right"), return_inverse=True)
    if not parts.any():
        return np.full(len(cues), run.name)
    return np.array([str(part) if run.name == "0" else f"{run.name}.{part}" for part in parts])


def _covered(run: Recording, preparation: Preparation, sfreq: float) -> Preparation:
    start = float(run.signal.tmin)
    stop = start + len(run.signal.times) / run.signal.info["sfreq"]
    low, high = preparation.window
    if start - 0.5 / sfreq < low and high < stop + 0.5 / sfreq:
        return preparation
    return shrunk(preparation, start, stop, f"{run.where}: the epochs run from {start:g} to {stop:g} s")


def shrunk(preparation: Preparation, start: float, stop: float, span: str) -> Preparation:
    """The default window, cut to the times from `start` to `stop`, which `span` describes. Any other is refused."""
    low, high = preparation.window
    window = (round(max(low, start), 6), round(min(high, stop), 6))
    if preparation.window != Preparation().window or window[1] - window[0] < (high - low) / 4:
        raise InputError(f"{span}, which does not cover {low:g} to {high:g} s. Choose a `window=` within it.")
    logger.warning("%s, so the window is %g to %g s.", span, *window)
    return replace(preparation, window=window)


def _cut_epochs(
    run: Recording, cues: Array, picks: list[int], preparation: Preparation, sfreq: float
) -> tuple[Array, Array]:
    epochs = run.signal
    rate = run.signal.info["sfreq"]
    names = [epochs.ch_names[index] for index in picks]
    data = check_trials(epochs.get_data(picks, verbose="error"), run.where, names, "epochs")[0]
    first = max(0, round((preparation.window[0] - epochs.tmin) * rate))
    window = slice(first, first + preparation.n_samples(rate))
    frozen = np.array([frozen_samples(data[cue], rate) & (len(picks) > 1) for cue in cues])
    kept = _kept(run, {_FROZEN: frozen[:, window].sum(axis=1) > 0})
    if not kept.size:
        return np.empty(0), kept
    for trial in kept[frozen[kept].any(axis=1)]:  # a step beside the window would ring into it
        start, stop = next(piece for piece in spans(~frozen[trial]) if piece[1] > first)
        data[cues[trial]] = data[cues[trial]][:, np.arange(data.shape[2]).clip(start, stop - 1)]
    X = _room_for_trials(run, len(kept), len(picks), preparation.n_samples(sfreq))
    first = round(preparation.window[0] * sfreq) - round(epochs.tmin * sfreq)
    for rows in _blocks(data[: len(kept)]):
        block = resampled(data[cues[kept[rows]]], rate, sfreq)
        if epochs.info["highpass"] < preparation.band[0] or epochs.info["lowpass"] > preparation.band[1]:
            block = _band_pass(preparation, sfreq, run.where)(block.reshape(-1, block.shape[2])).reshape(block.shape)
        X[rows] = _window(block, first, X.shape[2])
    return X, kept
