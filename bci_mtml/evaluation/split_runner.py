"""Fitting any method on one split, and predicting its test trials."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.data.trials import Trials
from bci_mtml.eeg.alignment import Centre, RunningCentre
from bci_mtml.eeg.decoder import MultitaskDecoder
from bci_mtml.eeg.inputs import read_batch
from bci_mtml.eeg.peers.registry import DECODERS, PEERS
from bci_mtml.eeg.peers.views import Request, Views, positive_definite
from bci_mtml.evaluation.protocols import Split


@dataclass(frozen=True)
class Predictions:
    """Each tested subject's class probabilities, and the seconds of the fit for all of them."""

    probabilities: dict[str, Array]
    fit_seconds: float


class SplitRunner:
    """Holds what the methods of one split share. With `adapt`, every method's centre follows the test trials."""

    def __init__(self, trials: Trials, classes: Array, split: Split, adapt: bool, seed: int) -> None:
        self.split = split
        self._trials, self._classes, self._adapt, self._seed = trials, classes, adapt, seed

    def predict(self, method: str, rank: int | None = None) -> Predictions:
        return self._decoder(method) if method in DECODERS else self._peer(method, rank)

    def _decoder(self, method: str) -> Predictions:
        split, select = self.split, self._trials.select
        cohort = select(np.concatenate([rows for name, rows in split.train.items() if name != split.newcomer]))
        start = time.perf_counter()
        decoder = MultitaskDecoder(**DECODERS[method]).fit(cohort)
        if split.newcomer is not None:
            rows = split.train[split.newcomer]
            own = select(rows) if len(rows) else select(split.unlabelled).without_labels()
            decoder = decoder.calibrate(own)
        seconds, found = time.perf_counter() - start, {}
        for name, rows in split.test.items():
            found[name] = np.zeros((len(rows), len(self._classes)))
            known = np.searchsorted(self._classes, decoder.classes_)
            test = select(rows).without_labels()
            found[name][:, known] = decoder.start_session(name).predict_proba(test, adapt=self._adapt)
        return Predictions(found, seconds)

    def _peer(self, method: str, rank: int | None) -> Predictions:
        peer, train = PEERS[method], self._train
        names = [name for name in self.split.test if not peer.needs_labels or len(set(train[name].labels)) > 1]
        if not names:
            return Predictions({}, 0)
        cohort = [own for own in train.values() if len(own.labels)]
        for own in train.values():
            own.used.clear()
        ready, start = sum(own.ready_seconds() for own in train.values()), time.perf_counter()
        fitted = peer.fit(Request(cohort, [train[name] for name in names], rank, self._seed))
        seconds = time.perf_counter() - start
        # Charge for the shared forms that it read, whether it or an earlier method computed them.
        seconds += ready + sum(sum(own.used.values()) - own.ready_seconds() for own in train.values())
        models = zip(names, fitted, strict=True)
        return Predictions(
            {name: model.probabilities(self._test[name], len(self._classes)) for name, model in models},
            seconds,
        )

    def _matrices(self, rows: Array) -> Array:
        return positive_definite(read_batch(self._trials.select(rows)))

    @cached_property
    def _train(self) -> dict[str, Views]:
        def views(rows: Array) -> Views:
            if not len(rows):
                return Views(self._matrices(self.split.unlabelled))
            return Views(self._matrices(rows), np.searchsorted(self._classes, self._trials.y[rows]))

        return {name: views(rows) for name, rows in self.split.train.items()}

    @cached_property
    def _test(self) -> dict[str, Views]:
        def views(name: str) -> Views:
            matrices, centre = self._matrices(self.split.test[name]), self._train[name].centre
            return Views(_carried_back(matrices, centre) if self._adapt else matrices, centre=centre)

        return {name: views(name) for name in self.split.test}


def _carried_back(matrices: Array, centre: Array) -> Array:
    """Each trial moved from the running centre of the trials before it to the training centre."""
    start = Centre.at(centre[None])
    running, moved = RunningCentre(start), []
    for matrix in matrices:
        transport = (start.root @ running.centre.whitener + start.null)[0]
        moved.append(transport @ matrix @ transport.T)
        running.follow(matrix[None])
    return np.stack(moved)
