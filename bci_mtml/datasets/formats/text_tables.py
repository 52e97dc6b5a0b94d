"""Recordings as text, with a line for each sample: read by their columns' titles, or else by their board's layout."""

import io
import logging
import re
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bci_mtml.datasets import csv_text
from bci_mtml.datasets.channels import channel_key, is_eeg, is_stimulus
from bci_mtml.datasets.csv_text import SUFFIXES, as_number, too_many_cells, without_blank_end
from bci_mtml.datasets.events import FILLED_IN, PAUSE, marker_text
from bci_mtml.datasets.formats import timeline
from bci_mtml.datasets.formats.timeline import annotate
from bci_mtml.datasets.names import counted, folded
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    import mne  # archives are listed and read without it

logger = logging.getLogger(__name__)

Writer = Literal["OpenBCI", "OpenViBE", "BrainFlow", "other"]
Board = dict[str, Any]  # as BrainFlow describes it

_CLOCK = re.compile(r"(lsl_)?time([ _]?stamps?)?([\W_]+(m?s|sec(onds)?)\W?|:.*Hz)?", re.I)
_COUNTER = re.compile(r"(sample[ _]?)?counter|sample[ _]?index", re.I)
_CHANNEL = re.compile(r"(((CH|CHAN|CHANNEL|ELECTRODE)_?|[A-Z]{0,3})\d+H?|[A-Z]{1,3}Z)(-\w+)?")
_FEATURE = re.compile(r"[FVX]?_?\d+", re.I)  # as those of vector data are called
_DIGITAL = re.compile(r"Digital Channel.*\((D\d+)\)", re.I)
_OPENVIBE_RATE = re.compile(r"Time:\s*(\d+\.?\d*)\s*Hz", re.I)
_OPENVIBE_EVENTS = ("event id", "event date", "event duration")
_OPENBCI_HEADER = re.compile(r"%\s*(OpenBCI|OBCI)|EXG Channel \d", re.I)
_OPENBCI_AUX, _MOST_OPENBCI_AUX = 3, 5
_STATED_RATE = re.compile(
    r"(?im)(?:(?:sample[ _]?rate|sampling(?:[ _]?rate)?)\s*[=:]\s*(?:eeg_)?|^time:\s*(?=[\d.]+\s*hz))([1-9][\d.]*)"
)
_HEADER_BYTES = 2**16
_FEWEST_BRAINFLOW_COLUMNS = 6
_LONGEST_FILLED = 0.1  # seconds
_CATCH_UP_SECONDS = 1.5  # a dongle may hold samples back for half a second
_SHORTEST_PAUSE, _SHORTEST_EXACT_PAUSE = 0.3, 0.05
_SYNTHETIC_ID = -1
_LIKE_EEG = (0.25, 100)  # the size of a column's steps, relative to the EEG's


@dataclass(frozen=True)
class SampleTable:
    """It is made from the start of the file. The rest is read when it is first needed."""

    path: Path
    writer: Writer
    delimiter: str
    titles: list[str]  # empty if the columns have none
    notes: str  # all that stands above the samples
    has_index: bool  # as pandas writes one before an array's columns
    first_line: int
    first_rows: list[list[str]]  # of samples

    @cached_property
    def cells(self) -> Any:
        """A data frame, by line. A last line that the recorder did not finish is left out."""
        import pandas as pd

        check_memory(12 * self.path.stat().st_size, f"{self.path}: its samples", "Split the recording.")
        if not self.first_rows:
            raise InputError(f"{self.path} has a header but no samples. Record it again.")
        text = csv_text.read_text(self.path).rstrip("\r\n \0\x1a")
        width = len(self.first_rows[0])
        if text.count(self.delimiter, last_line := text.rfind("\n") + 1) < width - 1:
            text = text[:last_line]
        try:
            cells = pd.read_csv(
                io.StringIO(text),
                sep=self.delimiter,
                names=range(max(width, len(self.titles))),
                skiprows=self.first_line - 1,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
            )
        except ValueError as error:
            if line := re.search(r"fields in line (\d+)", str(error)):
                raise too_many_cells(self.path, line[1]) from error
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"{self.path} is damaged ({cause}). Mend or remove that line.") from error
        cells.index = pd.RangeIndex(len(cells)) + self.first_line
        if self.titles and (surplus := cells.iloc[:, len(self.titles) :].notna().any(axis=1)).any():
            raise too_many_cells(self.path, surplus.idxmax())
        return cells.dropna(how="all")

    def numbers(self, column: int, may_be_blank: bool = False) -> Array:
        import pandas as pd

        cells = values = self.cells[column]
        if cells.dtype.kind not in "fiu":
            texts = cells.astype(str).str.strip().str.replace("\u2212", "-")
            values = pd.to_numeric(texts if self.delimiter == "," else texts.str.replace(",", "."), "coerce")
        if (wrong := cells.notna() & values.isna() if may_be_blank else ~np.isfinite(values)).any():
            found = "nothing" if pd.isna(cell := cells[wrong.idxmax()]) else repr(str(cell))
            raise InputError(
                f"{self.line_of(wrong.argmax())}: column {column + 1} has {found} in place of a number. Mend or "
                "remove that line. If two recordings were joined there, save them as two files."
            )
        return values.to_numpy(float)

    def texts(self, column: int, without_zeros: bool = False) -> dict[int, str]:
        """The cells that are not blank, by their sample."""
        cells = self.cells[column].reset_index(drop=True).dropna()
        blank = [cell for cell in cells.unique() if without_zeros and as_number(str(cell)) == 0]
        return {sample: text for sample, cell in cells[~cells.isin(blank)].items() if (text := str(cell).strip())}

    def line_of(self, sample: int) -> str:
        return f"{self.path}, line {self.cells.index[sample]}"


