"""Reading a study one session at a time, and noting of each recording whether it is usable."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

import mne
import numpy as np

from bci_mtml.datasets.channels import channel_keys, match_channels
from bci_mtml.datasets.cutting import Recording, Unread, cut_at_cues
from bci_mtml.datasets.events import NAME_EVENTS, cue_classes, events_found
from bci_mtml.datasets.gathering import FileTrials, find_derivatives, join
from bci_mtml.datasets.inputs import at_rate
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.stretches import Marks, fill_in, frozen_samples, spans
from bci_mtml.datasets.trials import UNLABELLED, Trials, in_order, rows_by
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.decoder.channel_check import tally
from bci_mtml.report.data_text import findings_of
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

COLUMNS = [
    *("file", "subject", "session", "condition", "run", "n_trials", "n_channels", "sfreq", "line_hz", "line_noise_db"),
    *("gaps", "trials", "bad_channels", "duplicate_of", "left_out", "notes"),
]
LEAD_SECONDS = 2.0
_MARGIN_SECONDS = 0.5
_LASTING_SHARE = 0.25  # of a recording's trials
_HUM_DECIBELS = 6  # above the frequencies beside it
Row = dict[str, Any]


@dataclass(frozen=True)
class Session:
    """One person's session under one condition and task.

    `unfiltered` has the same trials about their means, from `LEAD_SECONDS` before the cue; ready-cut trials have none.
    Those that reach past their recording are mirrored there, and have no label. `bad` has channels' troubles.
    """

    trials: Trials
    unfiltered: Trials | None = None
    bad: dict[str, str] = field(default_factory=dict)
    condition: str = ""
    nth: int = 1


class _Part(NamedTuple):
    session: Session
    recorded: frozenset[str]
    row: Row

    def whose(self) -> tuple[str, str]:
        return self.row["subject"], self.row["session"]


class Survey:
    """`rows` grows by one of `COLUMNS` for each recording that `sessions` meets. What is not known is missing."""

    def __init__(self, request: Request) -> None:
        self.rows: list[Row] = []
        self.simulated = False
        self._request = request
        self._first_holders: dict[int, str] = {}

    def sessions(self, unread: list[Unread]) -> Iterator[Session]:
        self.simulated = all(item.simulated for item in unread)
        counts: Counter[str] = Counter()
        together = rows_by([np.array([item.subject for item in unread]), np.array([item.session for item in unread])])
        parts = (part for rows in together.values() for index in rows for part in self._read(unread[index]))
        for (subject, _), group in groupby(parts, _Part.whose):
            counts[subject] += 1
            caps = defaultdict(list)
            for part in _originals(list(group)):
                caps[part.recorded].append(part)
            for recorded, same in caps.items():
                with _leaving_out(*(part.row for part in same)):
                    whole = replace(_joined(same, self._request), nth=counts[subject])
                    same.clear()
                    yield from _by_condition(whole, f"{len(recorded)} channels" * (len(caps) > 1))

    def _read(self, item: Unread) -> list[_Part]:
        parts, rows = [], [_row(item)]
        with _notes() as notes, _leaving_out(*rows):
            if item.simulated and not self.simulated:
                raise InputError("Its signal is simulated and no person's.")
            runs = [run for read in item.read() for run in _runs_of(read)]
            rows = list(map(_row, runs))
            for run, row in zip(runs, rows, strict=True):
                with _leaving_out(row):
                    parts.append(self._part(run, row))
        for row in rows:
            told = (note.getMessage() for note in notes if len(rows) < 2 or row["file"] in note.getMessage())
            row["notes"] = " ".join(text.removeprefix(f"{row['file']}: ") for text in dict.fromkeys(told))
        self.rows += rows
        sessions = [part.whose() for part in parts]
        return sorted(parts, key=lambda part: sessions.index(part.whose()))

    def _part(self, run: Recording | Trials, row: Row) -> _Part:
        session = _cut(run, self._request, row) if isinstance(run, Recording) else Session(run)
        trials = replace(session.trials, pauses=None)  # only a decoder that adapts would read them
        self.simulated |= trials.simulated
        lasting = [found for found, at in tally(findings_of(trials)).items() if len(at) > _LASTING_SHARE * len(trials)]
        bad = session.bad | {name: finding.trouble for finding in reversed(lasting) for name in finding.channels}
        row.update(
            condition=", ".join(str(values[0]) for values in trials.conditions.values() if len(set(values)) == 1),
            run=", ".join(in_order(trials.run)),
            n_trials=len(trials),
            trials=", ".join(f"{name or 'unlabelled'} {n}" for name, n in sorted(Counter(trials.y.tolist()).items())),
            n_channels=trials.X.shape[1],
            sfreq=trials.sfreq,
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
        return _Part(Session(trials, session.unfiltered, bad), frozenset(channel_keys(names)), row)


def _runs_of(read: Recording | Trials) -> Iterable[Recording | Trials]:
    return [read] if isinstance(read, Recording) else map(read.view, rows_by([read.subject, read.session]).values())


def _row(run: Unread | Recording | Trials) -> Row:
    if isinstance(run, Trials):
        return _row(Unread(run.source, str(run.subject[0]), str(run.session[0]), list))
    return {"file": run.where, "subject": run.subject, "session": run.session, "n_trials": 0, "left_out": ""}


@contextmanager
def _leaving_out(*rows: Row) -> Iterator[None]:
    """Bad input costs only these recordings."""
    try:
        yield
    except (InputError, OSError) as error:
        for row in rows:
            row["left_out"] = str(error)


@contextmanager
def _notes() -> Iterator[list[logging.LogRecord]]:
    """The readers' warnings, which the user sees too."""
    handler = BufferingHandler(capacity=10**6)
    handler.setLevel(logging.WARNING)
    logging.getLogger("bci_mtml").addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.getLogger("bci_mtml").removeHandler(handler)


