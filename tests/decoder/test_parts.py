"""The maths that no public name reaches, against independent oracles. Only here may a test know the design."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyriemann.geometry.base import invsqrtm, logm
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.mean import mean_riemann
from scipy import signal
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.linear_model import Ridge

from bci_mtml import MultitaskDecoder
from bci_mtml.decoder import fitting as subject_fit
from bci_mtml.decoder.covariances import band_covariances
from bci_mtml.decoder.fitting import SubjectData, _ridge_head
from bci_mtml.decoder.head import fit_head, noise_covariance, targets_of
from bci_mtml.decoder.learner import mean_beyond_boundary
from bci_mtml.decoder.model import Embedding, Hyperparameters
from bci_mtml.decoder.recentring import SHRINKAGE, Centre
from bci_mtml.utils.spd import joined, split, to_matrices
from tests.cohorts import CLASSES, covariances, simulate

HYPER = Hyperparameters()
EPOCHS = simulate()[0]


def test_a_source_head_is_ridge_regression():
    X, y, _ = simulate(subjects=1, trials=30)
    hyper, labels = replace(HYPER, run_offset=0, diagonal_weight=1), np.searchsorted(CLASSES, y)
    matrices = covariances(X)[:, None]
    data = SubjectData.of(matrices, labels, np.zeros(30), Centre.of(matrices), hyper)
    ridge = Ridge(hyper.source_ridge + 30 * hyper.source_ridge_a_trial, fit_intercept=False)
    expected = ridge.fit(data.vectors, targets_of(labels, 3).T).coef_
    np.testing.assert_allclose(
        _ridge_head(data, np.ones(3), (np.tile(np.eye(8), (3, 1, 1, 1)),), hyper), expected, atol=1e-9
    )


def test_a_head_is_the_posterior_mean_of_a_gaussian_process():
    rng, labels = np.random.default_rng(0), np.arange(18) % 3
    points, votes, runs = rng.normal(size=(18, 5)), rng.normal(size=(3, 18, 2)), np.arange(18) // 9
    gram = np.tile(points @ points.T, (3, 1, 1))
    head = fit_head(gram, votes, labels, runs, HYPER)
    # The sources' weights by generalised least squares under their prior, then scikit-learn on what they leave.
    precision = np.linalg.inv((gram[0] + noise_covariance(labels, runs, HYPER)) * HYPER.residual / HYPER.noise)
    prior = np.linalg.inv(HYPER.common_weight_spread**2 + HYPER.source_weight_spread**2 * np.eye(2))
    targets = targets_of(labels, 3)
    moments = sum(vote.T @ precision @ target for vote, target in zip(votes, targets, strict=True))
    weights = np.linalg.solve(prior + sum(vote.T @ precision @ vote for vote in votes), moments + prior @ np.ones(2))
    np.testing.assert_allclose(head.weights, weights)
    process = GaussianProcessRegressor(DotProduct(0), alpha=HYPER.noise, optimizer=None)
    process.fit(np.c_[points, HYPER.run_offset**0.5 * np.eye(2)[runs]], (targets - votes @ weights).T)
    expected = votes @ weights + process.predict(np.c_[points, np.zeros((18, 2))]).T
    np.testing.assert_allclose(head.scores(gram, votes), expected, atol=1e-9)


def test_sources_that_mislead_lose_their_weight():
    X, y, who = simulate(subjects=6, trials=150)
    y[who % 5 == 0] = np.roll(y[who % 5 == 0], 1)  # only the first source is like the last person
    cohort = MultitaskDecoder().fit(X[who < 5], y[who < 5], subjects=who[who < 5])
    model = cohort.calibrate(X[who == 5], y[who == 5])._model
    weights = np.linalg.lstsq(model.shared.heads[0].T, model.subjects["new"].linear[0])[0]
    assert weights[1:].max() < 0.7 * weights[0]


def test_a_long_recording_fitted_in_blocks_decodes_as_one_fitted_whole(monkeypatch):
    X, y, _ = simulate(subjects=1, trials=600, effect=0.2)
    whole = MultitaskDecoder().fit(X[:300], y[:300]).predict_proba(X[300:])
    monkeypatch.setattr(subject_fit, "BATCH_TRIALS", 100)
    blocks = MultitaskDecoder().fit(X[:300], y[:300]).predict_proba(X[300:])
    assert 0.98 < np.corrcoef(whole.ravel(), blocks.ravel())[0, 1] < 1 - 1e-6


def test_a_bands_covariance_is_that_of_the_filtered_signal():
    noise = np.random.default_rng(0).normal(size=(1, 3, 40_000)).cumsum(axis=1)
    sections = signal.butter(3, (10, 13), "bandpass", fs=1000, output="sos")
    expected = covariances(signal.sosfiltfilt(sections, noise))
    np.testing.assert_allclose(band_covariances(noise, 1000, ((10, 13),), 3)[:, 0], expected, rtol=0.04)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 4)), min_size=1, max_size=3), st.integers(0, 99))
def test_blocks_and_vectors_have_the_same_inner_products(layout, seed):
    length = sum(views * size * (size + 1) // 2 for views, size in layout)
    vectors = np.random.default_rng(seed).normal(size=(2, length))
    blocks = split(vectors, layout)
    np.testing.assert_allclose(joined(blocks), vectors)
    assert sum(np.vdot(*block) for block in blocks) == pytest.approx(np.vdot(*vectors))


def embed(vectors, root):
    return Embedding((root,), 1.5).embed(vectors)


def pull_back(points, root):
    return Embedding((root,), 1.5).pull_back(points)


def test_the_centre_and_logs_agree_with_pyriemann():
    matrices = covariances(EPOCHS[:40])
    centre = Centre.of(matrices[:, None])
    whitener = invsqrtm(centre.mean[0])
    expected = logm((1 - SHRINKAGE) * whitener @ matrices @ whitener + SHRINKAGE * np.eye(8))
    np.testing.assert_allclose(centre.logs(matrices[:, None], SHRINKAGE)[:, 0], expected, atol=1e-9)
    assert distance_riemann(centre.mean[0], mean_riemann(matrices)) < 0.03


def test_embedding_is_the_two_sided_metric_and_pull_back_its_adjoint():
    rng = np.random.default_rng(0)
    vectors, points, root = rng.normal(size=(5, 10)), rng.normal(size=(5, 10)), covariances(EPOCHS[:1, :4])
    moved = root @ to_matrices(vectors) @ root
    expected = (moved**2).sum(axis=(1, 2)) + (1.5**2 - 1) * np.einsum("nii,nii->n", moved, moved)
    np.testing.assert_allclose((embed(vectors, root) ** 2).sum(axis=1), expected)
    np.testing.assert_allclose(embed(vectors, root) @ points.T, vectors @ pull_back(points, root).T)


def test_a_huge_artefact_barely_moves_the_centre():
    matrices = covariances(EPOCHS[:30])[:, None]
    matrices[3] *= 1e5
    assert distance_riemann(Centre.of(matrices).mean[0], mean_riemann(matrices[:, 0])) < 0.1


@pytest.mark.parametrize("share", [0.1, 0.5, 0.75])
def test_the_midpoint_of_a_mixture_is_found(share):
    counts = round(400 * share), round(400 * (1 - share))
    second, first = (norm.ppf((np.arange(count) + 0.5) / count) for count in counts)
    margins = np.r_[first - 1.35, second + 1.35]
    found = mean_beyond_boundary(margins + 5, np.zeros(0), False, Hyperparameters())
    assert found == pytest.approx(margins.mean() / margins.std(), abs=0.05)
