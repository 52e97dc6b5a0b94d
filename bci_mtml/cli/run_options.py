"""The options of a long run, and what the terminal shows of one; shared by `evaluate` and `reproduce`."""

import argparse
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from bci_mtml.cli.data_options import at_least
from bci_mtml.cli.models import add_public_options

if TYPE_CHECKING:
    from bci_mtml.evaluation.runner import Outcome

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.5


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running").add_argument
    add("--splits", type=at_least(1), metavar="N", help="random splits (default: 20; 3 for the demo)")
    add("--seed", type=at_least(0), default=0, help="of the splits and the methods (default: 0)")
    add("--jobs", type=int, default=1, metavar="N", help="cores to use; -1 for all (default: 1)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add(
        "--out",
        type=Path,
        default=Path("out"),
        metavar="DIR",
        help="the same command resumes there (default: out)",
    )


def add_study_options(parser: "argparse._ActionsContainer") -> None:
    """Add the options on people and sessions that `evaluate` and `reproduce no-calibration` share."""
    add = parser.add_argument
    add_public_options(parser)
    add(
        "--people",
        choices=["same", "different"],
        help="whether subjects of one name in two data sets are one person (default: guessed, with a note)",
    )
    add("--test-sessions", choices=["all"], help="test every session that the protocol can, and score each apart")


@contextmanager
def showing_elapsed_time() -> Iterator[None]:
    """A terminal shows that the command is alive during an import, a long fit or the report. Print by `tqdm.write`."""
    if not sys.stderr.isatty():
        yield
        return
    from tqdm.contrib.logging import logging_redirect_tqdm

    def tick() -> None:
        while not done.wait(_TICK_SECONDS):
            clock.refresh()

    done = threading.Event()
    ticker = threading.Thread(target=tick, daemon=True)
    # The cursor goes back, so that a plain `print` writes over the clock.
    clock = tqdm(bar_format="Working: {elapsed}\r", leave=False)
    with clock, logging_redirect_tqdm([logging.getLogger("bci_mtml")]):
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join(_TICK_SECONDS)


def show(outcome: "Outcome") -> None:
    """Print a run's table, and report the methods that failed."""
    from bci_mtml.report.table import summary_table

    tqdm.write(summary_table(outcome.results, outcome.settings))
    report_failures(outcome)


def report_failures(outcome: "Outcome") -> None:
    for line in outcome.failure_lines():
        logger.error("%s", line)
