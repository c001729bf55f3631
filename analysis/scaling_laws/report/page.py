"""Lays one or more fits out as a page."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from scaling_base.files import user_path
from scaling_base.quantities import format_quantity
from scaling_laws.comparison.verdicts import Comparison
from scaling_laws.decision import cost_sentence
from scaling_laws.fitting.typeset import constant_rows, constants_latex, constants_markdown
from scaling_laws.forecast.backtest import scores
from scaling_laws.forecast.validity import reliance_on_prior
from scaling_laws.report.outputs import require_replaceable, write_output
from scaling_laws.report.plots.canvas import MOST_POINTS
from scaling_laws.report.plots.catalogue import (
    COMPARISON,
    FORMATS,
    Plot,
    as_file,
    as_inline_svg,
    drawn,
    plots_for,
)
from scaling_laws.report.plots.scene import Scene
from scaling_laws.wording import (
    MARK,
    Statement,
    format_flops,
    format_loss,
    format_score,
    format_times,
)

MOST_ROWS = 200


@dataclass(frozen=True, eq=False)
class Section:
    """One group of runs."""

    scene: Scene
    statements: Sequence[Statement] = ()
    """The answer in words, for each of the scene's decisions."""
    refusal: str | None = None
    """Why there is none."""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    title: str
    sections: Sequence[Section]
    comparison: Comparison | str | None = None
    """Of the sections' variants; or as text, why there is none."""

    @cached_property
    def html(self) -> str:
        assets = files(__package__) / "templates"
        script = (assets / "report.js").read_text(encoding="utf-8")
        pages = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        pages.filters.update(
            amount=format_quantity,
            flops=format_flops,
            loss=format_loss,
            score=format_score,
            times=format_times,
        )
        return pages.get_template("report.html").render(
            mark=MARK,
            title=self.title,
            sections=[_section(section) for section in self.sections],
            comparison=self.comparison,
            comparison_figures=_figures(self._comparison_plots, self.comparison),
            most_rows=MOST_ROWS,
            most_points=MOST_POINTS,
            style=Markup((assets / "report.css").read_text(encoding="utf-8")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def save(self, path: str | Path) -> Path:
        return write_output(user_path(path), self.html.encode(errors="replace"))

    def export(self, folder: str | Path) -> list[Path]:
        """Each figure as PDF, SVG and PNG, and the constants as LaTeX and Markdown."""
        folder = user_path(folder)
        contents = _figure_files(folder, self._comparison_plots, self.comparison)
        for number, section in enumerate(self.sections, 1):
            fit = section.scene.fit
            name = re.sub(r"[^\w=.]+", "-", fit.group).strip("-.")[:80]
            place = folder / f"{number}-{name}" if len(self.sections) > 1 else folder
            contents |= _figure_files(place, plots_for(section.scene), section.scene)
            contents[place / "constants.tex"] = constants_latex(fit).encode()
            contents[place / "constants.md"] = constants_markdown(fit).encode()
        for path in contents:
            require_replaceable(path)
        return [write_output(path, content) for path, content in contents.items()]

    @property
    def _comparison_plots(self) -> dict[str, Plot]:
        return {"comparison": COMPARISON} if isinstance(self.comparison, Comparison) else {}

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{escape(self.html)}"'
            ' style="width:100%;height:900px;border:0"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<Report: {self.title}>"


def _section(section: Section) -> dict[str, Any]:
    scene, fit = section.scene, section.scene.fit
    return vars(section) | {
        "fit": fit,
        "cost": cost_sentence(fit.cost),
        "figures": _figures(plots_for(scene), scene),
        "ahead": _ahead(scene) if scene.in_other_columns else [],
        "reliance": scene.has_law and reliance_on_prior(scene.surface),
        "held_out": scene.held_out.to_dict("records"),
        "scores": scores(fit.backtest).to_dict("records") if len(fit.backtest) else [],
        "left_out": fit.left_out.head(MOST_ROWS).to_dict("records"),
        "reasons": fit.left_out["reason"].value_counts().to_dict(),
        "constants": {name: list(constant_rows(law)) for name, law in fit.laws.items()},
        "latex": constants_latex(fit),
        "markdown": constants_markdown(fit),
    }


def _ahead(scene: Scene) -> list[dict[Any, Any]]:
    """Predictions at the greatest value of each input among the runs, and beyond it."""
    return [
        row
        for name in scene.surface.inputs
        for row in scene.along(name, scene.runs[name].max() * np.array([1, 2, 10])).to_dict(
            "records"
        )
    ]


def _figures(plots: Mapping[str, Plot], scene: Any) -> dict[str, dict[str, Any]]:
    figures = {}
    for name, plot in plots.items():
        with drawn(plot, scene) as canvas:
            svg = Markup(as_inline_svg(canvas))
            figures[name] = {"name": name, "plot": plot, "svg": svg, "moves": canvas.moves}
    return figures


def _figure_files(folder: Path, plots: Mapping[str, Plot], scene: Any) -> dict[Path, bytes]:
    contents: dict[Path, bytes] = {}
    for name, plot in plots.items():
        with drawn(plot, scene) as canvas:
            contents |= {folder / f"{name}.{kind}": as_file(canvas, kind) for kind in FORMATS}
    return contents
