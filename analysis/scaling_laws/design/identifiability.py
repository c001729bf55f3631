"""Whether runs identify a law, and so can tell the compute-optimal allocation."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from scaling_base.quantities import format_quantity
from scaling_laws.arrays import Array, levels
from scaling_laws.design.choosing import Price, choose, priced_candidate, rounded
from scaling_laws.design.gaussian_process import USUAL_EXTRAPOLATION, Target

if TYPE_CHECKING:
    import pandas as pd

FEWEST_POINTS = 6
FEWEST_LEVELS = 3
SAME_LEVEL = 0.05
# The standard deviation of log tokens about their trend in log params. Two ratios that
# differ by 1.5 times, evenly shared, give this much.
_LEAST_SPREAD = 0.2
_LEAST_PLAIN_COUNT = 3000


def identifies_allocation(runs: "pd.DataFrame") -> bool:
    return not shortfall(runs["params"], runs["tokens"])


def refusal_to_allocate(runs: "pd.DataFrame") -> str | None:
    """Why these runs cannot tell the compute-optimal allocation, and which runs would."""
    params, tokens = np.asarray(runs["params"], float), np.asarray(runs["tokens"], float)
    if not len(params):
        return (
            "there are no finished runs to recommend from;"
            f" add {FEWEST_LEVELS} sizes, each at 5, 20 and 80 tokens per parameter"
        )
    for name, largest in (("params", params.max()), ("tokens", tokens.max())):
        if largest < _LEAST_PLAIN_COUNT:
            return (
                f"the runs have at most {largest:g} {name}, which must be in a larger unit;"
                f" write it in the values, as in 124M, or in the header, as in {name} (M)"
            )
    if not (fault := shortfall(params, tokens)):
        return None
    added = "; ".join(
        f"{format_quantity(size)} params on {format_quantity(budget)} tokens"
        for size, budget in _runs_to_add(params, tokens)
    )
    return f"cannot tell the compute-optimal allocation: {fault}. Add these runs: {added}"


def shortfall(params: ArrayLike, tokens: ArrayLike) -> str | None:
    """What these runs lack for identifying a law. Planning and fitting both go by it."""
    params, tokens = np.asarray(params, float), np.asarray(tokens, float)
    if not len(params):
        return "there are no runs"
    sizes, budgets = levels(params, SAME_LEVEL), levels(tokens, SAME_LEVEL)
    _, distinct = np.unique(sizes * (budgets.max() + 1) + budgets, return_index=True)
    if len(distinct) > 1 and sizes.max() == 0:
        return f"every run has one size, {format_quantity(params[0])} params"
    if len(distinct) > 1 and budgets.max() == 0:
        return f"every run has one token budget, {format_quantity(tokens[0])}"
    x, y = np.log(params[distinct]), np.log(tokens[distinct])
    if len(distinct) > 2 and np.std(y - x) < _LEAST_SPREAD:
        ratio = np.exp(np.mean(y - x))
        return f"every run has one ratio, about {ratio:.3g} tokens per parameter"
    if len(distinct) < FEWEST_POINTS:
        return f"too few runs: {len(distinct)} distinct, where a law needs {FEWEST_POINTS}"
    if sizes.max() + 1 < FEWEST_LEVELS:
        return f"there are only two sizes, where a law needs {FEWEST_LEVELS}"
    if budgets.max() + 1 < FEWEST_LEVELS:
        return f"there are only two token budgets, where a law needs {FEWEST_LEVELS}"
    if np.std(x + y) < _LEAST_SPREAD / 2:
        return "every run has one compute budget, so nothing shows how the best size grows"
    if np.sqrt(2 * max(np.linalg.eigvalsh(np.cov(x, y, bias=True))[0], 0)) < _LEAST_SPREAD:
        return "tokens move in step with params, so their effects cannot be told apart"
    return None


def _runs_to_add(params: Array, tokens: Array) -> list[tuple[float, float]]:
    """Cheap runs near the present ones, chosen as `scaling next` does, until there are enough."""
    size = np.unique(params)
    if levels(size, SAME_LEVEL).max() + 1 < FEWEST_LEVELS:
        size = np.r_[size[0] / 4, size[0] / 2, size]
    size = np.unique(np.quantile(size, [0, 0.25, 0.5, 0.75, 1], method="nearest"))
    # A run of under 2.5 tokens per parameter is mostly warm-up.
    ratio = max(np.exp(np.median(np.log(tokens / params))), 10)
    options = np.array([(n, n * ratio * factor) for n in size for factor in (0.25, 1, 4)])
    affordable = options.prod(1) <= 1.01 * (params * tokens).max()
    options = options[affordable] if affordable.sum() > FEWEST_POINTS else options
    pairs = [(rounded(size), rounded(budget)) for size, budget in options]
    product = USUAL_EXTRAPOLATION * options.prod(1).max()
    target = Target(math.sqrt(product / ratio), math.sqrt(product * ratio))
    # Each run is priced at 1, so that the most informative come first.
    candidates = [priced_candidate(*pair, pair, 1, Price(1 / pair[1])) for pair in pairs]
    order = choose(candidates, 2 * len(pairs), target, params, tokens)
    added: list[tuple[float, float]] = []
    for index in dict.fromkeys([*order, *range(len(pairs))]):
        added.append(pairs[index])
        if len(added) > 1 and not shortfall(*np.r_[np.c_[params, tokens], added].T):
            break
    return sorted(added)
