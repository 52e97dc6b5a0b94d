"""Multitask metric learning for vectors and SPD matrices, as scikit-learn estimators."""

from bci_mtml.metric.classifier import MultitaskMetricClassifier
from bci_mtml.metric.multitask import MultitaskMetric

__all__ = ["MultitaskMetric", "MultitaskMetricClassifier"]
