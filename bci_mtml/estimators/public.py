"""The public cohort: a decoder fitted on PhysioNet's recordings, for the user's channels and preparation."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.data.channels import channel_key
from bci_mtml.data.electrodes import distance_to, interpolation
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials
from bci_mtml.datasets.public.physionet import N_SUBJECTS, RUN_EVENTS, load_physionet
from bci_mtml.estimators.multitask import MultitaskDecoder
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.findings import SignalWarning
from bci_mtml.preprocessing.recentring import Centre

CLASSES = ("left_hand", "right_hand", "feet", "hands", "rest")
DEFAULT_CLASSES, DEFAULT_SUBJECTS = CLASSES[:2], range(1, 9)
_MOTOR_STRIP = ("C5", "C3", "C1", "Cz", "C2", "C4", "C6")
_NEAR_MOTOR, _NEAR_COHORT = 0.055, 0.03  # metres
_MOST_INTERPOLATED_INTO = 32  # channels; the cohort's 64 cannot stand for a denser cap
_FEWEST_FOR_AVERAGE = 5  # channels; with fewer, the dimension that an average reference removes is too much to lose


def public_cohort(
    ch_names: Sequence[str] | None = None,
    classes: Sequence[str] = DEFAULT_CLASSES,
    subjects: Iterable[int] = DEFAULT_SUBJECTS,
    *,
    preparation: Preparation | None = None,
) -> MultitaskDecoder:
    """A decoder that needs no calibration. The first call downloads PhysioNet's recordings to MNE's data folder.

    Parameters
    ----------
    ch_names : your channels, in the order of your arrays; by default PhysioNet's 64. Those that it lacks are
        interpolated or left out, with a warning.
    classes : of left_hand, right_hand, feet, hands and rest.
    subjects : PhysioNet's, from 1 to 109; 16 MB each for left and right hand.
    preparation : the band, window and filter of your trials.
    """
    trials = public_trials(ch_names, classes, subjects=subjects, preparation=preparation)
    with warnings.catch_warnings(action="ignore", category=SignalWarning):  # not the user's to mend
        decoder = MultitaskDecoder().fit(trials)
    model = decoder._model
    all_names = None if ch_names is None or tuple(ch_names) == decoder.ch_names_ else tuple(map(str, ch_names))
    # Its members go: a user's own "subject 1" must not be taken for PhysioNet's.
    decoder._adopt(replace(model.shared_part(), acquisition=replace(model.acquisition, array_channels=all_names)))
    return decoder


def public_trials(
    ch_names: Sequence[str] | None,
    classes: Sequence[str] = DEFAULT_CLASSES,
    *,
    subjects: Iterable[int] = DEFAULT_SUBJECTS,
    preparation: Preparation | None = None,
) -> Trials:
    """The cohort's epochs, for any method to be fitted on. Its subjects are called public-1 and so on."""
    classes, subjects = list(dict.fromkeys(map(str, classes))), list(dict.fromkeys(subjects))
    if len(classes) < 2 or not set(classes) <= set(CLASSES):
        raise InputError(
            f"The public cohort has the classes {', '.join(CLASSES)}. Choose two or more of them (`classes=`), "
            f"not {', '.join(classes) or 'none'}."
        )
    if not subjects or not all(isinstance(number, Integral) and 0 < number <= N_SUBJECTS for number in subjects):
        raise InputError(f"The public cohort's subjects are the numbers 1 to {N_SUBJECTS}. Give one or more of them.")
    if ch_names is not None:
        _check_channels(ch_names)
    runs = [run for run, events in RUN_EVENTS.items() if set(classes) & set(events.values()) - {"rest"}]
    trials = load_physionet(list(map(int, subjects)), runs, preparation or Preparation())
    if ch_names is not None:
        trials = _on_channels(trials, list(map(str, ch_names)))
    trials = Trials.joined([_without_run_effects(own) for own in trials.by_subject().values()])
    average = trials.X.shape[1] >= _FEWEST_FOR_AVERAGE
    named = replace(trials, subject=np.char.add("public-", trials.subject), average_reference=average)
    return named.select(np.isin(trials.y, classes))


def _check_channels(names: Sequence[str]) -> None:
    if isinstance(names, str):
        raise InputError(f"Give the channels as a list of names, such as ['C3', 'Cz', 'C4'], not as {names!r}.")
    keys = [channel_key(str(name)) for name in names]
    if twice := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
        raise InputError(f"The channels {' and '.join(twice)} are the same electrode. Name each once.")
    if sum(distance_to(key, _MOTOR_STRIP) < _NEAR_MOTOR for key in keys) < 2:
        raise InputError(
            "The public cohort needs two or more electrodes over the motor cortex, such as C3 and C4, under their "
            f"10-05 names. These are called {', '.join(map(str, names))}. Rename them, or fit a model of your own."
        )


def _on_channels(trials: Trials, wanted: list[str]) -> Trials:
    found = trials.ch_names or ()
    lacking = [name for name in wanted if distance_to(name, found) > 0]
    near = [
        name for name in lacking if distance_to(name, found) < _NEAR_COHORT and len(wanted) <= _MOST_INTERPOLATED_INTO
    ]
    left_out = [name for name in lacking if name not in near]
    for names, what in ((near, "interpolated from its own"), (left_out, "left out")):
        if names:
            warnings.warn(f"The public cohort lacks the electrodes {', '.join(names)}; they are {what}.", stacklevel=4)
    if len(kept := [name for name in wanted if name not in left_out]) < 2:
        raise InputError(
            "The public cohort has under two of these electrodes. Pick fewer, to be interpolated (`channels=`)."
        )
    return replace(trials, X=interpolation(kept, found) @ trials.X, ch_names=tuple(kept))


def _without_run_effects(trials: Trials) -> Trials:
    """One subject's runs, each moved to a common centre while it still holds both of its movements.

    Feet share their runs with both hands only. This makes those stand for the mean of left and right.
    """
    covariances, moving, X = covariances_of(trials)[:, 0], trials.y != "rest", np.empty_like(trials.X)
    common = Centre.of(covariances[moving])
    for run in np.unique(trials.run):
        own = trials.run == run
        X[own] = common.root @ Centre.of(covariances[own & moving]).whitener @ trials.X[own]
    return replace(trials, X=X, run=np.full(len(X), "0"))
