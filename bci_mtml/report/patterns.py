"""What a decoder has learned: scalp maps of its patterns, and how alike its subjects are.

MNE's `plot_topomap` makes pyplot choose a backend, which a thread such as the live page's must not do.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from scipy.interpolate import RBFInterpolator
from scipy.spatial import ConvexHull, KDTree

from bci_mtml.datasets.channels import bank_labels, channel_key
from bci_mtml.datasets.electrodes import layout_directions
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.report import wording
from bci_mtml.report.drawing import GREY, WIDTH, house_style, new_figure, panels
from bci_mtml.utils.types import Array

_LANDMARKS = ("C3", "Cz", "C4")
_MARGIN = 0.13  # beyond the outer electrodes; farther out, a map would be invention
_ANGLES = np.linspace(0, 2 * np.pi, 73)
_CIRCLE = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]
_NOSE = np.array([[-0.17, 0.985], [0, 1.16], [0.17, 0.985]])
_MAX_CLASSES = 6
MAX_SUBJECTS = 12
_MIN_PLACED = 5
_MAX_TICKS = 32
_DIVERGING = "RdBu_r"


@cache
def electrode_places(cap: tuple[str, ...] = ()) -> dict[str, tuple[str, list[float]]]:
    """By `channel_key`, the usual spelling and the place from above, with the rim of the head at radius 1.

    The names of a `cap` such as BioSemi's lie where its layout has them, or nowhere if that is not known.
    """
    import mne

    usual, labels = mne.channels.make_standard_montage("spherical_1005").get_positions()["ch_pos"], bank_labels(cap)
    places = {}
    for name, (x, y, z) in ({n: usual[n] for n in usual if n not in labels} | layout_directions(cap)).items():
        radius = np.arctan2(np.hypot(x, y), z) / (np.pi / 2)
        angle = np.arctan2(y, x)
        places[channel_key(name)] = name, np.round([radius * np.cos(angle), radius * np.sin(angle)], 3).tolist()
    return places


class Topography:
    """For two or more distinct electrodes of `electrode_places`. The nose is up."""

    def __init__(self, keys: Sequence[str]) -> None:
        known = electrode_places() | electrode_places(tuple(keys))
        self._names = [known[key][0] for key in keys]
        self._places = np.array([known[key][1] for key in keys])
        around = (self._places[:, None] + _MARGIN * _CIRCLE).reshape(-1, 2)
        self._outline = around[ConvexHull(around).vertices]
        self._reach = max(_NOSE.max(), np.abs(self._outline).max()) + 0.02
        self._spacing = np.median(KDTree(self._places).query(self._places, 2)[0][:, 1])

    def draw(self, axes: Axes, values: Array, scale: Normalize, detailed: bool) -> None:
        resolution, reach = 64 if detailed else 40, self._reach
        centres = reach * np.linspace(-1, 1, 2 * resolution + 1)[1::2]
        pixels = np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2)
        surface = RBFInterpolator(self._places, values, kernel="multiquadric", epsilon=2 / self._spacing)
        colours, extent = surface(pixels).reshape(resolution, resolution), (-reach, reach, -reach, reach)
        image = axes.imshow(colours, _DIVERGING, scale, origin="lower", extent=extent, interpolation="bilinear")
        image.set_clip_path(Polygon(self._outline, transform=axes.transData))
        axes.plot(*np.r_[_CIRCLE, [[np.nan] * 2], _NOSE].T, color="black", linewidth=1)
        if detailed:
            axes.plot(*self._places.T, ".", color="black", markersize=1.5)
            for name, place in zip(self._names, self._places, strict=True):
                if name in _LANDMARKS:
                    axes.annotate(name, tuple(place), (0, 2), textcoords="offset points", ha="center", size=7)
        axes.set(xticks=[], yticks=[], frame_on=False)


@house_style()
def pattern_figures(patterns: Patterns, *, simulated: bool = False) -> dict[str, Figure]:
    """`shared-patterns`, `personal-patterns` and `subject-likeness`, as far as the model has them."""
    scalp = _Scalp(patterns.ch_names, patterns.shared.shape[-1])
    figures = {}
    if len(patterns.shared):
        figures["shared-patterns"] = _shared_figure(patterns, scalp, simulated)
    if patterns.personal.size:
        figures["personal-patterns"] = _personal_figure(patterns, scalp, simulated)
    if len(patterns.subjects) > 1:
        figures["subject-likeness"] = _likeness_figure(patterns, simulated)
    return figures


class _Scalp:
    """Draws a pattern on the head if most channels have standard names, and as bars otherwise."""

    def __init__(self, ch_names: Sequence[str] | None, n_channels: int) -> None:
        self.names = [wording.printable(name) for name in ch_names or range(1, n_channels + 1)]
        keys = [channel_key(name) for name in self.names]
        places = electrode_places(tuple(keys))
        self.placed = [index for index, key in enumerate(keys) if key in places and keys.count(key) == 1]
        self.topography = None
        if len(self.placed) >= max(_MIN_PLACED, n_channels / 2):
            self.topography = Topography([keys[index] for index in self.placed])

    def draw(self, axes: Axes, values: Array, reach: float, detailed: bool) -> None:
        if self.topography:
            self.topography.draw(axes, values[self.placed], Normalize(-reach, reach), detailed)
            return
        axes.bar(range(len(values)), values, 1, color=colormaps[_DIVERGING](0.5 + values / (2 * reach)))
        axes.axhline(0, color=GREY, linewidth=0.6)
        ticks = range(0, len(values), math.ceil(len(values) / 10)) if detailed else range(0)
        axes.set_xticks(ticks, [self.names[index] for index in ticks], rotation=90, size=7)
        axes.set(ylim=(-1.05 * reach, 1.05 * reach), yticks=[], frame_on=False)

    def focal(self, maps: Array) -> tuple[Array, Array, float]:
        """Each map less its mean over the drawn channels, those means, and the end of a scale for all the maps.

        One class often has a little less power everywhere, which would hide the weaker hemisphere's focus. A few
        extreme channels may pass the scale's end, or they would pale the rest.
        """
        drawn = maps if self.topography is None else maps[..., self.placed]
        levels = drawn.mean(axis=-1, keepdims=True)
        sizes = np.abs(drawn - levels)
        reach = min(sizes.max(), 1.25 * np.quantile(sizes, 0.98)) or sizes.max() or 1.0
        return maps - levels, levels[..., 0], float(reach)

    def explain(self, figure: Figure, reach: float, note: str = "") -> None:
        scale = ScalarMappable(Normalize(-reach, reach), _DIVERGING)
        bar = figure.colorbar(scale, ax=list(figure.axes), shrink=0.8, aspect=14, pad=0.02, extend="both")
        bar.set_label("relative power (dB)")
        if self.topography is None:
            note += "Bars by channel: too few channels have 10-05 names for a scalp map."
        elif unplaced := len(self.names) - len(self.placed):
            note += f"Left out for lack of a 10-05 name: {wording.count(unplaced, 'channel')}."
        if note:
            figure.supxlabel(note, size=8, color=GREY)


def _shared_figure(patterns: Patterns, scalp: _Scalp, simulated: bool) -> Figure:
    shared, levels, reach = scalp.focal(patterns.shared[:_MAX_CLASSES])
    side = min(2.6, (WIDTH - 1.0) / len(shared))
    margin = max(1.0, 4.8 - side * len(shared))
    figure, all_axes = panels(len(shared), _MAX_CLASSES, (side, side), simulated, extra_width=margin)
    for axes, pattern, level, name in zip(all_axes, shared, levels, patterns.classes, strict=False):
        scalp.draw(axes, pattern, reach, detailed=True)
        axes.set_title(wording.short(name, int(side * 11)))
        axes.set_xlabel(f"all channels: {wording.effect(level)} dB", size=8, color=GREY)
    scalp.explain(figure, reach)
    return figure


def _personal_figure(patterns: Patterns, scalp: _Scalp, simulated: bool) -> Figure:
    personal, _, reach = scalp.focal(patterns.personal[:MAX_SUBJECTS, :_MAX_CLASSES])
    n_subjects, n_classes = personal.shape[:2]
    side = min(1.4, (WIDTH - 1.2) / n_subjects)
    figure = new_figure(side * n_classes + 0.6, simulated, max(4.8, side * n_subjects + 1.2))
    grid = figure.subplots(n_classes, n_subjects, squeeze=False)
    for (row, column), axes in np.ndenumerate(grid):
        scalp.draw(axes, personal[column, row], reach, detailed=False)
        if row == 0:
            axes.set_title(wording.short(patterns.subjects[column], int(side * 12)), size=8.5)
        if column == 0:
            axes.set_ylabel(wording.short(patterns.classes[row], int(side * 14)), size=8)
    n_all = len(patterns.subjects)
    scalp.explain(figure, reach, f"The first {n_subjects} of {n_all} subjects. " * (n_subjects < n_all))
    return figure


def _likeness_figure(patterns: Patterns, simulated: bool) -> Figure:
    n_subjects = len(patterns.subjects)
    side = 4.2 if n_subjects <= MAX_SUBJECTS else 6.5
    figure = new_figure(side, simulated, side + 1.0)
    axes = figure.add_subplot()
    # The diagonal is always 1, and would take up the whole scale.
    likeness = np.where(np.eye(n_subjects, dtype=bool), np.nan, patterns.likeness)
    reach = max(0.1, math.ceil(10 * np.abs(np.nan_to_num(likeness)).max()) / 10)
    image = axes.imshow(likeness, cmap=_DIVERGING, vmin=-reach, vmax=reach, interpolation="none")
    if n_subjects <= MAX_SUBJECTS:
        for row, column in np.argwhere(np.isfinite(likeness)):
            value = likeness[row, column]
            colour = "white" if abs(value) > 0.6 * reach else "black"
            axes.text(column, row, f"{value:z.2f}", ha="center", va="center", color=colour, size=7)
    ticks = range(0, n_subjects, math.ceil(n_subjects / _MAX_TICKS))
    names = [wording.short(patterns.subjects[index], 16) for index in ticks]
    axes.set_xticks(ticks, names, rotation=90 if max(map(len, names)) > 2 else 0, size=8)
    axes.set_yticks(ticks, names, size=8)
    axes.tick_params(length=0)
    axes.set(xlabel="subject", ylabel="subject", frame_on=False)
    figure.colorbar(image, ax=axes, shrink=0.8, label="likeness")
    return figure
