"""What a law leaves of log loss: a smooth misfit, which is a Gaussian process, and seed noise.

Runs that are small or far from compute-optimal stray furthest from any law. So the misfit grows
with a run's height above the best loss of the largest budget, and such runs bend a fit least.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scaling_laws.arrays import Array, matern
from scaling_laws.noise import anchored
from scaling_laws.noise.constants import Constants

CONSTANTS_USED = ("length", "roughness", "least_height", "growth", "undertrained", "overtrained")
"""A saved fit holds these, so that it predicts the same when they are learnt anew."""


@dataclass(frozen=True, eq=False)
class Misfit:
    """The covariance of a misfit of size 1. Places are [2, ...]: log params and log tokens."""

    anchor: Array
    theta: Array
    """The law by which heights are measured."""
    top: float
    """The greatest log params × tokens among the runs."""
    constants: Constants

    def height(self, places: Array) -> Array:
        theta, constants = self.theta, self.constants
        own = places.reshape(2, -1) - self.anchor[:, None]
        best = anchored.optimal_place(theta, own.sum(0))
        frontier = anchored.log_loss(theta, best)
        weight = np.where(own[0] > best[0], constants.undertrained, constants.overtrained)
        # The frontier's own height is counted in factors of e in compute, so it suits any loss.
        behind = np.maximum(frontier - self._best_loss, 0) / self.slope
        height = self.slope * (constants.least_height + behind**constants.growth)
        height += weight * (anchored.log_loss(theta, own) - frontier)
        return height.reshape(places.shape[1:])

    def between(self, places: Array, runs: Array) -> Array:
        """[..., run]: the smooth part's covariance, a Matérn 3/2 kernel scaled by heights."""
        size, data = (places[axis][..., None] - runs[axis] for axis in (0, 1))
        nearness = matern(np.sqrt(size * size + data * data) / self.constants.length)
        return nearness * self.height(places)[..., None] * self.height(runs)

    def among(self, runs: Array) -> Array:
        smooth = self.between(runs, runs)
        return smooth + self.constants.roughness * np.diag(np.diag(smooth))

    @cached_property
    def slope(self) -> float:
        """How far the best log loss falls for a factor of e in compute, at the anchor."""
        _, ratio, _, exponent, *_ = np.exp(self.theta)
        return float(ratio / (1 + ratio) * exponent / 2)

    @cached_property
    def _best_loss(self) -> Array:
        best = anchored.optimal_place(self.theta, self.top - self.anchor.sum())
        return anchored.log_loss(self.theta, best)


@dataclass(frozen=True, eq=False)
class Observed:
    """The misfit, given some runs, for each of several sizes of misfit and of noise."""

    misfit: Misfit
    places: Array
    log_loss: Array
    sizes: Array
    noises: Array

    @cached_property
    def modes(self) -> tuple[Array, Array]:
        """The runs' covariance has these eigenvectors, whatever the sizes of misfit and noise."""
        strengths, vectors = np.linalg.eigh(self.misfit.among(self.places))
        return np.maximum(strengths, 0), vectors

    @cached_property
    def variances(self) -> Array:
        """[size, mode]"""
        return self.sizes[:, None] ** 2 * self.modes[0] + self.noises[:, None] ** 2

    def weights(self, fitted: Array) -> Array:
        """[size, run]: given a law's `fitted` log losses, the misfit is `between` times these."""
        return (self.log_loss - fitted) @ self.modes[1] * self._gains @ self.modes[1].T

    def variance_left(self, places: Array) -> Array:
        """[size, place]: the variance of a new run about the law and its expected misfit."""
        whole = (1 + self.misfit.constants.roughness) * self.misfit.height(places) ** 2
        left = np.maximum(whole - self._gains @ self._shared(places).T ** 2, 0)
        return self.sizes[:, None] ** 2 * left + self.noises[:, None] ** 2

    def covariance_left(self, places: Array) -> Array:
        """[place, place]: as `variance_left` between places, for the first size."""
        shared = self._shared(places)
        left = self.misfit.among(places) - shared * self._gains[0] @ shared.T
        return self.sizes[0] ** 2 * left + self.noises[0] ** 2 * np.eye(len(left))

    @property
    def _gains(self) -> Array:
        return self.sizes[:, None] ** 2 / self.variances

    def _shared(self, places: Array) -> Array:
        return self.misfit.between(places, self.places) @ self.modes[1]


def cells(places: Array, most: int) -> NDArray[np.intp]:
    """Numbers the runs by their cell, in the finest grid of which they fill at most `most`."""
    offsets, step = places.max(1, keepdims=True) - places, 0.02
    while True:
        rows, columns = np.rint(offsets / step).astype(int)
        keys = rows * (columns.max() + 1) + columns
        filled = np.bincount(keys) > 0
        if filled.sum() <= most:
            return (filled.cumsum() - 1)[keys]
        step *= 1.3
