"""Results that cannot be trusted, told once for a whole run, by subject and method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bci_mtml.core.answer_checks import below_chance, one_class
from bci_mtml.core.types import Array
from bci_mtml.evaluation.analysis.scores import parts_of, scores_by_size
from bci_mtml.evaluation.study import part_name

Check = Callable[[Array], str | None]  # of a confusion matrix
_MOST_SUBJECTS = 12


def doubts(results: pd.DataFrame, settings: Mapping[str, Any]) -> list[str]:
    """For each data set or condition, a message at most on accuracy below chance, and one on answers of one class."""
    messages = []
    for part, rows in parts_of(results[results["confusion"].notna()], settings):
        if not (sizes := [scores.rows for scores in scores_by_size(rows)]):
            continue
        classes = part["classes"]
        where = f"{part_name(part)}: " * ("data_sets" in settings)
        too_few_right = partial(
            below_chance, classes=classes, n_checks=pd.concat(sizes).groupby(["subject", "variant"]).ngroups
        )
        # Weak decoders with swapped codes may be below chance for no one alone, and yet clearly for everyone.
        everyone = [size.assign(subject="") for size in sizes]
        found = (
            _told(sizes, too_few_right) or _told(everyone, too_few_right),
            _told(sizes, partial(_one_class, classes)),
        )
        messages += [where + message for message in found if message]
    return messages


def _one_class(classes: Sequence[str], confusion: Array) -> str | None:
    return one_class(confusion.sum(axis=0), classes, confusion.sum(axis=1))


def _told(sizes: list[pd.DataFrame], check: Check) -> str | None:
    """The first case in full, and the others by name."""
    cases: dict[str, dict[str, str]] = {}
    for rows in sizes:
        for (subject, variant), subject_rows in rows.groupby(["subject", "variant"], sort=False):
            for session, confusion in _test_sets(subject_rows):
                if message := check(confusion):
                    who = f"subject {subject}" if subject else "all subjects together"
                    cases.setdefault(who + f", session {session}" * bool(session), {}).setdefault(variant, message)
                    break
    if not cases:
        return None
    (who, variants), *_ = cases.items()
    variant = next(iter(variants))
    first = f"For {who}, with {variant}, {variants.pop(variant)}"
    others = [f"{who} ({', '.join(variants)})" for who, variants in cases.items() if variants]
    more = f" and {len(others) - _MOST_SUBJECTS} more" * (len(others) > _MOST_SUBJECTS)
    return first + f" The same holds for {'; '.join(others[:_MOST_SUBJECTS])}{more}." * bool(others)


def _test_sets(rows: pd.DataFrame) -> Iterator[tuple[str, Array]]:
    """All the sessions together, and then each. Splits test the same trials again, so they count as one, their mean."""
    sessions = list(rows.groupby("session", sort=False))
    for session, tested in [("", rows), *(sessions if len(sessions) > 1 else ())]:
        yield session, np.rint(np.sum(tested["confusion"].tolist(), axis=0) / tested["split"].nunique()).astype(int)
