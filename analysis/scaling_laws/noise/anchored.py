"""The coupled law, E + (A/N^alpha + B/D^beta)^k, in constants that mean the same in every table.

`theta` [..., 6] holds the logs of `NAMES`. `places` [2, ...] holds log params and log tokens,
measured from an anchor among the runs. At the anchor the loss is L0, its reducible-to-irreducible
ratio is `odds`, and the term for size is `balance` times the term for data. Each term falls by a
power of about `decay`, and `tilt`² is the ratio of their exponents.
"""

import numpy as np

from scaling_laws.arrays import Array

NAMES = ("L0", "odds", "balance", "decay", "tilt", "k")
"""Saved fits hold these as keys."""


def log_loss(theta: Array, places: Array) -> Array:
    return _parts(theta, places)[0]


def linearised(theta: Array, places: Array) -> tuple[Array, Array]:
    """The log loss [..., run], and its slope in each of `theta` [..., 6, run]."""
    value, reducible, size_share, fall, size, data = _parts(theta, places)
    _, ratio, balance, _, _, k = _each(np.exp(theta))
    by_size, by_data = k * size_share * size, k * (1 - size_share) * data
    within = [k * (size_share - balance / (1 + balance)), -by_size - by_data, by_data - by_size]
    slopes = [np.ones_like(value), reducible - ratio / (1 + ratio)]
    slopes += [reducible * slope for slope in (*within, fall + by_size + by_data)]
    return value, np.stack(slopes, -2)


def optimal_place(theta: Array, compute: Array | float) -> Array:
    """The place with the lowest loss among those whose two coordinates sum to `compute`."""
    size, data = _exponents(theta)
    params = (theta[2] + data * compute + np.log(size / data)) / (size + data)
    return np.array([params, compute - params])


def moved(theta: Array, place: Array) -> Array:
    """[..., 6]: the same law, anchored at another place."""
    value, _, _, fall, size, data = _parts(theta, place[:, None])
    _, ratio, balance, *shape = _each(theta)
    return np.concatenate([value, ratio + fall, balance - size + data, *shape], -1)


def _each(theta: Array) -> Array:
    return np.moveaxis(theta, -1, 0)[..., None]


def _exponents(theta: Array) -> Array:
    *_, decay, tilt, k = _each(theta)
    return np.exp([decay + tilt - k, decay - tilt - k])


def _parts(theta: Array, places: Array) -> tuple[Array, ...]:
    level, ratio, balance, _, _, k = _each(theta)
    size, data = (power * place for power, place in zip(_exponents(theta), places, strict=True))
    mixed = _softplus(balance - size + data)
    fall = np.exp(k) * (mixed - data - _softplus(balance))
    total = _softplus(ratio + fall)
    return level - _softplus(ratio) + total, -np.expm1(-total), -np.expm1(-mixed), fall, size, data


def _softplus(x: Array) -> Array:
    """log(1 + e^x), several times as fast as `np.logaddexp`."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
