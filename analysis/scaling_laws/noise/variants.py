"""The noise in a comparison of two variants, whose matching runs share their misfit."""

import itertools
import math
from typing import Protocol

import numpy as np

from scaling_laws.arrays import Array
from scaling_laws.noise.constants import CONSTANTS

_LEAST_NOISE = 1e-4


class Fitted(Protocol):
    """One variant's least-squares fit."""

    residuals: Array
    misses: Array
    free: Array


def noise_between(
    first: Fitted, second: Fitted, places: Array, seeds: np.ndarray, branched: bool, draws: int
) -> tuple[Array, Array]:
    """[kind, run, run]: the patterns of noise; [draw, kind]: sizes that the residuals allow.

    Besides its own noise a run shares some with its model's other budgets, which may be branches
    of one trunk, and with its seed. And the law misses alike for both variants where their runs
    match, which cancels; so paired runs give a tighter answer.
    """
    variant = np.repeat([0, 1], [len(first.residuals), len(second.residuals)])
    mean_squares = [np.mean((trend.free.T @ trend.residuals) ** 2) for trend in (first, second)]
    spreads = np.maximum(np.sqrt(mean_squares), _LEAST_NOISE)
    scale = np.outer(*[spreads[variant] / spreads.mean()] * 2)
    sizes, budgets = places
    same_seed = scale * np.equal.outer(variant, variant) * np.equal.outer(seeds, seeds)
    distance = np.subtract.outer(sizes, sizes) ** 2 + np.subtract.outer(budgets, budgets) ** 2
    nearby = np.exp(-distance / 0.01)
    # Real tables are far noisier in places, such as where models are trained too little.
    squares = np.r_[first.misses, second.misses] / spreads[variant] ** 2
    rough = np.sqrt(np.maximum(1, nearby @ squares / nearby.sum(1)))
    kernels = np.array(
        [np.diag(np.diag(scale)), same_seed * np.equal.outer(sizes, sizes), same_seed, nearby]
    )
    free = np.zeros((len(sizes), first.free.shape[1] + second.free.shape[1]))
    free[variant == 0, : first.free.shape[1]] = first.free
    free[variant == 1, first.free.shape[1] :] = second.free
    visible, seen = free.T @ kernels @ free, free.T @ np.r_[first.residuals, second.residuals]

    # With one seed, its effect cannot be told from the variant's.
    several_seeds = len(set(zip(variant, seeds, strict=True))) > 2
    trunk = CONSTANTS.trunk_variances if branched else CONSTANTS.possible_trunk_variances
    seed = CONSTANTS.seed_variances if several_seeds else ((0, 1),)
    variances, evidence = [], []
    for choice in itertools.product(trunk, seed, CONSTANTS.shared_misfit_variances):
        shares, priors = np.array([(1, 1), *choice]).T
        covariance = np.tensordot(shares, visible, 1)
        own = max(seen @ np.linalg.solve(covariance, seen) / len(seen), _LEAST_NOISE**2)
        likelihood = -(np.linalg.slogdet(covariance)[1] + len(seen) * math.log(own)) / 2
        variances.append(own * shares)
        evidence.append(likelihood + np.log(priors).sum())
    weights = np.exp(np.array(evidence) - max(evidence))
    picks = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(draws) + 0.5) / draws)
    return kernels * np.outer(rough, rough), np.array(variances)[picks]
