"""The page of `bci-mtml inspect`, and its figures. A template draws them, since matplotlib would take too long."""

import base64
import io
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageColor

from bci_mtml.report import desynchronisation, wording
from bci_mtml.report.desynchronisation import SITES, STRIDE, Maps, suggested_window
from bci_mtml.report.templating import TEMPLATES
from bci_mtml.utils.files import atomic_path, write_csv, write_text
from bci_mtml.utils.scorecard import chance_bound
from bci_mtml.utils.types import Array

CONTROLS = {
    "before_cue": "the window before the cue",
    "eyes": "slow waves at the electrodes nearest the eyes",
    "muscle": "the band above 35 Hz at the edge of the cap",
    "occipital": "the back of the head",
    "order": "the order of the cues alone",
}
# Cynthia Brewer's RdBu, from blue to red, with three shades between each two colours.
_COLOURS = "#053061 #2166ac #4393c3 #92c5de #d1e5f0 #f7f7f7 #fddbc7 #f4a582 #d6604d #b2182b #67001f"
_REDS_GREENS_BLUES = np.transpose([ImageColor.getrgb(colour) for colour in _COLOURS.split()])
_PALETTE = np.array([np.interp(range(41), range(0, 41, 4), part) for part in _REDS_GREENS_BLUES], np.uint8).T
_LIMITS = (0.2, 0.3, 0.4, 0.6, 0.8, 1.0)  # of the colour scale
_REACH, _PIXELS = 1.35, 40  # of a scalp map's picture, in radii of the head
_FEWEST_FOR_SURFACE = 8  # between fewer electrodes, a surface would be invention

Figure = dict[str, Any]
Listed = list[tuple[str, Maps]]  # the sessions whose numbers go into a figure's CSV


def write_report(
    folder: str | Path,
    title: str,
    recordings: pd.DataFrame,
    checks: pd.DataFrame,
    maps: Mapping[tuple[str, str, str], Maps],
    facts: Mapping[str, str],
    simulated: bool,
) -> Path:
    """Write report.html, and each of its figures as SVG and CSV in `figures`."""
    sessions: dict[tuple[str, str], dict[str, Maps]] = defaultdict(dict)
    for (subject, session, condition), one in maps.items():
        sessions[subject, condition][session] = one
    groups: dict[str, dict[str, Maps]] = defaultdict(dict)
    for (subject, condition), own in sessions.items():
        groups[condition][subject] = _mean(own.values())
    artist = _Artist(Path(folder) / "figures", simulated)

    def of_person(subject: str) -> Iterator[list[Figure]]:
        for condition, people in groups.items():
            if subject in people:
                yield artist.figures(f"subject {subject}", condition, people[subject], sessions[subject, condition])

    rows = {subject: own.to_dict("records") for subject, own in checks.groupby("subject", sort=False)}
    settings = pd.DataFrame([one.settings for one in maps.values()])
    page = TEMPLATES.get_template("inspection.html.jinja").generate(
        title=title,
        simulated=simulated,
        method=desynchronisation,
        controls=CONTROLS,
        checks=checks,
        rows=rows,
        numbers={subject: n for n, subject in enumerate(dict.fromkeys([*rows, *(key[0] for key in maps)]), 1)},
        verdicts=_verdicts(rows),
        untested={name: n for name in CONTROLS if (n := checks[f"{name}_auc"].isna().sum())},
        notes=checks[checks["note"].fillna("") != ""].groupby("note")["subject"].nunique().to_dict(),
        people=groups,
        group={name: artist.figures("group", name, _mean(own.values()), own) for name, own in groups.items()},
        of_person=of_person,  # drawn as the page is written, so that only one person's figures are held
        trend=trend(checks),
        learning=artist.learning(_courses(checks)),
        recordings=_for_reading(recordings),
        facts={f"{name} of the maps": "; ".join(own.dropna().unique()) for name, own in settings.items()} | {**facts},
    )
    with atomic_path(path := Path(folder) / "report.html") as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(page)
    return path


