"""Cutting many runs alike, and joining their trials with no signal in them twice."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from bci_mtml.datasets.cache import Shelf
from bci_mtml.datasets.channels import channel_key, channel_keys, check_same_naming, match_channels
from bci_mtml.datasets.events import GDF_HIDDEN_CUE, NAME_EVENTS, cue_classes, events_found, find_event
from bci_mtml.datasets.names import choose, counted, listing
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.trials import UNLABELLED, Trials, is_sorted_by_class, rows_by
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    from bci_mtml.datasets.cutting import Recording

logger = logging.getLogger(__name__)

CHANNEL_SET = "channel_set"  # the condition that tells two caps apart, where nothing else does
_DIRECTIONS = 16
_BLOCK_VALUES = 2**17
_SAME = 0.03  # of a trial's size: a copy in another format differs by its rounding, and another trial by about 1.4
_NEARER = 4  # times, than any trial of the same recording: the trials of a test signal are all alike
_COMPONENTS = 8
_TONE = 0.5  # of a component's power, at two neighbouring frequencies
_FEWEST_TRIALS, _COMPARED_TRIALS = 3, 16
_COMPARED_FILES = 30  # of those with the same cues: in some studies, that is every file
_SHARED = 0.3  # the least sum of the components' squared correlations
_ABOVE_CHANCE = 4  # times what the same trials share when they are paired wrongly

ReadRuns = Callable[[], Iterable["Recording"]]


class FileTrials(NamedTuple):
    """One file's trials. `recorded` are all its EEG channels, also those that are bad or not asked for."""

    trials: Trials
    recorded: frozenset[str]


def join(parts: list[FileTrials], request: Request, source: str, refuse_copies: bool) -> list[Trials]:
    """One record; or with `request.by_cap`, each file's, on the channels of its cap. Empties `parts`."""
    if refuse_copies:
        _leave_out_derivatives(parts, source)
    files = _told_apart(parts) if request.by_cap else [part.trials for part in parts]
    caps = list(map(_cap_of, files)) if request.by_cap else [()] * len(files)
    parts.clear()
    channels = {
        cap: request.channels
        or _shared_channels([trials for trials, other in zip(files, caps, strict=True) if other == cap])
        for cap in dict.fromkeys(caps)
    }
    for index, cap in enumerate(caps):
        files[index] = _on_channels(files[index], channels[cap])
    for names in dict.fromkeys(channels.values()):
        _check_for_copies([trials for trials in files if (trials.ch_names or ()) == names], source, refuse_copies)
    is_in_order = not _has_a_part_for_each_class(files)
    files = [replace(one, source=source, in_recording_order=is_in_order and one.in_recording_order) for one in files]
    return files if request.by_cap else [Trials.drained(files)]


def _on_channels(trials: Trials, names: tuple[str, ...]) -> Trials:
    if not names or names == trials.ch_names:
        return trials
    picked = trials.pick(match_channels(names, trials.ch_names or (), trials.source))
    spellings = dict(zip(picked.ch_names or (), names, strict=True))
    return replace(picked, ch_names=names, positions={spellings[own]: at for own, at in picked.positions.items()})


def _check_for_copies(files: list[Trials], source: str, refuse: bool) -> None:
    if files[0].kind == "epochs" and (copy := _find_copy(files)):
        if refuse:
            raise InputError(f"{_copy_problem(*copy)} Keep only one of them in {source}.")
        logger.warning("%s", _copy_problem(*copy))


def _leave_out_derivatives(parts: list[FileTrials], source: str) -> None:
    """Where the names do not show which of the two is the original, or whose it is, the user must choose."""
    left_out = set()
    for original, copy in find_derivatives([part.trials for part in parts]):
        if not is_named_after(copy.source, original.source) or len(copy) > len(original):
            problem = _copy_problem(original.source, copy.source, min(len(copy), len(original)))
            raise InputError(f"{problem} Keep only one of them in {source}.")
        logger.warning("Leaving out %s, which holds the same recording as %s.", copy.source, original.source)
        left_out.add(id(copy))
    parts[:] = [part for part in parts if id(part.trials) not in left_out]


def _copy_problem(original: str, copy: str, count: int) -> str:
    return (
        f"{copy} is a copy of {original}: they share the signal of {counted(count, 'trial')}, "
        "so a method would be tested on what it was trained on."
    )


