"""Encoder and decoder size as separate terms.

The product of the two is from Ghorbani et al. 2021; the term for data is Chinchilla's.
"""

import pandas as pd

from scaling_laws.laws.law import COEFFICIENT, EXPONENT, IRREDUCIBLE, Constant, Law, Rows

_SHARE = Constant((0.02, 0.5), EXPONENT.bounds)


def _sides_vary_apart(runs: pd.DataFrame) -> pd.DataFrame:
    both = runs[(runs["params_encoder"] > 0) & (runs["params_decoder"] > 0)]
    ratio = both["params_encoder"] / both["params_decoder"]
    return both if ratio.max() > 1.5 * ratio.min() else both[:0]


ENCODER_DECODER = Law(
    "encoder-decoder",
    lambda params_encoder, params_decoder, tokens, E, A, B, alpha_e, alpha_d, beta: (
        E + A * params_encoder**-alpha_e * params_decoder**-alpha_d + B * tokens**-beta
    ),
    {
        "E": IRREDUCIBLE,
        "A": COEFFICIENT,
        "B": COEFFICIENT,
        "alpha_e": _SHARE,
        "alpha_d": _SHARE,
        "beta": EXPONENT,
    },
    formula="L = E + A / (Ne^alpha_e Nd^alpha_d) + B / D^beta",
    latex=r"L = E + \frac{A}{N_e^{\alpha_e} N_d^{\alpha_d}} + \frac{B}{D^{\beta}}",
    rows=Rows(_sides_vary_apart, "runs whose params_encoder and params_decoder vary apart"),
)
