"""Figures of the answer: the loss that compute buys, the best size, and the loss contours."""

import numpy as np

from scaling_base.quantities import format_quantity
from scaling_laws.report.plots.canvas import BLUE, GREEN, GREY, HELD_OUT, INK, ORANGE, PINK, Canvas
from scaling_laws.report.plots.scene import Scene
from scaling_laws.wording import format_loss

# Parameters and training tokens, as their papers give them.
WELL_KNOWN = {
    "Llama 3 405B": (405e9, 15.6e12),
    "GPT-3": (175e9, 300e9),
    "Chinchilla": (70e9, 1.4e12),
    "Llama 2 7B": (7e9, 2e12),
    "Pythia 1B": (1e9, 300e9),
    "Pythia 160M": (160e6, 300e9),
    "Cerebras-GPT 111M": (111e6, 2.2e9),
}


def frontier(canvas: Canvas, scene: Scene) -> None:
    axes, best = canvas.between("flops", "loss"), scene.frontier
    if len(scene.fit.runs):
        canvas.runs(scene.fit.runs, "flops", "loss", label="Runs", alpha=0.8)
    axes.plot(best["flops"], best["loss"], color=BLUE, label="Best loss", zorder=4)
    if scene.surface.size > 1:
        canvas.band(best["flops"], best["low"], best["high"])
    _recommended(canvas, scene, "loss")


def optimal_size(canvas: Canvas, scene: Scene) -> None:
    axes, best = canvas.between("flops", "params"), scene.frontier
    axes.plot(best["flops"], best["params"], color=BLUE, label="Best size", zorder=4)
    if scene.surface.size > 1:
        canvas.band(best["flops"], best["params_low"], best["params_high"])
    if len(scene.fit.runs):
        canvas.runs(scene.fit.runs, "flops", "params", label="Runs", s=9, alpha=0.6, zorder=2)
    for name, label, style in (
        ("envelope", "Envelope", {"marker": "_", "color": PINK}),
        ("isoflop", "IsoFLOP minima", {"marker": "s", "color": GREEN, "markersize": 3.5}),
    ):
        if approach := scene.fit.approaches.get(name):
            optima = approach.optima[approach.optima["flops"] >= best["flops"].iloc[0]]
            optima = optima[~optima["at_edge"].astype(bool)] if "at_edge" in optima else optima[::4]
            axes.plot(optima["flops"], optima["params"], linestyle="", label=label, **style)
    for name, (params, tokens) in _models_near(best["flops"].iloc[0], best["flops"].iloc[-1]):
        (dot,) = axes.plot(6 * params * tokens, params, "^", color=INK, markersize=5, zorder=5)
        size, data = format_quantity(params), format_quantity(tokens)
        canvas.hover(dot, f"{name}\n{size} parameters, {data} tokens")
        canvas.name(6 * params * tokens, params, name)
    _recommended(canvas, scene, "params")
    axes.margins(0.08, 0.14)
    ends = np.array(axes.get_xlim())
    axes.set(xlim=ends, ylim=axes.get_ylim())
    axes.plot(ends, np.sqrt(ends / 120), ":", color=GREY, linewidth=1.2, label="20 tokens / param")


def contours(canvas: Canvas, scene: Scene) -> None:
    axes, runs, best = canvas.between("tokens", "params"), scene.fit.runs, scene.frontier
    chosen = scene.decisions[scene.chosen : scene.chosen + 1]
    sides = []
    for name in ("tokens", "params"):
        values = [*runs[name], *(getattr(each, name) for each in chosen)]
        margin = 2.5 if len(runs) else 100
        sides.append(np.geomspace(min(values) / margin, max(values) * margin, 48))
    loss = scene.surface.loss(sides[1][:, None], sides[0])
    along = np.quantile(loss, np.linspace(0.03, 0.9, 8))
    digits = 1 if np.diff(along).min() > 0.1 else 2 if np.diff(along).min() > 0.01 else 3
    lines = axes.contour(*sides, loss, np.unique(along.round(digits)), colors=GREY, linewidths=0.8)
    axes.clabel(lines, fmt="%g", fontsize=8, colors=INK)
    axes.grid(False)
    axes.plot([], [], color=GREY, linewidth=0.8, label=f"Equal {scene.labels['loss'].lower()}")
    if len(runs):
        canvas.runs(runs, "tokens", "params", shade="loss")
    axes.plot(best["tokens"], best["params"], color=BLUE, label="Compute-optimal", zorder=4)
    axes.set(xlim=sides[0][[0, -1]], ylim=sides[1][[0, -1]])
    if scene.decisions:
        tokens, params = zip(*((each.tokens, each.params) for each in scene.decisions), strict=True)
        canvas.marker(tokens, params, scene.chosen)


