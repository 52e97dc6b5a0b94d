"""A source's people on the user's channels and classes: as trials, or as the fitted shared part."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from tqdm import tqdm

from bci_mtml.cohorts.cache import CacheEntry
from bci_mtml.cohorts.matching import (
    ChannelMatch,
    match_electrodes,
    run_alignments,
)
from bci_mtml.cohorts.sources import CohortSource
from bci_mtml.cohorts.summary import Summary, summary_of
from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.cohort_fit import Person, Setup, fit_cohort
from bci_mtml.decoder.members import mean_of
from bci_mtml.decoder.model_file import model_to_archive
from bci_mtml.decoder.recorded import Recorded
from bci_mtml.preprocessing.covariances import broadband_of, covariances_of, mixed

logger = logging.getLogger(__name__)


def fit_shared_part(
    source: CohortSource, ch_names: Sequence[str] | None, classes: list[str], parameters: dict[str, Any]
) -> CacheEntry:
    """One person at a time is in memory with all their covariances."""
    left_out = list[str]()
    means = dict[str, Array]()

    def summaries() -> Iterator[tuple[str, Summary]]:
        for person in _counted(source):
            summary, notices = summary_of(source, person, parameters)
            left_out.extend(notices)
            if summary is not None and np.isin(summary.y, classes).sum() > 1:
                yield person, summary

    found = summaries()
    if (first := next(found, None)) is None:
        log_notices(left_out)
        raise _lacking(classes, source)
    recorded = replace(first[1].acquisition, array_rate=None)  # the user's arrays come from another amplifier
    features = first[1].features
    match = match_electrodes(ch_names, recorded.ch_names, source.title)
    acquisition = replace(
        recorded, n_channels=len(match.names), ch_names=match.names, average_reference=match.average_reference
    )

    def people() -> Iterator[Person]:
        present = set[str]()
        for person, summary in chain([first], found):
            recorded, means[person] = _recorded(summary, match, classes)
            present.update(summary.y)
            yield Person(person, recorded)
        _check_classes(classes, present, source)

    setup = Setup(parameters=parameters, features=features, classes=np.array(classes), acquisition=acquisition)
    model, _ = fit_cohort(people(), setup)
    header, arrays = model_to_archive(model.shared_part())
    header |= {"members": list(means), "left_out": left_out, "electrodes": match.notices}
    return header, arrays | {"member_means": np.stack(list(means.values()))}


def _recorded(summary: Summary, match: ChannelMatch, classes: list[str]) -> tuple[Recorded, Array]:
    """A person's trials of these classes with their runs aligned, and their mean covariance as it was recorded."""
    n_broad_views = summary.features.n_broad_views
    covariances = summary.covariances(match.mixing, slice(None), slice(n_broad_views))
    broadband = broadband_of(covariances, len(match.names), n_broad_views)
    alignments = list(run_alignments(broadband, summary.y, summary.runs))
    for rows, alignment in alignments:
        covariances[rows] = mixed(covariances[rows], alignment)
    kept = np.isin(summary.y, classes)

    def bands_through(filters: Array) -> Array:
        bands = np.empty((len(kept), len(summary.features.bands), len(filters), len(filters)))
        for rows, alignment in alignments:
            bands[rows] = summary.covariances(filters @ alignment @ match.mixing, rows, slice(n_broad_views, None))
        return bands[kept]

    recorded = Recorded(
        covariances=covariances[kept],
        bands_through=bands_through if summary.features.bands else None,
        labels=np.searchsorted(classes, summary.y[kept]),
        runs=np.zeros(kept.sum(), int),
    )
    return recorded, mean_of(broadband)


def read_trials(
    source: CohortSource, ch_names: Sequence[str] | None, classes: Sequence[str]
) -> tuple[Trials, list[str]]:
    parts = list[Trials]()
    match = None
    for person in _counted(source):
        trials, notices = source.read(person)
        log_notices(notices)
        if trials is not None:
            match = match or match_electrodes(ch_names, trials.ch_names, source.title)
            parts.append(_matched_trials(trials, match, f"{source.prefix}-{person}", classes))
    _check_classes(classes, {name for part in parts for name in part.y}, source)
    trials = replace(Trials.joined([part.without_signal() for part in parts]), source=source.title)
    X = np.empty((len(trials), *parts[0].X.shape[1:]))
    stop = len(trials)
    while parts:  # letting go of each person keeps the peak near one copy of the trials
        signals = parts.pop().X
        X[stop - len(signals) : stop] = signals
        stop -= len(signals)
    X.flags.writeable = False
    return replace(trials, X=X), match.notices if match else []


def _matched_trials(trials: Trials, match: ChannelMatch, name: str, classes: Sequence[str]) -> Trials:
    def mix(X: Array, mixing: Array) -> Array:
        return mixing @ X if trials.kind == "epochs" else mixed(X, mixing)

    moved = replace(trials, X=mix(trials.X, match.mixing), ch_names=match.names)
    for rows, alignment in run_alignments(covariances_of(moved)[:, 0], trials.y, trials.session_runs()):
        moved.X[rows] = mix(moved.X[rows], alignment)
    one_run = np.full(len(trials), "0")
    subject = np.full(len(trials), name)
    moved = replace(moved, subject=subject, session=one_run, run=one_run, average_reference=match.average_reference)
    return moved.select(np.isin(trials.y, classes))


def _check_classes(classes: Sequence[str], present: set[str], source: CohortSource) -> None:
    if missing := [name for name in classes if name not in present]:
        raise _lacking(missing, source)


def _lacking(classes: Sequence[str], source: CohortSource) -> InputError:
    return InputError(
        f"No usable trial of {source.title} has the class {', '.join(classes)}. Give it other subjects, name its "
        "cues (`events=`), or choose other `classes=`."
    )


def _counted(source: CohortSource) -> Iterable[str]:
    return tqdm(source.people, f"Reading {source.title}", unit="person", leave=False, disable=None, delay=1)


def log_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        logger.warning("%s", notice)
