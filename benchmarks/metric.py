"""The figures of docs/vector-metrics.md: python benchmarks/metric.py FOLDER WHAT

FOLDER holds the four vector sets, as docs/vector-metrics.md describes, and iv2a-covariances.npz.
Everything runs on one thread.
"""

import argparse
import copy
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from bci_mtml.datasets import load_trials
from bci_mtml.datasets.vectors import load_vectors
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.protocols import random_splits
from bci_mtml.evaluation.vector_study import VECTOR_METHODS, TaskSamples, VectorStudy, prepared_split, training_mask
from bci_mtml.metric import FrobeniusMetric, MultitaskMetric, MultitaskMetricClassifier, diagnose
from bci_mtml.metric.embedding import centred_tasks, separate_fits
from bci_mtml.metric.objective.geometry import GEOMETRIES
from bci_mtml.metric.objective.losses import PAIR_THRESHOLD, logistic
from bci_mtml.metric.objective.problem import Problem, Task, top_eigenpair
from bci_mtml.metric.objective.triplets import AllTriplets
from bci_mtml.metric.solvers.boosting import Iterate, step_block
from bci_mtml.utils.types import Array

# metric-learn needs scikit-learn 1.5, so it runs in another interpreter.
PEER = """
import sys, time
import numpy as np
from metric_learn import LMNN
from sklearn.neighbors import KNeighborsClassifier
data = np.load(sys.argv[1])
start = time.process_time()
lmnn = LMNN(n_neighbors=3, random_state=0).fit(data["X"], data["y"])
seconds = time.process_time() - start
head = KNeighborsClassifier(3).fit(lmnn.transform(data["X"]), data["y"])
print(seconds, 1 - head.score(lmnn.transform(data["X_test"]), data["y_test"]))
"""


def errors(options: argparse.Namespace) -> None:
    """Test error (%), as the mean over tasks; then its mean and deviation over splits."""
    data = load_vectors(options.set, folder=options.folder)
    study = VectorStudy(data, options.methods.split(","), splits=options.splits, seed=options.seed)
    for variant in study.variants:
        rows = pd.DataFrame([row for unit in study.units for row in study.run(unit, variant)])
        error = 100 - 100 * rows.groupby("split").accuracy.mean()
        print(
            f"{variant:20} {error.mean():5.2f} ± {error.std():.2f}  {rows.fit_seconds.mean():.2f} s a task",
            flush=True,
        )


def against_lmnn(options: argparse.Namespace) -> None:
    data = load_vectors("isolet", folder=options.folder)
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    for split in range(options.splits):
        train, test = prepared_split(data, 0.1, 0, split)
        model = MultitaskMetricClassifier()
        ours = np.median(timeit.repeat(partial(model.fit, *train), timer=time.process_time, number=1, repeat=9))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "split.npz"
            np.savez(path, X=train.X, y=train.y, X_test=test.X, y_test=test.y)
            output = subprocess.check_output([options.python, "-c", PEER, path], env=os.environ | threads)
        theirs, error = map(float, output.split())
        print(
            f"split {split}: ours {ours:.3f} s, error {1 - model.score(test.X, test.y, tasks=test.tasks):.2%}"
            f"; "
            f"pooled LMNN {theirs:.1f} s, error {error:.2%}; {theirs / ours:.0f} times faster"
        )


def one_round(options: argparse.Namespace, rank: int = 10) -> None:
    """Each kind of round steps all six blocks once, from the same state, on Isolet without PCA."""
    data = load_vectors("isolet", folder=options.folder)
    train = training_mask(data, 0.1, 0, 0)
    rows, centred, spread = centred_tasks(data.X[train, None], np.unique(data.task[train], return_inverse=True)[1])
    tasks = [
        Task(samples / spread, AllTriplets(data.y[train][index])) for samples, index in zip(centred, rows, strict=True)
    ]
    ((_, _, members),) = separate_fits("multitask", len(tasks))
    problem = Problem(GEOMETRIES["vector"], tasks, members, [0.01] * len(members), False, 1e3)
    rng = np.random.default_rng(0)
    start = Iterate(problem, [0.1 * rng.normal(size=(problem.dimension, rank)) for _ in members])

    def retract(state: Iterate, block: int) -> None:
        step_block(state, block, rank, tol=0)

    def boost(state: Iterate, block: int) -> None:
        state.add(block, top_eigenpair(state.gain(block))[1])

    def decompose(state: Iterate, block: int) -> None:
        boost(state, block)
        factor = state.factors[block]
        values, vectors = np.linalg.eigh(factor @ factor.T)
        kept = vectors[:, -rank:] * np.sqrt(values[-rank:])
        change = {task: problem.distances(task, kept) - problem.distances(task, factor) for task in members[block]}
        state.replace(block, kept, change)

    def timed(step: Callable[[Iterate, int], None]) -> tuple[float, float]:
        state = copy.deepcopy(start, {id(problem): problem})
        begin = time.process_time()
        for block in range(len(members)):
            step(state, block)
        return time.process_time() - begin, start.value - state.value

    results = {
        step.__name__: np.median([timed(step) for _ in range(5)], axis=0) for step in (retract, boost, decompose)
    }
    for name, (seconds, progress) in results.items():
        ratio = seconds / results["retract"][0]
        print(f"{name}: {1000 * seconds:.0f} ms, {ratio:.1f} × the retraction; gains {progress:.2f}")


