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
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from bci_mtml.cli.data_options import comma_list
from bci_mtml.core.errors import InputError
from bci_mtml.datasets.events import parse_events
from bci_mtml.online.defaults import MAX_GAP, MAX_LAG, MEMORY, SMOOTHING, STEP, THRESHOLD
from bci_mtml.online.journal import Journal
from bci_mtml.online.lsl import markers_name
from bci_mtml.online.outlets import DecisionOutlets, json_line
from bci_mtml.online.view import LiveView

if TYPE_CHECKING:
    from bci_mtml.online.decoder import OnlineDecoder
    from bci_mtml.online.sources import CueSource, SignalSource

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.005
_SETTINGS = {
    "step": (STEP, "S", "seconds between decisions"),
    "smoothing": (SMOOTHING, "S", "time constant of the probabilities' running mean; 0 for none"),
    "threshold": (THRESHOLD, "P", "abstain while no class is this probable; 0 always answers"),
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
    parser.add_argument("model", metavar="MODEL", help="from `bci-mtml fit --causal`, calibrated or not")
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
    lag = f"skip to the newest window when more signal than this is waiting (default: {MAX_LAG:g})"
    add("--max-lag", type=positive, default=MAX_LAG, metavar="S", help=lag)

    add = parser.add_argument_group("live calibration").add_argument
    add("--calibrate", type=Path, metavar="NEW", help="learn from the cues, and save this model on exit")
    add("--markers", type=stream_name, metavar="NAME", help="the cues' stream (default: SOURCE-markers)")
    add("--events", metavar="EVENT=CLASS,...", help="which markers are cues, such as T1=left_hand,T2=feet")

    add = parser.add_argument_group("output").add_argument
    add("--name", type=stream_name, default="bci-mtml", help="of the published stream (default: bci-mtml)")
    add("--out", metavar="FILE", help="append JSON lines here (default: standard output, unless a terminal)")
    add("--no-view", action="store_true", help="JSON lines in place of the live view")


def run(args: argparse.Namespace) -> None:
    from bci_mtml.decoder.estimator import load
    from bci_mtml.online.decoder import OnlineDecoder
    from bci_mtml.online.sources import CueSource, SignalSource

    model = load(args.model)
    decoder = OnlineDecoder(model, subject=args.subject, **{name: getattr(args, name) for name in _SETTINGS})
    _check_outputs(args)
    source = SignalSource(args.source, decoder, ch_names=args.stream_channels, scale=args.scale, max_lag=args.max_lag)
    cues = None
    if args.calibrate or args.markers or args.events:
        events = parse_events(args.events) if args.events else None
        cues = CueSource(args.markers or markers_name(args.source), decoder.classes_, events)
    _wait_for({"--source": source} | ({"--markers": cues} if cues else {}), args.timeout)

    journal, simulated = Journal(), source.simulated or model.simulated_
    with _stop_on_signals() as stopped:
        try:
            _decode(args, decoder, source, cues, journal, stopped, simulated)
        except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        finally:
            logger.info("%s", journal.summary())
            if args.calibrate:
                _save(decoder, args.calibrate)
    if stopped.is_set():
        raise KeyboardInterrupt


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
    if args.calibrate:
        try:
            tempfile.TemporaryFile(dir=args.calibrate.parent).close()
        except OSError as error:
            raise InputError(f"{args.calibrate} cannot be written ({error.strerror}).") from error


def _wait_for(sources: dict[str, SignalSource | CueSource], seconds: float) -> None:
    started = time.monotonic()
    while missing := [option for option, source in sources.items() if not source.connect()]:
        inlet = sources[missing[0]].inlet
        if time.monotonic() - started > seconds and inlet.is_absent:
            raise inlet.not_found(seconds, missing[0])
        time.sleep(_POLL_SECONDS)


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """Ctrl-C only raises a flag, so it cannot break off a refit or the saving of the model."""
    stopped = threading.Event()
    with ExitStack() as restore:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            under_nohup = name == "SIGHUP" and number and signal.getsignal(number) == signal.SIG_IGN
            if number and not under_nohup and threading.current_thread() is threading.main_thread():
                restore.callback(signal.signal, number, signal.signal(number, lambda *_: stopped.set()))
        yield stopped


def _decode(
    args: argparse.Namespace,
    decoder: OnlineDecoder,
    source: SignalSource,
    cues: CueSource | None,
    journal: Journal,
    stopped: threading.Event,
    simulated: bool,
) -> None:
    outlets = DecisionOutlets(args.name, decoder.classes_, simulated)
    title = f"Decoding {args.source!r}{' (simulated)' * simulated}, publishing {args.name!r}"
    logger.info("%s.", title)
    with ExitStack() as stack:
        lines, view = _open_outputs(args, stack, title, decoder)
        decision, cue = None, None
        while not stopped.is_set() and decoder.n_samples < (args.duration or math.inf) * decoder.sfreq:
            for cue, cued_at in cues.poll() if cues else ():
                if args.calibrate:
                    decoder.cue(cue, cued_at)
            for decision in source.poll():
                outlets.publish(decision)
                journal.note(decision)
                if lines:
                    lines.write(json_line(decision, decoder.classes_, simulated))
                    lines.flush()
            if view:
                view.draw(decision, cue)
            if source.silence > (args.give_up or math.inf):
                logger.info("No signal for %g s: stopping.", args.give_up)
                return
            time.sleep(_POLL_SECONDS)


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


def _save(decoder: OnlineDecoder, path: Path) -> None:
    try:
        personal = decoder.personal_model()
    except InputError as error:
        raise InputError(f"{path} was not written. {error} Check the cues (--markers, --events).") from error
    personal.save(path)
    counts = ", ".join(f"{name} {count}" for name, count in decoder.trial_counts.items())
    logger.info("Saved %s, calibrated on these trials: %s.", path, counts)
