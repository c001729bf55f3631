"""How long a run takes. These figures stand until a pilot or a finished run has measured it."""

from scaling.spec.cost.hardware import Gpu

LARGE_MODEL_MFU = 0.45
WIDTH_AT_HALF_MFU = 256
CPU_CORE_FLOPS = 40e9
STEP_OVERHEAD_SECONDS = 0.002
START_SECONDS = 3
COMPILE_SECONDS = 60
RECOMPUTATION = 4 / 3
"""Recomputing activations adds a fourth pass to the three of a step."""


def assumed_mfu(params: float, width: int | None = None) -> float:
    size = width or 2 * params ** (1 / 3)
    return LARGE_MODEL_MFU * size / (size + WIDTH_AT_HALF_MFU)


def device_flops(gpu: Gpu | None, params: float, width: int | None = None) -> float:
    """What a GPU, or else a CPU core, computes of such a model in a second."""
    return gpu.peak_flops * assumed_mfu(params, width) if gpu else CPU_CORE_FLOPS


def step_seconds(flops: float, flops_per_second: float, recompute: bool = False) -> float:
    """For one rank's share of a step."""
    return flops / flops_per_second * (RECOMPUTATION if recompute else 1) + STEP_OVERHEAD_SECONDS


def startup_seconds(compiled: bool) -> float:
    return START_SECONDS + (COMPILE_SECONDS if compiled else 0)
