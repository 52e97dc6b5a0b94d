"""Recordings as text, a line for each sample: telling which program wrote one, and reading its columns.

Reading a table of samples by the titles of its columns, or by its board's layout if it has none.
"""

import io
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import mne
import numpy as np
from scipy.ndimage import minimum_filter1d

from bci_mtml.datasets.channels import channel_key, is_eeg, is_stimulus
from bci_mtml.datasets.csv_text import ENCODING, first_rows, folded, read_text, too_many_cells
from bci_mtml.datasets.events import FILLED_IN, PAUSE, marker_text
from bci_mtml.datasets.formats.timeline import annotate, annotate_pauses, recording_seconds
from bci_mtml.datasets.names import counted
from bci_mtml.datasets.packets import GANGLION_PERIOD, PacketCounter, stamped_rate, true_rate
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

logger = logging.getLogger(__name__)


SUFFIXES = (".csv", ".tsv", ".txt")
Writer = Literal["OpenBCI", "OpenViBE", "BrainFlow", "other"]

CLOCK = re.compile(r"(lsl_)?time([ _]?stamps?)?([\W_]+(m?s|sec(onds)?)\W?|:.*Hz)?", re.IGNORECASE)
COUNTER = re.compile(r"(sample[ _]?)?counter|sample[ _]?index", re.IGNORECASE)
_CHANNEL = re.compile(r"(((CH|CHAN|CHANNEL|ELECTRODE)_?|[A-Z]{0,3})\d+H?|[A-Z]{1,3}Z)(-\w+)?")
_FEATURE = re.compile(r"[FVX]?_?\d+", re.IGNORECASE)  # as those of vector data are called
_OPENVIBE_RATE = re.compile(r"Time:\s*(\d+\.?\d*)\s*Hz", re.IGNORECASE)
_OPENBCI_HEADER = re.compile(r"%\s*(OpenBCI|OBCI)|EXG Channel \d", re.IGNORECASE)
_HEADER_BYTES = 2**16
_FEWEST_BRAINFLOW_COLUMNS = 6
_UNIX_SECONDS = (1e9, 4e9)
_BYTES_A_CHARACTER = 12


@dataclass(frozen=True)
class TextHeader:
    """The start of a recording. `above` are the rows before the samples, and `samples` the first of those."""

    writer: Writer
    delimiter: str
    above: list[list[str]]
    titles: list[str]  # empty if the columns have none
    samples: list[list[str]]
    first_line: int

    @property
    def first_sample(self) -> list[str]:
        """Without the blank cells at its end, which a spreadsheet may add."""
        row = self.samples[0]
        return row[: max(column for column, cell in enumerate(row) if cell) + 1]

    @property
    def notes(self) -> str:
        return "\n".join(" ".join(row) for row in self.above)

    @property
    def has_index(self) -> bool:
        """As pandas writes one before an array's columns."""
        return any(row[:2] == ["", "0"] for row in self.above)

    def fingerprints(self) -> set[tuple[float, ...]]:
        """What the OpenBCI GUI's two files of one recording share: the first values of the signal, and their times."""
        rows = [[number for cell in row if (number := as_number(cell)) is not None] for row in self.samples]
        return {
            tuple(round(number, 1) for number in (*row[1:3], *filter(is_unix_time, row[-2:])))
            for row in rows
            if any(row[1:3])
        }


def read_header(path: Path) -> TextHeader | None:
    """None for any other file, such as a manifest."""
    if path.suffix.lower() not in SUFFIXES:
        return None
    try:
        with path.open(encoding=ENCODING, errors="replace") as file:  # such bytes are refused once it is read
            text = file.read(_HEADER_BYTES)
        if text.startswith("\ufffd"):  # in a folder, a recording would else be passed over without a word
            logger.warning("%s is not UTF-8. If it is a recording, save it as UTF-8.", path)
        headers = (_header(first_rows(text, delimiter, path), delimiter) for delimiter in ",\t;")
        return next(filter(None, headers), None)
    except (InputError, OSError):  # a stray table is no reason to stop
        return None


