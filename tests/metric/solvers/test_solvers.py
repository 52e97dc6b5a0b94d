import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, rosen, rosen_der
from scipy.special import logsumexp, softmax

from bci_mtml.metric import AnchorMetric, MultitaskMetric
from bci_mtml.metric.objective.geometry import GEOMETRIES
from bci_mtml.metric.objective.problem import Problem, Task
from bci_mtml.metric.objective.triplets import AllTriplets, ListedTriplets, neighbour_triplets
from bci_mtml.metric.solvers.boosting import retraction_shift
from bci_mtml.metric.solvers.lbfgs import descend
from tests.metric.problems import data_for, every_triplet, margin_matrices, vector_tasks

seeds = st.integers(0, 10_000)
BOUNDED = {"shared_penalty": 0.2, "task_penalty": 0.3, "budget": 200}


def cvxpy_optimum(margins, model):
    size = margins[0].shape[-1]
    shared, *per_task = (cp.Variable((size, size), PSD=True) for _ in range(len(margins) + 1))
    exponents = [-A.reshape(len(A), -1) @ cp.vec(shared + H, "C") for A, H in zip(margins, per_task, strict=True)]
    joint = model.normalisation == "joint"
    loss = cp.log_sum_exp(cp.hstack(exponents)) if joint else sum(map(cp.log_sum_exp, exponents))
    penalty = model.shared_penalty_ * cp.trace(shared) + model.task_penalties_ @ cp.hstack(
        list(map(cp.trace, per_task))
    )
    traces = cp.hstack(list(map(cp.trace, per_task)))
    shared_cost = model.shared_penalty_ / model.shared_penalty * cp.trace(shared)
    own_costs = cp.multiply(model.task_penalties_ / model.task_penalty, traces)
    spent = shared_cost + cp.sum(own_costs) if joint else shared_cost / len(per_task) + own_costs
    penalty += 10 / model.budget * cp.sum(cp.square(cp.pos(spent - model.budget)))
    value = cp.Problem(cp.Minimize(loss + penalty)).solve(solver=cp.CLARABEL)
    return value, np.stack([shared.value + H.value for H in per_task])


@pytest.mark.slow
@pytest.mark.parametrize("normalisation", ["task", "joint"])
@pytest.mark.parametrize("geometry", ["vector", "one-sided"])
def test_boosting_reaches_cvxpys_optimum_and_meets_the_dual_constraints(geometry, normalisation):
    X, y, tasks = data_for(geometry, gap=0.6)
    model = MultitaskMetric(geometry, solver="boosting", normalisation=normalisation, tol=1e-4, **BOUNDED)
    metrics = model.fit(X, y, tasks).shared_matrix_ + model.task_matrices_
    margins = [margin_matrices(X[tasks == task], y[tasks == task]) for task in model.tasks_]
    value, expected = cvxpy_optimum(margins, model)
    assert model.stop_reason_ == "converged"
    assert model.history_[0][-1, 0] == pytest.approx(value, abs=1e-5)
    assert np.abs(metrics - expected).max() < 2e-3 * np.abs(expected).max()
    assert np.all(model.history_[0][:, 0] - model.history_[0][:, 1] <= value + 1e-6)

    exponents = [-np.tensordot(A, M) for A, M in zip(margins, metrics, strict=True)]
    shares = softmax(list(map(logsumexp, exponents))) if normalisation == "joint" else np.ones(len(margins))
    gains = [s * np.tensordot(softmax(e), A, 1) for s, e, A in zip(shares, exponents, margins, strict=True)]
    assert np.linalg.eigvalsh(sum(gains))[-1] <= model.shared_penalty_ * 1.001
    assert np.all(np.linalg.eigvalsh(gains)[:, -1] <= model.task_penalties_ * 1.001)


@pytest.mark.slow
@pytest.mark.parametrize("normalisation", ["task", "joint"])
def test_the_duality_gap_is_valid_and_closes_against_the_budgets_walls(normalisation):
    X, y, tasks = vector_tasks(gap=2.5)
    model = MultitaskMetric(solver="boosting", normalisation=normalisation, tol=1e-3, budget=4).fit(X, y, tasks)
    value, _ = cvxpy_optimum([margin_matrices(X[tasks == task], y[tasks == task]) for task in range(3)], model)
    objectives, gaps = model.history_[0].T
    assert model.stop_reason_ == "budget"
    assert objectives[-1] == pytest.approx(value, abs=3e-3)
    assert np.all(objectives - gaps <= value + 1e-5)


