"""Every figure by name, and the files that it can become."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import Any

import matplotlib.style

from scaling_base.errors import UserError, suggest
from scaling_laws.report.plots import answer, comparison, evidence, scores
from scaling_laws.report.plots.canvas import INCHES, STYLE, Canvas
from scaling_laws.report.plots.scene import Scene
from scaling_laws.wording import MARK

FORMATS = ("pdf", "svg", "png")


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    draw: Callable[[Canvas, Any], None]
    applies: Callable[[Scene], object] = lambda scene: len(scene.fit.runs) and not scene.fit.x


def _allocates(scene: Scene) -> bool:
    return not scene.fit.refusal


def _has_law(scene: Scene) -> bool:
    return scene.has_law


PLOTS = {
    "frontier": Plot(
        "What compute buys",
        "The lowest loss that each budget can reach.",
        answer.frontier,
        _allocates,
    ),
    "optimal-size": Plot(
        "The best size for each budget",
        "Well-known models are marked for scale; they were trained on other data.",
        answer.optimal_size,
        _allocates,
    ),
    "score-compute": Plot(
        "What compute scores",
        "The score of the compute-optimal run for each budget.",
        scores.by_compute,
        lambda scene: scene.scores and _allocates(scene),
    ),
    "score-loss": Plot(
        "Score against loss",
        "Beyond the best run, the band widens with every curve that still fits the runs.",
        scores.by_loss,
        lambda scene: scene.scores,
    ),
    "forecast": Plot(
        "The runs and the law",
        "Thin lines are the law, at each size that has several budgets.",
        answer.forecast,
        _has_law,
    ),
    "curves": Plot(
        "Training curves",
        "Smoothed training loss. The size that touches the envelope is best at that compute.",
        evidence.curves,
        lambda scene: scene.fit.curves is not None,
    ),
    "validation-curves": Plot(
        "Validation loss during training",
        "On a fixed sample of the validation set. A dot ends each run, after its cooldown.",
        evidence.validation_curves,
        lambda scene: scene.fit.curves is not None and "validation_loss" in scene.fit.curves,
    ),
    "loss-params": Plot(
        "Loss against size, L(N)",
        "Kaplan's power law, through the best run of each size.",
        partial(evidence.power_law, "params"),
    ),
    "loss-tokens": Plot(
        "Loss against data, L(D)",
        "Kaplan's power law, through the best run of each token budget.",
        partial(evidence.power_law, "tokens"),
    ),
    "loss-compute": Plot(
        "Loss against compute, L(C)",
        "Kaplan's power law, through the runs that no cheaper run beats.",
        partial(evidence.power_law, "flops"),
    ),
    "isoflop": Plot(
        "IsoFLOP profiles",
        "Loss against size at equal compute, interpolated where runs share no budget.",
        evidence.isoflop,
        lambda scene: len(scene.fit.runs) and _allocates(scene),
    ),
    "contours": Plot(
        "Loss over size and data",
        "The compute-optimal allocation meets each contour where compute is least.",
        answer.contours,
        _allocates,
    ),
    "backtest": Plot(
        "Backtest",
        "Each law, fitted on the small runs alone, predicts the largest. Bars are 90% intervals.",
        evidence.backtest,
        lambda scene: len(scene.fit.backtest),
    ),
    "residuals": Plot(
        "Residuals",
        "A trend at the right is a warning. The forecast learns least from small runs.",
        evidence.residuals,
        _has_law,
    ),
}
COMPARISON = Plot(
    "Compute multiplier across scale",
    "Above 1×, a variant reaches the baseline's loss on less compute. Bands are 95% intervals.",
    comparison.multipliers,
)


def plots_for(scene: Scene) -> dict[str, Plot]:
    if not scene.in_other_columns:
        return {name: plot for name, plot in PLOTS.items() if plot.applies(scene)}
    inputs = scene.surface.inputs
    shown = {"backtest": scene.fit.x and len(scene.fit.backtest), "score-loss": scene.scores}
    held = " Its other inputs are those of the best run." if len(inputs) > 1 else ""
    return {
        f"input-{number}": Plot(
            f"Loss against {name}",
            f"The law, and its 90% interval.{held}",
            partial(answer.along, name),
        )
        for number, name in enumerate(inputs, 1)
    } | {name: PLOTS[name] for name, applies in shown.items() if applies}


def find_plot(name: str, scene: Scene) -> Plot:
    if name not in (available := plots_for(scene)):
        problem = "these runs cannot show" if name in PLOTS else "there is no figure"
        raise UserError(f"{problem} {name!r}; {suggest(name, available)}")
    return available[name]


@contextmanager
def drawn(plot: Plot, scene: Any, inches: tuple[float, float] = INCHES) -> Iterator[Canvas]:
    """The style holds inside the block, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", STYLE, {"svg.hashsalt": plot.title}]):
        canvas = Canvas(scene.labels if isinstance(scene, Scene) else {}, inches)
        plot.draw(canvas, scene)
        canvas.finish()
        yield canvas


def as_file(canvas: Canvas, kind: str) -> bytes:
    """The same figure gives the same bytes, since they hold no date."""
    metadata = {
        "pdf": {"Creator": MARK, "CreationDate": None},
        "svg": {"Creator": MARK, "Date": None},
        "png": {"Software": MARK},
    }
    if kind not in metadata:
        raise UserError(f"a figure cannot be saved as {kind!r}; {suggest(kind, FORMATS)}")
    for artist in canvas.axes.get_children():
        artist.set_url(None)
        if hasattr(artist, "set_urls"):
            artist.set_urls([None])
    file = io.BytesIO()
    canvas.figure.savefig(file, format=kind, dpi=300, metadata=metadata[kind])
    return file.getvalue()


def as_inline_svg(canvas: Canvas) -> str:
    """Text stays text, and each link that the canvas made becomes a hover title."""
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        canvas.figure.savefig(file, format="svg", transparent=True)
    whole = file.getvalue()
    view = re.findall(r'viewBox="[^"]*"', whole)[0]
    body = whole[whole.index('<g id="figure_1">') :].replace(
        '<g id="marker">', '<g class="marker">'
    )
    body = re.sub(r'<g id="[^"]*">', "<g>", body).replace("</a>", "</g>")
    body = re.sub(r'(?<=[ "])(-?\d+\.\d\d)\d+(?=[^<>]*>)', r"\1", re.sub(r"\s*\n\s*", " ", body))
    body = re.sub(
        r'<a xlink:href="#tip-(\d+)"[^>]*>',
        lambda link: f'<g class="tip"><title>{escape(canvas.tips[int(link[1])])}</title>',
        body,
    )
    return f"<svg {view}>{body}"
