"""Slow work: showing how far it is, and keeping it from holding up a signal."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_THREADS = ThreadPoolExecutor(32, "bci-mtml background")  # started only as they are needed
_RUNNING: set[Future[Any]] = set()


def progress(items: Iterable[Item], title: str, unit: str) -> Iterable[Item]:
    """With a bar on a terminal, unless the work is soon done."""
    from tqdm import tqdm

    return tqdm(items, title, unit=unit, leave=False, disable=None, delay=0.3)


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """The thread is no daemon: one that is inside a C++ library when Python shuts down aborts the process."""
    _RUNNING.add(outcome := _THREADS.submit(work))
    outcome.add_done_callback(_RUNNING.discard)
    return outcome


def wait_for_background(seconds: float) -> bool:
    """Whether all of it has finished within that time."""
    return not wait(_RUNNING.copy(), seconds).not_done