def _header(rows: list[tuple[int, list[str]]], delimiter: str) -> TextHeader | None:
    cells = [row for _, row in rows]
    first = next((index for index, row in enumerate(cells) if _is_sample(row)), len(rows))
    above, samples = cells[:first], cells[first:]
    titles = next(filter(_names_channels, reversed(above)), [])
    writer: Writer
    if titles and _OPENVIBE_RATE.fullmatch(titles[0]):
        writer = "OpenViBE"
    elif samples and any(_OPENBCI_HEADER.match(cell) for row in above for cell in row):
        writer = "OpenBCI"
    elif samples and titles:
        writer = "other"
    elif samples and any(map(_is_brainflow, samples[:2])) and all(map(_names_no_columns, above)):
        writer = "BrainFlow"
    else:
        return None
    first_line = rows[first][0] if samples else rows[-1][0] + 1
    titles = titles[: max((column + 1 for column, title in enumerate(titles) if title), default=0)]
    return TextHeader(writer, delimiter, above, titles, samples, first_line)


def _names_channels(row: list[str]) -> bool:
    """Electrodes, beside something that only a recording has. Vector data and manifests may have such titles too."""
    if len(row) > 2 and (_OPENVIBE_RATE.fullmatch(row[0]) or any(map(_OPENBCI_HEADER.match, row[1:]))):
        return True
    return (
        sum(is_channel(title) and not _FEATURE.fullmatch(title) for title in row) > 1
        and any(CLOCK.fullmatch(title) or COUNTER.fullmatch(title) or is_stimulus(title) for title in row)
        and {"label", "task", "file"}.isdisjoint(folded(row))
    )


def is_channel(title: str) -> bool:
    """Like `C3`, `EEG 1` or `Channel 4`. Recorders have too many other columns to tell the EEG by what it is not."""
    return is_eeg(title) and bool(_CHANNEL.fullmatch(channel_key(title)))


def _is_sample(row: list[str]) -> bool:
    """Also with one cell amiss. Taken for a part of the header, such a line would be lost without a word."""
    n_numbers = sum(as_number(cell) is not None for cell in row[:3])
    return len(row) > 2 and n_numbers >= 2 and not _counts_columns(row) and not _OPENVIBE_RATE.fullmatch(row[0])


def _counts_columns(row: list[str]) -> bool:
    """pandas headers an array's columns with their numbers."""
    titles = list(filter(None, row))
    return titles == list(map(str, range(len(titles))))


def _names_no_columns(row: list[str]) -> bool:
    return _counts_columns(row) or sum(map(bool, row)) < _FEWEST_BRAINFLOW_COLUMNS


def _is_brainflow(row: list[str]) -> bool:
    numbers = [as_number(cell) for cell in row if cell]
    return len(numbers) >= _FEWEST_BRAINFLOW_COLUMNS and None not in numbers and any(map(is_unix_time, numbers[-2:]))


def is_unix_time(number: float | None) -> bool:
    return number is not None and _UNIX_SECONDS[0] < number < _UNIX_SECONDS[1]


def as_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


