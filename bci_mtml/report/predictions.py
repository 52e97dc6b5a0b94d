"""How `predict`'s answers went for each subject, session and condition, as CSV files and for the terminal.

The page of `predict`'s report, which needs no other file and no network.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from bci_mtml.datasets.trials import Trials, rows_by
from bci_mtml.decoder.channel_check import Findings, summary
from bci_mtml.report.data_text import table_lines
from bci_mtml.report.methods_text import on_rate
from bci_mtml.report.rhythms import LARGE, Rhythms, caption, classes_of, rhythm_figure
from bci_mtml.report.templating import TEMPLATES
from bci_mtml.report.wording import MISSING, bits, printable
from bci_mtml.utils import scorecard
from bci_mtml.utils.files import atomic_path, write_csv
from bci_mtml.utils.scorecard import BELOW_CHANCE, Scorecard, Verdict, doubts, label_positions
from bci_mtml.utils.types import Array

_BAD_SHARE = 0.05  # of the trials; every real channel has the odd artefact
_MOST_NAMED = 8
_SUMMARY_FORMAT = 2  # added the information transfer rate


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
        return label_positions(self.trials.y, self.classes)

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
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Doubt:
    """`rows` are the positions of the trials that it is about."""

    kind: str
    where: str
    message: str
    rows: Array


def results_of(answers: Answers, doubts: Sequence[Doubt]) -> list[Result]:
    """In the order of the trials. A doubt about many results marks those of them that are under chance."""
    results = []
    for rows in _result_rows(answers.trials).values():
        result = _result(answers, rows)
        is_under = result.accuracy is not None and result.accuracy < (result.chance or 0)
        relevant = [doubt for doubt in doubts if rows[0] in doubt.rows and (is_under or len(doubt.rows) == len(rows))]
        results.append(replace(result, warnings=tuple(dict.fromkeys(doubt.kind for doubt in relevant))))
    return results


def _result_rows(trials: Trials) -> dict[tuple[str, ...], Array]:
    return rows_by([trials.subject, trials.session, *trials.conditions.values()])


def _result(answers: Answers, rows: Array) -> Result:
    trials = answers.trials
    findings = [answers.findings[row] for row in rows]
    scored = rows[answers.truth[rows] >= 0]
    bad = Counter(name for of_trial in findings for finding in of_trial for name in finding.channels)
    return Result(
        truth=answers.truth[scored],
        chosen=answers.chosen[scored],
        n_classes=len(answers.classes),
        probabilities=answers.probabilities[scored],
        subject=str(trials.subject[rows[0]]),
        session=str(trials.session[rows[0]]),
        conditions={name: str(values[rows[0]]) for name, values in trials.conditions.items()},
        n_trials=len(rows),
        n_channels=int(answers.n_channels[rows].min()),
        bad_channels=[name for name, count in bad.most_common() if count >= _BAD_SHARE * len(rows)],
        signal=summary(findings),
    )


def doubts_about(answers: Answers) -> list[Doubt]:
    """The widest first. Swapped codes may show only in a whole study, and a mirrored cap only in its condition."""
    found: dict[tuple[str, bytes], Doubt] = {}
    for level in _levels(answers.trials):
        for where, rows in level.items():
            checked = doubts(answers.truth[rows], answers.chosen[rows], answers.classes, len(level))
            for kind, message in checked.items():
                # Each result has a centre of its own, so its leaning is its own too.
                if kind == BELOW_CHANCE or _is_one_result(answers.trials, rows):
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


def _is_one_result(trials: Trials, rows: Array) -> bool:
    return len(_result_rows(trials.select(rows))) == 1


def _levels(trials: Trials) -> Iterator[dict[str, Array]]:
    """Ways to divide the trials, each part under its name."""
    subject = {"subject": trials.subject}
    session = {"session": trials.session}
    yield {trials.source: np.arange(len(trials))}
    conditions = [{name: values} for name, values in trials.conditions.items()]
    by_person = [subject | condition for condition in conditions]
    for columns in [*conditions, subject, *by_person, subject | session | dict(trials.conditions)]:
        yield {
            ", ".join(f"{title} {name}" for title, name in zip(columns, names, strict=True) if name): rows
            for names, rows in rows_by(list(columns.values())).items()
        }


def mean_accuracy(results: Sequence[Result]) -> tuple[float, int] | None:
    """The mean over people, each with all their trials; and how many have scored trials."""
    people: dict[str, list[bool]] = {}
    for result in results:
        people.setdefault(result.subject, []).extend(result.is_right)
    accuracies = [np.mean(is_right) for is_right in people.values() if is_right]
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


def share(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1%}"


def describe_results(results: Sequence[Result]) -> str:
    """Columns that would be empty throughout are left out."""
    columns = [
        ["subject", *(result.subject for result in results)],
        ["session", *(result.session for result in results)],
        *([name, *(result.conditions[name] for result in results)] for name in results[0].conditions),
        ["trials", *(str(result.n_trials) for result in results)],
        ["accuracy", *(share(result.accuracy) for result in results)],
        ["chance bound", *(share(result.chance_bound) for result in results)],
        ["AUC", *(MISSING if result.auc is None else f"{result.auc:.2f}" for result in results)],
        ["trials to control", *(control_text(result) for result in results)],
        ["bad channels", *(", ".join(result.bad_channels) for result in results)],
        ["warning", *(", ".join(result.warnings) for result in results)],
    ]
    shown = [column for column in columns if set(column[1:]) - {"", MISSING}]
    lines = table_lines([list(map(printable, row)) for row in zip(*shown, strict=True)])
    if (mean := mean_accuracy(results)) and mean[1] > 1:
        lines.append(f"Mean accuracy of the {mean[1]} people: {mean[0]:.1%}")
    elif mean:
        n_scored = sum(len(result.is_right) for result in results)
        lines.append(f"Accuracy on the {n_scored} that have one of the model's classes: {mean[0]:.1%}")
    return "\n".join(lines)


def control_text(result: Result) -> str:
    if result.verdict is None:
        return MISSING
    return str(result.trials_to_control or ("too few" if result.verdict is Verdict.TOO_FEW_TRIALS else "never"))


_VERDICTS = {
    None: "no labels",
    scorecard.Verdict.TOO_FEW_TRIALS: "too few trials to tell",
    scorecard.Verdict.GUESSING: "no control",
    scorecard.Verdict.UNRELIABLE: "above chance, not reliable",
    scorecard.Verdict.CONTROL: "has control",
}


def _polyline(shares: Array) -> str:
    """One of a result's `curves`, for SVG, in a box of 100 by 100."""
    shares = shares.clip(max=1)
    return " ".join(f"{100 * trial / len(shares):.1f},{100 * (1 - share):.1f}" for trial, share in enumerate(shares, 1))


