"""Which trials train and which test. Every method gets the same splits."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.datasets.trials import Trials, in_order
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

ONLINE = "online-transductive"
ALIGNED = "cross-subject-transductive"
_UNLABELLED = 48


@dataclass(frozen=True)
class Split:
    """Rows of the trials, by subject. A `target_subject` joins after the others are fitted.

    One who `is_unseen` calibrates nothing, and gives the labels of their `train` rows only once those are scored.
    """

    size: float | None
    number: int
    train: dict[str, Array]
    test: dict[str, Array]
    target_subject: str | None = None
    unlabelled: Array = field(default_factory=lambda: np.zeros(0, int))
    is_unseen: bool = False

    def of(self, subject: str) -> "Split":
        """One subject's share, with that subject as the target."""
        train, test = {subject: self.train[subject]}, {subject: self.test[subject]}
        return replace(self, train=train, test=test, target_subject=subject)


class Protocol(NamedTuple):
    size_column: str | None = None  # the setting that gives its training sizes
    adapts: bool = False  # centres follow the test trials
    holds_out: bool = False  # each person is tested on a fit of the others
    note: str = ""


PROTOCOLS = {
    "random-split": Protocol("train_ratio"),
    "by-run": Protocol("train_runs"),
    "new-subject": Protocol("calibration", holds_out=True),
    "cross-session": Protocol(
        note="Nothing adapts to the new session. `protocol='cross-session-transductive'` adapts causally."
    ),
    "cross-session-transductive": Protocol(
        adapts=True, note="Every method's centre follows the test trials causally: earlier ones only, and no labels."
    ),
    "cross-subject": Protocol(
        holds_out=True,
        note=f"Nothing is fitted on the held-out person. `protocol='{ALIGNED}'` aligns their trials first.",
    ),
    ALIGNED: Protocol(
        holds_out=True,
        note="For every method, each person's trials are first aligned by their mean covariance, without labels.",
    ),
    ONLINE: Protocol("calibration", adapts=True, holds_out=True),
}


