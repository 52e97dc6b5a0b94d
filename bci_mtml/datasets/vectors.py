"""Vector data: a user's CSV or `.npz`, and the four public sets as Wang et al. (2019, supplement 5) cut them."""

import io
import logging
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from bci_mtml.datasets.csv_text import SUFFIXES, Rows, as_number, find_header, too_many_cells
from bci_mtml.datasets.files.layout import is_manifest_header
from bci_mtml.datasets.formats.text_tables import read_header
from bci_mtml.datasets.names import folded, listing
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import array_header, note_inputs, read_arrays
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)

Arrays = dict[str, Array]
_BYTES_PER_CHARACTER = 40  # a short cell as a Python string, and its float
_INDEX_TITLES = ("", "id", "index", "row", "unnamed: 0")  # as pandas and R write them
_FOLDER_VARIABLE = "BCI_MTML_DATA"
_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass"
_ISOLET_FILES = {"isolet1+2+3+4.data.Z": None, "isolet5.data.Z": None}
_ISOLET_GROUPS = (1560, 1560, 1560, 1558, 1559)  # 30 speakers x 52 letters, less three lost recordings
_COIL_FILES = {
    "ticdata2000.txt": "5d5bdca1be0b9a6c012b93a8c8104761201bd70f7e08764fa67f2cfb26243723",
    "ticeval2000.txt": "fddb767ff809088e8046a4136abde77807de08e1e33871d013f72d7185431ed0",
    "tictgts2000.txt": "0d15ce4120d397c0315d6c00ba29c5e59463afd9fff720d175a376a363ecb9cd",
}
# Counted from 0. They have 40, 6, 10, 10, 4 and 2 classes.
_COIL_TARGETS = {"MOSTYPE": 0, "MGEMLEEF": 3, "MOSHOOFD": 4, "MGODRK": 5, "PWAPART": 43, "CARAVAN": 85}
_LETTER_FILES = {"letter.data.gz": "4ef9522ffeaa68cad889ad8d02ad3fca411fe6a656546c236a183866157b3b34"}
_LETTER_PAIRS = ("a/g", "a/o", "c/e", "f/t", "g/y", "h/n", "m/n", "i/j")
_LETTER_CLASS_SIZE = 1000
_USPS_FILES = {"usps.bz2": "3771e9dd6ba685185f89867b6e249233dd74652389f263963b3b741e994b034f"}
_USPS_PAIRS = ("0/1", "2/3", "4/5", "6/7", "8/9")


@dataclass(frozen=True, eq=False)
class VectorTasks:
    """Labelled vectors, each in one task. Nothing has been fitted to them.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features)
    y, task : ndarray of str, shape (n_samples,)
    row : ndarray of int, shape (n_samples,)
        The underlying row, equal where tasks share one. Split on it, so that no task trains on a row that
        another is tested on.
    n_components : int or None
        The size of the PCA to fit on the training rows, if any.
    standardise : bool
        Whether to scale the features to unit variance, on the training rows.
    source : str
        The set's name, or the file's.
    """

    X: Array
    y: Array
    task: Array
    row: Array
    n_components: int | None = None
    standardise: bool = False
    source: str = ""


def load_vectors(
    source: str | Path,
    *,
    folder: str | Path | None = None,
    label: str = "label",
    task: str = "task",
    standardise: bool | None = None,
) -> VectorTasks:
    """Load vectors with their labels and tasks.

    Parameters
    ----------
    source : str or Path
        `isolet`, `coil`, `letter` or `usps`, in any case; or a CSV or `.npz` file.
    folder : str or Path, optional
        Where the benchmark sets are; by default, the variable BCI_MTML_DATA. With neither, they are
        downloaded once into the user's cache.
    label, task : str
        The names of these columns or arrays in a file. An `.npz` may call its labels `y`. A file with no
        `task` is one task.
    standardise : bool, optional
        Overrides the record's advice, which is yes for a file, whose columns may differ in unit, and no
        for the benchmark sets, as in the paper.
    """
    note_inputs([path := Path(source)])
    if (name := str(source).lower()) in SETS:
        data = BUILDERS[name](read_public_set(name, folder))
    elif not path.is_file():
        raise InputError(f"{source}: no such file. Give a CSV, an .npz, or one of {', '.join(SETS)}.")
    elif path.suffix.lower() == ".npz":
        data = _read_npz(path, label, task)
    elif path.suffix.lower() in SUFFIXES:
        data = _read_csv(path, folded(label.strip()), folded(task.strip()))
    else:
        raise InputError(f"{source}: vector data must be a .csv or an .npz file. Save it as one of them.")
    return data if standardise is None else replace(data, standardise=standardise)


