"""The contract of every EEG method: fit on a cohort, calibrate on a person, and predict through a session."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bci_mtml.datasets.acquisition import Acquisition
from bci_mtml.datasets.electrodes import Channels, placed
from bci_mtml.datasets.inputs import as_trials, check_orientation, event_names, only_subject, training_classes
from bci_mtml.datasets.trials import UNLABELLED, UNNAMED, Trials, rows_by
from bci_mtml.decoder.channel_check import Findings, SignalWarning
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.reuse import reused
from bci_mtml.utils.scorecard import (
    BELOW_CHANCE,
    FEWEST_ANSWERS,
    ONE_CLASS,
    below_chance,
    confusion_matrix,
    doubts,
    label_positions,
)
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import LISTED, Allowed, check_parameters, check_trials, group_name, positions_in

_NEEDS_A_CENTRE = (
    " A new person, day or cap needs a centre of its own: calibrate, with labels or without, or predict in a session"
    " with `adapt=True`."
)
_STRETCH = 2 * FEWEST_ANSWERS  # trials; checking after every trial would raise false alarms
TARGET_ARGUMENTS = ("X_target_unlabeled", "X_target_labeled", "y_target_labeled")  # MOABB's


def known_classes(trials: Trials, classes: Array, y: ArrayLike | None = None) -> Array:
    """Each trial's position among the classes, or −1. Events such as 1 and 2 are not the classes 0 and 1."""
    if y is not None and np.size(y) == len(trials):
        return label_positions(np.ravel(y), classes)
    truth = label_positions(trials.y, classes)
    return truth if ((truth >= 0) | (trials.y == UNLABELLED)).all() else np.full(len(trials), -1)


def warn_of_answers(trials: Trials, truth: Array, chosen: Array, classes: Array) -> None:
    """One warning for each kind of doubt, however many subjects it concerns."""
    people = rows_by([trials.subject])
    found: dict[str, list[str]] = {}
    for (name,), rows in people.items():
        where = f"{trials.source}, subject {name}" if len(people) > 1 else trials.source
        for kind, message in doubts(truth[rows], chosen[rows], classes, len(people)).items():
            found.setdefault(kind, []).append(f"{where}: {message}")
    if len(people) > 1 and (pooled := below_chance(confusion_matrix(truth, chosen, len(classes)), classes)):
        found[BELOW_CHANCE] = [f"{trials.source}: {pooled}"]
    for kind, (first, *others) in found.items():
        more = f" The same holds for {len(others)} more subject(s)." * bool(others)
        warn(first + more + _NEEDS_A_CENTRE * (kind == ONE_CLASS), SignalWarning)


class AnswerWatch:
    """Checks a session's answers, also where they come one at a time, and warns once of each kind of doubt."""

    def __init__(self, classes: Array) -> None:
        self._classes = classes
        self._unchecked = np.empty((2, 0), int)  # true and chosen classes
        self._told: set[str] = set()

    def note(self, truth: Array, chosen: Array, source: str, adapt: bool) -> None:
        """Only with `adapt` are the trials of several calls known to be different ones."""
        answers = np.array([truth, chosen])
        if adapt and len(chosen) < FEWEST_ANSWERS:
            self._unchecked = np.c_[self._unchecked, answers]
            if self._unchecked.shape[1] < _STRETCH:
                return
            answers = self._unchecked
            self._unchecked = np.empty((2, 0), int)
        for kind, message in doubts(answers[0], answers[1], self._classes).items():
            if kind not in self._told:
                self._told.add(kind)
                remedy = _NEEDS_A_CENTRE * (kind == ONE_CLASS and not adapt)
                warn(f"{source}: {message}{remedy}", SignalWarning)


def unused_name(subjects: Container[str]) -> str:
    return next(name for name in (f"new{n or ''}" for n in itertools.count()) if name not in subjects)


class Predictions(NamedTuple):
    chosen: Array  # positions in `classes_`; a user's estimator need not choose its most probable class
    probabilities: Array
    findings: Sequence[Findings] = ()  # each trial's troubles, from a method that checks the signal


