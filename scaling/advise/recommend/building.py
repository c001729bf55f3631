"""A shape's run: its settings, its GPUs, and the tokens that they have time for."""

import math
from dataclasses import dataclass

from scaling.advise.recommend.blueprint import Blueprint
from scaling.advise.recommend.machine import DAY, GPUS_PER_NODE, Machine, Quote
from scaling.advise.recommend.shaping import Shape
from scaling.advise.recommend.training import tuned_training
from scaling.spec.cost.booking import Workload
from scaling.spec.cost.hardware import BUSY_TOKENS
from scaling.spec.counts import count_params
from scaling.spec.run import TRAINING_VERSION, RunSpec
from scaling.spec.training import TrainSettings, TrainSpec
from scaling_base.errors import UserError
from scaling_laws.result import Fit

# To give every GPU an example, a batch may grow so far, while the run keeps so many steps.
MOST_BATCH_GROWTH, FEWEST_STEPS = 8, 2000


@dataclass(frozen=True)
class BuiltRun(Shape):
    settings: TrainSettings
    train: TrainSpec
    origins: tuple[str, ...]
    """Where the learning rate and batch come from."""
    quote: Quote
    batch_growth: float = 1
    """The batch over the one that the recipe gives."""

    @property
    def tokens(self) -> int:
        return self.train.steps * self.train.batch_tokens

    @property
    def flops(self) -> float:
        return self.tokens * self.flops_per_token


class Builder:
    def __init__(self, plan: Blueprint, fit: Fit, machine: Machine) -> None:
        self.plan, self.fit, self.machine = plan, fit, machine

    def run(self, shape: Shape, tokens: float) -> BuiltRun:
        """On the GPUs that were named, or else the fewest that hold it and finish in time."""
        request, alone = self.machine.request, self._on(1, shape, tokens)
        if alone.quote.gpu == "cpu":
            return alone
        batch, example = alone.train.batch_tokens, shape.data.example_tokens
        largest_batch = max(batch, min(MOST_BATCH_GROWTH * batch, tokens / FEWEST_STEPS))
        most = _whole_nodes(max(1, int(largest_batch / example)))
        if request.gpus:
            return self._on(min(request.gpus, most), shape, tokens, batch)

        days = alone.flops / self.machine.flops_in(24, shape.size)
        if request.days:
            gpus = _whole_nodes(math.ceil(days / request.days), up=True)
        else:
            busy = max(1, int(batch / max(BUSY_TOKENS, example)))
            gpus = 2 ** max(0, min(math.ceil(math.log2(days)), int(math.log2(busy))))
        first = run = self._on(min(gpus, most), shape, tokens, batch)
        while (gpus := run.quote.gpus) < most:
            lateness = run.quote.seconds / DAY / (request.days or math.inf)
            if run.quote.resources and lateness <= 1:
                break
            more = math.ceil(gpus * lateness) if run.quote.resources else 2 * gpus
            run = self._on(min(_whole_nodes(more, up=True), most), shape, tokens, batch)
        return run if run.quote.resources else first

    def within_time(self, shape: Shape, tokens: float, most: float, served: float) -> BuiltRun:
        """The longest run, of up to `most` tokens, that the budget and the deadline allow.

        `tokens` is a first guess. The budget must also pay for the time of `served` tokens.
        """

        def affordable(run: BuiltRun) -> float:
            quote = run.quote
            allowed = self.machine.seconds_allowed(quote.gpus) - quote.startup_seconds
            found = run.tokens * allowed / (quote.seconds - quote.startup_seconds) - served
            if found < run.train.batch_tokens:
                raise UserError("this budget is spent before a run has started; raise it")
            return min(most, found)

        first = self.run(shape, tokens)
        run = self.run(shape, affordable(first))
        usual_batch = run.train.batch_tokens / run.batch_growth
        while (tokens := affordable(run)) < run.tokens:
            shorter = self._on(run.quote.gpus, shape, tokens, usual_batch)
            if shorter.tokens >= run.tokens:
                raise UserError("this budget buys too few steps for any run; raise it")
            run = shorter
        return run

    def _on(
        self, gpus: int, shape: Shape, tokens: float, usual_batch: float | None = None
    ) -> BuiltRun:
        settings, train, origins = tuned_training(self.plan, self.fit, shape, tokens, gpus)
        spec = RunSpec(model=shape.model, data=shape.data, train=train, version=TRAINING_VERSION)
        step = train.batch_tokens * shape.flops_per_token
        scoring = shape.data.validation_tokens * shape.flops_per_token / 3
        work = Workload(
            None if self.plan.has_own_trainer else spec,
            count_params(shape.model).params,
            shape.model.width,
            step,
            train.steps * step + scoring,
        )
        return BuiltRun(
            **vars(shape),
            settings=settings,
            train=train,
            origins=tuple(origins),
            quote=self.machine.quote(work, gpus),
            batch_growth=train.batch_tokens / (usual_batch or train.batch_tokens),
        )


def _whole_nodes(gpus: int, up: bool = False) -> int:
    if gpus <= GPUS_PER_NODE:
        return gpus
    return (math.ceil if up else math.floor)(gpus / GPUS_PER_NODE) * GPUS_PER_NODE
