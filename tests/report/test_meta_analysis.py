import numpy as np
import pandas as pd
import pytest
from moabb.analysis.meta_analysis import compute_dataset_statistics, find_significant_differences

from bci_mtml.report.results import scores_by_size
from bci_mtml.report.statistics import meta_analysis
from tests.report.made_up import results

SKILL = {("ours", None): 0.02, ("worse", None): 0.0, ("better", None): 0.04}


def noisy(subjects):
    table = results(list(map(str, range(subjects))), [10], SKILL)
    return table.assign(accuracy=table.accuracy + np.random.default_rng(subjects).normal(0, 0.05, len(table)))


def analyse(tables):
    return meta_analysis({name: scores_by_size(table)[0] for name, table in tables.items()}, "ours")


def test_the_figures_are_moabbs():
    # In alphabetical order: in any other, `find_significant_differences` gives a data set another's weight.
    tables = {"a": noisy(6), "b": noisy(9), "c": noisy(25)}
    rows = pd.concat(table.assign(dataset=name, pipeline=table.method) for name, table in tables.items())
    rows = rows.assign(score=rows.accuracy)[["dataset", "pipeline", "subject", "score"]]
    p, effects = find_significant_differences(compute_dataset_statistics(rows))
    worse, better = analyse(tables)
    assert (worse.p, better.p) == pytest.approx((p.loc["ours", "worse"], p.loc["better", "ours"]))
    assert (worse.standardised, better.standardised) == pytest.approx(effects.loc["ours", ["worse", "better"]].tolist())
    assert min(worse.corrected_p, better.corrected_p) == pytest.approx(4 * min(worse.p, better.p))


@pytest.mark.slow
def test_a_comparison_takes_two_data_sets_that_have_both_methods_for_two_subjects():
    tables = {"lone": noisy(1), "partial": noisy(5).query("method != 'better'"), "whole": noisy(15)}
    (only,) = analyse(tables)
    assert (only.second, list(only.effects)) == ("worse", ["partial", "whole"])
    assert analyse(tables) == [only]  # the permutations of 15 subjects are drawn, with a seed
