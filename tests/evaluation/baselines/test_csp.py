"""The fast parts of `csp`, against pyRiemann's and scikit-learn's."""

import numpy as np
import pytest
from pyriemann.geometry.ajd import ajd_pham
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from bci_mtml.evaluation.baselines.published import TunedCSP, diagonalise, nested_lda

pytestmark = pytest.mark.filterwarnings("error")


def mixed_sources(powers, n_times, seed=0):
    rng = np.random.default_rng(seed)
    size = powers.shape[1]
    signals = rng.normal(size=(size, size)) @ (np.sqrt(powers)[..., None] * rng.normal(size=(*powers.shape, n_times)))
    return signals @ signals.mT / n_times


@pytest.mark.parametrize("unit", [1.0, 1e-12])
def test_the_diagonaliser_finds_the_filters_of_pyriemanns(unit):
    matrices = unit * mixed_sources(np.random.default_rng(1).uniform(0.2, 5, size=(4, 6)), 300)
    ours, theirs = diagonalise(matrices, eps=1e-12)[0], ajd_pham(matrices, eps=1e-13, n_iter_max=200)[0]
    mixing = np.abs(ours @ np.linalg.inv(theirs))  # a scaled permutation
    assert (np.sort(mixing, axis=1)[:, -2] < 1e-4 * mixing.max(axis=1)).all()


def test_equal_matrices_are_diagonalised():
    basis, moved = diagonalise(np.repeat(mixed_sources(np.ones((1, 5)), 50), 3, axis=0))
    assert np.isfinite(basis).all()
    np.testing.assert_allclose(moved, [np.eye(5)] * 3, atol=1e-8)


@pytest.mark.parametrize("sizes", [(3, 4), (5, 9, 14), (40, 40, 40, 40)])
def test_nested_lda_predicts_as_scikit_learns_does(sizes):
    rng, counts = np.random.default_rng(0), (8, 1, 4, 16)
    labels = np.repeat(list("abcd")[: len(sizes)], sizes)
    known, asked = (rng.normal(size=(n, 10)) @ np.triu(np.ones((10, 10))) for n in (len(labels), 500))
    for count, found in zip(counts, nested_lda(known, labels, asked, counts), strict=True):
        lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(known[:, :count], labels)
        np.testing.assert_array_equal(found, lda.predict(asked[:, :count]))


def test_the_search_keeps_as_many_filters_as_the_classes_need():
    y = np.arange(240) % 12
    X = mixed_sources(1 + np.eye(20)[y], 200)
    model = TunedCSP().fit(X[:120], y[:120])
    assert model.pipeline_[0].nfilter >= 12
    assert np.mean(model.predict_proba(X[120:]).argmax(axis=1) == y[120:]) > 0.9
