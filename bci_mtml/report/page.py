"""An evaluation's `report.html`: one page that needs no other file and no network."""

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.report import answer, curves, methods_text, spectra, statistics, table
from bci_mtml.report.drawing import house_style, save_figures
from bci_mtml.report.patterns import MAX_SUBJECTS, pattern_figures
from bci_mtml.report.results import Settings, nouns, part_name, part_title, parts_of, source_names
from bci_mtml.report.templating import TEMPLATES, write_html
from bci_mtml.report.wording import MISSING
from bci_mtml.utils.files import write_text


@house_style()
def write_report(
    folder: str | Path,
    results: pd.DataFrame,
    settings: Settings,
    patterns: Mapping[str, Patterns | None] | None = None,
    failures: Iterable[tuple[str, str, str]] = (),
    command: str | None = None,
    trials: Mapping[str, Trials] | None = None,
    used: Mapping[str, methods_text.Used] | None = None,
    versions: Mapping[str, Sequence[str]] | None = None,
) -> Path:
    """Write `report.html`, `methods.txt` and `figures/` in `folder`, and return the page's path.

    `patterns`, `trials` and `used` are by `part_name`. `failures` are (variant, unit, message), and
    `command` repeats the run. `versions` are of the software that computed the results: by default, the installed.
    """
    folder, parts = Path(folder), list(parts_of(results, settings))
    chapters, paragraphs = [], []
    for number, (part, rows) in enumerate(parts, 1):
        name, prefix = part_name(part), f"data-{number}" * (len(parts) > 1)
        its_trials = (trials or {}).get(name)
        chapter = _Chapter(rows, part, (patterns or {}).get(name), its_trials, folder / "figures" / prefix)
        chapters.append((part_title(part, settings), prefix, chapter))
        sizes = [conclusion.scores for conclusion in chapter.conclusions]
        paragraphs.append(methods_text.on_evaluation(part, sizes, its_trials, (used or {}).get(name)))
    versions = versions or methods_text.installed_versions()
    methods = methods_text.methods_text(paragraphs, versions)
    write_text(folder / "methods.txt", methods)
    found = answer.by_condition(results, settings)
    breakdowns = {"conditions" + f"-{number}" * (len(found) > 1): one for number, one in enumerate(found, 1)}
    slopes = {name: curves.slope_figure(breakdown) for name, breakdown in breakdowns.items()}
    analyses = answer.meta_analyses(results, settings)
    overall = max(analyses, key=lambda across: len(across.comparisons), default=None)
    forest = curves.forest_figure(overall, settings["simulated"]) if overall else None
    failed_units: dict[tuple[str, str], list[str]] = {}
    for variant, unit, message in failures:
        failed_units.setdefault((variant, message), []).append(unit)
    return write_html(
        folder / "report.html",
        "report.html.jinja",
        settings=settings,
        sources=source_names(settings).values(),
        subject=nouns(results)[0],
        chapters=chapters,
        analyses=analyses,
        overall=overall,
        breakdowns=breakdowns,
        images=_images({"meta-analysis": forest, **slopes}, folder / "figures"),
        failures=failed_units,
        command=command,
        versions=versions,
        methods=methods,
    )


class _Chapter:
    """One data set's part of the page, whose figures it writes in `folder`."""

    def __init__(
        self, results: pd.DataFrame, settings: Settings, patterns: Patterns | None, trials: Trials | None, folder: Path
    ) -> None:
        self.settings, simulated = settings, settings["simulated"]
        self.conclusions, self.main = answer.conclude(results, settings)
        self.sessions = answer.by_session(results, settings)
        self.trial_seconds = methods_text.trial_seconds(trials)
        self.on_spectra = "" if trials is None else spectra.why_no_spectra(trials)
        figures: dict[str, Figure | str | None] = {}
        if self.main:
            figures = {
                "methods": curves.ranking_figure(self.main.scores, simulated),
                "accuracy-by-size": curves.size_figure(results, simulated=simulated),
                "accuracy-by-trial": curves.session_figure(results, simulated=simulated),
                "accuracy-by-rank": curves.rank_figure(results, simulated=simulated),
                "paired-subjects": curves.paired_figure(self.main.scores, self.main.comparisons, simulated),
                "confusion": curves.confusion_figure(self.main.scores, settings["classes"] or (), simulated),
            }
        if self.sessions:
            figures["sessions"] = curves.slope_figure(self.sessions)
        if patterns is not None:
            figures |= pattern_figures(patterns, simulated=simulated)
        if trials is not None and not self.on_spectra:
            figures["spectra"], self.on_spectra = _spectra_and_caption(trials, patterns, simulated)
        self.images = _images(figures, folder)


def _spectra_and_caption(trials: Trials, patterns: Patterns | None, simulated: bool) -> tuple[str, str]:
    subjects = list(trials.by_subject().items())
    people = [
        spectra.rhythms_of(f"subject {name}", spectra.spectra_of(own), patterns, name)
        for name, own in subjects[:MAX_SUBJECTS]
    ]
    no_bands = spectra.NO_BANDS if patterns else "No bands are drawn, because they take a fit of mtml."
    told = spectra.caption(people, no_bands)
    if any(person.bands for person in people):
        told += " They are those that mtml finds in all the trials, and no score depends on them."
    if len(people) < len(subjects):
        told += f" The first {len(people)} of {len(subjects)} subjects are drawn."
    return spectra.rhythm_figure(people, spectra.COMPACT if len(people) > 2 else spectra.LARGE, simulated), told


def _images(figures: Mapping[str, Figure | str | None], folder: Path) -> dict[str, str]:
    """Write those that exist, and return each as an address that holds it."""
    paths = save_figures({name: figure for name, figure in figures.items() if figure is not None}, folder)
    return {path.stem: "data:image/svg+xml;base64," + base64.b64encode(path.read_bytes()).decode() for path in paths}


def _as_text(value: object) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ", ".join(map(_as_text, value)) or MISSING
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {_as_text(item)}" for name, item in value.items()) or MISSING
    return MISSING if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


def _with_code(text: str) -> Markup:
    """A message's `keyword=` in the font for code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


TEMPLATES.globals.update(curves=curves, statistics=statistics, tables=table, on_rate=methods_text.on_rate)
TEMPLATES.filters.update(as_text=_as_text, with_code=_with_code)
