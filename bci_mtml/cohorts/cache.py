"""Summaries of people and fitted cohorts on disk. An entry that is absent or damaged is made anew."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import mne

from bci_mtml.core.errors import InputError
from bci_mtml.core.files import read_archive, write_archive
from bci_mtml.core.types import Array
from bci_mtml.datasets.cache import CACHE_VARIABLE, cache_folder

logger = logging.getLogger(__name__)

CacheEntry = tuple[dict[str, Any], dict[str, Array]]  # a header that JSON can hold, and arrays

FORMAT_VERSION = 1
MAX_BYTES = 2 * 2**30
_HEADER = "bci_mtml_cohort"
_MAKERS = ("core", "data", "datasets", "preprocessing", "metric", "decoder", "cohorts")


def cached(kind: str, key: object, make: Callable[[], CacheEntry]) -> CacheEntry:
    """What `make` returned last time for this `repr(key)`."""
    identity = repr((FORMAT_VERSION, _code_digest(), mne.__version__, key))
    path = cache_folder() / f"cohort-{kind}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.npz"
    with suppress(InputError, OSError):
        entry = read_archive(path, _HEADER)
        with suppress(OSError):
            path.touch()  # pruning goes by last use
        return entry
    entry = make()
    try:
        write_archive(path, _HEADER, *entry)
        _prune(path.parent)
    except OSError as error:
        _tell_once(f"The cohort is not cached ({error.strerror}). Set {CACHE_VARIABLE} to a writable folder.")
    return entry


@cache
def _code_digest() -> str:
    """A clone's version number does not change with its code."""
    package = Path(__file__).parents[1]
    sources = (file.read_bytes() for name in _MAKERS for file in sorted((package / name).rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


@cache
def _tell_once(message: str) -> None:
    logger.warning("%s", message)


def _prune(folder: Path) -> None:
    total = 0
    with suppress(FileNotFoundError):  # another process is pruning
        for path in sorted(folder.glob("cohort-*.npz"), key=lambda path: path.stat().st_mtime, reverse=True):
            total += path.stat().st_size
            if total > MAX_BYTES:
                path.unlink()