def _cap_of(trials: Trials) -> tuple[str, ...]:
    """A cap is put on once for each person, session and condition."""
    conditions = (str(values[0]) for values in trials.lasting_conditions().values())
    return str(trials.subject[0]), str(trials.session[0]), *conditions


def _told_apart(parts: list[FileTrials]) -> list[Trials]:
    """With one more condition, if a person's session was recorded with two sets of channels."""
    if len({(_cap_of(trials), recorded) for trials, recorded in parts}) == len(
        {_cap_of(trials) for trials, _ in parts}
    ):
        return [part.trials for part in parts]
    names: dict[frozenset[str], str] = {}
    for recorded in dict.fromkeys(part.recorded for part in parts):
        alike = sum(len(other) == len(recorded) for other in names)
        names[recorded] = f"{len(recorded)} channels" + f" ({alike + 1})" * bool(alike)
    return [
        replace(trials, conditions={**trials.conditions, CHANNEL_SET: np.full(len(trials), names[recorded])})
        for trials, recorded in parts
    ]


def _has_a_part_for_each_class(files: list[Trials]) -> bool:
    """As `left.edf` and `right.edf` have. Nothing then shows that the session was recorded class by class."""
    trials = Trials.joined([file.without_signal() for file in files])
    parts = np.repeat(np.arange(len(files)), list(map(len, files)))
    sessions = ((trials.y[rows], parts[rows]) for rows in rows_by([trials.subject, trials.session]).values())
    return any(is_sorted_by_class(y) and np.diff(homes)[y[1:] != y[:-1]].any() for y, homes in sessions)


def _shared_channels(parts: list[Trials]) -> tuple[str, ...]:
    everywhere = {channel_key(name): name for part in reversed(parts) for name in part.ch_names or ()}
    shared = set(everywhere)
    for part in parts:
        check_same_naming(parts[0].ch_names or (), part.ch_names or (), part.source)
        if lacking := shared - set(map(channel_key, part.ch_names or ())):
            shared -= lacking
            names = listing(everywhere[key] for key in lacking)
            if len(shared) < 2:
                raise InputError(
                    f"{part.source} lacks the channels {names}, which leaves the files under two in common. "
                    f"It has {listing(part.ch_names or ())}. Give the same electrodes the same names, "
                    "if need be with `channel_names=`."
                )
            logger.warning("%s lacks the channel(s) %s, so they are left out everywhere.", part.source, names)
    return tuple(name for name in parts[0].ch_names or () if channel_key(name) in shared)


def find_derivatives(files: list[Trials]) -> Iterator[tuple[Trials, Trials]]:
    """Each original with a file whose channels are filtered mixtures of its own, as after ICA or a Laplacian.

    Two files are compared if they have the same cues, or if one is named after the other.
    """
    files = [trials for trials in files if trials.kind == "epochs" and len(trials) >= _FEWEST_TRIALS]
    files.sort(key=lambda trials: len(_words(trials.source)))
    spectra = cache(lambda index: _component_spectra(files[index].loaded().X, files[index].y))
    originals: list[int] = []
    by_cues: dict[tuple[str, ...], list[int]] = {}
    for index, trials in enumerate(files):
        alike = by_cues.setdefault(tuple(trials.y.tolist()), [])
        namesakes = [other for other in originals if is_named_after(trials.source, files[other].source)]
        for other in dict.fromkeys([*namesakes, *alike[-_COMPARED_FILES:]]):
            pairings = _pairings(spectra(other), spectra(index), files[other].y, trials.y)
            if files[other].source != trials.source and any(_share_signal(*pair) for pair in pairings):
                yield files[other], trials
                break
        else:
            originals.append(index)
            alike.append(index)


def is_named_after(copy: str, original: str) -> bool:
    """As `raw_csd.fif` is after `raw.fif`, and `filtered/anna.fif` after `anna.edf`."""
    return _words(original) < _words(copy)


@lru_cache(2**14)
def _words(path: str) -> frozenset[tuple[str, int]]:
    """Each with its count, so that `1/run_2` is not named after `1/run_1`."""
    words = Counter(re.findall(r"[^\W_]+", os.path.splitext(path.removesuffix(".gz"))[0].casefold()))
    return frozenset((word, n) for word in words.keys() - {"raw", "eeg"} for n in range(words[word]))


