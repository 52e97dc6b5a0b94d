"""The options that say which trials to read and how to prepare them, shared by the commands."""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from bci_mtml.datasets.loading import load_records
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.trials import Trials
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import check_replaceable, note_inputs

if TYPE_CHECKING:
    from bci_mtml.datasets.vectors import VectorTasks

DATA_HELP = (
    'recordings as a file, a folder, a quoted glob, a template such as "data/{subject}/run{run}.edf", a manifest or '
    "a BIDS root; an .npz; demo (simulated), IV-IIa, III-IIIa or a MOABB data set"
)
CHANNEL_NAMES_HELP = "a name for each EEG channel of the files, in order; none for an unused input"
MONTAGE_HELP = "the electrodes' positions: one of MNE's standard montages, such as biosemi64, or a file that MNE reads"
_REQUESTED = (  # the options that are keywords of `load_trials`
    *("subjects", "sessions", "classes", "channels", "channel_names", "montage", "resample", "events"),
    *("class_column", "eeg_stream", "sfreq", "accept_terms", "drop_artefacts"),
)

logger = logging.getLogger(__name__)

T = TypeVar("T")


def comma_list(convert: Callable[[str], T]) -> Callable[[str], list[T]]:
    """An argparse type for `a,b,c`."""

    def parse(text: str) -> list[T]:
        values = []
        for word in filter(None, map(str.strip, text.split(","))):
            try:
                values.append(convert(word))
            except ValueError as error:
                expected = {"int": "not a whole number", "float": "not a number"}
                problem = expected.get(getattr(convert, "__name__", ""), f"not valid ({error})")
                raise argparse.ArgumentTypeError(f"{word!r} is {problem}; part values by commas") from None
        if not values:
            raise argparse.ArgumentTypeError("give at least one value")
        return values

    return parse


def at_least(least: int) -> Callable[[str], int]:
    """An argparse type for a whole number with a floor."""

    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} up, not {text!r}")
        return int(text)

    return parse


def _pair(text: str) -> tuple[float, float]:
    values = comma_list(float)(text)
    if len(values) != 2:
        raise argparse.ArgumentTypeError(f"give two numbers with a comma between them, not {text!r}")
    return values[0], values[1]


def add_vector_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `vectors_from` reads."""
    add = parser.add_argument_group("vector data").add_argument
    add("--data-folder", metavar="DIR", help="where isolet, coil, letter and usps are (default: download)")
    add("--label-column", default="label", metavar="NAME", help="of a CSV or .npz (default: label)")
    add("--task-column", default="task", metavar="NAME", help="of a CSV or .npz (default: task)")


def vectors_from(args: argparse.Namespace) -> "VectorTasks | None":
    """`args.data` as vectors in tasks, or None if it is EEG."""
    from bci_mtml.datasets.vectors import is_vector_source, load_vectors

    if not is_vector_source(args.data):
        return None
    eeg_only = ("subjects", "sessions", "classes", "channels", "channel_names", "band", "window", "resample", "events")
    if given := [f"--{name.replace('_', '-')}" for name in (*eeg_only, "montage", "sfreq") if getattr(args, name)]:
        raise InputError(f"{args.data} is vector data, to which {', '.join(given)} cannot apply. Leave it out.")
    return load_vectors(args.data, folder=args.data_folder, label=args.label_column, task=args.task_column)


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `trials_from` reads, apart from the positional `data`."""
    add = parser.add_argument_group("data").add_argument
    names = comma_list(str)
    usual = Preparation()
    add("--subjects", type=names, metavar="1,2", help="subjects to use (default: all)")
    add("--sessions", type=names, metavar="A,B", help="sessions to use (default: all)")
    add("--classes", type=names, metavar="A,B", help="classes to use (default: all but MOABB's rest)")
    add("--channels", type=names, metavar="C3,C4", help="channels to use (default: the EEG that all files have)")
    add("--channel-names", metavar="C3,Cz,C4", help=CHANNEL_NAMES_HELP)
    add("--montage", metavar="NAME|FILE", help=MONTAGE_HELP)
    add("--band", type=_pair, metavar="LOW,HIGH", help="band-pass in Hz (default: {:g},{:g})".format(*usual.band))
    add(
        "--window",
        type=_pair,
        metavar="START,END",
        help="seconds after the cue (default: from {:g} to the end of imagery where the data states it, or else to "
        "{:g}); a negative start needs --window=-1,2".format(*usual.window),
    )
    add("--resample", type=float, metavar="HZ", help="sampling rate (default: the lowest among the files)")
    add("--events", metavar="EVENT=CLASS,...", help="which events are cues, such as T1=left_hand,T2=right_hand")
    add(
        "--class-column",
        metavar="NAME",
        help="of BIDS's events.tsv (default: trial_type, or else value), or of FieldTrip's trialinfo (default: 1)",
    )
    add("--eeg-stream", metavar="NAME", help="the stream to read, where an XDF file holds several of EEG")
    add("--sfreq", type=float, metavar="HZ", help="the sampling rate of a table that does not state it")
    add("--accept-terms", action="store_true", help="accept a public data set's terms of use, if it asks for that")
    add("--drop-artefacts", action="store_true", help="drop the trials that the source marks as bad")
    add("--no-cache", action="store_true", help="neither read nor write the cache of prepared trials")


