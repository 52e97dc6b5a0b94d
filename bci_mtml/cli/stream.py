"""`bci-mtml stream`: decode an amplifier's signal, from LSL or from a BrainFlow board."""

import argparse
import logging
import math
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from bci_mtml.cli.models import MODEL_HELP
from bci_mtml.cli.stream_options import add_stream_options, pipeline_from, positive
from bci_mtml.datasets.events import parse_events
from bci_mtml.online.defaults import MAX_LAG, MEMORY_SECONDS, SMOOTHING, STEP
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import check_replaceable

if TYPE_CHECKING:
    from bci_mtml.online.source import Observer

logger = logging.getLogger(__name__)

_UNLABELLED = "unlabelled"  # in --events, for a marker that starts a trial and does not tell its class
_SECONDS = {
    "step": (STEP, float, "seconds between decisions"),
    "smoothing": (SMOOTHING, float, "time constant of the probabilities' running mean; 0 for none"),
    "memory_seconds": (MEMORY_SECONDS, float, "time constant of following drift; 0 for none"),
    "max_lag": (MAX_LAG, positive, "skip to the newest window when more signal than this is waiting"),
}
_OTHER_SETTINGS = ("subject", "learn", "rest_seconds", "duration", "give_up")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_stream_options(parser)
    add = parser.add_argument_group("decisions").add_argument
    add("--subject", metavar="NAME", help="one of the model's (default: whom it was calibrated on, if anyone)")
    for name, (default, kind, summary) in _SECONDS.items():
        option = f"--{name.replace('_', '-')}"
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


def _displays(args: argparse.Namespace, stack: ExitStack) -> "list[Observer]":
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
