"""Where the best run at a target budget is expected to lie, going by the runs so far."""

import math

import pandas as pd

from scaling_laws.cost import Cost
from scaling_laws.design.gaussian_process import Z_90, Target
from scaling_laws.design.identifiability import shortfall
from scaling_laws.forecast.surface import Surface
from scaling_laws.optimum.frontier import Frontier

# The spread of the best log size between corpora and recipes, about that of the usual ratio.
_USUAL_SPREAD = 0.6


def expected_target(
    runs: pd.DataFrame, forecast: Surface | None, cost: Cost, flops: float, ratio: float
) -> Target:
    """The usual `ratio` of tokens to parameters yields to the runs' own, as far as they tell it."""
    if forecast and not shortfall(runs["params"], runs["tokens"]):
        reached = cost.flops(runs["params"], runs["tokens"]).max()
        size = float(Frontier(forecast, cost).best_params(reached))
        best = Target(size, float(cost.tokens(size, reached)))
        known = best.precision(runs["params"], runs["tokens"]).size_factor
        trust = 1 / (1 + (math.log(known) / Z_90 / _USUAL_SPREAD) ** 2)
        ratio *= (best.tokens / best.params / ratio) ** trust
    size = float(cost.params_at(ratio, flops))
    return Target(size, ratio * size)
