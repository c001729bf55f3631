"""Measures a run's steady speed."""

import statistics
from contextlib import suppress
from dataclasses import dataclass, field

import pynvml
import torch

from scaling.spec.cost.hardware import match_gpu
from scaling.sweep.store.records import Speed
from scaling.train.ranks import Ranks


@dataclass
class Speedometer:
    ranks: Ranks
    setup_seconds: float
    """Spent before the first step, and counted with it as start-up."""
    steps: int = 0
    tokens: int = 0
    flops: float = 0
    seconds: float = 0
    gpu_seconds: float = 0
    """On each rank: `seconds`, divided among the trunks that shared the GPU meanwhile."""
    busy_samples: list[float] = field(default_factory=list)
    startup_seconds: float | None = None
    save_seconds: float | None = None
    """For how long the last checkpoint held training up."""
    score_seconds: float | None = None
    validation_seconds: float = 0
    """Spent on the points of the validation curve."""

    def __post_init__(self) -> None:
        self.gpu = self.ranks.gpu_name
        self.known_gpu = match_gpu(self.gpu)

    def add(self, steps: int, tokens: int, flops: float, seconds: float, gpu_share: float) -> None:
        if self.startup_seconds is None:  # The first steps include compilation.
            self.startup_seconds = self.setup_seconds + seconds
            return
        self.steps += steps
        self.tokens += tokens
        self.flops += flops
        self.seconds += seconds
        self.gpu_seconds += seconds * gpu_share

    def record(self, params: float, task: str | None) -> Speed:
        names = Speed.model_fields.keys() - {"task", "params", "seconds_per_step"}
        measured = {name: getattr(self, name) for name in names}
        return Speed(
            task=task, params=params, seconds_per_step=self.seconds / self.steps, **measured
        )

    def sample_busy(self, gpu_share: float) -> None:
        """Asks the driver for what part of the last moment the GPU ran a kernel. A MIG slice does
        not tell, and a GPU that takes only one process is not asked."""
        if not (self.ranks.on_gpu and self.steps):
            return
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            uuid = torch.cuda.get_device_properties(self.ranks.device).uuid
            gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
            if pynvml.nvmlDeviceGetComputeMode(gpu) == pynvml.NVML_COMPUTEMODE_DEFAULT:
                percent = pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu
                self.busy_samples.append(percent / 100 * gpu_share)

    @property
    def gpu_busy(self) -> float | None:
        """The part of its time for which this run keeps its GPU at work."""
        return statistics.median(self.busy_samples) if self.busy_samples else None

    @property
    def tokens_per_second(self) -> float | None:
        """Over all of the run's GPUs."""
        return self.tokens / self.seconds if self.steps else None

    @property
    def flops_per_second(self) -> float | None:
        """For each GPU."""
        return self.flops / self.seconds / self.ranks.count if self.steps else None

    @property
    def peak_gpu_bytes(self) -> int | None:
        """The most that this rank's tensors have taken since its process began."""
        return None if self.gpu == "cpu" else torch.cuda.max_memory_allocated(self.ranks.device)

    @property
    def mfu(self) -> float | None:
        """Of the GPU time that the run is charged."""
        if self.known_gpu and self.steps:
            return self.flops / self.gpu_seconds / self.ranks.count / self.known_gpu.peak_flops
        return None
