import numpy as np
import pytest

from bci_mtml.utils.pairs import ListedPairs, distinct_pairs


@pytest.mark.parametrize("width", [3, 60])
@pytest.mark.parametrize("n", [6, 250, 600], ids=["dense", "mixed", "sparse"])
def test_pair_sums_against_a_loop(n, width):
    rng = np.random.default_rng(0)
    points, pairs, weights = rng.normal(size=(n, width)), rng.integers(n, size=(2500, 2)), rng.normal(size=2500)
    listed, metric = ListedPairs(pairs, n), np.cov(rng.normal(size=(width, 9)))
    scatter, mixed, distances = np.zeros((width, width)), np.zeros_like(points), []
    for (i, j), weight in zip(pairs, weights, strict=True):
        difference = points[i] - points[j]
        scatter += weight * np.outer(difference, difference)
        mixed[i] += weight * difference
        mixed[j] -= weight * difference
        distances.append((difference @ difference, difference @ metric @ difference))
    np.testing.assert_allclose(listed.scatter(weights, points), scatter)
    np.testing.assert_allclose(listed.mix(weights, points), mixed, atol=1e-10)
    found = [listed.distances(points), listed.distances(points, points @ metric)]
    np.testing.assert_allclose(np.transpose(found), distances, atol=1e-10)


def test_distinct_pairs_ignore_the_order_within_a_pair():
    pairs, places = distinct_pairs(np.array([[5, 1], [0, 2], [1, 5]]))
    assert (pairs.tolist(), places.tolist()) == ([[0, 2], [1, 5]], [1, 0, 1])
