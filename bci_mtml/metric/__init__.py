"""Multitask metric learning for vectors and SPD matrices, as scikit-learn estimators."""

from bci_mtml.metric.anchor import AnchorMetric
from bci_mtml.metric.classifier import MultitaskMetricClassifier
from bci_mtml.metric.frobenius import FrobeniusMetric
from bci_mtml.metric.guarantees import Guarantees, diagnose
from bci_mtml.metric.lmnn import MultitaskLMNN
from bci_mtml.metric.multitask import MultitaskMetric

__all__ = [
    "AnchorMetric",
    "FrobeniusMetric",
    "Guarantees",
    "MultitaskLMNN",
    "MultitaskMetric",
    "MultitaskMetricClassifier",
    "diagnose",
]
