"""What the figures of one fit are drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from scaling_laws.decision import Decision
from scaling_laws.forecast.surface import Surface
from scaling_laws.result import Fit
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

    @property
    def surface(self) -> Surface:
        return self.fit.surface(self.law)

    @property
    def labels(self) -> dict[str, str]:
        return {
            "params": params_label(self.fit.params_count).capitalize(),
            "tokens": "Training tokens",
            "flops": "Training compute (FLOPs)",
            "loss": loss_label(self.fit.loss_name),
        }

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """Finished runs that the fit never saw, each with a forecast, `frozen` or made now."""
        runs = self.fit.left_out[self.fit.left_out["reason"] == HELD_OUT]
        if runs.empty or not self.fit.surfaces:
            return runs.iloc[:0]
        now = self.surface.predict(runs["params"], runs["tokens"], runs.get("unique_tokens"))
        now = now.rename(columns={"loss": "predicted"})[_FORECAST].set_axis(runs.index)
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
