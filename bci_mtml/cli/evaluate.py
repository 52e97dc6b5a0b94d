"""`bci-mtml evaluate`"""

import argparse
import logging
from typing import TYPE_CHECKING

from bci_mtml.cli.data_options import (
    DATA_HELP,
    add_data_options,
    add_vector_options,
    at_least,
    comma_list,
    trials_from,
    vectors_from,
)
from bci_mtml.cli.run_options import add_run_options, carry_out
from bci_mtml.core.errors import InputError
from bci_mtml.evaluation.protocols import SIZE_COLUMN

if TYPE_CHECKING:
    from bci_mtml.evaluation.study import Study

logger = logging.getLogger(__name__)

_DEMO_SPLITS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        nargs="?",
        default="demo",
        metavar="DATA",
        help=f"{DATA_HELP}; or vectors: isolet, coil, letter, usps, a CSV",
    )
    add(
        "--methods",
        type=comma_list(str.lower),
        metavar="A,B",
        help="such as mtml,ts-lr (default: the main ones)",
    )
    add("--protocol", choices=SIZE_COLUMN, default="random-split", help="default: random-split")
    add("--train-ratio", type=comma_list(float), metavar="0.1,0.2", help="for random-split (default: 0.1)")
    add("--train-runs", type=comma_list(int), metavar="1,2", help="for by-run (default: 1)")
    add(
        "--calibration",
        type=comma_list(int),
        metavar="0,24",
        help="trials, for new-subject (default: 0,24,48)",
    )
    add(
        "--unlabelled",
        type=at_least(0),
        default=48,
        metavar="N",
        help="trials seen at calibration 0 (default: 48)",
    )
    add("--rank", type=comma_list(at_least(1)), metavar="2,4", help="for the methods of fixed rank")
    add_run_options(parser)
    add_data_options(parser)
    add_vector_options(parser)


def run(args: argparse.Namespace) -> int:
    from bci_mtml.evaluation.eeg_study import EEGStudy
    from bci_mtml.report import write_report

    study = _study(args)
    outcome = carry_out(study, args.out, args)
    patterns = study.patterns() if isinstance(study, EEGStudy) and not outcome.failures else None
    page = write_report(args.out, outcome.results, study.settings, patterns, outcome.failures, args.command_line)
    print(f"\nWrote {args.out / 'results.csv'} and {page}")
    return int(bool(outcome.failures))


def _study(args: argparse.Namespace) -> "Study":
    from bci_mtml.evaluation.eeg_study import EEGStudy
    from bci_mtml.evaluation.vector_study import VectorStudy

    sizes = None
    for protocol, option in SIZE_COLUMN.items():
        if option and protocol == args.protocol:
            sizes = getattr(args, option)
        elif option and getattr(args, option):
            logger.warning("--%s is ignored: it belongs to --protocol %s.", option.replace("_", "-"), protocol)
    ranks = args.rank or [None]
    if (vectors := vectors_from(args)) is not None:
        if args.protocol != "random-split":
            raise InputError(f"{args.data} is vector data, which has no runs or sessions. Leave out --protocol.")
        return VectorStudy(vectors, args.methods, sizes or [0.1], ranks, args.splits or 20, args.seed)
    trials = trials_from(args)
    splits = args.splits or (_DEMO_SPLITS if trials.simulated else 20)
    return EEGStudy(trials, args.methods, args.protocol, sizes, ranks, splits, args.seed, args.unlabelled)
