"""One subject's trials in the forms that the baselines take."""

from functools import cached_property
from typing import Literal

import numpy as np

from bci_mtml.core.reuse import reused
from bci_mtml.core.spd import to_vectors
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED, Trials
from bci_mtml.data.units import in_units_of
from bci_mtml.preprocessing.covariances import positive_definite
from bci_mtml.preprocessing.recentring import Centre

Form = Literal["signal", "covariances", "recentred", "logs", "tangent"]


class Features:
    """Each form is computed when first read. Training trials are centred at their own mean, labelled or not."""

    def __init__(self, trials: Trials, centre: Centre | None = None) -> None:
        self.trials, self._centre = trials, centre
        self._labelled = trials.y != UNLABELLED
        self.y, self.runs = trials.y[self._labelled], trials.session_runs()[self._labelled]

    def labelled(self, form: Form) -> Array:
        return getattr(self, form)[self._labelled]

    @property
    def signal(self) -> Array:
        return self.trials.X

    @cached_property
    def covariances(self) -> Array:
        matrices = reused(positive_definite, self.trials)
        return in_units_of(matrices, self._centre.power if self._centre else np.trace(matrices[0]))

    @cached_property
    def centre(self) -> Centre:
        return self._centre or reused(Centre.converged, self.covariances)

    @cached_property
    def recentred(self) -> Array:
        return reused(Centre.whitened, self.centre, self.covariances)

    @cached_property
    def logs(self) -> Array:
        return reused(Centre.logs, self.centre, self.covariances)

    @property
    def tangent(self) -> Array:
        return to_vectors(self.logs)
