"""`by=`: the conditions of a study, and how they compare within the same people."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNNAMED, Trials
from bci_mtml.datasets.names import in_serial_order, listing
from bci_mtml.evaluation.scores import Scores
from bci_mtml.evaluation.statistics import Comparison, compare_family

DATA_SETS = "data"  # as `by=`: each data set is a condition
_MOST_FOR_ALL_PAIRS = 4


@dataclass(frozen=True, eq=False)
class Condition:
    """The trials of a data set that have one value in a column."""

    column: str
    value: str
    rows: Array  # a mask


def conditions_of(trials: Trials, by: str) -> list[Condition]:
    """In serial order. Trials without a value belong to none."""
    columns = {**trials.conditions, "session": trials.session, "run": trials.run}
    spellings = [by] if by in columns else [name for name in columns if name.casefold() == by.casefold()]
    if not spellings:
        raise InputError(
            f"{trials.source} has no condition {by!r} for `by=`. Choose from {', '.join(columns)}, or {DATA_SETS} for "
            "several data sets of the same people. A manifest's other columns and a template's fields are conditions."
        )
    values = np.asarray(columns[spellings[0]]).astype(str)
    if len(names := in_serial_order(values[values != UNNAMED].tolist())) < 2:
        raise InputError(
            f"{trials.source} has {f'only the {by} {listing(names)}' if names else f'no {by}'}, so there is nothing to "
            "compare. Leave out `by=`, or choose another column."
        )
    return [Condition(column=spellings[0], value=name, rows=values == name) for name in names]


@dataclass(frozen=True)
class ConditionScores:
    """At one training size, each variant's accuracy by person and condition, and its paired comparisons."""

    scores: Scores
    accuracy: Mapping[str, pd.DataFrame]
    comparisons: list[tuple[str, Comparison]]  # with their variants

    @property
    def conditions(self) -> list[str]:
        return list(next(iter(self.accuracy.values())).columns)


def compare_conditions(scores: Scores, column: str) -> ConditionScores:
    """Every later condition against every earlier one; of many, against the first. All tests are one family.

    A person's splits are averaged first. Each comparison takes the people who have both of its conditions.
    """
    rows = scores.rows
    conditions = in_serial_order(rows[column])
    person = "person" if "person" in rows else "subject"
    accuracy = {
        variant: own.pivot_table("accuracy", person, column, sort=False).reindex(columns=conditions)
        for variant, own in rows.groupby("variant", sort=False)
    }
    pairs = [
        (later, earlier)
        for earlier, later in combinations(conditions, 2)
        if len(conditions) <= _MOST_FOR_ALL_PAIRS or earlier == conditions[0]
    ]
    gaps = {
        (variant, later, earlier): gap
        for variant, table in accuracy.items()
        for later, earlier in pairs
        if len(gap := (table[later] - table[earlier]).dropna())
    }
    family = compare_family([(later, earlier, gap) for (_, later, earlier), gap in gaps.items()])
    return ConditionScores(scores, accuracy, [(variant, one) for (variant, *_), one in zip(gaps, family, strict=True)])
