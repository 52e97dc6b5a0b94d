"""The peers that work on the recentred trials' logarithms.

Logistic regression is given the decoder's runs, bands, cohort or unlabelled trials. The other methods differ only in
their metric: all end in the same vote of about √n neighbours.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier

from bci_mtml.datasets.trials import UNLABELLED, Trials
from bci_mtml.decoder.classifier import ClassifierSession, Predictions
from bci_mtml.decoder.head import run_centred
from bci_mtml.evaluation.baselines import base
from bci_mtml.evaluation.baselines.base import Baseline, CohortFeatures, Features, Form, TargetModel, stacked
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
_FIRST_GUESS, _REFIT_EVERY = 24, 8  # trials
_LEML_MARGINS = (0.5, 0.1, 1.5)
# These were chosen on development data.
_BANDS_C = 10.0  # 4 to 100 score alike
_TRANSFER_C = 0.3
_SOURCE_TRIALS = {"tangent": 30, "bands": 100}  # all the other subjects' trials weigh as much as so many of one's own
_SOLVERS: dict[str, dict[str, float]] = {  # the single-task forms use the same
    "stagewise": {"shared_penalty": 0.02, "task_penalty": 0.05, "budget": 2.0, "tol": 0.03},
    "retraction": {"shared_penalty": 0.05, "task_penalty": 0.15, "budget": 3.0, "tol": 0.04},
}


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
        count = min(len(set(subjects)), _MOST_FOLDS)
        folds = GroupKFold(count).split(X, y, subjects) if count > 1 else base.stratified_folds(y, 5)
        # A fold can score only the classes that it has trained on.
        usable = [(train, test) for train, test in folds if set(y[train]) == set(y)]
        search = LogisticRegressionCV(
            Cs=_POOLED_CS, l1_ratios=(0,), cv=usable, scoring="accuracy", max_iter=1000, use_legacy_attributes=False
        )
        self.regression_ = (search if usable else logistic()).fit(X, y)
        self.best_estimator_ = logistic(search.C_ if usable else 1.0)  # unfitted, for refits
        return self


class WeightedTransfer(Baseline):
    """Logistic regression on everyone's recentred tangent vectors or bands, with the sources weighted down."""

    refit_growth, refit_per_class = 1, 0

    def __init__(self, form: Form = "tangent") -> None:
        self.form = form
        self.takes_bands = form == "bands"

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        sources = list(cohort.labelled(without=target).values())
        vectors = [self._aligned(cohort, member, target) for member in sources]
        X = np.concatenate([*vectors, target.labelled(self.form)] if len(target.y) else vectors)
        y = np.concatenate([member.y for member in (*sources, target)])
        borrowed = len(y) - len(target.y)
        weights = np.r_[np.full(borrowed, min(1, _SOURCE_TRIALS[self.form] / max(borrowed, 1))), np.ones(len(target.y))]
        classifier = BandLogistic() if self.takes_bands else logistic(_TRANSFER_C)
        return TargetModel(classifier.fit(X, y, sample_weight=weights), self.form)

    def _aligned(self, cohort: CohortFeatures, source: Features, target: Features) -> Array:
        return source.labelled(self.form)


class SelfTrainedLogistic(Baseline):
    """`ts-lr-pooled`, refitted with a person's unlabelled trials: those of a calibration, or of a session that learns.

    Weighing a guess 4 or 16 times a cohort's trial did no better on IV-2a's first session.
    """

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        members = cohort.labelled()
        X, y, whose = stacked(members.values(), "tangent")
        regression = cohort.once("pooled", lambda: PooledLogistic().fit(X, y, np.array(list(members))[whose]))
        pooled = clone(regression.best_estimator_).fit(X, y)
        if not target.is_labelled.all():
            seen = target.tangent[~target.is_labelled]
            pooled = clone(pooled).fit(np.r_[X, seen], np.r_[y, _balanced_guesses(pooled, seen)])
        return TargetModel(pooled, "tangent")

    def _session(self, subject: str | None, memory_trials: float, learn: bool) -> ClassifierSession:
        return (_SelfTrainingSession if learn else base.BaselineSession)(self, subject, memory_trials)


class _SelfTrainingSession(base.BaselineSession):
    """A label refits the model at once, and guesses do every few trials."""

    def __init__(self, fitted: Baseline, subject: str | None, memory_trials: float) -> None:
        super().__init__(fitted, subject, memory_trials)
        self._X, self._y, _ = stacked(self._cohort.labelled().values(), "tangent")
        self._covariances: list[Array] = []
        self._labels: list[str] = []

    def _update(self, trials: Trials) -> None:
        self._classify(trials, True)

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

        return self.memorise(X, y, learn(slice(None), base.choose(_LEML_MARGINS, y, predict, folds=3)))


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
        logs, y, _ = stacked(known, "logs")
        metric = np.eye(logs.shape[-1])
        if tasks := [member for member in (everyone if self.multitask else known) if has_triplets(member.y)]:
            learner = cohort.once(tuple(tasks), lambda: self.learner().fit(*stacked(tasks, "recentred")))
            learned = learner.shared_matrix_ + (learner.task_matrices_[tasks.index(target)] if target in tasks else 0)
            metric = learned if learned.any() else metric
        embed = partial(GEOMETRIES["one-sided"].project, factor=compress(psd_power(metric, 0.5), 1e-5))
        return TargetModel(Neighbours().memorise(logs, y, embed), "logs")

    def learner(self) -> MultitaskMetric:
        solver = "retraction" if self.rank else "stagewise"
        sharing = "multitask" if self.multitask else "single-task"
        learner = MultitaskMetric("one-sided", solver=solver, sharing=sharing, rank=self.rank)
        return learner.set_params(**_SOLVERS[solver])
