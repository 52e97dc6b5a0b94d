"""The results as plain text, for the terminal.

The table without labels: a row for each data set and task, with the decoder's lead over its best peer.
"""

import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd

from bci_mtml.report import across, conditions, wording
from bci_mtml.report.results import part_name
from bci_mtml.report.scores import Scores, parts_of, scores_by_size
from bci_mtml.report.statistics import chance, compare_pair
from bci_mtml.report.wording import WIDTH, Column, lay_out

_MAX_SUBJECT_COLUMNS = 30
_QUANTILES = {"lowest": 0.0, "25%": 0.25, "median": 0.5, "75%": 0.75, "highest": 1.0}


def summary_table(results: pd.DataFrame, settings: Mapping[str, Any]) -> str:
    """The table of each data set or condition. For several, their meta-analysis follows, and what `by=` compares."""
    names = wording.part_names(settings)
    lines = ["\n\n".join(_table(rows, part, names[part_name(part)]) for part, rows in parts_of(results, settings))]
    if "data_sets" in settings:
        lines += across.summary_lines(results, settings)
    for breakdown in conditions.by_condition(results, settings):
        lines += conditions.summary_lines(breakdown)
    return "\n".join(lines)


def _table(results: pd.DataFrame, settings: Mapping[str, Any], name: str) -> str:
    """For each training size, the methods from best to worst, with mean, spread and each subject's figure."""
    sizes = scores_by_size(results)
    title = f"{name}, {settings['protocol']}"
    if not sizes:
        return f"{title}: no method gave a result."
    subject, trial = wording.nouns(results)
    lines = [f"{title}: accuracy in %, mean and standard deviation over {subject}s"]
    if held_out := wording.HELD_OUT.get(settings["protocol"]):
        lines += _wrapped(held_out[1])
    for scores in sizes:
        lines += ["", _heading(scores, subject, trial), *lay_out(*_columns(scores))]
        lines += _wrapped(*wording.data_given(scores, subject, trial))
    if breakdown := conditions.by_session(results, settings):
        lines += conditions.summary_lines(breakdown)
    notes = []
    if any(scores.has_labelled_test_trials for scores in sizes):
        notes.append("labelled: on the calibration trials, each scored before its label was given. later: on the rest.")
    if any(len(scores.accuracy) > _MAX_SUBJECT_COLUMNS for scores in sizes):
        notes.append(f"Each {subject}'s own figures are in report.html and results.csv.")
    if any(scores.incomplete for scores in sizes):
        notes.append(f"* lacks some {subject}s or splits, so its mean is not comparable.")
    if settings["simulated"]:
        notes.append("Simulated data: these figures say nothing about accuracy on real recordings.")
    return "\n".join([*lines, "", *notes]).rstrip()


def _wrapped(*sentences: str) -> list[str]:
    return [line for text in sentences for line in textwrap.wrap(text, WIDTH, break_on_hyphens=False)]


def _heading(scores: Scores, subject: str, trial: str) -> str:
    tested = wording.tested_sessions(scores)
    facts = [
        wording.count(scores.n_train, f"training {trial}") + f" a {subject}",
        wording.count(len(scores.accuracy), subject),
        wording.count(scores.rows["split"].nunique(), "split"),
    ]
    if scores.rows["protocol"].iloc[0] in wording.HELD_OUT:  # Their training trials are all other subjects'.
        del facts[0]
    if guessing := chance(scores):
        facts.append(f"chance {wording.percent(guessing.level)}")
    return f"{wording.heading(scores)} ({', '.join(facts)})" + f", {tested}" * bool(tested)


