"""The tables of docs/reproduction.md.

python benchmarks/reproduction.py claims OUT             paired gaps, from what `bci-mtml reproduce` wrote to OUT
python benchmarks/reproduction.py settings OUT DATA      other settings, on a vector set or an EEG .npz; resumable
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from bci_mtml.datasets import load_trials
from bci_mtml.datasets.vectors import is_vector_source, load_vectors
from bci_mtml.evaluation.baselines.base import converged_centre
from bci_mtml.evaluation.baselines.published import TunedCSP
from bci_mtml.evaluation.baselines.tangent import LEML, Boosted, Neighbours, logistic
from bci_mtml.evaluation.protocols import random_splits
from bci_mtml.evaluation.vector_study import VECTOR_METHODS, TaskSamples, prepared_split
from bci_mtml.metric import MultitaskMetric
from bci_mtml.metric.voting import nearer_wins_ties
from bci_mtml.report.statistics import confidence_interval
from bci_mtml.utils.spd import matrix_logs, to_vectors
from bci_mtml.utils.types import Array

RATIO = 0.1
RANK = 16
NEIGHBOURS = {"triplets": "neighbours", "n_neighbors": 3}
JOINT = {"normalisation": "joint"}
# By name: whether covariances are recentred, the learner's changes, and whether penalties are cross-validated.
SETTINGS: dict[str, tuple[bool, dict[str, Any], bool]] = {
    "ours": (True, {}, False),
    "not recentred": (False, {}, False),
    "3 x 3 triplets": (True, NEIGHBOURS, False),
    "joint loss": (True, JOINT, False),
    "cross-validated": (True, {}, True),
    "all four": (False, NEIGHBOURS | JOINT, True),
    "to the optimum": (True, {"solver": "boosting"}, False),
}
PAIRS = {
    "figure-1": [("mt-bml", "st-bml"), ("mt-lrbml-10", "st-bml"), ("mt-lrbml-20", "mt-lrbml-10")],
    "figure-2": [
        *((f"{name}-{rank}", "lem") for name in ("st-lrbml", "leml") for rank in (1, 2, 4, 8, 16)),
        *(("mt-lrbml-16", other) for other in ("lem", "leml-16", "st-lrbml-16", "csp")),
    ],
    "figure-3": [
        ("lem", "euclidean"),
        *product(["leml", "csp", "st-bml"], ["lem"]),
        *product(["st-bml"], ["leml", "csp"]),
        *product(["mt-bml"], ["st-bml", "csp"]),
    ],
    "settings": [("mt-bml", "st-bml"), ("mt-bml", "csp"), ("mt-lrbml", "csp"), ("csp", "lem"), ("csp, vote", "lem")],
}


def show(rows: pd.DataFrame, pairs: list[tuple[str, str]], by: str, is_vectors: bool) -> None:
    """Errors, then each pair's lead with its 95% interval: over subjects, or over splits where tasks are fixed."""
    accuracy = 100 * rows.pivot_table("accuracy", [by, "split" if is_vectors else "subject"], "method", sort=False)
    print(f"{rows.split.nunique()} splits\n{(100 - accuracy.groupby(by, sort=False).mean()).T.round(2).to_string()}")
    leads = {
        f"{first} over {second}": (accuracy[first] - accuracy[second]).dropna().groupby(by, sort=False).agg(_interval)
        for first, second in pairs
        if {first, second} <= set(accuracy)
    }
    print(pd.DataFrame(leads).T.to_string(), end="\n\n")


def _interval(values: pd.Series) -> str:
    high = (confidence_interval(values) or (np.nan, np.nan))[1]
    return f"{values.mean():+.2f} ± {high - values.mean():.2f}"


def claims(options: argparse.Namespace) -> None:
    for path in sorted(options.out.glob("figure-*/results.csv")):
        rows = pd.read_csv(path)
        figure = path.parent.name[: len("figure-1")]
        rows["method"] += rows["rank"].map(lambda rank: "" if np.isnan(rank) else f"-{rank:.0f}")
        print(path.parent.name)
        show(rows, PAIRS[figure], "train_ratio", figure == "figure-1")


def rows_of(part: TaskSamples, rows: Array) -> TaskSamples:
    return TaskSamples(*(field[rows] for field in part))


def each_task(
    train: TaskSamples, test: TaskSamples, fit: Callable[[TaskSamples], Callable[[Array], Array]]
) -> pd.Series:
    """Accuracy by task. `fit` gives a function from samples to class scores."""
    accuracy = {}
    for task in np.unique(train.tasks):
        training = rows_of(train, train.tasks == task)
        asked = rows_of(test, test.tasks == task)
        accuracy[task] = np.mean(np.unique(training.y)[fit(training)(asked.X).argmax(axis=1)] == asked.y)
    return pd.Series(accuracy)


