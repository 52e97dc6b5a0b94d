"""Numbers and settings, worded the same way in the terminal, the figures and the page."""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import pandas as pd

from bci_mtml.evaluation.scores import Scores

SIZE_NAMES = {
    "train_ratio": "training ratio",
    "train_runs": "training runs",
    "calibration": "calibration size",
}
MISSING = "-"


def percent(share: float) -> str:
    return MISSING if math.isnan(share) else f"{100 * share:.1f}"


def kappa(value: float) -> str:
    return MISSING if math.isnan(value) else f"{value:z.2f}"


def points(difference: float) -> str:
    return f"{100 * difference:+z.1f}".replace("-", "−")


def effect(value: float) -> str:
    return MISSING if math.isnan(value) else f"{value:+z.2f}".replace("-", "−").replace("inf", "∞")


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def count(number: float, noun: str) -> str:
    return f"{number:.0f} {noun}{'s' * (round(number) != 1)}"


def setting(scores: Scores) -> str:
    if scores.column is None:
        return "next session"
    return f"{SIZE_NAMES[scores.column]} {scores.size:g}"


def nouns(results: pd.DataFrame) -> tuple[str, str]:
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


def data_names(settings: Mapping[str, Any]) -> dict[str, str]:
    """For each of a run's data sets, without its folder unless that tells it from another."""
    names = {own["data"]: data_name(own) for own in settings.get("data_sets", [settings])}
    return {data: printable(data) if list(names.values()).count(name) > 1 else name for data, name in names.items()}


def data_name(settings: Mapping[str, Any]) -> str:
    name = printable(PurePath(settings["data"]).name or settings["data"])
    return f"{name} (simulated)" if settings["simulated"] and "simulated" not in name.lower() else name
