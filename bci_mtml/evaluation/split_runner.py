"""Fitting a method on a split's cohort, taking it to the tested people, and predicting their trials."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from bci_mtml.datasets.trials import UNLABELLED, UNNAMED, Trials
from bci_mtml.decoder.classifier import Predictions, TrialClassifier, unused_name
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.evaluation.baselines.adapters import Adapter, takes_signal
from bci_mtml.evaluation.baselines.base import Baseline, joined
from bci_mtml.evaluation.cohorts import MatchedCohort
from bci_mtml.evaluation.protocols import Split, rows_by_session
from bci_mtml.evaluation.user_code import seeded
from bci_mtml.utils.reuse import Workspace
from bci_mtml.utils.types import Array

_MOST_FOR_A_CENTRE = 500  # trials


class SplitResult(NamedTuple):
    predictions: dict[str, Predictions]  # by tested subject
    fit_seconds: float  # for all of them


@dataclass(eq=False)
class SplitRunner:
    """Every method gets the same trials, and shares their preprocessing. With `adapt`, centres follow the test.

    Methods are fitted on `cohort` without the split's target, or else on the split's other subjects. A fit is kept
    for as long as the next splits have the same cohort.
    """

    trials: Trials
    adapt: bool = False
    seed: int = 0
    cohort: MatchedCohort | None = None

    def __post_init__(self) -> None:
        self._classes = np.unique(self.trials.y)
        self._members = self.cohort.members if self.cohort else self.trials
        self._split: Split | None = None
        self._rows: Array | None = None  # of the members, that the kept fits were made on
        self._whole = Workspace()  # for what is computed of each trial by itself

    def __reduce__(self) -> tuple[object, ...]:
        return SplitRunner, (self.trials, self.adapt, self.seed, self.cohort)

    def others(self, split: Split, subject: str) -> Array:
        """Whose each labelled trial is that `subject` can borrow."""
        rows = self._cohort_rows(split)
        whose = self._members.subject[rows[self._members.y[rows] != UNLABELLED]]
        return whose if self.cohort else whose[whose != subject]

    def run(self, split: Split, method: TrialClassifier, key: str = "", learn: bool = False) -> SplitResult:
        """The cohort's fit is kept under `key`, and charged again whenever it is used."""
        if split.is_unseen and not self.adapt and takes_signal(method):
            return self._held_out(split, method)
        names = [name for name in split.test if not method.needs_labels or self._can_start(split, name)]
        if not names:
            return SplitResult({}, 0)
        if split is not self._split:
            self._take(split)
        model, seconds = self._fits.get(key) or self._fit(method, key, split.is_unseen)
        unknown = split.is_unseen and not self._centres_on_cohort(model)
        tests = [(name, *test) for name in names for test in self._tests[name]]
        found: dict[str, list[Predictions]] = {name: [] for name in names}
        with self._workspace.open(), seeded(self.seed):
            start = time.perf_counter()
            if self._calibration:
                # Under the subject's own name, they would take the place of a namesake in the cohort.
                model = model.calibrate(self._calibration, subject=unused_name(model.subjects_))
            subjects = [None if split.target_subject else name for name, *_ in tests]
            sessions = [model.start_session(subject, unknown=unknown, learn=learn) for subject in subjects]
            seconds += time.perf_counter() - start + self._workspace.seconds_saved
            columns = np.searchsorted(self._classes, model.classes_)  # it may not have seen all of the study's
            for session, (name, trials, labels) in zip(sessions, tests, strict=True):
                chosen, shares, *_ = session.classify(trials, adapt=self.adapt, y=labels)
                found[name].append(Predictions(columns[chosen], shares @ np.eye(len(self._classes))[columns]))
        return SplitResult({name: joined(parts) for name, parts in found.items()}, seconds)

    def _can_start(self, split: Split, name: str) -> bool:
        """For a method that needs labels. It takes a held-out person's cohort for one person."""
        return not self.adapt if split.is_unseen else len(set(self.trials.y[split.train[name]])) > 1

    def _centres_on_cohort(self, model: TrialClassifier) -> bool:
        """An aligned person lies where the cohort's trials do. The decoder's stranger lies at its class means."""
        return bool(self.cohort and self.cohort.is_aligned) and isinstance(model, MultitaskDecoder)

    def _held_out(self, split: Split, method: Adapter) -> SplitResult:
        """As scikit-learn's cross-validation does it, with nothing of ours in between."""
        ((name, tested),) = split.test.items()
        rows = self._cohort_rows(split)
        with self._whole.open(), seeded(self.seed):
            start = time.perf_counter()
            model, X = method.across_people(self._members, rows[self._members.y[rows] != UNLABELLED], self.trials)
            seconds = time.perf_counter() - start + self._whole.seconds_saved
            return SplitResult({name: model.classify(X[tested], self._classes)}, seconds)

    def _cohort_rows(self, split: Split) -> Array:
        if not self.cohort:
            return np.concatenate([rows for name, rows in split.train.items() if name != split.target_subject])
        is_other = ~np.isin(self._members.subject, self.cohort.left_out[str(split.target_subject)])
        return np.flatnonzero(is_other & np.isin(self._members.y, [*self._classes, UNLABELLED]))

    def _take(self, split: Split) -> None:
        rows = self._cohort_rows(split)
        if self._rows is None or not np.array_equal(rows, self._rows):
            is_whole = self.cohort and len(rows) == len(self._members)
            self._sources = self._members if is_whole else self._members.select(rows)
            self._rows, self._of_sources = rows, Workspace()
            self._fits: dict[str, tuple[TrialClassifier, float]] = {}
        self._workspace = Workspace() if self.cohort else self._of_sources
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
        for rows in rows_by_session(self.trials, split.test[name]) if self.adapt else [split.test[name]]:
            trials, labels = self.trials.select(rows), None
            if split.is_unseen and self.adapt:
                trials = replace(trials, in_recording_order=True)  # the split has put them in order
                labels = np.where(np.isin(rows, split.train[name]), trials.y, UNLABELLED)
            tests.append((trials.without_labels(), labels))
        return tests

    def _fit(self, method: TrialClassifier, key: str, for_unseen: bool) -> tuple[TrialClassifier, float]:
        with self._of_sources.open(), seeded(self.seed):
            start = time.perf_counter()
            model = clone(method)
            if self.cohort and self.cohort.public and isinstance(model, MultitaskDecoder):
                model = self.cohort.public.fitted(model, self._sources)
            else:
                model = model.fit(self._sources)
            if self._centres_on_cohort(model):
                model = model.calibrate(_as_one_person(self._sources), subject=unused_name(model.subjects_))
            elif for_unseen:
                model.start_session(unknown=True)
            fit = model, time.perf_counter() - start + self._of_sources.seconds_saved
        # A baseline's `fit` only stores the trials. Its work on them is shared, and charged, by the workspace.
        if key and (self.cohort or (self._calibration and not isinstance(model, Baseline))):
            self._fits[key] = fit
        return fit


def _as_one_person(cohort: Trials) -> Trials:
    drawn = cohort.select(np.sort(np.random.default_rng(0).permutation(len(cohort))[:_MOST_FOR_A_CENTRE]))
    blank = np.full(len(drawn), UNNAMED)
    return replace(drawn.without_labels(), subject=blank, session=blank, run=blank, conditions={})