def is_vector_source(source: str | Path) -> bool:
    """Whether `source` names a benchmark set, an `.npz` whose X is 2-D, or a CSV that is no recording or manifest."""
    path = Path(source)
    if path.suffix.lower() == ".npz" and path.is_file():
        with suppress(Exception), zipfile.ZipFile(path) as archive:  # what is wrong with it is for its reader to say
            return len(array_header(archive, "X.npy")[0]) == 2
    if path.suffix.lower() in SUFFIXES and path.is_file() and not read_header(path):
        return not _find_header(path, lambda titles: "file" in titles or is_manifest_header(titles))
    return str(source).lower() in SETS


def _find_header(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[list[str], Rows, str] | None:
    check_memory(path.stat().st_size * _BYTES_PER_CHARACTER, f"Reading {path}", "Save it as an .npz.")
    return find_header(path, is_header)


def _read_csv(path: Path, label: str, task: str) -> VectorTasks:
    """One sample a row. Every column but the label and the task is a feature."""
    if (found := _find_header(path, lambda titles: label in titles and sum(map(bool, titles)) > 1)) is None:
        raise InputError(
            f"{path} has no header with a column '{label}' beside the features. "
            f"Name the column of classes '{label}'; in an EEG manifest, name the column of recordings 'file'."
        )
    titles, rows, delimiter = list(map(folded, found[0])), dict(found[1]), found[2]
    if not (lines := list(rows)):
        raise InputError(f"{path} has a header but no rows. Add one row for each sample.")
    if too_long := [line for line, cells in rows.items() if any(cells[len(titles) :])]:
        raise too_many_cells(path, too_long[0])
    words, features = {}, []
    for name, *cells in zip_longest(titles, *rows.values(), fillvalue=""):
        if name in (label, task):
            if name in words:
                raise InputError(f"{path} has {titles.count(name)} columns named '{name}'. Keep one.")
            if not all(cells):
                line = lines[cells.index("")]
                raise InputError(f"{path}, line {line}: '{name}' is empty. Fill it in or delete the row.")
            words[name] = _as_text(np.array(cells))
        elif name in _INDEX_TITLES and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells):
            # In a file sorted by class it would give the labels away.
            logger.warning("%s: the column '%s' only numbers the rows, so it is left out.", path, name)
        elif name and not re.search(r"\d", "".join(cells)):
            logger.warning("%s: the column '%s' holds no numbers, so it is left out.", path, name)
        elif name:
            features.append(_numbers(cells, lines, path, name, delimiter))
        elif any(cells):
            line = next(line for line, cell in zip(lines, cells, strict=True) if cell)
            raise InputError(f"{path}, line {line}: a value stands in a column with no name. Name it or delete it.")
    if not features:
        raise InputError(f"{path} has no features. Add columns of numbers beside '{label}'.")
    names, first, counts = np.unique(words[label], return_index=True, return_counts=True)
    if (counts == 1).any():
        lone = listing(f"'{names[index]}' on line {lines[first[index]]}" for index in np.flatnonzero(counts == 1))
        logger.warning("%s: no other row has the class %s. Mend or delete a misspelt row or a total.", path, lone)
    return _record(np.column_stack(features), words[label], words.get(task), task, path)


def _numbers(cells: list[str], lines: list[int], path: Path, column: str, delimiter: str) -> Array:
    # A column with both marks has thousands separators, and guessing which is which could be wrong silently.
    decimal_comma = delimiter != "," and "." not in "".join(cells)
    values = np.array([as_number(cell) if decimal_comma or "," not in cell else None for cell in cells], float)
    if (wrong := ~np.isfinite(values)).any():
        line, cell = lines[wrong.argmax()], cells[wrong.argmax()]
        raise InputError(
            f"{path}, line {line}: '{column}' is {repr(cell) if cell else 'empty'}. "
            "A feature must be a plain number, such as 1234.5: correct it, or delete the row or the column."
        )
    return values


def _read_npz(path: Path, label: str, task: str) -> VectorTasks:
    arrays = read_arrays(path)
    label = "y" if label == "label" and label not in arrays else label
    _check_arrays(arrays, [label, task] if task in arrays else [label], path)
    tasks = _as_text(arrays[task]) if task in arrays else None
    return _record(arrays["X"].astype(float), _as_text(arrays[label]), tasks, task, path)


