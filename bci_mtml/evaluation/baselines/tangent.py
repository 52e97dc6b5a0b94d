"""Logistic regression on tangent vectors, given the decoder's runs, bands, cohort or unlabelled trials.

Methods that differ only in their metric: all end in the same vote of about √n neighbours.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GroupKFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

from bci_mtml.datasets.acquisition import Acquisition
from bci_mtml.datasets.trials import UNLABELLED, Trials
from bci_mtml.decoder.classifier import ClassifierSession, Predictions
from bci_mtml.decoder.head import run_centred
from bci_mtml.decoder.recentring import RunningCentre
from bci_mtml.evaluation.baselines.base import Baseline, CohortFeatures, Features, TargetModel, choose
from bci_mtml.metric import MultitaskMetric
from bci_mtml.metric.objective.geometry import GEOMETRIES
from bci_mtml.metric.objective.problem import compress
from bci_mtml.metric.objective.triplets import has_triplets
from bci_mtml.metric.solvers.leml import learn_leml
from bci_mtml.metric.voting import nearer_wins_ties
from bci_mtml.utils.spd import psd_power, to_vectors
from bci_mtml.utils.types import Array

_POOLED_CS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_MOST_FOLDS = 10
_BANDS_C = 10.0  # chosen on development data, where 4 to 100 score alike
_FIRST_GUESS, _REFIT_EVERY = 24, 8  # trials


def logistic(C: float = 1.0) -> LogisticRegression:
    return LogisticRegression(C=C, max_iter=1000)


class _Logistic(ClassifierMixin, BaseEstimator):
    regression_: LogisticRegression

    @property
    def classes_(self) -> Array:
        return self.regression_.classes_

    def predict_proba(self, X: Array) -> Array:
        return self.regression_.predict_proba(X)


class RunCentredLogistic(_Logistic):
    """Each training run's mean is subtracted first."""

    __metadata_request__fit = {"runs": True}

    def fit(self, X: Array, y: Array, runs: Array) -> Self:
        self.regression_ = logistic().fit(run_centred(X, y, runs), y)
        return self


class BandLogistic(_Logistic):
    """On (trials, views, features). The views are scaled to one spread, and joined into a vector of unit length."""

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        # A narrow band has fewer degrees of freedom, so unscaled, the noisiest view would count most.
        spreads = np.sqrt(X.shape[1] * X.var(axis=0).sum(axis=1, keepdims=True))
        self.spreads_ = np.where(spreads > 0, spreads, 1)
        self.regression_ = logistic(_BANDS_C).fit(self._joined(X), y, sample_weight=sample_weight)
        return self

    def predict_proba(self, X: Array) -> Array:
        return self.regression_.predict_proba(self._joined(X))

    def _joined(self, X: Array) -> Array:
        return (X / self.spreads_).reshape(len(X), -1)


class PooledLogistic(_Logistic):
    """C is chosen by leaving subjects out; for a lone subject, by leaving trials out."""

    __metadata_request__fit = {"subjects": True}

    def fit(self, X: Array, y: Array, subjects: Array) -> Self:
        n_subjects = len(set(subjects))
        rarest = np.unique(y, return_counts=True)[1].min()
        if n_subjects > 1:
            folds = GroupKFold(min(n_subjects, _MOST_FOLDS)).split(X, y, subjects)
        else:
            folds = StratifiedKFold(min(rarest, 5)).split(X, y) if rarest > 1 else []
        # A fold can score only the classes that it has trained on.
        usable = [(train, test) for train, test in folds if set(y[train]) == set(y)]
        search = LogisticRegressionCV(
            Cs=_POOLED_CS, l1_ratios=(0,), cv=usable, scoring="accuracy", max_iter=1000, use_legacy_attributes=False
        )
        self.regression_ = (search if usable else logistic()).fit(X, y)
        self.best_estimator_ = logistic(search.C_ if usable else 1.0)  # unfitted, for refits
        return self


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
            pooled = clone(pooled).fit(np.r_[X, seen], np.r_[y, _balanced_guesses(pooled, seen)])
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
            labels = np.where(labels == UNLABELLED, _balanced_guesses(self._model.classifier, seen), labels)
        used = labels != UNLABELLED
        refitted = clone(self._model.classifier).fit(np.r_[self._X, seen[used]], np.r_[self._y, labels[used]])
        self._model = TargetModel(refitted, "tangent")


def _balanced_guesses(regression: LogisticRegression, vectors: Array) -> Array:
    """Each class's probability counts against its mean, so that a leaning to one class does not feed itself."""
    odds = regression.predict_proba(vectors)
    return regression.classes_[(odds / odds.mean(axis=0)).argmax(axis=1)]


