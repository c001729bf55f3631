"""How well the forecast extrapolates on public runs: python benchmarks/forecast.py [TABLES]

Each set is fitted on its runs with at most 1/R of the greatest compute, and predicts those with
at least half. A source is scored with the settings, those of the intervals included, that do
best on the other five.
"""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from scaling_base.layout import format_table
from scaling_laws import Surface, fit_forecast, fit_law
from scaling_laws.forecast.backtest import split
from scaling_laws.forecast.model import Method, surface_of

TABLES = Path(__file__).parents[2] / "shared" / "data" / "tables"
GROUPS = {
    "epoch": "",
    "gadre": "",
    "porian": "_chinchilla$|_tuned_short_const$",
    "datablations_1epoch": "",
    "gemstones": "^cooldown$",
    "olmo_ladder": "",
}
EXTRAPOLATIONS = (10, 100)
METHODS = [
    Method(ratio, spread, fade, gap)
    for ratio, spread, fade, gap in product(
        (0.45, 0.65, 0.95), (0.15, 0.3, 1), (0, 0.04, 0.08), (0.04, 0.12)
    )
]
RATES = (0.001, 0.002, 0.003, 0.0045, 0.007)

Sets = dict[tuple[str, str], pd.DataFrame]


def public_sets(tables: Path) -> Sets:
    sets = {}
    for source, wanted in GROUPS.items():
        runs = pd.read_csv(tables / f"{source}.csv")
        labels = runs.get("group", pd.Series("", runs.index))
        for label, group in runs[labels.str.contains(wanted)].groupby(labels):
            sets[source, str(label)] = group[["params", "tokens", "loss"]]
    return sets


def earlier(sets: Sets) -> Sets:
    """The same sweeps, had they stopped at a quarter and a sixteenth of their compute."""
    shorter = {
        (source, f"{label}/{cut}"): split(runs, cut)[0]
        for (source, label), runs in sets.items()
        for cut in (4, 16)
    }
    return {name: runs for name, runs in shorter.items() if len(split(runs, 100)[0]) >= 8}


def score(sets: Sets, fitter) -> pd.DataFrame:
    rows = []
    for ((source, label), runs), reach in product(sets.items(), EXTRAPOLATIONS):
        small, large = split(runs, reach)
        surface: Surface = fitter(source, small)
        found, loss = surface.predict(large["params"], large["tokens"]), large["loss"].to_numpy()
        rows.append(
            {
                "source": source,
                "group": label,
                "reach": reach,
                "error": np.abs(found["loss"] / loss - 1).mean(),
                "coverage": ((found["low"] <= loss) & (loss <= found["high"])).mean(),
                "half_width": ((found["high"] - found["low"]) / found["loss"] / 2).mean(),
            }
        )
    return pd.DataFrame(rows)


def choose_without_each_source(sets: Sets) -> dict[str, Method]:
    """The least error; then the least drift that holds 90% at both factors, earlier stops too."""
    errors = {
        method: score(sets, lambda _, runs, method=method: fit_forecast(runs, 0, method=method))
        .groupby("source")["error"]
        .mean()
        for method in METHODS
    }
    chosen, coverages = {}, {}
    for source in GROUPS:
        best = min(METHODS, key=lambda method: errors[method].drop(source).mean())
        for method in (replace(best, rate=rate) for rate in RATES):
            if method not in coverages:
                coverages[method] = score(
                    sets | earlier(sets),
                    lambda _, runs, method=method: fit_forecast(runs, 100, method=method),
                )
            others = coverages[method].query("source != @source")
            if others.groupby("reach")["coverage"].mean().min() >= 0.9:
                break
        chosen[source] = method
    return chosen


def main() -> None:
    sets = public_sets(Path(sys.argv[1]) if sys.argv[1:] else TABLES)
    chosen = choose_without_each_source(sets)
    for source, method in chosen.items():
        print(f"without {source}: {method}")
    fitters = {
        "forecast, each source unseen": lambda source, runs: fit_forecast(
            runs, method=chosen[source]
        ),
        "forecast, as shipped": lambda _, runs: fit_forecast(runs),
        **{
            law: lambda _, runs, law=law: surface_of(fit_law(law, runs, draws=200), runs)
            for law in ("chinchilla", "kaplan")
        },
    }
    for title, these in (("the eleven sets", sets), ("stopped earlier", earlier(sets))):
        scores = {name: score(these, fitter) for name, fitter in fitters.items()}
        show(title, scores.items())
        show("unseen", scores["forecast, each source unseen"].groupby("source", sort=False))


def show(title: str, named_scores) -> None:
    measures = ["error", "coverage", "half_width"]
    headers = [f"{measure} {reach}x" for measure, reach in product(measures, EXTRAPOLATIONS)]
    rows = []
    for name, scores in named_scores:
        means = scores.groupby("reach")[measures].mean().T.to_numpy().ravel()
        rows.append([name, *(f"{mean:.2%}" for mean in means)])
    print("\n" + format_table([title, *headers], rows))


if __name__ == "__main__":
    main()
