"""A site's own rules and habits, on a real SLURM."""

import os
import shutil
import sys

import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.doctor import doctor
from scaling.launch.progress import status
from scaling.launch.submission import submit
from scaling_base.errors import UserError
from tests.launch import watch
from tests.launch.watch import run

pytestmark = pytest.mark.usefixtures("slurm")

WEST = {"partition": "strict", "sbatch": {"clusters": "west", "requeue": False}}
"""The cluster that takes neither --gres nor --requeue."""


@pytest.fixture
def sweep(sweep_file):
    """Writes a sweep of a shell script, which gets the folder, the result file and the seed."""

    def write(script="""echo '{"loss": 1}' > $1""", seeds=1, **keys):
        command = ["sh", "-c", script, "{folder}", "{result}", "{seed}"]
        grid = {"params": "10K", "tokens": "20K", "seed": list(range(seeds))}
        return sweep_file(command=command, grid=grid, data=None, **keys)

    return write


def test_jobs_on_another_cluster_are_tracked(sweep, profile_file, out, tmp_path):
    profile = profile_file(**WEST)
    submit(sweep("echo started; sleep 100", seeds=2), out, profile)
    watch.until(lambda: status(out).counts == {"running": 2})
    assert submit(sweep("echo started; sleep 100", seeds=2), out, profile).jobs == 0
    assert len(cancel(out)) == 2
    assert str(out) not in run("squeue", "--clusters=west", "--format=%Z")
    found = {each.check: each.found for each in doctor(profile, tmp_path, sweep()).findings}
    assert found["job"] == "ran on w1"
    assert "may not be requeued" in found["preemption"]


def test_a_site_that_forbids_gres_and_requeue(sweep, profile_file, out, tmp_path):
    # The first start is told to save, the second loses its worker, and the third finishes.
    script = """
        echo >> $0/count; case $(cat $0/count | wc -l) in
          1) scancel --signal=USR2 $SLURM_JOB_ID; sleep 100;;
          2) kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); sleep 100;;
        esac; echo '{"loss": '$(echo $CUDA_VISIBLE_DEVICES | tr , ' ' | wc -w)'}' > $1"""
    gpus = WEST | {"gpus_per_node": 4, "cpus_per_gpu": 1}
    with pytest.raises(UserError, match=r"--gres is not allowed.*gpu_option"):
        submit(sweep(script), out, profile_file(**gpus))
    gpus |= {"gpu_option": "gpus-per-node"}
    with pytest.raises(UserError, match=r"--requeue is not allowed.*requeue: false"):
        submit(sweep(script), out, profile_file(**gpus | {"sbatch": {"clusters": "west"}}))
    watch.train(sweep(script, resources={"gpus": 2}), out, profile_file(**gpus))
    assert list(watch.losses(out).values()) == [2]
    assert len(list(out.glob("jobs/*/*_log.out"))) == 3


def test_a_trainer_that_only_logs_is_given_up(sweep, profile_file, out):
    script = "date >> $0/train.log; scancel --signal=USR2 $SLURM_JOB_ID; sleep 100"
    assert watch.train(sweep(script), out, profile_file(**WEST)).counts == {"failed": 1}
    assert len(next(out.glob("runs/*/trainer/train.log")).read_text().splitlines()) == 5


def test_options_reach_sbatch_and_srun_and_secrets_stay_private(sweep, profile_file, tmp_path, out):
    (prolog := tmp_path / "prolog").write_text("#!/bin/sh\necho export FROM_SRUN=3")
    prolog.chmod(0o755)
    profile = profile_file(
        sbatch={"mem": 0, "switches": 1, "export": "NONE", "parsable": True},
        srun={"task-prolog": str(prolog)},
        setup=["export HF_TOKEN=hf_secret", f"export PYTHONPATH={os.pathsep.join(sys.path)}"],
    )
    script = """echo '{"loss": '$FROM_SRUN${#HF_TOKEN}'}' > $1"""
    watch.train(sweep(script, code="."), out, profile)
    assert list(watch.losses(out).values()) == [39]
    files = (path for path in out.rglob("*") if path.is_file())
    (script,) = (path for path in files if b"hf_secret" in path.read_bytes())
    assert script.stat().st_mode & 0o777 == 0o600
    assert {"#SBATCH --mem=0", "#SBATCH --switches=1"} < set(script.read_text().splitlines())


def test_a_wrapper_of_sbatch_may_print_anything(sweep, profile_file, tmp_path, out, monkeypatch):
    (wrapper := tmp_path / "bin" / "sbatch").parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho job 7 of 9; exec {shutil.which("sbatch")} --parsable "$@"')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    assert watch.train(sweep(seeds=2), out, profile_file()).counts == {"done": 2}


def test_a_copy_of_a_folder_leaves_the_originals_jobs(sweep, profile_file, tmp_path, out):
    submit(sweep(), out, profile_file(sbatch={"hold": True}))
    copy = shutil.copytree(out, tmp_path / "copy", symlinks=True)
    assert not status(copy).jobs
    cancel(copy)
    (tmp_path / "link").symlink_to(out)
    assert [job.state for job in status(tmp_path / "link").jobs] == ["PENDING"]


def test_a_corrected_profile_replaces_waiting_jobs_and_no_running_one(sweep, profile_file, out):
    held = {"sbatch": {"hold": True}}
    script = """[ $2 = 0 ] && sleep 100; echo '{"loss": 1}' > $1"""
    first, second = submit(sweep(script, seeds=2), out, profile_file(**held)).runs
    before = watch.jobs(out)
    assert submit(sweep(script, seeds=2), out, profile_file(**held, max_nodes=1)).jobs == 0
    with pytest.raises(UserError, match="nvalid partition"):
        submit(sweep(script, seeds=2), out, profile_file(partition="nowhere"))
    assert watch.jobs(out) == before

    wider = sweep(script, seeds=2, resources={"gpus": 2})
    assert submit(wider, out, profile_file(**held)).jobs == 2
    (job, _) = watch.jobs(out)
    assert "CPUs/Task=2" in run("scontrol", "show", "job", job.id)
    run("scontrol", "release", job.id)
    watch.until(lambda: status(out).counts == {"running": 1, "queued": 1})

    again = submit(wider, out, profile_file())
    assert (again.left_running, again.submitted, again.jobs) == ([first], [second], 1)
    watch.until(lambda: status(out).counts == {"running": 1, "done": 1})
    watch.until(lambda: [each.id for each in watch.jobs(out)] == [job.id])