def _component_spectra(X: Array, y: Array) -> Array:
    """(trials, components, frequencies): the strongest uncorrelated components, without what a class's cue evokes."""
    spectra = np.fft.rfft(_balanced(X).reshape(X.shape).astype(np.float32))
    for label in np.unique(y):
        spectra[y == label] -= spectra[y == label].mean(axis=0)
    powers, axes = np.linalg.eigh((spectra @ spectra.conj().mT).real.mean(axis=0))
    strong = np.flatnonzero(powers > 1e-4 * powers[-1])[-_COMPONENTS:]
    components = (axes[:, strong] / np.sqrt(powers[strong])).T @ spectra
    # Different recordings may share a hum or a test signal.
    shares = (np.abs(components) ** 2).mean(axis=0)
    return components[:, (shares[:, 1:] + shares[:, :-1]).max(axis=1) < _TONE]


def _pairings(original: Array, copy: Array, cues: Array, copied_cues: Array) -> Iterator[tuple[Array, Array]]:
    """The ways in which the trials may belong together: where their cues agree, or each with its likest."""
    if not (original.size and copy.size) or original.shape[2] != copy.shape[2]:
        return
    copy = copy[:_COMPARED_TRIALS]
    for start in range(len(cues) - len(copied_cues) + 1):
        if np.array_equal(cues[start : start + len(copied_cues)], copied_cues):
            yield original[start : start + len(copy)], copy
    if not np.array_equal(cues, copied_cues):
        own, others = (np.linalg.qr(spectra.mT)[0] for spectra in (copy, original))
        likest = [np.linalg.norm(trial.conj().T @ others, axis=(1, 2)).argmax() for trial in own]
        partners, rows = np.unique(likest, return_index=True)
        yield original[partners], copy[rows]


def _share_signal(original: Array, copy: Array) -> bool:
    shared = _shared(original, copy)
    return shared > _SHARED and shared > _ABOVE_CHANCE * _shared(np.roll(original, 1, axis=0), copy)


def _shared(one: Array, other: Array) -> float:
    """The sum of the components' squared correlations, at the best delay, since a filter may delay the signal."""
    by_delay = np.fft.ifft(one.transpose(2, 1, 0) @ other.conj().transpose(2, 0, 1), axis=0, norm="forward")
    return float((np.abs(by_delay) ** 2).sum(axis=(1, 2)).max()) / len(one) ** 2


