"""Finding the same signal in two recordings, whatever their names, formats and labels."""

from collections import Counter

import numpy as np
from scipy.spatial import KDTree

from bci_mtml.core.types import Array

_DIRECTIONS = 16
_BLOCK_VALUES = 2**16
_SAME = 0.03  # of a trial's size: a copy in another format differs by its rounding, and another trial by about 1.4
_NEARER = 4  # times, than any trial of the same recording: the trials of a test signal are all alike


def find_copy(X: Array, sources: Array) -> tuple[str, str, int] | None:
    """The two sources that share most trials, and how many, if any do."""
    if len(set(sources.tolist())) < 2:
        return None
    directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, X[0].size)) / np.sqrt(_DIRECTIONS)
    blocks = np.array_split(X, min(len(X), 1 + X.size // _BLOCK_VALUES))
    sketches = np.concatenate([_balanced(block) @ directions.T for block in blocks])
    live = np.flatnonzero(sketches.any(axis=1))
    # Each trial's nearest alone: all pairs would be too many where a signal repeats itself.
    nearest = KDTree(sketches[live]).query(sketches[live], k=2, distance_upper_bound=_SAME)[1]
    pairs = np.unique(np.sort(live[nearest[nearest[:, 1] < len(live)]]), axis=0)
    shared: Counter[tuple[str, str]] = Counter()
    for first, second in pairs[sources[pairs[:, 0]] != sources[pairs[:, 1]]]:
        distances = np.linalg.norm(sketches - sketches[first], axis=1)
        same_source = sources == sources[first]
        same_source[first] = False
        if _NEARER * distances[second] <= distances[same_source].min(initial=np.inf):
            shared[sources[first], sources[second]] += 1
    return next(((*names, count) for names, count in shared.most_common(1)), None)


def _balanced(trials: Array) -> Array:
    """Each of length 1, with no channel louder than its median: one channel's hum could be alike in two trials."""
    sizes = np.linalg.norm(trials, axis=2)
    floors = np.median(sizes, axis=1, keepdims=True)
    weights = np.divide(1, np.maximum(sizes, floors), out=np.zeros_like(sizes), where=floors > 0)
    np.divide(weights, np.linalg.norm(weights * sizes, axis=1, keepdims=True), out=weights, where=floors > 0)
    return (weights[..., None] * trials).reshape(len(trials), -1)
