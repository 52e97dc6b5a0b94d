"""pyRiemann's ways of borrowing from other subjects, from its parts, so that the sources' share is computed once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.geodesic import geodesic_riemann
from pyriemann.geometry.mean import mean_riemann
from pyriemann.transfer import TLRotate, encode_domains
from scipy.special import softmax

from bci_mtml.evaluation.baselines.base import (
    Baseline,
    CohortFeatures,
    Features,
    Form,
    RefitPolicy,
    TargetModel,
    choose,
)
from bci_mtml.evaluation.baselines.tangent import BandLogistic, logistic
from bci_mtml.utils.errors import ignoring
from bci_mtml.utils.spd import map_eigenvalues, to_vectors
from bci_mtml.utils.types import Array

_SOURCE_SHARES = (0.3, 0.15, 0.5, 0.0, 0.7)
# Chosen on development data: all the other subjects' trials together weigh as much as this many of one's own.
_SOURCE_TRIALS = 30
_BANDS_SOURCE_TRIALS = 100
_TRANSFER_C = 0.3
_ROTATION_STEPS = 20


class WeightedTransfer(Baseline):
    """Logistic regression on everyone's recentred tangent vectors, with the sources weighted down."""

    @property
    def refit_policy(self) -> RefitPolicy:
        return super().refit_policy if self.needs_labels else RefitPolicy(growth=1, per_class=0)

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        return self._model(cohort, target, logistic(_TRANSFER_C), "tangent", _SOURCE_TRIALS)

    def _model(
        self, cohort: CohortFeatures, target: Features, classifier: Any, form: Form, source_trials: int
    ) -> TargetModel:
        sources = list(cohort.labelled(without=target).values())
        vectors = [self._aligned(cohort, member, target) for member in sources]
        borrowed = sum(len(member.y) for member in sources)
        X = np.concatenate([*vectors, target.labelled(form)] if len(target.y) else vectors)
        y = np.concatenate([member.y for member in (*sources, target)])
        weights = np.r_[np.full(borrowed, min(1, source_trials / max(borrowed, 1))), np.ones(len(target.y))]
        return TargetModel(classifier.fit(X, y, sample_weight=weights), form)

    def _aligned(self, cohort: CohortFeatures, source: Features, target: Features) -> Array:
        return source.labelled("tangent")


class BandTransfer(WeightedTransfer):
    """The same on the decoder's bands."""

    @property
    def takes_bands(self) -> bool:
        return True

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        return self._model(cohort, target, BandLogistic(), "bands", _BANDS_SOURCE_TRIALS)

    def _aligned(self, cohort: CohortFeatures, source: Features, target: Features) -> Array:
        return source.labelled("bands")


class Procrustes(WeightedTransfer):
    """Riemannian Procrustes analysis: each source is also stretched and rotated."""

    @property
    def needs_labels(self) -> bool:
        return True

    def _aligned(self, cohort: CohortFeatures, source: Features, target: Features) -> Array:
        def means_of(person: Features) -> dict[str, Array]:
            return cohort.once(person, lambda: class_means(person.labelled("recentred"), person.y))

        stretch = np.sqrt(np.mean(target.logs**2) / np.mean(source.logs**2))
        target_means = means_of(target)
        source_means = means_of(source)
        if not (classes := sorted(target_means.keys() & source_means.keys())):
            return stretch * source.labelled("tangent")
        stretched = map_eigenvalues(
            np.stack([source_means[label] for label in classes]), lambda values: values**stretch
        )
        anchors = np.r_[stretched, [target_means[label] for label in classes]]
        domains = ["source", "target"]
        _, coded = encode_domains(anchors, np.tile(range(len(classes)), 2), np.repeat(domains, len(classes)))
        with ignoring(category=UserWarning, module="pyriemann"):  # the step limit is meant
            rotation = TLRotate("target", maxiter=_ROTATION_STEPS).fit(anchors, coded).rotations_["source"]
        return stretch * to_vectors(rotation @ source.labelled("logs") @ rotation.T)


@dataclass(frozen=True)
class _NearestMean:
    classes_: Array
    means: Array

    def predict_proba(self, matrices: Array) -> Array:
        return softmax(-(np.stack([distance_riemann(matrices, mean) for mean in self.means], axis=1) ** 2), axis=1)


def class_means(matrices: Array, labels: Array) -> dict[str, Array]:
    return {label: mean_riemann(matrices[labels == label], tol=1e-4) for label in np.unique(labels)}


def _pooled_means(sources: tuple[Features, ...]) -> dict[str, Array]:
    matrices = np.concatenate([source.labelled("recentred") for source in sources])
    return class_means(matrices, np.concatenate([source.y for source in sources]))


def weighted_means(target_means: dict[str, Array], borrowed: dict[str, Array], source_share: float) -> _NearestMean:
    """A class that only one side has takes that side's mean."""
    classes = sorted(target_means | borrowed)
    either = borrowed | target_means
    means = [geodesic_riemann(either[label], borrowed.get(label, either[label]), source_share) for label in classes]
    return _NearestMean(np.array(classes), np.stack(means))


class MDWM(Baseline):
    """The nearest of the recentred class means, each moved towards the sources'."""

    @property
    def refit_policy(self) -> RefitPolicy:
        return RefitPolicy(growth=1, per_class=2)

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        borrowed = {}
        y = target.y
        if sources := tuple(cohort.labelled(without=target).values()):
            borrowed = cohort.once(sources, lambda: _pooled_means(sources), of_sources=True)
        if not len(y):
            return TargetModel(weighted_means({}, borrowed, 0), "recentred")
        X = target.labelled("recentred")

        def predict(train: Array, test: Array) -> list[Array]:
            target_means = class_means(X[train], y[train])
            models = [weighted_means(target_means, borrowed, share) for share in _SOURCE_SHARES]
            return [model.classes_[model.predict_proba(X[test]).argmax(axis=1)] for model in models]

        share = choose(_SOURCE_SHARES, y, predict) if sources else 0
        return TargetModel(weighted_means(class_means(X, y), borrowed, share), "recentred")
