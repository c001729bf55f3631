"""Without a scheduler, keeps two sweeps on one machine off each other's GPUs."""

import errno
import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack


def take_gpus(gpus: dict[str, str], count: int, give_up: Callable[[], bool]) -> ExitStack:
    """Waits until no sweep's worker holds `count` of the GPUs, and shows only those.

    A GPU is held by binding a name made of its UUID. Linux keeps such a name for the whole machine
    and all its users, in no file, and frees it when the holder dies. Nothing listens on it.
    """
    while not give_up():
        taken = []
        with ExitStack() as locks:
            for gpu, uuid in gpus.items():
                lock = locks.enter_context(socket.socket(socket.AF_UNIX))
                try:
                    lock.bind(f"\0scaling-gpu-{uuid}")
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:
                        raise
                else:
                    taken.append(gpu)
                if len(taken) == count:
                    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(taken)
                    return locks.pop_all()
        time.sleep(1)
    return ExitStack()