class SampleTable:
    """All the samples of a text recording. A last line that the recorder did not finish is left out."""

    def __init__(self, path: Path, header: TextHeader) -> None:
        import pandas as pd

        check_memory(_BYTES_A_CHARACTER * path.stat().st_size, f"{path}: its samples", "Split the recording.")
        if not header.samples:
            raise InputError(f"{path} has a header but no samples. Record it again.")
        self._path = path
        self._header = header
        text = read_text(path).rstrip("\r\n \0\x1a")
        width = len(header.samples[0])
        last_line = max(text.rfind("\n"), text.rfind("\r")) + 1
        if text.count(header.delimiter, last_line) < width - 1:
            text = text[:last_line]
        try:
            self._cells: pd.DataFrame = pd.read_csv(
                io.StringIO(text, newline=None),
                sep=header.delimiter,
                names=range(max(width, len(header.titles))),
                skiprows=header.first_line - 1,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
            ).dropna(how="all")
        except ValueError as error:
            if line := re.search(r"fields in (line \d+)", str(error)):
                raise too_many_cells(f"{path}, {line[1]}") from error
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"{path} is damaged ({cause}). Mend or remove that line.") from error
        if header.titles and (surplus := self._cells.iloc[:, len(header.titles) :].notna().any(axis=1)).any():
            raise too_many_cells(self.line_of(int(surplus.argmax())))

    def __len__(self) -> int:
        return len(self._cells)

    def is_numeric(self, column: int) -> bool:
        """Not, say, a time of day."""
        return any(as_number(cell) is not None for row in self._header.samples for cell in row[column : column + 1])

    def numbers(self, column: int, may_be_blank: bool = False) -> Array:
        import pandas as pd

        cells = values = self._cells[column]
        if cells.dtype.kind not in "fiu":
            texts = cells.astype(str).str.strip().str.replace("\u2212", "-")
            values = pd.to_numeric(texts if self._header.delimiter == "," else texts.str.replace(",", "."), "coerce")
        if (wrong := cells.notna() & values.isna() if may_be_blank else ~np.isfinite(values)).any():
            row = wrong.idxmax()
            found = "nothing" if pd.isna(cells[row]) else repr(str(cells[row]))
            raise InputError(
                f"{self.line_of(int(wrong.argmax()))}: column {column + 1} has {found} in place of a number. Mend or "
                "remove that line. If two recordings were joined there, save them as two files."
            )
        return values.to_numpy(float)

    def texts(self, column: int, without_zeros: bool = False) -> dict[int, str]:
        """The cells that are not blank, by their sample."""
        cells = self._cells[column].reset_index(drop=True).dropna()
        blank = [cell for cell in cells.unique() if without_zeros and as_number(str(cell)) == 0]
        return {sample: text for sample, cell in cells[~cells.isin(blank)].items() if (text := str(cell).strip())}

    def line_of(self, sample: int) -> str:
        return f"{self._path}, line {self._header.first_line + self._cells.index[sample]}"


_STATED_RATE = re.compile(
    r"(?:(?:sample[ _]?rate|sampling(?:[ _]?rate)?)\s*[=:]\s*(?:eeg_)?|^time:\s*(?=[\d.]+\s*hz))([1-9][\d.]*)",
    re.I | re.M,
)
_DIGITAL = re.compile(r"Digital Channel.*\((D\d+)\)", re.IGNORECASE)
_EVENT_COLUMNS = ("event id", "event date", "event duration")  # OpenViBE's
_LONGEST_FILLED = 0.1  # seconds
_CATCH_UP_SECONDS = 1.5  # a dongle may hold samples back for half a second
_SHORTEST_PAUSE, _SHORTEST_EXACT_PAUSE = 0.3, 0.05
Board = dict[str, Any]  # as BrainFlow describes it
_SYNTHETIC_ID = -1
_OPENBCI_CHANNELS = (4, 8, 16)
_OPENBCI_AUX, _MOST_OPENBCI_AUX = 3, 5
_LIKE_EEG = (0.25, 100)  # the size of a column's steps, relative to the EEG's


