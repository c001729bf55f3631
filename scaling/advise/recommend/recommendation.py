"""The answer of `recommend`: the law's optimum, and the run that can be trained for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from scaling.advise.export import Exported, export_run
from scaling.advise.recommend.blueprint import Blueprint
from scaling.advise.recommend.building import BuiltRun
from scaling.advise.recommend.machine import DAY, Quote
from scaling.advise.recommend.run_file import write_run_file
from scaling.advise.request import Request
from scaling.advise.sweep_files import untrusted
from scaling.spec.cost.placement import Placement
from scaling.spec.counts import count_params
from scaling.spec.data import DataSpec
from scaling_base.errors import UserError
from scaling_base.files import user_path
from scaling_base.quantities import format_quantity as amount
from scaling_laws.decision import Decision
from scaling_laws.design.gaussian_process import HARMLESS_EPOCHS
from scaling_laws.result import Fit
from scaling_laws.scores.forecast import ScoreForecast, describe_score
from scaling_laws.wording import Stated, Statement, format_loss

_SHAPE = {"family", "width", "depth", "encoder_depth", "heads", "kv_heads", "ff_width"}


@dataclass(frozen=True, repr=False)
class Recommendation(Stated):
    decision: Decision
    """The law's continuous answer."""
    run: BuiltRun | None
    """The nearest run that can be built. None where `no_shape` says why there is none."""
    request: Request
    blueprint: Blueprint
    fit: Fit
    no_shape: str | None = None
    notes: tuple[str, ...] = ()
    scores: ScoreForecast | None = None

    @property
    def booking(self) -> Quote | None:
        return self.run.quote if self.run else None

    @cached_property
    def unique_tokens(self) -> float | None:
        """The data that the run repeats, if it does."""
        tokens, data = self._built.tokens, self.blueprint.data
        unique = self.decision.limits.unique_tokens or math.inf
        if data and tokens <= HARMLESS_EPOCHS * data.epoch_tokens:
            unique = min(unique, data.epoch_tokens)
        return unique if unique < tokens else None

    @cached_property
    def forecast(self) -> dict[str, float]:
        """The `loss` of the run as built, with `low` and `high` for its 90% interval."""
        run, surface = self._built, self.fit.surface(self.decision.law)
        row = surface.predict(run.size, run.tokens, self.unique_tokens).iloc[0]
        return {name: float(row[name]) for name in ("loss", "low", "high")}

    @cached_property
    def score(self) -> dict[str, Any]:
        """The columns of `ScoreForecast.predict` for the decision, if a score was asked for."""
        best = self.decision
        return self._score_at(best.params, best.tokens, best.limits.unique_tokens)

    def summary(self) -> dict[str, Any]:
        statement, shape = self.statement(), None
        if run := self.run:
            shape = {
                **run.model.model_dump(include=_SHAPE | {"context", "vocab_size"}),
                **count_params(run.model).model_dump(exclude={"params_encoder", "params_decoder"}),
                **run.train.model_dump(include={"lr", "batch_tokens", "steps", "warmup_steps"}),
                "tokens": run.tokens,
                "flops": run.flops,
                **self.forecast,
                **self._score_at(run.size, run.tokens, self.unique_tokens),
                **run.quote.summary(),
            }
        return self.decision.summary() | {
            **self.score,
            "shape": shape,
            "notes": statement.notes,
            "assumptions": statement.assumptions,
            "warnings": list(self.fit.warnings),
        }

    def statement(self) -> Statement:
        said = self.decision.statement()
        if self.scores:
            fact = self.scores.column, describe_score(self.score)
            said = replace(
                said,
                facts=[*said.facts[:3], fact, *said.facts[3:]],
                notes=[*self.scores.notes, *said.notes],
                assumptions=[*said.assumptions, self.scores.assumption],
            )
        if not (run := self.run):
            no_shape = f"No shape is given: {self.no_shape}."
            return replace(said, notes=[*said.notes, *self.notes, no_shape])
        return replace(
            said,
            facts=[*said.facts, *self._facts(run)],
            notes=[*said.notes, *self.notes, *self._notes(run)],
            assumptions=[*said.assumptions, *self._assumptions(run)],
        )

    def write(self, path: str | Path) -> Path:
        """Writes a sweep file for the run, with its forecast frozen in it."""
        run, plan = self._built, self.blueprint
        if not run.quote.resources:
            raise UserError(f"{_too_large(run)}; use --export, or give --gpus for a size that fits")
        forecast = self.forecast | {
            name: getattr(self.decision, name) for name in ("law", "params_count", "loss_name")
        }
        return write_run_file(user_path(path), run, plan, self.unique_tokens, forecast)

    def export(self, folder: str | Path) -> Exported:
        """Writes the run as configs for transformers, OLMo-core and torchtitan."""
        run, plan, preface = self._built, self.blueprint, self.describe()
        if plan.largest and plan.untrusted:
            raise untrusted(plan.untrusted, plan.largest)
        if plan.has_own_trainer:
            preface += "\n\nYour own trainer ran the sweep, and its model and recipe may differ."
        placement = run.quote.placement
        if not placement and run.quote.gpu != "cpu":  # Its memory is unknown, so use the least.
            placement = Placement(
                nodes=run.quote.gpus,
                ranks_per_node=1,
                zero_stage=3,
                micro_batch=1,
                activation_checkpointing=True,
                compile=False,
            )
        return export_run(user_path(folder), run.model, run.train, placement, run.data, preface)

    @property
    def _built(self) -> BuiltRun:
        if not self.run:
            raise UserError(f"there is no shape to hand over: {self.no_shape}")
        return self.run

    def _score_at(self, params: float, tokens: float, unique: float | None) -> dict[str, Any]:
        return self.scores.at(params, tokens, unique) if self.scores else {}

    def _facts(self, run: BuiltRun) -> Iterator[tuple[str, str]]:
        model, train = run.model, run.train
        depth = f"{model.encoder_depth} + {model.depth}" if model.encoder_depth else model.depth
        shape = f"{amount(run.size)} {model.family}: width {model.width:,}, depth {depth}"
        if model.heads:
            heads = "1 head" if model.heads == 1 else f"{model.heads} heads"
            if model.kv_heads < model.heads:
                heads += f" ({model.kv_heads} for keys and values)"
            shape += f", {heads}, feed-forward {model.ff_width:,}"
        yield "Shape", shape
        loss = f"{self.decision.loss_label.lower()} of {format_loss(self.forecast['loss'])}"
        steps = f"{train.steps:,} steps of {amount(train.batch_tokens)} tokens"
        yield (
            "Training",
            f"{amount(run.tokens)} tokens, in {steps} at learning rate {train.lr:.3g}, to a {loss}",
        )
        yield "Time", run.quote.describe()

    def _notes(self, run: BuiltRun) -> Iterator[str]:
        plan, request, quote = self.blueprint, self.request, run.quote
        if plan.untrusted:
            yield (
                f"The shape is that of the built-in {run.model.family}. With --trust-code it is"
                f" counted with {plan.untrusted}, which runs that code."
            )
        if not 0.85 < run.size / self.decision.params < 1.15:
            yield "No model of this design is near the best size; the shape is the nearest."
        if not quote.resources:
            yield f"This needs a trainer that splits layers between GPUs: {_too_large(run)}."
        if request.gpus and quote.gpus < request.gpus:
            yield f"The batch can keep only {quote.gpus:,} of the {request.gpus:,} GPUs at work."
        if request.days and quote.seconds > request.days * DAY:
            yield "No number of GPUs that the batch can keep at work meets the deadline."
        if run.batch_growth > 1.5:
            yield (
                f"The batch is {run.batch_growth:.1f} times the recipe's, so that every GPU has a"
                " sequence. That may cost some loss, which the forecast does not include."
            )
        if plan.data:
            yield from self._data_notes(run, plan.data)

    def _data_notes(self, run: BuiltRun, data: DataSpec) -> Iterator[str]:
        largest = self.blueprint.largest
        if largest and largest.description.row.measure not in (None, data.measure):
            yield (
                f"{data.name} is scored on other text or another tokenizer than the sweep was, so"
                " the run's loss will not compare with the forecast."
            )
        needed = min(run.tokens, self.decision.limits.unique_tokens or math.inf)
        if needed <= 1.001 * data.epoch_tokens:
            return
        supply, epochs = amount(data.epoch_tokens), run.tokens / data.epoch_tokens
        shortage = f"{data.name} has {supply} tokens, and this run needs"
        if epochs <= HARMLESS_EPOCHS:
            yield f"{shortage} {epochs:.2f} epochs over them; its loss allows for that."
        else:
            yield (
                f"{shortage} {amount(needed)}. Add data, or plan for repeating it with"
                f" --unique-tokens {supply}."
            )

    def _assumptions(self, run: BuiltRun) -> Iterator[str]:
        plan, model = self.blueprint, run.model
        if not (plan.largest and plan.data):
            yield (
                f"The shape is for a vocabulary of {model.vocab_size:,} and a context of"
                f" {model.context:,}, and is charged its own FLOPs, attention included."
            )
        if self.request.kv_heads:
            yield "Grouped-query attention leaves the loss at a given size as it was in the runs."
        yield from run.origins
        yield run.quote.assumption


def _too_large(run: BuiltRun) -> str:
    return (
        f"our own training loop cannot hold {amount(run.size)} parameters at a context of"
        f" {run.model.context:,} in the memory of {run.quote.gpu.upper()}s"
    )
