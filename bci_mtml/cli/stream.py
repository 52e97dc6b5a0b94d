"""`bci-mtml stream`: decode a live LSL stream."""

from __future__ import annotations

import argparse
import logging
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from bci_mtml.cli.data_options import comma_list
from bci_mtml.cli.models import MODEL_HELP, add_public_options, model_from
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import check_replaceable
from bci_mtml.datasets.events import parse_events
from bci_mtml.online.defaults import FALSE_ACTIVATIONS, MAX_GAP, MAX_LAG, MEMORY, SMOOTHING, STEP, THRESHOLD
from bci_mtml.online.lsl import markers_name
from bci_mtml.online.view import LiveView

if TYPE_CHECKING:
    from bci_mtml.estimators.multitask import MultitaskDecoder
    from bci_mtml.online.decoder import OnlineDecoder
    from bci_mtml.online.feed import RecordingDecoder
    from bci_mtml.online.inlets import Connection, Inlet
    from bci_mtml.online.sources.lsl import CueSource

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.005
_SETTINGS = {
    "step": (STEP, "S", "seconds between decisions"),
    "smoothing": (SMOOTHING, "S", "time constant of the probabilities' running mean; 0 for none"),
    "memory": (MEMORY, "S", "time constant of following drift; 0 for none"),
    "max_gap": (MAX_GAP, "S", "a larger jump in the time stamps is a gap"),
}


