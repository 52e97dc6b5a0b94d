"""An evaluation of EEG methods under one protocol, as a grid of work for the runner."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bci_mtml.datasets.trials import Trials, in_order
from bci_mtml.decoder.channel_check import ChannelMap, SignalWarning, summary
from bci_mtml.decoder.classifier import Predictions, TrialClassifier
from bci_mtml.decoder.covariances import covariances_of, features_for
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.decoder.screening import screened
from bci_mtml.evaluation import baselines, data_sets, protocols
from bci_mtml.evaluation.baselines import adapters
from bci_mtml.evaluation.cohorts import Cohorts, MatchedCohort, on_channels
from bci_mtml.evaluation.methods import build, named_methods, traits
from bci_mtml.evaluation.protocols import ALIGNED, ONLINE, Split
from bci_mtml.evaluation.registry import BASELINES, DEFAULT_METHODS, METHODS
from bci_mtml.evaluation.split_runner import SplitRunner
from bci_mtml.report import results
from bci_mtml.report.methods_text import CohortUsed, Used
from bci_mtml.report.results import Row, Variant
from bci_mtml.utils.errors import InputError, ignoring

logger = logging.getLogger(__name__)

_NOTABLE_SHARE = 0.05  # of a subject's trials; every real recording has the odd artefact
_MOST_SUBJECTS = 5
# The other default methods learn a metric from triplets, which is slow on so many trials, or rotate by own labels.
_ACROSS_PEOPLE = ("mtml", "csp", "mdm", "ts-lr", "ts-lr-pooled", "ts-lr-transfer", "ts-lr-bands", "mdwm")


class EEGStudy:
    """`sizes` are training ratios, numbers of training runs or calibration trials, as the protocol has it.

    A method borrows from the cohort that it names, or else from `cohort`, or else from the other subjects. `cohorts`
    reads those, and may be shared by the studies of one data set, each of which keeps to its `condition`.
    With `all_sessions`, the later sessions are tested too, and each session has rows of its own.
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
        unlabelled: int | None = None,
        cohort: Any = None,
        *,
        cohorts: Cohorts | None = None,
        condition: data_sets.Condition | None = None,
        all_sessions: bool = False,
    ) -> None:
        scheme = protocols.named(protocol)
        self._protocol, self._scheme, self._seed = protocol, scheme, seed
        self._condition, self._all_sessions = condition and condition.value, all_sessions
        self._positions, recorded = data_sets.scored(trials, condition)
        self._classes = np.unique(recorded.y)
        sizes = sorted(set(sizes or protocols.usual_sizes(protocol, recorded)))
        unlabelled = protocols.usual_unlabelled(recorded, sizes) if unlabelled is None else unlabelled
        results.check_request(sizes if scheme.size_column == "train_ratio" else [], ranks, splits, seed)
        results.check_whole("unlabelled", [unlabelled], 0)
        if scheme.size_column in ("train_runs", "calibration"):
            results.check_whole(scheme.size_column, sizes, 0)
        cohorts = cohorts or Cohorts(trials)
        if methods is None:
            methods = _default_methods(protocol, recorded if cohort is None else cohorts.get(cohort).data)
        self._methods = named_methods(methods, seed, METHODS)
        made = protocols.splits_of(protocol, recorded, sizes, splits, seed, unlabelled, all_sessions)

        given = None if cohort is None else cohorts.get(cohort)
        own = {name: cohorts.get(its) for name, one in self._methods.items() if (its := traits(one).cohort)}
        offered = {name: own.get(name, given) for name in self._methods}
        # Each cohort with the methods that borrow from it.
        self._cohorts: dict[MatchedCohort, list[str]] = {one: [] for one in (given, *own.values()) if one}
        self.trials = on_channels(recorded, given.data.ch_names) if given else recorded
        self._with_others = scheme.holds_out or given is not None  # a user's estimator gets their trials unasked
        built = {name: build(one, None, seed, self.trials, self._with_others) for name, one in self._methods.items()}
        self._runners = self._runners_for(built, offered)
        self.variants = self._variants(ranks, is_shrunk=bool(given and given.members.kind != given.data.kind))
        self._splits, self.cells = self._grid(made)
        self.units = list(self._splits)

        n_splits = 1 + max(split.number for split in made)
        is_shuffled = protocol in ("new-subject", ONLINE) and not recorded.in_recording_order
        self.settings = results.common_settings(
            trials.source, data_sets.fingerprint(recorded), self._classes, protocol, self._methods, n_splits, seed
        )
        self.settings |= {
            "simulated": trials.simulated or any(one.members.simulated for one in self._cohorts),
            "preparation": trials.preparation and asdict(trials.preparation),
            "subjects": list(dict.fromkeys(name for split in made for name in split.test)),
            "sessions": in_order(recorded.session),
            **({scheme.size_column: sizes} if scheme.size_column else {}),
            **({"unlabelled": unlabelled} if protocol == "new-subject" else {}),
            **({"order": "shuffled"} if is_shuffled else {}),
            **({"cohort": given.identity} if given else {}),
            **({"cohorts": {name: one.identity for name, one in own.items()}} if own else {}),
            **({"by": condition.column, "condition": condition.value} if condition else {}),
            **({"test_sessions": "all"} if all_sessions else {}),
            "rank": list(ranks),
            "notes": [
                *self._notes_on_cohorts(recorded, given, own),
                *protocols.notes_on(protocol, recorded, made),
                *_notes_on_methods(protocol, built, sizes),
                *_about("The data holds covariances, so the step Covariances is skipped in", self._skipping()),
            ],
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cohorts": {}}

    def group(self, unit: str) -> str:
        return self._splits[unit].target_subject or unit

    def tested_sessions(self, unit: str, subject: str) -> str:
        return results.session_names(self.trials.session[self._splits[unit].test[subject]])

    def run(self, unit: str, variant: str) -> list[Row]:
        split, asked = self._splits[unit], self.variants[variant]
        method, runner = self._build(asked.method, asked.rank), self._runners[asked.method]
        about, is_online = traits(self._methods[asked.method]), self._protocol == ONLINE
        borrows = split.is_unseen or _borrows(method)
        method = adapters.for_unseen_subject(method) if is_online else method
        found, seconds = runner.run(split, method, variant, is_online and about.learns)
        common = asked.row(protocol=self._protocol, split=split.number, data=self.trials.source)
        common["condition"] = self._condition
        common |= {self._scheme.size_column: split.size} if self._scheme.size_column else {}
        rows = []
        for name, predictions in found.items():
            others = runner.others(split, name) if borrows else ()
            given: Row = {"n_others_labelled": len(others), "n_others": len(set(others))}
            given["fit_seconds"] = seconds / len(found)
            rows += [common | given | row for row in self._scores(split, name, predictions, about.gives_scores)]
        return rows

    def patterns(self) -> Patterns | None:
        """What `mtml` finds in all the trials. No score depends on this fit."""
        try:
            with ignoring(category=SignalWarning):
                return MultitaskDecoder().fit(self.trials).patterns()
        except InputError as error:
            logger.warning("The report has no scalp maps of %s: %s", self.trials.source, error)
            return None

    def used(self) -> Used:
        features = {}
        for name, runner in self._runners.items():
            method, seen = self._build(name), runner.trials
            # Without a stated rate, the features depend on the fit.
            if isinstance(method, MultitaskDecoder) and (seen.sfreq or seen.kind == "covariances"):
                with suppress(InputError):  # the method has failed, and the report says so
                    features[name] = features_for(method.features, method.bands, seen), seen.X.shape[1]
        cohorts = [
            CohortUsed(one.members, bool(one.public), [name for name in one.left_out if one.left_out[name]], methods)
            for one, methods in self._cohorts.items()
            if methods
        ]
        return Used(features, cohorts)

    def signal_troubles(self) -> list[str]:
        """Where the signal is often bad, a message for the data, and one for each cohort that is the user's to mend."""
        data = replace(self.trials, source=results.part_name(self.settings))
        cohorts = [one.members for one in self._cohorts if not one.public]
        return list(filter(None, map(_signal_troubles, [data, *cohorts])))

    def _build(self, name: str, rank: int | None = None) -> TrialClassifier:
        return build(self._methods[name], rank, self._seed, self._runners[name].trials, self._with_others)

    def _runners_for(
        self, built: Mapping[str, TrialClassifier], offered: Mapping[str, MatchedCohort | None]
    ) -> dict[str, SplitRunner]:
        """A runner with a cohort takes its fit to one subject at a time. One without fits all subjects together."""
        scheme, subjects = self._scheme, in_order(self.trials.subject)
        other_subjects = MatchedCohort(self.trials, self.trials, left_out={name: [name] for name in subjects})
        is_alone = scheme.holds_out and len(subjects) == 1
        chosen = {}
        for name, method in built.items():
            cohort = offered[name]
            if scheme.holds_out and self._protocol != "new-subject":
                cohort = cohort or other_subjects
            elif not _borrows(method):
                # It has no use for a cohort. But it calibrates only once it has been fitted on someone.
                cohort = next(iter(self._cohorts), None) if is_alone else None
            if cohort is None and is_alone:
                raise InputError(
                    "The new-subject protocol needs two or more subjects. For one, give `cohort='public'`, or use "
                    "`protocol='by-run'`."
                )
            if cohort and (its := offered[name]):
                self._cohorts[its].append(name)
            chosen[name] = cohort.of_one_kind if cohort and adapters.takes_signal(method) else cohort
        shared = {}
        for one in dict.fromkeys(chosen.values()):
            cohort = one and one.for_trials_at(self._positions, aligned=self._protocol == ALIGNED)
            shared[one] = SplitRunner(cohort.data if cohort else self.trials, scheme.adapts, self._seed, cohort)
        return {name: shared[one] for name, one in chosen.items()}

    def _variants(self, ranks: Sequence[int | None], is_shrunk: bool) -> dict[str, Variant]:
        variants = {}
        for name, source in self._methods.items():
            about, trials = traits(source), self._runners[name].trials
            if trials.kind == "covariances" and about.needs_epochs:
                remedy = "Leave it out of `methods=`."
                raise InputError(f"{trials.source} holds covariances, and {name} needs epochs. {remedy}")
            if any(rank and rank > trials.X.shape[1] for rank in ranks):
                raise InputError(f"`rank=` must lie between 1 and the number of channels, {trials.X.shape[1]}.")
            if isinstance(source, str):  # An earlier revision gave the peers a cohort's covariances without shrinkage,
                code, revision = source, about.revision + (is_shrunk and source in BASELINES)
            else:  # and a user's estimator no one else's trials, or those without recentring.
                code, revision = source.code, about.revision + self._with_others
            for rank in ranks if about.takes_rank else [None]:
                variants[f"{name}/{rank}" if rank else name] = Variant(name, rank, code, revision)
        if any(ranks) and not any(variant.rank for variant in variants.values()):
            logger.warning("None of these methods takes a rank, so `rank=` is ignored.")
        return variants

    def _grid(self, made: list[Split]) -> tuple[dict[str, Split], list[results.Cell]]:
        """A method with a cohort has a unit for each subject, so that a worker needs but one fit of that cohort."""
        splits, cells = dict[str, Split](), list[results.Cell]()
        for split in made:
            unit = f"{split.size}/{split.target_subject or split.number}"
            apart = {unit: split} if split.target_subject else {f"{unit}/{name}": split.of(name) for name in split.test}
            for name, variant in self.variants.items():
                units = apart if self._runners[variant.method].cohort else {unit: split}
                splits |= units
                cells += [(key, name) for key in units]
        return splits, cells

    def _scores(self, split: Split, subject: str, found: Predictions, has_scores: bool) -> Iterator[Row]:
        """One row, or one for each session."""
        trials, tested = self.trials, split.test[subject]
        sessions, labels = trials.session[tested], trials.y[trials.subject == subject]
        n_train = int(split.size or 0) if self._protocol == ONLINE else len(split.train[subject])
        for part in [sessions == name for name in in_order(sessions)] if self._all_sessions else [slice(None)]:
            scored, chosen = tested[part], found.chosen[part]
            probabilities = found.probabilities[part] if has_scores else None
            row = results.score(self._classes, labels, trials.y[scored], chosen, probabilities)
            row["predictions"].update(trial=self._positions[scored], session=sessions[part], run=trials.run[scored])
            row |= {"subject": subject, "session": results.session_names(sessions[part]), "n_train": n_train}
            if self._protocol == ONLINE:
                hits = (self._classes[chosen] == trials.y[scored]).astype(int)
                row |= {"hits": hits} | results.before_and_after(hits, n_train)
            unlabelled = len(scored) - n_train * split.is_unseen if self._scheme.adapts else 0
            unlabelled += len(tested) if self._protocol == ALIGNED else len(split.unlabelled)
            yield row | {"n_own_labelled": n_train, "n_own_unlabelled": unlabelled}

    def _notes_on_cohorts(
        self, recorded: Trials, given: MatchedCohort | None, own: Mapping[str, MatchedCohort]
    ) -> Iterator[str]:
        for cohort in self._cohorts:
            whose = "" if cohort is given else ", ".join(name for name, one in own.items() if one is cohort)
            lacking = ", ".join(name for name in recorded.ch_names or () if name not in (cohort.data.ch_names or ()))
            if lacking and whose:
                yield f"The cohort of {whose} lacks {lacking}, which the other methods keep."
            elif lacking:
                yield f"The cohort lacks {lacking}, so every method does without."
            yield from (f"For {whose}: {note}" if whose and len(self._cohorts) > 1 else note for note in cohort.notes)
        epochs = {name: runner.trials.X for name, runner in self._runners.items() if runner.trials.kind == "epochs"}
        cropped = [name for name, X in epochs.items() if X.shape[2] < recorded.X.shape[2]]
        yield from _about("The trials are cut to the length of the cohort's for", cropped)

    def _skipping(self) -> Iterator[str]:
        for name, source in self._methods.items():
            steps = {} if isinstance(source, str) else adapters.parameters(source.build(0))
            if self._runners[name].trials.kind == "covariances" and any(
                map(adapters.is_covariance_step, steps.values())
            ):
                yield name


def _default_methods(protocol: str, trials: Trials) -> list[str]:
    has_bands = trials.kind == "epochs" and trials.sfreq
    names = [name for name in DEFAULT_METHODS if has_bands or not METHODS[name].needs_epochs]
    if protocol.startswith("cross-subject"):
        return [name for name in names if name in _ACROSS_PEOPLE]
    return [name for name in names if not (protocol == ONLINE and METHODS[name].build(None, 0).needs_labels)]


def _borrows(method: TrialClassifier) -> bool:
    """Whether a method uses other people's trials beside a person's labelled ones."""
    return not method.needs_labels or isinstance(method, baselines.WeightedTransfer)


def _notes_on_methods(protocol: str, methods: Mapping[str, TrialClassifier], sizes: Sequence[float]) -> list[str]:
    personal = [name for name, method in methods.items() if method.needs_labels]
    if protocol.startswith("cross-subject"):
        return _about("Fitted on the other people's trials as if they were one person's:", personal)
    if protocol == ONLINE:
        methods = {name: adapters.for_unseen_subject(method) for name, method in methods.items()}
    pooled = [name for name, method in methods.items() if isinstance(method, adapters.Aligned)]
    notes = _about("Fitted on the recentred cohort and the person's labelled trials, as one person's:", pooled)
    if protocol == "new-subject" and 0 in sizes:
        notes += _about("No result without labelled trials of two classes, as at calibration 0:", personal)
    if protocol == ONLINE:
        apart = " The accuracy is over all trials; the labelled ones and the later ones are also given apart."
        notes.insert(0, "Each trial is scored, and then learned from." + apart * any(sizes))
        absent = [name for name in personal if methods[name].needs_labels]
        notes += _about("No result for what cannot start without the person's labels:", absent)
        if len(absent) == len(methods):
            raise InputError(f"{notes[-1]} Choose other `methods=`, or `protocol='new-subject'`.")
    return notes


def _about(remark: str, methods: Iterable[str]) -> list[str]:
    names = ", ".join(methods)
    return [f"{remark} {names}."] if names else []


def _signal_troubles(trials: Trials) -> str | None:
    """One message on the subjects whose signal is often bad, the worst first. Each fit would tell it again."""
    channel_map = ChannelMap.of(trials.ch_names, trials.X.shape[1], trials.average_reference)
    troubled = []
    for name, person in trials.by_subject().items():
        findings = screened(covariances_of(replace(person, average_reference=False)), channel_map).findings
        if (share := sum(map(bool, findings)) / len(person)) >= _NOTABLE_SHARE:
            troubled.append((share, f"Subject {name}: {summary(findings)}."))
    if not troubled:
        return None
    lines = [line for _, line in sorted(troubled, key=lambda pair: -pair[0])]
    more = f" {len(lines) - _MOST_SUBJECTS} more subject(s) have less of it." * (len(lines) > _MOST_SUBJECTS)
    return (
        f"{trials.source} has bad signal. {' '.join(lines[:_MOST_SUBJECTS])}{more} Our decoder does without bad "
        "channels and trains on sound trials; other methods get them as they are. Every test trial is scored. "
        "`channels=` leaves a channel out for all."
    )
