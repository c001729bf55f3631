"""How a worker and the SLURM batch script around it decide whether the job is requeued."""

import shlex
from pathlib import Path

MAX_FRUITLESS_STARTS = 5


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
