"""Comparing a trial's covariance with a centre, channel by channel, and taking bad channels out of it.

Whatever goes wrong with an electrode adds a signal along that channel's direction. Whitened, the power along it is
what the other channels fail to predict, which shows a fault long before the channel's own power does. Projecting the
direction out leaves the trial as a model for the remaining channels sees it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.decoder.covariances import COVARIANCE, FeatureSpec, average_referenced, broadband_of
from bci_mtml.decoder.recentring import Centre
from bci_mtml.utils.errors import warn
from bci_mtml.utils.types import Array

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
_SILENT = 1e-6  # of the median power: flat in the centre too, as a reference is
_WEAK, _SUSPECT = 0.1, 6  # a channel with this little power and this much residual is nearly flat
_DEAD, _RELATED = 0.01, 0.5  # a channel with this little of the others' power, and no such correlation with any
_SPARSE_CAP = 22  # channels; more predict each other so well that a muscle's twitch would pass for a fault
_RELAPSE = 4
_SWAP_GAIN = 5  # times that swapping two channels back must shrink the worst residual
_MOST_BAD = 0.25  # of the channels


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
        warn(" ".join(told), SignalWarning)


@dataclass(frozen=True, eq=False)
class ChannelMap:
    names: tuple[str, ...]
    average_reference: bool
    n_broad_views: int = 1

    @classmethod
    def of(
        cls, names: Sequence[str] | None, count: int, average_reference: bool, features: FeatureSpec = COVARIANCE
    ) -> "ChannelMap":
        names = tuple(names or (f"channel {index}" for index in range(count)))
        return cls(names, average_reference, features.n_broad_views)

    def referenced(self, covariances: Array) -> Array:
        return average_referenced(covariances, len(self.names)) if self.average_reference else covariances

    def broadband(self, covariance: Array) -> Array:
        """(channels, channels), whatever the features."""
        return broadband_of(covariance, len(self.names), self.n_broad_views)

    def directions(self, channels: Sequence[int], size: int) -> Array:
        """(size, directions). Time-delay features hold every channel twice."""
        axes = np.eye(len(self.names))[:, list(channels)]
        return np.kron(np.eye(size // len(axes)), axes - self.average_reference * axes.mean(axis=0))

    def swapped(self, covariances: Array, pair: Sequence[int]) -> Array:
        order = np.arange(covariances.shape[-1]).reshape(-1, len(self.names))
        order[:, list(pair)] = order[:, list(pair)[::-1]]
        return covariances[..., order.ravel(), :][..., order.ravel()]

    def lost(self, findings: Findings) -> tuple[int, ...]:
        """The positions of the channels that these troubles cost."""
        names = {name for finding in findings if finding.trouble != "swapped" for name in finding.channels}
        return tuple(sorted(map(self.names.index, names)))

    def finding(self, trouble: Trouble, *channels: int) -> Finding:
        return Finding(trouble, tuple(self.names[index] for index in sorted(channels)))


class Limits(NamedTuple):
    """Ratios of power to what the centre leads one to expect."""

    flat: float
    bridged: float  # for the difference between two channels
    residual: float
    loud: float  # the least power of a channel that is called noisy
    gain: float  # for one trial, either way


PERSONAL = Limits(flat=0.01, bridged=0.005, residual=30, loud=0, gain=3.5**2)
STRANGER = Limits(flat=1e-3, bridged=1e-4, residual=500, loud=25, gain=6**2)  # the centre is of other heads


class CheckedTrial(NamedTuple):
    covariance: Array  # in the model's reference, without the bad channels
    power: float  # the trial's, over the centre's
    findings: Findings
    sound: bool  # fit to be learned from


class ChannelCheck:
    """Finds the channels of a trial that are not as a centre leads one to expect."""

    def __init__(self, centre: Centre, channel_map: ChannelMap) -> None:
        self.centre = centre
        self._channel_map = channel_map
        self._mean = channel_map.broadband(centre.mean)
        plain = centre.root.shape == (1, *self._mean.shape)
        self._whitener = centre.whitener[0] if plain else Centre.at(self._mean).whitener
        self._precision = self._whitener @ self._whitener
        powers = np.diag(self._mean)
        self._live = powers > _SILENT * _middle(powers)
        self._powers = np.where(self._live, powers, np.inf)
        self._residuals = np.where(self._live, np.diag(self._precision), np.inf)
        differences = _differences(self._mean)
        apart = np.outer(self._live, self._live) & (differences > _SILENT * _middle(powers))
        self._pairs = np.flatnonzero(np.triu(apart, 1))
        self._differences = differences.flat[self._pairs]

    def check(
        self, covariance: Array, limits: Limits = PERSONAL, without: Sequence[int] = (), lately: Sequence[int] = ()
    ) -> CheckedTrial:
        """`covariance` (views, d, d) is in the amplifier's reference.

        `without` are channels known to be bad. Those that were bad `lately` have to be clearly better to come back.
        """
        channel_map = self._channel_map
        bad = list(without)
        found = [channel_map.finding("unusable", index) for index in bad]
        if bad:
            lost = np.isin(np.arange(covariance.shape[-1]) % len(channel_map.names), bad)
            covariance = np.where(lost | lost[:, None], 0, covariance)
        recorded = channel_map.broadband(covariance)
        differences = _differences(recorded).flat[self._pairs] / self._differences
        # Against an average, one bad channel spoils every power, but only its own differences.
        powers = np.diag(recorded) / (1 if channel_map.average_reference else self._powers)
        typical = _middle(powers[self._live & (powers > 0)])
        power = _middle(differences) if channel_map.average_reference else typical
        if not power > 0:
            return CheckedTrial(self.centre.all_views.mean, 1, (Finding("artefact"),), False)
        powers = powers / typical

        flat = (STRANGER if channel_map.average_reference else limits).flat
        for index in np.flatnonzero(self._live & ((powers < flat) | _dead(recorded))).tolist():
            if index not in bad:
                bad.append(index)
                found.append(channel_map.finding("flat", index))
        if len(close := self._pairs[differences < limits.bridged * power]):
            for pair in zip(*np.divmod(close, len(powers)), strict=True):
                if not set(pair) & set(bad):
                    bad += pair
                    found.append(channel_map.finding("bridged", *pair))

        most = max(1 + (len(powers) > 3), int(_MOST_BAD * len(powers)))
        while len(bad) <= most:
            cleaned = self._without(covariance, bad)
            broadband = channel_map.broadband(cleaned) / power
            residuals = self._residuals_of(broadband)
            if residuals[worst := int(residuals.argmax())] < _SUSPECT:
                break
            # Noise on all channels raises every residual, and is no one channel's fault.
            level = max(1.0, _middle(np.linalg.eigvalsh(self._whitener @ broadband @ self._whitener)))
            noisy = limits.residual * level * max(1, len(powers) / _SPARSE_CAP)
            if limits is PERSONAL and (partner := self._swapped_with(worst, broadband, residuals[worst])) is not None:
                covariance = channel_map.swapped(covariance, (worst, partner))
                powers[[worst, partner]] = 1
                found.append(channel_map.finding("swapped", worst, partner))
                most -= 1
            elif powers[worst] < _WEAK and residuals[worst] > _SUSPECT * level and limits is PERSONAL:
                bad.append(worst)
                found.append(channel_map.finding("flat", worst))
            elif residuals[worst] > noisy / (_RELAPSE if worst in lately else 1) and powers[worst] > limits.loud:
                bad.append(worst)
                found.append(channel_map.finding("noisy", worst))
            else:
                found += [Finding("artefact")] if level > limits.residual and limits is PERSONAL else []
                break
        else:
            cleaned = self._without(covariance, bad)
            residuals = np.ones(len(powers))
            found = [*(finding for finding in found if finding.trouble in ("flat", "unusable")), Finding("artefact")]
        step = MICROVOLTS_PER_VOLT**2
        unit = step if power < step**-0.75 else 1 / step if power > step**0.75 else 1
        # Rhythms and muscles change one of these measures a lot. Only the amplifier changes both.
        measures = [
            unit * measure for measure in (_middle(differences) or power, power * _middle(residuals[self._live]))
        ]
        cleaned = cleaned * unit if unit != 1 else cleaned
        return CheckedTrial(cleaned, sorted([*measures, 1])[1], tuple(found), not found)

    def _residuals_of(self, broadband: Array) -> Array:
        return np.vecdot(self._precision @ broadband, self._precision) / self._residuals

    def _swapped_with(self, channel: int, broadband: Array, residual: float) -> int | None:
        """The channel whose exchange with this one makes the trial usual, if there is one."""
        precision = self._precision
        product = self._precision @ broadband
        # tr(G⁻¹ P C P) − tr(G⁻¹ C), for each exchange P = I − u uᵀ with u = e_channel − e_other.
        of_precision, of_trial, of_product = (
            _differences(matrix)[channel] for matrix in (precision, broadband, product)
        )
        change = of_precision * of_trial - 2 * of_product
        partner = int(change.argmin())
        after = self._residuals_of(self._channel_map.swapped(broadband, (channel, partner)))
        return partner if after.max() < min(residual / _SWAP_GAIN, 2 * _SUSPECT) else None

    def _without(self, covariance: Array, channels: Sequence[int]) -> Array:
        """Each of these channels replaced by its regression on the others, plus a residual as large as theirs."""
        covariance = self._channel_map.referenced(covariance)
        if not channels:
            return covariance
        directions = self._channel_map.directions(channels, covariance.shape[-1])
        residual = directions @ np.linalg.pinv(directions.T @ self._precisions @ directions, 1e-10) @ directions.T
        regression = np.eye(len(directions)) - residual @ self._precisions
        predicted = regression @ covariance @ regression.mT
        others = np.einsum("vij,vji->v", self._precisions, self.centre.all_views.mean - residual)
        level = np.einsum("vij,vji->v", self._precisions, predicted) / np.maximum(others, 1)
        return predicted + level[:, None, None] * residual

    @cached_property
    def _precisions(self) -> Array:
        return self.centre.all_views.whitener @ self.centre.all_views.whitener


def _dead(recorded: Array) -> Array:
    """Channels with only the amplifier's noise. One beside the reference is weak too, but like its neighbours."""
    powers = np.diag(recorded)
    if powers.min() >= _DEAD * powers.max():
        return np.zeros(len(powers), bool)
    related = recorded**2 > _RELATED**2 * np.outer(powers, powers)
    on_scalp = related.sum(axis=1) > 1
    level = _middle(powers[on_scalp if 2 * on_scalp.sum() >= len(powers) > 3 else powers > 0])
    weak = powers < _DEAD * level
    return weak & ~related[:, ~weak].any(axis=1)


def _differences(matrix: Array) -> Array:
    """uᵀ M u for the difference u of each two channels."""
    diagonal = np.diag(matrix)
    return diagonal[:, None] + diagonal - matrix - matrix.T


def _middle(values: Array) -> float:
    """The lower median, which for two values is not the noisy one; 0 of none."""
    return float(np.partition(values, (len(values) - 1) // 2)[(len(values) - 1) // 2]) if len(values) else 0
