"""Fitting a method on a cohort, and taking it through a new person's session, trial by trial."""

import time

import numpy as np
from sklearn.base import clone

from bci_mtml.classifier import TrialClassifier
from bci_mtml.core.errors import InputError
from bci_mtml.core.reuse import Workspace
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED, Trials, in_order
from bci_mtml.evaluation.protocols import Split
from bci_mtml.evaluation.split_runner import SplitResult, among
from bci_mtml.evaluation.user_code import seeded


class OnlineRunner:
    """`left_out` names, for each subject of `trials`, who of `cohort` must not be trained on.

    A fit is kept for as long as the next splits have the same cohort, and is charged to each of them.
    """

    def __init__(
        self, trials: Trials, cohort: Trials, left_out: dict[str, list[str]], classes: Array, seed: int
    ) -> None:
        for name, own in left_out.items():
            if missing := ", ".join(np.setdiff1d(classes, cohort.y[~np.isin(cohort.subject, own)])):
                alone = set(in_order(cohort.subject)) <= set(own)
                raise InputError(
                    f"Without subject {name}, the cohort has {'no one left' if alone else f'no class {missing}'}. "
                    "Add subjects, or give other people's trials with `cohort=`."
                )
        self._trials, self._everyone, self._left_out, self._classes, self._seed = (
            trials,
            cohort,
            left_out,
            classes,
            seed,
        )
        self._fits: _CohortFits | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_fits": None}

    def run(self, split: Split, method: TrialClassifier, key: str) -> SplitResult:
        if method.needs_labels:
            return SplitResult({}, 0)
        ((name, rows),) = split.test.items()
        if self._fits is None or self._fits.left_out != self._left_out[name]:
            self._fits = _CohortFits(self._everyone, self._left_out[name])
        with seeded(self._seed):
            model, seconds = self._fits.get(method, key)
        trials = self._trials.select(rows)
        labels = np.where(np.isin(rows, split.train[name]), trials.y, UNLABELLED)
        with seeded(self._seed):
            session = model.start_session(unknown=True, learn=True)
            found = session.classify(trials.without_labels(), adapt=True, y=labels)
        return SplitResult({name: among(self._classes, model, found)}, seconds)


class _CohortFits:
    def __init__(self, everyone: Trials, left_out: list[str]) -> None:
        self.left_out, self._cohort = left_out, everyone.select(~np.isin(everyone.subject, left_out))
        self._workspace = Workspace()
        self._models: dict[str, tuple[TrialClassifier, float]] = {}

    def get(self, method: TrialClassifier, key: str) -> tuple[TrialClassifier, float]:
        """The fitted method, and the seconds until it is ready for an unknown person."""
        if key not in self._models:
            with self._workspace.open():
                start = time.perf_counter()
                model = clone(method).fit(self._cohort)
                model.start_session(unknown=True)
                self._models[key] = model, time.perf_counter() - start + self._workspace.seconds_saved
        return self._models[key]
