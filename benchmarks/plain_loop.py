"""The baseline: transformers' Llama or T5 in a plain PyTorch loop, each run from scratch.

It has our initial weights, batches and schedule, so the losses can be compared. It also has all
that a careful researcher would give it: SDPA, bf16 autocast, fused AdamW, the loss compiled with
the model, no wait for the GPU between steps, and one process and compilation for many runs.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from scaling.data.batches import GlobalBatch, training_batches, validation_sets
from scaling.infer.architectures import to_transformers
from scaling.model import build_model
from scaling.spec.run import RunSpec
from scaling.spec.schedule import learning_rate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build(spec: RunSpec) -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(spec.train.seed)
    ours = build_model(spec.model).state_dict()
    config, weights = to_transformers(spec.model, ours)
    architecture = getattr(transformers, config["architectures"][0])
    with torch.device(DEVICE):
        model = architecture(architecture.config_class(**config, use_cache=False))
    model.load_state_dict(weights, strict=False)  # A tied matrix is there under one name.

    # T5 stores some weights at another scale, at which the same updates need another rate.
    _, scales = to_transformers(spec.model, {n: torch.ones(len(x)) for n, x in ours.items()})
    groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        groups.setdefault((scales[name][0].item(), weight.ndim > 1), []).append(weight)
    settings = [
        {"params": group, "scale": scale, "weight_decay": decays * spec.train.weight_decay / scale}
        for (scale, decays), group in groups.items()
    ]
    betas = spec.train.beta1, spec.train.beta2
    return model, torch.optim.AdamW(settings, betas=betas, fused=True)


def nats(model: nn.Module, bf16: bool, inputs: Tensor, targets: Tensor, *source: Tensor) -> Tensor:
    with torch.autocast(DEVICE, torch.bfloat16, bf16):
        logits = (model(*source, decoder_input_ids=inputs) if source else model(inputs)).logits
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum")


@cache
def compiled_nats() -> Any:
    return torch.compile(nats, dynamic=False)


def pieces(batch: GlobalBatch, micro_batch: int) -> Iterator[list[Tensor]]:
    for start in range(0, batch.examples, micro_batch):
        rows = batch.rows(start, start + micro_batch)
        tensors = [torch.from_numpy(array) for array in rows if array is not None]
        if DEVICE == "cuda":
            tensors = [tensor.pin_memory().to(DEVICE, non_blocking=True) for tensor in tensors]
        yield tensors


def clock() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.monotonic()


def stepper(
    spec: RunSpec,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    micro_batch: int,
    compiled: bool,
) -> Callable[[int], None]:
    recipe, weights = spec.train, list(model.parameters())
    loss_of = partial(compiled_nats() if compiled else nats, model, recipe.precision == "bf16")
    batches = training_batches(spec.data, recipe.batch_tokens, recipe.seed)

    def take(step: int) -> None:
        batch, lr = batches.at(step), learning_rate(recipe, step)
        for tensors in pieces(batch, micro_batch):
            (loss_of(*tensors) / batch.target_tokens).backward()
        nn.utils.clip_grad_norm_(weights, recipe.gradient_clip, foreach=True)
        for group in optimizer.param_groups:
            group["lr"] = lr * group["scale"]
        optimizer.step()
        optimizer.zero_grad()

    return take


def train(spec: RunSpec, micro_batch: int, compiled: bool) -> dict[str, Any]:
    began, recipe, bf16 = clock(), spec.train, spec.train.precision == "bf16"
    model, optimizer = build(spec)
    take = stepper(spec, model, optimizer, micro_batch, compiled)
    take(0)
    warm = clock()
    for step in range(1, recipe.steps):
        take(step)
    trained = clock()

    model.eval()
    (text,) = validation_sets(spec.data).values()
    with torch.no_grad():
        total = sum(nats(model, bf16, *rows).double() for rows in pieces(text, micro_batch))
    scored = clock()
    with tempfile.TemporaryFile() as file:
        torch.save([model.state_dict(), optimizer.state_dict()], file)
    ended = clock()
    return {
        "loss": float(total) / text.target_tokens,
        "steps": recipe.steps,
        "seconds": ended - began,
        "seconds_per_step": (trained - warm) / (recipe.steps - 1),
        "score_seconds": scored - trained,
        "save_seconds": ended - scored,
        "peak_gpu_bytes": torch.cuda.max_memory_allocated() if DEVICE == "cuda" else None,
    }