def read_header(path: Path) -> SampleTable | None:
    """None for any other file, such as a manifest."""
    if path.suffix.lower() not in SUFFIXES:
        return None
    try:
        with path.open(encoding=csv_text.ENCODING, errors="replace") as file:  # such bytes are refused once it is read
            text = file.read(_HEADER_BYTES)
        if text.startswith("\ufffd"):  # in a folder, a recording would else be passed over without a word
            logger.warning("%s is not UTF-8. If it is a recording, save it as UTF-8.", path)
        return next(filter(None, (_as_table(path, text, delimiter) for delimiter in ",\t;")), None)
    except (InputError, OSError):  # a stray table is no reason to stop
        return None


def _as_table(path: Path, text: str, delimiter: str) -> SampleTable | None:
    rows = dict(islice(csv_text.rows_of(text, delimiter, path), csv_text.HEADER_WITHIN))
    first_line = next((line for line, row in rows.items() if _is_sample(row)), max(rows, default=0) + 1)
    above = [row for line, row in rows.items() if line < first_line]
    samples = list(rows.values())[len(above) :]
    titles = next(filter(_names_channels, reversed(above)), [])
    headers = [row for row in above if sum(map(bool, row)) >= _FEWEST_BRAINFLOW_COLUMNS and not _counts_columns(row)]
    writer: Writer
    if titles and _OPENVIBE_RATE.fullmatch(titles[0]):
        writer = "OpenViBE"
    elif samples and any(_OPENBCI_HEADER.match(cell) for row in above for cell in row):
        writer = "OpenBCI"
    elif samples and titles:
        writer = "other"
    elif any(map(_is_brainflow, samples[:2])) and not headers:
        writer = "BrainFlow"
    else:
        return None
    notes = "\n".join(map(" ".join, above))
    has_index = any(row[:2] == ["", "0"] for row in above)
    return SampleTable(path, writer, delimiter, without_blank_end(titles), notes, has_index, first_line, samples)


def _names_channels(row: list[str]) -> bool:
    """Electrodes, beside something that only a recording has. Vector data and manifests may have such titles too."""
    if len(row) > 2 and (_OPENVIBE_RATE.fullmatch(row[0]) or any(map(_OPENBCI_HEADER.match, row[1:]))):
        return True
    return (
        sum(_is_channel(title) and not _FEATURE.fullmatch(title) for title in row) > 1
        and any(_CLOCK.fullmatch(title) or _COUNTER.fullmatch(title) or is_stimulus(title) for title in row)
        and {"label", "task", "file"}.isdisjoint(map(folded, row))
    )


def _is_channel(title: str) -> bool:
    """Like `C3`, `EEG 1` or `Channel 4`. Recorders have too many other columns to tell the EEG by what it is not."""
    return is_eeg(title) and bool(_CHANNEL.fullmatch(channel_key(title)))


def _is_marker(title: str) -> bool:
    """A marker is a message of any value. The levels of a trigger line are read as in every other format."""
    return title.casefold().startswith(("marker", "event")) and is_stimulus(title.replace("Hardware", ""))


