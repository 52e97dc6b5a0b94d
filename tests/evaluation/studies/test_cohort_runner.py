"""A cohort in place of the other subjects, in every protocol and for single methods."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bci_mtml import Cohort, InputError, MultitaskDecoder, ReferenceDecoder, evaluate
from bci_mtml.evaluation import cohorts, protocols
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.methods import named_methods
from bci_mtml.evaluation.registry import METHODS
from tests.evaluation.simulated import study

DATA, COHORT = study(0, 2), study(1, 3, "cohort")
SPLITS = {
    "random-split": ([0.3], next(protocols.random_splits(DATA, 0.3, 1, 0))),
    "by-run": ([1], next(protocols.run_splits(DATA, 1))),
    "new-subject": ([9], list(protocols.new_subject_splits(DATA, [9], 0))[1]),
    "cross-session": (None, protocols.session_split(DATA)),
    "cross-session-transductive": (None, protocols.session_split(DATA)),
}


@pytest.fixture
def public(monkeypatch):
    """The simulated cohort, less a channel, stands in for PhysioNet. Returns how many people each read asked for."""
    asked, read = [], cohorts.read_cohort

    def read_cohort(source, trials, loading, public_subjects=None):
        if not cohorts.is_public(source):
            return read(source, trials, loading, public_subjects)
        asked.append(public_subjects)
        return COHORT.pick([0, 1, 2, 3])

    monkeypatch.setattr(cohorts, "read_cohort", read_cohort)
    monkeypatch.setattr(cohorts.Cohorts, "_public_start", lambda *_: None)
    return asked


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mtml", "ts-lr-transfer"])
@pytest.mark.parametrize("protocol", SPLITS)
def test_a_subject_calibrates_the_cohort_and_nothing_else_is_borrowed(protocol, method):
    sizes, split = SPLITS[protocol]
    grid = EEGStudy(DATA, [method], protocol, sizes, splits=1, cohort=COHORT)
    row = next(row for cell in grid.cells for row in grid.run(*cell) if row["subject"] == "1")
    # The cohort has a subject 1 too, who is someone else and stays.
    model = METHODS[method].build(None, 0).fit(COHORT).calibrate(DATA.select(split.train["1"]), subject="me")
    expected = model.start_session().predict_proba(DATA.X[split.test["1"]], adapt=protocol.endswith("transductive"))
    np.testing.assert_allclose(row["predictions"]["p_left"], expected[:, 1], atol=1e-8)


@pytest.mark.slow
def test_the_cohort_is_fitted_once_and_again_only_without_a_member(monkeypatch):
    fit, sizes = MultitaskDecoder._fit, []
    monkeypatch.setattr(MultitaskDecoder, "_fit", lambda self, people: sizes.append(len(people)) or fit(self, people))
    assert len(evaluate(DATA, "mtml", train_ratio=[0.3, 0.5], splits=2, cohort=COHORT)) == 8 and sizes == [3]
    sizes.clear()
    evaluate(replace(COHORT, source="again"), "mtml", train_ratio=0.3, splits=2, cohort=COHORT)
    assert sizes == [2, 2, 2]


def test_a_method_that_borrows_nothing_scores_as_it_does_without_a_cohort():
    options = {"data": DATA, "methods": "ts-lr,ts-lr-transfer", "train_ratio": 0.3, "splits": 1}
    alone, helped = evaluate(**options), evaluate(**options, cohort=replace(COHORT, average_reference=True))
    assert list(alone.auc == helped.auc) == list(alone.method == "ts-lr")


@pytest.mark.slow
def test_a_public_method_stands_beside_the_others_and_changes_none_of_them(public, caplog):
    options = {"data": DATA, "protocol": "by-run"}
    table = evaluate(methods="mtml,mtml-public,ts-lr-transfer-public", public_subjects="all", **options)
    assert public == ["all"] and "The cohort of mtml-public, ts-lr-transfer-public lacks C4" in caplog.text
    for name, cohort in (("mtml", None), ("mtml-public", "public")):
        assert list(table.auc[table.method == name]) == list(evaluate(methods="mtml", cohort=cohort, **options).auc)


@pytest.mark.filterwarnings("ignore:For subject 0, with ts-lr")
def test_one_person_can_be_new_to_a_cohort(public):
    options = {"data": DATA, "subjects": 0, "protocol": "new-subject", "calibration": [0, 4], "unlabelled": 6}
    table = evaluate(methods="mtml-public,ts-lr", **options)
    assert list(zip(table.method, table.n_train, strict=True)) == [("mtml-public", 0), ("mtml-public", 4), ("ts-lr", 4)]
    with pytest.raises(InputError, match="two or more subjects. For one, give `cohort="):
        evaluate(methods="mtml-public,mtml", **options)


def test_a_worker_gets_a_subjects_splits_together_and_gives_the_same_rows():
    grid = EEGStudy(DATA, ["mtml"], sizes=[0.3], splits=2, cohort=COHORT)
    assert [grid.group(unit) for unit in grid.units] == ["0", "1"] * 2
    here = [grid.run(*cell)[0]["auc"] for cell in grid.cells]
    assert pickle.loads(pickle.dumps(grid)).run(*grid.cells[-1])[0]["auc"] == here[-1]


@pytest.mark.slow
def test_an_estimator_that_names_a_cohort_is_run_as_our_methods_are():
    cohort, options = Cohort(COHORT), {"data": DATA, "train_ratio": 0.3, "splits": 1}
    users = {"mtml": MultitaskDecoder(cohort=cohort), "rpa": ReferenceDecoder("ts-lr-transfer", cohort=cohort)}
    expected = evaluate(methods="mtml,ts-lr-transfer", cohort=cohort, **options)
    assert evaluate(methods=users, **options).auc.equals(expected.auc)
    public = [MultitaskDecoder(cohort="public", ch_names=["C3", "C4"]), ReferenceDecoder("mdwm", cohort="public")]
    assert list(named_methods(public, 0).values()) == ["mtml-public", "mdwm-public"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:On under 8 channels")
def test_a_step_is_told_the_channels_and_a_model_can_be_the_cohort():
    users = {
        "step": make_pipeline(FunctionTransformer(), MultitaskDecoder(cohort=Cohort(COHORT.pick([4, 3, 2, 1, 0])))),
        "alone": MultitaskDecoder(cohort=MultitaskDecoder().fit(COHORT)),
    }
    table = evaluate(DATA, users, train_ratio=0.3, splits=1)
    assert len(table) == 4 and table.accuracy.min() > 0.7
