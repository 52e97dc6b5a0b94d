"""`evaluate`: from data and methods, through a study for each data set or condition, to the results and the report."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bci_mtml.datasets.cache import without_cache
from bci_mtml.datasets.trials import UNLABELLED, Trials
from bci_mtml.datasets.vectors import VectorTasks
from bci_mtml.decoder.channel_check import SignalWarning
from bci_mtml.evaluation import data_sets
from bci_mtml.evaluation.cohorts import Cohorts, Persons, is_public, persons_of
from bci_mtml.evaluation.data_sets import Condition, DataSet, comparable_sessions, conditions_of
from bci_mtml.evaluation.eeg_study import EEGStudy, SeveralStudies
from bci_mtml.evaluation.methods import MethodSource, cohort_of, named_methods
from bci_mtml.evaluation.protocols import PROTOCOLS, classes_follow_runs, named
from bci_mtml.evaluation.runner import (
    Outcome,
    begun_protocol,
    earlier_default_methods,
    read_versions,
    results_table,
    run_study,
    takes_whole_trials,
)
from bci_mtml.evaluation.vector_study import VectorStudy
from bci_mtml.report.results import DATA_SETS, Study, check_whole, doubts, part_name, parts_of
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.files import protecting_inputs

logger = logging.getLogger(__name__)


_SPLITS = 20
_SIMULATED_SPLITS = 3


@dataclass(frozen=True, kw_only=True)
class StudyPlan:
    """The work, and how to read its results: who is who, with `notes` on that, and which conditions to compare."""

    studies: list[Study]
    persons: Persons
    notes: list[str]
    compared_by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Design:
    """The arguments of `evaluate`. `sizes` has an entry for each protocol's kind of size."""

    methods: Any = None
    protocol: str | None = None
    sizes: Mapping[str, Any] = field(default_factory=dict)
    unlabelled: int | None = None
    cohort: Any = None
    public_subjects: Any = None
    by: str | None = None
    people: str | None = None
    test_sessions: str | None = None
    rank: Any = None
    splits: int | None = None
    seed: int = 0

    def plan(
        self, data: Any, read: Callable[[Any], DataSet], loading: Mapping[str, Any], out: Path | None
    ) -> StudyPlan:
        """The methods are loaded first, since the data can take minutes. The cohort takes some of `loading`."""
        self._check()
        asked = earlier_default_methods(out) if self.methods is None else self.methods
        methods = None if asked is None else named_methods(asked, self.seed)
        cohorts = [self.cohort, *map(cohort_of, (methods or {}).values())]
        if self.public_subjects is not None and not any(map(is_public, cohorts)):
            logger.warning("`public_subjects=` is ignored without `cohort='public'` or a method such as mtml-public.")
        found = data_sets.read_all(data, read)
        if self.by == DATA_SETS and len(found) < 2:
            raise InputError(f"`by='{DATA_SETS}'` compares data sets of the same people. Give two or more.")
        persons, notes = persons_of(found, "same" if self.by == DATA_SETS else self.people)
        design = replace(self, protocol=self.protocol or self._usual_protocol(found, out, notes))
        design._warn_of_unused_sizes()
        studies: list[Study] = []
        for one in found:
            if isinstance(one, VectorTasks):
                studies.append(design._vector_study(one, methods))
            else:
                conditions = self._conditions(one, notes)
                cohorts_of_one = self.cohorts(one, loading)
                studies += [design.eeg_study(one, methods, cohorts_of_one, condition) for condition in conditions]
        return StudyPlan(studies=studies, persons=persons, notes=notes, compared_by=self.by)

    def cohorts(self, trials: Trials, loading: Mapping[str, Any]) -> Cohorts:
        return Cohorts(trials, loading, self.public_subjects, self.people)

    def eeg_study(self, trials: Trials, methods: Any, cohorts: Cohorts, condition: Condition | None) -> EEGStudy:
        try:
            return EEGStudy(
                trials,
                methods,
                protocol=self._protocol,
                sizes=self._sizes,
                ranks=_listed(self.rank) or [None],
                splits=self._splits(trials.simulated),
                seed=self.seed,
                unlabelled=self.unlabelled,
                cohort=self.cohort,
                cohorts=cohorts,
                condition=condition,
                all_sessions=self.test_sessions == "all" or self._compares_tested_sessions,
            )
        except InputError as error:
            if condition is None:
                raise
            raise InputError(f"{trials.source}, {condition.column} {condition.value}: {error}") from error

    def _usual_protocol(self, found: Sequence[DataSet], out: Path | None, notes: list[str]) -> str:
        """A run that has begun with random splits goes on with them."""
        is_random = self.sizes.get("train_ratio") is not None or begun_protocol(out) == "random-split"
        if is_random or not any(
            isinstance(one, Trials) and classes_follow_runs(one.without_signal().select(one.y != UNLABELLED))
            for one in found
        ):
            return "random-split"
        notes.append(
            "The classes come from different runs, which a random split would score. So the protocol is by-run."
        )
        return "by-run"

    @property
    def _protocol(self) -> str:
        return self.protocol or "random-split"

    @property
    def _sizes(self) -> list[Any]:
        return _listed(self.sizes.get(named(self._protocol).size_column or ""))

    @property
    def _compares_tested_sessions(self) -> bool:
        """No session on its own could be split into two."""
        return (self.by or "").casefold() == "session" and self._protocol.startswith("cross-session")

    def _splits(self, simulated: bool) -> int:
        return (_SIMULATED_SPLITS if simulated else _SPLITS) if self.splits is None else self.splits

    def _warn_of_unused_sizes(self) -> None:
        column = named(self._protocol).size_column
        for name in (name for name, given in self.sizes.items() if given is not None and name != column):
            owner = next(protocol for protocol, scheme in PROTOCOLS.items() if scheme.size_column == name)
            logger.warning("`%s=` is ignored: it belongs to `protocol='%s'`.", name, owner)

    def _check(self) -> None:
        named(self._protocol)
        check_whole("seed", [self.seed], 0)
        if self.people not in (None, "same", "different"):
            raise InputError(f"`people=` is same or different, not {self.people!r}.")
        if self.test_sessions not in (None, "all"):
            raise InputError(f"`test_sessions=` can only be all, not {self.test_sessions!r}. Choose with `sessions=`.")
        if not isinstance(self.by, str | None):
            raise InputError(f"`by=` takes the name of one column, not {self.by!r}.")
        if self.by == DATA_SETS and self.people == "different":
            raise InputError(f"`by='{DATA_SETS}'` pairs the same people. Leave out `people=`.")

    def _conditions(self, trials: Trials, notes: list[str]) -> Sequence[Condition | None]:
        compares_sessions = self.test_sessions or (self.by or "").casefold() == "session"
        if compares_sessions and (comparable_sessions(trials) != trials.session).any():
            notes.append(f"{trials.source}: people's sessions have different names, so each person's count from 1.")
        if self.by in (None, DATA_SETS) or self._compares_tested_sessions:
            return [None]
        conditions = conditions_of(trials, str(self.by))
        if missing := len(trials) - sum(condition.rows.sum() for condition in conditions):
            notes.append(f"{trials.source}: {missing} trial(s) have no {self.by}, and are left out.")
        return conditions

    def _vector_study(self, data: VectorTasks, methods: dict[str, MethodSource] | None) -> VectorStudy:
        given = {
            "protocol": self.protocol != "random-split",
            "cohort": self.cohort is not None,
            "by": self.by not in (None, DATA_SETS),
            "test_sessions": self.test_sessions,
        }
        if unfit := [name for name, is_given in given.items() if is_given]:
            raise InputError(f"{data.source} is vector data, which has no runs or sessions. Leave out `{unfit[0]}=`.")
        ranks = _listed(self.rank) or [None]
        return VectorStudy(data, methods, self._sizes or [0.1], ranks, self._splits(False), self.seed)


