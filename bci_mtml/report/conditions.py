"""How conditions, data sets or sessions compare within people: the answer in words, a figure, and lines of text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bci_mtml.report import answer, wording
from bci_mtml.report.drawing import GREY, house_style, panels, variant_styles
from bci_mtml.report.results import DATA_SETS
from bci_mtml.report.scores import scores_by_size
from bci_mtml.report.statistics import ALPHA, ConditionScores, compare_conditions, smallest_p
from bci_mtml.report.wording import lay_out

MAX_PANELS = 8


@dataclass(frozen=True)
class Breakdown:
    """Results by the values of `noun`, from the smallest training size up. `data` is named if there are others."""

    noun: str
    data: str
    sizes: list[ConditionScores]
    reference: str
    simulated: bool

    @property
    def title(self) -> str:
        return f"{self.data + ', by' if self.data else 'By'} {self.noun}{' (simulated data)' * self.simulated}"

    @property
    def main(self) -> ConditionScores:
        """The smallest size at which the most methods have results, among those that the reference has."""
        return max(self.sizes, key=lambda size: (self.reference in size.accuracy, len(size.accuracy)))


def by_condition(results: pd.DataFrame, settings: Mapping[str, Any]) -> list[Breakdown]:
    """What `by=` asked for, but for the sessions that one fit was tested on."""
    if (by := settings.get("compared_by")) is None or results.empty:
        return []
    names = wording.source_names(settings)
    if by == DATA_SETS:
        return [_breakdown(results.assign(source=results["data"].map(names)), "source", "data set", "", settings)]
    return [
        _breakdown(rows, "condition", settings["by"], names[data] * (len(names) > 1), settings)
        for data, rows in results[results["condition"].notna()].groupby("data", sort=False)
    ]


def by_session(results: pd.DataFrame, settings: Mapping[str, Any]) -> Breakdown | None:
    """Of one data set or condition, if each of several sessions has rows of its own."""
    if "test_sessions" not in settings or results["session"].nunique() < 2:
        return None
    return _breakdown(results, "session", "session", "", settings)


def _breakdown(results: pd.DataFrame, column: str, noun: str, data: str, settings: Mapping[str, Any]) -> Breakdown:
    sizes = scores_by_size(results)
    return Breakdown(
        noun=wording.printable(noun),
        data=data,
        sizes=[compare_conditions(scores, column) for scores in sizes],
        reference=answer.reference_variant(sizes, settings["methods"]),
        simulated=settings["simulated"],
    )


def headline(breakdown: Breakdown) -> str:
    """On the reference method, which was not chosen by its score, and its largest difference."""
    noun, reference = breakdown.noun, breakdown.reference
    if not (found := [one for variant, one in breakdown.main.comparisons if variant == reference]):
        return f"No subject has results for more than one {noun}, so nothing is paired"
    one = max(found, key=lambda one: (one.significant, abs(one.difference)))
    one = one if one.difference >= 0 else one.reversed()
    if round(100 * one.difference, 1) == 0:
        return f"With {reference}, {noun} {one.first} and {noun} {one.second} are level"
    margin = wording.percent(one.difference)
    gap = f"With {reference}, {noun} {one.first} scores {margin} points above {noun} {one.second}"
    if one.significant:
        return gap
    too_few = smallest_p(one.n_subjects) >= ALPHA
    return f"{gap}, but {'there are too few subjects for a test' if too_few else 'that is not certain'}"


def summary_lines(breakdown: Breakdown) -> list[str]:
    lines = []
    for size in breakdown.sizes:
        variants = [variant for variant in size.scores.ranking if variant in size.accuracy]
        columns = [
            [wording.printable(name), *(wording.percent(size.accuracy[variant][name].mean()) for variant in variants)]
            for name in size.conditions
        ]
        lines += ["", f"{breakdown.title}, {wording.setting(size.scores)}: mean accuracy in %"]
        lines += lay_out(["method", *map(wording.printable, variants)], columns)
        if size.comparisons:
            lines += ["Differences in points, paired within subjects", *_difference_lines(size)]
    return [*lines, *[f"{wording.printable(headline(breakdown))}."] * (not breakdown.simulated)]


def _difference_lines(size: ConditionScores) -> list[str]:
    names, found = zip(*size.comparisons, strict=True)
    columns = [
        ["comparison", *(wording.printable(f"{one.first} - {one.second}") for one in found)],
        ["difference", *(f"{100 * one.difference:+z.1f}" for one in found)],
        ["95% interval", *(wording.interval(one.interval).replace("−", "-") for one in found)],
        ["ahead in", *(f"{one.wins} of {one.n_subjects}" for one in found)],
        ["corrected p", *(wording.p_value(one.corrected_p) for one in found)],
    ]
    return lay_out(["method", *map(wording.printable, names)], columns)


@house_style()
def slope_figure(breakdown: Breakdown) -> Figure:
    """A panel for each method, the reference first: a grey line for each subject, and their mean."""
    size = breakdown.main
    styles = variant_styles(breakdown.main.scores.rows)
    variants = sorted(size.scores.ranking, key=lambda variant: variant != breakdown.reference)[:MAX_PANELS]
    places = np.arange(len(size.conditions))
    names = [wording.short(name, 16) for name in size.conditions]
    most_columns = 4 if len(places) <= 4 else 2
    shape = (8.4 / max(min(len(variants), most_columns), 2), 2.6)
    figure, all_axes = panels(len(variants), most_columns, shape, breakdown.simulated)
    is_crowded = sum(map(len, names)) > 7 * shape[0]
    for axes, variant in zip(all_axes, variants, strict=True):
        table = 100 * size.accuracy[variant]
        axes.plot(places, table.T, ".-", color=GREY, alpha=0.5 if len(table) <= 12 else 0.2, linewidth=0.8)
        axes.plot(places, table.mean(), linewidth=2.2, markersize=7, **styles[variant])
        axes.set_xticks(places, names, rotation=40 * is_crowded, ha="right" if is_crowded else "center")
        axes.set(title=variant, xlim=(-0.4, len(places) - 0.6))
        axes.grid(axis="y")
        if axes is not all_axes[0]:
            axes.sharey(all_axes[0])
    all_axes[0].autoscale(axis="y")
    figure.supylabel("accuracy (%)", size="medium")
    figure.supxlabel(breakdown.noun, size="medium")
    return figure
