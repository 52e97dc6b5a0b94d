"""The decoder's steps as scikit-learn transformers, for a classifier of your own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bci_mtml.datasets.acquisition import Acquisition
from bci_mtml.datasets.electrodes import FEWEST_FOR_AVERAGE, Channels
from bci_mtml.datasets.inputs import as_trials, training_classes
from bci_mtml.datasets.trials import Trials, in_order
from bci_mtml.datasets.units import in_units_of
from bci_mtml.decoder.calibration import without_bands
from bci_mtml.decoder.class_means import ClassMeans
from bci_mtml.decoder.classifier import clone_keeping_cohort
from bci_mtml.decoder.covariances import BANDS, FeatureSpec, average_referenced, covariances_of, features_for
from bci_mtml.decoder.fitting import SubjectData, fit_cohort, fit_subject
from bci_mtml.decoder.model import Model, Setup
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.decoder.recentring import SHRINKAGE, BandCentre, Centre, band_whiteners
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.spd import in_parts, map_eigenvalues
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import as_text, check_groups, check_parameters

_LEVELLING_STEPS = 4


class _Step(TransformerMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


class BandCovariances(_Step):
    """Turn band-passed epochs into covariances of the shape (trials, bands, channels, channels).

    The first band is the whole signal, and the narrow ones follow. `X` is an array, `mne.Epochs` or `Trials`.

    Parameters
    ----------
    sfreq : float or None
        The sampling rate of epochs given as arrays. It is never guessed.
    bands : sequence of (low, high) or None
        The narrow bands in Hz. By default they are the decoder's six, and an empty list gives none.

    Attributes
    ----------
    bands_ : the narrow bands that it takes.
    """

    def __init__(self, sfreq: float | None = None, bands: Sequence[tuple[float, float]] | None = None) -> None:
        self.sfreq = sfreq
        self.bands = bands

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        trials = self._at_rate(as_trials(X))
        is_plain = self.bands is not None and not len(self.bands)
        self._features = FeatureSpec() if is_plain else features_for("bands", self.bands, trials)
        self._acquisition = Acquisition.of(trials)
        self.bands_ = self._features.bands
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return covariances_of(self._at_rate(self._acquisition.read(X)), self._features)

    def _at_rate(self, trials: Trials) -> Trials:
        return replace(trials, sfreq=trials.sfreq or self.sfreq)


class Recentre(_Step):
    """Whiten covariances by their person's centre in the training trials, and take logarithms.

    `X` is from `BandCovariances`, or pyRiemann's (trials, channels, channels). The result has the same shape. A person
    who was not among the training trials gets the mean of the centres, since nothing is fitted on test trials.

    Parameters
    ----------
    shrinkage : float
        How far each covariance is moved towards the centre, from 0 to 1.
    average_reference : bool or None
        Whether to take the channels to their average first. By default it does from five channels on, as a cohort
        expects. Give False for bipolar channels.

    Attributes
    ----------
    subjects_ : the people whose centres it knows.
    """

    # A pipeline built from YAML cannot call set_fit_request.
    __metadata_request__fit = {"subjects": True}
    __metadata_request__transform = {"subjects": True}

    def __init__(self, shrinkage: float = SHRINKAGE, average_reference: bool | None = None) -> None:
        self.shrinkage = shrinkage
        self.average_reference = average_reference

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, subjects: ArrayLike | None = None) -> Self:
        _check_shrinkage(self.shrinkage)
        covariances = self._referenced(_stack(X, "covariances"))
        names = _names(subjects, len(covariances))
        self._centres = {name: self._centre_of(covariances[names == name]) for name in in_order(names)}
        self.subjects_ = list(self._centres)
        means = np.stack([means for means, _ in self._centres.values()])
        self._common = self._centres[names[0]] if len(means) == 1 else self._centre_of(means, np.inf)
        return self

    def transform(self, X: ArrayLike, subjects: ArrayLike | None = None) -> Array:
        check_is_fitted(self)
        covariances = self._referenced(_stack(X, "covariances", self._common[0].shape))
        names = _names(subjects, len(covariances))
        logs = np.empty_like(covariances)
        for name in in_order(names):
            centre = self._centres.get(name, self._common)[1]
            logs[names == name] = centre.logs(covariances[names == name], self.shrinkage)
        return logs.reshape(np.shape(X))

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None, subjects: ArrayLike | None = None) -> Array:
        return self.fit(X, y, subjects).transform(X, subjects)

    def _referenced(self, covariances: Array) -> Array:
        size = covariances.shape[-1]
        is_wanted = size >= FEWEST_FOR_AVERAGE if self.average_reference is None else self.average_reference
        return average_referenced(covariances, size) if is_wanted else covariances

    def _centre_of(self, covariances: Array, n_trials: float | None = None) -> tuple[Array, "_Whitening"]:
        """Each band's mean, and what whitens by it."""
        covariances_of(Trials.of(covariances[:, 0], "covariances"))  # names a trial that is flat or no covariance
        broad = Centre.of(covariances[:, :1], self.shrinkage)
        covariances = in_units_of(covariances, broad.power)
        whiteners = broad.whitener
        if covariances.shape[1] > 1:
            bands = band_whiteners(broad, covariances[:, 1:], n_trials or len(covariances)) @ broad.whitener
            # One trial does not fill a narrow band's matrix, so logarithms about the plain mean lie below zero.
            values = in_parts(lambda part: np.linalg.eigvalsh(bands @ part @ bands.mT), covariances[:, 1:])
            values = values[..., round(np.trace(broad.null[0])) :]
            gains = np.ones((len(bands), 1))
            for _ in range(_LEVELLING_STEPS):
                shrunk = (1 - self.shrinkage) * gains * np.maximum(values, 0) + self.shrinkage
                gains /= np.exp(np.log(shrunk).mean(axis=(0, 2)))[:, None]
            whiteners = np.r_[whiteners, np.sqrt(gains)[..., None] * bands]
        return covariances.mean(axis=0), _Whitening(root=broad.root, whitener=whiteners, null=broad.null)


