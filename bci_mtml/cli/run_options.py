"""The options of a long run, and carrying one out; shared by `evaluate` and `reproduce`."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from bci_mtml.cli.data_options import at_least

if TYPE_CHECKING:
    from bci_mtml.evaluation.runner import Outcome
    from bci_mtml.evaluation.study import Study

logger = logging.getLogger(__name__)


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


def carry_out(study: "Study", folder: Path, args: argparse.Namespace) -> "Outcome":
    from bci_mtml.evaluation.runner import run_study

    outcome = run_study(study, folder, jobs=args.jobs, scheduler=args.scheduler)
    show(outcome)
    return outcome


def show(outcome: "Outcome") -> None:
    """Print a run's table, and report the methods that failed."""
    from bci_mtml.report.table import summary_table

    print(summary_table(outcome.results, outcome.settings))
    for line in outcome.failure_lines():
        logger.error("%s", line)
