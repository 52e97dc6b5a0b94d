"""`cohort=`: other people's trials, matched to the data; and who is the same person there, or in two data sets."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.datasets.acquisition import Acquisition
from bci_mtml.datasets.channels import channel_key, match_channels
from bci_mtml.datasets.electrodes import Channels
from bci_mtml.datasets.inputs import as_trials, at_rate
from bci_mtml.datasets.loading import load_trials, load_within
from bci_mtml.datasets.names import listing, natural_key
from bci_mtml.datasets.physionet import CLASSES, N_SUBJECTS, SFREQ, PhysioNet
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import UNLABELLED, Trials, in_order
from bci_mtml.datasets.vectors import VectorTasks
from bci_mtml.decoder import summary as sources
from bci_mtml.decoder.cohort import Cohort
from bci_mtml.decoder.covariances import covariances_of
from bci_mtml.decoder.membership import Signature, recognised
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.decoder.recentring import Centre
from bci_mtml.evaluation import data_sets
from bci_mtml.evaluation.data_sets import DataSet
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

PUBLIC = "public"
Persons = dict[tuple[str, str], int]  # by data set and subject
Matches = dict[str, list[str]]  # for each subject, who they are among some others
_PHYSIONET = "PhysionetMI"  # MOABB's name for the public cohort's recordings
# Unrelated studies all have a subject 1 or S01, but hardly both an `anna`.
_NUMBERED = re.compile(r"(s|p|pp|vp|a|id|sub|subj|subject|participant|patient|user)?[\W_]*\d*", re.IGNORECASE)
_USUAL_RATE = 128  # Hz, where neither side says: any rate shows a copy


class PublicStart(NamedTuple):
    """The public cohort as a user's decoder starts from it: its people's class means, and not their trials."""

    cohort: Cohort
    channels: Channels

    def fitted(self, decoder: MultitaskDecoder, members: Trials) -> MultitaskDecoder:
        """With the people and the classes of `members`."""
        cohort = replace(self.cohort, subjects=[name.removeprefix(f"{PUBLIC}-") for name in in_order(members.subject)])
        classes = np.unique(members.y).tolist()
        return decoder.set_params(cohort=cohort, ch_names=self.channels, classes=classes).fit_cohort()

    def recognised(self, trials: Trials, members: Trials) -> Matches:
        """For each subject, whom that decoder would leave out by itself."""
        model = self.fitted(MultitaskDecoder(), members)._model
        assert model.members
        found = {}
        for name, person in trials.by_subject().items():
            known = recognised(model.acquisition.read(person), model.members.signatures, model.members.mixing)
            found[name] = [f"{PUBLIC}-{one}" for one in known]
        return found


@dataclass(frozen=True, eq=False)
class MatchedCohort:
    """A cohort, and the data as its methods see it. `left_out` is who of the cohort each subject is."""

    data: Trials
    members: Trials
    left_out: Matches
    notes: list[str] = field(default_factory=list)
    public: PublicStart | None = None
    identity: dict[str, Any] = field(default_factory=dict)  # what the results depend on, for a run's settings
    is_aligned: bool = False

    @cached_property
    def of_one_kind(self) -> "MatchedCohort":
        """For a user's estimator, which gets the trials as they are: the cohort's and the person's in one array."""
        if self.data.kind != self.members.kind:
            return replace(self, members=_as_covariances(self.members))
        if (length := self.members.X.shape[2]) < self.data.X.shape[2]:
            return replace(self, data=replace(self.data, X=self.data.X[..., :length]))
        return self

    def for_trials_at(self, positions: Array, aligned: bool) -> "MatchedCohort":
        """The public class means are not aligned, so if the trials are, the decoder too is fitted on those."""
        data = data_sets.at(self.data, positions)
        for name in in_order(data.subject):
            others = self.members.y[~np.isin(self.members.subject, self.left_out[name])]
            if missing := ", ".join(np.setdiff1d(data.y, others)):
                lack = f"no class {missing}" if len(others) else "no one left"
                remedy = "Add subjects, or give other people's trials with `cohort=`."
                raise InputError(f"Without subject {name}, the cohort has {lack}. {remedy}")
        if not aligned:
            return replace(self, data=data)
        data = euclidean_aligned(data)
        members = data if self.members is self.data else euclidean_aligned(self.members)
        return replace(self, data=data, members=members, public=None, is_aligned=True)


