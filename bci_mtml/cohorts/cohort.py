"""`Cohort`: a data set and some of its people, as trials for any method or as a fitted decoder."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from bci_mtml.cohorts.assembly import fit_shared_part, log_notices, read_trials
from bci_mtml.cohorts.cache import cached
from bci_mtml.cohorts.matching import (
    check_channel_list,
    check_motor_cortex,
)
from bci_mtml.cohorts.sources import CohortSource, is_public, open_source
from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import group_name
from bci_mtml.core.limits import check_memory
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.cohort_fit import COHORT_SETTINGS
from bci_mtml.decoder.members import Members
from bci_mtml.decoder.model import Model
from bci_mtml.decoder.model_file import model_from_archive

DEFAULT_CLASSES = ("left_hand", "right_hand")
_LAST_TRIALS: dict[str, tuple[Trials, list[str]]] = {}  # every fold of a cross-validation asks for the same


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
        self._open(None, classes, preparation).fetch()

    def trials(
        self,
        ch_names: Sequence[str] | None = None,
        classes: Sequence[str] = DEFAULT_CLASSES,
        preparation: Preparation | None = None,
    ) -> Trials:
        """The trials that a decoder would start from, for any method to be fitted on.

        They are on the given channels, and each person's runs are moved to one centre. The people are called
        public-1 or cohort-1, and so on.
        """
        source = self._open(ch_names, classes, preparation)
        n_bytes = source.n_bytes(None if ch_names is None else len(ch_names))
        check_memory(n_bytes, f"The trials of {source.title}", "Use fewer people or channels, or a shorter window.")
        source.fetch()
        key = repr(([(person, source.identity(person)) for person in source.people], ch_names, list(classes)))
        if (found := _LAST_TRIALS.get(key)) is None:
            _LAST_TRIALS.clear()
            found = _LAST_TRIALS[key] = read_trials(source, _names(ch_names), classes)
        _warn(found[1])
        return found[0]

    def fitted(
        self,
        ch_names: Sequence[str] | None,
        classes: Sequence[str],
        preparation: Preparation | None,
        parameters: dict[str, Any],
        without: Sequence[str] = (),
    ) -> Model:
        """The decoder's shared part, from the cache if it has been fitted before. `without` are left out."""
        source = self._open(ch_names, classes, preparation)
        source.fetch()
        source.people = [person for person in source.people if person not in without]
        if not source.people:
            raise InputError(
                f"These trials are of subject {', '.join(without)} of {source.title}, and it has no one else. "
                "Give the cohort other subjects."
            )
        names = _names(ch_names)
        classes = sorted(set(map(str, classes)))
        shared = [np.array(parameters[name]).tolist() for name in COHORT_SETTINGS]
        key = ([(person, source.identity(person)) for person in source.people], names, classes, shared)
        header, arrays = cached("fit", key, lambda: fit_shared_part(source, names, classes, parameters))
        if not without:
            log_notices(header["left_out"])
            _warn(header["electrodes"])
        members = Members(
            title=source.title, names=header["members"], means=arrays["member_means"], sfreq=header["sfreq"]
        )
        model = replace(model_from_archive(header, arrays), members=members)
        if model.acquisition.preparation and not isinstance(self.source, Trials):
            # The model is for the user's window, also where the cohort's own trials are shorter.
            model = replace(model, acquisition=replace(model.acquisition, preparation=self._prepared(preparation)))
        return model.with_parameters(parameters)

    def _open(
        self, ch_names: Sequence[str] | None, classes: Sequence[str], preparation: Preparation | None
    ) -> CohortSource:
        if ch_names is not None:
            check_channel_list(ch_names)
        if ch_names is not None and is_public(self.source):  # refused before any download
            check_motor_cortex(list(map(str, ch_names)), "the public cohort")
        subjects: Any = self.subjects
        classes = list(dict.fromkeys(map(str, classes)))
        may_be_shorter = self.preparation is None
        return open_source(self.source, subjects, self.events, classes, self._prepared(preparation), may_be_shorter)

    def _prepared(self, of_user: Preparation | None) -> Preparation:
        return self.preparation or of_user or Preparation()


def _names(ch_names: Sequence[str] | None) -> tuple[str, ...] | None:
    return None if ch_names is None else tuple(map(str, ch_names))


def _warn(notices: Iterable[str]) -> None:
    for notice in notices:
        warnings.warn(notice, stacklevel=4)
