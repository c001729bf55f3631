"""One figure's axes, with the house style, hover labels and readable logarithmic ticks."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from scaling_base.quantities import format_quantity
from scaling_laws.wording import format_flops, format_loss

# Okabe and Ito's colours, and viridis, stay apart under every common kind of colour blindness.
INK, GREY, FAINT = "#1c2430", "#8a93a0", "#e6e9ee"
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
PINK, SKY, YELLOW = "#cc79a7", "#56b4e9", "#e69f00"
SHADES = ListedColormap(matplotlib.colormaps["viridis"](np.linspace(0.85, 0.05, 48)))

STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "lines.linewidth": 1.6,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "pdf.fonttype": 42,
}
HELD_OUT: Any = {"color": ORANGE, "marker": "D", "s": 30, "zorder": 5, "label": "Held-out run"}
INCHES = (4.6, 3.5)
MOST_POINTS = 1500
_SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1), (-0.8, 1), (0.8, -1), (-0.8, -1), (0.8, 1))
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Canvas:
    """An axis is named by its quantity: params, tokens, flops, loss, or a label for a plain one."""

    def __init__(self, labels: dict[str, str], inches: tuple[float, float] = INCHES) -> None:
        self.figure = Figure(inches, dpi=72)
        self.axes = self.figure.add_subplot()
        self.labels = labels
        self.tips: list[str] = []
        self.moves: list[tuple[float, float]] = []
        """How far the marker moves for each position of the budget control, in points."""
        self._quantities = ("", "")
        self._scale: tuple[str, LogNorm] | None = None
        self._named: list[tuple[float, float, str]] = []
        self._path: Any = None

    def between(self, x: str, y: str) -> Any:
        self._quantities = x, y
        scales = ["log" if quantity in self.labels else "linear" for quantity in (x, y)]
        labels = [self.labels.get(quantity, quantity) for quantity in (x, y)]
        self.axes.set(xscale=scales[0], yscale=scales[1], xlabel=labels[0], ylabel=labels[1])
        return self.axes

    def shades(self, quantity: str, values: Any) -> Any:
        """A colour for each value. The first call sets the scale."""
        if not self._scale:
            low, high = np.min(values), np.max(values)
            margin = 1.02 if high > 1.05 * low else 4
            self._scale = quantity, LogNorm(low / margin, high * margin)
        return SHADES(self._scale[1](np.asarray(values, float)))

    def runs(self, runs: pd.DataFrame, x: str, y: str, shade: str = "", **style: Any) -> None:
        """A dot for each run, which names it on hovering. A huge table is thinned evenly."""
        runs = runs.iloc[:: math.ceil(len(runs) / MOST_POINTS) or 1]
        usual: Any = {"s": 26 if len(runs) < 80 else 13, "edgecolors": "white", "linewidths": 0.4}
        colour = self.shades(shade, runs[shade]) if shade else GREY
        dots = self.axes.scatter(runs[x], runs[y], **usual | {"color": colour, "zorder": 3} | style)
        dots.set_urls(self._links(map(_describe_run, runs.to_dict("records"))))

    def hover(self, artist: Artist, tip: str) -> None:
        artist.set_url(self._links([tip])[0])

    def band(self, x: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any) -> None:
        usual: Any = {"color": BLUE, "alpha": 0.16, "linewidth": 0, "label": "90% interval"}
        self.axes.fill_between(x, low, high, **usual | style)

    def marker(self, xs: Sequence[float], ys: Sequence[float], chosen: int) -> None:
        """The recommendation, at the chosen one of the budget control's positions."""
        self._path = np.c_[xs, ys], chosen
        style: Any = {"markersize": 15, "markeredgecolor": "white", "zorder": 6}
        style |= {"color": ORANGE, "gid": "marker", "label": "Recommended"}
        self.axes.plot(xs[chosen], ys[chosen], "*", **style)

    def name(self, x: float, y: float, text: str) -> None:
        """A label by a point. It is placed where it covers no other, or else dropped."""
        self._named.append((x, y, text))

    def finish(self) -> None:
        axes, (width, height) = self.axes, self.figure.get_size_inches() * 72
        for axis, quantity in zip((axes.xaxis, axes.yaxis), self._quantities, strict=True):
            if quantity in self.labels:
                _set_ticks(axis, quantity, *sorted(axis.get_view_interval()))
        handles, names = axes.get_legend_handles_labels()
        columns = _legend_columns(names, width)
        top = 10 + 14 * math.ceil(len(names) / columns)
        ticks = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
        left, bottom = max(50, 26 + 6 * max(map(len, ticks), default=0)), 36
        right = 16 if not self._scale else 70 if self._scale[0] == "flops" else 60
        size = (width - left - right) / width, (height - bottom - top) / height
        axes.set_position((left / width, bottom / height, *size))
        if names:
            spacing = {"columnspacing": 1.2, "handlelength": 1.6, "handletextpad": 0.5}
            self.figure.legend(handles, names, loc="upper center", ncols=columns, **spacing)
        if self._scale:
            box = (1 - (right - 8) / width, bottom / height, 7 / width, size[1])
            self._colour_bar(self.figure.add_axes(box), *self._scale)
        if self._path:
            points = axes.transData.transform(self._path[0])
            self.moves = ((points - points[self._path[1]]) * [1, -1]).round(1).tolist()
        self._place_names()

    def _links(self, tips: Iterable[str]) -> list[str]:
        first = len(self.tips)
        self.tips += tips
        return [f"#tip-{index}" for index in range(first, len(self.tips))]

    def _colour_bar(self, axes: Any, quantity: str, norm: LogNorm) -> None:
        edges = np.geomspace(norm.vmin or 1, norm.vmax or 1, SHADES.N + 1)
        axes.pcolormesh([0, 1], edges, edges[:-1, None], cmap=SHADES, norm=norm, edgecolors="face")
        axes.set(yscale="log", xticks=[], frame_on=False)
        axes.grid(False)
        axes.yaxis.set(ticks_position="right", label_position="right")
        axes.set_ylabel(self.labels[quantity], fontsize=8.5, labelpad=3)
        axes.tick_params(length=0, labelsize=8, pad=2)
        _set_ticks(axes.yaxis, quantity, edges[0], edges[-1])

    def _place_names(self) -> None:
        points = [self.axes.transData.transform(item[:2]) for item in self._named]
        room = self.axes.bbox.padded(4).translated(6, 6)
        taken = [Bbox([point - 4, point + 4]) for point in points]
        lines = [
            self.axes.transData.transform_path(line.get_path())
            for line in self.axes.lines
            if line.get_linestyle() in ("-", "--")
        ]
        for (x, y, text), point in zip(self._named, points, strict=True):
            label = self.axes.annotate(text, (x, y), (0, 0), textcoords="offset points")
            label.set(fontsize=8, zorder=7, verticalalignment="bottom")
            size = np.array(label.get_window_extent().size)
            corners = [point + np.array(side) * (size / 2 + 5) - size / 2 for side in _SIDES]
            free = [
                box
                for box in (Bbox([corner, corner + size]) for corner in corners)
                if all(room.contains(*end) for end in box.get_points())
                and not box.count_overlaps(taken)
            ]
            if not free:
                label.remove()
                continue
            box = min(free, key=lambda box: sum(line.intersects_bbox(box, False) for line in lines))
            label.set_position((box.x0 - point[0], box.y0 - point[1]))
            taken.append(box)


