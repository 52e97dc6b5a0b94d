import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from bci_mtml.datasets.vectors import VectorTasks, load_vectors
from bci_mtml.evaluation.vector_study import VECTOR_METHODS, VectorStudy, prepared_split, training_mask
from bci_mtml.metric import MultitaskMetricClassifier
from bci_mtml.report.results import COLUMNS, DETAILS
from bci_mtml.utils.errors import InputError


@pytest.fixture(scope="module")
def data():
    """Two tasks on the same 60 rows, each decided by its own feature."""
    X = np.random.default_rng(0).normal(size=(60, 4))
    bits = np.column_stack([np.arange(60) % 2, np.arange(60) // 30])
    X[:, :2] += 4 * bits
    y, row = (bits + [0, 2]).T.ravel().astype(str), np.tile(np.arange(60), 2)
    return VectorTasks(X[row], y, np.repeat(["a", "b"], 60), row, 3, source="simulated.npz")


@pytest.mark.slow
def test_every_method_learns_and_fills_the_columns(data):
    study = pickle.loads(pickle.dumps(VectorStudy(data, list(VECTOR_METHODS), (0.4,), (2, None), splits=1)))
    assert len(study.variants) == len(VECTOR_METHODS) + 2
    assert json.loads(json.dumps(study.settings))["ranks"] == [2, 3]
    for variant in study.variants:
        rows = study.run(study.units[0], variant)
        assert [(row["subject"], row["n_train"], row["n_test"]) for row in rows] == [
            ("a", 24, 36),
            ("b", 24, 36),
        ]
        assert set(rows[0]) == {*COLUMNS, *DETAILS, "predictions"}
        assert min(row["accuracy"] for row in rows) > 0.7 < min(row["auc"] for row in rows), variant


def test_euclidean_is_three_nearest_neighbours(data):
    train, test = prepared_split(data, 0.2, 0, 0)
    study = VectorStudy(data, ["euclidean"], (0.2,), splits=1)
    for row in study.run(study.units[0], "euclidean"):
        seen, unseen = train.tasks == row["subject"], test.tasks == row["subject"]
        peer = KNeighborsClassifier(3).fit(train.X[seen], train.y[seen])
        assert row["accuracy"] == peer.score(test.X[unseen], test.y[unseen])


def test_a_users_estimator_is_fitted_for_each_task_unless_it_asks_for_tasks(data):
    methods = {"knn": KNeighborsClassifier(3), "euclidean": "euclidean"}
    study = VectorStudy(data, methods | {"own": MultitaskMetricClassifier(), "mtml": "mtml"}, (0.2,), splits=1)
    found = {name: [row["accuracy"] for row in study.run(study.units[0], name)] for name in study.variants}
    assert found["knn"] == found["euclidean"] != found["own"] == found["mtml"]


def test_splits_are_stratified_differ_and_keep_shared_rows_together(data):
    masks = [training_mask(data, 0.2, seed, split) for seed, split in [(0, 0), (0, 1), (1, 0)]]
    assert len({mask.tobytes() for mask in masks}) == 3
    for mask in masks:
        assert not set(data.row[mask]) & set(data.row[~mask])
        assert list(np.unique(data.y[:60][mask[:60]], return_counts=True)[1]) == [6, 6]


def test_nothing_is_fitted_on_test_rows(data):
    data = replace(data, standardise=True)
    spoiled = replace(data, X=np.where(training_mask(data, 0.3, 0, 0)[:, None], data.X, 1e3))
    np.testing.assert_allclose(prepared_split(data, 0.3, 0, 0)[0].X, prepared_split(spoiled, 0.3, 0, 0)[0].X)
    assert len({VectorStudy(version, train_ratios=(0.3,)).settings["fingerprint"] for version in (data, spoiled)}) == 2


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"methods": ["csp"]}, "Unknown method csp.*mt-lmnn"),
        ({"methods": []}, "No method"),
        ({"train_ratios": (10,)}, "between 0 and 1"),
        ({"train_ratios": (0.02,)}, "task a trains on .* Raise the ratio"),
        ({"train_ratios": (0.9999,)}, "no test row"),
        ({"ranks": (4,)}, "3 dimensions"),
        ({"ranks": (0,)}, "whole numbers"),
        ({"splits": 0}, "`splits=`"),
        ({"seed": -1}, "seed"),
    ],
)
def test_an_impossible_request_is_refused_at_once(data, options, match):
    with pytest.raises(InputError, match=match):
        VectorStudy(data, **{"train_ratios": (0.3,)} | options)


def test_isolet_meets_its_targets(real_data):
    study = VectorStudy(load_vectors("isolet", folder=real_data), ["mtml", "stml"], splits=1)
    ours, single = (
        1 - np.mean([row["accuracy"] for row in study.run(study.units[0], name)]) for name in study.variants
    )
    assert ours <= min(0.11, single - 0.03)
