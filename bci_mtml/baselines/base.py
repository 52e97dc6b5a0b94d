"""A baseline: recentre each subject, and fit a scikit-learn classifier for the person to be decoded."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import sklearn
from scipy.special import softmax
from sklearn.base import clone

from bci_mtml.classifier import Predictions, Session, TrialClassifier
from bci_mtml.core.groups import as_text, positions_in
from bci_mtml.core.reuse import reused
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.data.trials import Trials
from bci_mtml.preprocessing.features import Features, Form
from bci_mtml.preprocessing.recentring import Centre, RunningCentre

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Every subject's training trials, and what has been fitted on them so far."""

    subjects: dict[str, Features]
    target: str | None = None  # who was added by calibration
    _fitted: dict[object, Any] = field(default_factory=dict)

    def labelled(self, *, without: Features | None = None) -> dict[str, Features]:
        return {name: own for name, own in self.subjects.items() if len(own.y) and own is not without}

    def once(self, key: object, fit: Callable[[], T]) -> T:
        if key not in self._fitted:
            self._fitted[key] = fit()
        return self._fitted[key]


@dataclass(frozen=True)
class Head:
    """A fitted classifier of one form of the trials. `metadata` goes with each of its predictions."""

    classifier: Any
    form: Form
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)

    def classify(self, features: Features, classes: Array) -> Predictions:
        X, classifier = getattr(features, self.form), self.classifier

        def ask(method: str) -> Array:
            told = {name: np.full(len(X), value) for name, value in self.metadata.get(method, {}).items()}
            with sklearn.config_context(enable_metadata_routing=bool(told) or None):
                return np.asarray(getattr(classifier, method)(X, **told))

        def positions(labels: Array) -> Array:
            return positions_in(labels, classes, "class", "A classifier must predict the labels that it was given.")

        probabilities = np.zeros((len(X), len(classes)))
        columns = positions(np.asarray(getattr(classifier, "classes_", np.sort(as_text(classes)))))
        if hasattr(classifier, "predict_proba"):
            probabilities[:, columns] = ask("predict_proba")
            if self.form != "signal":
                return Predictions(probabilities.argmax(axis=1), probabilities)
        elif hasattr(classifier, "decision_function"):
            scores = ask("decision_function")
            probabilities[:, columns] = softmax(np.c_[-scores, scores] / 2 if scores.ndim == 1 else scores, axis=1)
        chosen = positions(ask("predict"))
        return Predictions(chosen, probabilities if probabilities.any() else np.eye(len(classes))[chosen])


class Baseline(TrialClassifier):
    """A person's head is fitted when it is first needed: a cohort is often there for one target's sake alone."""

    @abstractmethod
    def fit_head(self, cohort: Cohort, target: Features) -> Head:
        """`target` is one of the cohort, or else an unknown person who has only a centre."""

    def _fitted_method(self) -> "Baseline":
        """A copy of the parameters, which `set_params` after `fit` does not reach."""
        return clone(self)

    def _fit(self, cohort: dict[str, Trials]) -> None:
        self._method = self._fitted_method()
        self._cohort = Cohort({name: Features(own) for name, own in cohort.items()})

    def _calibrate(self, trials: Trials, subject: str) -> None:
        self._cohort = Cohort({**self._cohort.subjects, subject: Features(trials)}, subject)

    def _session(self, subject: str | None, memory: float) -> Session:
        head, centre = self._cohort.once(("head", subject), lambda: self._head_and_centre(subject))
        running = reused(RunningCentre.starting_at, centre, memory, subject is not None)
        return BaselineSession(self.classes_, self._acquisition, head, running)

    def _head_and_centre(self, subject: str | None) -> tuple[Head, Centre]:
        cohort = self._cohort
        target = None if subject is None else cohort.subjects[subject]
        if self._method.needs_labels and not (target and len(target.y)):
            # As MOABB's own pipelines do: all the labelled trials, as if they were one person's.
            target = Features(Trials.joined([own.trials for own in cohort.labelled().values()]))
            cohort = Cohort({"everyone": target})
        elif target is None:
            members = list(cohort.subjects.values())
            centre = Centre.converged(np.stack([own.centre.mean for own in members]))
            target = Features(members[0].trials.select(np.arange(0)), centre)
        return self._method.fit_head(cohort, target), target.centre


class BaselineSession(Session):
    def __init__(self, classes: Array, acquisition: Acquisition, head: Head, running: RunningCentre) -> None:
        super().__init__(classes, acquisition)
        self._head, self._home, self._running = head, running.centre, running

    def _classify(self, trials: Trials, adapt: bool) -> Predictions:
        features = Features(trials, self._home)
        if adapt or self._running.centre is not self._home:
            # Moving the trials back to the training centre lets any classifier follow drift.
            covariances = features.covariances
            transports, self._running = reused(RunningCentre.transports, self._running, covariances, self._home, adapt)
            if self._head.form == "signal" and trials.kind == "epochs":
                features = Features(replace(trials, X=transports @ trials.X), self._home)
            else:
                features = Features(reused(_transported, trials, covariances, transports), self._home)
        return self._head.classify(features, self.classes_)


def _transported(trials: Trials, covariances: Array, transports: Array) -> Trials:
    return replace(trials, X=transports @ covariances @ transports.mT, kind="covariances")
