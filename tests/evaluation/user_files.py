"""A user's files: pipelines, a module that they import, and a simulated cohort."""

from pathlib import Path
from unittest.mock import patch

import numpy as np

from bci_mtml import evaluate
from tests.cohorts import CHANNELS, covariances, simulate

FEATURES = """
import numpy as np

POWER = 1

def log_variance(X):
    return np.log(X.var(axis=2)) ** POWER
"""
PIPELINES = """
import sys
import threading
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from my_features import log_variance

@dataclass
class Settings:
    scale: float = 1.0

class Scaled(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.fitted_ = True
        return self

    def transform(self, X):
        return Settings().scale * np.log(X.var(axis=2))

Pipeline = make_pipeline(Scaled(), LogisticRegression(C=1.0))

def forest():
    return make_pipeline(FunctionTransformer(lambda X: X.std(axis=2)), ExtraTreesClassifier(5))

class Nearest:
    def fit(self, X, y):
        self.model = NearestCentroid().fit(log_variance(X) + np.random.normal(0, 0.3, X.shape[:2]), y)

    def predict(self, X):
        return self.model.predict(log_variance(X))

class Told(ClassifierMixin, BaseEstimator):
    __metadata_request__fit = {"subjects": True}

    def fit(self, X, y, subjects):
        assert len(set(subjects)) >= 3
        self.model_ = LogisticRegression(max_iter=999).fit(X.std(axis=2), y)

    def predict(self, X):
        return self.model_.predict(X.std(axis=2))

class Raises(Nearest):
    def fit(self, X, y):
        return 1 / 0

class Exits(Nearest):
    def fit(self, X, y):
        sys.exit("no GPU")

LOCK = threading.Lock()

class Locked(Nearest):
    def predict(self, X):
        with LOCK:
            return super().predict(X)

number = 3
"""


def write_files(folder):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "mine.py").write_text(PIPELINES)
    Path(folder, "my_features.py").write_text(FEATURES)
    return folder


def write_cohort(name, seed=0, as_covariances=False, **options):
    X, y, who = simulate(seed, **{"subjects": 3, "trials": 60, "channels": 5} | options)
    columns = {"y": y, "subject": who, "run": np.arange(len(y)) % 60 // 20, "ch_names": CHANNELS[: X.shape[1]]}
    np.savez(name, X=covariances(X) if as_covariances else X, sfreq=100, **columns)
    return name


def rows_of(table, method):
    return table[table.method == method].drop(columns=["method", "fit_seconds"]).reset_index(drop=True)


def evaluate_without_report(methods):
    with patch("bci_mtml.report.write_report"):
        evaluate("a.npz", methods, train_ratio=0.3, splits=2, out="out")
