"""`MultitaskDecoder`: the estimator around the shared and personal parts."""

import copy
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from bci_mtml.datasets.acquisition import Acquisition, ArrayRate
from bci_mtml.datasets.channels import match_channels
from bci_mtml.datasets.electrodes import Channels, check_channel_list
from bci_mtml.datasets.inputs import band_passed, only_subject
from bci_mtml.datasets.physionet import DEFAULT_SUBJECTS
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials, in_order
from bci_mtml.decoder.calibration import calibrated_on, fit_people, matched
from bci_mtml.decoder.channel_subset import with_channels
from bci_mtml.decoder.classifier import CohortEstimator, unused_name
from bci_mtml.decoder.cohort import DEFAULT_CLASSES, Cohort
from bci_mtml.decoder.covariances import FEATURES, features_for
from bci_mtml.decoder.model import Model, Setup
from bci_mtml.decoder.model_file import is_public, read_model, write_model
from bci_mtml.decoder.patterns import Patterns, patterns_of
from bci_mtml.decoder.recentring import SHRINKAGE
from bci_mtml.decoder.session import DecoderSession
from bci_mtml.decoder.start import CohortStart, as_cohort, matched_model, start_for
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import BOOLEAN, LISTED, POSITIVE, SHARE, check_parameters, group_name, one_of, whole_from

logger = logging.getLogger(__name__)

COHORT_SETTINGS = ("features", "bands", "shrinkage", "share_metric", "share_head")  # the others shape a person's part


