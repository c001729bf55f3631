"""Sees one trunk through whatever goes wrong, by trying again from its last checkpoint."""

import os
import secrets
import time
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, get_args

from scaling.launch.usage import Meter, gpus_held
from scaling.launch.worker.attempt import Assignment, Attempt
from scaling.launch.worker.failures import Failure, Kind
from scaling.launch.worker.nodes import POLL_SECONDS, Noticeboard
from scaling.launch.worker.own_trainer import Launch
from scaling.spec.cost.hardware import BrokenGpuError
from scaling.spec.cost.placement import Placement
from scaling.sweep.store.folder import StoredRun, StoredTrunk, SweepFolder
from scaling.sweep.store.queue import Pool, Queue, Task, WorkerOptions
from scaling.sweep.store.records import Memory

TRIES: dict[Kind, int] = {"refused": 1, "gpu": 2, "memory": 1, "error": 3, "hung": 3, "killed": 25}
"""How often each failure may happen with nothing saved in between."""
DISK_RETRY_SECONDS = 5

Result = TypeVar("Result")
Watch = Generator[list[int], None, Result]
"""Work that pauses between its looks at a trunk, so that a worker can watch several in one
process. It yields the handles that should cut the pause short."""


class Supervisor:
    def __init__(
        self,
        folder: SweepFolder,
        pool_name: str,
        pool: Pool,
        job_id: str,
        board: Noticeboard,
        starts: Path | None,
        options: WorkerOptions,
    ) -> None:
        self.folder, self.pool_name, self.pool = folder, pool_name, pool
        self.board, self.starts, self.options = board, starts, options
        self.name = f"{pool_name}/{job_id}"
        self.meter = Meter(folder, pool_name, job_id, gpus_held(pool))
        self.attempts = 0
        self.broken_node: str | None = None
        self.stopping = False
        self._disk_wait = 0
        self._queue, self._queue_stamp = Queue(), (0, 0)

    def stop(self, *_: object) -> None:
        self.stopping = True

    def queue(self) -> Queue:
        self.folder.names_in(".")  # Listing makes NFS notice a replaced file.
        status = self.folder.queue_file.stat()
        if (stamp := (status.st_ino, status.st_mtime_ns)) != self._queue_stamp:
            self._queue, self._queue_stamp = self.folder.queue(), stamp
        return self._queue

    def wait_for_disk(self) -> float:
        """Pauses, and returns how long it has waited since anything was last saved."""
        time.sleep(DISK_RETRY_SECONDS)
        self._disk_wait += DISK_RETRY_SECONDS
        return self._disk_wait

    def see_through(self, trunk: StoredTrunk, task: Task) -> Watch[str | None]:
        """Returns the cause, if the trunk has to be given up. A broken GPU ends the job instead,
        which would otherwise go on to fail every trunk of the sweep."""
        failures: Counter[Kind] = Counter()
        for name in task.runs:  # Or NFS could hide a result that the last holder has just left.
            self.folder.names_in(f"runs/{name}")
            self.folder.names_in(f"runs/{name}/scores")
        while self.folder.has_work(trunk, task) and self._still_wanted(trunk, task):
            if self.meter.over_cap(self.queue()):
                cap = self.queue().max_gpu_hours
                return f"the sweep has spent its {cap:g} GPU-hours; raise max_gpu_hours"
            placement = self._placement(trunk, task)
            placed = task.model_copy(update={"placement": placement})
            failure, saved = yield from self._attempt(trunk, placed)
            if saved:
                failures.clear()
                self._disk_wait = 0
            if failure is None or not self._still_wanted(trunk, task):
                continue
            with suppress(OSError), trunk.log().open("a") as log:
                print(time.strftime("%F %T"), f"attempt ended ({failure.kind})", file=log)
            if failure.kind == "disk":
                if self.wait_for_disk() > task.hang_seconds:
                    return failure.cause
            elif failure.kind != "memory" or not self._use_less_memory(trunk, task, placement):
                failures[failure.kind] += 1
                if failures[failure.kind] >= TRIES[failure.kind]:
                    if failure.kind == "gpu":
                        self.broken_node = failure.node
                        raise BrokenGpuError(failure.cause)
                    return failure.cause
        return None

    def _placement(self, trunk: StoredTrunk, task: Task) -> Placement:
        """The task's, on this pool's GPUs, and within what memory has been found to allow."""
        allocation = self.pool.model_dump(include={"nodes", "ranks_per_node"})
        placement, limits = task.placement.model_copy(update=allocation), trunk.read(Memory)
        if not limits or limits.ranks != self.pool.ranks:
            return placement
        recompute = placement.activation_checkpointing or limits.activation_checkpointing
        micro_batch = min(placement.micro_batch, limits.micro_batch)
        return placement.model_copy(
            update={"micro_batch": micro_batch, "activation_checkpointing": recompute}
        ).with_stage(max(placement.zero_stage, limits.zero_stage))

    def _use_less_memory(self, trunk: StoredTrunk, task: Task, failed: Placement) -> bool:
        """Halves the micro-batch, and at one example recomputes activations. If that fails too,
        it starts over under the next ZeRO stage."""
        run = self.folder.run(task.runs[0])
        if failed.micro_batch > 1:
            smaller = failed.model_copy(update={"micro_batch": -(-failed.micro_batch // 2)})
        elif not failed.activation_checkpointing:
            smaller = failed.model_copy(update={"activation_checkpointing": True})
        elif failed.ranks > 1 and failed.zero_stage < 3 and _can_shard(run):
            smaller = task.placement.with_stage(failed.zero_stage + 1)
        else:
            return False
        trunk.write(Memory(**dict(smaller), ranks=failed.ranks))
        return True

    def _still_wanted(self, trunk: StoredTrunk, task: Task) -> bool:
        current = self.queue().tasks.get(trunk.name)
        unchanged = current is not None and current.id == task.id
        return unchanged and not self.stopping and trunk.holder() == self.name

    def _attempt(self, trunk: StoredTrunk, task: Task) -> Watch[tuple[Failure | None, bool]]:
        """Returns what went wrong, if anything, and whether something was saved."""
        own_trainer = self.folder.run(task.runs[0]).description.command is not None
        assignment = Assignment(
            token=secrets.token_hex(6),
            trunk=trunk.name,
            task=task,
            launch=Launch.of_next_run(self.folder, task, self.pool) if own_trainer else None,
            options=self.options,
        )
        self.board.post(assignment)
        attempt = Attempt(self.folder, self.pool, 0, assignment)
        self.attempts += 1
        try:
            failures = yield from self._watch(attempt, trunk, task)
        finally:
            self.attempts -= 1
            ended = attempt.end()
        self._excuse_starts(attempt)
        if ended and self.pool.nodes > 1:
            time.sleep(5 * POLL_SECONDS)  # The node where it began may not have posted yet.
        failures += ended + self.board.failures(assignment)
        self.board.post(None)
        failures.sort(key=lambda failure: get_args(Kind).index(failure.kind))
        return next(iter(failures), None), attempt.heartbeat.saved.value

    def _watch(self, attempt: Attempt, trunk: StoredTrunk, task: Task) -> Watch[list[Failure]]:
        heartbeat, give_up_at = attempt.heartbeat, None
        while not (attempt.succeeded or attempt.failed or self.board.failures(attempt.assignment)):
            heartbeat.trunks_on_gpu.value = self.attempts
            with suppress(OSError):
                self.meter.write_if_due()
            self._excuse_starts(attempt)
            if not give_up_at and (
                not self._still_wanted(trunk, task) or self.meter.over_cap(self.queue())
            ):
                heartbeat.stop.value = True
                with suppress(OSError):
                    self.board.post(attempt.assignment, stop=True)
                give_up_at = time.monotonic() + self.pool.stop_within_seconds
            if give_up_at and (time.monotonic() > give_up_at or not heartbeat.worked.value):
                break
            if time.monotonic() - heartbeat.last_beat.value > task.hang_seconds:
                cause = f"no sign of life for {task.hang_seconds:g} s, again and again"
                return [
                    Failure("hung", f"{cause}; if it is only slow, raise resources.hang_timeout")
                ]
            yield attempt.sentinels
        return []

    def _excuse_starts(self, attempt: Attempt) -> None:
        """Only a job that has saved something may be requeued without end."""
        if self.starts and attempt.heartbeat.saved.value:
            with suppress(OSError):
                os.truncate(self.starts, 0)
                self.starts = None


def _can_shard(run: StoredRun) -> bool:
    """Muon needs whole matrices."""
    return (spec := run.description.our_spec) is not None and spec.train.optimizer != "muon"