def forecast(canvas: Canvas, scene: Scene) -> None:
    axes, fit, held = canvas.between("flops", "loss"), scene.fit, scene.held_out
    runs, surface = fit.runs, scene.surface
    canvas.runs(runs, "flops", "loss", shade="params")
    axes.scatter([], [], s=26, color=canvas.shades("params", [runs["params"].max()]), label="Runs")
    spans = runs.groupby("params")["tokens"].agg(["min", "max"])
    spans = spans[spans["max"] > spans["min"]]
    for size, (least, most) in zip(spans.index, spans.to_numpy(), strict=True):
        tokens = np.geomspace(least / 1.3, most * 1.6, 20)
        own = runs[runs["params"] == size]
        flops, colour = tokens * (own["flops"] / own["tokens"]).median(), canvas.shades("", [size])
        axes.plot(flops, surface.loss(size, tokens), color=colour[0], linewidth=0.8, alpha=0.7)
    if fit.refusal and spans.empty:
        ladder = runs.sort_values("flops")
        law = surface.loss(ladder["params"], ladder["tokens"])
        axes.plot(ladder["flops"], law, color=BLUE, linewidth=1.1, label="The law")
    if not fit.refusal:
        furthest = 2 * held["flops"].max() if len(held) else 10 * runs["flops"].max()
        best = scene.best(runs["flops"].min(), max(furthest, 2 * runs["flops"].max()))
        axes.plot(best["flops"], best["loss"], color=BLUE, label="Best loss", zorder=2)
        canvas.band(best["flops"], best["low"], best["high"])
    if len(held):
        spread = [held["predicted"] - held["low"], held["high"] - held["predicted"]]
        ring = {"fmt": "o", "color": INK, "markerfacecolor": "white", "markersize": 9, "capsize": 4}
        axes.errorbar(held["flops"], held["predicted"], spread, linewidth=1.1, zorder=4, **ring)
        canvas.runs(held, "flops", "loss", **HELD_OUT)
        axes.plot([], [], "o", color=INK, markerfacecolor="white", label="Its forecast")
        last = held.iloc[-1]
        result = f"Forecast {format_loss(last['predicted'])}, result {format_loss(last['loss'])}"
        axes.annotate(
            f"Held out: {format_quantity(last['params'])} on {format_quantity(last['tokens'])}"
            f" tokens\n{result}",
            (last["flops"], max(last["high"], last["loss"])),
            (1.4 * last["flops"], 0.97),
            textcoords=("data", "axes fraction"),
            bbox={"facecolor": "white", "linewidth": 0, "pad": 2},
            ha="right",
            va="top",
            fontsize=8.5,
            arrowprops={"arrowstyle": "-", "color": GREY, "shrinkB": 5, "relpos": (0.93, 0)},
        )


def along(name: str, canvas: Canvas, scene: Scene) -> None:
    axes, values = canvas.between(name, "loss"), scene.runs[name]
    if name in scene.labels:
        law = scene.along(name, np.geomspace(values.min(), 10 * values.max(), 80))
    else:
        law = scene.along(name, np.linspace(values.min(), values.max(), 80))
    canvas.runs(scene.runs, name, "loss", label="Runs")
    axes.plot(law[name], law["loss"], color=BLUE, label=scene.surface.name.capitalize(), zorder=4)
    canvas.band(law[name], law["low"], law["high"])


def _models_near(least: float, most: float) -> list[tuple[str, tuple[float, float]]]:
    """Those that leave the user's own range most of the axes, and away from the runs."""
    near = [
        (name, model)
        for name, model in WELL_KNOWN.items()
        if 1000 * least < 6 * model[0] * model[1] < 1e4 * most
    ]
    return near if len(near) > 1 else list(WELL_KNOWN.items())[-2 if most < 1e20 else 0 :]


def _recommended(canvas: Canvas, scene: Scene, quantity: str) -> None:
    if not scene.decisions:
        return
    flops = [each.flops for each in scene.decisions]
    values = [getattr(each, quantity) for each in scene.decisions]
    if any(each.unlimited for each in scene.decisions):
        canvas.axes.plot(flops, values, "--", color=ORANGE, linewidth=1.1, label="Within limits")
    canvas.marker(flops, values, scene.chosen)
