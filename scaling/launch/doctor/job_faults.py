"""Why a job was refused, never started or died early, and the fix."""

import re

from scaling.launch.doctor.node_checks import FIXES, Finding, failure
from scaling.launch.log_files import job_logs, tail
from scaling.sweep.store.folder import SweepFolder

LOG_LINES = 15

_FIXES_BY_REASON = {
    "account": "set the profile's `account` to one of: sacctmgr show assoc user=$USER",
    "MaxSubmit|SubmitJob": "wait for some of your jobs to end",
    "time ?limit|MaxWall": "lower the profile's time_limit",
    "node ?(limit|count)|MaxNode": "lower the profile's max_nodes",
    "qos": "set the profile's `qos` to one of yours, and keep within its limits: sacctmgr show qos",
    "feature|constraint": "set the profile's `constraint` to one of: sinfo -o %f",
    "gres|configuration|PartitionConfig|memory|cpu": "match gpus_per_node, gpu_type, cpus_per_gpu, "
    "memory_per_gpu and max_nodes to the nodes: sinfo -N -o '%N %P %G %c %m'",
    "partition": "choose a partition that is up and open to you: sinfo -s",
    "held|Dependency|option": "check the profile's `sbatch` options",
}
"""For sbatch's refusals and squeue's reasons alike. The first that matches applies."""
NEVER_STARTS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config|Inactive)|PerJob|Invalid|NotAllowed|[Hh]eld"
    r"|BadConstraints|NeverSatisfied"
)
_NOT_SHARED = re.compile(
    r"No module named '?scaling|could not find submitted|Could not open std|could not connect IO"
    r"|Read-only file system"
)


def fix_for(reason: str, otherwise: str) -> str:
    fixes = (fix for words, fix in _FIXES_BY_REASON.items() if re.search(words, reason, re.I))
    return next(fixes, otherwise)


def early_death(folder: SweepFolder) -> Finding:
    if not (logs := job_logs(folder)):
        found = f"it left no log in {folder.path.parent}, or was cancelled while pending"
        return failure("job", found, FIXES["shared folder"])
    text = "\n".join(line for log in logs for line in tail(log, LOG_LINES))
    if ending := re.search(r"(?<=\* )JOB .* CANCELLED.*(?= \*)|oom.kill.*", text):
        fix = "run the doctor again; if it was for time or memory, raise the profile's limit"
        return failure("job", f"SLURM ended it ({ending[0]})", fix)
    clues = re.findall(r".*(?:Error|No module|No such file|not found|denied).*", text)
    clue = (clues or text.splitlines() or ["no output"])[-1].strip()[:300]
    if _NOT_SHARED.search(text):
        return failure("job", f"a node lacks the job's files: {clue}", FIXES["shared folder"])
    return failure(
        "job",
        f"it ended early: {clue}",
        "make the profile's `setup`, `container` and `python` start Python 3.11 or later with "
        "scaling's dependencies (pip install \".[train]\") and the job's SLURM_ variables",
    )
