"""`Cohort`: a data set and some of its people, as trials for any method or as a fitted decoder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bci_mtml.datasets.electrodes import CapMap, Channels, cap_map, check_channel_list, check_motor_cortex, placed
from bci_mtml.datasets.inputs import is_near
from bci_mtml.datasets.physionet import DEFAULT_SUBJECTS, PhysioNet
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.class_means import run_alignments
from bci_mtml.decoder.covariances import COVARIANCE, covariances_of, mixed
from bci_mtml.decoder.fitting import fit_cohort
from bci_mtml.decoder.membership import Members
from bci_mtml.decoder.model import Model, Setup
from bci_mtml.decoder.summary import CohortSource, Summary, each_person, is_public, log_notices, open_source, packaged
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import group_name

DEFAULT_CLASSES = ("left_hand", "right_hand")
T = TypeVar("T")
_LAST: dict[str, tuple[str, Any]] = {}  # of each kind of result: every fold of a cross-validation asks for the same


@dataclass(frozen=True)
class Cohort:
    """Other people's recordings, from which a decoder starts. Making one reads nothing.

    Parameters
    ----------
    source : str, path or Trials
        "public" for PhysioNet, or anything that `load_trials` reads, such as a MOABB data set's name or a template.
    subjects : iterable or "all", optional
        Its people. By default, PhysioNet's first eight, and everyone of any other source.
    events : dict or str, optional
        The class of each event that is a cue, as for `load_trials`.
    preparation : Preparation, optional
        The band, window and filter. By default they are those of the user's trials, if these say. A window of whole
        trials then ends where the cohort's own imagery does, if that is sooner.
    """

    source: Any = "public"
    subjects: Iterable[int | str] | str | None = None
    _: KW_ONLY
    events: Mapping[str, str] | str | None = None
    preparation: Preparation | None = None

    def __post_init__(self) -> None:
        if self.subjects is None or (isinstance(self.subjects, str) and self.subjects == "all"):
            return
        if isinstance(self.subjects, str) or not isinstance(self.subjects, Iterable):
            raise InputError(
                f"Give a cohort's subjects as a list, such as range(1, 9), or 'all', not {self.subjects!r}."
            )
        object.__setattr__(self, "subjects", tuple(dict.fromkeys(map(group_name, self.subjects))))

    def fetch(self, classes: Sequence[str] = DEFAULT_CLASSES, preparation: Preparation | None = None) -> None:
        """Download the recordings now, if they are not at hand."""
        self._open(classes, self._prepared(preparation)).fetch()

    def is_packaged(self, preparation: Preparation | None = None) -> bool:
        """Whether a decoder with the usual bands can start from it with no download."""
        people = self.subjects or DEFAULT_SUBJECTS
        is_usual = people != "all" and set(map(str, people)) <= set(map(str, DEFAULT_SUBJECTS))
        return is_public(self.source) and is_usual and is_near(self._prepared(preparation).band, Preparation.band)

    def trials(
        self,
        ch_names: Channels | None = None,
        classes: Sequence[str] = DEFAULT_CLASSES,
        preparation: Preparation | None = None,
    ) -> Trials:
        """The cohort's trials, for any method to be fitted on.

        They are on the given channels, and each person's runs are moved to one centre. The people are called
        public-1 or cohort-1, and so on.
        """
        self._check(ch_names)
        source = self._open(classes, self._prepared(preparation))
        n_bytes = source.n_bytes(None if ch_names is None else len(ch_names))
        check_memory(n_bytes, f"The trials of {source.title}", "Use fewer people or channels, or a shorter window.")
        source.fetch()
        key = _identity(source), ch_names, list(classes)
        trials, notices = _remembered("trials", key, lambda: _read_trials(source, ch_names, classes))
        _warn(notices)
        return replace(trials, conditions=dict(trials.conditions), positions=dict(trials.positions))

    def fitted(
        self,
        ch_names: Channels | None,
        classes: Sequence[str],
        preparation: Preparation | None,
        parameters: dict[str, Any],
        without: Sequence[str] = (),
    ) -> Model:
        """The decoder's shared part for these channels. `without` are left out."""
        self._check(ch_names)
        classes = sorted(set(map(str, classes)))
        source, summary = self._summary(classes, preparation, parameters["features"], parameters["bands"])
        people = [name for name in source.people if name in summary.means and name not in without]
        if not people:
            raise InputError(
                f"These trials are of subject {', '.join(without)} of {source.title}, and it has no one else. "
                "Give the cohort other subjects."
            )
        members = {name: summary.means[name] for name in people}
        _check_classes(classes, {label for means in members.values() for label in means.classes}, source)
        cap = _cap(ch_names, summary.acquisition.ch_names, summary.positions, source)
        _warn(cap.notices * (not without))
        members = {
            name: means for name, means in members.items() if means.counts[np.isin(means.classes, classes)].sum() > 1
        }
        acquisition = replace(
            summary.acquisition, n_channels=len(cap.names), ch_names=cap.names, average_reference=cap.average_reference
        )
        if acquisition.preparation and not isinstance(self.source, Trials):
            # The model is for the user's window, also where the cohort's own is another.
            prepared = self._prepared(preparation)
            acquisition = replace(acquisition, preparation=prepared, band=prepared.band)
        setup = Setup(
            parameters=parameters, features=summary.features, classes=np.array(classes), acquisition=acquisition
        )
        signatures = {name: summary.signatures[name] for name in members}
        known = Members(title=source.title, signatures=signatures, mixing=cap.mixing, sfreq=acquisition.sfreq)
        mixing = cap.mixing - cap.average_reference * cap.mixing.mean(axis=0)
        n_views = setup.features.n_broad_views + len(setup.features.bands)
        on_cap = {name: person.on(mixing, n_views) for name, person in members.items()}
        return replace(fit_cohort(on_cap, setup).shared_part(), members=known)

    def _summary(
        self, classes: Sequence[str], preparation: Preparation | None, features: str, bands: Any
    ) -> tuple[CohortSource, Summary]:
        if self.is_packaged(preparation) and bands is None and features in ("auto", "bands", "covariance"):
            summary = packaged(self._prepared(preparation).window[1])
            summary = replace(summary, features=COVARIANCE) if features == "covariance" else summary
            return self._open(classes, Preparation()), summary
        source = self._open(classes, self._prepared(preparation))
        source.fetch()
        key = _identity(source), features, np.array(bands).tolist()
        if (found := _remembered("summary", key, lambda: Summary.of(source, features, bands))) is None:
            raise _lacking(classes, source)
        log_notices(found.notices)
        return source, found

    def _check(self, ch_names: Channels | None) -> None:
        """Before any download."""
        if ch_names is not None:
            check_channel_list(ch_names)
            if is_public(self.source):
                check_motor_cortex(*placed(ch_names), PhysioNet.title)

    def _open(self, classes: Sequence[str], preparation: Preparation) -> CohortSource:
        subjects: Any = self.subjects
        classes = list(dict.fromkeys(map(str, classes)))
        return open_source(self.source, subjects, self.events, classes, preparation, self.preparation is None)

    def _prepared(self, of_user: Preparation | None) -> Preparation:
        return self.preparation or of_user or Preparation()