@dataclass(eq=False)
class Cohorts:
    """The cohorts of one data set, each read and matched once. The other fields are as for `evaluate`."""

    trials: Trials
    loading: Mapping[str, Any] = field(default_factory=dict)
    public_subjects: Any = None
    people: str | None = None
    _matched: dict[object, MatchedCohort] = field(default_factory=dict)

    def get(self, source: Any) -> MatchedCohort:
        key = source if isinstance(source, str) else id(source)
        if key not in self._matched:
            self._matched[key] = self._match(source)
        return self._matched[key]

    def _match(self, source: Any) -> MatchedCohort:
        cohort = read_cohort(source, self.trials, self.loading, self.public_subjects)
        identity = {"data": cohort.source, "fingerprint": data_sets.fingerprint(cohort)}
        data, members, notes = _made_alike(as_trials(self.trials), as_trials(cohort))
        public = self._public_start(source) if is_public(source) else None
        by_trials = public.recognised(data, members) if public else recognised_in(data, members)
        left_out = same_people(data, members, by_trials, self.people)
        if self.people and left_out != same_people(data, members, by_trials):
            identity["people"] = self.people
        notes += self._notes_on_people(data, members, left_out, is_public(source))
        return MatchedCohort(data, members, left_out, notes, public, identity)

    def _public_start(self, source: Any) -> PublicStart:
        cohort = source if isinstance(source, Cohort) else Cohort()
        preparation = cohort.preparation or _preparation(self.trials, self.loading)
        return PublicStart(replace(cohort, preparation=preparation), self.trials.placed_channels)

    def _notes_on_people(self, data: Trials, members: Trials, left_out: Matches, public: bool) -> Iterator[str]:
        where = "The public cohort" if public else "The cohort"
        if found := [name for name, others in left_out.items() if others]:
            yield f"{where} holds the subject(s) {listing(found)} too: each is left out of their own."
        unknown = [name for name in left_out if name not in found]
        if not unknown or data.simulated or self.people == "different":
            return
        if _is_published(data.source) and (public or _is_published(members.source)):
            return
        if twins := _namesakes(unknown, in_order(members.subject)):
            yield (
                f"The cohort's subject(s) {listing(twins)} are taken to be other people than the data's of that name. "
                "If they are the same, give `people='same'`, which leaves each out of their own cohort."
            )
            return
        doubt = "are in it under other names and with other recordings"
        doubt = "come from PhysioNet after all, with other runs, another window or few channels" if public else doubt
        yield (
            f"{where} holds no trials that are recognised as those of subject(s) {listing(unknown)}. If they {doubt}, "
            "that cannot be told, and their scores are too high."
        )


def is_public(source: Any) -> bool:
    return sources.is_public(source.source if isinstance(source, Cohort) else source)


def read_cohort(source: Any, trials: Trials, loading: Mapping[str, Any], public_subjects: Any = None) -> Trials:
    """A cohort for `trials`, prepared as they were. What they do not say of that is as `loading` asks."""
    if not isinstance(source, str | os.PathLike | Cohort):
        return data_sets.in_memory(source)
    preparation = _preparation(trials, loading)
    classes = sorted(set(trials.y.tolist()) - {UNLABELLED})
    if (is_public(source) or isinstance(source, Cohort)) and not trials.ch_names:
        raise InputError(f"{trials.source} names no channels, and the cohort needs them. Add `ch_names`.")
    if is_public(source):
        asked = source if isinstance(source, Cohort) else Cohort()
        source = _public_cohort(asked, public_subjects, trials, classes, preparation)
    if isinstance(source, Cohort):
        cohort = source.trials(trials.placed_channels, classes, preparation)
        return cohort if isinstance(source.source, Trials) else _standing_for(source.preparation or preparation, cohort)
    load = load_within if preparation.is_whole_trial and not data_sets.has_window(loading) else load_trials
    options: dict[str, Any] = {"classes": classes or None, "optional_channels": trials.ch_names}
    options |= {"preparation": preparation, "cache": loading.get("cache", True)}
    try:
        return _standing_for(preparation, load(source, **options))
    except InputError:
        if not loading.get("events"):
            raise
    # The cohort does not name these classes by itself, so it was recorded with the data's events.
    return _standing_for(preparation, load(source, events=loading["events"], **options))


def _preparation(trials: Trials, loading: Mapping[str, Any]) -> Preparation:
    asked = data_sets.preparation_of(loading)
    return trials.preparation or replace(asked, band=trials.passband or asked.band)


def _standing_for(preparation: Preparation, cohort: Trials) -> Trials:
    """Whole trials of the cohort serve longer ones of the data, and no method is to warn of the difference."""
    return replace(cohort, preparation=preparation) if cohort.preparation and preparation.is_whole_trial else cohort