def retraction(options: argparse.Namespace) -> None:
    """The solver at its defaults, at training ratio 0.1, with any warning as an error."""
    warnings.simplefilter("error")
    sets = {name: load_vectors(name, folder=options.folder) for name in ("isolet", "coil", "letter", "usps")}
    fits = {name: ("vector", prepared_split(data, 0.1, 0, 0)[0]) for name, data in sets.items()}
    trials = load_trials(Path(options.folder) / "iv2a-covariances.npz")
    rows = np.concatenate([*next(random_splits(trials, 0.1, 1, 0)).train.values()])
    fits["IV-2a"] = "one-sided", TaskSamples(trials.X[rows], trials.y[rows], trials.subject[rows])
    for (name, (geometry, train)), rank in product(fits.items(), (2, 10, None)):
        seconds = {}
        for solver in ("factors", "retraction"):
            start = time.process_time()
            model = MultitaskMetric(geometry, solver=solver, rank=rank).fit(*train)
            seconds[solver] = time.process_time() - start
        print(
            f"{name}, rank {rank}: {model.stop_reason_} in {model.n_iter_} rounds, {seconds['retraction']:.1f} s, "
            f"{seconds['retraction'] / seconds['factors']:.1f} × L-BFGS",
            flush=True,
        )


def csp(options: argparse.Namespace) -> None:
    """Each method alone on IV-2a, so that it pays for its own preprocessing, fit and predictions."""
    trials = load_trials(Path(options.folder) / "iv2a-covariances.npz")
    seconds = {}
    for name in ("csp", "ts-lr"):
        study = EEGStudy(trials, [name], splits=5)
        start = time.process_time()
        for unit, variant in product(study.units, study.variants):
            study.run(unit, variant)
        seconds[name] = time.process_time() - start
    print(f"csp: {seconds['csp']:.1f} s, {seconds['csp'] / seconds['ts-lr']:.1f} × ts-lr")


def simulated_tasks(n_tasks: int, size: int, dimension: int, n_classes: int) -> tuple[Array, Array, Array]:
    """Unit Gaussians around class means that differ in a tenth of the features, and by task."""
    rng = np.random.default_rng(0)
    useful = max(2, dimension // 10)
    tasks = np.repeat(np.arange(n_tasks), size)
    y = rng.integers(n_classes, size=n_tasks * size)
    means = rng.normal(size=(n_classes, useful)) + 0.3 * rng.normal(size=(n_tasks, n_classes, useful))
    X = rng.normal(size=(len(y), dimension))
    X[:, :useful] += means[tasks, y]
    return X, y, tasks


def large(options: argparse.Namespace) -> None:
    X, y, tasks = simulated_tasks(3, 21_000, 100, 10)
    train = np.arange(len(y)) % 21 > 0
    for name in ("mtml", "euclidean-pooled"):
        start = time.process_time()
        model = VECTOR_METHODS[name].build().fit(X[train], y[train], tasks[train])
        seconds = time.process_time() - start
        error = 1 - model.score(X[~train], y[~train], tasks=tasks[~train])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        print(f"simulated 3 × 20,000, {name}: {seconds:.1f} s, error {error:.1%}, peak {peak:.2f} GB")


def stability(options: argparse.Namespace) -> None:
    """Replace one training sample by an unseen one of the other class, refit, and compare pair losses."""
    train, test = prepared_split(load_vectors("usps", folder=options.folder), 0.1, 0, 0)
    task = train.tasks[0]
    rng = np.random.default_rng(0)
    trained = np.flatnonzero(train.tasks == task)
    unseen = np.flatnonzero(test.tasks == task)
    X, y = (
        np.vstack([train.X[trained], test.X[unseen[:200]]]),
        np.concatenate([train.y[trained], test.y[unseen[:200]]]),
    )
    radius = max(np.linalg.norm(X - row, axis=1).max() for row in X)

    def losses(model: FrobeniusMetric) -> Array:
        excess = model.pairwise_distances(X, task=task) ** 2 - PAIR_THRESHOLD
        return logistic(1 + np.where(y[:, None] == y, excess, -excess))[0]

    for penalty in (1e-4, 1e-2, 1.0):
        model = FrobeniusMetric(constraints="pairs", shared_penalty=penalty, task_penalty=penalty, tol=1e-8)
        seen = diagnose(model.fit(*train), *train)
        report = seen if seen.radius * model.scale_ >= radius else diagnose(model, *train, radius=radius)
        moves = []
        for index in rng.choice(trained, 5, replace=False):
            new = rng.choice(np.flatnonzero(y[len(trained) :] != train.y[index])) + len(trained)
            X_new, y_new = train.X.copy(), train.y.copy()
            X_new[index], y_new[index] = X[new], y[new]
            refit = clone(model).set_params(scale=model.scale_).fit(X_new, y_new, train.tasks)
            moves.append(np.abs(losses(refit) - losses(model)).max())
        print(f"penalties {penalty:g}, task {task} of {len(trained)}: largest move {max(moves):.3g}\n{report}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    commands = parser.add_subparsers(required=True)
    runs = {
        "errors": errors,
        "lmnn": against_lmnn,
        "round": one_round,
        "retraction": retraction,
        "csp": csp,
        "large": large,
        "stability": stability,
    }
    for name, run in runs.items():
        commands.add_parser(name).set_defaults(run=run)
    commands.choices["errors"].add_argument("set")
    commands.choices["errors"].add_argument("--methods", default=",".join(VECTOR_METHODS))
    commands.choices["errors"].add_argument("--splits", type=int, default=20)
    commands.choices["errors"].add_argument("--seed", type=int, default=0)
    commands.choices["lmnn"].add_argument("python", help="an interpreter with metric-learn and scikit-learn 1.5")
    commands.choices["lmnn"].add_argument("--splits", type=int, default=2)
    options = parser.parse_args()
    with threadpool_limits(1):
        options.run(options)


if __name__ == "__main__":
    main()
