"""Random splits of vector tasks, as a study for the runner."""

import hashlib
import time
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import cohen_kappa_score
from sklearn.preprocessing import StandardScaler

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.datasets.vectors import VectorTasks
from bci_mtml.evaluation.study import COLUMNS, Row
from bci_mtml.evaluation.vector_methods import DEFAULT_RANK, DEFAULT_VECTOR_METHODS, VECTOR_METHODS
from bci_mtml.metric.triplets import has_triplets

MAX_SPLITS = 1000


class Part(NamedTuple):
    X: Array
    y: Array
    tasks: Array


class VectorStudy:
    """Every method on `splits` random splits at each training ratio; one result row a task.

    `ranks` applies to the fixed-rank methods, where None stands for 10 or the dimension, if that is less.
    """

    def __init__(
        self,
        data: VectorTasks,
        methods: Sequence[str] | None = None,
        train_ratios: Sequence[float] = (0.1,),
        ranks: Sequence[int | None] = (None,),
        splits: int = 20,
        seed: int = 0,
    ) -> None:
        self.data, self.splits, self.seed = data, splits, seed
        self.methods = list(dict.fromkeys(DEFAULT_VECTOR_METHODS if methods is None else methods))
        self.train_ratios = list(dict.fromkeys(map(float, train_ratios)))
        self._check_request(ranks)
        self._units = {
            f"ratio-{ratio}_split-{split}": (ratio, split) for ratio in self.train_ratios for split in range(splits)
        }
        dimension = min(self._checked_dimension(*unit) for unit in self._units.values())
        self.ranks = list(dict.fromkeys(int(rank or min(DEFAULT_RANK, dimension)) for rank in ranks))
        if max(self.ranks) > dimension:
            raise InputError(f"Rank {max(self.ranks)} is above the data's {dimension} dimensions. Lower it.")
        self._variants = {
            method if rank is None else f"{method}_rank-{rank}": (method, rank)
            for method in self.methods
            for rank in (self.ranks if VECTOR_METHODS[method].ranked else [None])
        }

    @property
    def settings(self) -> dict[str, Any]:
        data, digest = self.data, hashlib.sha256()
        for array in (data.X, data.y.astype(str), data.task.astype(str), data.row):
            digest.update(str(array.shape).encode())
            digest.update(array.tobytes())
        shared = len(np.unique(data.row)) < len(data.row)
        return {
            "data": data.source,
            "fingerprint": digest.hexdigest(),
            "simulated": False,
            "protocol": "random-split",
            "methods": self.methods,
            "classes": np.unique(data.y.astype(str)).tolist(),
            "seed": int(self.seed),
            "splits": int(self.splits),
            "notes": ["Tasks share rows; a row is training or test for all of them."] if shared else [],
            "train_ratios": self.train_ratios,
            "ranks": list(dict.fromkeys(rank for _, rank in self._variants.values() if rank)),
            "n_components": data.n_components,
            "standardise": data.standardise,
        }

    @property
    def units(self) -> list[str]:
        return list(self._units)

    @property
    def variants(self) -> list[str]:
        return list(self._variants)

    def run(self, unit: str, variant: str) -> list[Row]:
        """One row a task. `fit_seconds` is its share of the one fit, without the PCA."""
        (ratio, split), (method, rank) = self._units[unit], self._variants[variant]
        train, test = prepared_split(self.data, ratio, self.seed, split)
        model = VECTOR_METHODS[method].build(rank)
        start = time.perf_counter()
        model.fit(train.X, train.y, train.tasks)
        seconds = time.perf_counter() - start
        predicted = model.predict(test.X, test.tasks)
        common = dict.fromkeys([*COLUMNS, "confusion"]) | {
            "method": method,
            "protocol": "random-split",
            "train_ratio": ratio,
            "rank": rank,
            "split": split,
            "fit_seconds": seconds / len(np.unique(test.tasks)),
            "data": self.data.source,
        }
        return [
            common
            | {"subject": str(task), "n_train": int((train.tasks == task).sum())}
            | _scores(test.y[test.tasks == task], predicted[test.tasks == task])
            for task in np.unique(test.tasks)
        ]

    def _check_request(self, ranks: Sequence[int | None]) -> None:
        if (unknown := [name for name in self.methods if name not in VECTOR_METHODS]) or not self.methods:
            problem = f"Unknown method {', '.join(unknown)}" if unknown else "No method is given"
            raise InputError(f"{problem}. For vector data, choose from {', '.join(VECTOR_METHODS)}.")
        if not self.train_ratios or not all(0 < ratio < 1 for ratio in self.train_ratios):
            raise InputError(f"Training ratios must lie between 0 and 1, such as 0.1; got {self.train_ratios}.")
        if not len(ranks) or not all(rank is None or _is_whole(rank, 1) for rank in ranks):
            raise InputError(f"Ranks must be whole numbers from 1 up; got {list(ranks)}.")
        if not _is_whole(self.splits, 1) or self.splits > MAX_SPLITS:
            raise InputError(f"Ask for 1 to {MAX_SPLITS} splits, not {self.splits}.")
        if not _is_whole(self.seed, 0):
            raise InputError(f"The seed must be a whole number from 0 up, not {self.seed}.")

    def _checked_dimension(self, ratio: float, split: int) -> int:
        """The dimension after PCA, of a split on which every task can be fitted and scored."""
        data, train = self.data, training_mask(self.data, ratio, self.seed, split)
        for task in np.unique(data.task):
            own = data.task == task
            if not has_triplets(data.y[own & train]):
                remedy = "Raise the ratio." if has_triplets(data.y[own]) else "Leave the task out."
                raise InputError(
                    f"At training ratio {ratio}, task {task} trains on {(own & train).sum()} of its "
                    f"{own.sum()} rows, and needs two of one class and one of another. {remedy}"
                )
            if train[own].all():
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
def prepared_split(data: VectorTasks, ratio: float, seed: int, split: int) -> tuple[Part, Part]:
    """The training and test parts, after the scaling and PCA that the distinct training rows give."""
    train = training_mask(data, ratio, seed, split)
    distinct = np.flatnonzero(train)[np.unique(data.row[train], return_index=True)[1]]
    X = data.X
    if data.standardise:
        X = StandardScaler().fit(X[distinct]).transform(X)
    if data.n_components:
        X = PCA(_dimension(data, len(distinct)), svd_solver="full").fit(X[distinct]).transform(X)
    return Part(X[train], data.y[train], data.task[train]), Part(X[~train], data.y[~train], data.task[~train])


def _dimension(data: VectorTasks, n_rows: int) -> int:
    return min(data.n_components, n_rows, data.X.shape[1]) if data.n_components else data.X.shape[1]


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _scores(y: Array, predicted: Array) -> Row:
    # Kappa is 0/0 when truth and prediction are one and the same class.
    kappa = float(cohen_kappa_score(y, predicted)) if len(np.union1d(y, predicted)) > 1 else None
    return {"n_test": len(y), "accuracy": float(np.mean(y == predicted)), "kappa": kappa}
