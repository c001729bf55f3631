"""Kaplan et al. 2020: equations 1.1, 1.2, 1.3 and 1.5."""

import math

import pandas as pd

from scaling_laws.arrays import levels
from scaling_laws.design.identifiability import SAME_LEVEL
from scaling_laws.laws.chinchilla import SIZES_AND_BUDGETS
from scaling_laws.laws.law import SCALE, Constant, Law, Rows

_EXPONENT = Constant((0.03, 0.4), (1e-3, 5), log=True)


def _best_so_far(column: str) -> Rows:
    """The runs least limited by anything else: each is the best so far along `column`."""

    def choose(runs: pd.DataFrame) -> pd.DataFrame:
        best = runs.loc[runs["loss"].groupby(levels(runs[column], SAME_LEVEL)).idxmin()]
        best = best[best["loss"] <= best["loss"].cummin()]
        return best if len(best) > 2 else best[:0]

    return Rows(choose, f"runs whose loss falls with {column}")


KAPLAN = Law(
    "kaplan",
    lambda params, tokens, N_c, D_c, alpha_N, alpha_D: (
        ((N_c / params) ** (alpha_N / alpha_D) + D_c / tokens) ** alpha_D
    ),
    {"N_c": SCALE, "D_c": SCALE, "alpha_N": _EXPONENT, "alpha_D": _EXPONENT},
    formula="L = ((N_c / N)^(alpha_N / alpha_D) + D_c / D)^alpha_D",
    latex=r"L = \left[\left(\frac{N_c}{N}\right)^{\alpha_N / \alpha_D}"
    r" + \frac{D_c}{D}\right]^{\alpha_D}",
    rows=SIZES_AND_BUDGETS,
)

KAPLAN_N = Law(
    "kaplan-n",
    lambda params, N_c, alpha_N: (N_c / params) ** alpha_N,
    {"N_c": SCALE, "alpha_N": _EXPONENT},
    formula="L = (N_c / N)^alpha_N",
    latex=r"L = \left(\frac{N_c}{N}\right)^{\alpha_N}",
    rows=_best_so_far("params"),
    delta=math.inf,
)

KAPLAN_D = Law(
    "kaplan-d",
    lambda tokens, D_c, alpha_D: (D_c / tokens) ** alpha_D,
    {"D_c": SCALE, "alpha_D": _EXPONENT},
    formula="L = (D_c / D)^alpha_D",
    latex=r"L = \left(\frac{D_c}{D}\right)^{\alpha_D}",
    rows=_best_so_far("tokens"),
    delta=math.inf,
)

KAPLAN_C = Law(
    "kaplan-c",
    lambda flops, C_c, alpha_C: (C_c / flops) ** alpha_C,
    {"C_c": Constant((1e12, 1e35), SCALE.bounds, log=True), "alpha_C": _EXPONENT},
    formula="L = (C_c / C)^alpha_C",
    latex=r"L = \left(\frac{C_c}{C}\right)^{\alpha_C}",
    rows=_best_so_far("flops"),
    delta=math.inf,
)


KAPLAN_LAWS = (KAPLAN, KAPLAN_N, KAPLAN_D, KAPLAN_C)
