"""Starts W&B's mirror in a process of its own, so that nothing it does can stop training."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scaling.sweep.store.folder import StoredTrunk, SweepFolder
from scaling.sweep.store.queue import Task

GRACE_SECONDS = 120
HURRIED_SECONDS = 10


class Mirrors:
    def __init__(self, folder: SweepFolder) -> None:
        self.command = [sys.executable, "-P", "-m", "scaling.tracking.mirror", str(folder.path)]
        self.processes: list[subprocess.Popen[bytes]] = []

    @contextmanager
    def following(self, trunk: StoredTrunk, task: Task) -> Iterator[None]:
        """The mirror sends what is left, and ends, once its standard input closes."""
        self.processes = [process for process in self.processes if process.poll() is None]
        mirror = None
        if task.wandb:
            command = [*self.command, task.wandb.model_dump_json(), *task.runs]
            with suppress(OSError), (trunk.path / "wandb.log").open("ab") as log:
                mirror = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
                self.processes.append(mirror)
        try:
            yield
        finally:
            if mirror and mirror.stdin:
                mirror.stdin.close()

    def finish(self, hurry: bool) -> None:
        deadline = time.monotonic() + (HURRIED_SECONDS if hurry else GRACE_SECONDS)
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            process.kill()
