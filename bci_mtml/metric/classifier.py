"""Classification by near samples under a learned multitask metric."""

from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from bci_mtml.metric import voting
from bci_mtml.metric.anchor import AnchorMetric
from bci_mtml.metric.base import MetricLearner, array_rules
from bci_mtml.metric.embedding import UNSEEN, by_task, warn_without_tasks
from bci_mtml.metric.objective.geometry import GEOMETRIES
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import BOOLEAN, check_parameters, instance_of, one_of, whole_from


@dataclass(eq=False, repr=False)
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

    metric: MetricLearner | None = None
    _: KW_ONLY
    head: str = "local-mean"
    n_neighbors: int = 5
    borrow: bool = True

    __metadata_request__fit = {"tasks": True}
    __metadata_request__predict = {"tasks": True}
    __metadata_request__predict_proba = {"tasks": True}
    __metadata_request__score = {"tasks": True}
    _allowed = {
        "metric": instance_of("one of our metric learners", MetricLearner).or_none(),
        "head": one_of({"local-mean", "knn", "mean"}),
        "borrow": BOOLEAN,
        "n_neighbors": whole_from(1),
    }

    def fit(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None) -> Self:
        check_parameters(self)
        metric = AnchorMetric() if self.metric is None else clone(self.metric)
        X, y = validate_data(self, X, y, **array_rules(metric.geometry))
        self.metric_ = metric.fit(X, y, tasks=tasks)
        # Copied, so that `set_params` changes nothing until the next fit.
        self._head, self._n_neighbors = self.head, self.n_neighbors
        self._borrows = self.borrow and metric.sharing != "single-task"
        self._samples = GEOMETRIES[metric.geometry].embed(np.asarray(X))
        self.classes_, self._labels = np.unique(y, return_inverse=True)
        self._task_rows: list[Array] = []
        self._references: list[Array] = []
        return self._enrol(metric._task_positions(0 if tasks is None else tasks, len(self._samples)))

    def calibrate(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike) -> Self:
        """A new classifier that also knows these tasks, with H_0 and the other tasks as they were."""
        check_is_fitted(self)
        X, y = validate_data(self, X, y, reset=False, **array_rules(self.metric_._embedding.geometry))
        new = copy(self)
        new.metric_ = metric = self.metric_.calibrate(X, y, tasks)
        new.classes_ = unique_labels(self.classes_, y)
        new._labels = np.searchsorted(new.classes_, np.concatenate([self.classes_[self._labels], y]))
        new._samples = np.concatenate([self._samples, metric._samples(X)])
        task_of = metric._task_positions(tasks, len(new._samples) - len(self._samples))
        kept = self.metric_._task_positions(metric.tasks_, len(metric.tasks_))[: task_of.min()]
        new._task_rows = [self._task_rows[task] for task in kept]
        new._references = [self._references[task] for task in kept]
        return new._enrol(task_of)

    def predict_proba(self, X: ArrayLike, tasks: ArrayLike | None = None) -> Array:
        """Class shares. A task that was not fitted gets the shared metric, and the samples of all tasks."""
        check_is_fitted(self)
        geometry = self.metric_._embedding.geometry
        samples = GEOMETRIES[geometry].embed(validate_data(self, X, reset=False, **array_rules(geometry)))
        if tasks is None and len(self.metric_.tasks_) > 1:
            warn_without_tasks(self, "predict")
        return by_task(self._votes, samples, self.metric_._task_positions(tasks, len(samples)))

    def predict(self, X: ArrayLike, tasks: ArrayLike | None = None) -> Array:
        votes = self.predict_proba(X, tasks)
        return self.classes_[votes.argmax(axis=1)]

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, tasks: ArrayLike | None = None
    ) -> float:
        """The share of the samples that are classified rightly."""
        return accuracy_score(y, self.predict(X, tasks), sample_weight=sample_weight)

    def _enrol(self, task_of: Array) -> Self:
        """Give each task of the last samples its rows, and the rows that it classifies among."""
        first = len(self._samples) - len(task_of)
        added = [first + np.flatnonzero(task_of == task) for task in np.unique(task_of)]
        self._task_rows = self._task_rows + added
        self._references = self._references + added
        if self._borrows and len(self._task_rows) > 1:
            row_of = voting.distinct_rows(self._samples)
            for task in np.unique(task_of):
                self._references[task] = self._with_borrowed(task, row_of)
        self.borrows_ = np.greater([*map(len, self._references)], [*map(len, self._task_rows)])
        return self

    def _with_borrowed(self, task: int, row_of: Array) -> Array:
        task_rows = self._task_rows[task]
        rows = np.concatenate([task_rows, voting.lendable(task_rows, self._everyone(), self._labels, row_of)])
        if len(rows) == len(task_rows):
            return task_rows
        samples = self._samples[rows]
        # The learned metric flatters the samples it was fitted to, so the plain one has a say too.
        views = [self.metric_._embedding.task_points(samples, task), samples.reshape(len(rows), -1)]
        helps = voting.should_borrow(views, self._labels[rows], len(task_rows), self._n_neighbors)
        return rows if helps else task_rows

    def _everyone(self) -> Array:
        return np.sort(np.concatenate(self._task_rows))

    def _votes(self, samples: Array, task: int) -> Array:
        rows = self._everyone() if task == UNSEEN else self._references[task]
        points, known = (self.metric_._embedding.task_points(side, task) for side in (samples, self._samples[rows]))
        if self._head == "mean":
            return voting.nearest_mean_votes(points, known, self._labels[rows], len(self.classes_))
        vote = voting.neighbour_votes if self._head == "knn" else voting.local_mean_votes
        return vote(points, known, self._labels[rows], len(self.classes_), self._n_neighbors)
