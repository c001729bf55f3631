"""Hoffmann et al.'s three approaches to how the best size grows with compute."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scaling_laws.arrays import Array, interval_of, levels
from scaling_laws.cost import Cost
from scaling_laws.design.identifiability import SAME_LEVEL
from scaling_laws.forecast.surface import Surface
from scaling_laws.optimum.frontier import Frontier

_RESAMPLES = 200
_MOST_CURVES = 200
_SAME_BUDGET = 0.05
_LEAST_FALL = 1.001
POINT_COLUMNS = ["budget", "params", "tokens", "loss", "interpolated"]


@dataclass(frozen=True, eq=False)
class Approach:
    """The best size is `coefficient * flops**exponent`; `low` and `high` bound the exponent."""

    exponent: float
    low: float
    high: float
    coefficient: float
    optima: pd.DataFrame

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("exponent", "low", "high", "coefficient")}


def envelope(curves: pd.DataFrame, least_flops: float, cost: Cost) -> Approach | None:
    """Approach 1: at each amount of compute, the size whose curve is lowest.

    Below `least_flops`, those of the shortest run, curves show little but their warm-up.
    """
    lines = _lines(curves)
    if len(lines) < 3:
        return None
    sizes, budgets = np.array([size for size, _, _ in lines]), _budgets(lines, 300)
    budgets = budgets[budgets >= least_flops]
    losses = _losses_at(lines, budgets)

    def lowest(chosen: Any) -> tuple[Array, Array, Array]:
        size, loss = sizes[chosen, None], losses[chosen]
        best = size[loss.argmin(0), 0]
        # A winner with no larger or no smaller rival says nothing of where the optimum is.
        rivals = np.isfinite(loss)
        inside = (rivals & (size < best)).any(0) & (rivals & (size > best)).any(0)
        return budgets[inside], best[inside], np.exp(loss.min(0))[inside]

    flops, params, loss = lowest(slice(None))
    if len(np.unique(params)) < 3:
        return None
    random = np.random.default_rng(0)
    resampled = [lowest(random.random(len(lines)) < 0.8) for _ in range(_RESAMPLES)]
    slopes = [_line(c, n)[0] for c, n, _ in resampled if len(np.unique(n)) > 1]
    optima = pd.DataFrame({"flops": flops, "params": params, "loss": loss})
    return _approach(optima, optima, np.array(slopes), cost)


def isoflop_points(runs: pd.DataFrame, cost: Cost) -> pd.DataFrame:
    """Runs that share budgets or, failing those, each size's loss `interpolated` to budgets."""
    level = levels(runs["flops"], 2 * _SAME_BUDGET)
    budget = runs["flops"].groupby(level).transform("median")
    sizes = pd.Series(levels(runs["params"], SAME_LEVEL), runs.index).groupby(level)
    shared = sizes.transform("nunique") >= 3
    # Budgets that were meant stand apart; in a dense table, every level has close neighbours.
    steps = np.diff(np.log(np.unique(budget[shared])))
    if shared.mean() >= 0.8 and len(steps) and np.median(steps) > 6 * _SAME_BUDGET:
        points = runs.assign(budget=budget, interpolated=False)[shared]
    else:
        lines = _lines(runs.drop(columns="run", errors="ignore"))
        budgets = _budgets(lines, 12)[1:-1] if len(lines) >= 3 else np.empty(0)
        rows = [
            (flops, size, cost.tokens(size, flops), np.exp(loss))
            for (size, _, _), losses in zip(lines, _losses_at(lines, budgets), strict=True)
            for flops, loss in zip(budgets, losses, strict=True)
            if np.isfinite(loss)
        ]
        points = pd.DataFrame(rows, columns=POINT_COLUMNS[:-1], dtype=float).assign(
            interpolated=True
        )
        points = points[points.groupby("budget")["params"].transform("size") >= 3]
    return points[POINT_COLUMNS].sort_values(["budget", "params"], ignore_index=True)


