"""A plan as a figure: its runs and trunks, the expected optimum, and the target."""

from pathlib import Path

import numpy as np
import pandas as pd

from scaling.sweep.plan import Plan
from scaling.sweep.target import target_flops, target_of
from scaling_base.files import user_path
from scaling_laws.report.outputs import write_output
from scaling_laws.report.plots.canvas import BLUE, GREY, ORANGE, Canvas
from scaling_laws.report.plots.catalogue import Plot, as_file, drawn


def save_design_figure(plan: Plan, path: Path | str) -> Path:
    """The suffix chooses the format. Only a figure that we made is replaced."""
    path = user_path(path)
    with drawn(Plot("Design", "", _draw), plan, (6.4, 4.4)) as canvas:
        return write_output(path, as_file(canvas, path.suffix.lower().removeprefix(".")))


def _draw(canvas: Canvas, plan: Plan) -> None:
    canvas.labels = {"tokens": "Training tokens", "params": "Parameters", "flops": "FLOPs"}
    axes, design = canvas.between("tokens", "params"), plan.sweep.design
    runs = pd.DataFrame([dict(run.row) | {"trunk": run.trunk} for run in plan.runs])
    trunks = runs.groupby(["trunk", "params"])["tokens"].agg(["min", "max"]).reset_index()
    trunks = trunks[trunks["min"] < trunks["max"]].drop_duplicates(["params", "min", "max"])
    if len(trunks):
        style = {"color": BLUE, "alpha": 0.35, "label": "Shared trunk"}
        axes.hlines(trunks["params"], trunks["min"], trunks["max"], **style)
    runs = runs.drop_duplicates(["params", "tokens"])
    shades = canvas.shades("flops", runs["flops"])
    axes.scatter(runs["tokens"], runs["params"], color=shades, edgecolors="white", zorder=3)
    sizes = [runs["params"].min(), runs["params"].max()]
    if flops := target_flops(design):
        target = target_of(design, flops, max(plan.runs, key=lambda run: run.row.flops))
        params, tokens = target.shipped or (target.params, target.tokens)
        axes.plot(tokens, params, "*", color=ORANGE, markersize=14, label="Target")
        sizes.append(params)
    ends, ratio = np.array([min(sizes) / 1.2, max(sizes) * 1.2]), design.tokens_per_param
    label = f"Expected optimum, {ratio:g} tokens per parameter"
    axes.plot(ratio * ends, ends, "--", color=GREY, linewidth=1, zorder=1, label=label)
