"""Who is a member of a cohort, and so must not be decoded by a model that has learned their trials.

Either of two things gives a member away. The ripple of a trial's spectrum is as good as random, and survives another
filter, reference or rate, but needs epochs that start alike. A run's mean covariance depends on the head and on how
the cap sat that day, and hardly on the window, but needs enough channels.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bci_mtml.datasets.channels import channel_key
from bci_mtml.datasets.trials import Trials, rows_by
from bci_mtml.datasets.units import total_power
from bci_mtml.decoder.covariances import average_referenced, covariances_of
from bci_mtml.decoder.recentring import Centre
from bci_mtml.utils.errors import warn
from bci_mtml.utils.types import Array

FEWEST_CHANNELS = 8  # for the mean to survive another window; on fewer, two people's can be as alike as one person's
_MOST_CHANNELS, _MOST_RUNS, _MOST_TRIALS = 24, 3, 64  # of the person in question: more only take longer
_LOW, _HIGH = 9, 29  # Hz
_SECONDS = 2  # of each trial
_STARTS = (0, 0.5)  # a window that opens at the cue holds the usual one half a second later
_FEWEST_STEPS = 8
_FEWEST_TO_CHECK = 4  # trials
_SAME_TRIAL = 5.5  # standard deviations of chance
_FEWEST_SHARED = 3  # trials
# The distance between means by their rank: about two thirds of the least between two of PhysioNet's people.
_SAME_HEAD = {2: 0, 3: 0.01, 4: 0.06, 7: 0.22, 14: 0.38, 21: 0.46}


@dataclass(frozen=True, kw_only=True, eq=False)
class Signature:
    """What one person is recognised by. Neither a signal nor a label can be had from it."""

    pair: Array  # (channels,): the weights that give C3 less C4, or else the first channel less the last
    ripples: Array  # (trials, steps) of that signal; without epochs and their rate there are no steps
    roots: Array  # (runs, entries): the upper triangle of the root of each run's mean covariance

    @classmethod
    def of(cls, trials: Trials) -> Self:
        """From one person's trials, on the cohort's channels."""
        size = trials.X.shape[1]
        keys = [channel_key(name) for name in trials.ch_names or ()]
        left, right = (keys.index("C3"), keys.index("C4")) if {"C3", "C4"} <= set(keys) else (0, -1)
        pair = np.eye(size)[left] - np.eye(size)[right]
        seconds = min(trials.X.shape[2] / trials.sfreq, _SECONDS) if trials.sfreq else 0
        ripples = _ripples(trials, pair, round((_HIGH - _LOW) * seconds))
        roots = Centre.at(np.stack([_levelled(trials.view(rows)).mean(axis=0) for rows in _runs(trials)])).root
        upper = roots[:, *np.triu_indices(size)]
        return cls(pair=pair, ripples=ripples.astype(np.float16), roots=upper.astype(np.float16))

    def means(self, mixing: Array) -> Array:
        """The mean covariance of `mixing @ signal` in each run, and in all together."""
        rows, columns = np.triu_indices(len(self.pair))
        roots = np.empty((len(self.roots), len(self.pair), len(self.pair)))
        roots[:, rows, columns] = roots[:, columns, rows] = self.roots
        factors = mixing @ roots
        means = factors @ factors.mT
        return np.concatenate([means, means.mean(axis=0, keepdims=True)])


@dataclass(frozen=True, kw_only=True, eq=False)
class Members:
    """A cohort's people, as a model on the user's cap knows them."""

    title: str  # of the cohort
    signatures: dict[str, Signature]
    mixing: Array  # (the user's channels, the cohort's)
    sfreq: float | None  # of their recordings
    _latest: dict[int, list[str]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, cohort: Trials) -> Self:
        signatures = {name: Signature.of(trials) for name, trials in cohort.by_subject().items()}
        return cls(title=cohort.source, signatures=signatures, mixing=np.eye(cohort.X.shape[1]), sfreq=cohort.sfreq)

    def pick(self, channels: Sequence[int]) -> Self:
        return replace(self, mixing=self.mixing[list(channels)])

    def among(self, people: Collection[Trials]) -> list[str]:
        """The members whose trials these are, with a warning that they are left out."""
        found = [name for trials in people for name in self._recognised(trials)]
        if found := list(dict.fromkeys(found)):
            warn(f"Some trials look like those of subject {', '.join(found)} of {self.title}, who is left out of it.")
        elif any(not is_recognisable(trials) and trials.sfreq in (None, self.sfreq) for trials in people):
            warn(
                f"On under {FEWEST_CHANNELS} channels, the people of {self.title} cannot be recognised but by epochs "
                "of C3 and C4 and their rate. If these trials come from it, leave their subject out of the cohort, or "
                "scores are too high."
            )
        return found

    def of_these(self, trials: Trials) -> list[str]:
        """Single trials are not looked at, which keeps a decision quick."""
        return self._recognised(trials) if len(trials) >= _FEWEST_TO_CHECK else []

    def _recognised(self, trials: Trials) -> list[str]:
        """A session asks about the very trials for which its decoder was chosen."""
        key = hash((trials.X[..., :2].tobytes(), trials.X.shape, trials.session_runs().tobytes(), trials.sfreq))
        if (found := self._latest.get(key)) is None:
            self._latest.clear()
            found = self._latest[key] = recognised(trials, self.signatures, self.mixing)
        return found

    def warn_if_among(self, trials: Trials) -> None:
        """For a model that is fitted already, and cannot leave them out."""
        if found := self.of_these(trials):
            warn(
                f"{trials.source}: the trials look like those of subject {', '.join(found)} of {self.title}, whom the "
                "model has learned from, so its score would be too high. Use `decoder.leaving_out(trials)`."
            )


def recognised(trials: Trials, signatures: Mapping[str, Signature], mixing: Array) -> list[str]:
    """The members whose trials one person's are. `mixing` is (this person's channels, the cohort's channels)."""
    if not signatures:
        return []
    sample = trials.view(_spread(len(trials), _MOST_TRIALS))
    found = _with_same_trials(sample, signatures, mixing) | _with_same_head(trials, signatures, mixing)
    return [name for name in signatures if name in found]


