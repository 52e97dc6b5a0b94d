"""The figures of kernels in docs/vector-metrics.md: python benchmarks/kernel.py FOLDER {usps,letter,eeg}

FOLDER holds usps.npz and letter.npz (or their published files), and iv2a-covariances.npz.
"""

import argparse
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyriemann.preprocessing import Whitening
from sklearn.base import BaseEstimator
from sklearn.decomposition import KernelPCA
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

from bci_mtml.datasets.vectors import read_public_set
from bci_mtml.kernel import KernelLearner, TraceSSIKDR
from bci_mtml.kernel.kernels import Gaussian, log_vectors
from bci_mtml.kernel.learners import REGULARISERS
from bci_mtml.utils.files import read_arrays
from bci_mtml.utils.types import Array

DEVELOPMENT_ROWS = 2500  # of USPS: settings are chosen on these, and figures come from the others
PEER_WIDTHS = 2.0 ** np.arange(-4, 6, 0.5)


class Split(NamedTuple):
    X: Array
    y: Array
    X_unseen: Array
    y_unseen: Array


def score(model: BaseEstimator, split: Split, ks: tuple[int, ...]) -> list[float]:
    """The accuracy of each k-NN on unseen samples, then the fit's processor seconds."""
    start = time.process_time()
    model.fit(split.X, split.y)
    seconds = time.process_time() - start
    labelled = split.y != -1
    seen, unseen = model.transform(split.X[labelled]), model.transform(split.X_unseen)
    classifiers = (KNeighborsClassifier(k).fit(seen, split.y[labelled]) for k in ks)
    return [*(100 * classifier.score(unseen, split.y_unseen) for classifier in classifiers), seconds]


def draws(X: Array, y: Array, n_draws: int, n_unlabelled: int) -> Iterator[Split]:
    """Ten labels a class, some unlabelled rows, and the rest unseen."""
    for seed in range(n_draws):
        order = np.random.default_rng(seed).permutation(len(X))
        labelled = np.concatenate([order[y[order] == label][:10] for label in np.unique(y)])
        unlabelled, unseen = np.split(order[~np.isin(order, labelled)], [n_unlabelled])
        targets = np.r_[y[labelled], np.full(n_unlabelled, -1)]
        yield Split(X[np.r_[labelled, unlabelled]], targets, X[unseen], y[unseen])


def kernel_pca(split: Split, width: float) -> KernelPCA:
    return KernelPCA(10, kernel="rbf", gamma=Gaussian.for_data(split.X, width).gamma, random_state=0)


def usps(folder: Path) -> None:
    arrays = read_public_set("usps", folder)
    X, y = arrays["X"].astype(float), arrays["y"]
    development, fresh = np.split(np.random.RandomState(0).permutation(len(X)), [DEVELOPMENT_ROWS])
    tuning = list(draws(X[development], y[development], 2, 1000))
    best = max(PEER_WIDTHS, key=lambda width: sum(score(kernel_pca(s, width), s, (1,))[0] for s in tuning))
    methods = {
        "Trace-SSIKDR": lambda split: TraceSSIKDR(10),
        "Trace-SSIKDR, no neighbours": lambda split: TraceSSIKDR(10, neighbour_penalty=0),
        "kernel PCA, the same kernel": partial(kernel_pca, width=TraceSSIKDR().width),
        f"kernel PCA, tuned width {best:.3g}": partial(kernel_pca, width=best),
        "all 256 pixels": lambda split: FunctionTransformer(),
    }
    splits = list(draws(X[fresh], y[fresh], 10, 1000))
    print(f"{len(splits)} draws, {len(splits[0].X_unseen)} unseen rows each. 1-NN | 3-NN | least lead, 1-NN")
    results = {name: np.array([score(make(s), s, (1, 3)) for s in splits]) for name, make in methods.items()}
    for name, result in results.items():
        mean, spread = result.mean(axis=0), result.std(axis=0, ddof=1)
        lead = (results["Trace-SSIKDR"] - result)[:, 0].min()
        print(f"{name} | {mean[0]:.1f} ± {spread[0]:.1f} | {mean[1]:.1f} ± {spread[1]:.1f} | {lead:.1f}")


def fit_letter(folder: Path, model: KernelLearner | TraceSSIKDR) -> str:
    arrays = read_public_set("letter", folder)
    with threadpool_limits(1):
        n = len(model.fit_transform(arrays["X"], arrays["y"]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (
        f"{model} | {n} rows | basis {len(model.basis_indices_)} | "
        f"{len(model.similar_) + len(model.dissimilar_)} pairs | {model.n_iter_} steps | "
        f"gap {model.duality_gap_:.4f} | peak {peak / 1e9:.2f} GB | {peak / (8 * n * n):.1%} of n x n"
    )


def letter(folder: Path, names: list[str]) -> None:
    """Every row labelled. Each fit has a process of its own, whose peak resident memory is reported."""
    for name in names:
        model = TraceSSIKDR(10) if name == "ssikdr" else KernelLearner(name)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(fit_letter, folder, model).result(), flush=True)


def eeg(folder: Path) -> None:
    """One stratified split of each subject's 576 trials, recentred on its training trials."""
    arrays = read_arrays(folder / "iv2a-covariances.npz")
    methods = {
        "input kernel": FunctionTransformer(log_vectors),
        **{name: KernelLearner(name, kernel="log-euclidean") for name in REGULARISERS},
        "Trace-SSIKDR": TraceSSIKDR(10, kernel="log-euclidean"),
    }
    for n_train in (20, 57, 288):
        splits = []
        for subject in np.unique(arrays["subject"]):
            X, y = (arrays[name][arrays["subject"] == subject] for name in "Xy")
            X, X_unseen, y, y_unseen = train_test_split(
                X.astype(float), y, train_size=n_train, stratify=y, random_state=0
            )
            recentre = Whitening(metric="riemann").fit(X)
            splits.append(Split(recentre.transform(X), y, recentre.transform(X_unseen), y_unseen))
        means = {name: np.mean([score(model, s, (3,)) for s in splits], 0) for name, model in methods.items()}
        for name, (accuracy, seconds) in means.items():
            print(f"{n_train} trials | {name} | {accuracy:.1f} | {seconds / means['logdet'][1]:.2f} x logdet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=["usps", "letter", "eeg"])
    methods = [*REGULARISERS, "ssikdr"]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods, help="for letter")
    arguments = parser.parse_args()
    parts = {"usps": usps, "letter": partial(letter, names=arguments.methods), "eeg": eeg}
    with threadpool_limits(1):
        parts[arguments.part](arguments.folder)


if __name__ == "__main__":
    main()
