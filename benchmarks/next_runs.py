"""Does `next` reach a full grid's forecast error on a quarter of its compute?

python benchmarks/next_runs.py [--repeats 20] [--share 0.25] [--seed 0]

A grid is the runs with at most a tenth of a table's largest compute, and the targets are those with
at least half. Each way of choosing starts from the same six small runs, drawn at random, and may
spend the same share of the grid's cost, those six included. All pay for a trunk once.
`promised` is the half-width that `next` states for the loss, and `kept` how often that held.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from scaling.sweep.file import USUAL_TOKENS_PER_PARAM
from scaling_laws import Cost, fit_forecast
from scaling_laws.design.choosing import Candidate, Price, added_costs, choose, priced_candidate
from scaling_laws.optimum.target import expected_target

TABLES = Path(__file__).parent.parent.parent / "shared" / "data" / "tables"
WAYS = ["full grid", "next", "random", "cheapest"]
COOLDOWN, STARTERS, REACH = 0.2, 6, 10


def simulated(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A world of its own law, which no fitted form matches, with noise for each shape and run."""
    floor, alpha, beta, k, ratio = rng.uniform([1.4, 0.26, 0.26, 0.7, 10], [2, 0.4, 0.4, 1.2, 40])
    bend, phase = rng.normal(0, 0.003), rng.uniform(0, 2 * np.pi)

    def loss(params: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        terms = beta * (params / 2e8) ** (-alpha / k) + alpha * (tokens / 2e8 / ratio) ** (
            -beta / k
        )
        ripple = bend * np.sin(np.log(params * tokens) / 2 + phase)
        too_short = 0.05 * params / tokens
        return (floor + 1.2 * (terms / (alpha + beta)) ** k) * np.exp(ripple + too_short)

    sizes, ratios = 1e7 * 1.5 ** np.arange(10), 5 * 2.0 ** np.arange(6)
    params = np.repeat(sizes, len(ratios))
    tokens = params * np.tile(ratios, len(sizes))
    noise = np.repeat(rng.normal(0, 0.002, len(sizes)), len(ratios))
    noise += rng.normal(0, 0.002, len(params))
    grid = {"params": params, "tokens": tokens, "loss": loss(params, tokens) * np.exp(noise)}
    product = REACH * (params * tokens).max()
    large = np.sqrt(product / ratio) * np.array([0.5, 1, 2])
    targets = {"params": large, "tokens": product / large, "loss": loss(large, product / large)}
    return pd.DataFrame(grid), pd.DataFrame(targets)


def replayed(name: str, groups: str = "") -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    table = pd.read_csv(TABLES / f"{name}.csv")
    table["group"] = table.get("group", "")
    for group, runs in table[table.group.str.contains(groups)].groupby("group"):
        runs = runs[["params", "tokens", "loss"]].astype(float)
        compute = runs.params * runs.tokens / (runs.params * runs.tokens).max()
        yield f"{name} {group}", runs[compute <= 1 / REACH], runs[compute >= 1 / 2]


def in_order(
    candidates: list[Candidate], start: list[int], order: Iterable[int], budget: float
) -> list[int]:
    taken = list(start)
    for index in order:
        if (
            index not in taken
            and sum(added_costs([candidates[i] for i in (*taken, index)])) <= budget
        ):
            taken.append(index)
    return taken


def errors(
    grid: pd.DataFrame,
    targets: pd.DataFrame,
    cooldown: float,
    share: float,
    rng: np.random.Generator,
) -> list[float]:
    """The mean relative error on the targets, for each of `WAYS`; then `promised` and `kept`."""
    points = list(zip(grid.params, grid.tokens, strict=True))
    candidates = [
        priced_candidate(size, tokens, size, cooldown, Price(6 * size)) for size, tokens in points
    ]
    budget = share * sum(added_costs(candidates))
    cheapest = np.argsort((grid.params * grid.tokens).to_numpy(), kind="stable").tolist()
    start = rng.permutation(cheapest[: max(STARTERS, len(grid) // 4)])[:STARTERS].tolist()

    done, rest = grid.iloc[start], [i for i in range(len(grid)) if i not in start]
    saved = (done.tokens * (1 - cooldown)).groupby(done.params).apply(sorted)
    remaining = [
        priced_candidate(size, tokens, size, cooldown, Price(6 * size), saved.get(size, []))
        for size, tokens in (points[i] for i in rest)
    ]
    optimum = expected_target(
        done,
        fit_forecast(done, draws=0),
        Cost(),
        6 * (targets.params * targets.tokens).max(),
        USUAL_TOKENS_PER_PARAM,
    )
    left = budget - sum(added_costs([candidates[i] for i in start]))
    chosen = [rest[i] for i in choose(remaining, left, optimum, done.params, done.tokens)]

    def error(runs: Iterable[int]) -> float:
        forecast = fit_forecast(grid.iloc[list(runs)], draws=0)
        return np.abs(forecast.loss(targets.params, targets.tokens) / targets.loss - 1).mean()

    ours = grid.iloc[start + chosen]
    promised = optimum.precision(ours.params, ours.tokens).loss_error
    return [
        error(range(len(grid))),
        missed := error(start + chosen),
        error(in_order(candidates, start, rng.permutation(len(grid)).tolist(), budget)),
        error(in_order(candidates, start, cheapest, budget)),
        promised,
        missed <= promised,
    ]


def main(repeats: int, share: float, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    worlds = [errors(*simulated(rng), COOLDOWN, share, rng) for _ in range(20 * repeats)]
    results = {"simulation": np.mean(worlds, axis=0)}
    tables = [("gemstones", "cooldown"), ("porian", "chinchilla|tuned_short")]
    others = [("epoch",), ("gadre",), ("olmo_ladder",), ("datablations_1epoch",)]
    for table in [*tables, *others] if TABLES.is_dir() else []:
        for name, grid, targets in replayed(*table):
            # The others' runs each had a cosine schedule of their own.
            cooldown = COOLDOWN if name.endswith(("cooldown", "const")) else 1
            tries = [errors(grid, targets, cooldown, share, rng) for _ in range(repeats)]
            results[name] = np.mean(tries, axis=0)
    found = pd.DataFrame(results, [*WAYS, "promised", "kept"]).T
    noise = np.std(np.subtract(*np.transpose(worlds)[:2])) / np.sqrt(len(worlds))
    print(f"{len(worlds)} worlds; the standard error of next less the full grid is {noise:.2%}\n")
    print(found.to_string(float_format="{:.2%}".format))
    source = found.index.str.split().str[0]
    means = found.groupby(source.where(source.isin(["simulation", *dict(tables)]), "others")).mean()
    means["met"] = means["next"] <= means[WAYS].min(axis=1)
    print("\n" + means.to_string(float_format="{:.2%}".format))
    return bool(means["met"].drop("others", errors="ignore").all())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--share", type=float, default=0.25)
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(not main(**vars(parser.parse_args())))
