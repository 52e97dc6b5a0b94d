"""The estimators: kernel learning with a LogDet, Frobenius or trace-norm regulariser, and Trace-SSIKDR."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bci_mtml.kernel.kernels import (
    KERNELS,
    Basis,
    Gaussian,
    Kernel,
    Linear,
    kernel_distances,
    log_vectors,
    neighbour_pairs,
)
from bci_mtml.kernel.problem import (
    KernelProblem,
    KernelSolution,
    log_det,
    quadratic,
    solve,
    solve_low_rank,
    solve_trace,
)
from bci_mtml.utils.background import one_blas_thread
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.pairs import ListedPairs, distinct_pairs
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import NOT_NEGATIVE, POSITIVE, Allowed, check_parameters, one_of, whole_from

REGULARISERS = ("logdet", "frobenius", "trace")
_MOST_PARTNERS = 10
_PAIR_BUDGET = 100_000
# More samples earn a weaker regulariser. Past this many, that would mainly make the dual harder to solve.
_PRICED_SAMPLES = 300


def _class_codes(y: Array) -> Array:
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
    near, far = (np.column_stack([anchors, ring[partners.ravel()]]) for partners in (similar, dissimilar))
    return near[near[:, 0] != near[:, 1]], far


def _check_pairs(pairs: ArrayLike | None, name: str, n_samples: int) -> Array:
    """A user's pairs as an array of shape (n_pairs, 2)."""
    if pairs is None or not (given := np.asarray(pairs)).size:
        return np.empty((0, 2), dtype=int)
    if given.ndim != 2 or given.shape[1] != 2 or given.dtype.kind not in "iu":
        raise InputError(f"{name} must be pairs of row numbers of X, such as [(0, 3), (1, 2)].")
    if (bad := ((given < 0) | (given >= n_samples)).any(axis=1) | (given[:, 0] == given[:, 1])).any():
        raise InputError(f"{name} has the pair {given[bad][0].tolist()}. Give two different rows below {n_samples}.")
    return given.astype(int)


class InductiveKernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Learns W in the kernel's feature space. Outside the basis, W is alpha times the identity."""

    kernel: str
    width: float
    n_basis: int | None
    bounds: tuple[float, float]
    slack_penalty: float
    n_partners: int | None
    tol: float
    max_iter: int
    random_state: Any

    _allowed = {
        "kernel": one_of(KERNELS),
        **dict.fromkeys(["width", "slack_penalty", "tol"], POSITIVE),
        **dict.fromkeys(["n_basis", "n_partners"], whole_from(1).or_none()),
        "max_iter": whole_from(1),
        "bounds": Allowed(
            "(near, far) with 0 <= near < far", lambda ends: np.shape(ends) == (2,) and 0 <= ends[0] < ends[1] < np.inf
        ),
    }

    @property
    def _alpha(self) -> float:
        """Where the regulariser's scalar function is least."""
        return 0.0

    @abstractmethod
    def _solve(self, problem: KernelProblem, X: Array, points: Array, known: Array) -> KernelSolution:
        """`points` are the coordinates of all of X, and `known` marks those that are in a constraint."""

    @one_blas_thread()
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        similar: ArrayLike | None = None,
        dissimilar: ArrayLike | None = None,
    ) -> Self:
        """Learn from labels, from given pairs, or from both.

        Parameters
        ----------
        X : array of shape (n, features); (n, d, d) if log-Euclidean; (n, n) if precomputed
        y : array of shape (n,), optional
            Classes, with -1 for an unlabelled sample.
        similar, dissimilar : arrays of shape (n_pairs, 2), optional
            Rows of X to bring near, and to keep far.
        """
        check_parameters(self)
        # Copied, so that `set_params` changes nothing until the next fit.
        self._fitted_kernel = self.kernel
        self._fitted_alpha = self._alpha
        X = self._samples(X, reset=True)
        rng = check_random_state(self.random_state)
        self.similar_, self.dissimilar_ = self._choose_pairs(len(X), y, similar, dissimilar, rng)
        pairs = np.vstack([self.similar_, self.dissimilar_])
        known = np.bincount(pairs.ravel(), minlength=len(X)) > 0

        kernel: Kernel = None
        if self.kernel != "precomputed":
            kernel = Gaussian.for_data(X, self.width) if self.kernel == "rbf" else Linear()
        distances = kernel_distances(kernel, X, pairs)
        self._basis = Basis.spanning(kernel, X, self._choose_landmarks(known, rng))
        self.basis_indices_ = self._basis.indices
        self.scale_ = float(distances.mean())
        if not (self.scale_ > 0 and len(self.basis_indices_)):
            raise InputError("The samples do not differ under this kernel. Check X, or raise n_basis.")
        points = self._basis.coordinates(X)
        points -= points.mean(axis=0)
        points /= np.sqrt(self.scale_)

        problem = self._constrain(points[known], (known.cumsum() - 1)[pairs], distances / self.scale_)
        self._keep(self._solve(problem, X, points, known))
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Coordinates in which distance is the learned one, as far as the basis reaches."""
        check_is_fitted(self)
        return self._basis.coordinates(self._samples(X), self._factor)

    def learned_kernel(self, X: ArrayLike, Y: ArrayLike | None = None, *, base: ArrayLike | None = None) -> Array:
        """The learned kernel between any points, seen or unseen. Y defaults to X.

        With a precomputed kernel, X and Y hold kernel values against the training samples, and LogDet and
        Frobenius also need `base`, the input kernel between X and Y.
        """
        return self._compare(X, Y, base, as_distance=False)

    def squared_distances(self, X: ArrayLike, Y: ArrayLike | None = None, *, base: ArrayLike | None = None) -> Array:
        """Squared distances under `learned_kernel`. Here `base` holds the input kernel's own."""
        return self._compare(X, Y, base, as_distance=True).clip(0)

    def _compare(self, X: ArrayLike, Y: ArrayLike | None, base: ArrayLike | None, as_distance: bool) -> Array:
        check_is_fitted(self)
        first = self._samples(X)
        second = first if Y is None else self._samples(Y)
        check_memory(32 * len(first) * len(second), "Comparing these samples", "Pass a few rows at a time.")
        compare = _squared_distances if as_distance else Linear()
        left = self._basis.coordinates(first)
        right = self._basis.coordinates(second)
        learned = compare(left @ self._factor, right @ self._factor)
        kernel = self._basis.kernel
        if kernel is not None and base is not None:
            raise InputError("base is only for kernel='precomputed'. Leave it out.")
        if not self._fitted_alpha:
            return learned
        if kernel is not None:
            base = kernel.from_euclidean(compare(first, second)) if as_distance else kernel(first, second)
        elif base is None or np.shape(base) != learned.shape or not np.isfinite(base).all():
            what = "squared distances" if as_distance else "values"
            raise InputError(f"Pass base: the input kernel's {what} between X and Y, of shape {learned.shape}.")
        return learned + self._fitted_alpha * (np.asarray(base) - compare(left, right))

    def _samples(self, X: ArrayLike, reset: bool = False) -> Array:
        matrices = self._fitted_kernel == "log-euclidean"
        if len(getattr(X, "shape", ())) == 3 and not matrices:
            raise InputError("X holds matrices. Flatten them, or for covariances pass kernel='log-euclidean'.")
        samples = validate_data(self, X, reset=reset, dtype=float, allow_nd=matrices, ensure_min_samples=1 + reset)
        if reset and self.kernel == "precomputed" and samples.shape[0] != samples.shape[1]:
            raise InputError(f"A precomputed kernel must be square to fit, and X has the shape {samples.shape}.")
        return log_vectors(samples) if matrices else samples

    def _choose_pairs(self, n: int, y: Any, similar: Any, dissimilar: Any, rng: np.random.RandomState) -> list[Array]:
        near = _check_pairs(similar, "similar", n)
        far = _check_pairs(dissimilar, "dissimilar", n)
        if y is not None:
            check_consistent_length(range(n), labels := column_or_1d(y))
            same, other = draw_pairs(_class_codes(labels), self.n_partners, rng)
            near = np.vstack([near, same])
            far = np.vstack([far, other])
        elif not len(near) + len(far):
            raise InputError("fit requires y to be passed, but the target y is None. Give labels or pairs.")
        if not len(far) and not self._alpha:
            raise InputError("With no dissimilar pair, a trace penalty learns zero. Give dissimilar pairs too.")
        near = distinct_pairs(near)[0]
        far = distinct_pairs(far)[0]
        if (clash := np.isin(near @ [n, 1], far @ [n, 1])).any():
            raise InputError(f"The pair {near[clash][0].tolist()} is both similar and dissimilar. Keep one.")
        return [near, far]

    def _choose_landmarks(self, known: Array, rng: np.random.RandomState) -> Array:
        """Random samples, the constrained ones first."""
        n = len(known)
        size = min(len(known), self.n_basis or len(known))
        check_memory(8 * size * (5 * n + 6 * size), f"A basis of {size} for {n} samples", "Lower n_basis.")
        order = rng.permutation(n)
        return np.sort(order[np.argsort(~known[order], kind="stable")][:size])

    def _constrain(self, points: Array, pairs: Array, distances: Array) -> KernelProblem:
        counts = [len(self.similar_), len(self.dissimilar_)]
        # The part of a distance outside the basis cannot be learned, so it counts against the bound.
        listed = ListedPairs(pairs, len(points))
        fixed = self._alpha and self._alpha * (distances - listed.distances(points))
        cap = self.slack_penalty * min(len(points), _PRICED_SAMPLES) / np.repeat(counts, counts)
        return KernelProblem(
            points, listed, np.repeat([1.0, -1.0], counts), np.repeat(self.bounds, counts) - fixed, cap
        )

    def _keep(self, solution: KernelSolution) -> None:
        self.n_iter_ = max(1, solution.n_iter)
        self.duality_gap_ = solution.gap
        if solution.gap > self.tol:
            warn(
                f"{type(self).__name__} stopped after {solution.n_iter} steps with a duality gap of "
                f"{solution.gap:.2g}, above tol={self.tol:g}. Raise max_iter or tol, or lower slack_penalty.",
                ConvergenceWarning,
            )
        factor = solution.factor
        if factor.size:
            factor = factor @ eigh(factor.T @ factor, driver="evd", check_finite=False)[1]
        else:
            warn("The learned kernel is zero. Raise slack_penalty.")
        values = np.square(factor, dtype=float).sum(axis=0)
        order = np.argsort(-values)
        self.eigenvalues_ = values[order]
        self._n_features_out = getattr(self, "n_components", None) or max(1, len(values))
        kept = factor[:, order[: self._n_features_out]].astype(float)
        kept *= np.sign(kept[np.abs(kept).argmax(axis=0), np.arange(kept.shape[1])])
        self._factor = np.pad(kept, ((0, 0), (0, self._n_features_out - kept.shape[1])))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.three_d_array = self.kernel == "log-euclidean"
        tags.input_tags.two_d_array = self.kernel != "log-euclidean"
        return tags


