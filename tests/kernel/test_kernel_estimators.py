"""The estimators as users call them. All data is simulated, unless a test asks for `real_data`."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import logm
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from bci_mtml.kernel import KernelLearner, TraceSSIKDR, problem
from bci_mtml.kernel.learners import draw_pairs
from bci_mtml.utils.errors import InputError

ESTIMATORS = [KernelLearner("logdet"), KernelLearner("frobenius"), KernelLearner("trace"), TraceSSIKDR()]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
RNG = np.random.default_rng(0)
Y = np.arange(30) % 3
X = RNG.normal(size=(30, 5)) + 3 * np.eye(3, 5)[Y]
FEW = np.where(np.arange(30) < 15, Y, -1)
NEW = RNG.normal(size=(6, 5))
SIGNALS = RNG.normal(size=(30, 3, 20)) * (1 + np.eye(3)[Y, :, None])
SPD = SIGNALS @ SIGNALS.swapaxes(1, 2)


def configured(estimator, **settings):
    return clone(estimator).set_params(**settings)


def assert_close(actual, expected):
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [*ESTIMATORS, KernelLearner("trace", kernel="precomputed")], ids=repr)
def test_scikit_learn_contract(estimator):
    indefinite = dict.fromkeys(["check_positive_only_tag_during_fit", "check_estimators_dtypes"], "no kernel")
    expected = indefinite if estimator.kernel == "precomputed" else None
    check_estimator(configured(estimator, max_iter=4), expected_failed_checks=expected)


@pytest.mark.slow
@each_estimator
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_units_and_origin_do_not_matter(estimator, kernel):
    model = configured(estimator, kernel=kernel, tol=1e-3, max_iter=9000)
    expected = model.fit(X, FEW).squared_distances(NEW) / model.scale_
    model.fit((X + 100) * 1e-6, FEW)
    assert_close(model.squared_distances((NEW + 100) * 1e-6) / model.scale_, expected)


@each_estimator
def test_seed_fixes_the_result(estimator):
    first, again, other = (
        configured(estimator, n_basis=10, random_state=seed).fit(X, FEW).learned_kernel(NEW) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:logm result")
@each_estimator
def test_log_euclidean_and_precomputed_agree_with_linear_on_logarithms(estimator):
    logs = np.array([logm(matrix).ravel() for matrix in SPD])
    linear, spd, precomputed = (
        configured(estimator, kernel=kernel, tol=1e-3, max_iter=9000).fit(data, FEW[:24])
        for kernel, data in [
            ("linear", logs[:24]),
            ("log-euclidean", SPD[:24]),
            ("precomputed", logs[:24] @ logs[:24].T),
        ]
    )
    new, expected = logs[24:], linear.squared_distances(logs[24:])
    assert_close(spd.squared_distances(SPD[24:]), expected)
    assert_close(precomputed.squared_distances(new @ logs[:24].T, base=cdist(new, new) ** 2), expected)


@each_estimator
def test_transform_ranks_training_neighbours_as_the_learned_distance_does(estimator):
    model = clone(estimator).fit(X, Y)
    rest = model.squared_distances(NEW, X) - cdist(model.transform(NEW), model.transform(X)) ** 2
    assert np.ptp(rest, axis=1).max() < 1e-8


@each_estimator
def test_given_pairs_act_like_the_labels_they_came_from(estimator):
    labelled = clone(estimator).fit(X, FEW)
    paired = clone(estimator).fit(X, similar=labelled.similar_[:, ::-1], dissimilar=labelled.dissimilar_.tolist())
    assert_close(paired.learned_kernel(NEW), labelled.learned_kernel(NEW))


@pytest.mark.slow
@each_estimator
@pytest.mark.parametrize(("kernel", "data"), [("precomputed", X @ X.T), ("log-euclidean", SPD)], ids=["K", "SPD"])
def test_in_a_cross_validated_pipeline(estimator, kernel, data):
    pipeline = make_pipeline(configured(estimator, kernel=kernel), KNeighborsClassifier(3))
    assert cross_val_score(pipeline, data, Y, cv=2, error_score="raise").mean() > 0.85


@each_estimator
def test_warns_only_when_it_stops_early(estimator, recwarn):
    assert clone(estimator).fit(X, FEW).duality_gap_ <= estimator.tol
    assert not recwarn.list
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        configured(estimator, max_iter=2, tol=1e-9).fit(X, FEW)


def test_zero_kernel_warns_and_keeps_the_shape():
    with pytest.warns(UserWarning, match="is zero"):
        model = TraceSSIKDR(4, trace_penalty=1e9).fit(X, Y)
    np.testing.assert_array_equal(model.transform(NEW), np.zeros((6, 4)))


def test_text_labels_and_leading_components():
    whole = TraceSSIKDR(None).fit(X, FEW).transform(NEW)
    for labels in (FEW.astype(str), np.array([str(c) if c >= 0 else -1 for c in FEW], dtype=object)):
        np.testing.assert_allclose(TraceSSIKDR(1).fit(X, labels).transform(NEW), whole[:, :1])


def test_neighbours_never_outweigh_the_labels():
    """With no structure among the unlabelled samples, their pull must not collapse the embedding."""
    noise = np.random.default_rng(1).normal(size=(300, 20))
    assert len(TraceSSIKDR(kernel="linear").fit(noise, np.r_[Y, [-1] * 270]).eigenvalues_) >= 2


@pytest.mark.slow
@each_estimator
def test_reduced_basis_forms_no_n_by_n_matrix(estimator):
    n = 4000
    rng, y = np.random.default_rng(0), np.arange(n) % 3
    data = rng.normal(size=(n, 4)) + 3 * np.eye(3, 4)[y]
    y[::2] = -1
    tracemalloc.start()
    configured(estimator, n_basis=8, n_partners=2, tol=0.5).fit(data, y).transform(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * n / 2  # half a byte an entry


@given(st.lists(st.integers(-1, 3), max_size=20), st.integers(0, 99))
def test_drawn_pairs_follow_the_labels(more, seed):
    codes = np.array([0, 1, 2, 3, *more])
    similar, dissimilar = draw_pairs(codes, 3, np.random.RandomState(seed))
    assert (codes[similar[:, 0]] == codes[similar[:, 1]]).all()
    assert (codes[dissimilar[:, 0]] != codes[dissimilar[:, 1]]).all()
    assert set(dissimilar.ravel()) == set(np.flatnonzero(codes >= 0))
    assert set(similar.ravel()) == {i for i, c in enumerate(codes) if c >= 0 and (codes == c).sum() > 1}


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [3, 25])
def test_ssikdr_finds_its_optimum_within_few_directions(n_classes, monkeypatch):
    """25 classes need more directions than it starts with."""
    rng, y = np.random.default_rng(0), np.arange(400) % n_classes
    data = rng.normal(size=(400, 30)) + 6 * np.eye(n_classes, 30)[y]
    y[300:] = -1
    finish, finishing_steps = problem.solve, []

    def counted(*arguments):
        finishing_steps.append((found := finish(*arguments)).n_iter)
        return found

    monkeypatch.setattr(problem, "solve", counted)
    model = TraceSSIKDR(None).fit(data, y)
    monkeypatch.setattr(problem, "_FIRST_DIRECTIONS", 400)
    whole = TraceSSIKDR(None, tol=1e-4).fit(data, y)
    assert finishing_steps[0] == 0 < finishing_steps[1]
    assert len(model.eigenvalues_) == len(whole.eigenvalues_) == n_classes - 1
    expected = whole.learned_kernel(data)
    assert np.linalg.norm(model.learned_kernel(data) - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("model", "data", "targets", "message"),
    [
        (KernelLearner("nuclear"), X, {"y": Y}, "frobenius, logdet, trace"),
        (KernelLearner(kernel="poly"), X, {"y": Y}, "linear, log-euclidean, precomputed, rbf"),
        (KernelLearner(n_basis=0), X, {"y": Y}, "'n_basis' .* from 1 up, or None, not 0"),
        (KernelLearner(bounds=(2, 1)), X, {"y": Y}, "near < far"),
        (TraceSSIKDR(2.5), X, {"y": Y}, "whole number"),
        (TraceSSIKDR(neighbour_penalty=-1), X, {"y": Y}, "from 0 up"),
        (TraceSSIKDR(), X, {"y": np.full(30, -1)}, "at least two classes"),
        (TraceSSIKDR(), X, {"similar": [(0, 3)]}, "dissimilar"),
        (KernelLearner(), X, {"similar": [(0, 30)]}, r"\[0, 30\]"),
        (KernelLearner(), X, {"similar": [0, 3]}, "pairs of row numbers"),
        (KernelLearner(), X, {"similar": [(0, 3)], "dissimilar": [(3, 0)]}, "both similar and dissimilar"),
        (KernelLearner(), X, {}, "labels or pairs"),
        (KernelLearner(), 0 * X + 0.1, {"y": Y}, "do not differ"),
        (KernelLearner(), SPD, {"y": Y}, "log-euclidean"),
        (KernelLearner(kernel="precomputed"), X, {"y": Y}, "square"),
        (KernelLearner(kernel="precomputed"), cdist(X, X), {"y": Y}, "not distances"),
        (KernelLearner(kernel="log-euclidean"), SIGNALS, {"y": Y}, "samples, d, d"),
        (
            KernelLearner(kernel="log-euclidean"),
            SPD * (np.arange(30) != 7)[:, None, None],
            {"y": Y},
            "Matrix 7",
        ),
    ],
)
def test_bad_input_names_the_remedy(model, data, targets, message):
    with pytest.raises(InputError, match=message):
        model.fit(data, **targets)


@pytest.mark.slow
@each_estimator
def test_singular_precomputed_kernel_with_few_digits(estimator):
    model = configured(estimator, kernel="precomputed", tol=1e-4)
    exact, rounded = (model.fit((X @ X.T).round(digits), Y).transform((NEW @ X.T).round(digits)) for digits in (14, 4))
    assert_close(cdist(rounded, rounded), cdist(exact, exact))


def test_precomputed_logdet_asks_for_the_base_kernel():
    with pytest.raises(InputError, match="Pass base"):
        KernelLearner(kernel="precomputed").fit(X @ X.T, Y).learned_kernel(NEW @ X.T)


def test_too_large_a_basis_is_refused(monkeypatch):
    monkeypatch.setenv("BCI_MTML_MAX_MEMORY_GB", "1e-6")
    with pytest.raises(InputError, match="Lower n_basis"):
        KernelLearner().fit(X, Y)


def test_usps_embedding_of_unseen_digits_beats_kernel_pca(real_data):
    usps = np.load(real_data / "usps.npz")
    order = np.random.default_rng(7).permutation(len(usps["y"]))
    images, digits = usps["X"][order].astype(float), usps["y"][order]
    labelled = np.concatenate([np.flatnonzero(digits == digit)[:10] for digit in range(10)])
    y = np.full(400, -1)
    y[labelled] = digits[labelled]
    ours = TraceSSIKDR(n_components=10)
    peer = KernelPCA(10, kernel="rbf", gamma=1 / (ours.width * 2 * images[:400].var(axis=0).sum()), random_state=0)
    accuracy = [
        KNeighborsClassifier(1)
        .fit(model.fit(images[:400], y).transform(images[labelled]), y[labelled])
        .score(model.transform(images[800:2800]), digits[800:2800])
        for model in (ours, peer)
    ]
    assert accuracy[0] >= accuracy[1] + 0.03
