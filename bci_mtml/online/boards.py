"""BrainFlow's boards by name, with their options. A board, or a file that it plays back, is a `Source`."""

import difflib
import errno
import glob
import math
import os
import sys
import time
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.datasets.events import Marker, marker_text
from bci_mtml.datasets.formats.timeline import GANGLION_PERIOD, PacketCounter, stamped_rate, true_rate
from bci_mtml.online.source import Chunk, Clock, SignalInfo, SourceAbsent, SourceEnded
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

# BrainFlow's descriptions do not say which options a board needs. Boards that are not here find their device unaided.
_ON_SERIAL_PORT = (
    *("cyton", "cyton_daisy", "ganglion", "freeeeg32", "freeeeg128", "ironbci_32"),
    *("neuropawn_knight", "neuropawn_knight_imu", "brainbit_bled", "muse_2016_bled", "muse_2_bled", "muse_s_bled"),
)
_NEEDS = {
    **dict.fromkeys(_ON_SERIAL_PORT, ("serial_port",)),
    **dict.fromkeys(("cyton_wifi", "cyton_daisy_wifi", "ganglion_wifi"), ("ip_port",)),
    "playback_file": ("file", "master_board"),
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
_LONGEST_PAUSE = 3.0  # seconds; the playback board sleeps through a pause, and cannot be stopped meanwhile
_BUFFER_SECONDS = 120  # a full buffer drops its oldest samples, which then show as a gap
_USB_PORTS = ("/dev/ttyUSB*", "/dev/ttyACM*", "/dev/cu.usb*")

_LONGEST_BURST = 1.0  # seconds; OpenBCI's dongle may hold samples back for half of that
_LATE = 0.1
_CATCH_UP_SECONDS = 1.5
_DRIFT = 0.02  # the share by which the true rate may fall short of the declared one
_FASTEST_FALL = 0.5  # of the time between samples, so that the times still rise

_REPLAY = "`bci-mtml replay` plays any recording as an LSL stream."
_IN_USE = "Close any other program that uses it, such as the OpenBCI GUI."
_NO_ANSWER = f"it does not answer. Check that it is switched on, charged and in range. {_IN_USE}"
_PORT_TROUBLES = {
    "UNABLE_TO_OPEN_PORT_ERROR": f"its port does not open. Check the port's name and the dongle. {_IN_USE}",
    "PORT_ALREADY_OPEN_ERROR": f"its port is busy. {_IN_USE}",
    "ANOTHER_BOARD_IS_CREATED_ERROR": "this program is already using it. Close that connection first.",
}


class Board(NamedTuple):
    """A board that relays another's signal, such as `playback_file`, has no rate and no rows: they are its master's."""

    name: str
    board_id: int
    needs: tuple[str, ...]  # the options without which it cannot start
    sfreq: float
    n_rows: int
    eeg_rows: list[int]
    default_names: tuple[str, ...] | None
    counter_row: int
    stamp_row: int
    marker_row: int

    def packet_counter(self) -> PacketCounter:
        return PacketCounter(GANGLION_PERIOD if self.name in ("ganglion", "ganglion_native") else None)


@cache
def _brainflow() -> ModuleType:
    from brainflow import board_shim

    try:
        board_shim.BoardShim.disable_board_logger()
    except ImportError as error:
        raise InputError(
            f"BrainFlow cannot start ({error}). On Python 3.11 it needs an older setuptools, which comes with "
            "bci-mtml. In your clone of it, run: pip install ."
        ) from error
    except OSError as error:
        raise InputError(
            f"BrainFlow's library does not load on this machine ({error}). On ARM, build BrainFlow from its source."
        ) from error
    return board_shim


@cache
def list_boards() -> tuple[Board, ...]:
    """Every board that can give two channels of EEG or more, by name. It touches no device."""
    boards = []
    for member in set(_brainflow().BoardIds) - {_brainflow().BoardIds.NO_BOARD}:
        name = _board_name(member.name)
        facts = _brainflow().BoardShim.get_board_descr(member.value)
        rows = facts.get("eeg_channels", [])
        names = tuple(facts.get("eeg_names", "").split(","))
        other_rows = [facts.get(f"{kind}_channel", 0) for kind in ("package_num", "timestamp", "marker")]
        layout = (
            facts.get("sampling_rate", 0),
            facts.get("num_rows", 0),
            rows,
            names if len(names) == len(rows) else None,
        )
        boards.append(Board(name, member.value, _NEEDS.get(name, ()), *layout, *other_rows))
    return tuple(board for board in sorted(boards) if len(board.eeg_rows) > 1 or "master_board" in board.needs)


def find_board(name: object, setting: str = "`board=`") -> Board:
    """By its name, as `cyton_daisy`, or else as BrainFlow has it: `CYTON_DAISY_BOARD`, or the number 2."""
    key = _board_name(str(name))
    if found := [board for board in list_boards() if key in (board.name, str(board.board_id))]:
        return found[0]
    known = _known("boards", [board.name for board in list_boards()], key)
    raise InputError(f"{setting} names no BrainFlow board with two channels of EEG: {str(name)!r}. {known}")


def _board_name(text: str) -> str:
    """A hyphen may stand for an underscore, but not where it is a number's sign."""
    name = text.strip().lower().replace("_board", "")
    return name[:1] + name[1:].replace("-", "_")


def _known(what: str, names: list[str], wanted: str) -> str:
    close = difflib.get_close_matches(wanted.lower(), names, n=1)
    return (f"Did you mean {close[0]}? " if close else "") + f"The {what} are {', '.join(names)}."


def parse_board_options(pairs: Iterable[str]) -> dict[str, str]:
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
    params = _brainflow().BrainFlowInputParams()
    fields = vars(params)
    given = {key: str(value).strip() for key, value in options.items() if value is not None and str(value).strip()}
    if unknown := [key for key in options if key not in fields]:
        raise InputError(f"A board has no option {unknown[0]!r}. {_known('options', list(fields), unknown[0])}")
    if lacking := [key for key in board.needs if key not in given]:
        examples = " and ".join(f"{key}={OPTION_EXAMPLES[key]}" for key in lacking)
        raise InputError(f"The board {board.name} needs the option{'s' * (len(lacking) > 1)} {examples}, or the like.")
    for key, text in given.items():
        if key == "master_board":
            if key not in board.needs:
                raise InputError(
                    f"{key} is for the boards playback_file and streaming, not {board.name}. Leave it out."
                )
            if not (master := find_board(text, key)).sfreq:
                raise InputError(f"{key} must be the board that took the signal, such as cyton, and not {text}.")
            fields[key] = master.board_id
        elif key == "ip_protocol" and text.lower() in _IP_PROTOCOLS:
            fields[key] = _IP_PROTOCOLS[text.lower()]
        elif isinstance(fields[key], str):
            fields[key] = os.path.expanduser(text) if key.startswith("file") else text
        elif text.isdecimal() and int(text) <= 65535:
            fields[key] = int(text)
        else:
            raise InputError(f"The board's option {key} must be a whole number up to 65535, not {text!r}.")
    return params


def _read_playback(path: Path, master: Board) -> tuple[Array, float]:
    """Each sample's marker, which the board replaces with 0, and the rate. The board is silent about a bad file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file to play back.")
    check_memory(3 * path.stat().st_size, f"{path}: its samples", "Split the recording.")
    lines = path.read_text(encoding="latin_1").splitlines()
    try:
        if not (lines and lines[0].strip()):
            raise ValueError("it is empty, or starts with an empty line")
        rows = np.loadtxt(lines, delimiter="\t" if "\t" in lines[0] else ",", comments=None, ndmin=2).T
    except ValueError as error:
        raise InputError(
            f"BrainFlow cannot play {path} ({str(error).partition(';')[0].rstrip('.')}). It needs a file as it writes "
            f"them: a line of numbers for each sample, parted by tabs, with no header. {_REPLAY}"
        ) from error
    if len(rows) != master.n_rows:
        fitting = ", ".join(board.name for board in list_boards() if board.n_rows == len(rows))
        remedy = f"That fits {fitting}." if fitting else f"That fits no board. {_REPLAY}"
        raise InputError(
            f"{path} has {len(rows)} columns, but master_board={master.name} writes {master.n_rows}. {remedy}"
        )
    steps = np.diff(rows[master.stamp_row])
    if (pauses := np.flatnonzero(~(steps <= _LONGEST_PAUSE))).size:
        raise InputError(
            f"{path}: the time stamps (column {master.stamp_row + 1}, in seconds) jump by {steps[pauses[0]]:g} after "
            f"line {pauses[0] + 1}. Check master_board, or split the file there. {_REPLAY}"
        )
    measured = stamped_rate(rows[master.stamp_row], master.packet_counter().count_lost(rows[master.counter_row]))
    return rows[master.marker_row].copy(), true_rate(master.sfreq, measured, path)


class EvenStamps:
    """Spaces samples by the rate, and keeps them near the least delay with which they arrive.

    The times jump only over samples that are known to be lost, and where the delay rises for good. With `is_recorded`,
    stamps that run faster than the rate are not followed: nothing else has to agree with them.
    """

    def __init__(self, sfreq: float, is_recorded: bool = False) -> None:
        self._sfreq = sfreq
        self._rise = _DRIFT / sfreq
        self._fall = 0.0 if is_recorded else _FASTEST_FALL / sfreq
        self._count = 0
        self._delay: float | None = None
        self._late_delays: list[float] = []

    def __call__(self, arrivals: Array, n_lost: Array) -> Array:
        positions = self._count + np.cumsum(1 + n_lost)
        self._count = int(positions[-1])
        regular = positions / self._sfreq
        # A sample was taken no later than those that follow it in the same burst allow.
        delays = np.minimum.accumulate((arrivals - regular)[::-1])[::-1]
        return regular + np.array([self._follow(delay) for delay in delays.tolist()])

    def _follow(self, delay: float) -> float:
        if self._delay is None:
            self._delay = delay
        lateness = delay - self._delay
        if lateness <= _LATE:
            self._delay += min(max(lateness, -self._fall), self._rise)
        elif lateness > _LONGEST_BURST:
            self._delay = delay
        elif len(self._late_delays) < _CATCH_UP_SECONDS * self._sfreq:
            self._late_delays.append(delay)
            return self._delay
        else:
            self._delay = min(self._late_delays)
        self._late_delays.clear()
        return self._delay


class BrainFlowSource:
    """The EEG of a board, in microvolts, with its markers and its lost packets.

    A wrong board, option or playback file raises `InputError` here, before any device is touched. The session is
    released by `close`, and failing that when Python exits.
    """

    def __init__(self, board: str, options: Mapping[str, object] | None, clock: Clock) -> None:
        self._board = find_board(board)
        self.title = f"The board {self._board.name}"
        self._params = input_params(self._board, options or {})
        self._master = self._board if self._board.sfreq else find_board(self._params.master_board)
        self._clock = clock
        self._sfreq = 0.0  # of a file
        self._is_file = self._board.name == "playback_file"
        if self._is_file:
            self._file_markers, self._sfreq = _read_playback(Path(self._params.file), self._master)
        self._port = self._params.serial_port if "serial_port" in self._board.needs else ""
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)
        self._n_read = 0

    def open(self) -> SignalInfo:
        self.close()
        self._check_for_end()
        try:
            with ExitStack() as resources:
                self._lock_port(resources)
                self._session = session = _prepared(self._board.board_id, self._params, resources)
                sfreq = self._sfreq or float(session.get_board_sampling_rate())
                if self._is_file:
                    session.config_board("old_timestamps")  # new ones would make gaps of this machine's stalls
                session.start_stream(len(self._file_markers) + 1 if self._is_file else round(_BUFFER_SECONDS * sfreq))
                self._resources.push(resources.pop_all())
        except _brainflow().BrainFlowError as error:
            code = _brainflow().BrainFlowExitCodes(error.exit_code).name
            if code in ("INVALID_ARGUMENTS_ERROR", "UNSUPPORTED_BOARD_ERROR"):
                raise InputError(
                    f"{self.title} lacks an option, has a wrong one, or does not run on this system (BrainFlow's "
                    f"{code}). See what it needs at https://brainflow.readthedocs.io/en/stable/SupportedBoards.html"
                ) from error
            who = f"{self.title} on {self._port}" if self._port else self.title
            raise SourceAbsent(f"{who} cannot start ({code}): {_PORT_TROUBLES.get(code, _NO_ANSWER)}") from error
        self._counter = self._master.packet_counter()
        self._even_stamps = EvenStamps(sfreq, is_recorded=self._is_file)
        self._least_age = math.inf
        self._n_read = 0
        names = self._master.default_names
        return SignalInfo(
            sfreq=sfreq,
            n_channels=len(self._master.eeg_rows),
            ch_names=names,
            names_are_defaults=names is not None,
            simulated=self._master.name == "synthetic",
        )

    def read(self) -> Chunk | None:
        self._check_for_end()
        try:
            rows = self._session.get_board_data()
        except _brainflow().BrainFlowError as error:
            raise SourceAbsent(f"{self.title} has stopped ({error}).") from error
        if not (count := rows.shape[1]):
            if self._port.startswith("/") and not os.path.exists(self._port):  # BrainFlow only falls silent
                raise SourceAbsent(f"{self.title} was unplugged: {self._port} is gone.")
            return None
        n_lost = self._counter.count_lost(rows[self._master.counter_row])
        times = self._even_stamps(self._arrivals(rows[self._master.stamp_row]), n_lost)
        codes = self._file_markers[self._n_read :][:count] if self._is_file else rows[self._master.marker_row]
        self._n_read += count
        marked = np.flatnonzero(np.nan_to_num(codes))
        markers = tuple(Marker(marker_text(float(codes[index])), float(times[index])) for index in marked)
        return Chunk(rows[self._master.eeg_rows], times, n_lost, markers)

    def close(self) -> None:
        self._resources.close()

    def _check_for_end(self) -> None:
        if self._is_file and self._n_read >= len(self._file_markers):
            raise SourceEnded(f"{self.title} has played all of {self._params.file}.")

    def _arrivals(self, stamps: Array) -> Array:
        """On the pipeline's clock. The stamps are Unix time, by this machine's clock or by the headset's."""
        now, unix_now = self._clock.now(), time.time()
        if self._is_file:
            if not self._n_read:
                self._file_offset = now - float(stamps[0])
            return stamps + self._file_offset
        self._least_age = min(self._least_age, unix_now - stamps[-1])
        return stamps - unix_now + self._least_age + now

    def _lock_port(self, resources: ExitStack) -> None:
        """Outside Windows, two programs can open one port, and each then gets half of the bytes."""
        if sys.platform == "win32" or not (port := self._port).startswith("/"):
            return
        import fcntl

        found = ", ".join(sorted(name for pattern in _USB_PORTS for name in glob.glob(pattern)))
        ports = f"The USB ports here are {found}." if found else "No USB serial port is in sight."
        try:
            descriptor = os.open(port, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            resources.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            troubles = {
                errno.ENOENT: f"there is no port {port}. Plug in the dongle, or correct serial_port. {ports}",
                errno.EACCES: f"you may not use {port}. On Linux, join the group dialout, and log in again.",
                **dict.fromkeys((errno.EBUSY, errno.EWOULDBLOCK), f"{port} is busy. {_IN_USE}"),
            }
            trouble = troubles.get(error.errno or 0, f"{port} does not open ({error.strerror}).")
            raise SourceAbsent(f"{self.title} cannot start: {trouble}") from error
        if not os.isatty(descriptor):
            raise InputError(f"{self.title} cannot start: {port} is not a serial port. {ports}")


def _prepared(board_id: int, params: Any, resources: ExitStack) -> Any:
    class Session(_brainflow().BoardShim):  # type: ignore[misc]
        def __del__(self) -> None:
            """BrainFlow's own would release whichever session has the same options by then, such as our next one."""

        def release(self) -> None:
            with suppress(_brainflow().BrainFlowError):  # it cannot tell an unplugged board to stop
                self.release_session()

    session = Session(board_id, params)
    session.prepare_session()
    resources.callback(session.release)
    return session
