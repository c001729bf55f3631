"""What to train with a budget, or to reach a loss, and how sure that is."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity
from scaling_base.quantities import format_quantity as amount
from scaling_laws.arrays import Array, interval_of
from scaling_laws.cost import Cost
from scaling_laws.design.gaussian_process import HARMLESS_EPOCHS
from scaling_laws.forecast.validity import beyond_tested, extent_of, reliance_on_prior
from scaling_laws.laws.papers import PF_DAY
from scaling_laws.optimum.frontier import LEAST_FLOPS, MOST_FLOPS, Allocation, Frontier, Limits
from scaling_laws.result import Fit, published
from scaling_laws.wording import (
    Stated,
    Statement,
    TextTable,
    format_flops,
    format_loss,
    format_share,
    format_times,
    loss_label,
    params_label,
)

NEAR_OPTIMAL = 0.05
FEWEST = 100
"""An answer with fewer parameters or tokens than this is no model."""


@dataclass(frozen=True)
class Opinion:
    law: str
    """`chinchilla` and `kaplan` are fitted to the runs; `published:NAME` is the paper's own."""
    params: float
    tokens: float
    loss: float
    """The loss by that law. It is NaN for a paper's law, whose losses are of other data."""
    wasted: float
    """The share of its compute that it wastes, by the law that gave the answer."""


@dataclass(frozen=True, repr=False)
class Decision(Stated, Allocation[float]):
    total_flops: float
    """The FLOPs of training and serving together."""
    budget: float
    """Above `total_flops` only where the unique tokens cannot use it all."""
    near_optimal: tuple[float, float]
    """The sizes that reach this loss for at most 5% more compute."""
    beyond_data: dict[str, float]
    """Its flops, params and tokens as multiples of the largest fitted."""
    opinions: tuple[Opinion, ...]
    unlimited: dict[str, float] | None
    """Where a limit binds: params, tokens and total_flops of the usual way to the same loss."""
    limits: Limits
    law: str
    params_count: str
    loss_name: str
    notes: tuple[str, ...]
    assumptions: tuple[str, ...]
    flops_range: tuple[float, float] | None = None
    """For a target loss, the total compute that it may take; infinite if it may be out of reach."""

    def summary(self) -> dict[str, Any]:
        return asdict(self)

    def statement(self) -> Statement:
        def ranged(value: float, low: float, high: float, show: Any = amount) -> str:
            spread = f" (90%: {show(low)} to {show(high)})" if show(low) != show(high) else ""
            return show(value) + spread

        size = f"{amount(self.params)} {params_label(self.params_count)}"
        ratio = f"; {amount(self.tokens / self.params)} per parameter"
        facts = [
            ("Parameters", ranged(self.params, self.params_low, self.params_high)),
            ("Tokens", ranged(self.tokens, self.tokens_low, self.tokens_high) + ratio),
            (self.loss_label, ranged(self.loss, self.low, self.high, format_loss)),
            *self.further_facts(),
        ]
        return Statement(
            f"Train {size} on {amount(self.tokens)} tokens.",
            facts,
            [opinion_table(self.opinions)] if self.opinions else [],
            list(self.notes),
            list(self.assumptions),
        )

    @property
    def loss_label(self) -> str:
        return loss_label(self.loss_name)

    def further_facts(self) -> Iterator[tuple[str, str]]:
        compute = f"{format_flops(self.flops)} FLOPs"
        if served := self.limits.inference_tokens:
            serving = format_flops(self.total_flops - self.flops)
            compute += f" to train, and {serving} to serve {amount(served)} tokens"
        yield "Compute", compute
        if self.flops_range:
            least, most = self.flops_range
            upper = f"to {format_flops(most)} FLOPs" if most < math.inf else "FLOPs up, or never"
            yield "Target needs", f"from {format_flops(least)} {upper} (90%)"
        if unique := self.limits.unique_tokens:
            yield "Data", f"{self.tokens / unique:,.3g} epochs over {amount(unique)} unique tokens"
        smallest, largest = map(amount, self.near_optimal)
        yield "Nearly as good", f"{smallest} to {largest} parameters cost at most 5% more compute"
        if self.unlimited:
            yield "Without limits", self._against_unlimited(**self.unlimited)
        if self.beyond_data:
            flops, params, tokens = map(format_times, self.beyond_data.values())
            yield (
                "Beyond the data",
                f"{flops} the most compute fitted, {params} the parameters, {tokens} the tokens",
            )

    def _against_unlimited(self, params: float, tokens: float, total_flops: float) -> str:
        run = f"{amount(params)} parameters on {amount(tokens)} tokens"
        ratio = self.total_flops / total_flops
        if self.limits.inference_tokens and ratio <= 1:
            return (
                f"{run} reach this loss; the answer trains on {self.tokens / tokens:.3g}× the data"
                f" and costs {1 - ratio:.0%} less over its life"
            )
        return f"{run} reach this loss; the answer costs {ratio:.3g}× as much"


