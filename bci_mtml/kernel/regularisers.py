"""Spectral regularisers f, each seen through the W that maximises <C, W> - f(W) over W >= 0."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import eigh, lapack

from bci_mtml.core.types import Array


class Maximiser(NamedTuple):
    """W = factor @ factor.T, and the maximum f*(C)."""

    factor: Array
    value: float


class Regulariser(Protocol):
    def maximise(self, C: Array) -> Maximiser | None:
        """None where the maximum is infinite."""


class LogDet:
    """f(W) = tr W - log det W - r, for which W = (I - C)^-1."""

    def maximise(self, C: Array) -> Maximiser | None:
        upper, failed = lapack.dpotrf(np.eye(len(C)) - C)
        if failed:
            return None
        return Maximiser(lapack.dtrtri(upper)[0], -2 * float(np.log(np.diag(upper)).sum()))


@dataclass(frozen=True)
class Quadratic:
    """f(W) = trace_penalty tr W + |W - centre|^2 / (2 reach), for which W keeps the positive eigenvalues."""

    centre: Array
    trace_penalty: float = 0.0
    reach: float = 1.0

    def maximise(self, C: Array) -> Maximiser:
        target = self.centre + self.reach * (C - self.trace_penalty * np.eye(len(C)))
        factor, indefinite = lapack.dpotrf(target, lower=True)
        if indefinite:
            if self.trace_penalty:  # few eigenvalues pass the threshold, so compute only those
                values, vectors = eigh(target, subset_by_value=(0, np.inf), check_finite=False)
            else:
                values, vectors = eigh(target, driver="evd", check_finite=False)
            factor = vectors[:, values > 0] * np.sqrt(values[values > 0])
            squared_norm = np.sum(values[values > 0] ** 2)
        else:
            squared_norm = np.sum(target**2)
        return Maximiser(factor, float(squared_norm - np.sum(self.centre**2)) / (2 * self.reach))
