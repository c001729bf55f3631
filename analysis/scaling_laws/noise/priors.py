"""What is assumed of a law before the runs are seen: public sweeps, an earlier one, or nothing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scaling_laws.arrays import Array
from scaling_laws.noise import anchored
from scaling_laws.noise.constants import Constants


class Normal(NamedTuple):
    """A prior on `theta` but for its level."""

    mean: Array
    covariance: Array
    chance: float
    """That it is the right prior."""
    exact: float
    """The chance that the runs then have no misfit."""
    stretch: float


Priors = Callable[[Array], list[Normal]]
"""The priors at an anchor. The last is always that of an unrelated sweep."""


def unrelated(constants: Constants) -> list[Normal]:
    mean, covariance = np.log(constants.unrelated), np.diag(np.square(constants.unrelated_spreads))
    chances = constants.chances[2], constants.exact_chances[2]
    return [Normal(mean, covariance, *chances, constants.unrelated_stretch)]


def language(constants: Constants, anchor: Array, fades: bool = True) -> list[Normal]:
    """Unless told otherwise, it grows vague for sweeps that are smaller than the public ones."""
    ratio = constants.reducible_ratio * np.exp(-constants.fade * (anchor.sum() - np.log(1e18)))
    mean = np.log([ratio, 1, constants.exponent, 1, constants.coupling])
    most, least = np.log(constants.language_fades_between)
    doubt = np.clip((most - anchor.sum()) / (most - least), 0, 1)
    return _like(mean, np.zeros((5, 5)), constants, doubt if fades else 0)


def earlier(constants: Constants, own_anchor: Array, draws: Array, anchor: Array) -> list[Normal]:
    """The posterior of an earlier sweep, given as `draws` of its theta, moved to this anchor."""
    moved = anchored.moved(draws, anchor - own_anchor)[:, 1:]
    return _like(moved.mean(0), np.cov(moved.T, bias=True), constants)


def for_one_variable(priors: Priors, anchor: Array) -> list[Normal]:
    """With balance, exponent ratio and coupling at 1, the law is a power of x above a floor."""
    free = np.array([1, 0, 1, 0, 0])
    fixed = np.diag(1e-8 * (1 - free))
    return [
        each._replace(
            mean=free * each.mean, covariance=np.outer(free, free) * each.covariance + fixed
        )
        for each in priors(anchor)
    ]


def _like(mean: Array, covariance: Array, constants: Constants, doubt: float = 0) -> list[Normal]:
    """A sweep strays from `mean` as public sweeps do from theirs, or further, or is unrelated.

    With a `doubt` of 1, it strays as far as an unrelated sweep would.
    """
    names = ("ratio", "balance", "exponent", "exponent_ratio", "coupling")
    spreads = np.array([getattr(constants, f"{name}_spread") for name in names])
    near, far = (
        np.r_[spreads, constants.stretch],
        [*constants.unrelated_spreads, constants.unrelated_stretch],
    )
    near = near ** (1 - doubt) * np.power(far, doubt)
    return [
        Normal(mean, covariance + np.diag(widths[:-1] ** 2), chance, exact, widths[-1])
        for widths, chance, exact in zip(
            (near, np.sqrt(near * far)), constants.chances, constants.exact_chances, strict=False
        )
    ] + unrelated(constants)
