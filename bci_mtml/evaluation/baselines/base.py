"""What all baselines share: each subject is recentred, and a scikit-learn classifier is fitted for the target."""

import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import numpy as np
import sklearn
from scipy.special import softmax
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold

from bci_mtml.datasets.inputs import at_rate
from bci_mtml.datasets.trials import UNLABELLED, Trials
from bci_mtml.datasets.units import in_units_of, total_power
from bci_mtml.decoder.classifier import ClassifierSession, Predictions, TrialClassifier, unused_name
from bci_mtml.decoder.covariances import COVARIANCE, FeatureSpec, covariances_of, features_for, positive_definite
from bci_mtml.decoder.recentring import SHRINKAGE, Centre, RunningCentre
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.reuse import reused
from bci_mtml.utils.spd import to_vectors
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import as_text, positions_in

Form = Literal["signal", "covariances", "recentred", "logs", "tangent", "bands"]
T = TypeVar("T")
_BAND_COPIES = 3  # the covariances, and at half their size the vectors and a fit's copies of those


def converged_centre(matrices: Array) -> Centre:
    """pyRiemann's mean, with which the baselines equal its pipelines."""
    from pyriemann.geometry.mean import mean_riemann  # slow to import

    return Centre.at(mean_riemann(in_units_of(matrices, np.trace(matrices[0])), tol=1e-4))


@dataclass(eq=False)
class Features:
    """Each form is computed when first read. Unless a centre is given, it is the mean of all the trials."""

    trials: Trials
    given_centre: Centre | None = None

    def __post_init__(self) -> None:
        self.signal = self.trials.X
        self.is_labelled = self.trials.y != UNLABELLED
        self.y = self.trials.y[self.is_labelled]
        self.runs = self.trials.session_runs()[self.is_labelled]

    def like(self, trials: Trials, centre: Centre | None = None) -> Self:
        return replace(self, trials=trials, given_centre=centre)

    def centre_of(self, matrices: Array) -> Centre:
        return reused(converged_centre, matrices)

    def labelled(self, form: Form) -> Array:
        return getattr(self, form)[self.is_labelled]

    def moved(self, transports: Array, form: Form) -> Trials:
        """The trials after a map of their channels: as they came if the signal is wanted, and else as covariances."""
        if form != "signal":
            return reused(_transported, self.trials, self.covariances, transports)
        if self.trials.kind == "epochs":
            return self.trials.with_signal(lambda signal: transports @ signal)
        return _transported(self.trials, self.signal, transports)

    @cached_property
    def covariances(self) -> Array:
        matrices = reused(positive_definite, self.trials)
        return in_units_of(matrices, self.given_centre.power if self.given_centre else np.trace(matrices[0]))

    @cached_property
    def centre(self) -> Centre:
        return self.given_centre or self.centre_of(self.covariances)

    @cached_property
    def recentred(self) -> Array:
        return reused(Centre.whitened, self.centre, self.covariances)

    @cached_property
    def logs(self) -> Array:
        return reused(Centre.logs, self.centre, self.covariances)

    @property
    def tangent(self) -> Array:
        return to_vectors(self.logs)


def _transported(trials: Trials, covariances: Array, transports: Array) -> Trials:
    return replace(trials, X=transports @ covariances @ transports.mT, kind="covariances", pauses=None)


def stacked(people: Collection[Features], form: Form) -> tuple[Array, Array, Array]:
    """Their labelled trials, the labels, and the position of each trial's person."""
    whose = np.repeat(range(len(people)), [len(one.y) for one in people])
    return np.concatenate([one.labelled(form) for one in people]), np.concatenate([one.y for one in people]), whose


