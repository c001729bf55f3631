"""GPUs that are broken, shared or wanted twice, on this machine and on the test SLURM."""

import json
import time

import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.doctor import doctor
from scaling.launch.planning.estimate import plan
from scaling.launch.submission import submit
from scaling.launch.usage import spent_gpu_hours
from scaling.sweep.store.folder import SweepFolder
from tests.launch import watch

EAGER = {"compile": False}
SHORT = {"params": "10K", "tokens": 5120}


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("802", "system not yet initialized"),
        ("803", "unsupported display driver"),
        ("35", "driver on your system is too old"),
    ],
)
def test_a_broken_driver_fails_no_trunk(monkeypatch, sweep_file, out, error, words):
    monkeypatch.setenv("NULL_FAULT", error)
    monkeypatch.setenv("NULL_DRIVER", "12020")
    watch.train(sweep_file(grid=SHORT | {"seed": [0, 1]}), out)
    assert words in watch.log(out)
    folder = SweepFolder(out)
    for name, task in folder.queue().tasks.items():
        assert folder.has_work(folder.trunk(name), task)
        assert not folder.trunk(name).holder()


def test_a_job_leaves_a_broken_node_for_good(sweep_file, gpu_profile, tmp_path, out):
    """The first node that the job meets is the broken one."""
    broken = tmp_path / "broken"
    setup = [
        f'[ -e {broken} ] || echo "$SLURMD_NODENAME" > {broken}',
        f'[ "$SLURMD_NODENAME" != "$(cat {broken})" ] || export NULL_FAULT=802',
        f'squeue -h -j "$SLURM_JOB_ID" -o %x > {tmp_path}/excluded',
    ]
    submit(sweep_file(grid=SHORT, resources=EAGER), out, gpu_profile(setup=setup))
    assert watch.finish(out, also=lambda: watch.hurry(out)).counts == {"done": 1}
    assert (tmp_path / "excluded").read_text() == broken.read_text()


def test_a_job_with_no_sound_node_ends_and_says_why(sweep_file, gpu_profile, out):
    profile = gpu_profile(setup="export NULL_FAULT=803", sbatch={"exclude": "n2"})
    (row,) = watch.train(sweep_file(grid=SHORT), out, profile).rows
    assert "on n1: GPU 0 does not start" in row["cause"]


@pytest.mark.thorough
def test_a_pilot_finds_idle_gpus_and_its_trunks_resume_on_one(
    monkeypatch, paced, gpu_profile, on_cpu, tmp_path, out
):
    monkeypatch.setenv("NULL_BUSY", "20")
    sweep = paced(
        model={"context": 32, "custom": "paced:Paced"},
        train={"batch_tokens": 256, "warmup_tokens": 2560, "lr": 0.002, "precision": "fp32"},
        grid={"params": "10K", "tokens": 256 * 250, "seed": [0, 1]},
        resources=EAGER,
    )
    reference, profile = on_cpu(sweep), gpu_profile()
    (tmp_path / "slow").touch()
    submit(sweep, out, profile, pilot=True)
    watch.finish(out)
    watch.until(lambda: not watch.jobs(out))
    (tmp_path / "slow").unlink()
    assert set(plan(sweep, profile, out).runs.trunks_per_gpu) == {2}

    assert submit(sweep, out, profile).jobs == 1
    watch.until(lambda: len(watch.ranks(out)) == 2)
    rows = watch.finish(out).rows
    watch.until(lambda: not watch.jobs(out))
    assert watch.log(out).count("from step 0 ") == 2 < watch.starts(out)
    assert watch.losses(out) == pytest.approx(watch.losses(reference), rel=1e-4)
    # The runs are charged for no more than the one GPU was held.
    assert sum(row["gpu_hours"] for row in rows) < spent_gpu_hours(SweepFolder(out))


def test_two_nodes_of_two_gpus(sweep_file, gpu_profile, on_cpu, out):
    train = {"batch_tokens": 256, "warmup_tokens": 1280, "lr": 0.003, "precision": "fp32"}
    resources = EAGER | {"nodes": 2, "zero_stage": 2}
    watch.train(sweep_file(train=train, grid=SHORT, resources=resources), out, gpu_profile())
    assert "nodes=2 ranks_per_node=2" in watch.log(out)
    expected = watch.losses(on_cpu(sweep_file(train=train, grid=SHORT)))
    assert watch.losses(out) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("gpus", [1, 2])
def test_two_local_sweeps_never_take_one_gpu(monkeypatch, sweep_file, tmp_path, out, gpus):
    monkeypatch.setenv("NULL_GPUS", str(gpus))
    script = (
        'echo "on GPU $CUDA_VISIBLE_DEVICES"; until [ -e go ]; do sleep 0.1; done; '
        """echo '{"loss": 1}' > "$0" """
    )
    sweep, other = sweep_file(command=["sh", "-c", script, "{result}"], grid=SHORT), tmp_path / "b"
    submit(sweep, out)
    watch.until(lambda: "on GPU 0" in watch.log(out))
    submit(sweep, other)
    try:
        if gpus == 2:
            watch.until(lambda: "on GPU 1" in watch.log(other))
        else:
            watch.until(lambda: watch.workers(other))
            time.sleep(3)
            assert not watch.log(other)
        (tmp_path / "go").touch()
        assert watch.finish(other).counts == {"done": 1}
    finally:
        cancel(other)


def test_the_doctor_passes_sound_gpus(cli, gpu_profile, tmp_path):
    report = json.loads(cli("doctor", "--cluster", gpu_profile(), "--json", cwd=tmp_path).stdout)
    assert {each["state"] for each in report["checks"]} == {"ok"}
    found = {each["check"]: each["found"] for each in report["checks"]}
    assert found["gpus"] == "2 × NVIDIA H100 80GB HBM3, with 85 GB"
    assert found["all-reduce"] == "4 ranks on 2 nodes"


@pytest.mark.parametrize(
    ("setup", "found", "fix"),
    [
        ("export NULL_BYTES=42e9", "has 42 GB, and plans count on 80", "gpu_memory: 42G"),
        ("export NULL_FAULT=35", "too old", "CUDA 13 needs driver 580"),
    ],
)
def test_the_doctor_finds_a_small_gpu_and_an_old_driver(gpu_profile, tmp_path, setup, found, fix):
    diagnosis = doctor(gpu_profile(setup=setup, max_nodes=1, gpus_per_node=1), tmp_path)
    (failed,) = (each for each in diagnosis.findings if each.state == "failed")
    assert found in failed.found
    assert fix in failed.fix
