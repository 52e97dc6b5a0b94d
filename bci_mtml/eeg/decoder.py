"""`MultitaskDecoder`: the estimator around the shared and personal parts."""

import copy
import itertools
import warnings
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import group_name, positions_in
from bci_mtml.core.parameters import Interval, StrOptions
from bci_mtml.core.types import Array
from bci_mtml.eeg.alignment import RunningCentre
from bci_mtml.eeg.base import MOABB_REQUESTS, TrialClassifier, target_batches
from bci_mtml.eeg.cohort_fit import check_size, fit_cohort, fit_newcomer, fit_stranger
from bci_mtml.eeg.covariances import FEATURES, covariances_of
from bci_mtml.eeg.inputs import Batch, conform, read_batch, read_training
from bci_mtml.eeg.model_file import Model, read_model, write_model
from bci_mtml.eeg.parts import Person
from bci_mtml.eeg.patterns import Patterns, patterns_of
from bci_mtml.eeg.personal_fit import Evidence
from bci_mtml.eeg.session import Session


class MultitaskDecoder(TrialClassifier):
    """Decode motor imagery under a log-Euclidean metric with a shared part and a low-rank part a subject.

    `X` is band-passed epochs (trials, channels, samples), covariances (trials, channels, channels),
    `mne.Epochs` or `Trials`, in volts or microvolts. The last two bring their own labels, subjects, runs
    and channel names.

    Parameters
    ----------
    features : "covariance", "filter-bank" or "time-delay"
        The last two need epochs and a sampling rate.
    rank : int
        Of each subject's part H_t; 0 leaves it out.
    share_metric, share_head : bool
        False leaves out that kind of sharing, for ablations.
    sfreq : float or None
        The sampling rate of epochs given as arrays.

    Attributes
    ----------
    classes_, subjects_, ch_names_, sfreq_, preparation_, simulated_ : what the model was fitted on.
    subject_ : whom `predict` assumes when not told; None for an unknown person.
    """

    __metadata_request__fit = {**MOABB_REQUESTS, "runs": True}
    __metadata_request__predict = {"subjects": True}
    __metadata_request__predict_proba = {"subjects": True}
    __metadata_request__score = {"subjects": True}
    _parameter_constraints = {
        "features": [StrOptions(set(FEATURES))],
        "rank": [Interval(Integral, 0, None, closed="left")],
        "share_metric": ["boolean"],
        "share_head": ["boolean"],
        "sfreq": [Interval(Real, 0, None, closed="neither"), None],
    }

    def __init__(
        self,
        *,
        features: str = "covariance",
        rank: int = 4,
        share_metric: bool = True,
        share_head: bool = True,
        sfreq: float | None = None,
    ) -> None:
        self.features = features
        self.rank = rank
        self.share_metric = share_metric
        self.share_head = share_head
        self.sfreq = sfreq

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
        """Learn from a cohort, or from one person. Given `runs`, trials are compared within their run.

        The target arguments are MOABB's: the model is then calibrated on them.
        """
        self._validate_params()
        batch, classes, labels = read_training(X, y, subjects, runs)
        who = np.zeros(len(labels), int) if batch.subjects is None else batch.subjects
        names, first, counts = np.unique(who, return_index=True, return_counts=True)
        if counts.min() < 2:
            raise InputError(f"Subject {names[counts.argmin()]} has too few trials (1; recentring needs 2).")
        covariances = covariances_of(batch, self.features, self.sfreq)
        check_size(counts, len(classes), *covariances.shape[1:3])
        names = names[first.argsort()]
        rows = [np.flatnonzero(who == name) for name in names]
        cohort = [
            Evidence.of(covariances[own], labels[own], None if batch.runs is None else batch.runs[own], len(classes))
            for own in rows
        ]
        shared, people = fit_cohort(cohort, self.rank, self.share_metric, self.share_head)
        sources = list(map(group_name, names))
        self._adopt(
            Model(
                classes,
                batch.X.shape[1],
                batch.ch_names,
                batch.sfreq or self.sfreq,
                batch.preparation,
                batch.simulated,
                sources,
                shared,
                dict(zip(sources, people, strict=True)),
                fit_stranger(shared, covariances, labels, rows),
                sources[0] if len(sources) == 1 else None,
            )
        )
        if targets := target_batches(X_target_unlabeled, X_target_labeled, y_target_labeled):
            self._add(targets, None)
        return self

    def calibrate(
        self, X: Any, y: ArrayLike | None = None, *, runs: ArrayLike | None = None, subject: object = None
    ) -> Self:
        """A new decoder that also knows one more person, and assumes them. The cohort is not refitted.

        Without labels only their centre is learned. Classes may be missing. A `subject` name that the model
        has already is taken over by the new calibration.
        """
        check_is_fitted(self)
        batch = read_batch(X).told(y=y, runs=runs)
        names = [] if batch.subjects is None else np.unique(batch.subjects).tolist()
        if len(names) > 1:
            raise InputError(
                f"{batch.source} holds the subjects {', '.join(map(str, names))}, and calibration takes one. "
                "Pick one (`subjects=`)."
            )
        personal = copy.copy(self)
        personal._add([batch], names[0] if subject is None and names else subject)
        return personal

    def predict_proba(self, X: Any, subjects: ArrayLike | None = None) -> Array:
        """Each trial's class probabilities, which never depend on the other trials in the call."""
        check_is_fitted(self)
        batch = read_batch(X).told(subjects=subjects)
        covariances, person_of = self._covariances(batch), self._positions(batch, told=subjects is not None)
        if person_of is None:
            person = self._person(None)
            return person.probabilities(person.centre.logs(covariances))
        people, probabilities = (
            list(self._model.people.values()),
            np.empty((len(covariances), len(self.classes_))),
        )
        for index in np.unique(person_of):
            person, own = people[index], person_of == index
            probabilities[own] = person.probabilities(person.centre.logs(covariances[own]))
        return probabilities

    def predict(self, X: Any, subjects: ArrayLike | None = None) -> Array:
        probabilities = self.predict_proba(X, subjects)
        return self.classes_[probabilities.argmax(axis=1)]

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, subjects: ArrayLike | None = None
    ) -> float:
        return accuracy_score(y, self.predict(X, subjects), sample_weight=sample_weight)

    def start_session(self, subject: object = None, *, memory: float = 100, unknown: bool = False) -> Session:
        """A copy of one person's model that can adapt causally, forgetting over `memory` trials.

        With `unknown`, or if the model assumes no one, the person starts from the shared part alone.
        """
        check_is_fitted(self)
        if not memory >= 2:
            raise InputError(f"memory is {memory}; give 2 trials or more.")
        unknown = unknown or (subject is None and self.subject_ is None)
        person = self._model.stranger if unknown else self._person(subject)
        # The cohort's centre is a poor guess at a stranger's, so it gives way at once.
        running = RunningCentre(person.centre, memory, inertia=0.5) if unknown else RunningCentre(person.centre, memory)
        frozen = copy.copy(self)
        return Session(person, running, self.classes_, lambda X: frozen._covariances(read_batch(X)))

    def patterns(self) -> Patterns:
        """The shared and personal scalp patterns, and how alike the subjects are."""
        check_is_fitted(self)
        return patterns_of(self._model)

    def save(self, path: str | Path) -> None:
        check_is_fitted(self)
        write_model(path, self._model, self.get_params())

    def _adopt(self, model: Model) -> None:
        self._model = model
        self.classes_, self.subjects_, self.subject_ = model.classes, list(model.people), model.owner
        self.ch_names_, self.sfreq_, self.preparation_ = model.ch_names, model.sfreq, model.preparation
        self.simulated_ = model.simulated

    def _add(self, batches: list[Batch], subject: object) -> None:
        model = self._model
        covariances = np.concatenate([self._covariances(batch) for batch in batches])
        if len(covariances) < 2:
            raise InputError(f"{batches[0].source} has too few trials (1; recentring needs 2).")
        check_size(np.array([len(covariances)]), len(model.classes), *covariances.shape[1:3])
        labels = np.concatenate([batch.codes(model.classes) for batch in batches])
        runs = batches[0].runs if len(batches) == 1 else None
        person = fit_newcomer(Evidence.of(covariances, labels, runs, len(model.classes)), model.shared, self.rank)
        unused = (name for name in (f"new{n or ''}" for n in itertools.count()) if name not in model.people)
        name = next(unused) if subject is None else group_name(subject)
        self._adopt(replace(model, people={**model.people, name: person}, owner=name))

    def _covariances(self, batch: Batch) -> Array:
        model = self._model
        if self.features == "time-delay" and batch.sfreq not in (None, model.sfreq):
            raise InputError(f"{batch.source} is sampled at {batch.sfreq:g} Hz. Resample it to {model.sfreq:g} Hz.")
        return covariances_of(conform(batch, model.ch_names, model.n_channels), self.features, model.sfreq)

    def _positions(self, batch: Batch, told: bool) -> Array | None:
        """Each trial's subject among the model's, or None if all go to the one that it assumes."""
        if batch.subjects is None:
            return None
        names = set(map(group_name, np.unique(batch.subjects)))
        if not told and len(names) == 1 and not names & set(self.subjects_):
            return None  # a recording's own idea of its subject need not match the name given at calibration
        return self._find(batch.subjects)

    def _find(self, subjects: Array) -> Array:
        remedy = "Add them with calibrate, or leave `subjects` out to use the shared part alone."
        return positions_in(subjects, self.subjects_, "subject", remedy)

    def _person(self, subject: object) -> Person:
        name = self.subject_ if subject is None else subject
        if name is not None:
            return self._model.people[self.subjects_[self._find(np.array([name]))[0]]]
        warnings.warn(
            "This cohort model was not given `subjects` that it knows, so it treats the trials as an unknown "
            "person's. Pass subjects=, calibrate it, or score with bci_mtml.subject_scorer().",
            stacklevel=3,
        )
        return self._model.stranger


def load(path: str | Path) -> MultitaskDecoder:
    """Open a model that `save` or the command wrote."""
    model, parameters = read_model(path)
    try:
        decoder = MultitaskDecoder(**parameters)
        decoder._validate_params()
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged model ({error}). Copy it again, or refit.") from error
    decoder._adopt(model)
    return decoder
