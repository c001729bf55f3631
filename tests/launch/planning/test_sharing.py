"""Which trunks `plan` puts on one GPU, and what it charges them."""

import pytest

from scaling.launch.planning.estimate import plan
from scaling.launch.submission import submit
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Speed

SECONDS = 1000
"""For which each trunk trains, by the speeds that `piloted` records."""


@pytest.fixture
def files(sweep_file, profile_file, corpus):
    def write(params="5M", cpus=4, **resources):
        sweep = sweep_file(
            data={"path": str(corpus), "max_epochs": "1e9", "validation_tokens": 1024},
            model={"context": 1024},
            train={},
            grid={"params": params, "tokens_per_param": 20, "seed": [0, 1, 2, 3]},
            resources=resources,
        )
        return sweep, profile_file(gpus_per_node=8, gpu="h100", cpus_per_gpu=cpus, time_limit="9h")

    return write


def piloted(sweep, profile, out, busy):
    """The plan, after a pilot has found each trunk's GPU this busy."""
    folder = SweepFolder.create(out, "tiny")
    for placed in plan(sweep, profile).trunks:
        speed = {"gpu": "NVIDIA H100 80GB HBM3", "params": placed.trunk.runs[0].row.params}
        speed |= {"flops_per_second": placed.trunk.flops / SECONDS, "seconds_per_step": 0.1}
        folder.trunk(placed.trunk.name).write(Speed(**speed, startup_seconds=0, gpu_busy=busy))
    return plan(sweep, profile, out)


@pytest.mark.parametrize(
    ("busy", "cpus", "together", "gpu_seconds"),
    [
        (0.2, 4, 4, SECONDS),
        (0.2, 2, 2, 2 * SECONDS),  # Each needs a core.
        (0.4, 4, 4, 1.6 * SECONDS),  # The GPU is then never idle.
        (0.95, 4, 1, 4 * SECONDS),
        (None, 4, 1, 4 * SECONDS),  # The driver did not say.
    ],
)
def test_idle_trunks_share_and_the_gpu_is_charged_once(
    files, tmp_path, busy, cpus, together, gpu_seconds
):
    sweep, profile = files(cpus=cpus)
    estimate = piloted(sweep, profile, tmp_path / "out", busy)
    assert set(estimate.runs.trunks_per_gpu) == {together}
    assert 3600 * estimate.gpu_hours == pytest.approx(gpu_seconds, rel=0.01)
    assert submit(sweep, tmp_path / "out", profile, dry_run=True).jobs == 4 / together


def test_nothing_shares_unasked_before_a_pilot(cli, files):
    sweep, profile = files()
    assert set(plan(sweep, profile).runs.trunks_per_gpu) == {1}
    assert "4 trunks are small enough to share" in cli("plan", sweep, "--cluster", profile).stdout


def test_asking_shares_only_what_fits_and_promises_no_saving(files, tmp_path):
    sweep, profile = files(params=["5M", "300M"], trunks_per_gpu=4)
    shared = plan(sweep, profile)
    assert shared.runs.trunks_per_gpu.tolist() == [4] * 4 + [1] * 4
    assert submit(sweep, tmp_path / "out", profile, dry_run=True).jobs == 1 + 4
    assert shared.gpu_hours == pytest.approx(plan(*files(params=["5M", "300M"])).gpu_hours)
