"""Workers as SLURM jobs."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from scaling.launch.backends.base import Job, JobRequest, OverLimit
from scaling.launch.profile import ClusterProfile
from scaling.launch.worker.main import work
from scaling.launch.worker.requeueing import requeue_lines
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Pool, Queue
from scaling_base.errors import UserError
from scaling_base.files import replacing

TASK_FILE = "task.pkl"
_OVER_A_LIMIT = re.compile(
    r"SubmitJob|MaxSubmit|Invalid job array|temporarily unavailable", re.IGNORECASE
)
FIXES = {
    "--gres": "if the site forbids --gres, set the profile's gpu_option to gpus-per-node",
    "requeue": "if the site forbids requeues, add `requeue: false` under the profile's `sbatch`",
}


class NoAnswer(UserError):
    """SLURM is not here, or did not answer."""


class SlurmBackend:
    def __init__(self, folder: SweepFolder, profile: ClusterProfile) -> None:
        self.folder, self.profile = folder, profile

    def most_jobs(self, pool: Pool, pools: int) -> int:
        return self.profile.max_jobs // pools

    def scripts(self, request: JobRequest, count: int) -> list[str]:
        profile, jobs = self.profile, self.folder.pool(request.name)
        options = job_options(profile, request.pool, jobs, request.seconds or profile.time_limit)
        before, after = requeue_lines(jobs)
        options |= {"setup": [*options["setup"], before], "teardown": [after]}
        if count > 1:
            options |= {"map_count": count, "array_parallelism": count}
        return [batch_script(profile, options, self.folder.code(request.pool.code), jobs)]

    def start(self, request: JobRequest, count: int) -> None:
        (script,), jobs = self.scripts(request, count), self.folder.pool(request.name)
        sweep = str(self.folder.path)
        submit_script(self.profile, script, jobs, work, sweep, request.name, request.options, {})

    @staticmethod
    def live_jobs(folder: SweepFolder, queue: Queue) -> list[Job]:
        """Asks each cluster once at most. A finished sweep needs none."""
        pools = {pool.job_name: name for name, pool in queue.pools.items() if pool.host is None}
        has_work = (
            folder.has_work(folder.trunk(trunk), task)
            for trunk, task in queue.tasks.items()
            if queue.pools[task.pool].host is None
        )
        if not (pools and (shutil.which("squeue") or any(has_work))):
            return []
        clusters = {name: _cluster_of(folder, pool) for name, pool in pools.items()}
        jobs = []
        for cluster in dict.fromkeys(clusters.values()):
            names = [name for name in clusters if clusters[name] == cluster]
            for name, job_id, state, reason, working_folder in queued_jobs(names, cluster):
                if not _is_of_a_copy(Path(working_folder), folder.pool(pools[name])):
                    jobs.append(Job(pools[name], job_id, state, reason))
        return jobs

    @staticmethod
    def end_jobs(folder: SweepFolder, queue: Queue, jobs: list[Job]) -> None:
        for pool in {job.pool for job in jobs if queue.pools[job.pool].host is None}:
            ids = [job.id for job in jobs if job.pool == pool]
            with suppress(NoAnswer):  # They may be another user's.
                cancel_jobs(ids, _cluster_of(folder, pool))


def _is_of_a_copy(working_folder: Path, jobs: Path) -> bool:
    """A copy of a sweep folder has the same job names, but each job works in its own folder."""
    if working_folder == jobs or working_folder.name != jobs.name:
        return False
    with suppress(OSError):
        return not jobs.samefile(working_folder)
    return True


def _cluster_of(folder: SweepFolder, pool: str) -> str | None:
    site = folder.site(pool)
    return site.cluster if site else os.environ.get("SLURM_CLUSTERS")


def job_options(profile: ClusterProfile, pool: Pool, jobs: Path, seconds: float) -> dict[str, Any]:
    """In the form that submitit takes."""
    if re.search(r"[%\\:]", str(jobs)) or not str(jobs).isprintable():
        raise UserError(
            f"a job cannot use {str(jobs)!r}, which has % or \\ or :; choose another folder"
        )
    sbatch: dict[str, Any] = {
        "partition": profile.partition,
        "account": profile.account,
        "qos": profile.qos,
        "constraint": profile.constraint,
        "clusters": profile.cluster,
        "cpus-per-task": pool.threads * pool.ranks_per_node,
        "requeue": not profile.sbatch.get("no-requeue"),
    }
    if memory := re.match(r"(\d+) ?(\w)", profile.memory_per_gpu or ""):
        sbatch["mem"] = f"{int(memory[1]) * pool.ranks_per_node}{memory[2].upper()}"
    sbatch |= profile.sbatch
    if pool.on_gpu:
        sbatch |= _gpu_request(profile, pool)
    srun = {
        "kill-on-bad-exit": 1,
        "cpus-per-task": sbatch["cpus-per-task"],  # Not every srun inherits it from the job.
        "export": "ALL",  # Or a job's --export=NONE would hide what `setup` has done.
        **profile.srun,
    }
    job_id = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    return {
        "job_name": pool.job_name,
        "time": math.ceil(seconds / 60),
        "signal_delay_s": warning_seconds(profile),
        "nodes": pool.nodes,
        "ntasks_per_node": 1,
        "wckey": None,
        "stderr_to_stdout": True,
        "setup": [
            *profile.setup,
            # One task's SLURM_JOB_ID is its array's, and would stand for every task.
            f'job="{job_id}"',
            f'ln -sf {TASK_FILE} {shlex.quote(str(jobs))}/"$job"_submitted.pkl',
        ],
        "srun_args": [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in _given(srun).items()
        ],
        "additional_parameters": _given(sbatch | {"chdir": str(jobs)}),
    }


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, False)}


def _gpu_request(profile: ClusterProfile, pool: Pool) -> dict[str, str]:
    others = profile.sbatch.get("gres")
    option = profile.gpu_option or ("gpus-per-node" if others is False else "gres")
    if option == "none" or re.search(r"\bgpu\b", str(others)):
        return {}
    count = pool.ranks if option == "gpus" else pool.ranks_per_node
    gpus = f"{profile.gpu_type}:{count}" if profile.gpu_type else str(count)
    if option != "gres":
        return {option: gpus}
    return {"gres": f"gpu:{gpus},{others}" if others else f"gpu:{gpus}"}


def warning_seconds(profile: ClusterProfile) -> int:
    return round(min(profile.checkpoint_warning, profile.time_limit / 3))


def batch_script(profile: ClusterProfile, options: dict[str, Any], code: Path, jobs: Path) -> str:
    # submitit has no public way to ask what it would hand to sbatch.
    from submitit.slurm.slurm import _make_sbatch_string

    python = profile.python or ("python" if profile.in_container else sys.executable)
    # By a shell inside the container, so that the image's own module path is the one extended.
    with_our_code = ["sh", "-c", 'PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}" exec "$@"', str(code)]
    # -P keeps the working folder, which could hold other code, off the module path.
    runner = [python, "-P", "-u", "-m", "submitit.core._submit", str(jobs)]
    command = shlex.join([*profile.container, *with_our_code, *runner])
    return _make_sbatch_string(command, jobs, **options)


def submit_script(
    profile: ClusterProfile, script: str, jobs: Path, task: Callable[..., Any], *arguments: Any
) -> None:
    """submitit's executor needs the job's id in sbatch's own words, which a site's wrapper may
    not print. Here the jobs are known by their name, and each finds the task by itself."""
    from submitit.helpers import DelayedSubmission

    _require("sbatch")
    with replacing(jobs / TASK_FILE) as scratch:
        DelayedSubmission(task, *arguments).dump(scratch)
    with replacing(file := jobs / "last_submission.sh") as scratch:
        scratch.touch(0o600)  # The profile's `setup` may hold secrets.
        scratch.write_text(script, encoding="utf-8")
    done = subprocess.run(
        ["sbatch", file], capture_output=True, text=True, env=_for_sbatch(profile), check=False
    )
    if done.returncode:
        said = done.stderr.strip() or done.stdout.strip()
        reason = "; ".join(re.findall(r"sbatch: (?:error: )?(.+)", said)) or said
        if _OVER_A_LIMIT.search(reason):
            raise OverLimit(f"SLURM takes no more jobs from you ({reason}); submit again later")
        fixes = (fix for option, fix in FIXES.items() if option in reason)
        fix = next(fixes, "check the cluster profile")
        raise UserError(f"SLURM refused the job ({reason}); {fix}")


def _for_sbatch(profile: ClusterProfile) -> dict[str, str]:
    """Without the variables that would beat the script's options: the user's SBATCH_ defaults, a
    port that all jobs would share, and the SLURM_ ones of a job that we are submitting from."""
    hidden: tuple[str, ...] = ("SBATCH_", "SLURM_CLUSTERS", "MASTER_ADDR", "MASTER_PORT")
    if "SLURM_JOB_ID" in os.environ:
        hidden += ("SLURM_", "SRUN_")
    unset = [
        name
        for name in ("account", "qos", "constraint", "reservation")
        if not getattr(profile, name, None) and name not in profile.sbatch
    ]
    kept = {"SLURM_CONF", *(f"SBATCH_{name.upper()}" for name in unset)}
    return {k: v for k, v in os.environ.items() if k in kept or not k.startswith(hidden)}


def queued_jobs(job_names: list[str], cluster: str | None) -> list[list[str]]:
    """The name, id, state, reason and folder of each job that has not ended."""
    query = f"--name={','.join(job_names)}", "--format=%j|%i|%T|%r|%Z"
    listing = run("squeue", "--noheader", "--array", "--all", *query, cluster=cluster)
    return [line.split("|", 4) for line in listing.splitlines() if line.count("|") >= 4]


def cancel_jobs(job_ids: list[str], cluster: str | None) -> None:
    run("scancel", "--quiet", *job_ids, cluster=cluster)


def _require(program: str) -> None:
    if not shutil.which(program):
        raise NoAnswer(
            f"there is no {program} on this machine; run this on the cluster's login node"
        )


def run(program: str, *arguments: str, cluster: str | None) -> str:
    _require(program)
    # A user's own defaults for these commands could hide jobs.
    hidden = ("SQUEUE_", "SCANCEL_", "SINFO_", "SLURM_CLUSTERS")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
    if cluster:
        environment["SLURM_CLUSTERS"] = cluster
    done = subprocess.run(
        [program, *arguments], capture_output=True, text=True, env=environment, check=False
    )
    if done.returncode:
        raise NoAnswer(f"{program} failed ({done.stderr.strip()}); try again when SLURM answers")
    return done.stdout
