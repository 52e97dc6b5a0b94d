"""The scores of one set of answers, what guessing scores, and the signs that answers cannot be trusted.

A run scores thousands of test sets, for each of which scikit-learn's metrics take as long as a quick method's fit.
And importing `scipy.stats` takes longer than decoding a recording. So this uses neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, bdtrc, bdtrik, rel_entr

from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import group_name

BELOW_CHANCE = "below chance"
ONE_CLASS = "one class"
FEWEST_ANSWERS = 15
_NEARLY_ALL = 0.9
_ALPHA, _FAMILY_ALPHA = 0.01, 0.05  # for one check, and for all the checks of a study together
ALPHA = 0.05
FEWEST_FOR_CONTROL = 20  # trials
USABLE_ACCURACY = 0.7  # the field's usual criterion


def confusion_matrix(truth: Array, chosen: Array, n_classes: int) -> Array:
    """Both are positions among the classes. A trial whose `truth` is −1 has no label, and is not counted."""
    cells = (truth * n_classes + chosen)[truth >= 0]
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def below_chance(confusion: Array, classes: Sequence[object] | Array, n_checks: int = 1) -> str | None:
    """Of all classes, or of any two. The true classes are the rows. `n_checks` is how many people are checked."""
    alpha = min(_ALPHA, _FAMILY_ALPHA / n_checks)
    pairs = list(combinations(range(len(classes)), 2)) if len(classes) > 2 else []
    candidates = [("the accuracy", confusion, alpha)]
    for pair in pairs:
        what = f"between {classes[pair[0]]} and {classes[pair[1]]}, the accuracy"
        candidates.append((what, confusion[np.ix_(pair, pair)], alpha / len(pairs)))
    for what, counts, limit in candidates:
        n_trials, n_right = int(counts.sum()), int(counts.trace())
        # Chance is what these same answers score when shuffled, so a leaning to a rare class is not called a swap.
        chance = counts.sum(axis=0) @ counts.sum(axis=1) / max(n_trials, 1) ** 2
        if n_trials and bdtr(n_right, n_trials, chance) < limit:
            return (
                f"{what} is significantly below chance: {n_right} of {n_trials} trials are right "
                f"({n_right / n_trials:.0%}), and guessing gets {chance:.0%}. The classes' codes may be swapped "
                "(check `events=` or the labels), or the cap mirrored (check which side C3 and C4 are on)."
            )
    return None


def one_class(answers: Array, classes: Sequence[object] | Array, cues: Array | None = None) -> str | None:
    """`answers` counts the trials given each class, and `cues` those that are known to be of each.

    Nothing is said of a few trials, or of trials that are known to be mostly of that class.
    """
    n_trials, commonest, count = int(answers.sum()), int(answers.argmax()), int(answers.max())
    if n_trials < FEWEST_ANSWERS or count < _NEARLY_ALL * n_trials:
        return None
    told = f"nearly every trial was given one class: {classes[commonest]}, for {count} of {n_trials}"
    if cues is None or not cues.any():
        return f"{told}. Unless they are all of that class, the answers cannot be trusted."
    share = cues[commonest] / cues.sum()
    if share >= _NEARLY_ALL or bdtrc(count - 1, n_trials, share) >= _ALPHA:
        return None
    return f"{told}, though {share:.0%} are of that class. The answers cannot be trusted."


def doubts(truth: Array, chosen: Array, classes: Sequence[object] | Array, n_checks: int = 1) -> dict[str, str]:
    """Both checks of one person's answers, by the name of what was found. Arguments are as in `confusion_matrix`."""
    confusion = confusion_matrix(truth, chosen, len(classes))
    if confusion.sum() >= FEWEST_ANSWERS:
        leaning = one_class(confusion.sum(axis=0), classes, confusion.sum(axis=1))
    else:
        leaning = one_class(np.bincount(chosen, minlength=len(classes)), classes)
    found = {BELOW_CHANCE: below_chance(confusion, classes, n_checks), ONE_CLASS: leaning}
    return {name: message for name, message in found.items() if message}


def label_positions(labels: Array, classes: Array) -> Array:
    """Each label's position among the classes, or −1 where it is none of them."""
    positions = {group_name(name): index for index, name in enumerate(classes)}
    return np.array([positions.get(group_name(label), -1) for label in labels.tolist()], int)


class Verdict(Enum):
    TOO_FEW_TRIALS = auto()
    GUESSING = auto()
    UNRELIABLE = auto()
    CONTROL = auto()


