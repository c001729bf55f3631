"""Array types, and the few numerical steps that the whole package shares."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


def interval_of(draws: ArrayLike) -> tuple[Array, Array]:
    """The central 90% of the draws along the first axis."""
    low, high = np.quantile(np.asarray(draws, float), [0.05, 0.95], axis=0, method="hazen")
    return low, high


def levels(values: ArrayLike, tolerance: float) -> NDArray[np.intp]:
    """Numbers the distinct levels of positive values in rising order.

    A level holds the values within a relative `tolerance` of its smallest.
    """
    distinct, position = np.unique(np.asarray(values, float), return_inverse=True)
    opens_level = np.zeros(len(distinct), np.intp)
    first = 0
    while first < len(distinct):
        opens_level[first] = 1
        first = int(np.searchsorted(distinct, distinct[first] * (1 + tolerance), side="right"))
    return np.cumsum(opens_level)[position] - 1


def jumps(apart: Array, change: Array, bend: float) -> Array:
    """The part of each step's change that its neighbours' slopes, `bend` times over, leave."""
    slopes = np.pad(bend * change / apart, 1)
    trends = np.array([slopes[:-2], np.zeros(len(apart)), slopes[2:]]) * apart
    return change - np.clip(change, trends.min(axis=0), trends.max(axis=0))


def robust_spread(residuals: ArrayLike) -> float:
    """The standard deviation of normal residuals, unmoved by a minority of wild ones."""
    return float(1.4826 * np.median(np.abs(residuals)))


def matern(distance: Array) -> Array:
    """The Matérn 3/2 correlation, at distances in units of its length."""
    scaled = 3**0.5 * distance
    return (1 + scaled) * np.exp(-scaled)
