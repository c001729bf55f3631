"""The run that is handed over, in the terms that all trainers share."""

import json
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from scaling.spec.cost.placement import Placement
from scaling.spec.counts import count_params
from scaling.spec.data import DataSpec
from scaling.spec.model import NORM_EPSILON, ROTARY_BASE, ModelSpec
from scaling.spec.schedule import COSINE_FLOOR
from scaling.spec.training import ADAM_EPSILON, TrainSpec
from scaling_base.errors import UserError
from scaling_base.quantities import largest_divisor


@dataclass(frozen=True)
class Handover:
    files: dict[str, str]
    """The text of each, by its name."""
    instructions: str
    """The trainer's section of the README."""


class Run:
    def __init__(
        self, model: ModelSpec, train: TrainSpec, placement: Placement | None, data: DataSpec | None
    ) -> None:
        self.model, self.train, self.data = model, train, data
        sequence_tokens = data.example_tokens if data else model.context
        self.sequences = round(train.batch_tokens / sequence_tokens)
        self.planned_gpus = placement.ranks if placement else 1
        self.zero_stage = placement.zero_stage if placement else 0
        self.recompute = bool(placement and placement.activation_checkpointing)
        # Unlike ours, other trainers need every GPU and micro-batch to have the same share.
        self.gpus = largest_divisor(self.sequences, self.planned_gpus)
        share = self.sequences // self.gpus
        self.micro_batch = largest_divisor(share, placement.micro_batch if placement else 1)
        self.accumulation = share // self.micro_batch

    def require(self, **allowed: list[Any]) -> None:
        """Refuses a run with any setting of its model or training that is not among these."""
        settings = dict(self.model) | dict(self.train)
        if lacking := [
            f"{name}: {str(settings[name]).lower()}"
            for name, values in allowed.items()
            if settings[name] not in values
        ]:
            raise UserError(f"its config cannot express {'; '.join(lacking)}")

    def require_llama_like(self, **allowed: list[Any]) -> None:
        """For the trainers that have only decoders of that kind."""
        if self.model.custom:
            raise UserError("its config cannot express a custom class")
        self.require(family=["decoder"])
        self.require(
            positions=["rotary", "none"],
            norm_position=["pre"],
            activation=["swiglu"],
            attention=["causal", "sliding-window"],
            embedding_norm=[False],
            head_transform=[False],
            dropout=[0],
            optimizer=["adamw"],
            label_smoothing=[0],
            **allowed,
        )


def as_json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=2) + "\n"


def render(template: str, run: Run, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(f"{template}.jinja").render(
        run=run,
        model=run.model,
        train=run.train,
        params_total=count_params(run.model).params_total,
        adam_epsilon=ADAM_EPSILON,
        cosine_floor=COSINE_FLOOR,
        norm_epsilon=NORM_EPSILON,
        rotary_base=ROTARY_BASE,
        **values,
    )
