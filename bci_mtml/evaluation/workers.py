"""Doing a study's jobs, in the same way in this process, on this machine's cores and on a Dask cluster."""

import asyncio
import json
import logging
import math
import os
import pickle
import signal
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakSet

import cloudpickle
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from threadpoolctl import threadpool_limits

import bci_mtml
from bci_mtml.decoder.channel_check import SignalWarning
from bci_mtml.evaluation.registry import METHODS
from bci_mtml.evaluation.user_code import explain
from bci_mtml.report.results import COLUMNS, DETAILS, Cell, Row, Study
from bci_mtml.utils.errors import InputError, ignoring, import_extra, in_charge_of_process, recording

logger = logging.getLogger(__name__)

_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
CONNECT_SECONDS = 5.0
_CLEAN_UP_SECONDS = 1.0  # a thread never ends if it was writing to a worker that has been killed
_RESUME = "Finished work is stored, and the same command resumes."
_pool_threads: WeakSet[threading.Thread] = WeakSet()  # joblib keeps its pool from one study to the next


class Job(NamedTuple):
    cells: list[Cell]  # those that one group still lacks
    predictions: bool  # whether each trial's is wanted


class Attempt(NamedTuple):
    """What came of one variant on one unit: rows, or an error."""

    unit: str
    variant: str
    rows: Sequence[Row] = ()
    warnings: Sequence[str] = ()
    error: str | None = None


def as_json(value: object) -> str:
    """JSON text, with NumPy's numbers and arrays as plain ones."""
    return json.dumps(value, default=lambda array: array.tolist())


def _attempts(study: Study, job: Job) -> Iterator[Attempt]:
    # The order of BLAS's sums depends on its number of threads, so it is one everywhere.
    with threadpool_limits(1):
        for unit, variant in job.cells:
            rows, error = [], None
            with recording(but=(*_FOR_DEVELOPERS, SignalWarning)) as caught:  # The signal is checked once for the run.
                try:
                    rows = [_checked(row, job.predictions) for row in study.run(unit, variant)]
                except (Exception, SystemExit) as problem:  # Whatever one method does, the others must survive it.
                    error = explain(problem)
            yield Attempt(unit, variant, rows, list(dict.fromkeys(str(one.message) for one in caught)), error)


def _finish(study: Study, job: Job) -> list[Attempt]:
    return list(_attempts(study, job))


def _checked(row: Row, predictions: bool) -> Row:
    if not math.isfinite(row["accuracy"]):
        raise ValueError(f"the accuracy for subject {row['subject']} is {row['accuracy']}")
    return json.loads(as_json({name: row[name] for name in [*COLUMNS, *DETAILS] + ["predictions"] * predictions}))


def on_cores(study: Study, jobs: Sequence[Job], n_jobs: int) -> Generator[Attempt, None, None]:
    """Attempts in the order in which they finish. `n_jobs` counts as in joblib: -1 is every core."""
    n_workers = min(effective_n_jobs(n_jobs), len(jobs))
    if n_workers <= 1:
        for job in jobs:
            yield from _attempts(study, job)
        return
    threads_before = set(threading.enumerate())
    with parallel_config("loky", inner_max_num_threads=1, initializer=_serve, initargs=(os.getpid(),)):
        parallel = Parallel(n_workers, return_as="generator_unordered", batch_size=1, mmap_mode="c")
        finished = parallel(delayed(_finish)(study, job) for job in jobs)
    patience = _CLEAN_UP_SECONDS
    try:
        yield from chain.from_iterable(finished)
        patience = 0
    except BrokenProcessPool as error:
        cause = "A worker process died, most often for lack of memory."
        raise ChildProcessError(f"{cause} {_RESUME} Try fewer `jobs=`.") from error
    finally:
        _pool_threads.update(set(threading.enumerate()) - threads_before)
        with ignoring():  # joblib warns of the jobs that Ctrl-C cancels.
            finished.close()
        # An aborted pool's threads free its semaphores. If Python exits meanwhile, it warns of a leak.
        deadline = time.monotonic() + patience
        for thread in filter(threading.Thread.is_alive, list(_pool_threads)):
            thread.join(max(0, deadline - time.monotonic()))


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive a parent that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def on_cluster(study: Study, jobs: Sequence[Job], address: str) -> Generator[Attempt, None, None]:
    """Attempts in the order in which they finish, from the workers of the scheduler at `address`."""
    distributed = import_extra("distributed", "cluster")
    with _connect(distributed, address) as client:
        if not (threads := client.nthreads()):
            logger.warning("The scheduler at %s has no workers yet; waiting for them.", address)
        elif max(threads.values()) > 1:
            logger.warning("A worker runs one job at a time. To use every core: `dask worker --nthreads 1`.")
        # A task, not scattered data: the scheduler can then restore it when the worker holding it dies.
        with ignoring("Sending large graph"):
            sent = client.submit(bytes, cloudpickle.dumps(study), pure=False)
        waiting = {client.submit(_finish_remotely, sent, job, _release(), pure=False): job for job in jobs}
        for future in distributed.as_completed(waiting, loop=client.loop):
            job = waiting.pop(future)
            try:
                attempts = future.result()
            except (CancelledError, OSError) as error:
                raise ConnectionError(f"The Dask scheduler at {address} was lost. {_RESUME}") from error
            except distributed.KilledWorker:
                message = "every worker that took this job died, most often for lack of memory"
                attempts = [Attempt(unit, variant, error=message) for unit, variant in job.cells]
            except ImportError as error:
                remedy = "Start them in the same environment."
                raise InputError(f"The Dask workers lack a package ({error}). {remedy}") from error
            yield from attempts


def _connect(distributed: Any, address: str) -> Any:
    async def greet() -> None:
        security = distributed.Security().get_connection_args("client")
        async with asyncio.timeout(CONNECT_SECONDS):
            (await distributed.comm.connect(address, **security)).abort()

    try:
        # Client's timeout leaves out the handshake: on a port that is not Dask's it would wait for ever.
        with ThreadPoolExecutor() as thread:  # A notebook's own thread already runs an event loop.
            thread.submit(asyncio.run, greet()).result()
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, MemoryError) as error:  # Another protocol's greeting reads as a huge length.
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, and give the "
            "address that it prints after 'Scheduler at', such as tcp://127.0.0.1:8786."
        ) from error


def _release() -> tuple[str, dict[str, int]]:
    return bci_mtml.__version__, {name: method.revision for name, method in METHODS.items()}


def _finish_remotely(pickled: bytes, job: Job, release: tuple[str, dict[str, int]]) -> list[Attempt]:
    if release != _release():
        raise InputError(
            f"A Dask worker has another bci-mtml ({bci_mtml.__version__}) than this one ({release[0]}), or other "
            "revisions of its methods. Start the workers in the same environment."
        )
    # Warning filters and BLAS limits belong to the process, so a worker's threads take turns.
    with in_charge_of_process():
        return _finish(pickle.loads(pickled), job)
