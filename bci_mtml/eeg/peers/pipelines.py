"""What users run today, from pyRiemann's and scikit-learn's parts."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from pyriemann.classification import MDM
from pyriemann.geometry.ajd import uwedge
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.geodesic import geodesic_riemann
from pyriemann.geometry.mean import mean_riemann
from pyriemann.spatialfilters import CSP
from pyriemann.transfer import TLRotate, encode_domains
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from bci_mtml.core.spd import map_eigenvalues, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.eeg.peers.selection import choose
from bci_mtml.eeg.peers.views import Fitted, Request, Views

_CSP_FILTERS = (8, 6, 12, 4, 16)
_PHAM_CHANNELS = 32  # at 64, Pham's diagonaliser takes ten seconds a fit
_SOURCE_SHARES = (0.3, 0.15, 0.5, 0.0, 0.7)
# Chosen on development data: all the other subjects' trials together weigh as much as this many of one's own.
_SOURCE_TRIALS = 30
_TRANSFER_C = 0.3
_ROTATION_STEPS = 20


@contextmanager
def _step_limit_expected() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Convergence not reached")
        yield


@_step_limit_expected()
def _rough_diagonaliser(means: Array, **_: object) -> tuple[Array, Array]:
    """Good enough to choose the number of filters. For the final fit, Pham's is better but slow."""
    return uwedge(means, n_iter_max=30)


def csp(request: Request) -> list[Fitted]:
    """Grosse-Wentrup and Buss's multiclass CSP, which is what pyRiemann's does, then shrinkage LDA."""

    def lda() -> LinearDiscriminantAnalysis:
        return LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")

    def tuned(own: Views) -> Fitted:
        def predict(train: Array, test: Array) -> list[Array]:
            # Filters come ranked, so one decomposition serves every count.
            powers = (
                CSP(max(_CSP_FILTERS), ajd_method=_rough_diagonaliser)
                .fit(own.matrices[train], own.labels[train])
                .transform(own.matrices)
            )
            return [lda().fit(powers[train, :n], own.labels[train]).predict(powers[test, :n]) for n in _CSP_FILTERS]

        diagonaliser = "ajd_pham" if own.matrices.shape[-1] <= _PHAM_CHANNELS else _rough_diagonaliser
        pipeline = make_pipeline(CSP(choose(_CSP_FILTERS, own.labels, predict), ajd_method=diagonaliser), lda())
        with _step_limit_expected():
            return Fitted("matrices", pipeline.fit(own.matrices, own.labels))

    return list(map(tuned, request.targets))


def mdm(request: Request) -> list[Fitted]:
    return [Fitted("matrices", MDM().fit(own.matrices, own.labels)) for own in request.targets]


def ts_lr(request: Request) -> list[Fitted]:
    """The tangent space at the training mean is the recentred trials' logarithms."""
    return [
        Fitted("tangent", LogisticRegression(max_iter=1000).fit(own.tangent, own.labels)) for own in request.targets
    ]


def _transfer_head(
    vectors: list[Array], labels: list[Array], own_vectors: Array, own_labels: Array
) -> LogisticRegression:
    borrowed = sum(map(len, labels))
    weights = np.r_[np.full(borrowed, min(1, _SOURCE_TRIALS / max(borrowed, 1))), np.ones(len(own_labels))]
    X, y = np.concatenate([*vectors, own_vectors[: len(own_labels)]]), np.concatenate([*labels, own_labels])
    return LogisticRegression(C=_TRANSFER_C, max_iter=1000).fit(X, y, sample_weight=weights)


def ts_lr_transfer(request: Request) -> list[Fitted]:
    def fit(target: Views) -> Fitted:
        sources = request.sources(target)
        vectors, labels = [own.tangent for own in sources], [own.labels for own in sources]
        return Fitted("tangent", _transfer_head(vectors, labels, target.tangent, target.labels))

    return list(map(fit, request.targets))


@dataclass(frozen=True)
class _NearestMean:
    classes_: Array
    means: Array

    def predict_proba(self, matrices: Array) -> Array:
        return softmax(-(np.stack([distance_riemann(matrices, mean) for mean in self.means], axis=1) ** 2), axis=1)


def _class_means(matrices: Array, labels: Array) -> dict[int, Array]:
    return {label: mean_riemann(matrices[labels == label], tol=1e-4) for label in np.unique(labels)}


def weighted_means(own: dict[int, Array], borrowed: dict[int, Array], source_share: float) -> _NearestMean:
    """MDWM's class means. A class that only one side has takes that side's mean."""
    classes, either = sorted(own | borrowed), borrowed | own
    means = [geodesic_riemann(either[label], borrowed.get(label, either[label]), source_share) for label in classes]
    return _NearestMean(np.array(classes), np.stack(means))


def mdwm(request: Request) -> list[Fitted]:
    """pyRiemann's MDWM on recentred trials, from its parts, so that the sources' means are computed once."""

    def tuned(target: Views) -> Fitted:
        borrowed, labels = {}, target.labels
        if sources := request.sources(target):
            borrowed = _class_means(
                np.concatenate([own.recentred for own in sources]),
                np.concatenate([own.labels for own in sources]),
            )

        def predict(train: Array, test: Array) -> list[Array]:
            own = _class_means(target.recentred[train], labels[train])
            heads = [weighted_means(own, borrowed, share) for share in _SOURCE_SHARES]
            return [head.classes_[head.predict_proba(target.recentred[test]).argmax(axis=1)] for head in heads]

        share = choose(_SOURCE_SHARES, labels, predict) if len(labels) and sources else 0
        return Fitted(
            "recentred",
            weighted_means(_class_means(target.recentred[: len(labels)], labels), borrowed, share),
        )

    return list(map(tuned, request.targets))


def rpa(request: Request) -> list[Fitted]:
    """Riemannian Procrustes analysis: recentre, stretch and rotate each source, then `ts-lr-transfer`'s head."""
    means = {id(own): _class_means(own.recentred, own.labels) for own in request.cohort}

    def aligned(source: Views, target: Views) -> Array:
        stretch = np.sqrt(np.mean(target.logs**2) / np.mean(source.logs**2))
        own, theirs = means[id(target)], means[id(source)]
        if not (classes := sorted(own.keys() & theirs.keys())):
            return stretch * source.tangent
        stretched = map_eigenvalues(np.stack([theirs[label] for label in classes]), lambda values: values**stretch)
        anchors = np.concatenate([stretched, [own[label] for label in classes]])
        _, coded = encode_domains(anchors, np.array(classes * 2), np.repeat(["source", "target"], len(classes)))
        with _step_limit_expected():
            rotation = TLRotate("target", maxiter=_ROTATION_STEPS).fit(anchors, coded).rotations_["source"]
        return stretch * to_vectors(rotation @ source.logs @ rotation.T)

    def fit(target: Views) -> Fitted:
        sources = request.sources(target)
        vectors, labels = [aligned(own, target) for own in sources], [own.labels for own in sources]
        return Fitted("tangent", _transfer_head(vectors, labels, target.tangent, target.labels))

    return list(map(fit, request.targets))
