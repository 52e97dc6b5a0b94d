"""One of our methods or a user's estimator, as a classifier under the contract."""

from typing import Any

from pyriemann.estimation import Covariances

from bci_mtml.baselines.adapters import PerSubject, Pooled, wants_cohort
from bci_mtml.classifier import TrialClassifier
from bci_mtml.core.types import Array
from bci_mtml.core.validation import Kind
from bci_mtml.evaluation.method_names import Source
from bci_mtml.evaluation.user_code import parameters
from bci_mtml.methods import METHODS
from bci_mtml.reference import ReferenceDecoder

# Their steps would take a covariance for a short epoch, without a word.
_OF_EPOCHS = ("mne.decoding", "pyriemann.estimation", "moabb.pipelines.features")
_OF_COVARIANCES = ("Covariances", "Shrinkage", "Vectorizer")


class GivenCovariances(Covariances):
    """Takes the place of a `Covariances` step, and keeps its parameters for a search that names them."""

    def transform(self, X: Array) -> Array:
        return X


def build(source: Source, rank: int | None, seed: int, kind: Kind) -> TrialClassifier:
    if isinstance(source, str):
        return METHODS[source].build(rank, seed)
    estimator = source.build(seed)
    if isinstance(estimator, TrialClassifier):
        return estimator.build() if isinstance(estimator, ReferenceDecoder) else estimator
    for name in covariance_steps(estimator) if kind == "covariances" else ():
        estimator.set_params(**{name: GivenCovariances()})
    return Pooled(estimator) if wants_cohort(estimator) else PerSubject(estimator)


def covariance_steps(estimator: Any) -> list[str]:
    return [name for name, step in parameters(estimator).items() if type(step) is Covariances]


def needs_epochs(source: Source) -> bool:
    if isinstance(source, str):
        return METHODS[source].needs_epochs
    steps = map(type, parameters(source.build(0)).values())
    return any(step.__module__.startswith(_OF_EPOCHS) and step.__name__ not in _OF_COVARIANCES for step in steps)
