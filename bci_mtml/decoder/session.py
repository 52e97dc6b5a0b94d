"""Following one person through a session, and learning from it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bci_mtml.classifier import Predictions, Session, unused_name
from bci_mtml.core.groups import group_name
from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.calibration import calibrated
from bci_mtml.decoder.learner import Learner
from bci_mtml.decoder.model import Model
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.recentring import RunningCentre

if TYPE_CHECKING:
    from bci_mtml.decoder.estimator import MultitaskDecoder


def covariances_for(model: Model, trials: Trials) -> Array:
    return covariances_of(trials, model.parameters["features"], model.acquisition.sfreq)


class DecoderSession(Session):
    def __init__(
        self, model: Model, subject: str | None, memory: float, learn: bool, wrap: Callable[[Model], "MultitaskDecoder"]
    ) -> None:
        super().__init__(model.classes, model.acquisition)
        self._model, self._subject, self._learns, self._wrap = model, subject, learn, wrap
        start = model.population_model if subject is None else model.subjects[subject]
        self._running = RunningCentre.starting_at(start.centre, memory, subject is not None)
        self._learner = Learner(model, subject)

    def to_decoder(self, subject: object = None, *, extend: bool = True) -> "MultitaskDecoder":
        """The model calibrated on the trials that this session has learned from, and on the person's earlier ones."""
        name = group_name(subject) if subject is not None else self._subject or unused_name(self._model.subjects)
        model, (covariances, labels) = self._model, self._learner.trials()
        if extend and self._subject is not None:
            model = replace(model, subjects={**model.subjects, name: model.subjects[self._subject]})
        extend = extend and self._subject is not None
        return self._wrap(calibrated(model, name, covariances, labels, np.zeros(len(labels)), extend))

    def _classify(self, trials: Trials, adapt: bool) -> Predictions:
        covariances = covariances_for(self._model, trials)
        if adapt:
            pairs = zip(covariances, trials.codes(self.classes_), strict=True)
            probabilities = np.concatenate([self._step(covariance, label) for covariance, label in pairs])
        else:
            logs = self._running.centre.logs(covariances, self._model.hyper.shrinkage)
            probabilities = self._learner.probabilities(logs, self._running.settled)
        return Predictions(probabilities.argmax(axis=1), probabilities)

    def _step(self, covariance: Array, label: int) -> Array:
        settled = self._running.settled
        logs, self._running = self._running.follow(covariance)
        probabilities = self._learner.probabilities(logs[None], settled)
        if self._learns or label >= 0:
            self._learner.add(covariance, logs, label, self._running.centre)
            self._learner.refit()
        return probabilities

    def _update(self, trials: Trials) -> None:
        for covariance, label in zip(covariances_for(self._model, trials), trials.codes(self.classes_), strict=True):
            if not self._learner.relabel(covariance, label):
                logs, self._running = self._running.follow(covariance)
                self._learner.add(covariance, logs, label, self._running.centre)
        self._learner.refit()

    def channel_powers(self, n_channels: int) -> Array:
        return np.einsum("vii->i", self._running.centre.mean)[:n_channels]
