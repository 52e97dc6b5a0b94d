"""How a person's cued trials and targets went: in figures, in plain words, and as scalp maps and spectra."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bci_mtml.datasets import load_trials
from bci_mtml.datasets.names import counted
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.online.decoder import OnlineDecoder
from bci_mtml.online.live.scheduler import CueScheduler
from bci_mtml.online.live.session_log import Score, SessionLog
from bci_mtml.online.pipeline import Pipeline
from bci_mtml.report.drawing import rendered
from bci_mtml.report.patterns import pattern_figures
from bci_mtml.report.spectra import NO_BANDS, Size, TrialSpectra, class_spectra, rhythm_figure, rhythms_of, spectra_of
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.scorecard import FEWEST_FOR_CONTROL, USABLE_ACCURACY, Scorecard, Verdict

_MOST_BAD_SHARE = 0.2  # of the day's trials, for a channel to be on the maps
_SIZE = Size(width=900, columns=1, spectra=150, bands=40)
_STAND_IN = "* In place of C3, Cz or C4: the classes differ most here."
_WORDS = {
    Verdict.TOO_FEW_TRIALS: (
        "Too few trials to tell",
        f"It takes {FEWEST_FOR_CONTROL} trials, of two or more movements. Do another cued run.",
    ),
    Verdict.GUESSING: (
        "No control yet",
        "Luck could do that, and many people start here. Check your electrodes, take a break, and try another run.",
    ),
    Verdict.UNRELIABLE: (
        "You have some control",
        f"That is more than luck, but steering needs about {USABLE_ACCURACY:.0%}. Another run may help.",
    ),
    Verdict.CONTROL: ("You have control", "That is more than luck, and enough to try free control."),
}


def summarise(scores: Sequence[Score], classes: Sequence[str]) -> dict[str, Any]:
    """Of the trials in which the choice was among `classes`: others have another chance level."""
    alike = [score for score in scores if {score.cue, score.answer} <= set(score.classes) == set(classes)]
    positions = [(classes.index(score.cue), classes.index(score.answer)) for score in alike]
    truth, chosen = np.array(positions, int).reshape(-1, 2).T
    card = Scorecard(truth, chosen, len(classes))
    accuracy, bound = card.curves
    headline, advice = "No trials yet", "Do a cued run to see how well your movements are recognised."
    if card.verdict:
        headline, advice = _WORDS[card.verdict]
        share = f"{card.is_right.sum()} of {counted(len(alike), 'trial')} ({card.accuracy:.0%})"
        advice = f"Your movement was recognised in {share}. {advice}"
    return {
        "classes": list(classes),
        "accuracy": accuracy.tolist(),
        "bound": bound.tolist(),
        "chance": card.chance or 1 / len(classes),
        "confusion": card.confusion.tolist(),
        "others": len(scores) - len(alike),
        "headline": headline,
        "advice": advice,
    }


def summary_of_day(pipeline: Pipeline, log: SessionLog) -> dict[str, Any]:
    """Of the classes of the day's latest trial. `maps` changes when the pictures do, and is empty if there are none."""
    sitting, scores = log.sitting, log.scores[log.sitting.day]
    classes = scores[-1].classes if scores else pipeline.commands
    figures = summarise(scores, classes)
    notes = {
        "This is simulated, and says nothing about real EEG.": pipeline.simulated,
        f"Left out for a bad signal: {counted(sitting.n_left_out, 'trial')}.": sitting.n_left_out,
        f"Counted apart: {counted(figures['others'], 'trial')} with another choice of movements.": figures["others"],
    }
    has_maps = pipeline.decoder and set(classes) <= {score.cue for score in scores} & set(pipeline.commands)
    days = sorted(day for day in {*log.scores, *log.targets} if log.scores[day] or log.targets[day])
    return figures | {
        "notes": " ".join(note for note, applies in notes.items() if applies),
        "today": sitting.day,
        "days": [_progress(log, day) for day in days],
        "maps": f"{sitting.day}-{len(scores)}-{sitting.n_pauses}" if has_maps else "",
        "baseline": [pipeline.rest] if sitting.n_pauses and pipeline.rest else classes,
        "bad": [name for name, n_trials in sitting.bad.items() if n_trials > _MOST_BAD_SHARE * len(scores)],
    }


def _progress(log: SessionLog, day: int) -> dict[str, Any]:
    """The trials of each choice of classes, the targets, and the median time of the hits."""
    totals = Counter(score.classes for score in log.scores[day])
    rights = Counter(score.classes for score in log.scores[day] if score.cue == score.answer)
    runs = [{"classes": classes, "right": rights[classes], "total": total} for classes, total in totals.items()]
    times = [target.seconds for target in log.targets[day] if target.hit]
    median = np.median(times or 0).item()
    return {"day": day, "runs": runs, "hits": len(times), "rings": len(log.targets[day]), "seconds": median}


def drawing(
    decoder: OnlineDecoder, scheduler: CueScheduler, summary: Mapping[str, Any], simulated: bool
) -> Callable[[], dict[str, bytes]]:
    """A function that draws the pictures of this moment, by their names. Another thread may call it."""
    log, fit = scheduler.log, None
    learned = [(trial.spectra, trial.label) for trial in scheduler.learned if trial.spectra and trial.label]
    with suppress(InputError):  # no trial has come since a restart
        fit = decoder.snapshot()

    def draw() -> dict[str, bytes]:
        model = fit() if fit else decoder.start
        patterns, subject, spectra = model.patterns(), str(model.subject_), None
        if subject not in patterns.subjects:
            return {}
        if learned:
            parts, labels = zip(*learned, strict=True)
            spectra = class_spectra(TrialSpectra.joined(parts), np.array(labels))
        if log.is_resumed:  # the trials before the crash are only in the recording
            folder, day = log.recorder.folder, f"{log.sitting.day:02}"
            with suppress(InputError):
                spectra = spectra_of(load_trials(folder, sessions=[day], preparation=model.preparation_, cache=False))
        pictures = {"maps.png": _scalp_maps(patterns, subject, summary, simulated)}
        if spectra:
            notes = [_STAND_IN] * bool(spectra.stand_ins) + [NO_BANDS] * (not patterns.bands)
            rhythms = rhythms_of("", spectra, patterns, subject)
            pictures["spectra.svg"] = rhythm_figure([rhythms], _SIZE, simulated, notes=notes).encode()
        return pictures

    return draw


def _scalp_maps(patterns: Patterns, subject: str, summary: Mapping[str, Any], simulated: bool) -> bytes:
    """The person's power during each of the summary's classes, against its mean during those of the baseline."""
    names, classes, baseline = np.array(patterns.ch_names), summary["classes"], summary["baseline"]
    is_kept = ~np.isin(names, summary["bad"]) | (len(summary["bad"]) > len(names) - 2)
    personal = dict(zip(patterns.classes, patterns.personal[patterns.subjects.index(subject)][:, is_kept], strict=True))
    changes = np.array([personal[name] for name in classes]) - np.mean([personal[name] for name in baseline], axis=0)
    titles = [name.replace("_", " ").capitalize() for name in classes]
    alone = replace(
        patterns, ch_names=(*names[is_kept],), classes=titles, shared=changes, subjects=[], personal=np.empty(0)
    )
    figure = pattern_figures(alone, simulated=simulated)["shared-patterns"]
    figure.set_size_inches(1.0 + 1.45 * len(classes), 2.1)  # small, so that its lettering is large on the page
    return rendered(figure, "png", dpi=240)
