"""The best learning rate and batch size, and their power laws as in Li et al. 2025."""

import math
from typing import Any

import numpy as np
import pandas as pd

from scaling_laws.laws.law import COEFFICIENT, Constant, ConstantsOf, Law, Rows, varies
from scaling_laws.tables.selection import TUNED_SETTINGS

_SLOPE = Constant((-1, 1), (-5, 5))
_OPTIMUM_COLUMNS = [
    "cell",
    "run",
    "params",
    "tokens",
    "best",
    "loss",
    "edge",
    "tried",
    "best_tried",
]


def best_settings(trials: pd.DataFrame, setting: str) -> pd.DataFrame:
    """The optimum of each size and budget that tried two values or more of `setting`.

    `best` is interpolated between the values, and `best_tried` is one of them. `edge` is `lowest`
    or `highest` where the optimum may lie beyond them, and `tried` counts them.
    """
    rows = []
    if setting in trials:
        settings = [name for name in TUNED_SETTINGS if name in trials]
        trials = trials[trials[setting] > 0]
        trials = trials[trials.groupby("cell")[setting].transform("nunique") > 1]
        for number, cell in trials.groupby("cell"):
            # Seeds are averaged, and at each value the other settings are at their own best.
            profile = cell.groupby(settings, dropna=False)["loss"].mean().groupby(setting).min()
            if np.isfinite(profile.min()):
                winners = cell[cell[setting] == profile.idxmin()]
                run = winners.iloc[int(winners["loss"].argmin())][["run", "params", "tokens"]]
                rows.append({"cell": number, **run, **_optimum(profile)})
    return pd.DataFrame(rows, columns=_OPTIMUM_COLUMNS)


def _optimum(profile: pd.Series) -> dict[str, Any]:
    """The bottom of a parabola through the best value and its neighbours."""
    values, losses = profile.index.to_numpy(float), profile.to_numpy(float)
    at = int(losses.argmin())
    best, edge, near = values[at], "", slice(at - 1, at + 2)
    if at in (0, len(values) - 1):
        edge = "highest" if at else "lowest"
    elif np.isfinite(losses[near]).all():
        bend, slope, _ = np.polyfit(np.log(values[near] / best), losses[near], 2)
        best *= np.exp(-slope / (2 * bend))
    return {
        "best": best,
        "loss": losses[at],
        "edge": edge,
        "tried": len(values),
        "best_tried": values[at],
    }


def tuned_column(output: str, trials: pd.DataFrame) -> str:
    """A batch is fitted in tokens, or else in the table's own unit."""
    return "batch_size" if output == "batch_tokens" and output not in trials else output


def _exponents_not_shown(runs: pd.DataFrame, _: ConstantsOf) -> dict[str, float]:
    """An exponent is 0 if its variable does not vary, or moves in step with the other."""
    if not varies(runs["params"]):
        return {"a": 0.0} if varies(runs["tokens"]) else {"a": 0.0, "b": 0.0}
    x, y = np.log(runs["params"]), np.log(runs["tokens"])
    return {"b": 0.0} if np.std(y - np.polyval(np.polyfit(x, y, 1), x)) < 0.1 else {}


def _power_law(name: str, output: str) -> Law:
    def winners(trials: pd.DataFrame) -> pd.DataFrame:
        best = best_settings(trials, tuned_column(output, trials))
        return best[best["tried"] >= 3].rename(columns={"best_tried": output})

    needs = f"sizes and budgets that were each run at three or more values of {output}"
    return Law(
        name,
        lambda params, tokens, c, a, b: c * params**a * tokens**b,
        {"c": COEFFICIENT, "a": _SLOPE, "b": _SLOPE},
        formula=f"{name} = c N^a D^b",
        latex=rf"\mathrm{{{name}}} = c\,N^{{a}} D^{{b}}",
        output=output,
        delta=math.inf,
        rows=Rows(winners, needs, from_trials=True),
        pins=_exponents_not_shown,
    )


LEARNING_RATE = _power_law("lr", "lr")
BATCH = _power_law("batch", "batch_tokens")
