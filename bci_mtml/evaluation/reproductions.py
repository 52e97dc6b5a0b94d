"""The studies behind the table without labels: each session scored trial by trial, from a cohort alone.

The studies behind Figures 1 to 3 of the supplement of Wang et al. (2019).
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.datasets import load_trials
from bci_mtml.datasets.channels import channel_key, match_channels
from bci_mtml.datasets.names import listing
from bci_mtml.datasets.trials import UNLABELLED, Trials
from bci_mtml.datasets.vectors import BUILDERS, is_vector_source, load_vectors
from bci_mtml.evaluation.cohorts import PUBLIC, persons_of
from bci_mtml.evaluation.data_sets import Condition
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.main import Design, StudyPlan
from bci_mtml.evaluation.protocols import ONLINE, classes_follow_runs, rows_by_subject
from bci_mtml.evaluation.vector_study import VectorStudy
from bci_mtml.report.results import Study
from bci_mtml.report.table import ABLATIONS, DECODER, PEERS
from bci_mtml.utils.errors import InputError

HANDS = ("left_hand", "right_hand")
EIGHT_CHANNELS = ("FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz")


class DecodingTask(NamedTuple):
    """A row of the table. Without a `cohort`, the other subjects are that."""

    title: str
    trials: Trials
    cohort: str | None


def plan_without_labels(
    data_sets: Sequence[Trials], asked: Design, loading: Mapping[str, Any], quick: bool
) -> StudyPlan:
    """`asked` says who is who, and which sessions are scored: by default each person's last. `quick` is one task."""
    design = replace(asked, protocol=ONLINE)
    studies: list[Study] = []
    for trials in data_sets:
        _check_hands(trials)
        tasks = list(tasks_of(trials if design.test_sessions else _last_sessions(trials)))
        for task in tasks[: 1 if quick else None]:
            whole = Condition(column="task", value=task.title, rows=np.ones(len(task.trials), bool))
            cohorts = design.cohorts(task.trials, loading)
            methods = [DECODER, *ABLATIONS, *PEERS]
            studies.append(replace(design, cohort=task.cohort).eeg_study(task.trials, methods, cohorts, whole))
    persons, notes = persons_of(data_sets, design.people)
    return StudyPlan(studies=studies, persons=persons, notes=notes)


def tasks_of(trials: Trials) -> Iterator[DecodingTask]:
    """Those that the data allows. Classes from different runs would come in blocks, so they are not mixed."""
    hands = _of_classes(trials, HANDS)
    names = trials.ch_names or ()
    yield DecodingTask(f"left/right, public cohort, {trials.X.shape[1]} channels", hands, PUBLIC)
    if set(map(channel_key, EIGHT_CHANNELS)) < set(map(channel_key, names)):
        eight = hands.pick(match_channels(EIGHT_CHANNELS, names, trials.source))
        yield DecodingTask("left/right, public cohort, 8 channels", eight, PUBLIC)
    three = _of_classes(trials, [*HANDS, "feet"])
    if len(three) > len(hands) and not classes_follow_runs(three):
        yield DecodingTask("left/right/feet, public cohort", three, PUBLIC)
    if len(set(trials.subject)) > 1:
        labelled = trials.select(trials.y != UNLABELLED)
        if (count := len(set(labelled.y))) > 2 and not classes_follow_runs(labelled):
            yield DecodingTask(f"{count} classes, the others as cohort", labelled, None)
        else:
            yield DecodingTask("left/right, the others as cohort", hands, None)


def _check_hands(trials: Trials) -> None:
    if not set(HANDS) <= set(trials.y):
        raise InputError(
            f"{trials.source} has the classes {listing(filter(None, trials.y))}, and this needs {' and '.join(HANDS)}. "
            "Say which they are, as in `events='T1=left_hand,T2=right_hand'`."
        )


def _last_sessions(trials: Trials) -> Trials:
    """Each subject's last with labelled trials of the hands."""
    last = {
        name: trials.session[rows][np.isin(trials.y[rows], HANDS)][-1:]
        for name, rows in rows_by_subject(trials).items()
    }
    if lacking := [name for name, session in last.items() if not len(session)]:
        raise InputError(f"{trials.source}: subject {lacking[0]} has no labelled hand. Leave it out (`subjects=`).")
    return trials.select(trials.session == np.array([last[name][0] for name in trials.subject]))


def _of_classes(trials: Trials, classes: Sequence[str]) -> Trials:
    return trials.select(np.isin(trials.y, classes))


_VECTOR_SETS = tuple(BUILDERS)
PAPER_SETS = (*_VECTOR_SETS, "III-IIIa", "IV-IIa")
_RATIO = 0.1
_BASELINES = ("euclidean", "lem", "csp", "leml")


def sets_in(name: str, folder: str | None) -> list[tuple[str, str | None, bool]]:
    """The data sets that a name stands for: (source, folder of the vector sets, whether it was named)."""
    path = Path(name)
    if name in PAPER_SETS or not path.is_dir() or any(path.glob("sub-*")):
        return [(name, folder, True)]
    eeg = [str(file) for file in sorted(path.glob("*.npz")) if not is_vector_source(file)]
    return [(source, name, False) for source in (*_VECTOR_SETS, *eeg)]


def paper_studies(
    source: str, folder: str | None, figures: Collection[int], quick: bool, splits: int | None, seed: int
) -> dict[int, Study]:
    """The study for each of the figures that this kind of data has."""
    splits = splits or (1 if quick else 20)
    if is_vector_source(source):
        if 1 not in figures:
            return {}
        data = load_vectors(source, folder=folder)
        ranks = _up_to((2, 10) if quick else (2, 5, 10, 20), data.X.shape[1])
        methods = ["mt-lrbml", "st-lrbml", "mt-bml", "st-bml", "euclidean"]
        return {1: VectorStudy(data, methods, [_RATIO], ranks, splits, seed)}
    if not {2, 3} & set(figures):
        return {}
    trials = load_trials(source, whole_trial=False)
    studies = dict[int, Study]()
    if 2 in figures:
        ranks = _up_to((2, 8) if quick else (1, 2, 4, 8, 16), trials.X.shape[1])
        studies[2] = EEGStudy(
            trials,
            ["mt-lrbml", "st-lrbml", *_BASELINES],
            sizes=[_RATIO],
            ranks=ranks,
            splits=splits,
            seed=seed,
        )
    if 3 in figures:
        rarest = min(
            np.unique(trials.y[rows], return_counts=True)[1].min() for rows in rows_by_subject(trials).values()
        )
        ratios = [ratio for ratio in ((0.1, 0.2) if quick else (0.05, 0.1, 0.2, 0.3, 0.5)) if ratio * rarest >= 2]
        studies[3] = EEGStudy(trials, ["mt-bml", "st-bml", *_BASELINES], sizes=ratios, splits=splits, seed=seed)
    return studies


def _up_to(ranks: tuple[int, ...], dimension: int) -> list[int]:
    return sorted({min(rank, dimension) for rank in ranks})
