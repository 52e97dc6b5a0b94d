"""`bci-mtml live`: from the signal check to free control, on a page in the browser."""

import argparse
import asyncio
import logging
import tempfile
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bci_mtml.cli.main import with_flags
from bci_mtml.cli.models import MODEL_HELP
from bci_mtml.cli.signs_of_life import end_signs_of_life
from bci_mtml.cli.stream import add_stream_options, pipeline_from, positive
from bci_mtml.datasets.events import parse_events
from bci_mtml.online.defaults import POLL_SECONDS
from bci_mtml.utils.errors import InputError, import_extra

if TYPE_CHECKING:
    from bci_mtml.online.live.page import Page

logger = logging.getLogger(__name__)


def port(text: str) -> int:
    if not 0 <= (number := int(text)) < 2**16:
        raise argparse.ArgumentTypeError(f"give a number from 0 to 65535, not {text}")
    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help=f"{MODEL_HELP} (default: public)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="one person's recording and model; a new day is added")
    add_stream_options(parser, has_page=True)
    add = parser.add_argument_group("page").add_argument
    still = "begin by sitting still this long, to set the level of rest (default: 30, at the page's button)"
    add("--rest-seconds", type=positive, metavar="S", help=still)
    add("--port", type=port, default=0, metavar="N", help="on 127.0.0.1 (default: any free one)")
    add("--no-browser", action="store_true", help="only print the page's address")


def run(args: argparse.Namespace) -> None:
    if not args.out and not args.demo:
        raise InputError("Give --out a folder for this person's recording and model, or try --demo.")
    import_extra("aiohttp", "online")
    from bci_mtml.online.listening import deferred_signals

    with deferred_signals(may_insist=False) as received, open_page(args) as page:
        asyncio.run(_serve(page, args, received))
    raise KeyboardInterrupt


@contextmanager
def open_page(args: argparse.Namespace) -> Iterator["Page"]:
    """All but the server. The folder is locked before its model is loaded, so that nobody adds to that meanwhile."""
    from bci_mtml.online import listening as parts
    from bci_mtml.online.live.amplifier import Amplifier
    from bci_mtml.online.live.page import Page
    from bci_mtml.online.live.scheduler import CueScheduler
    from bci_mtml.online.live.session_log import MODEL, POSITIONS, SessionLog
    from bci_mtml.online.logs import StatusLog
    from bci_mtml.online.recorder import ModelSaver, Recorder
    from bci_mtml.online.simulated import DECODER_SETTINGS, SimulatedCohort, SimulatedSource, SimulatedSubject
    from bci_mtml.online.start_model import start_model

    events = parse_events(args.events) if args.events else None
    with ExitStack() as stack:
        folder = args.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        recorder = stack.enter_context(closing(Recorder(folder, args.max_gap, "--out")))
        saver = stack.enter_context(closing(ModelSaver(folder / MODEL)))
        log = SessionLog(recorder)
        is_simulated = args.demo and not args.model
        model = SimulatedCohort() if is_simulated else args.model or "public"
        start = start_model(model, args.public_subjects, folder / MODEL)
        rest = "rest" if "rest" in start.classes else None
        rest_seconds = args.rest_seconds or log.sitting.rest.get("rested_seconds") or None
        settings = DECODER_SETTINGS if is_simulated else {}
        pipeline = pipeline_from(args, start, events, rest=rest, rest_seconds=rest_seconds, **settings)
        if len(pipeline.offered) < 2:
            raise InputError(f"The page needs two classes besides rest, and the model has {', '.join(start.classes)}.")
        subject = SimulatedSubject() if args.demo else None
        outlets = parts.lsl_outlets(args.name, has_cues=True)
        pipeline.cues = scheduler = CueScheduler(pipeline, log, events, outlets.mark if outlets else lambda *_: None)
        amplifier = Amplifier(pipeline, folder / POSITIONS, args.stream_channels, args.markers)
        page = Page(pipeline, scheduler, amplifier, is_kept=bool(args.out), subject=subject, reword=with_flags)
        with pipeline.running([recorder, outlets, log, StatusLog(), scheduler, page, saver], args.send):
            if args.source or args.board:
                amplifier.choose({"source": args.source, "board": args.board, "options": args.board_option}, False)
            elif subject:
                amplifier.use(SimulatedSource(subject, pipeline.clock))
            else:
                page.choose(log.sitting.amplifier)
            yield page
            log.end_sitting()
    if args.out and recorder.n_runs:
        logger.info("The recording is in %s.", folder)


async def _serve(page: "Page", args: argparse.Namespace, received: Sequence[int]) -> None:
    from bci_mtml.online.live.server import serving

    async with serving(page, args.port) as address:
        end_signs_of_life()
        print(f"The page is at {address} (Ctrl-C stops).", flush=True)
        if not args.no_browser:  # which blocks, if the browser is one for the terminal
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        while not received:
            page.poll()
            await asyncio.sleep(POLL_SECONDS)