@dataclass(eq=False)
class BandFeatures(Features):
    """With the decoder's views: covariances are (trials, views, d, d), and each view has a centre of its own."""

    spec: FeatureSpec = COVARIANCE
    sfreq: float | None = None  # of epochs that state none

    @classmethod
    def for_people(cls, people: Collection[Trials]) -> list[Features]:
        """As for the decoder, there is only the broad band unless everyone has epochs that state their rate."""
        first, n_trials = next(iter(people)), sum(map(len, people))
        specs = [features_for("auto", None, trials) for trials in people]
        spec = COVARIANCE if COVARIANCE in specs else specs[0]
        n_bytes = _BAND_COPIES * 8 * n_trials * (1 + len(spec.bands)) * first.X.shape[1] ** 2
        check_memory(n_bytes, f"The bands of {n_trials} trials", "Use fewer `channels=` or `subjects=`.")
        return [cls(trials, None, spec, first.sfreq) for trials in people]

    def centre_of(self, matrices: Array) -> Centre:
        return Centre.of(matrices)

    @cached_property
    def covariances(self) -> Array:
        if self.signal.ndim == 4:  # a session has moved them to the centre
            return self.signal
        matrices = covariances_of(replace(self.trials, sfreq=self.trials.sfreq or self.sfreq), self.spec)
        return in_units_of(matrices, self.given_centre.power if self.given_centre else total_power(matrices[:1])[0])

    @cached_property
    def bands(self) -> Array:
        """(trials, views, features): tangent vectors, shrunk towards the centre as the decoder's are."""
        return to_vectors(self.centre.logs(self.covariances, SHRINKAGE))


@dataclass(frozen=True, eq=False)
class CohortFeatures:
    """Every subject's training trials, and what has been fitted on them so far."""

    subjects: dict[str, Features]
    target: str | None = None  # who was added by calibration
    _fitted: dict[object, Any] = field(default_factory=dict)
    _of_sources: dict[object, Any] = field(default_factory=dict)

    @property
    def first(self) -> Features:
        return next(iter(self.subjects.values()))

    def labelled(self, *, without: Features | None = None) -> dict[str, Features]:
        return {name: member for name, member in self.subjects.items() if len(member.y) and member is not without}

    def once(self, key: object, fit: Callable[[], T], *, of_sources: bool = False) -> T:
        """What is fitted on the sources alone, and has them as its key, outlasts a change of target."""
        kept = self._of_sources if of_sources else self._fitted
        if key not in kept:
            kept[key] = fit()
        return kept[key]


@dataclass(frozen=True)
class TargetModel:
    """A fitted classifier of one form of the trials. `metadata` goes with each of its predictions."""

    classifier: Any
    form: Form
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)
    labels: Sequence[str] = ()  # those that it was fitted on, sorted, in case it has no `classes_`
    is_numbered: bool = False  # it was given positions among `labels`
    dtype: type | None = None  # that it needs its trials in

    def classify(self, X: Array, classes: Array) -> Predictions:
        classifier, is_foreign = self.classifier, self.form == "signal"

        def ask(method: str) -> Array:
            told = {name: np.full(len(X), value) for name, value in self.metadata.get(method, {}).items()}
            with routing(bool(told)):
                # A user's estimator may work in place, and the other methods get the same trials.
                return np.asarray(getattr(classifier, method)(np.array(X, self.dtype) if is_foreign else X, **told))

        def positions(labels: Array) -> Array:
            remedy = "A classifier must predict the labels that it was given."
            if self.is_numbered:
                labels = np.asarray(self.labels)[positions_in(labels, np.arange(len(self.labels)), "class", remedy)]
            return positions_in(labels, classes, "class", remedy)

        if hasattr(classifier, "predict_proba"):
            shares = ask("predict_proba")
        elif hasattr(classifier, "decision_function"):
            # Margins of any size keep their order: a plain softmax would round the large ones to 1.
            margins = np.arcsinh(ask("decision_function"))
            shares = softmax(np.c_[-margins, margins] / 2 if margins.ndim == 1 else margins, axis=1)
        else:
            chosen = positions(ask("predict"))
            return Predictions(chosen, np.eye(len(classes))[chosen])
        known = getattr(classifier, "classes_", range(len(self.labels)) if self.is_numbered else self.labels)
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


