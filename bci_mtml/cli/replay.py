"""`bci-mtml replay`: play a recording as an LSL stream."""

import argparse
import logging
import math
from collections import Counter
from pathlib import Path

from bci_mtml.cli.data_options import CHANNEL_NAMES_HELP
from bci_mtml.cli.signs_of_life import end_signs_of_life
from bci_mtml.cli.stream import positive, stream_name
from bci_mtml.datasets.names import listing

logger = logging.getLogger(__name__)

_DEMO_SUBJECT = 6  # not among the five that `fit demo` learns from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", metavar="RECORDING", help="a continuous recording, or demo (a simulated new person)")
    add("--name", type=stream_name, default="replay", help="of the stream (default: replay)")
    add("--speed", type=positive, default=1.0, metavar="TIMES", help="against real time (default: 1)")
    add("--duration", type=positive, metavar="S", help="stop after so many seconds of signal")
    add("--loop", action="store_true", help="start over at the end")
    add("--channel-names", metavar="C3,Cz,C4", help=CHANNEL_NAMES_HELP)
    add("--class-column", metavar="NAME", help="of BIDS's events.tsv (default: trial_type, or else value)")
    add("--eeg-stream", metavar="NAME", help="the stream to play, where an XDF file holds several of EEG")
    add("--sfreq", type=positive, metavar="HZ", help="the sampling rate of a table that does not state it")
    add("--wait", action="store_true", help="start only once something listens")


def run(args: argparse.Namespace) -> None:
    from bci_mtml.datasets.demo import SOURCE, simulate_recording
    from bci_mtml.datasets.files.loading import is_simulated
    from bci_mtml.datasets.files.recordings import keep_eeg, read_recording
    from bci_mtml.datasets.request import Request
    from bci_mtml.online.lsl import Player
    from bci_mtml.online.reader import markers_name

    is_demo = args.recording.casefold() == "demo"
    request = Request.of(
        channel_names=args.channel_names, class_column=args.class_column, eeg_stream=args.eeg_stream, sfreq=args.sfreq
    )
    path = Path(args.recording).expanduser()
    raw = simulate_recording(_DEMO_SUBJECT) if is_demo else read_recording(path, request)
    if is_demo and request.channel_names:
        raw = keep_eeg(raw, SOURCE, request.channel_names)
    simulated = raw.info["description"] == SOURCE or is_simulated(path)
    player = Player(raw, args.name, simulated=simulated)
    length = raw.n_times / raw.info["sfreq"]
    title = SOURCE if is_demo else args.recording + " (simulated)" * simulated
    contents = f"{len(raw.ch_names)} channels at {raw.info['sfreq']:g} Hz, {length:.0f} s"
    markers = listing(f"{name} ({count})" for name, count in Counter(player.markers).items())
    logger.info("%s: %s, as the LSL stream %r.", title, contents, args.name)
    logger.info("Markers, as %r: %s.", markers_name(args.name), markers)
    end_signs_of_life()
    if args.wait:
        logger.info("Waiting for a listener, such as: bci-mtml stream MODEL --source %s", args.name)
        player.wait_for_listener()
    logger.info("Playing. Ctrl-C stops.")
    player.play(args.speed, min(args.duration or math.inf, math.inf if args.loop else length))
    logger.info("Finished.")
