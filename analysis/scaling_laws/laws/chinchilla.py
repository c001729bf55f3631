"""Hoffmann et al. 2022's parametric law, and the form that couples its two terms."""

from dataclasses import replace

import pandas as pd

from scaling_laws.laws.law import COEFFICIENT, EXPONENT, IRREDUCIBLE, Constant, Law, Rows, varies


def _sizes_and_budgets(runs: pd.DataFrame) -> pd.DataFrame:
    return runs if varies(runs["params"]) and varies(runs["tokens"]) else runs[:0]


SIZES_AND_BUDGETS = Rows(_sizes_and_budgets, "runs of several sizes and several token budgets")
CHINCHILLA = Law(
    "chinchilla",
    lambda params, tokens, E, A, B, alpha, beta: E + A * params**-alpha + B * tokens**-beta,
    {"E": IRREDUCIBLE, "A": COEFFICIENT, "B": COEFFICIENT, "alpha": EXPONENT, "beta": EXPONENT},
    formula="L = E + A / N^alpha + B / D^beta",
    latex=r"L = E + \frac{A}{N^{\alpha}} + \frac{B}{D^{\beta}}",
    rows=SIZES_AND_BUDGETS,
)

COUPLED = Law(
    "coupled",
    lambda params, tokens, E, A, B, alpha, beta, k: (
        E + (A * params**-alpha + B * tokens**-beta) ** k
    ),
    {name: replace(constant, linear=False) for name, constant in CHINCHILLA.constants.items()}
    | {"k": Constant((0.4, 2.5), (0.02, 10), log=True)},
    formula="L = E + (A / N^alpha + B / D^beta)^k",
    latex=r"L = E + \left(\frac{A}{N^{\alpha}} + \frac{B}{D^{\beta}}\right)^{k}",
    extends=CHINCHILLA,
    rows=SIZES_AND_BUDGETS,
)