@dataclass(frozen=True, eq=False)
class Scorecard:
    """`truth` and `chosen` are positions among the classes, in the trials' order. An undefined score is None."""

    truth: Array
    chosen: Array
    n_classes: int
    probabilities: Array | None = None

    @cached_property
    def confusion(self) -> Array:
        return confusion_matrix(self.truth, self.chosen, self.n_classes)

    @property
    def is_right(self) -> Array:
        return np.equal(self.truth, self.chosen)

    @property
    def accuracy(self) -> float | None:
        return float(self.is_right.mean()) if len(self.truth) else None

    @property
    def balanced_accuracy(self) -> float | None:
        return mean_recall(self.confusion) if len(set(self.truth)) > 1 else None

    @property
    def kappa(self) -> float | None:
        all_pairs = len(self.truth) ** 2
        by_luck = self.confusion.sum(axis=0) @ self.confusion.sum(axis=1)
        agreed = self.confusion.trace() * len(self.truth)
        return float((agreed - by_luck) / (all_pairs - by_luck)) if by_luck < all_pairs else None

    @cached_property
    def auc(self) -> float | None:
        """The mean over the tested classes of one against the rest."""
        if self.probabilities is None or len(tested := np.unique(self.truth)) < 2:
            return None
        tested = tested[1:] if self.n_classes == 2 else tested
        return float(np.mean([_auc(self.probabilities[:, one], self.truth == one) for one in tested]))

    @property
    def chance(self) -> float | None:
        return float(chance_level(self.confusion.sum(axis=1))) if len(self.truth) else None

    @property
    def chance_bound(self) -> float | None:
        return self.chance and chance_bound(self.chance, len(self.truth))

    @property
    def bits_per_trial(self) -> float | None:
        return bits_per_trial(self.confusion)

    def bits_per_minute(self, trial_seconds: float | None) -> float | None:
        bits = self.bits_per_trial
        return None if bits is None or trial_seconds is None else bits * 60 / trial_seconds

    @property
    def curves(self) -> tuple[Array, Array]:
        """After each trial, the accuracy so far and its chance bound, which may be above 1."""
        seen = np.arange(1, len(self.truth) + 1)
        return self.is_right.cumsum() / seen, needed_to_beat(self.chance or 0, seen) / seen

    @property
    def verdict(self) -> Verdict | None:
        return self._verdicts[-1] if self._verdicts else None

    @property
    def trials_to_control(self) -> int | None:
        """From how many trials on the verdict stays that of control. None if it does not end so."""
        if self.verdict is not Verdict.CONTROL:
            return None
        return 1 + max(seen for seen, verdict in enumerate(self._verdicts, 1) if verdict is not Verdict.CONTROL)

    @cached_property
    def _verdicts(self) -> list[Verdict]:
        """After each trial."""
        cues = np.eye(self.n_classes, dtype=int)[self.truth].cumsum(axis=0)
        seen, right = cues.sum(axis=1), self.is_right.cumsum()
        failures = {
            Verdict.TOO_FEW_TRIALS: (seen < FEWEST_FOR_CONTROL) | (np.count_nonzero(cues, axis=1) < 2),
            Verdict.GUESSING: right < needed_to_beat(chance_level(cues), seen),
            Verdict.UNRELIABLE: right < USABLE_ACCURACY * seen,
        }
        return np.select(list(failures.values()), np.array(list(failures)), np.array(Verdict.CONTROL)).tolist()


def chance_level(cues: Array) -> Array:
    """Always answering the commonest cue is guessing too. The last axis of `cues` counts each class's trials."""
    return np.where(np.count_nonzero(cues, axis=-1) > 1, cues.max(axis=-1) / cues.sum(axis=-1), 1 / cues.shape[-1])


def chance_bound(chance: float, n_trials: int) -> float | None:
    """The least accuracy that beats guessing. None if so few trials cannot."""
    needed = int(needed_to_beat(chance, n_trials))
    return needed / n_trials if needed <= n_trials else None


def needed_to_beat(chance: float | Array, n_trials: ArrayLike) -> Array:
    """The fewest right answers that a one-sided binomial test accepts. It may be more than the trials."""
    quantile = np.where(np.less(chance, 1), bdtrik(1 - ALPHA, n_trials, chance), n_trials)
    nearest = np.nan_to_num(quantile).round().astype(int)
    return nearest + (bdtr(nearest, n_trials, chance) < 1 - ALPHA) + 1


def bits_per_trial(confusion: Array) -> float | None:
    """Wolpaw's information transfer rate, over the classes that were cued. None for fewer than two."""
    cues = confusion.sum(axis=1)
    if (n_cued := np.count_nonzero(cues)) < 2:
        return None
    if (accuracy := confusion.trace() / cues.sum()) <= chance_level(cues):
        return 0.0
    return float(rel_entr([accuracy, 1 - accuracy], [1 / n_cued, 1 - 1 / n_cued]).sum() / np.log(2))


def mean_recall(confusion: Array) -> float:
    counts = confusion.sum(axis=1)
    return float(np.mean(confusion.diagonal()[counts > 0] / counts[counts > 0]))


def _auc(values: Array, is_member: Array) -> float:
    """The share of pairs of a member and another in which the member is higher. A tie counts half."""
    others = np.sort(values[~is_member])
    below = others.searchsorted(values[is_member], "left") + others.searchsorted(values[is_member], "right")
    return float(below.mean() / (2 * len(others)))
