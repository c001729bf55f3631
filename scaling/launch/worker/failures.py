"""The kinds of failure that end an attempt, and the line that tells the user of each."""

import errno
import os
import platform
import re
import signal
from typing import Literal, NamedTuple

from scaling.spec.cost.hardware import BrokenGpuError
from scaling_base.errors import UserError, first_line

Kind = Literal["refused", "gpu", "memory", "disk", "killed", "hung", "error"]
"""From causes to symptoms: when one rank is killed, the others see an error."""

_BROKEN_GPU = re.compile(
    "uncorrectable (ECC|NVLink)|busy or unavailable|CUDA unknown error|CUDA driver initialization"
    "|No CUDA GPUs|no CUDA-capable device|fallen off the bus|GPU is lost"
)
"""torch raises one class for every CUDA error, so those that come in mid-run are told by text."""


class Failure(NamedTuple):
    kind: Kind
    cause: str
    node: str | None = None
    """The one to keep away from, by SLURM's name for it."""


class CommandKilled(ChildProcessError):
    """The user's own trainer, or one of its ranks, got SIGKILL."""


KILLED = Failure("killed", "killed again and again; if for host memory, raise memory_per_gpu")


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME", platform.node())


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def classify(error: Exception) -> Failure:
    summary = first_line(error)
    if isinstance(error, CommandKilled):
        return KILLED
    if isinstance(error, UserError):
        return Failure("refused", summary)
    if isinstance(error, BrokenGpuError) or _BROKEN_GPU.search(str(error)):
        return Failure("gpu", f"on {node_name()}: {summary}", node_name())
    if is_disk_full(error):
        return Failure("disk", "the disk is full; make room, and submit again")
    if isinstance(error, MemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    ):
        if isinstance(error, ChildProcessError):  # We have no say in its micro-batch.
            return Failure("error", f"{summary}; raise resources.gpus, or use less memory")
        return Failure("memory", "out of memory, even one example at a time; raise resources.gpus")
    return Failure(
        "error",
        summary if isinstance(error, ChildProcessError) else f"{type(error).__name__}: {summary}",
    )


def failure_of(exit_code: int) -> Failure:
    """Of a rank that ended without a word."""
    if exit_code == -signal.SIGKILL:
        return KILLED
    ending = signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"
    return Failure("error", f"the training process ended with {ending}")
