"""From a source and a budget to a run: its size, shape, settings, GPUs and sweep file."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from scaling.advise import sources
from scaling.advise.recommend.blueprint import Blueprint, DataFor, blueprint
from scaling.advise.recommend.building import BuiltRun, build_run
from scaling.advise.recommend.machine import Booking, Machine
from scaling.advise.recommend.run_file import write_run_file
from scaling.advise.request import Request
from scaling_base.errors import UserError
from scaling_base.files import user_path
from scaling_base.quantities import format_quantity as amount
from scaling_laws.api import Source
from scaling_laws.decision import Decision, decide, decide_each
from scaling_laws.optimum.frontier import Limits
from scaling_laws.result import Fit
from scaling_laws.tables.options import TableOptions
from scaling_laws.wording import Stated, Statement, format_loss


@dataclass(frozen=True, repr=False)
class Recommendation(Stated):
    decision: Decision
    """The law's continuous answer."""
    run: BuiltRun
    """The nearest run that can be built, with its own forecast."""
    booking: Booking
    blueprint: Blueprint
    fit: Fit
    notes: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        statement, booking = self.statement(), asdict(self.booking)
        del booking["assumption"]
        return self.decision.summary() | {
            "shape": self.run.summary() | booking,
            "notes": statement.notes,
            "assumptions": statement.assumptions,
            "warnings": list(self.fit.warnings),
        }

    def statement(self) -> Statement:
        run, model, train = self.run, self.run.model, self.run.train
        depth = f"{model.encoder_depth} + {model.depth}" if model.encoder_depth else model.depth
        shape = f"{amount(run.size)} {model.family}: width {model.width:,}, depth {depth}"
        if model.heads:
            heads = "1 head" if model.heads == 1 else f"{model.heads} heads"
            shape += f", {heads}, feed-forward {model.ff_width:,}"
        training = (
            f"{train.steps:,} steps of {amount(train.batch_tokens)} tokens at learning rate"
            f" {train.lr:.3g}, to a {self.decision.loss_label.lower()} of {format_loss(run.loss)}"
        )
        said = self.decision.statement()
        built = [("Shape", shape), ("Training", training), ("Time", self.booking.describe())]
        return replace(
            said,
            facts=[*said.facts, *built],
            notes=[*said.notes, *run.notes, *self.notes],
            assumptions=[*said.assumptions, *run.assumptions, self.booking.assumption],
        )

    def write(self, path: str | Path) -> Path:
        """Writes a sweep file for the run, with its forecast frozen in it."""
        return write_run_file(user_path(path), self.run, self.blueprint, self.decision)


class Adviser:
    """Answers one request, or the same request at other budgets."""

    def __init__(
        self,
        source: Source,
        fit: Fit,
        request: Request,
        law: str | None = None,
        data_for: DataFor | None = None,
    ) -> None:
        if fit.refusal:
            raise UserError(fit.refusal)
        self.fit, self.request, self.law = fit, request, law
        self.machine = Machine(fit.runs, request)
        self.blueprint = blueprint(source, fit, request, data_for)
        self.limits = Limits(
            request.inference_tokens or 0,
            request.unique_tokens,
            min(request.max_params or math.inf, self.machine.largest_model),
        )

    def answer(self) -> Recommendation:
        flops = self._budget()
        decision = decide(self.fit, flops, loss=self.request.loss, law=self.law, limits=self.limits)
        return self._build(decision)

    def answers(self, budgets: Sequence[float]) -> list[Recommendation]:
        return list(map(self._build, decide_each(self.fit, budgets, self.law, self.limits)))

    def _budget(self) -> float | None:
        if not (hours := self.request.hours):
            return self.request.flops
        # The budget decides the size, and the size the MFU.
        frontier, params = self.fit.frontier(self.law, self.limits), 1e9
        for _ in range(6):
            params = float(frontier.best_params(self.machine.flops_in(hours, params)))
        return self.machine.flops_in(hours, params)

    def _build(self, decision: Decision) -> Recommendation:
        run = build_run(decision, self.fit, self.blueprint)
        booking = self.machine.book(decision.params, run.flops, run.train.batch_tokens)
        notes = []
        if decision.params > 0.999 * self.machine.largest_model:
            notes.append("The size is the most that fits in these GPUs' memory; more would help.")
        return Recommendation(decision, run, booking, self.blueprint, self.fit, tuple(notes))


def recommend(
    source: Source,
    request: Request | None = None,
    *,
    law: str | None = None,
    options: TableOptions | None = None,
    data_for: DataFor | None = None,
    **choices: Any,
) -> Recommendation:
    """What to train. `choices` are the fields of `Request`, such as `flops`, and of `options`."""
    request = sources.with_choices(request or Request(), choices)
    if not request.budgets:
        raise UserError(
            "give a budget (--flops, --gpu-hours, --money, or --gpus with --days) or a --loss"
        )
    fit = sources.fit(source, options, **choices)
    return Adviser(source, fit, request, law, data_for).answer()
