"""What the scores allow one to say of methods and conditions. The subject is the unit of every test and interval.

Data sets are combined by MOABB's meta-analysis (Jayaram and Barachant, 2018). It takes its samples to be independent,
so data sets with the same people are made one sample first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from bci_mtml.datasets.names import in_serial_order
from bci_mtml.report.results import Scores
from bci_mtml.utils.scorecard import ALPHA, chance_bound, chance_level
from bci_mtml.utils.types import Array

MAX_EXACT_SUBJECTS = 16
_TIE = 1e-10
_WILCOXON_FROM = 20  # subjects, as in MOABB
_MOST_FOR_ALL_PAIRS = 4


@dataclass(frozen=True)
class Comparison:
    """The accuracy of `first` minus that of `second`, over the subjects that have both.

    `same_data` is that of `Scores`. It stays true where the two are not methods.
    """

    first: str
    second: str
    difference: float
    interval: tuple[float, float] | None
    wins: int
    losses: int
    n_subjects: int
    p: float
    corrected_p: float
    same_data: bool | None = True

    @property
    def significant(self) -> bool:
        return self.corrected_p < ALPHA

    def reversed(self) -> "Comparison":
        interval = self.interval and (-self.interval[1], -self.interval[0])
        swapped = replace(self, first=self.second, second=self.first, wins=self.losses, losses=self.wins)
        return replace(swapped, difference=-self.difference, interval=interval)


class Chance(NamedTuple):
    """`level` is what always naming the commonest class scores; one test set beats it from `threshold` up."""

    level: float
    threshold: float | None
    n_test: int


class Saving(NamedTuple):
    """With `used` trials a method scores what the baseline scores with `bound` `needed` trials.

    `lead` is its paired, uncorrected lead over the baseline with `tested` trials, on which a saving rests. Those are
    all of the `needed` for "more than", and otherwise the fewest measured that are no fewer than `used`.
    """

    used: float
    needed: float
    bound: Literal["about", "more than", "at most"]
    tested: float
    lead: Comparison


def confidence_interval(values: ArrayLike) -> tuple[float, float] | None:
    """Student's 95% interval for the mean; None for a single value."""
    sample = np.asarray(values, dtype=float)
    if len(sample) < 2:
        return None
    half = half_interval(len(sample)) * sample.std(ddof=1)  # SciPy refuses a scale of 0
    return float(sample.mean() - half), float(sample.mean() + half)


def half_interval(n_subjects: int) -> float:
    """In standard deviations."""
    return float(stats.t.interval(1 - ALPHA, n_subjects - 1, scale=n_subjects**-0.5)[1])


def smallest_p(n_subjects: int) -> float:
    """The p of a method that is ahead for every subject."""
    return 2.0 ** (1 - n_subjects)


def within_subject_error(table: pd.DataFrame) -> pd.Series:
    """Each column's standard error over the rows, which are subjects, without their own levels (Cousineau, Morey).

    Subjects differ far more than methods, and the plain error would hide what all subjects have in common.
    """
    if (count := table.shape[1]) < 2:
        return table.sem()
    return table.sub(table.mean(axis=1), axis=0).sem() * np.sqrt(count / (count - 1))


def paired_p(differences: ArrayLike) -> float:
    """Two-sided: every flip of signs for up to `MAX_EXACT_SUBJECTS` subjects, Wilcoxon's test for more."""
    values = np.asarray(differences, dtype=float).round(12)  # Equal accuracies must tie.
    if not values.any():
        return 1.0
    if len(values) > MAX_EXACT_SUBJECTS:
        return float(stats.wilcoxon(values).pvalue)
    return float(max_t(values[:, None])[0])


