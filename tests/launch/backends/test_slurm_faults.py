"""A sweep on a real SLURM ends with the losses of an undisturbed one, whatever happens to it."""

import os
import random
import time
from contextlib import suppress

import psutil
import pytest

from scaling.launch.submission import submit
from tests.launch import watch
from tests.launch.watch import run

pytestmark = pytest.mark.usefixtures("slurm")


@pytest.mark.whole_cluster
def test_one_fault_after_another(small_disk, paced, profile_file, tmp_path, out):
    sweep = paced(grid={"params": "10K", "tokens": [25_600, 512_000]})
    watch.train(sweep, tmp_path / "calm")
    (tmp_path / "slow").touch()
    submit(sweep, out, profile_file(sbatch={"nodelist": "n1"}))
    watch.until(lambda: watch.starts(out) == 2)
    (job,) = watch.jobs(out)

    def survives(fault, loses_nothing=False):
        starts, step = watch.starts(out), watch.step(out)
        watch.until(lambda: watch.step(out) > step)
        fault()
        watch.until(lambda: watch.hurry(out) or watch.starts(out) > starts)
        if loses_nothing:
            resumed = int(watch.log(out).rpartition("from step ")[2].split()[0])
            assert resumed >= stopped_at[-1]

    stopped_at = []

    def stop_with(*command):
        def fault():
            run(*command)
            watch.until(lambda: not watch.ranks(out))
            stopped_at.append(watch.step(out))

        return fault

    def die_saving():
        (tmp_path / "die-saving").touch()
        watch.ranks(out)[0].kill()
        watch.until(lambda: not (tmp_path / "die-saving").exists())

    def truncate():
        (rank,) = watch.ranks(out)
        rank.suspend()
        os.truncate(max(out.glob("runs/*/checkpoints/step-*")), 1000)
        rank.kill()

    def fill_disk():
        with suppress(OSError), (out / "filler").open("wb", buffering=0) as filler:
            while watch.ranks(out):
                with suppress(OSError):
                    filler.write(bytes(2**20))
        (out / "filler").unlink()

    def time_out():
        # The warning comes three minutes before the limit, on SLURM's half-minute tick.
        stop_with("scontrol", "update", f"job={job.id}", "TimeLimit=3")()
        run("scontrol", "update", f"job={job.id}", "TimeLimit=10")

    urgent = ("--partition=urgent", "--nodelist=n1", "--exclusive", "--output=/dev/null")
    survives(stop_with("scontrol", "requeue", job.id), loses_nothing=True)
    survives(stop_with("sbatch", *urgent, "--wrap=true"), loses_nothing=True)
    survives(time_out, loses_nothing=True)
    survives(die_saving)
    survives(truncate)
    survives(fill_disk)
    survives(lambda: watch.workers(out)[0].kill())
    (tmp_path / "slow").unlink()
    watch.finish(out)
    assert "is damaged; falling back" in watch.log(out)
    assert watch.losses(out) == watch.losses(tmp_path / "calm")
    assert watch.curves(out) == watch.curves(tmp_path / "calm")
    assert not list(out.glob("runs/*/.*"))


@pytest.mark.whole_cluster
def test_a_lost_node(paced, profile_file, tmp_path, out):
    sweep = paced()
    watch.train(sweep, tmp_path / "calm")
    (tmp_path / "slow").touch()
    submit(sweep, out, profile_file())
    watch.until(lambda: watch.step(out))
    node = watch.ranks(out)[0].environ()["SLURMD_NODENAME"]
    for process in watch.processes(out):
        process.suspend()  # Nothing on a lost node gets to save.
    run("scontrol", "update", f"nodename={node}", "state=down", "reason=lost")
    try:
        for process in watch.processes(out):
            with suppress(psutil.Error):
                process.kill()
        (tmp_path / "slow").unlink()
        watch.finish(out, also=lambda: watch.hurry(out))
    finally:
        run("scontrol", "update", f"nodename={node}", "state=resume", check=False)  # If still down.
    assert watch.losses(out) == watch.losses(tmp_path / "calm")


def test_a_storm_of_fifty_kills(paced, profile_file, tmp_path, out):
    grid = {"params": "10K", "tokens": [5120, 7680, 10_240, 153_600], "seed": [0, 1]}
    sweep = paced(grid=grid, resources={"checkpoint_every": "0.2s"})
    watch.train(sweep, tmp_path / "calm")
    (tmp_path / "slow").touch()
    submit(sweep, out, profile_file())
    chance, kills = random.Random(0), 0
    while kills < 50:
        victims = watch.workers if kills % 12 == 11 else watch.ranks
        victim = chance.choice(watch.until(lambda: watch.hurry(out) or victims(out)))  # noqa: B023
        time.sleep(chance.uniform(0, 1.5))
        with suppress(psutil.NoSuchProcess):
            victim.kill()
            kills += 1
    (tmp_path / "slow").unlink()
    watch.finish(out, also=lambda: watch.hurry(out))
    assert watch.losses(out) == watch.losses(tmp_path / "calm")
    assert watch.curves(out) == watch.curves(tmp_path / "calm")
    assert all(watch.log(out).count(f"{name}: {{'state'") <= 1 for name in watch.losses(out))


def test_a_job_requeues_itself_and_not_its_array(sweep_file, profile_file, out):
    sweep = sweep_file(
        command=["sh", "-c", "echo started; sleep 100", "{result}", "{seed}"],
        grid={"params": "10K", "tokens": "20K", "seed": [0, 1]},
    )
    submit(sweep, out, profile_file(setup="set -e"))
    watch.until(lambda: watch.log(out).count("started") == 2)
    first, last = sorted(job.id for job in watch.jobs(out))
    run("scancel", "--signal=USR2", last)  # The last task shares its id with the array.
    watch.until(lambda: watch.hurry(out) or watch.log(out).count("started") > 2, seconds=60)
    assert "Restarts=1" in run("scontrol", "show", "job", last)
    assert "Restarts=0" in run("scontrol", "show", "job", first)
    assert sorted(len(path.read_text()) for path in out.glob("jobs/*/*.starts")) == [1, 2]


def test_a_trainer_that_saves_may_be_requeued_without_end(sweep_file, profile_file, out):
    script = "trap 'touch \"$0/saved\"; exit 1' TERM; echo started; sleep 100 & wait"
    sweep = sweep_file(
        command=["sh", "-c", script, "{folder}", "{result}"],
        grid={"params": "10K", "tokens": "20K"},
    )
    submit(sweep, out, profile_file())
    watch.until(lambda: "started" in watch.log(out))
    (starts,) = out.glob("jobs/*/*.starts")
    assert starts.read_text()
    run("scancel", "--signal=USR2", watch.jobs(out)[0].id)
    watch.until(lambda: not starts.read_text(), seconds=30)
