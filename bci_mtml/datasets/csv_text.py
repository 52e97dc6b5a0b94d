"""Finding the header and the rows of a CSV as Excel and people save it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from bci_mtml.datasets.names import folded
from bci_mtml.utils.errors import InputError

Rows = Iterator[tuple[int, list[str]]]  # each with its line
SUFFIXES = (".csv", ".tsv", ".txt")
ENCODING = "utf-8-sig"
HEADER_WITHIN = 50  # rows
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'(\d+)""")  # how Excel users keep 01 from turning into 1


def read_text(path: Path) -> str:
    try:
        return path.read_text(ENCODING)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path}, line {line}: the text is not UTF-8. Save the file as UTF-8, which Excel calls "CSV UTF-8".'
        ) from error


def find_header(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[list[str], Rows, str] | None:
    """The header, the rows below it that hold data, and the delimiter. `is_header` is given folded titles."""
    text = read_text(path)
    for delimiter in ",;\t|":
        rows = rows_of(text, delimiter, path)
        for _, header in islice(rows, HEADER_WITHIN):
            if is_header(titles := list(map(folded, header))):
                return header, (row for row in rows if _holds_data(row[1], titles)), delimiter
    return None


def _holds_data(cells: list[str], titles: list[str]) -> bool:
    """Not a blank row, a comment or a repeat of the header."""
    return any(cells) and not cells[0].startswith("# ") and list(map(folded, cells)) != titles


def rows_of(text: str, delimiter: str, path: Path) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, list(map(_cell, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check the quotation marks.") from error


def _cell(text: str) -> str:
    text = text.replace("\xa0", " ").strip(" \t\n\ufeff\u200b\x1a\0")
    return match[1] or match[2] or "" if (match := _KEPT_AS_TEXT.fullmatch(text)) else text


def without_blank_end(cells: list[str]) -> list[str]:
    """A spreadsheet fills every row up to the widest."""
    return cells[: max((number for number, cell in enumerate(cells, 1) if cell), default=0)]


def as_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def too_many_cells(path: Path, line: object) -> InputError:
    return InputError(
        f"{path}, line {line} has more cells than the header has fields. Write numbers with a decimal point, and put "
        "quotes around a cell that holds the separator."
    )
