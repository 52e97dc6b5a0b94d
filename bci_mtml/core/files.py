"""Writing files whole or not at all, and reading arrays without pickle."""

import csv
import math
import os
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?")


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends without error."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_arrays(path: str | Path, arrays: dict[str, Array]) -> None:
    """Write an `.npz` archive atomically, under exactly the given name."""
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_arrays(path: str | Path) -> dict[str, Array]:
    """Read an `.npz` archive. Pickled, damaged and oversized content is refused."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file.")
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            size = sum(_declared_bytes(archive, name, path) for name in names)
            check_memory(size, f"{path}: its arrays", "Split it into smaller files.")
            return {name[:-4]: np.lib.format.read_array(archive.open(name)) for name in names}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise InputError(f"{path} is truncated, or is not an .npz archive ({error}). Copy or save it again.") from error


def array_header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type that a member declares, without reading its data."""
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(member)
    return shape, dtype


def _declared_bytes(archive: zipfile.ZipFile, name: str, path: str | Path) -> int:
    shape, dtype = array_header(archive, name)
    if dtype.hasobject:
        raise InputError(
            f"{path}: '{name[:-4]}' holds pickled Python objects, which are never loaded. "
            "Save it as numbers or text, for example with np.asarray(values, dtype=str)."
        )
    return math.prod(shape) * dtype.itemsize


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV atomically. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic_path(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, header))
        writer.writerows(map(_as_cell, row) for row in rows)


def _as_cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return "" if isinstance(value, float) and math.isnan(value) else value
