"""From each window's probabilities to a command, an abstention or rest."""

import math

from bci_mtml.core.types import Array
from bci_mtml.online.decision import Status


class Selector:
    """Smooths the probabilities over `smoothing` seconds. `rest` is the position of the class that is no command."""

    def __init__(self, smoothing: float, rest: int | None, false_activations: float) -> None:
        self._smoothing, self._rest = smoothing, rest
        self._mean: Array | None = None

    def reset(self) -> None:
        self._mean = None

    def __call__(self, probabilities: Array, elapsed: float, threshold: float) -> tuple[Array, int, Status]:
        """The smoothed probabilities, the best class's position, and whether it is a command."""
        if self._smoothing and self._mean is not None:
            kept = math.exp(-elapsed / self._smoothing)
            probabilities = kept * self._mean + (1 - kept) * probabilities
        self._mean, best = probabilities, int(probabilities.argmax())
        if best == self._rest:
            return probabilities, best, "rest"
        return probabilities, best, "ok" if probabilities[best] >= threshold else "unsure"