def cost_sentence(cost: Cost) -> str:
    return f"Training compute {'follows the runs, in' if cost.params else 'is'} {cost.describe()}."


def decide(
    fit: Fit,
    flops: float | None = None,
    *,
    loss: float | None = None,
    law: str | None = None,
    limits: Limits | None = None,
) -> Decision:
    """The best run for a budget of `flops`, serving included, or the cheapest to reach `loss`."""
    if (flops is None) == (loss is None):
        raise UserError("give either a budget of FLOPs or a target loss")
    if loss is None:
        return decide_each(fit, np.array([flops]), law, limits)[0]
    frontier = fit.frontier(law, limits)
    _require_reachable(frontier, loss)
    budget = float(frontier.budget_for(loss))
    (decision,) = decide_each(fit, [budget], law, limits)
    if (draws := frontier.surface.size) == 1:
        return decision
    least, most = interval_of(replace(frontier, each=True).budget_for(np.full(draws, loss)))
    upper = max(float(most), budget) if most < MOST_FLOPS / 1e3 else math.inf
    return replace(decision, flops_range=(min(float(least), budget), upper))


def decide_each(
    fit: Fit, budgets: ArrayLike, law: str | None = None, limits: Limits | None = None
) -> list[Decision]:
    """As `decide`, for many budgets in the time of one."""
    frontier, budgets = fit.frontier(law, limits), np.asarray(budgets, float)
    limits = frontier.limits
    if not ((budgets >= LEAST_FLOPS) & (budgets <= MOST_FLOPS)).all():
        raise UserError(
            f"a budget of {amount(budgets[0])} FLOPs is out of range; give {amount(LEAST_FLOPS)} to"
            f" {amount(MOST_FLOPS)}, as in --flops 1e21"
        )
    offered, budgets = budgets, _useful(frontier, budgets)
    columns = vars(frontier.allocate(budgets)) | {"total_flops": budgets, "budget": offered}
    _require_a_model(columns["params"], columns["tokens"], budgets, limits)
    near = np.transpose(frontier.sizes_within(budgets, NEAR_OPTIMAL)).tolist()
    others = opinions(fit, frontier, budgets, columns["flops"])
    unlimited = _unlimited(frontier, columns["loss"], budgets)
    extent, decisions = extent_of(fit.runs, frontier.surface), []
    for index in range(len(budgets)):
        answer = {name: float(column[index]) for name, column in columns.items()}
        scales = ("flops", "params", "tokens") if len(fit.runs) else ()
        beyond = {name: answer[name] / float(fit.runs[name].max()) for name in scales}
        decisions.append(
            Decision(
                **answer,
                near_optimal=tuple(near[index]),
                beyond_data=beyond,
                opinions=others[index],
                unlimited=unlimited[index],
                limits=limits,
                law=frontier.surface.name,
                params_count=fit.params_count,
                loss_name=fit.loss_name,
                notes=(*_notes(limits, answer), *beyond_tested(extent, answer, frontier.surface)),
                assumptions=tuple(_assumptions(fit, frontier)),
                flops_range=None,
            )
        )
    return decisions


