"""Warning a caller in Python of answers that cannot be trusted. The answers themselves stay as they are."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.core.answer_checks import (
    BELOW_CHANCE,
    FEWEST_ANSWERS,
    ONE_CLASS,
    below_chance,
    confusion_matrix,
    doubts,
    label_positions,
)
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED, Trials, rows_by
from bci_mtml.preprocessing.findings import SignalWarning

_NEEDS_A_CENTRE = (
    " A new person, day or cap needs a centre of its own: calibrate, with labels or without, or predict in a session"
    " with `adapt=True`."
)
_STRETCH = 2 * FEWEST_ANSWERS  # trials; checking after every trial would raise false alarms


def known_classes(trials: Trials, classes: Array, y: ArrayLike | None = None) -> Array:
    """Each trial's position among the classes, or −1. Events such as 1 and 2 are not the classes 0 and 1."""
    if y is not None and np.size(y) == len(trials):
        return label_positions(np.ravel(y), classes)
    truth = label_positions(trials.y, classes)
    return truth if ((truth >= 0) | (trials.y == UNLABELLED)).all() else np.full(len(trials), -1)


def warn_of_answers(trials: Trials, truth: Array, chosen: Array, classes: Array) -> None:
    """One warning for each kind of doubt, however many subjects it concerns."""
    people = rows_by([trials.subject])
    found: dict[str, list[str]] = {}
    for (name,), rows in people.items():
        where = f"{trials.source}, subject {name}" if len(people) > 1 else trials.source
        for kind, message in doubts(truth[rows], chosen[rows], classes, len(people)).items():
            found.setdefault(kind, []).append(f"{where}: {message}")
    if len(people) > 1 and (pooled := below_chance(confusion_matrix(truth, chosen, len(classes)), classes)):
        found[BELOW_CHANCE] = [f"{trials.source}: {pooled}"]
    for kind, (first, *others) in found.items():
        more = f" The same holds for {len(others)} more subject(s)." * bool(others)
        warnings.warn(first + more + _NEEDS_A_CENTRE * (kind == ONE_CLASS), SignalWarning, stacklevel=4)


class AnswerWatch:
    """Checks a session's answers, also where they come one at a time, and warns once of each kind of doubt."""

    def __init__(self, classes: Array) -> None:
        self._classes = classes
        self._unchecked = np.empty((2, 0), int)  # true and chosen classes
        self._told: set[str] = set()

    def note(self, truth: Array, chosen: Array, source: str, adapt: bool) -> None:
        """Only with `adapt` are the trials of several calls known to be different ones."""
        answers = np.array([truth, chosen])
        if adapt and len(chosen) < FEWEST_ANSWERS:
            self._unchecked = np.c_[self._unchecked, answers]
            if self._unchecked.shape[1] < _STRETCH:
                return
            answers = self._unchecked
            self._unchecked = np.empty((2, 0), int)
        for kind, message in doubts(answers[0], answers[1], self._classes).items():
            if kind not in self._told:
                self._told.add(kind)
                remedy = _NEEDS_A_CENTRE * (kind == ONE_CLASS and not adapt)
                warnings.warn(f"{source}: {message}{remedy}", SignalWarning, stacklevel=4)
