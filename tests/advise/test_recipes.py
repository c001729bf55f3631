import itertools
import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.recipe_steplaw import gaps
from scaling.advise.recipes import tune
from scaling.advise.recommend.adviser import recommend
from scaling.launch.planning.estimate import plan
from scaling_base.errors import UserError

RATES, BATCHES = 0.001 * 2.0 ** np.arange(7), 64 * 2.0 ** np.arange(8)


def trials(sizes=(1e4, 4e4, 16e4), ratios=(20,), rates=RATES, batches=BATCHES):
    """The best rate is 0.5 N^-0.35, and the best batch 0.7 D^0.5."""
    runs = pd.DataFrame(
        [(n, n * r, *rest) for n, r, *rest in itertools.product(sizes, ratios, rates, batches)],
        columns=["params", "tokens", "lr", "batch_tokens"],
    )
    off = np.log([runs.lr / 0.5 / runs.params**-0.35, runs.batch_tokens / 0.7 / runs.tokens**0.5])
    return runs.assign(loss=2 + 10 * runs.tokens**-0.2 + 0.02 * (off**2).sum(0))


def test_it_finds_optima_between_the_grids_points():
    rules = tune(trials()).rules
    assert rules["lr"].at(1e6, 2e7) == pytest.approx(0.5 * 1e6**-0.35, rel=0.03)
    assert rules["batch_tokens"].at(1e6, 2e7) == pytest.approx(0.7 * 2e7**0.5, rel=0.03)


def test_rules_follow_tokens_only_when_asked():
    runs = trials(ratios=(5, 20, 80))
    assert tune(runs).rules["batch_tokens"].tokens_exponent == 0
    assert tune(runs).rules["batch_tokens"].at(4e4, 1) == pytest.approx(0.7 * 8e5**0.5, rel=0.03)
    batch = tune(runs, by_tokens=True).rules["batch_tokens"]
    assert (batch.params_exponent, batch.tokens_exponent) == pytest.approx((0, 0.5), abs=0.01)


def test_an_optimum_at_the_edge_is_noticed_and_does_not_bend_the_rule():
    found = tune(trials(sizes=(1e3, 4e4, 16e4, 64e4), rates=RATES[:6]))
    (note,) = [note for note in found.notes if "learning rate" in note]
    assert "1K parameters" in note
    assert "add 0.064 and 0.128" in note
    assert found.rules["lr"].params_exponent == pytest.approx(-0.35, abs=0.01)


def test_a_grid_that_misses_every_optimum_gives_no_rule():
    with pytest.raises(UserError, match=r"learning rate .* highest tried \(0.004\); add 0.008"):
        tune(trials(rates=RATES[:3]))


def test_a_diverged_rate_bounds_the_optimum():
    runs = trials(sizes=[1e4], rates=RATES[:6], batches=[256])
    found = tune(runs.assign(loss=runs.loss.where(runs.lr < 0.03, np.inf)))
    assert found.optima[["setting", "best", "edge"]].to_numpy().tolist() == [["lr", 0.016, ""]]
    assert found.rules["lr"].params_exponent < 0


def test_runs_that_tuned_nothing_are_refused():
    for runs in (trials(rates=[0.01], batches=[256]), trials()[["params", "tokens", "loss"]]):
        with pytest.raises(UserError, match="two or more values"):
            tune(runs)


def test_a_later_sweep_names_the_recipe(cli, sweep_file, tmp_path):
    trials().to_csv(tmp_path / "runs.csv", index=False)
    said = cli("tune", "runs.csv", "--write", "recipe.yaml", "--json", cwd=tmp_path).stdout
    assert json.loads(said)["rules"]["lr"]["params_exponent"] == pytest.approx(-0.35, abs=0.01)
    runs = plan(
        sweep_file(recipe="recipe.yaml", train={"batch_tokens": 128, "warmup_tokens": 512})
    ).runs
    assert list(runs.lr) == pytest.approx(list(0.5 * runs.params**-0.35), rel=0.02)
    assert (set(runs.batch_tokens), runs.trunk.nunique()) == ({128}, 1)
    with pytest.raises(UserError, match="exists"):
        tune(trials()).write(tmp_path / "recipe.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [("version: 2\nrate: 1", "upgrade"), ("lr: fast", "not a number"), ("lrr: 1", "mean lr")],
)
def test_a_bad_recipe_is_named(sweep_file, tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"recipe: .*recipe\.yaml: .*{message}"):
        plan(sweep_file(recipe="recipe.yaml"))


def test_at_real_sizes_the_default_and_a_tuned_rule_are_near_the_best_run(shared_data):
    found = gaps(pd.read_csv(shared_data / "tables" / "steplaw.csv"))
    assert found["default"].max() < 0.01
    assert found.loc[found["held out"], "tuned by tokens"].max() < 0.003


def test_recommend_follows_the_rules_that_tune_gives():
    runs = trials(ratios=(5, 20, 80))
    runs["loss"] += 6 * runs.params**-0.2
    rules, run = tune(runs, by_tokens=True).rules, recommend(runs, flops=1e14).run
    assert run.train.lr == pytest.approx(rules["lr"].at(run.size, run.tokens), rel=2e-3)
    batch = rules["batch_tokens"].at(run.size, run.tokens)
    assert run.train.batch_tokens == pytest.approx(batch, abs=batch / 8 + run.model.context / 2)
