"""The figure of a comparison."""

from itertools import cycle

import numpy as np

from scaling_laws.comparison.verdicts import Comparison
from scaling_laws.report.plots.canvas import BLUE, GREEN, INK, ORANGE, PINK, SKY, YELLOW, Canvas


def multipliers(canvas: Canvas, comparison: Comparison) -> None:
    canvas.labels |= {"flops": "The baseline's compute (FLOPs)", "times": "Compute multiplier"}
    axes = canvas.between("flops", "times")
    estimates = np.concatenate(
        [[1], *(variant.scale["multiplier"] for variant in comparison.rivals)]
    )
    estimates = estimates[(estimates > 0) & np.isfinite(estimates)]
    bounds = estimates.min() / 4, estimates.max() * 4
    colours, dashes = cycle((BLUE, ORANGE, GREEN, PINK, SKY, YELLOW)), cycle(("-", "--", "-.", ":"))
    for variant, colour, dash in zip(comparison.rivals, colours, dashes, strict=False):
        flops = variant.scale["flops"]
        middle, low, high = variant.scale[["multiplier", "low", "high"]].clip(*bounds).to_numpy().T
        canvas.hover(
            axes.plot(flops, middle, dash, color=colour, label=_short(variant.name))[0],
            variant.name,
        )
        canvas.band(flops, low, high, color=colour, label=None)
    low, high = axes.get_ylim()
    axes.set_ylim(max(min(low, 0.9), bounds[0]), min(max(high, 1.1), bounds[1]))
    axes.axhline(1, color=INK, linewidth=0.9, label=_short(comparison.baseline))


def _short(name: str) -> str:
    """matplotlib hides a label that starts with an underscore."""
    name = " ".join(name.split()).lstrip("_")
    return name if len(name) <= 44 else f"{name[:20]}…{name[-23:]}"