def _is_sample(row: list[str]) -> bool:
    """Also with one cell amiss. Taken for a part of the header, such a line would be lost without a word."""
    n_numbers = sum(as_number(cell) is not None for cell in row[:3])
    return len(row) > 2 and n_numbers >= 2 and not _counts_columns(row) and not _OPENVIBE_RATE.fullmatch(row[0])


def _counts_columns(row: list[str]) -> bool:
    """pandas headers an array's columns with their numbers."""
    return all(title == str(number) for number, title in enumerate(filter(None, row)))


def _is_brainflow(row: list[str]) -> bool:
    numbers = [as_number(cell) for cell in row if cell]
    return len(numbers) >= _FEWEST_BRAINFLOW_COLUMNS and None not in numbers and any(map(_is_unix_time, numbers[-2:]))


def _is_unix_time(number: float | None) -> bool:
    return number is not None and 1e9 < number < 4e9


def brainflow_copies(paths: list[Path]) -> set[Path]:
    """The OpenBCI GUI saves a recording twice, once in its format and once, under another name, in BrainFlow's."""
    tables = list(filter(None, map(read_header, paths)))
    known = {mark for table in tables if table.writer == "OpenBCI" for mark in _fingerprints(table)}
    return {table.path for table in tables if table.writer == "BrainFlow" and known & _fingerprints(table)}


def _fingerprints(table: SampleTable) -> set[tuple[float, ...]]:
    """The first values of the signal, and their times."""
    rows = ([number for number in map(as_number, row) if number is not None] for row in table.first_rows)
    marks = ([*row[1:3], *filter(_is_unix_time, row[-2:])] for row in rows if any(row[1:3]))
    return {tuple(round(number, 1) for number in mark) for mark in marks}


def open_table(path: Path, sfreq: float | None = None) -> "mne.io.BaseRaw":
    """`sfreq` is for a table that does not state its rate."""
    if (table := read_header(path)) is None:
        csv_text.read_text(path)  # which refuses another encoding
        raise InputError(
            f"{path} is no table of samples. That needs a header that names the electrodes, and a column of times or "
            "markers. Give the file as its program saved it, or export it as EDF, BrainVision or FIF."
        )
    if table.writer == "BrainFlow":
        board = _board_of(table)
        titles = _board_titles(table, board)
        n_lost, stamps, measured = _timing(table, titles, board["name"])
        stated = sfreq or (measured and board["sampling_rate"])  # boards of one layout differ in their rates
    else:
        titles = _plain(table.titles or _old_openbci_titles(table))
        n_lost, stamps, measured = _timing(table, titles, table.notes)
        stated = float(match[1]) if (match := _STATED_RATE.search(table.notes)) else sfreq
    rate = timeline.true_rate(stated, measured, path)
    is_pause = n_lost > _LONGEST_FILLED * rate
    if stamps is not None and table.writer != "OpenViBE":  # whose times are those of the samples, not of their arrival
        delays = timeline.true_delays(stamps - np.cumsum(1 + n_lost) / rate, _CATCH_UP_SECONDS * rate)
        is_pause[1:] |= (np.diff(delays) > _SHORTEST_PAUSE) | (np.diff(stamps) < -_CATCH_UP_SECONDS)
    n_filled = np.where(is_pause, 0, n_lost)
    positions = np.cumsum(1 + n_filled) - 1
    raw = _signals(table, titles, positions, rate)
    markers = _markers(table, titles)
    filled = n_filled > 0
    annotate(raw, positions[[sample for sample, _ in markers]] / rate, [text for _, text in markers])
    annotate(raw, positions[is_pause] / rate, [PAUSE] * is_pause.sum())
    annotate(raw, (positions - n_filled)[filled] / rate, [FILLED_IN] * filled.sum(), n_filled[filled] / rate)
    if table.writer in ("OpenBCI", "BrainFlow"):  # of the others, the size of the signal tells the unit
        raw.apply_function(lambda data: data / MICROVOLTS_PER_VOLT, "eeg", channel_wise=False)
    if table.writer == "OpenViBE":
        _annotate_dated(raw, table, list(map(folded, titles)))
    if total := int(n_lost.sum()):
        share = total / (total + len(positions))
        logger.warning("%s: the board lost %s (%.1f%%) on the way.", path, counted(total, "sample"), 100 * share)
    return raw


