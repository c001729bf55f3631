"""From a source and a budget to the size that suits the law and the hardware, and its run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scaling.advise import sources
from scaling.advise.recommend.blueprint import blueprint
from scaling.advise.recommend.building import Builder, BuiltRun
from scaling.advise.recommend.machine import Machine
from scaling.advise.recommend.recommendation import Recommendation
from scaling.advise.recommend.shaping import Shape, Shaper
from scaling.advise.request import Request
from scaling_base.errors import UserError
from scaling_base.files import user_path
from scaling_laws.api import Source
from scaling_laws.decision import Decision, cost_sentence, decide, decide_each
from scaling_laws.optimum.elementwise import first_root
from scaling_laws.optimum.frontier import FORWARD_SHARE, MOST_FLOPS, Frontier, Limits
from scaling_laws.result import Fit
from scaling_laws.scores.columns import parse_score
from scaling_laws.tables.options import TableOptions

_SHRINK = 0.93
# A model this much smaller than the best wastes more than recomputing activations does.
_WORTH_NOT_RECOMPUTING = 4
_MEMORY_BINDS = (
    "The size is the most that fits in these GPUs' memory. More GPUs, a shorter context, or a"
    " trainer that splits layers between GPUs would allow more."
)
_RECOMPUTING_BINDS = (
    "A larger model would fit in memory only by recomputing its activations, which costs more time"
    " than it gains."
)
_EVEN_ODDS = "This run is as likely to miss the target score as to reach it."


class Adviser:
    """Answers one request, or the same request at other budgets."""

    def __init__(
        self,
        source: Source,
        fit: Fit,
        request: Request,
        law: str | None = None,
        data: Path | None = None,
    ) -> None:
        if fit.refusal:
            raise UserError(fit.refusal)
        self.fit, self.request, self.law = fit, request, law
        self.machine = Machine(fit.runs, request)
        self.blueprint = blueprint(source, fit, request, data)
        self.shaper = Shaper(self.blueprint, fit)
        self.builder = Builder(self.blueprint, fit, self.machine)
        self.limits = Limits(
            request.inference_tokens or 0,
            request.unique_tokens,
            request.max_params or math.inf,
            budget_serves=not (request.is_allocation and request.inference_tokens),
        )
        self.scores = fit.scores(request.score, request.chance, law) if request.score else None
        self.target_score = None
        if self.scores and request.target_score is not None:
            self.target_score = parse_score(request.target_score, "--target-score")
            loss = self.scores.loss_for(self.target_score, self._frontier())
            self.request = replace(request, loss=loss, target_score=None)
        self.ideal = self._decide(self._budget())
        """The answer if memory, start-up and the batch set no limit."""
        self.no_shape = self.shaper.unlike_the_runs(self._shape(self.ideal))
        self.costs_by_shape = bool(request.context and not self.no_shape)
        if self.costs_by_shape:
            self.fit = replace(fit, cost=self.shaper.cost())
            self.ideal = self._decide(self._budget())

    def answer(self) -> Recommendation:
        request = self.request
        if self.no_shape or not (request.gpus or request.hours or request.days):
            return self._as_decided(self.ideal)
        is_timed = bool(request.hours or (request.days and request.flops))
        runs = list(self._shrinking(is_timed))
        run = next(run for run in runs if run.quote.resources)
        notes = [] if run is runs[0] else [_MEMORY_BINDS]
        if not runs[-1].quote.recomputes and self._loss(runs[-1]) < self._loss(run):
            run, notes = runs[-1], [_RECOMPUTING_BINDS]
        limits = replace(self.limits, max_params=run.size) if notes else self.limits
        budget = request.flops or self.ideal.budget
        if request.hours and self.ideal.total_flops == self.ideal.budget:
            budget = self._with_serving(run.flops, limits)
            if request.money:
                budget = run.flops + FORWARD_SHARE * limits.inference_tokens * run.flops_per_token
        elif is_timed and run.tokens < 0.99 * self._tokens(self.ideal, run):
            budget = self._with_serving(run.flops, limits)
            notes.append("The deadline leaves time for only part of the budget.")
        decision = self._decide(None if request.loss else budget, limits)
        return self._recommendation(decision, run, notes)

    def answers(self, budgets: Sequence[float]) -> list[Recommendation]:
        return list(map(self._as_decided, decide_each(self.fit, budgets, self.law, self.limits)))

    def _frontier(self, limits: Limits | None = None) -> Frontier:
        return self.fit.frontier(self.law, limits or self.limits)

    def _decide(self, budget: float | None, limits: Limits | None = None) -> Decision:
        limits = limits or self.limits
        return decide(self.fit, budget, loss=self.request.loss, law=self.law, limits=limits)

    def _budget(self) -> float | None:
        if not (hours := self.request.hours):
            return self.request.flops
        # The budget decides the size, and the size the MFU.
        params = 1e9
        for _ in range(3):
            budget = self.machine.flops_in(hours, params)
            if self.request.is_allocation:
                budget = self._with_serving(budget, self.limits)
            params = float(self._frontier().best_params(budget))
        return budget

    def _with_serving(self, training: float, limits: Limits) -> float:
        """The FLOPs over a model's life, if the best one for them takes so many to train."""
        if not limits.inference_tokens:
            return training
        frontier = self._frontier(limits)

        def unspent(budget: np.ndarray) -> np.ndarray:
            params = frontier.best_params(budget)
            return np.log(training / frontier.cost.flops(params, frontier.tokens(params, budget)))

        return float(first_root(unspent, training, min(1e8 * training, MOST_FLOPS)))

    def _shape(self, decision: Decision) -> Shape:
        return self.shaper.nearest(decision.params, decision.tokens, decision.limits.max_params)

    def _tokens(self, decision: Decision, shape: Shape) -> float:
        """What the decision's FLOPs buy of this shape, or what reaches its target loss."""
        if self.request.loss:
            loss, guess = self._frontier().loss, decision.tokens
            return float(
                first_root(lambda n: loss(shape.size, n) - decision.loss, guess / 10, 1e3 * guess)
            )
        training = decision.flops / shape.flops_per_token
        if self.request.is_allocation:
            return training
        served = FORWARD_SHARE * decision.limits.inference_tokens
        return max(decision.total_flops / shape.flops_per_token - served, training / 2)

    def _shrinking(self, is_timed: bool) -> Iterator[BuiltRun]:
        """Runs from the best size down, until a smaller one could gain nothing."""
        request, ideal = self.request, self.ideal

        def run_of(params: float, most: float) -> BuiltRun:
            shape = self.shaper.nearest(params, ideal.tokens, most)
            tokens = self._tokens(ideal, shape)
            if not is_timed:
                return self.builder.run(shape, tokens)
            uses_all = request.hours and ideal.total_flops == ideal.budget
            served = FORWARD_SHARE * self.limits.inference_tokens if request.money else 0
            return self.builder.within_time(shape, tokens, math.inf if uses_all else tokens, served)

        run = run_of(ideal.params, self.limits.max_params)
        if is_timed and run.flops < 0.95 * ideal.flops:
            best = self._frontier().best_params(self._with_serving(run.flops, self.limits))
            smaller = run_of(float(best), self.limits.max_params)
            # One that no longer recomputes has more FLOPs again, and is met on the way down.
            run = smaller if smaller.quote.recomputes == run.quote.recomputes else run
        yield run
        smallest = run.size / _WORTH_NOT_RECOMPUTING
        slowed = is_timed and not request.mfu
        while not run.quote.resources or (slowed and run.quote.recomputes and run.size > smallest):
            if run.size < ideal.params / 1000:
                raise UserError(
                    f"no model fits in the memory of {run.quote.gpu.upper()}s at a context of"
                    f" {run.model.context:,}; use a shorter context, or other GPUs"
                )
            run = run_of(_SHRINK * run.size, _SHRINK * run.size)
            yield run

    def _loss(self, run: BuiltRun) -> float:
        return float(self._frontier().loss(run.size, run.tokens))

    def _as_decided(self, decision: Decision) -> Recommendation:
        if self.no_shape:
            return self._recommendation(decision, None)
        shape = self._shape(decision)
        return self._recommendation(
            decision, self.builder.run(shape, self._tokens(decision, shape))
        )

    def _recommendation(
        self, decision: Decision, run: BuiltRun | None, notes: Sequence[str] = ()
    ) -> Recommendation:
        if self.costs_by_shape:
            of_runs, of_shapes = (
                cost_sentence(self.fit.cost),
                "Training compute is the shape's own.",
            )
            said = tuple(of_shapes if each == of_runs else each for each in decision.assumptions)
            decision = replace(decision, assumptions=said)
        if self.scores and self.target_score and decision.flops_range:
            least, most = self.scores.flops_range(
                self.target_score, self._frontier(decision.limits)
            )
            needed = min(least, decision.budget), max(most, decision.budget)
            decision = replace(decision, flops_range=needed)
            notes = [*notes, _EVEN_ODDS]
        return Recommendation(
            decision,
            run,
            self.request,
            self.blueprint,
            self.fit,
            self.no_shape,
            tuple(notes),
            self.scores,
        )


def recommend(
    source: Source,
    request: Request | None = None,
    *,
    law: str | None = None,
    options: TableOptions | None = None,
    data: str | Path | None = None,
    **choices: Any,
) -> Recommendation:
    """What to train. `choices` are the fields of `Request`, such as `flops`, and of `options`.

    `data` is the token set to train on, if it is not the sweep's own.
    """
    request = sources.with_choices(request or Request(), choices)
    if not request.budgets:
        raise UserError(
            "give a budget (--flops, --gpu-hours, --money, or --gpus with --days) or a --loss;"
            " or with --score, a --target-score"
        )
    fit = sources.fit(source, options, **choices)
    return Adviser(source, fit, request, law, user_path(data) if data else None).answer()