def _identity(source: CohortSource) -> object:
    return [(person, source.identity(person)) for person in source.people]


def _remembered(kind: str, key: object, make: Callable[[], T]) -> T:
    if _LAST.get(kind, [None])[0] != repr(key):
        _LAST.pop(kind, None)
        _LAST[kind] = repr(key), make()
    return _LAST[kind][1]


def _cap(
    wanted: Channels | None, found: Sequence[str] | None, positions: Mapping[str, Any], source: CohortSource
) -> CapMap:
    names, places = (None, {}) if wanted is None else placed(wanted)
    return cap_map(names, places, found or (), positions, source.title)


def _read_trials(source: CohortSource, ch_names: Channels | None, classes: Sequence[str]) -> tuple[Trials, list[str]]:
    parts = list[Trials]()
    cap = None
    for person in each_person(source):
        trials, notices = source.read(person)
        log_notices(notices)
        if trials is not None:
            cap = cap or _cap(ch_names, trials.ch_names, trials.positions, source)
            parts.append(_on_cap(trials, cap, f"{source.prefix}-{person}", classes))
    _check_classes(classes, {name for part in parts for name in part.y}, source)
    trials = replace(Trials.drained(parts), source=source.title)
    for column in (trials.X, trials.y, trials.subject, trials.session, trials.run, *trials.conditions.values()):
        column.flags.writeable = False  # the next caller gets the same arrays
    return trials, cap.notices if cap else []


def _on_cap(trials: Trials, cap: CapMap, name: str, classes: Sequence[str]) -> Trials:
    def mix(X: Array, mixing: Array) -> Array:
        return mixing @ X if trials.kind == "epochs" else mixed(X, mixing)

    moved = replace(trials, X=mix(trials.X, cap.mixing), ch_names=cap.names, positions={}, pauses=None)
    for rows, alignment in run_alignments(covariances_of(moved)[:, 0], trials.y, trials.session_runs()):
        moved.X[rows] = mix(moved.X[rows], alignment)
    one_run = np.full(len(trials), "0")
    subject = np.full(len(trials), name)
    moved = replace(moved, subject=subject, session=one_run, run=one_run, average_reference=cap.average_reference)
    return moved.select(np.isin(trials.y, classes))


def _check_classes(classes: Sequence[str], present: set[str], source: CohortSource) -> None:
    if missing := [name for name in classes if name not in present]:
        raise _lacking(missing, source)


def _lacking(classes: Sequence[str], source: CohortSource) -> InputError:
    return InputError(
        f"No usable trial of {source.title} has the class {', '.join(classes)}. Give it other subjects, name its "
        "cues (`events=`), or choose other `classes=`."
    )


def _warn(notices: Iterable[str]) -> None:
    for notice in notices:
        warn(notice)
