"""Saying, without flooding the log, when decoding stops, resumes, loses a channel or falls behind."""

import logging
import math
import time
from collections import Counter

from bci_mtml.online.decision import Decision
from bci_mtml.preprocessing.findings import Finding

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 5.0
_UNIT_HINT = " If this lasts, check the electrodes and the stream's unit (--scale)."
_HINTS = {"artefact": _UNIT_HINT, "weak": _UNIT_HINT, "gap": " If the time stamps only jitter, raise --max-gap."}


class Journal:
    def __init__(self) -> None:
        self._statuses: Counter[str] = Counter()
        self._without: Counter[str] = Counter()
        self._hits: Counter[bool] = Counter()
        self._fault: str | None = None
        self._troubled_at: dict[str, float] = {}
        self._other_gain_at = -math.inf
        self._skipped, self._unreported, self._reported_at = 0, 0, -math.inf

    def note(self, decision: Decision) -> None:
        self._statuses[decision.status] += 1
        fault = decision.status if decision.fault else None
        if fault and fault != self._fault:
            logger.warning("Abstaining: %s.%s", decision.fault, _HINTS.get(fault, ""))
        elif self._fault and not fault:
            logger.info("The signal is good again.")
        self._fault = fault
        if not fault:
            self._note_channels(decision)
        self._note_gain(decision)
        self._skipped += decision.skipped
        self._unreported += decision.skipped
        if self._unreported and time.monotonic() - self._reported_at > _QUIET_SECONDS:
            logger.warning("Fell behind, and skipped %d windows to the newest.", self._unreported)
            self._unreported, self._reported_at = 0, time.monotonic()

    def note_trial(self, is_right: bool) -> None:
        self._hits[is_right] += 1

    def summary(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self._statuses.most_common())
        parts = [f"Decisions: {counts or 'none'}."]
        if self._skipped:
            parts.append(f"{self._skipped} more were skipped to catch up.")
        if self._without:
            worst = ", ".join(f"{name} in {count}" for name, count in self._without.most_common(5))
            parts.append(f"Bad channels: {worst}.")
        if self._hits:
            parts.append(f"Cued trials, each scored before learning: {self._hits[True]} of {self._hits.total()} right.")
        return " ".join(parts)

    def _note_channels(self, decision: Decision) -> None:
        """A channel that comes and goes is told of once, until it has stayed good for a while."""
        self._without.update(decision.channels)
        for name, state in decision.troubles.items():
            if name not in self._troubled_at:
                outcome = "as if it were in its place" if state == "swapped" else "without it"
                logger.warning("The channel %s is %s. Decoding goes on %s.", name, state, outcome)
            self._troubled_at[name] = decision.time
        for name in [name for name, last in self._troubled_at.items() if abs(decision.time - last) > _QUIET_SECONDS]:
            logger.info("The channel %s is good again.", name)
            del self._troubled_at[name]

    def _note_gain(self, decision: Decision) -> None:
        if decision.gain == 1:
            return
        if abs(decision.time - self._other_gain_at) > _QUIET_SECONDS:
            gain = Finding("gain", factor=decision.gain)
            logger.warning("The signal has a %s. If this lasts, check the amplifier and --scale.", gain)
        self._other_gain_at = decision.time
