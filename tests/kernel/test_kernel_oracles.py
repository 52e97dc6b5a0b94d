"""The solutions against CVXPY and against the paper's iteration, on small simulated cases."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import eigh, sqrtm
from scipy.spatial.distance import cdist

from bci_mtml.kernel import KernelLearner, TraceSSIKDR

METHODS = ["logdet", "frobenius", "trace", "ssikdr"]
ALPHA = {"logdet": 1, "frobenius": 1, "trace": 0, "ssikdr": 0}
TAU, PULL, SLACK, BOUNDS = 0.3, 0.4, 2.0, (0.2, 1.5)


def sample(n_features, n=11):
    rng = np.random.default_rng(0)
    y = np.arange(n) % 3
    X = rng.normal(size=(n, n_features)) + np.eye(3, n_features)[y]
    return X, np.where(np.arange(n) < 8, y, -1), rng.normal(size=(4, n_features))


def estimator(method, **settings):
    settings.update(bounds=BOUNDS, slack_penalty=SLACK, tol=1e-7, max_iter=20_000)
    if method == "ssikdr":
        return TraceSSIKDR(None, trace_penalty=TAU, neighbour_penalty=PULL, n_neighbors=2, **settings)
    return KernelLearner(method, **settings)


def gaussian(X, Y, train):
    return np.exp(-cdist(X, Y, "sqeuclidean") / cdist(train, train, "sqeuclidean").mean())


def constraints(model, K):
    """Rows of (e_i - e_j, sign, bound, price), with distances in the input kernel's mean."""
    unit = np.eye(len(K))
    labelled = [*model.similar_, *model.dissimilar_]
    scale = np.mean([K[i, i] + K[j, j] - 2 * K[i, j] for i, j in labelled])
    neighbours = getattr(model, "neighbours_", [])
    pull, total = PULL * bool(len(neighbours)), SLACK * len(np.unique(labelled))
    kinds = [(model.similar_, 1, BOUNDS[0], 1), (model.dissimilar_, -1, BOUNDS[1], 1 + pull)]
    rows = [
        ((unit[i] - unit[j]) / np.sqrt(scale), sign, bound, total * part / len(pairs))
        for pairs, sign, bound, part in [*kinds, (neighbours, 1, 0, pull)]
        for i, j in pairs
    ]
    return map(np.array, zip(*rows, strict=True))


def optimum(method, model, K, features, outside=0):
    """The best W, for the learned kernel features W features^T + outside."""
    size = features.shape[1]
    W = cp.Variable((size, size), PSD=True)
    regulariser = {
        "logdet": cp.trace(W) - cp.log_det(W),
        "frobenius": cp.sum_squares(W - np.eye(size)) / 2,
        "trace": cp.trace(W),
        "ssikdr": TAU * cp.trace(W) + cp.sum_squares(W) / 2,
    }[method]
    E, sign, bound, price = constraints(model, K)
    distances = cp.sum(cp.multiply(E @ (features @ W @ features.T + outside), E), axis=1)
    slack = cp.pos(cp.multiply(sign, distances - bound))
    cp.Problem(cp.Minimize(regulariser + price @ slack)).solve(cp.CLARABEL)
    assert np.linalg.norm(W.value - ALPHA[method] * np.eye(size)) > 0.3, "the case must need learning"
    return W.value


def assert_close(actual, expected):
    assert np.linalg.norm(actual - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_full_basis_gives_the_unreduced_optimum_for_seen_and_unseen_points(method):
    X, y, new = sample(3)
    model = estimator(method, width=1.0, n_basis=len(X)).fit(X, y)
    K, alpha = gaussian(X, X, X), ALPHA[method]
    root = sqrtm(K)
    K_W = root @ optimum(method, model, K, root) @ root
    assert_close(model.learned_kernel(X.copy()), K_W)

    S = np.linalg.inv(K) @ (K_W - alpha * K) @ np.linalg.inv(K)
    k = gaussian(new, X, X)
    extended = alpha * gaussian(new, new, X) + k @ S @ k.T
    assert_close(model.learned_kernel(new), extended)
    assert_close(model.squared_distances(new), np.diag(extended)[:, None] + np.diag(extended) - 2 * extended)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_features", "n_basis"), [(4, None), (4, 4), (13, None)])
def test_linear_kernel_equals_learning_w_directly(method, n_features, n_basis):
    """Theorem 1. Four landmarks already span four dimensions, so they too are a full basis."""
    X, y, new = sample(n_features)
    model = estimator(method, kernel="linear", n_basis=n_basis).fit(X, y)
    W = optimum(method, model, X @ X.T, X)
    assert_close(model.learned_kernel(new, np.vstack([X, new])), new @ W @ np.vstack([X, new]).T)


@pytest.mark.parametrize("method", METHODS)
def test_reduced_basis_solves_the_reduced_problem(method):
    """Theorem 2."""
    X, y, _ = sample(3)
    model = estimator(method, width=1.0, n_basis=5).fit(X, y)
    K, J = gaussian(X, X, X), np.eye(len(X))[:, model.basis_indices_]
    features = K @ J @ np.linalg.inv(sqrtm(J.T @ K @ J))
    outside = ALPHA[method] * (K - features @ features.T)
    assert J.shape[1] == 5
    W = optimum(method, model, K, features, outside)
    assert_close(model.learned_kernel(X), features @ W @ features.T + outside)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_singular_kernel_from_duplicates_with_clashing_labels(method):
    X, y, _ = sample(3)
    X[3], X[4] = X[0], X[0]
    model = estimator(method, width=1.0).fit(X, y)
    K = gaussian(X, X, X)
    values, vectors = eigh(K, subset_by_value=(1e-9, np.inf))
    features = vectors * np.sqrt(values)
    assert len(model.basis_indices_) == len(X) - 2
    assert_close(model.learned_kernel(X), features @ optimum(method, model, K, features) @ features.T)


@pytest.mark.slow
def test_ssikdr_equals_fixed_step_uzawa_on_the_eigenvectors_of_ck():
    X, y, new = sample(3)
    model = estimator("ssikdr", width=1.0).fit(X, y)
    K = gaussian(X, X, X)
    E, sign, bound, cap = constraints(model, K)
    step, z = 1 / np.linalg.norm((E @ K @ E.T) ** 2, 2), np.zeros(len(E))
    for _ in range(2000):
        values, V = np.linalg.eig(-(E.T * sign * z) @ E @ K)
        V, values = V[:, values.real > TAU].real, values[values.real > TAU].real
        S = V * (values - TAU) / np.diag(V.T @ K @ V) @ V.T
        z = np.clip(z + step * sign * (np.diag(E @ K @ S @ K @ E.T) - bound), 0, cap)
    k = gaussian(new, X, X)
    assert_close(model.transform(new) @ model.transform(new).T, k @ S @ k.T)


def test_tied_eigenvalues():
    X, y = np.tile(np.eye(4), (2, 1)), np.tile(np.arange(4), 2)
    model = estimator("ssikdr", kernel="linear", n_partners=200).fit(X, y)
    np.testing.assert_allclose(model.eigenvalues_, [model.eigenvalues_[0]] * 3)
    assert_close(model.learned_kernel(X), X @ optimum("ssikdr", model, X @ X.T, X) @ X.T)