def isoflop_optima(points: pd.DataFrame) -> pd.DataFrame:
    """A parabola in logs through the points around each budget's lowest.

    Profiles are lopsided, so points far from the lowest would drag the vertex aside.
    """
    rows = []
    for budget, profile in points.groupby("budget"):
        x, y = np.log(profile["params"].to_numpy()), np.log(profile["loss"].to_numpy())
        distance = np.abs(x - x[y.argmin()])
        distinct = np.sort(np.abs(np.unique(x) - x[y.argmin()]))
        near = distance <= max(1.0, distinct[min(3, len(distinct) - 1)])
        c2, c1, c0 = np.polyfit(x[near], y[near], 2)
        vertex = -c1 / (2 * c2) if c2 > 0 else np.nan
        at_edge = not (x.min() < vertex < x.max() and x.min() < x[y.argmin()] < x.max())
        size = x[y.argmin()] if at_edge else vertex
        loss = np.exp(np.polyval([c2, c1, c0], size))
        rows.append((budget, np.exp(size), loss, at_edge, c0, c1, c2))
    return pd.DataFrame(rows, columns=["flops", "params", "loss", "at_edge", "c0", "c1", "c2"])


def isoflop(optima: pd.DataFrame, cost: Cost) -> Approach | None:
    """Approach 2: a power law through the minima of the profiles."""
    inside = optima[~optima["at_edge"].astype(bool)]
    if len(inside) < 2:
        return None
    flops, params = inside["flops"].to_numpy(), inside["params"].to_numpy()
    picks = np.random.default_rng(0).integers(len(inside), size=(_RESAMPLES, len(inside)))
    slopes = [_line(flops[pick], params[pick])[0] for pick in picks if len(set(pick)) > 1]
    return _approach(optima, inside, np.array(slopes if len(inside) > 3 else []), cost)


def parametric(surface: Surface, runs: pd.DataFrame, cost: Cost) -> Approach | None:
    """Approach 3: the optimum of a fitted law, over the compute that the runs span.

    A law that has collapsed, so that one of its inputs hardly moves the loss, has no optimum.
    """
    for name, other in (("params", "tokens"), ("tokens", "params")):
        ends = surface.loss(**{name: runs[name].agg(["min", "max"]), other: runs[other].max()})
        if ends[0] < _LEAST_FALL * ends[1]:
            return None
    flops = np.geomspace(runs["flops"].min(), runs["flops"].max(), 5)
    frontier = Frontier(surface, cost)
    params = frontier.best_params(flops)
    loss = surface.loss(params, cost.tokens(params, flops))
    optima = pd.DataFrame({"flops": flops, "params": params, "loss": loss})
    slopes = _line(flops, frontier.drawn_params(flops).T)[0]
    return _approach(optima, optima, slopes, cost)


def _approach(optima: pd.DataFrame, used: pd.DataFrame, slopes: Array, cost: Cost) -> Approach:
    exponent, intercept = _line(used["flops"].to_numpy(), used["params"].to_numpy())
    low, high = interval_of(slopes) if len(slopes) else (np.nan, np.nan)
    optima = optima.assign(tokens=cost.tokens(optima["params"], optima["flops"]))
    return Approach(float(exponent), float(low), float(high), float(np.exp(intercept)), optima)


def _line(flops: Array, params: Array) -> Array:
    return np.polyfit(np.log(flops), np.log(params), 1)


def _lines(points: pd.DataFrame) -> list[tuple[float, Array, Array]]:
    """Each run's curve, or else each size's, as the size, log FLOPs and log loss."""
    keys = ["params", "run"] if "run" in points else ["params"]
    alike = points["params"].groupby(levels(points["params"], 0.002)).transform("first")
    means = points.assign(params=alike).groupby([*keys, "flops"])["loss"].mean().reset_index()
    means = means[means.groupby(keys)["loss"].transform("size") > 1]
    rows = list(means.groupby(keys).indices.values())
    size, flops, loss = (means[name].to_numpy(float) for name in ("params", "flops", "loss"))
    return [
        (size[curve[0]], np.log(flops[curve]), np.log(loss[curve]))
        for curve in rows[:: len(rows) // _MOST_CURVES + 1]
    ]


def _budgets(lines: list[tuple[float, Array, Array]], count: int) -> Array:
    first, last = min(x[0] for _, x, _ in lines), max(x[-1] for _, x, _ in lines)
    return np.exp(np.linspace(first, last, count))


def _losses_at(lines: list[tuple[float, Array, Array]], budgets: Array) -> Array:
    """[curve, budget]: log loss, infinite where the curve does not reach."""
    return np.array([np.interp(np.log(budgets), x, y, np.inf, np.inf) for _, x, y in lines])
