"""Figures of a benchmark score: against the loss, and against compute."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from scaling_laws.report.plots.canvas import BLUE, GREY, Canvas
from scaling_laws.report.plots.scene import Scene
from scaling_laws.scores.forecast import ScoreForecast
from scaling_laws.wording import format_score


def by_loss(canvas: Canvas, scene: Scene) -> None:
    scores = scene.scores
    assert scores
    seen, planned = scores.runs["loss"], [each.loss for each in scene.decisions]
    losses = np.geomspace(seen.max(), 0.98 * min([0.9 * seen.min(), *planned]), 80)
    _draw(canvas, scores, "loss", losses, *scores.link.predict(losses, losses[None]))
    canvas.axes.invert_xaxis()
    _recommended(canvas, scene, "loss")


def by_compute(canvas: Canvas, scene: Scene) -> None:
    scores = scene.scores
    assert scores
    found = scores.predict(scene.frontier)
    curves = (found[name] for name in ("score", "score_low", "score_high"))
    _draw(canvas, scores, "flops", scene.frontier["flops"], *curves)
    _recommended(canvas, scene, "flops")


def _draw(canvas: Canvas, scores: ScoreForecast, quantity: str, x: Any, *curves: Any) -> None:
    """`curves` are the score and the two ends of its interval."""
    axes, runs = canvas.between(quantity, "Score"), scores.runs
    axes.set_ylabel(scores.column[:50])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    names = runs["run"].astype(str) + ": " + runs["score"].map(format_score)
    canvas.runs(runs.assign(run=names), quantity, "score", label="Runs")
    if scores.link.rises:
        axes.plot(x, curves[0], color=BLUE, label="Forecast", zorder=4)
    canvas.band(x, *curves[1:])
    axes.axhline(scores.link.chance, color=GREY, linestyle=":", linewidth=1.2, label="Chance")


def _recommended(canvas: Canvas, scene: Scene, quantity: str) -> None:
    if scene.decisions and scene.scores and scene.scores.link.rises:
        heights = scene.scores.link.score([each.loss for each in scene.decisions]).tolist()
        canvas.marker([getattr(each, quantity) for each in scene.decisions], heights, scene.chosen)
