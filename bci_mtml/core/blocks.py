"""Symmetric matrices of several sizes as one sample: a block-diagonal matrix, kept as its blocks."""

from collections.abc import Sequence

import numpy as np

from bci_mtml.core.spd import to_matrices, to_vectors
from bci_mtml.core.types import Array

Blocks = tuple[Array, ...]  # each (..., views, size, size): the matrices of one size, stacked
Layout = Sequence[tuple[int, int]]  # the views and the size of each block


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
