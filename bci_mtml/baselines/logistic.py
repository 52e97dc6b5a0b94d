"""Logistic regression on tangent vectors, given the decoder's run labels or its cohort."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GroupKFold, StratifiedKFold

from bci_mtml.core.types import Array
from bci_mtml.preprocessing.runs import run_centred

_POOLED_CS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_MOST_FOLDS = 10
_BANDS_C = 10.0  # chosen on development data, where 4 to 100 score alike


def logistic(C: float = 1.0) -> LogisticRegression:
    return LogisticRegression(C=C, max_iter=1000)


class _Logistic(ClassifierMixin, BaseEstimator):
    regression_: LogisticRegression

    @property
    def classes_(self) -> Array:
        return self.regression_.classes_

    def predict_proba(self, X: Array) -> Array:
        return self.regression_.predict_proba(X)


class RunCentredLogistic(_Logistic):
    """Each training run's mean is subtracted first."""

    __metadata_request__fit = {"runs": True}

    def fit(self, X: Array, y: Array, runs: Array) -> Self:
        self.regression_ = logistic().fit(run_centred(X, y, runs), y)
        return self


class BandLogistic(_Logistic):
    """On (trials, views, features). The views are scaled to one spread, and joined into a vector of unit length."""

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        # A narrow band has fewer degrees of freedom, so unscaled, the noisiest view would count most.
        spreads = np.sqrt(X.shape[1] * X.var(axis=0).sum(axis=1, keepdims=True))
        self.spreads_ = np.where(spreads > 0, spreads, 1)
        self.regression_ = logistic(_BANDS_C).fit(self._joined(X), y, sample_weight=sample_weight)
        return self

    def predict_proba(self, X: Array) -> Array:
        return self.regression_.predict_proba(self._joined(X))

    def _joined(self, X: Array) -> Array:
        return (X / self.spreads_).reshape(len(X), -1)


class PooledLogistic(_Logistic):
    """C is chosen by leaving subjects out; for a lone subject, by leaving trials out."""

    __metadata_request__fit = {"subjects": True}

    def fit(self, X: Array, y: Array, subjects: Array) -> Self:
        n_subjects = len(set(subjects))
        rarest = np.unique(y, return_counts=True)[1].min()
        if n_subjects > 1:
            folds = GroupKFold(min(n_subjects, _MOST_FOLDS)).split(X, y, subjects)
        else:
            folds = StratifiedKFold(min(rarest, 5)).split(X, y) if rarest > 1 else []
        # A fold can score only the classes that it has trained on.
        usable = [(train, test) for train, test in folds if set(y[train]) == set(y)]
        search = LogisticRegressionCV(
            Cs=_POOLED_CS, l1_ratios=(0,), cv=usable, scoring="accuracy", max_iter=1000, use_legacy_attributes=False
        )
        self.regression_ = (search if usable else logistic()).fit(X, y)
        self.best_estimator_ = logistic(search.C_ if usable else 1.0)  # unfitted, for refits
        return self
