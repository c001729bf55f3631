"""How well some runs will pin the best size and its loss, from where they lie alone.

This is the forecast's own model, with its law linearised about the usual constants. What such a
Gaussian process leaves uncertain does not depend on the losses that are seen, so it is known before
anything trains.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scaling_laws.arrays import Array
from scaling_laws.noise import anchored, priors
from scaling_laws.noise.constants import CONSTANTS
from scaling_laws.noise.drift import TRADED_WITHIN
from scaling_laws.noise.misfit import Misfit, cells

USUAL_EXTRAPOLATION = 10
"""With no budget given, the target is this many times the largest run's compute."""
HARMLESS_EPOCHS = 4
"""Muennighoff et al. 2023 find this many epochs nearly as good as fresh data."""
WIDEST_SIZE_FACTOR = 4.0
"""A model this far from the best size needs about 1.7 times the compute for the same loss."""

_BRACKET = math.log(3)
Z_90 = 1.645
_MOST_POINTS = 300


class HalfWidths(NamedTuple):
    """The half-widths of the 90% intervals that some runs will give."""

    size_factor: float
    """The best size is known to within this factor either way."""
    loss_error: float
    """The loss of that size, or of the shipped run, is known to within this share."""

    def describe(self, loss: str = "its loss") -> str:
        size = f"a factor of {self.size_factor:.2g}" if self.size_factor < 10 else "no useful range"
        return f"the best size to within {size} and {loss} to ±{self.loss_error:.1%}"


@dataclass(frozen=True)
class Target:
    """The run that is expected to be best at the target budget."""

    params: float
    tokens: float
    shipped: tuple[float, float] | None = None
    """The params and tokens that will be trained instead, such as an over-trained run's."""

    def precision(self, params: ArrayLike, tokens: ArrayLike) -> HalfWidths:
        covariance, _ = self.posterior_covariance(params, tokens, [], [], CONSTANTS.assumed_misfit)
        misfit = self._misfit(_places(params, tokens))
        bracket = anchored.log_loss(misfit.theta, self._asked()[:, :3] - misfit.anchor[:, None])
        # The vertex of a parabola through the three runs moves with the outer two.
        vertex = _BRACKET / 2 * np.array([-1, 0, 1]) / np.diff(bracket, 2)
        ahead = np.logaddexp(0, math.log(self.params * self.tokens) - misfit.top)
        traded = CONSTANTS.allocation_drift * (ahead + TRADED_WITHIN)
        size = math.sqrt(vertex @ covariance[:3, :3] @ vertex + traded**2)
        loss = np.diag(covariance)[3 if self.shipped else 1] + (CONSTANTS.drift * ahead) ** 2
        return HalfWidths(
            math.exp(min(Z_90 * size, 20)), Z_90 * math.sqrt(loss + CONSTANTS.noise**2)
        )

    def posterior_covariance(
        self,
        params: ArrayLike,
        tokens: ArrayLike,
        new_params: ArrayLike,
        new_tokens: ArrayLike,
        size: float = CONSTANTS.choosing_misfit,
    ) -> tuple[Array, Array]:
        """The covariance of log loss that the runs leave, and the noise of each new run.

        Its rows are the new runs, then three at the target: too small, optimal and too large;
        and then the shipped run, if there is one. `size` is that of the misfit.
        """
        seen, new = _places(params, tokens), _places(new_params, new_tokens)
        misfit, counts = self._misfit(np.hstack([seen, new])), np.zeros(0, int)
        if seen.size:
            _, first, counts = np.unique(cells(seen, _MOST_POINTS), True, return_counts=True)
            seen = seen[:, first]
        places = np.hstack([seen, new, self._asked()])
        slopes = anchored.linearised(misfit.theta, places - misfit.anchor[:, None])[1][1:]
        law = sum(
            each.chance * each.covariance
            for each in priors.language(CONSTANTS, misfit.anchor, fades=False)
        )
        # The 1 is the variance of the loss's level, which is left to the runs.
        prior = 1 + slopes.T @ law @ slopes + size**2 * misfit.between(places, places)
        rough = CONSTANTS.roughness * (size * misfit.height(places)) ** 2
        old, rest = slice(len(counts)), slice(len(counts), None)
        observed = prior[old, old] + np.diag(rough[old] + CONSTANTS.noise**2 / counts)
        explained = prior[rest, old] @ np.linalg.solve(observed, prior[old, rest])
        return prior[rest, rest] - explained, rough[rest][: new.shape[1]] + CONSTANTS.noise**2

    def _asked(self) -> Array:
        optimum = _places(self.params, self.tokens)
        bracket = optimum + _BRACKET * np.array([[-1, 0, 1], [1, 0, -1]])
        return np.hstack([bracket, _places(*self.shipped)]) if self.shipped else bracket

    def _misfit(self, places: Array) -> Misfit:
        """Of the usual law whose optimum at the runs' greatest compute has the target's ratio."""
        top, optimum = places.sum(0).max(), np.log([self.params, self.tokens])
        anchor = optimum + (top - optimum.sum()) / 2
        return Misfit(anchor, np.r_[0, priors.language(CONSTANTS, anchor)[0].mean], top, CONSTANTS)


def _places(params: ArrayLike, tokens: ArrayLike) -> Array:
    return np.log(np.array([params, tokens], float).reshape(2, -1))
