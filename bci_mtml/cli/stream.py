"""`bci-mtml stream`: decode an amplifier's signal, from LSL or from a BrainFlow board. `live` shares its options."""

import argparse
import logging
import math
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from bci_mtml.cli.data_options import MONTAGE_HELP, comma_list
from bci_mtml.cli.models import MODEL_HELP, add_public_options
from bci_mtml.cli.signs_of_life import end_signs_of_life
from bci_mtml.datasets.events import parse_events
from bci_mtml.online import defaults
from bci_mtml.online.source import Observer
from bci_mtml.online.targets import TARGET_HELP
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import check_replaceable

if TYPE_CHECKING:
    from bci_mtml.online.pipeline import Pipeline
    from bci_mtml.online.start_model import StartModel

logger = logging.getLogger(__name__)

_UNLABELLED = "unlabelled"  # in --events, for a marker that starts a trial and does not tell its class
_PIPELINE_OPTIONS = ("montage", "scale", "timeout", "max_gap", "rest", "false_activations", "threshold")
_SECONDS = {
    "step": (defaults.STEP, "seconds between decisions"),
    "smoothing": (defaults.SMOOTHING, "time constant of the probabilities' running mean; 0 for none"),
    "memory_seconds": (defaults.MEMORY_SECONDS, "time constant of following drift; 0 for none"),
    "max_lag": (defaults.MAX_LAG, "skip to the newest window when more signal than this is waiting"),
}
_OTHER_SETTINGS = ("subject", "learn", "rest_seconds", "duration", "give_up")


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
    gap = f"a larger jump in the stamps is a gap (default: {defaults.MAX_GAP:g})"
    add("--max-gap", type=positive, metavar="S", help=gap)
    add("--timeout", type=positive, metavar="S", help=f"to find it at the start (default: {defaults.TIMEOUT:g})")
    add("--markers", type=stream_name, metavar="NAME", help="the cues' stream (default: SOURCE-markers)")
    add("--events", metavar="EVENT=CLASS,...", help="which markers are cues, such as T1=left_hand,T2=feet")

    add = parser.add_argument_group("commands").add_argument
    add("--rest", metavar="CLASS", help="the model's class that means no command" + " (default: rest)" * has_page)
    accepted = f"commands that are acceptable in a minute of rest (default: {defaults.FALSE_ACTIVATIONS:g})"
    add("--false-activations", type=positive, metavar="N", help=accepted)
    sure = f"no command while no class is this probable (default: {defaults.THRESHOLD:g}, or 0 with a rest class)"
    add("--threshold", type=float, metavar="P", help=sure)
    add("--send", **repeated, metavar="TARGET", help=f"send their starts and ends to {TARGET_HELP}")
    add("--name", type=stream_name, default="bci-mtml", help="of the published LSL streams (default: bci-mtml)")


def pipeline_from(
    args: argparse.Namespace, start: "StartModel", events: dict[str, str] | None, **usual: Any
) -> "Pipeline":
    """A cohort is fitted for the classes of `events`. The options that were given override the `usual` ones."""
    from bci_mtml.online import listening as parts
    from bci_mtml.online.pipeline import Pipeline

    if args.name == args.source:
        raise InputError(f"--name and --source are both {args.name!r}. Publish under another --name.")
    if args.board_option and args.board is None:
        raise InputError("--board-option needs --board, the name of a BrainFlow board.")
    given = {name: value for name in _PIPELINE_OPTIONS if (value := getattr(args, name)) is not None}
    return Pipeline(start, list((events or {}).values()), parts.default_clock(), **usual | given)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_stream_options(parser)
    add = parser.add_argument_group("decisions").add_argument
    add("--subject", metavar="NAME", help="one of the model's (default: whom it was calibrated on, if anyone)")
    for name, (default, summary) in _SECONDS.items():
        option, kind = f"--{name.replace('_', '-')}", positive if name == "max_lag" else float
        add(option, type=kind, default=default, metavar="S", help=f"{summary} (default: {default:g})")
    add("--rest-seconds", type=positive, metavar="S", help="begin by sitting still this long, to set the level of rest")
    add("--give-up", type=positive, metavar="S", help="stop when the signal is lost this long (default: never)")
    add("--duration", type=positive, metavar="S", help="stop after so many seconds of signal")

    add = parser.add_argument_group("learning at cues").add_argument
    add("--learn", action="store_true", help="learn from the cued trials without their labels")
    add("--calibrate", type=Path, metavar="FILE", help="learn from their labels, and add each trial to this model")

    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="FILE", help="append JSON lines here (default: standard output, unless a terminal)")
    add("--record", type=Path, metavar="DIR", help="add the signal and its cues to this BIDS folder")
    add("--no-view", action="store_true", help="JSON lines in place of the live view")


