"""An evaluation of EEG methods under one protocol, as a grid of work for the runner.

The same methods and protocol on several data sets, or on the conditions of one, as one study.
"""

import logging
from collections.abc import Sequence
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
from bci_mtml.evaluation import data_sets, protocols
from bci_mtml.evaluation import methods as eeg_methods
from bci_mtml.evaluation import split_runner as cohort_assignment
from bci_mtml.evaluation.baselines.adapters import for_unseen_subject
from bci_mtml.evaluation.cohorts import Cohorts, MatchedCohort
from bci_mtml.evaluation.data_sets import Condition
from bci_mtml.evaluation.methods import MethodSource, check_known, named_methods
from bci_mtml.evaluation.protocols import ALIGNED, ONLINE, PROTOCOLS, Request, Split
from bci_mtml.evaluation.registry import DEFAULT_METHODS, METHODS
from bci_mtml.evaluation.split_runner import CohortAssignment
from bci_mtml.report.methods_text import CohortUsed, Used
from bci_mtml.report.results import (
    Cell,
    Row,
    Study,
    before_and_after,
    check_request,
    check_whole,
    common_settings,
    part_name,
    score,
    session_names,
)
from bci_mtml.utils.errors import InputError, ignoring

logger = logging.getLogger(__name__)


_NOTABLE_SHARE = 0.05  # of a subject's trials; every real recording has the odd artefact
_MOST_SUBJECTS = 5
# The other default methods learn a metric from triplets, which is slow on so many trials, or rotate by own labels.
_ACROSS_PEOPLE = ("mtml", "csp", "mdm", "ts-lr", "ts-lr-pooled", "ts-lr-transfer", "ts-lr-bands", "mdwm")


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
        condition: Condition | None = None,
        all_sessions: bool = False,
    ) -> None:
        scheme = protocols.named(protocol)
        column = scheme.size_column
        self._protocol = protocol
        self._seed = seed
        self._all_sessions = all_sessions
        self._condition = condition
        self._positions = data_sets.scored_positions(trials, condition.rows if condition else None)
        self._trials = recorded = data_sets.checked(trials, self._positions)
        self._classes = np.unique(recorded.y)
        sizes = sorted(set(sizes or scheme.usual_sizes(recorded)))
        unlabelled = protocols.usual_unlabelled(recorded, sizes) if unlabelled is None else unlabelled
        check_request(sizes if column == "train_ratio" else [], ranks, splits, seed)
        check_whole("unlabelled", [unlabelled], 0)
        if column in ("train_runs", "calibration"):
            check_whole(column, sizes, 0)
        cohorts = cohorts or Cohorts(trials)
        if methods is None:
            methods = self._default_methods(recorded if cohort is None else cohorts.get(cohort).data)
        self._methods = named_methods(methods, seed)
        check_known(self._methods, METHODS)
        made = list(scheme.splits(recorded, Request(sizes, splits, seed, unlabelled, all_sessions)))

        assignment = CohortAssignment(recorded, self._positions, self._methods, cohort, cohorts, protocol, seed)
        self._trials = assignment.trials
        self._seen = assignment.seen
        self._runners = assignment.runners
        self._users_cohorts = [one.members for one in assignment.cohorts if not one.public]
        self._borrowers = [
            (one, [name for name in assignment.apart if self._cohort_of(name, cohort, cohorts) is one])
            for one in assignment.cohorts
        ]
        self._with_others = assignment.with_others
        self.variants = eeg_methods.variants_of(self._methods, ranks, self._seen)
        if (given := assignment.given) and given.members.kind != given.data.kind:
            self.variants = eeg_methods.revised_for_shrunk_cohort(self.variants)
        if self._with_others:
            self.variants = eeg_methods.revised_for_others(self.variants, self._methods)
        self._splits, self.cells = self._grid(made, assignment.apart)
        self.units = list(self._splits)

        fingerprint = data_sets.fingerprint(recorded)
        n_splits = 1 + max(split.number for split in made)
        self.settings: dict[str, Any] = {
            **common_settings(trials.source, fingerprint, self._classes, protocol, self._methods, n_splits, seed),
            "simulated": trials.simulated or any(one.members.simulated for one in assignment.cohorts),
            "preparation": trials.preparation and asdict(trials.preparation),
            "subjects": list(dict.fromkeys(name for split in made for name in split.test)),
            "sessions": in_order(recorded.session),
            **({column: sizes} if column else {}),
            **({"unlabelled": unlabelled} if protocol == "new-subject" else {}),
            **(
                {"order": "shuffled"} if protocol in ("new-subject", ONLINE) and not recorded.in_recording_order else {}
            ),
            **assignment.settings,
            **({"by": condition.column, "condition": condition.value} if condition else {}),
            **({"test_sessions": "all"} if all_sessions else {}),
            "rank": list(ranks),
            "notes": [
                *assignment.notes,
                *cohort_assignment.on_splits(protocol, recorded, made),
                *cohort_assignment.on_methods(
                    protocol, {name: self._build(one) for name, one in self._methods.items()}, sizes
                ),
                *eeg_methods.notes_on_steps(self._methods, self._seen),
            ],
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_users_cohorts": [], "_borrowers": []}

    def group(self, unit: str) -> str:
        return self._splits[unit].target_subject or unit

    def run(self, unit: str, variant: str) -> list[Row]:
        split = self._splits[unit]
        asked = self.variants[variant]
        source = self._methods[asked.method]
        method = self._build(source, asked.rank, self._seen[asked.method])
        is_online = self._protocol == ONLINE
        runner = self._runners[asked.method]
        learn = is_online and eeg_methods.learns_without_labels(source)
        result = runner.run(split, for_unseen_subject(method) if is_online else method, variant, learn)
        borrows = split.is_unseen or eeg_methods.borrows(method)
        others = {name: runner.others(split, name) if borrows else () for name in result.predictions}
        common = asked.row(protocol=self._protocol, split=split.number, data=self._trials.source)
        common["condition"] = self._condition and self._condition.value
        if column := PROTOCOLS[self._protocol].size_column:
            common[column] = split.size
        return [
            common
            | {"fit_seconds": result.fit_seconds / len(result.predictions)}
            | {"n_others_labelled": len(others[name]), "n_others": len(set(others[name]))}
            | row
            for name, found in result.predictions.items()
            for row in self._scores(split, name, found, isinstance(source, str) or source.gives_scores)
        ]

    def tested_sessions(self, unit: str, subject: str) -> str:
        return session_names(self._trials.session[self._splits[unit].test[subject]])

    @property
    def trials(self) -> Trials:
        return self._trials

    def patterns(self) -> Patterns | None:
        """What `mtml` finds in all the trials. No score depends on this fit."""
        try:
            with ignoring(category=SignalWarning):
                return MultitaskDecoder().fit(self._trials).patterns()
        except InputError as error:
            logger.warning("The report has no scalp maps of %s: %s", self._trials.source, error)
            return None

    def used(self) -> Used:
        features = {}
        for name, source in self._methods.items():
            method, seen = self._build(source, None, self._seen[name]), self._seen[name]
            # Without a stated rate, the features depend on the fit.
            if isinstance(method, MultitaskDecoder) and (seen.sfreq or seen.kind == "covariances"):
                with suppress(InputError):  # the method has failed, and the report says so
                    features[name] = features_for(method.features, method.bands, seen), seen.X.shape[1]
        cohorts = [
            CohortUsed(
                one.members, bool(one.public), [name for name, others in one.left_out.items() if others], methods
            )
            for one, methods in self._borrowers
            if methods
        ]
        return Used(features, cohorts)

    def _cohort_of(self, name: str, given: Any, cohorts: Cohorts) -> MatchedCohort | None:
        named = eeg_methods.cohort_of(self._methods[name])
        return None if (source := given if named is None else named) is None else cohorts.get(source)

    def signal_troubles(self) -> list[str]:
        """Where the signal is often bad, a message for the data, and one for each cohort that is the user's to mend."""
        data = replace(self._trials, source=part_name(self.settings))
        return list(filter(None, map(_signal_troubles, [data, *self._users_cohorts])))

    def _default_methods(self, trials: Trials) -> list[str]:
        has_bands = trials.kind == "epochs" and trials.sfreq
        names = [name for name in DEFAULT_METHODS if has_bands or not METHODS[name].needs_epochs]
        if self._protocol.startswith("cross-subject"):
            return [name for name in names if name in _ACROSS_PEOPLE]
        return [name for name in names if not (self._protocol == ONLINE and METHODS[name].build(None, 0).needs_labels)]

    def _build(self, source: MethodSource, rank: int | None = None, trials: Trials | None = None) -> TrialClassifier:
        return eeg_methods.build(source, rank, self._seed, trials or self._trials, self._with_others)

    def _grid(self, made: list[Split], with_cohort: list[str]) -> tuple[dict[str, Split], list[Cell]]:
        """A method with a cohort has a unit for each subject, so that a worker needs but one fit of that cohort."""
        splits = dict[str, Split]()
        cells = list[Cell]()
        for split in made:
            unit = f"{split.size}/{split.target_subject or split.number}"
            apart = {unit: split} if split.target_subject else {f"{unit}/{name}": split.of(name) for name in split.test}
            for name, variant in self.variants.items():
                units = apart if variant.method in with_cohort else {unit: split}
                splits |= units
                cells += [(key, name) for key in units]
        return splits, cells

    def _scores(self, split: Split, subject: str, found: Predictions, has_scores: bool) -> list[Row]:
        """One row, or one for each session."""
        trials = self._trials
        tested = split.test[subject]
        rows = []
        sessions = trials.session[tested]
        labels = trials.y[trials.subject == subject]
        for part in [sessions == name for name in in_order(sessions)] if self._all_sessions else [slice(None)]:
            scored = tested[part]
            chosen = found.chosen[part]
            probabilities = found.probabilities[part] if has_scores else None
            row = score(self._classes, labels, trials.y[scored], chosen, probabilities)
            row["predictions"] |= {
                "trial": self._positions[scored],
                "session": sessions[part],
                "run": trials.run[scored],
            }
            row |= {"subject": subject, "session": session_names(sessions[part]), "n_train": len(split.train[subject])}
            if self._protocol == ONLINE:
                hits = (self._classes[chosen] == trials.y[scored]).astype(int)
                n_labelled = int(split.size or 0)
                row |= {"hits": hits, "n_train": n_labelled} | before_and_after(hits, n_labelled)
            unlabelled = len(scored) - row["n_train"] * split.is_unseen if PROTOCOLS[self._protocol].adapts else 0
            unlabelled += len(tested) if self._protocol == ALIGNED else len(split.unlabelled)
            rows.append(row | {"n_own_labelled": row["n_train"], "n_own_unlabelled": unlabelled})
        return rows


class SeveralStudies:
    """Its settings hold each study's own under `data_sets`."""

    def __init__(self, studies: Sequence[Study]) -> None:
        parts = [study.settings for study in studies]
        first_with: dict[str, str] = {}
        for part in parts:
            if (twin := first_with.setdefault(part["fingerprint"], part["data"])) != part["data"]:
                raise InputError(f"{twin} and {part['data']} hold the same data, which would count twice. Give one.")
        named = {part_name(study.settings): study for study in studies}
        self._units = {f"{name}: {unit}": (study, unit) for name, study in named.items() for unit in study.units}
        self.units = list(self._units)
        self.variants = {name: variant for study in studies for name, variant in study.variants.items()}
        self.cells = [(f"{name}: {unit}", variant) for name, study in named.items() for unit, variant in study.cells]
        self.settings: dict[str, Any] = {
            "data": list(dict.fromkeys(part["data"] for part in parts)),
            "simulated": any(part["simulated"] for part in parts),
            "classes": sorted({name for part in parts for name in part["classes"]}),
            **{name: parts[0][name] for name in ("protocol", "seed", "by") if name in parts[0]},
            "methods": max((part["methods"] for part in parts), key=len),  # by default, epochs have one more
            "notes": _merged_notes(parts),
            "data_sets": parts,
        }

    def group(self, unit: str) -> str:
        study, inner_unit = self._units[unit]
        return unit.removesuffix(inner_unit) + study.group(inner_unit)

    def run(self, unit: str, variant: str) -> list[Row]:
        study, inner_unit = self._units[unit]
        return study.run(inner_unit, variant)

    def tested_sessions(self, unit: str, subject: str) -> str | None:
        study, inner_unit = self._units[unit]
        return study.tested_sessions(inner_unit, subject)


def _merged_notes(parts: Sequence[dict[str, Any]]) -> list[str]:
    """Each note once, after the names of the data sets or conditions that it holds for, unless that is all."""
    notes = []
    for note in dict.fromkeys(note for part in parts for note in part["notes"]):
        holders = [part for part in parts if note in part["notes"]]
        partly = {part["data"] for part in parts if note not in part["notes"]}
        names = []
        for data in dict.fromkeys(part["data"] for part in holders):
            conditions = "; ".join(part.get("condition", "") for part in holders if part["data"] == data)
            names.append(f"{data} ({conditions})" if data in partly else data)
        notes.append(f"{', '.join(names)}: {note}" if partly else note)
    return notes
