import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bci_mtml.report import statistics
from bci_mtml.report.results import scores_by_size
from tests.report.made_up import results


@given(st.lists(st.integers(-5, 9), min_size=2, max_size=8))
def test_the_sign_flip_test_equals_scipys(hits):
    gaps = np.array(hits)
    oracle = stats.permutation_test((gaps,), np.sum, permutation_type="samples", n_resamples=np.inf)
    assert statistics.paired_p(gaps / 259) == pytest.approx(oracle.pvalue)


def test_many_subjects_take_wilcoxons_test():
    gaps = np.random.default_rng(0).normal(0.01, 0.05, 109)
    assert statistics.paired_p(gaps) == pytest.approx(stats.wilcoxon(gaps).pvalue)
    assert statistics.paired_p(np.full(109, 1e-16)) == 1


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.9))
def test_holm_rejects_what_the_stepwise_rule_rejects(p, alpha):
    rejected = set()
    for step, index in enumerate(np.argsort(p)):
        if p[index] * (len(p) - step) > alpha:
            break
        rejected.add(index)
    assert set(np.flatnonzero(statistics.holm(p) <= alpha)) == rejected


def test_the_interval_is_students():
    values = [0.1, 0.3, 0.25, 0.7]
    oracle = stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.confidence_interval(values) == pytest.approx(tuple(oracle))
    assert statistics.confidence_interval([0.1]) is None


@pytest.mark.parametrize("splits", [1, 20])
def test_more_splits_are_not_more_evidence(splits):
    (scores,) = scores_by_size(results(sizes=[10], splits=splits))
    first, *_ = comparisons = statistics.compare(scores, "mtml")
    assert (len(comparisons), first.second, first.wins, first.n_subjects) == (3, "mt-lrbml (rank 6)", 9, 9)
    assert (first.difference, first.p, first.corrected_p) == pytest.approx((0.06, 2 / 512, 2 / 512))
    turned = first.reversed()
    assert (turned.first, turned.wins, turned.interval[0]) == (first.second, 0, -first.interval[1])


def test_the_two_leaders_join_the_family_of_a_weak_reference():
    (scores,) = scores_by_size(results(sizes=[10]))
    comparisons = statistics.compare(scores, "ts-lr")
    assert [one.first for one in comparisons] == ["mtml", "ts-lr", "ts-lr", "ts-lr"]
    assert comparisons[0].corrected_p == pytest.approx(2 / 512)


def test_a_method_cannot_win_by_failing_on_hard_data():
    table = results(sizes=[10])
    table.loc[table.split == 1, "accuracy"] -= 0.3
    (scores,) = scores_by_size(table[(table.method != "ts-lr") | (table.split == 0)])
    assert scores.accuracy.mean().idxmax() == "ts-lr"
    assert (scores.ranking[0], scores.ranking[-1]) == ("mtml", "ts-lr")
    assert statistics.compare(scores, "mtml")[-1].difference == pytest.approx(0.1)


def test_chance_follows_the_class_counts():
    table = results(sizes=[10])
    table["confusion"] = [[[60, 10], [10, 20]]] * len(table)
    chance = statistics.chance(scores_by_size(table)[0])
    least = next(k for k in range(101) if stats.binomtest(k, 100, 0.7, "greater").pvalue <= 0.05)
    assert (chance.level, chance.threshold) == pytest.approx((0.7, least / 100))
    assert statistics.chance(scores_by_size(table.assign(confusion=None))[0]) is None


@pytest.mark.parametrize(
    ("size", "variant", "bound", "needed"),
    [
        (0, "mtml", "about", 35),
        (1, "mtml", "more than", 50),
        (0, "mt-lrbml (rank 2)", "at most", 10),
        (2, "mt-lrbml (rank 2)", "about", 25),
    ],
)
def test_trials_saved_are_interpolated_and_never_extrapolated(size, variant, bound, needed):
    sizes = scores_by_size(results())
    saving = statistics.trials_saved(sizes, sizes[size], variant, "ts-lr")
    assert (saving.bound, saving.needed) == (bound, pytest.approx(needed))


def test_a_curve_that_dips_counts_from_its_first_crossing():
    table = results(sizes=(10, 30, 50, 70))
    baseline = table.method == "ts-lr"
    table.loc[baseline, "accuracy"] = table.n_train.map({10: 0.54, 30: 0.74, 50: 0.6, 70: 0.8})
    sizes = scores_by_size(table)
    assert statistics.trials_saved(sizes, sizes[0], "mtml", "ts-lr")[:2] == pytest.approx((10, 20))
    assert statistics.trials_saved(sizes, sizes[0], "mtml", "absent") is None


def test_max_t_equals_a_loop_over_flips_and_holds_its_level():
    rng, flips = np.random.default_rng(0), np.array(list(itertools.product([1, -1], repeat=7)))
    gaps = rng.normal(size=(7, 1)) + rng.normal(size=(7, 3)) + [2.5, 0, 1.5]
    t = np.abs([stats.ttest_1samp(flip[:, None] * gaps, 0).statistic for flip in flips])
    steps = [np.mean(t[:, t[0] <= observed].max(axis=1) >= observed - 1e-9) for observed in t[0]]
    expected = [max(np.compress(t[0] >= observed, steps)) for observed in t[0]]
    assert statistics.max_t(gaps) == pytest.approx(expected)
    false_alarms = [statistics.max_t(rng.normal(size=(9, 13))).min() < 0.05 for _ in range(400)]
    assert 0.02 < np.mean(false_alarms) < 0.08
