"""Following one person through a session, and learning from it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, Self, TypeVar

import numpy as np

from bci_mtml.classifier import Predictions, Session, unused_name
from bci_mtml.core.groups import group_name
from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.calibration import calibrated, recorded_covariances
from bci_mtml.decoder.cohort_fit import montage_of
from bci_mtml.decoder.learner import Learner
from bci_mtml.decoder.model import Model, SubjectModel
from bci_mtml.decoder.montage import deprived
from bci_mtml.preprocessing.findings import Findings, warn_of
from bci_mtml.preprocessing.monitor import Checked, Monitor
from bci_mtml.preprocessing.recentring import RunningCentre
from bci_mtml.preprocessing.screening import SCREENED

Decoder = TypeVar("Decoder")
_KEPT_REFITS = 4


class DecoderSession(Session, Generic[Decoder]):
    def __init__(
        self, model: Model, subject: str | None, memory: float, learn: bool, wrap: Callable[[Model], Decoder]
    ) -> None:
        super().__init__(model.classes, model.acquisition)
        self._model, self._subject, self._learns, self._wrap = model, subject, learn, wrap
        start = model.population_model if subject is None else model.subjects[subject]
        self._running = RunningCentre.starting_at(start.centre, memory, subject is not None)
        self._learner = Learner(model, subject)
        self._start, self._montage = start, montage_of(model.acquisition)
        self._monitor = Monitor(start.centre, self._montage, subject is not None)
        self._refits: dict[tuple[int, ...], SubjectModel] = {}

    def to_decoder(self, subject: object = None, *, extend: bool = True) -> Decoder:
        """The model calibrated on the trials that this session has learned from, and on the person's earlier ones."""
        name = group_name(subject) if subject is not None else self._subject or unused_name(self._model.subjects)
        model, (covariances, labels) = self._model, self._learner.trials()
        if extend and self._subject is not None:
            model = replace(model, subjects={**model.subjects, name: model.subjects[self._subject]})
        extend = extend and self._subject is not None
        return self._wrap(
            calibrated(model, name, covariances * self._monitor.gain, labels, np.zeros(len(labels)), extend)
        )

    def snapshot(self) -> Self:
        """A cheap copy, on which another thread may call `to_decoder` while this session goes on."""
        frozen = copy.copy(self)
        frozen._learner, frozen._monitor = self._learner.snapshot(), copy.copy(self._monitor)
        return frozen

    def decode(self, covariance: Array, follow: bool = False, without: Sequence[int] = ()) -> tuple[Array, Findings]:
        """One trial's probabilities and troubles. With `follow`, the centre then moves towards it, if it is sound.

        `covariance` (views, d, d) is in the amplifier's reference. `without` are channels known to be bad.
        """
        checked, settled = self._check(covariance, follow, without), self._running.settled
        return self._learner.probabilities_of_one(self._logs(checked, follow), settled), checked.findings

    def learn(self, covariance: Array, label: int = -1, without: Sequence[int] = ()) -> bool:
        """Learn from one trial, if it is sound. `label` is a position in `classes_`. The centre stays where it is."""
        checked = self._check(covariance, False, without)
        if checked.sound:
            self._add(covariance, checked, self._logs(checked, False), label)
            self._learner.refit()
        return checked.sound

    def _classify(self, trials: Trials, adapt: bool) -> Predictions:
        covariances = recorded_covariances(self._model, trials)
        if self._subject is None and self._model.members:
            self._model.members.warn_if_among(trials)
        if adapt:
            steps = [self._step(*pair) for pair in zip(covariances, trials.codes(self.classes_), strict=True)]
            probabilities, findings = np.concatenate([own for own, _ in steps]), [own for _, own in steps]
        else:
            checked = self._monitor.check_apart(covariances, self._running)
            cleaned, findings = np.stack([own.covariance for own in checked]), [own.findings for own in checked]
            logs = self._running.centre.logs(cleaned, self._model.hyper.shrinkage)
            probabilities, losses = np.empty((len(logs), len(self.classes_))), [*map(self._montage.lost, findings)]
            for lost in set(losses):
                self._do_without(lost)
                rows = [own == lost for own in losses]
                probabilities[rows] = self._learner.probabilities(logs[rows], self._running.settled)
        warn_of(findings, trials.source, "Trials are decoded without their bad channels.")
        return Predictions(probabilities.argmax(axis=1), probabilities, findings)

    def _step(self, covariance: Array, label: int) -> tuple[Array, Findings]:
        checked, settled = self._check(covariance, True), self._running.settled
        logs = self._logs(checked, True)
        probabilities = self._learner.probabilities(logs[None], settled)
        if checked.sound and (self._learns or label >= 0):
            self._add(covariance, checked, logs, label)
            self._learner.refit()
        return probabilities, checked.findings

    def _update(self, trials: Trials) -> None:
        findings: list[Findings] = [()] * len(trials)
        pairs = zip(recorded_covariances(self._model, trials), trials.codes(self.classes_), strict=True)
        for index, (covariance, label) in enumerate(pairs):
            if not self._learner.relabel(_key(covariance), label):
                checked = self._check(covariance, True)
                findings[index] = checked.findings
                if checked.sound:
                    self._add(covariance, checked, self._logs(checked, True), label)
        self._learner.refit()
        warn_of(findings, trials.source, SCREENED)

    def _check(self, covariance: Array, follow: bool, without: Sequence[int] = ()) -> Checked:
        checked = self._monitor.check(covariance, self._running, follow, without)
        # A passing trouble is not worth the delay of a refit.
        self._do_without(self._montage.lost(checked.findings) if checked.sound else ())
        return checked

    def _do_without(self, lost: tuple[int, ...]) -> None:
        """A person's own head leans on every channel, and has to be refitted. The sources' linear heads need not."""
        if not lost or self._subject is None or not len(self._start.support):
            self._learner.voter = self._start
            return
        if lost not in self._refits:
            directions = self._montage.directions(lost, self._start.root.shape[-1])
            self._refits = dict(list(self._refits.items())[1 - _KEPT_REFITS :])
            self._refits[lost] = deprived(self._model, self._subject, directions)
        self._learner.voter = self._refits[lost]

    def _logs(self, checked: Checked, follow: bool) -> Array:
        if not (follow and checked.sound):
            return self._running.centre.logs(checked.covariance[None], self._model.hyper.shrinkage)[0]
        logs, self._running = self._running.follow(checked.covariance)
        return logs

    def _add(self, recorded: Array, checked: Checked, logs: Array, label: int) -> None:
        self._learner.add(_key(recorded), checked.covariance, logs, label, self._running.centre)

    def channel_powers(self, n_channels: int) -> Array:
        return np.einsum("vii->i", self._running.centre.mean)[:n_channels]


def _key(covariance: Array) -> float:
    return float(np.vdot(covariance, covariance))
