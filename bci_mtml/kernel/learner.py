"""Kernel learning with a LogDet, Frobenius or trace-norm regulariser."""

from typing import Any

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.kernel.base import InductiveKernel
from bci_mtml.kernel.problem import KernelProblem
from bci_mtml.kernel.regularisers import LogDet, Quadratic
from bci_mtml.kernel.uzawa import KernelSolution, solve, solve_trace

REGULARISERS = ("logdet", "frobenius", "trace")


class KernelLearner(InductiveKernel):
    """Learn a kernel under which similar samples are near and others far, and that extends to unseen points.

    Parameters
    ----------
    regulariser : {"logdet", "frobenius", "trace"}
        The first two stay close to the input kernel. The trace norm gives a kernel of low rank.
    kernel : {"rbf", "linear", "log-euclidean", "precomputed"}
    width : float
        For "rbf": exp(-d^2 / (width * the mean of d^2 over the training samples)).
    n_basis : int or None
        The most landmarks (r). With more samples than this, memory grows as n r. None takes all samples.
    bounds : (float, float)
        The squared distance that similar pairs should stay below and dissimilar ones above, in `scale_`.
    slack_penalty : float
        The price of breaking the bounds (gamma), for each constrained sample up to 300.
        Lower regularises more.
    n_partners : int or None
        Partners drawn for each labelled sample from its class, and again from the others. None means 10,
        falling to 1 between 5,000 and 25,000 labels.
    tol : float
        The relative duality gap at which to stop.
    max_iter : int
    random_state : int, RandomState or None
        Draws the pairs and the landmarks.

    Attributes
    ----------
    similar_, dissimilar_ : ndarray of shape (n_pairs, 2)
    scale_ : float
        The mean squared distance of those pairs under the input kernel.
    basis_indices_ : ndarray
        The training samples that span the basis.
    eigenvalues_ : ndarray
        The positive eigenvalues of W on the basis, largest first.
    duality_gap_ : float
    n_iter_ : int
    """

    def __init__(
        self,
        regulariser: str = "logdet",
        *,
        kernel: str = "rbf",
        width: float = 1.0,
        n_basis: int | None = 500,
        bounds: tuple[float, float] = (0.1, 1.0),
        slack_penalty: float = 2.0,
        n_partners: int | None = None,
        tol: float = 1e-2,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.regulariser = regulariser
        self.kernel = kernel
        self.width = width
        self.n_basis = n_basis
        self.bounds = bounds
        self.slack_penalty = slack_penalty
        self.n_partners = n_partners
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    @property
    def _alpha(self) -> float:
        return 0.0 if self.regulariser == "trace" else 1.0

    def _solve(self, problem: KernelProblem, X: Array, points: Array, known: Array) -> KernelSolution:
        if self.regulariser == "trace":
            return solve_trace(problem, self.tol, self.max_iter)
        regulariser = LogDet() if self.regulariser == "logdet" else Quadratic(np.eye(points.shape[1]))
        return solve(problem, regulariser, self.tol, self.max_iter)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.regulariser not in REGULARISERS:
            raise InputError(f"regulariser is {self.regulariser!r}. Choose one of {', '.join(REGULARISERS)}.")
