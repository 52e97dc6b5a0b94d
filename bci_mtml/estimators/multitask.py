"""`MultitaskDecoder`: the estimator around the shared and personal parts."""

import copy
import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bci_mtml.classifier import TrialClassifier, unused_name
from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import group_name
from bci_mtml.core.parameters import Interval, StrOptions
from bci_mtml.data.channels import match_channels
from bci_mtml.data.inputs import only_subject
from bci_mtml.data.trials import Trials, in_order
from bci_mtml.decoder.calibration import SCREENED, calibrated_on, montage_of
from bci_mtml.decoder.cohort_fit import check_size, fit_population, fit_shared, population_sample
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Model
from bci_mtml.decoder.model_file import read_model, write_model
from bci_mtml.decoder.montage import with_channels
from bci_mtml.decoder.patterns import Patterns, patterns_of
from bci_mtml.decoder.session import DecoderSession
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.decoder.subject_fit import fit_subject
from bci_mtml.preprocessing.covariances import FEATURES, covariances_of
from bci_mtml.preprocessing.findings import warn_of
from bci_mtml.preprocessing.screening import screened

logger = logging.getLogger(__name__)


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
        if few := [name for name, own in cohort.items() if len(own) < 2]:
            raise InputError(f"Subject {few[0]} has too few trials (1; recentring needs 2).")
        hyper, n_classes, data, samples = Hyperparameters(), len(self.classes_), list[SubjectData](), []
        for name, own in cohort.items():
            recorded = covariances_of(replace(own, average_reference=False), self.features, self.sfreq)
            if not data:
                check_size(list(map(len, cohort.values())), n_classes, *recorded.shape[1:3])
            covariances, kept, findings = screened(recorded, montage_of(self._acquisition))
            warn_of(findings, f"{own.source}, subject {name}" if len(cohort) > 1 else own.source, SCREENED)
            labels = own.codes(self.classes_)[kept]
            data.append(SubjectData.of(covariances, labels, own.session_runs()[kept], n_classes, hyper))
            samples.append(population_sample(covariances, labels))
        shared = fit_shared(data, self.share_metric, self.share_head)
        model = Model(
            parameters=self.get_params(),
            hyper=hyper,
            classes=self.classes_,
            acquisition=replace(self._acquisition, sfreq=self._acquisition.sfreq or self.sfreq),
            sources=list(cohort),
            shared=shared,
            subjects={},
            population_model=fit_population(shared, data, samples),
            default_subject=self.subject_,
        )
        pairs = zip(cohort, data, strict=True)
        subjects = {name: fit_subject(own, shared, model.heads_for(name), self.rank) for name, own in pairs}
        self._adopt(replace(model, subjects=subjects))

    def _calibrate(self, trials: Trials, subject: str, extend: bool = False) -> None:
        model = replace(self._model, acquisition=self._acquisition.completed_by(trials))
        self._adopt(calibrated_on(model, subject, trials, extend))

    def _session(self, subject: str | None, memory: float, learn: bool) -> DecoderSession["MultitaskDecoder"]:
        return DecoderSession(self._model, subject, memory, learn, decoder_of)

    def _models_for(self, names: list[str], told: bool) -> list[str | None]:
        if None in (models := super()._models_for(names, told)):
            warnings.warn(
                "This cohort model was not given `subjects` that it knows, so it treats the trials as an unknown "
                "person's. Pass subjects=, calibrate it, or score with bci_mtml.subject_scorer().",
                stacklevel=4,
            )
        return models

    def _adopt(self, model: Model) -> None:
        self._model, self._acquisition, self.classes_ = model, model.acquisition, model.classes
        self.subjects_, self.subject_ = list(model.subjects), model.default_subject
        self.ch_names_, self.sfreq_ = model.acquisition.ch_names, model.acquisition.sfreq
        self.preparation_, self.simulated_ = model.acquisition.preparation, model.acquisition.simulated


def decoder_of(model: Model) -> MultitaskDecoder:
    decoder = MultitaskDecoder(**model.parameters)
    decoder._validate_params()
    decoder._adopt(model)
    return decoder


def load(path: str | Path) -> MultitaskDecoder:
    """Open a model that `save` or the command wrote. "public" is the public cohort, unless a file has that name."""
    if is_public(path):
        from bci_mtml.estimators.public import public_cohort

        return public_cohort()
    model = read_model(path)
    try:
        return decoder_of(model)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged model ({error}). Copy it again, or refit.") from error


def is_public(name: str | Path) -> bool:
    return str(name) == "public" and not Path(name).is_file()
