"""The GPUs that estimates and MFU know, and the hardware that a plan is made for."""

import re
from typing import NamedTuple

from scaling_base.errors import UserError, suggest


class BrokenGpuError(RuntimeError):
    """A node's GPU or driver is at fault, so the same run may well train on another node."""


class Gpu(NamedTuple):
    name: str
    peak_flops: float
    """Dense bf16, per second."""
    memory_bytes: float


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("a100", 312e12, 80e9),
        Gpu("a100-40gb", 312e12, 40e9),
        Gpu("h100", 989e12, 80e9),
        Gpu("h100-pcie", 756e12, 80e9),
        Gpu("gh200", 989e12, 96e9),
        Gpu("h200", 989e12, 141e9),
        Gpu("b200", 2250e12, 180e9),
        Gpu("l40s", 362e12, 48e9),
        Gpu("mi300x", 1307e12, 192e9),
    )
}
ASSUMED_GPU = GPUS["h100"]
BUSY_TOKENS = 16_384
"""With fewer tokens than this in a step, a GPU mostly waits for the others."""
USUAL_MOST_NODES = 8


class Hardware(NamedTuple):
    gpus_per_node: int
    gpu: Gpu | None
    """None on CPUs, and where the type is not known."""
    gpu_bytes: float
    """The memory that plans count on."""
    max_nodes: int | None
    """For one run. Without it, a run has `USUAL_MOST_NODES` at most unless it asks for more."""
    threads: int
    """CPU threads: for each rank on a cluster, and in all on this machine."""
    time_limit: float | None
    """None on this machine."""
    price_per_gpu_hour: float | None = None

    @property
    def threads_per_gpu(self) -> int:
        return self.threads if self.time_limit else self.threads // max(1, self.gpus_per_node)


_MIG_SLICE = re.compile(r"(?<![a-z0-9])([1-7])g[._](\d+)gb")
_MEMORY = re.compile(
    r"(?<![a-z0-9])(\d{1,3}) ?(?:gi?b?)(?![a-z0-9])|(?<=100[-_])(40|80)(?![a-z0-9])"
)
MIG_SLICES = 7
GH200_LARGEST_BYTES = 144e9


def match_gpu(text: str) -> Gpu | None:
    """The GPU that a driver's or a site's name means, as in `NVIDIA A100-SXM4-40GB`, `a100_40g`
    or `h100_3g.40gb`. Its own name means the same GPU."""
    words = set(re.split(r"[^a-z0-9]+", text.lower()))
    matches = [gpu for name, gpu in GPUS.items() if words.issuperset(name.split("-"))]
    gpu = max(matches, key=lambda gpu: len(gpu.name), default=None)
    if not (gpu and (memory := memory_in_name(text))):
        return gpu
    family = gpu.name.partition("-")[0]
    if part := _MIG_SLICE.search(text.lower()):
        name = f"{family}-{part[1]}g.{part[2]}gb"
        return Gpu(name, GPUS[family].peak_flops * int(part[1]) / MIG_SLICES, memory)
    # A figure above the GPU's own is the host's memory, as in `GH200 480GB`.
    if memory < gpu.memory_bytes or (family, memory) == ("gh200", GH200_LARGEST_BYTES):
        return Gpu(f"{gpu.name}-{memory / 1e9:.0f}gb", gpu.peak_flops, memory)
    return gpu


def memory_in_name(text: str) -> float | None:
    """Bytes, from a name such as `v100_32g` or `1g.10gb`."""
    if part := _MIG_SLICE.search(text.lower()):
        return int(part[2]) * 1e9
    sizes = [int(with_unit or bare) for with_unit, bare in _MEMORY.findall(text.lower())]
    return min(sizes, default=0) * 1e9 or None


def is_mig_slice(text: str) -> bool:
    return bool(_MIG_SLICE.search(text.lower()))


def find_gpu(text: str) -> Gpu:
    if gpu := match_gpu(text):
        return gpu
    raise UserError(f"{text!r} is not a GPU that we know; {suggest(text, GPUS)}")