def open_table(path: Path, sfreq: float | None = None) -> mne.io.BaseRaw:
    """`sfreq` is for a table that does not state its rate."""
    if (header := read_header(path)) is None:
        read_text(path)  # which refuses another encoding
        raise InputError(
            f"{path} is no table of samples. That needs a header that names the electrodes, and a column of times or "
            "markers. Give the file as its program saved it, or export it as EDF, BrainVision or FIF."
        )
    table = SampleTable(path, header)
    titles, about = header.titles, header.notes
    stated = float(match[1]) if (match := _STATED_RATE.search(about)) else sfreq
    if header.writer == "BrainFlow":
        titles, board = _brainflow_titles(path, header, table, lambda titles: _timing(table, titles, "")[2])
        stated, about = sfreq or board["sampling_rate"], board["name"]
    titles = _plain(titles or _old_openbci_titles(path, header))
    n_lost, stamps, measured = _timing(table, titles, about)
    if header.writer == "BrainFlow" and not (measured or sfreq):  # boards of one layout differ in their rates
        stated = None
    rate = true_rate(stated, measured, path)
    is_exact = header.writer == "OpenViBE"  # its times are those of the samples, not of their arrival
    is_pause = _pauses(n_lost, None if is_exact else stamps, rate)
    n_filled = np.where(is_pause, 0, n_lost)
    positions = np.cumsum(1 + n_filled) - 1
    raw = _signals(table, titles, positions, rate, path, is_exact)
    markers = _markers(table, titles)
    filled = n_filled > 0
    annotate(raw, positions[[sample for sample, _ in markers]] / rate, [text for _, text in markers])
    annotate(raw, positions[is_pause] / rate, [PAUSE] * is_pause.sum())
    annotate(raw, (positions - n_filled)[filled] / rate, [FILLED_IN] * filled.sum(), n_filled[filled] / rate)
    if header.writer in ("OpenBCI", "BrainFlow"):  # of the others, the size of the signal tells the unit
        raw.apply_function(lambda data: data / MICROVOLTS_PER_VOLT, "eeg", channel_wise=False)
    if is_exact:
        _annotate_dated(raw, table, folded(titles))
    if total := int(n_lost.sum()):
        share = total / (total + len(positions))
        logger.warning("%s: the board lost %s (%.1f%%) on the way.", path, counted(total, "sample"), 100 * share)
    return raw


def _plain(titles: list[str]) -> list[str]:
    """The OpenBCI GUI counts from 0, and its version 5 calls the markers Other. Emotiv puts `EEG.` before much else."""
    plain = [re.sub(r"(?i)^EXG Channel (\d+)", lambda m: f"Channel {int(m[1]) + 1}", title) for title in titles]
    for column, pair in enumerate(zip(folded(titles), folded(titles[1:]), strict=False), 1):
        if pair == ("timestamp", "other"):
            plain[column] = "Marker"
    return [re.sub(r"(?i)^EEG\.(?=[a-z])", "", title) for title in plain]


def _timing(table: SampleTable, titles: list[str], about: str) -> tuple[Array, Array | None, float | None]:
    """How many samples were lost before each, their stamps in seconds, and the rate that those show, if any."""
    counter, clock = (
        next(
            (column for column, title in enumerate(titles) if role.fullmatch(title) and table.is_numeric(column)), None
        )
        for role in (COUNTER, CLOCK)
    )
    period = GANGLION_PERIOD if re.search("(?i)ganglion(?!.*wifi)", about) else None
    n_lost = np.zeros(len(table), int) if counter is None else PacketCounter(period).count_lost(table.numbers(counter))
    if clock is None or len(table) < 2:
        return n_lost, None, None
    stamps = table.numbers(clock)
    if is_unix_time(stamps[-1] / 1000) or re.search(r"(?i)[\W_]ms\W?$", titles[clock]):
        stamps = stamps / 1000
    rate = stamped_rate(stamps, n_lost)
    return n_lost, stamps if rate else None, rate