def compute_wasted(
    fit: Fit,
    params: ArrayLike,
    tokens: ArrayLike,
    law: str | None = None,
    unique_tokens: float | None = None,
) -> pd.DataFrame:
    """The share of each run's FLOPs that the best run of the same loss would save.

    It comes with a 90% interval, and with the best run for the same FLOPs.
    """
    frontier = replace(fit.frontier(law, Limits(unique_tokens=unique_tokens)), rule=None)
    points = np.array(np.broadcast_arrays(np.atleast_1d(params), tokens), float)
    flops, wasted = frontier.spent(*points), frontier.wasted(*points)
    low, high = interval_of(replace(frontier, each=True).wasted(*points[:, None]))
    best = frontier.best_params(flops)
    return pd.DataFrame(
        {
            "flops": flops,
            "wasted": wasted,
            "wasted_low": np.minimum(low, wasted),
            "wasted_high": np.maximum(high, wasted),
            "optimal_params": best,
            "optimal_tokens": frontier.tokens(best, flops),
            "optimal_loss": frontier.loss(best, frontier.tokens(best, flops)),
        }
    )


def _useful(frontier: Frontier, budgets: Array) -> Array:
    """Once the data is used up every large run ties, and the cheapest of them is the answer."""
    if frontier.limits.unique_tokens is None:
        return budgets
    enough = frontier.budget_for(1.0001 * frontier.best_loss(budgets))
    return np.where(enough < budgets / 3, enough, budgets)


def _unlimited(frontier: Frontier, loss: Array, budgets: Array) -> list[dict[str, float] | None]:
    """The compute-optimal run of the same loss, and what it would cost to train and serve."""
    if frontier.limits == Limits():
        return [None] * len(budgets)
    free = replace(frontier, limits=Limits())
    budget = free.budget_for(loss)
    params = free.best_params(budget)
    tokens = free.tokens(params, budget)
    runs = np.transpose([params, tokens, frontier.spent(params, tokens)]).tolist()
    return [
        dict(zip(("params", "tokens", "total_flops"), run, strict=True)) if binds else None
        for run, binds in zip(runs, budget < 0.999 * budgets, strict=True)
    ]


def _require_reachable(frontier: Frontier, loss: float) -> None:
    lowest = float(frontier.best_loss(MOST_FLOPS / 1e3))
    if loss > lowest:
        return
    limits = frontier.limits
    irreducible = float(replace(frontier, limits=Limits()).best_loss(MOST_FLOPS / 1e3))
    binding = {
        "--max-params (or --gpus, whose memory limits the size)": limits.max_params < math.inf,
        "--unique-tokens": limits.unique_tokens,
    }
    flags = " or ".join(flag for flag, given in binding.items() if given)
    fix = f", or raise {flags}" if flags and loss > irreducible else ""
    raise UserError(
        f"a loss of {loss:g} is out of reach{' within these limits' if fix else ''}: no budget gets"
        f" below {format_loss(lowest if fix else irreducible)}; choose a higher --loss{fix}"
    )


def _require_a_model(params: Array, tokens: Array, budgets: Array, limits: Limits) -> None:
    if min(params.min(), tokens.min()) >= FEWEST:
        return
    run = f"{amount(params.min())} parameters and {amount(tokens.min())} tokens, which is no model"
    if limits.max_params < FEWEST:
        raise UserError(f"--max-params {limits.max_params:g} is no model; write it like 7B")
    if limits.inference_tokens:
        raise UserError(
            f"{format_flops(budgets.min())} FLOPs must also serve {amount(limits.inference_tokens)}"
            f" tokens, which leaves {run}; raise the budget, or lower --inference-tokens"
        )
    raise UserError(
        f"the best use of {format_flops(budgets.min())} FLOPs is {run}; ask for a larger budget or"
        " a lower loss"
    )


