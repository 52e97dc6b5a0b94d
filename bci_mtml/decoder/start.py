"""The parameters `cohort`, `ch_names` and `classes`: what an estimator starts from before it sees the user's trials."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bci_mtml.datasets.channels import channel_key, present_channels
from bci_mtml.datasets.electrodes import Channels
from bci_mtml.datasets.inputs import holds
from bci_mtml.datasets.physionet import CLASSES as PUBLIC_CLASSES
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.channel_subset import with_channels
from bci_mtml.decoder.cohort import DEFAULT_CLASSES, Cohort
from bci_mtml.decoder.model import Model
from bci_mtml.decoder.summary import is_public
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import as_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class CohortStart:
    """All that is needed to fit a cohort for a user, and to fit it again without one of its people."""

    cohort: Cohort
    ch_names: Channels | None
    classes: Array  # as the user spells them
    class_names: Sequence[str]  # the cohort's name for each
    preparation: Preparation | None
    sfreq: float | None
    parameters: dict[str, Any]
    without: tuple[str, ...] = ()

    def model(self) -> Model:
        model = self.cohort.fitted(self.ch_names, self.class_names, self.preparation, self.parameters, self.without)
        names = None if self.ch_names is None else tuple(map(str, self.ch_names))
        acquisition = replace(
            model.acquisition,
            sfreq=self.sfreq or model.acquisition.sfreq,
            array_channels=None if names == model.acquisition.ch_names else names,
        )
        return replace(model, acquisition=acquisition).with_classes(self.class_names, self.classes)

    def trials(self) -> Trials:
        trials = self.cohort.trials(self.ch_names, self.class_names, self.preparation)
        spelling = dict(zip(self.class_names, as_text(self.classes), strict=True))
        return replace(trials, y=np.array([spelling[name] for name in trials.y]))

    def on_channels(self, names: Sequence[str] | None) -> Self:
        places = self.ch_names if isinstance(self.ch_names, Mapping) else {}
        return replace(self, ch_names=None if names is None else {name: places.get(name) for name in names})


def as_cohort(value: object) -> Cohort | None:
    """None for what is no set of recordings: a model file, or a fitted decoder."""
    return value if isinstance(value, Cohort) else Cohort() if is_public(value) else None


def start_for(
    cohort: Cohort,
    trials: Trials,
    labels: Array,
    classes: Sequence[str] | None,
    events: Sequence[str],
    parameters: Mapping[str, Any],
) -> CohortStart:
    """For the user's `trials`, whose `y` has the sorted `labels`. `events` are what the epochs call those."""
    if not trials.ch_names:
        raise InputError(
            "The cohort has to be matched to your channels, and these trials do not name them. Pass `mne.Epochs` "
            "(in MOABB, give the evaluation return_epochs=True), or give the estimator `ch_names=`."
        )
    usual: Sequence[str] | Array = DEFAULT_CLASSES
    if is_public(cohort.source):
        classes = _said_by_events(events, PUBLIC_CLASSES) if classes is None else classes
    elif len(labels) > 1:
        usual = as_text(labels)
        classes = (events or None) if classes is None else classes
    spellings, names = named_classes(labels, classes, usual)
    return CohortStart(
        cohort=cohort,
        ch_names=trials.placed_channels,
        classes=spellings,
        class_names=names,
        preparation=trials.preparation or preparation_like(trials),
        sfreq=trials.sfreq,
        parameters=dict(parameters),
    )


def preparation_like(trials: Trials) -> Preparation:
    """For trials that came ready cut: that of `public_cohort`, unless they lack part of its band."""
    usual = Preparation()
    return usual if not trials.band or holds(trials.band, usual.band) else Preparation(trials.band)


def _said_by_events(events: Sequence[str], known: Sequence[str] | Array) -> Sequence[str] | None:
    return events if len(events) > 1 and set(events) <= set(known) else None


def named_classes(
    labels: Array, classes: Sequence[str] | None, usual: Sequence[str] | Array
) -> tuple[Array, list[str]]:
    """The estimator's classes as the user spells them, and the cohort's name for each.

    MOABB and scikit-learn's encoders turn classes into numbers, in the order of their names.
    """
    found = as_text(labels).tolist() if len(labels) else []
    names = list(map(str, usual if classes is None else classes))
    if set(found) <= set(names):
        return (labels, found) if len(found) == len(names) else (np.array(sorted(names)), sorted(names))
    if classes is None and labels.dtype.kind == "U" and not all(map(str.isdigit, found)):
        return labels, found
    if len(found) != len(names):
        raise InputError(
            f"y has the classes {', '.join(found)}, and the cohort's are {', '.join(names)}. Give `classes=` the "
            "cohort's name for each of yours, in that order, or put those names in y."
        )
    if classes is None:
        pairs = ", ".join(f"{label} for {name}" for label, name in zip(found, names, strict=True))
        warn(f"y holds numbers: taking {pairs}. Give `classes=` to say what they mean.")
    return labels, names


def matched_model(
    model: Model,
    start: CohortStart | None,
    trials: Trials,
    labels: Array,
    classes: Sequence[str] | None,
    events: Sequence[str],
) -> tuple[Model, CohortStart | None]:
    """A fitted model, and the way to fit it again, on the user's channels and with their spelling of the classes."""
    classes = _said_by_events(events, as_text(model.classes)) if classes is None else classes
    spellings, names = named_classes(labels, classes, as_text(model.classes))
    if unknown := [name for name in names if name not in as_text(model.classes)]:
        raise InputError(
            f"Unknown class {', '.join(unknown)}: the cohort has {', '.join(as_text(model.classes))}. Give `classes=` "
            "the cohort's name for each of yours, or put those names in y."
        )
    if len(names) < len(model.classes):
        raise InputError(f"The cohort has the classes {', '.join(as_text(model.classes))}. Name all in `classes=`.")
    if (known := model.acquisition.ch_names) and trials.ch_names:
        shared = present_channels(known, trials.ch_names, trials.source)
        if len(shared) < len(known):
            logger.warning("Using the %d of the cohort's %d channels that the trials have.", len(shared), len(known))
            model = with_channels(model, [known.index(name) for name in shared])
        is_same = list(map(channel_key, shared)) == list(map(channel_key, trials.ch_names))
        model = replace(
            model, acquisition=replace(model.acquisition, array_channels=None if is_same else trials.ch_names)
        )
    if start:
        cohort_names = dict(zip(as_text(start.classes), start.class_names, strict=True))
        start = replace(
            start.on_channels(model.acquisition.ch_names),
            classes=spellings,
            class_names=[cohort_names[name] for name in names],
            parameters=model.parameters,
        )
    return model.with_classes(names, spellings), start
