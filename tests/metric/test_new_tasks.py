"""`calibrate`: a fitted learner takes on a task with H_0 held fixed."""

import numpy as np
import pytest

from bci_mtml.metric import AnchorMetric, FrobeniusMetric, MultitaskLMNN, MultitaskMetric, MultitaskMetricClassifier
from tests.metric.problems import data_for, vector_tasks

BOUNDED = {"shared_penalty": 0.2, "task_penalty": 0.3, "budget": 200}


@pytest.mark.parametrize(
    ("learner", "slack"),
    [
        (MultitaskMetric(solver="boosting", tol=1e-5, **BOUNDED), 0.01),
        (MultitaskMetric("one-sided", tol=1e-6, **BOUNDED), 0.01),
        (AnchorMetric(tol=1e-6, shared_penalty=0.2, task_penalty=0.1, floor=0.1), 0.01),
        (FrobeniusMetric(shared_penalty=1e-2, task_penalty=1e-2, tol=1e-7), 0.01),
        (MultitaskLMNN(tol=1e-4), 0.05),
    ],
    ids=str,
)
def test_relearning_a_task_under_the_optimal_shared_part_finds_its_own_part_again(learner, slack):
    X, y, tasks = data_for(learner.geometry, gap=0.6, sizes=(16, 15, 18))
    learner.fit(X, y, tasks)
    task = np.abs(learner.task_matrices_).max(axis=(1, 2)).argmax()
    expected, again = learner.task_matrices_[task], learner.calibrate(X[tasks == task], y[tasks == task], task)
    assert sorted(again.tasks_) == list(learner.tasks_) and again.tasks_[-1] == task
    assert np.abs(expected).max() > 1e-3
    assert np.abs(again.task_matrices_[-1] - expected).max() < slack * np.abs(expected).max()


@pytest.mark.parametrize("sharing", ["multitask", "single-task", "pooled"])
@pytest.mark.parametrize("solver", ["factors", "stagewise", "retraction"])
def test_new_tasks_leave_the_others_and_the_original_alone(sharing, solver):
    X, y, tasks = vector_tasks(sizes=(12, 10, 14, 12))
    old = tasks < 2
    first = MultitaskMetric(sharing=sharing, solver=solver).fit(X[old], y[old], tasks[old] + 0.0)
    second = first.calibrate(X[~old], y[~old], np.where(tasks[~old] == 2, "c", "d"))
    assert (list(first.tasks_), list(second.tasks_)) == ([0, 1], ["0", "1", "c", "d"])
    np.testing.assert_array_equal(second.shared_matrix_, first.shared_matrix_)
    np.testing.assert_array_equal(second.task_matrices_[:2], first.task_matrices_)
    np.testing.assert_array_equal(second.task_penalties_[:2], first.task_penalties_)
    np.testing.assert_allclose(second.pairwise_distances(X, task=1), first.pairwise_distances(X, task=1))
    assert second.task_matrices_[2:].any() == np.isfinite(second.task_penalties_[2:]).all() == (sharing != "pooled")


def test_the_classifier_learns_a_new_task_with_new_classes():
    X, y, tasks = vector_tasks(sizes=(40, 40, 120), gap=2)
    y, old, taught = np.where(tasks == 2, y - 2, y), tasks < 2, np.arange(200) >= 170
    first = MultitaskMetricClassifier().fit(X[old], y[old], tasks[old])
    second = first.calibrate(X[taught], y[taught], 2)
    assert list(second.classes_) == [-2, -1, 0, 1, 2] and len(second.borrows_) == 3
    assert second.score(X[~old & ~taught], y[~old & ~taught], tasks=2) > 0.85
    np.testing.assert_allclose(second.predict_proba(X[old], tasks[old])[:, 2:], first.predict_proba(X[old], tasks[old]))
    relabelled = second.calibrate(X[tasks == 0], 1 - y[tasks == 0], 0)
    assert relabelled.score(X[tasks == 0], 1 - y[tasks == 0], tasks=0) > 0.85
    assert list(relabelled.predict(X, 2)) == list(second.predict(X, 2))
