"""The one path from a recording to trials: pick channels, resample, filter, cut."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import mne
import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.limits import MAX_CHANNELS, check_memory
from bci_mtml.core.types import Array
from bci_mtml.core.validation import check_trials
from bci_mtml.data.channels import match_channels, present_channels
from bci_mtml.data.epochs import event_names, good_channels
from bci_mtml.data.preparation import CausalFilter, Preparation
from bci_mtml.data.trials import UNLABELLED, Trials
from bci_mtml.data.units import MICROVOLTS_PER_VOLT, is_in_volts
from bci_mtml.datasets.events import GDF_NEW_RUN, GDF_REJECTED_TRIAL, cue_classes, is_artefact
from bci_mtml.datasets.names import counted, natural_key
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.signals import resampled

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """One recording, with EEG channels only and its events as annotations. `where` names it in messages."""

    signal: mne.io.BaseRaw | mne.BaseEpochs
    where: str
    subject: str
    session: str = "0"
    name: str = "0"
    events: Mapping[str, str] | None = None

    def descriptions(self) -> list[str]:
        """What each annotation, or each epoch's event, is called."""
        if isinstance(self.signal, mne.BaseEpochs):
            return event_names(self.signal)
        return self.signal.annotations.description.tolist()


def cut(run: Run, request: Request) -> Trials | None:
    """The run's trials of the requested classes, or None if it has none."""
    descriptions = run.descriptions()
    classes = cue_classes(descriptions, run.events)
    if request.classes is not None:
        wanted = [natural_key(name) for name in (*request.classes, UNLABELLED)]
        classes = {event: name for event, name in classes.items() if natural_key(name) in wanted}
    cues = np.flatnonzero([description in classes for description in descriptions])
    if not cues.size:
        return None
    y = np.array([classes[descriptions[cue]] for cue in cues])
    picks, ch_names = _pick_channels(run, request)
    sfreq = float(request.resample or run.signal.info["sfreq"])
    request.preparation.sections(run.signal.info["sfreq"], run.where)
    if request.preparation.n_samples(sfreq) < 2:
        raise InputError(f"At {sfreq:g} Hz the window holds under 2 samples. Widen `window=` (in seconds).")
    if isinstance(run.signal, mne.BaseEpochs):
        preparation = _covered(run, request.preparation, sfreq)
        X, names = _cut_epochs(run, cues, picks, preparation, sfreq), np.full(len(cues), run.name)
    else:
        preparation = request.preparation
        X, kept = _cut_continuous(run, cues, y, picks, request, sfreq)
        y, names = y[kept], _run_names(run, cues[kept])
    if not len(X):
        return None
    X, _ = check_trials(X, run.where, ch_names, "epochs")
    if is_in_volts(X):
        X = X * MICROVOLTS_PER_VOLT
    subject, session = np.full(len(X), run.subject), np.full(len(X), run.session)
    return Trials(X, "epochs", y, subject, session, names, run.where, ch_names, sfreq, preparation)


def _pick_channels(run: Run, request: Request) -> tuple[list[int], tuple[str, ...]]:
    found, channels = run.signal.ch_names, request.channels
    if request.optional_channels:
        channels = present_channels(request.optional_channels, good_channels(run.signal, run.where), run.where)
    if channels is not None:
        return match_channels(channels, found, run.where), channels
    picks = list(map(found.index, good_channels(run.signal, run.where)))
    if len(picks) > MAX_CHANNELS:
        raise InputError(
            f"{run.where} has {len(picks)} good EEG channels; it needs 1 to {MAX_CHANNELS}. Use `channels=`."
        )
    return picks, tuple(found[index] for index in picks)


def _band_pass(data: Array, preparation: Preparation, sfreq: float, where: str) -> Array:
    """Filter (signals, samples)."""
    sections = preparation.sections(sfreq, where)
    if preparation.causal:
        return CausalFilter(sections)(data)
    design = {"sos": sections, "output": "sos"}
    return mne.filter.filter_data(data, sfreq, *preparation.band, method="iir", iir_params=design, verbose="error")


def _cut_continuous(
    run: Run, cues: Array, y: Array, picks: list[int], request: Request, sfreq: float
) -> tuple[Array, Array]:
    """The epochs, and the positions of the cues that they belong to."""
    raw, preparation = run.signal, request.preparation
    data = raw.get_data(picks)
    gaps = _bridge_gaps(data, run, picks, request.drop_artefacts)
    data = resampled(data, raw.info["sfreq"], sfreq)
    onsets = raw.annotations.onset[cues] - raw.first_time
    samples = np.round(np.round(onsets * raw.info["sfreq"]) * (sfreq / raw.info["sfreq"])).astype(int)
    first, length = round(preparation.window[0] * sfreq), preparation.n_samples(sfreq)
    outside = (samples + float(first) < 0) | (samples + float(first + length) > data.shape[1])
    reasons = {"whose window lies outside the recording": outside, "cued twice": _repeats(run, samples, y)}
    if request.drop_artefacts:
        reasons["marked as artefacts"] = _marked(run, onsets, preparation.window)
        start, stop = np.searchsorted(gaps, [onsets + edge for edge in preparation.window])
        reasons["with NaN or infinite samples"] = stop > start
    keep = np.ones(len(cues), dtype=bool)
    for reason, dropped in reasons.items():
        if count := int((keep & dropped).sum()):
            logger.warning("%s: dropped %d of %s %s.", run.where, count, counted(len(cues), "trial"), reason)
        keep &= ~dropped
    kept = np.flatnonzero(keep)
    if not kept.size:
        return np.empty(0), kept
    check_memory(8 * len(kept) * len(picks) * length, f"{run.where}: its trials", "Shorten `window=`.")
    info = mne.create_info(len(picks), sfreq, "eeg")
    filtered = mne.io.RawArray(_band_pass(data, preparation, sfreq, run.where), info, verbose="error")
    events = np.column_stack([samples[kept] + first, np.zeros_like(kept), np.ones_like(kept)])
    epochs = mne.Epochs(filtered, events, tmin=0, tmax=(length - 1) / sfreq, baseline=None, verbose="error")
    return epochs.get_data(verbose="error"), kept


