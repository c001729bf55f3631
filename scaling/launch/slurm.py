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

from scaling.launch.profile import ClusterProfile
from scaling.sweep.queue import Pool
from scaling_base.errors import UserError

MAX_FRUITLESS_STARTS = 5
_OVER_A_LIMIT = re.compile(
    r"SubmitJob|MaxSubmit|Invalid job array|temporarily unavailable", re.IGNORECASE
)


class OverLimit(UserError):
    """The site will not take that many jobs."""


class NoAnswer(UserError):
    """SLURM is not here, or did not answer."""


def starts_file(jobs: Path, raw_job_id: str) -> Path:
    """The batch script adds a line at each start; the worker empties it when it saves."""
    return jobs / f"{raw_job_id}.starts"


def avoid_node(starts: Path, node: str) -> None:
    """The batch script keeps the requeued job away from every node that is listed here."""
    with starts.with_suffix(".broken").open("a") as nodes:
        print(node, file=nodes)


REQUEUE = """\
if [ $? != 0 ] && [ "$(wc -l < "$notes.starts")" -lt {most_starts} ]; then
  # One task's SLURM_JOB_ID is its array's, and would requeue every task.
  job="${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}"
  if [ ! -s "$notes.broken" ]; then
    scontrol requeue "$job"
  else
    avoided=$({{ squeue -h -j "$job" -o %x; cat "$notes.broken"; }} | grep . | paste -sd,)
    # With no sound node left, the job would wait for ever.
    if ! sbatch --test-only --exclude="$avoided" "$0" 2>&1 | grep -qi "node \\(conf\\|name\\)"; then
      trap '' TERM  # Only a job that is already requeued can be changed.
      scontrol requeue "$job" && scontrol update JobId="$job" ExcNodeList="$avoided"
    fi
  fi
fi"""


def requeue_lines(jobs: Path) -> tuple[str, str]:
    """For before and after the worker. The batch script does the requeueing, because it outlives
    a killed worker, and has `scontrol` where a container does not."""
    notes = f'notes={shlex.quote(str(jobs))}/"$SLURM_JOB_ID"'
    # A `set -e` in the profile's setup would end the script along with the worker.
    before = f'set +e +o pipefail; {notes}; echo >> "$notes.starts"'
    return before, REQUEUE.format(most_starts=MAX_FRUITLESS_STARTS)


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


def worker_options(
    profile: ClusterProfile, pool: Pool, jobs: Path, seconds: float
) -> dict[str, Any]:
    before, after = requeue_lines(jobs)
    options = job_options(profile, pool, jobs, seconds)
    return options | {"setup": [*profile.setup, before], "teardown": [after]}


def warning_seconds(profile: ClusterProfile) -> int:
    return round(min(profile.checkpoint_warning, profile.time_limit / 3))


def python_command(profile: ClusterProfile, code: Path) -> str:
    """-P keeps the working folder, which could hold other code, off the module path."""
    python = profile.python or ("python" if profile.container else sys.executable)
    # By a shell inside the container, so that the image's own module path is the one extended.
    with_our_code = 'PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}" exec "$@"'
    return shlex.join([*profile.container, "sh", "-c", with_our_code, str(code), python, "-P"])


def batch_script(options: dict[str, Any], python: str, jobs: Path, count: int) -> str:
    """What `submit_array` would hand to sbatch. submitit has no public way to ask."""
    from submitit.slurm.slurm import _make_sbatch_string

    command = f"{python} -u -m submitit.core._submit {shlex.quote(str(jobs))}"
    array: dict[str, Any] = {"map_count": count, "array_parallelism": count} if count > 1 else {}
    return _make_sbatch_string(command, jobs, **options | array)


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
