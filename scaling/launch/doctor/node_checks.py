"""The body of the doctor's job: what it checks on each node."""

import os
import platform
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

from scaling.data.describe import has_changed
from scaling.launch.worker.attempt import choose_network
from scaling.launch.worker.failures import node_name
from scaling.launch.worker.forking import ForkedRank
from scaling.spec.cost.hardware import Gpu, match_gpu
from scaling.spec.run import RunSpec
from scaling.sweep.store.folder import read_record, write_record
from scaling.sweep.store.queue import Pool
from scaling.sweep.store.records import Stored
from scaling_base.errors import UserError

OLDEST_TORCH = "2.13"
CHECK_SECONDS = 300
NETWORK_SECONDS = 90
SIGNAL_SECONDS = 5
ENOUGH_MEMORY = 0.97
"""Of what a GPU is sold as having. Its driver keeps a little."""

FIXES = {
    "shared folder": "keep sweep folders (--out) on a file system that every node mounts at the "
    "same path, with write access; a container must bind it too",
    "data": "put the data where every node sees it at the same path, and bind it in a container",
    "environment": 'install scaling\'s dependencies on the nodes (pip install ".[train]"), '
    "and point the profile's `python`, `setup` or `container` at them",
    "gpus": "install a GPU build of torch that suits the nodes' driver (CUDA 13 needs driver 580, "
    "CUDA 12 needs 525), and let a container see the GPUs (--nv); if only some nodes fail, exclude "
    "them under `sbatch`; on a CPU partition, set gpus_per_node: 0",
    "bf16": "choose newer GPUs with gpu_type or constraint, or set train.precision: fp32 in the "
    "sweep file",
    "all-reduce": "name the nodes' shared network in `setup`, as in `export NCCL_SOCKET_IFNAME=ib0 "
    "GLOO_SOCKET_IFNAME=ib0` (NCCL_DEBUG=INFO shows more), or set max_nodes: 1",
    "compiler": "load a C++ compiler and Python's headers in `setup` (module load gcc, or export "
    "CC and CXX), or set resources.compile: false in the sweep file",
    "signal": "make the container command pass USR2 on and outlive it; a wrapper script should "
    'end with exec "$@"',
}
"""By check, in the order in which they run."""


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "warning", "failed", "skipped"]
    found: str
    fix: str | None = None


def failure(check: str, found: str, fix: str | None = None) -> Finding:
    return Finding(check, "failed", found, fix or FIXES[check])


class NodeReport(Stored):
    """Empty until the node has begun."""

    host: str = ""
    findings: list[Finding] = []
    at: str | None = None
    """The check that it is at."""
    ready: bool | None = None
    """Whether it can take part in an all-reduce, once that is known."""


@dataclass(frozen=True)
class Checkup:
    jobs: Path
    pool: Pool
    gpu: Gpu | None
    """What the profile says that the GPUs are."""
    gpu_bytes: float
    own_trainer: bool
    data: tuple[RunSpec, ...]
    """A run for each of a sweep's data sets."""

    @property
    def signal_sent(self) -> Path:
        return self.jobs / "signal-sent"

    def report_file(self, node: int) -> Path:
        return self.jobs / f"node-{node}.json"

    def reports(self) -> list[NodeReport]:
        list(self.jobs.iterdir())  # Makes NFS look again, where it would trust its cache.
        files = map(self.report_file, range(self.pool.nodes))
        return [read_record(file, NodeReport) or NodeReport() for file in files]


def examine(checkup: Checkup) -> None:
    import submitit

    _Node(checkup, submitit.JobEnvironment().global_rank).examine()