def trend(checks: pd.DataFrame) -> str:
    """The change of the imagery's AUC with each further session, within people and conditions, in a sentence."""
    if not (courses := _courses(checks)):
        return "There is no trend to measure, since nobody has two scored sessions under one condition."
    from scipy import stats  # slow to import

    fits = {key: stats.linregress(own.index, own) for key, own in courses.items()}
    slopes = pd.Series({key: fit.slope for key, fit in fits.items()}).groupby(level=0).mean()
    first, *others = courses
    freedom, error, over = len(slopes) - 1, slopes.sem(), f"{len(slopes)} people"
    if not others:
        count = len(courses[first])
        freedom, error, over = count - 2, fits[first].stderr, f"one person's {count} sessions"
    text = f"The imagery's AUC changes by {wording.points(slopes.mean())} points in 100 with each further session"
    if not freedom:
        return f"{text}. That is one person's change, and too little for an interval."
    low, high = slopes.mean() + error * np.array(stats.t.interval(0.95, freedom))
    finding = "It rises" if low > 0 else "It falls" if high < 0 else "That shows neither a rise nor a fall"
    return f"{text} (95% interval {wording.interval((low, high))}, over {over}). {finding}."


def _courses(checks: pd.DataFrame) -> dict[Any, pd.Series]:
    """The imagery's AUC by `nth_session`, for each subject and condition that has several."""
    scored = checks.dropna(subset=["imagery_auc", "nth_session"]).groupby(["subject", "condition"], dropna=False)
    courses = {key: own.groupby("nth_session")["imagery_auc"].mean().astype(float) for key, own in scored}
    return {key: course for key, course in courses.items() if len(course) > 1}


def _for_reading(recordings: pd.DataFrame) -> pd.DataFrame:
    """Without empty columns or the folder that all files share, and with what went wrong first."""
    table = recordings.astype(object).where(recordings.notna(), "")
    folder, separator, _ = os.path.commonprefix(list(table["file"])).rpartition(os.sep)
    table["file"] = table["file"].str.removeprefix(folder + separator)
    filled = [name for name in table.columns if (table[name] != "").any()]
    return table[sorted(filled, key=lambda name: name not in ("file", "left_out", "trials", "bad_channels"))]


def _verdicts(rows: Mapping[Any, list[dict[Any, Any]]]) -> dict[str, list[dict[str, Any]]]:
    """The people under each verdict. One suspect row outweighs a person's others, and one motor row those of none."""
    people: dict[str, list[dict[str, Any]]] = {"suspect": [], "motor": [], "none": []}
    for subject, own in rows.items():
        verdict = min((row["verdict"] for row in own), key=list(people).index)
        deciding = [row for row in own if row["verdict"] == verdict]
        named = [name for name in CONTROLS if any(re.search(rf"\b{name}", row["reason"]) for row in deciding)]
        share = f"{len(deciding)} of {len(own)}" * (len(deciding) < len(own))
        people[verdict].append({"subject": subject, "share": share, "first": deciding[0], "named": ", ".join(named)})
    return people


def _mean(parts: Collection[Maps]) -> Maps:
    """Each part counts alike."""
    if len(parts) == 1:
        return next(iter(parts))
    scalps = [part.scalp for part in parts if not part.scalp.empty]
    scored = [part for part in parts if not part.accuracy.empty]
    names = pd.DataFrame([part.electrodes for part in parts])
    return Maps(
        power=_mean_in_time([part.power for part in parts if not part.power.empty]),
        electrodes={site: ", ".join(own.dropna().str.split(", ").explode().unique()) for site, own in names.items()},
        # A rise has no ceiling, so in a mean one person's alpha would paint the whole group's map.
        scalp=pd.concat(scalps).groupby(level=[0, 1, 2], sort=False).median() if scalps else pd.Series(),
        places={name: place for part in parts for name, place in part.places.items()},
        accuracy=_mean_in_time([part.accuracy.to_frame().T for part in scored]).mean(),
        chance=float(np.mean([part.chance for part in scored or parts])),
        n_trials=len(scored) ** 2 / sum(1 / part.n_trials for part in scored) if scored else 0,
        settings={},
    )


