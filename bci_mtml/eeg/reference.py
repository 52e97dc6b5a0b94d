"""`ReferenceDecoder`: any of the paper's methods or the baselines as a scikit-learn classifier."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bci_mtml.core.parameters import Interval, StrOptions
from bci_mtml.core.types import Array
from bci_mtml.eeg.alignment import in_units_of
from bci_mtml.eeg.base import MOABB_REQUESTS, TrialClassifier, target_batches
from bci_mtml.eeg.inputs import Batch, conform, read_batch, read_training
from bci_mtml.eeg.peers.registry import PEERS
from bci_mtml.eeg.peers.views import Request, Views, positive_definite, subject_views


class ReferenceDecoder(TrialClassifier):
    """A method of `bci-mtml evaluate`, by name, for MOABB. It decodes one person: the target.

    A method that needs the target's labels and gets none, or that cannot use other subjects, trains on all
    the labelled trials as if they were one person's, as MOABB's own pipelines do.
    """

    __metadata_request__fit = MOABB_REQUESTS
    _parameter_constraints = {
        "method": [StrOptions(set(PEERS))],
        "rank": [Interval(Integral, 1, None, closed="left"), None],
        "seed": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(self, method: str = "ts-lr", *, rank: int | None = None, seed: int = 0) -> None:
        self.method = method
        self.rank = rank
        self.seed = seed

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        X_target_unlabeled: Any = None,
        X_target_labeled: Any = None,
        y_target_labeled: ArrayLike | None = None,
    ) -> Self:
        self._validate_params()
        batch, self.classes_, labels = read_training(X, y, subjects, None)
        peer, known = PEERS[self.method], labels >= 0
        matrices, labels = positive_definite(batch)[known], labels[known]
        self._channels, self._power = (batch.ch_names, batch.X.shape[1]), np.trace(matrices[0])
        who = np.zeros(len(labels)) if batch.subjects is None else batch.subjects[known]
        cohort = [Views(matrices[who == name], labels[who == name]) for name in np.unique(who)]
        target = None
        if batches := target_batches(X_target_unlabeled, X_target_labeled, y_target_labeled):
            own = np.concatenate([self._matrices(part) for part in batches])
            target = subject_views(own, np.concatenate([part.codes(self.classes_) for part in batches]))
        if target and len(target.labels):
            cohort.append(target)
        elif peer.needs_labels or (target is None and len(cohort) == 1):
            cohort = [target := Views(matrices, labels)]
        elif target is None:
            target = Views(np.stack([subject.centre for subject in cohort]))
        self._centre, (self._fitted,) = (
            target.centre,
            peer.fit(Request(cohort, [target], self.rank, self.seed)),
        )
        return self

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        trials = Views(self._matrices(read_batch(X)), centre=self._centre)
        return self._fitted.probabilities(trials, len(self.classes_))

    def predict(self, X: Any) -> Array:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _matrices(self, batch: Batch) -> Array:
        return in_units_of(positive_definite(conform(batch, *self._channels))[:, None], self._power)[:, 0]
