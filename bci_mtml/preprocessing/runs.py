"""The runs within which trials can be compared, so that drift between runs is not learned as class."""

import numpy as np

from bci_mtml.core.types import Array

COMMONEST_SHARE = 0.85  # above this, a run's mean says more about its class than about drift


def run_design(labels: Array, runs: Array) -> Array:
    """(trials, runs): how much of each run's offset a trial has. Rows sum to 1.

    An offset of its own would absorb the class of a run that holds little else, such as a run of rest.
    So such a run takes the mean offset of the others.
    """
    members = runs[:, None] == np.unique(runs)
    counts = members.T.astype(float) @ (labels[:, None] == np.unique(labels))
    mixed = members[:, counts.max(axis=1, initial=0) <= COMMONEST_SHARE * counts.sum(axis=1)]
    if not mixed.size:
        return np.ones((len(labels), 1))
    return np.where(mixed.any(axis=1, keepdims=True), mixed, mixed.sum(axis=0) / mixed.sum())


def run_centred(vectors: Array, labels: Array, runs: Array) -> Array:
    """The vectors with every run's mean moved to the same point."""
    design = run_design(labels, runs)
    members = design == 1
    means = members.T @ vectors / members.sum(axis=0)[:, None]
    return vectors - (design - design.mean(axis=0)) @ means
