"""Reading a study one session at a time, and noting of each recording whether it is usable."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

import mne
import numpy as np
from scipy import fft, signal
from scipy.sparse.csgraph import connected_components

from bci_mtml.datasets.channels import channel_keys, match_channels
from bci_mtml.datasets.cutting import Recording, Unread, cut_at_cues
from bci_mtml.datasets.events import NAME_EVENTS, cue_classes, events_found
from bci_mtml.datasets.gathering import FileTrials, find_derivatives, join
from bci_mtml.datasets.inputs import at_rate
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.stretches import Marks, fill_in, frozen_samples, spans
from bci_mtml.datasets.trials import UNLABELLED, Trials, rows_by
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.decoder.channel_check import ChannelMap, tally
from bci_mtml.decoder.covariances import covariances_of
from bci_mtml.decoder.screening import screened
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

LEAD_SECONDS = 2.0
_MARGIN_SECONDS = 0.5
_LASTING_SHARE = 0.25  # of a recording's trials
_HUM_DECIBELS = 6  # above the frequencies beside it
_TEXTS = (
    "file",
    "subject",
    "session",
    "condition",
    "run",
    "trials",
    "bad_channels",
    "duplicate_of",
    "left_out",
    "notes",
)
_NUMBERS = ("n_trials", "n_channels", "sfreq", "line_hz", "line_noise_db", "gaps")
Row = dict[str, Any]


@dataclass(frozen=True)
class Session:
    """One person's session under one condition and task.

    `unfiltered` has the same trials in microvolts, from `LEAD_SECONDS` before the cue; ready-cut trials have none.
    Those that are not `is_whole` reach past their recording, which is mirrored there. `bad` has channels' troubles.
    """

    trials: Trials
    condition: str = ""
    nth: int = 1
    unfiltered: Array | None = None
    is_whole: Array | None = None
    bad: dict[str, str] = field(default_factory=dict)

    def for_maps(self) -> tuple[Array, list[str], Array] | None:
        """The whole unfiltered trials on the good channels, those channels, and the classes."""
        names = self.trials.ch_names or ()
        good = [index for index, name in enumerate(names) if name not in self.bad]
        if self.unfiltered is None or self.is_whole is None or not good or not self.is_whole.any():
            return None
        return (
            self.unfiltered[np.ix_(self.is_whole, np.array(good))],
            [names[i] for i in good],
            self.trials.y[self.is_whole],
        )


class _Part(NamedTuple):
    session: Session
    recorded: frozenset[str]
    row: Row


class Survey:
    """`rows` grows by one for each recording that `sessions` meets."""

    def __init__(self, request: Request) -> None:
        self.rows: list[Row] = []
        self.simulated = False
        self._request = request
        self._first_holders: dict[int, str] = {}

    def sessions(self, unread: list[Unread]) -> Iterator[Session]:
        self.simulated = all(item.simulated for item in unread)
        counts: Counter[str] = Counter()
        parts = (part for item in _together(unread) for part in self._read(item))
        for (subject, _), group in groupby(parts, lambda part: (part.row["subject"], part.row["session"])):
            counts[subject] += 1
            caps: dict[frozenset[str], list[_Part]] = {}
            for part in _originals(list(group)):
                caps.setdefault(part.recorded, []).append(part)
            for recorded, same in caps.items():
                try:
                    whole = _joined(same, self._request)
                except InputError as error:
                    for part in same:
                        part.row["left_out"] = str(error)
                    continue
                same.clear()
                yield from _by_condition(
                    replace(whole, nth=counts[subject]), f"{len(recorded)} channels" * (len(caps) > 1)
                )

    def _read(self, item: Unread) -> list[_Part]:
        parts = []
        start = len(self.rows)
        with _notes() as notes:
            try:
                if item.simulated and not self.simulated:
                    raise InputError("Its signal is simulated and no person's.")
                runs = [run for read in item.read() for run in _runs_of(read)]
            except (InputError, OSError) as error:
                self._row(item.where, item.subject, item.session)["left_out"] = str(error)
                runs = []
            for run in runs:
                names = (run.where, run.subject, run.session) if isinstance(run, Recording) else _names(run)
                row = self._row(*names)
                try:
                    parts.append(self._part(run, row))
                except InputError as error:
                    row["left_out"] = str(error)
        for row in self.rows[start:]:
            told = (note.getMessage() for note in notes if len(runs) < 2 or row["file"] in note.getMessage())
            row["notes"] = " ".join(text.removeprefix(f"{row['file']}: ") for text in dict.fromkeys(told))
        sessions = [(part.row["subject"], part.row["session"]) for part in parts]
        return sorted(parts, key=lambda part: sessions.index((part.row["subject"], part.row["session"])))

    def _row(self, file: str, subject: str, session: str) -> Row:
        row = dict.fromkeys(_TEXTS[:5], "") | dict.fromkeys(_NUMBERS, np.nan) | dict.fromkeys(_TEXTS[5:], "")
        self.rows.append(row | {"file": file, "subject": subject, "session": session, "n_trials": 0})
        return self.rows[-1]

    def _part(self, run: Recording | Trials, row: Row) -> _Part:
        session = _cut(run, self._request, row) if isinstance(run, Recording) else Session(run)
        trials = session.trials
        self.simulated |= trials.simulated
        bad = session.bad | _bad_channels(trials)
        row.update(
            condition=", ".join(str(values[0]) for values in trials.conditions.values() if len(set(values)) == 1),
            run=", ".join(dict.fromkeys(trials.run.tolist())),
            n_trials=len(trials),
            trials=", ".join(f"{name or 'unlabelled'} {n}" for name, n in sorted(Counter(trials.y.tolist()).items())),
            n_channels=trials.X.shape[1],
            sfreq=trials.sfreq or np.nan,
            bad_channels=", ".join(f"{name} {trouble}" for name, trouble in bad.items()),
        )
        # A copy may be filed under another person, whose trials are gone by now.
        key = hash(trials.X[len(trials) // 2].tobytes())
        if key in self._first_holders:
            row["duplicate_of"] = self._first_holders[key]
            raise InputError(f"It is a copy of {row['duplicate_of']}.")
        self._first_holders[key] = row["file"]
        if (trials.y == UNLABELLED).all():
            raise InputError("Its trials have no labels.")
        names = run.signal.ch_names if isinstance(run, Recording) else trials.ch_names or ()
        return _Part(replace(session, bad=bad), frozenset(channel_keys(names)), row)


def _together(unread: list[Unread]) -> list[Unread]:
    groups = rows_by([np.array([item.subject for item in unread]), np.array([item.session for item in unread])])
    return [unread[index] for rows in groups.values() for index in rows]


def _runs_of(read: Recording | Trials) -> Iterable[Recording | Trials]:
    if isinstance(read, Recording):
        return [read]
    return [read.view(rows) for rows in rows_by([read.subject, read.session]).values()]


def _names(trials: Trials) -> tuple[str, str, str]:
    return trials.source, str(trials.subject[0]), str(trials.session[0])


@contextmanager
def _notes() -> Iterator[list[logging.LogRecord]]:
    """The readers' warnings, which the user sees too."""
    handler = BufferingHandler(capacity=10**6)
    handler.setLevel(logging.WARNING)
    logger = logging.getLogger("bci_mtml")
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _cut(run: Recording, request: Request, row: Row) -> Session:
    if not cue_classes(run.descriptions(), run.events):
        raise InputError(f"It has no cues. {events_found(run.descriptions())} {NAME_EVENTS}")
    if (found := cut_at_cues(run, request)) is None:
        raise InputError("No trial is left of the classes and the window that were asked for.")
    trials, cues = found
    raw = run.signal
    bad = dict.fromkeys(raw.info["bads"], "marked")
    if isinstance(raw, mne.BaseEpochs):
        return Session(trials, bad=bad)
    assert trials.preparation and trials.sfreq and trials.ch_names
    rate = raw.info["sfreq"]
    picks = match_channels(trials.ch_names, raw.ch_names, run.where)
    data = raw.get_data(picks)
    missing = ~np.isfinite(data)
    for channel in np.flatnonzero(missing.any(axis=1)):
        fill_in(data[channel], missing[channel])
    marks = Marks(raw, run.events, picks)
    lost = spans(frozen_samples(data, rate) | missing.any(axis=0))
    lost = np.r_[lost[lost[:, 1] < raw.n_times], marks.joins, marks.pauses, marks.filled_in]  # the end is padding
    row["gaps"] = len(np.unique(lost[:, 0]))
    end = max(trials.preparation.window[1], 0) + _MARGIN_SECONDS
    samples = marks.starts[cues].astype(int)[:, None] + np.arange(-round(LEAD_SECONDS * rate), round(end * rate))
    last = raw.n_times - 1
    mirrored = last - np.abs(last - np.abs(samples) % (2 * last))
    epochs = np.stack([data[:, times] for times in mirrored])
    epochs *= MICROVOLTS_PER_VOLT
    row.update(_line_noise(epochs, rate))
    return Session(
        trials, unfiltered=_at_rate(epochs, rate, trials.sfreq), is_whole=(samples == mirrored).all(axis=1), bad=bad
    )


