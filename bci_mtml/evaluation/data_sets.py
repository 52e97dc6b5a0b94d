"""`data=` of an evaluation: names, paths, `Trials`, `mne.Epochs` and vectors, each under a name of its own."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.data.channels import match_channels
from bci_mtml.data.inputs import as_trials
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import UNNAMED, Trials
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.names import choose
from bci_mtml.datasets.request import as_names
from bci_mtml.datasets.vectors import VectorTasks, is_vector_source, load_vectors

DataSet = Trials | VectorTasks
_TIMING = ("band", "window")
_COLUMNS = {"subjects": ("subject", "subject"), "sessions": ("session", "session"), "classes": ("y", "class")}


def read_all(data: Any, read: Callable[[Any], DataSet]) -> list[DataSet]:
    """From one data set, a list of them, or a dict by name. A name that comes twice is numbered."""
    if isinstance(data, Mapping):
        found = [replace(read(source), source=str(name)) for name, source in data.items()]
    else:
        found = list(map(read, data if isinstance(data, list | tuple) else [data]))
    if not found:
        raise InputError("No data is given. Name some, such as 'demo'.")
    if len({type(own) for own in found}) > 1:
        raise InputError("EEG and vector data have different methods. Evaluate them apart.")
    names = [own.source for own in found]
    return [
        replace(own, source=f"{own.source} ({names[:index].count(own.source) + 1})")
        if names.count(own.source) > 1
        else own
        for index, own in enumerate(found)
    ]


def read(source: Any, **options: Any) -> DataSet:
    """`options` are those of `load_trials`, with `band` and `window` too; or those of `load_vectors`."""
    if isinstance(source, str | os.PathLike):
        if is_vector_source(os.fspath(source)):
            return load_vectors(os.fspath(source), **options)
        others = {name: value for name, value in options.items() if name not in (*_TIMING, "preparation")}
        return load_trials(source, preparation=preparation_of(options), **others)
    if unused := set(options) - (set() if isinstance(source, VectorTasks) else {*_COLUMNS, "channels"}):
        raise InputError(f"`{min(unused)}=` applies to data that is read from files, and this is in memory already.")
    return source if isinstance(source, VectorTasks) else _selected(in_memory(source), options)


def preparation_of(options: Mapping[str, Any]) -> Preparation:
    timing: dict[str, Any] = {name: tuple(options[name]) for name in _TIMING if options.get(name)}
    return replace(options.get("preparation") or Preparation(), **timing)


def in_memory(source: Any) -> Trials:
    if not (isinstance(source, Trials) or ("mne" in sys.modules and isinstance(source, sys.modules["mne"].BaseEpochs))):
        raise InputError(
            f"The data is a {type(source).__name__}. Give a name, a path, `Trials` or `mne.Epochs`; for arrays, "
            "Trials.of(X, 'epochs', y=y, subject=subjects)."
        )
    trials = as_trials(source)
    return replace(trials, subject=np.where(trials.subject == UNNAMED, "0", trials.subject))


def _selected(trials: Trials, options: Mapping[str, Any]) -> Trials:
    for option, (column, noun) in _COLUMNS.items():
        if wanted := as_names(options.get(option), option):
            values = getattr(trials, column)
            trials = trials.select(np.isin(values, list(choose(wanted, values.tolist(), noun, trials.source))))
    if wanted := as_names(options.get("channels"), "channels"):
        trials = trials.pick(match_channels(wanted, trials.ch_names or (), trials.source))
    return trials
