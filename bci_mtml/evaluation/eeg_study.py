"""An evaluation of EEG methods under one protocol, as a grid of work for the runner."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from bci_mtml.classifier import Predictions
from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.inputs import as_trials, check_orientation
from bci_mtml.data.trials import UNLABELLED, Trials, in_order
from bci_mtml.decoder.estimator import MultitaskDecoder
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.evaluation import protocols
from bci_mtml.evaluation.protocols import SIZE_COLUMN, Split
from bci_mtml.evaluation.split_runner import SplitRunner
from bci_mtml.evaluation.study import SETTING_COLUMNS, Row
from bci_mtml.methods import DEFAULT_METHODS, METHODS
from bci_mtml.preprocessing.covariances import covariances_of

logger = logging.getLogger(__name__)

DEFAULT_SIZES: dict[str, Sequence[float]] = {"random-split": [0.1], "by-run": [1], "new-subject": [0, 24, 48]}


class EEGStudy:
    """`sizes` are training ratios, numbers of training runs or calibration trials, as the protocol has it."""

    def __init__(
        self,
        trials: Trials,
        methods: Sequence[str] | None = None,
        protocol: str = "random-split",
        sizes: Sequence[float] | None = None,
        ranks: Sequence[int | None] = (None,),
        splits: int = 20,
        seed: int = 0,
        unlabelled: int = 48,
    ) -> None:
        if protocol not in SIZE_COLUMN:
            raise InputError(f"Unknown protocol {protocol}. Choose from {', '.join(SIZE_COLUMN)}.")
        self._trials, self._protocol, self._seed = _checked(trials), protocol, seed
        self._classes = np.unique(self._trials.y)
        methods = list(dict.fromkeys(methods or DEFAULT_METHODS))
        sizes = sorted(set(sizes or DEFAULT_SIZES.get(protocol, [])))
        self._variants = _variants(methods, ranks, self._trials)
        made = self._make_splits(sizes, splits, unlabelled)
        self._splits = {f"{split.size}/{split.target_subject or split.number}": split for split in made}
        self._runner: SplitRunner | None = None
        self.settings: dict[str, Any] = {
            "data": trials.source,
            "fingerprint": _fingerprint(self._trials),
            "simulated": trials.simulated,
            "preparation": trials.preparation and asdict(trials.preparation),
            "subjects": in_order(self._trials.subject),
            "sessions": in_order(self._trials.session),
            "classes": self._classes.tolist(),
            "protocol": protocol,
            "methods": methods,
            **({column: sizes} if (column := SIZE_COLUMN[protocol]) else {}),
            **({"unlabelled": unlabelled} if protocol == "new-subject" else {}),
            "rank": list(ranks),
            "splits": 1 + max(split.number for split in made),
            "seed": seed,
            "notes": self._notes(methods, sizes),
        }

    @property
    def units(self) -> list[str]:
        return list(self._splits)

    @property
    def variants(self) -> list[str]:
        return list(self._variants)

    def run(self, unit: str, variant: str) -> list[Row]:
        split, (method, rank), runner = self._splits[unit], self._variants[variant], self._runner
        if runner is None or runner.split is not split:
            adapt = self._protocol.endswith("transductive")
            runner = self._runner = SplitRunner(self._trials, self._classes, split, adapt)
        result = runner.run(METHODS[method].build(rank, self._seed))
        common = dict.fromkeys(SETTING_COLUMNS) | {"method": method, "protocol": self._protocol, "rank": rank}
        if column := SIZE_COLUMN[self._protocol]:
            common[column] = split.size
        return [
            common
            | {
                "subject": name,
                "split": split.number,
                "n_train": len(split.train[name]),
                "data": self._trials.source,
            }
            | {"fit_seconds": result.fit_seconds / len(result.predictions)}
            | self._scores(split.test[name], predictions)
            for name, predictions in result.predictions.items()
        ]

    def patterns(self) -> Patterns | None:
        """What `mtml` learns from the training trials of one of the largest splits, if it is being run."""
        if "mtml" not in self._variants:
            return None
        split = max(self._splits.values(), key=lambda split: split.size or 0)
        return MultitaskDecoder().fit(self._trials.select(np.concatenate(list(split.train.values())))).patterns()

    def _scores(self, rows: Array, predictions: Predictions) -> Row:
        if not np.isfinite(predictions.probabilities).all():
            raise FloatingPointError("the method gave probabilities that are not finite")
        confusion = np.zeros((len(self._classes),) * 2, int)
        np.add.at(confusion, (np.searchsorted(self._classes, self._trials.y[rows]), predictions.chosen), 1)
        accuracy = float(np.trace(confusion) / len(rows))
        by_luck = float(confusion.sum(axis=0) @ confusion.sum(axis=1) / len(rows) ** 2)
        kappa = (accuracy - by_luck) / (1 - by_luck) if by_luck < 1 else 0.0
        return {"n_test": len(rows), "accuracy": accuracy, "kappa": kappa, "confusion": confusion.tolist()}

    def _make_splits(self, sizes: list[float], count: int, unlabelled: int) -> list[Split]:
        trials = self._trials
        if self._protocol == "random-split":
            return [split for ratio in sizes for split in protocols.random_splits(trials, ratio, count, self._seed)]
        if self._protocol == "by-run":
            return [split for size in sizes for split in protocols.run_splits(trials, int(size))]
        if self._protocol == "new-subject":
            return list(protocols.new_subject_splits(trials, list(map(int, sizes)), unlabelled))
        return [protocols.session_split(trials)]

    def _notes(self, methods: list[str], sizes: list[float]) -> list[str]:
        notes = []
        if self._protocol == "random-split" and protocols.classes_follow_runs(self._trials):
            notes.append(
                "Classes are confounded with runs, so a random split also scores the recognition of the run. "
                "Use `protocol='by-run'`."
            )
        for size in sizes if self._protocol == "by-run" else ():
            tested = [rows for split in self._splits.values() if split.size == size for rows in split.test.values()]
            if untested := ", ".join(np.setdiff1d(self._classes, self._trials.y[np.concatenate(tested)])):
                notes.append(f"With {size} training run(s), no run of {untested} is left over: it trains, untested.")
        if self._protocol == "cross-session":
            notes.append("Nothing adapts to the new session. `protocol='cross-session-transductive'` adapts causally.")
        if self._protocol == "cross-session-transductive":
            notes.append("Every method's centre follows the test trials causally: earlier ones only, and no labels.")
        absent = [name for name in methods if METHODS[name].build(None, 0).needs_labels]
        if self._protocol == "new-subject" and absent and 0 in sizes:
            notes.append(f"No result without labelled trials of two classes, as at calibration 0: {', '.join(absent)}.")
        return notes


def _checked(trials: Trials) -> Trials:
    """The labelled trials, refused now if they would fail later."""
    labelled = trials.y != UNLABELLED
    if not labelled.any():
        raise InputError(f"{trials.source} has no class labels, and an evaluation needs them. Give y, or `events=`.")
    trials = as_trials(trials)
    check_orientation(trials)
    covariances_of(trials)
    if not labelled.all():
        logger.warning("Dropped %d of %d trials that have no label.", (~labelled).sum(), len(trials))
        trials = trials.select(labelled)
    for name, rows in protocols.rows_by_subject(trials).items():
        if len(set(trials.y[rows])) < 2:
            raise InputError(
                f"Subject {name} has only the class {trials.y[rows[0]]}. Leave it out (`subjects=`), or add a class."
            )
    return trials


def _variants(methods: list[str], ranks: Sequence[int | None], trials: Trials) -> dict[str, tuple[str, int | None]]:
    if unknown := [name for name in methods if name not in METHODS]:
        raise InputError(f"Unknown method {', '.join(unknown)}. Choose from {', '.join(METHODS)}.")
    if trials.kind == "covariances" and (unfit := [name for name in methods if METHODS[name].needs_epochs]):
        raise InputError(f"{trials.source} holds covariances, and {unfit[0]} needs epochs. Leave it out of `methods=`.")
    if any(rank is not None and not 0 < rank <= trials.X.shape[1] for rank in ranks):
        raise InputError(f"`rank=` must lie between 1 and the number of channels, {trials.X.shape[1]}.")
    ranked = [name for name in methods if METHODS[name].takes_rank]
    if any(ranks) and not ranked:
        logger.warning("None of these methods takes a rank, so `rank=` is ignored.")
    pairs = [(name, rank) for name in methods for rank in (ranks if name in ranked else [None])]
    return {name if rank is None else f"{name}/{rank}": (name, rank) for name, rank in pairs}


def _fingerprint(trials: Trials) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(trials.X).data)
    for column in (trials.y, trials.subject, trials.session, trials.run):
        digest.update("\0".join(column).encode())
    return digest.hexdigest()
