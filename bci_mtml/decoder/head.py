"""A person's head: Gaussian-process regression on centred class indicators.

score = Σ_s β_s · (member s's vote) + a kernel term + an offset for each run.
The offsets soak up drift, so trials are in effect compared within their run; they are dropped to predict.
Arrays have the classes first: `gram` is (classes, trials, trials), and `votes` (classes, trials, members).
"""

from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import scipy
from scipy.linalg import lapack

from bci_mtml.decoder.model import Hyperparameters
from bci_mtml.utils.types import Array

COMMONEST_SHARE = 0.85  # above this, a run's mean says more about its class than about drift
_BALANCING_STEPS = 8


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


@dataclass(frozen=True, kw_only=True)
class Head:
    weights: Array  # β
    dual: Array  # (classes, trials)
    memberships: Array  # (classes, trials): the labels, and for the other trials what the head takes them for

    def scores(self, gram: Array, votes: Array) -> Array:
        return votes @ self.weights + (gram @ self.dual[..., None])[..., 0]


class Precision:
    """The inverse of each class's covariance between trials, to multiply by."""

    def __init__(self, gram: Array, noise: Array) -> None:
        # Two classes have one metric between them. SciPy's wrappers would take as long as these calls do.
        distinct = gram[:1] if len(gram) == 2 else gram
        self._factors = [lapack.dpotrf((kernel + noise).T, clean=False, overwrite_a=True)[0] for kernel in distinct]

    def __matmul__(self, right: Array) -> Array:
        return np.array(
            [lapack.dpotrs(factor, column)[0] for factor, column in zip(cycle(self._factors), right, strict=False)]
        )


def fit_head(gram: Array, votes: Array, labels: Array, runs: Array, hyper: Hyperparameters, caution: float = 1) -> Head:
    """From the labelled trials, whose noise is taken as `caution` times the usual, and then from the others too."""
    head = _supervised(gram, votes, labels, runs, replace(hyper, noise=caution * hyper.noise))
    return _self_trained(head, gram, votes, labels, runs, hyper)


def targets_of(labels: Array, n_classes: int) -> Array:
    indicators = np.eye(n_classes)[:, labels]
    return indicators - indicators.mean(axis=1, keepdims=True)


def noise_covariance(labels: Array, runs: Array, hyper: Hyperparameters) -> Array:
    """Of noise and run offsets, between trials. An unlabelled trial takes the mean offset."""
    known = labels >= 0
    labelled_design = run_design(labels[known], runs[known])
    design = np.tile(labelled_design.mean(axis=0) if len(labelled_design) else 1.0, (len(labels), 1))
    design[known] = labelled_design
    covariance = hyper.run_offset * design @ design.T
    covariance[np.diag_indices(len(labels))] += hyper.noise
    return covariance


def intercept_of(scores: Array, memberships: Array, expected: Array) -> Array:
    """What levels the classes as if they were balanced. The cohort stands in for those that are rare or missing."""
    counts = memberships.sum(axis=1, keepdims=True)
    deviations = (memberships @ scores.T - counts * expected) / (counts + 1)
    return -deviations.sum(axis=0) / (counts / (counts + 1)).sum()


def held_out_inverse_temperature(
    gram: Array, borrowed: Array, labels: Array, runs: Array, hyper: Hyperparameters
) -> Array:
    """From leave-one-out scores in closed form. `gram` (trials, trials) must not have seen the labels."""
    precision = np.linalg.inv(gram + noise_covariance(labels, runs, hyper))
    present = np.unique(labels)
    dual = (targets_of(labels, len(borrowed)) - borrowed) @ precision
    scores = borrowed + dual @ gram
    scores -= scores.mean(axis=1, keepdims=True) + dual * np.vecdot(gram, precision) / np.diag(precision)
    return most_probable_inverse_temperature(scores[present], np.searchsorted(present, labels), len(borrowed), hyper)


