"""How well some runs will pin the best size and its loss, from where they lie alone.

Log loss is a Gaussian process: a Chinchilla law, linearised about its usual constants, plus the
ways in which real runs stray from one. What such a process leaves uncertain does not depend on the
losses that are seen, so it is known before anything trains.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scaling_laws.arrays import Array

USUAL_EXTRAPOLATION = 10
"""With no budget given, the target is this many times the largest run's compute."""
HARMLESS_EPOCHS = 4
"""Muennighoff et al. 2023 find this many epochs nearly as good as fresh data."""
WIDEST_SIZE_FACTOR = 4.0
"""A model this far from the best size needs about 1.7 times the compute for the same loss."""

_EXPONENT = 0.32
# This is the reducible-to-irreducible ratio of the loss where params × tokens is 1e18.
_REDUCIBLE_RATIO = 0.65
_SEED_NOISE, _SHAPE_NOISE = 0.003, 0.003
_MISFIT, _SIZE_WANDER = 0.007, 0.2
_MISFIT_LENGTHS = np.array([4.0, 3.0])  # In log compute, and in log size off the best.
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
        covariance, _ = self.posterior_covariance(params, tokens, [], [])
        slope = np.array([-1, 0, 1, 0][: len(covariance)]) / (2 * _BRACKET)
        curvature = _EXPONENT**2 * self._shares(np.zeros((1, 2))).sum()
        size = Z_90 * math.sqrt(slope @ covariance @ slope) / curvature
        loss = Z_90 * math.sqrt(np.diag(covariance)[3 if self.shipped else 1] + _SEED_NOISE**2)
        return HalfWidths(math.exp(min(size, 20)), loss)

    def posterior_covariance(
        self, params: ArrayLike, tokens: ArrayLike, new_params: ArrayLike, new_tokens: ArrayLike
    ) -> tuple[Array, Array]:
        """The covariance of log loss that the runs leave, and the noise of each new run.

        Its rows are the new runs, then three at the target: too small, optimal and too large;
        and then the shipped run, if there is one.
        """
        seen, counts = _merged(self._places(params, tokens))
        new = self._places(new_params, new_tokens)
        asked = np.r_[new, [[0, -_BRACKET], [0, 0], [0, _BRACKET]]]
        if self.shipped:
            asked = np.r_[asked, self._places(*self.shipped)]
        prior = self._covariance(np.r_[seen, asked])
        old, rest = slice(len(seen)), slice(len(seen), None)
        observed = prior[old, old] + np.diag(self._noise(seen, counts))
        explained = prior[rest, old] @ np.linalg.solve(observed, prior[old, rest])
        return prior[rest, rest] - explained, self._noise(new, np.ones(len(new)))

    def _places(self, params: ArrayLike, tokens: ArrayLike) -> Array:
        """[run, 2]: log compute over the target's, and log size over the best for that compute."""
        size = np.log(np.asarray(params, float) / self.params)
        data = np.log(np.asarray(tokens, float) / self.tokens)
        return np.c_[size + data, (size - data) / 2]

    def _shares(self, places: Array) -> Array:
        """[2, run]: the parts of the loss that are due to too few params, and too few tokens."""
        compute = places[:, 0] + math.log(self.params * self.tokens / 1e18)
        off = np.array([[1], [-1]]) * places[:, 1]
        terms = _REDUCIBLE_RATIO / 2 * np.exp(-_EXPONENT * (compute / 2 + off))
        return terms / (1 + terms.sum(0))

    def _covariance(self, places: Array) -> Array:
        compute, off = places.T
        size, data = self._shares(places)
        by_size, by_data = size * (compute / 2 + off), data * (compute / 2 - off)
        # How log loss moves with each constant, times how far that constant may be from usual.
        law = np.c_[
            0.5 * (1 - size - data),
            2 * size,
            2 * data,
            0.1 * (by_size + by_data),
            0.1 * (by_size - by_data),
            0.5 * (size + data) * np.log(np.cosh(_EXPONENT * off)),
        ]
        along, across = (np.abs(axis[:, None] - axis) for axis in (places / _MISFIT_LENGTHS).T)
        wander = _SIZE_WANDER * _EXPONENT * (data - size)
        log_params = compute / 2 + off
        return (
            law @ law.T
            + _MISFIT**2 * _matern(np.hypot(along, across))
            + np.outer(wander, wander) * _matern(along)
            + _SHAPE_NOISE**2 * np.exp(-(((log_params[:, None] - log_params) / 0.05) ** 2))
        )

    def _noise(self, places: Array, counts: Array) -> Array:
        """The variance of each run. It grows away from the optimum, most for short runs."""
        off = places[:, 1]
        excess = self._shares(places).sum(0) * np.log(np.cosh(_EXPONENT * off))
        return _SEED_NOISE**2 / counts + (np.where(off > 0, 0.4, 0.15) * excess) ** 2


def _matern(distance: Array) -> Array:
    scaled = math.sqrt(3) * distance
    return (1 + scaled) * np.exp(-scaled)


def _merged(places: Array) -> tuple[Array, Array]:
    """One place for runs that lie together, and how many they are."""
    step = 0.02
    while True:
        keys = np.rint(places / step) @ [1, 1e6]
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        if len(counts) <= _MOST_POINTS:
            return places[first], counts.astype(float)
        step *= 1.4