class _Whitening(Centre):
    """A centre whose narrow bands are whitened after the broad one, so that their whiteners are not symmetric."""

    def whitened(self, covariances: Array) -> Array:
        return self.whitener @ in_units_of(covariances, self.power) @ self.whitener.mT + self.null


class CohortMetric(_Step):
    """Turn the logarithms of `Recentre` into vectors whose Euclidean distances are the learned metric's.

    With one person's trials, the metric has the shared part and their personal part. Several people share one metric.

    Parameters
    ----------
    cohort : "public", Cohort, path, fitted MultitaskDecoder or None
        Whose metric it starts from. With None, it learns from the subjects that it is fitted on. Recentred trials do
        not show who they are of, so leave anyone whom you test out of the cohort yourself.
    ch_names, classes, rank, bands
        As for `MultitaskDecoder`. A cohort needs `ch_names`, and `bands` if they are not the usual ones.
    shrinkage : float
        That of `Recentre`.

    Attributes
    ----------
    classes_ : ndarray
    """

    __metadata_request__fit = {"subjects": True}
    __sklearn_clone__ = clone_keeping_cohort

    def __init__(
        self,
        cohort: Any = None,
        ch_names: Channels | None = None,
        classes: Sequence[str] | None = None,
        rank: int = 4,
        bands: Sequence[tuple[float, float]] | None = None,
        shrinkage: float = SHRINKAGE,
    ) -> None:
        self.cohort = cohort
        self.ch_names = ch_names
        self.classes = classes
        self.rank = rank
        self.bands = bands
        self.shrinkage = shrinkage

    def fit(self, X: ArrayLike, y: ArrayLike, subjects: ArrayLike | None = None) -> Self:
        _check_shrinkage(self.shrinkage)
        whitened = self._whitened(_stack(X, "logarithms"))
        trials = as_trials(Trials.of(whitened[:, 0], "covariances"), y, subjects)
        model = self._shared_part(trials, whitened, y)
        # The trials come whitened, so all that is left of a centre is that of the bands within their components.
        centre = Centre.at(np.eye(whitened.shape[-1])[None])
        if model.features.bands:
            components = model.shared.components
            basis = np.stack([components] * len(model.features.bands))
            centre = BandCentre.around(centre, whitened[:, 1:], components, basis, self.shrinkage)
        data = SubjectData.of(whitened, trials.codes(model.classes), trials.subject, centre, model.hyper)
        rank = self.rank * (len(set(trials.subject)) == 1)
        self._person = fit_subject(data, model.with_parameters(model.parameters | {"rank": rank}), "new")
        self._hyper = model.hyper
        self._shape = whitened.shape[1:]
        self.classes_ = model.classes
        return self

    def transform(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return self._person.points(self._whitened(_stack(X, "logarithms", self._shape)), self._hyper)

    def _whitened(self, logs: Array) -> Array:
        """The bands' logarithms are taken anew in the cohort's components, so those of `Recentre` are undone."""
        if (highest := np.abs(logs).max()) > 50:
            raise InputError(f"X has values up to {highest:.3g}, which are no logarithms. Put `Recentre` before this.")
        floor = self.shrinkage
        return map_eigenvalues(logs, lambda values: np.maximum(np.exp(values) - floor, 0) / (1 - floor))

    def _shared_part(self, trials: Trials, whitened: Array, y: ArrayLike) -> Model:
        n_bands = whitened.shape[1] - 1
        decoder = MultitaskDecoder(**self.get_params(deep=False))
        check_parameters(decoder)
        decoder.classes_ = training_classes(trials, y, self.cohort is not None)
        if self.cohort is None:
            people = {name: trials.subject == name for name in in_order(trials.subject)}
            members = {
                name: ClassMeans.of(whitened[rows], trials.y[rows], trials.run[rows]) for name, rows in people.items()
            }
            features = FeatureSpec(bands=BANDS[:1] * n_bands)  # only their number matters here
            acquisition = Acquisition.of(trials)
            setup = Setup(
                parameters=decoder._settings(), features=features, classes=decoder.classes_, acquisition=acquisition
            )
            return fit_cohort(members, setup).shared_part()
        model = decoder._starting_model(decoder._named(trials)).shared_part()
        model = model if n_bands else without_bands(model)
        if len(model.features.bands) != n_bands:
            raise InputError(
                f"X has {n_bands} narrow bands, and the cohort has {len(model.features.bands)}. Give the same `bands=` "
                "here as to `BandCovariances`."
            )
        served = model.acquisition.ch_names
        if model.acquisition.n_channels != whitened.shape[-1] or model.acquisition.array_channels:
            raise InputError(f"The cohort serves the channels {', '.join(served or ())}. Give these, in this order.")
        return model


def _stack(X: ArrayLike, what: str, shape: tuple[int, ...] | None = None) -> Array:
    """(trials, bands, channels, channels)"""
    matrices = np.asarray(X, float)
    if matrices.ndim not in (3, 4) or matrices.shape[-1] != matrices.shape[-2] or not matrices.size:
        raise InputError(
            f"X has the shape {matrices.shape}. Give {what} of the shape (trials, bands, channels, channels) or "
            "(trials, channels, channels). `BandCovariances` makes covariances of epochs, and `Recentre` logarithms."
        )
    matrices = matrices.reshape(len(matrices), -1, *matrices.shape[-2:])
    if not (finite := np.isfinite(matrices).all(axis=(1, 2, 3))).all():
        raise InputError(f"Trial {finite.argmin()} of X (counting from 0) has NaN or infinite values. Drop it.")
    if shape and matrices.shape[1:] != shape:
        raise InputError(f"X has the bands and channels {matrices.shape[1:]}, and was fitted with {shape}.")
    return matrices


def _names(subjects: ArrayLike | None, n_trials: int) -> Array:
    return as_text(check_groups("" if subjects is None else subjects, n_trials, "subjects"))


def _check_shrinkage(shrinkage: float) -> None:
    if not 0 < shrinkage < 1:
        raise InputError(f"`shrinkage=` must lie between 0 and 1, not {shrinkage}.")
