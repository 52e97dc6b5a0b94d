"""Pooled logistic regression that takes its own guesses for labels: the simplest way to learn without any."""

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from bci_mtml.baselines.base import Baseline, CohortFeatures
from bci_mtml.baselines.logistic import PooledLogistic
from bci_mtml.baselines.target_model import TargetModel
from bci_mtml.contract.classifier import ClassifierSession, Predictions
from bci_mtml.core.spd import to_vectors
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.data.trials import UNLABELLED, Trials
from bci_mtml.preprocessing.features import Features
from bci_mtml.preprocessing.recentring import RunningCentre

_FIRST_GUESS, _REFIT_EVERY = 24, 8  # trials


class SelfTrainedLogistic(Baseline):
    """`ts-lr-pooled`, refitted with a person's unlabelled trials: those of a calibration, or of a session that learns.

    Weighing a guess 4 or 16 times a cohort's trial did no better on IV-2a's first session.
    """

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        X, y, subjects = _labelled(cohort)
        regression = cohort.once("pooled", lambda: PooledLogistic().fit(X, y, subjects))
        pooled = clone(regression.best_estimator_).fit(X, y)
        if (unlabelled := target.trials.y == UNLABELLED).any():
            seen = target.tangent[unlabelled]
            pooled = clone(pooled).fit(np.r_[X, seen], np.r_[y, balanced_guesses(pooled, seen)])
        return TargetModel(pooled, "tangent")

    def _session(self, subject: str | None, memory_trials: float, learn: bool) -> ClassifierSession:
        if not learn:
            return super()._session(subject, memory_trials, learn)
        model, centre = self._cohort.once(("model", subject), lambda: self._model_and_centre(subject))
        running = RunningCentre.starting_at(centre, memory_trials, subject is not None)
        X, y, _ = _labelled(self._cohort)
        return _SelfTrainingSession(self.classes_, self._acquisition, model, running, X, y)


class _SelfTrainingSession(ClassifierSession):
    """`X` and `y` are what `model` was fitted on. A label refits it at once, and guesses every few trials."""

    def __init__(
        self, classes: Array, acquisition: Acquisition, model: TargetModel, running: RunningCentre, X: Array, y: Array
    ) -> None:
        super().__init__(classes, acquisition)
        self._model = model
        self._running = running
        self._X = X
        self._y = y
        self._covariances: list[Array] = []
        self._labels: list[str] = []

    def _classify(self, trials: Trials, adapt: bool) -> Predictions:
        trials.codes(self.classes_)
        found = []
        for covariance, label in zip(Features(trials, self._running.centre).covariances, trials.y, strict=True):
            vector = to_vectors(self._running.centre.logs(covariance[None]))
            found.append(self._model.classify(vector, self.classes_).probabilities[0])
            if adapt:
                self._learn(covariance, label)
        return Predictions(np.argmax(found, axis=1), np.array(found))

    def _learn(self, covariance: Array, label: str) -> None:
        self._running = self._running.follow(covariance)[1]
        self._covariances.append(covariance)
        self._labels.append(label)
        is_guessing = len(self._labels) >= _FIRST_GUESS
        if label == UNLABELLED and not (is_guessing and len(self._labels) % _REFIT_EVERY == 0):
            return
        seen = to_vectors(self._running.centre.logs(np.stack(self._covariances)))
        labels = np.array(self._labels)
        if is_guessing:
            labels = np.where(labels == UNLABELLED, balanced_guesses(self._model.classifier, seen), labels)
        used = labels != UNLABELLED
        refitted = clone(self._model.classifier).fit(np.r_[self._X, seen[used]], np.r_[self._y, labels[used]])
        self._model = TargetModel(refitted, "tangent")


def balanced_guesses(regression: LogisticRegression, vectors: Array) -> Array:
    """Each class's probability counts against its mean, so that a leaning to one class does not feed itself."""
    odds = regression.predict_proba(vectors)
    return regression.classes_[(odds / odds.mean(axis=0)).argmax(axis=1)]


def _labelled(cohort: CohortFeatures) -> tuple[Array, Array, Array]:
    members = cohort.labelled()
    X = np.concatenate([member.labelled("tangent") for member in members.values()])
    y = np.concatenate([member.y for member in members.values()])
    return X, y, np.repeat(list(members), [len(member.y) for member in members.values()])
