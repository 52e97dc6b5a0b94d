"""Class probabilities from squared distances to labelled points."""

import numpy as np
from scipy.special import softmax

from bci_mtml.core.types import Array
from bci_mtml.metric.triplets import squared_distances

_CHUNK = 2**22  # distances held at a time


def neighbour_votes(points: Array, known: Array, labels: Array, n_classes: int, n_neighbors: int) -> Array:
    """The share of each class among the nearest known points. A tie goes to the nearer neighbour."""
    count = min(n_neighbors, len(known))
    worth = 1 + 1e-3 * 0.5 ** np.arange(count)
    votes, centre = np.zeros((len(points), n_classes)), known.mean(axis=0)
    known, step = known - centre, max(1, _CHUNK // len(known))
    for start in range(0, len(points), step):
        distances = squared_distances(points[start : start + step] - centre, known)
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        order = np.take_along_axis(distances, nearest, axis=1).argsort(axis=1)
        rows = np.arange(start, start + len(distances))[:, None]
        np.add.at(votes, (rows, labels[np.take_along_axis(nearest, order, axis=1)]), worth)
    return votes / worth.sum()


def nearest_mean_votes(points: Array, known: Array, labels: Array, n_classes: int) -> Array:
    """A softmax of minus the squared distance to each class mean, in units of the spread within classes."""
    present, position = np.unique(labels, return_inverse=True)
    means = np.stack([known[labels == label].mean(axis=0) for label in present])
    spread = ((known - means[position]) ** 2).sum(axis=1).mean() or 1.0
    centre, votes = means.mean(axis=0), np.zeros((len(points), n_classes))
    votes[:, present] = softmax(-squared_distances(points - centre, means - centre) / spread, axis=1)
    return votes