def _squared_distances(X: Array, Y: Array) -> Array:
    return euclidean_distances(X - X[0], Y - X[0], squared=True)


@dataclass(eq=False, repr=False)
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

    regulariser: str = "logdet"
    _: KW_ONLY
    kernel: str = "rbf"
    width: float = 1.0
    n_basis: int | None = 500
    bounds: tuple[float, float] = (0.1, 1.0)
    slack_penalty: float = 2.0
    n_partners: int | None = None
    tol: float = 1e-2
    max_iter: int = 1000
    random_state: Any = 0

    _allowed = InductiveKernel._allowed | {"regulariser": one_of(REGULARISERS)}

    @property
    def _alpha(self) -> float:
        return 0.0 if self.regulariser == "trace" else 1.0

    def _solve(self, problem: KernelProblem, X: Array, points: Array, known: Array) -> KernelSolution:
        if self.regulariser == "trace":
            return solve_trace(problem, self.tol, self.max_iter)
        regulariser = log_det if self.regulariser == "logdet" else partial(quadratic, centre=np.eye(points.shape[1]))
        return solve(problem, regulariser, self.tol, self.max_iter)


@dataclass(eq=False, repr=False)
class TraceSSIKDR(InductiveKernel):
    """Embed samples, unseen ones too, in a few dimensions, from a few labels and many unlabelled samples.

    The regulariser is τ tr W + ½‖W‖². Other parameters and attributes are those of `KernelLearner`.

    Parameters
    ----------
    n_components : int or None
        The leading directions of W to keep; None keeps all. Columns past W's rank are zero.
    trace_penalty : float
        The paper's tau. Higher gives a lower rank.
    n_neighbors : int
        Each unlabelled sample is kept close to this many neighbours.
    neighbour_penalty : float
        The pull on all neighbours, as a multiple of the pull on all similar pairs.

    Attributes
    ----------
    neighbours_ : ndarray of shape (n_pairs, 2)
    """

    n_components: int | None = 2
    _: KW_ONLY
    kernel: str = "rbf"
    width: float = 0.5
    n_basis: int | None = 500
    trace_penalty: float = 1.0
    n_neighbors: int = 5
    neighbour_penalty: float = 7.0
    bounds: tuple[float, float] = (0.0, 1.0)
    slack_penalty: float = 10.0
    n_partners: int | None = None
    tol: float = 1e-2
    max_iter: int = 1000
    random_state: Any = 0

    _allowed = InductiveKernel._allowed | {
        **dict.fromkeys(["trace_penalty", "neighbour_penalty"], NOT_NEGATIVE),
        "n_neighbors": whole_from(1),
        "n_components": whole_from(1).or_none(),
    }

    def _solve(self, problem: KernelProblem, X: Array, points: Array, known: Array) -> KernelSolution:
        self.neighbours_ = np.empty((0, 2), dtype=int)
        if self.neighbour_penalty and not known.all():
            pairs = neighbour_pairs(self._basis.kernel, X, self.n_neighbors)
            self.neighbours_ = pairs = distinct_pairs(pairs[~known[pairs].all(axis=1)])[0]
            added = self.neighbour_penalty * problem.cap[problem.sign < 0].sum()
            # Their bound of zero is always broken, so their multipliers stay at the cap and are summed once.
            pull = ListedPairs(pairs, len(X)).scatter(np.full(len(pairs), added / len(pairs)), points)
            # The dissimilar pairs push back by as much more, or the pull could make the solution zero.
            cap = problem.cap * np.where(problem.sign < 0, 1 + self.neighbour_penalty, 1)
            problem = problem._replace(cap=cap, pull=pull)
        # The basis is K-orthonormal, so the eigenvectors that this regulariser keeps are those of C K.
        return solve_low_rank(problem, self.trace_penalty, self.tol, self.max_iter)