def _legend_columns(names: list[str], width: float) -> int:
    """As few rows as fit, evenly filled."""
    lengths = np.array([5 * len(name) + 28 for name in names])
    for rows in range(1, len(names)):
        columns = math.ceil(len(names) / rows)
        if sum(column.max() for column in np.array_split(lengths, columns)) <= width:
            return columns
    return 1


def _describe_run(run: dict[Any, Any]) -> str:
    if math.isnan(run["params"] * run["tokens"] * run["flops"]):
        return f"{str(run['run'])[:200]}\nloss {format_loss(run['loss'])}"
    return (
        f"{str(run['run'])[:200]}\n{format_quantity(run['params'])} parameters,"
        f" {format_quantity(run['tokens'])} tokens\n{format_flops(run['flops'])} FLOPs,"
        f" loss {format_loss(run['loss'])}"
    )


def _set_ticks(axis: Any, quantity: str, low: float, high: float) -> None:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 4, 6), ()):
        ticks = [
            d * 10.0**power for power in decades for d in digits if low <= d * 10.0**power <= high
        ]
        if len(ticks) >= {"loss": 4, "flops": 2}.get(quantity, 3):
            break
    if not ticks:
        ticks = [
            t for t in MaxNLocator(7, steps=[1, 2, 5]).tick_values(low, high) if low <= t <= high
        ]
    most = 8 if quantity == "loss" else 7 if digits == (1,) else 4 if quantity == "flops" else 5
    ticks = ticks[:: math.ceil(len(ticks) / most) or 1]
    show = {"flops": _power_of_ten, "loss": "{:g}".format, "times": "{:g}×".format}
    axis.set_ticks(ticks, map(show.get(quantity, format_quantity), ticks))
    axis.set_minor_locator(NullLocator())


def _power_of_ten(value: float) -> str:
    digits, exponent = format_flops(value).split("e")
    return ("10" if digits == "1" else f"{digits}×10") + exponent.translate(_SUPERSCRIPTS)
