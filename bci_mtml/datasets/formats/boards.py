"""The text files of BrainFlow and of the OpenBCI GUI. Neither names its channels, and both may have lost packets."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np
from scipy.ndimage import minimum_filter1d

from bci_mtml.core.errors import InputError
from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array
from bci_mtml.data.channels import is_stimulus
from bci_mtml.data.units import MICROVOLTS_PER_VOLT
from bci_mtml.datasets.events import FILLED_IN, PAUSE, marker_text
from bci_mtml.datasets.formats.text_tables import SampleTable, TextHeader, as_number, is_unix_time
from bci_mtml.datasets.formats.timeline import annotate
from bci_mtml.datasets.names import counted
from bci_mtml.datasets.packets import GANGLION_PERIOD, PacketCounter

logger = logging.getLogger(__name__)

# A BrainFlow file does not say which board wrote it. By the column of the time stamps, which only the markers follow:
# the columns of EEG, and the rates. Where boards differ, the most columns are given.
BRAINFLOW_LAYOUTS = {
    5: (range(1, 5), (250, 256)),
    6: (range(1, 5), (250, 256)),
    9: (range(1, 9), (250, 256)),
    10: (range(1, 9), (250, 256)),
    11: (range(1, 9), (125, 500)),
    12: (range(1, 9), (512, 2000)),
    13: (range(1, 5), (200,)),
    17: (range(8), (250,)),
    20: (range(1, 17), (125, 2000, 16000)),
    22: (range(1, 9), (250, 1000)),
    23: (range(1, 9), (250, 1600)),
    25: (range(1, 24), (500,)),
    27: (range(9, 25), (250,)),
    30: (range(1, 17), (125, 250, 1000)),
    32: (range(1, 25), (4096,)),
    33: (range(1, 33), (512,)),
    34: (range(1, 33), (250,)),
    36: (range(1, 33), (2000, 16000)),
    60: (range(1, 33), (2000, 16000)),
    68: (range(1, 65), (2000, 16000)),
    92: (range(1, 65), (2000, 16000)),
    129: (range(1, 129), (256,)),
}
_GANGLION_STAMPS = 13
_UNICORN_STAMPS = 17
_UNICORN_COUNTER = 15
_RATE_TOLERANCE = 0.1
_STRIDE = 4000  # samples over which the rate is measured
_EXG = re.compile(r"EXG Channel \d", re.IGNORECASE)
_DIGITAL = re.compile(r"Digital Channel.*\((D\d+)\)", re.IGNORECASE)
_OPENBCI_CHANNELS = (4, 8, 16)
_OPENBCI_AUX = 3
_LONGEST_FILLED = 0.1  # seconds
_CATCH_UP_SECONDS = 1.5  # the dongle may hold samples back for half a second
_SHORTEST_PAUSE = 0.3


@dataclass(frozen=True, kw_only=True)
class _Samples:
    microvolts: Array  # (channels, samples)
    sfreq: float
    n_lost: Array  # before each
    stamps: Array | None
    markers: list[tuple[int, str]]


def open_brainflow(path: Path, header: TextHeader) -> mne.io.BaseRaw:
    table = SampleTable(path, header)
    first = header.first_sample
    has_index = any(row[:2] == ["", "0"] for row in header.above)  # as pandas writes it
    has_markers = is_unix_time(as_number(first[-2]))  # early versions had none
    stamp_column = len(first) - 1 - has_markers - has_index
    if stamp_column not in BRAINFLOW_LAYOUTS:
        raise InputError(
            f"{path} looks like a recording of BrainFlow, but its {len(first)} columns are those of no known board. "
            "Give the file with all the board's rows, or export it as FIF or EDF."
        )

    def numbers(column: int, may_be_blank: bool = False) -> Array:
        return table.numbers(column + has_index, may_be_blank)

    columns, rates = BRAINFLOW_LAYOUTS[stamp_column]
    counter = PacketCounter(GANGLION_PERIOD if stamp_column == _GANGLION_STAMPS else None)
    n_lost = counter.count_lost(numbers(_UNICORN_COUNTER if stamp_column == _UNICORN_STAMPS else 0))
    stamps = numbers(stamp_column)
    samples = _Samples(
        microvolts=np.array([numbers(column, may_be_blank=True) for column in columns]),
        sfreq=_rate(stamps, n_lost, rates, path),
        n_lost=n_lost,
        stamps=stamps,
        markers=_markers(numbers(stamp_column + 1)) if has_markers else [],
    )
    return _as_raw(samples, path)


def _rate(stamps: Array, n_lost: Array, usual_rates: tuple[int, ...], path: Path) -> float:
    stride = max(1, min(_STRIDE, len(stamps) // 4))
    positions = np.cumsum(1 + n_lost)
    periods = (stamps[stride:] - stamps[:-stride]) / (positions[stride:] - positions[:-stride])
    if not (periods.size and 0 < (period := np.median(periods)) < 1):
        raise InputError(
            f"{path}: its time stamps do not rise as they should, so its rate is not known. Give the file as BrainFlow "
            "wrote it, since a spreadsheet rounds them."
        )
    nearest = min(usual_rates, key=lambda rate: abs(rate * period - 1))
    if abs(nearest * period - 1) <= _RATE_TOLERANCE:
        return float(nearest)
    logger.warning("%s is read at %.0f Hz, as its time stamps say. Its board's is %d Hz.", path, 1 / period, nearest)
    return float(round(1 / period))


def open_openbci(path: Path, header: TextHeader) -> mne.io.BaseRaw:
    table = SampleTable(path, header)
    notes = "\n".join(" ".join(row) for row in header.above)
    if not (rate := re.search(r"Sample Rate\s*=\s*([1-9]\d*\.?\d*)", notes, re.IGNORECASE)):
        raise InputError(f"{path} does not give its rate. Put back its first lines, such as %Sample Rate = 250 Hz.")
    if re.search(r"Board\s*=.*Synthetic", notes):
        logger.warning("%s is from the synthetic board, so its signal is simulated.", path)
    if titles := header.titles(_EXG):
        columns, stamps, markers = _by_titles(table, titles[: len(header.samples[0])])
    else:
        columns, stamps, markers = _by_places(table, header.first_sample, notes, path)
    samples = _Samples(
        microvolts=np.array([table.numbers(column, may_be_blank=True) for column in columns]),
        sfreq=float(rate[1]),
        n_lost=PacketCounter(GANGLION_PERIOD if "Ganglion" in notes and "Wifi" not in notes else None).count_lost(
            table.numbers(0)
        ),
        stamps=stamps / 1000 if stamps is not None and is_unix_time(stamps[-1] / 1000) else stamps,
        markers=markers,
    )
    return _as_raw(samples, path)


def _by_titles(table: SampleTable, titles: list[str]) -> tuple[list[int], Array | None, list[tuple[int, str]]]:
    """From version 5 on. That calls the markers' column Other, and it follows the time stamps."""
    stamps = None
    markers = []
    for column, title in enumerate(titles):
        if title.casefold() == "timestamp":
            stamps = table.numbers(column)
        elif is_stimulus(title) or (stamps is not None and title.casefold() == "other"):
            markers += _markers(table.numbers(column))
    pins = {pin[1]: table.numbers(column) for column, title in enumerate(titles) if (pin := _DIGITAL.match(title))}
    if not markers and all(np.isin(levels, (0, 1)).all() for levels in pins.values()):  # else they are other bytes
        markers = [(sample, pin) for pin, levels in pins.items() for sample, _ in _markers(levels) if sample]
    return [column for column, title in enumerate(titles) if _EXG.match(title)], stamps, markers


