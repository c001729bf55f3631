"""Chooses the candidate runs that most narrow the answer for what they cost."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scaling_laws.arrays import Array
from scaling_laws.design.gaussian_process import Target

MOST_RUNS = 60
# Buying by gain per cost fills up on small runs until no large one is affordable. So the search is
# repeated with a surcharge on every run, as a share of the budget, and the best outcome is kept.
_SURCHARGES = (0, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_LEAST_GAIN = 0.0003


class Price(NamedTuple):
    """What training costs, in the budget's unit."""

    each_token: float
    to_start: float = 0
    to_score: float = 0


class Candidate(NamedTuple):
    """A run that could be trained. Costs are in the budget's unit."""

    params: float
    tokens: float
    stretch: Hashable
    """Names the stretch of trunk that leads to it. Runs on one stretch pay for it once."""
    lead_cost: float
    """The cost of that stretch, up to this run's branch."""
    own_cost: float


def priced_candidate(
    params: float,
    tokens: float,
    trunk: Hashable,
    cooldown: float,
    price: Price,
    saved: Sequence[float] = (),
) -> Candidate:
    """A run with its costs. One that shares no trunk has a `cooldown` of 1.

    `saved` are the trunk's branch points so far, in tokens and in order.
    """
    branch = (1 - cooldown) * tokens
    start = [0, *saved][bisect_right(saved, branch * (1 + 1e-9))]
    lead = price.to_start + max(0, branch - start) * price.each_token
    own = price.to_score + cooldown * tokens * price.each_token
    return Candidate(params, tokens, (trunk, start), lead, own)


def added_costs(candidates: Sequence[Candidate]) -> list[float]:
    """What each adds to the cost of those before it."""
    paid: dict[Hashable, float] = {}
    costs = []
    for each in candidates:
        before = paid.get(each.stretch, 0)
        paid[each.stretch] = max(before, each.lead_cost)
        costs.append(each.own_cost + paid[each.stretch] - before)
    return costs


def choose(
    candidates: Sequence[Candidate],
    budget: float,
    target: Target,
    params: ArrayLike = (),
    tokens: ArrayLike = (),
) -> list[int]:
    """Indices of the candidates to train, the most useful first, given the runs so far."""
    within = [i for i, each in enumerate(candidates) if each.lead_cost + each.own_cost <= budget]
    if not within:
        return []
    sizes, budgets, stretches, lead, own = zip(*(candidates[i] for i in within), strict=True)
    covariance, noise = target.posterior_covariance(params, tokens, sizes, budgets)
    stretch = np.array([stretches.index(name) for name in stretches])
    costs = np.array([lead, own]) / budget
    outcomes = [_greedy(covariance, noise, stretch, costs, extra) for extra in _SURCHARGES]
    return [within[i] for i in min(outcomes, key=lambda outcome: outcome[0])[1]]


def _greedy(
    covariance: Array, noise: Array, stretch: Array, costs: Array, surcharge: float
) -> tuple[float, list[int]]:
    """The log variance left at the target, and the runs taken, with a budget of 1."""
    count, (lead, own) = len(noise), costs.copy()
    variance, to_target = np.diag(covariance)[:count] + noise, covariance[count:, :count].copy()
    target_variance, left = np.trace(covariance[count:, count:]), 1.0
    updates = np.zeros((MOST_RUNS, len(covariance)))
    taken: list[int] = []
    while len(taken) < MOST_RUNS:
        gain, cost = (to_target**2).sum(0) / variance, lead + own
        gain[taken] = 0
        useful = np.flatnonzero((cost <= left) & (gain > _LEAST_GAIN * target_variance))
        if not len(useful):
            break
        # Rounded, so that another platform's last bits choose the same runs.
        best = int(useful[np.log(gain[useful] / (cost[useful] + surcharge)).round(3).argmax()])
        update = (covariance[best] - updates[:, best] @ updates) / np.sqrt(variance[best])
        updates[len(taken)] = update
        taken.append(best)
        variance = np.maximum(variance - update[:count] ** 2, noise)
        to_target -= np.outer(update[count:], update[:count])
        target_variance, left = target_variance - gain[best], left - cost[best]
        lead = np.where(stretch == stretch[best], np.maximum(lead - lead[best], 0), lead)
    return round(float(np.log(target_variance)), 3), taken


def rounded(amount: float) -> float:
    return float(f"{amount:.3g}")
