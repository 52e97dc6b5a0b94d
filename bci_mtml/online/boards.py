"""BrainFlow's boards by name, with what it says of each, and their options.

A board that BrainFlow drives, or a file that it plays back, as a `Source`.
"""

import difflib
import errno
import glob
import math
import os
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.datasets.events import marker_text
from bci_mtml.datasets.formats.timeline import GANGLION_PERIOD, PacketCounter, stamped_rate, true_rate
from bci_mtml.online.reader import EvenStamps
from bci_mtml.online.source import Chunk, Clock, Marker, SignalInfo, SourceAbsent, SourceEnded
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

PLAYBACK = "playback_file"
SYNTHETIC = "synthetic"
BRAINFLOW_MANUAL = "https://brainflow.readthedocs.io/en/stable/SupportedBoards.html"

# BrainFlow's descriptions do not say which options a board needs. Boards that are not here find their device unaided.
_ON_SERIAL_PORT = (
    *("cyton", "cyton_daisy", "ganglion", "freeeeg32", "freeeeg128", "ironbci_32"),
    *("neuropawn_knight", "neuropawn_knight_imu", "brainbit_bled", "muse_2016_bled", "muse_2_bled", "muse_s_bled"),
)
_NEEDS = {
    **dict.fromkeys(_ON_SERIAL_PORT, ("serial_port",)),
    **dict.fromkeys(("cyton_wifi", "cyton_daisy_wifi", "ganglion_wifi"), ("ip_port",)),
    PLAYBACK: ("file", "master_board"),
    "streaming": ("ip_address", "ip_port", "master_board"),
}
OPTION_EXAMPLES = {
    "serial_port": "COM3" if os.name == "nt" else "/dev/ttyUSB0",
    "ip_address": "225.1.1.1",
    "ip_port": "6677",
    "file": "run.csv",
    "master_board": "cyton",
}
_IP_PROTOCOLS = {"udp": 1, "tcp": 2}
_LARGEST_NUMBER = 65535


@dataclass(frozen=True, kw_only=True)
class Board:
    """`needs` are the options without which it cannot start.

    A board that relays another's signal, such as `playback_file`, has no rate and no rows: they are its master's.
    """

    name: str
    board_id: int
    needs: tuple[str, ...]
    sfreq: float | None
    n_rows: int
    eeg_rows: tuple[int, ...]
    default_names: tuple[str, ...] | None
    counter_row: int
    stamp_row: int
    marker_row: int


@cache
def load_brainflow() -> ModuleType:
    """BrainFlow's `board_shim`, with its library loaded and its own log turned off."""
    from brainflow import board_shim as module

    try:
        module.BoardShim.disable_board_logger()
    except ImportError as error:
        raise InputError(
            f"BrainFlow cannot start ({error}). On Python 3.11 it needs an older setuptools, which comes with "
            "bci-mtml. In your clone of it, run: pip install ."
        ) from error
    except OSError as error:
        raise InputError(
            f"BrainFlow's library does not load on this machine ({error}). On ARM, build BrainFlow from its source."
        ) from error
    return module


@cache
def list_boards() -> tuple[Board, ...]:
    """Every board that can give two channels of EEG or more, by name. It touches no device.

    A picker can show each `name`, with a field for each of its `needs` and `OPTION_EXAMPLES` as placeholders.
    """
    module = load_brainflow()
    boards = [_described(member) for member in module.BoardIds if member != module.BoardIds.NO_BOARD]
    usable = [board for board in boards if len(board.eeg_rows) > 1 or "master_board" in board.needs]
    return tuple(sorted(usable, key=lambda board: board.name))


def find_board(name: object, setting: str = "`board=`") -> Board:
    """By its name, as `cyton_daisy`, or else as BrainFlow has it: `CYTON_DAISY_BOARD`, or the number 2."""
    boards = {board.name: board for board in list_boards()}
    key = _board_name(str(name))
    if found := [board for board in boards.values() if key in (board.name, str(board.board_id))]:
        return found[0]
    raise InputError(
        f"{setting} names no BrainFlow board with two channels of EEG: {str(name)!r}.{_suggestion(key, boards)} "
        f"The boards are {', '.join(boards)}."
    )


