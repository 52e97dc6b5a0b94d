"""Grosse-Wentrup and Buss's multiclass CSP, which is what pyRiemann's does, then shrinkage LDA."""

from typing import Self

from pyriemann.geometry.ajd import uwedge
from pyriemann.spatialfilters import CSP
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from bci_mtml.baselines.selection import choose, step_limit_expected
from bci_mtml.core.types import Array

_FILTERS = (8, 6, 12, 4, 16)
_PHAM_CHANNELS = 32  # at 64, Pham's diagonaliser takes ten seconds a fit


def _rough_diagonaliser(means: Array, **_: object) -> tuple[Array, Array]:
    """Good enough to choose the number of filters. For the final fit, Pham's is better but slow."""
    return uwedge(means, n_iter_max=30)


def _lda() -> LinearDiscriminantAnalysis:
    return LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")


class TunedCSP(ClassifierMixin, BaseEstimator):
    @step_limit_expected()
    def fit(self, X: Array, y: Array) -> Self:
        def predict(train: Array, test: Array) -> list[Array]:
            # Filters come ranked, so one decomposition serves every count.
            powers = CSP(max(_FILTERS), ajd_method=_rough_diagonaliser).fit(X[train], y[train]).transform(X)
            return [_lda().fit(powers[train, :n], y[train]).predict(powers[test, :n]) for n in _FILTERS]

        diagonaliser = "ajd_pham" if X.shape[-1] <= _PHAM_CHANNELS else _rough_diagonaliser
        self.pipeline_ = make_pipeline(CSP(choose(_FILTERS, y, predict), ajd_method=diagonaliser), _lda()).fit(X, y)
        self.classes_ = self.pipeline_.classes_
        return self

    def predict_proba(self, X: Array) -> Array:
        return self.pipeline_.predict_proba(X)
