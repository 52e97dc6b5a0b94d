"""The learners inside scikit-learn's and pyRiemann's tools."""

import pickle

import numpy as np
import pytest
import sklearn
from pyriemann.classification import MDM
from pyriemann.geometry.distance import pairwise_distance
from pyriemann.tangentspace import TangentSpace
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, StratifiedKFold, cross_val_predict, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from bci_mtml import InputError, subject_scorer
from bci_mtml.kernel import KernelLearner, TraceSSIKDR
from bci_mtml.metric import AnchorMetric, FrobeniusMetric, MultitaskLMNN, MultitaskMetric, MultitaskMetricClassifier
from tests.metric.problems import matrix_tasks, vector_tasks

pytestmark = pytest.mark.filterwarnings("error")
FOLDS = StratifiedKFold(2, shuffle=True, random_state=0)
rng = np.random.default_rng(0)
tasks, y = np.arange(180) // 60, np.arange(180) % 2
# Far from the origin. The classes differ in one feature for all tasks, and in another for each.
X = 100 + rng.normal(size=(180, 6)) + (y[:, None] - 0.5) * (3 * np.eye(6)[0] + 2 * np.eye(6)[1 + tasks])
each_model = pytest.mark.parametrize(
    "model",
    [make_pipeline(MultitaskMetric(), KNeighborsClassifier()), MultitaskMetricClassifier()],
    ids=["pipeline", "classifier"],
)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def scores(model, scoring=None, cv=FOLDS, **params):
    return cross_validate(model, X, y, cv=cv, scoring=scoring, params=params, error_score="raise")["test_score"]


@pytest.mark.slow
@each_model
def test_the_default_and_the_subject_scorer_pass_the_tasks_on(model, routing):
    fitted = [(clone(model).fit(X[a], y[a], tasks=tasks[a]), b) for a, b in FOLDS.split(X, y)]
    accuracy = [np.mean(fold_model.predict(X[b], tasks=tasks[b]) == y[b]) for fold_model, b in fitted]
    area = [roc_auc_score(y[b], fold_model.predict_proba(X[b], tasks=tasks[b])[:, 1]) for fold_model, b in fitted]
    assert min(accuracy) > 0.85
    assert scores(model, tasks=tasks) == pytest.approx(accuracy)
    assert scores(model, subject_scorer(), tasks=tasks) == pytest.approx(accuracy)
    search = GridSearchCV(model, {}, scoring=subject_scorer(roc_auc_score, "predict_proba"), cv=FOLDS)
    assert search.fit(X, y, tasks=tasks).best_score_ == pytest.approx(np.mean(area))
    assert scores(search, subject_scorer(), tasks=tasks) == pytest.approx(accuracy)


def test_the_subject_scorer_follows_aliases_and_names_a_mix_up(routing):
    model = MultitaskMetricClassifier()
    expected = scores(model, tasks=tasks)
    with pytest.raises(InputError, match="takes `tasks=`, and was given `subjects=`"):
        scores(model, subject_scorer(), subjects=tasks)
    model.set_fit_request(tasks="subjects").set_predict_request(tasks="subjects")
    assert scores(model, subject_scorer(), subjects=tasks) == pytest.approx(expected)
    assert scores(KNeighborsClassifier(), subject_scorer(), tasks=tasks) == pytest.approx(
        scores(KNeighborsClassifier())
    )


@pytest.mark.slow
@each_model
@pytest.mark.parametrize("route", ["roc_auc", "cross_val_predict", "search", "no routing"])
def test_a_route_that_drops_the_tasks_says_so_and_stays_usable(model, route, routing):
    with pytest.warns(UserWarning, match="without `tasks`.*subject_scorer"):
        if route == "roc_auc":
            found = scores(model, "roc_auc", tasks=tasks)
        elif route == "cross_val_predict":
            found = cross_val_predict(model, X, y, cv=FOLDS, params={"tasks": tasks}) == y
        elif route == "search":
            found = GridSearchCV(model, {}, cv=FOLDS).fit(X, y, tasks=tasks).predict(X) == y
        else:
            with sklearn.config_context(enable_metadata_routing=False):
                found = scores(model, **{"multitaskmetric__tasks" if hasattr(model, "steps") else "tasks": tasks})
    assert found.mean() > 0.8


