"""What training costs: FLOPs per token, as a function of the parameter count."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity
from scaling_laws.arrays import Array


@dataclass(frozen=True)
class Cost:
    """6 FLOPs per parameter and token, or what the knots say.

    Between knots that ratio is interpolated in logs, and beyond them it is held.
    """

    params: tuple[float, ...] = ()
    flops_per_token: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.params) != len(self.flops_per_token) or not (
            np.all(np.diff([0, *self.params]) > 0) and all(f > 0 for f in self.flops_per_token)
        ):
            raise UserError("a cost needs rising params, each with positive flops_per_token")

    def per_token(self, params: ArrayLike) -> Array:
        params = np.asarray(params, float)
        if not self.params:
            return 6 * params
        knots = np.log(self.params)
        ratios = np.log(self.flops_per_token) - knots
        return params * np.exp(np.interp(np.log(params), knots, ratios))

    def flops(self, params: ArrayLike, tokens: ArrayLike) -> Array:
        return self.per_token(params) * np.asarray(tokens, float)

    def tokens(self, params: ArrayLike, flops: ArrayLike) -> Array:
        return np.asarray(flops, float) / self.per_token(params)

    def params_at(self, tokens_per_param: float, flops: ArrayLike) -> Array:
        """The size that spends `flops` at this ratio of tokens to parameters."""
        params = np.sqrt(np.asarray(flops, float) / (6 * tokens_per_param))
        for _ in range(8):  # The cost of a token is nearly proportional to the size.
            params = np.sqrt(params * self.tokens(params, flops) / tokens_per_param)
        return params

    def describe(self) -> str:
        if not self.params:
            return "6 × params × tokens"
        ratios = ", ".join(
            f"{self.per_token(size) / size:.3g} at {format_quantity(size)}"
            for size in (self.params[0], self.params[-1])
        )
        return f"FLOPs per parameter and token: {ratios}"


def learn_cost(params: Array, tokens: Array, flops: Array) -> Cost:
    """The cost that a table's own FLOPs follow: a constant ratio plus an overhead that fades.

    Attention's share of the work falls as N^-1/3, and an uncounted vocabulary's as N^-2/3.
    """
    ratio = flops / (params * tokens)
    if np.quantile(np.abs(np.log(ratio / 6)), 0.9) < 0.01:
        return Cost()
    sizes = np.geomspace(params.min(), max(1e13, 10 * params.max()), 64)
    steady = float(np.median(ratio))
    # Simplest first: a later candidate must fit clearly better to be preferred.
    candidates = [(steady, 0.0, 0.0)]
    shapes = {power: (params / sizes[0]) ** -power / ratio for power in (1 / 3, 2 / 3)}
    for power, shape in shapes.items():
        candidates.append((6, shape @ (1 - 6 / ratio) / (shape @ shape), power))
    for power, shape in shapes.items():
        limit, overhead = np.linalg.lstsq(np.c_[1 / ratio, shape], np.ones_like(ratio), None)[0]
        candidates.append((limit, overhead, power))

    def ratio_at(size: Array, limit: float, overhead: float, power: float) -> Array:
        return limit + overhead * (size / sizes[0]) ** -power

    misfit = {
        candidate: np.abs(np.log(ratio_at(params, *candidate) / ratio)).mean()
        for candidate in candidates
        if candidate[0] >= min(ratio.min() / 3, 6) and candidate[1] >= 0
    }
    good_enough = 1.5 * min(misfit.values()) + 0.002
    chosen = next(candidate for candidate, error in misfit.items() if error <= good_enough)
    return Cost(tuple(sizes.tolist()), tuple((sizes * ratio_at(sizes, *chosen)).tolist()))
