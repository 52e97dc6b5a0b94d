"""The record that every vector source becomes.

A user's vectors, from a CSV or an `.npz`.

Isolet, CoIL 2000, Letter and USPS, cut into the tasks of Wang et al. (2019), supplement, section 5.

Telling vector sources from EEG, and sending each to its reader.
"""

import io
import logging
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pooch

from bci_mtml.datasets.csv_text import Rows, find_header, folded, too_many_cells
from bci_mtml.datasets.downloads import fetch
from bci_mtml.datasets.files.listing import is_manifest_header
from bci_mtml.datasets.formats.text_tables import read_header
from bci_mtml.datasets.names import listing
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import array_header, note_inputs, read_arrays
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)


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


_BYTES_PER_CHARACTER = 40  # a short cell as a Python string, and its float
_SINGLE_TASK = "all"
_DIGIT = re.compile(r"\d")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")


@dataclass(frozen=True)
class VectorTable:
    """Each column's name, in lower case, with its cells; and each row's line number."""

    columns: list[tuple[str, tuple[str, ...]]]
    lines: list[int]
    delimiter: str


def is_manifest(path: Path) -> bool:
    """Whether the table has the `file` column of an EEG manifest."""

    def lists_files(header: list[str]) -> bool:
        return "file" in header or is_manifest_header(header)

    return _find_header(path, lists_files) is not None