class MultitaskDecoder(CohortEstimator):
    """Decode motor imagery under a log-Euclidean metric with a shared part and a low-rank part a subject.

    `X` is band-passed epochs (trials, channels, samples), covariances (trials, channels, channels),
    `mne.Epochs` or `Trials`, in volts or microvolts. The last two bring their own labels, subjects, runs
    and channel names.

    Parameters
    ----------
    features : "auto", "bands", "covariance", "filter-bank" or "time-delay"
        "bands" are six narrow, overlapping bands beside the broad one. "auto" takes them wherever there are time
        series, and else one "covariance". A model with bands still takes covariances, on its broad band.
    bands : sequence of (low, high) or None
        Other narrow bands, in Hz. They must lie within the band of the trials.
    alpha : float
        How strongly a person's head is regularised. Larger values keep it closer to the cohort.
    shrinkage : float
        How far each covariance is moved towards the person's mean, from 0 to 1. Short trials need more.
    rank : int
        Of each subject's part H_t; 0 leaves it out.
    share_metric, share_head : bool
        False leaves out that kind of sharing, for ablations.
    sfreq : float or None
        The sampling rate of epochs given as arrays. It is never guessed: without it, only the broad band is decoded.
    cohort : "public", Cohort, path, fitted MultitaskDecoder or None
        What `fit` starts from. One person's trials then calibrate the cohort, and several people join it. A person
        who is recognised as one of a `Cohort`'s is left out of it. None starts from nothing.
    ch_names : sequence of str, mapping of str to (x, y, z), or None
        The channels of trials given as arrays. A cohort needs them. If they are no 10-05 names, give each with its
        position, as `montage.get_positions()["ch_pos"]` does.
    classes : sequence of str or None
        The cohort's name for each class of `y`, in sorted order, where `y` has numbers or other names. The
        event names of `mne.Epochs` make it needless.

    Attributes
    ----------
    classes_, subjects_, ch_names_, sfreq_, preparation_, simulated_ : what the model was fitted on.
    subject_ : whom `predict` assumes when not told; None for an unknown person.
    """

    __metadata_request__transform = {"subjects": True}
    _start: CohortStart | None = None
    _allowed = {
        **CohortEstimator._allowed,
        "features": one_of(FEATURES),
        "bands": LISTED,
        "alpha": POSITIVE,
        "shrinkage": SHARE,
        "rank": whole_from(0),
        "share_metric": BOOLEAN,
        "share_head": BOOLEAN,
        "sfreq": POSITIVE.or_none(),
    }

    def __init__(
        self,
        *,
        features: str = "auto",
        rank: int = 4,
        share_metric: bool = True,
        share_head: bool = True,
        sfreq: float | None = None,
        cohort: Any = None,
        ch_names: Channels | None = None,
        classes: Sequence[str] | None = None,
        bands: Sequence[tuple[float, float]] | None = None,
        alpha: float = 1.0,
        shrinkage: float = SHRINKAGE,
    ) -> None:
        self.features = features
        self.rank = rank
        self.share_metric = share_metric
        self.share_head = share_head
        self.sfreq = sfreq
        self.cohort = cohort
        self.ch_names = ch_names
        self.classes = classes
        self.bands = bands
        self.alpha = alpha
        self.shrinkage = shrinkage

    def fit_cohort(self) -> Self:
        """Fit the cohort alone, for `ch_names` and `classes`. That gives a decoder for an unknown person."""
        check_parameters(self)
        if (cohort := as_cohort(self.cohort)) is None:
            raise InputError("This needs `cohort='public'` or a `Cohort`. A model file is fitted already: load it.")
        classes = sorted(map(str, DEFAULT_CLASSES if self.classes is None else self.classes))
        self._start = CohortStart(
            cohort=cohort,
            ch_names=self.ch_names,
            classes=np.array(classes),
            class_names=classes,
            preparation=None,
            sfreq=self.sfreq,
            parameters=self._settings(),
        )
        self._adopt(self._at_stated_rate(self._start.model()))
        return self

    def calibrate(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        runs: ArrayLike | None = None,
        subject: object = None,
        extend: bool = False,
    ) -> Self:
        """A new decoder that also knows one more person, and assumes them. The cohort is not refitted.

        Labels may be missing, for some trials (`UNLABELLED`) or all, and so may classes. With `extend`, the trials
        are a further session of `subject`, by default the person whom the model assumes: their earlier trials
        stay, each session under its own centre. Otherwise a known `subject` is calibrated anew.
        """
        check_is_fitted(self)
        trials = self._acquisition.read(X, y, runs=runs)
        named = only_subject(trials)
        if extend and subject is None and named not in self.subjects_:
            named = self.subject_ or named
        name = (named or unused_name(self.subjects_)) if subject is None else group_name(subject)
        if not extend and self.subject_ not in (None, *self._model.sources):
            logger.warning(
                "This calibration does not build on that of %s. To add to it, give `extend=True`.", self.subject_
            )
        personal = copy.copy(self)
        for session in in_order(trials.session) if extend else [None]:
            personal._calibrate(trials if session is None else trials.select(trials.session == session), name, extend)
        return personal

    def transform(self, X: Any, subjects: ArrayLike | None = None) -> Array:
        """Give each trial as a vector. The Euclidean distances between one person's are those of their metric.

        They are the vectors of `BandCovariances`, `Recentre` and `CohortMetric` in a row. The parameters are those of
        `predict_proba`.
        """
        check_is_fitted(self)
        trials = self._acquisition.read(X, subjects=subjects)
        people = trials.by_subject()
        models = self._models_for(list(people), subjects is not None)
        parts = [
            self._session(name, np.inf, False).points(one) for name, one in zip(models, people.values(), strict=True)
        ]
        rows = np.concatenate([np.flatnonzero(trials.subject == name) for name in people])
        return np.concatenate(parts)[np.argsort(rows)]

    def fit_transform(
        self, X: Any, y: ArrayLike | None = None, subjects: ArrayLike | None = None, **others: Any
    ) -> Array:
        """`fit`, and then `transform` for the same trials."""
        return self.fit(X, y, subjects, **others).transform(X, subjects)

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), transformer_tags=TransformerTags())

    def leaving_out(self, X: Any) -> Self:
        """A decoder whose `Cohort` lacks the person of these trials, if they are recognised as one of its own.

        Nothing is learned from the trials. `fit`, `calibrate` and `predict` do this by themselves.
        """
        check_is_fitted(self)
        other = copy.copy(self)
        if self._start:
            other._leave_out(self._acquisition.read(X).by_subject())
        return other

    def select_channels(self, ch_names: Sequence[str]) -> Self:
        """A new decoder for some of this one's channels, in the given order."""
        check_is_fitted(self)
        if not self.ch_names_:
            raise InputError("The model does not know its channels' names. Fit it on data that has them.")
        picks = match_channels(list(ch_names), self.ch_names_, "The model")
        if not len(set(picks)) == len(picks) > 1:
            raise InputError(f"Give two or more different channels, not {', '.join(ch_names) or 'none'}.")
        smaller = copy.copy(self)
        smaller._adopt(with_channels(self._model, picks))
        if self.cohort is not None or self.ch_names is not None:
            smaller.ch_names = list(map(str, ch_names))
        smaller._start = self._start and self._start.on_channels(smaller.ch_names_)
        return smaller

    def patterns(self) -> Patterns:
        """The shared and personal scalp patterns, and how alike the subjects are."""
        check_is_fitted(self)
        return patterns_of(self._model)

    def save(self, path: str | Path, *, shared_only: bool = False) -> None:
        """With `shared_only`, the file holds no trial and no subject's name, and calibrates people just the same."""
        check_is_fitted(self)
        write_model(path, self._model.shared_part() if shared_only else self._model)

    if TYPE_CHECKING:

        def start_session(
            self, subject: object = None, *, memory: float = 100, unknown: bool = False, learn: bool = False
        ) -> DecoderSession["MultitaskDecoder"]: ...

    def _fit(self, cohort: dict[str, Trials]) -> None:
        people = self._described(cohort)
        if few := [name for name, trials in people.items() if len(trials) < 2]:
            raise InputError(f"Subject {few[0]} has too few trials (1; recentring needs 2).")
        first = next(iter(people.values()))
        self._start = None
        if first.kind == "epochs" and not first.sfreq and self.features == "auto" and self.bands is None:
            _tell_once("The epochs state no sampling rate, so only their broad band is decoded. Give `sfreq=`.")
        if self.cohort is None:
            self._fit_from_nothing(people)
            return
        self._adopt(self._at_stated_rate(self._starting_model(first)))
        people = {
            name: self._acquisition.read(band_passed(trials, self._acquisition.band)) for name, trials in people.items()
        }
        if len(people) == 1:
            (trials,) = people.values()
            self._calibrate(trials, only_subject(trials) or unused_name(self.subjects_))
            return
        self._leave_out(people)
        self._start = None  # it could not be fitted again without the trials of these people
        start, first = matched(self._model, next(iter(people.values())))
        acquisition = start.acquisition.completed_by(first)
        setup = Setup(
            parameters=start.parameters, features=start.features, classes=start.classes, acquisition=acquisition
        )
        self._adopt(fit_people({name: matched(start, trials)[1] for name, trials in people.items()}, setup, start))

    def _fit_from_nothing(self, people: dict[str, Trials]) -> None:
        first = next(iter(people.values()))
        acquisition = Acquisition.of(first)
        features = features_for(self.features, self.bands, first)
        if first.sfreq and (features.edges or features.delay):  # these have nothing to fall back on
            acquisition = replace(acquisition, array_rate=ArrayRate(first.sfreq, None))
        setup = Setup(parameters=self._settings(), features=features, classes=self.classes_, acquisition=acquisition)
        self._adopt(self._at_stated_rate(fit_people(people, setup)))

    def _at_stated_rate(self, model: Model) -> Model:
        if not self.sfreq:
            return model
        return replace(model, acquisition=replace(model.acquisition, array_rate=ArrayRate(self.sfreq, None)))

    def _starting_model(self, trials: Trials) -> Model:
        given = getattr(self.cohort, "estimator", self.cohort)  # scikit-learn's FrozenEstimator
        if isinstance(given, MultitaskDecoder) and not hasattr(given, "_model") and given.cohort is not None:
            given = given.cohort  # a search clones the values in its grid
        if cohort := as_cohort(given):
            self._start = start_for(cohort, trials, self.classes_, self.classes, self._events, self._settings())
            return self._start.model()
        decoder = load(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(decoder, MultitaskDecoder) or not hasattr(decoder, "_model"):
            raise InputError(
                f"`cohort=` is {given!r}, which holds no fitted model. Give 'public', a Cohort, a model file or a "
                "fitted decoder. A search unfits the decoders in its grid: list their files there."
            )
        usual = MultitaskDecoder()._settings()
        stored = decoder._settings()
        for name in COHORT_SETTINGS:
            if not any(np.array_equal(getattr(self, name), value) for value in (usual[name], stored[name])):
                raise InputError(f"The cohort was fitted with {name}={stored[name]!r}. Leave `{name}=` out.")
        model = decoder._model.with_parameters(stored | {"rank": self.rank, "alpha": self.alpha})
        model, self._start = matched_model(model, decoder._start, trials, self.classes_, self.classes, self._events)
        return model

    def _leave_out(self, people: dict[str, Trials]) -> None:
        """Fit the cohort again without those of its members whose trials these are."""
        if not (members := self._model.members):
            return
        if not self._start:
            for trials in people.values():
                members.warn_if_among(trials)
        elif found := members.among(people.values()):
            self._start = replace(self._start, without=(*self._start.without, *found))
            kept = {name: getattr(self._model, name) for name in ("acquisition", "subjects", "default_subject")}
            self._adopt(replace(self._start.model(), **kept))

    def _calibrate(self, trials: Trials, subject: str, extend: bool = False) -> None:
        self._leave_out({subject: trials})
        model = replace(self._model, acquisition=self._acquisition.completed_by(trials))
        self._adopt(calibrated_on(model, subject, trials, extend))

    def _settings(self) -> dict[str, Any]:
        """The parameters that a model file holds."""
        return {name: getattr(self, name) for name in sorted([*COHORT_SETTINGS, "alpha", "rank", "sfreq"])}

    def _session(self, subject: str | None, memory_trials: float, learn: bool) -> DecoderSession["MultitaskDecoder"]:
        without_member = self._without_member if self._start else None
        return DecoderSession(self._model, subject, memory_trials, learn, decoder_of, without_member)

    def _without_member(self, trials: Trials) -> Model:
        return self.leaving_out(trials)._model

    def _models_for(self, names: list[str], told: bool) -> list[str | None]:
        if None in (models := super()._models_for(names, told)):
            warn(
                "This cohort model was not given `subjects` that it knows, so it treats the trials as an unknown "
                "person's. Pass subjects=, calibrate it, or score with bci_mtml.subject_scorer()."
            )
        return models

    def _adopt(self, model: Model) -> None:
        self._model = model
        self._acquisition = model.acquisition
        self.classes_ = model.classes
        self.subjects_ = list(model.subjects)
        self.subject_ = model.default_subject
        self.ch_names_ = model.acquisition.ch_names
        self.sfreq_ = model.acquisition.sfreq
        self.preparation_ = model.acquisition.preparation
        self.simulated_ = model.acquisition.simulated


@cache
def _tell_once(message: str) -> None:
    """Every fold of a cross-validation would say the same."""
    logger.warning("%s", message)


def decoder_of(model: Model) -> MultitaskDecoder:
    decoder = MultitaskDecoder(**model.parameters)
    check_parameters(decoder)
    decoder._adopt(model)
    if "" in model.sources:  # people whose trials no later fit can have: a clone must start from them
        decoder.cohort = copy.copy(decoder)
        decoder.cohort._adopt(model.shared_part())
    return decoder


def load(path: str | os.PathLike[str]) -> MultitaskDecoder:
    """Open a model that `save` or the command wrote. "public" is the public cohort, unless a file has that name."""
    if is_public(path):
        return MultitaskDecoder(cohort="public", classes=list(DEFAULT_CLASSES)).fit_cohort()
    model = read_model(Path(path))
    try:
        return decoder_of(model)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged model ({error}). Copy it again, or refit.") from error


def public_cohort(
    ch_names: Channels | None = None,
    classes: Sequence[str] = DEFAULT_CLASSES,
    subjects: Iterable[int] | str = DEFAULT_SUBJECTS,
    *,
    preparation: Preparation | None = None,
    sfreq: float | None = None,
) -> MultitaskDecoder:
    """A decoder that needs no calibration. Its usual cohort is part of the package.

    A clone of it starts from the same cohort, so it can be cross-validated.

    Parameters
    ----------
    ch_names : sequence of str, or mapping of str to (x, y, z), optional
        Your channels, in the order of your arrays; by default PhysioNet's 64. Those that it lacks are interpolated.
        A mapping gives their positions, as `montage.get_positions()["ch_pos"]` does.
    classes : sequence of str
        Two or more of left_hand, right_hand, feet, hands and rest.
    subjects : iterable of int, or "all"
        PhysioNet's people, from 1 to 109. With anyone beyond 8, or another band than about 8-30 Hz, their
        recordings are downloaded to MNE's data folder: 16 MB each for left and right hand.
    preparation : Preparation, optional
        The band, window and filter of your trials.
    sfreq : float, optional
        The sampling rate of the arrays that it will be given. `mne.Epochs` bring their own.
    """
    if ch_names is not None:
        check_channel_list(ch_names)
    decoder = MultitaskDecoder(
        cohort=Cohort("public", subjects, preparation=preparation),
        ch_names=ch_names if ch_names is None or isinstance(ch_names, Mapping) else list(map(str, ch_names)),
        classes=np.unique(list(map(str, classes))).tolist(),
        sfreq=sfreq,
    )
    return decoder.fit_cohort()
