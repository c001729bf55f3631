"""Which runs to add: those that most narrow the recommendation for what they cost."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scaling.advise import sources
from scaling.advise.candidates import Candidates, NewRun, Scope, folder_candidates, table_candidates
from scaling.advise.recommend.blueprint import sweep_folder
from scaling.advise.recommend.machine import Machine, measured_speeds
from scaling.advise.request import Request
from scaling.advise.sweep_files import write_settings
from scaling.spec.cost.speed import startup_seconds
from scaling.sweep.design import sizes_for
from scaling.sweep.file import USUAL_TOKENS_PER_PARAM, DesignSettings
from scaling.sweep.settings_file import validate
from scaling.sweep.store.records import Json
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity as amount
from scaling_laws.api import Source
from scaling_laws.design.choosing import Price, added_costs, choose
from scaling_laws.design.gaussian_process import HalfWidths, Target
from scaling_laws.design.identifiability import shortfall
from scaling_laws.optimum.target import expected_target
from scaling_laws.result import Fit
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.selection import repeats_data
from scaling_laws.wording import Stated, Statement, format_flops

_UNDER_WAY = ("queued", "pending", "running")
_FROM_FOLDER = (
    "# Runs from `scaling next`. Submit them into the same folder, which has their trunks.\n"
)
_FROM_TABLE = """\
# Runs from `scaling next`. They follow the table's law only if they are trained as its runs were:
# name that trainer as `command`, or set `data`, `model` and `train` to match.
"""


@dataclass(frozen=True, repr=False)
class NextRuns(Stated):
    chosen: list[NewRun]
    target_flops: float
    budget: float
    unit: str
    before: HalfWidths | None
    """None where the runs cannot tell the best size at all."""
    after: HalfWidths | None
    available: Candidates
    from_folder: bool
    fit: Fit

    @property
    def runs(self) -> pd.DataFrame:
        """params, tokens, what each adds to the cost, and whether its trunk exists already."""
        candidates = [option.candidate for option in self.chosen]
        return pd.DataFrame(
            {
                "params": [each.params for each in candidates],
                "tokens": [each.tokens for each in candidates],
                "cost": added_costs(candidates),
                "on_old_trunk": [option.on_old_trunk for option in self.chosen],
            }
        )

    def summary(self) -> Json:
        return {
            "target_flops": self.target_flops,
            "budget": self.budget,
            "cost": self.runs["cost"].sum(),
            "unit": self.unit,
            "before": self.before and self.before._asdict(),
            "after": self.after and self.after._asdict(),
            "runs": self.runs.to_dict("records"),
            "warnings": list(self.fit.warnings),
        }

    def statement(self) -> Statement:
        runs = self.runs
        table = [["Parameters", "Tokens", self.unit, "Trunk"]]
        for _, same in runs.groupby("params"):
            size, tokens = amount(same["params"].iloc[0]), " ".join(map(amount, same["tokens"]))
            trunk = "exists" if same["on_old_trunk"].any() else "new"
            table.append([size, tokens, amount(same["cost"].sum()), trunk])
        facts = [
            (when, known.describe() if known else "too little to tell the best size")
            for when, known in (("So far", self.before), ("With these", self.after))
        ]
        headline = (
            f"To prepare for {format_flops(self.target_flops)} FLOPs, add these runs, which take"
            f" {amount(runs['cost'].sum())} of your {amount(self.budget)} {self.unit}."
        )
        return Statement(headline, facts, [table])

    def write(self, path: str | Path) -> Path:
        """Writes a sweep file of the runs. It replaces nothing."""
        entries = [{k: _short(v) for k, v in option.entry.items()} for option in self.chosen]
        content = {"name": Path(path).stem, **self.available.settings, "runs": entries}
        header = _FROM_FOLDER if self.from_folder else _FROM_TABLE
        return write_settings(path, header, content, self.available.home)


def next_runs(
    source: Source,
    target_flops: float | str,
    *,
    gpu_hours: float | str | None = None,
    spend_flops: float | str | None = None,
    gpu: str | None = None,
    trunks: bool = False,
    prior: Source | None = None,
    trust_code: bool = False,
    options: TableOptions | None = None,
    **option_fields: Any,
) -> NextRuns:
    """`trunks` says that a table's runs are cooldowns from trunks that can be resumed."""
    given = {"target_flops": target_flops, "gpu_hours": gpu_hours, "spend_flops": spend_flops}
    asked = validate(DesignSettings, given)
    target, budget = asked.target_flops, asked.gpu_hours or asked.spend_flops
    if not (target and budget):
        raise UserError("give --target-flops, and what may be spent: --gpu-hours or --spend-flops")
    fit, folder = sources.fit(source, options, prior=prior, **option_fields), sweep_folder(source)
    if fit.x:
        raise UserError(fit.refusal)
    done = fit.runs[~repeats_data(fit.runs)]
    if done.empty:
        raise UserError(
            "there are no finished runs on fresh data to go on from; for a first sweep, write"
            f" design: {{target_flops: {amount(target)}, gpu_hours: HOURS}} in its file"
        )
    known = pd.concat([done, _under_way(fit)], ignore_index=True)
    forecast = fit.surfaces.get("forecast")
    optimum = expected_target(done, forecast, fit.cost, target, USUAL_TOKENS_PER_PARAM)
    unit, price = _pricing(fit, asked.gpu_hours, gpu)
    ratio = optimum.tokens / optimum.params
    affordable = budget / price(known["params"].max(), 1).each_token
    sizes = sizes_for(min(affordable, target), ratio)
    scope = Scope([size for size in sizes if size > known["params"].min() / 2], ratio, price)
    available = (
        folder_candidates(folder, fit, known, scope, trust_code)
        if folder
        else table_candidates(fit, known, scope, trunks)
    )
    below = [run for run in available.options if fit.cost.flops(*run.candidate[:2]) <= target]
    candidates = [run.candidate for run in below]
    taken = choose(candidates, budget, optimum, known["params"], known["tokens"])
    if not taken:
        raise UserError(
            f"no run within {amount(budget)} {unit} would narrow the answer;"
            " spend more, add data if it is short, or go on to `scaling recommend`"
        )
    chosen = sorted((below[index] for index in taken), key=lambda option: option.candidate[:2])
    old = list(zip(known["params"], known["tokens"], strict=True))
    before, after = (
        _precision(optimum, points) for points in (old, old + [it.candidate[:2] for it in chosen])
    )
    return NextRuns(chosen, target, budget, unit, before, after, available, bool(folder), fit)


