"""Slow work: showing how far it is, sharing it among the cores, and keeping it from holding up a signal."""

import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from bci_mtml.utils.limits import process_room

Item = TypeVar("Item")
Result = TypeVar("Result")
_THREADS = ThreadPoolExecutor(32, "bci-mtml background")  # started only as they are needed
_RUNNING: set[Future[Any]] = set()
_HOLDING_BLAS = threading.Lock()
_MOST_THREADS = 8


def progress(items: Iterable[Item], title: str, unit: str) -> Iterable[Item]:
    """With a bar on a terminal, unless the work is soon done."""
    from tqdm import tqdm

    return tqdm(items, title, unit=unit, leave=False, disable=None, delay=0.3)


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Gives the number of threads that BLAS had. They gain nothing on small matrices.

    NumPy and SciPy each have their own, whose waiting for work makes a loop that uses both up to ten times slower.
    """
    if not _HOLDING_BLAS.acquire(blocking=False):  # the limit is the whole process's, so its holder alone lifts it
        yield 1
        return
    try:
        blas = _blas("scipy.linalg" in sys.modules)
        count = max((library.num_threads for library in blas.lib_controllers), default=1)
        with blas.limit(limits=1):
            yield count
    finally:
        _HOLDING_BLAS.release()


@cache
def _blas(has_scipys: bool) -> ThreadpoolController:
    """Searching the loaded libraries is slow, so it is done again only for SciPy's."""
    return ThreadpoolController().select(user_api="blas")


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For array work, on the threads that the user allows BLAS. Work that is already shared out stays in its thread."""
    if len(items) < 2 or process_room() < math.inf:  # under `ulimit`, BLAS aborts if a thread finds no room
        return list(map(work, items))
    with one_blas_thread() as count, ThreadPoolExecutor(min(count, _MOST_THREADS)) as threads:
        return list(threads.map(work, items) if count > 1 else map(work, items))


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """The thread is no daemon: one that is inside a C++ library when Python shuts down aborts the process."""
    _RUNNING.add(outcome := _THREADS.submit(work))
    outcome.add_done_callback(_RUNNING.discard)
    return outcome


def wait_for_background(seconds: float) -> bool:
    """Whether all of it has finished within that time."""
    return not wait(_RUNNING.copy(), seconds).not_done
