"""One try at a trunk on one node: a fresh process for each rank, and how it ended."""

import ctypes
import faulthandler
import gc
import multiprocessing
import os
import platform
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from scaling.launch.worker.failures import Failure, classify, failure_of
from scaling.launch.worker.forking import ForkedRank
from scaling.launch.worker.heartbeat import Heartbeat
from scaling.launch.worker.own_trainer import Launch, OwnTrainer
from scaling.spec.cost.memory import own_share
from scaling.spec.record import Record
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Pool, Task, WorkerOptions


class Assignment(Record):
    token: str
    trunk: str
    task: Task
    launch: Launch | None
    """Of the user's own trainer, which gets an attempt for each run."""
    options: WorkerOptions


class Attempt:
    def __init__(self, folder: SweepFolder, pool: Pool, node: int, assignment: Assignment) -> None:
        self.folder, self.pool, self.node, self.assignment = folder, pool, node, assignment
        self.rendezvous = folder.pool(assignment.task.pool) / f"{assignment.token}.rendezvous"
        self.threads = max(1, pool.threads // assignment.options.trunks_per_gpu)
        self.own_trainer = None
        if launch := assignment.launch:
            self.own_trainer = OwnTrainer(
                folder, assignment.task, pool, node, launch, assignment.token
            )
        else:
            # Each rank would otherwise start a compiler process for every core of the node.
            os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(self.threads))
            # Asking CUDA itself during the import would start the driver, which no fork survives.
            os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
            with suppress(ImportError):  # The rank then meets the same error, and reports it.
                import torch._dynamo  # noqa: F401
            gc.freeze()
        self.heartbeat = Heartbeat()
        count = 1 if self.own_trainer else pool.ranks_per_node
        self.ranks = [ForkedRank(self._be_rank, local_rank) for local_rank in range(count)]

    @property
    def sentinels(self) -> list[int]:
        """Each becomes ready when its rank ends."""
        return [rank.process.sentinel for rank in self.ranks if rank.process.exitcode is None]

    @property
    def succeeded(self) -> bool:
        return all(rank.process.exitcode == 0 for rank in self.ranks)

    @property
    def failed(self) -> bool:
        return any(rank.process.exitcode for rank in self.ranks)

    def end(self) -> list[Failure]:
        """Kills whatever is left, and returns what went wrong before that."""
        failures = [
            rank.message() or failure_of(exit_code)
            for rank in self.ranks
            if (exit_code := rank.process.exitcode)
        ]
        for rank in self.ranks:
            rank.kill()
        if self.own_trainer:
            self.own_trainer.kill()
        self.ranks = []
        shutil.rmtree(self.rendezvous, ignore_errors=True)
        return failures

    def _be_rank(self, local_rank: int, send: Callable[[Failure], None]) -> None:
        threading.Thread(target=self._die_with_worker, daemon=True).start()
        try:
            rank = self.node * self.pool.ranks_per_node + local_rank
            _log_to(self.folder.trunk(self.assignment.trunk).log(rank))
            choose_network(self.pool)
            if self.own_trainer:
                self.own_trainer.train(self.heartbeat, self.rendezvous)
            else:
                self._train(rank, local_rank)
        except Exception as error:
            send(classify(error))
            if not isinstance(error, ChildProcessError):  # The command has said its own.
                traceback.print_exc()
            sys.exit(1)

    def _die_with_worker(self) -> None:
        if worker := multiprocessing.parent_process():
            # Polled, since later ranks inherit the pipe that would otherwise tell of its death.
            while os.getppid() == worker.pid:
                time.sleep(0.2)
            if self.own_trainer:
                self.own_trainer.kill()
            os.killpg(0, signal.SIGKILL)

    def _train(self, rank: int, local_rank: int) -> None:
        folder, pool, task = self.folder, self.pool, self.assignment.task
        trunk = folder.trunk(self.assignment.trunk)
        import torch

        from scaling.train.ranks import join_ranks

        _keep_freed_memory()
        torch.set_num_threads(self.threads)
        count = task.placement.ranks
        ranks = join_ranks(
            rank, count, local_rank, pool.on_gpu, self.rendezvous, 2 * task.hang_seconds
        )
        options = self.assignment.options
        if options.trunks_per_gpu > 1:  # Or one trunk's cache of freed memory could starve another.
            memory = torch.cuda.get_device_properties(ranks.device).total_memory
            limit = own_share(memory, options.trunks_per_gpu)
            torch.cuda.set_per_process_memory_fraction(limit / memory, ranks.device)
        from scaling.train.trunk import train_trunk

        train_trunk(folder, trunk, task, ranks, self.heartbeat, options)
        ranks.meet()  # No rank leaves while another still needs it.


def choose_network(pool: Pool) -> None:
    """On one node, nothing needs to listen beyond it."""
    if pool.nodes == 1:
        loopback = socket.if_indextoname(1)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)


def _keep_freed_memory() -> None:
    """glibc would return each step's tensors to the kernel, which costs a CPU run a sixth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def _log_to(path: Path) -> None:
    with path.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()
