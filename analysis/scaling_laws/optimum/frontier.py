"""The lowest loss that each budget can buy, within limits, and the questions that invert it."""

import math
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from scaling_base.errors import UserError
from scaling_laws.arrays import Array, interval_of
from scaling_laws.cost import Cost
from scaling_laws.forecast.surface import Surface
from scaling_laws.optimum.elementwise import first_root, minimise

Amount = TypeVar("Amount", float, Array)
LEAST_FLOPS, MOST_FLOPS = 1e3, 1e40
FORWARD_SHARE = 1 / 3
"""Serving a token costs this much of training on one: 2N against 6N (Sardana et al. 2024)."""


@dataclass(frozen=True)
class Limits:
    inference_tokens: float = 0
    """Tokens to be served over the model's life, which the budget must pay for too."""
    unique_tokens: float | None = None
    max_params: float = math.inf
    budget_serves: bool = True
    """False if the user's budget was for training alone, and serving was added to it."""


@dataclass(frozen=True)
class Allocation(Generic[Amount]):
    """The best run for `flops` of training. Each `low` and `high` bound a 90% interval.

    Those without a prefix bound the loss of this very run.
    """

    flops: Amount
    params: Amount
    tokens: Amount
    loss: Amount
    low: Amount
    high: Amount
    params_low: Amount
    params_high: Amount
    tokens_low: Amount
    tokens_high: Amount


@dataclass(frozen=True)
class Frontier:
    """A budget is FLOPs of training and serving together. Arrays broadcast."""

    surface: Surface
    cost: Cost = field(default_factory=Cost)
    limits: Limits = field(default_factory=Limits)
    rule: tuple[float, float] | None = None
    """(coefficient, exponent) of a paper's own best size, in place of its law's optimum."""
    each: bool = False
    """Answer for every draw of the surface, along the first axis of the arguments."""

    def spent(self, params: ArrayLike, tokens: ArrayLike) -> Array:
        served = FORWARD_SHARE * self.limits.inference_tokens
        return self.cost.flops(params, np.add(tokens, served))

    def tokens(self, params: ArrayLike, budget: ArrayLike) -> Array:
        """What the budget leaves for training a model of this size."""
        served = FORWARD_SHARE * self.limits.inference_tokens
        return np.maximum(self.cost.tokens(params, budget) - served, 1e-3)

    def loss(self, params: ArrayLike, tokens: ArrayLike) -> Array:
        loss = self.surface.each if self.each else self.surface.loss
        return loss(params, tokens, self.limits.unique_tokens)

    def best_params(self, budget: ArrayLike) -> Array:
        budget = np.asarray(budget, float)
        smallest, largest = self._sizes(budget)
        if self.rule:
            return np.minimum(self.rule[0] * budget ** self.rule[1], largest)
        return minimise(lambda size: self._loss_within(size, budget), smallest, largest)

    def allocate(self, budgets: ArrayLike) -> Allocation[Array]:
        """The best run for each budget, with its intervals."""
        budgets = np.asarray(budgets, float)
        if not (np.isfinite(budgets) & (budgets > 0)).all():
            raise UserError("a budget must be a positive number of FLOPs")
        params = self.best_params(budgets)
        tokens = self.tokens(params, budgets)
        smallest, largest = interval_of(self.drawn_params(budgets))
        smallest, largest = np.minimum(smallest, params), np.maximum(largest, params)
        return Allocation(
            self.cost.flops(params, tokens) if self.limits.inference_tokens else budgets,
            params,
            tokens,
            self.loss(params, tokens),
            *self.surface.interval(params, tokens, self.limits.unique_tokens),
            params_low=smallest,
            params_high=largest,
            tokens_low=self.tokens(largest, budgets),
            tokens_high=self.tokens(smallest, budgets),
        )

    def drawn_params(self, budgets: Array) -> Array:
        """[draw, ...]: the best size for each budget, by each draw of the surface."""
        every = np.broadcast_to(budgets, (self.surface.size, *budgets.shape))
        return replace(self, each=True).best_params(every)

    def best_loss(self, budget: ArrayLike) -> Array:
        return self._loss_within(self.best_params(budget), budget)

    def budget_for(self, loss: ArrayLike) -> Array:
        """The least budget that reaches `loss`; about `MOST_FLOPS` where none does."""
        target = np.asarray(loss, float)
        least = np.full(target.shape, LEAST_FLOPS)
        return first_root(lambda budget: np.log(self.best_loss(budget) / target), least, MOST_FLOPS)

    def sizes_within(self, budget: ArrayLike, extra: float) -> tuple[Array, Array]:
        """The smallest and largest models that match the budget's best for `extra` more."""
        best = self.best_params(budget)
        loss, allowed = self._loss_within(best, budget), (1 + extra) * np.asarray(budget, float)
        smallest, largest = (
            first_root(lambda size: np.log(self._loss_within(size, allowed) / loss), end, best)
            for end in self._sizes(allowed)
        )
        return smallest, largest

    def wasted(self, params: ArrayLike, tokens: ArrayLike) -> Array:
        """The share of a run's cost that the cheapest run of the same loss would save."""
        needed = self.budget_for(self.loss(params, tokens))
        return np.maximum(0, 1 - needed / self.spent(params, tokens))

    def _loss_within(self, params: ArrayLike, budget: ArrayLike) -> Array:
        return self.loss(params, self.tokens(params, budget))

    def _sizes(self, budget: Array) -> tuple[Array, Array]:
        """The range to search, which ends where serving alone would use up the budget."""
        largest = np.minimum(1e4 * np.sqrt(budget / 6), self.limits.max_params)
        if self.limits.inference_tokens:
            for _ in range(8):  # The cost is nearly proportional to the size.
                largest = largest * np.minimum(1, budget / self.spent(largest, 0))
        return largest / 1e10, largest
