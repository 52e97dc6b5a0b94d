"""Watching a person's signal: all their trials before a fit, and one after another through a session."""

from collections import Counter, deque
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
import scipy

from bci_mtml.decoder.channel_check import (
    PERSONAL,
    STRANGER,
    ChannelCheck,
    ChannelMap,
    CheckedTrial,
    Finding,
    Findings,
    Limits,
)
from bci_mtml.decoder.covariances import mixed
from bci_mtml.decoder.recentring import Centre, RunningCentre
from bci_mtml.utils.types import Array

SCREENED = "A channel that is often bad is left out, and so is a trial with a passing trouble."
_LASTING_SHARE = 0.25  # of the trials: a trouble this common costs its channel, and a rarer one its trials
_SAMPLE = 24  # trials, enough to tell a lasting trouble or a centre
_FEWEST = 8  # trials; the centre of fewer says too little about any of them
_LASTING = 3  # trials in a row, after which the other channels count as the headset
_RECENT = 15  # trials whose median power tells a change of gain from a loud trial
_FEWEST_RECENT = 5  # of them
_ACQUAINTED = 24  # trials, after which a stranger's running centre is their own
_GAIN_CHANGE = 1.6**2


class ScreenedTrials(NamedTuple):
    covariances: Array  # of the kept trials, in the model's reference
    kept: Array
    findings: list[Findings]  # for every trial
    mixing: Array  # (channels, channels): what was done to all of them, the reference included
    gains: Array  # what every trial's power was divided by


def screened(
    covariances: Array, channel_map: ChannelMap, centre: Centre | None = None, known: bool = False
) -> ScreenedTrials:
    """`covariances` are in the amplifier's reference. `centre` is the cohort's, or the person's own if `known`.

    A channel that is bad throughout shows only against that centre, and a bad trial best against the other trials.
    """
    count = len(covariances)
    size = covariances.shape[-1]
    sample = np.linspace(0, count - 1, min(count, _SAMPLE)).astype(int)
    # With no centre, channels are expected to be alike and unrelated, which still shows gross faults.
    channel_check = ChannelCheck(centre or Centre.at(channel_map.referenced(np.eye(size)[None])), channel_map)
    checked = [channel_check.check(covariance, PERSONAL if known else STRANGER) for covariance in covariances[sample]]
    lasting = _lasting(checked, channel_map)
    findings = [lasting] * count
    kept = np.ones(count, bool)
    mixing = _mending(lasting, channel_map)
    recorded = covariances
    covariances = mixed(covariances, mixing) if lasting else covariances
    reference = np.eye(len(mixing)) - channel_map.average_reference / len(mixing)
    if count >= _FEWEST:
        checked = _against_their_centre(covariances, sample, channel_map)
        findings = [(*lasting, *trial.findings) for trial in checked]
        if more := [finding for finding in _lasting(checked, channel_map) if finding.trouble != "swapped"]:
            mixing = _mending((*lasting, *more), channel_map)
            covariances = mixed(recorded, mixing)
            checked = _against_their_centre(covariances, sample, channel_map)
        kept = np.array([trial.sound for trial in checked])
        findings = [
            tuple(dict.fromkeys([*told, *trial.findings])) for told, trial in zip(findings, checked, strict=True)
        ]
        if kept.mean() < 1 - _LASTING_SHARE:  # no exception any more, as when runs differ in gain
            gains = np.array([trial.power if _has_gain(trial) else 1 for trial in checked])
            mended = np.stack([trial.covariance / gain for trial, gain in zip(checked, gains, strict=True)])
            return ScreenedTrials(mended, np.ones(count, bool), findings, reference @ mixing, gains)
    sound = channel_map.referenced(covariances if kept.all() else covariances[kept])
    return ScreenedTrials(sound, kept, findings, reference @ mixing, np.ones(count))


def _against_their_centre(covariances: Array, sample: Array, channel_map: ChannelMap) -> list[CheckedTrial]:
    channel_check = ChannelCheck(Centre.of(channel_map.referenced(covariances[sample])), channel_map)
    return [_with_gain(channel_check.check(covariance), PERSONAL) for covariance in covariances]


def _with_gain(checked: CheckedTrial, limits: Limits) -> CheckedTrial:
    if 1 / limits.gain < checked.power < limits.gain:
        return checked
    return checked._replace(findings=(*checked.findings, Finding.of_gain(checked.power)), sound=False)


def _has_gain(checked: CheckedTrial) -> bool:
    return any(finding.trouble == "gain" for finding in checked.findings)


