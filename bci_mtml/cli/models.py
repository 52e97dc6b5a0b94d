"""The MODEL that commands take, a file or `public`, and trials to go with it."""

import argparse
import logging
from collections.abc import Container
from typing import TYPE_CHECKING

from bci_mtml.cli.data_options import records_from
from bci_mtml.datasets.channels import channel_key
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import note_inputs

if TYPE_CHECKING:
    from bci_mtml import MultitaskDecoder

MODEL_HELP = "a model file, or public for a cohort from PhysioNet"

logger = logging.getLogger(__name__)


def add_public_options(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--public-subjects",
        type=_cohort_size,
        metavar="N|all",
        help="how many of PhysioNet's 109 people the public cohort has (default: 8)",
    )


def _cohort_size(text: str) -> int:
    from bci_mtml.datasets.physionet import N_SUBJECTS

    if text.strip().lower() == "all":
        return N_SUBJECTS
    if not text.strip().isdecimal() or not 0 < int(text) <= N_SUBJECTS:
        raise argparse.ArgumentTypeError(f"give all, or a whole number from 1 to {N_SUBJECTS}, not {text!r}")
    return int(text)


def model_from(name: str, args: argparse.Namespace) -> "MultitaskDecoder":
    """For the channels that the options name, and if it is the public cohort, for their classes, band and window."""
    from bci_mtml.decoder.model_file import is_public

    if is_public(name):
        return _public(args, None)
    decoder = _from_file(name, args)
    return decoder.select_channels(args.channels) if args.channels else decoder


class ModelArgument:
    """`args.model`, which reads `args.data` as it needs it, and gives a decoder for any of those trials.

    `stored` is the decoder of a model file, and None for the public cohort.
    """

    def __init__(self, args: argparse.Namespace) -> None:
        from bci_mtml.decoder.model_file import is_public

        self.stored = None if is_public(args.model) else _from_file(args.model, args)
        self._args = args
        self._labels: set[str] = set()
        self._by_channels: dict[tuple[str, ...] | None, MultitaskDecoder] = {}

    def read(self, by_cap: bool = False) -> list[Trials]:
        """One record, or with `by_cap`, one for each file, whose signal is there once it is `loaded`."""
        records = (
            _records_for(self.stored, self._args, by_cap) if self.stored else records_from(self._args, by_cap=by_cap)
        )
        self._labels = {label for trials in records for label in trials.y.tolist()}
        return records

    def decoder_for(self, trials: Trials) -> "MultitaskDecoder":
        """For one person's trials from one cap, on the channels that it shares with the model.

        The public cohort is without the person, if they are one of its own.
        """
        if trials.ch_names not in self._by_channels:
            decoder = _on_channels_of(trials, self.stored) if self.stored else _public(self._args, trials, self._labels)
            self._by_channels[trials.ch_names] = decoder
        return self._by_channels[trials.ch_names].leaving_out(trials)


def _on_channels_of(trials: Trials, decoder: "MultitaskDecoder") -> "MultitaskDecoder":
    names = decoder.ch_names_
    if not (names and trials.ch_names and len(trials.ch_names) < len(names)):
        return decoder
    present = set(map(channel_key, trials.ch_names))
    lacking = ", ".join(name for name in names if channel_key(name) not in present)
    logger.warning("Using %d of the model's %d channels, without %s.", len(present), len(names), lacking)
    return decoder.select_channels(trials.ch_names)


def _from_file(name: str, args: argparse.Namespace) -> "MultitaskDecoder":
    from bci_mtml import load

    if args.public_subjects:
        raise InputError(f"--public-subjects is for the model called public, and {name} is a file. Leave it out.")
    note_inputs([name])
    return load(name)


def _public(args: argparse.Namespace, trials: Trials | None, labels: Container[str] = ()) -> "MultitaskDecoder":
    """`labels` are those of the whole study, since all its people have to be given the same classes."""
    from bci_mtml.datasets.physionet import CLASSES, DEFAULT_SUBJECTS
    from bci_mtml.decoder.cohort import DEFAULT_CLASSES
    from bci_mtml.decoder.multitask import public_cohort

    usual = Preparation()
    names = args.channels
    classes = args.classes or DEFAULT_CLASSES
    preparation = Preparation(args.band or usual.band, args.window or usual.window)
    if trials is not None:
        if not trials.ch_names:
            raise InputError(
                f"The public cohort needs channel names, and {trials.source} has none. "
                "Add `ch_names` to it, or give `channel_names=`."
            )
        present = [name for name in CLASSES if name in labels]
        names = trials.placed_channels
        classes = present if len(present) > 1 and not args.classes else classes
        seconds = (trials.X.shape[2] + 1) / trials.sfreq if trials.kind == "epochs" and trials.sfreq else 0
        window = args.window or usual.lengthened(usual.window[0] + seconds).window
        preparation = trials.preparation or Preparation(trials.passband or preparation.band, window)
    subjects = range(1, args.public_subjects + 1) if args.public_subjects else DEFAULT_SUBJECTS
    decoder = public_cohort(names, classes, subjects, preparation=preparation)
    logger.info(
        "Fitted the public cohort for %s on %d channels.", ", ".join(decoder.classes_), len(decoder.ch_names_ or ())
    )
    return decoder


def _records_for(decoder: "MultitaskDecoder", args: argparse.Namespace, by_cap: bool) -> list[Trials]:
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
    fixed["whole_trial"] = False  # the model's window, or for one that knows none, that of earlier releases
    # A model that does not know its channels' names needs the same channels throughout.
    records = records_from(args, by_cap=by_cap and bool(names), **fixed)
    if (preparation := records[0].preparation) and not decoder.preparation_:
        logger.warning(
            "The model was fitted on trials that came ready cut, so it knows no band or window. Using %g-%g Hz "
            "and %g-%g s; give --band and --window if they differed.",
            *preparation.band,
            *preparation.window,
        )
    return records