def _mean_in_time(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Of the rows of one name. The columns are the first table's times, as far as all reach."""
    if not tables:
        return pd.DataFrame()
    times = tables[0].loc[:, max(one.columns[0] for one in tables) : min(one.columns[-1] for one in tables)].columns
    stacked = pd.concat(pd.DataFrame(_at(times, one), one.index, times) for one in tables)
    return stacked.groupby(level=list(range(stacked.index.nlevels)), sort=False).mean()


def _at(times: pd.Index, table: pd.DataFrame) -> Array:
    """Linear between its own times."""
    own = table.columns.to_numpy()
    return table.to_numpy() @ np.array([np.interp(times, own, unit) for unit in np.eye(len(own))])


class _Artist:
    """Draws figures, and writes each with its numbers."""

    def __init__(self, folder: Path, simulated: bool) -> None:
        self._folder, self._simulated = folder, simulated
        scale = _picture(np.linspace(1, -1, len(_PALETTE))[:, None], 1)
        self._macros = TEMPLATES.get_template("inspection.svg.jinja").make_module({"scale": scale, "SITES": SITES})
        self._stems: set[str] = set()

    def figures(self, who: str, condition: str, mean: Maps, parts: Mapping[str, Maps]) -> list[Figure]:
        """The `parts` of the `mean` are the group's people or a person's sessions."""
        title = f"{who}, {condition}" if condition else who
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:60].strip("-")
        while stem in self._stems:
            stem += f"-{len(self._stems)}"
        self._stems.add(stem)
        listed = [("all", mean)] if who == "group" else [("all", mean)] * (len(parts) > 1) + list(parts.items())
        others = [part.accuracy for part in parts.values() if len(parts) > 1]
        drawings = {
            "time-frequency": not mean.power.empty and _power(mean, listed),
            "scalp": not mean.scalp.empty and mean.places and _scalp(mean, listed),
            "accuracy": not mean.accuracy.empty and _accuracy(mean, listed, others),
        }
        return [self._saved(kind, stem, title, **drawing) for kind, drawing in drawings.items() if drawing]

    def learning(self, courses: dict[Any, pd.Series]) -> Figure | None:
        if not courses:
            return None
        # A mean over the people who remain would bend with who they are.
        mean = pd.concat(courses.values(), axis=1).dropna().mean(axis=1).sort_index()
        header = ["subject", "condition", "nth_session", "imagery_auc"]
        table = [(*key, *point) for key, own in courses.items() for point in own.items()]
        return self._saved("learning", "group", "group", header, table, **_lines([*courses.values(), mean], 0.5, None))

    def _saved(self, kind: str, stem: str, title: str, header: list[str], table: Iterable[Any], **shown: Any) -> Figure:
        """The template's macro of this `kind` draws what is `shown`."""
        draw = getattr(self._macros, kind.replace("-", "_"))
        svg = str(draw(wording.short(title, 70) + " (simulated data)" * self._simulated, **shown)).strip()
        write_text(self._folder / f"{stem}-{kind}.svg", svg)
        write_csv(self._folder / f"{stem}-{kind}.csv", header, table)
        return {"kind": kind, "stem": f"{stem}-{kind}", "address": _address("svg+xml", svg.encode()), **shown}


def _power(mean: Maps, listed: Listed) -> Figure:
    times, values = mean.power.columns, mean.power.to_numpy()
    classes, sites, hertz = (mean.power.index.get_level_values(level).to_numpy() for level in range(3))
    shown = [site for site in dict.fromkeys([*SITES, *sites]) if site in sites][: len(SITES)]
    limit, panels = _limit(values[:, times > 0]), {}
    for name, site in dict.fromkeys(zip(classes, sites, strict=True)):
        rows = (classes == name) & (sites == site)
        panels[name, site] = _picture(values[rows][::-1], limit), hertz[rows][-1]
    table = (
        (session, name, part.electrodes[site], frequency, *row)
        for session, part in listed
        if not part.power.empty
        for (name, site, frequency), row in zip(part.power.index, _at(times, part.power).round(7).tolist(), strict=True)
    )
    return {
        "header": ["session", "class", "electrode", "frequency", *map(str, times.round(6))],
        "table": table,
        "classes": list(dict.fromkeys(classes)),
        "sites": {site: mean.electrodes[site] for site in shown},
        "panels": panels,
        "limit": limit,
        "span": (1.5 * times[0] - times[1] / 2, 1.5 * times[-1] - times[-2] / 2),
    }


