"""How well the forecast extrapolates on public runs: python benchmarks/forecast.py [--learn]

Each set is fitted on its runs with at most 1/R of the greatest compute, and predicts those with at
least half. Figures are means over the sources. `--learn` learns the noise model's constants, and
scores each source with those learnt from the other eight.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from scaling_laws import Cost, Frontier, Surface, fit_forecast, fit_law
from scaling_laws.forecast.backtest import split
from scaling_laws.forecast.model import surface_of
from scaling_laws.forecast.validity import refusal_to_forecast
from scaling_laws.noise.constants import CONSTANTS, Constants
from scaling_laws.optimum.approaches import isoflop_optima, isoflop_points

ROOT = Path(__file__).parents[1]
TABLES = ROOT.parent / "shared" / "data" / "tables"
GROUPS = {
    "epoch": "",
    "gadre": "",
    "porian": "_chinchilla$|_tuned_short_const$",
    "datablations_1epoch": "",
    "gemstones": "^cooldown$",
    "olmo_ladder": "",
    "loss_to_loss": "",
    "marin": "",
    "hagele": "^cosine$",
}
# Where the search starts for each constant that is learnt, and how far its log may be from there.
START = {
    "reducible_ratio": (0.9, 0.2),
    "fade": (0.1, 0.5),
    "ratio_spread": (0.08, 0.5),
    "balance_spread": (1, 0.5),
    "exponent": (0.27, 0.2),
    "exponent_spread": (0.15, 0.5),
    "exponent_ratio_spread": (0.1, 0.5),
    "coupling": (0.7, 0.2),
    "coupling_spread": (0.5, 0.5),
    "misfit": (0.15, 0.5),
    "length": (3.5, 0.5),
    "roughness": (0.006, 0.5),
    "least_height": (0.8, 0.5),
    "growth": (1.25, 0.2),
    "undertrained": (6, 0.5),
    "overtrained": (4, 0.5),
    "noise": (0.003, 0.5),
    "drift": (0.001, 0.5),
    "stretch": (0.015, 0.5),
}
# The sources are few and alike, so against `START` they count as only this many independent tests.
EVIDENCE = 2.5


class Case(NamedTuple):
    source: str
    stop: int
    """The sweep is taken to have stopped at 1/stop of its greatest compute."""
    factor: int
    small: pd.DataFrame
    large: pd.DataFrame


Fitter = Callable[[Case], Surface]


def read_sets(tables: Path, groups: dict[str, str]) -> Iterator[tuple[str, pd.DataFrame]]:
    for source, wanted in groups.items():
        runs = pd.read_csv(tables / f"{source}.csv")
        runs = runs.rename(columns={"error": "loss"})
        labels = runs["group"] if "group" in runs.dropna(axis=1) else pd.Series("", runs.index)
        for _, group in runs[labels.str.contains(wanted)].groupby(labels):
            yield source, group[["params", "tokens", "loss"]].astype(float)


def cases(
    tables: Path = TABLES,
    groups: dict[str, str] = GROUPS,
    stops: tuple[int, ...] = (1, 5, 25),
    factors: tuple[int, ...] = (10, 100),
    fewest: int = 12,
) -> Iterator[Case]:
    for (source, runs), stop, factor in product(read_sets(tables, groups), stops, factors):
        small, large = split(split(runs, stop)[0], factor)
        if len(small) >= fewest and np.ptp(np.log(small.params * small.tokens)) > 0.5:
            yield Case(source, stop, factor, small, large)


def forecaster(constants: Constants = CONSTANTS, draws: int = 400, **choices) -> Fitter:
    return lambda case: fit_forecast(case.small, draws, constants=constants, **choices)


def predictions(these: list[Case], fitter: Fitter) -> pd.DataFrame:
    """A row for each target. Within a source, stop and factor, the weights sum to 1."""
    rows = pd.concat(
        case.large.join(fitter(case).at(case.large)).assign(
            source=case.source, stop=case.stop, factor=case.factor, weight=1 / len(case.large)
        )
        for case in these
    ).reset_index(drop=True)
    totals = rows.groupby(["source", "stop", "factor"])["weight"].transform("sum")
    return rows.assign(weight=rows["weight"] / totals)


def by_source(rows: pd.DataFrame) -> pd.DataFrame:
    error = rows["predicted"] / rows["loss"] - 1
    measures = {
        "error": error.abs(),
        "bias": error,
        "held": rows["loss"].between(rows["low"], rows["high"]),
        "half-width": (rows["high"] - rows["low"]) / rows["predicted"] / 2,
    }
    keys = [rows["stop"].gt(1).rename("stopped early"), rows["factor"], rows["source"]]
    sums = pd.DataFrame(measures).mul(rows["weight"], axis=0).groupby(keys).sum()
    return sums.div(rows["weight"].groupby(keys).sum(), axis=0)


def scores(rows: pd.DataFrame) -> pd.DataFrame:
    return by_source(rows).groupby(["stopped early", "factor"]).mean()


def learn(these: list[Case]) -> dict[str, Constants]:
    """The constants from all sources, under "", and those without each source.

    Each target's forecast and spread are taken as linear in the constants' logs, about `START`.
    """
    start, room = np.array([*START.values()]).T

    def constants_at(steps: np.ndarray) -> Constants:
        values = (float(f"{value:.2g}") for value in start * np.exp(room * steps))
        return replace(CONSTANTS, **dict(zip(START, values, strict=True)))

    def outputs(rows: pd.DataFrame) -> np.ndarray:
        return np.log([rows["predicted"] / rows["loss"], np.log(rows["high"] / rows["low"])])

    def run(steps: np.ndarray) -> pd.DataFrame:
        return predictions(these, forecaster(constants_at(steps), draws=40))

    rows = run(np.zeros(len(start)))
    here = outputs(rows)
    slopes = np.array([outputs(run(step)) - here for step in 0.6 * np.eye(len(start))]) / 0.6
    weights = rows["weight"] * np.where(rows["stop"] == 1, 2, 1)
    weights /= weights.groupby(rows["source"]).transform("sum") ** 0.5

    def objective(weights: np.ndarray, steps: np.ndarray) -> float:
        """The log score of a logistic distribution, the error in percent, and a pull to START."""
        error, log_width = here + np.tensordot(steps, slopes, 1)
        half = error / np.exp(log_width) * np.log(19)
        score = 2 * np.logaddexp(half, -half) + log_width + 40 * np.hypot(error, 0.003)
        return EVIDENCE * np.average(score, weights=weights) + steps @ steps / 2

    found = {}
    for source in ("", *GROUPS):
        others = partial(objective, (weights * (rows["source"] != source)).to_numpy())
        found[source] = constants_at(scipy.optimize.minimize(others, np.zeros(len(start))).x)
    return found


def best_sizes(fitter: Fitter) -> pd.DataFrame:
    """The interval on the best size, against each IsoFLOP minimum from runs far below it."""
    rows = []
    for source, runs in read_sets(TABLES, GROUPS):
        runs = runs.assign(flops=6 * runs.params * runs.tokens)
        points = isoflop_points(runs, Cost())
        points = points[points.groupby("budget")["params"].transform("size") >= 4]
        for best, factor in product(isoflop_optima(points).itertuples(), (10, 100)):
            small = runs[runs.flops <= 1.2 * best.flops / factor]
            if not best.at_edge and len(small) >= 12 and np.ptp(np.log(small.flops)) > 0.5:
                found = Frontier(fitter(Case(source, 1, factor, small, small))).allocate(best.flops)
                held = found.params_low <= best.params <= found.params_high
                width = np.log(found.params_high / found.params_low) / 2
                rows.append((factor, source, held, abs(np.log(found.params / best.params)), width))
    found = pd.DataFrame(rows, columns=["factor", "source", "held", "log error", "log half-width"])
    return found.groupby(["factor", "source"]).mean()


def with_a_sibling_as_prior() -> dict[str, pd.DataFrame]:
    """Each set's backtest, with and without the whole of its source's previous set as a prior."""
    sets, rows = list(read_sets(TABLES, GROUPS)), {"With a sibling as prior": [], "Without": []}
    for (earlier_source, earlier), (source, runs) in pairwise(sets):
        these = [Case(source, 1, factor, *split(runs, factor)) for factor in (10, 100)]
        if source == earlier_source:
            for name, prior in zip(rows, (fit_forecast(earlier), "language"), strict=True):
                enough = [case for case in these if len(case.small) >= 12]
                rows[name].append(predictions(enough, forecaster(prior=prior)))
    return {name: pd.concat(parts, ignore_index=True) for name, parts in rows.items()}


def one_variable() -> pd.DataFrame:
    these = [
        Case("one_variable", 1, 2, curve.query("split == 'train'"), curve.query("split == 'test'"))
        for _, curve in pd.read_csv(TABLES / "one_variable.csv").groupby("group")
    ]
    return predictions(these, forecaster(x="examples"))


def repeated_data() -> pd.DataFrame:
    """The larger runs of 2 to 40 epochs, from the runs of one epoch."""
    runs = pd.read_csv(TABLES / "datablations.csv")
    epochs, compute = runs.tokens / runs.unique_tokens, runs.params.astype(float) * runs.tokens
    repeated = runs[epochs.between(2, 40) & (compute > compute.max() / 100)]
    fresh = next(read_sets(TABLES, {"datablations_1epoch": ""}))[1]
    return predictions([Case("datablations", 1, 1, fresh, repeated)], forecaster())


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.2%}'.format)}", flush=True)


def main() -> None:
    public = list(cases())
    fitters: dict[str, Fitter] = {}
    if "--learn" in sys.argv:
        learnt = learn(public)
        print(
            "From all nine sources:",
            *(f"\n  {k} = {getattr(learnt[''], k)}" for k in START),
            flush=True,
        )
        fitters["Each source unseen"] = lambda case: forecaster(learnt[case.source])(case)
    for name, fitter in (fitters | {"The forecast as shipped": forecaster()}).items():
        rows = predictions(public, fitter)
        show(name, scores(rows))
        show("By source", by_source(rows).loc[False].unstack("factor"))
        sizes = best_sizes(fitter)
        show("The best size", sizes)
        show("Its mean over sources", sizes.groupby("factor").mean())
    show("With --prior none", scores(predictions(public, forecaster(prior="none"))))
    for name, rows in with_a_sibling_as_prior().items():
        show(name, scores(rows))
    for law in ("chinchilla", "kaplan"):
        fitted = lambda case, law=law: surface_of(fit_law(law, case.small, draws=100), case.small)  # noqa: E731
        show(law, scores(predictions([case for case in public if case.stop == 1], fitted)))
    show("One variable", scores(one_variable()))
    show("Repeated data", scores(repeated_data()))
    study = cases(ROOT / "study", {"decoders": "", "lstms": ""}, (1, 5), (4, 10), fewest=6)
    show("The study's CPU sweeps", scores(predictions(list(study), forecaster())))
    clip = list(cases(TABLES, {"openclip": ""}, stops=(1,)))
    for name, these in (("OpenCLIP", clip), ("language", public)):
        refused = [refusal_to_forecast(case.small, forecaster(draws=0)(case)) for case in these]
        print(f"\nRefused: {sum(map(bool, refused))} of {len(these)} {name} cases")


if __name__ == "__main__":
    main()
