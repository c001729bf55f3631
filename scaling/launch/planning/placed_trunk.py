"""A trunk on given hardware: its time, memory and disk."""

import math
from dataclasses import dataclass
from functools import cached_property

from scaling.spec.cost.booking import Booking
from scaling.spec.cost.hardware import Hardware
from scaling.spec.cost.memory import peak_bytes
from scaling.spec.cost.placement import ResourceSettings
from scaling.sweep.plan import Trunk

SHORTEST_JOB_SECONDS = 900


@dataclass(frozen=True)
class PlacedTrunk(Booking):
    trunk: Trunk
    resources: ResourceSettings
    gpu_busy: float | None = None
    """The part of a step for which the GPU is at work, where a GPU has measured it."""
    trunks_per_gpu: int = 1
    slowdown: float = 1
    """From sharing a GPU."""
    gpu_share: float = 1
    """The part of that GPU's time which this trunk is charged."""

    @property
    def seconds(self) -> float:
        return self.slowdown * super().seconds

    @property
    def busy_seconds(self) -> float:
        """All of its time, until a GPU has shown otherwise."""
        return self.seconds if self.gpu_busy is None else self.gpu_busy * self.training_seconds

    @property
    def gpu_hours(self) -> float:
        return self.gpu_share * super().gpu_hours

    @cached_property
    def memory_bytes(self) -> float | None:
        """The peak on each GPU. None for the user's own trainer."""
        spec = self.trunk.runs[0].our_spec
        return peak_bytes(spec, self.placement) if spec else None

    @property
    def disk_bytes(self) -> float:
        """Final weights, a branch point for each run, and two periodic checkpoints."""
        run, runs = self.trunk.runs[0], len(self.trunk.runs)
        if run.command or not run.spec:
            return 0
        checkpoints = 2 + runs * run.spec.train.shares_trunk
        return (run.row.params_total or 0) * (4 * runs + 12 * checkpoints)

    def time_limit(self, hardware: Hardware) -> float | None:
        """Generous but short, for the scheduler's backfill. Running over only costs a requeue."""
        if self.trunk.runs[0].command:  # Its speed is unknown, and it may be unable to resume.
            return hardware.time_limit
        wanted = SHORTEST_JOB_SECONDS * math.ceil(0.5 + 2 * self.seconds / SHORTEST_JOB_SECONDS)
        return hardware.time_limit and min(hardware.time_limit, wanted)
