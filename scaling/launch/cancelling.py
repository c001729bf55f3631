"""Stops a sweep, or some of its runs. What was trained is kept for the next submit."""

import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from scaling.launch.backends.jobs import end_jobs, live_jobs
from scaling.launch.worker.failures import is_disk_full
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Queue
from scaling_base.errors import UserError

WAIT_SECONDS = 60


def cancel(sweep_folder: Path | str, runs: Sequence[str] = ()) -> list[str]:
    """Returns the unfinished runs that were withdrawn."""
    folder = SweepFolder.open(sweep_folder)
    named = {folder.named_run(name).name for name in runs}
    try:
        with folder.locked():
            queue, cancelled = _without(folder, named)
            folder.save_queue(queue)
            _end_idle_jobs(folder, queue)
    except OSError as error:
        if not is_disk_full(error):
            raise
        if named:
            raise UserError(
                f"the disk of {folder.path} is full, so single runs cannot be withdrawn; "
                "make room, or cancel the whole sweep, which needs none"
            ) from None
        queue, cancelled = _without(folder, named)
        if not _end_idle_jobs(folder, queue):
            raise UserError(
                f"the disk of {folder.path} is full, and its jobs have not left; "
                "make room and cancel again, or have their owner cancel them"
            ) from None
    return cancelled


def _without(folder: SweepFolder, named: set[str]) -> tuple[Queue, list[str]]:
    """The queue without the runs named, or without any, and the unfinished ones among them."""
    queue, tasks, cancelled = folder.queue(), {}, []
    for trunk, task in queue.tasks.items():
        missing = [name for name in task.runs if not folder.run(name).is_complete()]
        kept = tuple(name for name in missing if named and name not in named)
        cancelled += [name for name in missing if name not in kept]
        if kept:
            changes = {"id": secrets.token_hex(6), "runs": kept} if len(kept) < len(missing) else {}
            tasks[trunk] = task.model_copy(update=changes)
    return queue.model_copy(update={"tasks": tasks}), cancelled


def _end_idle_jobs(folder: SweepFolder, queue: Queue) -> bool:
    """Whether they have left. Another user's cannot be signalled, but leave when they find their
    tasks gone."""
    busy, deadline = {task.pool for task in queue.tasks.values()}, time.monotonic() + WAIT_SECONDS
    end_jobs(folder, queue, [job for job in live_jobs(folder, queue) if job.pool not in busy])
    while any(job.pool not in busy and job.state != "PENDING" for job in live_jobs(folder, queue)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True
