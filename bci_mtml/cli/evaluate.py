"""`bci-mtml evaluate`, with the options and the terminal's display of a long run, which `reproduce` shares."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from bci_mtml.cli import data_options
from bci_mtml.cli.data_options import DATA_HELP, at_least, comma_list, trials_from, vectors_from
from bci_mtml.cli.main import with_flags
from bci_mtml.cli.models import add_public_options
from bci_mtml.evaluation.protocols import PROTOCOLS

if TYPE_CHECKING:
    from bci_mtml.evaluation.data_sets import DataSet
    from bci_mtml.evaluation.runner import Outcome

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    data = f"{DATA_HELP}; or vectors: isolet, coil, letter, usps, a CSV. Several give one report"
    add("data", nargs="*", default=["demo"], metavar="DATA", help=data)
    methods = "such as mtml,ts-lr, and your own as file.py:name, module:name or a MOABB .yml (default: the main ones)"
    add("--methods", type=comma_list(str), metavar="A,B", help=methods)
    protocol = "default: random-split, or by-run where the classes come from different runs"
    add("--protocol", choices=PROTOCOLS, help=protocol)
    add("--train-ratio", type=comma_list(float), metavar="0.1,0.2", help="for random-split (default: 0.1 or enough)")
    add("--train-runs", type=comma_list(int), metavar="1,2", help="for by-run (default: 1)")
    calibration = "labelled trials, for new-subject (default: 0,24,48) and online-transductive (default: 0)"
    add("--calibration", type=comma_list(int), metavar="0,24", help=calibration)
    unlabelled = "trials seen at calibration 0 (default: 48, or half of a short session)"
    add("--unlabelled", type=at_least(0), metavar="N", help=unlabelled)
    add("--cohort", metavar="DATA", help="or public: whom the methods borrow from (default: the other subjects)")
    add("--by", metavar="COLUMN", help="compare within people: by a condition, session, run, or data (the data sets)")
    add_study_options(parser)
    add("--rank", type=comma_list(at_least(1)), metavar="2,4", help="for the methods of fixed rank")
    add("--predictions", action="store_true", help="also write predictions.csv, with a row for each test trial")
    add_run_options(parser)
    data_options.add_data_options(parser)
    data_options.add_vector_options(parser)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running").add_argument
    add("--splits", type=at_least(1), metavar="N", help="random splits (default: 20; 3 for the demo)")
    add("--seed", type=at_least(0), default=0, help="of the splits and the methods (default: 0)")
    add("--jobs", type=int, default=1, metavar="N", help="cores to use; -1 for all (default: 1)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--out", type=Path, default=Path("out"), metavar="DIR", help="the same command resumes there (default: out)")


def add_study_options(parser: "argparse._ActionsContainer") -> None:
    """Add the options on people and sessions that `evaluate` and `reproduce no-calibration` share."""
    add = parser.add_argument
    add_public_options(parser)
    people = "whether subjects of one name in two data sets are one person (default: guessed, with a note)"
    add("--people", choices=["same", "different"], help=people)
    add("--test-sessions", choices=["all"], help="test every session that the protocol can, and score each apart")


def run(args: argparse.Namespace) -> int:
    from bci_mtml.evaluation.main import Design, compare
    from bci_mtml.evaluation.runner import takes_whole_trials
    from bci_mtml.report.table import summary_table

    def read(source: str) -> "DataSet":
        of_source = argparse.Namespace(**vars(args) | {"data": source})
        return vectors_from(of_source) or trials_from(of_source, whole_trial=takes_whole_trials(args.out))

    plan = Design.of(vars(args)).plan(args.data, read, vars(args) | {"cache": not args.no_cache}, args.out)
    outcome = compare(plan, args.out, args.jobs, args.scheduler, args.predictions, args.command_line, with_flags)
    code = show(outcome, summary_table(outcome.results, outcome.settings))
    tables = [args.out / "results.csv", *[args.out / "predictions.csv"] * args.predictions]
    print(f"\nWrote {', '.join(map(str, tables))} and {args.out / 'report.html'}")
    return code


def show(outcome: "Outcome", text: str) -> int:
    """Print a run's table and the methods that failed, and give the exit status."""
    print(text)
    for line in outcome.failure_lines():
        logger.error("%s", line)
    return int(bool(outcome.failures))
