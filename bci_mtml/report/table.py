"""An evaluation's tables, for the page and the terminal. A table is a list of columns, each with its title first."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bci_mtml.report import answer, statistics, wording
from bci_mtml.report.results import Scores, Settings, part_title, parts_of, scores_by_size, source_names
from bci_mtml.report.wording import DATA_GIVEN, MISSING, count, decimal, interval, p_value, percent, points, printable
from bci_mtml.utils.scorecard import bits_per_trial

Table = list[list[str]]
DECODER = "mtml"
ABLATIONS = ("mtml-recentring-only", "mtml-no-shared-metric")
PEERS = ("ts-lr-pooled", "ts-lr-self-trained", "mdwm", "csp")
_OF_THE_LEAD = ("best_peer", "lead", "lead_low", "lead_high", "p", "data_given")
COLUMNS = ("data", "task", "session", "n_subjects", DECODER, *ABLATIONS, *PEERS, *_OF_THE_LEAD)  # of `lead_table`
_MAX_SUBJECT_COLUMNS = 30
_QUANTILES = {"lowest": 0.0, "25%": 0.25, "median": 0.5, "75%": 0.75, "highest": 1.0}
_SIMULATED = "Simulated data: these figures say nothing about accuracy on real recordings."


def percentages(title: str, shares: pd.DataFrame) -> Table:
    return [[title, *shares.index], *([name, *map(percent, column)] for name, column in shares.items())]


def _measures(scores: Scores) -> Iterator[tuple[str, str, list[str]]]:
    """Those besides accuracy: the title in the terminal, that in the page, and each variant's mean."""
    if scores.has_labelled_test_trials:
        yield "labelled", "Labelled trials (%)", list(map(percent, scores.mean("calibration_accuracy")))
        yield "later", "Later trials (%)", list(map(percent, scores.mean("later_accuracy")))
    yield "balanced", "Balanced accuracy (%)", list(map(percent, scores.mean("balanced_accuracy")))
    yield "AUC", "AUC (%)", list(map(percent, scores.mean("auc")))
    yield "kappa", "Kappa", list(map(decimal, scores.mean("kappa")))


def methods(scores: Scores, trial_seconds: float | None) -> Table:
    accuracy = scores.accuracy[scores.ranking]
    intervals = (statistics.confidence_interval(accuracy[name].dropna()) for name in accuracy)
    table = [
        ["Method", *(name + " (incomplete)" * (name in scores.incomplete) for name in accuracy)],
        ["Accuracy (%)", *map(percent, accuracy.mean())],
        ["95% interval", *(" to ".join(map(percent, np.clip(ends, 0, 1))) if ends else MISSING for ends in intervals)],
        [f"SD over {scores.subject}s", *map(percent, accuracy.std())],
        *([title, *cells] for _, title, cells in _measures(scores)),
    ]
    if scores.subject == "subject":
        # A subject's splits are pooled first: the rate is convex, so the noise of small test sets would raise it.
        bits = [pd.Series(map(bits_per_trial, scores.confusions(name)), dtype=float).mean() for name in accuracy]
        table.append(["Bits a trial", *map(decimal, bits)])
        if trial_seconds:
            table.append(["Bits a minute, at most", *(decimal(rate * 60 / trial_seconds) for rate in bits)])
    return [*table, ["Fit (s)", *(f"{seconds:.3f}" for seconds in scores.mean("fit_seconds"))]]


def tests(comparisons: Sequence[statistics.Comparison]) -> Table:
    return [
        ["Comparison", *(f"{one.first} − {one.second}" for one in comparisons)],
        ["Difference (points)", *(points(one.difference) for one in comparisons)],
        ["95% interval", *(interval(one.interval) for one in comparisons)],
        ["Ahead in", *(f"{one.wins} of {one.n_subjects}" for one in comparisons)],
        ["p", *(p_value(one.p) for one in comparisons)],
        ["Corrected p", *(p_value(one.corrected_p) for one in comparisons)],
        ["Data given", *(DATA_GIVEN[one.same_data] for one in comparisons)],
    ]