class ClassifierSession(ABC):
    """One person's model, whose centre can follow drift. The estimator that it came from stays as it was."""

    def __init__(self, classes: Array, acquisition: Acquisition) -> None:
        self.classes_ = classes
        self._acquisition = acquisition
        self._answers = AnswerWatch(classes)
        self._waits_to_learn = False  # asked to learn, and has not yet been told to adapt

    def predict_proba(self, X: Any, *, adapt: bool = False) -> Array:
        """Give each trial's class probabilities, in the order of `classes_`.

        Parameters
        ----------
        X : array, mne.Epochs or Trials
            The person's trials. Any labels that they carry are not learned from.
        adapt : bool
            Take the trials in order, and move the centre towards each one after predicting it. A session that was
            started with `learn=True` then learns from the trial too.

        Returns
        -------
        ndarray of shape (n_trials, n_classes)
        """
        return self._answer(X, adapt).probabilities

    def predict(self, X: Any, *, adapt: bool = False) -> Array:
        """Give each trial's class. The parameters are those of `predict_proba`."""
        return self.classes_[self._answer(X, adapt).chosen]

    def classify(self, X: Any, *, adapt: bool = False, y: ArrayLike | None = None) -> Predictions:
        """With `adapt` and `y`, each trial's label is learned too, after its own prediction.

        The answers are left for the caller to check, who may have many sessions' to check together.
        """
        trials = self._acquisition.read(X, y)
        self._waits_to_learn &= not adapt
        return self._in_order(trials.without_labels() if y is None and any(trials.y) else trials, adapt)

    def _answer(self, X: Any, adapt: bool) -> Predictions:
        trials = self._acquisition.read(X)
        if self._waits_to_learn and not adapt:
            warn(
                "This session has `learn=True`, but learns nothing from these trials: it learns only from those "
                "that it adapts to. Predict with `adapt=True`, in recording order.",
                SignalWarning,
            )
        self._waits_to_learn = False
        found = self._in_order(trials.without_labels(), adapt)
        self._answers.note(known_classes(trials, self.classes_), found.chosen, trials.source, adapt)
        return found

    def _in_order(self, trials: Trials, adapt: bool) -> Predictions:
        """A centre must not follow an order that is not the recording's, such as one by class."""
        if not adapt or trials.in_recording_order:
            return self._classify(trials, adapt)
        order = trials.decoding_order()
        found = self._classify(trials.select(order), adapt)
        back = np.argsort(order)
        findings = [found.findings[row] for row in back] if found.findings else ()
        return Predictions(found.chosen[back], found.probabilities[back], findings)

    def update(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Learn from labelled trials. `y` may be left out if the trials bring their labels."""
        trials = self._acquisition.read(X, y)
        if (trials.codes(self.classes_) < 0).all():
            raise InputError(f"{trials.source} has no class labels. Give y, or predict with adapt=True.")
        self._update(trials)
        return self

    @abstractmethod
    def _classify(self, trials: Trials, adapt: bool) -> Predictions:
        """With `adapt`, the trials' labels may be learned."""

    def _update(self, trials: Trials) -> None:
        self._classify(trials, True)


class TrialClassifier(ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier of band-passed epochs, covariances, `mne.Epochs` or `Trials`."""

    # A pipeline built from YAML cannot call set_fit_request, so all that can be offered is requested by default.
    __metadata_request__fit = dict.fromkeys(["subjects", "runs", *TARGET_ARGUMENTS], True)
    __metadata_request__predict = {"subjects": True}
    __metadata_request__predict_proba = {"subjects": True}
    __metadata_request__score = {"subjects": True}
    _allowed: dict[str, Allowed] = {}
    _events: Sequence[str] = ()  # what `mne.Epochs` call the numbers in `y`

    @property
    def needs_labels(self) -> bool:
        """Whether the method is meant for people whose own labels it has."""
        return False

    @property
    def _starts_from_cohort(self) -> bool:
        return False

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        X_target_unlabeled: Any = None,
        X_target_labeled: Any = None,
        y_target_labeled: ArrayLike | None = None,
    ) -> Self:
        """Learn from several people's trials, or from one person's.

        Parameters
        ----------
        X : array, mne.Epochs or Trials
            Band-passed epochs (trials, channels, samples) or covariances (trials, channels, channels).
            `mne.Epochs` and `Trials` bring their own labels, subjects and runs.
        y : array-like of shape (n_trials,), optional
            Each trial's class.
        subjects : array-like of shape (n_trials,), optional
            Whose each trial is. Without it, all are one person's.
        runs : array-like of shape (n_trials,), optional
            Each trial's run. A method may then compare trials within their run, and so ignore drift.
        X_target_unlabeled, X_target_labeled, y_target_labeled : array-like, optional
            Trials of the person who will be tested, as MOABB passes them. The model is calibrated on them.
        """
        check_parameters(self)
        self._events = _event_names_of_codes(X, y) if self._starts_from_cohort else []
        trials = as_trials(X, y, subjects, runs)
        check_orientation(trials)
        self.classes_ = training_classes(trials, y, self._starts_from_cohort)
        self._acquisition = Acquisition.of(trials)
        cohort = {name or "0": person for name, person in reused(Trials.by_subject, trials).items()}
        self.subjects_: list[str] = list(cohort)
        self.subject_: str | None = self.subjects_[0] if len(cohort) == 1 else None
        self._fit(cohort)
        if X_target_labeled is not None and y_target_labeled is None:
            raise InputError("X_target_labeled came without y_target_labeled. Give both.")
        # They come as raw epochs, whatever steps precede ours in a pipeline.
        targets = [] if X_target_labeled is None else [self._acquisition.read(X_target_labeled, y_target_labeled)]
        if X_target_unlabeled is not None:
            targets.append(self._acquisition.read(X_target_unlabeled).without_labels())
        if targets:
            self._add(Trials.joined(targets), None)
        return self

    def calibrate(
        self, X: Any, y: ArrayLike | None = None, *, runs: ArrayLike | None = None, subject: object = None
    ) -> Self:
        """A new model that also knows one more person, and assumes them.

        Classes may be missing, and so may labels. A `subject` name that the model has already is taken over
        by the new calibration.
        """
        check_is_fitted(self)
        trials = self._acquisition.read(X, y, runs=runs)
        personal = copy.copy(self)
        named = only_subject(trials)
        personal._add(trials, named if subject is None else group_name(subject))
        return personal

    def predict_proba(self, X: Any, subjects: ArrayLike | None = None) -> Array:
        """Give each trial's class probabilities, which never depend on the other trials in the call.

        Parameters
        ----------
        X : array, mne.Epochs or Trials
            The trials, prepared as those for `fit` were.
        subjects : array-like of shape (n_trials,), or one name, optional
            Whose trials they are. By default, they are those of `subject_`, unless they name their own subjects.

        Returns
        -------
        ndarray of shape (n_trials, n_classes)
            The columns are in the order of `classes_`.

        Warns
        -----
        SignalWarning
            If nearly all trials are given one class, or if their own labels put the answers below chance.
        """
        return self._classify(X, subjects).probabilities

    def predict(self, X: Any, subjects: ArrayLike | None = None) -> Array:
        """Give each trial's class. The parameters and the warnings are those of `predict_proba`."""
        chosen = self._classify(X, subjects).chosen
        return self.classes_[chosen]

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, subjects: ArrayLike | None = None
    ) -> float:
        """Give the accuracy, from 0 to 1. A `SignalWarning` tells if it is significantly below chance."""
        from sklearn.metrics import accuracy_score  # slow to import

        chosen = self._classify(X, subjects, y).chosen
        return accuracy_score(y, self.classes_[chosen], sample_weight=sample_weight)

    def start_session(
        self, subject: object = None, *, memory: float = 100, unknown: bool = False, learn: bool = False
    ) -> ClassifierSession:
        """Start to follow one person. The session can adapt and learn, and this model stays as it is.

        Parameters
        ----------
        subject : str, optional
            One of `subjects_`. By default it is `subject_`, or an unknown person if the model assumes no one.
        memory : float
            The number of trials over which the centre forgets older ones.
        unknown : bool
            Start from the shared part alone, whomever the model assumes.
        learn : bool
            Also learn from the trials that the session adapts to, without their labels, if the method can.

        Returns
        -------
        session
            It has `predict`, `predict_proba` and `update`. That of a `MultitaskDecoder` is a `DecoderSession`.
        """
        check_is_fitted(self)
        if not memory >= 2:
            raise InputError(f"memory is {memory}; give 2 trials or more.")
        session = self._session(None if unknown else self._known(subject), memory, learn)
        session._waits_to_learn = bool(learn)
        return session

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    @abstractmethod
    def _fit(self, cohort: dict[str, Trials]) -> None: ...

    @abstractmethod
    def _calibrate(self, trials: Trials, subject: str) -> None:
        """Replace, never change, what `_fit` left: the uncalibrated model shares it."""

    @abstractmethod
    def _session(self, subject: str | None, memory_trials: float, learn: bool) -> ClassifierSession:
        """For one of `subjects_`, or for an unknown person."""

    def _add(self, trials: Trials, subject: str | None) -> None:
        trials.codes(self.classes_)
        subject = unused_name(self.subjects_) if subject is None else subject
        self._calibrate(trials, subject)
        self.subjects_ = list(dict.fromkeys([*self.subjects_, subject]))
        self.subject_ = subject

    def _known(self, subject: object) -> str | None:
        if subject is None:
            return self.subject_
        remedy = "Add them with calibrate, or leave `subjects` out to use the shared part alone."
        return self.subjects_[positions_in(np.array([subject]), self.subjects_, "subject", remedy)[0]]

    def _models_for(self, names: list[str], told: bool) -> list[str | None]:
        """Whose model each of these subjects gets; None is an unknown person's."""
        # A recording's own idea of its subject need not match the name given at calibration.
        if names == [UNNAMED] or (not told and len(names) == 1 and names[0] not in self.subjects_):
            return [self.subject_]
        return [self._known(name) for name in names]

    def _classify(self, X: Any, subjects: ArrayLike | None, y: ArrayLike | None = None) -> Predictions:
        """`y` only serves to check the answers."""
        check_is_fitted(self)
        trials = self._acquisition.read(X, subjects=subjects)
        parts = trials.by_subject()
        found = Predictions(np.empty(len(trials), int), np.empty((len(trials), len(self.classes_))))
        models = self._models_for(list(parts), subjects is not None)
        for (name, person), model in zip(parts.items(), models, strict=True):
            rows = trials.subject == name
            part = self._session(model, np.inf, False)._classify(person, False)
            found.chosen[rows], found.probabilities[rows] = part.chosen, part.probabilities
        warn_of_answers(trials, known_classes(trials, self.classes_, y), found.chosen, self.classes_)
        return found


def clone_keeping_cohort(estimator: Any) -> Any:
    """scikit-learn's own clone would strip a fitted decoder, given as the cohort, of all that it learned."""
    given = estimator.get_params(deep=False)
    twin = type(estimator)(
        **{name: value if name == "cohort" else clone(value, safe=False) for name, value in given.items()}
    )
    if hasattr(estimator, "_metadata_request"):
        twin._metadata_request = clone(estimator._metadata_request, safe=False)
    return twin


class CohortEstimator(TrialClassifier):
    cohort: Any
    ch_names: Channels | None
    classes: Sequence[str] | None
    _allowed: dict[str, Allowed] = {"ch_names": LISTED, "classes": LISTED}
    __sklearn_clone__ = clone_keeping_cohort

    @property
    def _starts_from_cohort(self) -> bool:
        return self.cohort is not None

    def _described(self, cohort: dict[str, Trials]) -> dict[str, Trials]:
        """Arrays also take their rate from `sfreq`."""
        return {name: replace(self._named(trials), sfreq=trials.sfreq or self.sfreq) for name, trials in cohort.items()}

    def _named(self, trials: Trials) -> Trials:
        """Arrays take their channels' names from `ch_names`."""
        if trials.ch_names or self.ch_names is None:
            return trials
        names, positions = placed(self.ch_names)
        if len(set(names)) < len(names):
            raise InputError(f"`ch_names=` has a name twice: {', '.join(names)}. Name each channel once.")
        check_trials(trials.X[:1], trials.source, names, trials.kind)
        return replace(trials, ch_names=names, positions=cast(Any, positions))


def _event_names_of_codes(X: Any, y: ArrayLike | None) -> list[str]:
    """What `mne.Epochs` call each number in `y`, in the numbers' order. Empty unless each has one name of its own."""
    parts = X if isinstance(X, list) and X else [X]  # scikit-learn's splitters turn epochs into lists
    codes = np.ravel(y) if y is not None and hasattr(parts[0], "event_id") else np.array([])
    if not len(codes) or codes.dtype.kind not in "iuf":
        return []
    names = [name for part in parts for name in event_names(part)]
    pairs = sorted(set(zip(codes.tolist(), names, strict=False)))
    is_one_to_one = len(pairs) == len(set(names)) == len(np.unique(codes))
    return [name for _, name in pairs] if is_one_to_one and not any(map(str.isdigit, set(names))) else []
