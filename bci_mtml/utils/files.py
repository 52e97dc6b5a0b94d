"""Writing files whole or not at all, never over an input, and reading arrays without pickle."""

import csv
import errno
import json
import math
import os
import re
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?")
_INPUTS: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within this block, which is one command, no file that was given to `note_inputs` can be replaced."""
    token = _INPUTS.set(set())
    try:
        yield
    finally:
        _INPUTS.reset(token)


def note_inputs(paths: Iterable[str | os.PathLike[str]]) -> None:
    if (inputs := _INPUTS.get()) is not None:
        inputs.update(map(Path, paths))


def check_replaceable(path: Path) -> None:
    """Refuse a folder, a device, and an input under any name or link."""
    if not os.path.exists(path):
        return
    if not path.is_file():
        raise InputError(f"{path} is a {'folder' if path.is_dir() else 'device or pipe'}; give the name of a file.")
    for other in _INPUTS.get() or ():
        if os.path.exists(other) and path.samefile(other):
            raise InputError(f"Writing {path} would overwrite an input of this command. Give another name.")


def scratch_for(path: Path) -> Path:
    return path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.part")


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends without error."""
    path = Path(path)
    check_replaceable(path)
    scratch = scratch_for(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:  # it names the scratch file, or none
        cause = f"{error.filename} is no folder" if isinstance(error, FileExistsError) else error.strerror or error
        raise OSError(error.errno or errno.EIO, f"Cannot be written ({cause})", str(path)) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_arrays(path: str | Path, arrays: Mapping[str, Array]) -> None:
    """Write an `.npz` archive atomically, under exactly the given name, with its members in this order."""
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: str | Path) -> dict[str, Array]:
    """Read an `.npz` archive. Pickled, damaged and oversized content is refused."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file.")
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            _check_directory(archive)
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            size = sum(_declared_bytes(archive, name, path) for name in names)
            check_memory(size, f"{path}: its arrays", "Split it into smaller files.")
            return {name[:-4]: _read_member(archive, name) for name in names}
        except (InputError, MemoryError):
            raise
        except Exception as error:  # one flipped bit can raise anything from TokenError to RuntimeError
            raise InputError(
                f"{path} is truncated, damaged, or not an .npz archive ({str(error)[:200]}). Copy or save it again."
            ) from error


def write_archive(path: str | Path, name: str, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Write an `.npz` whose first member, `name`, holds `header` as JSON in UTF-8 bytes."""
    text = json.dumps(header, default=lambda value: value.tolist())  # NumPy's numbers and arrays
    write_arrays(path, {name: np.frombuffer(text.encode(), np.uint8), **arrays})


def is_archive(path: str | Path, name: str) -> bool:
    """Whether `write_archive` wrote the file with this `name`. That survives truncation."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return f"{name}.npy".encode() in file.read(64 + len(name))


def read_archive(path: str | Path, name: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the other arrays of a file from `write_archive`."""
    arrays = read_arrays(path)
    with suppress(KeyError, ValueError, RecursionError):
        if isinstance(header := json.loads(arrays.pop(name).tobytes()), dict):
            return header, arrays
    raise InputError(f"{path} is damaged: it has no readable header '{name}'. Copy or save it again.")


def _check_directory(archive: zipfile.ZipFile) -> None:
    """The zip directory has no checksum, and damage to it can hide a member."""
    for member in archive.infolist():
        archive.open(member).close()  # compares the name with the member's own
        if b"PK\x01\x02" in member.comment:
            raise zipfile.BadZipFile(f"the entry of {member.filename} runs into the next")


def _read_member(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member)
        if member.read(1):  # the checksum is tested only at the member's end
            raise zipfile.BadZipFile(f"{name} is longer than its header says")
    return array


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
