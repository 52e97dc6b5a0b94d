"""Geometries: how a sample and a metric M = U Uᵀ give a point in Euclidean space.

Samples are stacks of shape (n, rows, d), which `embed` makes of the user's data. The metric is d × d.
"""

from collections.abc import Callable
from dataclasses import dataclass

from bci_mtml.utils.spd import matrix_logs, to_vectors
from bci_mtml.utils.types import Array


@dataclass(frozen=True)
class OneSided:
    """‖D U‖² for the difference D of two samples, which is linear in M. A vector is a sample of one row."""

    embed: Callable[[Array], Array]
    linear = True

    def project(self, samples: Array, factor: Array) -> Array:
        """Points (n, p) whose Euclidean distances are those of the metric `factor @ factor.T`."""
        return (samples.reshape(-1, len(factor)) @ factor).reshape(len(samples), -1)

    def factor_gradient(self, samples: Array, factor: Array, point_gradient: Array) -> Array:
        """Pull a gradient in the points back to the factor."""
        rows = samples.reshape(-1, len(factor))
        return rows.T @ point_gradient.reshape(len(rows), -1)


class TwoSided:
    """‖Uᵀ D U‖² = tr(M D M D) for the difference D of two matrix logarithms."""

    embed = staticmethod(matrix_logs)
    linear = False

    def project(self, samples: Array, factor: Array) -> Array:
        return self.congruence(samples, factor).reshape(len(samples), -1)

    @staticmethod
    def congruence(samples: Array, factor: Array) -> Array:
        return factor.mT @ samples @ factor

    def factor_gradient(self, samples: Array, factor: Array, point_gradient: Array) -> Array:
        rank = factor.shape[1]
        return 2 * (samples @ factor @ point_gradient.reshape(len(samples), rank, rank)).sum(axis=0)


Geometry = OneSided | TwoSided
GEOMETRIES: dict[str, Geometry] = {
    "vector": OneSided(lambda X: X[:, None]),
    "one-sided": OneSided(matrix_logs),
    "two-sided": TwoSided(),
    "tangent": OneSided(lambda X: to_vectors(matrix_logs(X))[:, None]),
}
LINEAR_GEOMETRIES = {name for name, geometry in GEOMETRIES.items() if geometry.linear}
