"""Each part of the decoder, on simulated data where it matters."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.linear_model import Ridge

from bci_mtml import MultitaskDecoder
from bci_mtml.datasets import load_trials
from bci_mtml.decoder import subject_data
from bci_mtml.decoder.head import fit_head, noise_covariance, targets_of
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.recorded import Recorded
from bci_mtml.decoder.shared_fit import source_head
from bci_mtml.decoder.subject_data import SubjectData
from tests.cohorts import CLASSES, covariances, early, simulate

HYPER = Hyperparameters()


def newcomer_score(X, y, who, count, **parameters):
    """Of the last subject, calibrated on their first trials."""
    new, first = who == who.max(), early(who, count)
    cohort = MultitaskDecoder(**parameters).fit(X[~new], y[~new], subjects=who[~new])
    return cohort.calibrate(X[new & first], y[new & first]).score(X[new & ~first], y[new & ~first])


def test_a_source_head_is_ridge_regression():
    X, y, _ = simulate(subjects=1, trials=30)
    hyper, labels = replace(HYPER, run_offset=0, diagonal_weight=1), np.searchsorted(CLASSES, y)
    data = SubjectData.of(Recorded(covariances=covariances(X)[:, None], labels=labels, runs=np.zeros(30)), 3, hyper)
    ridge = Ridge(hyper.source_ridge + 30 * hyper.source_ridge_a_trial, fit_intercept=False)
    expected = ridge.fit(data.vectors, targets_of(labels, 3).T).coef_
    np.testing.assert_allclose(
        source_head(data, np.ones((3, 1)), (np.tile(np.eye(8), (3, 1, 1, 1)),)), expected, atol=1e-9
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


@pytest.mark.slow
def test_the_shared_head_carries_a_person_with_few_labels():
    data = simulate(subjects=6, trials=150, effect=0.25)
    assert newcomer_score(*data, 2) > newcomer_score(*data, 2, share_head=False) + 0.1


@pytest.mark.slow
def test_the_shared_metric_finds_the_channels_that_matter():
    data = simulate(subjects=6, trials=150, channels=24, effect=0.3)
    alone = {"share_head": False, "rank": 0}
    assert newcomer_score(*data, 18, **alone) > newcomer_score(*data, 18, share_metric=False, **alone) + 0.05


@pytest.mark.slow
def test_the_personal_metric_serves_a_person_unlike_the_cohort():
    X, y, who = simulate(subjects=5, trials=240, channels=16, effect=0.3)
    X[who == 4] = X[who == 4, ::-1]
    assert newcomer_score(X, y, who, 90) > newcomer_score(X, y, who, 90, rank=0) + 0.03


def test_sources_that_mislead_lose_their_weight():
    X, y, who = simulate(subjects=6, trials=150)
    y[who % 5 == 0] = np.roll(y[who % 5 == 0], 1)  # only the first source is like the last person
    cohort = MultitaskDecoder().fit(X[who < 5], y[who < 5], subjects=who[who < 5])
    model = cohort.calibrate(X[who == 5], y[who == 5])._model
    weights = np.linalg.lstsq(model.shared.heads[0].T, model.subjects["new"].linear[0])[0]
    assert weights[1:].max() < 0.7 * weights[0]


def test_confidence_follows_how_well_a_person_is_decoded():
    for effect in (0.04, 0.5):
        X, y, _ = simulate(subjects=1, trials=700, effect=effect)
        model = MultitaskDecoder().fit(X[:300], y[:300])
        assert model.predict_proba(X[300:]).max(axis=1).mean() == pytest.approx(model.score(X[300:], y[300:]), abs=0.06)


def test_a_long_recording_fitted_in_blocks_decodes_as_one_fitted_whole(monkeypatch):
    X, y, _ = simulate(subjects=1, trials=600, effect=0.2)
    whole = MultitaskDecoder().fit(X[:300], y[:300]).predict_proba(X[300:])
    monkeypatch.setattr(subject_data, "BATCH_TRIALS", 100)
    blocks = MultitaskDecoder().fit(X[:300], y[:300]).predict_proba(X[300:])
    assert 0.98 < np.corrcoef(whole.ravel(), blocks.ravel())[0, 1] < 1 - 1e-6


def test_a_small_cohort_does_not_drown_a_persons_own_head_on_many_channels(physionet):
    trials = load_trials("PhysionetMI", subjects=range(1, 9), classes=["left_hand", "right_hand"])
    train, test = trials.select(trials.run == "4"), trials.select(trials.run != "4")
    shared, alone = (MultitaskDecoder(share_head=share).fit(train).score(test, test.y) for share in (True, False))
    assert shared > alone - 0.03
