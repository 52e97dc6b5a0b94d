"""The data of an evaluation: each data set read, named, checked and divided into its conditions."""

import hashlib
import logging
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import dist, prod
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.datasets import load_trials
from bci_mtml.datasets.channels import match_channels
from bci_mtml.datasets.inputs import as_trials, check_orientation
from bci_mtml.datasets.names import choose, in_serial_order, listing
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.request import as_names
from bci_mtml.datasets.trials import UNLABELLED, UNNAMED, Trials, in_order
from bci_mtml.datasets.vectors import VectorTasks, is_vector_source, load_vectors
from bci_mtml.decoder.covariances import covariances_of
from bci_mtml.report.results import DATA_SETS
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)

DataSet = Trials | VectorTasks
_TIMING = ("band", "window")
_COLUMNS = {"subjects": ("subject", "subject"), "sessions": ("session", "session"), "classes": ("y", "class")}


class Condition(NamedTuple):
    """The trials of a data set that have one value in a column."""

    column: str
    value: str
    rows: Array  # a mask


def read_all(data: Any, read: Callable[[Any], DataSet]) -> list[DataSet]:
    """From one data set, a list of them, or a dict by name. A name that comes twice is numbered."""
    if isinstance(data, Mapping):
        found = [replace(read(source), source=str(name)) for name, source in data.items()]
    else:
        found = list(map(read, data if isinstance(data, list | tuple) else [data]))
    if not found:
        raise InputError("No data is given. Name some, such as 'demo'.")
    if len({type(data_set) for data_set in found}) > 1:
        raise InputError("EEG and vector data have different methods. Evaluate them apart.")
    names = [data_set.source for data_set in found]
    for index, name in enumerate(names):
        if names.count(name) > 1:
            found[index] = replace(found[index], source=f"{name} ({names[:index].count(name) + 1})")
    return found


def read(source: Any, whole_by_default: bool = False, /, **options: Any) -> DataSet:
    """`options` are those of `load_trials`, with `band` and `window` too; or those of `load_vectors`."""
    if isinstance(source, str | os.PathLike):
        if is_vector_source(os.fspath(source)):
            return load_vectors(os.fspath(source), **options)
        others = {name: value for name, value in options.items() if name not in (*_TIMING, "preparation")}
        others.setdefault("whole_trial", whole_by_default and not has_window(options))
        trials = load_trials(source, preparation=preparation_of(options), **others)
        if trials.preparation and not has_window(options):
            logger.info("%s: the window is %g to %g s. `window=` sets another.", source, *trials.preparation.window)
        return trials
    if unused := set(options) - (set() if isinstance(source, VectorTasks) else {*_COLUMNS, "channels"}):
        raise InputError(f"`{min(unused)}=` applies to data that is read from files, and this is in memory already.")
    if isinstance(source, VectorTasks):
        return source
    trials = in_memory(source)
    for option, (column, noun) in _COLUMNS.items():
        if wanted := as_names(options.get(option), option):
            values = getattr(trials, column)
            trials = trials.select(np.isin(values, list(choose(wanted, values.tolist(), noun, trials.source))))
    if wanted := as_names(options.get("channels"), "channels"):
        trials = trials.pick(match_channels(wanted, trials.ch_names or (), trials.source))
    return trials


def preparation_of(options: Mapping[str, Any]) -> Preparation:
    timing: dict[str, Any] = {name: tuple(options[name]) for name in _TIMING if options.get(name)}
    return replace(options.get("preparation") or Preparation(), **timing)


def has_window(options: Mapping[str, Any]) -> bool:
    return bool(options.get("window") or options.get("preparation"))


def in_memory(source: Any) -> Trials:
    if not (isinstance(source, Trials) or ("mne" in sys.modules and isinstance(source, sys.modules["mne"].BaseEpochs))):
        raise InputError(
            f"The data is a {type(source).__name__}. Give a name, a path, `Trials` or `mne.Epochs`; for arrays, "
            "Trials.of(X, 'epochs', y=y, subject=subjects)."
        )
    trials = as_trials(source)
    return replace(trials, subject=np.where(trials.subject == UNNAMED, "0", trials.subject))


