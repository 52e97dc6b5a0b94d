"""`evaluate`: from data and methods, through a study for each data set or condition, to the results and the report."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bci_mtml import report
from bci_mtml.datasets.cache import without_cache
from bci_mtml.datasets.trials import UNLABELLED, Trials
from bci_mtml.datasets.vectors import VectorTasks
from bci_mtml.decoder.channel_check import SignalWarning
from bci_mtml.evaluation import data_sets, protocols, runner
from bci_mtml.evaluation.cohorts import Cohorts, Persons, is_public, persons_of
from bci_mtml.evaluation.data_sets import Condition, DataSet, comparable_sessions
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.methods import named_methods
from bci_mtml.evaluation.registry import METHODS
from bci_mtml.report.results import DATA_SETS, Row, Study, check_whole, doubts, part_name, parts_of
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.files import protecting_inputs

logger = logging.getLogger(__name__)

_SPLITS, _SIMULATED_SPLITS = 20, 3
_SIZE_OWNERS = {"train_ratio": "random-split", "train_runs": "by-run", "calibration": "new-subject"}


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
    design = Design.of(locals())
    if predictions and out is None:
        raise InputError("`predictions=True` writes predictions.csv. Give a folder with `out=`.")
    folder = None if out is None else Path(out).expanduser()
    with protecting_inputs(), nullcontext() if loading.get("cache", True) else without_cache():
        whole_trials = runner.takes_whole_trials(folder)
        plan = design.plan(data, lambda source: data_sets.read(source, whole_trials, **loading), loading, folder)
        outcome = compare(plan, folder, jobs, scheduler, predictions)
    for line in outcome.failure_lines():
        warn(line)
    return runner.results_table(outcome.results.assign(session=outcome.results["session_name"]), outcome.settings)


class Plan(NamedTuple):
    """The work, and how to read its results: who is who, with `notes` on that, and which conditions to compare."""

    studies: list[Study]
    persons: Persons
    notes: list[str]
    compared_by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Design:
    """The arguments of `evaluate` that say what is compared."""

    methods: Any = None
    protocol: Any = None
    train_ratio: Any = None
    train_runs: Any = None
    calibration: Any = None
    unlabelled: int | None = None
    cohort: Any = None
    public_subjects: Any = None
    by: str | None = None
    people: str | None = None
    test_sessions: str | None = None
    rank: Any = None
    splits: int | None = None
    seed: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})

    def __post_init__(self) -> None:
        protocols.named(self.protocol or "random-split")
        check_whole("seed", [self.seed], 0)
        if self.people not in (None, "same", "different"):
            raise InputError(f"`people=` is same or different, not {self.people!r}.")
        if self.test_sessions not in (None, "all"):
            raise InputError(f"`test_sessions=` can only be all, not {self.test_sessions!r}. Choose with `sessions=`.")
        if not isinstance(self.by, str | None):
            raise InputError(f"`by=` takes the name of one column, not {self.by!r}.")
        if self.by == DATA_SETS and self.people == "different":
            raise InputError(f"`by='{DATA_SETS}'` pairs the same people. Leave out `people=`.")

    def plan(self, data: Any, read: Callable[[Any], DataSet], loading: Mapping[str, Any], out: Path | None) -> Plan:
        """The methods are loaded first, since the data can take minutes. The cohort takes some of `loading`."""
        asked = runner.earlier_default_methods(out) if self.methods is None else self.methods
        methods = {} if asked is None else named_methods(asked, self.seed)
        known = [METHODS.get(one) if isinstance(one, str) else one for one in methods.values()]
        if self.public_subjects is not None and not any(is_public(one.cohort) for one in (self, *known) if one):
            logger.warning("`public_subjects=` is ignored without `cohort='public'` or a method such as mtml-public.")
        found = data_sets.read_all(data, read)
        if self.by == DATA_SETS and len(found) < 2:
            raise InputError(f"`by='{DATA_SETS}'` compares data sets of the same people. Give two or more.")
        persons, notes = persons_of(found, "same" if self.by == DATA_SETS else self.people)
        protocol = self.protocol or self._usual_protocol(found, out, notes)
        for name, owner in _SIZE_OWNERS.items():
            if getattr(self, name) is not None and name != protocols.named(protocol).size_column:
                logger.warning("`%s=` is ignored: it belongs to `protocol='%s'`.", name, owner)
        design = replace(self, methods=methods or None, protocol=protocol)
        studies: list[Study] = []
        for one in found:
            if isinstance(one, VectorTasks):
                studies.append(design._vector_study(one))
            else:
                cohorts = Cohorts(one, loading, self.public_subjects, self.people)
                studies += [design.eeg_study(cohorts, condition) for condition in self._conditions(one, notes)]
        return Plan(studies, persons, notes, self.by)

    def eeg_study(self, cohorts: Cohorts, condition: Condition | None) -> EEGStudy:
        """Of the trials that `cohorts` are for."""
        trials, size_column = cohorts.trials, protocols.named(self.protocol).size_column
        try:
            return EEGStudy(
                trials,
                self.methods,
                self.protocol,
                sizes=_listed(getattr(self, size_column)) if size_column else None,
                ranks=_listed(self.rank) or [None],
                splits=(_SIMULATED_SPLITS if trials.simulated else _SPLITS) if self.splits is None else self.splits,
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

    def _vector_study(self, data: VectorTasks) -> Study:
        from bci_mtml.evaluation.vector_study import VectorStudy

        given = {
            "protocol": self.protocol != "random-split",
            "cohort": self.cohort is not None,
            "by": self.by not in (None, DATA_SETS),
            "test_sessions": self.test_sessions,
        }
        if unfit := [name for name, is_given in given.items() if is_given]:
            raise InputError(f"{data.source} is vector data, which has no runs or sessions. Leave out `{unfit[0]}=`.")
        splits = _SPLITS if self.splits is None else self.splits
        ratios, ranks = _listed(self.train_ratio) or [0.1], _listed(self.rank) or [None]
        return VectorStudy(data, self.methods, ratios, ranks, splits, self.seed)

    def _usual_protocol(self, found: Sequence[DataSet], out: Path | None, notes: list[str]) -> str:
        """A run that has begun with random splits goes on with them."""
        if self.train_ratio is not None or any(one["protocol"] == "random-split" for one in runner.begun(out)):
            return "random-split"
        labelled = [one.without_signal().select(one.y != UNLABELLED) for one in found if isinstance(one, Trials)]
        if not any(map(protocols.classes_follow_runs, labelled)):
            return "random-split"
        reason = "The classes come from different runs, which a random split would score."
        notes.append(f"{reason} So the protocol is by-run.")
        return "by-run"

    @property
    def _compares_tested_sessions(self) -> bool:
        """No session on its own could be split into two."""
        return (self.by or "").casefold() == "session" and str(self.protocol).startswith("cross-session")

    def _conditions(self, trials: Trials, notes: list[str]) -> Sequence[Condition | None]:
        compares_sessions = self.test_sessions or (self.by or "").casefold() == "session"
        if compares_sessions and (comparable_sessions(trials) != trials.session).any():
            notes.append(f"{trials.source}: people's sessions have different names, so each person's count from 1.")
        if self.by in (None, DATA_SETS) or self._compares_tested_sessions:
            return [None]
        conditions = data_sets.conditions_of(trials, str(self.by))
        if missing := len(trials) - sum(condition.rows.sum() for condition in conditions):
            notes.append(f"{trials.source}: {missing} trial(s) have no {self.by}, and are left out.")
        return conditions


def _listed(values: Any) -> list[Any]:
    return [] if values is None else np.atleast_1d(values).tolist()


def compare(
    plan: Plan,
    out: Path | None,
    jobs: int,
    scheduler: str | None,
    predictions: bool,
    command: str | None = None,
    reword: Callable[[str], str] = str,
) -> runner.Outcome:
    """Run the plan's studies as one, and write their report if there is a folder. `reword` is for its messages."""
    study = plan.studies[0] if len(plan.studies) == 1 else _SeveralStudies(plan.studies)
    of_eeg = {part_name(one.settings): one for one in plan.studies if isinstance(one, EEGStudy)}
    troubles = _warned(message for one in of_eeg.values() for message in one.signal_troubles())
    for note in plan.notes:
        logger.warning("Note: %s", note)
    with tempfile.TemporaryDirectory(prefix="bci-mtml-") if out is None else nullcontext(out) as folder:
        results, failures, settings = runner.run_study(study, folder, jobs, scheduler, predictions)
    # Where each session has rows of its own, they get comparable names. Their own stay in `session_name`.
    places = {
        (trials.source, subject, session): place
        for trials in (one.trials for one in of_eeg.values() if "test_sessions" in one.settings)
        for subject, session, place in zip(trials.subject, trials.session, comparable_sessions(trials), strict=True)
    }
    keys = list(zip(results["data"], results["subject"], results["session"], strict=True))
    results = results.assign(person=[plan.persons[key[:2]] for key in keys], session_name=results["session"])
    results["session"] = [places.get(key, key[2]) for key in keys]
    notes = [*_warned(doubts(results, settings)), *plan.notes, *settings["notes"], *troubles]
    settings |= {"notes": list(map(reword, notes))} | ({"compared_by": plan.compared_by} if plan.compared_by else {})
    if out is not None:
        decoded = [part_name(part) for part, rows in parts_of(results, settings) if "mtml" in set(rows["code"])]
        patterns = {name: of_eeg[name].patterns() for name in decoded if name in of_eeg}
        reworded = [failure._replace(message=reword(failure.message)) for failure in failures]
        trials = {name: one.trials for name, one in of_eeg.items()}
        used = {name: one.used() for name, one in of_eeg.items()}
        versions = runner.read_versions(out)
        report.write_report(out, results, settings, patterns, reworded, command, trials, used, versions)
    return runner.Outcome(results, failures, settings)


