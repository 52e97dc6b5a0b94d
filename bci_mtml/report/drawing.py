"""What all figures share: one style, panels, and SVG files."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bci_mtml.core.files import atomic_path

WIDTH = 9.0
GREY = "#6b7280"
BLUE, ORANGE = "#0072B2", "#D55E00"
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
    "text.parse_math": False,  # A $ in a subject's name is a $.
}


@contextmanager
def house_style() -> Iterator[None]:
    """Also a decorator. It leaves the caller's own matplotlib settings as they were."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Text stays text in the SVG, so the viewer's fonts draw what matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_figure(height: float, simulated: bool, width: float = WIDTH) -> Figure:
    figure = Figure(figsize=(width, height + 0.25 * simulated), layout="constrained")
    if simulated:
        figure.suptitle("simulated data", x=0.01, ha="left", color=ORANGE, weight="bold", size=9.5)
    return figure


def panels(
    n_panels: int, most_columns: int, size: tuple[float, float], simulated: bool, extra_width: float = 0.6
) -> tuple[Figure, list[Axes]]:
    """A grid of panels, each `size` inches, in rows of even length."""
    n_rows = math.ceil(n_panels / most_columns)
    n_columns = math.ceil(n_panels / n_rows)
    figure = new_figure(n_rows * size[1] + 0.3, simulated, n_columns * size[0] + extra_width)
    return figure, [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(n_panels)]


@house_style()
def save_figures(figures: Mapping[str, Figure], folder: str | Path) -> list[Path]:
    """Write each figure to `folder` as NAME.svg."""
    paths = [Path(folder) / f"{name}.svg" for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        with atomic_path(path) as scratch:
            figure.savefig(scratch, format="svg", bbox_inches="tight", metadata={"Date": None})
    return paths