def run(args: argparse.Namespace) -> None:
    from bci_mtml.online import listening as parts
    from bci_mtml.online.boards import parse_board_options
    from bci_mtml.online.logs import StatusLog, learned_trials
    from bci_mtml.online.reader import MarkerCues, markers_name
    from bci_mtml.online.recorder import ModelSaver, Recorder
    from bci_mtml.online.start_model import start_model

    events = parse_events(args.events) if args.events else None
    _check_paths(args)
    with ExitStack() as stack:
        saver = args.calibrate and stack.enter_context(closing(ModelSaver(args.calibrate)))
        start = start_model(args.model, args.public_subjects, args.calibrate)
        settings = {name: getattr(args, name) for name in (*_SECONDS, *_OTHER_SETTINGS)}
        pipeline = pipeline_from(args, start, events, **settings)
        source = parts.open_source(args.source, args.board, parse_board_options(args.board_option), pipeline.clock)
        pipeline.use(source, lambda _: args.stream_channels)
        classes = [*pipeline.commands, *filter(None, [pipeline.rest]), *[_UNLABELLED] * args.learn]
        cues = MarkerCues(classes, events, is_supervised=bool(saver))
        recorder = args.record and stack.enter_context(closing(Recorder(args.record, args.max_gap)))
        if (needs_cues := bool(saver or args.learn or args.markers or events)) or recorder:
            pipeline.cues = cues
            if name := args.markers or (args.source and markers_name(args.source)):
                timeout = pipeline.timeout if needs_cues else math.inf
                cues.follow(parts.lsl_source(name, is_markers=True), pipeline.clock, timeout, is_quiet=False)
        log = StatusLog(sits_first=bool(args.rest_seconds))
        observers = [cues, recorder, parts.lsl_outlets(args.name), log, *_displays(args, stack), saver]
        with parts.deferred_signals(may_insist=False) as received, pipeline.running(observers, args.send):
            try:
                while not (pipeline.decoder or received):
                    pipeline.poll()
                    pipeline.sleep()
                end_signs_of_life()
                for _ in parts.events_of(pipeline, received):
                    pass
            except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes at exit
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if recorder and recorder.n_runs:
        logger.info("The recording is in %s, as session %d.", args.record, recorder.session)
    if saver and saver.n_saved and pipeline.decoder:
        logger.info("Saved %s, with these new trials: %s.", args.calibrate, learned_trials(pipeline.decoder))
    elif saver:
        raise InputError(
            f"{args.calibrate} was not written. Calibration needs 2 trials or more, or 1 on a later day, and has "
            f"{pipeline.decoder.n_learned if pipeline.decoder else 0}. Check the cues (--markers, --events)."
        )
    if received:
        raise KeyboardInterrupt


def _check_paths(args: argparse.Namespace) -> None:
    """A calibration that cannot be saved must fail before someone sits through it."""
    lines = None if args.out in (None, "-") else Path(args.out)
    if lines and lines.resolve() in [Path(path).resolve() for path in (args.model, args.calibrate) if path]:
        raise InputError(f"--out {lines} is a model's file. It takes the JSON lines; name another.")
    for path in filter(None, (args.calibrate, lines)):
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    if args.calibrate:
        check_replaceable(args.calibrate)


def _displays(args: argparse.Namespace, stack: ExitStack) -> list[Observer]:
    """The view needs the terminal to itself, so it gives way to JSON lines that may end up there."""
    from bci_mtml.online.logs import JsonLines, TerminalView

    lines: TextIO = sys.stdout
    if to_file := args.out not in (None, "-"):
        lines = stack.enter_context(open(args.out, "a", encoding="utf-8"))  # noqa: SIM115
    is_free = to_file or (args.out is None and (sys.stdout.isatty() or sys.stdout.seekable()))
    if args.no_view or not is_free or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return [JsonLines(lines)]
    view = TerminalView(sys.stderr, f"Decoding {args.source or args.board!r}")
    return [view] if lines.isatty() else [JsonLines(lines), view]
