"""Batched functions of symmetric matrices, and of block-diagonal ones that are kept as their blocks."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import isqrt

import numpy as np

from bci_mtml.utils.background import in_threads
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

_ROUNDING = 1e-4  # relative; covers matrices stored in single precision
_PART_VALUES = 2**14


Blocks = tuple[Array, ...]  # each (..., views, size, size): the matrices of one size, stacked
Layout = Sequence[tuple[int, int]]  # the views and the size of each block


def map_eigenvalues(matrices: Array, function: Callable[[Array], Array]) -> Array:
    """Apply `function` to the eigenvalues of each matrix in (..., d, d)."""

    def mapped(part: Array) -> Array:
        values, vectors = np.linalg.eigh(part)
        return from_eigenvalues(function(values), vectors)

    return in_parts(mapped, matrices)


def in_parts(work: Callable[[Array], Array], matrices: Array) -> Array:
    """`work(matrices)`, for work on each along the first axis by itself. A large stack is shared among the cores."""
    count = min(len(matrices), matrices.size // _PART_VALUES) if matrices.ndim > 2 else 1
    return np.concatenate(in_threads(work, np.array_split(matrices, count))) if count > 1 else work(matrices)


def from_eigenvalues(values: Array, vectors: Array) -> Array:
    return (vectors * values[..., None, :]) @ vectors.mT


def psd_power(matrices: Array, exponent: float) -> Array:
    """A positive power of positive semidefinite matrices."""
    return map_eigenvalues(matrices, lambda values: np.maximum(values, 0) ** exponent)


def matrix_logs(X: Array) -> Array:
    """The logarithms of a user's matrices (n, d, d). The first that has none is named."""
    if X.ndim != 3 or X.shape[1] != X.shape[2] or not X.size:
        raise InputError(f"X has the shape {X.shape}. Give SPD matrices (samples, d, d), such as epochs' covariances.")

    def refuse(bad: Array, fault: str) -> None:
        if bad.any():
            raise InputError(f"Matrix {bad.argmax()} of X (counting from 0) {fault}")

    largest = np.abs(X).max(axis=(1, 2))
    refuse(~np.isfinite(largest), "has NaN or infinite values. Drop or repair it.")
    refuse(np.abs(X - X.mT).max(axis=(1, 2)) > _ROUNDING * largest, "is not symmetric. Give covariances, not epochs.")
    values, vectors = np.linalg.eigh(X)
    refuse(
        values[:, 0] <= values[:, -1] * X.shape[1] * np.finfo(float).eps,
        "is not positive definite. Estimate covariances with shrinkage, or drop the channels that depend on others.",
    )
    return from_eigenvalues(np.log(values), vectors)


def to_vectors(matrices: Array) -> Array:
    """Upper triangles, off-diagonal entries times √2, so that norms and inner products are kept."""
    size = matrices.shape[-1]
    upper, weights, _ = _triangle(size)
    return matrices.reshape(*matrices.shape[:-2], size * size).take(upper, axis=-1) * weights


def to_matrices(vectors: Array) -> Array:
    """The inverse of `to_vectors`."""
    _, weights, square = _triangle(isqrt(2 * vectors.shape[-1]))
    return (vectors / weights).take(square, axis=-1)


@lru_cache(maxsize=8)
def _triangle(size: int) -> tuple[Array, Array, Array]:
    rows, columns = np.triu_indices(size)
    square = np.empty((size, size), dtype=np.intp)
    square[rows, columns] = square[columns, rows] = np.arange(len(rows))
    return rows * size + columns, np.where(rows == columns, 1, np.sqrt(2)), square


def layout_of(blocks: Blocks) -> Layout:
    return [(block.shape[-3], block.shape[-1]) for block in blocks]


def lengths(layout: Layout) -> list[int]:
    return [views * size * (size + 1) // 2 for views, size in layout]


def joined(blocks: Sequence[Array]) -> Array:
    """(..., features), with the blocks' norms and inner products."""
    parts = [
        to_vectors(block).reshape(*block.shape[:-3], length)
        for block, length in zip(blocks, lengths(layout_of(tuple(blocks))), strict=True)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def parts_of(vectors: Array, layout: Layout) -> list[Array]:
    """Each block's share of the vectors."""
    parts = []
    start = 0
    for length in lengths(layout):
        parts.append(vectors[..., start : start + length])
        start += length
    return parts


def split(vectors: Array, layout: Layout) -> Blocks:
    """The inverse of `joined`."""
    return tuple(
        to_matrices(part.reshape(*part.shape[:-1], views, part.shape[-1] // views))
        for part, (views, _) in zip(parts_of(vectors, layout), layout, strict=True)
    )
