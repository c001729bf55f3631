import json

import numpy as np
import pytest
import yaml

from scaling.advise.design_figure import save_design_figure
from scaling.cli.drawing import draw_design
from scaling.launch.planning.estimate import plan
from scaling.launch.submission import submit
from scaling_base.errors import UserError
from scaling_laws import Frontier, fit_forecast, published, refusal_to_allocate
from tests.conftest import ROOT

H100 = ROOT / "slurm" / "h100.yaml"
ONE_LINE = {"target_flops": "1e22", "gpu_hours": 200}


@pytest.fixture
def large(tmp_path):
    """Writes a sweep at cluster scale, on data that does not exist."""

    def write(**keys):
        sweep = {"name": "large", "data": "web", "model": {"context": 2048}}
        sweep["expected_data"] = {"vocab_size": 50257, "tokens": "300B"}
        (tmp_path / "large.yaml").write_text(yaml.safe_dump(sweep | keys))
        return tmp_path / "large.yaml"

    return write


@pytest.mark.parametrize("grid", [{}, {"seed": [0, 1]}, {"optimizer": ["adamw", "muon"]}])
def test_one_line_spends_what_it_may_and_no_more(large, grid):
    estimate = plan(large(design=ONE_LINE, grid=grid), H100)
    assert 180 < estimate.gpu_hours <= 200
    assert refusal_to_allocate(estimate.runs) is None


def test_one_line_in_flops(large):
    estimate = plan(large(design={"target_flops": "1e21", "spend_flops": "2e19"}), H100)
    assert 1.8e19 < estimate.plan.flops <= 2e19


def test_a_design_is_the_same_on_any_cluster(large):
    file = large(design=ONE_LINE)
    here, there = (
        plan(file, ROOT / "slurm" / name).runs for name in ("h100.yaml", "a100-container.yaml")
    )
    assert list(here.run) == list(there.run)


def test_one_line_keeps_within_the_data(large):
    scarce = {"vocab_size": 50257, "tokens": "10B"}
    assert plan(large(design=ONE_LINE, expected_data=scarce), H100).runs.tokens.max() <= 1e10


@pytest.mark.parametrize(
    ("target", "params", "tokens"),
    [
        ({"max_params": "7B", "tokens_per_param": 300}, 7e9, 2.1e12),
        ({"gpus": 64, "days": 30, "max_params": "5B"}, 5e9, 46_080 * 3600 * 989e12 * 0.42 / 3.3e10),
        (
            {"gpus": 64, "days": 30, "unique_tokens": "50B"},
            46_080 * 3600 * 989e12 * 0.43 / 1.3e12,
            2e11,
        ),
    ],
)
def test_a_design_covers_the_run_that_will_be_shipped(large, target, params, tokens):
    estimate = plan(large(design={"target": target, "gpu_hours": 500}), H100)
    assert estimate.plan.outlook.shipped == pytest.approx((params, tokens), rel=0.1)
    assert 450 < estimate.gpu_hours <= 500 and refusal_to_allocate(estimate.runs) is None
    runs = estimate.runs
    near = runs[np.abs(np.log(runs.tokens / runs.params * params / tokens)) < np.log(1.5)]
    assert near.params.nunique() >= 2


def test_models_are_mostly_embedding_only_where_nothing_else_is_affordable(large, cli):
    wide = {"vocab_size": 128_256, "tokens": "300B"}
    runs = plan(large(design=ONE_LINE, expected_data=wide), H100).runs
    assert (runs.params_nonembedding / runs.params).min() >= 0.5
    poor = large(design={"target_flops": "1e20", "gpu_hours": 4}, expected_data=wide)
    assert "mostly embedding" in cli("plan", poor, "--cluster", H100).stdout


def test_the_wall_clock_time_is_the_longest_trunks_unless_jobs_are_few(large, profile_file):
    file = large(design=ONE_LINE)
    free, one = (plan(file, profile_file(gpus_per_node=8, max_jobs=jobs)) for jobs in (99, 1))
    assert free.totals()["wall_seconds"] == free.runs.trunk_seconds.max()
    assert one.wall_seconds == pytest.approx(sum(trunk.seconds for trunk in one.trunks))


def test_spending_more_pins_the_answer_better(large):
    designs = (ONE_LINE | {"gpu_hours": hours} for hours in (5, 50, 500))
    promises = np.array([plan(large(design=each), H100).plan.outlook.precision for each in designs])
    assert (np.diff(promises, axis=0) < 0).all()


@pytest.mark.parametrize("law", ["epoch", "hoffmann"])
def test_the_promise_is_kept(large, law):
    estimate = plan(large(design=ONE_LINE), H100)
    runs, promise = estimate.runs[["params", "tokens"]], estimate.plan.outlook.precision
    world, rng = published(law), np.random.default_rng(0)
    best = world.allocate(1e22)
    kept = []
    for _ in range(30):
        loss = world.forecast.loss(runs.params, runs.tokens) * rng.lognormal(0, 0.003, len(runs))
        found = Frontier(fit_forecast(runs.assign(loss=loss), draws=0)).allocate(1e22)
        assert abs(np.log(found.params / best.params)) < np.log(promise.size_factor) < 1
        kept.append(abs(found.loss / best.loss - 1) < promise.loss_error < 0.05)
    assert np.mean(kept) >= 0.8


