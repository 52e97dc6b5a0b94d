"""Classification by near samples under a learned multitask metric."""

import warnings
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, validate_data

from bci_mtml.core.parameters import Interval, StrOptions
from bci_mtml.core.types import Array
from bci_mtml.metric.anchor import AnchorMetric
from bci_mtml.metric.base import MetricLearner
from bci_mtml.metric.borrowing import distinct_rows, lendable, should_borrow
from bci_mtml.metric.heads import local_mean_votes, nearest_mean_votes, neighbour_votes


class MultitaskMetricClassifier(ClassifierMixin, BaseEstimator):
    """Learn a metric for each task, then classify a sample by the training samples near it.

    Parameters
    ----------
    metric : a metric learner or None
        Defaults to `AnchorMetric()`. Its single-task setting is `AnchorMetric(sharing="single-task")`.
    head : "local-mean", "knn" or "mean"
        The class whose `n_neighbors` nearest samples have the nearest mean; a vote of the `n_neighbors`
        nearest samples; the nearest class mean.
    borrow : bool
        Whether a task may also classify among other tasks' samples with its labels. It does not if that
        raises the leave-one-out error of local means on its training samples by a standard error, nor under a
        single-task metric.

    Attributes
    ----------
    metric_, classes_ : the fitted learner, and the labels of all tasks.
    borrows_ : for each of `metric_.tasks_`, whether it borrows.
    """

    __metadata_request__fit = {"tasks": True}
    __metadata_request__predict = {"tasks": True}
    __metadata_request__predict_proba = {"tasks": True}
    __metadata_request__score = {"tasks": True}
    _parameter_constraints = {
        "metric": [MetricLearner, None],
        "head": [StrOptions({"local-mean", "knn", "mean"})],
        "borrow": ["boolean"],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        metric: MetricLearner | None = None,
        *,
        head: str = "local-mean",
        n_neighbors: int = 5,
        borrow: bool = True,
    ) -> None:
        self.metric = metric
        self.head = head
        self.n_neighbors = n_neighbors
        self.borrow = borrow

    def fit(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None) -> Self:
        self._validate_params()
        metric = AnchorMetric() if self.metric is None else clone(self.metric)
        self._X, y = validate_data(self, X, y, **metric._array_rules())
        self.metric_ = metric.fit(self._X, y, tasks=tasks)
        self.classes_, self._labels = np.unique(y, return_inverse=True)
        task_of = metric._task_positions(0 if tasks is None else tasks, len(self._X))
        self._references = [np.flatnonzero(task_of == task) for task in range(len(metric.tasks_))]
        self.borrows_ = np.zeros(len(metric.tasks_), bool)
        if self.borrow and metric.sharing != "single-task":
            self._borrow()
        return self

    def predict_proba(self, X: ArrayLike, tasks: ArrayLike | None = None) -> Array:
        """Class shares. Without `tasks`: the shared metric, and the samples of all tasks."""
        check_is_fitted(self)
        samples = validate_data(self, X, reset=False, **self.metric_._array_rules())
        if tasks is None:
            if len(self.metric_.tasks_) > 1:
                warnings.warn("Predicting without `tasks`, so only the shared metric is used.", stacklevel=2)
            return self._votes(samples, None, np.arange(len(self._X)))
        task_of = self.metric_._task_positions(tasks, len(samples))
        votes = np.empty((len(samples), len(self.classes_)))
        for task in np.unique(task_of):
            asked = task_of == task
            votes[asked] = self._votes(samples[asked], self.metric_.tasks_[task], self._references[task])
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

    def _borrow(self) -> None:
        row_of, plain = distinct_rows(self._X), self.metric_._embed(self._X).reshape(len(self._X), -1)
        for task, own in enumerate(self._references):
            rows = np.concatenate([own, lendable(own, self._labels, row_of)])
            if len(rows) == len(own):
                continue
            # The learned metric flatters the samples it was fitted to, so the plain one has a say too.
            views = [self.metric_.transform(self._X[rows], tasks=self.metric_.tasks_[task]), plain[rows]]
            if should_borrow(views, self._labels[rows], len(own), self.n_neighbors):
                self._references[task], self.borrows_[task] = rows, True

    def _votes(self, samples: Array, task: ArrayLike | None, references: Array) -> Array:
        points = self.metric_.transform(samples, tasks=task)
        known, labels = self.metric_.transform(self._X[references], tasks=task), self._labels[references]
        if self.head == "mean":
            return nearest_mean_votes(points, known, labels, len(self.classes_))
        vote = neighbour_votes if self.head == "knn" else local_mean_votes
        return vote(points, known, labels, len(self.classes_), self.n_neighbors)
