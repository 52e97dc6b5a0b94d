"""Keeping a held command out of the running centre, which would take it for drift."""

from collections.abc import Sequence

from bci_mtml.core.types import Array
from bci_mtml.online.decoding.decision import Fault
from bci_mtml.online.decoding.rest_level import LONGEST_HOLD

_CUED_SECONDS = 3.0  # a cued command lasts about this long, and the centre is to hold as much of any other


class Streak:
    """For how long one command has been the most probable class.

    It sees only the windows that the centre could follow, so decisions that are skipped to catch up change nothing.
    """

    def __init__(self, classes: Sequence[str], rest: str | None) -> None:
        self._classes = classes
        self._rest = rest
        self._name: str | None = None
        self._seconds = 0.0

    @property
    def is_held(self) -> bool:
        return _CUED_SECONDS <= self._seconds < LONGEST_HOLD

    def add(self, outcome: Array | Fault, threshold: float, seconds: float) -> bool:
        """Take the next window, and say whether it shows the same command as the last."""
        name = None if isinstance(outcome, Fault) or outcome.max() < threshold else self._classes[int(outcome.argmax())]
        goes_on = name == self._name and name not in (None, self._rest)
        self._seconds = 0 if name in (None, self._rest) else seconds + goes_on * self._seconds
        self._name = name
        return goes_on
