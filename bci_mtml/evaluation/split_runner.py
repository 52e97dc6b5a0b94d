"""Cloning a method, fitting it on one split, and predicting the test trials."""

import time
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from bci_mtml.classifier import Predictions, TrialClassifier
from bci_mtml.core.reuse import Workspace
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED, Trials
from bci_mtml.evaluation.protocols import Split


@dataclass(frozen=True)
class SplitResult:
    """Each tested subject's predictions, and the seconds of the fit for all of them."""

    predictions: dict[str, Predictions]
    fit_seconds: float


class SplitRunner:
    """Every method gets the same trials, and shares their preprocessing. With `adapt`, centres follow the test."""

    def __init__(self, trials: Trials, classes: Array, split: Split, adapt: bool) -> None:
        self.split, self._classes, self._adapt, self._workspace = split, classes, adapt, Workspace()
        cohort = [rows for name, rows in split.train.items() if name != split.target_subject]
        self._cohort, self._calibration = trials.select(np.concatenate(cohort)), None
        if split.target_subject is not None:
            rows = np.r_[split.train[split.target_subject], split.unlabelled]
            hidden = np.isin(rows, split.unlabelled)
            self._calibration = replace(trials.select(rows), y=np.where(hidden, UNLABELLED, trials.y[rows]))
        self._test = {name: trials.select(rows).without_labels() for name, rows in split.test.items()}
        self._with_labels = [name for name in split.test if len(set(trials.y[split.train[name]])) > 1]

    def run(self, method: TrialClassifier) -> SplitResult:
        if not (names := self._with_labels if method.needs_labels else list(self._test)):
            return SplitResult({}, 0)
        with self._workspace.open():
            start = time.perf_counter()
            model = clone(method).fit(self._cohort)
            model = model.calibrate(self._calibration) if self._calibration else model
            sessions = {name: model.start_session(name) for name in names}
            seconds = time.perf_counter() - start + self._workspace.seconds_saved
            found = {name: session.classify(self._test[name], adapt=self._adapt) for name, session in sessions.items()}
        columns = np.searchsorted(self._classes, model.classes_)
        spread = np.eye(len(self._classes))[columns]
        return SplitResult(
            {name: Predictions(columns[own.chosen], own.probabilities @ spread) for name, own in found.items()}, seconds
        )
