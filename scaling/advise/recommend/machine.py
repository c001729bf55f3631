"""The GPUs that would train a run: their speed, their number and the time that they take."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scaling.advise.request import Request
from scaling.spec.cost.hardware import (
    ASSUMED_GPU,
    BUSY_TOKENS,
    Gpu,
    find_gpu,
    match_gpu,
)
from scaling.spec.cost.memory import state_bytes, usable_bytes
from scaling.spec.cost.speed import LARGE_MODEL_MFU, assumed_mfu
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity

DAY = 86_400


@dataclass(frozen=True)
class Booking:
    gpu: str
    """`cpu` for a run that a sweep's own CPU would finish within a day."""
    gpus: int
    seconds: float
    gpu_hours: float
    mfu: float | None
    money: float | None
    assumption: str

    def describe(self) -> str:
        if self.gpu == "cpu":
            return f"{_duration(self.seconds)} on the CPU"
        hours = f"{format_quantity(max(self.gpu_hours, 0.001))} GPU-hours"
        money = f", costing {self.money:,.{0 if self.money > 100 else 2}f}" if self.money else ""
        return f"{self.gpus:,} × {self.gpu.upper()} for {_duration(self.seconds)} ({hours}{money})"


class Machine:
    def __init__(self, runs: pd.DataFrame, request: Request) -> None:
        self.request = request
        runs = runs.reindex(
            columns=["params", "tokens", "flops", "gpu", "mfu", "tokens_per_second"]
        )
        names = runs["gpu"].map(str)
        known = names.map({name: (gpu := match_gpu(name)) and gpu.name for name in set(names)})
        usual = next(iter(known.mode()), None)
        if request.hours and not (request.gpu or usual):
            raise UserError(f"{request.budgets[0]} needs the GPU's name, as in --gpu h100")
        self.gpu: Gpu = find_gpu(request.gpu or usual or ASSUMED_GPU.name)

        mfu = pd.to_numeric(runs["mfu"], errors="coerce")
        mfu = (mfu / 100 if mfu.max() > 1 else mfu).where(lambda share: share.between(1e-6, 1))
        same_gpu = (known == self.gpu.name) & mfu.notna()
        mfu = mfu[same_gpu] if same_gpu.any() else mfu.dropna()
        self._measured = mfu.groupby(runs["params"]).median()
        self._measured_on = f" on {usual.upper()}" if usual and not same_gpu.any() else ""

        speeds = measured_speeds(runs[names == "cpu"])
        wants_gpus = request.gpu or request.gpus or request.price or request.mfu or request.days
        self._cpu_speed = None if wants_gpus or usual or speeds.empty else float(speeds.iloc[-1])

    @property
    def largest_model(self) -> float:
        """The most parameters whose weights and optimizer fit on the GPUs that were named."""
        return self._holds(self.request.gpus) if self.request.gpus else math.inf

    def flops_in(self, gpu_hours: float, params: float) -> float:
        return gpu_hours * 3600 * self.gpu.peak_flops * self.mfu(params)[0]

    def mfu(self, params: float) -> tuple[float, str]:
        """The share of the peak that a model of this size reaches, and what that rests on."""
        if self.request.mfu:
            return self.request.mfu, "as given"
        if self._measured.empty:
            return assumed_mfu(params), "a usual figure at this size, as no run measured it"
        sizes, measured = self._measured.index.to_numpy(float), self._measured.to_numpy(float)
        basis = f"from the runs' {measured[-1]:.1%} at {format_quantity(sizes[-1])} parameters"
        basis += self._measured_on
        if params <= sizes[-1] or len(sizes) == 1:
            return float(np.interp(math.log(params), np.log(sizes), measured)), basis
        # Overheads shrink with width, so 1/MFU is near a line in 1/width: follow the runs' own.
        narrowness = sizes[-3:] ** (-1 / 3)
        slope = max(0, np.polyfit(narrowness, 1 / measured[-3:], 1)[0])
        inverse = 1 / measured[-1] - slope * (narrowness[-1] - params ** (-1 / 3))
        mfu = float(1 / max(inverse, 1 / max(measured[-1], LARGE_MODEL_MFU)))
        return mfu, f"{basis} and its rise with size" if mfu > 1.01 * measured[-1] else basis

    def book(self, params: float, flops: float, batch_tokens: int) -> Booking:
        """The fewest GPUs that hold the model and finish in time, or the most that help."""
        if self._cpu_speed and (seconds := flops / self._cpu_speed) < DAY:
            speed = "The CPU keeps the speed that it had on the sweep's largest model."
            return Booking("cpu", 1, seconds, seconds / 3600, None, None, speed)
        request, hours = self.request, flops / self.flops_in(1, params)
        gpus = request.gpus or (math.ceil(hours / 24 / request.days) if request.days else 1)
        while not request.gpus and (
            self._holds(gpus) < params < self._holds(10**6)
            or (not request.days and hours / gpus > 24 and batch_tokens >= 2 * gpus * BUSY_TOKENS)
        ):
            gpus *= 2
        mfu, basis = self.mfu(params)
        peak = f"{self.gpu.peak_flops / 1e12:,.0f} TFLOP/s"
        assumption = f"MFU is {mfu:.1%} of the {self.gpu.name.upper()}'s {peak}: {basis}."
        if request.price:
            assumption += f" A GPU-hour costs {request.price:g}."
        money = request.price and request.price * hours
        return Booking(self.gpu.name, gpus, 3600 * hours / gpus, hours, mfu, money, assumption)

    def _holds(self, gpus: int) -> float:
        """ZeRO-3 gathers a layer at a time, so only its shards grow with the model."""
        each = min(state_bytes(1, 0, gpus), state_bytes(1, 3, gpus))
        return usable_bytes(self.gpu.memory_bytes) / each


def measured_speeds(runs: pd.DataFrame) -> pd.Series:
    """FLOPs a second, by size."""
    runs = runs.reindex(columns=["params", "tokens", "flops", "tokens_per_second"])
    speeds = pd.to_numeric(runs["tokens_per_second"], errors="coerce")
    return (speeds * runs["flops"] / runs["tokens"]).groupby(runs["params"]).median().dropna()


def _duration(seconds: float) -> str:
    units = {"years": 365 * DAY, "days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((unit for unit, size in units.items() if seconds >= 2 * size), None)
    return f"{format_quantity(seconds / units[unit])} {unit}" if unit else "a second or two"