def _pauses(n_lost: Array, stamps: Array | None, sfreq: float) -> Array:
    """Before which samples the recording stopped. Packets come late and catch up, so the least delay ahead is true."""
    is_pause = n_lost > _LONGEST_FILLED * sfreq
    if stamps is not None:
        delays = stamps - np.cumsum(1 + n_lost) / sfreq
        ahead = max(1, round(_CATCH_UP_SECONDS * sfreq))
        least = minimum_filter1d(delays, ahead, origin=-(ahead // 2), mode="nearest")
        is_pause[1:] |= (np.diff(least) > _SHORTEST_PAUSE) | (np.diff(stamps) < -_CATCH_UP_SECONDS)
    return is_pause


def _is_marker(title: str) -> bool:
    """A marker is a message of any value. The levels of a trigger line are read as in every other format."""
    return title.casefold().startswith(("marker", "event")) and is_stimulus(title.replace("Hardware", ""))


def _signals(
    table: SampleTable, titles: list[str], positions: Array, sfreq: float, path: Path, is_openvibe: bool
) -> mne.io.BaseRaw:
    """A short loss is interpolated, so that the later samples keep their times."""
    if is_openvibe:  # whose channels may have any name, or none
        titles = [title or f"Channel {column - 1}" for column, title in enumerate(titles)]
        titles = ["" if title.casefold() in ("epoch", *_EVENT_COLUMNS) else title for title in titles]
    named = [title for title in titles if title and not CLOCK.fullmatch(title) and not _is_marker(title)]
    eeg = named if is_openvibe else filter(is_channel, named)
    kinds = dict.fromkeys(eeg, "eeg") | dict.fromkeys(filter(is_stimulus, named), "stim")
    columns = [column for column, title in enumerate(titles) if title in kinds]
    check_memory(24 * len(columns) * positions[-1], f"{path}: its samples", "Split the recording.")
    everywhere = np.arange(positions[-1] + 1)
    held = np.searchsorted(positions, everywhere, side="right") - 1
    signals = [
        np.interp(everywhere, positions, values) if kinds[titles[column]] == "eeg" else values[held]
        for column in columns
        for values in [table.numbers(column, may_be_blank=True)]
    ]
    names = [titles[column] for column in columns]
    return mne.io.RawArray(np.array(signals), mne.create_info(names, sfreq, [kinds[name] for name in names]))


def _markers(table: SampleTable, titles: list[str]) -> list[tuple[int, str]]:
    markers = [marker for column, title in enumerate(titles) if _is_marker(title) for marker in _onsets(table, column)]
    pins = {pin[1]: column for column, title in enumerate(titles) if (pin := _DIGITAL.match(title))}
    if markers or not all(np.isin(table.numbers(column), (0, 1)).all() for column in pins.values()):  # other bytes
        return markers
    return [(sample, pin) for pin, column in pins.items() for sample, _ in _onsets(table, column) if sample]


def _onsets(table: SampleTable, column: int) -> list[tuple[int, str]]:
    cells = table.texts(column, without_zeros=True)
    texts = {sample: marker_text(as_number(cell) or cell) for sample, cell in cells.items()}
    return [(sample, text) for sample, text in texts.items() if texts.get(sample - 1) != text]


def _annotate_dated(raw: mne.io.BaseRaw, table: SampleTable, keys: list[str]) -> None:
    """OpenViBE's events have times of their own. Several on one line are parted by colons."""
    times = table.numbers(0)
    if (back := np.flatnonzero(np.diff(times) < 0)).size:
        raise InputError(
            f"{table.line_of(back[0] + 1)}: the time goes back, as it does between epochs that overlap. In OpenViBE, "
            "write the signal before any epoching."
        )
    codes, dates, lengths = (table.texts(keys.index(key)) if key in keys else {} for key in _EVENT_COLUMNS)
    events: list[tuple[float, str, float]] = []
    for sample, cell in codes.items():
        texts = list(map(marker_text, cell.split(":")))
        moments = _seconds(dates.get(sample), len(texts), times[sample], table.line_of(sample))
        events += zip(moments, texts, _seconds(lengths.get(sample), len(texts), 0, table.line_of(sample)), strict=True)
    onsets, descriptions, durations = zip(*events, strict=True) if events else ((), (), ())
    annotate(raw, recording_seconds(onsets, times, raw.info["sfreq"]), descriptions, durations)
    annotate_pauses(raw, times, _SHORTEST_EXACT_PAUSE)


def _seconds(cell: str | None, count: int, default: float, where: str) -> list[float]:
    if cell is None:
        return [default] * count
    parts = cell.split(":")
    numbers = [number for part in parts if (number := as_number(part)) is not None and np.isfinite(number)]
    if not len(numbers) == len(parts) == count:
        raise InputError(f"{where}: {cell!r} is not a number of seconds for each of the line's events. Mend the line.")
    return numbers


@cache
def _boards() -> dict[int, Board]:
    from brainflow.board_shim import BoardIds, BoardShim

    BoardShim.disable_board_logger()
    described = {board.value: BoardShim.get_board_descr(board.value) for board in BoardIds if board >= _SYNTHETIC_ID}
    return {number: board for number, board in described.items() if "eeg_channels" in board}


def is_synthetic(header: TextHeader) -> bool:
    """BrainFlow's synthetic board has a Daisy's rows, but its motion sensors all stay between 0.8 and 1."""
    if header.writer != "BrainFlow":
        return bool(re.search(r"Board\s*=.*Synthetic", header.notes))
    board = _boards()[_SYNTHETIC_ID]
    motion = [header.has_index + row for row in (*board["accel_channels"], *board["gyro_channels"])]
    return board in _fitting(header) and all(
        0.8 <= (as_number(row[column]) or 0) <= 1 for row in header.samples[:1] for column in motion
    )


def _fitting(header: TextHeader) -> list[Board]:
    """A file does not say which board wrote it. Early versions had no row of markers."""
    first = header.first_sample[header.has_index :]
    return [
        board
        for board in _boards().values()
        if board["timestamp_channel"] < len(first) <= board["num_rows"]
        and is_unix_time(as_number(first[board["timestamp_channel"]]))
    ]


def _brainflow_titles(
    path: Path, header: TextHeader, table: SampleTable, rate_of: Callable[[list[str]], float | None]
) -> tuple[list[str], Board]:
    """Of the boards with these columns, that with the nearest rate, and then with EEG where the file has it."""
    if not (boards := _fitting(header)):
        raise InputError(
            f"{path} looks like a recording of BrainFlow, but its {len(header.first_sample)} columns are those of no "
            "board that it knows. Give the file with all the board's rows, or upgrade BrainFlow."
        )

    def titles(board: Board) -> list[str]:
        named = {row: f"Channel {number}" for number, row in enumerate(board["eeg_channels"], 1)}
        named |= {board["package_num_channel"]: "Counter", board["timestamp_channel"]: "Timestamp"}
        named[board["marker_channel"]] = "Marker"
        return [named.get(column - header.has_index, "") for column in range(len(header.first_sample))]

    def step(row: int) -> float:
        return float(np.median(np.nan_to_num(np.abs(np.diff(table.numbers(row + header.has_index, True))))))

    if rate := rate_of(titles(boards[0])):
        nearest = min((board["sampling_rate"] for board in boards), key=lambda usual: abs(np.log(usual / rate)))
        boards = [board for board in boards if board["sampling_rate"] == nearest]
    chosen, *larger = sorted(boards, key=lambda board: len(board["eeg_channels"]))
    for board in larger:
        if extra := set(board["eeg_channels"]) - set(chosen["eeg_channels"]):
            low, high = np.median(list(map(step, chosen["eeg_channels"]))) * np.array(_LIKE_EEG)
            chosen = board if any(low < step(row) < high for row in extra) else chosen
    return titles(chosen), chosen


def _old_openbci_titles(path: Path, header: TextHeader) -> list[str]:
    """A counter, the EEG, some other values or a marker, the time of day, and perhaps a stamp."""
    first = header.first_sample
    clock = next((column for column, cell in enumerate(first) if ":" in cell), len(first))
    stated = re.search(r"Number of channels\s*=\s*([1-9]\d*)", header.notes, re.IGNORECASE)
    count = int(stated[1]) if stated else clock - 1 - _OPENBCI_AUX
    if count >= clock or not (stated or count in _OPENBCI_CHANNELS):
        raise InputError(f"{path} does not say which columns are EEG. Add a line such as %Number of channels = 8.")
    if clock < len(first) and clock > 1 + count + _MOST_OPENBCI_AUX:
        raise too_many_cells(f"{path}, line {header.first_line}")
    others = ["Marker"] if clock == count + 2 else [""] * (clock - count - 1)
    return ["Counter", *(f"Channel {number + 1}" for number in range(count)), *others, "", "Timestamp"][: len(first)]