@pytest.mark.parametrize("ratio", [20, 80])
def test_isoflop_budgets_are_centred_and_share_trunks(large, ratio):
    design = {"isoflop": ["1e18", "3e18", "1e19"], "tokens_per_param": ratio}
    runs = plan(large(design=design), H100).runs
    for budget in (1e18, 3e18, 1e19):
        profile = runs[np.isclose(runs.flops, budget, rtol=0.01)]
        assert len(profile) == 5
        assert 1 / 1.6 < (profile.tokens / profile.params).median() / ratio < 1.6
    assert runs.trunk.nunique() <= 8
    wider = plan(large(design=design | {"isoflop": ["3e17", *design["isoflop"]]}), H100).runs
    assert set(runs.run) < set(wider.run)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"design": {"target_flops": "1e26", "gpu_hours": 1}}, "target_flops: .*raise gpu_hours"),
        ({"design": ONE_LINE | {"gpu_hours": 0.001}}, "gpu_hours: 0.001 does not buy"),
        (
            {"design": {"target_flops": "1e21", "isoflop": "1e19", "sizes": 7}},
            "every run has one compute budget",
        ),
        (
            {
                "design": {"target_flops": "1e21"},
                "grid": {"params": [f"{20 * 2**n}M" for n in range(6)], "tokens_per_param": 20},
            },
            "every run has one ratio.*fewer and more tokens",
        ),
        ({"design": {"gpu_hours": 200}}, "gpu_hours needs target_flops"),
        ({"design": {"gpu_hours": 200, "target": {"gpus": 8}}}, "give both"),
        ({"design": {"target": {"max_params": "7B"}}}, "target needs target_flops"),
        ({"design": ONE_LINE | {"target": {"gpus": 8, "days": 3}}}, "each set the budget"),
        ({"design": ONE_LINE | {"isoflop": "1e19"}}, "each choose the runs"),
        ({"design": ONE_LINE | {"gpu": "h101"}}, "did you mean h100"),
        ({"design": ONE_LINE | {"sizes": 7}}, "add isoflop"),
        ({"design": ONE_LINE, "grid": {"params": "20M"}}, "params: is also an axis"),
        ({"design": ONE_LINE, "runs": [{"params": "20M", "tokens": "1B"}]}, "chooses the runs"),
        ({"design": ONE_LINE, "expected_data": None}, "web does not exist"),
        ({"design": ONE_LINE, "objective": "masked-lm"}, "objective: .*next-token"),
        ({"design": ONE_LINE, "wandb": {"project": "lab/laws"}}, "wandb.project: .*entity"),
    ],
)
def test_refusals(large, keys, message):
    with pytest.raises(UserError, match=rf"large\.yaml: .*{message}"):
        plan(large(**keys), H100)


def test_without_a_target_a_poor_grid_is_only_remarked_on(large, cli):
    file = large(grid={"params": ["20M", "40M"], "tokens": "1B"})
    assert "every run has one token budget" in cli("plan", file).stdout
    assert json.loads(cli("plan", file, "--json").stdout)["outlook"]["size_factor"] is None


def test_submit_needs_the_data_and_a_target_that_is_met(large, sweep_file, tmp_path):
    with pytest.raises(UserError, match="web does not exist"):
        submit(large(design=ONE_LINE), tmp_path / "out")
    with pytest.raises(UserError, match="target_flops"):
        submit(sweep_file(design={"target_flops": "1e15"}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("family", ["decoder", "encoder", "encoder-decoder"])
def test_expected_data_plans_as_the_real_data_does(sweep_file, family):
    keys = {"model": {"family": family, "context": 32}}
    keys["expected_data"] = {"vocab_size": 300, "tokens": "1M"}
    real, expected = plan(sweep_file(**keys)), plan(sweep_file(**keys, data="absent"))
    assert (real.plan.before_data, expected.plan.before_data) == (False, True)
    columns = ["params", "tokens", "flops", "batch_tokens"]
    assert real.runs[columns].equals(expected.runs[columns])


@pytest.mark.parametrize(("ratios", "identified"), [([20, 25], False), ([20, 30], True)])
def test_plan_and_fit_agree_on_whether_runs_identify_a_law(large, ratios, identified):
    grid = {"params": ["50M", "100M", "200M", "400M"], "tokens_per_param": ratios}
    estimate = plan(large(grid=grid), H100)
    lacking, refusal = estimate.plan.outlook.shortfall, refusal_to_allocate(estimate.runs)
    assert (lacking is None, refusal is None) == (identified, identified)
    assert identified or lacking in refusal


def test_the_drawing_has_a_line_for_each_size():
    points = [(size, tokens) for size in (1e6, 1e7) for tokens in (1e7, 1e8, 1e9)]
    _, large, small, axis, labels, _ = draw_design(points, 20).splitlines()
    assert (large.split()[0], small.split()[0]) == ("10M", "1M")
    assert (large.replace(" ", "")[-4:], small.replace(" ", "")[-4:]) == ("oo:o", "o:oo")
    ticks = [at for at, mark in enumerate(axis) if mark == "+"][1:]
    assert ticks == [at for at, mark in enumerate(small) if mark == "o"]
    assert labels.split() == ["10M", "100M", "1B"]
    assert len(draw_design([(1e6 * 1.01**n, 1e9) for n in range(900)], 20).splitlines()) <= 20


def test_the_figure_replaces_only_its_own(large, tmp_path):
    planned = plan(large(design=ONE_LINE), H100).plan
    for _ in range(2):
        assert b"<svg" in save_design_figure(planned, tmp_path / "design.svg").read_bytes()
    (tmp_path / "mine.svg").write_text("mine")
    with pytest.raises(UserError, match="not one of ours"):
        save_design_figure(planned, tmp_path / "mine.svg")
