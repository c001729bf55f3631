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

    def params_costing(self, flops_per_token: ArrayLike) -> Array:
        """The size whose tokens each cost this much."""
        wanted = np.asarray(flops_per_token, float)
        if not self.params:
            return wanted / 6
        knots = np.log(self.flops_per_token)
        return wanted * np.exp(np.interp(np.log(wanted), knots, np.log(self.params) - knots))

    def describe(self) -> str:
        if not self.params:
            return "6 × params × tokens"
        ratios = ", ".join(
            f"{self.per_token(size) / size:.3g} at {format_quantity(size)}"
            for size in (self.params[0], self.params[-1])
        )
        return f"FLOPs per parameter and token: {ratios}"
