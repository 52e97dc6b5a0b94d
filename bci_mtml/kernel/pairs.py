"""Which pairs to constrain: drawn from labels, or given."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array

_MOST_PARTNERS = 10
_PAIR_BUDGET = 100_000


def class_codes(y: Array) -> Array:
    """Classes as 0, 1, ..., and -1 for an unlabelled sample. An array of text spells that "-1"."""
    labelled = ~((y == -1) | (y == "-1"))
    codes = np.full(len(y), -1)
    if labelled.any():
        check_classification_targets(y[labelled])
        codes[labelled] = np.unique(y[labelled], return_inverse=True)[1]
    if codes.max() < 1:
        raise InputError(
            f"y has {codes.max() + 1} class(es) besides -1, which marks an unlabelled sample. "
            "Label samples of at least two classes, and call none of them -1."
        )
    return codes


def draw_pairs(codes: Array, n_partners: int | None, rng: np.random.RandomState) -> tuple[Array, Array]:
    """For each labelled sample, random partners of its own class and as many of other classes."""
    labelled = np.flatnonzero(codes >= 0)
    if n_partners is None:
        n_partners = int(np.clip(_PAIR_BUDGET // (2 * len(labelled)), 1, _MOST_PARTNERS))
    # Sorted by class, a class is one stretch of a ring, and the other classes are the rest of that ring.
    ring = labelled[np.argsort(codes[labelled], kind="stable")]
    sizes = np.bincount(codes[ring])
    size = sizes[codes[ring], None]
    start = (sizes.cumsum() - sizes)[codes[ring], None]
    position = np.arange(len(ring))[:, None]
    same, other = rng.random_sample((2, len(ring), n_partners))
    similar = start + (position - start + 1 + (same * (size - 1)).astype(int)) % size
    dissimilar = (start + size + (other * (len(ring) - size)).astype(int)) % len(ring)
    anchors = np.repeat(ring, n_partners)
    return (
        distinct_pairs(np.column_stack([anchors, ring[similar.ravel()]])),
        distinct_pairs(np.column_stack([anchors, ring[dissimilar.ravel()]])),
    )


def distinct_pairs(pairs: Array) -> Array:
    """Each pair once, whichever way round it came, and no sample paired with itself."""
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)


def check_pairs(pairs: ArrayLike | None, name: str, n_samples: int) -> Array:
    """A user's pairs as an array of shape (n_pairs, 2)."""
    if pairs is None or not (given := np.asarray(pairs)).size:
        return np.empty((0, 2), dtype=int)
    if given.ndim != 2 or given.shape[1] != 2 or given.dtype.kind not in "iu":
        raise InputError(f"{name} must be pairs of row numbers of X, such as [(0, 3), (1, 2)].")
    if (bad := ((given < 0) | (given >= n_samples)).any(axis=1) | (given[:, 0] == given[:, 1])).any():
        raise InputError(f"{name} has the pair {given[bad][0].tolist()}. Give two different rows below {n_samples}.")
    return given.astype(int)
