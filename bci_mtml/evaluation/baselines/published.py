"""The peers that are built from pyRiemann's parts.

Grosse-Wentrup and Buss's multiclass CSP with shrinkage LDA; two pipelines of MOABB's benchmark, with the grids of its
files `FBCSP.py` and `AUG_TANG_SVM_grid.yml`; and two ways of borrowing, with the sources' share computed once.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import sklearn
from pyriemann.classification import MDM as MDM
from pyriemann.estimation import Covariances
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.geodesic import geodesic_riemann
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import tangent_space
from pyriemann.spatialfilters import CSP
from pyriemann.transfer import TLRotate, encode_domains
from scipy.linalg import eigh
from scipy.signal import butter, sosfiltfilt
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from bci_mtml.evaluation.baselines import base
from bci_mtml.evaluation.baselines.base import Baseline, CohortFeatures, Features, TargetModel, choose
from bci_mtml.evaluation.baselines.tangent import WeightedTransfer
from bci_mtml.utils.errors import InputError, ignoring, warn
from bci_mtml.utils.spd import map_eigenvalues, to_vectors
from bci_mtml.utils.types import Array

_FILTERS = (8, 6, 12, 4, 16)
_SEARCH_STEPS = 15  # enough to choose the number of filters
_LEAST_CURVATURE = 1e-4
_BACKTRACKS = 12
_BANK = ((8, 12), (12, 16), (16, 20), (20, 24), (24, 28), (28, 32))
_FBCSP_GRID = tuple(product(np.logspace(-2, 2, 10), ["linear"]))
_ACM_GRID = tuple(product([0.5, 1.0, 1.5], ["rbf", "linear"]))
_ONE_TO_TEN = tuple(range(1, 11))
_RIDGE = 1e-10  # of the mean power: an average reference would leave the matrices singular
_MEAN_TOLERANCE = 1e-4  # where trials lie about 10 apart
_SOURCE_SHARES = (0.3, 0.15, 0.5, 0.0, 0.7)
_ROTATION_STEPS = 20


class GivenCovariances(Covariances):
    """Takes the place of a user's `Covariances` step, and keeps its parameters for a search that names them."""

    def transform(self, X: Array) -> Array:
        return X


def diagonalise(matrices: Array, eps: float = 1e-6, n_iter_max: int = 100, **_: object) -> tuple[Array, Array]:
    """The B that makes every B C Bᵀ most diagonal by Pham's criterion, and those matrices. An `ajd_method`.

    Quasi-Newton steps move all pairs of rows at once. pyRiemann's `ajd_pham` loops over the pairs in Python: with it,
    `TunedCSP.fit` on 60 trials measured 34 times slower for 22 channels, and 49 times for 64.
    """
    mean = matrices.mean(axis=0)
    spread = matrices - mean
    basis = eigh((spread @ np.linalg.solve(mean, spread)).sum(axis=0), mean)[1].T

    def at(basis: Array) -> tuple[Array, Array, float]:
        moved = basis @ matrices @ basis.T
        powers = np.einsum("kii->ki", moved)
        return moved, powers, np.log(powers).sum() / (2 * len(moved)) - np.linalg.slogdet(basis)[1]

    moved, powers, value = at(basis)
    for _step in range(n_iter_max):
        gradient = (moved / powers[:, :, None]).mean(axis=0) - np.eye(len(mean))
        # The Hessian has a 2 × 2 block for each pair of rows: [[ratio_ij, 1], [1, ratio_ji]].
        ratios = (1 / powers).T @ powers / len(powers)
        step = (gradient * ratios.T - gradient.T) / np.maximum(ratios * ratios.T - 1, _LEAST_CURVATURE)
        if np.vdot(step, gradient) < eps:
            break
        step /= max(1, np.abs(step).max())
        for _try in range(_BACKTRACKS):
            if (found := at(trial := basis - step @ basis))[2] < value:
                basis = trial
                moved, powers, value = found
                break
            step /= 2
        else:
            break
    return basis, moved


def _roughly(matrices: Array, **_: object) -> tuple[Array, Array]:
    return diagonalise(matrices, n_iter_max=_SEARCH_STEPS)


