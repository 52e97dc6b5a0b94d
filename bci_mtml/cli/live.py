"""`bci-mtml live`: from the signal check to free control, on a page in the browser."""

import argparse
import asyncio
import logging
import tempfile
import threading
import webbrowser
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from bci_mtml.cli.data_options import comma_list
from bci_mtml.cli.models import MODEL_HELP, add_public_options
from bci_mtml.cli.stream import positive, stop_on_signals, stream_name
from bci_mtml.cli.wording import with_flags
from bci_mtml.core.errors import InputError, import_extra
from bci_mtml.datasets.events import parse_events
from bci_mtml.online.defaults import FALSE_ACTIVATIONS, MAX_GAP, THRESHOLD
from bci_mtml.online.lsl import load_lsl

if TYPE_CHECKING:
    from bci_mtml.live.session import Session

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.005
_DECODER_OPTIONS = ("max_gap", "threshold", "false_activations")


def port(text: str) -> int:
    if not 0 <= (number := int(text)) < 2**16:
        raise argparse.ArgumentTypeError(f"give a number from 0 to 65535, not {text}")
    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help=f"{MODEL_HELP} (default: public)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="one person's recording and model; a new day is added")
    add_public_options(parser)
    group = parser.add_argument_group("input")
    add = group.add_mutually_exclusive_group().add_argument
    add("--source", type=stream_name, metavar="NAME", help="the EEG stream (default: choose it on the page)")
    add("--demo", action="store_true", help="a simulated person and cohort, with no amplifier and no download")
    add = group.add_argument
    add("--stream-channels", type=comma_list(str), metavar="C3,C4", help="name all its channels, in order")
    add("--scale", type=positive, metavar="UV", help="microvolts in one of its units, if those are counts")
    add("--max-gap", type=positive, default=MAX_GAP, metavar="S", help="a larger jump in its time stamps is a gap")
    add("--timeout", type=positive, default=15.0, metavar="S", help="to find it at the start (default: 15)")
    add("--markers", type=stream_name, metavar="NAME", help="a stream of cues to follow (default: SOURCE-markers)")
    add("--events", metavar="EVENT=CLASS,...", help="which markers are cues, such as T1=left_hand,T2=feet")

    add = parser.add_argument_group("decisions").add_argument
    add("--rest", metavar="CLASS", help="the model's class that means no command (default: rest, if it has that)")
    accepted = f"commands that are acceptable in a minute of rest (default: {FALSE_ACTIVATIONS:g})"
    add("--false-activations", type=positive, metavar="N", help=accepted)
    sure = f"no command while no class is this probable (default: 0 with a rest class, or else {THRESHOLD:g})"
    add("--threshold", type=float, metavar="P", help=sure)
    add("--name", type=stream_name, default="bci-mtml", help="of the published streams (default: bci-mtml)")

    add = parser.add_argument_group("page").add_argument
    add("--port", type=port, default=0, metavar="N", help="on 127.0.0.1 (default: any free one)")
    add("--no-browser", action="store_true", help="only print the page's address")


def run(args: argparse.Namespace) -> None:
    if not args.out and not args.demo:
        raise InputError("Give --out a folder for this person's recording and model, or try --demo.")
    if args.out and args.out.is_file():
        raise InputError(f"{args.out} is a file. Give --out a folder.")
    if args.name == args.source:
        raise InputError(f"--name and --source are both {args.name!r}. Publish under another --name.")
    import_extra("aiohttp", "online")
    load_lsl()
    from bci_mtml.live.day import MODEL
    from bci_mtml.live.models import Models
    from bci_mtml.live.person import DECODER_SETTINGS, SimulatedPerson
    from bci_mtml.live.rig import Options
    from bci_mtml.live.session import Session

    with ExitStack() as stack:
        folder = args.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        events = parse_events(args.events) if args.events else None
        models = Models(
            args.model,
            folder / MODEL,
            demo=args.demo,
            rest=args.rest,
            wanted=list((events or {}).values()),
            public_subjects=args.public_subjects,
        )
        given = {name: value for name in _DECODER_OPTIONS if (value := getattr(args, name)) is not None}
        options = Options(
            folder=folder,
            is_kept=bool(args.out),
            name=args.name,
            timeout=args.timeout,
            markers=args.markers,
            events=events,
            source={"ch_names": args.stream_channels, "scale": args.scale},
            decoder=DECODER_SETTINGS | given if args.demo and not args.model else given,
        )
        stopped, person = stack.enter_context(stop_on_signals()), SimulatedPerson() if args.demo else None
        source = stack.enter_context(person.streaming()) if person else args.source
        session = stack.enter_context(closing(Session(models, options, source, person, with_flags)))
        asyncio.run(_serve(session, args, stopped))
    raise KeyboardInterrupt


async def _serve(session: "Session", args: argparse.Namespace, stopped: threading.Event) -> None:
    from bci_mtml.live.server import serving

    async with serving(session, args.port) as address:
        print(f"The page is at {address} (Ctrl-C stops).", flush=True)
        if not args.no_browser:  # which blocks, if the browser is one for the terminal
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        while not stopped.is_set():
            session.poll()
            await asyncio.sleep(_POLL_SECONDS)
