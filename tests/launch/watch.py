"""What the tests of running sweeps look at and wait for."""

import subprocess
import time
from contextlib import suppress

import psutil

from scaling.launch.backends.jobs import live_jobs
from scaling.launch.progress import status, wait
from scaling.launch.submission import submit
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Progress
from scaling.sweep.store.tables import curves_table


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def finish(out, also=lambda: None):
    deadline = time.monotonic() + 400

    def check(now):
        also()
        assert time.monotonic() < deadline, now.rows

    return wait(out, on_update=check)


def train(sweep, out, cluster=None):
    submit(sweep, out, cluster)
    return finish(out)


def losses(out):
    rows = status(out).rows
    assert [row["state"] for row in rows] == ["done"] * len(rows), rows
    return {row["run"]: row["loss"] for row in rows}


def curves(out):
    return curves_table(out)[["run", "step", "tokens", "flops", "loss", "lr"]].to_dict("list")


def log(out):
    return "".join(path.read_text() for path in sorted(out.glob("trunks/*/train.log")))


def starts(out):
    """How often a run has begun or resumed."""
    return log(out).count(": from step")


def step(out):
    folder = SweepFolder(out)
    reached = (folder.trunk(name).read(Progress) for name in folder.names_in("trunks"))
    return sum(progress.step for progress in reached if progress)


def processes(out):
    """The sweep's own workers and ranks: those that name its folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if "submitit.core._submit" in words and "python" in words[0] and str(out) in words[-1]:
                found.append(process)
    return found


def ranks(out):
    found = processes(out)
    with suppress(psutil.Error):
        return [process for process in found if process.parent() in found]
    return []


def workers(out):
    children = ranks(out)
    return [process for process in processes(out) if process not in children]


def run(*command, check=True):
    return subprocess.run(command, capture_output=True, text=True, check=check).stdout


def jobs(out):
    folder = SweepFolder(out)
    return live_jobs(folder, folder.queue())


def hurry(out):
    """SLURM makes a requeued job wait."""
    for job in jobs(out):
        if job.reason == "BeginTime":
            time.sleep(1.5)  # A start in the second of the requeue has its credential revoked.
            run("scontrol", "update", f"job={job.id}", "StartTime=now", check=False)
        elif job.reason.startswith("launch failed"):  # Too soon: the old credential still stood.
            run("scontrol", "release", job.id, check=False)
