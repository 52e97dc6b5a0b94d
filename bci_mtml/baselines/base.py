"""A baseline: recentre each subject, and fit a scikit-learn classifier for the person to be decoded."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import sklearn
from scipy.special import softmax
from sklearn.base import clone

from bci_mtml.classifier import Predictions, Session, TrialClassifier
from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import positions_in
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
    labels: Sequence[str] = ()  # those that it was fitted on, sorted, in case it has no `classes_`

    def classify(self, X: Array, classes: Array) -> Predictions:
        classifier, is_foreign = self.classifier, self.form == "signal"

        def ask(method: str) -> Array:
            told = {name: np.full(len(X), value) for name, value in self.metadata.get(method, {}).items()}
            with routing(bool(told)):
                # A user's estimator may work in place, and the other methods get the same trials.
                return np.asarray(getattr(classifier, method)(X.copy() if is_foreign else X, **told))

        def positions(labels: Array) -> Array:
            return positions_in(labels, classes, "class", "A classifier must predict the labels that it was given.")

        if hasattr(classifier, "predict_proba"):
            shares = ask("predict_proba")
        elif hasattr(classifier, "decision_function"):
            # Margins of any size keep their order: a plain softmax would round the large ones to 1.
            margins = np.arcsinh(ask("decision_function"))
            shares = softmax(np.c_[-margins, margins] / 2 if margins.ndim == 1 else margins, axis=1)
        else:
            chosen = positions(ask("predict"))
            return Predictions(chosen, np.eye(len(classes))[chosen])
        known = getattr(classifier, "classes_", self.labels)
        if shares.shape != (len(X), len(known)):
            raise InputError(f"The classifier gave scores of shape {shares.shape}. Give one for each trial and class.")
        probabilities = np.zeros((len(X), len(classes)))
        probabilities[:, positions(np.asarray(known))] = shares
        return Predictions(positions(ask("predict")) if is_foreign else probabilities.argmax(axis=1), probabilities)


@contextmanager
def routing(is_needed: bool) -> Iterator[None]:
    """Around a call to a classifier. Routing that nothing needs is off: with it on, some pipelines refuse to fit."""
    mne = sys.modules.get("mne")  # whose steps would print a screenful for each fit
    quiet = mne.use_log_level("warning") if mne else nullcontext()
    with sklearn.config_context(enable_metadata_routing=is_needed), quiet:
        yield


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

    def _session(self, subject: str | None, memory: float, learn: bool) -> Session:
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
        X = getattr(features, self._head.form)
        if not (adapt and self._head.form == "signal"):
            return self._head.classify(X, self.classes_)
        # One at a time, since a user's estimator might look at the later trials of a call.
        return joined([self._head.classify(trial[None], self.classes_) for trial in X])


def joined(parts: Sequence[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*parts, strict=True)))


def _transported(trials: Trials, covariances: Array, transports: Array) -> Trials:
    return replace(trials, X=transports @ covariances @ transports.mT, kind="covariances")
