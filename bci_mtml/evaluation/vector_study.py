"""Random splits of vector tasks, with the methods that can run on them, as a study for the runner."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler

from bci_mtml.datasets.vectors import VectorTasks
from bci_mtml.decoder.classifier import Predictions
from bci_mtml.evaluation.baselines.adapters import asks_for, fitted, telling
from bci_mtml.evaluation.methods import MethodSource, check_known, code_of, named_methods
from bci_mtml.evaluation.user_code import seeded
from bci_mtml.metric import AnchorMetric, FrobeniusMetric, MultitaskLMNN, MultitaskMetric, MultitaskMetricClassifier
from bci_mtml.metric.base import Factors, MetricLearner
from bci_mtml.metric.embedding import centred_tasks, separate_fits
from bci_mtml.metric.objective.triplets import has_triplets
from bci_mtml.report.results import Row, Variant, check_request, common_settings, score
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

_DEFAULT_RANK = 10
_DEFAULT_VECTOR_METHODS = ("mtml", "stml", "nca", "euclidean", "euclidean-pooled")
_REVISION = 2  # Raise it when our learners' results change, so that a resumed run never mixes the two.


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


class TaskSamples(NamedTuple):
    X: Array
    y: Array
    tasks: Array


class VectorStudy:
    """Every method on `splits` random splits at each training ratio; one result row a task.

    `ranks` applies to the fixed-rank methods, where None stands for 10 or the dimension, if that is less.
    A user's estimator is fitted for each task, unless it asks for `tasks` through metadata routing.
    """

    def __init__(
        self,
        data: VectorTasks,
        methods: Any = None,
        train_ratios: Sequence[float] = (0.1,),
        ranks: Sequence[int | None] = (None,),
        splits: int = 20,
        seed: int = 0,
    ) -> None:
        check_request(train_ratios, ranks, splits, seed)
        self.data = data
        self.seed = seed
        self._classes = np.unique(data.y.astype(str))
        self._methods = named_methods(_DEFAULT_VECTOR_METHODS if methods is None else methods, seed)
        check_known(self._methods, VECTOR_METHODS)
        ratios = list(dict.fromkeys(map(float, train_ratios)))
        self._units = {f"ratio-{ratio}_split-{split}": (ratio, split) for ratio in ratios for split in range(splits)}
        dimension = min(self._checked_dimension(*unit) for unit in self._units.values())
        fixed = list(dict.fromkeys(int(rank or min(_DEFAULT_RANK, dimension)) for rank in ranks))
        if max(fixed) > dimension:
            raise InputError(f"Rank {max(fixed)} is above the data's {dimension} dimensions. Lower it.")
        self.units = list(self._units)
        self.variants = {
            name if rank is None else f"{name}_rank-{rank}": Variant(name, rank, code_of(source), _revision(source))
            for name, source in self._methods.items()
            for rank in (fixed if isinstance(source, str) and VECTOR_METHODS[source].ranked else [None])
        }
        self.cells = [(unit, variant) for unit in self.units for variant in self.variants]
        shared = len(np.unique(data.row)) < len(data.row)
        self.settings: dict[str, Any] = {
            **common_settings(
                data.source, _fingerprint(data), self._classes, "random-split", self._methods, splits, seed
            ),
            "notes": ["Tasks share rows; a row is training or test for all of them."] if shared else [],
            "train_ratios": ratios,
            "ranks": list(dict.fromkeys(variant.rank for variant in self.variants.values() if variant.rank)),
            "n_components": data.n_components,
            "standardise": data.standardise,
        }

    def group(self, unit: str) -> str:
        return unit

    def tested_sessions(self, unit: str, subject: str) -> None:
        return None

    def run(self, unit: str, variant: str) -> list[Row]:
        """One row a task. `fit_seconds` is its share of the fit for all tasks, without the PCA."""
        (ratio, split) = self._units[unit]
        asked = self.variants[variant]
        data = self.data
        train, test = prepared_split(data, ratio, self.seed, split)
        tested = np.flatnonzero(~training_mask(data, ratio, self.seed, split))
        source = self._methods[asked.method]
        with seeded(self.seed):
            if isinstance(source, str):
                found, seconds = self._predict_ours(VECTOR_METHODS[source].build(asked.rank), train, test)
            else:
                found, seconds = self._predict_users(source.build(self.seed), train, test)
        rows = []
        for task in np.unique(test.tasks):
            mask = test.tasks == task
            row = asked.row(
                protocol="random-split", train_ratio=ratio, split=split, data=data.source, subject=str(task)
            )
            probabilities = found.probabilities[mask] if isinstance(source, str) or source.gives_scores else None
            labels = data.y[data.task == task]
            y = test.y[mask].astype(str)
            row |= score(self._classes, labels, y, found.chosen[mask], probabilities)
            row["predictions"]["trial"] = tested[mask]
            # Tasks need not share their classes, so the report adds up no confusion matrices.
            row |= {"n_train": int((train.tasks == task).sum()), "confusion": None}
            rows.append(row | {"fit_seconds": seconds / len(np.unique(test.tasks))})
        return rows

    def _predict_ours(self, model: Any, train: TaskSamples, test: TaskSamples) -> tuple[Predictions, float]:
        start = time.perf_counter()
        model.fit(train.X, train.y, train.tasks)
        seconds = time.perf_counter() - start
        columns = np.searchsorted(self._classes, model.classes_.astype(str))
        shares = model.predict_proba(test.X, test.tasks)
        return Predictions(columns[shares.argmax(axis=1)], shares @ np.eye(len(self._classes))[columns]), seconds

    def _predict_users(self, estimator: Any, train: TaskSamples, test: TaskSamples) -> tuple[Predictions, float]:
        found = Predictions(np.empty(len(test.X), int), np.empty((len(test.X), len(self._classes))))
        is_pooled = asks_for(estimator, "tasks")
        model = None
        seconds = 0.0
        for task in np.unique(test.tasks):
            rows = (train.tasks == task) | is_pooled
            asked = test.tasks == task
            if model is None or not is_pooled:
                start = time.perf_counter()
                model = fitted(estimator, train.X[rows], train.y[rows], tasks=train.tasks[rows])
                seconds += time.perf_counter() - start
            target = telling(model, tasks=task)
            found.chosen[asked], found.probabilities[asked], _ = target.classify(test.X[asked], self._classes)
        return found, seconds

    def _checked_dimension(self, ratio: float, split: int) -> int:
        """The dimension after PCA, of a split on which every task can be fitted and scored."""
        data = self.data
        train = training_mask(self.data, ratio, self.seed, split)
        for task in np.unique(data.task):
            in_task = data.task == task
            if not has_triplets(data.y[in_task & train]):
                remedy = "Raise the ratio." if has_triplets(data.y[in_task]) else "Leave the task out."
                raise InputError(
                    f"At training ratio {ratio}, task {task} trains on {(in_task & train).sum()} of its "
                    f"{in_task.sum()} rows, and needs two of one class and one of another. {remedy}"
                )
            if train[in_task].all():
                raise InputError(f"At training ratio {ratio}, task {task} has no test row. Lower the ratio.")
        return _dimension(data, len(np.unique(data.row[train])))


def training_mask(data: VectorTasks, ratio: float, seed: int, split: int) -> Array:
    """Evenly spaced picks from the rows in shuffled order within task and class, so each gets its share.

    A row that tasks share is drawn once, and counts towards the first of them.
    """
    _, first, row_of = np.unique(data.row, return_index=True, return_inverse=True)
    rng = np.random.default_rng([seed, split])
    order = np.lexsort((rng.random(len(first)), data.y[first], data.task[first]))
    picked = np.empty(len(first), bool)
    picked[order] = np.diff(np.floor(rng.random() + ratio * np.arange(len(first) + 1))) > 0
    return picked[row_of]


@lru_cache(maxsize=1)
def prepared_split(data: VectorTasks, ratio: float, seed: int, split: int) -> tuple[TaskSamples, TaskSamples]:
    """The training and test parts, after the scaling and PCA that the distinct training rows give."""
    train = training_mask(data, ratio, seed, split)
    distinct = np.flatnonzero(train)[np.unique(data.row[train], return_index=True)[1]]
    X = data.X
    if data.standardise:
        X = StandardScaler().fit(X[distinct]).transform(X)
    if data.n_components:
        X = PCA(_dimension(data, len(distinct)), svd_solver="full").fit(X[distinct]).transform(X)
    return TaskSamples(X[train], data.y[train], data.task[train]), TaskSamples(
        X[~train], data.y[~train], data.task[~train]
    )


def _dimension(data: VectorTasks, n_rows: int) -> int:
    return min(data.n_components, n_rows, data.X.shape[1]) if data.n_components else data.X.shape[1]


def _revision(source: MethodSource) -> int:
    return _REVISION if isinstance(source, str) else source.revision


def _fingerprint(data: VectorTasks) -> str:
    digest = hashlib.sha256()
    for array in (data.X, data.y.astype(str), data.task.astype(str), data.row):
        digest.update(str(array.shape).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
