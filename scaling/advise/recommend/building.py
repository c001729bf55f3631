"""The run that can really be trained, nearest to a law's continuous answer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from scaling.advise.recommend.blueprint import BYTE_VOCAB, USUAL_CONTEXT, USUAL_VOCAB, Blueprint
from scaling.advise.recommend.training import tuned_training
from scaling.spec.counts import count_params, training_flops
from scaling.spec.data import DataSpec
from scaling.spec.model import ModelSpec
from scaling.spec.shapes import NoSuchSize, resolve_model
from scaling.spec.training import TrainSettings, TrainSpec
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity, parse_quantity
from scaling_laws.decision import HARMLESS_EPOCHS, Decision
from scaling_laws.optimum.frontier import FORWARD_SHARE
from scaling_laws.result import Fit

_STEP = 1.02
_MOST_STEPS = 300
_LARGEST = 1e14


@dataclass(frozen=True)
class BuiltRun:
    model: ModelSpec
    target_params: int
    """What a sweep file's `params` must say to get this model."""
    settings: TrainSettings
    train: TrainSpec
    size: int
    """Its parameters in the count that the law was fitted on."""
    flops: float
    unique_tokens: float | None
    """The data that it repeats, if it does."""
    loss: float
    low: float
    high: float
    notes: tuple[str, ...]
    assumptions: tuple[str, ...]

    @property
    def tokens(self) -> int:
        return self.train.steps * self.train.batch_tokens

    def summary(self) -> dict[str, Any]:
        shape = {"family", "width", "depth", "encoder_depth", "heads", "kv_heads", "ff_width"}
        return {
            **self.model.model_dump(include=shape | {"context", "vocab_size"}),
            **count_params(self.model).model_dump(exclude={"params_encoder", "params_decoder"}),
            **self.train.model_dump(include={"lr", "batch_tokens", "steps", "warmup_steps"}),
            **{name: getattr(self, name) for name in ("tokens", "flops", "loss", "low", "high")},
        }


def build_run(decision: Decision, fit: Fit, plan: Blueprint) -> BuiltRun:
    if not (plan.largest or plan.model.context):
        context = min(USUAL_CONTEXT, 2 ** max(4, int(math.log2(decision.tokens / 2000))))
        plan = replace(plan, model=plan.model.model_copy(update={"context": context}))
    target, model = _nearest_model(decision, plan)
    size, data = _size(model, decision), plan.data
    per_token = float(fit.cost.per_token(size))
    if plan.largest and data and not (plan.largest.description.command or plan.untrusted):
        per_token = training_flops(model, data.input_length, data.source_length)
        per_token /= data.example_tokens
    notes = []
    if plan.untrusted:
        notes.append(
            f"The shape is that of the built-in {model.family}. With --trust-code it is counted"
            f" with {plan.untrusted}, which runs that code."
        )
    served = FORWARD_SHARE * decision.limits.inference_tokens
    tokens = max(decision.total_flops / per_token - served, decision.flops / per_token / 2)
    if not 0.85 < size / decision.params < 1.15:
        notes.append("No model of this design is near the best size; the shape is the nearest.")
    params, example = count_params(model).params, data.example_tokens if data else model.context
    settings, train, assumptions = tuned_training(plan, fit, size, params, tokens, example)
    tokens = train.steps * train.batch_tokens
    unique = decision.limits.unique_tokens
    if data:
        notes += _data_notes(plan, data, tokens, unique or math.inf)
        if tokens <= HARMLESS_EPOCHS * data.epoch_tokens:
            unique = min(unique or math.inf, data.epoch_tokens)
    if not (plan.largest and data):
        sizes = f"a vocabulary of {model.vocab_size:,} and a context of {model.context:,}"
        assumptions.insert(0, f"The shape is for {sizes}.")
    surface = fit.surface(decision.law)
    loss, low, high = surface.predict(size, tokens, unique)[["loss", "low", "high"]].iloc[0]
    return BuiltRun(
        model=model,
        target_params=target,
        settings=settings,
        train=train,
        size=size,
        flops=tokens * per_token,
        unique_tokens=unique if unique and unique < tokens else None,
        loss=loss,
        low=low,
        high=high,
        notes=tuple(notes),
        assumptions=tuple(assumptions),
    )


def _data_notes(plan: Blueprint, data: DataSpec, tokens: int, unique: float) -> Iterator[str]:
    if plan.largest and plan.largest.description.row.measure not in (None, data.measure):
        yield (
            f"{data.name} is scored on other text or another tokenizer than the sweep was, so the"
            " run's loss will not compare with the forecast."
        )
    if min(tokens, unique) <= 1.001 * data.epoch_tokens:
        return
    supply, epochs = format_quantity(data.epoch_tokens), tokens / data.epoch_tokens
    shortage = f"{data.name} has {supply} tokens, and this run needs"
    if epochs <= HARMLESS_EPOCHS:
        yield f"{shortage} {epochs:.2f} epochs over them; its loss allows for that."
    else:
        yield (
            f"{shortage} {format_quantity(min(tokens, unique))}. Add data, or plan for repeating it"
            f" with --unique-tokens {supply}."
        )


def _size(model: ModelSpec, decision: Decision) -> int:
    counts = count_params(model).model_dump()
    return counts.get(decision.params_count, counts["params"])


def _nearest_model(decision: Decision, plan: Blueprint) -> tuple[int, ModelSpec]:
    """Shapes are asked for by `params`, while the law may count parameters otherwise."""
    vocab_size = plan.vocab_size or _usual_vocab(decision.params)
    target, model = _buildable(decision.params, decision, plan, vocab_size)
    for _ in range(8):
        wanted = decision.params + count_params(model).params - _size(model, decision)
        if abs(wanted / target - 1) < 0.01 or _size(model, decision) == count_params(model).params:
            break
        target, model = _buildable(max(wanted, target / 2), decision, plan, vocab_size)
    return target, model


def _usual_vocab(params: float) -> int:
    """GPT-2's, unless its embedding would be most of the model."""
    if params > 3e7:
        return USUAL_VOCAB
    return max(BYTE_VOCAB, 2 ** math.floor(math.log2(params ** (2 / 3) / 4)))


def _buildable(
    params: float, decision: Decision, plan: Blueprint, vocab_size: int
) -> tuple[int, ModelSpec]:
    """The first size outwards from `params` that the ladder has and the limit allows."""
    start = min(max(params, 4 * vocab_size), _LARGEST)
    problem = f"none is within the limit of {format_quantity(decision.limits.max_params)}"
    for step in sorted(range(-_MOST_STEPS, _MOST_STEPS), key=abs):
        target = round(parse_quantity(format_quantity(start * _STEP**step)))
        try:
            model = resolve_model(plan.model, vocab_size, target, plan.code_folder)
        except NoSuchSize as error:
            problem = problem if step else str(error).removeprefix("grid.params: ")
            continue
        if _size(model, decision) <= decision.limits.max_params:
            return target, model
    raise UserError(
        f"cannot build a model of about {format_quantity(params)} parameters: {problem}"
    )
