"""`listen`, and choosing a pipeline's parts by the names that users give. LSL is an extra, and loads only if used."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.online.boards import BrainFlowSource
from bci_mtml.online.decision import CommandEvent
from bci_mtml.online.logs import StatusLog
from bci_mtml.online.pipeline import Pipeline
from bci_mtml.online.source import Clock, Source
from bci_mtml.online.start_model import class_named, start_model
from bci_mtml.utils.errors import InputError

if TYPE_CHECKING:
    from bci_mtml.online.lsl import Outlets


def has_lsl() -> bool:
    return find_spec("mne_lsl") is not None


def default_clock() -> Clock:
    """LSL's where there is LSL, since other programs compare its time stamps."""
    return _lsl().LslClock() if has_lsl() else Clock()


def open_source(stream: str | None, board: str | None, options: Mapping[str, object] | None, clock: Clock) -> Source:
    if (stream is None) == (board is None) or (options and board is None):
        raise InputError("Give either `source=`, an LSL stream, or `board=`, a BrainFlow board with its options.")
    return lsl_source(str(stream)) if board is None else BrainFlowSource(board, options, clock)


def lsl_source(name: str, is_markers: bool = False) -> Source:
    return _lsl().LslSource(name, is_markers)


def lsl_outlets(name: str, has_cues: bool = False) -> "Outlets | None":
    return _lsl().Outlets(name, has_cues) if has_lsl() else None


def streams_in_sight() -> list[dict[str, object]]:
    return _lsl().signal_streams() if has_lsl() else []


def _lsl() -> ModuleType:
    return import_module("bci_mtml.online.lsl")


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
    pipeline.use(open_source(source, board, board_options, pipeline.clock), lambda _: stream_channels)
    targets = [send] if isinstance(send, str) else send
    log = StatusLog(sits_first=bool(options.get("rest_seconds")))
    with deferred_signals() as received, pipeline.running([log], targets):
        while not (pipeline.decoder or received):
            pipeline.poll()
            pipeline.sleep()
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
            pipeline.sleep()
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