@each_model
def test_leaving_a_task_out_scores_it_under_the_shared_metric(model, routing):
    assert scores(model, cv=LeaveOneGroupOut(), tasks=tasks, groups=tasks).min() > 0.8


def test_an_unseen_task_gets_the_shared_metric_and_only_differing_tasks_need_naming():
    model = MultitaskMetric().fit(X, y, tasks)
    points = model.transform(X[:5], tasks="new")
    np.testing.assert_allclose(cdist(points, points), cdist(X[:5], X[:5], "mahalanobis", VI=model.shared_matrix_))
    for quiet in (MultitaskMetric().fit(X, y), MultitaskMetric(sharing="pooled").fit(X, y, tasks)):
        np.testing.assert_allclose(quiet.transform(X), quiet.transform(X, tasks))


def test_points_can_come_as_a_table():
    model = make_pipeline(MultitaskMetric(rank=2)).set_output(transform="pandas")
    assert list(model.fit_transform(X, y).columns) == ["multitaskmetric0", "multitaskmetric1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        *(MultitaskMetric(geometry, rank=2) for geometry in ("one-sided", "two-sided", "tangent")),
        FrobeniusMetric("one-sided", shared_penalty=1e-2, task_penalty=1e-2),
        MultitaskLMNN("tangent"),
    ],
    ids=str,
)
def test_spd_output_keeps_the_learned_distances_and_feeds_pyriemann(learner, routing):
    matrices, labels, who = matrix_tasks(sizes=(30, 30), gap=1.5)
    matrices *= 1e-12  # volts squared
    model = clone(learner).set_params(output="spd").fit(matrices, labels, who)
    pairs, ratios = np.triu_indices(60, 1), []
    for task in (0, 1):
        found = pairwise_distance(model.transform(matrices, task), metric="logeuclid")
        ratios.append(found[pairs] / model.pairwise_distances(matrices, task=task)[pairs])
    np.testing.assert_allclose(ratios, ratios[0][0], rtol=1e-5)
    reach = np.abs(np.log(np.linalg.eigvalsh(model.transform(matrices, who)))).max()
    assert max(reach / 4, ratios[0][0]) == pytest.approx(1)
    for head in ([MDM()], [TangentSpace(), LogisticRegression()]):
        pipeline = make_pipeline(model, *head).fit(matrices, labels, tasks=who)
        assert np.mean(pipeline.predict(matrices, tasks=who) == labels) > 0.65
    with pytest.raises(InputError, match="training data's unit"):
        model.transform(1e60 * matrices, who)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (MultitaskMetric(), {"geometry": "two-sided", "output": "spd", "sharing": "pooled", "rank": 1}),
        (AnchorMetric(), {"sharing": "single-task", "floor": 0.0}),
        (FrobeniusMetric(shared_penalty=1e-2, task_penalty=1e-2), {"geometry": "tangent", "scale": 9.0}),
        (MultitaskLMNN(), {"geometry": "one-sided", "n_neighbors": 1}),
        (
            MultitaskMetricClassifier(MultitaskMetric()),
            {"head": "mean", "n_neighbors": 1, "borrow": False, "metric__geometry": "tangent"},
        ),
        (KernelLearner(), {"kernel": "log-euclidean", "regulariser": "trace", "width": 9.0}),
        (TraceSSIKDR(), {"kernel": "log-euclidean", "n_components": 1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_fitted_estimator_pickles_and_ignores_new_parameters(model, changes):
    data, labels, who = vector_tasks()

    def answers(fitted):
        if not hasattr(fitted, "calibrate"):
            return [fitted.transform(data), fitted.squared_distances(data)]
        method = "predict_proba" if hasattr(fitted, "predict") else "transform"
        return [
            getattr(learner, method)(data, who) for learner in (fitted, fitted.calibrate(-data[:12], labels[:12], 1))
        ]

    model.fit(data, labels, *([who] if hasattr(model, "calibrate") else []))
    copy = pickle.loads(pickle.dumps(model)).set_params(**changes)
    for found, expected in zip(answers(copy), answers(model), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)
