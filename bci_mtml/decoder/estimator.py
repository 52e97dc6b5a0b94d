"""`MultitaskDecoder`: the estimator around the shared and personal parts."""

import warnings
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bci_mtml.classifier import TrialClassifier
from bci_mtml.core.errors import InputError
from bci_mtml.core.parameters import Interval, StrOptions
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.cohort_fit import check_size, fit_cohort, fit_population, fit_target
from bci_mtml.decoder.head import SubjectData
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Model
from bci_mtml.decoder.model_file import read_model, write_model
from bci_mtml.decoder.patterns import Patterns, patterns_of
from bci_mtml.decoder.session import DecoderSession, covariances_for
from bci_mtml.preprocessing.covariances import FEATURES, covariances_of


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

    def patterns(self) -> Patterns:
        """The shared and personal scalp patterns, and how alike the subjects are."""
        check_is_fitted(self)
        return patterns_of(self._model)

    def save(self, path: str | Path) -> None:
        check_is_fitted(self)
        write_model(path, self._model)

    def _fit(self, cohort: dict[str, Trials]) -> None:
        if few := [name for name, own in cohort.items() if len(own) < 2]:
            raise InputError(f"Subject {few[0]} has too few trials (1; recentring needs 2).")
        trials, hyper, n_classes = Trials.joined(list(cohort.values())), Hyperparameters(), len(self.classes_)
        covariances, labels = covariances_of(trials, self.features, self.sfreq), trials.codes(self.classes_)
        counts, runs = np.array(list(map(len, cohort.values()))), trials.session_runs()
        check_size(counts, n_classes, *covariances.shape[1:3])
        rows = np.split(np.arange(len(trials)), np.cumsum(counts)[:-1])
        data = [SubjectData.of(covariances[own], labels[own], runs[own], n_classes, hyper) for own in rows]
        shared, subjects = fit_cohort(data, self.rank, self.share_metric, self.share_head)
        model = Model(
            parameters=self.get_params(),
            hyper=hyper,
            classes=self.classes_,
            acquisition=replace(self._acquisition, sfreq=trials.sfreq or self.sfreq),
            sources=list(cohort),
            shared=shared,
            subjects=dict(zip(cohort, subjects, strict=True)),
            population_model=fit_population(shared, covariances, labels, rows, hyper),
            default_subject=self.subject_,
        )
        self._adopt(model)

    def _calibrate(self, trials: Trials, subject: str) -> None:
        model = self._model
        if len(trials) < 2:
            raise InputError(f"{trials.source} has too few trials (1; recentring needs 2).")
        covariances, labels = covariances_for(model, trials), trials.codes(model.classes)
        check_size(np.array([len(trials)]), len(model.classes), *covariances.shape[1:3])
        data = SubjectData.of(covariances, labels, trials.session_runs(), len(model.classes), model.hyper)
        own = fit_target(data, model.shared, model.parameters["rank"], np.array(model.sources) != subject)
        self._adopt(replace(model, subjects={**model.subjects, subject: own}, default_subject=subject))

    def _session(self, subject: str | None, memory: float) -> DecoderSession:
        return DecoderSession(self._model, subject, memory)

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


def load(path: str | Path) -> MultitaskDecoder:
    """Open a model that `save` or the command wrote."""
    model = read_model(path)
    try:
        decoder = MultitaskDecoder(**model.parameters)
        decoder._validate_params()
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged model ({error}). Copy it again, or refit.") from error
    decoder._adopt(model)
    return decoder