def _labelled(cohort: CohortFeatures) -> tuple[Array, Array, Array]:
    members = cohort.labelled()
    X = np.concatenate([member.labelled("tangent") for member in members.values()])
    y = np.concatenate([member.y for member in members.values()])
    return X, y, np.repeat(list(members), [len(member.y) for member in members.values()])


_LEML_MARGINS = (0.5, 0.1, 1.5)
# Chosen on development data; the single-task forms use the same.
_SOLVERS: dict[str, dict[str, float]] = {
    "stagewise": {"shared_penalty": 0.02, "task_penalty": 0.05, "budget": 2.0, "tol": 0.03},
    "retraction": {"shared_penalty": 0.05, "task_penalty": 0.15, "budget": 3.0, "tol": 0.04},
}


class Neighbours(ClassifierMixin, BaseEstimator):
    """The vote, on the matrices as they are or on what the transformer `learner` makes of them."""

    def __init__(self, learner: Any = None) -> None:
        self.learner = learner

    def fit(self, X: Array, y: Array) -> Self:
        return self.memorise(X, y, np.asarray if self.learner is None else clone(self.learner).fit(X, y).transform)

    def memorise(self, X: Array, y: Array, embed: Callable[[Array], Array]) -> Self:
        vote = KNeighborsClassifier(round(len(X) ** 0.5), weights=nearer_wins_ties, algorithm="brute")
        self._embed = embed
        self._vote = vote.fit(embed(X).reshape(len(X), -1), y)
        self.classes_ = vote.classes_
        return self

    def predict_proba(self, X: Array) -> Array:
        return self._vote.predict_proba(self._embed(X).reshape(len(X), -1))


class LEML(Neighbours):
    def __init__(self, rank: int | None = None, seed: int = 0) -> None:
        self.rank = rank
        self.seed = seed

    def fit(self, X: Array, y: Array) -> Self:
        def learn(rows: Array | slice, margin: float) -> Callable[[Array], Array]:
            factor = learn_leml(X[rows], np.unique(y[rows], return_inverse=True)[1], margin, self.rank, self.seed)
            return partial(GEOMETRIES["two-sided"].project, factor=factor)

        def predict(train: Array, test: Array) -> list[Array]:
            models = [Neighbours().memorise(X[train], y[train], learn(train, margin)) for margin in _LEML_MARGINS]
            return [model.classes_[model.predict_proba(X[test]).argmax(axis=1)] for model in models]

        return self.memorise(X, y, learn(slice(None), choose(_LEML_MARGINS, y, predict, folds=3)))


class Boosted(Baseline):
    """mt-BML, or with a `rank` mt-LRBML, and their single-task forms, on the paper's one-sided metric."""

    def __init__(self, multitask: bool = True, rank: int | None = None) -> None:
        self.multitask = multitask
        self.rank = rank

    @property
    def needs_labels(self) -> bool:
        return not self.multitask

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        everyone = list(cohort.labelled().values())
        # Without labelled trials of its own, a subject is compared with the cohort's.
        known = [target] if len(target.y) else everyone
        logs = np.concatenate([member.labelled("logs") for member in known])
        metric = np.eye(logs.shape[-1])
        if tasks := [member for member in (everyone if self.multitask else known) if has_triplets(member.y)]:
            learner = cohort.once(tuple(tasks), lambda: self._learn(tasks))
            learned = learner.shared_matrix_ + (learner.task_matrices_[tasks.index(target)] if target in tasks else 0)
            metric = learned if learned.any() else metric
        embed = partial(GEOMETRIES["one-sided"].project, factor=compress(psd_power(metric, 0.5), 1e-5))
        return TargetModel(Neighbours().memorise(logs, np.concatenate([member.y for member in known]), embed), "logs")

    def learner(self) -> MultitaskMetric:
        solver = "retraction" if self.rank else "stagewise"
        sharing = "multitask" if self.multitask else "single-task"
        learner = MultitaskMetric("one-sided", solver=solver, sharing=sharing, rank=self.rank)
        return learner.set_params(**_SOLVERS[solver])

    def _learn(self, tasks: list[Features]) -> MultitaskMetric:
        X = np.concatenate([task.labelled("recentred") for task in tasks])
        y = np.concatenate([task.y for task in tasks])
        task_of = np.repeat(range(len(tasks)), [len(task.y) for task in tasks])
        return self.learner().fit(X, y, tasks=task_of)
