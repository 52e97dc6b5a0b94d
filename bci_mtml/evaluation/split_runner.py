"""Fitting a method on a split's cohort, taking it to the tested people, and predicting their trials.

Whom each method of a study borrows from, and the notes that tell a reader what the methods were given.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from bci_mtml.datasets.trials import UNLABELLED, UNNAMED, Trials, in_order
from bci_mtml.decoder.classifier import Predictions, TrialClassifier, unused_name
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.evaluation import data_sets, protocols
from bci_mtml.evaluation import methods as eeg_methods
from bci_mtml.evaluation.baselines.adapters import Adapter, Aligned, for_unseen_subject, takes_signal
from bci_mtml.evaluation.baselines.base import Baseline
from bci_mtml.evaluation.cohorts import Cohorts, MatchedCohort, on_channels
from bci_mtml.evaluation.methods import MethodSource
from bci_mtml.evaluation.protocols import ALIGNED, ONLINE, PROTOCOLS, Split, rows_by_session
from bci_mtml.evaluation.user_code import seeded
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.reuse import Workspace
from bci_mtml.utils.types import Array

_MOST_FOR_A_CENTRE = 500  # trials


class SplitResult(NamedTuple):
    """Each tested subject's predictions, and the seconds of the fit for all of them."""

    predictions: dict[str, Predictions]
    fit_seconds: float


@dataclass(frozen=True)
class _Fits:
    """The methods that have been fitted on one cohort, each with its seconds."""

    key: object
    cohort: Trials
    workspace: Workspace
    models: dict[str, tuple[TrialClassifier, float]]


