"""Figures of the runs themselves, and of how well the law describes them."""

import math

import numpy as np
import pandas as pd

from scaling_laws.optimum.approaches import isoflop_optima
from scaling_laws.report.plots.canvas import BLUE, GREEN, GREY, HELD_OUT, INK, PINK, Canvas
from scaling_laws.report.plots.scene import Scene
from scaling_laws.wording import format_flops

_MOST_CURVES = 120
_POINTS_IN_A_CURVE = 35
_FEWEST_PROFILES, _MOST_PROFILES = 3, 9
_SYMBOLS = {"params": "N", "tokens": "D", "flops": "C"}


def curves(canvas: Canvas, scene: Scene) -> None:
    axes, points = canvas.between("flops", "loss"), scene.fit.curves
    assert points is not None
    # The first steps of every run are alike, and would take most of the axes.
    ends = points.groupby(["params", "run"])["flops"].transform("max")
    each = list(points[points["flops"] >= ends / 50].groupby(["params", "run"]))
    canvas.shades("params", points["params"])
    budgets = np.geomspace(ends.min() / 50, ends.max(), 200)
    lowest = np.full(len(budgets), np.inf)
    for (size, run), curve in each[:: math.ceil(len(each) / _MOST_CURVES)]:
        steps = np.log(curve["flops"].to_numpy(float) / curve["flops"].max())
        bins = np.ceil(steps * _POINTS_IN_A_CURVE / math.log(50))
        flops, loss = curve[["flops", "loss"]].groupby(bins).mean().to_numpy().T
        colour = canvas.shades("params", [size])[0]
        canvas.hover(axes.plot(flops, loss, color=colour, linewidth=1)[0], str(run)[:200])
        lowest = np.minimum(lowest, np.interp(np.log(budgets), np.log(flops), loss, np.inf, np.inf))
    axes.plot(budgets, np.minimum.accumulate(lowest), "--", color=INK, label="Envelope", lw=1.2)


def validation_curves(canvas: Canvas, scene: Scene) -> None:
    assert scene.fit.curves is not None
    axes, points = canvas.between("tokens", "loss"), scene.fit.curves.dropna()
    canvas.shades("params", points["params"])
    each = list(points.groupby(["params", "run"]))
    for (size, run), curve in each[:: math.ceil(len(each) / _MOST_CURVES)]:
        style = {"color": canvas.shades("params", [size])[0], "linewidth": 1, "markevery": [-1]}
        (line,) = axes.plot(curve["tokens"], curve["validation_loss"], marker="o", ms=3, **style)
        canvas.hover(line, str(run)[:200])


def power_law(quantity: str, canvas: Canvas, scene: Scene) -> None:
    axes, runs = canvas.between(quantity, "loss"), scene.fit.runs
    canvas.runs(runs, quantity, "loss", shade="tokens" if quantity == "params" else "params")
    symbol = _SYMBOLS[quantity]
    if law := scene.fit.laws.get(f"kaplan-{symbol.lower()}"):
        ends = np.array([runs[quantity].min() / 1.3, runs[quantity].max() * 1.3])
        scale, exponent = law.constants[f"{symbol}_c"], law.constants[f"alpha_{symbol}"]
        label = f"L = ({format_flops(scale)} / {symbol})^{exponent:.3f}"
        axes.plot(ends, law.predict(**{quantity: ends}), "--", color=INK, lw=1.2, label=label)


