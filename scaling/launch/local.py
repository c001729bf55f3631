"""Workers as processes on this machine."""

import errno
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from scaling.launch.profile import local_gpus
from scaling.sweep.folder import SweepFolder
from scaling.sweep.queue import WorkerOptions
from scaling_base.errors import UserError

A_YEAR_IN_MINUTES = 525_600


def start_workers(
    folder: SweepFolder, pool_name: str, code: str, count: int, options: WorkerOptions
) -> None:
    """Through a process with its own session, so that workers outlive the terminal."""
    jobs = folder.pool(pool_name)
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    module_path = os.pathsep.join(
        str(Path(path).resolve()) for path in (str(folder.code(code)), *inherited)
    )
    arguments = [str(folder.path), pool_name, str(count), options.model_dump_json()]
    with (jobs / "launch.log").open("ab") as log:
        launcher = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            cwd=jobs,
            env=os.environ | {"PYTHONPATH": module_path},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        launcher.wait()
    finally:
        launcher.wait()  # After Ctrl-C too: killed halfway, it would leave an unlisted worker.
    if launcher.returncode:
        raise UserError(f"the workers could not be started; see {jobs / 'launch.log'}")


def _submit(sweep: str, pool_name: str, count: int, options: WorkerOptions) -> None:
    import submitit

    from scaling.launch.worker import work

    executor = submitit.LocalExecutor(SweepFolder(Path(sweep)).pool(pool_name))
    executor.update_parameters(timeout_min=A_YEAR_IN_MINUTES, stderr_to_stdout=True)
    # submitit hides the GPUs from its jobs.
    gpus = {id: gpu.uuid for id, gpu in local_gpus().items()}
    for _ in range(count):
        executor.submit(work, sweep, pool_name, options, gpus)


def live_jobs(jobs: Path) -> dict[str, psutil.Process]:
    """A job's id is that of submitit's controlling process, whose last argument is `jobs`."""
    alive = {}
    for submitted in jobs.glob("[0-9]*_submitted.pkl"):
        job_id = submitted.name.partition("_")[0]
        with suppress(psutil.Error):
            process = psutil.Process(int(job_id))
            if process.cmdline()[-1:] == [str(jobs)]:
                alive[job_id] = process
    return alive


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


if __name__ == "__main__":
    _submit(
        sys.argv[1], sys.argv[2], int(sys.argv[3]), WorkerOptions.model_validate_json(sys.argv[4])
    )