def max_t(differences: Array) -> Array:
    """Westfall and Young's step-down p for each column of (subjects, comparisons), over every flip of signs.

    Holm's ignores that comparisons are correlated, and could confirm none of 13 with nine subjects.
    """
    # With the sum of squares fixed, as it is under flips, t rises with the sum.
    scaled = differences / np.maximum(np.linalg.norm(differences, axis=0), _TIE)
    # All sums at once: scipy's permutation_test enumerates them in Python, too slowly for a report.
    sums = np.zeros((1, scaled.shape[1]))
    for subject in scaled:
        sums = np.concatenate([sums + subject, sums - subject])
    weakest_first = np.argsort(np.abs(sums[0]))
    sums = np.abs(sums[:, weakest_first])
    exceeded = np.mean(np.maximum.accumulate(sums, axis=1) >= sums[0] - _TIE, axis=0)
    corrected = np.empty_like(exceeded)
    corrected[weakest_first] = np.maximum.accumulate(exceeded[::-1])[::-1]
    return corrected


def holm(p_values: ArrayLike) -> Array:
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)
    corrected = np.empty_like(p)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1.0)


def compare_gaps(first: str, second: str, gaps: ArrayLike) -> Comparison:
    """From each subject's difference; uncorrected."""
    gaps = np.asarray(gaps)
    p, wins, losses = paired_p(gaps), int(np.sum(gaps > _TIE)), int(np.sum(gaps < -_TIE))
    return Comparison(first, second, float(gaps.mean()), confidence_interval(gaps), wins, losses, len(gaps), p, p)


def compare_family(pairs: Sequence[pd.DataFrame]) -> list[Comparison]:
    """The first column of each table of subjects against its second; corrected together."""
    gaps = [pair.iloc[:, 0] - pair.iloc[:, 1] for pair in pairs]
    family = [compare_gaps(pair.columns[0], pair.columns[1], gap) for pair, gap in zip(pairs, gaps, strict=True)]
    if family and len(table := pd.concat(gaps, axis=1)) <= MAX_EXACT_SUBJECTS:
        corrected = max_t(table.fillna(0).to_numpy().round(12))
    else:
        corrected = holm([one.p for one in family])
    return [replace(one, corrected_p=float(p)) for one, p in zip(family, corrected, strict=True)]


def compare(scores: Scores, reference: str) -> list[Comparison]:
    """`reference` against each other variant, and the leader against the runner-up, as one family.

    The reference is fixed beforehand: testing whichever variant won against all the rest would flatter it.
    """
    pairs = [scores.paired(reference, other) for other in scores.ranking if other != reference]
    if len(scores.ranking) > 1 and reference not in scores.ranking[:2]:
        pairs.insert(0, scores.paired(*scores.ranking[:2]))
    family = compare_family([pair for pair in pairs if len(pair)])
    return [replace(one, same_data=scores.same_data(one.first, one.second)) for one in family]


def chance(scores: Scores) -> Chance | None:
    """From the class counts of the test sets; None when no confusion matrices were kept."""
    rows = scores.rows[scores.rows["confusion"].notna()].drop_duplicates(["subject", "split", "session"])
    if rows.empty:
        return None
    counts = np.array(rows["confusion"].tolist()).sum(axis=2)
    level = float(rows.assign(share=chance_level(counts)).groupby("subject")["share"].mean().mean())
    n_test = int(np.median(counts.sum(axis=1)))
    return Chance(level, chance_bound(level, n_test), n_test)


def trials_saved(sizes: Sequence[Scores], at: Scores, variant: str, baseline: str) -> Saving | None:
    """Where the baseline's curve, interpolated linearly, first reaches what `variant` scores in `at`.

    Off the curve's ends the answer is a bound, never an extrapolation. None if there is no curve.
    """
    curve = [
        (float(scores.mean("n_train")[baseline]), scores.accuracy[baseline])
        for scores in sizes
        if baseline in scores.complete and set(scores.accuracy.index) == set(at.accuracy.index)
    ]
    if not curve or variant not in at.complete:
        return None
    curve.sort(key=lambda point: point[0])
    trials, accuracy = np.array([(count, by_person.mean()) for count, by_person in curve]).T
    used, target = float(at.mean("n_train")[variant]), at.accuracy[variant].mean()
    reached = np.flatnonzero(accuracy >= target)
    tested, rival = next((point for point in curve if len(reached) and point[0] >= used), curve[-1])
    lead = compare_gaps(variant, baseline, at.accuracy[variant] - rival)
    if not len(reached):
        return Saving(used, float(trials[-1]), "more than", tested, lead)
    if reached[0] == 0:
        return Saving(used, float(trials[0]), "at most", tested, lead)
    step = slice(reached[0] - 1, reached[0] + 1)
    return Saving(used, float(np.interp(target, accuracy[step], trials[step])), "about", tested, lead)


