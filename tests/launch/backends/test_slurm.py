"""Sweeps on a real SLURM."""

import json
import sys

import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.progress import status
from scaling.launch.submission import submit
from scaling.launch.usage import usages
from scaling.sweep.store.folder import SweepFolder
from scaling_base.errors import UserError
from tests.launch import watch
from tests.launch.watch import run

pytestmark = pytest.mark.usefixtures("slurm")

SMALLEST_SWEEP = """
name: first
data: corpus
model: {family: decoder, context: 64}
grid:
  params: [20K, 50K, 120K]
  tokens: [250K, 500K, 1M]
"""


def test_the_smallest_sweep_gives_the_same_losses_here_and_on_slurm(cli, tmp_path, out):
    cli("data", "builtin:python", "--out", tmp_path / "corpus")
    (tmp_path / "first.yaml").write_text(SMALLEST_SWEEP)
    (tmp_path / "cluster.yaml").write_text("partition: main\ngpus_per_node: 0\ntime_limit: 4h\n")
    (tmp_path / "part.yaml").write_text(SMALLEST_SWEEP.replace(", 50K, 120K", ""))
    cli("submit", "part.yaml", "--out", "here", "--wait", cwd=tmp_path)
    cli("submit", "first.yaml", "--out", out, "--cluster", "cluster.yaml", "--wait", cwd=tmp_path)
    assert len(watch.losses(out)) == 9
    assert len(watch.losses(out).items() & watch.losses(tmp_path / "here").items()) == 3
    answer = json.loads(cli("recommend", out, "--flops", "1e13", "--json").stdout)
    assert answer["loss"] < min(watch.losses(out).values())


@pytest.fixture
def five_jobs():
    run("sacctmgr", "-i", "add", "qos", "five", "MaxSubmitJobsPerUser=5", check=False)
    run("sacctmgr", "-i", "modify", "user", "root", "set", "qos+=five", check=False)
    watch.until(lambda: "five" in run("scontrol", "show", "assoc_mgr", "flags=qos"))
    return "five"


def test_forty_jobs_finish_under_a_limit_of_five(sweep_file, profile_file, five_jobs, out):
    sweep = sweep_file(grid={"params": "10K", "tokens": 5120, "seed": list(range(40))})
    assert submit(sweep, out, profile_file(qos=five_jobs)).jobs == 5
    watch.finish(out)
    assert len(set(watch.losses(out).values())) == watch.starts(out) == 40


def test_awkward_names_stay_text(sweep_file, profile_file, tmp_path):
    awkward = """a b'c"d $(touch made) `touch made` #;&"""
    (tmp_path / awkward).mkdir()
    script = "import json,sys; json.dump(dict(loss=len(sys.argv[1])), open(sys.argv[2], 'w'))"
    sweep = sweep_file(
        f"{awkward}/sweep.yaml",
        name=awkward,
        command=[sys.executable, "-c", script, "{label}", "{result}"],
        grid={"params": "10K", "tokens": "20K", "label": [awkward, "{run}"]},
    )
    out = tmp_path / awkward / "out"
    watch.train(
        sweep,
        out,
        profile_file(
            sbatch={"comment": awkward}, container=["env", f"A={awkward}"], python=sys.executable
        ),
    )
    assert sorted(watch.losses(out).values()) == [len("{run}"), len(awkward)]
    assert not list(tmp_path.rglob("made"))


def test_jobs_on_one_node_get_their_own_gpus(sweep_file, profile_file, out):
    script = (
        "import json,os,pathlib,sys,time; me=pathlib.Path(sys.argv[1])\n"
        "(me.parent/'here').touch()\n"
        "while len(list(me.parents[2].glob('*/trainer/here'))) < 3: time.sleep(0.1)\n"
        "me.write_text(json.dumps(dict(loss=1+int(os.environ['CUDA_VISIBLE_DEVICES']))))"
    )
    sweep = sweep_file(
        command=[sys.executable, "-c", script, "{result}", "{seed}"],
        grid={"params": "10K", "tokens": "20K", "seed": [0, 1, 2]},
    )
    profile = profile_file(gpus_per_node=4, cpus_per_gpu=1, sbatch={"nodelist": "n2"})
    watch.train(sweep, out, profile)
    assert len(set(watch.losses(out).values())) == 3


def test_gpus_that_torch_cannot_see_are_a_failure_and_not_a_slow_run(sweep_file, profile_file, out):
    rows = watch.train(sweep_file(), out, profile_file(gpus_per_node=4, cpus_per_gpu=1)).rows
    assert "install a GPU build of torch" in rows[0]["cause"]


@pytest.mark.whole_cluster
def test_a_job_that_is_given_a_whole_node_is_charged_for_it(sweep_file, profile_file, out):
    sweep = sweep_file(
        command=["sh", "-c", 'echo \'{"loss": 1}\' > "$0"', "{result}"],
        grid={"params": "10K", "tokens": "20K"},
    )
    watch.train(sweep, out, profile_file(gpus_per_node=4, sbatch={"exclusive": True}))
    assert [usage.gpus for usage in usages(SweepFolder(out))] == [4]


def test_a_refused_job_names_the_reason_and_queues_nothing(sweep_file, profile_file, out):
    with pytest.raises(UserError, match="nvalid partition"):
        submit(sweep_file(), out, profile_file(partition="nowhere"))
    assert not status(out).active()


def test_a_broken_environment_ends_and_says_why(sweep_file, profile_file, out):
    submit(sweep_file(), out, profile_file(python="/no/python"))
    rows = watch.finish(out, also=lambda: watch.hurry(out)).rows
    assert "/no/python" in rows[0]["cause"]


def test_status_tells_waiting_from_cancelled_outside(sweep_file, profile_file, out):
    profile = profile_file(sbatch={"hold": True})
    submit(sweep_file(), out, profile)
    assert submit(sweep_file(), out, profile).jobs == 0
    now = status(out)
    assert "JobHeld" in now.rows[0]["cause"]
    run("scancel", now.jobs[0].id)
    watch.until(lambda: status(out).counts == {"failed": 2})
    submit(sweep_file(), out, profile)
    assert len(cancel(out)) == 2
    assert status(out).counts == {"cancelled": 2}
    assert not watch.jobs(out)
