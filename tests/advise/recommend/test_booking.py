"""What `recommend` says of a run's cost is what `plan` says of the file that it writes."""

import json
import math

import pytest
import yaml
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from pytest import approx

from scaling.advise.recommend.adviser import recommend
from scaling.launch.planning.estimate import plan
from scaling.spec.cost.hardware import GPUS
from scaling.spec.counts import count_params
from scaling.spec.model import ModelSettings
from scaling.spec.shapes import resolve_model
from scaling_base.errors import UserError
from tests.laws.ratio_grid import grid

EPOCH = "published:epoch"
DAY = 86_400


def assert_planned_alike(answer, folder, profile_file):
    quote = answer.booking
    profile = profile_file(gpus_per_node=8, gpu=quote.gpu, time_limit="24h")
    estimate = plan(answer.write(folder / "big.yaml"), profile)
    (trunk,) = estimate.trunks
    assert trunk.placement == quote.placement
    assert trunk.memory_bytes < 0.86 * GPUS[quote.gpu].memory_bytes
    assert (estimate.gpu_hours, trunk.seconds) == approx((quote.gpu_hours, quote.seconds), rel=1e-3)
    assert estimate.plan.flops == approx(answer.run.flops)


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    gpus=st.integers(1, 256),
    days=st.floats(1, 90),
    context=st.sampled_from([None, 1024, 8192, 32_768]),
    vocab=st.sampled_from([None, 32_000, 128_256]),
    gpu=st.sampled_from(["h100", "a100", "a100-40gb"]),
    mfu=st.sampled_from([None, 0.35]),
    as_hours=st.booleans(),
)
@example(gpus=64, days=30, context=8192, vocab=128_256, gpu="h100", mfu=None, as_hours=False)
@example(gpus=256, days=90, context=32_768, vocab=128_256, gpu="h100", mfu=None, as_hours=False)
@example(gpus=256, days=1, context=32_768, vocab=None, gpu="a100-40gb", mfu=None, as_hours=False)
@example(gpus=7, days=55, context=8192, vocab=32_000, gpu="a100", mfu=None, as_hours=False)
@example(gpus=1, days=1, context=32_768, vocab=128_256, gpu="h100", mfu=None, as_hours=False)
def test_the_written_run_fits_and_fills_its_allocation(
    tmp_path_factory, profile_file, gpus, days, as_hours, **request
):
    budget = {"gpu_hours": 24 * gpus * days} if as_hours else {"gpus": gpus, "days": days}
    answer = recommend(EPOCH, **budget, **request)
    assert_planned_alike(answer, tmp_path_factory.mktemp("run"), profile_file)
    quote = answer.booking
    spent = quote.gpu_hours / (24 * gpus * days) if as_hours else quote.seconds / (DAY * days)
    assert 0.99 < spent <= 1
    assert answer.decision.flops == approx(answer.run.flops, rel=1e-3)
    assert answer.decision.params == approx(answer.run.size, rel=0.15)


def test_a_sweeps_measured_speed_goes_into_the_file(sweep, tmp_path, profile_file):
    folder = sweep(result=lambda row: {"gpu": "NVIDIA H100", "mfu": 0.2})
    answer = recommend(folder, gpus=8, days=3, draws=20)
    assert answer.booking.mfu == approx(0.2)
    assert_planned_alike(answer, tmp_path, profile_file)


def test_a_budget_of_flops_pays_for_attention():
    short, long = (recommend(EPOCH, flops=1e21, context=context) for context in (512, 32_768))
    assert short.run.flops == approx(1e21, rel=1e-3) == long.run.flops
    assert long.run.size * long.run.tokens < 0.6 * short.run.size * short.run.tokens
    assert long.decision.tokens == approx(long.run.tokens, rel=0.1)


def test_a_deadline_that_no_number_of_gpus_meets_shrinks_the_run():
    answer = recommend(EPOCH, flops=1e22, days=0.01)
    assert answer.booking.seconds <= 0.01 * DAY and answer.decision.flops < 5e21
    assert "only part of the budget" in answer.describe()
    with pytest.raises(UserError, match="spent before a run has started"):
        recommend(EPOCH, gpus=8, days=1e-4, gpu="h100")