def _plain(titles: list[str]) -> list[str]:
    """The OpenBCI GUI counts from 0, and its version 5 calls the markers Other. Emotiv puts `EEG.` before much else."""
    plain = [re.sub(r"(?i)^EXG Channel (\d+)", lambda m: f"Channel {int(m[1]) + 1}", title) for title in titles]
    for column, pair in enumerate(pairwise(map(folded, titles)), 1):
        if pair == ("timestamp", "other"):
            plain[column] = "Marker"
    return [re.sub(r"(?i)^EEG\.(?=[a-z])", "", title) for title in plain]


def _timing(table: SampleTable, titles: list[str], about: str) -> tuple[Array, Array | None, float | None]:
    """How many samples were lost before each, their stamps in seconds, and the rate that those show, if any."""
    # A column of the time of day is no clock.
    numeric = {column for row in table.first_rows for column, cell in enumerate(row) if as_number(cell) is not None}
    counters = [column for column, title in enumerate(titles) if column in numeric and _COUNTER.fullmatch(title)]
    clocks = [column for column, title in enumerate(titles) if column in numeric and _CLOCK.fullmatch(title)]
    packets = timeline.PacketCounter(timeline.GANGLION_PERIOD if re.search("(?i)ganglion(?!.*wifi)", about) else None)
    n_lost = packets.count_lost(table.numbers(counters[0])) if counters else np.zeros(len(table.cells), int)
    if not clocks or len(n_lost) < 2:
        return n_lost, None, None
    stamps = table.numbers(clocks[0])
    if _is_unix_time(stamps[-1] / 1000) or re.search(r"(?i)[\W_]ms\W?$", titles[clocks[0]]):
        stamps = stamps / 1000
    rate = timeline.stamped_rate(stamps, n_lost)
    return n_lost, stamps if rate else None, rate


def _signals(table: SampleTable, titles: list[str], positions: Array, sfreq: float) -> "mne.io.BaseRaw":
    """A short loss is interpolated, so that the later samples keep their times."""
    import mne

    if is_openvibe := table.writer == "OpenViBE":  # whose channels may have any name, or none
        titles = [title or f"Channel {column - 1}" for column, title in enumerate(titles)]
        titles = ["" if title.casefold() in ("epoch", *_OPENVIBE_EVENTS) else title for title in titles]
    named = [title for title in titles if title and not _CLOCK.fullmatch(title) and not _is_marker(title)]
    kinds = dict.fromkeys(named if is_openvibe else filter(_is_channel, named), "eeg")
    kinds |= dict.fromkeys(filter(is_stimulus, named), "stim")
    names = {column: title for column, title in enumerate(titles) if title in kinds}
    check_memory(24 * len(names) * positions[-1], f"{table.path}: its samples", "Split the recording.")
    everywhere = np.arange(positions[-1] + 1)
    held = np.searchsorted(positions, everywhere, side="right") - 1
    signals = []
    for column, name in names.items():
        values = table.numbers(column, may_be_blank=True)
        signals.append(np.interp(everywhere, positions, values) if kinds[name] == "eeg" else values[held])
    info = mne.create_info(list(names.values()), sfreq, [kinds[name] for name in names.values()])
    return mne.io.RawArray(np.array(signals), info)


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


def _annotate_dated(raw: "mne.io.BaseRaw", table: SampleTable, keys: list[str]) -> None:
    """OpenViBE's events have times of their own. Several on one line are parted by colons."""
    times = table.numbers(0)
    if (back := np.flatnonzero(np.diff(times) < 0)).size:
        raise InputError(
            f"{table.line_of(back[0] + 1)}: the time goes back, as it does between epochs that overlap. In OpenViBE, "
            "write the signal before any epoching."
        )
    codes, dates, lengths = (table.texts(keys.index(key)) if key in keys else {} for key in _OPENVIBE_EVENTS)
    texts, onsets, durations = list[str](), [], []
    for sample, cell in codes.items():
        events = cell.split(":")
        texts += map(marker_text, events)
        onsets += _seconds(dates.get(sample), len(events), times[sample], table.line_of(sample))
        durations += _seconds(lengths.get(sample), len(events), 0, table.line_of(sample))
    annotate(raw, timeline.recording_seconds(onsets, times, raw.info["sfreq"]), texts, durations)
    timeline.annotate_pauses(raw, times, _SHORTEST_EXACT_PAUSE)


