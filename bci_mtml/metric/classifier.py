"""k-NN and nearest-mean classification under a learned multitask metric."""

import warnings
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from bci_mtml.core.types import Array
from bci_mtml.metric.base import MetricLearner
from bci_mtml.metric.heads import nearest_mean_votes, neighbour_votes
from bci_mtml.metric.multitask import MultitaskMetric


class MultitaskMetricClassifier(ClassifierMixin, BaseEstimator):
    """Learn a metric for each task, then classify a sample among its own task's training samples.

    Parameters
    ----------
    metric : a metric learner or None
        Defaults to `MultitaskMetric()`.
    head : "knn" or "mean"
        A vote of the `n_neighbors` nearest samples, or the nearest class mean.
    """

    __metadata_request__fit = {"tasks": True}
    __metadata_request__predict = {"tasks": True}
    __metadata_request__predict_proba = {"tasks": True}
    __metadata_request__score = {"tasks": True}
    _parameter_constraints = {
        "metric": [MetricLearner, None],
        "head": [StrOptions({"knn", "mean"})],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self, metric: MetricLearner | None = None, *, head: str = "knn", n_neighbors: int = 3
    ) -> None:
        self.metric = metric
        self.head = head
        self.n_neighbors = n_neighbors

    def fit(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None) -> Self:
        self._validate_params()
        metric = MultitaskMetric() if self.metric is None else clone(self.metric)
        self._X, y = validate_data(self, X, y, **metric._array_rules())
        self.metric_ = metric.fit(self._X, y, tasks=tasks)
        self.classes_, self._labels = np.unique(y, return_inverse=True)
        self._task_of = metric._task_positions(0 if tasks is None else tasks, len(self._X))
        return self

    def predict_proba(self, X: ArrayLike, tasks: ArrayLike | None = None) -> Array:
        """Class shares. Without `tasks`: the shared metric, and the samples of all tasks."""
        check_is_fitted(self)
        samples = validate_data(self, X, reset=False, **self.metric_._array_rules())
        if tasks is None:
            if len(self.metric_.tasks_) > 1:
                warnings.warn("Predicting without `tasks`, so only the shared metric is used.", stacklevel=2)
            return self._votes(samples, None, np.ones(len(self._X), bool))
        task_of = self.metric_._task_positions(tasks, len(samples))
        votes = np.empty((len(samples), len(self.classes_)))
        for task in np.unique(task_of):
            asked = task_of == task
            votes[asked] = self._votes(samples[asked], self.metric_.tasks_[task], self._task_of == task)
        return votes

    def predict(self, X: ArrayLike, tasks: ArrayLike | None = None) -> Array:
        votes = self.predict_proba(X, tasks)
        return self.classes_[votes.argmax(axis=1)]

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        tasks: ArrayLike | None = None,
    ) -> float:
        return accuracy_score(y, self.predict(X, tasks), sample_weight=sample_weight)

    def _votes(self, samples: Array, task: ArrayLike | None, references: Array) -> Array:
        points = self.metric_.transform(samples, tasks=task)
        known, labels = self.metric_.transform(self._X[references], tasks=task), self._labels[references]
        if self.head == "mean":
            return nearest_mean_votes(points, known, labels, len(self.classes_))
        return neighbour_votes(points, known, labels, len(self.classes_), self.n_neighbors)
