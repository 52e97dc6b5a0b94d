"""The one record that every EEG source is read into, with its groups and conditions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from bci_mtml.datasets.preparation import Preparation
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import Kind, positions_in

_MOST_VALUES = 20
_FEWEST_TRIALS = 5  # of a value, or in a block, on average
UNLABELLED = UNNAMED = ""
_COLUMNS = ("X", "y", "subject", "session", "run")
_CHANCE = 1e-3  # of random cues falling into one block for each class
Place = tuple[float, float, float]


def conditions_among(columns: Mapping[str, Array], y: Array) -> dict[str, Array]:
    """Of columns of text with an entry a trial, those that put the trials in a few groups.

    A reaction time does not, and a column that only repeats the class is no condition either.
    """
    return {name: values for name, values in columns.items() if _makes_groups(values, y)}


def _makes_groups(values: Array, y: Array) -> bool:
    n_values = len(set(values.tolist()))
    tells_the_class = len(set(zip(values.tolist(), y.tolist(), strict=True))) == n_values and len(set(y.tolist())) > 1
    return n_values == 1 or (n_values <= min(_MOST_VALUES, len(values) / _FEWEST_TRIALS) and not tells_the_class)


def _comes_in_blocks(values: Array) -> bool:
    """Whether a condition lasts, as a cap does, rather than changing from trial to trial, as a kind of cue may."""
    n_blocks = 1 + int(np.count_nonzero(values[1:] != values[:-1]))
    return n_blocks <= max(len(set(values.tolist())), len(values) / _FEWEST_TRIALS)


def in_order(names: Array) -> list[str]:
    """The distinct names, in the order in which they first appear."""
    return list(dict.fromkeys(names.tolist()))


def rows_by(columns: Sequence[Array]) -> dict[tuple[str, ...], Array]:
    """The positions of each combination of names, in the order in which they first appear."""
    rows: dict[tuple[str, ...], list[int]] = {}
    for row, names in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        rows.setdefault(names, []).append(row)
    return {names: np.array(positions) for names, positions in rows.items()}


def is_sorted_by_class(y: Array) -> bool:
    """Whether each of several classes is one block, in more trials than would be so by chance."""
    labels = y[y != UNLABELLED]
    counts = np.unique(labels, return_counts=True)[1].tolist()
    if np.count_nonzero(labels[1:] != labels[:-1]) >= len(counts):
        return False
    log_orders = math.lgamma(len(labels) + 1) - sum(math.lgamma(count + 1) for count in (*counts, len(counts)))
    return log_orders > -math.log(_CHANCE)


def _joined_names(first: Array, second: Array) -> Array:
    return np.char.add(np.char.add(first, "/"), second)


@dataclass(frozen=True, eq=False)
class Trials:
    """The trials of one or more subjects, as `load_trials` returns them. Each subject's keep the source's order.

    Attributes
    ----------
    X : ndarray
        Band-passed epochs (trials, channels, samples), or covariances (trials, channels, channels).
    kind : "epochs" or "covariances"
        Which of those `X` holds.
    y : ndarray of str
        Each trial's class, or `UNLABELLED` where it is hidden.
    subject, session, run : ndarray of str
        Whose each trial is, and when it was recorded.
    conditions : mapping of str to ndarray of str
        A study's other columns, such as the cap. Each has one entry a trial.
    source : str
        What messages call the data.
    ch_names : tuple of str or None
        The channels' names.
    sfreq : float or None
        The sampling rate in Hz.
    preparation : Preparation or None
        The filter and the window. It is None if the source came already cut and filtered.
    band : (low, high) or None
        The pass band in Hz of a source that came filtered, if it says.
    simulated : bool
        Whether the signal is simulated.
    average_reference : bool
        Whether covariances are computed against the mean of the channels, as trials from amplifiers with different
        references need.
    named_after_files : bool
        Whether the subjects' names are only those of their files, which claim nothing about who was recorded.
    positions : mapping of str to (x, y, z)
        Where the channels lie on the head, in metres, if a file or a montage says. Others are placed by their names.
    pauses : ndarray of shape (trials, channels, samples) or None
        The band-passed signal of up to 2 s before each cue, which belongs to no class. It is zero where there is none.
    in_recording_order : bool
        False if the source lists its trials in another order, such as class by class. See `decoding_order`.
    """

    X: Array
    kind: Kind
    y: Array
    subject: Array
    session: Array
    run: Array
    source: str
    ch_names: tuple[str, ...] | None = None
    sfreq: float | None = None
    preparation: Preparation | None = None
    simulated: bool = False
    band: tuple[float, float] | None = None
    average_reference: bool = False
    conditions: Mapping[str, Array] = field(default_factory=dict)
    named_after_files: bool = False
    positions: Mapping[str, Place] = field(default_factory=dict)
    pauses: Array | None = None
    in_recording_order: bool = True

    def __post_init__(self) -> None:
        # `replace(trials, X=...)` with other trials or channels leaves pauses that are not theirs.
        if self.pauses is not None and self.pauses.shape[:2] != np.shape(self.X)[:2]:
            object.__setattr__(self, "pauses", None)

    @classmethod
    def of(cls, X: Array, kind: Kind, source: str = "X", **known: Any) -> "Trials":
        """With no label, subject, session or run but those given."""
        blank: dict[str, Any] = dict.fromkeys(_COLUMNS[1:], np.full(len(X), UNNAMED))
        return cls(X=X, kind=kind, source=source, **blank | known)

    @staticmethod
    def joined(parts: Sequence["Trials"]) -> "Trials":
        """Trials with the same channels and length, one part after another."""
        return Trials.drained(list(parts))

    @staticmethod
    def drained(parts: list["Trials"]) -> "Trials":
        """As `joined`, but empties the list: letting go of each part keeps the peak near one copy of the trials."""
        labels: dict[str, Any] = {name: np.concatenate([getattr(one, name) for one in parts]) for name in _COLUMNS[1:]}
        conditions = {
            name: np.concatenate([part.conditions.get(name, np.full(len(part), UNNAMED)) for part in parts])
            for name in dict.fromkeys(name for part in parts for name in part.conditions)
        }
        whole = replace(
            parts[0].without_signal(),
            conditions=conditions,
            positions={name: place for part in reversed(parts) for name, place in part.positions.items()},
            in_recording_order=all(part.in_recording_order for part in parts),
            **labels,
        )
        X = np.empty((len(whole.y), *parts[0].X.shape[1:]))
        shortest = min((part.pauses.shape[2] for part in parts if part.pauses is not None), default=0)
        pauses = np.zeros((*X.shape[:2], shortest), np.float32)
        stop = len(X)
        while parts:
            part = parts.pop().loaded()
            rows = slice(stop - len(part), stop)
            X[rows], pauses[rows] = part.X, 0 if part.pauses is None else part.pauses[..., -shortest:]
            stop = rows.start
        return replace(whole, X=X, pauses=pauses if shortest else None)

    @property
    def passband(self) -> tuple[float, float] | None:
        return self.preparation.band if self.preparation else self.band

    @property
    def placed_channels(self) -> dict[str, Place | None]:
        return {name: self.positions.get(name) for name in self.ch_names or ()}

    def __len__(self) -> int:
        return len(self.X)

    def loaded(self) -> "Trials":
        """With the signal in memory. Only the cache's `ShelvedTrials` lack it."""
        return self

    def select(self, index: Array | slice) -> "Trials":
        """The trials at the given positions, or under the given mask."""
        conditions = {name: values[index] for name, values in self.conditions.items()}
        columns = {name: getattr(self, name)[index] for name in _COLUMNS}
        pauses = None if self.pauses is None else self.pauses[index]
        return replace(self, conditions=conditions, pauses=pauses, **columns)

    def view(self, rows: Array) -> "Trials":
        """As `select` for rising positions, but with no copy where they lie together."""
        return self.select(slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows)

    def pick(self, channels: Sequence[int]) -> "Trials":
        """The channels at the given positions."""
        X = self.X[:, channels]
        names = self.ch_names and tuple(self.ch_names[index] for index in channels)
        return replace(
            self,
            X=X[:, :, channels] if self.kind == "covariances" else X,
            ch_names=names,
            positions={name: self.positions[name] for name in names or () if name in self.positions},
            pauses=None if self.pauses is None else self.pauses[:, channels],
        )

    def with_signal(self, change: Callable[[Array], Array], **others: Any) -> "Trials":
        """With the same change made to `X` and to the pauses, and with the `others` fields replaced."""
        pauses = None if self.pauses is None else change(self.pauses).astype(np.float32, copy=False)
        return replace(self, X=change(self.X), pauses=pauses, **others)

    def decoding_order(self) -> Array:
        """The positions in which to take one session's trials: as they are, or shuffled if that is not as recorded."""
        return np.arange(len(self)) if self.in_recording_order else np.random.default_rng(0).permutation(len(self))

    def with_order_judged(self) -> "Trials":
        """For trials that came ready cut: nothing shows that a session or run sorted by class was recorded so."""
        sessions = [self.subject, self.session]
        groups = (rows for columns in (sessions, [*sessions, self.run]) for rows in rows_by(columns).values())
        if self.in_recording_order and len(self) > 2 and any(is_sorted_by_class(self.y[rows]) for rows in groups):
            return replace(self, in_recording_order=False)
        return self

    def by_subject(self) -> dict[str, "Trials"]:
        """Where a subject's trials lie together, they are a view: a copy would double the memory of a fit."""
        if len(names := in_order(self.subject)) == 1:
            return {names[0]: self}
        return {name: self.view(np.flatnonzero(self.subject == name)) for name in names}

    def codes(self, classes: Array) -> Array:
        """Each trial's position among `classes`, or −1 where it has no label."""
        codes = np.full(len(self), -1)
        labelled = self.y != UNLABELLED
        if labelled.any():
            remedy = "Rename it (`events=`), or leave it out (`classes=`)."
            codes[labelled] = positions_in(self.y[labelled], classes, "class", remedy)
        return codes

    def session_runs(self) -> Array:
        """A name for each trial's run that is unique within its subject, though each cap may have a run 1."""
        return reduce(_joined_names, self.lasting_conditions().values(), _joined_names(self.session, self.run))

    def lasting_conditions(self) -> dict[str, Array]:
        """Those that hold for whole blocks of trials, as a cap does."""
        return {name: values for name, values in self.conditions.items() if _comes_in_blocks(values)}

    def without_signal(self) -> "Trials":
        """Only who and what the trials are of, so that those of any channels can be joined."""
        return replace(self, X=np.empty((len(self), 0, 0)), pauses=None)

    def without_labels(self) -> "Trials":
        return replace(self, y=np.full(len(self), UNLABELLED))
