"""Choosing a pipeline's parts by the names that users give. LSL and BrainFlow are extras, and load only if used.

`listen`: the commands of a person at an amplifier, as events.
"""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.online.boards import BrainFlowSource
from bci_mtml.online.decision import CommandEvent
from bci_mtml.online.defaults import POLL_SECONDS
from bci_mtml.online.logs import StatusLog
from bci_mtml.online.pipeline import Observer, Pipeline
from bci_mtml.online.source import Clock, Source
from bci_mtml.online.start_model import class_named, start_model
from bci_mtml.online.targets import open_target
from bci_mtml.utils.errors import InputError

if TYPE_CHECKING:
    from bci_mtml.online.lsl import Outlets


def has_lsl() -> bool:
    return find_spec("mne_lsl") is not None


def default_clock() -> Clock:
    """LSL's where there is LSL, since other programs compare its time stamps."""
    if not has_lsl():
        return Clock()
    from bci_mtml.online.lsl import LslClock

    return LslClock()


def open_source(stream: str | None, board: str | None, options: Mapping[str, object] | None, clock: Clock) -> Source:
    if (stream is None) == (board is None) or (options and board is None):
        raise InputError("Give either `source=`, an LSL stream, or `board=`, a BrainFlow board with its options.")
    return lsl_source(str(stream)) if board is None else BrainFlowSource(board, options, clock)


def lsl_source(name: str, is_markers: bool = False) -> Source:
    from bci_mtml.online.lsl import LslSource

    return LslSource(name, is_markers)


def lsl_outlets(name: str, has_cues: bool = False) -> "Outlets | None":
    if not has_lsl():
        return None
    from bci_mtml.online.lsl import Outlets

    return Outlets(name, has_cues)


def streams_in_sight() -> list[dict[str, object]]:
    if not has_lsl():
        return []
    from bci_mtml.online.lsl import signal_streams

    return signal_streams()


@contextmanager
def running(pipeline: Pipeline, observers: Sequence[Observer | None], targets: Sequence[str]) -> Iterator[None]:
    """Whatever ends the block, the command is ended and its end delivered before anything is saved."""
    with ExitStack() as stack:
        pipeline.observers += [stack.enter_context(closing(observer)) for observer in observers if observer]
        pipeline.sinks += [stack.enter_context(closing(open_target(target, pipeline.offered))) for target in targets]
        stack.callback(pipeline.close)
        yield


@contextmanager
def listen(
    model: MultitaskDecoder | str | Path,
    *,
    source: str | None = None,
    board: str | None = None,
    board_options: Mapping[str, object] | None = None,
    stream_channels: Sequence[str] | None = None,
    classes: Sequence[str] = (),
    public_subjects: int | str | None = None,
    send: str | Sequence[str] = (),
    **options: Any,
) -> Iterator[Iterator[CommandEvent]]:
    """Decode an amplifier's signal. The `with` block gets an iterator of the start and the end of each command.

    Decoding runs while the next event is being waited for. If the amplifier is lost, it is sought again. An error,
    Ctrl-C and SIGTERM take effect only after the running command's end has been yielded.

    Parameters
    ----------
    model : "public", a model file or a fitted decoder.
    source : the name of an LSL stream.
    board, board_options : in place of `source`, a BrainFlow board and its options, such as {"serial_port": "COM3"}.
    stream_channels : names for all the source's channels, in order.
    classes, public_subjects : those of the public cohort; by default left and right hand, and 8 people.
    send : targets that get the events too, such as "udp://127.0.0.1:9000".
    **options : `montage`, `scale`, `timeout`, `duration`, `give_up` and `max_lag` as for `bci-mtml stream`, and the
        settings of `OnlineDecoder`, such as `rest`, `rest_seconds` and `threshold`.
    """
    start = start_model(model, public_subjects)
    pipeline = Pipeline(start, [class_named(name, start.classes) for name in classes], default_clock(), **options)
    pipeline.use(open_source(source, board, board_options, pipeline.clock), stream_channels)
    targets = [send] if isinstance(send, str) else send
    log = StatusLog(sits_first=bool(options.get("rest_seconds")))
    with deferred_signals() as received, running(pipeline, [log], targets):
        while not (pipeline.decoder or received):
            pipeline.poll()
            pipeline.clock.sleep(POLL_SECONDS)
        yield events_of(pipeline, received)
    for number in received:
        signal.raise_signal(number)


def events_of(pipeline: Pipeline, received: Sequence[int]) -> Iterator[CommandEvent]:
    """Run the pipeline until it is finished, fails, or a signal has been `received`."""
    failure = None
    try:
        while not (pipeline.is_finished or received):
            pipeline.poll()
            while pipeline.events:
                yield pipeline.events.popleft()
            pipeline.clock.sleep(POLL_SECONDS)
    except Exception as error:
        failure = error
    pipeline.end_command()
    yield from pipeline.events
    if failure:
        raise failure


@contextmanager
def deferred_signals(may_insist: bool = True) -> Iterator[list[int]]:
    """Ctrl-C and its like are only noted in the list, so that they break off neither a command's end nor a save.

    With `may_insist`, a second one raises `KeyboardInterrupt` at once. Under `nohup`, SIGHUP stays ignored.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received and may_insist:
            raise KeyboardInterrupt
        received.append(number)

    with ExitStack() as restore:
        for name in ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ():
            number = getattr(signal, name, 0)
            if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
                restore.callback(signal.signal, number, signal.signal(number, note))
        yield received
