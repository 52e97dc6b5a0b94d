"""The methods that a study of vector data can run."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array
from bci_mtml.metric import (
    AnchorMetric,
    FrobeniusMetric,
    MultitaskLMNN,
    MultitaskMetric,
    MultitaskMetricClassifier,
)
from bci_mtml.metric.base import Factors, MetricLearner
from bci_mtml.metric.tasks import centred_tasks, separate_fits

DEFAULT_RANK = 10


class Euclidean(MetricLearner):
    """The identity, so that it can stand under the same heads as the learned metrics."""

    def _learn(self, samples: Array, labels: Array, task_of: Array, fixed: Array | None = None) -> Factors:
        dimension = samples.shape[-1]
        return np.eye(dimension), [np.zeros((dimension, 0))] * len(self.tasks_)


class NCA(MetricLearner):
    """scikit-learn's NCA, for each task ("single-task") or for all rows as one task ("pooled")."""

    def __init__(self, sharing: str = "single-task", spread: float = 2.0) -> None:
        self.sharing = sharing
        self.spread = spread

    def _learn(self, samples: Array, labels: Array, task_of: Array, fixed: Array | None = None) -> Factors:
        # NCA starts from the identity, and on widely spread data its softmax is saturated from the start.
        unit = centred_tasks(samples, task_of)[2] / self.spread
        factors = [np.zeros((samples.shape[-1], 0))] * (len(self.tasks_) + 1)
        for used, (slot,), _ in separate_fits(self.sharing, len(self.tasks_)):
            rows = np.flatnonzero(np.isin(task_of, used))
            check_memory(48 * len(rows) ** 2, f"NCA on {len(rows)} rows", "Lower the training ratio.")
            peer = NeighborhoodComponentsAnalysis(init="identity").fit(samples[rows, 0] / unit, labels[rows])
            factors[slot] = peer.components_.T / unit
        return factors[-1], factors[:-1]


@dataclass(frozen=True)
class VectorMethod:
    """A metric under the classifier's default head, or under the literature's 3-NN within each task."""

    metric: MetricLearner
    default_head: bool = False
    ranked: bool = False

    def build(self, rank: int | None = None) -> MultitaskMetricClassifier:
        metric = clone(self.metric).set_params(**({"rank": rank} if self.ranked else {}))
        if self.default_head:
            return MultitaskMetricClassifier(metric)
        return MultitaskMetricClassifier(metric, head="knn", n_neighbors=3, borrow=False)


def _boosted(solver: str, sharing: str) -> MultitaskMetric:
    return MultitaskMetric(solver=solver, sharing=sharing, triplets="neighbours", max_iter=3000)


VECTOR_METHODS = {
    "mtml": VectorMethod(AnchorMetric(), default_head=True),
    "stml": VectorMethod(AnchorMetric(sharing="single-task"), default_head=True),
    "mt-bml": VectorMethod(_boosted("stagewise", "multitask")),
    "st-bml": VectorMethod(_boosted("stagewise", "single-task")),
    "mt-lrbml": VectorMethod(_boosted("retraction", "multitask"), ranked=True),
    "st-lrbml": VectorMethod(_boosted("retraction", "single-task"), ranked=True),
    "mt-frobenius": VectorMethod(FrobeniusMetric()),
    "mt-lmnn": VectorMethod(MultitaskLMNN()),
    "nca": VectorMethod(NCA()),
    "euclidean": VectorMethod(Euclidean()),
    "mt-lmnn-pooled": VectorMethod(MultitaskLMNN(), default_head=True),
    "nca-pooled": VectorMethod(NCA("pooled"), default_head=True),
    "euclidean-pooled": VectorMethod(Euclidean(), default_head=True),
}
DEFAULT_VECTOR_METHODS = ("mtml", "stml", "nca", "euclidean", "euclidean-pooled")