def _notes(limits: Limits, answer: dict[str, float]) -> Iterator[str]:
    if answer["total_flops"] < answer["budget"]:
        yield (
            f"This data cannot use {format_flops(answer['budget'])} FLOPs: the answer spends"
            f" {format_flops(answer['total_flops'])}, and the rest would not lower the loss."
        )
    if limits.unique_tokens and answer["tokens"] > 10 * HARMLESS_EPOCHS * limits.unique_tokens:
        yield (
            f"Past about {10 * HARMLESS_EPOCHS} epochs, repeating data adds next to nothing and may"
            " do harm. More data would help more than more compute."
        )


def _assumptions(fit: Fit, frontier: Frontier) -> Iterator[str]:
    surface, limits = frontier.surface, frontier.limits
    if len(fit.runs):
        law = "The forecast" if surface.name == "forecast" else f"Law {surface.name}"
        yield f"{law} from {len(fit.runs):,} runs holds for a run of the same recipe and data."
    if reliance := reliance_on_prior(surface):
        yield reliance
    if frontier.rule:
        yield "The size follows the paper's rule, and the tokens are what the budget leaves."
    yield cost_sentence(fit.cost)
    if limits.inference_tokens:
        paid = "pays for serving too" if limits.budget_serves else "is all for training"
        yield f"The budget {paid}. Serving a token costs a third of training on one."
    if limits.unique_tokens is None:
        yield "There is enough data never to repeat any."
    elif not surface.models_repeats:
        yield "Repeated data loses value as Muennighoff et al. 2023 measured."


def opinions(
    fit: Fit, frontier: Frontier, budgets: Array, training: Array
) -> list[tuple[Opinion, ...]]:
    """What other laws would do with each budget. The papers get its `training` share."""
    runs: dict[str, tuple[Array, Array, Array]] = {}
    for name in ("chinchilla", "kaplan"):
        if name in fit.surfaces and name != frontier.surface.name:
            other = replace(frontier, surface=fit.surfaces[name])
            params = other.best_params(budgets)
            tokens = other.tokens(params, budgets)
            runs[name] = params, tokens, other.loss(params, tokens)
    unknown = np.full(len(budgets), math.nan)
    params = published("hoffmann").frontier().best_params(training)
    runs["published:hoffmann"] = params, training / (6 * params), unknown
    # Table 6 of the paper. Its budget is that of a small batch and its tokens are those of the
    # critical batch, so this pair costs 1.8 times the budget.
    params = published("kaplan").frontier().best_params(training)
    runs["published:kaplan"] = params, 2e10 * (training / PF_DAY) ** 0.27, unknown

    params, tokens, loss = np.stack(list(runs.values()), axis=1)
    wasted = replace(frontier, rule=None).wasted(params, tokens)
    wasted[params > 1.001 * frontier.limits.max_params] = math.nan
    return [
        tuple(Opinion(name, *row) for name, row in zip(runs, rows, strict=True))
        for rows in np.transpose([params, tokens, loss, wasted]).tolist()
    ]


def opinion_table(said: tuple[Opinion, ...]) -> TextTable:
    return [
        ["Other laws say", "Parameters", "Tokens", "Loss", "Would waste"],
        *(
            [
                _title(opinion.law),
                format_quantity(opinion.params),
                format_quantity(opinion.tokens),
                format_loss(opinion.loss),
                "over the limit" if math.isnan(opinion.wasted) else format_share(opinion.wasted),
            ]
            for opinion in said
        ),
    ]


def _title(law: str) -> str:
    if paper := law.partition("published:")[2]:
        return f"{'Chinchilla' if paper == 'hoffmann' else 'Kaplan'}, as published"
    return f"{law.capitalize()}, fitted here"
