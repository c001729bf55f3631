"""Compiles a model block by block, and keeps what was compiled for the rest of the sweep.

Blocks of one shape share one graph, so compiling takes no longer for a deep model. Each block
also hands over its gradients as soon as it has them, which lets ZeRO-2 free them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from scaling.data.batches import IGNORED
from scaling.spec.cost.placement import Placement
from scaling.spec.record import digest
from scaling.spec.run import RunSpec
from scaling.train.loss import Loss, ModelWithLoss
from scaling_base.files import replacing

ALIGNMENT = 8
_aten = torch.ops.aten
_WORTH_KEEPING = [
    _aten.mm.default,
    _aten.addmm.default,
    _aten.native_dropout.default,
    _aten._scaled_dot_product_flash_attention.default,
    _aten._scaled_dot_product_flash_attention_for_cpu.default,
    _aten._scaled_dot_product_efficient_attention.default,
    _aten._scaled_dot_product_cudnn_attention.default,
]
_keep_only_products = partial(create_selective_checkpoint_contexts, _WORTH_KEEPING)


def compile_by_block(module: ModelWithLoss, spec: RunSpec) -> None:
    ragged = spec.data.objective == "translation"

    def compiled(function: Callable[..., Any], varying: tuple[int, ...]) -> Callable[..., Any]:
        static = torch.compile(function, dynamic=False)
        return partial(_at_any_size, static, varying) if ragged else static

    if ragged:
        padded = partial(_padded, module.forward, spec.model.context)
        module.forward = padded  # type: ignore[method-assign]
    module.chunk_loss = compiled(module.chunk_loss, varying=(0, 2))
    module.logits_loss = compiled(module.logits_loss, varying=(0, 1))
    blocks = [
        block
        for name, layers in module.model.named_modules()
        if name.rpartition(".")[2] == "blocks"
        for block in layers.children()
    ]
    # A user's block may have side effects, which recomputation would repeat.
    run = compiled(_run if spec.model.custom else _run_lean, varying=(1, 2, 3))
    # Compiling the modules themselves would trace DeepSpeed's hooks on them too.
    for block in blocks or [module.model]:
        if "forward" not in vars(block):  # `_run` would pass over one that the user has replaced.
            block.forward = partial(run, block)


def _run(block: nn.Module, *arguments: Any, **keywords: Any) -> Any:
    return type(block).forward(block, *arguments, **keywords)


def _run_lean(block: nn.Module, *arguments: Any) -> Any:
    """Norms, rotations and activations are computed again in the backward pass, which has to read
    their inputs anyway. That saves memory, and repeats no matrix product."""
    return checkpoint(_run, block, *arguments, use_reentrant=False, context_fn=_keep_only_products)


def _at_any_size(
    function: Callable[..., Any], varying: tuple[int, ...], *arguments: Any, **keywords: Any
) -> Any:
    """Batches of sentence pairs differ in shape at every step, and must share one graph. `varying`
    gives the positions of the arguments that hold a batch."""
    for tensor in _tensors_in(tuple(each for at, each in enumerate(arguments) if at in varying)):
        torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.ndim)))
    return function(*arguments, **keywords)


def _tensors_in(values: tuple[Any, ...]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple):
            yield from _tensors_in(value)


def _padded(
    forward: Callable[..., Loss],
    context: int,
    inputs: Tensor,
    targets: Tensor,
    source: Tensor,
    source_mask: Tensor | None,
) -> Loss:
    """A batch with no mask, with one example, or with a length that attention must align would
    each need a graph of its own."""

    def pad(tensor: Tensor, value: int) -> Tensor:
        length = tensor.shape[1]
        longer = F.pad(tensor, (0, min(-length % ALIGNMENT, context - length)), value=value)
        return longer if len(tensor) > 1 else longer.repeat(2, 1)

    if source_mask is None:
        source_mask = torch.ones_like(source, dtype=torch.bool)
    padded_targets = pad(targets, IGNORED)
    if len(targets) == 1:
        padded_targets[1].fill_(IGNORED)
    return forward(pad(inputs, 0), padded_targets, pad(source, 0), pad(source_mask, False))


class CompileCache:
    """One file in the sweep folder for each shape of block. torch's own cache stays on the node,
    since it relies on locks that a shared file system may lack."""

    def __init__(self, folder: Path, spec: RunSpec, placement: Placement, gpu: str) -> None:
        shape = [
            spec.model.model_dump(mode="json", exclude={"depth", "encoder_depth"}),
            spec.data.objective,
            spec.train.model_dump(include={"batch_tokens", "precision", "label_smoothing"}),
            [placement.ranks, placement.micro_batch, gpu, torch.__version__],
        ]
        self.used, self.file = placement.compile, folder / f"{digest(shape)}.bin"

    def load(self) -> None:
        if self.used and self.file.exists():
            torch.compiler.load_cache_artifacts(self.file.read_bytes())

    def save(self) -> None:
        if not self.used or self.file.exists():
            return
        if artifacts := torch.compiler.save_cache_artifacts():
            with replacing(self.file) as scratch:
                scratch.write_bytes(artifacts[0])
