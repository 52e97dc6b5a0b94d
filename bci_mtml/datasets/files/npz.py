"""Trials that come already cut, in an `.npz` archive."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from bci_mtml.datasets.channels import channel_key, is_eeg, match_channels, present_channels
from bci_mtml.datasets.electrodes import layout_positions
from bci_mtml.datasets.files.layout import GROUPS, Entry
from bci_mtml.datasets.gathering import FileTrials, join
from bci_mtml.datasets.inputs import in_metres
from bci_mtml.datasets.montage import place_channels
from bci_mtml.datasets.names import choose, listing
from bci_mtml.datasets.preparation import resampled
from bci_mtml.datasets.request import UNUSED_CHANNEL, Request, check_name_count
from bci_mtml.datasets.stretches import frozen_samples
from bci_mtml.datasets.trials import UNLABELLED, Place, Trials, conditions_among
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT, is_in_volts
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import note_inputs, read_arrays
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import Kind, as_text, check_trials, group_name

logger = logging.getLogger(__name__)

Names = tuple[str, ...] | None
_KNOWN_ARRAYS = ("X", "y", "subject", "session", "run", "ch_names", "sfreq")
_OTHER_SPELLINGS = {"subjects": "subject", "sessions": "session", "runs": "run", "labels": "y"}
_USUAL_RATE = 250  # Hz, to judge how long a signal stands still in an archive that gives no rate


def load_archives(entries: list[Entry], request: Request, source: str) -> list[Trials]:
    """Read one archive or several, keeping the order of their rows."""
    note_inputs(entry.file for entry in entries)
    files = [_at_rate(_read(entry, request), request.resample) for entry in entries]
    for other in files[1:]:
        if _described(files[0]) != _described(other):
            both = ", and ".join(f"{trials.source} holds {_described(trials)}" for trials in (files[0], other))
            raise InputError(f"{both}. Prepare them alike, or give them one at a time.")
    if len(files) > 1:
        parts = [FileTrials(trials, frozenset(map(channel_key, trials.ch_names or ()))) for trials in files]
        files = join(parts, request, source, refuse_copies=True)
    return _chosen(files, request, source)


def _described(trials: Trials) -> str:
    channels = "named channels" if trials.ch_names else f"{trials.X.shape[1]} unnamed channels"
    rate = f" at {trials.sfreq:g} Hz" if trials.sfreq else ""
    length = f" and {trials.X.shape[2]} samples{rate}" if trials.kind == "epochs" else ""
    return f"{trials.kind} of {channels}{length}"


def _chosen(records: list[Trials], request: Request, source: str) -> list[Trials]:
    if request.events is not None:
        records = [_rename_classes(trials, request) for trials in records]
    asked = {"subject": request.subjects, "session": request.sessions, "y": request.classes}
    for column, wanted in asked.items():
        found = {name for trials in records for name in getattr(trials, column).tolist()} - {UNLABELLED}
        if wanted is not None and found:
            names = [*choose(wanted, found, "class" if column == "y" else column, source), UNLABELLED]
            records = [trials.select(np.isin(getattr(trials, column), names)) for trials in records]
    if request.drop_artefacts:
        logger.warning("%s marks no artefacts, so no trials are dropped.", source)
    return [trials for trials in records if len(trials)]


def _read(entry: Entry, request: Request) -> Trials:
    path = entry.file
    arrays, others = _known_arrays(path)
    ch_names, places = _named_channels(arrays, request, str(path))
    X, kind, ch_names = _checked_channels(arrays["X"], ch_names, request, str(path))
    defaults = {"y": UNLABELLED} | {name: getattr(entry, name) for name in GROUPS}
    stored = {name: values for name, values in arrays.items() if name not in GROUPS or name in entry.unstated}
    y, subject, session, run = (_column(stored, name, default, path) for name, default in defaults.items())
    conditions = conditions_among({name: _as_text(each) for name, each in others.items() if each.shape == y.shape}, y)
    if ignored := set(others) - set(conditions):
        logger.warning("%s: ignoring %s; known arrays are %s.", path, listing(ignored), ", ".join(_KNOWN_ARRAYS))
    conditions |= {name: np.full(len(y), value) for name, value in entry.conditions.items()}
    if kind == "epochs" and ch_names is None and X.shape[1] > 2 * X.shape[2]:
        remedy = "If the epochs are transposed (trials, samples, channels), save X.transpose(0, 2, 1)."
        logger.warning("%s is read as %d channels of %d samples. %s", path, *X.shape[1:], remedy)
    rates = np.unique(arrays.get("sfreq", ()))
    if "sfreq" in arrays and (rates.size != 1 or rates.dtype.kind not in "fiu" or not 0 < rates[0] < np.inf):
        raise InputError(f"{path}: 'sfreq' must be one positive number, the sampling rate in Hz.")
    sfreq = float(rates[0]) if rates.size else None
    trials = Trials(X, kind, y, subject, session, run, str(path), ch_names, sfreq, conditions=conditions)
    by_key = {channel_key(name): place for name, place in places.items()}
    positions = {name: by_key[key] for name in ch_names or () if (key := channel_key(name)) in by_key}
    return _in_microvolts(_without_frozen(replace(trials, positions=positions).with_order_judged()))


def _named_channels(arrays: dict[str, Array], request: Request, where: str) -> tuple[Names, dict[str, Place]]:
    """The names of all the channels, if they have any, and their positions."""
    X = arrays["X"]
    names = tuple(_as_text(arrays["ch_names"].ravel()).tolist()) if "ch_names" in arrays else None
    if request.channel_names and X.ndim == 3:
        check_name_count(names := request.channel_names, X.shape[1], where)
    if not request.montage or X.ndim != 3:
        return names, in_metres(layout_positions(names)) if names else {}
    names = names or tuple(f"Channel {number + 1}" for number in range(X.shape[1]))
    used = [name for name in names if name != UNUSED_CHANNEL]
    placed, places = place_channels(used, request.montage, where)
    renamed = dict(zip(used, placed, strict=True))
    return tuple(renamed.get(name, name) for name in names), places


def _without_frozen(trials: Trials) -> Trials:
    """As in a recording. Of a covariance, only a trial that is frozen throughout shows."""
    if trials.X.shape[1] < 2:  # one flat channel is no frozen recording
        return trials
    if trials.kind == "epochs":
        frozen = np.array([frozen_samples(trial, trials.sfreq or _USUAL_RATE).any() for trial in trials.X])
    else:
        frozen = np.array([not trial.any() for trial in trials.X])
    if frozen.all():
        raise InputError(f"{trials.source}: every trial is frozen or zeroed in part. Cut off any padding.")
    if frozen.any():
        dropped = f"dropped {frozen.sum()} of {len(trials)} trials whose signal is frozen or zeroed"
        numbers = listing(map(str, np.flatnonzero(frozen)))
        logger.warning("%s: %s (counting from 0: %s).", trials.source, dropped, numbers)
    return trials.select(~frozen) if frozen.any() else trials


def _known_arrays(path: Path) -> tuple[dict[str, Array], dict[str, Array]]:
    """The arrays that have a meaning, under their usual names; and the others."""
    stored = read_arrays(path)
    spellings = {name.lower(): name for name in _KNOWN_ARRAYS} | _OTHER_SPELLINGS
    arrays = {name: stored.pop(name) for name in _KNOWN_ARRAYS if name in stored}
    for name in list(stored):
        if (known := spellings.get(name.lower())) and known not in arrays:
            arrays[known] = stored.pop(name)
    if "X" not in arrays:
        raise InputError(
            f"{path} has no array 'X' (it has: {listing([*arrays, *stored])}). "
            "Save it with np.savez(path, X=trials, y=classes, subject=subjects)."
        )
    return arrays, stored


def _as_text(values: Array) -> Array:
    if values.dtype.kind == "S":
        return as_text(np.char.decode(values, "utf-8", "replace"))
    if values.dtype.kind == "f":  # MATLAB's 1.0 is the class or subject 1
        return np.array([UNLABELLED if np.isnan(value) else f"{value:.15g}" for value in values.tolist()])
    return as_text(np.char.strip(values.astype(str)))


def _column(arrays: dict[str, Array], name: str, default: str, path: Path) -> Array:
    n_trials = len(arrays["X"])
    values = arrays.get(name, np.array(default))
    if values.size == 1 and (name != "y" or name not in arrays):
        values = np.repeat(values, n_trials)
    if values.size != n_trials or n_trials not in values.shape:
        raise InputError(
            f"{path}: '{name}' has the shape {values.shape}, but X has {n_trials} trials along its first "
            "axis. Give one value for each trial."
        )
    text = _as_text(values.ravel())
    if name != "y" and (blank := np.flatnonzero(text == "")).size:
        raise InputError(f"{path}: trial {blank[0]} (counting from 0) has no {name}. Fill it in.")
    return text


def _rename_classes(trials: Trials, request: Request) -> Trials:
    found = set(trials.y.tolist()) - {UNLABELLED}
    names = {UNLABELLED: UNLABELLED}
    for event, name in (request.events or {}).items() if found else ():
        names |= dict.fromkeys(choose([event], found, "event", trials.source), group_name(name))
    kept = trials.select(np.isin(trials.y, list(names)))
    if len(kept) < len(trials):
        logger.warning("%s: left out %d trials that `events=` gives no class.", trials.source, len(trials) - len(kept))
    return replace(kept, y=np.array([names[label] for label in kept.y]))


def _checked_channels(X: Array, found: Names, request: Request, where: str) -> tuple[Array, Kind, Names]:
    """Pick before checking the values, so that a broken channel can be left out."""
    wanted = request.channels or request.optional_channels
    if found and request.optional_channels:
        wanted = present_channels(request.optional_channels, found, where)
    elif found and request.channel_names:
        wanted = wanted or tuple(name for name in found if name != UNUSED_CHANNEL and is_eeg(name))
    if found is None or X.ndim != 3 or X.shape[1] != len(found):
        X, kind = check_trials(X, where, found)
        if wanted is not None:
            if len(wanted) != X.shape[1]:
                raise InputError(
                    f"{where} has {X.shape[1]} unnamed channels, so {listing(wanted)} cannot be picked from "
                    "them. Save their names in it as 'ch_names', or give them (`channel_names=`)."
                )
            logger.warning("%s has no 'ch_names'; taking its channels to be %s.", where, ", ".join(wanted))
        return X, kind, wanted
    if wanted is None:
        if len(wanted := tuple(filter(is_eeg, found))) in (0, len(found)):
            return *check_trials(X, where, found), found
        logger.info("%s: leaving out %s, as not EEG.", where, listing(set(found) - set(wanted)))
    picks = match_channels(wanted, found, where)
    square = X.shape[1] == X.shape[2] and check_trials(np.nan_to_num(X), where)[1] == "covariances"
    X = X[:, picks][:, :, picks] if square else X[:, picks]
    return *check_trials(X, where, wanted, "covariances" if square else "epochs"), wanted


def _in_microvolts(trials: Trials) -> Trials:
    scale = np.ones(len(trials))
    for subject in np.unique(trials.subject):
        rows = trials.subject == subject
        if is_in_volts(trials.X[rows], trials.kind, declared=False):
            scale[rows] = MICROVOLTS_PER_VOLT ** (2 if trials.kind == "covariances" else 1)
    return trials if (scale == 1).all() else replace(trials, X=trials.X * scale[:, None, None])


def _at_rate(trials: Trials, sfreq: float | None) -> Trials:
    if sfreq is None or trials.kind == "covariances":
        return trials
    if trials.sfreq is None:
        logger.warning("%s has no 'sfreq', so it is not resampled to %g Hz.", trials.source, sfreq)
        return trials
    n_samples = round(trials.X.shape[2] * sfreq / trials.sfreq)
    if n_samples < 2:
        raise InputError(f"{trials.source}: at {sfreq:g} Hz a trial has under 2 samples. Raise `resample=`.")
    return replace(trials, X=resampled(trials.X, trials.sfreq, sfreq)[..., :n_samples], sfreq=sfreq)
