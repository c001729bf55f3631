"""The learning rate and batch of a run that is larger than any that was tried."""

import math
from collections.abc import Callable

from scaling.advise.recipes import SETTINGS
from scaling.advise.recommend.blueprint import Blueprint
from scaling.advise.recommend.shaping import Shape
from scaling.spec.counts import count_params
from scaling.spec.recipe import resolve_training
from scaling.spec.training import Rule, TrainSettings, TrainSpec
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity
from scaling_laws.result import Fit


def tuned_training(
    plan: Blueprint, fit: Fit, shape: Shape, tokens: float, gpus: int
) -> tuple[TrainSettings, TrainSpec, list[str]]:
    """Settings with a plain number for each, what they resolve to, and where those came from.

    Each of the `gpus` gets the same number of examples.
    """
    size, params = shape.size, count_params(shape.model).params
    example_tokens = shape.data.example_tokens
    settings, chosen, origins = plan.train, {}, {}
    for name, (label, default) in SETTINGS.items():
        rule = getattr(settings, name)
        if name not in fit.runs or (plan.largest and rule is None):
            value, origin = default(params), "the default recipe"
        elif name in plan.tuned:
            value = plan.tuned[name].at(size, tokens)
            origin = "the law fitted to the best of those tried"
        elif rule and (rule.params_exponent or rule.tokens_exponent):
            value, origin = rule.at(params, tokens), "the sweep's own rule"
        else:
            value, origin = _scaled_from_largest(fit, name, default, size)
        # Any exponent but 0 has the recipe round the batch to one that GPUs can share.
        chosen[name] = Rule(coefficient=value / params, params_exponent=1)
        origins[label] = origin
    settings = settings.model_copy(update=chosen)
    try:
        # Steps are rounded down, so that the run stays within its budget.
        batch: float = resolve_training(
            settings, params, tokens, example_tokens, "bf16"
        ).batch_tokens
        batch = max(1, round(batch / example_tokens / gpus)) * gpus * example_tokens
        settings = settings.model_copy(update={"batch_tokens": Rule(coefficient=batch)})
        train = resolve_training(settings, params, tokens - 0.499 * batch, example_tokens, "bf16")
    except UserError:
        batch = min(chosen["batch_tokens"].at(params, tokens), tokens / 100)
        short = {"batch_tokens": batch, "warmup_tokens": tokens / 10}
        settings = settings.model_copy(update={k: Rule(coefficient=v) for k, v in short.items()})
        enough = max(tokens, 10 * example_tokens / (1 - settings.cooldown))
        train = resolve_training(settings, params, enough, example_tokens, "bf16")
        origins["batch"] += ", with it and the warm-up cut to fit so short a run"
    numbers = {name: Rule(coefficient=getattr(train, name)) for name in SETTINGS}
    if len(set(origins.values())) == 1:
        said = [f"The learning rate and batch follow {origins['batch']}."]
    else:
        said = [f"The {label} follows {origin}." for label, origin in origins.items()]
    return settings.model_copy(update=numbers), train, said


def _scaled_from_largest(
    fit: Fit, name: str, default: Callable[[float], float], size: float
) -> tuple[float, str]:
    """A learning rate that suits small models can wreck a large one, so it is scaled."""
    runs = fit.runs[fit.runs[name].between(0, math.inf, inclusive="neither")]
    if runs.empty:
        return default(size), "the default recipe"
    # Batches grow with size, so a smaller one on the largest model is a slip or a memory limit.
    order = [name, "params", "tokens"] if name == "batch_tokens" else ["params", "tokens"]
    largest = runs.sort_values(order).iloc[-1]
    return (
        largest[name] * default(size) / default(largest["params"]),
        f"the runs' {format_quantity(largest[name])} at {format_quantity(largest['params'])}"
        " parameters, scaled with size as in the default recipe",
    )
