"""The processes that train one run together."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from scaling.spec.cost.hardware import BrokenGpuError
from scaling.train.rendezvous import FolderStore
from scaling_base.errors import UserError, first_line

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device
    store: dist.Store
    """Held here because torch keeps no reference to a store that is written in Python."""

    @property
    def first(self) -> bool:
        return self.rank == 0

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def gpu_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.on_gpu else "cpu"

    @property
    def generator(self) -> torch.Generator:
        """The one that dropout draws from."""
        if self.on_gpu:
            return torch.cuda.default_generators[self.device.index]
        return torch.default_generator

    def on_device(self, *arrays: np.ndarray | None) -> list[Any]:
        """A tensor for each array, copied without waiting for the device."""

        def copied(array: np.ndarray) -> torch.Tensor:
            tensor = torch.from_numpy(array)
            return tensor.pin_memory().to(self.device, non_blocking=True) if self.on_gpu else tensor

        return [None if array is None else copied(array) for array in arrays]

    def add_up_later(self, tensor: torch.Tensor) -> Callable[[], list[float]]:
        """Starts the sum over all ranks. The function returned waits for no later work."""
        if self.count > 1:
            dist.all_reduce(tensor)
        if not self.on_gpu:
            return tensor.tolist
        on_host, copied = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
        copied.record()

        def read() -> list[float]:
            copied.synchronize()
            return on_host.tolist()

        return read

    def add_up(self, tensor: torch.Tensor) -> list[float]:
        return self.add_up_later(tensor)()

    def meet(self) -> None:
        """Waits for every rank. Under NCCL, a broadcast returns on its sender before it is sent."""
        self.add_up(torch.zeros(1, device=self.device))

    def from_first(self, value: Value) -> Value:
        """The first rank's value, once it has got this far."""
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box, src=0)
        return box[0]

    def share(self, examples: int, micro_batch: int) -> list[tuple[int, int]]:
        """This rank's rows, in as many pieces as every other rank has. Some may be empty."""
        pieces = -(-examples // (self.count * micro_batch))
        edges = [
            examples * (self.rank * pieces + i) // (self.count * pieces) for i in range(pieces + 1)
        ]
        return list(pairwise(edges))


def join_ranks(
    rank: int, count: int, local_rank: int, on_gpu: bool, rendezvous: Path, timeout_seconds: float
) -> Ranks:
    """Meets through files, so that no port is taken and jobs on one node cannot collide."""
    os.environ.update(LOCAL_RANK=str(local_rank), RANK=str(rank), WORLD_SIZE=str(count))
    device = start_gpu(local_rank) if on_gpu else torch.device("cpu")
    if not on_gpu:
        os.environ["DS_ACCELERATOR"] = "cpu"
    # NCCL's debugging aid would have every rank list the rendezvous folder once a second.
    os.environ.setdefault("TORCH_NCCL_DUMP_ON_TIMEOUT", "0")
    timeout = timedelta(seconds=timeout_seconds)
    store = FolderStore(rendezvous, timeout) if count > 1 else dist.HashStore()
    dist.init_process_group(
        "nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=count, timeout=timeout
    )
    return Ranks(rank, count, device, store)


def start_gpu(index: int) -> torch.device:
    """Whatever keeps a GPU from its first sum is the node's fault, and not a run's."""
    if not torch.backends.cuda.is_built():
        raise UserError(
            f"this job asked for GPUs, but torch {torch.__version__} cannot use any; "
            "install a GPU build of torch, or set gpus_per_node: 0 for a CPU partition"
        )
    device = torch.device("cuda", index)
    try:
        torch.cuda.set_device(device)
        torch.ones(1, device=device).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        raise BrokenGpuError(f"GPU {index} does not start ({first_line(error)})") from error
    return device
