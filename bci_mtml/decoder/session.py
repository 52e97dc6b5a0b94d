"""Following one person through a session."""

import numpy as np

from bci_mtml.classifier import Predictions, Session
from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.model import Model
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.recentring import RunningCentre


def covariances_for(model: Model, trials: Trials) -> Array:
    features, sfreq = model.parameters["features"], model.acquisition.sfreq
    if features == "time-delay" and trials.sfreq not in (None, sfreq):
        raise InputError(f"{trials.source} is sampled at {trials.sfreq:g} Hz. Resample it to {sfreq:g} Hz.")
    return covariances_of(trials, features, sfreq)


class DecoderSession(Session):
    def __init__(self, model: Model, subject: str | None, memory: float) -> None:
        super().__init__(model.classes, model.acquisition)
        self._model, self._own = model, model.population_model if subject is None else model.subjects[subject]
        self._running = RunningCentre.starting_at(self._own.centre, memory, subject is not None)

    def channel_powers(self, n_channels: int) -> Array:
        """Each channel's variance at the current centre. Bands are summed, and delayed copies left out."""
        return np.einsum("vii->i", self._running.centre.mean)[:n_channels]

    def _classify(self, trials: Trials, adapt: bool) -> Predictions:
        covariances, hyper = covariances_for(self._model, trials), self._model.hyper
        logs = np.empty_like(covariances) if adapt else self._running.centre.logs(covariances, hyper.shrinkage)
        for index, covariance in enumerate(covariances if adapt else ()):
            logs[index], self._running = self._running.follow(covariance)
        probabilities = self._own.probabilities(logs, hyper)
        return Predictions(probabilities.argmax(axis=1), probabilities)
