"""Checking a person's trials before anything is fitted on them."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.preprocessing.covariances import mixed
from bci_mtml.preprocessing.findings import Finding, Findings
from bci_mtml.preprocessing.quality import OWN, STRANGER, Examined, Limits, Montage, Standard
from bci_mtml.preprocessing.recentring import Centre

SCREENED = "A channel that is often bad is left out, and so is a trial with a passing trouble."
_LASTING_SHARE = 0.25  # of the trials: a trouble this common costs its channel, and a rarer one its trials
_SAMPLE = 24  # trials, enough to tell a lasting trouble or a centre
_FEWEST = 8  # trials; the centre of fewer says too little about any of them


class Screened(NamedTuple):
    covariances: Array  # of the kept trials, in the model's reference
    kept: Array
    findings: list[Findings]  # for every trial
    mixing: Array  # (channels, channels): what was done to all of them, the reference included
    gains: Array  # what every trial's power was divided by


def screened(covariances: Array, montage: Montage, centre: Centre | None = None, known: bool = False) -> Screened:
    """`covariances` are in the amplifier's reference. `centre` is the cohort's, or the person's own if `known`.

    A channel that is bad throughout shows only against that centre, and a bad trial best against the other trials.
    """
    count = len(covariances)
    size = covariances.shape[-1]
    sample = np.linspace(0, count - 1, min(count, _SAMPLE)).astype(int)
    # With no centre, channels are expected to be alike and unrelated, which still shows gross faults.
    standard = Standard(centre or Centre.at(montage.referenced(np.eye(size)[None])), montage)
    examined = [standard.examine(covariance, OWN if known else STRANGER) for covariance in covariances[sample]]
    lasting = _lasting(examined, montage)
    findings = [lasting] * count
    kept = np.ones(count, bool)
    mixing = _mending(lasting, montage)
    recorded = covariances
    covariances = mixed(covariances, mixing) if lasting else covariances
    reference = np.eye(len(mixing)) - montage.average_reference / len(mixing)
    if count >= _FEWEST:
        examined = _against_their_centre(covariances, sample, montage)
        findings = [(*lasting, *trial.findings) for trial in examined]
        if more := [finding for finding in _lasting(examined, montage) if finding.trouble != "swapped"]:
            mixing = _mending((*lasting, *more), montage)
            covariances = mixed(recorded, mixing)
            examined = _against_their_centre(covariances, sample, montage)
        kept = np.array([not trial.findings for trial in examined])
        findings = [
            tuple(dict.fromkeys([*told, *trial.findings])) for told, trial in zip(findings, examined, strict=True)
        ]
        if kept.mean() < 1 - _LASTING_SHARE:  # no exception any more, as when runs differ in gain
            gains = np.array([trial.power if _has_gain(trial) else 1 for trial in examined])
            mended = np.stack([trial.covariance / gain for trial, gain in zip(examined, gains, strict=True)])
            return Screened(mended, np.ones(count, bool), findings, reference @ mixing, gains)
    sound = montage.referenced(covariances if kept.all() else covariances[kept])
    return Screened(sound, kept, findings, reference @ mixing, np.ones(count))


def _against_their_centre(covariances: Array, sample: Array, montage: Montage) -> list[Examined]:
    standard = Standard(Centre.of(montage.referenced(covariances[sample])), montage)
    return [_with_gain(standard.examine(covariance), OWN) for covariance in covariances]


def _with_gain(examined: Examined, limits: Limits) -> Examined:
    if 1 / limits.gain < examined.power < limits.gain:
        return examined
    return examined._replace(findings=(*examined.findings, Finding.of_gain(examined.power)))


def _has_gain(examined: Examined) -> bool:
    return any(finding.trouble == "gain" for finding in examined.findings)


def _lasting(examined: list[Examined], montage: Montage) -> Findings:
    counts = Counter(finding for trial in examined for finding in trial.findings if finding.channels)
    lasting = tuple(finding for finding, count in counts.items() if count > _LASTING_SHARE * len(examined))
    return lasting if len(montage.names) - len(montage.lost(lasting)) > montage.average_reference else ()


def _mending(lasting: Findings, montage: Montage) -> Array:
    """Swapped channels are put back, bridged ones made one, and bad ones silent in the model's reference."""
    mixing: Array = np.eye(len(montage.names))
    bad = np.zeros(len(mixing), bool)
    for finding in lasting:
        positions = [montage.names.index(name) for name in finding.channels]
        if finding.trouble == "swapped":
            mixing[positions] = mixing[positions[::-1]]
        elif finding.trouble == "bridged":
            mixing[positions] = mixing[positions].mean(axis=0)
        else:
            bad[positions] = True
    mixing[bad] = montage.average_reference * mixing[~bad].mean(axis=0)
    return mixing
