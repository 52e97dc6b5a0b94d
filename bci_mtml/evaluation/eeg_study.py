"""An evaluation of EEG methods under one protocol, as a grid of work for the runner."""

import hashlib
import logging
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from bci_mtml.baselines.adapters import for_a_stranger
from bci_mtml.classifier import Predictions, TrialClassifier
from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.inputs import as_trials, check_orientation
from bci_mtml.data.trials import UNLABELLED, Trials, in_order
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.estimators.multitask import MultitaskDecoder
from bci_mtml.evaluation import cohorts, eeg_methods, metrics, protocols
from bci_mtml.evaluation.method_names import Source, check_known, named_methods
from bci_mtml.evaluation.online_runner import OnlineRunner
from bci_mtml.evaluation.protocols import ONLINE, SIZE_COLUMN, Split
from bci_mtml.evaluation.signal_check import signal_troubles
from bci_mtml.evaluation.split_runner import SplitRunner
from bci_mtml.evaluation.study import Row, Variant, check_request, check_whole, common_settings
from bci_mtml.methods import DEFAULT_METHODS, METHODS
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.findings import SignalWarning

logger = logging.getLogger(__name__)

DEFAULT_SIZES: dict[str, Sequence[float]] = {
    "by-run": [1],
    "new-subject": [0, 24, 48],
    ONLINE: [0],
}


