"""Slow work: showing how far it is, and keeping it from holding up a signal."""

import logging
import sys
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")
_THREADS = ThreadPoolExecutor(32, "bci-mtml background")  # started only as they are needed
_RUNNING: set[Future[Any]] = set()


def progress(items: Collection[Item], title: str, unit: str) -> Iterator[Item]:
    """With a bar on a terminal. Elsewhere a line is logged each second, which only the command shows."""
    if sys.stderr.isatty():
        from tqdm import tqdm

        yield from tqdm(items, title, unit=unit, leave=False, delay=0.3)
        return
    due = time.monotonic() + 0.5
    for done, item in enumerate(items):
        if time.monotonic() > due:
            logger.info("%s: %s %d of %d", title, unit, done + 1, len(items))
            due = time.monotonic() + 1
        yield item


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """The thread is no daemon: one that is inside a C++ library when Python shuts down aborts the process."""
    _RUNNING.add(outcome := _THREADS.submit(work))
    outcome.add_done_callback(_RUNNING.discard)
    return outcome


def wait_for_background(seconds: float) -> bool:
    """Whether all of it has finished within that time."""
    return not wait(_RUNNING.copy(), seconds).not_done
