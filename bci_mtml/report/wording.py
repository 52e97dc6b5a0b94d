"""Numbers and names, worded the same way in the terminal, the figures and the pages."""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import Any

MISSING = "-"
WIDTH = 110  # of the terminal
DATA_GIVEN = {True: "the same", False: "different", None: "not recorded"}  # by `same_data`
DATA_CAVEAT = {True: "", False: " (given different data)", None: " (data given: not recorded)"}  # follows a test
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


def percent(share: float) -> str:
    return MISSING if math.isnan(share) else f"{100 * share:.1f}"


def decimal(value: float | None) -> str:
    return MISSING if value is None or math.isnan(value) else f"{value:z.2f}"


def points(difference: float) -> str:
    return MISSING if math.isnan(difference) else f"{100 * difference:+z.1f}".replace("-", "−")


def interval(ends: tuple[float, float] | None) -> str:
    return " to ".join(map(points, ends)) if ends and not math.isnan(ends[0]) else MISSING


def effect(value: float) -> str:
    return MISSING if math.isnan(value) else f"{value:+z.2f}".replace("-", "−").replace("inf", "∞")


def p_value(p: float) -> str:
    return MISSING if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def count(number: float, noun: str) -> str:
    return f"{number:.0f} {noun}{'s' * (round(number) != 1)}"


def printable(name: object) -> str:
    """Control characters would steer a terminal, and are not allowed in SVG."""
    return "".join(letter if letter.isprintable() else " " for letter in str(name))


def short(name: str, length: int) -> str:
    """Keeps the end, which is where names such as `participant-07` differ."""
    text = printable(name)
    return text if len(text) <= length else "…" + text[1 - length :]


def data_name(settings: Mapping[str, Any]) -> str:
    """The last part of its path; of a template or a glob, the last that all its files share."""
    parts = takewhile(lambda part: not {"{", "*", "?"} & set(part), PurePath(settings["data"]).parts)
    name = printable(PurePath(*parts).name or settings["data"])
    return f"{name} (simulated)" if settings["simulated"] and "simulated" not in name.lower() else name


def lay_out(names: Sequence[str], columns: Sequence[Sequence[str]]) -> list[str]:
    """Each column begins with its title. Those that do not fit in `WIDTH` continue in a block below."""
    import pandas as pd

    titles, *rows = zip(*columns, strict=True)
    table = pd.DataFrame(rows, index=names[1:], columns=pd.Index(titles, name=names[0]))
    widths = [max(map(len, column)) + 1 for column in columns]  # pandas leaves only one space before a title
    return [line.rstrip() for line in table.to_string(col_space=widths, line_width=WIDTH).splitlines()]
