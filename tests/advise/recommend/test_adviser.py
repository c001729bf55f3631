import json
import sys
from dataclasses import replace

import pytest
import yaml
from pytest import approx

from scaling.advise.checking import check
from scaling.advise.recommend.adviser import recommend
from scaling.advise.sources import fit
from scaling.launch.planning.estimate import plan
from scaling.spec.recipe import default_lr
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Queue
from scaling_base.errors import UserError
from tests.laws.ratio_grid import grid

HOFFMANN = "published:hoffmann"


def advise(folder, **request):
    return recommend(folder, draws=20, **request)


def planned_as_printed(answer, file):
    (run,) = plan(answer.write(file)).plan.runs
    assert run.spec.model == answer.run.model
    assert run.spec.train.model_dump(exclude={"precision"}) == answer.run.train.model_dump(
        exclude={"precision"}
    )
    assert run.row.held_out and run.forecast["loss"] == approx(answer.forecast["loss"])
    return run


@pytest.mark.parametrize(
    "budget",
    [
        {"gpu_hours": "1,920"},
        {"money": "$4800", "price": 2.5},
        {"gpus": 8, "days": 10},
    ],
)
def test_each_kind_of_budget_is_the_same_flops(budget):
    answer = recommend(HOFFMANN, gpu="A100", mfu="40%", **budget)
    assert answer.decision.flops == approx(1920 * 3600 * 312e12 * 0.4, rel=1e-3)
    assert 1919 < answer.booking.gpu_hours <= 1920
    assert "MFU is 40.0% of the A100's 312 TFLOP/s: as given" in " ".join(answer.describe().split())


def test_an_assumed_mfu_is_that_of_the_recommended_size():
    small, large = (recommend(HOFFMANN, gpu_hours=hours, gpu="h100") for hours in (1, 1e5))
    assert small.booking.mfu < large.booking.mfu
    assert large.decision.flops == approx(1e5 * 3600 * 989e12 * large.booking.mfu, rel=1e-3)


def test_mfu_and_gpu_come_from_the_runs(fitted):
    def with_mfu(mfu):
        runs = fitted.runs.assign(gpu="NVIDIA A100-SXM4-80GB", mfu=mfu)
        return recommend(replace(fitted, runs=runs), gpu_hours=1e4)

    assert with_mfu(0.3).decision.flops == approx(1e4 * 3600 * 312e12 * 0.3, rel=1e-3)
    assert with_mfu(30).booking.mfu == approx(0.3)

    def rising(params):
        return 0.4 / (1 + 300 * params ** (-1 / 3))

    answer = with_mfu(rising(fitted.runs["params"]))
    assert answer.booking.mfu == approx(rising(answer.run.size), rel=1e-3)
    assert with_mfu(fitted.runs["params"] / 2e9).booking.mfu <= 0.45


def test_a_deadline_chooses_the_gpus():
    booking = recommend(HOFFMANN, flops=1e22, days=2).booking
    assert booking.seconds <= 2 * 86400 < booking.seconds * booking.gpus / (booking.gpus - 8)


def test_the_model_fits_in_the_gpus_that_were_named():
    answer = recommend(HOFFMANN, gpus=1, days=365, gpu="h100")
    assert 16 * answer.run.size < 80e9 and "memory" in answer.describe()


@pytest.mark.parametrize("flops", [1e8, 1e11, 1e14, 1e17, 1e20, 1e24, 1e30])
def test_any_budget_gets_a_shape_within_it(flops):
    summary = recommend(HOFFMANN, flops=flops).summary()
    assert summary["shape"]["params"] == approx(summary["params"], rel=0.06)
    assert 0.95 * flops < summary["shape"]["flops"] <= flops
    assert any("vocabulary of" in line for line in summary["assumptions"])
    json.dumps(summary)


def test_past_the_largest_shape_the_answer_says_so():
    assert "the shape is the nearest" in recommend(HOFFMANN, flops=1e38).statement().notes[0]


@pytest.mark.parametrize("largest", [1e8, 1e9, 7e9])
def test_the_shape_keeps_to_the_largest_size(largest):
    assert 0.9 * largest < recommend(HOFFMANN, flops=1e24, max_params=largest).run.size <= largest


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({}, "give a budget"),
        ({"flops": 1e21, "loss": 2}, "--flops and --loss each set the budget"),
        ({"flops": "lots"}, "--flops: 'lots' is not a number"),
        ({"flops": "-1e21"}, "--flops: -1e21 is not between"),
        ({"gpu_hours": 100}, "--gpu-hours needs the GPU's name"),
        ({"gpu_hours": 100, "gpu": "h1000"}, "did you mean h100"),
        ({"money": 100, "gpu": "h100"}, "needs --price"),
        ({"flops": 1e21, "mfu": 140}, "more than the GPU's peak"),
        ({"flops": 1e21, "gpus": 1.5}, "whole number"),
    ],
)
def test_a_bad_request_names_its_flag(request_, message):
    with pytest.raises(UserError, match=message):
        recommend(HOFFMANN, **request_)