def _cut(run: Recording, request: Request, row: Row) -> Session:
    if not cue_classes(run.descriptions(), run.events):
        raise InputError(f"It has no cues. {events_found(run.descriptions())} {NAME_EVENTS}")
    if (found := cut_at_cues(run, request)) is None:
        raise InputError("No trial is left of the classes and the window that were asked for.")
    (trials, cues), raw = found, run.signal
    bad = dict.fromkeys(raw.info["bads"], "marked")
    if isinstance(raw, mne.BaseEpochs):
        return Session(trials, bad=bad)
    assert trials.preparation and trials.ch_names
    rate = raw.info["sfreq"]
    picks = match_channels(trials.ch_names, raw.ch_names, run.where)
    data = raw.get_data(picks)
    missing = ~np.isfinite(data)
    for channel in np.flatnonzero(missing.any(axis=1)):
        fill_in(data[channel], missing[channel])
    marks = Marks(raw, run.events, picks)
    lost = spans(frozen_samples(data, rate) | missing.any(axis=0))
    lost = np.r_[lost[lost[:, 1] < raw.n_times], marks.joins, marks.pauses, marks.filled_in]  # the end is padding
    end = max(trials.preparation.window[1], 0) + _MARGIN_SECONDS
    samples = marks.starts[cues].astype(int)[:, None] + np.arange(-round(LEAD_SECONDS * rate), round(end * rate))
    last = raw.n_times - 1
    mirrored = last - np.abs(last - np.abs(samples) % (2 * last))
    epochs = np.stack([data.take(times, axis=1) for times in mirrored])
    epochs -= epochs.mean(axis=2, keepdims=True)  # an offset would ring at the ends when they are resampled
    epochs *= MICROVOLTS_PER_VOLT
    row.update(_line_noise(epochs, rate), gaps=len(np.unique(lost[:, 0])))
    y = np.where((samples == mirrored).all(axis=1), trials.y, UNLABELLED)
    return Session(trials, at_rate(replace(trials, X=epochs, y=y, sfreq=rate, pauses=None), trials.sfreq), bad)