@pytest.mark.parametrize("solver", ["stagewise", "retraction", "boosting", "factors"])
def test_a_separable_task_leaves_the_others_their_budgets(solver):
    X, y, tasks = vector_tasks(sizes=(12, 10), gap=1.5)
    X[tasks == 0, 0] += 30 * y[tasks == 0]
    options = {"solver": solver, "shared_penalty": 3, "budget": 10, "tol": 1e-3}
    together, alone = (
        MultitaskMetric(sharing=kind, **options).fit(X, y, tasks) for kind in ("multitask", "single-task")
    )
    assert together.history_[0][-1, 0] == pytest.approx(sum(history[-1, 0] for history in alone.history_), abs=0.02)
    assert np.trace(together.task_matrices_[1]) == pytest.approx(np.trace(alone.task_matrices_[1]), rel=0.1)


def test_stagewise_boosting_shares_what_alike_tasks_have_in_common():
    rng, y = np.random.default_rng(0), np.arange(120) % 6
    X = 2 * rng.normal(size=(6, 12))[y] + rng.normal(size=(120, 12))
    model = MultitaskMetric(solver="stagewise").fit(X, y, np.arange(120) // 24)
    assert np.trace(model.shared_matrix_) > np.trace(model.task_matrices_.mean(axis=0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_the_retraction_solver_needs_few_rounds_on_badly_scaled_overlapping_classes(seed):
    X, y, tasks = vector_tasks(seed, sizes=(60, 60, 60), dimension=12, gap=0.4)
    MultitaskMetric(solver="retraction", rank=4, max_iter=40).fit(X * np.geomspace(1, 10, 12), y, tasks)


@pytest.mark.filterwarnings("error")
def test_the_retraction_solver_stops_though_an_unwanted_shared_part_never_quite_vanishes():
    X, y, tasks = vector_tasks(sizes=(40, 40, 40), dimension=6, gap=0.5)
    model = MultitaskMetric(solver="retraction", shared_penalty=0.3, max_iter=40).fit(X, y, tasks)
    assert 0 < np.trace(model.shared_matrix_) < 1e-2 * np.trace(model.task_matrices_.mean(axis=0))


@pytest.mark.parametrize(("solver", "tol", "slack"), [("factors", 1e-5, 1e-5), ("retraction", 5e-3, 5e-3)])
def test_fixed_rank_solvers_reach_the_same_optimum_at_full_rank(solver, tol, slack):
    X, y, tasks = vector_tasks(gap=0.6)
    best = MultitaskMetric(solver="boosting", tol=1e-4, **BOUNDED).fit(X, y, tasks)
    model = MultitaskMetric(solver=solver, tol=tol, **BOUNDED).fit(X, y, tasks)
    assert model.history_[0][-1, 0] == pytest.approx(best.history_[0][-1, 0], abs=slack)


@pytest.mark.parametrize("solver", ["stagewise", "retraction", "boosting", "factors"])
def test_the_record_falls_and_ends_on_the_true_objective(solver):
    X, y, tasks = vector_tasks(dimension=5, gap=0.5)
    rank = 2 if solver in ("retraction", "factors") else None
    model = MultitaskMetric(solver=solver, rank=rank, **BOUNDED).fit(X, y, tasks)
    value = model.shared_penalty_ * np.trace(model.shared_matrix_)
    for task, task_matrix, penalty in zip(model.tasks_, model.task_matrices_, model.task_penalties_, strict=True):
        margins = np.tensordot(margin_matrices(X[tasks == task], y[tasks == task]), model.shared_matrix_ + task_matrix)
        value += logsumexp(-margins) + penalty * np.trace(task_matrix)
        assert np.linalg.matrix_rank(task_matrix) <= (rank or 5)
    assert np.all(np.diff(model.history_[0][:, 0]) <= 1e-8)
    assert model.history_[0][-1, 0] == pytest.approx(value)


def retract(factor, direction, step):
    inside = np.linalg.lstsq(factor, direction)[0]
    return factor + np.outer(retraction_shift(direction, factor @ inside, inside @ inside, step), inside)


def tangent_parts(factor, direction):
    inside = factor @ np.linalg.pinv(factor)
    outside, step = np.eye(len(factor)) - inside, np.outer(direction, direction)
    return inside @ step @ inside, outside @ step @ inside + inside @ step @ outside


@given(seeds, st.sampled_from([1.0, -0.3]))
def test_retraction_equals_equation_21(seed, step):
    rng = np.random.default_rng(seed)
    factor, direction = rng.normal(size=(7, 3)), 0.5 * rng.normal(size=7)
    metric = factor @ factor.T
    inverse = np.linalg.pinv(metric, rcond=1e-10)
    s, p = (step * part for part in tangent_parts(factor, direction))
    W = metric + s / 2 + p - s @ inverse @ s / 8 - p @ inverse @ s / 2
    moved = retract(factor, direction, step)
    np.testing.assert_allclose(moved @ moved.T, W @ inverse @ W.T, atol=1e-10)


@given(seeds)
def test_retraction_agrees_to_third_order_with_the_best_low_rank_approximation(seed):
    rng = np.random.default_rng(seed)
    factor, direction = rng.normal(size=(7, 3)), rng.normal(size=7)

    def error(step):
        values, vectors = np.linalg.eigh(factor @ factor.T + step * sum(tangent_parts(factor, direction)))
        moved = retract(factor, direction, step)
        return np.linalg.norm(moved @ moved.T - (vectors[:, -3:] * values[-3:]) @ vectors[:, -3:].T)

    assert np.log2(error(4e-3) / error(2e-3)) == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_gradients_match_finite_differences(geometry, rank, listed, joint):
    X, y, tasks = data_for(geometry, sizes=(8, 9))
    samples, built = GEOMETRIES[geometry].embed(X), []
    for in_task in (tasks == 0, tasks == 1):
        triplets = ListedTriplets(every_triplet(y[in_task])[::3], in_task.sum()) if listed else AllTriplets(y[in_task])
        built.append(Task(samples[in_task], triplets))
    factors, (fixed,) = np.split(0.4 * np.random.default_rng(0).normal(size=(4, samples.shape[-1], rank)), [3])
    problem = Problem(GEOMETRIES[geometry], built, [[0, 1], [0], [1]], [0.1, 0.2, 0.3], joint, 0.3, fixed)
    numeric = approx_fprime(factors.ravel(), lambda flat: problem.value_and_gradient(flat.reshape(factors.shape))[0])
    np.testing.assert_allclose(np.ravel(problem.value_and_gradient(factors)[1]), numeric, rtol=1e-4, atol=1e-4)


@given(seeds, st.sampled_from([0.1, 1, 100]))
def test_all_triplets_equal_a_loop_over_them(seed, scale):
    rng = np.random.default_rng(seed)
    points, y = scale * rng.normal(size=(9, 2)), np.array([0, 0, 0, 0, 1, 1, 2, 2, 3])
    rows = every_triplet(y)
    squared = lambda i, j: np.sum((points[i] - points[j]) ** 2)  # noqa: E731
    expected = logsumexp([squared(i, j) - squared(i, k) for i, j, k in rows])
    for triplets in (AllTriplets(y), ListedTriplets(rows, len(y))):
        assert triplets.loss(triplets.distances(points))[0] == pytest.approx(expected)


def test_neighbour_triplets_pair_the_nearest_of_each_kind():
    points, y = np.array([[0.0], [1], [5], [2.2], [9], [20]]), np.array([0, 0, 0, 1, 1, 2])
    assert neighbour_triplets(points, y, 1).tolist() == [
        [0, 1, 3],
        [1, 0, 3],
        [2, 1, 3],
        [3, 4, 1],
        [4, 3, 2],
    ]


def test_the_default_solver_goes_on_after_a_start_far_worse_than_zero():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = rng.standard_t(2, size=(200, 8)) + y[:, None] * np.eye(8)[0]  # heavy tails make the start steep
    found, best = MultitaskMetric().fit(X, y), MultitaskMetric(solver="boosting", tol=1e-6).fit(X, y)
    at_zero = np.log(200 * 99 * 100)
    assert at_zero - found.history_[0][-1, 0] > 0.9 * (at_zero - best.history_[0][-1, 0]) > 0


@pytest.mark.filterwarnings("error")
def test_a_block_with_nothing_to_gain_does_not_stall_the_others():
    model = AnchorMetric().fit(*vector_tasks())  # the floor alone is best for the first task
    assert model.stop_reason_ == "converged" and model.n_iter_ < 100


def test_lbfgs_starts_in_single_precision_and_ends_in_double_at_the_optimum():
    def objective(point):
        return 1 + rosen(point), rosen_der(point)  # beside the 1, single precision loses the last gains

    points, values, _ = zip(*descend(objective, np.full(6, -0.5), 0.01, np.eye(6, dtype=np.float32)), strict=True)
    assert (points[0].dtype, points[-1].dtype) == (np.float32, float)
    assert len(values) < 120
    np.testing.assert_allclose(points[-1], 1, atol=1e-6)
