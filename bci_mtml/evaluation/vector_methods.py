"""The methods that a study of vector data can run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin, clone
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.preprocessing import FunctionTransformer

from bci_mtml.core.types import Array
from bci_mtml.metric import MultitaskMetric, MultitaskMetricClassifier

DEFAULT_RANK = 10


@dataclass(frozen=True)
class VectorMethod:
    """`build` gives an object with `fit(X, y, tasks)` and `predict(X, tasks)`; it takes `rank` if `ranked`."""

    build: Callable[..., Any]
    ranked: bool = False


class NeighbourPeer:
    """A scikit-learn transformer and 3-NN for each task."""

    def __init__(self, transformer: TransformerMixin) -> None:
        self.transformer = transformer

    def fit(self, X: Array, y: Array, tasks: Array) -> Self:
        self._dtype, self._models = y.dtype, {}
        for task in np.unique(tasks):
            own = tasks == task
            transformer = clone(self.transformer).fit(X[own], y[own])
            self._models[task] = (
                transformer,
                KNeighborsClassifier(3).fit(transformer.transform(X[own]), y[own]),
            )
        return self

    def predict(self, X: Array, tasks: Array) -> Array:
        predicted = np.empty(len(X), self._dtype)
        for task, (transformer, head) in self._models.items():
            predicted[tasks == task] = head.predict(transformer.transform(X[tasks == task]))
        return predicted


def _ours(**settings: Any) -> MultitaskMetricClassifier:
    return MultitaskMetricClassifier(MultitaskMetric(**settings))


VECTOR_METHODS = {
    "mtml": VectorMethod(MultitaskMetricClassifier),
    "stml": VectorMethod(partial(_ours, sharing="single-task")),
    "mt-bml": VectorMethod(partial(_ours, solver="stagewise")),
    "st-bml": VectorMethod(partial(_ours, solver="stagewise", sharing="single-task")),
    "mt-lrbml": VectorMethod(partial(_ours, solver="retraction"), ranked=True),
    "st-lrbml": VectorMethod(partial(_ours, solver="retraction", sharing="single-task"), ranked=True),
    "nca": VectorMethod(partial(NeighbourPeer, NeighborhoodComponentsAnalysis(random_state=0))),
    "euclidean": VectorMethod(partial(NeighbourPeer, FunctionTransformer())),
}
DEFAULT_VECTOR_METHODS = ("mtml", "stml", "nca", "euclidean")
