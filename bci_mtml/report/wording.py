"""Numbers and settings, worded the same way in the terminal, the figures and the page.

Columns of text, for the terminal.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import pandas as pd

from bci_mtml.report.results import part_name

if TYPE_CHECKING:
    import pandas as pd

    from bci_mtml.report.scores import Scores


SIZE_NAMES = {
    "train_ratio": "training ratio",
    "train_runs": "training runs",
    "calibration": "calibration size",
}
DATA_GIVEN = {True: "the same", False: "different", None: "not recorded"}  # by `same_data`
# The protocols that hold out whole subjects: the name of their one setting, and what they do.
HELD_OUT = {
    "cross-subject": (
        "held-out subject",
        "Each subject is tested after training on the others. Nothing is fitted on the held-out subject.",
    ),
    "cross-subject-transductive": (
        "held-out subject, transductive",
        "Each subject is tested after training on the others. For every method, each subject's trials are first "
        "aligned by their own mean covariance, so the test trials are used without their labels.",
    ),
}
MISSING = "-"
_MOST_SESSIONS = 6


def percent(share: float) -> str:
    return MISSING if math.isnan(share) else f"{100 * share:.1f}"


def kappa(value: float) -> str:
    return MISSING if math.isnan(value) else f"{value:z.2f}"


def bits(value: float | None) -> str:
    return MISSING if value is None or math.isnan(value) else f"{value:.2f}"


def points(difference: float) -> str:
    return f"{100 * difference:+z.1f}".replace("-", "−")


def interval(ends: tuple[float, float] | None) -> str:
    return f"{points(ends[0])} to {points(ends[1])}" if ends else MISSING


def effect(value: float) -> str:
    return MISSING if math.isnan(value) else f"{value:+z.2f}".replace("-", "−").replace("inf", "∞")


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def count(number: float, noun: str) -> str:
    return f"{number:.0f} {noun}{'s' * (round(number) != 1)}"


def some(names: Sequence[str], noun: str) -> str:
    return ", ".join(names) if len(names) <= 3 else count(len(names), noun)


def setting(scores: "Scores") -> str:
    if held_out := HELD_OUT.get(scores.rows["protocol"].iloc[0]):
        return held_out[0]
    if scores.column is None:
        has_several = scores.rows.groupby(["data", "subject"])["session"].nunique().max() > 1
        return "later sessions" if has_several else "next session"
    return f"{SIZE_NAMES[scores.column]} {scores.size:g}"


def heading(scores: "Scores") -> str:
    return setting(scores).capitalize()


def data_caveat(same_data: bool | None) -> str:
    """To follow the result of a test."""
    return {True: "", False: " (given different data)", None: " (data given: not recorded)"}[same_data]


def data_given(scores: "Scores", subject: str, trial: str) -> list[str]:
    """A sentence for each group of variants that were given the same, with the range over the test sets."""
    groups: dict[str, list[str]] = {}
    for variant in scores.ranking:
        given = scores.given.loc[variant]
        labelled, unlabelled, others, people = (
            f"{low:.0f}" + f" to {high:.0f}" * (high > low) for low, high in zip(given.min(), given.max(), strict=True)
        )
        text = f"{labelled} labelled and {unlabelled} unlabelled {trial}s of the tested {subject}, and "
        text += f"{others} labelled of {people} other{'s' * (people != '1')}" if others != "0" else "none of others"
        groups.setdefault(DATA_GIVEN[None] if given.isna().any(axis=None) else text, []).append(variant)
    return [printable(f"Data given to {', '.join(variants)}: {text}.") for text, variants in groups.items()]


def tested_sessions(scores: "Scores") -> str:
    if len(names := scores.sessions) > _MOST_SESSIONS:
        return f"tested on {len(names)} sessions"
    return printable(f"tested on session{'s' * (len(names) > 1)} {', '.join(names)}") * bool(names)


def nouns(results: "pd.DataFrame") -> tuple[str, str]:
    """What to call a `subject` and a row of the data: vector data has tasks, and no confusion matrices."""
    is_vector_data = len(results) and results["confusion"].isna().all()
    return ("task", "sample") if is_vector_data else ("subject", "trial")


def printable(name: object) -> str:
    """Control characters would steer a terminal, and are not allowed in SVG."""
    return "".join(letter if letter.isprintable() else " " for letter in str(name))


def short(name: str, length: int) -> str:
    """Keeps the end, which is where names such as `participant-07` differ."""
    text = printable(name)
    return text if len(text) <= length else "…" + text[1 - length :]


def part_names(settings: Mapping[str, Any]) -> dict[str, str]:
    """For each of a run's data sets or conditions, by its `part_name`."""
    names = source_names(settings)
    parts = settings.get("data_sets", [settings])
    return {part_name(part): printable(part_name({**part, "data": names[part["data"]]})) for part in parts}


def source_names(settings: Mapping[str, Any]) -> dict[str, str]:
    """For each of a run's data sets, without its folder unless that tells it from another."""
    names = {part["data"]: data_name(part) for part in settings.get("data_sets", [settings])}
    return {data: printable(data) if list(names.values()).count(name) > 1 else name for data, name in names.items()}


def part_noun(settings: Mapping[str, Any]) -> str:
    return "condition" if "by" in settings else "data set"


def data_name(settings: Mapping[str, Any]) -> str:
    """The last part of its path; of a template or a glob, the last that all its files share."""
    parts = takewhile(lambda part: not {"{", "*", "?"} & set(part), PurePath(settings["data"]).parts)
    name = printable(PurePath(*parts).name or settings["data"])
    return f"{name} (simulated)" if settings["simulated"] and "simulated" not in name.lower() else name


WIDTH = 110

Column = list[str]


def lay_out(names: Column, columns: list[Column]) -> list[str]:
    """Each column begins with its title. Those that do not fit in `WIDTH` continue in a block below."""
    titles, *rows = zip(*columns, strict=True)
    table = pd.DataFrame(rows, index=names[1:], columns=pd.Index(titles, name=names[0]))
    widths = [max(map(len, column)) + 1 for column in columns]  # pandas leaves only one space before a title
    return [line.rstrip() for line in table.to_string(col_space=widths, line_width=WIDTH).splitlines()]
