"""Workers as processes on this machine."""

import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from scaling.launch.backends.base import Job, JobRequest
from scaling.launch.profile import local_gpus
from scaling.launch.usage import SILENT_SECONDS, usages
from scaling.launch.worker.main import work
from scaling.spec.cost.hardware import Hardware
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Pool, Queue, WorkerOptions
from scaling_base.errors import UserError

A_YEAR_IN_MINUTES = 525_600


class LocalBackend:
    def __init__(self, folder: SweepFolder, hardware: Hardware) -> None:
        self.folder, self.hardware = folder, hardware

    def most_jobs(self, pool: Pool, pools: int) -> int:
        return (self.hardware.gpus_per_node or self.hardware.threads // pool.threads) // pool.ranks

    def scripts(self, request: JobRequest, count: int) -> list[str]:
        return []

    def start(self, request: JobRequest, count: int) -> None:
        """Through a process with its own session, so that workers outlive the terminal."""
        jobs, code = self.folder.pool(request.name), self.folder.code(request.pool.code)
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        module_path = os.pathsep.join(str(Path(path).resolve()) for path in (str(code), *inherited))
        options = request.options.model_dump_json()
        arguments = [str(self.folder.path), request.name, str(count), options]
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

    @staticmethod
    def live_jobs(folder: SweepFolder, queue: Queue) -> list[Job]:
        jobs: list[Job] = []
        for name, pool in queue.pools.items():
            if pool.host == platform.node():
                jobs += [Job(name, job_id, "RUNNING") for job_id in _processes(folder.pool(name))]
            elif pool.host:  # Another machine's processes show only through what they write.
                jobs += [
                    Job(name, usage.job, "RUNNING")
                    for usage in usages(folder, name)
                    if not usage.left and time.time() - usage.time < SILENT_SECONDS
                ]
        return jobs

    @staticmethod
    def end_jobs(folder: SweepFolder, queue: Queue, jobs: list[Job]) -> None:
        for name in {job.pool for job in jobs if queue.pools[job.pool].host == platform.node()}:
            for process in _processes(folder.pool(name)).values():
                with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                    process.terminate()


def _submit(sweep: str, pool_name: str, count: int, options: WorkerOptions) -> None:
    import submitit

    executor = submitit.LocalExecutor(SweepFolder(Path(sweep)).pool(pool_name))
    executor.update_parameters(timeout_min=A_YEAR_IN_MINUTES, stderr_to_stdout=True)
    # submitit hides the GPUs from its jobs.
    gpus = {id: gpu.uuid for id, gpu in local_gpus().items()}
    for _ in range(count):
        executor.submit(work, sweep, pool_name, options, gpus)


def _processes(jobs: Path) -> dict[str, psutil.Process]:
    """A job's id is that of submitit's controlling process, whose last argument is `jobs`."""
    alive = {}
    for submitted in jobs.glob("[0-9]*_submitted.pkl"):
        job_id = submitted.name.partition("_")[0]
        with suppress(psutil.Error):
            process = psutil.Process(int(job_id))
            if process.cmdline()[-1:] == [str(jobs)]:
                alive[job_id] = process
    return alive


if __name__ == "__main__":
    _submit(
        sys.argv[1], sys.argv[2], int(sys.argv[3]), WorkerOptions.model_validate_json(sys.argv[4])
    )