def joined(parts: Sequence[Predictions]) -> Predictions:
    return Predictions(np.concatenate([one.chosen for one in parts]), np.vstack([one.probabilities for one in parts]))


class Baseline(TrialClassifier):
    """A person's model is fitted when it is first needed: a cohort is often there for one target's sake alone."""

    takes_bands = False
    # A session refits when its labels have grown by this factor, and never with fewer of a class than this.
    # The defaults suit a method that is slow, or that classifies by the person's own trials alone.
    refit_growth, refit_per_class = 2, 2

    @abstractmethod
    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        """`target` is one of the cohort, or else an unknown person who has only a centre."""

    def refit_target(self, cohort: CohortFeatures, target: Features, first: TargetModel) -> TargetModel:
        """With the labels of a session that began with the model `first`."""
        return self.fit_target(cohort, target)

    def build(self) -> "Baseline":
        """The method, unfitted, with a copy of the parameters that `set_params` after `fit` does not reach."""
        return clone(self)

    def _fit(self, cohort: dict[str, Trials]) -> None:
        self._method = self.build()
        people = cohort.values()
        features = BandFeatures.for_people(people) if self._method.takes_bands else map(Features, people)
        self._cohort = CohortFeatures(dict(zip(cohort, features, strict=True)))

    def _calibrate(self, trials: Trials, subject: str) -> None:
        self._cohort = CohortFeatures({**self._cohort.subjects, subject: self._cohort.first.like(trials)}, subject)

    def _session(self, subject: str | None, memory_trials: float, learn: bool) -> ClassifierSession:
        """A baseline learns from labels alone, whatever `learn` says."""
        return BaselineSession(self, subject, memory_trials)

    def _model_and_centre(self, subject: str | None) -> tuple[TargetModel, Centre]:
        cohort, first = self._cohort, self._cohort.first
        target = None if subject is None else cohort.subjects[subject]
        if self._method.needs_labels and not (target and len(target.y)):
            # As MOABB's own pipelines do: all the labelled trials, as if they were one person's.
            # Those of a given cohort, which come first, are not the user's.
            parts = [member.trials for member in cohort.labelled().values()]
            target = first.like(Trials.joined([part for part in parts if part.source == parts[-1].source]))
            cohort = CohortFeatures({"everyone": target})
        elif target is None:
            centre = first.centre_of(np.stack([member.centre.mean for member in cohort.subjects.values()]))
            target = first.like(first.trials.select(np.arange(0)), centre)
        return self._method.fit_target(cohort, target), target.centre


