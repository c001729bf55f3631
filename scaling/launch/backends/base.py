"""What a backend does: it starts workers, lists them, and ends them."""

from typing import NamedTuple, Protocol

from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Pool, Queue, WorkerOptions
from scaling_base.errors import UserError


class OverLimit(UserError):
    """The site will not take that many jobs."""


class Job(NamedTuple):
    pool: str
    id: str
    state: str
    """In SLURM's words."""
    reason: str = ""

    @property
    def worker(self) -> str:
        """The name under which it claims trunks."""
        return f"{self.pool}/{self.id}"


class JobRequest(NamedTuple):
    """What each of a pool's workers is to be."""

    name: str
    pool: Pool
    options: WorkerOptions
    seconds: float | None
    """Its time limit, or None for the longest that is allowed."""

    @property
    def gpus_per_trunk(self) -> float:
        return self.pool.ranks / self.options.trunks_per_gpu


class Backend(Protocol):
    def most_jobs(self, pool: Pool, pools: int) -> int:
        """For one of so many pools that are submitted together."""

    def scripts(self, request: JobRequest, count: int) -> list[str]:
        """What `start` would hand to a scheduler."""

    def start(self, request: JobRequest, count: int) -> None:
        """Starts all of the workers, or none and raises OverLimit."""

    @staticmethod
    def live_jobs(folder: SweepFolder, queue: Queue) -> list[Job]:
        """The jobs that have not ended, in those of the queue's pools that are this backend's."""

    @staticmethod
    def end_jobs(folder: SweepFolder, queue: Queue, jobs: list[Job]) -> None:
        """Tells those that are this backend's to save and leave."""
