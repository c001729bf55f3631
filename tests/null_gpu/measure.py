"""Takes a few training steps of any size on the null GPU, without values, and counts what they do.

Each case runs in a forked process, so a case sees no other's memory or compiled code.
"""

import ctypes
import mmap
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

MAP_NORESERVE = 0x4000
WITHOUT_VALUES = {"NULL_SHADOW_LIMIT": "64", "NULL_COPY_LIMIT": "1e5", "NULL_NCCL_SOLO": "1"}


class Measured(NamedTuple):
    peak_bytes: int
    first_step_seconds: float
    """Mostly compilation, which is real."""
    launches: int
    """Of kernels in the last step; likewise the next."""
    waits: int
    graphs: int
    later_graphs: int
    """Compiled after the first step."""
    graph_breaks: int


def counter(name):
    return ctypes.c_long.in_dll(ctypes.CDLL(None), f"null_{name}").value


def waits_so_far():
    return counter("drains") + counter("event_waits")


def in_new_process(function, *arguments, **environment):
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    import torch._dynamo  # noqa: F401 - once, for every fork

    with (
        patch.dict(os.environ, WITHOUT_VALUES | environment),
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process,
    ):
        return process.submit(function, *arguments).result()


def count(step, steps=2, then=lambda: None):
    """`step(number)` takes one."""
    import torch
    from torch._dynamo.utils import counters

    began = time.monotonic()
    step(0)
    seconds, graphs = time.monotonic() - began, counters["stats"]["unique_graphs"]
    for number in range(1, steps):
        launches, waits = counter("launches"), waits_so_far()
        step(number)
    launches, waits = counter("launches") - launches, waits_so_far() - waits
    later_graphs = counters["stats"]["unique_graphs"] - graphs
    then()
    breaks = sum(counters["graph_break"].values())
    peak = torch.cuda.max_memory_allocated()
    return Measured(peak, seconds, launches, waits, graphs, later_graphs, breaks)


def untouched(build):
    """Like `build`, but the model's weights take no host memory, since nothing writes them."""
    import torch

    def build_untouched(*arguments):
        with torch.device("meta"):
            model = build(*arguments)
        return model.to_empty(device="cpu")

    return build_untouched


def flatten(tensors):
    """DeepSpeed flattens the weights on the host if the GPU has no room for a second copy."""
    import torch

    if tensors[0].is_cuda:
        return torch._utils._flatten_dense_tensors(tensors)
    size = sum(tensor.nbytes for tensor in tensors)
    untouched_pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
    return torch.frombuffer(untouched_pages, dtype=tensors[0].dtype)


def alone_among(ranks, timeout_seconds=600):
    """The first rank of so many, whose collectives return at once."""
    from scaling.train.ranks import join_ranks

    rendezvous = Path(tempfile.mkdtemp(dir=os.environ["NULL_NCCL_DIR"]))
    return join_ranks(0, ranks, 0, True, rendezvous, timeout_seconds)


def measure(spec, placement, steps=2, **environment):
    """Our trainer: some steps, then scoring. It raises if the GPU's memory does not suffice."""
    return in_new_process(_measure, spec, placement, steps, **environment)


def _measure(spec, placement, steps):
    ranks = alone_among(placement.ranks)
    from scaling.data.batches import training_batches
    from scaling.train import step

    with (
        patch.object(step, "build_model", untouched(step.build_model)),
        patch("deepspeed.runtime.zero.stage_1_and_2._flatten_dense_tensors", flatten),
    ):
        trainer = step.Trainer(spec, placement, ranks, None)
    # Memory is at its peak from the second micro-batch on, so further ones would only take time.
    most_tokens = round(2 * placement.micro_batch * placement.ranks * spec.data.example_tokens)
    batches = training_batches(spec.data, min(spec.train.batch_tokens, most_tokens), seed=0)
    return count(
        lambda number: trainer.step(batches.at(number), number, 1e-3),
        steps,
        then=lambda: trainer.score(batches.at(0)),
    )