def _seconds(cell: str | None, count: int, default: float, where: str) -> list[float]:
    numbers = np.array(list(map(as_number, cell.split(":"))) if cell else [default] * count, float)
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise InputError(f"{where}: {cell!r} is not a number of seconds for each of the line's events. Mend the line.")
    return numbers.tolist()


def _old_openbci_titles(table: SampleTable) -> list[str]:
    """A counter, the EEG, some other values or a marker, the time of day, and perhaps a stamp."""
    first = without_blank_end(table.first_rows[0])
    clock = next((column for column, cell in enumerate(first) if ":" in cell), len(first))
    stated = re.search(r"(?i)Number of channels\s*=\s*([1-9]\d*)", table.notes)
    count = int(stated[1]) if stated else clock - 1 - _OPENBCI_AUX
    if count >= clock or not (stated or count in (4, 8, 16)):
        remedy = "Add a line such as %Number of channels = 8."
        raise InputError(f"{table.path} does not say which columns are EEG. {remedy}")
    if 1 + count + _MOST_OPENBCI_AUX < clock < len(first):
        raise too_many_cells(table.path, table.first_line)
    others = ["Marker"] if clock == count + 2 else [""] * (clock - count - 1)
    return ["Counter", *(f"Channel {number + 1}" for number in range(count)), *others, "", "Timestamp"][: len(first)]


def is_synthetic(table: SampleTable) -> bool:
    """BrainFlow's synthetic board has a Daisy's rows, but its motion sensors all stay between 0.8 and 1."""
    if table.writer != "BrainFlow":
        return bool(re.search(r"Board\s*=.*Synthetic", table.notes))
    board, first = _boards()[_SYNTHETIC_ID], _board_rows(table)
    motion = (*board["accel_channels"], *board["gyro_channels"])
    return _fits(board, first) and all(0.8 <= (as_number(first[row]) or 0) <= 1 for row in motion)


@cache
def _boards() -> dict[int, Board]:
    from brainflow.board_shim import BoardIds, BoardShim

    BoardShim.disable_board_logger()
    described = {board.value: BoardShim.get_board_descr(board.value) for board in BoardIds if board >= _SYNTHETIC_ID}
    return {number: board for number, board in described.items() if "eeg_channels" in board}


def _board_rows(table: SampleTable) -> list[str]:
    return without_blank_end(table.first_rows[0])[table.has_index :]


def _fits(board: Board, first: list[str]) -> bool:
    """A file does not say which board wrote it. Early versions had no row of markers."""
    stamp = board["timestamp_channel"]
    return stamp < len(first) <= board["num_rows"] and _is_unix_time(as_number(first[stamp]))


def _board_titles(table: SampleTable, board: Board) -> list[str]:
    named = {row: f"Channel {number}" for number, row in enumerate(board["eeg_channels"], 1)}
    named |= {board["package_num_channel"]: "Counter", board["timestamp_channel"]: "Timestamp"}
    named[board["marker_channel"]] = "Marker"
    return [""] * table.has_index + [named.get(row, "") for row in range(len(_board_rows(table)))]


def _board_of(table: SampleTable) -> Board:
    """Of the boards with these columns, that with the nearest rate, and then with EEG where the file has it."""
    first = _board_rows(table)
    if not (boards := [board for board in _boards().values() if _fits(board, first)]):
        raise InputError(
            f"{table.path} looks like a recording of BrainFlow, but its {len(first)} columns are those of no board "
            "that it knows. Give the file with all the board's rows, or upgrade BrainFlow."
        )

    def step(row: int) -> float:
        return float(np.median(np.nan_to_num(np.abs(np.diff(table.numbers(row + table.has_index, True))))))

    if rate := _timing(table, _board_titles(table, boards[0]), "")[2]:
        nearest = min((board["sampling_rate"] for board in boards), key=lambda usual: abs(np.log(usual / rate)))
        boards = [board for board in boards if board["sampling_rate"] == nearest]
    chosen, *larger = sorted(boards, key=lambda board: len(board["eeg_channels"]))
    for board in larger:
        if extra := set(board["eeg_channels"]) - set(chosen["eeg_channels"]):
            low, high = np.median(list(map(step, chosen["eeg_channels"]))) * np.array(_LIKE_EEG)
            chosen = board if any(low < step(row) < high for row in extra) else chosen
    return chosen
