"""`bci-mtml predict`"""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bci_mtml.cli.data_options import DATA_HELP, add_data_options, check_output, trials_for
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import write_csv
from bci_mtml.data.trials import Trials

if TYPE_CHECKING:
    from bci_mtml import MultitaskDecoder

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file")
    add("data", metavar="DATA", help=DATA_HELP)
    add("--out", type=Path, required=True, metavar="CSV", help="a row for each trial")
    add("--adapt", action="store_true", help="follow drift within each session, from earlier trials only")
    who = parser.add_mutually_exclusive_group().add_argument
    who("--name", help="treat every trial as this subject's")
    who("--allow-unknown", action="store_true", help="give subjects that the model lacks its shared part")
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    from bci_mtml import load

    decoder = load(args.model)
    trials, classes = trials_for(decoder, args), decoder.classes_.astype(str)
    check_output(args.out, args.model)
    probabilities = np.empty((len(trials), len(classes)))
    for subject, name in _people(decoder, trials, args).items():
        for session in np.unique(trials.session[trials.subject == subject]):
            own = (trials.subject == subject) & (trials.session == session)
            started = decoder.start_session(name, unknown=name is None)
            probabilities[own] = started.predict_proba(trials.select(own), adapt=args.adapt)
    predicted = classes[probabilities.argmax(axis=1)]
    columns = [trials.subject, trials.session, trials.run, trials.y, predicted, *probabilities.T]
    header = ["trial", "subject", "session", "run", "label", "predicted", *(f"p_{name}" for name in classes)]
    write_csv(args.out, header, zip(range(len(trials)), *(column.tolist() for column in columns), strict=True))
    print(f"Predicted {len(trials)} trials of {trials.source}. Wrote {args.out}")
    if (scored := np.isin(trials.y, classes)).any():
        accuracy = np.mean(predicted[scored] == trials.y[scored])
        print(f"Accuracy on the {scored.sum()} that have one of the model's classes: {accuracy:.1%}")


def _people(decoder: "MultitaskDecoder", trials: Trials, args: argparse.Namespace) -> dict[str, str | None]:
    """The model's subject for each of the data's; None for an unknown person."""
    found = np.unique(trials.subject).tolist()
    if args.name is not None:
        return dict.fromkeys(found, args.name)
    unknown = [name for name in found if name not in decoder.subjects_]
    if unknown and len(found) == 1 and decoder.subject_ is not None and not args.allow_unknown:
        logger.info("Treating %s as the model's subject %s.", found[0], decoder.subject_)
        return {found[0]: decoder.subject_}
    # A lone file is named after itself, which claims nothing about who was recorded.
    if unknown and not args.allow_unknown and found != [Path(args.data).stem]:
        raise InputError(
            f"Unknown subject {', '.join(unknown)} in {trials.source}: the model has {', '.join(decoder.subjects_)}. "
            "Add them with `bci-mtml calibrate`, say who it is with --name, or pass --allow-unknown."
        )
    if unknown:
        logger.warning("The model lacks %s, so only its shared part is used. Calibrating helps.", ", ".join(unknown))
    return {name: None if name in unknown else name for name in found}
