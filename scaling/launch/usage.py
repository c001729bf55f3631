"""GPU time spent, as each worker records it, and the sweep's cap on it."""

import os
import time
from pathlib import Path

from scaling.sweep.store.folder import SweepFolder, read_record, write_record
from scaling.sweep.store.queue import Pool, Queue
from scaling.sweep.store.records import Usage

WRITE_SECONDS = 10
SILENT_SECONDS = 120
"""A worker that has not written for this long is taken to be gone."""


def usage_file(folder: SweepFolder, pool: str, job_id: str) -> Path:
    return folder.pool(pool) / f"{job_id}.usage.json"


def usages(folder: SweepFolder, pool: str = "*") -> list[Usage]:
    files = folder.path.glob(f"jobs/{pool}/[!.]*.usage.json")
    return [usage for file in files if (usage := read_record(file, Usage))]


def spent_gpu_hours(folder: SweepFolder) -> float:
    """All the time for which workers held their GPUs: start-up, lost steps and retries too."""
    seconds = 0.0
    for usage in usages(folder):
        unwritten = 0 if usage.left else min(max(0, time.time() - usage.time), WRITE_SECONDS)
        seconds += usage.gpu_seconds + usage.gpus * unwritten
    return seconds / 3600


def gpus_held(pool: Pool) -> int:
    """More than it asked for, at a site that gives every job whole nodes."""
    given = os.environ.get("SLURM_JOB_GPUS", "") if pool.on_gpu and not pool.host else ""
    return pool.nodes * max(pool.ranks_per_node, len(given.split(",")))


class Meter:
    """One worker's account. It carries over when the job is requeued."""

    def __init__(self, folder: SweepFolder, pool: str, job_id: str, gpus: int) -> None:
        self.folder, self.job_id, self.gpus = folder, job_id, gpus
        self.file = usage_file(folder, pool, job_id)
        self.earlier = self.started = 0.0
        self.next_write = self.next_check = 0.0
        self.checked_cap: float | None = None

    def start(self) -> None:
        usage = read_record(self.file, Usage)
        self.earlier, self.started = usage.gpu_seconds if usage else 0, time.monotonic()

    def write(self, left: bool = False) -> None:
        self.next_write = time.monotonic() + WRITE_SECONDS
        seconds = self.earlier + self.gpus * (time.monotonic() - self.started)
        usage = Usage(
            job=self.job_id, gpus=self.gpus, gpu_seconds=seconds, left=left, time=time.time()
        )
        write_record(self.file, usage)

    def write_if_due(self) -> None:
        if time.monotonic() >= self.next_write:
            self.write()

    def over_cap(self, queue: Queue) -> bool:
        """Reads the other workers' accounts only as often as they could have used the rest up."""
        cap = queue.max_gpu_hours
        if cap is None or (time.monotonic() < self.next_check and cap == self.checked_cap):
            return False
        seconds_left = 3600 * (cap - spent_gpu_hours(self.folder))
        most_gpus = max(1, sum(task.placement.ranks for task in queue.tasks.values()))
        self.checked_cap = cap
        self.next_check = time.monotonic() + min(600, seconds_left / most_gpus / 2)
        return seconds_left <= 0