def _bridge_gaps(data: Array, run: Run, picks: list[int], allowed: bool) -> Array:
    """Interpolate over non-finite samples, which the filter would spread everywhere. Returns their times."""
    broken, times = ~np.isfinite(data), run.signal.times
    for row in np.flatnonzero(broken.any(axis=1)):
        gap = broken[row]
        if not allowed or gap.all():
            raise InputError(
                f"{run.where}: the channel {run.signal.ch_names[picks[row]]} has NaN or infinite samples, "
                f"first at {times[gap.argmax()]:.2f} s. Leave it out (`channels=`)"
                + ("." if gap.all() else ", or drop the trials that they touch (`drop_artefacts=`).")
            )
        data[row, gap] = np.interp(times[gap], times[~gap], data[row, ~gap])
    return times[broken.any(axis=0)]


def _repeats(run: Run, samples: Array, y: Array) -> Array:
    repeated = np.r_[False, np.diff(samples) == 0]
    for index in np.flatnonzero(repeated):
        if y[index] != y[index - 1]:
            raise InputError(
                f"{run.where}: the events {y[index - 1]} and {y[index]} fall on the same sample. "
                "Say which events are cues, as in `events='T1=left_hand T2=right_hand'`."
            )
    return repeated


def _marked(run: Run, onsets: Array, window: tuple[float, float]) -> Array:
    annotations, descriptions = run.signal.annotations, run.descriptions()
    starts = annotations.onset - run.signal.first_time
    classes = cue_classes(descriptions, run.events) | cue_classes(descriptions, None)
    all_cues = starts[[description in classes for description in descriptions]]
    marked = np.zeros(len(onsets), dtype=bool)
    for start, duration, description in zip(starts, annotations.duration, descriptions, strict=True):
        if is_artefact(description):
            marked |= (start < onsets + window[1]) & (start + duration > onsets + window[0])
        elif description == GDF_REJECTED_TRIAL:  # stands at the trial's start, before its cue
            marked |= np.isin(onsets, all_cues[all_cues >= start][:1])
    return marked


def _run_names(run: Run, cues: Array) -> Array:
    """A GDF file may hold a whole session, with a mark at the start of each run."""
    annotations = run.signal.annotations
    starts = annotations.onset[annotations.description == GDF_NEW_RUN]
    _, parts = np.unique(np.searchsorted(starts, annotations.onset[cues], side="right"), return_inverse=True)
    if not parts.any():
        return np.full(len(cues), run.name)
    return np.array([str(part) if run.name == "0" else f"{run.name}.{part}" for part in parts])


def _covered(run: Run, preparation: Preparation, sfreq: float) -> Preparation:
    """The default window shrinks to what the epochs cover; any other has to fit."""
    start = float(run.signal.tmin)
    stop = start + len(run.signal.times) / run.signal.info["sfreq"]
    low, high = preparation.window
    if start - 0.5 / sfreq < low and high < stop + 0.5 / sfreq:
        return preparation
    span = f"{run.where}: the epochs run from {start:g} to {stop:g} s"
    window = (round(max(low, start), 6), round(min(high, stop), 6))
    if preparation.window != Preparation().window or window[1] - window[0] < (high - low) / 4:
        raise InputError(f"{span}, which does not cover {low:g} to {high:g} s. Choose a `window=` within it.")
    logger.warning("%s, so the window is %g to %g s.", span, *window)
    return replace(preparation, window=window)


def _cut_epochs(run: Run, cues: Array, picks: list[int], preparation: Preparation, sfreq: float) -> Array:
    epochs, length = run.signal, preparation.n_samples(sfreq)
    names = [epochs.ch_names[index] for index in picks]
    data, _ = check_trials(epochs.get_data(picks, verbose="error"), run.where, names, "epochs")
    data = resampled(data[cues], epochs.info["sfreq"], sfreq)
    if epochs.info["highpass"] < preparation.band[0] or epochs.info["lowpass"] > preparation.band[1]:
        data = _band_pass(data.reshape(-1, data.shape[2]), preparation, sfreq, run.where).reshape(data.shape)
    first = round(preparation.window[0] * sfreq) - round(epochs.tmin * sfreq)
    first = max(0, min(first, data.shape[2] - length))  # rounding can overshoot an edge by one sample
    return data[..., first : first + length]
