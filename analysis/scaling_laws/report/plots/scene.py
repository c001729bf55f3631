"""What the figures of one fit are drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scaling_laws.decision import Decision
from scaling_laws.forecast.surface import Surface
from scaling_laws.result import Fit
from scaling_laws.scores.forecast import ScoreForecast
from scaling_laws.tables.selection import HELD_OUT
from scaling_laws.wording import loss_label, params_label

_FORECAST = ["predicted", "low", "high"]


@dataclass(frozen=True, eq=False)
class Scene:
    fit: Fit
    law: str | None = None
    decisions: Sequence[Decision] = ()
    """One for each position of the budget control, in rising order."""
    chosen: int = 0
    frozen: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["run", *_FORECAST]))
    """Forecasts that were made before their runs trained."""
    scores: ScoreForecast | None = None

    @property
    def surface(self) -> Surface:
        return self.fit.surface(self.law)

    @cached_property
    def has_law(self) -> bool:
        return bool(len(self.fit.runs)) and (
            "forecast" in self.fit.surfaces or bool(self.law and self.surface)
        )

    @property
    def in_other_columns(self) -> bool:
        """Whether the law is in one variable, or is the user's own, and so allocates nothing."""
        return self.has_law and not self.surface.allocates

    @property
    def labels(self) -> dict[str, str]:
        own = self.surface.inputs if self.in_other_columns else ()
        return {name: name for name in own if (self.runs[name] > 0).all()} | {
            "params": params_label(self.fit.params_count).capitalize(),
            "tokens": "Training tokens",
            "flops": "Training compute (FLOPs)",
            "loss": loss_label(self.fit.loss_name),
        }

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The fitted runs that have a number for each input of the law."""
        runs, inputs = self.fit.runs, list(self.surface.inputs)
        numbers = {name: pd.to_numeric(runs[name], "coerce") for name in inputs}
        return runs.assign(**numbers).dropna(subset=inputs)

    def along(self, name: str, values: ArrayLike) -> pd.DataFrame:
        """Predictions as one input varies, and the others stay at those of the best run."""
        best = self.runs[list(self.surface.inputs)].iloc[int(self.runs["loss"].argmin())]
        return self.fit.predict(pd.DataFrame(best.to_dict() | {name: values}), self.law)

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """Finished runs that the fit never saw, each with a forecast, `frozen` or made now."""
        runs = self.fit.left_out[self.fit.left_out["reason"] == HELD_OUT]
        if runs.empty or not self.has_law or self.in_other_columns:
            return runs.iloc[:0]
        now = self.surface.at(runs)
        then = self.frozen.set_index("run").reindex(runs["run"])[_FORECAST].set_axis(runs.index)
        forecast = then.astype(float).fillna(now).to_dict("series")
        return runs.assign(**forecast, frozen=then["predicted"].notna()).sort_values("flops")  # type: ignore[arg-type]

    def best(self, least_flops: float, most_flops: float) -> pd.DataFrame:
        """The law's best run, whatever the limits, over a range of budgets."""
        budgets = np.geomspace(least_flops, most_flops, 30)
        return pd.DataFrame(vars(self.fit.allocate(budgets, self.law)))

    @cached_property
    def frontier(self) -> pd.DataFrame:
        """`best`, from the smallest run to the largest budget."""
        flops = [*self.fit.runs["flops"], *(each.flops for each in self.decisions)]
        return self.best(min(flops), max(flops) * (1 if self.decisions else 100))