def _scalp(mean: Maps, listed: Listed) -> Figure:
    limit, panels = _limit(mean.scalp.to_numpy()), {}
    for key, own in mean.scalp[mean.scalp.index.isin(mean.places, level=2)].groupby(level=[0, 1], sort=False):
        names, values = own.index.get_level_values(2).tolist(), own.to_numpy()
        places = tuple(mean.places[name] for name in names)
        panel: Figure = {"dots": list(zip(names, places, _PALETTE[_levels(values, limit)].tolist(), strict=True))}
        if len(own) >= _FEWEST_FOR_SURFACE:
            weights, panel["outline"] = _surface(places)
            panel["surface"] = _picture(weights @ values, limit)
        panels[key] = panel
    header = ["session", "class", "band", "electrode", "change"]
    table = [(session, *key, value) for session, part in listed for key, value in part.scalp.items()]
    return {"header": header, "table": table, "panels": panels, "limit": limit, "reach": _REACH}


def _accuracy(mean: Maps, listed: Listed, others: list[pd.Series]) -> Figure:
    window = suggested_window(mean.accuracy, mean.chance, mean.n_trials)
    return _lines([*others, mean.accuracy], mean.chance, window) | {
        "header": ["session", "time", "accuracy"],
        "table": [(session, *point) for session, part in listed for point in part.accuracy.items()],
        "bound": chance_bound(mean.chance, round(mean.n_trials)),
        "is_open_ended": window and window[1] > mean.accuracy.index[-1] + STRIDE / 2,  # it ends as the trials do
    }


def _lines(series: list[pd.Series], chance: float, window: tuple[float, float] | None) -> Figure:
    """The last is the mean. Points are shares of the plot's width and height."""
    lines = [(own.index.to_numpy(float), own.to_numpy(float)) for own in series]
    xs, ys = map(np.concatenate, zip(*lines, strict=True))
    span = min(xs.min(), *window or (np.inf,)), max(xs.max(), xs.min() + 1, *window or ())
    floor = np.floor(10 * min(ys.min(), chance - 0.1)) / 10
    points = [np.c_[(x - span[0]) / (span[1] - span[0]), (1 - y) / (1 - floor)] for x, y in lines]
    return {"points": points, "span": span, "floor": floor, "chance": chance, "window": window}


def _limit(changes: Array) -> float:
    strong = np.quantile(np.abs(changes), 0.98)
    return next((limit for limit in _LIMITS if limit >= strong), _LIMITS[-1])


def _levels(changes: Array, limit: float) -> Array:
    return np.rint((np.clip(np.nan_to_num(changes / limit), -1, 1) + 1) * (len(_PALETTE) // 2)).astype(np.uint8)


def _picture(changes: Array, limit: float) -> str:
    image, file = Image.fromarray(_levels(changes, limit)), io.BytesIO()
    image.putpalette(_PALETTE.tobytes())
    image.save(file, "png")
    return _address("png", file.getvalue())


def _address(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


@lru_cache(4)
def _surface(places: tuple[tuple[float, float], ...]) -> tuple[Array, str]:
    """Each pixel's weights on the electrodes under a linear spline, and a path just outside them."""
    points, centres = np.array(places) @ [1, 1j], _REACH * np.linspace(-1, 1, 2 * _PIXELS + 1)[1::2]
    pixels = centres - 1j * centres[:, None]
    # The constant makes the weights add up to 1.
    among, towards = (1e3 - np.abs(at[..., None] - points) for at in (points, pixels))
    directions = np.exp(2j * np.pi * np.arange(48) / 48)
    around = points[(points / directions[:, None]).real.argmax(axis=1)] + 0.13 * directions
    outline = "M" + " ".join(f"{point.real:.2f},{point.imag:.2f}" for point in around)
    return towards @ np.linalg.inv(among + 1e-6 * np.eye(len(points))), outline
