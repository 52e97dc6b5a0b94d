"""When samples were taken, from the times at which their packets arrived."""

import numpy as np

from bci_mtml.core.types import Array

_LONGEST_BURST = 1.0  # seconds; OpenBCI's dongle may hold samples back for half of that
_LATE = 0.1
_CATCH_UP_SECONDS = 1.5
_DRIFT = 0.02  # the share by which the true rate may fall short of the declared one
_FASTEST_FALL = 0.5  # of the time between samples, so that the times still rise


class EvenStamps:
    """Spaces samples by the rate, and keeps them near the least delay with which they arrive.

    The times jump only over samples that are known to be lost, and where the delay rises for good. With `is_recorded`,
    stamps that run faster than the rate are not followed: nothing else has to agree with them.
    """

    def __init__(self, sfreq: float, is_recorded: bool = False) -> None:
        self._sfreq = sfreq
        self._rise = _DRIFT / sfreq
        self._fall = 0.0 if is_recorded else _FASTEST_FALL / sfreq
        self._count = 0
        self._delay: float | None = None
        self._late_delays: list[float] = []

    def __call__(self, arrivals: Array, n_lost: Array) -> Array:
        positions = self._count + np.cumsum(1 + n_lost)
        self._count = int(positions[-1])
        regular = positions / self._sfreq
        # A sample was taken no later than those that follow it in the same burst allow.
        delays = np.minimum.accumulate((arrivals - regular)[::-1])[::-1]
        return regular + np.array([self._follow(delay) for delay in delays.tolist()])

    def _follow(self, delay: float) -> float:
        if self._delay is None:
            self._delay = delay
        lateness = delay - self._delay
        if lateness <= _LATE:
            self._delay += min(max(lateness, -self._fall), self._rise)
        elif lateness > _LONGEST_BURST:
            self._delay = delay
        elif len(self._late_delays) < _CATCH_UP_SECONDS * self._sfreq:
            self._late_delays.append(delay)
            return self._delay
        else:
            self._delay = min(self._late_delays)
        self._late_delays.clear()
        return self._delay