def _by_places(
    table: SampleTable, first: list[str], notes: str, path: Path
) -> tuple[list[int], Array | None, list[tuple[int, str]]]:
    """Up to version 4: a counter, the EEG, three other values or a marker, the time of day, and perhaps a stamp."""
    clock = next((column for column, cell in enumerate(first) if ":" in cell), len(first))
    stated = re.search(r"Number of channels\s*=\s*([1-9]\d*)", notes, re.IGNORECASE)
    count = int(stated[1]) if stated else clock - 1 - _OPENBCI_AUX
    if count >= clock or not (stated or count in _OPENBCI_CHANNELS):
        raise InputError(f"{path} does not say which columns are EEG. Add a line such as %Number of channels = 8.")
    has_stamps = len(first) > clock + 1 and as_number(first[clock + 1]) is not None
    markers = _markers(table.numbers(clock - 1)) if clock == count + 2 else []
    return list(range(1, count + 1)), table.numbers(clock + 1) if has_stamps else None, markers


def _markers(codes: Array) -> list[tuple[int, str]]:
    samples = np.flatnonzero((codes != 0) & (np.diff(codes, prepend=0) != 0))
    return [(sample, marker_text(float(codes[sample]))) for sample in samples.tolist()]


def _as_raw(samples: _Samples, path: Path) -> mne.io.BaseRaw:
    """A short loss is interpolated, so that the later samples keep their times. A long one is a pause."""
    sfreq = samples.sfreq
    is_pause = _pauses(samples)
    n_filled = np.where(is_pause, 0, samples.n_lost)
    positions = np.cumsum(1 + n_filled) - 1
    check_memory(24 * len(samples.microvolts) * positions[-1], f"{path}: its samples", "Split the recording.")
    signals = [np.interp(np.arange(positions[-1] + 1), positions, signal) for signal in samples.microvolts]
    info = mne.create_info([f"Channel {number}" for number in range(1, len(signals) + 1)], sfreq, "eeg")
    raw = mne.io.RawArray(np.array(signals) / MICROVOLTS_PER_VOLT, info)
    marked = [sample for sample, _ in samples.markers]
    filled = n_filled > 0
    annotate(raw, positions[marked] / sfreq, [text for _, text in samples.markers])
    annotate(raw, positions[is_pause] / sfreq, [PAUSE] * is_pause.sum())
    annotate(raw, (positions - n_filled)[filled] / sfreq, [FILLED_IN] * filled.sum(), n_filled[filled] / sfreq)
    if total := int(samples.n_lost.sum()):
        share = total / (total + len(positions))
        logger.warning("%s: the board lost %s (%.1f%%) on the way.", path, counted(total, "sample"), 100 * share)
    return raw


def _pauses(samples: _Samples) -> Array:
    """Before which samples the recording stopped. Packets come late and catch up, so the least delay ahead is true."""
    is_pause = samples.n_lost > _LONGEST_FILLED * samples.sfreq
    if samples.stamps is not None:
        delays = samples.stamps - np.cumsum(1 + samples.n_lost) / samples.sfreq
        ahead = max(1, round(_CATCH_UP_SECONDS * samples.sfreq))
        least = minimum_filter1d(delays, ahead, origin=-(ahead // 2), mode="nearest")
        is_pause[1:] |= (np.diff(least) > _SHORTEST_PAUSE) | (np.diff(samples.stamps) < -_CATCH_UP_SECONDS)
    return is_pause
