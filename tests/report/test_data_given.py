"""No test of two methods hides that they were given different data."""

import re

import pandas as pd
import pytest

from bci_mtml.report import answer
from bci_mtml.report.page import write_report
from bci_mtml.report.results import scores_by_size
from bci_mtml.report.table import lead_table, lead_text, summary_table
from tests.report.made_up import SETTINGS, alone, results

SKILL = {("mtml", None): 0.1, ("ts-lr-pooled", None): 0.05, ("mine", None): 0}
NONE_OF_OTHERS = {"n_others_labelled": 0, "n_others": 0}


def changed(method, **cells):
    table = results(sizes=[10], skill=SKILL)
    table.loc[table.method == method, list(cells)] = list(cells.values())
    return table


def headline(table):
    sizes = scores_by_size(table)
    return answer.Conclusion(sizes, sizes[0], "mtml").headline()


@pytest.mark.parametrize(
    ("method", "cells", "caveat"),
    [
        ("mine", {"n_others": 8}, ""),
        ("mine", NONE_OF_OTHERS, " (mine had different data)"),
        ("mine", {"n_others": None}, " (data given: not recorded)"),
        ("ts-lr-pooled", {"n_own_unlabelled": 48}, " (given different data)"),
        ("mtml", {"n_own_labelled": None}, " (data given: not recorded)"),
    ],
)
def test_the_headline_tells_of_different_data(method, cells, caveat):
    assert headline(changed(method, **cells)) == f"mtml wins, 5.0 points ahead of ts-lr-pooled{caveat}"


def test_one_test_set_with_other_data_is_enough():
    table = results(sizes=[10], skill=SKILL)
    table.loc[0, "n_others_labelled"] = 300
    assert headline(table).endswith("(given different data)")
    assert "and 300 to 360 labelled of 8 others." in " ".join(summary_table(table, SETTINGS).split())


def test_the_terminal_says_what_each_method_was_given():
    text = " ".join(summary_table(changed("mine", **NONE_OF_OTHERS), SETTINGS).split())
    own = "10 labelled and 0 unlabelled trials of the tested subject"
    assert f"Data given to mtml, ts-lr-pooled: {own}, and 360 labelled of 8 others." in text
    assert f"Data given to mine: {own}, and none of others." in text
    assert "Data given to mine: not recorded." in summary_table(changed("mine", n_others=None), SETTINGS)


@pytest.mark.parametrize(
    ("protocol", "phrase"), [("cross-subject", "Nothing is fitted"), ("cross-subject-transductive", "without their")]
)
def test_protocols_between_people_are_worded(protocol, phrase):
    table = results(sizes=[0], skill=SKILL, column=None).assign(protocol=protocol)
    text = " ".join(summary_table(table, SETTINGS | {"protocol": protocol}).split())
    assert phrase in text and "Held-out subject" in text and "session" not in text


def test_the_table_without_labels_marks_its_lead():
    settings = SETTINGS | {"condition": "hands"}
    table = lead_table(changed("ts-lr-pooled", **NONE_OF_OTHERS), settings)
    assert list(table.data_given) == ["different"] and "different" in lead_text(table, settings)


@pytest.mark.slow
def test_one_data_set_with_different_data_marks_the_meta_analysis():
    tables = {"a": changed("mine", n_others=8), "b": changed("mine", **NONE_OF_OTHERS)}
    rows = pd.concat(table.assign(data=name) for name, table in tables.items())
    (across,) = answer.meta_analyses(rows, SETTINGS | {"data_sets": [SETTINGS | {"data": name} for name in tables]})
    said = across.headline()
    assert said.endswith("ahead of ts-lr-pooled; ahead of mine (given different data)")


@pytest.mark.slow
def test_the_page_marks_each_test(tmp_path, blank_figures):
    page = write_report(tmp_path, changed("mine", **NONE_OF_OTHERS), SETTINGS).read_text(encoding="utf-8")
    marks = re.findall(r'<th>mtml − ([\w-]+)</th>.*?<td class="text">(.*?)</td>', page, re.S)
    assert marks == [("ts-lr-pooled", "the same"), ("mine", "different")]
    assert "Data given to mine: 10 labelled" in page


@pytest.mark.parametrize(
    ("subjects", "ending"), [("123456789", "10 trials (given different data)."), ("123", "; given different data).")]
)
def test_a_saving_against_a_baseline_with_other_data_says_so(subjects, ending):
    sizes = scores_by_size(alone(results(subjects)))
    assert answer.Conclusion(sizes, sizes[0], "mtml").calibration_saved().endswith(ending)