def _read_table(path: Path, label: str) -> VectorTable:
    """The rows below the first one that names the column `label`."""
    found = _find_header(path, lambda header: label in header and sum(map(bool, header)) > 1)
    if found is None:
        raise InputError(
            f"{path} has no header with a column '{label}' beside the features. "
            f"Name the column of classes '{label}'; in an EEG manifest, name the column of recordings 'file'."
        )
    header = folded(found[0])
    rows = list(found[1])
    delimiter = found[2]
    if not rows:
        raise InputError(f"{path} has a header but no rows. Add one row for each sample.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise too_many_cells(f"{path}, line {line}")
    table = [header, *(cells for _, cells in rows)]
    width = max(map(len, table))
    columns = zip(*(cells + [""] * (width - len(cells)) for cells in table), strict=True)
    return VectorTable([(column[0], column[1:]) for column in columns], [line for line, _ in rows], delimiter)


def _find_header(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[list[str], Rows, str] | None:
    check_memory(path.stat().st_size * _BYTES_PER_CHARACTER, f"Reading {path}", "Save it as an .npz.")
    return find_header(path, lambda header: is_header(folded(header)))


def read_csv(path: Path, label: str, task: str) -> VectorTasks:
    """One sample a row. Every column but the label and the task is a feature."""
    label, task = folded([label.strip(), task.strip()])
    table = _read_table(path, label)
    columns = table.columns
    lines = table.lines
    decimal_comma = table.delimiter != ","
    names = Counter(name for name, _ in columns)
    for name in (label, task):
        if names[name] > 1:
            raise InputError(f"{path} has {names[name]} columns named '{name}'. Keep one.")
    words = {}
    features = []
    for name, cells in columns:
        if name in (label, task):
            words[name] = _names(cells, lines, path, name)
        elif _counts_rows(name, cells):
            logger.warning("%s: the column '%s' only numbers the rows, so it is left out.", path, name)
        elif name and not any(map(_DIGIT.search, cells)):
            logger.warning("%s: the column '%s' holds no numbers, so it is left out.", path, name)
        elif name:
            features.append(_numbers(cells, lines, path, name, decimal_comma))
        elif any(cells):
            line = next(line for line, cell in zip(lines, cells, strict=True) if cell)
            raise InputError(
                f"{path}, line {line}: a value stands in a column with no name. Name the column or delete it."
            )
    if not features:
        raise InputError(f"{path} has no features. Add columns of numbers beside '{label}'.")
    counts = Counter(words[label].tolist())
    if lone := [
        f"'{name}' on line {line}" for name, line in zip(words[label], lines, strict=True) if counts[name] == 1
    ]:
        logger.warning(
            "%s: no other row has the class %s. Mend or delete a misspelt row or a total.", path, listing(lone)
        )
    return _record(np.column_stack(features), words[label], words.get(task), task, path)


def _counts_rows(name: str, cells: Sequence[str]) -> bool:
    """An index, as pandas and R write one. In a file sorted by class it would give the labels away."""
    named_so = name in ("", "id", "index", "row", "unnamed: 0")
    return named_so and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _names(cells: Sequence[str], lines: list[int], path: Path, column: str) -> Array:
    if not all(cells):
        raise InputError(f"{path}, line {lines[cells.index('')]}: '{column}' is empty. Fill it in or delete the row.")
    return _as_text(np.array(cells))


def _numbers(cells: Sequence[str], lines: list[int], path: Path, column: str, decimal_comma: bool) -> Array:
    # A column with both marks has thousands separators, and guessing which is which could be wrong silently.
    swap = decimal_comma and not any("." in cell for cell in cells)
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        try:
            values[index] = float((cell.replace(",", ".") if swap else cell).replace("\u2212", "-"))
        except ValueError:
            values[index] = np.nan
    if not np.isfinite(values).all():
        index = int(np.flatnonzero(~np.isfinite(values))[0])
        raise InputError(
            f"{path}, line {lines[index]}: '{column}' is {repr(cells[index]) if cells[index] else 'empty'}. "
            "A feature must be a plain number, such as 1234.5: correct it, or delete the row or the column."
        )
    return values


def read_npz(path: Path, label: str, task: str) -> VectorTasks:
    """`X` (samples, features), labels and, optionally, tasks."""
    arrays = read_arrays(path)
    if label == "label" and label not in arrays:
        label = "y"
    check_vectors(arrays, [label, task] if task in arrays else [label], path)
    tasks = _as_text(arrays[task]) if task in arrays else None
    return _record(arrays["X"].astype(float), _as_text(arrays[label]), tasks, task, path)


def check_vectors(arrays: dict[str, Array], names: Sequence[str], path: Path) -> None:
    """Check that `X` is a finite matrix and that each named array has a value for each of its rows."""
    for name in ("X", *names):
        if name not in arrays:
            raise InputError(f"{path} has no array '{name}', only {sorted(arrays)}. Save it under that name.")
    X = arrays["X"]
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "fiub":
        raise InputError(f"{path}: X is {X.dtype} of shape {X.shape}. Give real numbers (samples, features).")
    if not np.isfinite(X).all():
        row, column = np.argwhere(~np.isfinite(X))[0]
        raise InputError(f"{path}: X[{row}, {column}] is {X[row, column]}. Fill it in or drop the row.")
    for name in names:
        values = arrays[name]
        if values.shape not in ((len(X),), (len(X), 1)):
            raise InputError(
                f"{path}: '{name}' has the shape {values.shape}. Give one value for each of {len(X)} rows."
            )
        arrays[name] = values = values.ravel()
        missing = np.isnan(values) if values.dtype.kind == "f" else _as_text(values) == ""
        if missing.any():
            raise InputError(f"{path}: {name}[{missing.argmax()}] is missing. Fill it in or drop the row.")


def _as_text(values: Array) -> Array:
    """Labels as text, in which 1 and 1.0 are the same."""
    distinct, inverse = np.unique(values, return_inverse=True)
    names = [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in distinct]
    return np.array([whole[1] if (whole := _WHOLE_NUMBER.fullmatch(name)) else group_name(name) for name in names])[
        inverse
    ]


def _record(X: Array, y: Array, task: Array | None, task_name: str, path: Path) -> VectorTasks:
    if task is None:
        if task_name != "task":
            raise InputError(f"{path} has no '{task_name}' to take the tasks from. Check the name.")
        logger.warning("%s has no 'task', so all of it is one task.", path)
        task = np.full(len(X), _SINGLE_TASK)
    for what, values in (("labels", y), ("tasks", task)):
        distinct = np.unique(values).tolist()
        spellings = Counter(value.casefold() for value in distinct)
        if alike := [value for value in distinct if spellings[value.casefold()] > 1]:
            logger.warning("%s: the %s %s differ only in case, and are kept apart.", path, what, alike)
    return VectorTasks(X, y, task, _shared_rows(X, task), standardise=True, source=path.name)


def _shared_rows(X: Array, task: Array) -> Array:
    """Equal vectors in different tasks are one row. Within a task, each repeat is a separate row."""
    repeats: Counter[tuple[str, bytes]] = Counter()
    ids: dict[tuple[bytes, int], int] = {}
    row = np.empty(len(X), dtype=int)
    for index, (vector, name) in enumerate(zip(map(np.ndarray.tobytes, X), task, strict=True)):
        repeats[name, vector] += 1
        row[index] = ids.setdefault((vector, repeats[name, vector]), len(ids))
    return row


_FOLDER_VARIABLE = "BCI_MTML_DATA"
_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_ISOLET_GROUPS = (1560, 1560, 1560, 1558, 1559)  # 30 speakers x 52 letters, less three lost recordings
# Counted from 0. They have 40, 6, 10, 10, 4 and 2 classes.
_COIL_TARGETS = {"MOSTYPE": 0, "MGEMLEEF": 3, "MOSHOOFD": 4, "MGODRK": 5, "PWAPART": 43, "CARAVAN": 85}
_LETTER_PAIRS = ("a/g", "a/o", "c/e", "f/t", "g/y", "h/n", "m/n", "i/j")
_LETTER_CLASS_SIZE = 1000
_USPS_PAIRS = ("0/1", "2/3", "4/5", "6/7", "8/9")


@dataclass(frozen=True)
class PublicSet:
    """Where a set is published, and how to read it."""

    url: str
    subfolder: str
    files: dict[str, str | None]  # name: SHA-256, where one is known
    parse: Callable[[list[Path]], dict[str, Array]]
    n_features: int
    arrays: tuple[str, ...]


def _parse_isolet(paths: list[Path]) -> dict[str, Array]:
    """Comma-separated features, then the letter as 1. to 26.; the speaker groups follow one another."""
    from unlzw3 import unlzw

    table = np.vstack([np.loadtxt(io.BytesIO(unlzw(path)), delimiter=",", ndmin=2) for path in paths])
    if len(table) != sum(_ISOLET_GROUPS):
        raise ValueError(f"{len(table)} rows where {sum(_ISOLET_GROUPS)} belong")
    task = np.repeat(np.arange(1, 6), _ISOLET_GROUPS)
    return {"X": table[:, :-1], "y": table[:, -1].astype(int), "task": task}


def _parse_coil(paths: list[Path]) -> dict[str, Array]:
    """The evaluation file lacks the last of the 86 columns, which comes in a separate file."""
    training, evaluation, last_column = (np.loadtxt(path, dtype=int, ndmin=2) for path in paths)
    return {"X": np.vstack([training, np.hstack([evaluation, last_column])])}


def _parse_letter(paths: list[Path]) -> dict[str, Array]:
    """Id, letter, next id, word, position, fold, then 16 x 8 pixels."""
    pixels = np.loadtxt(paths[0], dtype=np.uint8, usecols=range(6, 134), ndmin=2)
    return {"X": pixels, "y": np.loadtxt(paths[0], dtype=str, usecols=1, ndmin=1)}


def _parse_usps(paths: list[Path]) -> dict[str, Array]:
    """LIBSVM's format, with the digits 0 to 9 labelled 1 to 10."""
    from sklearn.datasets import load_svmlight_file

    pixels, labels = load_svmlight_file(paths[0], n_features=256, zero_based=False)
    return {"X": pixels.toarray(), "y": labels.astype(int) - 1}


SETS = {
    "isolet": PublicSet(
        f"{_UCI}/isolet",
        "isolet",
        {"isolet1+2+3+4.data.Z": None, "isolet5.data.Z": None},
        _parse_isolet,
        617,
        ("y", "task"),
    ),
    "coil": PublicSet(
        f"{_UCI}/tic-mld",
        "coil2000",
        {
            "ticdata2000.txt": "5d5bdca1be0b9a6c012b93a8c8104761201bd70f7e08764fa67f2cfb26243723",
            "ticeval2000.txt": "fddb767ff809088e8046a4136abde77807de08e1e33871d013f72d7185431ed0",
            "tictgts2000.txt": "0d15ce4120d397c0315d6c00ba29c5e59463afd9fff720d175a376a363ecb9cd",
        },
        _parse_coil,
        86,
        (),
    ),
    "letter": PublicSet(
        "https://ai.stanford.edu/~btaskar/ocr",
        "letter",
        {"letter.data.gz": "4ef9522ffeaa68cad889ad8d02ad3fca411fe6a656546c236a183866157b3b34"},
        _parse_letter,
        128,
        ("y",),
    ),
    "usps": PublicSet(
        "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass",
        "usps",
        {"usps.bz2": "3771e9dd6ba685185f89867b6e249233dd74652389f263963b3b741e994b034f"},
        _parse_usps,
        256,
        ("y",),
    ),
}


def read_public_set(name: str, folder: str | Path | None) -> dict[str, Array]:
    """A whole set: `NAME.npz` or the published files from the folder; with no folder, a download."""
    published = SETS[name]
    folder = folder or os.environ.get(_FOLDER_VARIABLE)
    if not folder:
        paths = _download(published)
    elif (packed := Path(folder).expanduser() / f"{name}.npz").is_file():
        note_inputs([packed])
        return _checked(read_arrays(packed), published, packed)
    else:
        paths = _find(published, packed)
    note_inputs(paths)
    try:
        arrays = published.parse(paths)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{paths[0].parent}: {', '.join(published.files)} cannot be read as the {name} set ({error}). "
            f"Delete what is there and fetch it again from {published.url}/."
        ) from error
    return _checked(arrays, published, paths[0])


def _find(published: PublicSet, packed: Path) -> list[Path]:
    for place in (packed.parent / published.subfolder, packed.parent):
        paths = [place / file for file in published.files]
        if all(path.is_file() for path in paths):
            return paths
    raise InputError(
        f"{packed.parent} does not hold the {packed.stem} set. Put {', '.join(published.files)} from "
        f"{published.url}/ in {packed.parent / published.subfolder}, or give no folder (and unset "
        f"{_FOLDER_VARIABLE}) to have it downloaded."
    )


def _download(published: PublicSet) -> list[Path]:
    cache = Path(pooch.os_cache("bci-mtml")) / published.subfolder
    return [fetch(f"{published.url}/{file}", cache / file, known_hash=sha) for file, sha in published.files.items()]


def _checked(arrays: dict[str, Array], published: PublicSet, path: Path) -> dict[str, Array]:
    check_vectors(arrays, published.arrays, path)
    if (found := arrays["X"].shape[1]) != published.n_features:
        raise InputError(
            f"{path} has {found} features, and the published set has {published.n_features}. "
            "To use other data, give the file's path in place of the set's name."
        )
    return arrays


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


_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def is_vector_source(source: str | Path) -> bool:
    """Whether `source` names a benchmark set, an `.npz` whose X is 2-D, or a CSV that is no recording or manifest."""
    if _is_benchmark(source):
        return True
    path = Path(source)
    if not path.is_file():
        return False
    if path.suffix.lower() == ".npz":
        return _holds_vectors(path)
    return path.suffix.lower() in _TABLE_SUFFIXES and not read_header(path) and not is_manifest(path)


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
    path = Path(source)
    note_inputs([path])
    if _is_benchmark(source):
        data = BUILDERS[str(source).lower()](folder)
    elif not path.is_file():
        raise InputError(f"{source}: no such file. Give a CSV, an .npz, or one of {', '.join(BUILDERS)}.")
    elif path.suffix.lower() == ".npz":
        data = read_npz(path, label, task)
    elif path.suffix.lower() in _TABLE_SUFFIXES:
        data = read_csv(path, label, task)
    else:
        raise InputError(f"{source}: vector data must be a .csv or an .npz file. Save it as one of them.")
    return data if standardise is None else replace(data, standardise=standardise)


def _is_benchmark(source: str | Path) -> bool:
    return str(source).lower() in BUILDERS


def _holds_vectors(path: Path) -> bool:
    """Read X's header alone. What is wrong with a damaged file is for its reader to say."""
    try:
        with zipfile.ZipFile(path) as archive:
            return len(array_header(archive, "X.npy")[0]) == 2
    except Exception:
        return False