def leaders(conclusions: Sequence[answer.Conclusion], with_savings: bool) -> Table:
    leads = [one.lead for one in conclusions]
    table = [
        ["Setting", *(one.scores.setting for one in conclusions)],
        ["Highest mean", *(one.leader for one in conclusions)],
        ["Accuracy (%)", *(percent(one.scores.accuracy[one.leader].mean()) for one in conclusions)],
        ["Next", *(lead.second if lead else MISSING for lead in leads)],
        ["Gap (points)", *(points(lead.difference) if lead else MISSING for lead in leads)],
        ["Corrected p", *(p_value(lead.corrected_p) if lead else MISSING for lead in leads)],
        ["Data given", *(DATA_GIVEN[lead.same_data] if lead else "" for lead in leads)],
    ]
    saved, against = ["Trials saved"], ["against"]
    for one in conclusions:
        trials, same_data = one.saved(), one.saving_same_data()
        saved.append(trials + f" ({one.saver})" * (one.saver != one.leader) if trials else "cannot be told")
        against.append(one.baseline + f" (data: {DATA_GIVEN[same_data]})" * bool(trials and not same_data))
    return [*table, saved, against] if with_savings else table


def condition_means(size: statistics.ConditionScores) -> Table:
    means = {name: size.accuracy[name].mean() for name in size.scores.ranking}
    return percentages("Accuracy (%)", pd.DataFrame(means).T)


def condition_tests(size: statistics.ConditionScores) -> Table:
    variants, found = zip(*size.comparisons, strict=True)
    return [["Method", *variants], *tests(found)[:-1]]


def part_means(across: answer.MetaAnalysis) -> Table:
    means = {name: scores.accuracy[scores.complete].mean() for name, scores in across.parts.items()}
    return percentages("Accuracy (%)", pd.DataFrame(means))


def part_effects(across: answer.MetaAnalysis) -> Table:
    found = across.comparisons
    return [
        ["Difference (points)", *(f"{one.first} − {one.second}" for one in found)],
        *(
            [name, *(points(one.effects[name].difference) if name in one.effects else MISSING for one in found)]
            for name in across.parts
        ),
        ["Combined, standardised", *(wording.effect(one.standardised) for one in found)],
        ["One-sided p", *(p_value(one.p) for one in found)],
        ["Corrected p", *(p_value(one.corrected_p) for one in found)],
        ["Data given", *(DATA_GIVEN[one.same_data] for one in found)],
    ]


def summary_table(results: pd.DataFrame, settings: Settings) -> str:
    """The table of each data set or condition. For several, their meta-analysis follows, and what `by=` compares."""
    parts = (_part_text(rows, part, part_title(part, settings)) for part, rows in parts_of(results, settings))
    lines = ["\n\n".join(parts)]
    for across in answer.meta_analyses(results, settings):
        if across.comparisons:
            lines += ["", f"Meta-analysis{' (simulated data)' * settings['simulated']}, {across.setting}"]
        lines += [
            f"{printable(f'{one.first} - {one.second}')}: standardised difference {one.standardised:+z.2f} "
            f"over {len(one.effects)} {across.noun}s ({count(one.n_people, across.scores.subject)}), "
            f"corrected p {p_value(one.corrected_p)}{wording.DATA_CAVEAT[one.same_data]}"
            for one in across.comparisons
        ]
    for breakdown in answer.by_condition(results, settings):
        lines += _breakdown_lines(breakdown)
    return "\n".join(lines)


def _part_text(results: pd.DataFrame, settings: Settings, name: str) -> str:
    title = f"{name}, {settings['protocol']}"
    if not (sizes := scores_by_size(results)):
        return f"{title}: no method gave a result."
    subject = sizes[0].subject
    lines = [f"{title}: accuracy in %, mean and standard deviation over {subject}s"]
    if held_out := wording.HELD_OUT.get(settings["protocol"]):
        lines += _wrapped(held_out[1])
    for scores in sizes:
        lines += ["", _heading(scores), *_lines(_overview(scores)), *_wrapped(*scores.data_given)]
    if breakdown := answer.by_session(results, settings):
        lines += _breakdown_lines(breakdown)
    lines.append("")
    if any(scores.has_labelled_test_trials for scores in sizes):
        lines.append("labelled: on the calibration trials, each scored before its label was given. later: on the rest.")
    if any(len(scores.accuracy) > _MAX_SUBJECT_COLUMNS for scores in sizes):
        lines.append(f"Each {subject}'s own figures are in report.html and results.csv.")
    if any(scores.incomplete for scores in sizes):
        lines.append(f"* lacks some {subject}s or splits, so its mean is not comparable.")
    return "\n".join([*lines, _SIMULATED * settings["simulated"]]).rstrip()


