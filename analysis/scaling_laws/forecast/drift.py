"""The error of a law's form, which no refitting of the runs can show."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from scaling_laws.arrays import Array, robust_spread

SEED_NOISE = 0.002
# How many times as far params and tokens are stretched as the loss is shifted.
_STRETCH = 6
# Even among the runs, a form misplaces the best size as it would this far beyond them.
_TRADED_WITHIN = 2


@dataclass(frozen=True)
class Drift:
    """A smooth random bend for each draw of a surface, which grows away from the runs.

    It stretches params and tokens, so the error is largest where the loss falls fastest, and it
    shifts the loss, so the error keeps growing where the loss has levelled off. It also trades
    params for tokens, which moves the best size and leaves the best loss alone.
    """

    size: int
    rate: float
    """The shift in log loss for each factor of e in compute beyond the runs."""
    trade: float
    """The error in the power of compute by which the best size grows."""
    params: tuple[float, float]
    """The least and greatest among the runs; so is `tokens`."""
    tokens: tuple[float, float]
    product: float
    """The greatest params × tokens."""
    best_loss: float
    noise: float
    """The spread of log loss about the surface, among the best runs."""
    noise_growth: float
    """What that spread gains for each unit of log loss above `best_loss`."""

    @classmethod
    def around(
        cls,
        params: Array,
        tokens: Array,
        loss: Array,
        fitted: Array,
        size: int,
        rate: float,
        trade: float,
    ) -> "Drift":
        count = len(loss)
        order = np.argsort(fitted)
        # Residuals understate the noise, since the constants were fitted to them.
        residuals = np.log(loss / fitted)[order] * np.sqrt(count / max(count - 5, count / 3))
        height = np.log(fitted / fitted.min())[order]
        noise = float(np.hypot(robust_spread(residuals[: max(10, count // 4)]), SEED_NOISE))
        worse = slice(count // 2, None)
        excess = np.sqrt(
            max((np.quantile(np.abs(residuals[worse]), 0.8) / 1.28) ** 2 - noise**2, 0)
        )
        return cls(
            size,
            rate,
            trade,
            (float(params.min()), float(params.max())),
            (float(tokens.min()), float(tokens.max())),
            float((params * tokens).max()),
            float(fitted.min()),
            noise,
            float(min(excess / max(height[worse].mean(), 0.01), 0.25)),
        )

    @cached_property
    def _normals(self) -> Array:
        """[5, draw]: evenly spaced normal quantiles, each row in an order of its own."""
        ranks = np.argsort(
            np.argsort(np.arange(1, self.size + 1) * np.sqrt([[2], [3], [5], [7], [11]]) % 1)
        )
        quantiles = [NormalDist().inv_cdf((rank + 0.5) / self.size) for rank in range(self.size)]
        return np.array(quantiles)[ranks]

    def stretch(self, params: Array, tokens: Array) -> tuple[Array, Array]:
        """Where each draw reads the unbent surface."""
        normals, ahead = self._shaped(params), self._ahead(params, tokens)
        both, size, data = _STRETCH * self.rate * normals[1:4]
        traded = self.trade * normals[4] * (ahead + _TRADED_WITHIN)
        return (
            params * np.exp(both * ahead + traded + size * _outside(params, self.params)),
            tokens * np.exp(both * ahead - traded + data * _outside(tokens, self.tokens)),
        )

    def shift(self, params: Array, tokens: Array, loss: Array) -> Array:
        height = np.log(np.maximum(loss / self.best_loss, 1))
        variance = self.noise**2 + (self.noise_growth * height) ** 2
        variance += (self.rate * self._ahead(params, tokens)) ** 2
        return loss * np.exp(self._shaped(params)[0] * np.sqrt(variance))

    def _shaped(self, like: Array) -> Array:
        return self._normals.reshape(5, -1, *[1] * (like.ndim - 1))

    def _ahead(self, params: Array, tokens: Array) -> Array:
        return np.log1p(params * tokens / self.product)


def _outside(values: Array, ends: tuple[float, float]) -> Array:
    """About how many factors of e the values lie beyond either end."""
    return np.log1p(values / ends[1] + ends[0] / values)