def _listed(values: Any) -> list[Any]:
    return [] if values is None else np.atleast_1d(values).tolist()


def evaluate(
    data: Any = "demo",
    methods: Any = None,
    *,
    protocol: str | None = None,
    train_ratio: float | Sequence[float] | None = None,
    train_runs: int | Sequence[int] | None = None,
    calibration: int | Sequence[int] | None = None,
    unlabelled: int | None = None,
    cohort: Any = None,
    public_subjects: int | str | Iterable[int] | None = None,
    by: str | None = None,
    people: str | None = None,
    test_sessions: str | None = None,
    rank: int | Sequence[int] | None = None,
    splits: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    predictions: bool = False,
    **loading: Any,
) -> pd.DataFrame:
    """Compare methods as `bci-mtml evaluate` does, and return the rows of `results.csv`.

    A method that fails gives a warning, and lacks those rows.

    Parameters
    ----------
    data
        A name or path as for `load_trials` or `load_vectors`, `Trials` or `mne.Epochs`; or several, as a list or
        as a dict by name.
    methods
        A list, or a dict by name, of: our methods' names, `file.py:name`, `module:name`, MOABB's YAML files,
        scikit-learn classifiers, and functions or classes that make one. By default, our main methods.
    protocol
        "random-split", "by-run", "new-subject", "cross-session", "cross-session-transductive", "cross-subject",
        "cross-subject-transductive" or "online-transductive". By default it is "random-split", or "by-run" where the
        classes come from different runs.
    train_ratio, train_runs, calibration
        One training size or several, for the protocol that each belongs to.
    unlabelled
        The trials that a new subject shows without labels at calibration 0: 48, or half of a session that has no more.
    cohort
        Whom the methods borrow from, in place of the other subjects: "public", a `Cohort`, or a data set.
    public_subjects
        Who of PhysioNet is in the public cohort: the first so many (8), "all", or a list of their numbers.
    by
        A condition, "session" or "run", each of whose values is evaluated apart, and compared within people.
        With "data", the data sets are the conditions.
    people
        Whether subjects of one name in two data sets, or in the data and a cohort, are the "same" or "different"
        people. By default that is guessed, and a note says how.
    test_sessions
        "all" tests every later session too, and gives each session rows of its own.
    rank
        One or several, for the methods of fixed rank.
    splits, seed
        The number of random splits (20; 3 for simulated data), and the seed of the splits and the methods.
    jobs, scheduler
        The cores to use (-1: all), or the address of a Dask scheduler.
    out
        A folder for `results.csv` and the report, in which the same call resumes. Without it, nothing is kept.
    predictions
        Also write `predictions.csv` there.
    **loading
        `band`, `window` and the keywords of `load_trials`, such as `subjects` and `events`; or of `load_vectors`.
        Without a window, it is that of `whole_trial=True`.
    """
    if predictions and out is None:
        raise InputError("`predictions=True` writes predictions.csv. Give a folder with `out=`.")
    sizes = {"train_ratio": train_ratio, "train_runs": train_runs, "calibration": calibration}
    folder = None if out is None else Path(out).expanduser()
    with protecting_inputs(), nullcontext() if loading.get("cache", True) else without_cache():
        design = Design(
            methods=methods,
            protocol=protocol,
            sizes=sizes,
            unlabelled=unlabelled,
            cohort=cohort,
            public_subjects=public_subjects,
            by=by,
            people=people,
            test_sessions=test_sessions,
            rank=rank,
            splits=splits,
            seed=seed,
        )
        whole_trials = takes_whole_trials(folder)
        plan = design.plan(data, lambda source: data_sets.read(source, whole_trials, **loading), loading, folder)
        outcome = compare(plan, folder, jobs, scheduler, predictions)
    for line in outcome.failure_lines():
        warn(line)
    return results_table(outcome.results.assign(session=outcome.results["session_name"]), outcome.settings)


