"""Cutting the four sets into the tasks of Wang et al. (2019), supplement, section 5."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.datasets.vectors.public_sets import read_public_set
from bci_mtml.datasets.vectors.record import VectorTasks

# Counted from 0. They have 40, 6, 10, 10, 4 and 2 classes.
_COIL_TARGETS = {"MOSTYPE": 0, "MGEMLEEF": 3, "MOSHOOFD": 4, "MGODRK": 5, "PWAPART": 43, "CARAVAN": 85}
_LETTER_PAIRS = ("a/g", "a/o", "c/e", "f/t", "g/y", "h/n", "m/n", "i/j")
_LETTER_CLASS_SIZE = 1000
_USPS_PAIRS = ("0/1", "2/3", "4/5", "6/7", "8/9")


def _isolet(folder: str | Path | None) -> VectorTasks:
    """Five groups of speakers, each with the 26 letters."""
    arrays = read_public_set("isolet", folder)
    X, y, task = arrays["X"].astype(float), arrays["y"].astype(str), arrays["task"].astype(str)
    return VectorTasks(X, y, task, np.arange(len(X)), n_components=100, source="Isolet")


def _coil(folder: str | Path | None) -> VectorTasks:
    """Six columns are the targets, each predicted for every customer from the other 80."""
    table = read_public_set("coil", folder)["X"]
    targets = list(_COIL_TARGETS.values())
    row = np.tile(np.arange(len(table)), len(targets))
    X = np.delete(table, targets, axis=1).astype(float)[row]
    y = table[:, targets].T.ravel().astype(int).astype(str)
    return VectorTasks(X, y, np.repeat(list(_COIL_TARGETS), len(table)), row, source="CoIL")


def _letter(folder: str | Path | None) -> VectorTasks:
    """Eight pairs of letters, balanced, with up to 1,000 of each."""
    arrays = read_public_set("letter", folder)
    # The file is ordered by word, so its first rows would come from a few words only. The legacy generator's
    # stream is frozen, which keeps the tasks the same in every NumPy.
    order = np.random.RandomState(0).permutation(len(arrays["y"]))
    rows = {}
    for pair in _LETTER_PAIRS:
        classes = [order[found] for found in _find_pair(arrays["y"][order], pair, "Letter")]
        size = min(_LETTER_CLASS_SIZE, *map(len, classes))
        rows[pair] = np.concatenate([members[:size] for members in classes])
    return _from_rows(arrays, rows, None, "Letter")


def _usps(folder: str | Path | None) -> VectorTasks:
    """Five pairs of digits."""
    arrays = read_public_set("usps", folder)
    rows = {pair: np.concatenate(_find_pair(arrays["y"], pair, "USPS")) for pair in _USPS_PAIRS}
    return _from_rows(arrays, rows, 64, "USPS")


def _find_pair(y: Array, pair: str, name: str) -> list[Array]:
    classes = [np.flatnonzero(y.astype(str) == label) for label in pair.split("/")]
    if not all(map(len, classes)):
        raise InputError(f"This copy of {name} lacks a class of the task {pair}. Use the whole set.")
    return classes


def _from_rows(arrays: dict[str, Array], rows: dict[str, Array], n_components: int | None, source: str) -> VectorTasks:
    row = np.concatenate([np.sort(members) for members in rows.values()])
    task = np.repeat(list(rows), [len(members) for members in rows.values()])
    X, y = arrays["X"][row].astype(float), arrays["y"][row].astype(str)
    return VectorTasks(X, y, task, row, n_components, source=source)


BUILDERS: dict[str, Callable[[str | Path | None], VectorTasks]] = {
    "isolet": _isolet,
    "coil": _coil,
    "letter": _letter,
    "usps": _usps,
}