class EEGStudy:
    """`sizes` are training ratios, numbers of training runs or calibration trials, as the protocol has it.

    The online protocol takes its `cohort` from the other subjects, unless one is given.
    """

    def __init__(
        self,
        trials: Trials,
        methods: Any = None,
        protocol: str = "random-split",
        sizes: Sequence[float] | None = None,
        ranks: Sequence[int | None] = (None,),
        splits: int = 20,
        seed: int = 0,
        unlabelled: int = 48,
        cohort: Trials | None = None,
    ) -> None:
        column = protocols.size_column(protocol)
        if column == "train_ratio" and not sizes:
            sizes = [protocols.usual_ratio(_checked(trials))]
        sizes = sorted(set(sizes or DEFAULT_SIZES.get(protocol, [])))
        check_request(sizes if column == "train_ratio" else [], ranks, splits, seed)
        check_whole("unlabelled", [unlabelled], 0)
        if column in ("train_runs", "calibration"):
            check_whole(column, sizes, 0)
        self._trials, self._protocol, self._seed = _checked(trials), protocol, seed
        self._classes, self._positions = np.unique(self._trials.y), np.flatnonzero(trials.y != UNLABELLED)
        fingerprint, self._online, self._cohort_notes = _fingerprint(self._trials), None, list[str]()
        self._recorded = [self._trials]
        if protocol == ONLINE:
            self._online = self._online_runner(cohort)
        usual = [name for name in DEFAULT_METHODS if not (self._online and self._build(name).needs_labels)]
        self._methods = named_methods(usual if methods is None else methods, seed)
        self.variants = _variants(self._methods, ranks, self._trials)
        made = self._make_splits(sizes, splits, unlabelled)
        self._splits = {f"{split.size}/{split.target_subject or split.number}": split for split in made}
        self.units = list(self._splits)
        self._runner: SplitRunner | None = None
        splits = 1 + max(split.number for split in made)
        self.settings: dict[str, Any] = {
            **common_settings(trials.source, fingerprint, self._classes, protocol, self._methods, splits, seed),
            "simulated": trials.simulated or bool(cohort and cohort.simulated),
            "preparation": trials.preparation and asdict(trials.preparation),
            "subjects": in_order(self._trials.subject),
            "sessions": in_order(self._trials.session),
            **({column: sizes} if column else {}),
            **({"unlabelled": unlabelled} if protocol == "new-subject" else {}),
            **({"cohort": {"data": cohort.source, "fingerprint": _fingerprint(cohort)}} if cohort else {}),
            "rank": list(ranks),
            "notes": self._notes(sizes),
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runner": None}

    def group(self, unit: str) -> str:
        return self._splits[unit].target_subject or unit

    def run(self, unit: str, variant: str) -> list[Row]:
        split, own = self._splits[unit], self.variants[variant]
        source = self._methods[own.method]
        method = self._build(source, own.rank)
        if self._online:
            result = self._online.run(split, for_a_stranger(method), variant)
        else:
            result = self._runner_for(split).run(method, variant)
        common = own.row(protocol=self._protocol, split=split.number, data=self._trials.source)
        if column := SIZE_COLUMN[self._protocol]:
            common[column] = split.size
        return [
            common
            | {"subject": name, "n_train": len(split.train[name])}
            | {"fit_seconds": result.fit_seconds / len(result.predictions)}
            | self._scores(name, split.test[name], found, isinstance(source, str) or source.gives_scores)
            for name, found in result.predictions.items()
        ]

    def patterns(self) -> Patterns | None:
        """What `mtml` finds in all the trials. No score depends on this fit."""
        try:
            with warnings.catch_warnings(action="ignore", category=SignalWarning):
                return MultitaskDecoder().fit(self._trials).patterns()
        except InputError as error:
            logger.warning("The report has no scalp maps of %s: %s", self._trials.source, error)
            return None

    def signal_troubles(self) -> list[str]:
        """A message for the data and one for a given cohort, where the signal is often bad."""
        return list(filter(None, map(signal_troubles, self._recorded)))

    def _build(self, source: Source, rank: int | None = None) -> TrialClassifier:
        return eeg_methods.build(source, rank, self._seed, self._trials.kind)

    def _online_runner(self, cohort: Trials | None) -> OnlineRunner:
        if cohort is None:
            left_out = {name: [name] for name in in_order(self._trials.subject)}
            return OnlineRunner(self._trials, self._trials, left_out, self._classes, self._seed)
        self._trials, cohort, self._cohort_notes = cohorts.matched(self._trials, as_trials(cohort))
        self._recorded = [self._trials, cohort]
        left_out = cohorts.same_people(self._trials, cohort)
        if twice := ", ".join(name for name, own in left_out.items() if own):
            self._cohort_notes.append(f"The cohort holds the subject(s) {twice} too: each is left out of their own.")
        return OnlineRunner(self._trials, cohort, left_out, self._classes, self._seed)

    def _runner_for(self, split: Split) -> SplitRunner:
        runner = self._runner
        if runner and runner.split is split:
            return runner
        if runner and split.target_subject is not None and split.target_subject == runner.split.target_subject:
            runner.take(split)
            return runner
        adapt = self._protocol.endswith("transductive")
        self._runner = SplitRunner(self._trials, self._classes, split, adapt, self._seed)
        return self._runner

    def _scores(self, subject: str, rows: Array, found: Predictions, has_scores: bool) -> Row:
        trials, probabilities = self._trials, found.probabilities if has_scores else None
        labels = trials.y[trials.subject == subject]
        row = metrics.score(self._classes, labels, trials.y[rows], found.chosen, probabilities)
        row["predictions"] |= {"trial": self._positions[rows], "session": trials.session[rows], "run": trials.run[rows]}
        if self._online:
            row["hits"] = (self._classes[found.chosen] == trials.y[rows]).astype(int)
        return row

    def _make_splits(self, sizes: list[float], count: int, unlabelled: int) -> list[Split]:
        trials = self._trials
        if self._protocol == "random-split":
            return [split for ratio in sizes for split in protocols.random_splits(trials, ratio, count, self._seed)]
        if self._protocol == "by-run":
            return [split for size in sizes for split in protocols.run_splits(trials, int(size))]
        if self._protocol == "new-subject":
            return list(protocols.new_subject_splits(trials, list(map(int, sizes)), unlabelled))
        if self._protocol == ONLINE:
            return list(protocols.online_splits(trials, list(map(int, sizes))))
        return [protocols.session_split(trials)]

    def _notes(self, sizes: list[float]) -> list[str]:
        notes = list(self._cohort_notes)
        if self._protocol == "random-split" and protocols.classes_follow_runs(self._trials):
            notes.append(
                "Classes are confounded with runs, so a random split also scores the recognition of the run. "
                "Use `protocol='by-run'`."
            )
        for size in sizes if self._protocol == "by-run" else ():
            tested = [rows for split in self._splits.values() if split.size == size for rows in split.test.values()]
            if untested := ", ".join(np.setdiff1d(self._classes, self._trials.y[np.concatenate(tested)])):
                notes.append(
                    f"With {size} training run(s), no run of {untested} is left over: it trains, untested, and "
                    "balanced accuracy and AUC are undefined."
                )
        if self._protocol == "cross-session":
            notes.append("Nothing adapts to the new session. `protocol='cross-session-transductive'` adapts causally.")
        if self._protocol == "cross-session-transductive":
            notes.append("Every method's centre follows the test trials causally: earlier ones only, and no labels.")
        absent = [name for name, source in self._methods.items() if self._build(source).needs_labels]
        if self._protocol == "new-subject" and absent and 0 in sizes:
            notes.append(f"No result without labelled trials of two classes, as at calibration 0: {', '.join(absent)}.")
        if self._online:
            notes += self._online_notes(absent)
        users = {name: source for name, source in self._methods.items() if not isinstance(source, str)}
        skipping = [name for name, source in users.items() if eeg_methods.covariance_steps(source.build(0))]
        if skipping and self._trials.kind == "covariances":
            notes.append(f"The data holds covariances, so the step Covariances is skipped in {', '.join(skipping)}.")
        return notes

    def _online_notes(self, personal: list[str]) -> list[str]:
        """`personal` are the methods that are made for a person's own labelled trials."""
        notes = ["Each trial is scored, and then learned from. The accuracy is over all, the labelled ones too."]
        absent = [name for name in personal if for_a_stranger(self._build(self._methods[name])).needs_labels]
        if pooled := ", ".join(name for name in personal if name not in absent):
            notes.append(f"Fitted on the recentred cohort and the person's labelled trials, as one person's: {pooled}.")
        if absent:
            notes.append(f"No result for what cannot start without the person's labels: {', '.join(absent)}.")
        if len(absent) == len(self._methods):
            raise InputError(f"{notes[-1]} Choose other `methods=`, or `protocol='new-subject'`.")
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


def _variants(methods: dict[str, Source], ranks: Sequence[int | None], trials: Trials) -> dict[str, Variant]:
    check_known(methods, METHODS)
    unfit = [name for name, source in methods.items() if eeg_methods.needs_epochs(source)]
    if unfit and trials.kind == "covariances":
        raise InputError(f"{trials.source} holds covariances, and {unfit[0]} needs epochs. Leave it out of `methods=`.")
    if any(rank is not None and rank > trials.X.shape[1] for rank in ranks):
        raise InputError(f"`rank=` must lie between 1 and the number of channels, {trials.X.shape[1]}.")
    variants = []
    for name, source in methods.items():
        if isinstance(source, str):
            own = ranks if METHODS[source].takes_rank else [None]
            variants += [Variant(name, rank, source, METHODS[source].revision) for rank in own]
        else:
            variants.append(Variant(name, None, source.code, source.revision))
    if any(ranks) and not any(variant.rank for variant in variants):
        logger.warning("None of these methods takes a rank, so `rank=` is ignored.")
    return {own.method if own.rank is None else f"{own.method}/{own.rank}": own for own in variants}


def _fingerprint(trials: Trials) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(trials.X).data)
    for column in (trials.y, trials.subject, trials.session, trials.run):
        digest.update("\0".join(column).encode())
    return digest.hexdigest()
