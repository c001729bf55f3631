"""The GPUs that would train a run: their speed, their number and the time that they take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scaling.advise.request import Request
from scaling.spec.cost.booking import DoesNotFit, Workload, book
from scaling.spec.cost.hardware import ASSUMED_GPU, Gpu, Hardware, find_gpu, match_gpu
from scaling.spec.cost.placement import Placement, ResourceSettings
from scaling.spec.cost.speed import LARGE_MODEL_MFU, RECOMPUTATION, assumed_mfu
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity, largest_divisor

DAY = 86_400
GPUS_PER_NODE = 8


@dataclass(frozen=True)
class Quote:
    """What a run takes."""

    gpu: str
    """`cpu` for a run that a sweep's own CPU would finish within a day."""
    gpus: int
    seconds: float
    gpu_hours: float
    mfu: float | None
    money: float | None
    assumption: str
    startup_seconds: float = 0
    placement: Placement | None = None
    """How our own training loop would use the GPUs."""
    resources: ResourceSettings | None = None
    """What a sweep file must say for `plan` to agree. None for a model that does not fit."""

    @property
    def recomputes(self) -> bool:
        return bool(self.placement and self.placement.activation_checkpointing)

    def summary(self) -> dict[str, Any]:
        shown = ("gpu", "gpus", "seconds", "gpu_hours", "mfu", "money")
        placement = self.placement.model_dump() if self.placement else {}
        return placement | {name: getattr(self, name) for name in shown}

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

    def quote(self, work: Workload, gpus: int) -> Quote:
        if self._cpu_speed and (seconds := work.flops / self._cpu_speed) < DAY:
            speed = "The CPU keeps the speed that it had on the sweep's largest model."
            hours, anywhere = seconds / 3600, ResourceSettings()
            return Quote("cpu", 1, seconds, hours, None, None, speed, resources=anywhere)
        request, gpu, fits = self.request, self.gpu, True
        hardware = Hardware(GPUS_PER_NODE, gpu, gpu.memory_bytes, None, 1, math.inf)
        resources = ResourceSettings(gpus=gpus, nodes=_unusual_nodes(gpus))
        try:
            booking = book(work, resources, hardware)
        except DoesNotFit:
            work, fits = work._replace(spec=None), False
            booking = book(work, resources, hardware)
        mfu, basis = self.mfu(work.params)
        if booking.placement.activation_checkpointing and not request.mfu:
            mfu, basis = mfu / RECOMPUTATION, f"{basis}, less a quarter for recomputing activations"
        if request.mfu or not self._measured.empty:
            resources = resources.model_copy(update={"mfu": float(f"{mfu:.4g}")})
            booking = book(work, resources, hardware)

        mfu, peak = booking.flops_per_second / gpu.peak_flops, f"{gpu.peak_flops / 1e12:,.0f}"
        assumption = f"MFU is {mfu:.1%} of the {gpu.name.upper()}'s {peak} TFLOP/s: {basis}."
        if request.price:
            assumption += f" A GPU-hour costs {request.price:g}."
        return Quote(
            gpu=gpu.name,
            gpus=gpus,
            seconds=booking.seconds,
            gpu_hours=booking.gpu_hours,
            mfu=mfu,
            money=request.price and request.price * booking.gpu_hours,
            assumption=assumption,
            startup_seconds=booking.startup_seconds,
            placement=booking.placement if work.spec else None,
            resources=resources if fits else None,
        )

    def seconds_allowed(self, gpus: int) -> float:
        """By the budget of time or money, and by the deadline."""
        hours, days = self.request.hours or math.inf, self.request.days or math.inf
        return min(3600 * hours / gpus, DAY * days)


def _unusual_nodes(gpus: int) -> int | None:
    """The fewest nodes that share the GPUs equally, if that is more than `plan` would take."""
    nodes = gpus // largest_divisor(gpus, GPUS_PER_NODE)
    return nodes if nodes > math.ceil(gpus / GPUS_PER_NODE) else None


def measured_speeds(runs: pd.DataFrame) -> pd.Series:
    """FLOPs a second, by size."""
    runs = runs.reindex(columns=["params", "tokens", "flops", "tokens_per_second"])
    speeds = pd.to_numeric(runs["tokens_per_second"], errors="coerce")
    return (speeds * runs["flops"] / runs["tokens"]).groupby(runs["params"]).median().dropna()


def _duration(seconds: float) -> str:
    units = {"years": 365 * DAY, "days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((unit for unit, size in units.items() if seconds >= 2 * size), None)
    return f"{format_quantity(seconds / units[unit])} {unit}" if unit else "a second or two"
