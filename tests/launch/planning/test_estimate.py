import json
import subprocess

import pytest

from scaling.launch.planning.estimate import plan
from scaling.launch.profile import ClusterProfile
from scaling.launch.submission import submit
from scaling.spec.cost.hardware import find_gpu
from scaling.sweep.settings_file import read_settings
from scaling_base.errors import UserError
from tests.conftest import ROOT

H100 = {"gpus_per_node": 8, "gpu_type": "nvidia_h100_80gb_hbm3", "time_limit": "24h"}


@pytest.fixture
def large(sweep_file, profile_file, corpus):
    def planned(params, profile=H100, **keys):
        data = {"path": str(corpus), "max_epochs": "1e9"}
        grid = {"params": params, "tokens_per_param": 20}
        sweep = sweep_file(
            **{"data": data, "model": {"context": 2048}, "train": {}, "grid": grid} | keys
        )
        return plan(sweep, profile_file(**profile))

    return planned


def test_larger_models_get_more_gpus_and_always_fit(large):
    runs = large(["10M", "124M", "1.3B", "7B", "30B"]).runs
    assert runs.gpus.is_monotonic_increasing
    assert (runs.gpus[0], runs.zero_stage[0], runs.gpus[4]) == (1, 0, 64)
    # Unsharded fp32 weights, gradients and moments of 7B are 112 GB;
    # weights and gradients of 30B, 240.
    assert runs.zero_stage[3] >= 1
    assert runs.zero_stage[4] == 3
    assert (runs.memory_bytes < 80e9).all()
    assert runs.time_limit_seconds[0] < 3600 < runs.time_limit_seconds[4] == 24 * 3600


def test_gpu_hours_and_money_are_near_published_practice(large):
    totals = large("1.3B", H100 | {"price_per_gpu_hour": 2}).totals()
    # llm-foundry trains a 1.3B model at 45,000 tokens a second on an H100.
    assert totals["gpu_hours"] == pytest.approx(26e9 / 45e3 / 3600, rel=0.15)
    assert totals["money"] == 2 * totals["gpu_hours"]


def test_the_cluster_is_not_part_of_a_run_but_precision_is(large):
    on_h100 = large("10M").runs.run[0]
    assert (
        large("10M", {"gpus_per_node": 4}, resources={"gpus": 8, "micro_batch": 1}).runs.run[0]
        == on_h100
    )
    assert large("10M", {"gpus_per_node": 0}).runs.run[0] != on_h100


@pytest.mark.parametrize(
    ("keys", "name", "gigabytes"),
    [
        ({"gpu_type": "gh200"}, "gh200", 96),
        ({"gpu_type": "nvidia_gh200_480gb"}, "gh200", 96),
        ({"gpu": "NVIDIA GH200 144G HBM3e"}, "gh200-144gb", 144),
        ({"gpu_type": "a100_40g"}, "a100-40gb", 40),
        ({"gpu_type": "a100-40"}, "a100-40gb", 40),
        ({"gpu_type": "a100_80gb", "constraint": "512gb"}, "a100", 80),
        ({"gpu_type": "a100", "constraint": "40gb"}, "a100", 40),
        ({"gpu_type": "a100_3g.20gb"}, "a100-3g.20gb", 20),
        ({"gpu_type": "1g.10gb", "gpu": "h100"}, "h100-1g.10gb", 10),
        ({"gpu_type": "v100_32g"}, None, 32),
        ({"gpu_type": "rtx4090", "gpu_memory": "24 GB"}, None, 24),
    ],
)
def test_a_gpus_memory_follows_from_its_name(large, keys, name, gigabytes):
    estimate = large("400M", {"gpus_per_node": 4, "time_limit": "24h"} | keys)
    gpu = estimate.hardware.gpu
    assert (gpu and gpu.name, estimate.hardware.gpu_bytes) == (name, gigabytes * 1e9)
    assert estimate.runs.memory_bytes[0] <= 0.85 * gigabytes * 1e9
    assert not gpu or find_gpu(gpu.name) == gpu


def test_a_run_gets_one_mig_slice_at_its_share_of_the_speed(large):
    whole, part = (large("124M", H100 | {"gpu_type": name}) for name in ("h100", "h100_1g.10gb"))
    assert part.gpu_hours == pytest.approx(7 * whole.gpu_hours, rel=0.1)
    with pytest.raises(UserError, match="does not fit"):
        large("1B", H100 | {"gpu_type": "h100_1g.10gb"})


@pytest.mark.parametrize(
    ("params", "keys", "message"),
    [
        ("400B", {}, "does not fit"),
        ("7B", {"train": {"optimizer": "muon"}}, "use AdamW"),
        ("10M", {"resources": {"gpus": 9}}, "spread evenly"),
    ],
)
def test_impossible_placements_are_refused(large, params, keys, message):
    with pytest.raises(UserError, match=message):
        large(params, **keys)


def test_only_a_profiles_own_limit_refuses_the_nodes_that_a_run_asks_for(sweep_file, profile_file):
    sweep = sweep_file(grid={"params": "20K", "tokens": "250K"}, resources={"gpus": 256})
    assert plan(sweep, profile_file(gpus_per_node=8)).trunks[0].placement.nodes == 32
    with pytest.raises(UserError, match="max_nodes"):
        plan(sweep, profile_file(gpus_per_node=8, max_nodes=16))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"time_limit": 240}, "like 4h"),
        ({"partition": "a\nrm -r ~"}, "one line"),
        ({"sbatch": {"--time": "5"}}, "by scaling itself"),
        ({"setup": "export WANDB_API_KEY=abc123"}, "wandb login"),
        ({"gpus_per_nod": 1}, "did you mean gpus_per_node"),
    ],
)
def test_bad_profiles_are_refused(profile_file, keys, message):
    with pytest.raises(UserError, match=message):
        read_settings(profile_file(**keys), ClusterProfile)


@pytest.mark.parametrize(
    "profile", sorted((ROOT / "slurm").glob("*.yaml")), ids=lambda path: path.stem
)
def test_a_dry_run_shows_a_valid_script_and_writes_nothing(sweep_file, tmp_path, profile):
    sweep = sweep_file(grid={"params": ["10K", "14K"], "tokens": "20K"})
    (script,) = submit(sweep, tmp_path / "out", profile, dry_run=True).scripts
    assert "#SBATCH --array=0-1" in script
    assert f"#SBATCH --partition={read_settings(profile, ClusterProfile).partition}" in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert not (tmp_path / "out").exists()


def test_plan_says_what_a_cosine_schedule_costs(cli, sweep_file):
    sweep = sweep_file(
        train={"schedule": "cosine"}, grid={"params": "10K", "tokens": ["50K", "100K", "200K"]}
    )
    totals = json.loads(cli("plan", sweep, "--json").stdout)
    assert totals["flops"] / totals["flops_if_branched"] == pytest.approx(350 / 230, rel=0.01)
    assert "would save 1.52x" in cli("plan", sweep).stdout
