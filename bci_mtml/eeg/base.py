"""What the decoder and its peers share as scikit-learn classifiers of trials."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from bci_mtml.core.errors import InputError
from bci_mtml.eeg.inputs import Batch, read_batch

# A pipeline built from YAML cannot call set_fit_request, so what MOABB offers is requested by default.
MOABB_REQUESTS = dict.fromkeys(["subjects", "X_target_unlabeled", "X_target_labeled", "y_target_labeled"], True)


class TrialClassifier(ClassifierMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def target_batches(unlabelled: Any, labelled: Any, y: ArrayLike | None) -> list[Batch]:
    """MOABB's calibration trials. They come as raw epochs, whatever steps precede ours in a pipeline."""
    batches = [] if labelled is None else [read_batch(labelled).told(y=y)]
    if batches and batches[0].y is None:
        raise InputError("X_target_labeled came without y_target_labeled. Give both.")
    return batches if unlabelled is None else [*batches, read_batch(unlabelled).without_labels()]
