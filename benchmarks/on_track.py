"""How well a run in progress is projected: python benchmarks/on_track.py [SWEEP_FOLDER]...

Each target is cut at a share of its tokens, and projected from the whole curves of smaller runs.
It is then planted 2% behind, once throughout and once from two thirds of the way to the cut.
A sweep folder needs a finished run with a frozen forecast, as `scaling demo` leaves.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import scaling  # noqa: E402
from benchmarks import forecast  # noqa: E402
from scaling_base.errors import UserError  # noqa: E402
from scaling_laws import Estimate, Table, project, read_table  # noqa: E402
from scaling_laws.progress.projection import VALIDATION, margin_of, project_sweep_run  # noqa: E402
from tests.laws.synthetic_curves import random_world  # noqa: E402

CURVES = ROOT.parent / "shared" / "data" / "curves" / "hagele.csv"
SHARES = (0.1, 0.3, 0.9)
BEHIND = 1.02
WORLDS = range(400, 440)
"""The constants were chosen with other worlds in view."""


class Case(NamedTuple):
    kind: str
    smaller: Table
    params: float
    curve: pd.DataFrame
    end: float
    """Its last point or, in our own sweeps, its loss on the whole validation set."""
    frozen: Estimate | None = None


def public_cases() -> Iterator[Case]:
    for _, points in pd.read_csv(CURVES).groupby("group"):
        compute = (points["params"] * points["tokens"]).groupby(points["run"]).transform("max")
        for factor, least in ((10, 1 / 2), (30, 1 / 8)):
            smaller = read_table(points[compute <= compute.max() / factor])
            for _, run in points[compute >= least * compute.max()].groupby("run"):
                curve, end = run[["tokens", "loss"]], run["loss"].iloc[-1]
                yield Case(f"Hägele, R = {factor}", smaller, run["params"].max(), curve, end)


def gemstones_cases() -> Iterator[Case]:
    """Runs without a cooldown, which played no part in choosing the constants."""
    points = pd.read_csv(forecast.TABLES / "gemstones.csv").query("group == 'constant_lr'")
    smaller = read_table(points[points["params"] < 2e8])
    for _, run in points[points["params"] > 9e8].sort_values("tokens").groupby("run"):
        curve, end = run[["tokens", "loss"]], run["loss"].iloc[-1]
        yield Case("Gemstones", smaller, run["params"].max(), curve, end)


def simulated_cases() -> Iterator[Case]:
    for seed in WORLDS:
        world = random_world(random := np.random.default_rng(seed))
        smaller = read_table(world.sweep(random))
        run = world.curve(params := 9e8, 20 * params, random)
        kind = "simulated, " + ("noisy" if world.noise > 0.01 else "smooth")
        yield Case(kind, smaller, params, run[["tokens", "loss"]], run["true"].iloc[-1])


def own_cases(folder: str) -> Iterator[Case]:
    runs, curves = scaling.export(folder).set_index("run"), scaling.export(folder, curves=True)
    smaller = Table(read_table(runs.reset_index()).rows, curves=curves)
    for held in scaling.check(folder).outcomes:
        frozen, params = Estimate(held.predicted, held.low, held.high), runs["params"][held.run]
        curve = curves.loc[curves["run"] == held.run, ["tokens", "loss", VALIDATION]]
        yield Case(f"own: {Path(folder).name}", smaller, params, curve, held.loss, frozen)


def nearest_ratio(case: Case, share: float) -> float:
    """The baseline: the nearest smaller run's ratio of its end to its loss at this share."""
    points = case.smaller.rows if case.smaller.curves is None else case.smaller.curves
    rows = case.smaller.rows
    rows = rows[~rows["held_out"]] if "held_out" in rows else rows
    name = rows.loc[(rows["params"] * rows["tokens"]).idxmax(), "run"]
    other = points.loc[points["run"] == name]
    ours, theirs = (
        np.interp(share * each["tokens"].max(), each["tokens"], each["loss"])
        for each in (case.curve, other)
    )
    end = rows.loc[rows["run"] == name, "loss"].iloc[-1]
    return ours * end / theirs


def measures(case: Case, share: float) -> dict:
    budget = case.curve["tokens"].max()
    cut = case.curve[case.curve["tokens"] <= share * budget]

    def projected(planted_from: float):
        factor = np.where(cut["tokens"] > planted_from * share * budget, BEHIND, 1)
        curve = cut.assign(**{name: cut[name] * factor for name in cut.columns[1:]})
        if case.frozen:
            return project_sweep_run(curve, case.params, budget, case.smaller, case.frozen, "")
        return project(case.smaller, curve, case.params, budget)

    healthy, truth = projected(1), case.end
    found = healthy.result
    return {
        "kind": case.kind,
        "share": share,
        "error": abs(found.loss / truth - 1),
        "baseline": abs(nearest_ratio(case, share) / truth - 1),
        "half-width": (found.high - found.low) / found.loss / 2,
        "held": found.low <= truth <= found.high,
        "healthy: behind": healthy.alarming,
        "ahead": healthy.verdict == "ahead",
        "flagged: throughout": projected(0).alarming,
        "mid-run": projected(2 / 3).alarming,
    }


def verdicts_on_final_losses(error: float = 0.004) -> pd.DataFrame:
    """The margin alone, on every public table: each final loss, give or take `error`."""
    rows = forecast.predictions(list(forecast.cases(stops=(1, 5))), forecast.forecaster(draws=100))
    rows = rows.loc[rows.index.repeat(20)]
    ratio = rows["loss"] / rows["predicted"] * np.random.default_rng(0).normal(1, error, len(rows))
    forecasts = rows[["predicted", "low", "high"]].to_numpy()
    margin = np.array([margin_of(error, Estimate(*each).spread) for each in forecasts])
    found = {
        "healthy: behind": ratio - 1 > margin,
        "ahead": ratio - 1 < -margin,
        "flagged: throughout": ratio * BEHIND - 1 > margin,
    }
    sums = pd.DataFrame(found).mul(rows["weight"], axis=0).groupby(rows["factor"]).sum()
    return sums.div(rows["weight"].groupby(rows["factor"]).sum(), axis=0)


def main(folders: list[str]) -> bool:
    cases = [*public_cases(), *gemstones_cases(), *simulated_cases()]
    cases += [case for folder in folders for case in own_cases(folder)]
    rows = []
    for case in cases:
        for share in SHARES:
            try:
                rows.append(measures(case, share))
            except UserError as error:
                print(f"{case.kind}, at {share:.0%}: {error}")
    groups = pd.DataFrame(rows).groupby(["share", "kind"])
    found = groups.mean().assign(runs=groups.size())
    for table in (found, verdicts_on_final_losses()):
        print(table.to_string(float_format="{:.2%}".format))
    errors = found.loc[0.3, "error"]
    return errors["Hägele, R = 10"] <= 0.005 and not errors.filter(like="own").mean() > 0.01


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
