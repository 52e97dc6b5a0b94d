"""What several data sets say together: the answer in words, a forest plot, and lines for the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from bci_mtml.evaluation.analysis.meta_analysis import Combined, meta_analysis, persons_in
from bci_mtml.evaluation.analysis.scores import Scores, parts_of, scores_by_size
from bci_mtml.evaluation.study import part_name
from bci_mtml.report import answer, wording
from bci_mtml.report.colours import variant_looks
from bci_mtml.report.contrasts import MAX_PANELS
from bci_mtml.report.drawing import GREY, house_style, panels


@dataclass(frozen=True)
class Across:
    """Each data set's scores at one training size, and their meta-analysis. `noun` says if they are conditions."""

    noun: str
    data_sets: dict[str, Scores]
    comparisons: list[Combined]

    @property
    def setting(self) -> str:
        return wording.setting(next(iter(self.data_sets.values())))

    @property
    def means(self) -> pd.DataFrame:
        """By variant and data set; NaN where the results are incomplete."""
        return pd.DataFrame({name: own.accuracy.mean().drop(own.incomplete) for name, own in self.data_sets.items()})


def across_sizes(results: pd.DataFrame, settings: Mapping[str, Any]) -> list[Across]:
    """From the smallest size to the largest. Rows of all data sets are given together."""
    sizes, names = scores_by_size(results), wording.part_names(settings)
    if len(wording.source_names(settings)) == 1:  # Its name would stand in every column.
        names = {part_name(own): wording.printable(own["condition"]) for own in settings["data_sets"]}
    reference, found = answer.reference_variant(sizes, settings["methods"]) if sizes else "", []
    for scores in sizes:
        parts = {
            names[part_name(own)]: Scores(scores.column, scores.size, rows)
            for own, rows in parts_of(scores.rows, settings)
            if len(rows)
        }
        found.append(Across(wording.part_noun(settings), parts, meta_analysis(parts, reference)))
    return found


def main_size(sizes: Sequence[Across]) -> Across:
    return max(sizes, key=lambda across: len(across.comparisons))


def headline(across: Across) -> str:
    if not across.comparisons:
        return f"No two methods can be compared across these {across.noun}s"
    verdicts = {
        "ahead of": [one.second for one in across.comparisons if one.significant and one.standardised > 0],
        "behind": [one.second for one in across.comparisons if one.significant and one.standardised < 0],
        "not clearly different from": [one.second for one in across.comparisons if not one.significant],
    }
    parts = [
        f"{verdict} {', '.join(names) if len(names) <= 3 else wording.count(len(names), 'method')}"
        for verdict, names in verdicts.items()
        if names
    ]
    return f"Across the {across.noun}s, {across.comparisons[0].first} is {'; '.join(parts)}"


def independence(across: Across, subject: str) -> str:
    """What was assumed of who is who."""
    known = [persons_in(name, scores).values() for name, scores in across.data_sets.items()]
    count = len({person for persons in known for person in persons})
    if count == sum(map(len, known)):
        return f"The {across.noun}s are taken to be independent, with no {subject} in common."
    return f"The {across.noun}s have {subject}s in common, so there are {count} in all, and each counts once."


def summary_lines(results: pd.DataFrame, settings: Mapping[str, Any]) -> list[str]:
    lines, (subject, _) = [], wording.nouns(results)
    for across in (own for own in across_sizes(results, settings) if own.comparisons):
        lines += ["", f"Meta-analysis{' (simulated data)' * settings['simulated']}, {across.setting}"]
        lines += [
            f"{wording.printable(f'{one.first} - {one.second}')}: standardised difference {one.standardised:+z.2f} "
            f"over {len(one.effects)} {across.noun}s ({wording.count(one.n_people, subject)}), "
            f"corrected p {wording.p_value(one.corrected_p)}"
            for one in across.comparisons
        ]
    return lines


@house_style()
def forest_figure(across: Across, simulated: bool) -> Figure | None:
    """A panel for each comparison: the standardised difference on each data set, and combined."""
    if not (shown := across.comparisons[:MAX_PANELS]):
        return None
    looks, names = variant_looks(pd.concat(own.rows for own in across.data_sets.values())), list(across.data_sets)
    figure, all_axes = panels(len(shown), 3, (2.5, 0.28 * len(names) + 1.0), simulated, extra_width=1.5)
    for axes, one in zip(all_axes, shown, strict=True):
        look = looks[one.second]
        for name, effect in one.effects.items():
            half = stats.t.ppf(0.975, effect.n_subjects - 1) / np.sqrt(effect.n_subjects)
            axes.plot(effect.standardised + np.array([-half, half]), [names.index(name)] * 2, color=look["color"])
            axes.plot(effect.standardised, names.index(name), **look)
        axes.plot(one.standardised, len(names), "D", color="black", markersize=7)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set_yticks(range(len(names) + 1), [*(wording.short(name, 26) for name in names), "combined"])
        axes.set(title=f"{one.first} −\n{one.second}", ylim=(len(names) + 0.6, -0.6))
        place = axes.get_subplotspec()
        axes.tick_params(axis="y", length=0, labelleft=place is None or place.is_first_col())
        axes.spines["left"].set_visible(False)
        if axes is not all_axes[0]:
            axes.sharex(all_axes[0])
    all_axes[0].autoscale(axis="x")
    figure.supxlabel("standardised mean difference in accuracy", size="medium")
    return figure