def nested_lda(known: Array, labels: Array, asked: Array, counts: tuple[int, ...]) -> list[Array]:
    """What scikit-learn's LDA with `shrinkage="auto"` predicts from the first n features, for each n in `counts`.

    Each n reads the leading blocks of one set of moments. With a fit of scikit-learn's for each n, `TunedCSP.fit`
    on 60 trials measured 5 times slower for 22 channels, and twice as slow for 64.
    """
    classes, position, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    members = position == np.arange(len(classes))[:, None]
    shares = members / sizes[:, None]
    priors = sizes / len(labels)
    means = shares @ known
    centred = known - means[position]
    scales = np.sqrt(shares @ centred**2)
    scales[scales == 0] = 1
    scaled = centred / scales[position]
    second, fourth = ((shares[:, None] * values.T) @ values for values in (scaled, scaled**2))
    predictions = []
    for n in (min(count, known.shape[1]) for count in counts):
        # Ledoit and Wolf's shrinkage, of each class's correlations.
        block = second[:, :n, :n]
        scale = scales[:, :n]
        target = np.einsum("kii->k", block)[:, None, None] / n * np.eye(n)
        noise = (fourth[:, :n, :n] - block**2).sum(axis=(1, 2)) / sizes
        distance = ((block - target) ** 2).sum(axis=(1, 2))
        shrinkage = np.clip(noise, 0, distance) / np.where(distance > 0, distance, 1)
        shrunk = block + shrinkage[:, None, None] * (target - block)
        weights = np.linalg.lstsq(np.einsum("k,ki,kij,kj->ij", priors, scale, shrunk, scale), means[:, :n].T)[0]
        offsets = np.log(priors) - np.einsum("ki,ik->k", means[:, :n], weights) / 2
        predictions.append(classes[(asked[:, :n] @ weights + offsets).argmax(axis=1)])
    return predictions


