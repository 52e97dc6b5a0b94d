"""Collecting a new person's trials during a stream, and calibrating on them."""

import logging
from collections import Counter, deque

import numpy as np

from bci_mtml.core.errors import InputError
from bci_mtml.core.limits import memory_limit
from bci_mtml.core.types import Array
from bci_mtml.decoder.estimator import MultitaskDecoder

logger = logging.getLogger(__name__)

MAX_TRIALS = 1000
_FEWEST_PER_CLASS = 2  # before that, the trials' mean is a worse centre than the running one
_GROWTH = 0.05  # refitting for every trial would stall a long run for no gain


class Calibration:
    """The newest trials of one person. Each fit starts from the same cohort model, so errors do not pile up."""

    def __init__(self, cohort: MultitaskDecoder, subject: object, n_channels: int, n_samples: int) -> None:
        self._cohort, self._subject = cohort, subject
        # An upper bound on what a fit takes for each trial, so that none is refused in the middle of a run.
        numbers = 4 * n_channels * n_samples + 16 * len(cohort.classes_) * n_channels**2
        self._most = int(np.clip(memory_limit() / (8 * numbers), 2, MAX_TRIALS))
        self._trials: deque[tuple[Array, str]] = deque(maxlen=self._most)
        self._unfitted = 0

    def counts(self) -> dict[str, int]:
        counts = Counter(label for _, label in self._trials)
        return {name: counts[name] for name in map(str, self._cohort.classes_)}

    def add(self, epoch: Array, label: str) -> None:
        self._trials.append((epoch.copy(), label))
        self._unfitted += 1
        if len(self._trials) == self._most - 1:
            logger.warning("Calibration holds %d trials at most; new ones replace the oldest.", self._most)

    @property
    def is_due(self) -> bool:
        grown = self._unfitted > _GROWTH * len(self._trials)
        return grown and min(self.counts().values()) >= _FEWEST_PER_CLASS

    def fit(self) -> MultitaskDecoder:
        if len(self._trials) < 2:
            raise InputError(f"Calibration needs 2 trials or more, and has {len(self._trials)}.")
        epochs, labels = zip(*self._trials, strict=True)
        self._unfitted = 0
        return self._cohort.calibrate(np.stack(epochs), np.array(labels), subject=self._subject)