def _lasting(checked: list[CheckedTrial], channel_map: ChannelMap) -> Findings:
    counts = Counter(finding for trial in checked for finding in trial.findings if finding.channels)
    lasting = tuple(finding for finding, count in counts.items() if count > _LASTING_SHARE * len(checked))
    return lasting if len(channel_map.names) - len(channel_map.lost(lasting)) > channel_map.average_reference else ()


def _mending(lasting: Findings, channel_map: ChannelMap) -> Array:
    """Swapped channels are put back, bridged ones made one, and bad ones silent in the model's reference."""
    mixing: Array = np.eye(len(channel_map.names))
    bad = np.zeros(len(mixing), bool)
    for finding in lasting:
        positions = [channel_map.names.index(name) for name in finding.channels]
        if finding.trouble == "swapped":
            mixing[positions] = mixing[positions[::-1]]
        elif finding.trouble == "bridged":
            mixing[positions] = mixing[positions].mean(axis=0)
        else:
            bad[positions] = True
    mixing[bad] = channel_map.average_reference * mixing[~bad].mean(axis=0)
    return mixing


class SignalMonitor:
    def __init__(self, start: Centre, channel_map: ChannelMap, known: bool) -> None:
        """`known` says that `start` is the person's own centre."""
        self._channel_map = channel_map
        self._known = known
        self.start_at(start)
        self.gain = 1.0  # of power; trials are divided by it
        self._powers: deque[float] = deque(maxlen=_RECENT)
        self._streaks: dict[Finding, int] = {}

    def start_at(self, centre: Centre) -> None:
        self._start = self._channel_check = ChannelCheck(centre, self._channel_map)

    def check(
        self, covariance: Array, running: RunningCentre, follow: bool, without: Sequence[int] = ()
    ) -> CheckedTrial:
        """The covariance comes back at the model's gain. Unless `follow`, the trial leaves no trace."""
        if running.centre is not self._channel_check.centre:
            self._channel_check = ChannelCheck(running.centre, self._channel_map)
        limits = PERSONAL if self._known or running.weight >= min(_ACQUAINTED, running.memory_trials) else STRANGER
        lately = self._channel_map.lost(tuple(self._streaks))
        cleaned, power, found, _ = self._channel_check.check(covariance, limits, without, lately)
        # The centre may have grown used to a mild fault; its end is not a new one.
        if found and self._channel_check is not self._start:
            again = self._start.check(covariance, PERSONAL, without, lately)
            if len(again.findings) == len(without):
                cleaned, found = again.covariance, again.findings
        spoilt = Finding("artefact") in found
        if follow:
            self._streaks = {finding: self._streaks.get(finding, 0) + 1 for finding in found}
            if not spoilt:
                self._follow_gain(power)
        sound = not spoilt and all(self._streaks.get(finding, 0) >= _LASTING for finding in found)
        if _beyond(power / self.gain, limits.gain):
            return CheckedTrial(cleaned / power, power, (*found, Finding.of_gain(power)), False)
        if _beyond(self.gain, _GAIN_CHANGE if self._known else STRANGER.gain):
            level = median(self._powers)  # steadier than the gain, once it has caught up
            found = (*found, Finding.of_gain(self.gain if _beyond(level / self.gain, _GAIN_CHANGE**0.5) else level))
        return CheckedTrial(cleaned / self.gain, power, found, sound)

    def check_apart(self, covariances: Array, running: RunningCentre) -> list[CheckedTrial]:
        """Each trial is cleaned by itself. Its neighbours only help to name a gain too small to tell from one."""
        checked = [self.check(covariance, running, False) for covariance in covariances]
        if not self._known or len(checked) < _FEWEST_RECENT:
            return checked
        powers = [trial.power for trial in checked]
        levels = scipy.ndimage.median_filter(powers, min(_RECENT, len(checked)), mode="reflect")
        return [
            trial._replace(findings=(*trial.findings, Finding.of_gain(level)))
            if _beyond(level, _GAIN_CHANGE) and all(finding.trouble != "gain" for finding in trial.findings)
            else trial
            for trial, level in zip(checked, levels, strict=True)
        ]

    def _follow_gain(self, power: float) -> None:
        self._powers.append(power)
        newest = np.array(self._powers)[-_FEWEST_RECENT:] / self.gain
        if len(newest) >= _LASTING and _beyond(level := float(np.median(newest)), _GAIN_CHANGE):
            self.gain *= level


def _beyond(ratio: float, limit: float) -> bool:
    return not 1 / limit < ratio < limit
