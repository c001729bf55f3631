"""A worker: the body of every job. It claims trunks until none is left."""

import signal
import sys
import time
from contextlib import ExitStack
from multiprocessing.connection import wait

from scaling.launch.worker.failures import is_disk_full
from scaling.launch.worker.gpu_locks import take_gpus
from scaling.launch.worker.nodes import Noticeboard
from scaling.launch.worker.requeueing import avoid_node, starts_file
from scaling.launch.worker.supervisor import Supervisor, Watch
from scaling.sweep.store.folder import StoredTrunk, SweepFolder
from scaling.sweep.store.queue import Task, WorkerOptions
from scaling.sweep.store.records import Failure
from scaling.tracking.following import Mirrors

PATIENCE_SECONDS = 600
"""For another pool to hand a trunk over, and for room on a full disk."""
REQUEUE_STATUS = 99
LOOK_SECONDS = 1
"""Between looks at the shared folder for a changed task."""
CLAIM_SECONDS = 30
"""Between looks for another trunk, while a shared GPU has room for one."""


def work(sweep: str, pool_name: str, options: WorkerOptions, local_gpus: dict[str, str]) -> None:
    """`local_gpus` gives each id's UUID, where no scheduler hands the GPUs out."""
    import submitit

    job, folder = submitit.JobEnvironment(), SweepFolder.open(sweep)
    pool = folder.queue().pools.get(pool_name)
    if pool is None:  # Its submission was withdrawn before it started.
        return
    board = Noticeboard(folder.pool(pool_name), job.job_id, pool.nodes)
    starts = None if pool.host else starts_file(folder.pool(pool_name))
    supervisor = Supervisor(folder, pool_name, pool, job.job_id, board, starts, options)
    # submitit's handlers save on one rank only, ignore SIGTERM, and give up after three time-outs.
    for number in (signal.SIGUSR2, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, supervisor.stop)
    signal.signal(signal.SIGCONT, signal.SIG_DFL)  # submitit's would write in the runs' logs.
    if job.global_rank > 0:
        board.follow(folder, pool, job.global_rank)
        return
    with ExitStack() as held:
        if local_gpus and pool.on_gpu:
            count = pool.ranks_per_node
            held.push(take_gpus(local_gpus, count, lambda: supervisor.stopping))
        try:
            Worker(supervisor).serve()
        finally:
            if supervisor.broken_node and starts:
                avoid_node(starts, supervisor.broken_node)
    if supervisor.stopping and starts:
        sys.exit(REQUEUE_STATUS)


class Worker:
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor, self.folder, self.name = supervisor, supervisor.folder, supervisor.name
        self.meter = supervisor.meter
        self.mirrors = Mirrors(self.folder)
        self.training: dict[str, Watch[None]] = {}
        """By trunk: one, or several that share the GPU."""
        self.next_claim = 0.0
        self.closed_tasks: set[str] = set()
        # What this job held when it was killed comes first: nobody else can take it.
        self.held = {
            name for name in self._tasks() if self.folder.trunk(name).holder() == self.name
        }

    def serve(self) -> None:
        self.meter.start()
        try:
            while self._serve_despite_a_full_disk():
                pass
        finally:
            for training in self.training.values():
                training.close()
        self.supervisor.board.post(None, finished=True)
        self.mirrors.finish(hurry=self.supervisor.stopping)
        self.meter.write(left=True)

    def _serve_despite_a_full_disk(self) -> bool:
        """False when nothing is left for this worker to do."""
        try:
            self._take_trunks()
            if not self.training:
                return False
            self._look_at_trunks()
        except OSError as error:
            if not is_disk_full(error) or self.supervisor.wait_for_disk() > PATIENCE_SECONDS:
                raise
        return True

    def _take_trunks(self) -> None:
        if self.supervisor.stopping or (self.training and time.monotonic() < self.next_claim):
            return
        self.next_claim = time.monotonic() + CLAIM_SECONDS
        if not self.training:
            self.meter.write_if_due()
        while len(self.training) < self.supervisor.options.trunks_per_gpu:
            claimed = self._claim()
            if not (claimed or self.training):
                # Either a submit that adds work sees this mark and sends new workers, or the look
                # below sees its tasks.
                self.meter.write(left=True)
                if claimed := self._claim():
                    self.meter.write()
            if not claimed:
                return
            self.training[claimed[0].name] = self._train(*claimed)

    def _look_at_trunks(self) -> None:
        sentinels, ended = [], False
        for name in list(self.training):
            training = self.training.pop(name)  # It stays out if it raises.
            if (running := next(training, None)) is None:
                ended, self.next_claim = True, 0
            else:
                self.training[name] = training
                sentinels += running
        if not ended:
            wait(sentinels, LOOK_SECONDS if sentinels else 0)

    def _train(self, trunk: StoredTrunk, task: Task) -> Watch[None]:
        try:
            with self.mirrors.following(trunk, task):
                if cause := (yield from self.supervisor.see_through(trunk, task)):
                    trunk.write(Failure(task=task.id, cause=cause))
        finally:
            trunk.release(self.name)

    def _tasks(self) -> dict[str, Task]:
        return {
            name: task
            for name, task in self.supervisor.queue().tasks.items()
            if task.pool == self.supervisor.pool_name and task.id not in self.closed_tasks
        }

    def _claim(self) -> tuple[StoredTrunk, Task] | None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.supervisor.stopping and time.monotonic() < deadline:
            awaiting_handover, tasks = False, self._tasks()
            free = [name for name in tasks if name not in self.training]
            for name in sorted(free, key=lambda name: name not in self.held):
                trunk, task = self.folder.trunk(name), tasks[name]
                if (holder := trunk.holder()) and holder != self.name:
                    awaiting_handover |= not holder.startswith(f"{task.pool}/")
                elif not self.folder.has_work(trunk, task):
                    self.closed_tasks.add(task.id)
                    trunk.release(self.name)
                elif trunk.claim(self.name):
                    return trunk, task
            if self.training or not awaiting_handover:
                break
            time.sleep(1)
        return None
