"""How a day's cued trials went, in figures and in plain words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

from bci_mtml.evaluation.statistics import ALPHA
from bci_mtml.report.wording import count

_FEWEST_TRIALS = 20
_USABLE = 0.7  # the field's usual criterion


@dataclass(frozen=True)
class Score:
    """`answer` is the most probable of the run's `classes`, before the trial was learned from."""

    cue: str
    answer: str
    classes: tuple[str, ...]


def summarise(scores: Sequence[Score], classes: Sequence[str]) -> dict[str, Any]:
    """Of the trials in which the choice was among `classes`: others have another chance level."""
    own = [score for score in scores if set(score.classes) == set(classes)]
    pairs, cues = Counter((score.cue, score.answer) for score in own), Counter(score.cue for score in own)
    # Always answering the commonest cue is guessing too.
    chance = max(cues.values()) / len(own) if len(cues) > 1 else 1 / len(classes)
    seen, right = np.arange(1, len(own) + 1), np.cumsum([score.cue == score.answer for score in own], dtype=int)
    needed = binom.ppf(1 - ALPHA, seen, chance).astype(int) + 1
    headline, advice = _verdict(len(own), int(right[-1]), int(needed[-1]), len(cues)) if own else ("No trials yet", "")
    return {
        "classes": list(classes),
        "accuracy": (right / seen).tolist(),
        "bound": (needed / seen).tolist(),
        "chance": chance,
        "confusion": [[pairs[cue, answer] for answer in classes] for cue in classes],
        "others": len(scores) - len(own),
        "headline": headline,
        "advice": advice,
    }


def _verdict(n_trials: int, right: int, needed: int, n_cued: int) -> tuple[str, str]:
    result = f"{right} of {count(n_trials, 'trial')} right ({right / n_trials:.0%})."
    if n_trials < _FEWEST_TRIALS or n_cued < 2:
        return "Too few trials to tell", f"{result} It takes {_FEWEST_TRIALS} trials, of two or more classes."
    if right < needed:
        return "No control yet", f"{result} Guessing could do that. Check the electrodes, rest, and try another run."
    if right < _USABLE * n_trials:
        return "Some control, not yet reliable", f"{result} That beats guessing, but steering needs {_USABLE:.0%}."
    return "This person has control", f"{result} That beats guessing, and is enough to try free control."