def parse_board_options(pairs: Iterable[str]) -> dict[str, str]:
    """From the command line's `KEY=VALUE` words to the mapping that `BrainFlowSource` takes."""
    options: dict[str, str] = {}
    for pair in pairs:
        key, has_value, value = (part.strip() for part in pair.partition("="))
        if not (key and has_value):
            raise InputError(f"The board's option {pair!r} must be KEY=VALUE, such as serial_port=COM3.")
        if options.setdefault(key, value) != value:
            raise InputError(f"The board's option {key} is given twice, as {options[key]} and {value}. Keep one.")
    return options


def input_params(board: Board, options: Mapping[str, object]) -> Any:
    """BrainFlow's `BrainFlowInputParams`, which would itself take any misspelt option in silence."""
    params = load_brainflow().BrainFlowInputParams()
    defaults = dict(vars(params))
    given = {key: value for key, value in options.items() if value is not None and str(value).strip()}
    for key in options:
        if key not in defaults:
            raise InputError(
                f"A board has no option {key!r}.{_suggestion(key, defaults)} The options are {', '.join(defaults)}."
            )
    if lacking := [key for key in board.needs if key not in given]:
        examples = " and ".join(f"{key}={OPTION_EXAMPLES[key]}" for key in lacking)
        raise InputError(f"The board {board.name} needs the option{'s' * (len(lacking) > 1)} {examples}, or the like.")
    for key, value in given.items():
        text = str(value).strip()
        if key == "master_board":
            setattr(params, key, _master(board, text).board_id)
        elif isinstance(defaults[key], int):
            setattr(params, key, _whole_number(key, text))
        else:
            setattr(params, key, os.path.expanduser(text) if key.startswith("file") else text)
    return params


def _master(board: Board, name: str) -> Board:
    if "master_board" not in board.needs:
        raise InputError(f"master_board is for the boards {PLAYBACK} and streaming, not {board.name}. Leave it out.")
    master = find_board(name, "master_board")
    if master.sfreq is None:
        raise InputError(f"master_board must be the board that took the signal, such as cyton, and not {name}.")
    return master


def _whole_number(key: str, text: str) -> int:
    if key == "ip_protocol" and text.lower() in _IP_PROTOCOLS:
        return _IP_PROTOCOLS[text.lower()]
    if not text.isdecimal() or int(text) > _LARGEST_NUMBER:
        raise InputError(f"The board's option {key} must be a whole number up to {_LARGEST_NUMBER}, not {text!r}.")
    return int(text)


def _described(member: Any) -> Board:
    name = _board_name(member.name)
    facts = load_brainflow().BoardShim.get_board_descr(member.value)
    rows = tuple(facts.get("eeg_channels", ()))
    names = tuple(facts.get("eeg_names", "").split(","))
    return Board(
        name=name,
        board_id=member.value,
        needs=_NEEDS.get(name, ()),
        sfreq=float(facts["sampling_rate"]) if "sampling_rate" in facts else None,
        n_rows=facts.get("num_rows", 0),
        eeg_rows=rows,
        default_names=names if len(names) == len(rows) else None,
        counter_row=facts.get("package_num_channel", 0),
        stamp_row=facts.get("timestamp_channel", 0),
        marker_row=facts.get("marker_channel", 0),
    )


def _board_name(text: str) -> str:
    """A hyphen may stand for an underscore, but not where it is a number's sign."""
    name = text.strip().lower().replace("_board", "")
    return name[:1] + name[1:].replace("-", "_")


def _suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


_LONGEST_PAUSE = 3.0  # seconds; the board sleeps through a pause, and cannot be stopped meanwhile
_REPLAY = "`bci-mtml replay` plays any recording as an LSL stream."

_BUFFER_SECONDS = 120  # a full buffer drops its oldest samples, which then show as a gap
_USB_PORTS = ("/dev/ttyUSB*", "/dev/ttyACM*", "/dev/cu.usb*")
_IN_USE = "Close any other program that uses it, such as the OpenBCI GUI."
_PORT_TROUBLES = {
    "UNABLE_TO_OPEN_PORT_ERROR": f"its port does not open. Check the port's name and the dongle. {_IN_USE}",
    "PORT_ALREADY_OPEN_ERROR": f"its port is busy. {_IN_USE}",
    "ANOTHER_BOARD_IS_CREATED_ERROR": "this program is already using it. Close that connection first.",
}
_NO_ANSWER = f"it does not answer. Check that it is switched on, charged and in range. {_IN_USE}"
_WRONG_SETTINGS = ("INVALID_ARGUMENTS_ERROR", "UNSUPPORTED_BOARD_ERROR")


class _Playback(NamedTuple):
    markers: Array  # of each of the file's samples, which the board replaces with zeros
    sfreq: float


