"""How a worker and the SLURM batch script around it decide whether the job starts again."""

import os
import shlex
from pathlib import Path

MAX_FRUITLESS_STARTS = 5


def starts_file(jobs: Path) -> Path:
    """The batch script adds a line at each start; the worker empties it when it saves."""
    return jobs / f"{os.environ['SCALING_FIRST_JOB']}.starts"


def avoid_node(starts: Path, node: str) -> None:
    """The batch script keeps the requeued job away from every node that is listed here."""
    with starts.with_suffix(".broken").open("a") as nodes:
        print(node, file=nodes)


# A `set -e` in the profile's setup would end the script along with the worker.
BEFORE = """\
set +e +o pipefail
export SCALING_FIRST_JOB=$SLURM_JOB_ID
jobs={jobs}
notes="$jobs/$SCALING_FIRST_JOB"
echo >> "$notes.starts"
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
  export SCALING_FIRST_NODE=$(sinfo -ahN -n "$SLURMD_NODENAME" -o %o | tail -1)
fi"""

AFTER = """\
if [ $? != 0 ] && [ "$(wc -l < "$notes.starts")" -lt {most_starts} ]; then
  avoided=
  if [ -s "$notes.broken" ]; then
    avoided=$({{ squeue -h -j "$job" -o %x; cat "$notes.broken"; }} | grep . | paste -sd,)
    # With no sound node left, the job would wait for ever.
    sbatch --test-only --exclude="$avoided" "$0" 2>&1 | grep -qi "node \\(conf\\|name\\)" && exit
    trap '' TERM  # Only a job that is already requeued can be changed.
  fi
  if scontrol requeue "$job"; then
    [ -z "$avoided" ] || scontrol update JobId="$job" ExcNodeList="$avoided"
  elif squeue -h -j "$job" -o %T | grep -q RUNNING; then
    # Where jobs cannot be requeued, a new one takes over this one's trunks and its count of starts.
    find "$jobs/../../trunks" -maxdepth 2 -lname "${{jobs##*/}}/$job" -delete
    sed "/^#SBATCH --array/d; s/^\\(export SCALING_FIRST_JOB=\\).*/\\1$SCALING_FIRST_JOB/" "$0" |
      sbatch ${{avoided:+--exclude="$avoided"}}
  fi
fi"""


def requeue_lines(jobs: Path) -> tuple[str, str]:
    """For before and after the worker. The batch script does the requeueing, because it outlives
    a killed worker, and has `scontrol` where a container does not."""
    before = BEFORE.format(jobs=shlex.quote(str(jobs)))
    return before, AFTER.format(most_starts=MAX_FRUITLESS_STARTS)
