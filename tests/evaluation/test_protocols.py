import time
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bci_mtml import InputError, MultitaskDecoder, evaluate
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.trials import Trials
from bci_mtml.evaluation import protocols
from bci_mtml.evaluation.baselines import base
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.registry import BASELINES, DEFAULT_METHODS, METHODS
from bci_mtml.evaluation.split_runner import SplitRunner
from tests.cohorts import covariances, simulate

X, y, who = simulate(subjects=3, trials=72, channels=5)
position = np.arange(len(y)) % 72
TRIALS = Trials(
    covariances(X),
    "covariances",
    y,
    who.astype(str),
    (position // 36).astype(str),
    (position // 12 % 3).astype(str),
    "simulated",
)


def probabilities(trials, split, method, subject, adapt=False):
    result = SplitRunner(trials, adapt).run(split, METHODS[method].build(None, 0))
    return result.predictions[subject].probabilities


def results(study):
    return pd.DataFrame([row for unit in study.units for name in study.variants for row in study.run(unit, name)])


@given(st.floats(0.09, 0.9), st.integers(0, 100))
def test_random_splits_are_stratified_repeatable_and_cover_each_subject(ratio, seed):
    first, second = protocols.random_splits(TRIALS, ratio, 2, seed)
    (alone,) = protocols.random_splits(TRIALS.select(who == 1), ratio, 1, seed)
    train = first.train["1"]
    assert len(train) == int(72 * ratio + 1e-9)
    assert np.ptp(np.unique(y[train], return_counts=True)[1]) <= 1
    assert sorted([*train, *first.test["1"]]) == list(range(72, 144))
    assert list(train) == list(alone.train["1"] + 72) != list(second.train["1"])


def test_by_run_rotates_whole_runs():
    splits = list(protocols.run_splits(TRIALS, 2))
    assert [list(split.train["0"][::12]) for split in splits] == [
        [0, 12],
        [12, 24],
        [24, 36],
        [36, 48],
        [48, 60],
        [0, 60],
    ]
    assert all(sorted([*split.train["0"], *split.test["0"]]) == list(range(72)) for split in splits)


def test_classes_spread_over_kinds_of_run_train_on_one_of_each_and_warn():
    paired = replace(TRIALS, y=np.array(list("abcd"))[position // 12 % 2 * 2 + position % 2])
    assert [list(split.train["0"][::12]) for split in protocols.run_splits(paired, 1)] == [[0, 12], [24, 36], [48, 60]]
    assert "confounded" in EEGStudy(paired, sizes=[0.5]).settings["notes"][0]
    assert EEGStudy(TRIALS, sizes=[0.5]).settings["notes"] == []


@pytest.mark.slow
def test_the_default_is_no_random_split_where_classes_follow_runs_unless_one_has_begun(tmp_path, no_report):
    paired = replace(TRIALS, y=np.array(list("abcd"))[position // 12 % 2 * 2 + position % 2])
    options = {"methods": "ts-lr", "splits": 1, "subjects": 0}
    assert set(evaluate(paired, **options).protocol) == {"by-run"}
    assert set(evaluate(TRIALS, **options).protocol) == {"random-split"}
    assert set(evaluate(paired, **options, train_ratio=0.5).protocol) == {"random-split"}
    begun = evaluate(paired, **options, protocol="random-split", out=tmp_path)
    pd.testing.assert_frame_equal(evaluate(paired, **options, out=tmp_path), begun)


def test_a_person_with_one_session_is_left_out_of_cross_session():
    study = EEGStudy(TRIALS.select((who != 1) | (position < 36)), ["ts-lr"], "cross-session")
    assert list(results(study).subject) == ["0", "2"]
    assert "Left out for having only one session: subject 1." in study.settings["notes"]


def test_the_usual_numbers_of_calibration_trials_fit_a_short_session():
    rows = results(EEGStudy(TRIALS, ["ts-lr-transfer"], "new-subject", [0, 10])).query("subject == '0'")
    assert rows[["n_own_labelled", "n_own_unlabelled", "n_test"]].to_numpy().tolist() == [[0, 18, 18], [10, 0, 18]]
    assert EEGStudy(TRIALS, ["mtml"], "new-subject").settings["calibration"] == [0, 24]


def test_by_run_trains_on_surplus_runs_and_on_a_lone_run_of_one_class():
    with_rest = replace(TRIALS, y=np.where(position >= 60, "rest", y))
    trained = [list(split.train["0"][::12]) for split in protocols.run_splits(with_rest, 1)]
    assert trained == [[start, 60] for start in range(0, 60, 12)]
    assert "no run of rest is left over" in EEGStudy(with_rest, protocol="by-run").settings["notes"][0]
    uneven = replace(TRIALS, y=np.array(list("abcd"))[(position >= 48) * 2 + position % 2])
    trained = [list(split.train["0"][::12]) for split in protocols.run_splits(uneven, 1)]
    assert trained == [[0, 48], [12, 60], [24, 48], [36, 60]]


def test_shared_preprocessing_is_computed_once_and_charged_to_every_method(monkeypatch):
    calls, converged, clock = [], base.converged_centre, [0.0]

    def slow(matrices):
        calls.append(len(matrices))
        clock[0] += 10
        return converged(matrices)

    monkeypatch.setattr(base, "converged_centre", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    runner, split = SplitRunner(TRIALS), next(protocols.random_splits(TRIALS, 0.25, 1, 0))
    assert [runner.run(split, METHODS[name].build(None, 0)).fit_seconds for name in ("lem", "ts-lr", "mtml")] == [
        30,
        30,
        0,
    ]
    assert calls == [18] * 3


@pytest.mark.slow
def test_a_new_subject_is_scored_after_the_largest_calibration():
    none, some = list(protocols.new_subject_splits(TRIALS, [0, 12], 9))[:2]
    assert (list(none.train["0"]), list(none.unlabelled)) == ([], list(range(9)))
    assert (list(some.train["0"]), list(some.unlabelled)) == (list(range(12)), [])
    assert list(none.test["0"]) == list(some.test["0"]) == list(range(12, 36))
    rows = results(EEGStudy(TRIALS, ["mtml", "ts-lr", "mdwm", "mt-bml"], "new-subject", [0, 12], unlabelled=9))
    assert set(rows.query("calibration == 0")["method"]) == {"mtml", "mdwm", "mt-bml"}
    assert rows.groupby(["method", "calibration"])["accuracy"].mean().min() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mtml", *(name for name in BASELINES if name not in ("fbcsp", "acm-ts-svm"))])
def test_changing_test_trials_changes_no_other_prediction(method):
    (split,) = protocols.random_splits(TRIALS, 0.2, 1, 0)
    changed, matrices, labels = np.concatenate([rows[5:] for rows in split.test.values()]), TRIALS.X.copy(), y.copy()
    matrices[changed], labels[changed] = 7 * matrices[changed, ::-1, ::-1], "feet"
    before, after = (
        probabilities(trials, split, method, "1") for trials in (TRIALS, replace(TRIALS, X=matrices, y=labels))
    )
    np.testing.assert_array_equal(before[:5], after[:5])
    assert not np.allclose(before[5:], after[5:])


@pytest.mark.slow
def test_predicting_changes_no_fitted_value():
    def arrays(part):
        if is_dataclass(part):
            return [array for field in fields(part) for array in arrays(getattr(part, field.name))]
        return [a for value in part.values() for a in arrays(value)] if isinstance(part, dict) else [np.array(part)]

    decoder = MultitaskDecoder().fit(TRIALS.select(position < 24))
    before = arrays(decoder._model)
    decoder.predict(TRIALS)
    decoder.start_session("0").predict(TRIALS, adapt=True)
    np.testing.assert_equal(arrays(decoder._model), before)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mtml", "ts-lr", "csp"])
def test_adaptation_sees_earlier_trials_only_and_helps_every_method(method):
    gain = np.where(position[:, None] >= 36, [1, 0.5, 1.7, 1, 1], 1)
    drifted, split = replace(TRIALS, X=TRIALS.X * gain[:, None] * gain[..., None]), protocols.session_split(TRIALS)
    shorter = replace(split, test={name: rows[:10] for name, rows in split.test.items()})
    whole, start = (probabilities(drifted, tested, method, "0", adapt=True) for tested in (split, shorter))
    np.testing.assert_allclose(whole[:10], start, atol=1e-12)
    still, adapted = (
        results(EEGStudy(drifted, [method], f"cross-session{kind}"))["accuracy"].mean()
        for kind in ("", "-transductive")
    )
    assert adapted > still + 0.1


@pytest.mark.slow
def test_shuffled_labels_give_chance():
    shuffled = replace(TRIALS, y=np.random.default_rng(0).permutation(y))
    means = results(EEGStudy(shuffled, sizes=[0.25], splits=2)).groupby("method")["accuracy"].mean()
    assert set(means.index) == {name for name in DEFAULT_METHODS if not METHODS[name].needs_epochs}
    assert np.abs(means - 1 / 3).max() < 0.09


@pytest.mark.slow
def test_a_cohort_is_fitted_once_for_all_of_a_new_subjects_sizes(monkeypatch):
    def rows(sizes):
        study = EEGStudy(TRIALS, ["mtml", "mdwm"], "new-subject", sizes, unlabelled=12)
        return results(study).query("calibration == 12").reset_index(drop=True)

    alone, fit, calls = rows([12]), MultitaskDecoder._fit, []
    monkeypatch.setattr(MultitaskDecoder, "_fit", lambda *arguments: calls.append(1) or fit(*arguments))
    pd.testing.assert_frame_equal(rows([0, 6, 12])[["method", "auc"]], alone[["method", "auc"]])
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["svm"]}, "Unknown method svm. Choose from mtml"),
        ({"methods": ["mtml-time-delay"]}, "needs epochs"),
        ({"sizes": [0.02]}, "Subject 0: the class feet has too few trials .* Raise `train_ratio=` to 0.084"),
        ({"sizes": [1.5]}, "between 0 and 1"),
        ({"ranks": [9]}, "number of channels, 5"),
        ({"protocol": "by-run", "sizes": [6]}, "Subject 0 has 6 run"),
        ({"protocol": "new-subject", "sizes": [40]}, "36 trials in its first session"),
    ],
)
def test_impossible_requests_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        EEGStudy(TRIALS, **options)


def test_on_iv2a_the_decoder_leads_and_survives_shuffled_sources(real_data):
    trials = load_trials(real_data / "iv2a-covariances.npz", sessions=["0train"])
    means = results(EEGStudy(trials, ["mtml", "ts-lr"], sizes=[0.2], splits=1)).groupby("method")["accuracy"].mean()
    assert means["mtml"] > means["ts-lr"] + 0.02
    rng, scores = np.random.default_rng(0), []
    for split in protocols.random_splits(trials, 0.2, 1, 0):
        cohort = trials.select(np.concatenate(list(split.train.values())))
        for name, rows in split.test.items():
            labels = np.where(cohort.subject == name, cohort.y, rng.permutation(cohort.y))
            scores.append(MultitaskDecoder().fit(cohort, labels).score(trials.select(rows), trials.y[rows]))
    assert np.mean(scores) > means["ts-lr"] - 0.01