class BaselineSession(ClassifierSession):
    """Trials are moved from the running centre to the training centre, which lets any classifier follow drift."""

    def __init__(self, fitted: Baseline, subject: str | None, memory_trials: float) -> None:
        super().__init__(fitted.classes_, fitted._acquisition)
        self._method, self._cohort = fitted._method, fitted._cohort
        self._name = unused_name(self._cohort.subjects) if subject is None else subject
        self._training = self._cohort.subjects.get(self._name)
        self._model, self._centre = self._cohort.once(("model", subject), lambda: fitted._model_and_centre(subject))
        self._first_model = self._model
        self._running = reused(RunningCentre.starting_at, self._centre, memory_trials, subject is not None)
        self._labelled: list[Trials] = []
        self._transports: list[Array] = []  # each labelled trial's way to the training centre
        self._seen = self._seen_at_fit = self._labels_at_fit = 0
        self._expects_label = False
        self._followed: set[float] = set()  # by their energy: a trial whose label comes later must not count again

    def _classify(self, trials: Trials, adapt: bool) -> Predictions:
        trials = at_rate(trials, self._acquisition.sfreq) if self._model.form == "signal" else trials
        if adapt:
            trials.codes(self.classes_)
        # One at a time if the model may change, or if it is a user's, which might look at the later trials of a call.
        if not adapt or not (self._labelled or any(trials.y) or self._model.form == "signal"):
            return self._predict(trials, adapt)
        found = []
        for trial in map(trials.select, np.arange(len(trials))[:, None]):
            found.append(self._predict(trial, adapt))
            self._keep(trial)
        return joined(found)

    def _update(self, trials: Trials) -> None:
        for trial in map(trials.select, np.arange(len(trials))[:, None]):
            self._follow(self._features(trial), adapt=np.vdot(trial.X[0], trial.X[0]) not in self._followed)
            self._keep(trial)
        self._expects_label = False

    def _predict(self, trials: Trials, adapt: bool) -> Predictions:
        if self._is_refit_due(adapt):
            self._refit()
        features = self._features(trials)
        if adapt or self._running.centre is not self._centre:
            features = self._features(features.moved(self._follow(features, adapt), self._model.form))
        return self._model.classify(getattr(features, self._model.form), self.classes_)

    def _follow(self, features: Features, adapt: bool) -> Array:
        transports, self._running = reused(
            RunningCentre.transports, self._running, features.covariances, self._centre, adapt
        )
        if adapt:
            self._seen += len(transports)
            self._followed.update(float(np.vdot(trial, trial)) for trial in features.signal)
        return transports

    def _keep(self, trial: Trials) -> None:
        self._expects_label = trial.y[0] != UNLABELLED
        if self._expects_label:
            self._labelled.append(trial)
            self._transports.append(transport(self._running.centre, self._centre))

    def _is_refit_due(self, adapt: bool) -> bool:
        count = len(self._labelled)
        if count > self._labels_at_fit:
            labels = Counter(label for part in (*self._labelled, self._training) if part for label in part.y)
            if min(labels[name] for name in as_text(self.classes_)) < self._method.refit_per_class:
                return False
            return count >= self._method.refit_growth * self._labels_at_fit or not (adapt and self._expects_label)
        # The first labels were centred by few trials. They are centred again as the centre settles.
        return count > 0 and 2 * self._seen_at_fit <= self._seen <= self._running.memory_trials

    def _refit(self) -> None:
        if self._seen <= self._running.memory_trials:
            self._transports = [transport(self._running.centre, self._centre)] * len(self._labelled)
        form, cohort = self._model.form, self._cohort
        parts = [self._training.moved(np.eye(self._centre.root.shape[-1]), form)] if self._training else []
        for trial, way in zip(self._labelled, self._transports, strict=True):
            parts.append(self._features(trial).moved(way[None], form))
        target = self._features(Trials.joined(parts))
        cohort = replace(cohort, subjects={**cohort.subjects, self._name: target}, target=self._name, _fitted={})
        self._model = self._method.refit_target(cohort, target, self._first_model)
        self._seen_at_fit, self._labels_at_fit = self._seen, len(self._labelled)

    def _features(self, trials: Trials) -> Features:
        return self._cohort.first.like(trials, self._centre)


def transport(start: Centre, home: Centre) -> Array:
    """The map of the channels that takes trials from one centre to another."""
    return home.root @ start.whitener + home.null


def choose(
    settings: Sequence[T], labels: Array, predict: Callable[[Array, Array], Iterable[Array]], folds: int = 5
) -> T:
    """The setting with the most hits; the earliest on a tie, or if a class is too small to split.

    `predict(train, test)` gives the labels that each setting predicts. Unlike under `GridSearchCV`, the settings
    can then share a fold's decomposition or class means, which is most of the work.
    """
    hits = np.zeros(len(settings))
    for train, test in stratified_folds(labels, folds, fewest=3):
        hits += [np.sum(predicted == labels[test]) for predicted in predict(train, test)]
    return settings[int(hits.argmax())]


def stratified_folds(y: Array, count: int, fewest: int = 2, **shuffling: Any) -> list[tuple[Array, Array]]:
    """Fewer if a class is small, and none if that leaves under `fewest`."""
    count = min(count, np.unique(y, return_counts=True)[1].min())
    return list(StratifiedKFold(count, **shuffling).split(y, y)) if count >= fewest else []
