"""`bci-mtml evaluate`"""

import argparse
from typing import TYPE_CHECKING

from tqdm import tqdm

from bci_mtml.cli.data_options import (
    DATA_HELP,
    add_data_options,
    add_vector_options,
    at_least,
    comma_list,
    trials_from,
    vectors_from,
)
from bci_mtml.cli.main import with_flags
from bci_mtml.cli.run_options import add_run_options, add_study_options, show, showing_elapsed_time
from bci_mtml.evaluation.protocols import PROTOCOLS

if TYPE_CHECKING:
    from bci_mtml.evaluation.data_sets import DataSet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        nargs="*",
        default=["demo"],
        metavar="DATA",
        help=f"{DATA_HELP}; or vectors: isolet, coil, letter, usps, a CSV. Several give one report",
    )
    add(
        "--methods",
        type=comma_list(str),
        metavar="A,B",
        help="such as mtml,ts-lr, and your own as file.py:name, module:name or a MOABB .yml (default: the main ones)",
    )
    add(
        "--protocol",
        choices=PROTOCOLS,
        help="default: random-split, or by-run where the classes come from different runs",
    )
    add("--train-ratio", type=comma_list(float), metavar="0.1,0.2", help="for random-split (default: 0.1 or enough)")
    add("--train-runs", type=comma_list(int), metavar="1,2", help="for by-run (default: 1)")
    add(
        "--calibration",
        type=comma_list(int),
        metavar="0,24",
        help="labelled trials, for new-subject (default: 0,24,48) and online-transductive (default: 0)",
    )
    add(
        "--unlabelled",
        type=at_least(0),
        metavar="N",
        help="trials seen at calibration 0 (default: 48, or half of a short session)",
    )
    add("--cohort", metavar="DATA", help="or public: whom the methods borrow from (default: the other subjects)")
    add("--by", metavar="COLUMN", help="compare within people: by a condition, session, run, or data (the data sets)")
    add_study_options(parser)
    add("--rank", type=comma_list(at_least(1)), metavar="2,4", help="for the methods of fixed rank")
    add("--predictions", action="store_true", help="also write predictions.csv, with a row for each test trial")
    add_run_options(parser)
    add_data_options(parser)
    add_vector_options(parser)


@showing_elapsed_time()
def run(args: argparse.Namespace) -> int:
    from bci_mtml.evaluation.main import Design, compare
    from bci_mtml.evaluation.runner import takes_whole_trials

    def read(source: str) -> "DataSet":
        of_source = argparse.Namespace(**vars(args) | {"data": source})
        return vectors_from(of_source) or trials_from(of_source, whole_trial=takes_whole_trials(args.out))

    sizes = {column: getattr(args, column) for scheme in PROTOCOLS.values() if (column := scheme.size_column)}
    design = Design(
        methods=args.methods,
        protocol=args.protocol,
        sizes=sizes,
        unlabelled=args.unlabelled,
        cohort=args.cohort,
        public_subjects=args.public_subjects,
        by=args.by,
        people=args.people,
        test_sessions=args.test_sessions,
        rank=args.rank,
        splits=args.splits,
        seed=args.seed,
    )
    plan = design.plan(args.data, read, vars(args) | {"cache": not args.no_cache}, args.out)
    outcome = compare(plan, args.out, args.jobs, args.scheduler, args.predictions, args.command_line, with_flags)
    show(outcome)
    tables = [args.out / "results.csv", *[args.out / "predictions.csv"] * args.predictions]
    tqdm.write(f"\nWrote {', '.join(map(str, tables))} and {args.out / 'report.html'}")
    return int(bool(outcome.failures))