class SplitRunner:
    """Every method gets the same trials, and shares their preprocessing. With `adapt`, centres follow the test.

    Methods are fitted on `cohort` without the split's target, or else on the split's other subjects. A fit is kept
    for as long as the next splits have the same cohort.
    """

    def __init__(self, trials: Trials, adapt: bool = False, seed: int = 0, cohort: MatchedCohort | None = None) -> None:
        self.trials = trials
        self._classes = np.unique(trials.y)
        self._adapt = adapt
        self._seed = seed
        self._cohort = cohort
        self._split: Split | None = None
        self._fits: _Fits | None = None
        self._whole = Workspace()  # for what is computed of each trial by itself

    def __reduce__(self) -> tuple[object, ...]:
        return SplitRunner, (self.trials, self._adapt, self._seed, self._cohort)

    def others(self, split: Split, subject: str) -> Array:
        """Whose each labelled trial is that `subject` can borrow."""
        members = self._cohort.members if self._cohort else self.trials
        rows = self._cohort_rows(split)
        whose = members.subject[rows[members.y[rows] != UNLABELLED]]
        return whose if self._cohort else whose[whose != subject]

    def run(self, split: Split, method: TrialClassifier, key: str = "", learn: bool = False) -> SplitResult:
        """The cohort's fit is kept under `key`, and charged again whenever it is used."""
        if split.is_unseen and not self._adapt and takes_signal(method):
            return self._held_out(split, method)
        names = [name for name in split.test if not method.needs_labels or self._can_start(split, name)]
        if not names:
            return SplitResult({}, 0)
        self._take(split)
        model, seconds = self._fitted(method, key, split.is_unseen)
        unknown = split.is_unseen and not self._centres_on_cohort(model)
        with self._workspace.open(), seeded(self._seed):
            start = time.perf_counter()
            if self._calibration:
                # Under the subject's own name, they would take the place of a namesake in the cohort.
                model = model.calibrate(self._calibration, subject=unused_name(model.subjects_))
            sessions = {
                name: [
                    model.start_session(None if split.target_subject else name, unknown=unknown, learn=learn)
                    for _ in self._tests[name]
                ]
                for name in names
            }
            seconds += time.perf_counter() - start + self._workspace.seconds_saved
            found = {
                name: [
                    session.classify(test, adapt=self._adapt, y=labels)
                    for session, (test, labels) in zip(sessions[name], self._tests[name], strict=True)
                ]
                for name in names
            }
        return SplitResult({name: _among(self._classes, model, parts) for name, parts in found.items()}, seconds)

    def _can_start(self, split: Split, name: str) -> bool:
        """For a method that needs labels. It takes a held-out person's cohort for one person."""
        return not self._adapt if split.is_unseen else len(set(self.trials.y[split.train[name]])) > 1

    def _centres_on_cohort(self, model: TrialClassifier) -> bool:
        """An aligned person lies where the cohort's trials do. The decoder's stranger lies at its class means."""
        return bool(self._cohort and self._cohort.is_aligned) and isinstance(model, MultitaskDecoder)

    def _held_out(self, split: Split, method: Adapter) -> SplitResult:
        """As scikit-learn's cross-validation does it, with nothing of ours in between."""
        ((name, tested),) = split.test.items()
        members = self._cohort.members if self._cohort else self.trials
        rows = self._cohort_rows(split)
        with self._whole.open(), seeded(self._seed):
            start = time.perf_counter()
            model, X = method.across_people(members, rows[members.y[rows] != UNLABELLED], self.trials)
            seconds = time.perf_counter() - start + self._whole.seconds_saved
            return SplitResult({name: model.classify(X[tested], self._classes)}, seconds)

    def _cohort_rows(self, split: Split) -> Array:
        if not self._cohort:
            return np.concatenate([rows for name, rows in split.train.items() if name != split.target_subject])
        members = self._cohort.members
        is_other = ~np.isin(members.subject, self._cohort.left_out[str(split.target_subject)])
        return np.flatnonzero(is_other & np.isin(members.y, [*self._classes, UNLABELLED]))

    def _take(self, split: Split) -> None:
        if split is self._split:
            return
        rows = self._cohort_rows(split)
        if not self._fits or self._fits.key != rows.tobytes():
            members = self._cohort.members if self._cohort else self.trials
            cohort = members if self._cohort and len(rows) == len(members) else members.select(rows)
            self._fits = _Fits(rows.tobytes(), cohort, Workspace(), {})
        self._workspace = Workspace() if self._cohort else self._fits.workspace
        self._tests = {name: self._tests_of(split, name) for name in split.test}
        self._calibration = None
        if split.target_subject and not split.is_unseen:
            own = np.r_[split.train[split.target_subject], split.unlabelled]
            labels = np.where(np.isin(own, split.unlabelled), UNLABELLED, self.trials.y[own])
            self._calibration = replace(self.trials.select(own), y=labels)
        self._split = split

    def _tests_of(self, split: Split, name: str) -> list[tuple[Trials, Array | None]]:
        """Trials, with the labels that are given after scoring. A method that adapts starts afresh in each session."""
        tests = list[tuple[Trials, Array | None]]()
        for rows in rows_by_session(self.trials, split.test[name]) if self._adapt else [split.test[name]]:
            trials, labels = self.trials.select(rows), None
            if split.is_unseen and self._adapt:
                trials = replace(trials, in_recording_order=True)  # the split has put them in order
                labels = np.where(np.isin(rows, split.train[name]), trials.y, UNLABELLED)
            tests.append((trials.without_labels(), labels))
        return tests

    def _fitted(self, method: TrialClassifier, key: str, for_unseen: bool) -> tuple[TrialClassifier, float]:
        fits = self._fits
        assert fits
        if not key or key not in fits.models:
            with fits.workspace.open(), seeded(self._seed):
                start = time.perf_counter()
                model = clone(method)
                if self._cohort and self._cohort.public and isinstance(model, MultitaskDecoder):
                    model = self._cohort.public.fitted(model, fits.cohort)
                else:
                    model = model.fit(fits.cohort)
                if self._centres_on_cohort(model):
                    model = model.calibrate(_as_one_person(fits.cohort), subject=unused_name(model.subjects_))
                elif for_unseen:
                    model.start_session(unknown=True)
                fitted = model, time.perf_counter() - start + fits.workspace.seconds_saved
            # A baseline's `fit` only stores the trials. Its work on them is shared, and charged, by the workspace.
            if not self._cohort and (isinstance(model, Baseline) or not self._calibration):
                return fitted
            fits.models[key] = fitted
        return fits.models[key]


def _as_one_person(cohort: Trials) -> Trials:
    drawn = cohort.select(np.sort(np.random.default_rng(0).permutation(len(cohort))[:_MOST_FOR_A_CENTRE]))
    blank = np.full(len(drawn), UNNAMED)
    return replace(drawn.without_labels(), subject=blank, session=blank, run=blank, conditions={})


