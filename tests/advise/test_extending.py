import json

import numpy as np
import pandas as pd
import pytest
import yaml

from benchmarks import next_runs as benchmark
from scaling.advise.extending import next_runs
from scaling.advise.sources import fit
from scaling.launch.planning.estimate import plan
from scaling_base.errors import UserError
from scaling_laws import published, refusal_to_allocate
from tests import made_up

SIZES = 2e7 * 2.0 ** np.arange(5)


def table(ratios=(5, 10, 20, 40), law="epoch"):
    runs = pd.DataFrame([(n, n * r) for n in SIZES for r in ratios], columns=["params", "tokens"])
    return runs.assign(loss=published(law).forecast.loss(runs.params, runs.tokens))


def test_a_table_pays_for_each_run_in_full_and_gets_a_file_that_plans(tmp_path):
    found = next_runs(table(), "1e22", spend_flops="1e20")
    assert list(found.runs.cost) == pytest.approx(list(6 * found.runs.params * found.runs.tokens))
    assert 0.8e20 < found.runs.cost.sum() <= 1e20
    assert found.after.size_factor < found.before.size_factor
    assert found.after.loss_error < found.before.loss_error
    planned = plan(found.write(tmp_path / "more.yaml")).runs
    assert list(planned.params) == pytest.approx(list(found.runs.params), rel=0.05)
    with pytest.raises(UserError, match="exists"):
        found.write(tmp_path / "more.yaml")


def test_kept_trunks_buy_more():
    alone, kept = (next_runs(table(), 1e22, spend_flops=1e18, trunks=t) for t in (False, True))
    assert kept.runs.on_old_trunk.any()
    assert (6 * kept.runs.params * kept.runs.tokens).sum() > 1e18 >= kept.runs.cost.sum()
    assert np.prod(kept.after) < np.prod(alone.after)


def test_it_mends_a_table_of_one_ratio():
    ladder = table(ratios=[20])
    found = next_runs(ladder, 1e21, gpu_hours=20, gpu="a100")
    assert found.before is None
    assert refusal_to_allocate(pd.concat([ladder, found.runs])) is None


def test_runs_under_way_are_not_asked_for_again():
    first = next_runs(table(), 1e22, spend_flops=1e20)
    queued = first.runs[["params", "tokens"]].assign(state="queued")
    second = next_runs(pd.concat([table().assign(state="done"), queued]), 1e22, spend_flops=1e20)
    assert second.before == pytest.approx(first.after)


def test_a_count_without_embeddings_is_written_as_shapes(tmp_path):
    runs = table().rename(columns={"params": "params_nonembedding"})
    found = next_runs(runs, 1e22, spend_flops=1e20)
    planned = plan(found.write(tmp_path / "more.yaml")).runs
    assert list(planned.params_nonembedding) == pytest.approx(list(found.runs.params), rel=0.05)


@pytest.fixture
def pretend(tmp_path):
    """Lays out a sweep's folder, and gives its runs a law's losses in place of training them."""

    def outcome(row):
        return {"loss": 1 + 30 * row["params"] ** -0.3 + 40 * row["tokens"] ** -0.3}

    return lambda file: made_up.finish(file, tmp_path / "out", outcome)


@pytest.mark.parametrize(
    "keys",
    [
        {"model": {"context": 32, "depth": 3}},
        {"runs": [{"width": w, "depth": 2, "lr": 0.2 / w} for w in (12, 16, 24)], "sizes": {}},
        {"train": {"schedule": "cosine", "seed": 3}},
        {"command": "echo {params} {tokens} {result}", "data": None},
    ],
)
def test_the_file_stays_in_the_sweeps_recipe_and_under_its_cap(sweep_file, pretend, tmp_path, keys):
    keys = dict(keys)
    grid = keys.pop("sizes", {"params": ["7K", "11K", "18K"]}) | {"tokens": ["40K", "80K", "160K"]}
    limits = {"max_gpu_hours": 5, "resources": {"hang_timeout": "1h"}}
    out = pretend(sweep_file(grid=grid, **keys, **limits))
    found = next_runs(out, 1e13, spend_flops=2e11)
    written = found.write(tmp_path / "more.yaml")
    again = plan(written).plan.sweep
    assert (again.max_gpu_hours, again.resources.hang_timeout) == (5, 3600)
    assert not found.runs.on_old_trunk.all()
    offered = any(option.on_old_trunk for option in found.available.options)
    assert offered == ("train" not in keys and "command" not in keys)
    assert len(fit(pretend(written)).runs) == 9 + len(yaml.safe_load(written.read_text())["runs"])


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({}, "--gpu-hours or --spend-flops"),
        ({"gpu_hours": 10}, "--gpu h100"),
        ({"gpu_hours": 10, "spend_flops": 1e20}, "keep one"),
        ({"spend_flops": "lots"}, "not a number"),
        ({"spend_flops": 1e9}, "spend more"),
    ],
)
def test_refusals(choices, message):
    with pytest.raises(UserError, match=message):
        next_runs(table(), 1e22, **choices)


def test_the_command(cli, tmp_path):
    table().to_csv(tmp_path / "runs.csv", index=False)
    asked = ("--target-flops", "1e22", "--gpu-hours", "50", "--gpu", "h100", "--json")
    found = json.loads(cli("next", "runs.csv", *asked, "--write", "more.yaml", cwd=tmp_path).stdout)
    assert 40 < found["cost"] <= 50
    assert len(yaml.safe_load((tmp_path / "more.yaml").read_text())["runs"]) == len(found["runs"])


def test_on_real_runs_it_beats_random_and_cheapest_first(shared_data):
    rng = np.random.default_rng(0)
    tries = [
        benchmark.errors(grid, targets, 0.2, 0.25, rng)
        for _, grid, targets in benchmark.replayed("porian", "chinchilla|tuned_short")
        for _ in range(2)
    ]
    _, chosen, random, cheapest, promised, _ = np.mean(tries, axis=0)
    assert chosen < min(random, cheapest, promised)


def test_a_rate_that_was_set_size_by_size_keeps_falling(sweep_file, pretend, tmp_path):
    runs = [{"params": size, "lr": 100 / size} for size in (10_000, 15_000, 20_000)]
    out = pretend(sweep_file(runs=runs, grid={"tokens": ["40K", "80K", "160K"]}))
    planned = plan(next_runs(out, 1e13, spend_flops=1e12).write(tmp_path / "more.yaml")).runs
    assert planned.loc[planned.params > 25_000, "lr"].max() < 0.005
