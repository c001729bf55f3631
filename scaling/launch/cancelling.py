"""Stops a sweep, or some of its runs. What was trained is kept for the next submit."""

import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from scaling.launch.backends.jobs import end_jobs, live_jobs
from scaling.sweep.store.folder import SweepFolder

WAIT_SECONDS = 60


def cancel(sweep_folder: Path | str, runs: Sequence[str] = ()) -> list[str]:
    """Returns the unfinished runs that were withdrawn."""
    folder = SweepFolder.open(sweep_folder)
    named = {folder.named_run(name).name for name in runs}
    with folder.locked():
        queue, tasks, cancelled = folder.queue(), {}, []
        for trunk, task in queue.tasks.items():
            missing = [name for name in task.runs if not folder.run(name).is_complete()]
            kept = tuple(name for name in missing if named and name not in named)
            cancelled += [name for name in missing if name not in kept]
            if kept:
                changes = (
                    {"id": secrets.token_hex(6), "runs": kept} if len(kept) < len(missing) else {}
                )
                tasks[trunk] = task.model_copy(update=changes)
        folder.save_queue(queue.model_copy(update={"tasks": tasks}))
        busy = {task.pool for task in tasks.values()}
        end_jobs(folder, queue, [job for job in live_jobs(folder, queue) if job.pool not in busy])
        deadline = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline and any(
            job.pool not in busy for job in live_jobs(folder, queue)
        ):
            time.sleep(0.5)
    return cancelled