def _read_playback(path: Path, master: Board) -> _Playback:
    """Check it here: the playback board gives no samples and no error for a file that it cannot play."""
    table = _read(path)
    if table.shape[1] != master.n_rows:
        fitting = [board.name for board in list_boards() if board.n_rows == table.shape[1]]
        remedy = f"That fits {', '.join(fitting)}." if fitting else f"That fits no board. {_REPLAY}"
        raise InputError(
            f"{path} has {table.shape[1]} columns, but master_board={master.name} writes {master.n_rows}. {remedy}"
        )
    steps = np.diff(table[:, master.stamp_row])
    if (pauses := np.flatnonzero(~(steps <= _LONGEST_PAUSE))).size:
        raise InputError(
            f"{path}: the time stamps (column {master.stamp_row + 1}, in seconds) jump by {steps[pauses[0]]:g} after "
            f"line {pauses[0] + 1}. Check master_board, or split the file there. {_REPLAY}"
        )
    n_lost = _packet_counter(master).count_lost(table[:, master.counter_row])
    measured = stamped_rate(table[:, master.stamp_row], n_lost)
    return _Playback(table[:, master.marker_row].copy(), true_rate(master.sfreq, measured, path))


def _packet_counter(board: Board) -> PacketCounter:
    return PacketCounter(GANGLION_PERIOD if board.name in ("ganglion", "ganglion_native") else None)


def _read(path: Path) -> Array:
    if not path.is_file():
        raise InputError(f"{path}: no such file to play back.")
    check_memory(3 * path.stat().st_size, f"{path}: its samples", "Split the recording.")
    lines = path.read_text(encoding="latin_1").splitlines()
    try:
        if not (lines and lines[0].strip()):
            raise ValueError("it is empty, or starts with an empty line")
        return np.loadtxt(lines, delimiter="\t" if "\t" in lines[0] else ",", comments=None, ndmin=2)
    except ValueError as error:
        cause = str(error).partition(";")[0].rstrip(".")
        raise InputError(
            f"BrainFlow cannot play {path} ({cause}). It needs a file as it writes them: a line of numbers for each "
            f"sample, parted by tabs, with no header. {_REPLAY}"
        ) from error


class PlaybackEnded(SourceEnded):
    """The playback board's file has been played whole. Opening the source again raises this again."""


