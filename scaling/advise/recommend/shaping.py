"""The model that can be built nearest to a size, and what each of its tokens costs."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scaling.advise.recommend.blueprint import BYTE_VOCAB, USUAL_CONTEXT, USUAL_VOCAB, Blueprint
from scaling.data.expected import describe_expected
from scaling.spec.counts import count_params, training_flops
from scaling.spec.data import DataSettings, DataSpec, ExpectedData
from scaling.spec.model import ModelSpec
from scaling.spec.shapes import NoSuchSize, family_and_context, resolve_model
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity, parse_quantity
from scaling_laws.cost import Cost
from scaling_laws.result import Fit

STAND_IN_DATA = DataSettings(path=Path("corpus"))

_STEP = 1.02
_MOST_STEPS = 300
_LARGEST = 1e14
# A long context, or counted recomputation, can double what a dense model's token costs.
_LEAST_DENSE_COST, _MOST_DENSE_COST = 0.75, 2.5


@dataclass(frozen=True)
class Shape:
    model: ModelSpec
    target_params: int
    """What a sweep file's `params` must say to get this model."""
    size: int
    """Its parameters in the count that the law was fitted on."""
    data: DataSpec
    """The user's, or else plain text that stands for it."""
    flops_per_token: float


class Shaper:
    def __init__(self, plan: Blueprint, fit: Fit) -> None:
        self.plan, self.fit = plan, fit

    def nearest(self, params: float, tokens: float, most: float = math.inf) -> Shape:
        """`params` and `most` are in the law's count, which a sweep file's `params` may not be."""
        data = self.plan.data or self._stand_in(params, tokens)
        target, model = self._buildable(params, most, data)
        for _ in range(8):
            uncounted = count_params(model).params - self._size(model)
            if not uncounted or abs((params + uncounted) / target - 1) < 0.01:
                break
            target, model = self._buildable(max(params + uncounted, target / 2), most, data)
        return Shape(model, target, self._size(model), data, self._flops_per_token(model, data))

    def cost(self) -> Cost:
        """What these shapes cost, over the range of sizes that people train."""
        shapes = [self.nearest(size, math.inf) for size in np.geomspace(1e6, 1e12, 19)]
        costs = {float(shape.size): shape.flops_per_token for shape in shapes}
        return Cost(*zip(*sorted(costs.items()), strict=True))

    def unlike_the_runs(self, shape: Shape) -> str | None:
        """Why this shape cannot stand for a table's models, if their cost shows that."""
        if self.plan.largest or not self.fit.cost.params:
            return None
        theirs, ours = float(self.fit.cost.per_token(shape.size)), shape.flops_per_token
        least = min(ours, 6 * count_params(shape.model).params_nonembedding)
        if theirs < _LEAST_DENSE_COST * least:
            cause = "many of their parameters are in lookup tables or idle experts"
        elif theirs > _MOST_DENSE_COST * ours:
            cause = "their tokens are whole images, or their context is longer (see --context)"
        else:
            return None
        return (
            f"at this size the runs cost {theirs / shape.size:.2g} FLOPs for each parameter and"
            f" token, where a dense {shape.model.family} costs {ours / shape.size:.2g}; perhaps"
            f" {cause}"
        )

    def _stand_in(self, params: float, tokens: float) -> DataSpec:
        family, context = family_and_context(self.plan.model)
        if not (self.plan.largest or self.plan.model.context):
            context = 2 ** max(4, int(math.log2(min(USUAL_CONTEXT, tokens / 2000))))
        vocab_size = self.plan.vocab_size or _usual_vocab(params)
        plenty = ExpectedData(vocab_size=vocab_size, tokens=10**15)
        return describe_expected(plenty, STAND_IN_DATA, family, None, context)

    def _size(self, model: ModelSpec) -> int:
        counts = count_params(model)
        return getattr(counts, self.fit.params_count, counts.params)

    def _flops_per_token(self, model: ModelSpec, data: DataSpec) -> float:
        plan, size = self.plan, self._size(model)
        if plan.untrusted:
            return float(self.fit.cost.per_token(size))
        flops = training_flops(model, data.input_length, data.source_length) / data.example_tokens
        if not (plan.largest and plan.has_own_trainer):
            return flops
        # As `plan` counts it, corrected by what the trainer reported of its largest run.
        row, run = (
            plan.largest.description.row,
            self.fit.runs.sort_values(["params", "tokens"]).iloc[-1],
        )
        reported = float(run["flops"] / run["tokens"]) / (row.flops / row.tokens)
        return reported * (flops if plan.data else 6 * size)

    def _buildable(self, params: float, most: float, data: DataSpec) -> tuple[int, ModelSpec]:
        """The first size outwards from `params` that the ladder has and the limit allows."""
        settings = self.plan.model.model_copy(update={"context": data.context})
        start = min(max(params, 4 * data.vocab_size), _LARGEST)
        problem = f"none is within the limit of {format_quantity(most)}"
        for step in sorted(range(-_MOST_STEPS, _MOST_STEPS), key=abs):
            target = round(parse_quantity(format_quantity(start * _STEP**step)))
            try:
                model = resolve_model(settings, data.vocab_size, target, self.plan.code_folder)
            except NoSuchSize as error:
                problem = problem if step else str(error).removeprefix("grid.params: ")
                continue
            if self._size(model) <= most:
                return target, model
        raise UserError(
            f"cannot build a model of about {format_quantity(params)} parameters: {problem}"
        )


def _usual_vocab(params: float) -> int:
    """GPT-2's, unless its embedding would be most of the model."""
    if params > 3e7:
        return USUAL_VOCAB
    return max(BYTE_VOCAB, 2 ** math.floor(math.log2(params ** (2 / 3) / 4)))
