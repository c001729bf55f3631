"""The error of a law's form beyond the runs, which no refitting of them can show."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from scaling_laws.arrays import Array

TRADED_WITHIN = 2
"""Even among the runs, a form misplaces the best size as it would this far beyond them."""


@dataclass(frozen=True)
class Drift:
    """A smooth random bend for each draw of a surface, which grows away from the runs.

    It stretches the inputs, so the error is largest where the loss falls fastest, and it shifts
    the loss, so the error keeps growing where the loss has levelled off. It also trades params for
    tokens, which moves the best size and leaves the best loss alone. Saved fits hold its fields,
    and must go on predicting the same.
    """

    size: int
    """The number of draws."""
    rate: float
    """The shift in log loss for each factor of e in compute beyond the runs."""
    stretch: float
    """The same, in the log of each input."""
    trade: float
    """The error in the power of compute by which the best size grows."""
    ranges: Mapping[str, tuple[float, float]]
    """The least and greatest of each positive input among the runs."""
    product: float
    """The greatest product of those inputs, which stands for compute."""
    best_loss: float
    noise: float
    """The spread of log loss about the surface, among the best runs."""
    noise_growth: float = 0
    """What that spread gains for each unit of log loss above `best_loss`."""

    def stretched(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """[draw, ...]: where each draw reads the unbent surface."""
        ahead = self._ahead(inputs)
        _, together, size, data, trade, _, _, *others = self.normals(ahead.ndim)
        traded = self.trade * trade * (ahead + TRADED_WITHIN)
        own = {"params": (size, traded), "tokens": (data, -traded)}
        moved = dict(inputs)
        for (name, (least, most)), other in zip(self.ranges.items(), others, strict=True):
            alone, shift = own.get(name, (other, 0))
            outside = np.log1p(inputs[name] / most + least / inputs[name])
            bend = self.stretch * (together * ahead + alone * outside)
            moved[name] = inputs[name] * np.exp(bend + shift)
        return moved

    def shifted(self, inputs: Mapping[str, Array], loss: Array) -> Array:
        height = np.log(np.maximum(loss / self.best_loss, 1))
        variance = self.noise**2 + (self.noise_growth * height) ** 2
        variance += (self.rate * self._ahead(inputs)) ** 2
        return loss * np.exp(self.normals(loss.ndim)[0] * np.sqrt(variance))

    def normals(self, axes: int) -> Array:
        """[row, draw, 1, ...]: rows 5 and 6 are left for a run's luck and for repeated data."""
        return self._normals.reshape(len(self._normals), -1, *[1] * (axes - 1))

    @cached_property
    def _normals(self) -> Array:
        """Evenly spaced normal quantiles, each row in an order of its own."""
        rows = 7 + len(self.ranges)
        primes = [n for n in range(2, rows**2) if all(n % k for k in range(2, n))][:rows]
        steps = np.arange(1, self.size + 1) * np.sqrt(primes)[:, None]
        quantiles = [NormalDist().inv_cdf((rank + 0.5) / self.size) for rank in range(self.size)]
        return np.array(quantiles)[np.argsort(np.argsort(steps % 1))]

    def _ahead(self, inputs: Mapping[str, Array]) -> Array:
        product = np.ones(next(iter(inputs.values())).shape)
        for name in self.ranges:
            product = product * inputs[name]
        return np.log1p(product / self.product) if self.ranges else 0 * product
