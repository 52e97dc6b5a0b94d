"""Random splits of vector tasks, with the methods that can run on them, as a study for the runner."""

import hashlib
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler

from bci_mtml.datasets.vectors import VectorTasks
from bci_mtml.evaluation.baselines.adapters import asks_for, fitted, telling
from bci_mtml.evaluation.baselines.base import Form
from bci_mtml.evaluation.methods import named_methods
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
_DEFAULT_METHODS = ("mtml", "stml", "nca", "euclidean", "euclidean-pooled")
_REVISION = 3  # Raise it when our learners' results change, so that a resumed run never mixes the two.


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


class VectorMethod(NamedTuple):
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
        self.data, self.seed, self._classes = data, seed, np.unique(data.y.astype(str))
        self._methods = named_methods(_DEFAULT_METHODS if methods is None else methods, seed, VECTOR_METHODS)
        ratios = list(dict.fromkeys(map(float, train_ratios)))
        self._units = {f"ratio-{ratio}_split-{split}": (ratio, split) for ratio in ratios for split in range(splits)}
        dimension = min(self._checked_dimension(*unit) for unit in self._units.values())
        fixed = list(dict.fromkeys(int(rank or min(_DEFAULT_RANK, dimension)) for rank in ranks))
        if max(fixed) > dimension:
            raise InputError(f"Rank {max(fixed)} is above the data's {dimension} dimensions. Lower it.")
        self.units = list(self._units)
        self.variants = {}
        for name, source in self._methods.items():
            if not isinstance(source, str):
                self.variants[name] = Variant(name, None, source.code, source.revision)
            elif VECTOR_METHODS[source].ranked:
                self.variants |= {f"{name}_rank-{rank}": Variant(name, rank, source, _REVISION) for rank in fixed}
            else:
                self.variants[name] = Variant(name, None, source, _REVISION)
        self.cells = [(unit, variant) for unit in self.units for variant in self.variants]
        shared, fingerprint = len(np.unique(data.row)) < len(data.row), _fingerprint(data)
        self.settings: dict[str, Any] = {
            **common_settings(data.source, fingerprint, self._classes, "random-split", self._methods, splits, seed),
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
        (ratio, split), asked, data = self._units[unit], self.variants[variant], self.data
        train, test = prepared_split(data, ratio, self.seed, split)
        tested = np.flatnonzero(~training_mask(data, ratio, self.seed, split))
        source, model, seconds, rows = self._methods[asked.method], None, 0.0, []
        form: Form = "tangent" if isinstance(source, str) else "signal"  # ours need none of a stranger's care
        with seeded(self.seed):
            estimator = VECTOR_METHODS[source].build(asked.rank) if isinstance(source, str) else source.build(self.seed)
            is_pooled, has_scores = asks_for(estimator, "tasks"), isinstance(source, str) or source.gives_scores
            for task in np.unique(test.tasks):
                own, mask = train.tasks == task, test.tasks == task
                if model is None or not is_pooled:
                    used, start = own | is_pooled, time.perf_counter()
                    model = fitted(estimator, train.X[used], train.y[used], form, tasks=train.tasks[used])
                    seconds += time.perf_counter() - start
                chosen, shares, _ = telling(model, tasks=task).classify(test.X[mask], self._classes)
                y, labels = test.y[mask].astype(str), data.y[data.task == task]
                row = score(self._classes, labels, y, chosen, shares if has_scores else None)
                row["predictions"]["trial"] = tested[mask]
                # Tasks need not share their classes, so the report adds up no confusion matrices.
                rows.append(row | {"subject": str(task), "n_train": int(own.sum()), "confusion": None})
        where = {"protocol": "random-split", "train_ratio": ratio, "split": split, "data": data.source}
        return [asked.row(**where, **row, fit_seconds=seconds / len(rows)) for row in rows]

    def _checked_dimension(self, ratio: float, split: int) -> int:
        """The dimension after PCA, of a split on which every task can be fitted and scored."""
        data, train = self.data, training_mask(self.data, ratio, self.seed, split)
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
    training, test = (TaskSamples(X[rows], data.y[rows], data.task[rows]) for rows in (train, ~train))
    return training, test


def _dimension(data: VectorTasks, n_rows: int) -> int:
    return min(data.n_components, n_rows, data.X.shape[1]) if data.n_components else data.X.shape[1]


def _fingerprint(data: VectorTasks) -> str:
    digest = hashlib.sha256()
    for array in (data.X, data.y.astype(str), data.task.astype(str), data.row):
        digest.update(str(array.shape).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
