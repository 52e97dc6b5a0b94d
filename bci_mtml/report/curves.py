"""The figures of the methods' scores: side by side, against size, rank and time, and by condition and data set."""

import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bci_mtml.report.answer import Breakdown, MetaAnalysis
from bci_mtml.report.drawing import GREY, house_style, method_styles, new_figure, panels
from bci_mtml.report.results import SIZE_NAMES, Scores, scores_by_size, variant_name
from bci_mtml.report.statistics import Comparison, chance, confidence_interval, half_interval, within_subject_error
from bci_mtml.report.wording import count, printable, short

MAX_PANELS, MAX_SLOPES = 16, 8
_MAX_NAMED_SUBJECTS = 12
_DASHES = ("-", "--", "-.")
_DIFFERENT_DATA = "\n(given different data)"


@house_style()
def size_figure(results: pd.DataFrame, *, error: bool = False, simulated: bool = False) -> Figure | None:
    """The mean over subjects against training size, with its standard error; None with fewer than two sizes.

    Of a method with more than three ranks, the lowest, the middle and the highest are drawn.
    """
    if results.empty or results[list(SIZE_NAMES)].nunique().max() < 2:
        return None
    sizes = scores_by_size(results)
    means = pd.DataFrame({scores.size: _means(scores, error) for scores in sizes})
    errors = 100 * within_subject_error(pd.concat({scores.size: scores.accuracy for scores in sizes}, axis=1))
    figure = new_figure(max(4.2, 0.22 * min(len(means), 24)), simulated)
    axes = figure.add_subplot()
    for method, style in method_styles(results).items():
        ranks = _ranks(results, method)[::-1]
        drawn = [ranks[0], ranks[len(ranks) // 2], ranks[-1]] if len(ranks) > len(_DASHES) else ranks
        names = [name for rank in (None, *drawn) if (name := variant_name(method, rank)) in means.index]
        for name, dashes in zip(names, cycle(_DASHES)):
            _draw_curve(axes, means.loc[name], errors[:, name], len(means), linestyle=dashes, label=name, **style)
    if guessing := chance(sizes[0]):
        level = 100 * (1 - guessing.level if error else guessing.level)
        low, high = axes.get_ylim()
        if low - (high - low) / 3 <= level <= high + (high - low) / 3:
            axes.axhline(level, color=GREY, linestyle=":", label=f"chance ({level:.1f})")
        else:  # A far chance level would squeeze the curves together, so only the legend gives it.
            axes.plot([], [], " ", label=f"chance: {level:.1f}")
    _label_sizes(axes, sizes)
    axes.set_ylabel("test error (%)" if error else "accuracy (%)")
    axes.grid(axis="y")
    figure.legend(loc="outside right center")
    return figure


def _label_sizes(axes: Axes, sizes: list[Scores]) -> None:
    first = sizes[0]
    are_trials = first.column == "calibration"
    label = f"labelled calibration {first.trial}s" if are_trials else SIZE_NAMES[str(first.column)]
    if len(sizes) <= 10:
        ticks = [f"{scores.size:g}" + f"\n({scores.n_train:.0f})" * (not are_trials) for scores in sizes]
        axes.set_xticks([scores.size for scores in sizes], ticks)
        label += f" (training {first.trial}s a {first.subject})" * (not are_trials)
    axes.set_xlabel(label)


@house_style()
def rank_figure(results: pd.DataFrame, *, error: bool = False, simulated: bool = False) -> Figure | None:
    """The mean over subjects against rank, a panel for each size; None with fewer than two ranks.

    Methods without a rank are level, dashed lines.
    """
    if len(ranks := sorted(results["rank"].dropna().unique())) < 2:
        return None
    sizes = [scores for scores in scores_by_size(results) if scores.rows["rank"].notna().any()]
    figure, all_axes = _size_panels(len(sizes), "test error (%)" if error else "accuracy (%)", simulated)
    handles: dict[str, Any] = {}
    for axes, scores in zip(all_axes, sizes, strict=True):
        means = _means(scores, error)
        for method, style in method_styles(results).items():
            if method_ranks := _ranks(scores.rows, method):
                values = means.reindex([variant_name(method, rank) for rank in method_ranks])
                (handles[method],) = axes.plot(method_ranks, values, linewidth=2, zorder=3, **style)
            if method in means.index:
                name = f"{method} (no set rank)" if method_ranks else method
                (handles[name],) = axes.plot([ranks[0], ranks[-1]], [means[method]] * 2, ls="--", lw=1, ms=3.5, **style)
        axes.set(title=scores.setting, xlabel="rank")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(ranks) <= 6:
            axes.set_xticks(ranks)
    figure.legend(handles.values(), handles, loc="outside right center")
    return figure


def session_figure(results: pd.DataFrame, *, simulated: bool = False) -> Figure | None:
    """Accuracy in a moving window against the trials seen, a panel for each size; None for other protocols.

    It starts at half a window, and ends with the median session, beyond which most subjects have no trials.
    """
    if results["hits"].isna().all():
        return None
    sizes = scores_by_size(results)
    length = int(results["n_test"].median())
    window = max(min(length, 10), length // 4)
    figure, all_axes = _size_panels(len(sizes), f"accuracy over the last {window} trials (%)", simulated)
    handles: dict[str, Any] = {}
    for axes, scores in zip(all_axes, sizes, strict=True):
        variants = scores.complete or scores.variants
        curves = pd.concat({name: _moving_accuracy(scores, name, window, length) for name in variants}, axis=1)
        errors, styles = within_subject_error(curves), method_styles(scores.rows, "variant")
        for name in variants:
            handles[name] = _draw_curve(axes, curves[name].mean(), errors[name], len(variants), **styles[name])
        if scores.size:
            axes.axvspan(0, scores.size, color=GREY, alpha=0.12, linewidth=0)
        axes.set(title=count(scores.size, "label"), xlabel="trials seen", xlim=(0, 1.03 * length))
    figure.legend(handles.values(), handles, loc="outside right center")
    return figure


def _moving_accuracy(scores: Scores, variant: str, window: int, length: int) -> pd.DataFrame:
    """In percent, by subject and trials seen. A subject's sessions are averaged."""
    rows = scores.rows[scores.rows["variant"] == variant]
    hits = pd.DataFrame([pd.Series(session) for session in rows["hits"]], index=rows["subject"])
    hits = hits.groupby(level=0, sort=False).mean().T.reindex(range(length)).set_axis(np.arange(length) + 1)
    # Windows that overlap by more than half would add jitter, and nothing else.
    ends = np.ceil(np.linspace(window / 2, length, 2 * length // window)).astype(int)
    return 100 * hits.rolling(window, min_periods=1).mean().where(hits.notna()).loc[np.unique(ends)].T


def _size_panels(n_sizes: int, quantity: str, simulated: bool) -> tuple[Figure, list[Axes]]:
    shape = (6.8 / min(n_sizes, 3), 3.8 if n_sizes <= 3 else 2.8)
    figure, all_axes = panels(n_sizes, 3, shape, simulated, extra_width=2.2, share="y")
    for axes in all_axes:
        axes.grid(axis="y")
    figure.supylabel(quantity, size="medium")
    return figure, all_axes


def _means(scores: Scores, error: bool) -> pd.Series:
    """In percent. An incomplete variant's mean is over other data, so it leaves a gap in its curve."""
    means = scores.accuracy[scores.complete or scores.variants].mean().reindex(scores.variants)
    return 100 * (1 - means if error else means)


def _draw_curve(axes: Axes, means: pd.Series, errors: pd.Series, n_curves: int, **style: Any) -> object:
    """Its band is fainter among many curves, whose bands would hide the lines."""
    alpha, errors = min(0.16, 0.6 / n_curves), errors.reindex(means.index)
    axes.fill_between(means.index, means - errors, means + errors, color=style["color"], alpha=alpha, linewidth=0)
    return axes.plot(means, **style)[0]


def _ranks(results: pd.DataFrame, method: str) -> list[Any]:
    return sorted(results.loc[results["method"] == method, "rank"].dropna().unique())


def ranking_figure(scores: Scores, simulated: bool) -> Figure:
    """Each variant's mean and interval, over its subjects' own figures."""
    figure = new_figure(0.32 * len(scores.ranking) + 0.9, simulated)
    axes = figure.add_subplot()
    styles = method_styles(scores.rows, "variant")
    for row, variant in enumerate(scores.ranking):
        values = 100 * scores.accuracy[variant].dropna()
        ink = 0.6 if len(values) <= _MAX_NAMED_SUBJECTS else 0.25
        axes.plot(values, np.full(len(values), row), "|", color=GREY, alpha=ink, markersize=9)
        if interval := confidence_interval(values):
            axes.plot(np.clip(interval, 0, 100), [row, row], color=styles[variant]["color"], linewidth=2.2)
        axes.plot(values.mean(), row, markersize=7.5, **styles[variant])
    if guessing := chance(scores):
        axes.axvline(100 * guessing.level, color=GREY, linestyle=":")
        axes.text(100 * guessing.level, -0.65, "chance", color=GREY, ha="center", va="bottom")
    _name_rows(axes, [name + " (incomplete)" * (name in scores.incomplete) for name in scores.ranking])
    axes.set_xlabel(f"accuracy (%), {scores.setting}")
    axes.grid(axis="x")
    return figure


def _name_rows(axes: Axes, names: Sequence[str], **text_style: Any) -> None:
    """From the top down. Of several panels, only those on the left show the names."""
    axes.set_yticks(range(len(names)), names, **text_style)
    axes.set_ylim(len(names) - 0.4, -0.6)
    place = axes.get_subplotspec()
    axes.tick_params(axis="y", length=0, labelleft=place is None or place.is_first_col())
    axes.spines["left"].set_visible(False)


def paired_figure(scores: Scores, comparisons: Sequence[Comparison], simulated: bool) -> Figure | None:
    """A panel for each comparison, with a point for each subject."""
    if not (shown := comparisons[:MAX_PANELS]):
        return None
    side = 2.15 if len(shown) > 6 or len(shown) == 4 else 2.8
    figure, all_axes = panels(len(shown), 4, (side, side + 0.15), simulated, extra_width=0.3)
    styles = method_styles(scores.rows, "variant")
    limits = 100 * scores.accuracy.min(axis=None) - 4, 100 * scores.accuracy.max(axis=None) + 4
    for axes, one in zip(all_axes, shown, strict=True):
        pairs = 100 * scores.paired(one.second, one.first)
        is_small = len(pairs) <= _MAX_NAMED_SUBJECTS
        axes.axline((50, 50), slope=1, color=GREY, linewidth=0.8)
        axes.plot(*pairs.to_numpy().T, " ", alpha=0.85, markersize=5 if is_small else 3, **styles[one.second])
        if is_small and max(map(len, pairs.index)) <= 6:
            for subject, point in pairs.iterrows():
                axes.annotate(printable(subject), tuple(point), (-3, 3), textcoords="offset points", ha="right", size=7)
        axes.set(xlim=limits, ylim=limits, aspect="equal", xlabel=one.second, ylabel=one.first)
        axes.set_title(f"ahead in {one.wins} of {one.n_subjects}{_DIFFERENT_DATA * (one.same_data is False)}", c=GREY)
        axes.locator_params(nbins=4)
    return figure


def confusion_figure(scores: Scores, classes: Sequence[str], simulated: bool) -> Figure | None:
    """For each variant, the percentage of each true class that went to each predicted one."""
    matrices = {name: np.sum(each, axis=0) for name in scores.ranking[:MAX_PANELS] if (each := scores.confusions(name))}
    if not matrices:
        return None
    names = [textwrap.fill(printable(name), 16, max_lines=2, placeholder="…") for name in classes]
    most_columns = 4 if len(names) <= 5 else 2
    side = 7.6 / most_columns
    figure, all_axes = panels(len(matrices), most_columns, (side, side + 0.45), simulated, extra_width=1.3)
    for axes, (variant, matrix) in zip(all_axes, matrices.items(), strict=True):
        shares = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        _name_rows(axes, names, size=8)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
        if len(names) <= 12:
            for (row, column), share in np.ndenumerate(shares):
                colour = "white" if share > 60 else "black"
                axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, size=8.5)
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor", size=8)
        axes.tick_params(length=0)
        axes.set(title=variant, frame_on=False, ylim=(len(names) - 0.5, -0.5))
    figure.supxlabel("predicted class", size="medium")
    figure.supylabel("true class", size="medium")
    return figure


def slope_figure(breakdown: Breakdown) -> Figure:
    """A panel for each method, the reference first: a grey line for each subject, and their mean."""
    scores, accuracy, _ = breakdown.main
    styles = method_styles(scores.rows, "variant")
    variants = sorted(scores.ranking, key=lambda variant: variant != breakdown.reference)[:MAX_SLOPES]
    names = [short(name, 16) for name in accuracy[variants[0]]]
    most_columns = 4 if len(names) <= 4 else 2
    width = 8.4 / max(min(len(variants), most_columns), 2)
    figure, all_axes = panels(len(variants), most_columns, (width, 2.6), breakdown.simulated, 0.6, share="y")
    is_crowded = sum(map(len, names)) > 7 * width
    for axes, variant in zip(all_axes, variants, strict=True):
        table = 100 * accuracy[variant]
        axes.plot(table.to_numpy().T, ".-", color=GREY, alpha=0.5 if len(table) <= 12 else 0.2, linewidth=0.8)
        axes.plot(table.mean().to_numpy(), linewidth=2.2, markersize=7, **styles[variant])
        axes.set_xticks(range(len(names)), names, rotation=40 * is_crowded, ha="right" if is_crowded else "center")
        axes.set(title=variant, xlim=(-0.4, len(names) - 0.6))
        axes.grid(axis="y")
    figure.supylabel("accuracy (%)", size="medium")
    figure.supxlabel(breakdown.noun, size="medium")
    return figure


def forest_figure(across: MetaAnalysis, simulated: bool) -> Figure | None:
    """A panel for each comparison: the standardised difference on each data set, and combined."""
    if not (shown := across.comparisons[:MAX_PANELS]):
        return None
    styles, names = method_styles(across.scores.rows, "variant"), list(across.parts)
    figure, all_axes = panels(len(shown), 3, (2.5, 0.28 * len(names) + 1.0), simulated, extra_width=1.5, share="x")
    for axes, one in zip(all_axes, shown, strict=True):
        for name, (_, size, n_subjects) in one.effects.items():
            row, half = names.index(name), half_interval(n_subjects)
            axes.plot([size - half, size + half], [row, row], color=styles[one.second]["color"])
            axes.plot(size, row, **styles[one.second])
        axes.plot(one.standardised, len(names), "D", color="black", markersize=7)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set_title(f"{one.first} −\n{one.second}{_DIFFERENT_DATA * (one.same_data is False)}")
        _name_rows(axes, [*(short(name, 26) for name in names), "combined"])
    figure.supxlabel("standardised mean difference in accuracy", size="medium")
    return figure
