"""Workers as SLURM jobs."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scaling.launch.backends.base import Job, JobRequest, OverLimit
from scaling.launch.profile import ClusterProfile
from scaling.launch.worker.main import work
from scaling.launch.worker.requeueing import requeue_lines
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Pool, Queue
from scaling_base.errors import UserError

_OVER_A_LIMIT = re.compile(
    r"SubmitJob|MaxSubmit|Invalid job array|temporarily unavailable", re.IGNORECASE
)


class NoAnswer(UserError):
    """SLURM is not here, or did not answer."""


class SlurmBackend:
    def __init__(self, folder: SweepFolder, profile: ClusterProfile) -> None:
        self.folder, self.profile = folder, profile

    def most_jobs(self, pool: Pool, pools: int) -> int:
        return self.profile.max_jobs // pools

    def scripts(self, request: JobRequest, count: int) -> list[str]:
        # submitit has no public way to ask what it would hand to sbatch.
        from submitit.slurm.slurm import _make_sbatch_string

        options, python, jobs = self._job(request)
        if count > 1:
            options |= {"map_count": count, "array_parallelism": count}
        command = f"{python} -u -m submitit.core._submit {shlex.quote(str(jobs))}"
        return [_make_sbatch_string(command, jobs, **options)]

    def start(self, request: JobRequest, count: int) -> None:
        sweep = str(self.folder.path)
        submit_array(*self._job(request), count, work, sweep, request.name, request.options, {})

    def _job(self, request: JobRequest) -> tuple[dict[str, Any], str, Path]:
        """submitit's options, the command that starts Python, and the job's folder."""
        profile, jobs = self.profile, self.folder.pool(request.name)
        options = job_options(profile, request.pool, jobs, request.seconds or profile.time_limit)
        before, after = requeue_lines(jobs)
        options |= {"setup": [*profile.setup, before], "teardown": [after]}
        return options, python_command(profile, self.folder.code(request.pool.code)), jobs

    @staticmethod
    def live_jobs(folder: SweepFolder, queue: Queue) -> list[Job]:
        """Asks the scheduler once at most. A finished sweep needs none."""
        pools = {pool.job_name: name for name, pool in queue.pools.items() if pool.host is None}
        has_work = (
            folder.has_work(folder.trunk(trunk), task)
            for trunk, task in queue.tasks.items()
            if queue.pools[task.pool].host is None
        )
        if not (pools and (shutil.which("squeue") or any(has_work))):
            return []
        return [Job(pools[name], *rest) for name, *rest in queued_jobs(list(pools))]

    @staticmethod
    def end_jobs(folder: SweepFolder, queue: Queue, jobs: list[Job]) -> None:
        if ours := [job.id for job in jobs if queue.pools[job.pool].host is None]:
            cancel_jobs(ours)


def job_options(profile: ClusterProfile, pool: Pool, jobs: Path, seconds: float) -> dict[str, Any]:
    if re.search(r"[%\\:]", str(jobs)) or not str(jobs).isprintable():
        raise UserError(
            f"a job cannot use {str(jobs)!r}, which has % or \\ or :; choose another folder"
        )
    cpus = pool.threads * pool.ranks_per_node
    options: dict[str, Any] = {
        "job_name": pool.job_name,
        "partition": profile.partition,
        "account": profile.account,
        "qos": profile.qos,
        "constraint": profile.constraint,
        "time": math.ceil(seconds / 60),
        "signal_delay_s": warning_seconds(profile),
        "nodes": pool.nodes,
        "ntasks_per_node": 1,
        "cpus_per_task": cpus,
        "wckey": None,
        "stderr_to_stdout": True,
        "setup": profile.setup,
        # Some versions of srun do not inherit the CPU count from the job.
        "srun_args": ["--kill-on-bad-exit=1", f"--cpus-per-task={cpus}"],
        "additional_parameters": {"requeue": True, "chdir": str(jobs)},
    }
    if pool.on_gpu:
        options["gres"] = ":".join(
            filter(None, ("gpu", profile.gpu_type, str(pool.ranks_per_node)))
        )
    if memory := re.match(r"(\d+) ?(\w)", profile.memory_per_gpu or ""):
        options["mem"] = f"{int(memory[1]) * pool.ranks_per_node}{memory[2].upper()}"
    for name, value in profile.sbatch.items():
        options["additional_parameters"][name.replace("-", "_")] = value
    return options


def warning_seconds(profile: ClusterProfile) -> int:
    return round(min(profile.checkpoint_warning, profile.time_limit / 3))


def python_command(profile: ClusterProfile, code: Path) -> str:
    """-P keeps the working folder, which could hold other code, off the module path."""
    python = profile.python or ("python" if profile.container else sys.executable)
    # By a shell inside the container, so that the image's own module path is the one extended.
    with_our_code = 'PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}" exec "$@"'
    return shlex.join([*profile.container, "sh", "-c", with_our_code, str(code), python, "-P"])


def submit_array(
    options: dict[str, Any],
    python: str,
    jobs: Path,
    count: int,
    task: Callable[..., Any],
    *arguments: Any,
) -> list[str]:
    import submitit

    _require("sbatch")
    executor = submitit.SlurmExecutor(jobs, python=python)
    executor.update_parameters(**options, array_parallelism=count)
    try:
        with _only_our(options):
            return [
                job.job_id for job in executor.map_array(task, *([a] * count for a in arguments))
            ]
    except submitit.core.utils.FailedJobError as error:
        for leftover in (*jobs.glob("?" * 32 + ".pkl"), *jobs.glob(".submission_file_*")):
            if not leftover.is_symlink():
                leftover.unlink()
        reason = "; ".join(re.findall(r"sbatch: (?:error: )?(.+)", str(error))) or str(error)
        if _OVER_A_LIMIT.search(reason):
            raise OverLimit(
                f"SLURM takes no more jobs from you ({reason}); submit again later"
            ) from None
        raise UserError(f"SLURM refused the job ({reason}); check the cluster profile") from None


@contextmanager
def _only_our(options: dict[str, Any]) -> Iterator[None]:
    """Hides the variables that would beat the script's options: the user's SBATCH_ defaults, and
    the SLURM_ ones of an interactive job that we are submitting from."""
    prefixes = ("SBATCH_", "SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ("SBATCH_",)
    unset = [name for name in ("account", "qos", "constraint") if options[name] is None]
    kept = {"SLURM_CONF", "SBATCH_RESERVATION", *(f"SBATCH_{name.upper()}" for name in unset)}
    names = [name for name in os.environ if name.startswith(prefixes) and name not in kept]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def queued_jobs(job_names: list[str]) -> list[list[str]]:
    """The name, id, state and reason of each job that has not ended. Needs no accounting."""
    listing = run(
        "squeue",
        "--noheader",
        "--array",
        "--all",
        f"--name={','.join(job_names)}",
        "--format=%j|%i|%T|%r",
    )
    return [line.split("|", 3) for line in listing.splitlines()]


def cancel_jobs(job_ids: list[str]) -> None:
    run("scancel", "--quiet", *job_ids)


def _require(program: str) -> None:
    if not shutil.which(program):
        raise NoAnswer(
            f"there is no {program} on this machine; run this on the cluster's login node"
        )


def run(program: str, *arguments: str) -> str:
    _require(program)
    # A user's own defaults for these commands could hide jobs.
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))
    }
    done = subprocess.run(
        [program, *arguments], capture_output=True, text=True, env=environment, check=False
    )
    if done.returncode:
        raise NoAnswer(f"{program} failed ({done.stderr.strip()}); try again when SLURM answers")
    return done.stdout
