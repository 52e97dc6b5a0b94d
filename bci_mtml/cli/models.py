"""The MODEL that commands take, a file or `public`, and trials to go with it."""

import argparse
import logging
from typing import TYPE_CHECKING

from bci_mtml.cli.data_options import at_least, trials_from
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import note_inputs
from bci_mtml.data.channels import channel_key
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials

if TYPE_CHECKING:
    from bci_mtml import MultitaskDecoder

MODEL_HELP = "a model file, or public for a cohort from PhysioNet"

logger = logging.getLogger(__name__)


def add_public_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--public-subjects", type=at_least(1), metavar="N", help="the public cohort's size, up to 109 (default: 8)"
    )


def model_from(name: str, args: argparse.Namespace) -> "MultitaskDecoder":
    """For the channels that the options name, and if it is the public cohort, for their classes, band and window."""
    from bci_mtml.estimators.multitask import is_public

    if is_public(name):
        return _public(args, None)
    decoder = _from_file(name, args)
    return decoder.select_channels(args.channels) if args.channels else decoder


def model_and_trials(args: argparse.Namespace) -> tuple["MultitaskDecoder", Trials]:
    """`args.model` and `args.data`, on the channels that they share."""
    from bci_mtml.estimators.multitask import is_public

    if is_public(args.model):
        trials = trials_from(args)
        return _public(args, trials), trials
    decoder = _from_file(args.model, args)
    trials, names = _trials_for(decoder, args), decoder.ch_names_
    if names and trials.ch_names and len(trials.ch_names) < len(names):
        present = set(map(channel_key, trials.ch_names))
        lacking = ", ".join(name for name in names if channel_key(name) not in present)
        logger.warning("Using %d of the model's %d channels, without %s.", len(present), len(names), lacking)
        decoder = decoder.select_channels(trials.ch_names)
    return decoder, trials


def _from_file(name: str, args: argparse.Namespace) -> "MultitaskDecoder":
    from bci_mtml import load

    if args.public_subjects:
        raise InputError(f"--public-subjects is for the model called public, and {name} is a file. Leave it out.")
    note_inputs([name])
    return load(name)


def _public(args: argparse.Namespace, trials: Trials | None) -> "MultitaskDecoder":
    from bci_mtml.estimators.public import CLASSES, DEFAULT_CLASSES, DEFAULT_SUBJECTS, public_cohort

    usual = Preparation()
    names, classes = args.channels, args.classes or DEFAULT_CLASSES
    preparation = Preparation(args.band or usual.band, args.window or usual.window)
    if trials is not None:
        if not trials.ch_names:
            raise InputError(f"The public cohort needs channel names, and {trials.source} has none. Add `ch_names`.")
        present = [name for name in CLASSES if name in trials.y]
        names, classes = trials.ch_names, present if len(present) > 1 and not args.classes else classes
        preparation = trials.preparation or Preparation(trials.passband or preparation.band, preparation.window)
    subjects = range(1, args.public_subjects + 1) if args.public_subjects else DEFAULT_SUBJECTS
    decoder = public_cohort(names, classes, subjects, preparation=preparation)
    logger.info(
        "Fitted the public cohort for %s on %d channels.", ", ".join(decoder.classes_), len(decoder.ch_names_ or ())
    )
    return decoder


def _trials_for(decoder: "MultitaskDecoder", args: argparse.Namespace) -> Trials:
    """With the model's rate, filter and window, and those of its channels that there are."""
    fixed: dict[str, object] = {"resample": decoder.sfreq_, "preparation": decoder.preparation_}
    if decoder.sfreq_ and args.resample:
        logger.warning("--resample is ignored: the model's own is used.")
    fixed = {name: value for name, value in fixed.items() if value}
    if names := decoder.ch_names_:
        asked = set(map(channel_key, args.channels or names))
        shared = [name for name in names if channel_key(name) in asked]
        if len(shared) < min(2, len(names)):
            raise InputError(f"--channels names under two of the model's channels, which are {', '.join(names)}.")
        fixed |= {"channels": None, "optional_channels": shared} if len(names) > 1 else {"channels": names}
    trials = trials_from(args, **fixed)
    if trials.preparation and not decoder.preparation_:
        logger.warning(
            "The model was fitted on trials that came ready cut, so it knows no band or window. Using %g-%g Hz "
            "and %g-%g s; give --band and --window if they differed.",
            *trials.preparation.band,
            *trials.preparation.window,
        )
    return trials
