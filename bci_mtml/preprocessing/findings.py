"""What can be wrong with a trial's signal, and how the user is told."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

Trouble = Literal["flat", "noisy", "bridged", "swapped", "unusable", "gain", "artefact"]
_MOST_TOLD = 6
_REMEDIES = {
    "flat": "Check the electrode and its lead.",
    "noisy": "Check the electrode's contact.",
    "bridged": "Look for gel between the electrodes.",
    "swapped": "Check the leads and the channels' order.",
    "gain": "Check the amplifier's gain and the units. A session that adapts makes up for it, as does calibrating.",
    "artefact": "Check the reference, the ground and the channels' order.",
}


class SignalWarning(UserWarning):
    """The answers may not be trustworthy: the signal is bad, they look wrong, or nothing is being learned."""


@dataclass(frozen=True)
class Finding:
    """One trouble in one trial. A channel is "unusable" when the caller said so; "artefact" is the whole trial."""

    trouble: Trouble
    channels: tuple[str, ...] = ()
    factor: float = 1.0  # of the amplitude, for "gain"

    @classmethod
    def of_gain(cls, power: float) -> "Finding":
        return cls("gain", factor=power**0.5)

    def __str__(self) -> str:
        return self.describe("the model's")

    def describe(self, standard: str) -> str:
        """`standard` is what a gain is measured against."""
        if self.trouble == "gain":
            rounded = float(f"{self.factor:.2g}")
            hint = " (as between millivolts and volts or microvolts)" if 500 < max(rounded, 1 / rounded) < 2000 else ""
            return f"gain about {rounded:g} times {standard}{hint}"
        return f"{' and '.join(self.channels)} {self.trouble}" if self.channels else "artefact on many channels"


Findings = tuple[Finding, ...]


def tally(findings: Iterable[Findings]) -> dict[Finding, list[int]]:
    """The trials that have each trouble, commonest first. Gains are pooled, those up and those down."""
    groups: dict[tuple[object, ...], list[tuple[int, Finding]]] = {}
    for trial, found in enumerate(findings):
        for finding in found:
            groups.setdefault((finding.trouble, finding.channels, finding.factor > 1), []).append((trial, finding))
    return {
        replace(pairs[0][1], factor=median(finding.factor for _, finding in pairs)): [trial for trial, _ in pairs]
        for pairs in sorted(groups.values(), key=len, reverse=True)
    }


def summary(findings: Sequence[Findings]) -> str:
    """Such as "C3 flat in 12 of 40 trials (first: 28)". Trials count from 0."""
    found = list(tally(findings).items())
    parts = [
        f"{finding.describe('the usual')} in {len(rows)} of {len(findings)} trials (first: {rows[0]})"
        for finding, rows in found[:_MOST_TOLD]
    ]
    return "; ".join(parts) + (f"; and {len(found) - _MOST_TOLD} rarer troubles" if len(found) > _MOST_TOLD else "")


def warn_of(findings: Sequence[Findings], source: str, outcome: str) -> None:
    """One warning for all the trials, if any has a trouble. `outcome` says what was done about it."""
    if any(findings):
        remedies = dict.fromkeys(_REMEDIES.get(finding.trouble, "") for finding in list(tally(findings))[:2])
        told = filter(None, [f"{source}: {summary(findings)}.", outcome, *remedies])
        warnings.warn(" ".join(told), SignalWarning, stacklevel=4)
