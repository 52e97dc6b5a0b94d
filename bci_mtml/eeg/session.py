"""Following one person through a session."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.eeg.alignment import RunningCentre
from bci_mtml.eeg.parts import Person


class Session:
    """A person's model whose centre follows drift. It uses no labels, and the decoder stays as it was."""

    def __init__(
        self, person: Person, running: RunningCentre, classes: Array, covariances: Callable[[Any], Array]
    ) -> None:
        self.classes_ = classes
        self._person, self._running, self._covariances = person, running, covariances

    def predict_proba(self, X: Any, *, adapt: bool = False) -> Array:
        """With `adapt`, trials are taken in order, and each moves the centre after its own prediction."""
        return self.probabilities(self._covariances(X), adapt=adapt)

    def probabilities(self, covariances: Array, *, adapt: bool = False) -> Array:
        """The same from `covariances_of`, for a caller that has checked its signal already."""
        if not adapt:
            return self._person.probabilities(self._running.centre.logs(covariances))
        return self._person.probabilities(np.stack([self._running.follow(trial) for trial in covariances]))

    def channel_powers(self, n_channels: int) -> Array:
        """Each channel's variance at the current centre. Bands are summed, and delayed copies left out."""
        return np.einsum("vii->i", self._running.centre.mean)[:n_channels]

    def predict(self, X: Any, *, adapt: bool = False) -> Array:
        return self.classes_[self.predict_proba(X, adapt=adapt).argmax(axis=1)]
