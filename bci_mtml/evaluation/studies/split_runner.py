"""Cloning a method, fitting it on one split, and predicting the test trials."""

import time
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from bci_mtml.baselines.base import Baseline
from bci_mtml.contract.classifier import Predictions, TrialClassifier
from bci_mtml.core.reuse import Workspace
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED, Trials
from bci_mtml.evaluation.methods.user_code import seeded
from bci_mtml.evaluation.protocols import Split, rows_by_session


@dataclass(frozen=True)
class SplitResult:
    """Each tested subject's predictions, and the seconds of the fit for all of them."""

    predictions: dict[str, Predictions]
    fit_seconds: float


class SplitRunner:
    """Every method gets the same trials, and shares their preprocessing. With `adapt`, centres follow the test."""

    def __init__(self, trials: Trials, classes: Array, split: Split, adapt: bool, seed: int = 0) -> None:
        self._trials = trials
        self._classes = classes
        self._adapt = adapt
        self._seed = seed
        cohort = [rows for name, rows in split.train.items() if name != split.target_subject]
        self._cohort = trials.select(np.concatenate(cohort))
        self._workspace = Workspace()
        self._models: dict[str, tuple[TrialClassifier, float]] = {}
        self.take(split)

    def take(self, split: Split) -> None:
        """Go on to another split with the same cohort, whose fits are kept."""
        self.split = split
        trials = self._trials
        self._calibration = None if split.target_subject is None else calibration_trials(trials, split)
        self._tests = {
            name: [trials.select(part).without_labels() for part in decoded_apart(trials, rows, self._adapt)]
            for name, rows in split.test.items()
        }
        self._with_labels = [name for name in split.test if len(set(trials.y[split.train[name]])) > 1]

    def run(self, method: TrialClassifier, key: str | None = None) -> SplitResult:
        """The cohort's fit is kept under `key`, and charged again whenever it is used."""
        if not (names := self._with_labels if method.needs_labels else list(self._tests)):
            return SplitResult({}, 0)
        with self._workspace.open(), seeded(self._seed):
            model, seconds = self._models.get(key or "") or self._fit(method)
            # A baseline's `fit` only stores the trials. Its work on them is shared, and charged, by the workspace.
            if key and self._calibration and not isinstance(method, Baseline):
                self._models[key] = model, seconds + self._workspace.seconds_saved
            start = time.perf_counter()
            model = model.calibrate(self._calibration) if self._calibration else model
            sessions = {name: [(model.start_session(name), test) for test in self._tests[name]] for name in names}
            seconds += time.perf_counter() - start + self._workspace.seconds_saved
            found = {
                name: [session.classify(test, adapt=self._adapt) for session, test in sessions[name]] for name in names
            }
        return SplitResult({name: among(self._classes, model, parts) for name, parts in found.items()}, seconds)

    def _fit(self, method: TrialClassifier) -> tuple[TrialClassifier, float]:
        start = time.perf_counter()
        return clone(method).fit(self._cohort), time.perf_counter() - start


def calibration_trials(trials: Trials, split: Split) -> Trials:
    """What the split's target subject shows before the test, with the labels that they give."""
    rows = np.r_[split.train[str(split.target_subject)], split.unlabelled]
    return replace(trials.select(rows), y=np.where(np.isin(rows, split.unlabelled), UNLABELLED, trials.y[rows]))


def decoded_apart(trials: Trials, rows: Array, adapt: bool) -> list[Array]:
    """A method that adapts starts afresh in each session, so no session's score depends on which others are tested."""
    return rows_by_session(trials, rows) if adapt else [rows]


def among(classes: Array, model: TrialClassifier, parts: list[Predictions]) -> Predictions:
    """A model's predictions in turn, as positions among the study's classes, some of which it may not have seen."""
    columns = np.searchsorted(classes, model.classes_)
    chosen = np.concatenate([part.chosen for part in parts])
    probabilities = np.concatenate([part.probabilities for part in parts])
    return Predictions(columns[chosen], probabilities @ np.eye(len(classes))[columns])