def _columns(scores: Scores) -> tuple[Column, list[Column]]:
    accuracy = scores.accuracy[scores.ranking]
    names = ["method", *(wording.printable(name) + " *" * (name in scores.incomplete) for name in scores.ranking)]
    apart = {"labelled": "calibration_accuracy", "later": "later_accuracy"} if scores.has_labelled_test_trials else {}
    columns = [
        ["mean", *map(wording.percent, accuracy.mean())],
        ["sd", *map(wording.percent, accuracy.std())],
        *([title, *map(wording.percent, scores.mean(column)[scores.ranking])] for title, column in apart.items()),
        ["balanced", *map(wording.percent, scores.mean("balanced_accuracy")[scores.ranking])],
        ["AUC", *map(wording.percent, scores.mean("auc")[scores.ranking])],
        ["kappa", *map(wording.kappa, scores.mean("kappa")[scores.ranking])],
        ["|"] * len(names),
    ]
    if len(accuracy) > _MAX_SUBJECT_COLUMNS:
        accuracy = accuracy.quantile(list(_QUANTILES.values())).set_axis(list(_QUANTILES))
    columns += [[wording.printable(name), *map(wording.percent, row)] for name, row in accuracy.iterrows()]
    return names, columns


DECODER = "mtml"
ABLATIONS = ("mtml-recentring-only", "mtml-no-shared-metric")
PEERS = ("ts-lr-pooled", "ts-lr-self-trained", "mdwm", "csp")

_METHODS = (DECODER, *ABLATIONS, *PEERS)
_OF_THE_LEAD = ("best_peer", "lead", "lead_low", "lead_high", "p", "data_given")
COLUMNS = ("data", "task", "session", "n_subjects", *_METHODS, *_OF_THE_LEAD)


def lead_table(results: pd.DataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Accuracies from 0 to 1. A method that failed for any subject has none."""
    rows = []
    for task, part in parts_of(results, settings):
        for scores in scores_by_size(part):
            accuracy = scores.accuracy.drop(columns=scores.incomplete)
            row = {"data": task["data"], "task": task["condition"], "session": "+".join(scores.sessions)}
            row |= {"n_subjects": len(accuracy), **accuracy.mean()}
            if DECODER in accuracy and (peers := [name for name in PEERS if name in accuracy]):
                best = accuracy[peers].mean().idxmax()
                lead = compare_pair(scores, DECODER, best)
                row |= {"best_peer": best, "lead": lead.difference, "data_given": wording.DATA_GIVEN[lead.same_data]}
                if lead.interval:
                    row |= {"lead_low": lead.interval[0], "lead_high": lead.interval[1], "p": lead.p}
            rows.append(row)
    return pd.DataFrame(rows, columns=list(COLUMNS))


def lead_text(table: pd.DataFrame, settings: Mapping[str, Any]) -> str:
    names = wording.source_names(settings)
    lines = []
    for data, rows in table.groupby("data", sort=False):
        first = rows.iloc[0]
        tasks = ["task", *rows["task"]]
        sessions = wording.printable(f", session {first['session']}") * bool(first["session"])
        lines += [f"{names[data]}{sessions}, {wording.count(first['n_subjects'], 'subject')}: accuracy in %, no labels"]
        means = {name: [name, *map(wording.percent, rows[name])] for name in _METHODS}
        lines += ["", *lay_out(tasks, [means[name] for name in (DECODER, *PEERS)])]
        lines += ["", *lay_out(tasks, [means[name] for name in (DECODER, *ABLATIONS)])]
        leads = [
            ["best peer", "lead", "95% interval", "p", "data given"],
            *(_lead_cells(row) for _, row in rows.iterrows()),
        ]
        lines += ["", *lay_out(tasks, [list(column) for column in zip(*leads, strict=True)]), ""]
    lines.append("The lead is mtml minus the best peer, paired over subjects. Its p is not corrected.")
    if settings["simulated"]:
        lines.append("Simulated data: these figures say nothing about accuracy on real recordings.")
    return "\n".join(lines)


def _lead_cells(row: pd.Series) -> list[str]:
    if pd.isna(row["lead"]):
        return [wording.MISSING] * 5
    test = [wording.MISSING] * 2
    if pd.notna(row["p"]):
        test = [f"{100 * row['lead_low']:+z.1f} to {100 * row['lead_high']:+z.1f}", wording.p_value(row["p"])]
    return [row["best_peer"], f"{100 * row['lead']:+z.1f}", *test, row["data_given"]]
