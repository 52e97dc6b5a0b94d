"""Page's sequential test (CUSUM) between rest and each command, with hysteresis.

At rest a command's score is normal about a level. While the command is meant, it lies twice `reference` standard
deviations higher. The log-likelihood ratio of the two then grows with the score less the reference, and that is what
the test adds up. The constants come from the same runs as those of `rest_level`.
"""

import math

import numpy as np

from bci_mtml.core.types import Array

# In standard deviations: the reference for one false command a minute, and its fall with their logarithm.
_REFERENCE_AT_ONE = 2.5
_REFERENCE_SLOPE = 0.63
_LEAST_REFERENCE = 0.2
_HOLDING = 0.85  # of the reference, for the command that is running
_TAKING_OVER = 0.5  # standard deviations above the running command, for another
# The sums that decide, in standard deviations times seconds.
_TO_START = 0.4
_TO_END = 0.125


class SequentialTest:
    """`running` is the position of the command that has started, if one has. `evidence` is 1 for that alone."""

    def __init__(self, n_commands: int, false_activations: float) -> None:
        self.reference = max(_REFERENCE_AT_ONE - _REFERENCE_SLOPE * math.log(false_activations), _LEAST_REFERENCE)
        self._n_commands = n_commands
        self.reset()

    def reset(self) -> None:
        self.running: int | None = None
        self.evidence: Array = np.zeros(self._n_commands)
        self._sums: Array = np.zeros(self._n_commands)  # as shares of `_TO_START`
        self._shortfall = 0.0  # of the running command

    def update(self, deviations: Array, elapsed: float) -> None:
        """Take each command's score, in standard deviations above its level, for the last `elapsed` seconds."""
        reference = self.reference
        if self.running is not None:
            held = float(deviations[self.running])
            self._shortfall = max(0, self._shortfall + elapsed * (_HOLDING * reference - held))
            if self._shortfall >= _TO_END:
                self.running = None
            else:
                reference = max(reference, held + _TAKING_OVER)
        self._sums = np.maximum(0, self._sums + elapsed / _TO_START * (deviations - reference))
        if self._sums.max() >= 1:
            self.running = int(np.where(self._sums >= 1, deviations, -np.inf).argmax())
            self._sums[:] = self._shortfall = 0
        # The sum is zero below the reference, where a person who is learning most needs to see what helps.
        self.evidence = (np.minimum(np.maximum(deviations / reference, 0), 1) + self._sums) / 2
        if self.running is not None:
            self.evidence[self.running] = 1
