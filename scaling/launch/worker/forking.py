"""A fresh process for each of a node's ranks, with a pipe for what it has to say."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

# Forking from a process that has already imported torch makes a fresh one nearly free.
_FORK = multiprocessing.get_context("fork")


class ForkedRank:
    """Runs `body(local_rank, send)` in a process group of its own."""

    def __init__(self, body: Callable[[int, Callable[[Any], None]], None], local_rank: int) -> None:
        def begin(sender: Connection) -> None:
            os.setpgid(0, 0)
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # SLURM's warning is for the parent.
            body(local_rank, sender.send)

        self.receiver, sender = _FORK.Pipe(duplex=False)
        self.process = _FORK.Process(target=begin, args=(sender,))
        self.process.start()
        sender.close()

    def message(self, seconds: float = 0) -> Any:
        """None if it sends nothing in that time, or has ended without a word."""
        with suppress(EOFError):
            return self.receiver.recv() if self.receiver.poll(seconds) else None
        return None

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid or 0, signal.SIGKILL)
        self.process.kill()
        self.process.join(60)
        self.receiver.close()