def _find_copy(files: list[Trials]) -> tuple[str, str, int] | None:
    """The two sources that share most trials, and how many, if any do."""
    if len({trials.source for trials in files}) < 2:
        return None
    sources = np.repeat(np.array([trials.source for trials in files], object), list(map(len, files)))
    directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, files[0].X[0].size)) / np.sqrt(_DIRECTIONS)
    signals = (trials.loaded().X for trials in files)
    blocks = (block for X in signals for block in np.array_split(X, min(len(X), 1 + X.size // _BLOCK_VALUES)))
    sketches = np.concatenate([_balanced(block) @ directions.T for block in blocks])
    live = np.flatnonzero(sketches.any(axis=1))
    # Each trial's nearest alone: all pairs would be too many where a signal repeats itself.
    nearest = scipy.spatial.KDTree(sketches[live]).query(sketches[live], k=2, distance_upper_bound=_SAME)[1]
    pairs = np.unique(np.sort(live[nearest[nearest[:, 1] < len(live)]]), axis=0)
    shared: Counter[tuple[str, str]] = Counter()
    for first, second in pairs[sources[pairs[:, 0]] != sources[pairs[:, 1]]]:
        distances = np.linalg.norm(sketches - sketches[first], axis=1)
        same_source = sources == sources[first]
        same_source[first] = False
        if _NEARER * distances[second] <= distances[same_source].min(initial=np.inf):
            shared[sources[first], sources[second]] += 1
    return next(((*names, count) for names, count in shared.most_common(1)), None)


def _balanced(trials: Array) -> Array:
    """Each of length 1, with no channel louder than its median: one channel's hum could be alike in two trials."""
    sizes = np.sqrt(np.vecdot(trials, trials))
    floors = np.median(sizes, axis=1, keepdims=True)
    weights = np.divide(1, np.maximum(sizes, floors), out=np.zeros_like(sizes), where=floors > 0)
    np.divide(weights, np.linalg.norm(weights * sizes, axis=1, keepdims=True), out=weights, where=floors > 0)
    return (weights[..., None] * trials).reshape(len(trials), -1)


def gather(read_runs: ReadRuns, request: Request, source: str, *, refuse_copies: bool = False) -> Trials:
    """The trials of all runs, in their order. One recording at a time is held in memory.

    Two runs with the same signal give a warning; with `refuse_copies`, one is left out or both are refused.
    """
    return join(cut_runs(read_runs, request, source), replace(request, by_cap=False), source, refuse_copies)[0]


def cut_runs(read_runs: ReadRuns, request: Request, source: str, shelf: Shelf | None = None) -> list[FileTrials]:
    with _each_warning_once():
        parts = _cut_alike(read_runs, request, source, shelf)
    first = parts[0].trials
    for trials, _ in parts:
        if trials.preparation != first.preparation:
            raise InputError(
                f"{first.source} and {trials.source} cover different times after the cue. "
                "Choose a `window=` that all the files cover."
            )
    return parts


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """A file may be cut twice, or in several pieces."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    loggers = [logger, *(logging.getLogger(f"{__package__}.{name}") for name in ("cutting", "inputs"))]
    for each in loggers:
        each.addFilter(is_new)
    try:
        yield
    finally:
        for each in loggers:
            each.removeFilter(is_new)


def _cut_alike(read_runs: ReadRuns, request: Request, source: str, shelf: Shelf | None) -> list[FileTrials]:
    """At the lowest rate and with the shortest whole trial. Only files that differ in these are read twice."""
    parts = _cut_all(read_runs(), request, source, shelf)
    common = request
    ends = {trials.preparation.window[1] for trials, _ in parts if trials.preparation}
    if request.whole_trial and len(ends) > 1:
        common = replace(common, preparation=request.preparation.lengthened(min(ends)), whole_trial=False)
    rates = sorted({trials.sfreq for trials, _ in parts if trials.sfreq})
    if len(rates) > 1:
        logger.warning(
            "%s mixes sampling rates (%s Hz); resampling to the lowest.",
            source,
            ", ".join(f"{rate:g}" for rate in rates),
        )
        # Cutting again, rather than resampling short epochs, keeps edge effects out of the trials.
        common = replace(common, resample=rates[0])
    if common is request:
        return parts
    parts.clear()
    return _cut_all(read_runs(), common, source, shelf)


def _cut_all(runs: Iterable["Recording"], request: Request, source: str, shelf: Shelf | None) -> list[FileTrials]:
    from bci_mtml.datasets.cutting import cut  # it loads MNE, without which archives are joined

    parts: list[FileTrials] = []
    classes: set[str] = set()
    seen: set[str] = set()
    missing: dict[str, str] = {}
    subjects: dict[str, bool] = {}
    size = 0
    for run in runs:
        descriptions = run.descriptions()
        seen.update(descriptions)
        classes.update(_classes_of(run, descriptions))
        for event in run.events or () if GDF_HIDDEN_CUE not in descriptions else ():
            if not find_event(event, descriptions):
                missing.setdefault(event, f"{run.where} has no event {event!r}. {events_found(descriptions)}")
        part = cut(run, request)
        subjects[run.subject] = subjects.get(run.subject, False) or part is not None
        if part is None:
            continue
        parts.append(FileTrials(shelf.put(part) if shelf else part, frozenset(channel_keys(run.signal.ch_names))))
        if not shelf:
            size += part.X.nbytes + (0 if part.pauses is None else part.pauses.nbytes)
            check_memory(size, f"{source}: the trials so far", "Use fewer `subjects=`, or `resample=128`.")
    for event, message in missing.items():
        # A run may well lack one class, but an event that no run has is a mistake.
        if not find_event(event, seen):
            raise InputError(f"{message} {NAME_EVENTS}")
        logger.warning("%s", message)
    if classes - {UNLABELLED} and UNLABELLED not in classes:
        choose(request.classes, classes, "class", source)
    if not parts:
        raise InputError(f"{source}: no trials are left. Check `window=` (in seconds) and `drop_artefacts=`.")
    if empty := [subject for subject, has_trials in subjects.items() if not has_trials]:
        logger.warning("%s: no trials are left of subject %s.", source, listing(empty))
    return parts


def _classes_of(run: "Recording", descriptions: list[str]) -> Iterable[str]:
    if classes := cue_classes(descriptions, run.events):
        return classes.values()
    if run.events:
        raise InputError(f"{run.where} has no event {listing(run.events)}. {events_found(descriptions)} {NAME_EVENTS}")
    raise InputError(
        f"{run.where} has no events, neither as annotations nor on a stimulus channel, so it cannot be cut "
        "into trials. Export it with its markers."
    )
