"""Small random problems, and triplet quantities by naive loops."""

import itertools

import numpy as np
from scipy.linalg import expm, logm


def vector_tasks(seed=0, sizes=(12, 10, 14), dimension=3, gap=1.0):
    rng = np.random.default_rng(seed)
    shared, X, y, tasks = rng.normal(size=(3, dimension)), [], [], []
    for task, size in enumerate(sizes):
        labels = np.arange(size) % (2 + task % 2)
        means = shared + 0.7 * rng.normal(size=shared.shape)
        X.append(gap * means[labels] + rng.normal(size=(size, dimension)))
        y.append(labels)
        tasks.append(np.full(size, task))
    return np.vstack(X), np.concatenate(y), np.concatenate(tasks)


def matrix_tasks(seed=0, sizes=(10, 9), gap=1.0):
    X, y, tasks = vector_tasks(seed, sizes, 9, gap)
    return np.stack([expm(0.2 * (matrix + matrix.T)) for matrix in X.reshape(-1, 3, 3)]), y, tasks


def data_for(geometry, **options):
    return vector_tasks(**options) if geometry == "vector" else matrix_tasks(**options)


def every_triplet(y):
    rows = itertools.permutations(range(len(y)), 3)
    return np.array([(i, j, k) for i, j, k in rows if y[i] == y[j] != y[k]])


def naive_distance(geometry, first, second, metric):
    if geometry == "vector":
        return (first - second) @ metric @ (first - second)
    difference = logm(first) - logm(second)
    if geometry == "tangent":
        rows, columns = np.triu_indices(len(first))
        vector = difference[rows, columns] * np.where(rows == columns, 1, 2**0.5)
        return vector @ metric @ vector
    if geometry == "one-sided":
        return np.trace(difference @ difference @ metric)
    return np.trace(metric @ difference @ metric @ difference)


def margin_matrices(X, y):
    """A_c for every triplet of one task: vectors, or SPD matrices one-sided."""
    samples = X[:, None] if X.ndim == 2 else np.stack([logm(matrix) for matrix in X])
    outer = lambda i, j: (samples[i] - samples[j]).T @ (samples[i] - samples[j])  # noqa: E731
    return np.stack([outer(i, k) - outer(i, j) for i, j, k in every_triplet(y)])
