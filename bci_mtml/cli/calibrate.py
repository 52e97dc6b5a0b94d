"""`bci-mtml calibrate`"""

import argparse
import logging
from pathlib import Path

from bci_mtml.cli.data_options import DATA_HELP, add_data_options, check_output, trials_for
from bci_mtml.data.trials import UNLABELLED

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a cohort's model")
    add("data", metavar="DATA", help=f"one subject's trials: {DATA_HELP}")
    add("--out", type=Path, required=True, metavar="NEW", help="the model file to write")
    add("--name", help="the subject's name in the new model (default: as in DATA)")
    add("--no-labels", action="store_true", help="ignore the labels, and only recentre")
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    from bci_mtml import load

    cohort = load(args.model)
    trials = trials_for(cohort, args)
    check_output(args.out, args.model)
    trials = trials.without_labels() if args.no_labels else trials
    personal = cohort.calibrate(trials, subject=args.name)
    if personal.subject_ in cohort.subjects_:
        logger.warning(
            "This calibration replaces the model's subject %s. To keep both, give --name.", personal.subject_
        )
    personal.save(args.out)
    used = f"{len(trials)} trials of {trials.source}, {(trials.y != UNLABELLED).sum()} labelled"
    print(f"Calibrated {personal.subject_} on {used}. Wrote {args.out}")