def named(protocol: str) -> Protocol:
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown protocol {protocol}. Choose from {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[protocol]


def splits_of(
    protocol: str, trials: Trials, sizes: list[Any], count: int, seed: int, unlabelled: int, all_sessions: bool
) -> list[Split]:
    """With `all_sessions`, a protocol that tests one session also tests those after it."""
    if protocol == "random-split":
        return [split for size in sizes for split in random_splits(trials, size, count, seed)]
    if protocol == "by-run":
        return [split for size in sizes for split in run_splits(trials, size)]
    if protocol == "new-subject":
        return list(new_subject_splits(trials, sizes, unlabelled, all_sessions))
    if protocol == ONLINE:
        return list(online_splits(trials, sizes, all_sessions))
    if protocol.startswith("cross-session"):
        return [session_split(trials, all_sessions)]
    subjects = rows_by_subject(trials).items()
    return [Split(None, 0, {name: rows[:0]}, {name: rows}, name, is_unseen=True) for name, rows in subjects]


def notes_on(protocol: str, trials: Trials, splits: Sequence[Split]) -> Iterator[str]:
    """What a reader of the results has to know of these splits."""
    if protocol == "random-split" and classes_follow_runs(trials):
        yield (
            "Classes are confounded with runs, so a random split also scores the recognition of the run. "
            "Use `protocol='by-run'`."
        )
    for size in dict.fromkeys(split.size for split in splits) if protocol == "by-run" else ():
        tested = [rows for split in splits if split.size == size for rows in split.test.values()]
        if untested := ", ".join(np.setdiff1d(trials.y, trials.y[np.concatenate(tested)])):
            yield (
                f"With {size} training run(s), no run of {untested} is left over: it trains, untested, and "
                "balanced accuracy and AUC are undefined."
            )
    tested_people = {name for split in splits for name in split.test}
    if absent := ", ".join(name for name in in_order(trials.subject) if name not in tested_people):
        yield f"Left out for having only one session: subject {absent}."
    if note := PROTOCOLS[protocol].note:
        yield note


def usual_sizes(protocol: str, trials: Trials) -> Sequence[float]:
    if protocol == "random-split":  # The paper's tenth, or the fewest tenths that train on two trials of each class.
        return [min(int(np.ceil(20 / fewest_of_a_class(trials))), 7) / 10]
    if protocol == "new-subject":
        return [size for size in (0, 24, 48) if size < _shortest_first_session(trials)]
    return {"by-run": [1], ONLINE: [0]}.get(protocol, [])


def usual_unlabelled(trials: Trials, sizes: Sequence[float]) -> int:
    """Half of the shortest first session, where the usual number would leave none of it to score."""
    shortest = _shortest_first_session(trials)
    return shortest // 2 if 0 in sizes and shortest <= _UNLABELLED else _UNLABELLED


def _shortest_first_session(trials: Trials) -> int:
    return min(len(rows_by_session(trials, rows)[0]) for rows in rows_by_subject(trials).values())


def rows_by_subject(trials: Trials) -> dict[str, Array]:
    return {name: np.flatnonzero(trials.subject == name) for name in in_order(trials.subject)}


def random_splits(trials: Trials, ratio: float, count: int, seed: int) -> Iterator[Split]:
    """The paper's: a stratified share of each subject's trials. A subject's draw ignores who else is there."""
    subjects = rows_by_subject(trials)
    for number in range(count):
        train = {}
        for name, rows in subjects.items():
            rng = np.random.default_rng([seed, number, zlib.crc32(name.encode())])
            train[name] = rows[_stratified(trials.y[rows], ratio, rng, name)]
        yield Split(ratio, number, train, {name: np.setdiff1d(rows, train[name]) for name, rows in subjects.items()})


def fewest_of_a_class(trials: Trials) -> int:
    """In any one subject."""
    return min(np.unique(trials.y[rows], return_counts=True)[1].min() for rows in rows_by_subject(trials).values())


def _stratified(y: Array, ratio: float, rng: np.random.Generator, subject: str) -> Array:
    classes, counts = np.unique(y, return_counts=True)
    shares = ratio * counts + 1e-9
    quota = shares.astype(int)
    if quota.min() < 2:
        least, rare = counts.min(), classes[counts.argmin()]
        enough = np.ceil(2000 / least) / 1000
        remedy = f"Raise `train_ratio=` to {enough:g}" if least > 2 else "Leave it out (`classes=`)"
        raise InputError(
            f"Subject {subject}: the class {rare} has too few trials ({least}) to give 2 for training at the "
            f"ratio {ratio:g}. {remedy}."
        )
    spare = int(ratio * len(y) + 1e-9) - quota.sum()
    quota[np.lexsort((rng.random(len(classes)), quota - shares))[:spare]] += 1
    drawn = [rng.permutation(np.flatnonzero(y == label))[:n] for label, n in zip(classes, quota, strict=True)]
    return np.sort(np.concatenate(drawn))


def run_splits(trials: Trials, n_train: int) -> Iterator[Split]:
    """Train on `n_train` consecutive runs of each kind and test on the rest, in rotation, until all have trained."""
    subjects, runs = rows_by_subject(trials), trials.session_runs()
    kinds = {name: list(_run_kinds(trials.y[rows], runs[rows]).values()) for name, rows in subjects.items()}
    rounds = {name: max(map(len, of_subject)) for name, of_subject in kinds.items()}
    for name, count in rounds.items():
        if not 0 < n_train < count:
            raise InputError(
                f"Subject {name} has {count} run(s) of each kind, so {n_train} cannot train with others left "
                "to test. Change `train_runs=`, give the data a `run`, or use `protocol='random-split'`."
            )
    for number in range(max(rounds.values())):
        train = {}
        for name, rows in subjects.items():
            chosen = [kind[(number + step) % len(kind)] for kind in kinds[name] for step in range(n_train)]
            train[name] = rows[np.isin(runs[rows], chosen)]
        tested = [name for name, count in rounds.items() if number < count]
        yield Split(n_train, number, train, {name: np.setdiff1d(subjects[name], train[name]) for name in tested})


def _run_kinds(y: Array, runs: Array) -> dict[frozenset[str], list[str]]:
    """Runs by the classes that they hold. A run that merely lacks some of another's classes is of its kind."""
    held = {run: frozenset(y[runs == run]) for run in in_order(runs)}
    widest = sorted(dict.fromkeys(held.values()), key=len, reverse=True)
    kinds: dict[frozenset[str], list[str]] = {}
    for run, classes in held.items():
        kinds.setdefault(next(kind for kind in widest if classes <= kind), []).append(run)
    return kinds


def classes_follow_runs(trials: Trials) -> bool:
    runs = trials.session_runs()
    return any(len(_run_kinds(trials.y[rows], runs[rows])) > 1 for rows in rows_by_subject(trials).values())


def new_subject_splits(
    trials: Trials, sizes: list[int], n_unlabelled: int, all_sessions: bool = False
) -> Iterator[Split]:
    """Each subject in turn is new, in its first session. All sizes are scored on the same later trials."""
    subjects = rows_by_subject(trials)
    if min(sizes) < 0 or 1 in sizes or (0 in sizes and n_unlabelled < 2):
        raise InputError(
            "Recentring needs two trials: give `calibration=` as 0 or at least 2, and `unlabelled=` as at least 2."
        )
    seen = max(*sizes, n_unlabelled if 0 in sizes else 0)
    for name, rows in subjects.items():
        session, *later = _sessions_in_order(trials, rows)
        tested = np.concatenate([session[seen:], *(later if all_sessions else ())])
        if len(session) < seen or not len(tested):
            raise InputError(
                f"Subject {name} has {len(session)} trials in its first session, so none is left to score after "
                f"{seen}. Lower `calibration=` or `unlabelled=`."
            )
        for size in sizes:
            unlabelled = session[: 0 if size else n_unlabelled]
            yield Split(size, 0, subjects | {name: session[:size]}, {name: tested}, name, unlabelled)


def online_splits(trials: Trials, sizes: list[int], all_sessions: bool = False) -> Iterator[Split]:
    """All of each subject's first session is scored in order. The first trials also train, each once it is scored."""
    for name, rows in rows_by_subject(trials).items():
        sessions = _sessions_in_order(trials, rows)[: None if all_sessions else 1]
        if len(shortest := min(sessions, key=len)) < max(sizes):
            which = "its first session" if shortest is sessions[0] else f"session {trials.session[shortest[0]]}"
            raise InputError(f"Subject {name} has {len(shortest)} trials in {which}. Lower `calibration=`.")
        for size in sizes:
            labelled = np.concatenate([session[:size] for session in sessions])
            yield Split(size, 0, {name: labelled}, {name: np.concatenate(sessions)}, name, is_unseen=True)


def rows_by_session(trials: Trials, rows: Array) -> list[Array]:
    return [rows[trials.session[rows] == name] for name in in_order(trials.session[rows])]


def _sessions_in_order(trials: Trials, rows: Array) -> list[Array]:
    """Of trials that are listed class by class, the first would all be of one class."""
    blank = trials.without_signal()
    return [session[blank.select(session).decoding_order()] for session in rows_by_session(trials, rows)]


def session_split(trials: Trials, all_sessions: bool = False) -> Split:
    """Each subject's first session trains, and its next, or each later one, is tested. One with no more is left out."""
    train, test = {}, {}
    for name, rows in rows_by_subject(trials).items():
        first, *later = rows_by_session(trials, rows)
        if later:
            train[name], test[name] = first, np.concatenate(later if all_sessions else later[:1])
    if not test:
        raise InputError("Every subject has one session, and this protocol needs two. Use `protocol='by-run'`.")
    return Split(None, 0, train, test)
