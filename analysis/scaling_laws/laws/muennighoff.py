"""Muennighoff et al. 2023: repeated tokens, and parameters beyond the data's use, lose value."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from scaling_laws.design.identifiability import FEWEST_POINTS, identifies_allocation
from scaling_laws.laws.chinchilla import CHINCHILLA
from scaling_laws.laws.law import Constant, ConstantsOf, Law, Rows
from scaling_laws.tables.selection import repeats_data

PUBLISHED_CONSTANTS = {
    "E": math.exp(0.6254804),
    "A": math.exp(6.255414),
    "B": math.exp(7.3049974),
    "alpha": 0.3526596,
    "beta": 0.3526596,
    "R_D": 15.387756,
    "R_N": 5.309743,
}


def effective(amount: Any, fresh: Any, decay: Any) -> Any:
    """What `amount` is worth when all beyond `fresh` is repetition (equation 5)."""
    fresh = np.minimum(amount, fresh)
    return fresh * (1 + decay * (1 - np.exp((1 - amount / fresh) / decay)))


def params_suited_to(tokens: Any, A: Any, B: Any, alpha: Any, beta: Any) -> Any:
    """The size for which `tokens` are compute-optimal."""
    return (alpha * A / (beta * B)) ** (1 / alpha) * tokens ** (beta / alpha)


def _loss(params: Any, tokens: Any, unique_tokens: Any, R_D: Any, R_N: Any, **base: Any) -> Any:
    unique_tokens = np.minimum(tokens, unique_tokens)
    useful = params_suited_to(unique_tokens, base["A"], base["B"], base["alpha"], base["beta"])
    return CHINCHILLA.function(
        effective(params, useful, R_N), effective(tokens, unique_tokens, R_D), **base
    )


def _with_repeats(runs: pd.DataFrame) -> pd.DataFrame:
    """Every run, if some repeat data. One that states no unique tokens saw only fresh ones."""
    if repeats_data(runs).sum() < 2:
        return runs[:0]
    return runs.assign(unique_tokens=runs["tokens"].clip(upper=runs["unique_tokens"]))


def _single_epoch_constants(runs: pd.DataFrame, constants_of: ConstantsOf) -> dict[str, float]:
    """The paper fixes Chinchilla's constants first, on the runs of one epoch."""
    fresh = runs[~repeats_data(runs)]
    enough = len(fresh) >= 2 * FEWEST_POINTS and identifies_allocation(fresh)
    return constants_of(CHINCHILLA, fresh) if enough else {}


_DECAY = Constant((2, 40), (0.01, 1e4), log=True)

MUENNIGHOFF = Law(
    "muennighoff",
    lambda params, tokens, unique_tokens, E, A, B, alpha, beta, R_D, R_N: _loss(
        params, tokens, unique_tokens, R_D, R_N, E=E, A=A, B=B, alpha=alpha, beta=beta
    ),
    {name: replace(constant, linear=False) for name, constant in CHINCHILLA.constants.items()}
    | {"R_D": _DECAY, "R_N": _DECAY},
    formula="L = E + A / N'^alpha + B / D'^beta, where repeats fade over R_D epochs in D'"
    " and excess parameters over R_N in N'",
    latex=r"L = E + \frac{A}{N'^{\alpha}} + \frac{B}{D'^{\beta}},\;"
    r" D' = U\left(1 + R_D\left(1 - e^{-(D/U - 1)/R_D}\right)\right),\;"
    r" N' = U_N\left(1 + R_N\left(1 - e^{-(N/U_N - 1)/R_N}\right)\right)",
    extends=CHINCHILLA,
    rows=Rows(_with_repeats, "runs with a column unique_tokens, some of which repeat data"),
    pins=_single_epoch_constants,
)
