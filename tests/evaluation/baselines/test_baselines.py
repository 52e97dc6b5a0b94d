import numpy as np
import pytest
from pyriemann.classification import MDM
from pyriemann.tangentspace import TangentSpace
from pyriemann.transfer import MDWM, encode_domains
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline

from bci_mtml import ReferenceDecoder
from bci_mtml.decoder.head import run_centred
from bci_mtml.evaluation.baselines.base import choose
from bci_mtml.evaluation.baselines.published import class_means, weighted_means
from bci_mtml.evaluation.baselines.tangent import PooledLogistic
from bci_mtml.evaluation.registry import BASELINES
from bci_mtml.metric.solvers.leml import learn_leml, project
from tests.cohorts import covariances, early, simulate

X, y, who = simulate(subjects=3, trials=48, effect=0.5)
C, source, calibration = covariances(X), who < 2, (who == 2) & early(who, 18)
test = (who == 2) & ~calibration


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in BASELINES if name not in ("fbcsp", "acm-ts-svm")])  # epochs only
def test_every_method_decodes_with_any_kind_of_target_data(method):
    referenced = covariances(X - X.mean(axis=1, keepdims=True))
    for data, target in [
        (referenced, {"X_target_labeled": referenced[calibration], "y_target_labeled": y[calibration]}),
        (X, {"X_target_unlabeled": X[calibration]}),
        (C, {}),
    ]:
        rows = source & early(who, 24)
        model = ReferenceDecoder(method).fit(data[rows], y[rows], subjects=who[rows], **target)
        assert model.score(data[test], y[test]) > 0.55


@pytest.mark.parametrize(
    ("method", "peer"), [("ts-lr", make_pipeline(TangentSpace(), LogisticRegression())), ("mdm", MDM())]
)
def test_baselines_equal_pyriemanns_pipelines(method, peer):
    ours = ReferenceDecoder(method).fit(C[calibration], y[calibration])
    peer.fit(C[calibration], y[calibration])
    np.testing.assert_allclose(ours.predict_proba(C[test]), peer.predict_proba(C[test]), atol=2e-3)


def test_mdwm_has_pyriemanns_means():
    labels, known = np.unique(y, return_inverse=True)[1], source | calibration
    _, coded = encode_domains(C[known], labels[known], np.where(source[known], "source", "target"))
    # pyRiemann's trade-off is the target's share.
    expected = MDWM(0.7, "target").fit(C[known], coded).covmeans_
    means = weighted_means(
        class_means(C[calibration], labels[calibration]), class_means(C[source], labels[source]), 0.3
    )
    np.testing.assert_allclose(means.means, expected, atol=0.05)


@pytest.mark.parametrize("ratio", [0.2, 4])
def test_lemls_projection_is_the_least_logdet_divergence(ratio):
    difference = np.random.default_rng(0).normal(size=(3, 3))
    difference += difference.T
    bound = ratio * np.sum(difference**2)

    def divergence(flat):
        metric = flat.reshape(3, 3) @ flat.reshape(3, 3).T
        slack = np.trace(metric @ difference @ metric @ difference) / bound
        return np.trace(metric) - np.linalg.slogdet(metric)[1] + 0.5 * (slack - np.log(slack))

    expected = minimize(divergence, np.eye(3).ravel(), tol=1e-10).x.reshape(3, 3)
    factor = project(difference, bound, 0.5)
    np.testing.assert_allclose(factor @ factor.T, expected @ expected.T, atol=1e-4)


def test_leml_keeps_the_telling_direction_at_rank_one():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    logs = np.eye(3) * (rng.normal(size=(40, 3)) * [0.2, 1, 1] + np.outer(labels, [1.5, 0, 0]))[:, None]
    factor = learn_leml(logs, labels, 0.5, 1, seed=0)
    assert factor.shape == (3, 1)
    assert abs(factor[0, 0]) > 0.99 * np.linalg.norm(factor)


def test_inner_selection_scores_held_out_trials():
    labels = np.arange(12) % 2

    def predict(train, test):
        assert not set(train) & set(test)
        return [1 - labels[test], labels[test]]

    assert choose(["wrong", "right"], labels, predict) == "right"


def test_run_centring_subtracts_each_runs_mean():
    vectors, runs = np.random.default_rng(0).normal(size=(12, 2)), np.arange(12) // 6
    expected = vectors - np.repeat([vectors[:6].mean(axis=0), vectors[6:].mean(axis=0)], 6, axis=0)
    np.testing.assert_allclose(run_centred(vectors, np.arange(12) % 2, runs), expected + vectors.mean(axis=0))


@pytest.mark.slow
def test_the_pooled_baseline_chooses_c_as_a_search_over_left_out_subjects_does():
    rng = np.random.default_rng(1)
    vectors = rng.normal(size=(len(y), 6)) + np.outer(np.unique(y, return_inverse=True)[1], [4, 0, 0, 0, 0, 0])
    vectors[:, :2] += 8 * rng.normal(size=(len(y), 1))  # shared noise, which only a weak penalty can cancel
    ours = PooledLogistic().fit(vectors, y, who).regression_
    search = GridSearchCV(LogisticRegression(), {"C": ours.Cs_}, cv=LeaveOneGroupOut()).fit(vectors, y, groups=who)
    assert search.best_params_["C"] == ours.C_ > ours.Cs_[0]
