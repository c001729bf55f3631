"""Before a trunk trains: do its compiled bf16 loss and gradients agree with plain fp32?

A faulty kernel rarely raises an error. It trains a slightly worse model, and bends the law.
"""

import platform
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scaling.data.batches import IGNORED, Batch, training_batches
from scaling.model import build_model, checkpoint_activations
from scaling.spec.cost.placement import Placement
from scaling.spec.run import RunSpec
from scaling.train.loss import ModelWithLoss
from scaling.train.ranks import Ranks
from scaling.train.step import build_module
from scaling_base.errors import UserError

LOSS_TOLERANCE, GRADIENT_TOLERANCE = 0.01, 0.25
NEGLIGIBLE_GRADIENT = 0.01
"""Of the whole gradient's norm. Rounding may swamp a tensor that is smaller than this."""
DEPTH, TARGETS, SAMPLED_ENTRIES = 2, 256, 2**20


class Outcome(NamedTuple):
    loss: float
    gradients: dict[str, Tensor]
    """An even sample of each weight's."""


def self_check(spec: RunSpec, placement: Placement, ranks: Ranks) -> None:
    """Raises a UserError that names the cause.

    The model is new, and two blocks deep, since further blocks run the same kernels. It gets a
    real micro-batch, so that what is compiled here is what trains, but only a few of the targets
    are scored, so that plain fp32 needs only their examples.
    """
    bf16 = spec.train.precision == "bf16"
    if not (bf16 or placement.compile) or (spec.model.custom and placement.zero_stage == 3):
        return
    if not spec.model.custom:  # A user's class may not build at another depth.
        depths = {
            name: min(DEPTH, getattr(spec.model, name)) for name in ("depth", "encoder_depth")
        }
        spec = spec.model_copy(update={"model": spec.model.model_copy(update=depths)})
    rows, examples = _micro_batch(spec, placement, ranks)
    few_rows = Batch._make(None if array is None else array[examples] for array in rows)
    exact = _plain_fp32(spec, ranks, few_rows)

    def disagreement(compiled: bool) -> str | None:
        module = build_module(
            spec, placement.model_copy(update={"compile": compiled}), ranks.on_gpu
        )
        found = _outcome(spec, module, ranks, lambda: module(*ranks.on_device(*rows)).objective)
        return _disagreement(found, exact)

    if found := disagreement(placement.compile):
        if placement.compile and not (bf16 and disagreement(compiled=False)):
            cause, fix = "compiled code", "resources.compile: false"
        else:
            cause, fix = "bf16", "train.precision: fp32"
        raise UserError(
            f"on {platform.node()}, {cause} disagrees with plain fp32 ({found}); set {fix}, or "
            "resources.self_check: false if the model is meant to be that sensitive"
        )


def _micro_batch(spec: RunSpec, placement: Placement, ranks: Ranks) -> tuple[Batch, list[int]]:
    """This rank's first, scored only in the examples that are also returned: the first and last."""
    batch = training_batches(spec.data, spec.train.batch_tokens, spec.train.seed).at(0)
    start, stop = ranks.share(batch.examples, placement.micro_batch)[0]
    rows = batch.rows(start, stop) if stop > start else batch.rows(0, 1)
    examples = sorted({0, len(rows.inputs) - 1})
    targets = np.full_like(rows.targets, IGNORED)
    for example in examples:
        scored = np.flatnonzero(rows.targets[example] != IGNORED)[::-1]
        kept = scored[:: 1 + len(scored) * len(examples) // TARGETS]
        targets[example, kept] = rows.targets[example, kept]
    return rows._replace(targets=targets), examples


def _plain_fp32(spec: RunSpec, ranks: Ranks, rows: Batch) -> Outcome:
    torch.manual_seed(spec.train.seed)
    module = ModelWithLoss(build_model(spec.model), bf16=False, smoothing=0)
    checkpoint_activations(module.model)  # Or a long context could need more than training does.
    is_scored = rows.targets != IGNORED
    places, targets = ranks.on_device(np.flatnonzero(is_scored), rows.targets[is_scored])
    inputs = ranks.on_device(rows.inputs, rows.source, rows.source_mask)

    def loss() -> Tensor:
        logits, smoothing = module.logits_at(places, *inputs), spec.train.label_smoothing
        return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)

    return _outcome(spec, module, ranks, loss)


def _outcome(spec: RunSpec, module: nn.Module, ranks: Ranks, loss: Callable[[], Tensor]) -> Outcome:
    module.to(ranks.device)
    if spec.model.dropout or spec.model.custom:  # Compiled code draws other random numbers.
        for part in module.modules():
            part.training = isinstance(part, nn.RNNBase)  # cuDNN needs it for a backward pass.
    gradients: dict[str, Tensor] = {}
    names: dict[Tensor, str] = {
        weight: name for name, weight in module.named_parameters() if weight.requires_grad
    }

    def sample_and_free(weight: Tensor) -> None:
        if weight.grad is None:
            return
        stride = 1 + 2 * (weight.numel() // SAMPLED_ENTRIES)
        gradients[names[weight]] = weight.grad.flatten()[::stride].cpu() * stride**0.5
        weight.grad = None

    hooks = [weight.register_post_accumulate_grad_hook(sample_and_free) for weight in names]
    (value := loss()).backward()
    for hook in hooks:
        hook.remove()
    module.to_empty(device="meta")  # Its reference cycles would keep the GPU's memory.
    return Outcome(value.item(), gradients)


def _disagreement(found: Outcome, exact: Outcome) -> str | None:
    if not abs(found.loss - exact.loss) <= LOSS_TOLERANCE * exact.loss:
        return f"the loss is {found.loss:.4g} against {exact.loss:.4g}"
    least = NEGLIGIBLE_GRADIENT * nn.utils.get_total_norm(exact.gradients.values())
    for name, gradient in exact.gradients.items():
        error = (found.gradients.get(name, 0) - gradient).norm() / gradient.norm().clamp(min=least)
        if not error <= GRADIENT_TOLERANCE:
            return f"the gradient of {name.removeprefix('model.')} is off by {error:.0%}"
    return None