@pytest.mark.parametrize(
    ("keys", "request_"),
    [
        ({}, {}),
        ({"model": {"family": "encoder-decoder", "context": 256}}, {}),
        ({"model": {"family": "lstm"}, "train": {"schedule": "cosine"}}, {}),
        ({"model": {"depth": 6, "preset": "llama"}}, {"count": "nonembedding"}),
        ({"grid": {"width": [384, 512, 768], "tokens": ["500M", "2B", "8B"]}}, {}),
        ({}, {"unique_tokens": "2B"}),
    ],
)
def test_the_written_file_plans_to_the_printed_run(sweep, tmp_path, keys, request_):
    answer = advise(sweep(**keys), flops=5e19, **request_)
    (tmp_path / "elsewhere").mkdir()
    run = planned_as_printed(answer, tmp_path / "elsewhere" / "big.yaml")
    assert run.row.flops == approx(answer.decision.flops, rel=1e-3)
    assert getattr(run.row, answer.fit.params_count) == approx(answer.decision.params, rel=0.05)
    assert run.row.unique_tokens == (request_.get("unique_tokens") and approx(2e9, rel=1e-3))


def test_the_run_is_checked_and_stays_out_of_the_fit(sweep, finish, tmp_path):
    folder = sweep()
    answer = advise(folder, flops=5e19)
    finish(answer.write(tmp_path / "big.yaml"))
    (outcome,) = check(folder).outcomes
    assert outcome.inside and outcome.error == approx(
        answer.forecast["loss"] / outcome.loss - 1, abs=1e-6
    )
    assert advise(folder, flops=5e19).decision.loss == answer.decision.loss


def test_a_short_corpus_is_repeated_only_a_little(sweep, tmp_path):
    folder = sweep()
    answer = advise(folder, flops=1e21, max_params="800M")
    assert 1 < answer.run.tokens / 1e11 < 4
    planned_as_printed(answer, tmp_path / "twice.yaml")
    assert answer.forecast["loss"] > answer.fit.forecast.loss(answer.run.size, answer.run.tokens)
    answer = advise(folder, flops=1e24)
    assert "Add data" in answer.describe()
    with pytest.raises(UserError, match="passes over"):
        plan(answer.write(tmp_path / "many.yaml"))


def test_a_fixed_rate_is_scaled_and_a_rule_is_kept(sweep):
    rule = {"coefficient": 2, "params_exponent": 0.6}
    answer = advise(sweep(train={"lr": 0.003, "batch_tokens": rule}), flops=1e21)
    size, largest = answer.run.size, answer.fit.runs["params"].max()
    assert answer.run.train.lr == approx(0.003 * default_lr(size) / default_lr(largest), rel=1e-3)
    assert answer.run.train.batch_tokens == approx(2 * size**0.6, rel=0.13)


def test_a_tuned_rate_follows_its_law():
    best = grid(noise=0).assign(lr=lambda runs: 3 * runs["params"] ** -0.4)
    tried = best.loc[best.index.repeat(3)].reset_index(drop=True)
    tried["lr"] *= [0.5, 1, 2] * len(best)
    tried["loss"] *= [1.02, 1, 1.02] * len(best)
    run = advise(tried.drop(columns="run"), flops=1e22).run
    assert run.train.lr == approx(3 * run.size**-0.4, rel=1e-3)


def test_a_tables_file_keeps_its_shape_on_any_vocabulary(fitted, tmp_path, tokens_folder):
    answer = recommend(fitted, flops=1e20, vocab=8000)
    (tmp_path / "corpus").symlink_to(tokens_folder)
    (run,) = plan(answer.write(tmp_path / "big.yaml")).plan.runs
    assert run.spec.model == answer.run.model.model_copy(update={"vocab_size": 50_257})
    assert run.row.tokens == answer.run.tokens


def test_a_tables_family_is_kept(fitted):
    exported = replace(fitted, runs=fitted.runs.assign(family="encoder-decoder"))
    assert recommend(exported, flops=1e20).run.model.encoder_depth > 0


def test_a_table_with_data_is_ready_to_submit(cli, tmp_path, tokens_folder):
    flags = ("--flops", "1e20", "--data", tokens_folder, "--write", tmp_path / "big.yaml", "--json")
    shape = json.loads(cli("recommend", HOFFMANN, *flags).stdout)["shape"]
    (run,) = plan(tmp_path / "big.yaml").rows()
    assert {name: run[name] for name in ("params", "width", "tokens", "lr")}.items() < shape.items()


def test_an_own_trainer_is_carried_over(sweep, tmp_path):
    (tmp_path / "train.py").write_text("")
    command = [sys.executable, "train.py", "{params}", "{tokens}", "{flavour}", "{result}"]
    points = {"params": ["30M", "60M", "150M"], "tokens": ["500M", "2B", "8B"], "flavour": ["mint"]}
    answer = advise(sweep(data=None, command=command, grid=points), flops=5e19)
    (run,) = plan(answer.write(tmp_path / "big.yaml")).plan.runs
    assert run.command.values["flavour"] == "mint"
    assert (run.row.params, run.row.tokens) == (answer.run.size, answer.run.tokens)
    with pytest.raises(UserError, match="write the file into that folder"):
        answer.write(tmp_path / "elsewhere" / "big.yaml")


def test_writing_keeps_the_cap_and_the_users_file(sweep, tmp_path):
    folder = sweep()
    SweepFolder.open(folder).save_queue(Queue(max_gpu_hours=50))
    answer = advise(folder, flops=5e19)
    assert yaml.safe_load(answer.write(tmp_path / "big.yaml").read_text())["max_gpu_hours"] == 50
    before = (tmp_path / "sweep.yaml").read_text()
    with pytest.raises(UserError, match="exists"):
        answer.write(tmp_path / "sweep.yaml")
    assert (tmp_path / "sweep.yaml").read_text() == before


def test_a_saved_fit_recommends_the_same(fitted, tmp_path):
    fitted.save(tmp_path / "fit.json")
    saved = recommend(fit(tmp_path / "fit.json"), flops=1e21)
    assert saved.describe() == recommend(fitted, flops=1e21).describe()