def compare(
    plan: StudyPlan,
    out: Path | None,
    jobs: int,
    scheduler: str | None,
    predictions: bool,
    command: str | None = None,
    reword: Callable[[str], str] = str,
) -> Outcome:
    """Run the plan's studies as one, and write their report if there is a folder. `reword` is for its messages."""
    study = plan.studies[0] if len(plan.studies) == 1 else SeveralStudies(plan.studies)
    eeg_studies = {part_name(one.settings): one for one in plan.studies if isinstance(one, EEGStudy)}
    troubles = _warned(message for one in eeg_studies.values() for message in one.signal_troubles())
    for note in plan.notes:
        logger.warning("Note: %s", note)
    with tempfile.TemporaryDirectory(prefix="bci-mtml-") if out is None else nullcontext(out) as folder:
        outcome = run_study(study, folder, jobs=jobs, scheduler=scheduler, predictions=predictions)
    subjects = zip(outcome.results["data"], outcome.results["subject"], strict=True)
    results = outcome.results.assign(person=[plan.persons[subject] for subject in subjects])
    results = _with_comparable_sessions(results, eeg_studies.values())
    notes = [*_warned(doubts(results, outcome.settings)), *plan.notes, *outcome.settings["notes"], *troubles]
    settings = outcome.settings | {"notes": list(map(reword, notes))}
    settings |= {"compared_by": plan.compared_by} if plan.compared_by else {}
    if out is not None:
        from bci_mtml.report import write_report

        decoded = [part_name(part) for part, rows in parts_of(results, settings) if "mtml" in set(rows["code"])]
        patterns = {name: eeg_studies[name].patterns() for name in decoded if name in eeg_studies}
        failures = [failure._replace(message=reword(failure.message)) for failure in outcome.failures]
        trials = {name: study.trials for name, study in eeg_studies.items()}
        used = {name: study.used() for name, study in eeg_studies.items()}
        write_report(out, results, settings, patterns, failures, command, trials, used, read_versions(out))
    return replace(outcome, results=results, settings=settings)


def _with_comparable_sessions(results: pd.DataFrame, studies: Iterable[EEGStudy]) -> pd.DataFrame:
    """Where each session has rows of its own. What they were called stays in `session_name`."""
    places = {
        (trials.source, subject, session): place
        for trials in (study.trials for study in studies if "test_sessions" in study.settings)
        for subject, session, place in zip(trials.subject, trials.session, comparable_sessions(trials), strict=True)
    }
    keys = results[["data", "subject", "session"]].itertuples(index=False, name=None)
    return results.assign(session=[places.get(key, key[-1]) for key in keys], session_name=results["session"])


def _warned(messages: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(messages))
    for message in distinct:
        warn(message, SignalWarning)
    return distinct