def _check_arrays(arrays: Arrays, names: Sequence[str], path: Path) -> None:
    """That `X` is a finite matrix, and that each named array has a value for each of its rows. Those are flattened."""
    if absent := [name for name in ("X", *names) if name not in arrays]:
        raise InputError(f"{path} has no array '{absent[0]}', only {sorted(arrays)}. Save it under that name.")
    X = arrays["X"]
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "fiub":
        raise InputError(f"{path}: X is {X.dtype} of shape {X.shape}. Give real numbers (samples, features).")
    if not np.isfinite(X).all():
        row, column = np.argwhere(~np.isfinite(X))[0]
        raise InputError(f"{path}: X[{row}, {column}] is {X[row, column]}. Fill it in or drop the row.")
    for name in names:
        if (shape := arrays[name].shape) not in ((len(X),), (len(X), 1)):
            raise InputError(f"{path}: '{name}' has the shape {shape}. Give one value for each of {len(X)} rows.")
        arrays[name] = values = arrays[name].ravel()
        if (missing := np.isnan(values) if values.dtype.kind == "f" else _as_text(values) == "").any():
            raise InputError(f"{path}: {name}[{missing.argmax()}] is missing. Fill it in or drop the row.")


def _as_text(values: Array) -> Array:
    """Labels as text, in which 1 and 1.0 are the same."""
    distinct, inverse = np.unique(values, return_inverse=True)
    names = [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in distinct]
    return np.array([re.sub(r"^(-?\d+)[.,]0+\Z", r"\1", group_name(name)) for name in names])[inverse]


def _record(X: Array, y: Array, task: Array | None, task_name: str, path: Path) -> VectorTasks:
    if task is None:
        if task_name != "task":
            raise InputError(f"{path} has no '{task_name}' to take the tasks from. Check the name.")
        logger.warning("%s has no 'task', so all of it is one task.", path)
        task = np.full(len(X), "all")
    for what, distinct in (("labels", np.unique(y).tolist()), ("tasks", np.unique(task).tolist())):
        spellings = Counter(map(str.casefold, distinct))
        if alike := [value for value in distinct if spellings[value.casefold()] > 1]:
            logger.warning("%s: the %s %s differ only in case, and are kept apart.", path, what, alike)
    # Equal vectors in different tasks are one row. Within a task, each repeat is a separate row.
    repeats: Counter[tuple[str, bytes]] = Counter()
    ids: dict[tuple[bytes, int], int] = {}
    rows = []
    for vector, name in zip(map(np.ndarray.tobytes, X), task, strict=True):
        repeats[name, vector] += 1
        rows.append(ids.setdefault((vector, repeats[name, vector]), len(ids)))
    return VectorTasks(X, y, task, np.array(rows), standardise=True, source=path.name)


def read_public_set(name: str, folder: str | Path | None) -> Arrays:
    """A whole set: `NAME.npz` or the published files from the folder; with no folder, a download."""
    published = SETS[name]
    paths = _published_files(name, folder or os.environ.get(_FOLDER_VARIABLE))
    note_inputs(paths)
    try:
        arrays = read_arrays(paths[0]) if paths[0].suffix == ".npz" else published.parse(paths)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{paths[0].parent}: {', '.join(path.name for path in paths)} cannot be read as the {name} set ({error}). "
            f"Delete what is there and fetch it again from {published.url}/."
        ) from error
    _check_arrays(arrays, published.arrays, paths[0])
    if (found := arrays["X"].shape[1]) != published.n_features:
        raise InputError(
            f"{paths[0]} has {found} features, and the published set has {published.n_features}. "
            "To use other data, give the file's path in place of the set's name."
        )
    return arrays


def _published_files(name: str, given: str | Path | None) -> list[Path]:
    url, files, subfolder = SETS[name].url, SETS[name].files, SETS[name].subfolder
    if not given:
        from pooch import os_cache

        from bci_mtml.datasets.downloads import fetch

        cache = Path(os_cache("bci-mtml")) / subfolder
        return [fetch(f"{url}/{file}", cache / file, known_hash=sha) for file, sha in files.items()]
    folder = Path(given).expanduser()
    for place, names in ((folder, [f"{name}.npz"]), (folder / subfolder, list(files)), (folder, list(files))):
        if all((place / file).is_file() for file in names):
            return [place / file for file in names]
    raise InputError(
        f"{folder} does not hold the {name} set. Put {', '.join(files)} from {url}/ in {folder / subfolder}, or "
        f"give no folder (and unset {_FOLDER_VARIABLE}) to have it downloaded."
    )


