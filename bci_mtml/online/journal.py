"""Saying, without flooding the log, when decoding stops, resumes or falls behind."""

import logging
import math
import time
from collections import Counter

from bci_mtml.online.decision import Decision

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 5.0
_UNIT_HINT = " If this lasts, check the electrodes and the stream's unit (--scale)."
_HINTS = {"artefact": _UNIT_HINT, "weak": _UNIT_HINT, "gap": " If the time stamps only jitter, raise --max-gap."}


class Journal:
    def __init__(self) -> None:
        self._statuses: Counter[str] = Counter()
        self._fault: str | None = None
        self._skipped, self._unreported, self._reported_at = 0, 0, -math.inf

    def note(self, decision: Decision) -> None:
        self._statuses[decision.status] += 1
        fault = decision.status if decision.fault else None
        if fault and fault != self._fault:
            logger.warning("Abstaining: %s.%s", decision.fault, _HINTS.get(fault, ""))
        elif self._fault and not fault:
            logger.info("The signal is good again.")
        self._fault = fault
        self._skipped += decision.skipped
        self._unreported += decision.skipped
        if self._unreported and time.monotonic() - self._reported_at > _QUIET_SECONDS:
            logger.warning("Fell behind, and skipped %d windows to the newest.", self._unreported)
            self._unreported, self._reported_at = 0, time.monotonic()

    def summary(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self._statuses.most_common())
        skipped = f" {self._skipped} more were skipped to catch up." if self._skipped else ""
        return f"Decisions: {counts or 'none'}.{skipped}"
