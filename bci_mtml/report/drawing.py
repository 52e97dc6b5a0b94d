"""What all figures share: one style, panels, and SVG files."""

import io
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from bci_mtml.core import warning_filters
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
}


@contextmanager
def house_style() -> Iterator[None]:
    """Also a decorator. It leaves the caller's own matplotlib settings as they were.

    All threads share those settings, so only the main one changes them. Any other draws with them as they are.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Text stays text in the SVG, so the viewer's fonts draw what matplotlib's lack.
    with matplotlib.style.context(["default", _STYLE]), warning_filters.ignoring("Glyph .* missing from"):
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
def rendered(figure: Figure, file_format: str, dpi: int = 100) -> bytes:
    """The figure as "svg" or "png". Its layout is fixed from then on."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # A $ in a subject's name is a $.
    # Left to `savefig`, the layout and the crop would cost one more drawing of the whole figure.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine("none" if matplotlib.rcParams["figure.autolayout"] else None)
    crop = figure.get_tightbbox().padded(0.1)
    picture = io.BytesIO()
    figure.savefig(
        picture,
        format=file_format,
        dpi=dpi,
        bbox_inches=crop,
        metadata={"Date": None} if file_format == "svg" else None,
    )
    return picture.getvalue()


def save_figures(figures: Mapping[str, Figure | str], folder: str | Path) -> list[Path]:
    """Write each figure, which may be SVG text already, to `folder` as NAME.svg."""
    paths = [Path(folder) / f"{name}.svg" for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        with atomic_path(path) as scratch:
            scratch.write_bytes(figure.encode() if isinstance(figure, str) else rendered(figure, "svg"))
    return paths
