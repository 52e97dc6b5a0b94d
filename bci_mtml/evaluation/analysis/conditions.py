"""How the conditions of a study compare within the same people."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from bci_mtml.datasets.names import in_serial_order
from bci_mtml.evaluation.analysis.scores import Scores
from bci_mtml.evaluation.analysis.statistics import Comparison, compare_family

_MOST_FOR_ALL_PAIRS = 4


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
        variant: variant_rows.pivot_table("accuracy", person, column, sort=False).reindex(columns=conditions)
        for variant, variant_rows in rows.groupby("variant", sort=False)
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