class BrainFlowSource:
    """The EEG of a board, in microvolts, with its markers and its lost packets.

        source = BrainFlowSource("cyton", {"serial_port": "COM3"}, clock)

    `options` are fields of `BrainFlowInputParams`, as text or as numbers; see `boards.parse_board_options`. A wrong
    board, option or playback file raises `InputError` here, before any device is touched. `boards.list_boards` gives
    the boards for a picker. The session is released by `close`, and failing that when Python exits.
    """

    def __init__(self, board: str, options: Mapping[str, object] | None, clock: Clock) -> None:
        self._board = find_board(board)
        self._params = input_params(self._board, options or {})
        self._master = self._board if self._board.sfreq else find_board(self._params.master_board)
        self._clock = clock
        self._file_markers: Array | None = None
        self._file_rate: float | None = None
        if self._board.name == PLAYBACK:
            self._file_markers, self._file_rate = _read_playback(Path(self._params.file), self._master)
        self._port = self._params.serial_port if "serial_port" in self._board.needs else ""
        self._session: Any = None
        self._n_read = 0

    @property
    def title(self) -> str:
        return f"The board {self._board.name}"

    def open(self) -> SignalInfo:
        self.close()
        self._check_for_end()
        module = load_brainflow()
        with ExitStack() as resources:
            resources.enter_context(_locked(self._port, self.title))
            try:
                session = resources.enter_context(_prepared(self._board.board_id, self._params))
                sfreq = self._file_rate or float(session.get_board_sampling_rate())
                if self._file_markers is None:
                    session.start_stream(round(_BUFFER_SECONDS * sfreq))
                else:
                    session.config_board("old_timestamps")  # new ones would make gaps of this machine's stalls
                    session.start_stream(len(self._file_markers) + 1)
            except module.BrainFlowError as error:
                raise self._failure(module.BrainFlowExitCodes(error.exit_code).name) from error
            self._release = weakref.finalize(self, resources.pop_all().close)
        self._session = session
        self._counter = _packet_counter(self._master)
        self._even_stamps = EvenStamps(sfreq, is_recorded=self._file_markers is not None)
        self._least_age = math.inf
        self._n_read = 0
        return SignalInfo(
            sfreq=sfreq,
            n_channels=len(self._master.eeg_rows),
            ch_names=self._master.default_names,
            names_are_defaults=self._master.default_names is not None,
            simulated=self._master.name == SYNTHETIC,
            has_markers=self._file_markers is None or bool(self._file_markers.any()),
        )

    def read(self) -> Chunk | None:
        self._check_for_end()
        try:
            rows = self._session.get_board_data()
        except load_brainflow().BrainFlowError as error:
            raise SourceAbsent(f"{self.title} has stopped ({error}).") from error
        if not rows.shape[1]:
            if self._port.startswith("/") and not os.path.exists(self._port):  # BrainFlow only falls silent
                raise SourceAbsent(f"{self.title} was unplugged: {self._port} is gone.")
            return None
        n_lost = self._counter.count_lost(rows[self._master.counter_row])
        times = self._even_stamps(self._arrivals(rows[self._master.stamp_row]), n_lost)
        codes = rows[self._master.marker_row]
        if self._file_markers is not None:
            codes = self._file_markers[self._n_read : self._n_read + len(times)]
        self._n_read += len(times)
        marked = np.flatnonzero(np.nan_to_num(codes))
        return Chunk(
            samples=rows[list(self._master.eeg_rows)],
            times=times,
            n_lost=n_lost,
            markers=tuple(Marker(marker_text(float(codes[index])), float(times[index])) for index in marked),
        )

    def close(self) -> None:
        if self._session is not None:
            self._session = None
            self._release()

    def _check_for_end(self) -> None:
        if self._file_markers is not None and self._n_read >= len(self._file_markers):
            raise PlaybackEnded(f"{self.title} has played all of {self._params.file}.")

    def _arrivals(self, stamps: Array) -> Array:
        """On the pipeline's clock. The stamps are Unix time, by this machine's clock or by the headset's."""
        if self._file_markers is not None:
            if not self._n_read:
                self._file_offset = self._clock.now() - float(stamps[0])
            return stamps + self._file_offset
        now, unix_now = self._clock.now(), time.time()
        self._least_age = min(self._least_age, unix_now - stamps[-1])
        return stamps - unix_now + self._least_age + now

    def _failure(self, code: str) -> InputError:
        if code in _WRONG_SETTINGS:
            return InputError(
                f"{self.title} lacks an option, has a wrong one, or does not run on this system (BrainFlow's {code}). "
                f"See what it needs at {BRAINFLOW_MANUAL}"
            )
        where = f" on {self._port}" if self._port else ""
        return SourceAbsent(f"{self.title}{where} cannot start ({code}): {_PORT_TROUBLES.get(code, _NO_ANSWER)}")


@contextmanager
def _locked(port: str, title: str) -> Iterator[None]:
    """Outside Windows, two programs can open one port, and each then gets half of the bytes."""
    with ExitStack() as resources:
        if sys.platform != "win32" and port.startswith("/"):
            import fcntl

            try:
                descriptor = os.open(port, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
                resources.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                raise SourceAbsent(f"{title} cannot start: {_port_trouble(port, error)}") from error
            if not os.isatty(descriptor):
                raise InputError(f"{title} cannot start: {port} is not a serial port. {_ports_found()}")
        yield


@contextmanager
def _prepared(board_id: int, params: Any) -> Iterator[Any]:
    module = load_brainflow()

    class Session(module.BoardShim):  # type: ignore[name-defined]
        def __del__(self) -> None:
            """BrainFlow's own would release whichever session has the same options by then, such as our next one."""

    session = Session(board_id, params)
    session.prepare_session()
    try:
        yield session
    finally:
        with suppress(module.BrainFlowError):  # it cannot tell an unplugged board to stop
            session.release_session()


def _port_trouble(port: str, error: OSError) -> str:
    if error.errno == errno.ENOENT:
        return f"there is no port {port}. Plug in the dongle, or correct serial_port. {_ports_found()}"
    if error.errno == errno.EACCES:
        return f"you may not use {port}. On Linux, join the group dialout, and log in again."
    if error.errno in (errno.EBUSY, errno.EWOULDBLOCK):
        return f"{port} is busy. {_IN_USE}"
    return f"{port} does not open ({error.strerror})."


def _ports_found() -> str:
    ports = sorted(port for pattern in _USB_PORTS for port in glob.glob(pattern))
    return f"The USB ports here are {', '.join(ports)}." if ports else "No USB serial port is in sight."