def trials_from(args: argparse.Namespace, **overrides: Any) -> Trials:
    """Load `args.data` as the options say, and print what was found. `overrides` are `load_trials`'s, and win.

    The trials are whole, unless the options give a window or a stream's filter.
    """
    return records_from(args, **overrides)[0]


def records_from(args: argparse.Namespace, **overrides: Any) -> list[Trials]:
    """As `trials_from`. With `by_cap=True`, each file has a record, whose signal is there once it is `loaded`."""
    from bci_mtml.report.data_text import describe_found

    records = read_records(args, **overrides)
    print(describe_found(records), flush=True)
    if preparation := records[0].preparation:
        print(f"  Window:   {window_text(args, preparation, is_models='preparation' in overrides)}", flush=True)
    return records


def window_text(args: argparse.Namespace, preparation: Preparation, is_models: bool = False) -> str:
    """The window, and for a default one, where it came from and how to change it."""
    span = "{:g} to {:g} s after the cue".format(*preparation.window)
    if is_models or args.window:
        return span + ", as the model's" * is_models
    return span + ", to the end of imagery" * preparation.is_whole_trial + " (--window START,END sets another)"


def requested(args: argparse.Namespace) -> dict[str, Any]:
    """The options as keywords of `load_trials`."""
    causal = getattr(args, "causal", False)
    preparation = Preparation(args.band or Preparation.band, args.window or Preparation.window, causal)
    settings = {name: getattr(args, name) for name in _REQUESTED}
    return settings | {"preparation": preparation, "whole_trial": not args.window and not causal}


def read_records(args: argparse.Namespace, **overrides: Any) -> list[Trials]:
    asked = requested(args)
    settings = asked | overrides
    settings["whole_trial"] &= asked["whole_trial"]
    cache = settings.pop("cache", not args.no_cache)
    records = load_records(args.data, Request.of(**settings), cache)
    trials = records[0]
    given = [name for name in ("band", "window", "causal") if getattr(args, name, None)]
    if trials.preparation is None and given:
        options = " and ".join(f"--{name}" for name in given)
        logger.warning("%s comes already filtered and cut, so %s cannot apply.", trials.source, options)
    elif trials.kind == "covariances" and args.resample:
        logger.warning("%s holds covariances, so --resample cannot apply.", trials.source)
    if used := overrides.get("preparation"):
        for name in given:
            if getattr(used, name) != getattr(asked["preparation"], name):
                logger.warning("--%s is ignored: the model's, %s, is used.", name, getattr(used, name))
    return records


def check_output(out: Path, *inputs: str | Path) -> None:
    """Refuse `out` if it is one of `inputs`, or any file of the data that this command has loaded, cached or not.

    Call it after loading and before the work. Writing through `atomic_path` makes the same check, but late.
    """
    note_inputs(inputs)
    check_replaceable(out)