def _public_cohort(cohort: Cohort, subjects: Any, trials: Trials, classes: list[str], usual: Preparation) -> Cohort:
    """Checked before any download. `subjects` may be a count, and yields to the cohort's own."""
    if unknown := set(classes) - set(CLASSES):
        raise InputError(
            f"The public cohort has the classes {', '.join(CLASSES)}, and not {listing(unknown)}. Rename them, as "
            "in `events='T1=left_hand,T2=right_hand'`, or leave them out (`classes=`)."
        )
    if isinstance(subjects, Integral):
        subjects = range(1, min(int(subjects), N_SUBJECTS + 1) + 1)
    subjects = subjects if cohort.subjects is None else cohort.subjects
    recordings, n_channels = PhysioNet(subjects, classes, cohort.preparation or usual), trials.X.shape[1]
    copies = 1 + max(1, (trials.sfreq or SFREQ) / SFREQ)  # as read, and again at the data's rate or without a subject
    what = f"The trials of the public cohort's {len(recordings.people)} people on {n_channels} channels"
    remedy = "Use fewer `public_subjects=` or `channels=`, or a shorter `window=`."
    check_memory(copies * recordings.n_bytes(n_channels), what, remedy)
    return replace(cohort, subjects=subjects)


def _made_alike(trials: Trials, cohort: Trials) -> tuple[Trials, Trials, list[str]]:
    """Both with the same channels and rate, the cohort with the data's classes; and notes on that."""
    classes = np.setdiff1d(trials.y, [UNLABELLED])
    notes = []
    if missing := ", ".join(np.setdiff1d(classes, cohort.y)):
        raise InputError(
            f"The cohort {cohort.source} has no class {missing}: it has {', '.join(np.unique(cohort.y))}. "
            "Rename the class (`events=`), or leave it out (`classes=`)."
        )
    cohort = data_sets.at(cohort, np.flatnonzero(np.isin(cohort.y, [*classes, UNLABELLED])))
    if not (trials.ch_names and cohort.ch_names):
        notes.append("Without names on both sides, the cohort's channels are taken to be the data's, in order.")
    trials, cohort = _on_shared_channels(trials, cohort)
    Acquisition.of(cohort).read(trials)  # refuses another band or number of channels now, not in every fit
    if cohort.passband and not trials.passband:
        notes.append(
            "The data does not say how it was filtered and cut. The cohort has {:g} to {:g} Hz; give `band=` and "
            "`window=` if the data's differed.".format(*cohort.passband)
        )
    if trials.kind == "covariances":  # The cohort keeps its epochs, of which the peers take shrunk covariances.
        return trials, cohort, notes
    if cohort.kind == "covariances":
        return _as_covariances(trials), _as_covariances(cohort), notes
    if trials.sfreq and cohort.sfreq and trials.sfreq != cohort.sfreq:
        cohort = at_rate(cohort, trials.sfreq)
        cohort = replace(cohort, X=cohort.X[..., : trials.X.shape[2]])
    return trials, cohort, notes


def _on_shared_channels(first: Trials, second: Trials) -> tuple[Trials, Trials]:
    """Under the names and in the order of `first`. Without names on both sides, they stay as they are."""
    if not (first.ch_names and second.ch_names):
        return first, second
    theirs = set(map(channel_key, second.ch_names))
    shared = tuple(name for name in first.ch_names if channel_key(name) in theirs)
    if len(shared) < 2:
        raise InputError(f"{first.source} and {second.source} share under two channels. Give them the same names.")
    return on_channels(first, shared), on_channels(second, shared)


def on_channels(trials: Trials, names: tuple[str, ...] | None) -> Trials:
    if not (names and trials.ch_names) or names == trials.ch_names:
        return trials
    return replace(trials.pick(match_channels(names, trials.ch_names, trials.source)), ch_names=names)


def _as_covariances(trials: Trials) -> Trials:
    """Against the recording's own reference."""
    matrices = covariances_of(Trials.of(trials.X, trials.kind, trials.source))[:, 0]
    return replace(trials, X=matrices, kind="covariances", pauses=None)


def euclidean_aligned(trials: Trials) -> Trials:
    """Each person's trials, whitened by the arithmetic mean of their covariances (He and Wu, 2020)."""
    covariances = covariances_of(trials)[:, 0]
    names, person = np.unique(trials.subject, return_inverse=True)
    means = np.stack([covariances[person == index].mean(axis=0) for index in range(len(names))])
    whiteners = Centre.at(means).whitener[person]
    if trials.kind == "covariances":
        return replace(trials, X=whiteners @ trials.X @ whiteners, pauses=None)
    return trials.with_signal(lambda signal: whiteners @ signal)