class TunedCSP(ClassifierMixin, BaseEstimator):
    def fit(self, X: Array, y: Array) -> Self:
        def predict(train: Array, test: Array) -> list[Array]:
            # Filters come ranked, so one decomposition serves every count.
            filters = CSP(max(_FILTERS), ajd_method=_roughly).fit(X[train], y[train]).filters_
            powers = np.log((filters @ X * filters).sum(axis=-1))
            return nested_lda(powers[train], y[train], powers[test], _FILTERS)

        csp = CSP(choose(_FILTERS, y, predict), ajd_method=diagonalise)
        self.pipeline_ = make_pipeline(csp, LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")).fit(X, y)
        self.classes_ = self.pipeline_.classes_
        return self

    def predict_proba(self, X: Array) -> Array:
        return self.pipeline_.predict_proba(X)


def _svm_scores(X: Array, y: Array, grid: Sequence[tuple[float, str]], folds: Sequence[Any], by_auc: bool) -> Array:
    """`GridSearchCV`'s mean score for each C and kernel, from one matrix of inner products."""
    products = X @ X.T
    distances = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    codes = np.unique(y, return_inverse=True)[1]
    scores = np.zeros(len(grid))
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        for train, test in folds:
            kernels = {"linear": products, "rbf": np.exp(-distances / (X.shape[1] * X[train].var() or 1))}
            for index, (C, kernel) in enumerate(grid):
                columns = kernels[kernel][:, train]
                svm = SVC(C=C, kernel="precomputed").fit(columns[train], codes[train])
                if by_auc:
                    margins = svm.decision_function(columns[test])
                    scores[index] += np.mean(np.sign(np.subtract.outer(*(margins[codes[test] == c] for c in (1, 0)))))
                else:
                    scores[index] += np.mean(svm.predict(columns[test]) == codes[test])
    means = scores / max(len(folds), 1)
    return ((1 + means) / 2 if by_auc else means).round(12)


class _EndsInSVM(ClassifierMixin, BaseEstimator):
    svm_: SVC
    _features: Callable[..., Array]

    @property
    def classes_(self) -> Array:
        return self.svm_.classes_

    def decision_function(self, X: Array) -> Array:
        return self.svm_.decision_function(self._features(X))

    def predict(self, X: Array) -> Array:
        return self.svm_.predict(self._features(X))


class FilterBankCSP(_EndsInSVM):
    """Four CSP filters in each of six bands, the ten most informative powers, and a linear SVM."""

    def __init__(self, sfreq: float | None = None, seed: int = 0) -> None:
        self.sfreq = sfreq
        self.seed = seed

    def fit(self, X: Array, y: Array) -> Self:
        _check_epochs(X, "fbcsp")
        bands = list(self._covariances(X))
        self.filters_ = [CSP(4, ajd_method=diagonalise).fit(band, y) for band in bands]
        powers = np.hstack([csp.transform(band) for csp, band in zip(self.filters_, bands, strict=True)])
        folds = base.stratified_folds(y, 5)
        selection = SelectKBest(partial(mutual_info_classif, random_state=self.seed), k=min(10, powers.shape[1]))
        # Mutual information needs two trials of a class.
        self.kept_ = selection.fit(powers, y).get_support() if folds else slice(None)
        chosen = powers[:, self.kept_]
        C, kernel = _FBCSP_GRID[_svm_scores(chosen, y, _FBCSP_GRID, folds, by_auc=False).argmax()]
        self.svm_ = SVC(C=C, kernel=kernel).fit(chosen, y)
        return self

    def _covariances(self, X: Array) -> Iterator[Array]:
        if not self.sfreq or self.sfreq <= 2 * _BANK[-1][1]:
            raise InputError(f"fbcsp needs a sampling rate over {2 * _BANK[-1][1]} Hz. Give it as `sfreq=`.")
        for band in _BANK:
            sections = butter(4, band, "bandpass", fs=self.sfreq, output="sos")
            padding = min(X.shape[2] - 1, round(self.sfreq))
            yield Covariances("oas").transform(sosfiltfilt(sections, X, padlen=padding))

    def _features(self, X: Array) -> Array:
        powers = [csp.transform(band) for csp, band in zip(self.filters_, self._covariances(X), strict=True)]
        return np.hstack(powers)[:, self.kept_]


class AugmentedCovarianceSVM(_EndsInSVM):
    """Covariances of the channels and their delayed copies, in the tangent space, and an SVM.

    The search is MOABB's: three shuffled folds, scored by AUC for two classes and else by accuracy. The folds share
    one tangent space for each order and lag, at the mean of all the training trials. Orders that would give matrices
    of more than `max_size` rows are left out, with a warning.
    """

    def __init__(
        self,
        orders: Sequence[int] = _ONE_TO_TEN,
        lags: Sequence[int] = _ONE_TO_TEN,
        max_size: int | None = 128,
        seed: int = 0,
    ) -> None:
        self.orders = orders
        self.lags = lags
        self.max_size = max_size
        self.seed = seed

    def fit(self, X: Array, y: Array) -> Self:
        _check_epochs(X, "acm-ts-svm")
        self.ridge_ = _RIDGE * np.mean(np.square(X))
        embeddings = self._embeddings(*X.shape[1:])
        folds = base.stratified_folds(y, 3, shuffle=True, random_state=self.seed)
        self.scores_ = np.zeros((len(embeddings), len(_ACM_GRID)))
        with ignoring(category=UserWarning, module="pyriemann"):  # as a mean reaches its step limit
            for row, embedding in enumerate(embeddings if folds else ()):
                matrices = self._covariances(X, *embedding)
                vectors = tangent_space(matrices, mean_riemann(matrices, tol=_MEAN_TOLERANCE))
                self.scores_[row] = _svm_scores(vectors, y, _ACM_GRID, folds, by_auc=len(set(y)) == 2)
            best, setting = divmod(int(self.scores_.argmax()), len(_ACM_GRID))
            self.order_, self.lag_ = embeddings[best]
            self.reference_ = mean_riemann(self._covariances(X, self.order_, self.lag_), tol=_MEAN_TOLERANCE)
        C, kernel = _ACM_GRID[setting]
        self.svm_ = SVC(C=C, kernel=kernel).fit(self._features(X), y)
        return self

    def _embeddings(self, n_channels: int, n_samples: int) -> list[tuple[int, int]]:
        """Orders and lags, as `GridSearchCV` would try them. Order 1 has no use for a lag."""
        grid = list(dict.fromkeys((order, lag if order > 1 else 1) for lag in self.lags for order in self.orders))
        largest = self.max_size or n_samples
        kept = [
            (order, lag)
            for order, lag in grid
            if order == min(self.orders) or order * n_channels <= min(largest, n_samples - order * lag - 1)
        ]
        if len(kept) < len(grid):
            warn(
                f"acm-ts-svm searched {len(kept)} of its grid's {len(grid)} pairs of order and lag, up to order "
                f"{max(kept)[0]}. On {n_channels} channels, the others give matrices of over {largest} rows, or more "
                "rows than a trial has samples."
            )
        return kept

    def _covariances(self, X: Array, order: int, lag: int) -> Array:
        # MOABB's `AugmentedDataset` and pyRiemann's "cov", without the seconds that MOABB takes to import.
        length = X.shape[2] - order * lag * (order > 1)
        stacked = np.concatenate([X[:, :, step * lag :][:, :, :length] for step in range(order)], axis=1, dtype=float)
        stacked -= stacked.mean(axis=2, keepdims=True)
        return stacked @ stacked.mT / (length - 1) + self.ridge_ * np.eye(stacked.shape[1])

    def _features(self, X: Array) -> Array:
        return tangent_space(self._covariances(X, self.order_, self.lag_), self.reference_)


def _check_epochs(X: Array, method: str) -> None:
    if X.ndim != 3 or (X.shape[1] == X.shape[2] and np.allclose(X, X.mT)):
        raise InputError(f"{method} needs epochs, and these trials are covariances. Choose another method.")


class Procrustes(WeightedTransfer):
    """Riemannian Procrustes analysis: each source is also stretched and rotated."""

    needs_labels = True
    refit_growth, refit_per_class = 2, 2

    def _aligned(self, cohort: CohortFeatures, source: Features, target: Features) -> Array:
        def means_of(person: Features) -> dict[str, Array]:
            return cohort.once(person, lambda: class_means(person.labelled("recentred"), person.y))

        stretch = np.sqrt(np.mean(target.logs**2) / np.mean(source.logs**2))
        target_means, source_means = means_of(target), means_of(source)
        if not (classes := sorted(target_means.keys() & source_means.keys())):
            return stretch * source.labelled("tangent")
        means = np.stack([source_means[label] for label in classes])
        stretched = map_eigenvalues(means, lambda values: values**stretch)
        anchors = np.r_[stretched, [target_means[label] for label in classes]]
        domains = np.repeat(["source", "target"], len(classes))
        _, coded = encode_domains(anchors, np.tile(range(len(classes)), 2), domains)
        with ignoring(category=UserWarning, module="pyriemann"):  # the step limit is meant
            rotation = TLRotate("target", maxiter=_ROTATION_STEPS).fit(anchors, coded).rotations_["source"]
        return stretch * to_vectors(rotation @ source.labelled("logs") @ rotation.T)


class _NearestMean(NamedTuple):
    classes_: Array
    means: Array

    def predict_proba(self, matrices: Array) -> Array:
        return softmax(-(np.stack([distance_riemann(matrices, mean) for mean in self.means], axis=1) ** 2), axis=1)


def class_means(matrices: Array, labels: Array) -> dict[str, Array]:
    return {label: mean_riemann(matrices[labels == label], tol=_MEAN_TOLERANCE) for label in np.unique(labels)}


def weighted_means(target_means: dict[str, Array], borrowed: dict[str, Array], source_share: float) -> _NearestMean:
    """A class that only one side has takes that side's mean."""
    classes = sorted(target_means | borrowed)
    either = borrowed | target_means
    means = [geodesic_riemann(either[label], borrowed.get(label, either[label]), source_share) for label in classes]
    return _NearestMean(np.array(classes), np.stack(means))


class MDWM(Baseline):
    """The nearest of the recentred class means, each moved towards the sources'."""

    refit_growth = 1

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        borrowed, y = {}, target.y
        if sources := tuple(cohort.labelled(without=target).values()):
            borrowed = cohort.once(
                sources, lambda: class_means(*base.stacked(sources, "recentred")[:2]), of_sources=True
            )
        if not len(y):
            return TargetModel(weighted_means({}, borrowed, 0), "recentred")
        X = target.labelled("recentred")

        def predict(train: Array, test: Array) -> list[Array]:
            target_means = class_means(X[train], y[train])
            models = [weighted_means(target_means, borrowed, share) for share in _SOURCE_SHARES]
            return [model.classes_[model.predict_proba(X[test]).argmax(axis=1)] for model in models]

        share = choose(_SOURCE_SHARES, y, predict) if sources else 0
        return TargetModel(weighted_means(class_means(X, y), borrowed, share), "recentred")