def _among(classes: Array, model: TrialClassifier, parts: list[Predictions]) -> Predictions:
    """A model's predictions in turn, as positions among the study's classes, some of which it may not have seen."""
    columns = np.searchsorted(classes, model.classes_)
    chosen = np.concatenate([part.chosen for part in parts])
    probabilities = np.concatenate([part.probabilities for part in parts])
    return Predictions(columns[chosen], probabilities @ np.eye(len(classes))[columns])


def on_splits(protocol: str, trials: Trials, splits: Sequence[Split]) -> list[str]:
    notes = []
    if protocol == "random-split" and protocols.classes_follow_runs(trials):
        notes.append(
            "Classes are confounded with runs, so a random split also scores the recognition of the run. "
            "Use `protocol='by-run'`."
        )
    for size in dict.fromkeys(split.size for split in splits) if protocol == "by-run" else ():
        tested = [rows for split in splits if split.size == size for rows in split.test.values()]
        if untested := ", ".join(np.setdiff1d(trials.y, trials.y[np.concatenate(tested)])):
            notes.append(
                f"With {size} training run(s), no run of {untested} is left over: it trains, untested, and "
                "balanced accuracy and AUC are undefined."
            )
    tested_people = {name for split in splits for name in split.test}
    if absent := ", ".join(name for name in in_order(trials.subject) if name not in tested_people):
        notes.append(f"Left out for having only one session: subject {absent}.")
    if protocol == "cross-subject":
        notes.append(f"Nothing is fitted on the held-out person. `protocol='{ALIGNED}'` aligns their trials first.")
    if protocol == ALIGNED:
        notes.append(
            "For every method, each person's trials are first aligned by their mean covariance, without labels."
        )
    if protocol == "cross-session":
        notes.append("Nothing adapts to the new session. `protocol='cross-session-transductive'` adapts causally.")
    if protocol == "cross-session-transductive":
        notes.append("Every method's centre follows the test trials causally: earlier ones only, and no labels.")
    return notes


def on_methods(protocol: str, methods: Mapping[str, TrialClassifier], sizes: Sequence[float]) -> list[str]:
    personal = [name for name, method in methods.items() if method.needs_labels]
    if protocol.startswith("cross-subject"):
        return _about("Fitted on the other people's trials as if they were one person's", personal)
    if protocol == ONLINE:
        methods = {name: for_unseen_subject(method) for name, method in methods.items()}
    pooled = [name for name, method in methods.items() if isinstance(method, Aligned)]
    notes = _about("Fitted on the recentred cohort and the person's labelled trials, as one person's", pooled)
    if protocol == "new-subject" and 0 in sizes:
        notes += _about("No result without labelled trials of two classes, as at calibration 0", personal)
    if protocol != ONLINE:
        return notes
    notes.insert(0, "Each trial is scored, and then learned from.")
    if any(sizes):
        notes[0] += " The accuracy is over all trials; the labelled ones and the later ones are also given apart."
    absent = [name for name in personal if methods[name].needs_labels]
    notes += _about("No result for what cannot start without the person's labels", absent)
    if len(absent) == len(methods):
        raise InputError(f"{notes[-1]} Choose other `methods=`, or `protocol='new-subject'`.")
    return notes


def _about(remark: str, methods: Sequence[str]) -> list[str]:
    return [f"{remark}: {', '.join(methods)}."] if methods else []


def _on_lost_channels(recorded: Trials, used: Trials, methods: Iterable[str] | None) -> list[str]:
    """`methods` are those that have this cohort, if not all do."""
    if not (lacking := ", ".join(name for name in recorded.ch_names or () if name not in (used.ch_names or ()))):
        return []
    if methods is None:
        return [f"The cohort lacks {lacking}, so every method does without."]
    return [f"The cohort of {', '.join(methods)} lacks {lacking}, which the other methods keep."]


