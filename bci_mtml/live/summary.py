"""How a day's cued trials went, in figures and in plain words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bci_mtml.core.chance import FEWEST_FOR_CONTROL, USABLE_ACCURACY, Verdict, chance_level, needed_to_beat, verdict
from bci_mtml.report.wording import count

_WORDS = {
    Verdict.TOO_FEW_TRIALS: (
        "Too few trials to tell",
        f"It takes {FEWEST_FOR_CONTROL} trials, of two or more classes.",
    ),
    Verdict.GUESSING: ("No control yet", "Guessing could do that. Check the electrodes, rest, and try another run."),
    Verdict.UNRELIABLE: (
        "Some control, not yet reliable",
        f"That beats guessing, but steering needs {USABLE_ACCURACY:.0%}.",
    ),
    Verdict.CONTROL: ("This person has control", "That beats guessing, and is enough to try free control."),
}


@dataclass(frozen=True)
class Score:
    """`answer` is the most probable of the run's `classes`, before the trial was learned from."""

    cue: str
    answer: str
    classes: tuple[str, ...]


def summarise(scores: Sequence[Score], classes: Sequence[str]) -> dict[str, Any]:
    """Of the trials in which the choice was among `classes`: others have another chance level."""
    alike = [score for score in scores if set(score.classes) == set(classes)]
    pairs, cues = Counter((score.cue, score.answer) for score in alike), Counter(score.cue for score in alike)
    chance = chance_level(cues, len(classes))
    seen, right = np.arange(1, len(alike) + 1), np.cumsum([score.cue == score.answer for score in alike], dtype=int)
    needed = needed_to_beat(chance, seen)
    headline, advice = _in_words(cues, int(right[-1])) if alike else ("No trials yet", "")
    return {
        "classes": list(classes),
        "accuracy": (right / seen).tolist(),
        "bound": (needed / seen).tolist(),
        "chance": chance,
        "confusion": [[pairs[cue, answer] for answer in classes] for cue in classes],
        "others": len(scores) - len(alike),
        "headline": headline,
        "advice": advice,
    }


def _in_words(cues: Counter[str], n_right: int) -> tuple[str, str]:
    headline, advice = _WORDS[verdict(cues, n_right)]
    return headline, f"{n_right} of {count(cues.total(), 'trial')} right ({n_right / cues.total():.0%}). {advice}"