def isoflop(canvas: Canvas, scene: Scene) -> None:
    axes, points = canvas.between("params", "loss"), scene.fit.isoflop_points
    if points["budget"].nunique() < _FEWEST_PROFILES:
        _profiles_by_the_law(canvas, scene)
    if points.empty:
        return
    optima = isoflop_optima(points)
    if len(optima) > _MOST_PROFILES:
        fullest = points["budget"].value_counts().nlargest(_MOST_PROFILES).index
        optima, points = (
            optima[optima["flops"].isin(fullest)],
            points[points["budget"].isin(fullest)],
        )
    names = "At " + points["budget"].map(format_flops) + " FLOPs"
    canvas.runs(points.assign(flops=points["budget"], run=names), "params", "loss", shade="flops")
    for row in optima.to_dict("records"):
        sizes = points.loc[points["budget"] == row["flops"], "params"]
        ends = max(sizes.min(), row["params"] / 4), min(sizes.max(), row["params"] * 4)
        x = np.log(np.geomspace(*ends, 25))
        parabola = np.exp(np.polyval([row["c2"], row["c1"], row["c0"]], x))
        axes.plot(np.exp(x), parabola, color=canvas.shades("", [row["flops"]])[0], linewidth=1.1)
    at_edge = optima["at_edge"].astype(bool)
    for chosen, marker, label in ((~at_edge, "s", "Minimum"), (at_edge, "x", "At the grid's edge")):
        if chosen.any():
            style = {"color": INK, "markerfacecolor": "none", "markersize": 6, "zorder": 4}
            axes.plot(
                optima["params"][chosen], optima["loss"][chosen], marker, label=label, **style
            )


def _profiles_by_the_law(canvas: Canvas, scene: Scene) -> None:
    runs, axes = scene.fit.runs, canvas.axes
    best = scene.best(runs["flops"].min(), runs["flops"].max())[::7]
    colours = canvas.shades("flops", best["flops"])
    for flops, size, colour in zip(best["flops"], best["params"], colours, strict=True):
        sizes = np.geomspace(size / 5, size * 5, 25)
        loss = scene.surface.loss(sizes, scene.fit.cost.tokens(sizes, flops))
        axes.plot(sizes, loss, "--", color=colour, linewidth=1.1)
    axes.plot([], [], "--", color=GREY, linewidth=1.1, label="By the law")
    axes.plot(best["params"], best["loss"], ".", color=INK, label="Its minimum")


def backtest(canvas: Canvas, scene: Scene) -> None:
    axes = canvas.between(f"{scene.fit.x or 'Compute'} beyond the runs fitted", "Error (%)")
    rows = scene.fit.backtest
    factors = sorted(set(rows["reach"]))
    styles = {"forecast": (BLUE, "o"), "chinchilla": (GREEN, "s"), "kaplan": (PINK, "^")}
    laws = [law for law in styles if law in set(rows["law"])]
    for index, law in enumerate(laws):
        own = rows[rows["law"] == law].sort_values("flops")
        within = own.groupby("reach")["flops"]
        spread = (within.cumcount() + 0.5) / within.transform("size") - 0.5
        place = own["reach"].map(factors.index) + (index - (len(laws) - 1) / 2 + 0.7 * spread) / 3.6
        own = own.assign(place=place, percent=100 * own["error"])
        colour, marker = styles[law]
        if law == "forecast":
            ends = (100 * (own[end] / own["loss"] - 1) for end in ("low", "high"))
            axes.vlines(place, *ends, color=colour, alpha=0.35, linewidth=1.5)
        canvas.runs(own, "place", "percent", color=colour, marker=marker, label=law.capitalize())
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.set(xlim=(-0.55, len(factors) - 0.45))
    axes.set_xticks(range(len(factors)), [f"{factor:g}×" for factor in factors])
    axes.grid(False, axis="x")


def residuals(canvas: Canvas, scene: Scene) -> None:
    axes = canvas.between("flops", "Run above the law (%)")

    def with_residual(runs: pd.DataFrame) -> pd.DataFrame:
        law = scene.surface.loss(runs["params"], runs["tokens"], runs.get("unique_tokens"))
        return runs.assign(residual=100 * (runs["loss"] / law - 1))

    canvas.runs(with_residual(scene.fit.runs), "flops", "residual", shade="params")
    if len(scene.held_out):
        canvas.runs(with_residual(scene.held_out), "flops", "residual", **HELD_OUT)
    axes.axhline(0, color=GREY, linewidth=1)
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, -0.5), max(high, 0.5))  # Lest mere rounding look like a pattern.
