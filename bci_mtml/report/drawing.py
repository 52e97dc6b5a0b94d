"""What all figures share: one style, the methods' colours, panels, and SVG files."""

import colorsys
import io
import math
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

from bci_mtml.utils.errors import ignoring
from bci_mtml.utils.files import atomic_path

# The methods that are compared most have Okabe and Ito's colours, and the next Paul Tol's muted ones: both sets suit
# colour-blind readers. Beyond those, the markers have to help.
_OURS = {
    "mtml": ("#0072B2", "o"),
    "ts-lr": ("#D55E00", "s"),
    "ts-lr-run-centred": ("#E69F00", "D"),
    "ts-lr-pooled": ("#009E73", "^"),
    "ts-lr-transfer": ("#CC79A7", "v"),
    "csp": ("#000000", "P"),
    "mdm": ("#56B4E9", "X"),
    "mdwm": ("#332288", "<"),
    "rpa": ("#999933", ">"),
    "mt-bml": ("#882255", "p"),
    "st-bml": ("#CC6677", "h"),
    "mt-lrbml": ("#117733", "*"),
    "st-lrbml": ("#44AA99", "d"),
    "lem": ("#AA4499", "s"),
    "leml": ("#C2A83E", "o"),
    "euclidean": ("#999999", "D"),
    "logdet-kernel": ("#8C510A", "^"),
    "trace-ssikdr": ("#7B68EE", "v"),
    "ts-lr-bands": ("#A50F15", "*"),
    "ts-lr-transfer-bands": ("#7A0177", "h"),
    "fbcsp": ("#B15928", "d"),
    "acm-ts-svm": ("#01665E", "p"),
    "mtml-one-band": ("#4477AA", "s"),
    "mtml-filter-bank": ("#EE3377", "<"),
    "mtml-time-delay": ("#0099BB", ">"),
    "mtml-no-shared-metric": ("#EE7733", "p"),
    "mtml-no-personal-metric": ("#228833", "h"),
    "mtml-no-metric": ("#555555", "X"),
    "mtml-no-shared-head": ("#AA3377", "d"),
    "mtml-recentring-only": ("#6699CC", "*"),
    "ts-lr-self-trained": ("#997700", "P"),
    "mtml-public": ("#004488", "D"),
    "ts-lr-pooled-public": ("#00654A", "s"),
    "ts-lr-transfer-public": ("#994F88", "o"),
    "ts-lr-transfer-bands-public": ("#49006A", "d"),
    "mdwm-public": ("#6F4C9B", "X"),
    "rpa-public": ("#666633", "p"),
    "stml": ("#EE6677", "s"),
    "nca": ("#66A61E", "^"),
    "nca-pooled": ("#1B7837", "v"),
    "euclidean-pooled": ("#444444", "P"),
    "mt-frobenius": ("#762A83", "<"),
    "mt-lmnn": ("#E08214", ">"),
    "mt-lmnn-pooled": ("#A6611A", "X"),
}
_MARKERS = "osD^v<>phd"
_FREE_HUES = (*range(75, 135, 2), *range(265, 315, 2), *range(342, 366, 2))  # far from the first seven above
WIDTH = 9.0
GREY = "#6b7280"
_STYLE = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial", "sans-serif"],
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "legend.handlelength": 3.2,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "bci-mtml",
}


def method_styles(results: pd.DataFrame, by: str = "method") -> dict[str, dict[str, Any]]:
    """For each value of `by`. Ours keep their styles under any name; a user's is hollow, and drawn from its name."""
    codes = dict(zip(results["method"], results["code"], strict=True))
    styles: dict[str, dict[str, Any]] = {}
    for method, code in codes.items():
        is_twin = code != method and list(codes.values()).count(code) > 1
        if code in _OURS and not is_twin:
            styles[method] = dict(zip(("color", "marker"), _OURS[code], strict=True))
        else:
            hue, shade, marker, _ = zlib.crc32(method.encode(errors="replace")).to_bytes(4)
            degrees, lightness = _FREE_HUES[hue % len(_FREE_HUES)], 0.27 + 0.15 * shade / 256
            colour = to_hex(colorsys.hls_to_rgb(degrees / 360, lightness, 0.8))
            styles[method] = {"color": colour, "marker": _MARKERS[marker % len(_MARKERS)], "markerfacecolor": "white"}
    return {name: styles[method] for name, method in zip(results[by], results["method"], strict=True)}


@contextmanager
def house_style() -> Iterator[None]:
    """Also a decorator. It leaves the caller's own matplotlib settings as they were.

    All threads share those settings, so only the main one changes them. Any other draws with them as they are.
    """
    is_in_force = matplotlib.rcParams["svg.hashsalt"] == _STYLE["svg.hashsalt"]
    if is_in_force or threading.current_thread() is not threading.main_thread():
        yield
        return
    # Text stays text in the SVG, so the viewer's fonts draw what matplotlib's lack.
    with matplotlib.style.context(["default", _STYLE]), ignoring("Glyph .* missing from"):
        yield


def new_figure(height: float, simulated: bool, width: float = WIDTH) -> Figure:
    figure = Figure(figsize=(width, height + 0.25 * simulated), layout="constrained")
    if simulated:
        figure.suptitle("simulated data", x=0.01, ha="left", color="#D55E00", weight="bold", size=9.5)
    return figure


def panels(
    n_panels: int, most_columns: int, size: tuple[float, float], simulated: bool, extra_width: float, share: str = ""
) -> tuple[Figure, list[Axes]]:
    """A grid of panels, each `size` inches, in rows of even length. They may `share` the axis "x" or "y"."""
    n_rows = math.ceil(n_panels / most_columns)
    n_columns = math.ceil(n_panels / n_rows)
    figure = new_figure(n_rows * size[1] + 0.3, simulated, n_columns * size[0] + extra_width)
    all_axes: list[Axes] = []
    for number in range(1, n_panels + 1):
        shared = {f"share{share}": all_axes[0]} if share and all_axes else {}
        all_axes.append(figure.add_subplot(n_rows, n_columns, number, **shared))
    return figure, all_axes


@house_style()
def rendered(figure: Figure, file_format: str, dpi: int = 100) -> bytes:
    """The figure as "svg" or "png". Its layout is fixed from then on."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # A $ in a subject's name is a $.
    # Left to `savefig`, the layout and the crop would cost one more drawing of the whole figure.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine("none" if matplotlib.rcParams["figure.autolayout"] else None)
    picture, metadata = io.BytesIO(), {"Date": None} if file_format == "svg" else None
    crop = figure.get_tightbbox().padded(0.1)
    figure.savefig(picture, format=file_format, dpi=dpi, bbox_inches=crop, metadata=metadata)
    return picture.getvalue()


def save_figures(figures: Mapping[str, Figure | str], folder: str | Path) -> list[Path]:
    """Write each figure, which may be SVG text already, to `folder` as NAME.svg."""
    paths = [Path(folder) / f"{name}.svg" for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        with atomic_path(path) as scratch:
            scratch.write_bytes(figure.encode() if isinstance(figure, str) else rendered(figure, "svg"))
    return paths
