"""Signs that a decoder's answers cannot be trusted: too few are right, or nearly all name one class.

Each check gives a message, to follow the name of whose trials they are, or None.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import bdtr, bdtrc

from bci_mtml.core.groups import group_name
from bci_mtml.core.types import Array

BELOW_CHANCE = "below chance"
ONE_CLASS = "one class"
FEWEST_ANSWERS = 15
_NEARLY_ALL = 0.9
_ALPHA, _FAMILY_ALPHA = 0.01, 0.05  # for one check, and for all the checks of a study together


def confusion_matrix(truth: Array, chosen: Array, n_classes: int) -> Array:
    """Both are positions among the classes. A trial whose `truth` is −1 has no label, and is not counted."""
    cells = (truth * n_classes + chosen)[truth >= 0]
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def below_chance(confusion: Array, classes: Sequence[object] | Array, n_checks: int = 1) -> str | None:
    """Of all classes, or of any two. The true classes are the rows. `n_checks` is how many people are checked."""
    alpha = min(_ALPHA, _FAMILY_ALPHA / n_checks)
    pairs = list(map(list, combinations(range(len(classes)), 2))) if len(classes) > 2 else []
    candidates = [("the accuracy", confusion, alpha)] + [
        (
            f"between {classes[pair[0]]} and {classes[pair[1]]}, the accuracy",
            confusion[pair][:, pair],
            alpha / len(pairs),
        )
        for pair in pairs
    ]
    for what, counts, limit in candidates:
        n_trials = int(counts.sum())
        n_right = int(counts.trace())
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
    n_trials = int(answers.sum())
    commonest = int(answers.argmax())
    count = int(answers[commonest])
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
