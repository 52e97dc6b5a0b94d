"""`by=`, `test_sessions=`, and what the rows say of sessions and labelled trials."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bci_mtml import InputError, evaluate
from bci_mtml.cli.main import main
from bci_mtml.evaluation.main import Design, compare
from bci_mtml.report.results import GIVEN_COLUMNS, scores_by_size
from bci_mtml.report.statistics import compare_conditions
from bci_mtml.report.table import summary_table
from tests.evaluation.simulated import study
from tests.report.made_up import SETTINGS, results

DATA, DAYS = study(), study(subjects=2, sessions=3)
QUICK = {"methods": "ts-lr-transfer", "train_ratio": 0.5, "splits": 2}
ONLINE = "online-transductive"


@pytest.mark.slow
def test_each_condition_is_evaluated_on_its_own_trials(tmp_path, no_report):
    table = evaluate(DATA, **QUICK, by="cap", out=tmp_path, predictions=True)
    assert list(pd.read_csv(tmp_path / "results.csv").cap) == list(table.cap) and set(table.data) == {"study"}
    dry = evaluate(DATA.select(DATA.conditions["cap"] == "dry"), **QUICK)
    assert list(table.auc[table.cap == "dry"]) == list(dry.auc)
    trials = pd.read_csv(tmp_path / "predictions.csv")
    assert list(trials.cap) == list(DATA.conditions["cap"][trials.trial])
    with pytest.raises(InputError, match="other settings: by was"):
        evaluate(DATA, **QUICK, by="session", out=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("cohort", [None, study(7, source="cohort")], ids=["others", "cohort"])
def test_a_condition_with_fewer_classes_and_unlabelled_trials_finds_its_rows_for_a_cohort(cohort):
    is_wet = DATA.conditions["cap"] == "wet"
    data = replace(DATA, y=np.where(is_wet & (DATA.y == "feet"), "", DATA.y))
    options = {"methods": "ts-lr-transfer", "protocol": ONLINE, "cohort": cohort}
    table = evaluate(data, **options, by="cap")
    assert list(table.auc[table.cap == "wet"]) == list(evaluate(data.select(is_wet), **options).auc)


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "places"), [("by-run", ["1", "2", "3"]), ("cross-session", ["2", "3"])])
def test_sessions_that_are_dates_are_compared_by_their_order(protocol, places):
    dated = replace(DAYS, session=np.char.add(np.char.add("month", DAYS.subject), DAYS.session))
    plan = Design(methods="ts-lr", protocol=protocol, by="session").plan(dated, lambda trials: trials, {}, None)
    outcome = compare(plan, None, 1, None, False)
    for _, rows in outcome.results.groupby("subject"):
        assert list(rows["condition" if protocol == "by-run" else "session"].unique()) == places
    assert "nothing is paired" not in summary_table(outcome.results, outcome.settings)
    assert set(evaluate(dated, "ts-lr", protocol=protocol, by="session").session) <= set(dated.session)


def test_a_condition_does_not_replace_a_column_of_the_results():
    table = evaluate(replace(DATA, conditions={"method": DATA.conditions["cap"]}), **QUICK, by="method")
    assert set(table.method) == {"ts-lr-transfer"} and set(table.condition_method) == {"wet", "dry"}


def test_conditions_are_paired_within_the_people_who_have_both():
    rng, skill = np.random.default_rng(0), {("mtml", None): 0.0}
    wet, dry = results("abcdefg", [10], skill), results("abcdefg", [10], skill).query("subject != 'a'")
    dry = dry.assign(accuracy=dry.accuracy - rng.uniform(0.01, 0.03, len(dry)))
    table = pd.concat([wet.assign(condition="wet"), dry.assign(condition="dry")])
    ((_, found),) = compare_conditions(scores_by_size(table)[0], "condition").comparisons
    means = table.pivot_table("accuracy", "subject", "condition").dropna()
    assert (found.first, found.n_subjects, found.corrected_p) == ("dry", 6, 2 / 2**6)
    assert found.interval == pytest.approx(stats.ttest_rel(means.dry, means.wet).confidence_interval())
    parts = [SETTINGS | {"by": "cap", "condition": name} for name in ("wet", "dry")]
    settings = SETTINGS | {"by": "cap", "compared_by": "cap", "data_sets": parts}
    assert f"With mtml, cap wet scores {-100 * found.difference:.1f} points above cap dry." in summary_table(
        table, settings
    )
    between = table[(table.subject < "d") == (table.condition == "wet")]
    assert "No subject has results for more than one cap" in summary_table(between, settings)


@pytest.mark.slow
def test_the_command_compares_data_sets_of_the_same_people_and_names_stay_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["<i>wet", "dry"]):
        trials = study(seed)
        np.savez(name, X=trials.X, y=trials.y, subject=trials.subject, session=np.char.add("<u>", trials.session))
    line = "evaluate <i>wet.npz dry.npz --methods mdm --train-ratio 0.5 --splits 1 --by data --test-sessions all"
    assert main(line.split()) == 0
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text(encoding="utf-8")
    assert "dry.npz - <i>wet.npz" in printed and "<u>day2 - <u>day1" in printed
    assert "dry.npz − &lt;i&gt;wet.npz" in page and "3 in all" in page and "<u>" not in page and "<i>" not in page
    assert Path("out/figures/conditions.svg").exists() and Path("out/figures/data-1/sessions.svg").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "hat"}, "no condition 'hat' for `by=`. Choose from cap, session, run"),
        ({"by": "session", "sessions": "day1"}, "only the session day1"),
        ({"by": "data"}, "Give two or more"),
        ({"by": ["cap", "run"]}, "one column"),
        ({"by": "run", "protocol": "cross-session", "sessions": "day1"}, "study, run 0: Every subject has one session"),
        ({"test_sessions": "day2"}, "can only be all"),
        ({"people": True}, "same or different"),
    ],
)
def test_impossible_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(DATA, "mdm", **options)


@pytest.mark.slow
@pytest.mark.parametrize("cohort", [None, study(7, source="cohort")], ids=["others", "cohort"])
@pytest.mark.parametrize("protocol", ["cross-session", "cross-session-transductive"])
def test_every_later_session_is_tested_as_if_it_were_the_next(protocol, cohort):
    options = {"data": DAYS, "methods": "mtml", "protocol": protocol, "cohort": cohort}
    table = evaluate(**options, test_sessions="all")
    assert list(table.session) == ["day2", "day3"] * 2 and table.auc.equals(evaluate(**options, by="session").auc)
    for sessions in (None, ["day1", "day3"]):
        alone = evaluate(**options, sessions=sessions)
        assert list(alone.auc) == list(table.auc[table.session == alone.session[0]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "usual", "counts"),
    [("new-subject", "day1", [18, 24, 24]), (ONLINE, "day1", [24, 24, 24]), ("by-run", "day1+day2+day3", [12, 24, 24])],
)
def test_the_other_protocols_name_their_sessions_and_can_test_them_all(protocol, usual, counts):
    options = {
        "data": DAYS,
        "methods": "ts-lr-transfer",
        "protocol": protocol,
        "calibration": None if protocol == "by-run" else 6,
    }
    table = evaluate(**options, test_sessions="all").query("subject == '0' and split == 0")
    assert list(table.session) == ["day1", "day2", "day3"] and list(table.n_test) == counts
    assert set(evaluate(**options).session) == {usual}


@pytest.mark.slow
def test_labelled_trials_are_reported_apart_also_from_a_version_2_folder(tmp_path, no_report):
    options = {"data": DAYS, "methods": "ts-lr-transfer", "protocol": ONLINE, "calibration": [0, 9], "out": tmp_path}
    table = evaluate(**options, predictions=True)
    trials = pd.read_csv(tmp_path / "predictions.csv").query("calibration == 9 and subject == 0")
    hits, (none, nine) = (trials.label == trials.predicted).to_numpy(), table[:2].itertuples()
    assert (nine.calibration_accuracy, nine.later_accuracy) == (hits[:9].mean(), hits[9:].mean())
    assert np.isnan(none.calibration_accuracy) and none.later_accuracy == none.accuracy
    text = summary_table(table.assign(confusion=None, code="", condition=None), SETTINGS)
    assert text.count("labelled  later") == 1 and "tested on session day1" in text
    for path in tmp_path.glob("parts/*.json"):
        part = json.loads(path.read_text())
        for row in part["rows"]:
            del row["session"], row["condition"], row["calibration_accuracy"], row["later_accuracy"]
            for name in GIVEN_COLUMNS:
                del row[name]
        path.write_text(json.dumps(part | {"version": 2}))
    resumed, given = evaluate(**options), list(GIVEN_COLUMNS)
    assert resumed[given].isna().all(axis=None)
    # `fit_seconds` too, so nothing was fitted again
    pd.testing.assert_frame_equal(resumed.drop(columns=given), table.drop(columns=given))
