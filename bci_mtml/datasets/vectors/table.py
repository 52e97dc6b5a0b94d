"""Finding the header and the columns of a CSV of vectors."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from bci_mtml.core.errors import InputError
from bci_mtml.core.limits import check_memory
from bci_mtml.datasets.manifest import _cell, _column_name

_HEADER_WITHIN = 50  # rows
_BYTES_PER_CHARACTER = 40  # a short cell as a Python string, and its float


@dataclass(frozen=True)
class Table:
    """Each column's name, in lower case, with its cells; and each row's line number."""

    columns: list[tuple[str, tuple[str, ...]]]
    lines: list[int]
    delimiter: str


def is_manifest(path: Path) -> bool:
    """Whether the table has the `file` column of an EEG manifest."""

    def lists_files(header: list[str]) -> bool:
        return "file" in header or {"file", "subject"} <= set(map(_column_name, header))

    return _find_header(path, lists_files) is not None


def read_table(path: Path, label: str) -> Table:
    """The rows below the first one that names the column `label`."""
    found = _find_header(path, lambda header: label in header and sum(map(bool, header)) > 1)
    if found is None:
        raise InputError(
            f"{path} has no header with a column '{label}' beside the features. "
            f"Name the column of classes '{label}'; in an EEG manifest, name the column of recordings 'file'."
        )
    header, below, delimiter = found
    rows = [
        (line, cells)
        for line, cells in below
        if any(cells) and not cells[0].startswith("# ") and _folded(cells) != header
    ]
    if not rows:
        raise InputError(f"{path} has a header but no rows. Add one row for each sample.")
    table = [header, *(cells for _, cells in rows)]
    width = max(map(len, table))
    columns = zip(*(cells + [""] * (width - len(cells)) for cells in table), strict=True)
    return Table([(column[0], column[1:]) for column in columns], [line for line, _ in rows], delimiter)


def _find_header(
    path: Path, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], Iterator[tuple[int, list[str]]], str] | None:
    check_memory(path.stat().st_size * _BYTES_PER_CHARACTER, f"Reading {path}", "Save it as an .npz.")
    text = from_bytes(path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    for delimiter in ",;\t|":
        rows = _rows(str(text or ""), delimiter, path)
        for _, cells in islice(rows, _HEADER_WITHIN):
            if is_header(header := _folded(cells)):
                return header, rows, delimiter
    return None


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [_cell(cell) for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check the quotation marks.") from error


def _folded(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in cells]