def _under_way(fit: Fit) -> pd.DataFrame | None:
    """These will be known by the time that the new runs are."""
    rows = fit.left_out.reindex(columns=[*{*fit.runs.columns, "state", "held_out"}])
    coming = rows["state"].astype(str).str.lower().isin(_UNDER_WAY) & ~rows["held_out"].eq(True)
    coming &= rows["group"].isin(fit.runs["group"]) & (rows[["params", "tokens"]] > 0).all(axis=1)
    coming &= ~repeats_data(rows)
    return rows.loc[coming, fit.runs.columns] if coming.any() else None


def _pricing(
    fit: Fit, gpu_hours: float | None, gpu: str | None
) -> tuple[str, Callable[[float, float], Price]]:
    if not gpu_hours:
        return "FLOPs", lambda _, flops_per_token: Price(flops_per_token)
    hourly = 3600 * measured_speeds(fit.runs)
    if not gpu and set(fit.runs.get("gpu", ())) == {"cpu"} and len(hourly):
        return "CPU-hours", lambda size, flops_per_token: Price(
            flops_per_token / float(np.interp(size, hourly.index, hourly)),
            startup_seconds(compiled=False) / 3600,
        )
    machine = Machine(fit.runs, Request(gpu_hours=gpu_hours, gpu=gpu))
    return f"{machine.gpu.name.upper()}-hours", lambda size, flops_per_token: Price(
        flops_per_token / machine.flops_in(1, size), startup_seconds(compiled=True) / 3600
    )


def _precision(optimum: Target, points: list[tuple[float, float]]) -> HalfWidths | None:
    params, tokens = zip(*points, strict=True)
    return None if shortfall(params, tokens) else optimum.precision(params, tokens)


def _short(value: Any) -> Any:
    """As people write it, where that loses nothing."""
    exact = isinstance(value, float) and value >= 1e3 and float(f"{value:.3g}") == value
    return amount(value) if exact else value