def test_an_allocation_is_all_for_training_and_money_also_serves():
    plain, served = (
        recommend(EPOCH, gpus=64, days=30, gpu="h100", mfu=0.4, inference_tokens=tokens)
        for tokens in (0, "10T")
    )
    assert served.booking.seconds == approx(30 * DAY, rel=1e-3)
    assert served.decision.flops == approx(plain.decision.flops, rel=1e-3)
    same_loss = recommend(EPOCH, loss=served.decision.loss, inference_tokens="10T")
    assert same_loss.decision.params == approx(served.decision.params, rel=1e-3)
    assert served.run.size < 0.6 * plain.run.size

    paid = recommend(EPOCH, money=46_080, price=1, gpu="h100", mfu=0.4, inference_tokens="10T")
    assert paid.decision.total_flops == approx(plain.decision.flops, rel=0.02)
    assert paid.booking.money < 0.6 * 46_080


def test_a_target_loss_is_reached_by_a_model_that_fits():
    answer = recommend(EPOCH, loss=2.1, gpus=1, gpu="h100")
    assert answer.booking.placement and "memory" in answer.describe()
    assert answer.forecast["loss"] == approx(2.1, abs=1e-3)


def test_a_run_that_our_trainer_cannot_hold_is_not_written(tmp_path):
    answer = recommend(EPOCH, flops=1e25, context=32_768)
    assert "splits layers between GPUs" in " ".join(answer.describe().split())
    with pytest.raises(UserError, match="cannot hold"):
        answer.write(tmp_path / "big.yaml")
    assert not (tmp_path / "big.yaml").exists()


@pytest.mark.parametrize(("per_param", "cause"), [(2.5, "lookup tables"), (40, "whole images")])
def test_a_cost_that_no_dense_model_has_gets_no_shape(tmp_path, per_param, cause):
    runs = grid(noise=0)
    runs["flops"] = per_param * runs["params"] * runs["tokens"]
    answer = recommend(runs, flops=1e21, draws=20)
    assert answer.decision.params * answer.decision.tokens == approx(1e21 / per_param)
    assert json.loads(json.dumps(answer.summary()))["shape"] is None
    assert cause in answer.statement().notes[-1]
    with pytest.raises(UserError, match=cause):
        answer.write(tmp_path / "big.yaml")


def test_a_table_that_counts_attention_keeps_its_shape(fitted):
    runs = fitted.runs.assign(flops=lambda runs: 8 * runs["params"] * runs["tokens"])
    assert recommend(runs, flops=1e21, draws=20).run.flops == approx(1e21, rel=1e-3)


def test_a_tables_limit_on_data_goes_into_the_file(fitted, tmp_path):
    answer = recommend(fitted, flops=1e21, unique_tokens="10B")
    (run,) = plan(answer.write(tmp_path / "big.yaml")).plan.runs
    assert (run.row.unique_tokens, run.row.tokens) == (10**10, answer.run.tokens)


@pytest.mark.parametrize("kv_heads", [None, 8])
def test_large_shapes_can_be_split(kv_heads):
    for step in range(60):
        params = 2.5e9 * 1.1**step
        model = resolve_model(ModelSettings(splittable=True, kv_heads=kv_heads), 128_256, params)
        assert model.heads % 8 == model.kv_heads % 8 == model.depth % 4 == model.ff_width % 256 == 0
        assert (model.head_size, model.kv_heads) == (128, kv_heads or model.heads)
        assert count_params(model).params == approx(params, rel=0.04)
        assert 50 < model.width / model.depth < 260 and 2 < model.ff_width / model.width < 3.5


def test_a_sweeps_large_run_can_be_split_and_stays_in_its_group(sweep, tmp_path):
    folder = sweep(model={"preset": "llama"})
    answer = recommend(folder, flops=1e22, unique_tokens="100B", draws=20)
    assert answer.run.size > 3e9 and math.gcd(answer.run.model.heads, 8) == 8
    (run,) = plan(answer.write(tmp_path / "big.yaml")).plan.runs
    assert run.spec.model == answer.run.model
    assert run.variant == plan(tmp_path / "sweep.yaml").plan.runs[0].variant
    assert yaml.safe_load((tmp_path / "big.yaml").read_text())["model"]["splittable"]
    assert resolve_model(ModelSettings(), 50_257, 1e10).heads % 8  # Other sweeps keep their shapes.