class _Node:
    def __init__(self, checkup: Checkup, index: int) -> None:
        self.checkup, self.pool, self.index = checkup, checkup.pool, index
        self.findings: list[Finding] = []
        self.signalled = False
        self.ready: bool | None = None
        signal.signal(signal.SIGUSR2, lambda *_: setattr(self, "signalled", True))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def examine(self) -> None:
        self._run("shared folder", self._shared_folder)
        if self.checkup.data:
            self._run("data", self._data)
        if self.checkup.own_trainer:
            self.findings.append(Finding("environment", "ok", _python()))
        else:
            self._check_training()
        self._post("signal")
        sent = self.checkup.signal_sent
        _until(lambda: self.signalled or sent.exists(), CHECK_SECONDS * len(FIXES))
        _until(lambda: self.signalled, SIGNAL_SECONDS)
        self.findings.append(
            Finding("signal", "ok", "USR2 reaches the task")
            if self.signalled
            else failure("signal", "USR2 never reached the task, so runs could not save in time")
        )
        self._post(None)

    def _check_training(self) -> None:
        if ready := self._run("environment", self._environment):
            import_module("torch._dynamo")  # Once for all the checks that follow.
        ready = ready and (not self.pool.on_gpu or self._run("gpus", self._gpus))
        if ready:
            self._run("bf16", self._bf16)
        self.ready = ready
        self._post("all-reduce")
        everywhere = ready and self._others_ready()
        if everywhere and self.pool.nodes * self.pool.ranks_per_node > 1:
            self._run("all-reduce", self._all_reduce, self.pool.ranks_per_node)
        elif everywhere:
            self.findings.append(Finding("all-reduce", "skipped", "the job has one process"))
        if ready:
            self._run("compiler", self._compiler)

    def _post(self, at: str | None) -> None:
        report = NodeReport(host=node_name(), findings=self.findings, at=at, ready=self.ready)
        write_record(self.checkup.report_file(self.index), report)

    def _others_ready(self) -> bool:
        reports = self.checkup.reports
        _until(lambda: all(report.ready is not None for report in reports()), CHECK_SECONDS)
        return all(report.ready for report in reports())

    def _run(self, name: str, check: Callable[[int], str | Finding], ranks: int = 1) -> bool:
        """In fresh processes, as training is, so that a crash or a hang is a finding too."""
        self._post(name)
        started = [ForkedRank(partial(_answer, name, check), rank) for rank in range(ranks)]
        deadline, findings = time.monotonic() + CHECK_SECONDS, []
        for rank in started:
            found = rank.message(max(0, deadline - time.monotonic()))
            silence = "hung" if time.monotonic() >= deadline else "crashed its process"
            findings.append(found or failure(name, f"the check {silence}"))
        for rank in started:
            rank.kill()
        self.findings.append(min(findings, key=lambda finding: finding.state == "ok"))
        return self.findings[-1].state == "ok"

    def _shared_folder(self, _: int) -> str:
        (self.checkup.jobs / f"claim-{self.index}").symlink_to("a worker")
        if not _until(
            lambda: all(report.host for report in self.checkup.reports()), NETWORK_SECONDS
        ):
            raise UserError("one node does not see the files that another writes")
        return "every node reads, writes and links in it"

    def _environment(self, _: int) -> str:
        import torch

        if torch.__version__ < OLDEST_TORCH:
            raise UserError(f"torch is {torch.__version__}, and we need {OLDEST_TORCH} or later")
        if not self.pool.on_gpu:
            os.environ["DS_ACCELERATOR"] = "cpu"
        import_module("scaling.train.trunk")
        deepspeed = import_module("deepspeed").__version__
        return f"{_python()}, torch {torch.__version__}, deepspeed {deepspeed}"

    def _gpus(self, _: int) -> str | Finding:
        import torch

        from scaling.train.ranks import start_gpu

        count, asked = torch.cuda.device_count(), self.pool.ranks_per_node
        if count < asked:
            raise UserError(
                f"torch {torch.__version__} sees {count or 'no'} GPUs, and the job has {asked}"
            )
        gpus = [torch.cuda.get_device_properties(start_gpu(index)) for index in range(asked)]
        name, memory = gpus[0].name, min(gpu.total_memory for gpu in gpus)
        said, found = self.checkup.gpu, match_gpu(name)
        if said and found and said.peak_flops != found.peak_flops:
            return failure(
                "gpus",
                f"the GPU is {name}, and plans are made for {said.name}",
                f"set gpu: {found.name} in the profile, or ask for other nodes with gpu_type",
            )
        gigabytes, planned = int(memory / 1e9), self.checkup.gpu_bytes
        if memory < ENOUGH_MEMORY * planned:
            return failure(
                "gpus",
                f"the {name} has {gigabytes} GB, and plans count on {planned / 1e9:.0f}",
                f"set gpu_memory: {gigabytes}G in the profile",
            )
        return f"{asked} × {name}, with {gigabytes} GB"

    @property
    def _device(self) -> str:
        return "cuda" if self.pool.on_gpu else "cpu"

    def _bf16(self, _: int) -> str:
        import torch

        if self.pool.on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise UserError(f"{torch.cuda.get_device_name(0)} has no bf16")
        matrix = torch.rand(64, 64, device=self._device)
        with torch.autocast(self._device, torch.bfloat16):
            product = matrix @ matrix
        if product.dtype != torch.bfloat16 or not product.float().allclose(matrix @ matrix, 0.02):
            raise UserError("a product of matrices in bf16 came out wrong")
        return "a product of matrices agrees with fp32"

    def _all_reduce(self, local_rank: int) -> str:
        import torch

        from scaling.train.ranks import join_ranks

        nodes, count = self.pool.nodes, self.pool.ranks
        choose_network(self.pool)
        rank = self.index * self.pool.ranks_per_node + local_rank
        rendezvous = self.checkup.jobs / "rendezvous"
        ranks = join_ranks(rank, count, local_rank, self.pool.on_gpu, rendezvous, NETWORK_SECONDS)
        sums = set(ranks.add_up(torch.full((2**18,), rank + 1.0, device=ranks.device)))
        ranks.meet()
        if sums != {count * (count + 1) / 2}:
            raise UserError(f"the sum over {count} ranks came out wrong")
        return f"{count} ranks on {f'{nodes} nodes' if nodes > 1 else 'one node only'}"

    def _compiler(self, _: int) -> str:
        import torch

        values = torch.arange(16.0, device=self._device)
        if not torch.compile(lambda x: 2 * x + 1)(values).equal(2 * values + 1):
            raise UserError("compiled code gave a wrong result")
        return "torch.compile builds and runs a kernel"

    def _data(self, _: int) -> str:
        for spec in self.checkup.data:
            if has_changed(spec.data, spec.model.family):
                raise UserError(f"{spec.data.name} is not the same here as where it was planned")
        return ", ".join(dict.fromkeys(spec.data.name for spec in self.checkup.data))


def _python() -> str:
    return f"Python {platform.python_version()}"


def _answer(
    name: str,
    check: Callable[[int], str | Finding],
    local_rank: int,
    send: Callable[[Finding], None],
) -> None:
    try:
        found = check(local_rank)
    except Exception as error:
        lines = [line for line in str(error).splitlines() if line.strip()] or [""]
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        found = failure(name, f"{kind}{lines[0][:300]}")
    send(found if isinstance(found, Finding) else Finding(name, "ok", found))
    time.sleep(CHECK_SECONDS)  # Other ranks may still need this one.


def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)
    return condition()
