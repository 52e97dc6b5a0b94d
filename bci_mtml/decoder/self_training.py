"""Learning from trials without labels: a head is refitted on its own soft labels."""

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.decoder.head import Head, Precision, noise_covariance
from bci_mtml.decoder.hyperparameters import Hyperparameters

_BALANCING_STEPS = 8


def self_trained(head: Head, gram: Array, votes: Array, labels: Array, runs: Array, hyper: Hyperparameters) -> Head:
    """Always from the head of the labelled trials, and for a few rounds only, so that errors do not pile up."""
    unknown = labels < 0
    start = _centred(head.scores(gram, votes))
    if len(labels) < hyper.self_training_trials or unknown.sum() < 2 or not start.any():
        return head
    precision = Precision(gram, noise_covariance(labels, runs, hyper))
    borrowed = votes @ head.weights
    scores = start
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
