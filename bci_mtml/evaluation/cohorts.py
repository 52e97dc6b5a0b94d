"""`cohort=`: other people's trials, brought to the classes, channels and preparation of the data to be decoded."""

import os
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.signal import resample_poly
from sklearn.preprocessing import normalize

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.data.channels import channel_key, match_channels
from bci_mtml.data.trials import UNLABELLED, Trials, in_order
from bci_mtml.datasets import load_trials
from bci_mtml.evaluation import data_sets
from bci_mtml.preprocessing.covariances import covariances_of

_PROBES = 12  # of each subject's trials
# A time course survives a change of rate or a recentring. Any two of a person's covariances are alike.
_COPY_COSINE = {"epochs": 0.9, "covariances": 1 - 1e-10}


def read_cohort(source: Any, trials: Trials, loading: Mapping[str, Any]) -> Trials:
    """A cohort for `trials`, prepared as they were. What they do not say of that is as `loading` asks."""
    if not isinstance(source, str | os.PathLike):
        return data_sets.in_memory(source)
    asked, events = data_sets.preparation_of(loading), loading.get("events")
    preparation = trials.preparation or replace(asked, band=trials.passband or asked.band)
    classes = sorted(set(trials.y.tolist()) - {UNLABELLED})
    if source == "public" and not os.path.isfile(source):
        from bci_mtml.estimators.public import public_trials

        if not trials.ch_names:
            raise InputError(f"{trials.source} names no channels, and the public cohort needs them. Add `ch_names`.")
        return public_trials(trials.ch_names, classes, preparation=preparation)
    options: dict[str, Any] = {"classes": classes or None, "optional_channels": trials.ch_names}
    options |= {"preparation": preparation, "cache": loading.get("cache", True)}
    try:
        return load_trials(source, **options)
    except InputError:
        if not events:
            raise
    # The cohort does not name these classes by itself, so it was recorded with the data's events.
    return load_trials(source, events=events, **options)


def matched(trials: Trials, cohort: Trials) -> tuple[Trials, Trials, list[str]]:
    """Both with the same channels and of the same kind, the cohort with the data's classes; and notes on that."""
    classes, notes = np.unique(trials.y), []
    if missing := ", ".join(np.setdiff1d(classes, cohort.y)):
        raise InputError(
            f"The cohort {cohort.source} has no class {missing}: it has {', '.join(np.unique(cohort.y))}. "
            "Rename the class (`events=`), or leave it out (`classes=`)."
        )
    cohort = cohort.select(np.isin(cohort.y, [*classes, UNLABELLED]))
    if trials.ch_names and cohort.ch_names:
        theirs = set(map(channel_key, cohort.ch_names))
        shared = [name for name in trials.ch_names if channel_key(name) in theirs]
        if len(shared) < 2:
            raise InputError(f"{trials.source} and {cohort.source} share under two channels. Give them the same names.")
        if lacking := ", ".join(name for name in trials.ch_names if name not in shared):
            notes.append(f"The cohort lacks {lacking}, so every method does without.")
        trials, cohort = (
            replace(own.pick(match_channels(shared, own.ch_names or (), own.source)), ch_names=tuple(shared))
            for own in (trials, cohort)
        )
    else:
        notes.append("Without names on both sides, the cohort's channels are taken to be the data's, in order.")
    Acquisition.of(cohort).read(trials)  # refuses another band or number of channels now, not in every fit
    if cohort.passband and not trials.passband:
        notes.append(
            "The data does not say how it was filtered and cut. The cohort has {:g} to {:g} Hz; give `band=` and "
            "`window=` if the data's differed.".format(*cohort.passband)
        )
    if trials.kind != cohort.kind:
        trials, cohort = _as_covariances(trials), _as_covariances(cohort)
    elif trials.kind == "epochs" and trials.sfreq and cohort.sfreq and trials.sfreq != cohort.sfreq:
        ratio = Fraction(trials.sfreq / cohort.sfreq).limit_denominator(1000)
        X = resample_poly(cohort.X, ratio.numerator, ratio.denominator, axis=2)
        cohort = replace(cohort, X=X[..., : trials.X.shape[2]], sfreq=trials.sfreq)
    return trials, cohort, notes


def same_people(trials: Trials, cohort: Trials) -> dict[str, list[str]]:
    """For each subject, who in the cohort is that person: by name in the same source, or by having their trials."""
    length = min(trials.X.shape[2], cohort.X.shape[2])
    trials, cohort = (replace(own, X=own.X[..., :length]) for own in (trials, cohort))
    theirs, found = _directions(cohort), {}
    for name, own in trials.by_subject().items():
        probes = _directions(own.select(np.unique(np.linspace(0, len(own) - 1, _PROBES).astype(int))))
        is_copy = probes @ theirs.T > _COPY_COSINE[trials.kind]
        found[name] = [
            other
            for other in in_order(cohort.subject)
            if is_copy[:, cohort.subject == other].any(axis=1).sum() > 1
            or (other == name and cohort.source == trials.source)
        ]
    return found


def _directions(trials: Trials) -> Array:
    """Each trial as a unit vector."""
    X = trials.X - trials.X.mean(axis=2, keepdims=True) if trials.kind == "epochs" else trials.X
    return normalize(X.reshape(len(X), -1) / np.abs(X).max())


def _as_covariances(trials: Trials) -> Trials:
    """Against the recording's own reference."""
    matrices = covariances_of(Trials.of(trials.X, trials.kind, trials.source))[:, 0]
    return replace(trials, X=matrices, kind="covariances")
