"""Results that cannot be trusted, told once for a whole run, by subject and method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bci_mtml.core.answer_checks import below_chance, one_class
from bci_mtml.core.types import Array
from bci_mtml.data.trials import in_order, rows_by
from bci_mtml.evaluation.analysis.scores import parts_of, scores_by_size
from bci_mtml.evaluation.study import part_name

Check = Callable[[Array], str | None]  # of a confusion matrix
_MOST_SUBJECTS = 12


class _TestSets(NamedTuple):
    """One variant's confusion matrices for one subject, by session. The first, named "", is of all sessions."""

    subject: str
    variant: str
    confusions: list[tuple[str, Array]]


def doubts(results: pd.DataFrame, settings: Mapping[str, Any]) -> list[str]:
    """For each data set or condition, a message at most on accuracy below chance, and one on answers of one class."""
    messages = []
    for part, rows in parts_of(results[results["confusion"].notna()], settings):
        if not (sizes := [scores.rows for scores in scores_by_size(rows)]):
            continue
        classes = part["classes"]
        where = f"{part_name(part)}: " * ("data_sets" in settings)
        apart = [test_set for size in sizes for test_set in _test_sets(size)]
        n_checks = len({(test_set.subject, test_set.variant) for test_set in apart})
        too_few_right = partial(below_chance, classes=classes, n_checks=n_checks)
        # Weak decoders with swapped codes may be below chance for no one alone, and yet clearly for everyone.
        everyone = [test_set for size in sizes for test_set in _test_sets(size.assign(subject=""))]
        found = (
            _told(apart, too_few_right) or _told(everyone, too_few_right),
            _told(apart, partial(_one_class, classes)),
        )
        messages += [where + message for message in found if message]
    return messages


def _one_class(classes: Sequence[str], confusion: Array) -> str | None:
    return one_class(confusion.sum(axis=0), classes, confusion.sum(axis=1))


def _told(test_sets: Sequence[_TestSets], check: Check) -> str | None:
    """The first case in full, and the others by name."""
    cases: dict[str, dict[str, str]] = {}
    for subject, variant, confusions in test_sets:
        for session, confusion in confusions:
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


def _test_sets(rows: pd.DataFrame) -> Iterator[_TestSets]:
    """Splits test the same trials again, so they count as one, their mean."""
    confusions = np.array(rows["confusion"].tolist())
    splits = rows["split"].to_numpy()
    sessions = rows["session"].fillna("").to_numpy(str)

    def mean(chosen: Array) -> Array:
        return np.rint(confusions[chosen].sum(axis=0) / len(set(splits[chosen]))).astype(int)

    for (subject, variant), tested in rows_by([rows[name].to_numpy(str) for name in ("subject", "variant")]).items():
        names = in_order(sessions[tested])
        each = [(name, mean(tested[sessions[tested] == name])) for name in names if len(names) > 1]
        yield _TestSets(subject, variant, [("", mean(tested)), *each])