def is_recognisable(trials: Trials) -> bool:
    """Whether a member's trials like these would be recognised, if they were cut as the cohort's were."""
    has_pair = {"C3", "C4"} <= set(map(channel_key, trials.ch_names or ()))
    return trials.X.shape[1] >= FEWEST_CHANNELS or (has_pair and trials.kind == "epochs" and bool(trials.sfreq))


def _with_same_trials(trials: Trials, signatures: Mapping[str, Signature], mixing: Array) -> set[str]:
    unmixing = np.linalg.pinv(mixing, rtol=1e-3)
    ours: dict[tuple[bytes, int], Array] = {}
    found = set()
    for name, member in signatures.items():
        n_steps = member.ripples.shape[1]
        if (key := (member.pair.tobytes(), n_steps)) not in ours:
            weights = member.pair @ unmixing
            ours[key] = np.stack([_ripples(trials, weights - weights.mean(), n_steps, start) for start in _STARTS])
        if ours[key].size:
            likeness = np.arctanh(0.999 * ours[key] @ member.ripples.T.astype(float))
            # Nearly all pairs of trials are unrelated, and so tell what chance gives.
            chance = max(1.48 * np.median(np.abs(likeness[0])), n_steps**-0.5)
            if (likeness.max(axis=2) > _SAME_TRIAL * chance).sum(axis=1).max() >= _FEWEST_SHARED:
                found.add(name)
    return found


def _with_same_head(trials: Trials, signatures: Mapping[str, Signature], mixing: Array) -> set[str]:
    channels = _spread(len(mixing), _MOST_CHANNELS)
    picked = np.eye(len(mixing))[channels]
    picked -= picked.mean(axis=0)  # the reference is unknown
    theirs = [member.means(picked @ mixing) for member in signatures.values()]
    runs = _runs(trials)
    parts = [runs[index] for index in _spread(len(runs), _MOST_RUNS)] if len(runs) > 1 else []
    parts.append(_spread(len(trials), _MOST_TRIALS))
    needed = np.unique(np.concatenate(parts))
    covariances = _levelled(trials.view(needed))
    found = set()
    for rows in parts:
        centre = Centre.at(picked @ covariances[np.isin(needed, rows)].mean(axis=0) @ picked.T)
        # The data's own directions count, since ICA or a flat channel may have removed some.
        rank = len(channels) - round(np.trace(centre.null))
        ratios = (np.linalg.eigvalsh(centre.whitener @ means @ centre.whitener)[:, -rank:] for means in theirs)
        distances = np.array([np.log(np.maximum(values, 1e-300)).std(axis=1).min() for values in ratios])
        limit = np.interp(rank, list(_SAME_HEAD), list(_SAME_HEAD.values()))
        if len(distances) > 1:  # where all heads are alike, as simulated ones can be, a likeness says nothing
            limit = min(limit, 0.5 * np.median(np.sort(distances)[1:]))
        found |= {name for name, distance in zip(signatures, distances, strict=True) if distance < limit}
    return found


def _ripples(trials: Trials, weights: Array, n_steps: int, start: float = 0) -> Array:
    """The relative steps of each trial's amplitude from one frequency to the next, as a unit vector."""
    if trials.kind != "epochs" or not trials.sfreq or n_steps < _FEWEST_STEPS:
        return np.empty((len(trials), 0))
    first, length = round(start * trials.sfreq), round(n_steps / (_HIGH - _LOW) * trials.sfreq)
    signal = weights @ trials.X[..., first : first + length]
    phases = 2 * np.pi * np.outer(np.arange(signal.shape[1]) / trials.sfreq, np.linspace(_LOW, _HIGH, n_steps + 1))
    amplitudes = np.hypot(signal @ np.cos(phases), signal @ np.sin(phases)) + 1e-300
    steps = np.diff(amplitudes) / (amplitudes[:, 1:] + amplitudes[:, :-1])
    return steps / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-300)


def _levelled(trials: Trials) -> Array:
    """Covariances against the average reference. Equal power keeps an artefact from pulling their mean away."""
    covariances = average_referenced(covariances_of(trials)[:, 0], trials.X.shape[1])
    return covariances / np.maximum(total_power(covariances), 1e-300)[:, None, None]


def _runs(trials: Trials) -> list[Array]:
    return list(rows_by([trials.session_runs()]).values())


def _spread(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