def write_page(
    path: Path,
    title: str,
    results: Sequence[Result],
    cautions: Sequence[str],
    facts: Mapping[str, str],
    *,
    rhythms: Mapping[str, Sequence[Rhythms]],
    no_spectra: str,
    simulated: bool,
    trial_seconds: float | None,
    methods: str,
) -> None:
    """`cautions` stand above the results, and `facts` say how they were made.

    `rhythms` are by subject, one for each set of channels. If there are none, `no_spectra` says why.
    """
    everyone = [cap for caps in rhythms.values() for cap in caps]
    classes = classes_of(everyone)
    people: dict[str, list[Result]] = {}
    for result in results:
        people.setdefault(result.subject, []).append(result)
    text = TEMPLATES.get_template("predictions.html.jinja").render(
        title=title,
        results=results,
        people=people,
        mean=mean_accuracy(results),
        n_with_control=len({result.subject for result in results if result.verdict is scorecard.Verdict.CONTROL}),
        by_condition=_by_condition(results),
        spectra={name: Markup(rhythm_figure(caps, LARGE, simulated, classes)) for name, caps in rhythms.items()},
        on_spectra=caption(everyone) if everyone else no_spectra,
        cautions=cautions,
        facts=facts,
        bits=bits,
        trial_seconds=trial_seconds,
        on_rate=on_rate(trial_seconds),
        methods=methods,
        rules=scorecard,
        missing=MISSING,
    )
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def _by_condition(results: Sequence[Result]) -> list[tuple[str, str, float, int]]:
    """The name and value of each condition that varies, with its mean accuracy and its number of people."""
    rows = []
    for name in results[0].conditions:
        values = list(dict.fromkeys(result.conditions[name] for result in results))
        for value in values if len(values) > 1 else ():
            if mean := mean_accuracy([result for result in results if result.conditions[name] == value]):
                rows.append((name, value, *mean))
    return rows


TEMPLATES.filters.update(share=share, control=control_text, verdict=_VERDICTS.get, polyline=_polyline)
