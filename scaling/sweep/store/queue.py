"""What has been submitted: a task for each trunk, and the pools of workers that take them."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from scaling.spec.cost.placement import Allocation, Placement
from scaling.spec.record import Record
from scaling.sweep.file import WandbSettings
from scaling_base.errors import UserError


class Pool(Allocation):
    """Identical workers, which run the same frozen code."""

    job_name: str
    host: str | None
    """The machine that the workers run on, or None under SLURM."""
    code: str
    """The name of the frozen code's folder."""
    on_gpu: bool
    threads: int
    """The CPU threads that each rank may use."""
    stop_within_seconds: float
    """How long a run has to save itself once the time limit's signal comes."""


class WorkerOptions(Record):
    """What a pool's workers are told when they are submitted. It is part of the pool's name."""

    trunks_per_gpu: int = 1
    self_check: bool = True
    validation_curve: bool = True


class Site(Record):
    """`jobs/POOL/site.json`: where a pool's jobs were sent, and what they were told."""

    fingerprint: str
    """Of the profile's settings that shape a job, or of this machine's name."""
    cluster: str | None
    options: WorkerOptions


class Task(Record):
    """The runs of one trunk that a pool is to train."""

    id: str
    """New whenever the task changes."""
    pool: str
    runs: tuple[str, ...]
    placement: Placement
    estimated_seconds_per_step: PositiveFloat
    checkpoint_seconds: float
    hang_seconds: float
    wandb: WandbSettings | None
    pilot: bool
    """Train just long enough to measure the speed."""
    working_folder: Path
    """The sweep file's folder, where a user's own trainer runs."""


class Queue(BaseModel):
    """Jobs of earlier releases read this too, and refuse keys that they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, defer_build=True)

    max_gpu_hours: float | None = None
    pools: dict[str, Pool] = {}
    tasks: dict[str, Task] = Field({}, alias="orders")
    """By trunk, longest first."""

    @model_validator(mode="after")
    def _knows_its_pools(self) -> "Queue":
        if absent := {task.pool for task in self.tasks.values()} - self.pools.keys():
            raise UserError(f"pools: {min(absent)} is missing")
        return self
