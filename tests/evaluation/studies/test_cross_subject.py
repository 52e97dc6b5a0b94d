"""Protocols between people: they equal the field's own, and every method gets the same data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from scipy.linalg import fractional_matrix_power
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bci_mtml import MultitaskDecoder, evaluate
from bci_mtml.datasets.trials import Trials
from bci_mtml.evaluation.cohorts import euclidean_aligned
from bci_mtml.evaluation.eeg_study import EEGStudy
from tests.evaluation.simulated import as_covariances, study

DATA = study()
GIVEN = ["n_own_labelled", "n_own_unlabelled", "n_others_labelled", "n_others"]
TANGENT = make_pipeline(Covariances("oas"), TangentSpace(), LogisticRegression())
FOREST = make_pipeline(FunctionTransformer(lambda X: X.var(axis=2)), RandomForestClassifier(5, random_state=0))


def chances_of_left(trials, method, protocol, **options):
    grid = EEGStudy(trials, {"it": method}, protocol, **options)
    rows = pd.concat(pd.DataFrame(row["predictions"]) for cell in grid.cells for row in grid.run(*cell))
    return rows.sort_values("trial", kind="stable")["p_left"].to_numpy()


def left_out(pipeline, X, trials):
    folds = LeaveOneGroupOut()
    return cross_val_predict(pipeline, X, trials.y, groups=trials.subject, cv=folds, method="predict_proba")[:, 1]


@pytest.mark.slow
@pytest.mark.parametrize("pipeline", [TANGENT, FOREST], ids=["tangent", "forest"])
def test_cross_subject_is_scikit_learns_leave_one_group_out(pipeline):
    mixed = DATA.select(np.random.default_rng(0).permutation(len(DATA)))
    np.testing.assert_allclose(chances_of_left(mixed, pipeline, "cross-subject"), left_out(pipeline, mixed.X, mixed))


@pytest.mark.slow
def test_cross_subject_is_moabbs_evaluation(tmp_path):
    from moabb.datasets.fake import FakeDataset
    from moabb.evaluations import CrossSubjectEvaluation
    from moabb.paradigms import LeftRightImagery

    data = FakeDataset(["left_hand", "right_hand"], n_subjects=3, n_sessions=2, n_runs=1, n_events=20, seed=0)
    paradigm = LeftRightImagery()
    theirs = CrossSubjectEvaluation(paradigm, [data], hdf5_path=str(tmp_path)).process({"it": TANGENT})
    X, y, about = paradigm.get_data(data)
    trials = Trials.of(X, "epochs", y=y, **{name: about[name].to_numpy(str) for name in ("subject", "session")})
    ours = evaluate(trials, TANGENT, protocol="cross-subject", test_sessions="all")
    np.testing.assert_allclose(ours.auc, theirs.sort_values(["subject", "session"]).score, atol=1e-6)
    assert ours.auc.nunique() > 3


@pytest.mark.slow
def test_the_transductive_one_is_the_same_after_euclidean_alignment():
    aligned = DATA.X.copy()
    for name in set(DATA.subject):
        own = DATA.X[DATA.subject == name]
        mean = np.mean([np.cov(epoch, bias=True) for epoch in own], axis=0)
        aligned[DATA.subject == name] = fractional_matrix_power(mean, -0.5) @ own
    expected = left_out(TANGENT, aligned, DATA)
    for method in (TANGENT, "ts-lr"):
        np.testing.assert_allclose(chances_of_left(DATA, method, "cross-subject-transductive"), expected, atol=1e-3)
    matrices = as_covariances(replace(DATA, X=DATA.X - DATA.X.mean(axis=2, keepdims=True)))
    expected = left_out(TANGENT[1:], Covariances().transform(aligned), DATA)
    np.testing.assert_allclose(chances_of_left(matrices, TANGENT, "cross-subject-transductive"), expected, atol=1e-3)


@pytest.mark.slow
def test_the_decoder_takes_an_aligned_person_to_lie_where_the_cohorts_trials_do():
    aligned = euclidean_aligned(DATA)
    others = aligned.select(aligned.subject != "0")
    expected = MultitaskDecoder().fit(others).calibrate(others.X).predict_proba(aligned.X[:48])[:, 1]
    np.testing.assert_allclose(chances_of_left(DATA, "mtml", "cross-subject-transductive")[:48], expected, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mtml", "ts-lr", "ts-lr-transfer-bands", "mdwm", TANGENT], ids=str)
def test_nothing_is_fitted_on_the_held_out_person(method):
    X, y = DATA.X.copy(), DATA.y.copy()
    X[5:48], y[5:48] = 2 * X[5:48, ::-1], np.roll(y[5:48], 1)
    before, after = (chances_of_left(trials, method, "cross-subject") for trials in (DATA, replace(DATA, X=X, y=y)))
    np.testing.assert_allclose(before[:5], after[:5])
    assert not np.allclose(before[5:48], after[5:48])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "given", "own_only"),
    [
        ({"protocol": "cross-subject"}, [0, 0, 96, 2], []),
        ({"protocol": "cross-subject-transductive"}, [0, 48, 96, 2], []),
        ({"protocol": "new-subject", "calibration": 9}, [9, 0, 96, 2], ["ts-lr"]),
        ({"protocol": "new-subject", "calibration": 0}, [0, 12, 96, 2], []),
        ({"protocol": "online-transductive", "calibration": 4}, [4, 20, 96, 2], []),
        ({"protocol": "cross-session-transductive"}, [24, 24, 48, 2], ["ts-lr", "mine"]),
        ({"protocol": "cross-session", "cohort": study(1, 4, "cohort")}, [24, 0, 192, 4], ["ts-lr"]),
    ],
)
def test_each_row_says_what_its_method_was_given(options, given, own_only, monkeypatch):
    fit, sizes = TangentSpace.fit_transform, []
    monkeypatch.setattr(TangentSpace, "fit_transform", lambda self, X, y: sizes.append(len(X)) or fit(self, X, y))
    table = evaluate(DATA, {"mtml": "mtml", "ts-lr": "ts-lr", "mine": TANGENT}, **options).set_index("method")
    for method, row in table[GIVEN].iterrows():
        assert list(row) == ([*given[:2], 0, 0] if method in own_only else given)
    assert {*(table.n_own_labelled + table.n_others_labelled)["mine"]} == {max(sizes)}


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "sizes"), [("online-transductive", [0]), ("new-subject", [0, 6])])
def test_asking_for_subjects_changes_nothing_else_that_an_estimator_gets(protocol, sizes):
    class Asking(LogisticRegression):
        def fit(self, X, y, subjects):
            return super().fit(X, y)

    with sklearn.config_context(enable_metadata_routing=True):
        asking = make_pipeline(Covariances("oas"), TangentSpace(), Asking().set_fit_request(subjects=True))
    np.testing.assert_allclose(*(chances_of_left(DATA, one, protocol, sizes=sizes) for one in (asking, TANGENT)))


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["cross-subject-transductive", "online-transductive"])
def test_a_peer_that_needs_the_sampling_rate_is_told_it(protocol):
    table = evaluate(study(subjects=2, sessions=1), "fbcsp", protocol=protocol)
    assert len(table) == 2 and table.accuracy.mean() > 0.45