def under_metric(learner: MultitaskMetric, train: TaskSamples, test: TaskSamples) -> pd.Series:
    """With the vote that the figures use for this kind of data."""
    fitted = clone(learner).fit(*train)

    def vote(training: TaskSamples) -> Callable[[Array], Array]:
        embed = partial(fitted.transform, tasks=training.tasks[0])
        count = 3 if learner.geometry == "vector" else round(len(training.y) ** 0.5)
        head = KNeighborsClassifier(count, weights=nearer_wins_ties, algorithm="brute").fit(
            embed(training.X), training.y
        )
        return lambda X: head.predict_proba(embed(X))

    return each_task(train, test, vote)


def cross_validated(learner: MultitaskMetric, train: TaskSamples) -> MultitaskMetric:
    """The best of nine settings in three folds of the training rows. Every learner gets the same nine."""
    strata = np.char.add(train.tasks.astype(str), train.y.astype(str))
    folds = [(rows_of(train, a), rows_of(train, b)) for a, b in StratifiedKFold(3).split(strata, strata)]
    candidates = [
        clone(learner).set_params(
            shared_penalty=learner.shared_penalty * shared,
            task_penalty=learner.task_penalty * personal,
            budget=learner.budget * budget,
        )
        # The penalties as they are, towards single-task learning, and towards pooling.
        for (shared, personal), budget in product([(1, 1), (5, 0.2), (1, 4)], (1, 1 / 3, 3))
    ]
    return max(candidates, key=lambda candidate: np.mean([under_metric(candidate, *fold).mean() for fold in folds]))


def eeg_parts(source: str, split: int, recentre: bool) -> tuple[TaskSamples, TaskSamples]:
    trials = load_trials(source, whole_trial=False)
    *_, rows = random_splits(trials, RATIO, split + 1, 0)
    X = trials.X.astype(float)
    for name, training_rows in rows.train.items() if recentre else ():
        X[trials.subject == name] = converged_centre(X[training_rows]).whitened(X[trials.subject == name])
    whole = TaskSamples(X, trials.y, trials.subject)
    return rows_of(whole, np.concatenate([*rows.train.values()])), rows_of(whole, np.concatenate([*rows.test.values()]))


def eeg_baselines(train: TaskSamples, test: TaskSamples) -> Iterator[tuple[str, pd.Series]]:
    """CSP and the log-Euclidean points, each under the other's kind of head too."""

    def csp_vote(training: TaskSamples) -> Callable[[Array], Array]:
        csp = TunedCSP().fit(training.X, training.y).pipeline_[0]
        return Neighbours().memorise(training.X, training.y, csp.transform).predict_proba

    yield "csp", each_task(train, test, lambda training: TunedCSP().fit(training.X, training.y).predict_proba)
    yield "csp, vote", each_task(train, test, csp_vote)
    train, test = (part._replace(X=matrix_logs(part.X)) for part in (train, test))
    yield "lem", each_task(train, test, lambda training: Neighbours().fit(training.X, training.y).predict_proba)
    yield "leml", each_task(train, test, lambda training: LEML().fit(training.X, training.y).predict_proba)
    train, test = (part._replace(X=to_vectors(part.X)) for part in (train, test))
    yield "lem, logistic", each_task(train, test, lambda training: logistic().fit(training.X, training.y).predict_proba)


def one_setting(source: str, folder: str | None, split: int, setting: str) -> pd.DataFrame:
    recentre, changes, search = SETTINGS[setting]
    if is_vector_source(source):
        train, test = prepared_split(load_vectors(source, folder=folder), RATIO, 0, split)
        learners = {name: VECTOR_METHODS[name].metric for name in ("mt-bml", "st-bml")}
        found = {}
    else:
        train, test = eeg_parts(source, split, recentre)
        methods = {"mt-bml": Boosted(), "st-bml": Boosted(multitask=False), "mt-lrbml": Boosted(rank=RANK)}
        learners = {name: method.learner() for name, method in methods.items()}
        found = dict(eeg_baselines(train, test))
    for name, learner in learners.items():
        learner = clone(learner).set_params(**changes)
        found[name] = under_metric(cross_validated(learner, train) if search else learner, train, test)
    rows = pd.concat(found, names=["method", "subject"]).rename("accuracy").reset_index()
    return rows.assign(split=split, setting=setting)


def settings(options: argparse.Namespace) -> None:
    run = Memory(options.out, verbose=0).cache(one_setting)
    is_vectors = is_vector_source(options.data)
    names = [name for name in SETTINGS if name != ("not recentred" if is_vectors else "to the optimum")]
    rows = pd.concat(run(options.data, options.folder, *cell) for cell in product(range(options.splits), names))
    show(rows, PAIRS["settings"], "setting", is_vectors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for run in (claims, settings):
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        command.add_argument("out", type=Path)
    command.add_argument("data")
    command.add_argument("--folder", help="of the vector sets")
    command.add_argument("--splits", type=int, default=20)
    options = parser.parse_args()
    with threadpool_limits(1):
        options.run(options)


if __name__ == "__main__":
    main()
