"""Splitting samples and fits by task."""

import warnings
from collections.abc import Callable

import numpy as np

from bci_mtml.core.types import Array


def centred_tasks(samples: Array, task_of: Array) -> tuple[list[Array], list[Array], float]:
    """Each task's rows and centred samples, and their root mean square length.

    Dividing by that spread makes penalties and tolerances independent of the data's scale.
    """
    rows = [np.flatnonzero(task_of == task) for task in range(task_of.max() + 1)]
    centred = [samples[task_rows] - samples[task_rows].mean(axis=0) for task_rows in rows]
    return (
        rows,
        centred,
        np.sqrt(sum(np.vdot(task_samples, task_samples) for task_samples in centred) / len(samples)) or 1.0,
    )


def separate_fits(sharing: str, n_tasks: int) -> list[tuple[list[int], list[int], list[list[int]]]]:
    """For each fit: its tasks, each block's slot (a task, or −1 for shared), and each block's users."""
    everyone = list(range(n_tasks))
    if sharing == "single-task":
        return [([task], [task], [[0]]) for task in everyone]
    if sharing == "pooled" or n_tasks == 1:
        return [(everyone, [-1], [everyone])]
    return [(everyone, [-1, *everyone], [everyone, *([task] for task in everyone)])]


def by_task(function: Callable[[Array, int], Array], samples: Array, task_of: Array) -> Array:
    """`function(samples, task)` for each task's samples, put back in the samples' order."""
    parts = [function(samples[task_of == task], task) for task in np.unique(task_of)]
    return np.concatenate(parts)[task_of.argsort(kind="stable").argsort()]


def warn_without_tasks(estimator: object, method: str) -> None:
    warnings.warn(
        f"{type(estimator).__name__} was fitted on several tasks, but `{method}` was called without `tasks`, so only "
        "the shared metric is used and scores may be too low. Pass `tasks=`. In a pipeline, search or "
        "cross-validation, turn on `sklearn.set_config(enable_metadata_routing=True)` and use the default scorer or "
        "`bci_mtml.subject_scorer`: scikit-learn's other scorers, `cross_val_predict` and a search's own `predict` "
        "never pass `tasks` on. To ask for the shared metric, name a task that was not fitted.",
        stacklevel=3,
    )