def _warned(messages: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(messages))
    for message in distinct:
        warn(message, SignalWarning)
    return distinct


class _SeveralStudies:
    """Those of several data sets or conditions as one. Its settings hold each study's own under `data_sets`."""

    def __init__(self, studies: Sequence[Study]) -> None:
        parts = [study.settings for study in studies]
        first_with: dict[str, str] = {}
        for part in parts:
            if (twin := first_with.setdefault(part["fingerprint"], part["data"])) != part["data"]:
                raise InputError(f"{twin} and {part['data']} hold the same data, which would count twice. Give one.")
        named = {part_name(study.settings): study for study in studies}
        self._units = {f"{name}: {unit}": (study, unit) for name, study in named.items() for unit in study.units}
        self.units = list(self._units)
        self.variants = {name: variant for study in studies for name, variant in study.variants.items()}
        self.cells = [(f"{name}: {unit}", variant) for name, study in named.items() for unit, variant in study.cells]
        self.settings: dict[str, Any] = {
            "data": list(dict.fromkeys(part["data"] for part in parts)),
            "simulated": any(part["simulated"] for part in parts),
            "classes": sorted({name for part in parts for name in part["classes"]}),
            **{name: parts[0][name] for name in ("protocol", "seed", "by") if name in parts[0]},
            "methods": max((part["methods"] for part in parts), key=len),  # by default, epochs have one more
            "notes": _merged_notes(parts),
            "data_sets": parts,
        }

    def group(self, unit: str) -> str:
        study, inner_unit = self._units[unit]
        return unit.removesuffix(inner_unit) + study.group(inner_unit)

    def run(self, unit: str, variant: str) -> list[Row]:
        study, inner_unit = self._units[unit]
        return study.run(inner_unit, variant)

    def tested_sessions(self, unit: str, subject: str) -> str | None:
        study, inner_unit = self._units[unit]
        return study.tested_sessions(inner_unit, subject)


def _merged_notes(parts: Sequence[dict[str, Any]]) -> list[str]:
    """Each note once, after the names of the data sets or conditions that it holds for, unless that is all."""
    notes = []
    for note in dict.fromkeys(note for part in parts for note in part["notes"]):
        holders = [part for part in parts if note in part["notes"]]
        partly = {part["data"] for part in parts if note not in part["notes"]}
        names = []
        for data in dict.fromkeys(part["data"] for part in holders):
            conditions = "; ".join(part.get("condition", "") for part in holders if part["data"] == data)
            names.append(f"{data} ({conditions})" if data in partly else data)
        notes.append(f"{', '.join(names)}: {note}" if partly else note)
    return notes