def most_probable_inverse_temperature(scores: Array, labels: Array, n_classes: int, hyper: Hyperparameters) -> Array:
    """For held-out scores (classes, trials)."""
    margins = scores - scores.max(axis=0)
    true_margin = margins[labels, np.arange(len(labels))].sum()
    usual = np.log(hyper.inverse_temperature * n_classes)

    def cost(log_value: float) -> float:
        log_loss = np.log(np.exp(np.exp(log_value) * margins).sum(axis=0)).sum() - np.exp(log_value) * true_margin
        return log_loss + ((log_value - usual) / hyper.temperature_spread) ** 2 / 2

    return np.exp(scipy.optimize.minimize_scalar(cost, bounds=(usual - 5, usual + 2), options={"xatol": 1e-3}).x)


def _supervised(gram: Array, votes: Array, labels: Array, runs: Array, hyper: Hyperparameters) -> Head:
    """A class that has no labelled trial keeps the cohort's score."""
    n_classes = len(gram)
    known = np.flatnonzero(labels >= 0)
    weights = np.ones(votes.shape[-1])
    dual = np.zeros(gram.shape[:2])
    memberships = np.full(dual.shape, 1 / n_classes)
    if len(known):
        labels = labels[known]
        precision = Precision(gram[:, known][:, :, known], noise_covariance(labels, runs[known], hyper))
        targets = targets_of(labels, n_classes)
        present = np.isin(range(n_classes), labels)[:, None]
        votes = votes[:, known] * present[..., None]
        weights = _source_weights(votes, precision, targets, hyper)
        dual[:, known] = (precision @ (targets - votes @ weights)) * present
        memberships[:, known] = np.eye(n_classes)[:, labels]
    return Head(weights=weights, dual=dual, memberships=memberships)


def _source_weights(votes: Array, precision: Precision, targets: Array, hyper: Hyperparameters) -> Array:
    """The posterior mean of β: members who mislead on this person lose weight, and all can be turned round."""
    count = votes.shape[-1]
    prior = hyper.common_weight_spread**2 + hyper.source_weight_spread**2 * np.eye(count)
    weighted = prior @ (precision @ votes).mT * (hyper.noise / hyper.residual)
    moments = (weighted @ targets[..., None]).sum(axis=(0, 2))
    return np.linalg.solve((weighted @ votes).sum(axis=0) + np.eye(count), moments + 1)


def _self_trained(head: Head, gram: Array, votes: Array, labels: Array, runs: Array, hyper: Hyperparameters) -> Head:
    """Refitted on its own soft labels, for a few rounds only, so that errors do not pile up."""
    unknown = labels < 0
    start = _centred(head.scores(gram, votes))
    if len(labels) < hyper.self_training_trials or unknown.sum() < 2 or not start.any():
        return head
    precision = Precision(gram, noise_covariance(labels, runs, hyper))
    borrowed = votes @ head.weights
    scores = fitted = start
    memberships = head.memberships.copy()
    dual = head.dual
    for _ in range(hyper.self_training_rounds):
        memberships[:, unknown] = soft_labels(scores / _centred(scores).std(), head.memberships, unknown, hyper)
        dual = precision @ (memberships - memberships.mean(axis=1, keepdims=True) - borrowed)
        fitted = _centred(borrowed + (gram @ dual[..., None])[..., 0])
        # The boundary belongs between the classes, which is not at the mean if one of them is commoner.
        scores = fitted - (memberships @ fitted.T / memberships.sum(axis=1, keepdims=True)).mean(axis=0)[:, None]
    # Agreeing with itself makes a head no surer, so its scores keep their size, and the temperature holds.
    scale = start.std() / fitted.std()
    return Head(weights=scale * head.weights, dual=scale * dual, memberships=memberships)


def soft_labels(scores: Array, memberships: Array, unknown: Array, hyper: Hyperparameters) -> Array:
    """A softmax, partly balanced: left alone, one class swallows its neighbours, and real classes may be unequal."""
    odds = np.exp(hyper.soft_label_inverse_temperature * (scores - scores.max(axis=0)))[:, unknown] + 1e-12
    known = memberships[:, ~unknown].sum(axis=1, keepdims=True)
    boosts = np.ones((len(scores), 1))
    for _ in range(_BALANCING_STEPS):
        soft = boosts * odds / (boosts * odds).sum(axis=0)
        boosts = (boosts / (soft.sum(axis=1, keepdims=True) + np.minimum(known, known.mean()))) ** hyper.balance
    return soft


def _centred(scores: Array) -> Array:
    scores = scores - scores.mean(axis=1, keepdims=True)
    return scores - scores.mean(axis=0)