def _at_rate(epochs: Array, rate: float | None, sfreq: float | None) -> Array:
    if rate == sfreq:
        return epochs
    offsets = epochs.mean(axis=2, keepdims=True)  # they would ring at the ends
    return at_rate(Trials.of(epochs - offsets, "epochs", sfreq=rate), sfreq).X + offsets


def _line_noise(epochs: Array, sfreq: float) -> Row:
    """How far the mains stand above the frequencies beside them, in the median channel."""
    probes = epochs[:: max(1, len(epochs) // 4)]
    probes = (probes - probes.mean(axis=2, keepdims=True)) * signal.get_window("hann", epochs.shape[2])
    power = np.median((np.abs(fft.rfft(probes)) ** 2).mean(axis=0), axis=0) + np.finfo(float).tiny
    heights = {}
    for mains in (50, 60):
        if mains + 1 < sfreq / 2:
            distance = np.abs(fft.rfftfreq(epochs.shape[2], 1 / sfreq) - mains)
            heights[mains] = 10 * np.log10(
                power[distance < 0.5].max() / np.median(power[(distance > 1) & (distance < 4)])
            )
    if not heights:
        return {}
    mains = max(heights, key=heights.__getitem__)
    return {"line_hz": mains if heights[mains] > _HUM_DECIBELS else np.nan, "line_noise_db": round(heights[mains], 1)}


def _bad_channels(trials: Trials) -> dict[str, str]:
    covariances = covariances_of(replace(trials, average_reference=False))
    findings = screened(covariances, ChannelMap.of(trials.ch_names, trials.X.shape[1], False)).findings
    lasting = [finding for finding, rows in tally(findings).items() if len(rows) > _LASTING_SHARE * len(trials)]
    return {name: finding.trouble for finding in reversed(lasting) for name in finding.channels}


def _originals(parts: list[_Part]) -> list[_Part]:
    for original, copy in find_derivatives([part.session.trials for part in parts]):
        row = next(part.row for part in parts if part.session.trials is copy)
        row.update(duplicate_of=original.source, left_out=f"It holds the same recording as {original.source}.")
    return [part for part in parts if not part.row["left_out"]]


def _joined(parts: list[_Part], request: Request) -> Session:
    """At the lowest rate, with the shortest window and the channels that all have."""
    sessions = [part.session for part in parts]
    if len(sessions) == 1:
        return sessions[0]
    if len({one.trials.kind for one in sessions}) > 1:
        raise InputError("The session mixes epochs with covariances. Give one kind.")
    sfreq = min(one.trials.sfreq or 0 for one in sessions) or None
    files = [at_rate(one.trials, sfreq) for one in sessions]
    if files[0].kind == "epochs":
        shortest = min(files, key=lambda trials: trials.X.shape[2])
        files = [replace(one, X=one.X[..., : shortest.X.shape[2]], preparation=shortest.preparation) for one in files]
    (trials,) = join([FileTrials(one, parts[0].recorded) for one in files], request, files[0].source, False)
    whole = Session(trials, bad={name: trouble for one in sessions for name, trouble in one.bad.items()})
    epochs = []
    for one in sessions:
        if one.unfiltered is None:
            return whole
        picks = match_channels(trials.ch_names or (), one.trials.ch_names or (), one.trials.source)
        epochs.append(_at_rate(one.unfiltered[:, picks], one.trials.sfreq, sfreq))
    length = min(part.shape[2] for part in epochs)
    is_whole = np.concatenate([one.is_whole for one in sessions])
    return replace(whole, unfiltered=np.concatenate([part[..., :length] for part in epochs]), is_whole=is_whole)


def _by_condition(session: Session, cap: str) -> Iterator[Session]:
    trials = session.trials
    labelled = np.flatnonzero(trials.y != UNLABELLED)
    columns = [trials.subject, *trials.lasting_conditions().values()]
    for (_, *values), rows in rows_by([column[labelled] for column in columns]).items():
        for task, own in _tasks(trials.y[labelled[rows]], trials.run[labelled[rows]]).items():
            index = slice(None) if len(own) == len(trials) else labelled[rows][own]
            yield replace(
                session,
                trials=trials.select(index),
                condition=", ".join(filter(None, [*values, cap, task])),
                unfiltered=None if session.unfiltered is None else session.unfiltered[index],
                is_whole=None if session.is_whole is None else session.is_whole[index],
            )


def _tasks(y: Array, runs: Array) -> dict[str, Array]:
    """The rows of each set of runs that share their classes, named by those classes if there are several sets.

    Between such sets, whatever tells the runs apart tells the classes too. A class of every run, such as rest, joins
    no sets. Runs of a single class cannot be judged by themselves, so then all stay together.
    """
    run_of = np.unique(runs, return_inverse=True)[1]
    has = np.array([np.isin(np.unique(y), y[run_of == run]) for run in range(run_of.max() + 1)])
    own = has[:, ~has.all(axis=0)]
    n_sets, set_of = connected_components(own @ own.T)
    if n_sets == 1 or not own.any(axis=1).all() or has.sum(axis=1).min() < 2:
        return {"": np.arange(len(y))}
    return {" or ".join(np.unique(y[rows])): rows for rows in rows_by([set_of[run_of]]).values()}
