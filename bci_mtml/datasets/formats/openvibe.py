"""The CSV that OpenViBE writes of a signal, from its version 2 on."""

from pathlib import Path

import mne
import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.datasets.csv_text import folded
from bci_mtml.datasets.events import marker_text
from bci_mtml.datasets.formats.text_tables import OPENVIBE_RATE, SampleTable, TextHeader, as_number
from bci_mtml.datasets.formats.timeline import annotate, annotate_pauses, recording_seconds

_EVENT_COLUMNS = ("event id", "event date", "event duration")
_SHORTEST_PAUSE = 0.05  # seconds


def open_openvibe(path: Path, header: TextHeader) -> mne.io.BaseRaw:
    """Its columns are the time, the number of the buffer, the channels, and three for the events."""
    titles = header.titles(OPENVIBE_RATE)
    table = SampleTable(path, header, len(titles))
    keys = folded(titles)
    sfreq = float(OPENVIBE_RATE.findall(titles[0])[0])
    end = keys.index(_EVENT_COLUMNS[0]) if _EVENT_COLUMNS[0] in keys else len(keys)
    columns = [column for column in range(1, end) if keys[column] != "epoch"]
    times = table.numbers(0)
    if (back := np.flatnonzero(np.diff(times) < 0)).size:
        raise InputError(
            f"{table.line_of(back[0] + 1)}: the time goes back, as it does between epochs that overlap. In OpenViBE, "
            "write the signal before any epoching."
        )
    names = [titles[column] or f"Channel {number}" for number, column in enumerate(columns, 1)]
    signals = np.array([table.numbers(column, may_be_blank=True) for column in columns])
    raw = mne.io.RawArray(signals, mne.create_info(names, sfreq, "eeg"))
    codes, dates, lengths = (table.texts(keys.index(key)) if key in keys else {} for key in _EVENT_COLUMNS)
    events: list[tuple[float, str, float]] = []
    for sample, cell in codes.items():
        # Several events on one line are parted by colons.
        texts = list(map(marker_text, cell.split(":")))
        moments = _seconds(dates.get(sample), len(texts), times[sample], table.line_of(sample))
        events += zip(moments, texts, _seconds(lengths.get(sample), len(texts), 0, table.line_of(sample)), strict=True)
    onsets, descriptions, durations = zip(*events, strict=True) if events else ((), (), ())
    annotate(raw, recording_seconds(onsets, times, sfreq), descriptions, durations)
    annotate_pauses(raw, times, _SHORTEST_PAUSE)
    return raw


def _seconds(cell: str | None, count: int, default: float, where: str) -> list[float]:
    if cell is None:
        return [default] * count
    parts = cell.split(":")
    numbers = [number for part in parts if (number := as_number(part)) is not None and np.isfinite(number)]
    if not len(numbers) == len(parts) == count:
        raise InputError(f"{where}: {cell!r} is not a number of seconds for each of the line's events. Mend the line.")
    return numbers