def _heading(scores: Scores) -> str:
    facts = [count(len(scores.accuracy), scores.subject), count(scores.n_splits, "split")]
    if scores.rows["protocol"].iloc[0] not in wording.HELD_OUT:  # Their training trials are all other subjects'.
        facts.insert(0, f"{count(scores.n_train, f'training {scores.trial}')} a {scores.subject}")
    if guessing := statistics.chance(scores):
        facts.append(f"chance {percent(guessing.level)}")
    tested = f", {scores.tested_sessions()}" * bool(scores.sessions)
    return f"{scores.setting.capitalize()} ({', '.join(facts)}){tested}"


def _overview(scores: Scores) -> Table:
    """The methods from best to worst, with mean, spread and each subject's figure."""
    each = accuracy = scores.accuracy[scores.ranking]
    if len(accuracy) > _MAX_SUBJECT_COLUMNS:
        each = accuracy.quantile(list(_QUANTILES.values())).set_axis(list(_QUANTILES))
    return [
        ["method", *(name + " *" * (name in scores.incomplete) for name in accuracy)],
        ["mean", *map(percent, accuracy.mean())],
        ["sd", *map(percent, accuracy.std())],
        *([title, *cells] for title, _, cells in _measures(scores)),
        ["|"] * (1 + len(scores.ranking)),
        *percentages("", each.T)[1:],
    ]


def _breakdown_lines(breakdown: answer.Breakdown) -> Iterator[str]:
    for size in breakdown.sizes:
        yield f"\n{breakdown.title}, {size.scores.setting}: mean accuracy in %"
        yield from _lines([["method", *size.scores.ranking], *condition_means(size)[1:]])
        if size.comparisons:
            yield "Differences in points, paired within subjects"
            shown = [column for column in condition_tests(size) if column[0] != "p"]
            yield from _lines([[title.lower().removesuffix(" (points)"), *cells] for title, *cells in shown])
    if not breakdown.simulated:
        yield f"{printable(breakdown.headline())}."


def _lines(table: Table) -> list[str]:
    names, *columns = ([printable(cell).replace("−", "-") for cell in column] for column in table)
    return wording.lay_out(names, columns)


def _wrapped(*sentences: str) -> list[str]:
    return [line for text in sentences for line in textwrap.wrap(text, wording.WIDTH, break_on_hyphens=False)]


def lead_table(results: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """For each data set and task, the accuracies from 0 to 1 and the decoder's lead over its best peer.

    A method that failed for any subject has none.
    """
    rows = []
    for task, part in parts_of(results, settings):
        for scores in scores_by_size(part):
            means = scores.accuracy[scores.complete].mean()
            row = {"data": task["data"], "task": task["condition"], "session": "+".join(scores.sessions)}
            row |= {"n_subjects": len(scores.accuracy), **means}
            if DECODER in means and (peers := [name for name in PEERS if name in means]):
                best = means[peers].idxmax()
                (lead,) = statistics.compare_family([scores.paired(DECODER, best)])
                row |= {"best_peer": best, "lead": lead.difference}
                row |= {"data_given": DATA_GIVEN[scores.same_data(DECODER, best)]}
                if lead.interval:
                    row |= {"lead_low": lead.interval[0], "lead_high": lead.interval[1], "p": lead.p}
            rows.append(row)
    return pd.DataFrame(rows, columns=list(COLUMNS))


def lead_text(table: pd.DataFrame, settings: Settings) -> str:
    lines = []
    for data, rows in table.set_index("task").groupby("data", sort=False):
        first = rows.iloc[0]
        where = source_names(settings)[data] + printable(f", session {first['session']}") * bool(first["session"])
        lines.append(f"{where}, {count(first['n_subjects'], 'subject')}: accuracy in %, no labels")
        for others in (PEERS, ABLATIONS):
            lines += ["", *_lines(percentages("task", rows[[DECODER, *others]]))]
        leads = [
            ["task", *rows.index],
            ["best peer", *rows["best_peer"].astype(object).fillna(MISSING)],
            ["lead", *map(points, rows["lead"])],
            ["95% interval", *map(interval, zip(rows["lead_low"], rows["lead_high"], strict=True))],
            ["p", *map(p_value, rows["p"])],
            ["data given", *rows["data_given"].astype(object).fillna(MISSING)],
        ]
        lines += ["", *_lines(leads), ""]
    lines.append("The lead is mtml minus the best peer, paired over subjects. Its p is not corrected.")
    return "\n".join([*lines, _SIMULATED * settings["simulated"]]).rstrip()
