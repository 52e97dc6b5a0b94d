import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from bci_mtml.metric import AnchorMetric, MultitaskMetric, MultitaskMetricClassifier
from bci_mtml.metric.objective.losses import AllAnchors, NeighbourAnchors
from bci_mtml.metric.voting import local_mean_gaps, local_mean_votes, should_borrow
from tests.metric.problems import vector_tasks


def noisy_tasks(seed, size, relabel=False):
    """Four tasks with the same six clusters in 4 of 20 features. `relabel` shifts the labels by task."""
    rng, tasks, clusters = np.random.default_rng(seed), np.repeat(range(4), size), np.arange(4 * size) % 6
    X = rng.normal(size=(4 * size, 20))
    X[:, :4] += 2 * np.random.default_rng(0).normal(size=(6, 4))[clusters]
    return X, (clusters + relabel * tasks) % 6, tasks


@pytest.mark.parametrize("neighbours", [None, (20, 20), (2, 3)])
def test_the_anchor_loss_and_its_gradient_match_a_loop(neighbours):
    rng, y = np.random.default_rng(0), np.array([0, 0, 0, 0, 1, 1, 2, 3, 3, 3])
    X, points = rng.normal(size=(2, 10, 3))
    anchors = NeighbourAnchors(X, y, 0.5, *neighbours) if neighbours else AllAnchors(X, y, 0.5)

    def naive(flat):
        terms, points = [], flat.reshape(10, 3)
        for i in np.flatnonzero(y != 2):
            plain = ((X - X[i]) ** 2).sum(axis=1)
            distances, order = ((points - points[i]) ** 2).sum(axis=1) + 0.5 * plain, plain.argsort()[1:]
            n_near, n_far = neighbours or (10, 10)
            near, far = order[y[order] == y[i]][:n_near], order[y[order] != y[i]][:n_far]
            terms.append(np.log1p(np.exp(distances[near].mean() - distances[far]).sum()))
        return np.mean(terms)

    value, weights = anchors.loss(anchors.distances(points))
    assert value == pytest.approx(naive(points))
    gradient = 2 * anchors.mix(weights, points)
    np.testing.assert_allclose(gradient.ravel(), approx_fprime(points.ravel(), naive), atol=1e-5)


@given(st.integers(0, 1000), st.integers(1, 6), st.booleans())
def test_local_means_match_a_loop(seed, count, leave_out):
    rng, labels = np.random.default_rng(seed), np.array([0] * 7 + [1] * 3 + [3])
    known = rng.normal(size=(11, 2))
    points = known if leave_out else rng.normal(size=(11, 2))
    gaps = np.full((11, 4), np.inf)
    for i, point in enumerate(points):
        for label in range(4):
            members = known[(labels == label) & ((np.arange(11) != i) | (not leave_out))]
            if len(members):
                nearest = members[np.linalg.norm(members - point, axis=1).argsort()[:count]]
                gaps[i, label] = np.linalg.norm(nearest.mean(axis=0) - point)
    found = local_mean_gaps(points, known, labels, 4, count, np.arange(11) if leave_out else None)
    np.testing.assert_allclose(found, gaps**2, atol=1e-12)
    if leave_out:
        return
    votes = local_mean_votes(points, known, labels, 4, count)
    assert list(votes.argmax(axis=1)) == list(gaps.argmin(axis=1))
    assert not votes[np.isinf(gaps)].any()
    np.testing.assert_allclose(votes.sum(axis=1), 1)


def test_tasks_borrow_only_where_labels_mean_the_same():
    scores = {}
    for relabel in (False, True):
        train, (X, y, tasks) = noisy_tasks(1, 24, relabel), noisy_tasks(2, 300, relabel)
        model = MultitaskMetricClassifier().fit(*train)
        single = MultitaskMetricClassifier(AnchorMetric(sharing="single-task")).fit(*train)
        assert model.borrows_.sum() in ([0] if relabel else [3, 4])  # a noisy test on 24 samples
        assert not single.borrows_.any()
        scores[relabel] = model.score(X, y, tasks=tasks)
        assert scores[relabel] > single.score(X, y, tasks=tasks) + 0.02
    assert scores[False] > scores[True]


@pytest.mark.parametrize("triplets", ["all", "neighbours"])
def test_single_precision_learns_the_metric_of_double(triplets, monkeypatch):
    X, y, tasks = noisy_tasks(1, 36)
    single = AnchorMetric(triplets=triplets).fit(1e9 + X, y, tasks).shared_matrix_
    monkeypatch.setattr("bci_mtml.metric.solvers.lbfgs.LEAST_SINGLE_TOL", 1)
    double = AnchorMetric(triplets=triplets).fit(1e9 + X, y, tasks).shared_matrix_
    assert 0 < np.abs(single - double).max() < 1e-3 * np.abs(double).max()


@pytest.mark.parametrize(("unit", "offset", "outlier"), [(1e-30, 0, 0), (1, 1e9, 0), (1, 0, 1e7)])
def test_borrowing_is_judged_alike_in_any_unit_and_beside_an_outlier(unit, offset, outlier):
    for relabel in (False, True):
        X, y, _ = noisy_tasks(1, 48, relabel)
        X[-1] += outlier
        assert should_borrow([unit * X + offset], y, 48, 5) != relabel


def test_a_shared_row_does_not_vouch_for_itself():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3)), rng.integers(2, size=40)
    model = MultitaskMetricClassifier(n_neighbors=1).fit(np.vstack([X, X]), np.tile(y, 2), np.repeat([0, 1], 40))
    assert not model.borrows_.any()


def test_single_task_is_each_task_alone():
    X, y, tasks = vector_tasks(sizes=(12,))
    alone = AnchorMetric().fit(X, y).shared_matrix_
    both = AnchorMetric(sharing="single-task").fit(np.vstack([X, -X]), np.r_[y, np.sort(y)], np.r_[tasks, tasks + 1])
    np.testing.assert_allclose(both.task_matrices_[0], alone, atol=1e-8)


@pytest.mark.slow
@given(st.integers(0, 1000), st.sampled_from([2.0**-20, 2.0**15]))
def test_the_metric_is_free_of_scale_and_above_its_floor(seed, scale):
    X, y, tasks = vector_tasks(seed)
    first, scaled = (AnchorMetric().fit(data, y, tasks).shared_matrix_ for data in (X, scale * X))
    np.testing.assert_allclose(first, scale**2 * scaled, atol=1e-9)
    assert np.linalg.eigvalsh(first).min() >= 3 / X.var(axis=0).sum()


@pytest.mark.parametrize("learner", [AnchorMetric, MultitaskMetric])
@pytest.mark.parametrize(("size", "expected"), [(300, "all"), (301, "neighbours")])
def test_large_tasks_switch_to_neighbours(learner, size, expected):
    data = vector_tasks(sizes=(size, 10))
    auto, explicit = (learner(triplets=kind, tol=0.5).fit(*data) for kind in ("auto", expected))
    np.testing.assert_array_equal(auto.shared_matrix_, explicit.shared_matrix_)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The solver did not reach")
@pytest.mark.parametrize("X", [np.zeros((12, 2)), 1e3 * (np.arange(12) % 2)[:, None] + 0.0], ids=["same", "apart"])
def test_degenerate_data_gives_finite_shares(X):
    y, tasks = np.arange(12) % 2, np.arange(12) // 6
    shares = MultitaskMetricClassifier().fit(X, y, tasks).predict_proba(X, tasks)
    np.testing.assert_allclose(shares[np.arange(12), y], 1 if X.any() else 0.5)
