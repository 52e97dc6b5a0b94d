"""Cutting many runs and joining them into one record with one set of channels and one rate."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.limits import check_memory
from bci_mtml.data.channels import channel_key, match_channels
from bci_mtml.data.epochs import good_channels
from bci_mtml.data.trials import UNLABELLED, Trials
from bci_mtml.datasets.copies import find_copy
from bci_mtml.datasets.cutting import Run, cut
from bci_mtml.datasets.events import GDF_HIDDEN_CUE, NAME_EVENTS, cue_classes, events_found, find_event
from bci_mtml.datasets.names import choose, counted, listing
from bci_mtml.datasets.request import Request

logger = logging.getLogger(__name__)


def gather(
    read_runs: Callable[[], Iterable[Run]], request: Request, source: str, *, refuse_copies: bool = False
) -> Trials:
    """The trials of all runs, in their order. One recording at a time is held in memory.

    Two runs with the same signal give a warning, or with `refuse_copies` an error.
    """
    with _each_warning_once():
        parts = _cut_at_one_rate(read_runs, request, source)
    for part in parts:
        if part.preparation != parts[0].preparation:
            raise InputError(
                f"{parts[0].source} and {part.source} cover different times after the cue. "
                "Choose a `window=` that all the files cover."
            )
    ch_names = request.channels or _shared_channels(parts)
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in ("y", "subject", "session", "run")
    }
    joined = replace(parts[0], source=source, ch_names=ch_names, **columns)
    sources = np.repeat(np.array([part.source for part in parts], object), list(map(len, parts)))
    X, filled = np.empty((len(joined.y), len(ch_names), joined.X.shape[2])), 0
    while parts:  # letting go of each part keeps the peak near one copy of the trials
        part = parts.pop(0)
        X[filled : filled + len(part)] = part.X[:, match_channels(ch_names, part.ch_names or (), part.source)]
        filled += len(part)
    if copy := find_copy(X, sources):
        problem = (
            f"{copy[1]} is a copy of {copy[0]}: they share the signal of {counted(copy[2], 'trial')}, "
            "so a method would be tested on what it was trained on."
        )
        if refuse_copies:
            raise InputError(f"{problem} Keep only one of them in {source}.")
        logger.warning("%s", problem)
    return replace(joined, X=X)


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """A file may be cut twice, or in several pieces."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    loggers = [logger, *(logging.getLogger(step.__module__) for step in (cut, good_channels))]
    for each in loggers:
        each.addFilter(is_new)
    try:
        yield
    finally:
        for each in loggers:
            each.removeFilter(is_new)


def _cut_at_one_rate(read_runs: Callable[[], Iterable[Run]], request: Request, source: str) -> list[Trials]:
    parts = _cut_all(read_runs(), request, source)
    rates = sorted({part.sfreq for part in parts if part.sfreq})
    if len(rates) > 1:
        logger.warning(
            "%s mixes sampling rates (%s Hz); resampling to the lowest.",
            source,
            ", ".join(f"{rate:g}" for rate in rates),
        )
        # Cutting again, rather than resampling short epochs, keeps edge effects out of the trials.
        parts = _cut_all(read_runs(), replace(request, resample=rates[0]), source)
    return parts


def _cut_all(runs: Iterable[Run], request: Request, source: str) -> list[Trials]:
    parts: list[Trials] = []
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
        if part is not None:
            parts.append(part)
            size += part.X.nbytes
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


def _classes_of(run: Run, descriptions: list[str]) -> Iterable[str]:
    if classes := cue_classes(descriptions, run.events):
        return classes.values()
    if run.events:
        raise InputError(f"{run.where} has no event {listing(run.events)}. {events_found(descriptions)} {NAME_EVENTS}")
    raise InputError(
        f"{run.where} has no events, neither as annotations nor on a stimulus channel, so it cannot be cut "
        "into trials. Export it with its markers."
    )


def _shared_channels(parts: list[Trials]) -> tuple[str, ...]:
    everywhere = {channel_key(name): name for part in reversed(parts) for name in part.ch_names or ()}
    shared = set(everywhere)
    for part in parts:
        if lacking := shared - set(map(channel_key, part.ch_names or ())):
            shared -= lacking
            names = listing(everywhere[key] for key in lacking)
            if len(shared) < 2:
                raise InputError(
                    f"{part.source} lacks the channels {names}, which leaves the files under two in common. "
                    f"It has {listing(part.ch_names or ())}. Give the same electrodes the same names."
                )
            logger.warning("%s lacks the channel(s) %s, so they are left out everywhere.", part.source, names)
    return tuple(name for name in parts[0].ch_names or () if channel_key(name) in shared)
