"""The true state of a sweep: its files, checked against the jobs that exist."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.launch.backends.base import Job
from scaling.launch.backends.jobs import live_jobs
from scaling.launch.backends.slurm import NoAnswer
from scaling.launch.log_files import why_workers_ended
from scaling.launch.usage import spent_gpu_hours
from scaling.sweep.plan import steps_to_train
from scaling.sweep.store.folder import StoredRun, SweepFolder
from scaling.sweep.store.queue import Queue
from scaling.sweep.store.records import Json, Progress, Speed
from scaling.sweep.store.tables import (
    curves_table,
    rows_to_table,
    run_rows,
    runs_table,
    state_columns,
)

if TYPE_CHECKING:
    import pandas as pd

ACTIVE = ("queued", "running")
LONGEST_PAUSE_SECONDS = 30


@dataclass(frozen=True)
class Status:
    name: str
    rows: list[Json]
    """The table of runs. A running one also has `progress` and its latest two losses."""
    jobs: list[Job]
    on_cpu: bool
    gpu_hours: float
    """Spent so far, retries included."""
    seconds_left: float | None
    """With the jobs that are running now; None while none is."""

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(row["state"] for row in self.rows))

    @property
    def runs(self) -> "pd.DataFrame":
        return rows_to_table(self.rows)

    def active(self, names: Collection[str] | None = None) -> bool:
        return any(
            row["state"] in ACTIVE and (names is None or row["run"] in names) for row in self.rows
        )


def status(sweep_folder: Path | str) -> Status:
    folder = SweepFolder.open(sweep_folder)
    queue = folder.queue()
    runs = folder.runs()
    rows = run_rows(folder, runs, queue)
    # A finished sweep is read without the scheduler, and so on any machine.
    unfinished = any(row["state"] in ACTIVE for row in rows)
    on_slurm = any(pool.host is None for pool in queue.pools.values())
    jobs = live_jobs(folder, queue) if unfinished or not on_slurm else []
    waiting: dict[str, list[StoredRun]] = {}
    checks = {name: _PoolCheck(folder, name, jobs) for name in queue.pools}
    for run, row in zip(runs, rows, strict=True):
        trunk = folder.trunk(run.description.trunk)
        if row["state"] in ACTIVE:  # Again, since a job that has just ended has left its results.
            row.pop("cause", None)
            row |= state_columns(folder, run, queue)
        if row["state"] in ACTIVE:
            row |= checks[queue.tasks[trunk.name].pool].correct(trunk.holder())
        if row["state"] in ACTIVE and not run.result():
            waiting.setdefault(trunk.name, []).append(run)
        if row["state"] == "running" and (progress := trunk.read(Progress)):
            row |= {
                "progress": progress.step / run.description.steps,
                "training_loss": progress.loss,
                "validation_loss": progress.validation_loss,
            }
    return Status(
        folder.name,
        rows,
        jobs,
        not any(pool.on_gpu for pool in queue.pools.values()),
        spent_gpu_hours(folder),
        _seconds_left(folder, queue, waiting, jobs),
    )


def export(sweep_folder: Path | str, curves: bool = False) -> "pd.DataFrame":
    """One row for each run, or for each point of the training curves."""
    if curves:
        return curves_table(sweep_folder)
    try:
        return status(sweep_folder).runs
    except NoAnswer:  # A copy of the folder, away from its cluster.
        return runs_table(sweep_folder)


class _PoolCheck:
    def __init__(self, folder: SweepFolder, pool: str, jobs: list[Job]) -> None:
        self.by_worker = {job.worker: job for job in jobs}
        self.own = [job for job in jobs if job.pool == pool]
        self.folder, self.pool = folder, pool
        self.cause: str | None = None

    def correct(self, holder: str | None) -> Json:
        """What the jobs change about a run that the files show as queued or running."""
        candidates = (
            [self.by_worker[holder]] if holder in self.by_worker else [] if holder else self.own
        )
        if not candidates:
            self.cause = self.cause or why_workers_ended(self.folder, self.pool)
            return {"state": "failed", "cause": self.cause}
        if any(job.state == "RUNNING" for job in candidates):
            return {}
        job = candidates[0]
        return {"state": "queued", "cause": f"job {job.id} is {job.state.lower()} ({job.reason})"}


def _seconds_left(
    folder: SweepFolder, queue: Queue, waiting: dict[str, list[StoredRun]], jobs: list[Job]
) -> float | None:
    workers = Counter(job.pool for job in jobs if job.state == "RUNNING")
    if not (waiting and workers):
        return None
    # A worker that shares its GPU holds several trunks.
    workers |= Counter(queue.tasks[name].pool for name in waiting if folder.trunk(name).holder())
    speeds = {
        name: speed.seconds_per_step
        for name in queue.tasks
        if (speed := folder.trunk(name).read(Speed))
    }
    ratios = [
        speed / queue.tasks[name].estimated_seconds_per_step for name, speed in speeds.items()
    ]
    correction = statistics.median(ratios or [1])
    by_pool: dict[str, list[float]] = {}
    for name, runs in waiting.items():
        task, progress = queue.tasks[name], folder.trunk(name).read(Progress)
        branches = {run.name: (run.description.branch_step, run.description.steps) for run in runs}
        step = progress.step if progress else 0
        branch = branches[progress.run][0] if progress and progress.run in branches else step
        steps = steps_to_train(list(branches.values()), min(step, branch)) - max(0, step - branch)
        seconds = steps * speeds.get(name, correction * task.estimated_seconds_per_step)
        by_pool.setdefault(task.pool, []).append(seconds)
    return max(max(*times, sum(times) / max(1, workers[pool])) for pool, times in by_pool.items())


def wait(
    sweep_folder: Path | str,
    runs: Collection[str] | None = None,
    on_update: Callable[[Status], None] = lambda _: None,
) -> Status:
    """Until the runs named, or all of them, have ended one way or another."""
    folder, began = SweepFolder.open(sweep_folder), time.monotonic()
    on_slurm = any(pool.host is None for pool in folder.queue().pools.values())
    names = None if runs is None else set(runs)
    answered = False
    while True:
        looked = time.monotonic()
        try:
            now = status(sweep_folder)
        except NoAnswer:  # A busy scheduler times out now and then.
            if not answered:
                raise
            time.sleep(LONGEST_PAUSE_SECONDS)
            continue
        answered = True
        on_update(now)
        # With nothing left to train, local workers are about to leave; none outlives the wait.
        if not now.active(names) and (on_slurm or now.active() or not now.jobs):
            return now
        # Soon at first, then seldom enough to spare a shared scheduler and file system.
        pause = min(LONGEST_PAUSE_SECONDS, 1 + (looked - began) / 20) if on_slurm else 0.5
        time.sleep(max(pause, 10 * (time.monotonic() - looked)) if now.active(names) else 0.1)