def _parse_isolet(paths: list[Path]) -> Arrays:
    """Comma-separated features, then the letter as 1. to 26.; the speaker groups follow one another."""
    from unlzw3 import unlzw

    table = np.vstack([np.loadtxt(io.BytesIO(unlzw(path)), delimiter=",", ndmin=2) for path in paths])
    if len(table) != sum(_ISOLET_GROUPS):
        raise ValueError(f"{len(table)} rows where {sum(_ISOLET_GROUPS)} belong")
    return {"X": table[:, :-1], "y": table[:, -1].astype(int), "task": np.repeat(np.arange(1, 6), _ISOLET_GROUPS)}


def _isolet(arrays: Arrays) -> VectorTasks:
    """Five groups of speakers, each with the 26 letters."""
    X, y, task = arrays["X"].astype(float), arrays["y"].astype(str), arrays["task"].astype(str)
    return VectorTasks(X, y, task, np.arange(len(X)), n_components=100, source="Isolet")


def _parse_coil(paths: list[Path]) -> Arrays:
    """The evaluation file lacks the last of the 86 columns, which comes in a separate file."""
    training, evaluation, last_column = (np.loadtxt(path, dtype=int, ndmin=2) for path in paths)
    return {"X": np.vstack([training, np.hstack([evaluation, last_column])])}


def _coil(arrays: Arrays) -> VectorTasks:
    """Six columns are the targets, each predicted for every customer from the other 80."""
    table, targets = arrays["X"], list(_COIL_TARGETS.values())
    row = np.tile(np.arange(len(table)), len(targets))
    X = np.delete(table, targets, axis=1).astype(float)[row]
    y = table[:, targets].T.ravel().astype(int).astype(str)
    return VectorTasks(X, y, np.repeat(list(_COIL_TARGETS), len(table)), row, source="CoIL")


def _parse_letter(paths: list[Path]) -> Arrays:
    """Id, letter, next id, word, position, fold, then 16 x 8 pixels."""
    pixels = np.loadtxt(paths[0], dtype=np.uint8, usecols=range(6, 134), ndmin=2)
    return {"X": pixels, "y": np.loadtxt(paths[0], dtype=str, usecols=1, ndmin=1)}


def _letter(arrays: Arrays) -> VectorTasks:
    # The file is ordered by word, so its first rows would come from a few words only. The legacy generator's
    # stream is frozen, which keeps the tasks the same in every NumPy.
    order = np.random.RandomState(0).permutation(len(arrays["y"]))
    return _pairs(arrays, _LETTER_PAIRS, order, "Letter", _LETTER_CLASS_SIZE)


def _parse_usps(paths: list[Path]) -> Arrays:
    """LIBSVM's format, with the digits 0 to 9 labelled 1 to 10."""
    from sklearn.datasets import load_svmlight_file

    pixels, labels = load_svmlight_file(paths[0], n_features=256, zero_based=False)
    return {"X": pixels.toarray(), "y": labels.astype(int) - 1}


def _usps(arrays: Arrays) -> VectorTasks:
    return replace(_pairs(arrays, _USPS_PAIRS, np.arange(len(arrays["y"])), "USPS"), n_components=64)


def _pairs(arrays: Arrays, pairs: Sequence[str], order: Array, source: str, most: int | None = None) -> VectorTasks:
    """A task for each pair of classes. With `most`, it is balanced, and has the first so many of each in `order`."""
    y = arrays["y"].astype(str)
    rows = []
    for pair in pairs:
        classes = [order[y[order] == label] for label in pair.split("/")]
        if not (smaller := min(map(len, classes))):
            raise InputError(f"This copy of {source} lacks a class of the task {pair}. Use the whole set.")
        size = most and min(most, smaller)
        rows.append(np.sort(np.concatenate([members[:size] for members in classes])))
    row, task = np.concatenate(rows), np.repeat(pairs, list(map(len, rows)))
    return VectorTasks(arrays["X"][row].astype(float), y[row], task, row, source=source)


@dataclass(frozen=True)
class PublicSet:
    url: str
    subfolder: str
    files: Mapping[str, str | None]  # name: SHA-256, where one is known
    parse: Callable[[list[Path]], Arrays]
    n_features: int
    arrays: tuple[str, ...] = ("y",)


SETS = {
    "isolet": PublicSet(f"{_UCI}/isolet", "isolet", _ISOLET_FILES, _parse_isolet, 617, ("y", "task")),
    "coil": PublicSet(f"{_UCI}/tic-mld", "coil2000", _COIL_FILES, _parse_coil, 86, ()),
    "letter": PublicSet("https://ai.stanford.edu/~btaskar/ocr", "letter", _LETTER_FILES, _parse_letter, 128),
    "usps": PublicSet(_LIBSVM, "usps", _USPS_FILES, _parse_usps, 256),
}
BUILDERS = {"isolet": _isolet, "coil": _coil, "letter": _letter, "usps": _usps}