def positive(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number above 0, not {text}")
    return value


def stream_name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("a stream's name cannot be empty")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_public_options(parser)
    add = parser.add_argument_group("input").add_argument
    add("--source", type=stream_name, required=True, metavar="NAME", help="the EEG stream's name or source id")
    add("--stream-channels", type=comma_list(str), metavar="C3,C4", help="name all its channels, in order")
    add("--scale", type=positive, metavar="UV", help="microvolts in one of its units, if those are counts")
    add("--timeout", type=positive, default=15.0, metavar="S", help="to find it at the start (default: 15)")
    add("--give-up", type=positive, metavar="S", help="stop when it is lost this long (default: never)")
    add("--duration", type=positive, metavar="S", help="stop after so many seconds of signal")

    add = parser.add_argument_group("decisions").add_argument
    add("--subject", metavar="NAME", help="one of the model's (default: whom it was calibrated on, if anyone)")
    for name, (default, metavar, summary) in _SETTINGS.items():
        option = f"--{name.replace('_', '-')}"
        add(option, type=float, default=default, metavar=metavar, help=f"{summary} (default: {default:g})")
    sure = f"abstain while no class is this probable; 0 always answers (default: {THRESHOLD:g}, or 0 with --rest)"
    add("--threshold", type=float, metavar="P", help=sure)
    add("--rest", metavar="CLASS", help="the model's class that means no command")
    accepted = f"commands that are acceptable in a minute of rest (default: {FALSE_ACTIVATIONS:g})"
    add("--false-activations", type=positive, metavar="N", help=accepted)
    lag = f"skip to the newest window when more signal than this is waiting (default: {MAX_LAG:g})"
    add("--max-lag", type=positive, default=MAX_LAG, metavar="S", help=lag)

    add = parser.add_argument_group("learning at cues").add_argument
    add("--learn", action="store_true", help="learn from the cued trials without their labels")
    add("--calibrate", type=Path, metavar="NEW", help="learn from their labels, and save this model at every trial")
    add("--markers", type=stream_name, metavar="NAME", help="the cues' stream (default: SOURCE-markers)")
    add("--events", metavar="EVENT=CLASS,...", help="which markers are cues, such as T1=left_hand,T2=feet")

    add = parser.add_argument_group("output").add_argument
    add("--name", type=stream_name, default="bci-mtml", help="of the published stream (default: bci-mtml)")
    add("--out", metavar="FILE", help="append JSON lines here (default: standard output, unless a terminal)")
    add("--record", type=Path, metavar="DIR", help="add the signal and its cues to this BIDS folder")
    add("--no-view", action="store_true", help="JSON lines in place of the live view")


def run(args: argparse.Namespace) -> None:
    from bci_mtml.cli.stream_public import fetch_public, public_classes, public_model
    from bci_mtml.online.feed import OpenSource
    from bci_mtml.online.inlets import Inlet
    from bci_mtml.online.recording import Recorder
    from bci_mtml.online.streaming import UNLABELLED_CUE, Streaming

    events = parse_events(args.events) if args.events else None
    model = _model_file(args)
    # A model from a file comes first, so that a wrong option is refused before the search.
    decoder = model and _decoder(model, args)
    classes = tuple(decoder.classes_) if decoder else public_classes(args, events)
    _check_outputs(args)
    inlet, cues = Inlet(args.source), _cue_source(args, [*classes, *[UNLABELLED_CUE] * args.learn], events)
    if model is None:
        fetch_public(args, classes)
    connection = _wait_for(inlet, cues, args)
    model = model or public_model(args, classes, connection)
    decoder = decoder or _decoder(model, args)

    with stop_on_signals() as stopped, ExitStack() as stack:
        if args.record:
            recorder = Recorder(args.record, simulated=connection.simulated, max_gap=args.max_gap)
            decoder.recorder = stack.enter_context(recorder)
            logger.info("Recording session %d in %s.", recorder.session, args.record)
        options = {"ch_names": args.stream_channels, "scale": args.scale, "max_lag": args.max_lag}
        source, simulated = OpenSource(inlet, connection, decoder, **options), connection.simulated or model.simulated_
        del connection  # a lost stream is closed by letting go of it
        streaming = Streaming(decoder, source, cues, args.name, simulated, args.calibrate)
        stack.callback(streaming.close)
        title = f"Decoding {args.source!r}{' (simulated)' * simulated}, publishing {args.name!r}"
        logger.info("%s.", title)
        lines, view = _open_outputs(args, stack, title, decoder)
        try:
            while not stopped.is_set() and decoder.seconds < (args.duration or math.inf):
                streaming.poll(lines, view)
                if source.silence > (args.give_up or math.inf):
                    logger.info("No signal for %g s: stopping.", args.give_up)
                    break
                time.sleep(_POLL_SECONDS)
        except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if stopped.is_set():
        raise KeyboardInterrupt


def _model_file(args: argparse.Namespace) -> MultitaskDecoder | None:
    """None for the public cohort, which is fitted once the stream has named its channels."""
    from bci_mtml.estimators.multitask import is_public

    return None if is_public(args.model) else model_from(args.model, argparse.Namespace(**vars(args), channels=None))


def _decoder(model: MultitaskDecoder, args: argparse.Namespace) -> RecordingDecoder:
    from bci_mtml.online.feed import RecordingDecoder

    names = (*_SETTINGS, "subject", "threshold", "learn", "rest", "false_activations")
    return RecordingDecoder(model, **{name: getattr(args, name) for name in names})


def _needs_cues(args: argparse.Namespace) -> bool:
    return bool(args.calibrate or args.learn or args.markers or args.events)


def _cue_source(args: argparse.Namespace, classes: Sequence[str], events: dict[str, str] | None) -> CueSource | None:
    from bci_mtml.online.sources.lsl import CueSource

    wanted = _needs_cues(args) or args.record
    return CueSource(args.markers or markers_name(args.source), classes, events) if wanted else None


def _check_outputs(args: argparse.Namespace) -> None:
    """A calibration that cannot be saved must fail before someone sits through it."""
    if args.name == args.source:
        raise InputError(f"--name and --source are both {args.name!r}. Publish under another --name.")
    lines = None if args.out in (None, "-") else Path(args.out)
    if lines and lines.resolve() in [Path(path).resolve() for path in (args.model, args.calibrate) if path]:
        raise InputError(f"--out {lines} is a model's file. It takes the JSON lines; name another.")
    for path in filter(None, (args.calibrate, lines)):
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    if args.record and args.record.is_file():
        raise InputError(f"{args.record} is a file. Give --record a folder.")
    if args.calibrate:
        check_replaceable(args.calibrate)
        try:
            tempfile.TemporaryFile(dir=args.calibrate.parent).close()
        except OSError as error:
            raise InputError(f"{args.calibrate} cannot be written ({error.strerror}).") from error


def _wait_for(inlet: Inlet, cues: CueSource | None, args: argparse.Namespace) -> Connection:
    """Markers that are only for the recording need not be there."""
    started = time.monotonic()
    while True:
        inlet.connect()
        has_cues = cues is None or cues.connect() or (cues.inlet.is_absent and not _needs_cues(args))
        if inlet.connection and has_cues:
            break
        option, sought = ("--markers", cues.inlet) if cues and inlet.connection else ("--source", inlet)
        if time.monotonic() - started > args.timeout and sought.is_absent:
            raise sought.not_found(args.timeout, option)
        time.sleep(_POLL_SECONDS)
    if cues and not cues.inlet.connection:
        logger.warning("There is no stream %r, so no cues are recorded until there is (--markers).", cues.inlet.name)
    return inlet.connection


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Ctrl-C only raises a flag, so it cannot break off a refit or the saving of the model."""
    stopped = threading.Event()
    with ExitStack() as restore:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            under_nohup = name == "SIGHUP" and number and signal.getsignal(number) == signal.SIG_IGN
            if number and not under_nohup and threading.current_thread() is threading.main_thread():
                restore.callback(signal.signal, number, signal.signal(number, lambda *_: stopped.set()))
        yield stopped


def _open_outputs(
    args: argparse.Namespace, stack: ExitStack, title: str, decoder: OnlineDecoder
) -> tuple[TextIO | None, LiveView | None]:
    """The view needs the terminal to itself, so it gives way to JSON lines that may end up there."""
    lines: TextIO = sys.stdout
    if to_file := args.out not in (None, "-"):
        lines = stack.enter_context(open(args.out, "a", encoding="utf-8"))  # noqa: SIM115
    is_free = to_file or (args.out is None and (sys.stdout.isatty() or sys.stdout.seekable()))
    if args.no_view or not is_free or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return lines, None
    return None if lines.isatty() else lines, stack.enter_context(LiveView(sys.stderr, title, decoder))