class Effect(NamedTuple):
    """On one data set: the mean difference in accuracy, and the same over its standard deviation."""

    difference: float
    standardised: float
    n_subjects: int


class Combined(NamedTuple):
    """`first` minus `second`. `p` is MOABB's, one-sided for the method that is ahead; `corrected_p` is two-sided."""

    first: str
    second: str
    effects: dict[str, Effect]
    n_people: int
    standardised: float
    p: float
    corrected_p: float
    same_data: bool | None


def meta_analysis(data_sets: Mapping[str, Scores], reference: str) -> list[Combined]:
    """`reference` against each other variant, on the data sets in which two subjects or more have both."""
    others = dict.fromkeys(name for scores in data_sets.values() for name in scores.variants if name != reference)
    family = [one for other in others if (one := _combine(data_sets, reference, other))]
    corrected = holm([min(1, 2 * one.p) for one in family])
    return [one._replace(corrected_p=float(p)) for one, p in zip(family, corrected, strict=True)]


def _combine(data_sets: Mapping[str, Scores], first: str, second: str) -> Combined | None:
    from moabb.analysis import meta_analysis as moabb

    paired = {name: one.paired(first, second).rename(index=persons_in(name, one)) for name, one in data_sets.items()}
    tables = {name: table for name, table in paired.items() if len(table) > 1}
    if len(tables) < 2:
        return None
    effects = {
        name: Effect(float((table[first] - table[second]).mean()), float(moabb.compute_effect(table)[0, 1]), len(table))
        for name, table in tables.items()
    }
    samples = _independent(list(tables.values()))
    counts = np.array(list(map(len, samples)))
    with np.errstate(invalid="ignore"):  # A difference that every subject shares is an infinite effect.
        size = float(moabb.combine_effects(np.array([moabb.compute_effect(one)[0, 1] for one in samples]), counts))
    # `compute_dataset_statistics` does the same for every pair, but draws its permutations without a seed.
    tests = [
        moabb.compute_pvals_perm(table, seed=0) if len(table) < _WILCOXON_FROM else moabb.compute_pvals_wilcoxon(table)
        for table in samples
    ]
    ahead = (0, 1) if size >= 0 else (1, 0)
    p = float(moabb.combine_pvalues(np.array([test[ahead] for test in tests]), counts))
    alike = {data_sets[name].same_data(first, second) for name in tables}
    same_data = False if False in alike else None if None in alike else True
    return Combined(first, second, effects, int(counts.sum()), size, p, p, same_data)


def persons_in(name: str, scores: Scores) -> dict[str, object]:
    """Who each subject is. Rows that do not say are of people whom no other data set has."""
    subjects = scores.rows["subject"]
    return dict(zip(subjects, scores.rows.get("person", f"{name}/" + subjects), strict=True))


def _independent(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Data sets that share a person become one sample, in which each person has their mean."""
    groups: list[pd.DataFrame] = []
    for table in tables:
        overlapping = [group for group in groups if group.index.isin(table.index).any()]
        groups = [group for group in groups if not group.index.isin(table.index).any()]
        groups.append(pd.concat([*overlapping, table]))
    return [group.groupby(level=0, sort=False).mean() for group in groups]


class ConditionScores(NamedTuple):
    """At one training size, each variant's accuracy by person and condition, and its paired comparisons."""

    scores: Scores
    accuracy: Mapping[str, pd.DataFrame]
    comparisons: list[tuple[str, Comparison]]  # with their variants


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
        (variant, pair)
        for variant, table in accuracy.items()
        for earlier, later in combinations(conditions, 2)
        if len(conditions) <= _MOST_FOR_ALL_PAIRS or earlier == conditions[0]
        if len(pair := table[[later, earlier]].dropna())
    ]
    family = compare_family([pair for _, pair in pairs])
    return ConditionScores(scores, accuracy, [(variant, one) for (variant, _), one in zip(pairs, family, strict=True)])