def scored(trials: Trials, condition: Condition | None) -> tuple[Array, Trials]:
    """The condition's labelled trials, after their positions. They are refused now if they would fail later."""
    among = condition.rows if condition else np.ones(len(trials), bool)
    positions = np.flatnonzero(among & (trials.y != UNLABELLED))
    if not len(positions):
        raise InputError(f"{trials.source} has no class labels, and an evaluation needs them. Give y, or `events=`.")
    if dropped := among.sum() - len(positions):
        logger.warning("Dropped %d of %d trials that have no label.", dropped, among.sum())
    trials = as_trials(trials)
    check_orientation(trials)
    covariances_of(trials)
    trials = at(trials, positions)
    for name in in_order(trials.subject):
        if len(classes := set(trials.y[trials.subject == name])) < 2:
            remedy = "Leave it out (`subjects=`), or add a class."
            raise InputError(f"Subject {name} has only the class {classes.pop()}. {remedy}")
    return positions, trials


def at(trials: Trials, positions: Array) -> Trials:
    """With no copy where that is all of them."""
    return trials if len(positions) == len(trials) else trials.select(positions)


def fingerprint(trials: Trials) -> str:
    """Words: a hash of everything, a hash of all but the samples, and a few numbers that stand for the samples."""
    names = "".join("\0".join(column) for column in (trials.y, trials.subject, trials.session, trials.run)).encode()
    exact = hashlib.sha256(np.ascontiguousarray(trials.X).data)
    exact.update(names)
    layout = hashlib.sha256(names + str(trials.X.shape).encode())
    return " ".join([exact.hexdigest(), layout.hexdigest()[:16], *(f"{value:.9f}" for value in _sketch(trials.X))])


def is_same_data(stored: str, found: str) -> bool:
    """Whether two fingerprints differ by no more than two machines' rounding. A lone hash must be equal."""
    old, new = stored.split(), found.split()
    if old[:1] == new[:1]:
        return True
    return len(old) == len(new) > 2 and old[1] == new[1] and dist(map(float, old[2:]), map(float, new[2:])) < 1e-6


def _sketch(X: Array) -> Array:
    """Random projections, which move by about the relative size of any change to the samples or to their order."""
    random = np.random.RandomState(0)  # whose stream, unlike a Generator's, is the same in every NumPy
    weights = random.standard_normal((4, prod(X.shape[1:])))
    rows = (np.nan_to_num(trial.astype(float).ravel(), copy=False, posinf=0, neginf=0) for trial in X)
    projected = np.array([weights @ row for row in rows])
    sizes = np.linalg.norm(projected, axis=1, keepdims=True)
    # A huge artefact must not hide a change elsewhere, nor may a flat trial's rounding be magnified.
    sizes = np.maximum(sizes, np.median(sizes) or 1)
    by_trial = np.c_[projected / sizes, np.log(sizes)]
    return (random.standard_normal(by_trial.shape) * by_trial).sum(axis=0) / np.sqrt(len(X))


def comparable_sessions(trials: Trials) -> Array:
    """Their names, if someone has them all. Names such as dates differ by person, and give way to 1, 2 and so on."""
    own = {name: in_order(trials.session[trials.subject == name]) for name in in_order(trials.subject)}
    if max(map(len, own.values())) == len(set(trials.session)):
        return trials.session
    return np.array([str(own[name].index(one) + 1) for name, one in zip(trials.subject, trials.session, strict=True)])


def conditions_of(trials: Trials, by: str) -> list[Condition]:
    """In serial order. Trials without a value belong to none."""
    columns = {**trials.conditions, "session": comparable_sessions(trials), "run": trials.run}
    spellings = [by] if by in columns else [name for name in columns if name.casefold() == by.casefold()]
    if not spellings:
        raise InputError(
            f"{trials.source} has no condition {by!r} for `by=`. Choose from {', '.join(columns)}, or {DATA_SETS} for "
            "several data sets of the same people. A manifest's other columns and a template's fields are conditions."
        )
    values = np.asarray(columns[spellings[0]]).astype(str)
    if len(names := in_serial_order(values[values != UNNAMED].tolist())) < 2:
        raise InputError(
            f"{trials.source} has {f'only the {by} {listing(names)}' if names else f'no {by}'}, so there is nothing to "
            "compare. Leave out `by=`, or choose another column."
        )
    return [Condition(column=spellings[0], value=name, rows=values == name) for name in names]
