"""The results as plain text, for the terminal."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bci_mtml.evaluation.scores import Scores, scores_by_size
from bci_mtml.evaluation.statistics import chance
from bci_mtml.report import across, wording

WIDTH = 110
MAX_SUBJECT_COLUMNS = 30
_QUANTILES = {"lowest": 0.0, "25%": 0.25, "median": 0.5, "75%": 0.75, "highest": 1.0}

Column = list[str]


def summary_table(results: pd.DataFrame, settings: Mapping[str, Any]) -> str:
    """Each data set's table, and then the meta-analysis of several."""
    if "data_sets" not in settings:
        return _table(results, settings, wording.data_name(settings))
    names = wording.data_names(settings)
    tables = [_table(results[results["data"] == own["data"]], own, names[own["data"]]) for own in settings["data_sets"]]
    return "\n".join(["\n\n".join(tables), *across.summary_lines(results, settings)])


def _table(results: pd.DataFrame, settings: Mapping[str, Any], name: str) -> str:
    """For each training size, the methods from best to worst, with mean, spread and each subject's figure."""
    sizes = scores_by_size(results)
    title = f"{name}, {settings['protocol']}"
    if not sizes:
        return f"{title}: no method gave a result."
    subject, trial = wording.nouns(results)
    lines = [f"{title}: accuracy in %, mean and standard deviation over {subject}s"]
    for scores in sizes:
        lines += ["", _heading(scores, subject, trial), *_lay_out(*_columns(scores))]
    notes = []
    if any(len(scores.accuracy) > MAX_SUBJECT_COLUMNS for scores in sizes):
        notes.append(f"Each {subject}'s own figures are in report.html and results.csv.")
    if any(scores.incomplete for scores in sizes):
        notes.append(f"* lacks some {subject}s or splits, so its mean is not comparable.")
    if settings["simulated"]:
        notes.append("Simulated data: these figures say nothing about accuracy on real recordings.")
    return "\n".join([*lines, "", *notes]).rstrip()


def _heading(scores: Scores, subject: str, trial: str) -> str:
    facts = [
        wording.count(scores.n_train, f"training {trial}") + f" a {subject}",
        wording.count(len(scores.accuracy), subject),
        wording.count(scores.rows["split"].nunique(), "split"),
    ]
    if guessing := chance(scores):
        facts.append(f"chance {wording.percent(guessing.level)}")
    return f"{wording.setting(scores).capitalize()} ({', '.join(facts)})"


def _columns(scores: Scores) -> tuple[Column, list[Column]]:
    accuracy = scores.accuracy[scores.ranking]
    names = ["method", *(wording.printable(name) + " *" * (name in scores.incomplete) for name in scores.ranking)]
    columns = [
        ["mean", *map(wording.percent, accuracy.mean())],
        ["sd", *map(wording.percent, accuracy.std())],
        ["balanced", *map(wording.percent, scores.mean("balanced_accuracy")[scores.ranking])],
        ["AUC", *map(wording.percent, scores.mean("auc")[scores.ranking])],
        ["kappa", *map(wording.kappa, scores.mean("kappa")[scores.ranking])],
        ["|"] * len(names),
    ]
    if len(accuracy) > MAX_SUBJECT_COLUMNS:
        accuracy = accuracy.quantile(list(_QUANTILES.values())).set_axis(list(_QUANTILES))
    columns += [[wording.printable(name), *map(wording.percent, row)] for name, row in accuracy.iterrows()]
    return names, columns


def _lay_out(names: Column, columns: list[Column]) -> list[str]:
    """Columns that do not fit in `WIDTH` continue in a block below."""
    margin = [name.ljust(max(map(len, names))) for name in names]
    lines: list[str] = []
    block = margin
    for column in columns:
        width = max(map(len, column)) + 2
        if len(block[0]) + width > WIDTH and block is not margin:
            lines, block = [*lines, *block, ""], margin
        block = [line + cell.rjust(width) for line, cell in zip(block, column, strict=True)]
    return [*lines, *block]