def _line_noise(epochs: Array, sfreq: float) -> Row:
    """How far the mains stand above the frequencies beside them, in the median channel."""
    probes = epochs[:: max(1, len(epochs) // 4)] * np.hanning(epochs.shape[2] + 1)[:-1]
    power = np.median((np.abs(np.fft.rfft(probes)) ** 2).mean(axis=0), axis=0) + np.finfo(float).tiny

    def height(mains: int) -> float:
        distance = np.abs(np.fft.rfftfreq(epochs.shape[2], 1 / sfreq) - mains)
        return 10 * np.log10(power[distance < 0.5].max() / np.median(power[(distance > 1) & (distance < 4)]))

    if not (mains := max((hertz for hertz in (50, 60) if hertz + 1 < sfreq / 2), key=height, default=0)):
        return {}
    return {"line_hz": mains if height(mains) > _HUM_DECIBELS else None, "line_noise_db": round(height(mains), 1)}


def _originals(parts: list[_Part]) -> list[_Part]:
    for original, copy in find_derivatives([part.session.trials for part in parts]):
        row = next(part.row for part in parts if part.session.trials is copy)
        row.update(duplicate_of=original.source, left_out=f"It holds the same recording as {original.source}.")
    return [part for part in parts if not part.row["left_out"]]


def _joined(parts: list[_Part], request: Request) -> Session:
    """On the channels that all have."""
    sessions = [part.session for part in parts]
    if len(sessions) == 1:
        return sessions[0]
    if len({one.trials.kind for one in sessions}) > 1:
        raise InputError("The session mixes epochs with covariances. Give one kind.")
    files = [FileTrials(one, parts[0].recorded) for one in _alike([one.trials for one in sessions])]
    (trials,) = join(files, request, sessions[0].trials.source, False)
    bad = {name: trouble for one in sessions for name, trouble in one.bad.items()}
    if len(long := [one.unfiltered for one in sessions if one.unfiltered]) < len(sessions):
        return Session(trials, bad=bad)
    if any(one.ch_names != trials.ch_names for one in long):
        long = [one.pick(match_channels(trials.ch_names or (), one.ch_names or (), one.source)) for one in long]
    return Session(trials, Trials.joined(_alike(long)), bad)


def _alike(files: list[Trials]) -> list[Trials]:
    """At the lowest rate, and with the shortest window."""
    if files[0].kind == "covariances":
        return files
    files = [at_rate(one, min(other.sfreq or 0 for other in files)) for one in files]
    shortest = min(files, key=lambda trials: trials.X.shape[2])
    return [replace(one, X=one.X[..., : shortest.X.shape[2]], preparation=shortest.preparation) for one in files]


def _by_condition(session: Session, cap: str) -> Iterator[Session]:
    trials, unfiltered = session.trials, session.unfiltered
    labelled = np.flatnonzero(trials.y != UNLABELLED)
    columns = [trials.subject, *trials.lasting_conditions().values()]
    for (_, *values), rows in rows_by([column[labelled] for column in columns]).items():
        for task, own in _tasks(trials.y[labelled[rows]], trials.run[labelled[rows]]).items():
            index, name = labelled[rows][own], ", ".join(filter(None, [*values, cap, task]))
            yield Session(trials.view(index), unfiltered and unfiltered.view(index), session.bad, name, session.nth)


def _tasks(y: Array, runs: Array) -> dict[str, Array]:
    """The rows of each set of runs that share their classes, named by those classes if there are several sets.

    Between such sets, whatever tells the runs apart tells the classes too. A class of every run, such as rest, joins
    no sets. Runs of a single class cannot be judged by themselves, so then all stay together.
    """
    run_of = np.unique(runs, return_inverse=True)[1]
    has = np.array([np.isin(np.unique(y), y[run_of == run]) for run in range(run_of.max() + 1)])
    own = has[:, ~has.all(axis=0)]
    set_of = np.linalg.matrix_power(own @ own.T, len(own)).argmax(axis=1)  # the first run that each is linked with
    if not set_of.any() or not own.any(axis=1).all() or has.sum(axis=1).min() < 2:
        return {"": np.arange(len(y))}
    return {" or ".join(np.unique(y[rows])): rows for rows in rows_by([set_of[run_of]]).values()}
