"""How `predict`'s answers went for each subject, session and condition: for the terminal, as CSV, and as a page."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.datasets.trials import Trials, rows_by
from bci_mtml.decoder.channel_check import Findings, summary
from bci_mtml.report import spectra
from bci_mtml.report.data_text import table_lines
from bci_mtml.report.methods_text import on_rate
from bci_mtml.report.wording import MISSING, decimal, printable
from bci_mtml.utils import scorecard
from bci_mtml.utils.files import write_csv
from bci_mtml.utils.scorecard import Scorecard, Verdict
from bci_mtml.utils.types import Array

_BAD_SHARE = 0.05  # of the trials; every real channel has the odd artefact
_MOST_NAMED = 8
_SUMMARY_FORMAT = 2  # added the information transfer rate
_VERDICTS = {
    None: "no labels",
    Verdict.TOO_FEW_TRIALS: "too few trials to tell",
    Verdict.GUESSING: "no control",
    Verdict.UNRELIABLE: "above chance, not reliable",
    Verdict.CONTROL: "has control",
}


@dataclass(frozen=True)
class Answers:
    """A decoder's answers for a study. All have one entry a trial, but `classes`; `trials` need hold no signal."""

    trials: Trials
    classes: Array
    probabilities: Array
    findings: Sequence[Findings]
    n_channels: Array

    @cached_property
    def truth(self) -> Array:
        return scorecard.label_positions(self.trials.y, self.classes)

    @cached_property
    def chosen(self) -> Array:
        return self.probabilities.argmax(axis=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Result(Scorecard):
    """One subject's session under one condition. Scores are of the trials that have one of the model's classes."""

    subject: str
    session: str
    conditions: dict[str, str]
    n_trials: int
    n_channels: int
    bad_channels: list[str]
    signal: str
    warnings: tuple[str, ...]

    @property
    def control_text(self) -> str:
        without_control = {None: MISSING, Verdict.TOO_FEW_TRIALS: "too few"}.get(self.verdict, "never")
        return str(self.trials_to_control or without_control)


class Doubt(NamedTuple):
    kind: str
    where: str
    message: str
    rows: Array  # the positions of the trials that it is about


def results_of(answers: Answers, doubts: Sequence[Doubt]) -> list[Result]:
    """In the order of the trials. A doubt about many results marks those of them that are under chance."""
    return [_result(answers, rows, doubts) for rows in _result_rows(answers.trials)]


def _result_rows(trials: Trials) -> list[Array]:
    return list(rows_by([trials.subject, trials.session, *trials.conditions.values()]).values())


def _result(answers: Answers, rows: Array, doubts: Sequence[Doubt]) -> Result:
    trials, first, scored = answers.trials, rows[0], rows[answers.truth[rows] >= 0]
    card = Scorecard(answers.truth[scored], answers.chosen[scored], len(answers.classes), answers.probabilities[scored])
    is_under = (card.accuracy or 0) < (card.chance or 0)
    kinds = [doubt.kind for doubt in doubts if first in doubt.rows and (is_under or len(doubt.rows) == len(rows))]
    findings = [answers.findings[row] for row in rows]
    bad = Counter(name for of_trial in findings for finding in of_trial for name in finding.channels)
    return Result(
        *(card.truth, card.chosen, card.n_classes, card.probabilities),
        subject=str(trials.subject[first]),
        session=str(trials.session[first]),
        conditions={name: str(values[first]) for name, values in trials.conditions.items()},
        n_trials=len(rows),
        n_channels=int(answers.n_channels[rows].min()),
        bad_channels=[name for name, count in bad.most_common() if count >= _BAD_SHARE * len(rows)],
        signal=summary(findings),
        warnings=tuple(dict.fromkeys(kinds)),
    )


def doubts_about(answers: Answers) -> list[Doubt]:
    """The widest first. Swapped codes may show only in a whole study, and a mirrored cap only in its condition."""
    found: dict[tuple[str, bytes], Doubt] = {}
    for level in _levels(answers.trials):
        for where, rows in level.items():
            checked = scorecard.doubts(answers.truth[rows], answers.chosen[rows], answers.classes, len(level))
            for kind, message in checked.items():
                # Each result has a centre of its own, so its leaning is its own too.
                if kind == scorecard.BELOW_CHANCE or len(_result_rows(answers.trials.select(rows))) == 1:
                    found.setdefault((kind, rows.tobytes()), Doubt(kind, where, message, rows))
    return list(found.values())


def doubts_in_words(doubts: Sequence[Doubt]) -> dict[str, str]:
    """One message for each kind of doubt, however many results it concerns."""
    messages = {}
    for kind in dict.fromkeys(doubt.kind for doubt in doubts):
        first, *others = (doubt for doubt in doubts if doubt.kind == kind)
        places = [doubt.where for doubt in others[:_MOST_NAMED]]
        if unnamed := others[_MOST_NAMED:]:
            places.append(f"and {len(unnamed)} more")
        messages[kind] = f"{first.where}: {first.message}" + f" The same holds for {'; '.join(places)}." * bool(others)
    return messages


def _levels(trials: Trials) -> Iterator[dict[str, Array]]:
    """Ways to divide the trials, each part under its name."""
    subject, session = {"subject": trials.subject}, {"session": trials.session}
    yield {trials.source: np.arange(len(trials))}
    conditions = [{name: values} for name, values in trials.conditions.items()]
    by_person = [subject | condition for condition in conditions]
    for columns in [*conditions, subject, *by_person, subject | session | dict(trials.conditions)]:
        yield {
            ", ".join(f"{title} {name}" for title, name in zip(columns, names, strict=True) if name): rows
            for names, rows in rows_by(list(columns.values())).items()
        }


def _by_subject(results: Sequence[Result]) -> dict[str, list[Result]]:
    people: dict[str, list[Result]] = {}
    for result in results:
        people.setdefault(result.subject, []).append(result)
    return people


def _mean_accuracy(results: Sequence[Result]) -> tuple[float, int] | None:
    """The mean over people, each with all their trials; and how many have scored trials."""
    people = (np.concatenate([result.is_right for result in own]) for own in _by_subject(results).values())
    accuracies = [is_right.mean() for is_right in people if len(is_right)]
    return (float(np.mean(accuracies)), len(accuracies)) if accuracies else None


def write_predictions(path: Path, answers: Answers) -> None:
    trials = answers.trials
    columns = {
        "trial": np.arange(len(trials)),
        **{name: getattr(trials, name) for name in ("subject", "session", "run")},
        "label": trials.y,
        "predicted": answers.classes[answers.chosen],
        **{f"p_{name}": column for name, column in zip(answers.classes, answers.probabilities.T, strict=True)},
        "signal": np.array(["; ".join(map(str, findings)) or "ok" for findings in answers.findings]),
    }
    columns |= _beside(trials.conditions, columns)
    write_csv(path, list(columns), zip(*(column.tolist() for column in columns.values()), strict=True))


def write_summary(path: Path, results: Sequence[Result], trial_seconds: float | None) -> None:
    rows = [_summary_row(result, trial_seconds) for result in results]
    write_csv(path, list(rows[0]), (row.values() for row in rows))


def _summary_row(result: Result, trial_seconds: float | None) -> dict[str, Any]:
    scores = {
        "n_trials": result.n_trials,
        "accuracy": result.accuracy,
        "auc": result.auc,
        "trials_to_control": result.trials_to_control,
        "n_scored": len(result.is_right),
        "chance": result.chance,
        "chance_bound": result.chance_bound,
        "n_channels": result.n_channels,
        "bad_channels": "; ".join(result.bad_channels),
        "warning": "; ".join(result.warnings),
        "format": _SUMMARY_FORMAT,
        "bits_per_trial": result.bits_per_trial,
        "bits_per_minute_at_most": result.bits_per_minute(trial_seconds),
        "assumed_trial_seconds": trial_seconds,
    }
    return {"subject": result.subject, "session": result.session, **_beside(result.conditions, scores), **scores}


def _beside(conditions: Mapping[str, Any], taken: Iterable[str]) -> dict[str, Any]:
    """A manifest may have a column such as `accuracy` of its own."""
    return {f"condition_{name}" if name in taken else name: values for name, values in conditions.items()}


def _share(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1%}"


def describe_results(results: Sequence[Result]) -> str:
    """Columns that would be empty throughout are left out."""
    columns = [
        ["subject", *(result.subject for result in results)],
        ["session", *(result.session for result in results)],
        *([name, *(result.conditions[name] for result in results)] for name in results[0].conditions),
        ["trials", *(str(result.n_trials) for result in results)],
        ["accuracy", *(_share(result.accuracy) for result in results)],
        ["chance bound", *(_share(result.chance_bound) for result in results)],
        ["AUC", *(decimal(result.auc) for result in results)],
        ["trials to control", *(result.control_text for result in results)],
        ["bad channels", *(", ".join(result.bad_channels) for result in results)],
        ["warning", *(", ".join(result.warnings) for result in results)],
    ]
    shown = [column for column in columns if set(column[1:]) - {"", MISSING}]
    lines = table_lines([list(map(printable, row)) for row in zip(*shown, strict=True)])
    if (mean := _mean_accuracy(results)) and mean[1] > 1:
        lines.append(f"Mean accuracy of the {mean[1]} people: {mean[0]:.1%}")
    elif mean:
        n_scored = sum(len(result.is_right) for result in results)
        lines.append(f"Accuracy on the {n_scored} that have one of the model's classes: {mean[0]:.1%}")
    return "\n".join(lines)


def write_page(
    path: Path,
    title: str,
    results: Sequence[Result],
    cautions: Sequence[str],
    facts: Mapping[str, str],
    *,
    rhythms: Mapping[str, Sequence[spectra.Rhythms]],
    no_spectra: str,
    simulated: bool,
    trial_seconds: float | None,
    methods: str,
) -> None:
    """`cautions` stand above the results, and `facts` say how they were made.

    `rhythms` are by subject, one for each set of channels. If there are none, `no_spectra` says why.
    """
    from bci_mtml.report.templating import TEMPLATES, write_html

    everyone = [cap for caps in rhythms.values() for cap in caps]
    classes = spectra.classes_of(everyone)
    figures = {name: spectra.rhythm_figure(caps, spectra.LARGE, simulated, classes) for name, caps in rhythms.items()}
    TEMPLATES.filters.update(share=_share, verdict=_VERDICTS.get, polyline=_polyline)
    write_html(
        path,
        "predictions.html.jinja",
        title=title,
        results=results,
        people=_by_subject(results),
        mean=_mean_accuracy(results),
        by_condition=list(_by_condition(results)),
        spectra=figures,
        on_spectra=spectra.caption(everyone) if everyone else no_spectra,
        cautions=joined_by_subject(cautions),
        facts=facts,
        trial_seconds=trial_seconds,
        on_rate=on_rate(trial_seconds),
        methods=methods,
        rules=scorecard,
    )


def joined_by_subject(notes: Iterable[str]) -> list[str]:
    """Of notes that differ only in the subject whom they name, the first in full, and then the others' subjects."""
    alike: dict[tuple[str, str], tuple[str, list[str]]] = {}
    for note in dict.fromkeys(notes):
        found = re.fullmatch(r"(.*?\bsubject )([\w-]+)( of .*)", note)
        before, name, after = found.groups() if found else (note, "", "")
        alike.setdefault((before, after), (note, []))[1].append(name)
    also = " The same holds for subject {}."
    return [note + also.format(", ".join(others)) * bool(others) for note, (_, *others) in alike.values()]


def _polyline(shares: Array) -> str:
    """One of a result's `curves`, for SVG, in a box of 100 by 100."""
    shares = shares.clip(max=1)
    return " ".join(f"{100 * trial / len(shares):.1f},{100 * (1 - share):.1f}" for trial, share in enumerate(shares, 1))


def _by_condition(results: Sequence[Result]) -> Iterator[tuple[str, str, float, int]]:
    """The name and value of each condition that varies, with its mean accuracy and its number of people."""
    for name in results[0].conditions:
        values = dict.fromkeys(result.conditions[name] for result in results)
        for value in values if len(values) > 1 else ():
            if mean := _mean_accuracy([result for result in results if result.conditions[name] == value]):
                yield name, value, *mean
