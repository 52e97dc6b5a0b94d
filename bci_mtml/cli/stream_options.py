"""The options that `stream` and `live` share, and the pipeline that they describe."""

import argparse
import math
from typing import TYPE_CHECKING, Any

from bci_mtml.cli.data_options import MONTAGE_HELP, comma_list
from bci_mtml.cli.models import add_public_options
from bci_mtml.online.defaults import FALSE_ACTIVATIONS, MAX_GAP, THRESHOLD, TIMEOUT
from bci_mtml.online.targets import TARGET_HELP
from bci_mtml.utils.errors import InputError

if TYPE_CHECKING:
    from bci_mtml.online.pipeline import Pipeline
    from bci_mtml.online.start_model import StartModel

_PIPELINE_OPTIONS = ("montage", "scale", "timeout", "max_gap", "rest", "false_activations", "threshold")


def positive(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number above 0, not {text}")
    return value


def stream_name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("a stream's name cannot be empty")
    return text


def add_stream_options(parser: argparse.ArgumentParser, has_page: bool = False) -> None:
    add_public_options(parser)
    group = parser.add_argument_group("input")
    add = group.add_mutually_exclusive_group(required=not has_page).add_argument
    add("--source", type=stream_name, metavar="NAME", help="an LSL stream's name, source id or NAME:TYPE")
    add("--board", metavar="NAME", help="a BrainFlow board, such as cyton, cyton_daisy or synthetic")
    if has_page:
        add("--demo", action="store_true", help="a simulated person and cohort, with no amplifier")
    add = group.add_argument
    repeated: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add("--board-option", **repeated, metavar="KEY=VALUE", help="such as serial_port=COM3")
    add("--stream-channels", type=comma_list(str), metavar="C3,C4", help="name all its channels, in order")
    add("--montage", metavar="NAME|FILE", help=MONTAGE_HELP)
    add("--scale", type=positive, metavar="UV", help="microvolts in one of its units, if those are counts")
    add("--max-gap", type=positive, metavar="S", help=f"a larger jump in the stamps is a gap (default: {MAX_GAP:g})")
    add("--timeout", type=positive, metavar="S", help=f"to find it at the start (default: {TIMEOUT:g})")
    add("--markers", type=stream_name, metavar="NAME", help="the cues' stream (default: SOURCE-markers)")
    add("--events", metavar="EVENT=CLASS,...", help="which markers are cues, such as T1=left_hand,T2=feet")

    add = parser.add_argument_group("commands").add_argument
    add("--rest", metavar="CLASS", help="the model's class that means no command" + " (default: rest)" * has_page)
    accepted = f"commands that are acceptable in a minute of rest (default: {FALSE_ACTIVATIONS:g})"
    add("--false-activations", type=positive, metavar="N", help=accepted)
    sure = f"no command while no class is this probable (default: {THRESHOLD:g}, or 0 with a rest class)"
    add("--threshold", type=float, metavar="P", help=sure)
    add("--send", **repeated, metavar="TARGET", help=f"send their starts and ends to {TARGET_HELP}")
    add("--name", type=stream_name, default="bci-mtml", help="of the published LSL streams (default: bci-mtml)")


def pipeline_from(
    args: argparse.Namespace, start: "StartModel", events: dict[str, str] | None, **defaults: Any
) -> "Pipeline":
    """A cohort is fitted for the classes of `events`. The options that were given override `defaults`."""
    from bci_mtml.online import listening as parts
    from bci_mtml.online.pipeline import Pipeline

    if args.name == args.source:
        raise InputError(f"--name and --source are both {args.name!r}. Publish under another --name.")
    if args.board_option and args.board is None:
        raise InputError("--board-option needs --board, the name of a BrainFlow board.")
    given = {name: value for name in _PIPELINE_OPTIONS if (value := getattr(args, name)) is not None}
    return Pipeline(start, list((events or {}).values()), parts.default_clock(), **defaults | given)