def recognised_in(trials: Trials, others: Trials) -> Matches:
    """For each subject, who of `others` they are by the decoder's own rule. Both have the same channels."""
    rate = trials.sfreq or others.sfreq or _USUAL_RATE
    ours, theirs = (replace(one, sfreq=one.sfreq or rate).by_subject() for one in (trials, others))
    signatures = {name: Signature.of(person) for name, person in theirs.items()}
    return {name: recognised(person, signatures, np.eye(trials.X.shape[1])) for name, person in ours.items()}


def same_people(trials: Trials, cohort: Trials, by_trials: Matches, people: str | None = None) -> Matches:
    """For each subject, who in the cohort is that person, by their trials or by their name.

    A cohort is given as other people, so a mere number counts as a name only in the same source, or as `people` says.
    """
    subjects, members = in_order(trials.subject), in_order(cohort.subject)
    named = _namesakes(subjects, members)
    if cohort.source != trials.source and people != "same":
        names_tell = people is None and not (trials.named_after_files or cohort.named_after_files)
        named = {name: others for name, others in named.items() if names_tell and not _NUMBERED.fullmatch(name)}
    if trials.source == _PHYSIONET:
        named |= {name: [f"{PUBLIC}-{name}"] for name in subjects if f"{PUBLIC}-{name}" in members}
    return {name: [other for other in members if other in by_trials[name] + named.get(name, [])] for name in subjects}


def persons_of(found: Sequence[DataSet], people: str | None) -> tuple[Persons, list[str]]:
    """A number for each person, and notes on what was assumed."""
    subjects = [(data.source, name) for data in found for name in _subjects(data)]
    persons, notes = {subject: number for number, subject in enumerate(subjects)}, []
    for first, second in combinations(found, 2):
        matches, note = _matches(first, second, people)
        notes += [f"{first.source} and {second.source} {note}"] * bool(note)
        for name, others in matches.items():
            same = {persons[first.source, name], *(persons[second.source, other] for other in others)}
            persons |= {subject: min(same) for subject, number in persons.items() if number in same}
    return persons, notes


def _matches(first: DataSet, second: DataSet, people: str | None) -> tuple[Matches, str]:
    ours, theirs = _subjects(first), _subjects(second)
    named = _namesakes(ours, theirs)
    if people == "same":
        if not named:
            raise InputError(
                f"{first.source} ({listing(ours)}) and {second.source} ({listing(theirs)}) have no subject in "
                "common, so their people cannot be paired. Give each person the same name in both."
            )
        return named, f"have the same people under the names {listing(named)}. Each counts once."
    if isinstance(first, VectorTasks) or isinstance(second, VectorTasks):
        return {}, ""
    copied = _recognised_on_shared_channels(first, second)
    found = f"both hold trials that look like those of {listing(copied)}, each of whom counts once." * bool(copied)
    if people == "different" or _is_published(first.source) or _is_published(second.source):
        return copied, found
    if first.simulated != second.simulated or set(named) <= set(copied):
        return copied, found
    if assumed := {name: named[name] for name in named if set(ours) == set(theirs) or not _NUMBERED.fullmatch(name)}:
        note = f"both have {listing(assumed)}, taken to be the same people, who count once. If they are not, give"
        return assumed | copied, f"{note} `people='different'`."
    note = f"both have {listing(set(named) - set(copied))}, taken to be different people, as their lists differ."
    return copied, f"{found} They " * bool(found) + f"{note} If they are the same, give `people='same'`."


def _recognised_on_shared_channels(first: Trials, second: Trials) -> Matches:
    try:
        first, second = _on_shared_channels(first, second)
    except InputError:
        return {}
    if first.X.shape[1] != second.X.shape[1]:
        return {}
    return {name: others for name, others in recognised_in(first, second).items() if others}


def _subjects(data: DataSet) -> list[str]:
    return in_order(data.task.astype(str) if isinstance(data, VectorTasks) else data.subject)


def _namesakes(names: Sequence[str], others: Sequence[str]) -> Matches:
    """For each name that `others` have too, how they spell it. `1` is `01`, unless there is a `1` too."""
    spellings = {
        name: [name] if name in others else [other for other in others if natural_key(other) == natural_key(name)]
        for name in names
    }
    return {name: found for name, found in spellings.items() if found}


def _is_published(source: str) -> bool:
    """Whether this is a data set that is loaded by name, whose people are no other one's."""
    if os.path.isfile(source) or not re.fullmatch(r"[A-Z][\w-]+", source):
        return False
    if source in ("IV-IIa", "III-IIIa", "BCICompetitionIIIa", _PHYSIONET):
        return True
    from moabb.datasets import dataset_dict  # which takes seconds

    return source in dataset_dict