class CohortAssignment:
    """`recorded` are the study's trials, at `positions` among those that `cohorts` was made for.

    `trials` are those on the channels of the study's cohort, and `seen` are the trials as each method gets them.
    The methods that are `apart` are fitted on a cohort and then taken to one subject at a time. The others are fitted
    on all subjects together. `with_others` says whether a user's estimator gets other people's trials unasked.
    """

    def __init__(
        self,
        recorded: Trials,
        positions: Array,
        methods: Mapping[str, MethodSource],
        cohort: Any,
        cohorts: Cohorts,
        protocol: str,
        seed: int,
    ) -> None:
        named = {name: eeg_methods.cohort_of(source) for name, source in methods.items()}
        self.given = None if cohort is None else cohorts.get(cohort)
        self._named = {name: cohorts.get(source) for name, source in named.items() if source is not None}
        self.cohorts = list(dict.fromkeys(filter(None, [self.given, *self._named.values()])))
        self.trials = on_channels(recorded, self.given.data.ch_names) if self.given else recorded
        self.notes = [note for one in self.cohorts for note in self._notes_on(one, recorded)]
        self._protocol = protocol
        left_out = {name: [name] for name in in_order(recorded.subject)}
        self._other_subjects = MatchedCohort(data=self.trials, members=self.trials, left_out=left_out)

        self.with_others = PROTOCOLS[protocol].holds_out or self.given is not None
        chosen = {
            name: self._cohort_for(name, eeg_methods.build(source, None, seed, self.trials, self.with_others))
            for name, source in methods.items()
        }
        shared = {one: self._runner(one, positions, seed) for one in dict.fromkeys(chosen.values())}
        self.runners = {name: shared[one] for name, one in chosen.items()}
        self.apart = [name for name, one in chosen.items() if one]
        if cropped := [name for name, runner in self.runners.items() if _is_shorter(runner.trials, recorded)]:
            self.notes.append(f"The trials are cut to the length of the cohort's for {', '.join(cropped)}.")
        self.seen = {name: runner.trials for name, runner in self.runners.items()}

    @property
    def settings(self) -> dict[str, Any]:
        named = {name: cohort.identity for name, cohort in self._named.items()}
        return ({"cohort": self.given.identity} if self.given else {}) | ({"cohorts": named} if named else {})

    def _cohort_for(self, name: str, method: TrialClassifier) -> MatchedCohort | None:
        cohort = self._named.get(name, self.given)
        is_alone = PROTOCOLS[self._protocol].holds_out and len(self._other_subjects.left_out) == 1
        if PROTOCOLS[self._protocol].holds_out and self._protocol != "new-subject":
            cohort = cohort or self._other_subjects
        elif not eeg_methods.borrows(method):
            # It has no use for a cohort. But it calibrates only once it has been fitted on someone.
            cohort = next(iter(self.cohorts), None) if is_alone else None
        if cohort is None and is_alone:
            raise InputError(
                "The new-subject protocol needs two or more subjects. For one, give `cohort='public'`, or use "
                "`protocol='by-run'`."
            )
        return cohort.of_one_kind if cohort and takes_signal(method) else cohort

    def _runner(self, cohort: MatchedCohort | None, positions: Array, seed: int) -> SplitRunner:
        adapt = PROTOCOLS[self._protocol].adapts
        if cohort is None:
            return SplitRunner(self.trials, adapt, seed)
        cohort = replace(cohort, data=data_sets.at(cohort.data, positions))
        for name in in_order(cohort.data.subject):
            others = cohort.members.y[~np.isin(cohort.members.subject, cohort.left_out[name])]
            if missing := ", ".join(np.setdiff1d(cohort.data.y, others)):
                lack = f"no class {missing}" if len(others) else "no one left"
                raise InputError(
                    f"Without subject {name}, the cohort has {lack}. "
                    "Add subjects, or give other people's trials with `cohort=`."
                )
        cohort = cohort.aligned() if self._protocol == ALIGNED else cohort
        return SplitRunner(cohort.data, adapt, seed, cohort)

    def _notes_on(self, cohort: MatchedCohort, recorded: Trials) -> list[str]:
        methods = None if cohort is self.given else [name for name, one in self._named.items() if one is cohort]
        whose = f"For {', '.join(methods)}: " if methods and len(self.cohorts) > 1 else ""
        return [*_on_lost_channels(recorded, cohort.data, methods), *(whose + note for note in cohort.notes)]


def _is_shorter(trials: Trials, recorded: Trials) -> bool:
    return trials.kind == "epochs" and trials.X.shape[2] < recorded.X.shape[2]
