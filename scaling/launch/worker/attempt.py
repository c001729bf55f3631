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
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from scaling.launch.worker.failures import Failure, classify, failure_of
from scaling.launch.worker.heartbeat import Heartbeat
from scaling.launch.worker.own_trainer import run_command
from scaling.spec.cost.memory import own_share
from scaling.spec.record import Record
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Pool, Task, WorkerOptions

# Forking from a worker that has already imported torch makes a fresh process nearly free.
_FORK = multiprocessing.get_context("fork")


class Assignment(Record):
    token: str
    trunk: str
    task: Task
    own_trainer: bool
    options: WorkerOptions


class Attempt:
    def __init__(self, folder: SweepFolder, pool: Pool, node: int, assignment: Assignment) -> None:
        self.folder, self.pool, self.node, self.assignment = folder, pool, node, assignment
        self.rendezvous = folder.pool(assignment.task.pool) / f"{assignment.token}.rendezvous"
        self.threads = max(1, pool.threads // assignment.options.trunks_per_gpu)
        if not assignment.own_trainer:
            # Each rank would otherwise start a compiler process for every core of the node.
            os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(self.threads))
            # Asking CUDA itself during the import would start the driver, which no fork survives.
            os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
            with suppress(ImportError):  # The rank then meets the same error, and reports it.
                import torch._dynamo  # noqa: F401
            gc.freeze()
        self.heartbeat = Heartbeat()
        self.ranks = []
        for local_rank in range(1 if assignment.own_trainer else pool.ranks_per_node):
            receiver, sender = _FORK.Pipe(duplex=False)
            process = _FORK.Process(target=self._be_rank, args=(local_rank, sender))
            process.start()
            sender.close()
            self.ranks.append((process, receiver))

    @property
    def sentinels(self) -> list[int]:
        """Each becomes ready when its rank ends."""
        return [process.sentinel for process, _ in self.ranks if process.exitcode is None]

    @property
    def succeeded(self) -> bool:
        return all(process.exitcode == 0 for process, _ in self.ranks)

    @property
    def failed(self) -> bool:
        return any(process.exitcode for process, _ in self.ranks)

    def end(self) -> list[Failure]:
        """Kills whatever is left, and returns what went wrong before that."""
        failures = [failure_of(p.exitcode, pipe) for p, pipe in self.ranks if p.exitcode]
        for process, pipe in self.ranks:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid or 0, signal.SIGKILL)
            process.kill()
            process.join(60)
            pipe.close()
        self.ranks = []
        shutil.rmtree(self.rendezvous, ignore_errors=True)
        return failures

    def _be_rank(self, local_rank: int, sender: Connection) -> None:
        os.setpgid(0, 0)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        threading.Thread(target=_die_with_worker, daemon=True).start()
        try:
            rank = self.node * self.pool.ranks_per_node + local_rank
            _log_to(self.folder.trunk(self.assignment.trunk).log(rank))
            self._train(rank, local_rank)
        except Exception as error:
            sender.send(classify(error))
            traceback.print_exc()
            sys.exit(1)

    def _train(self, rank: int, local_rank: int) -> None:
        folder, pool, task = self.folder, self.pool, self.assignment.task
        trunk = folder.trunk(self.assignment.trunk)
        if self.assignment.own_trainer:
            run_command(folder, trunk, task, pool, self.node, self.heartbeat)
            return
        choose_network(pool)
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

        train_trunk(folder, trunk, task, ranks, self.heartbeat, options.self_check)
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


def _die_with_worker() -> None:
    if worker := multiprocessing.parent_process():
        # Polled, since later ranks inherit the pipe that would otherwise tell of its death.
        while os.getppid() == worker.pid:
            time.sleep(0.2)
        os.killpg(0, signal.SIGKILL)
