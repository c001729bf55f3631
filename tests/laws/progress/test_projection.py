from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from scaling_base.errors import UserError
from scaling_laws import Estimate, project, read_table
from tests.conftest import ROOT
from tests.laws.synthetic_curves import SCHEDULES, World

PARAMS, TOKENS = 8e8, 16e9
HAGELE = ROOT.parent / "shared" / "data" / "curves" / "hagele.csv"


@cache
def made(world=World(points=100), seed=0):  # noqa: B008
    """Smaller runs' curves, the large run's curve, and a forecast that is right."""
    random = np.random.default_rng(seed)
    smaller, run = world.sweep(random), world.curve(PARAMS, TOKENS, random)
    end = run["true"].iloc[-1]
    return smaller, run[["tokens", "loss"]], Estimate(end, 0.98 * end, 1.02 * end)


def until(curve, share):
    return curve[curve["tokens"] <= share * TOKENS].copy()


def projected(curve=None, smaller=None, **choices):
    usual, whole, forecast = made()
    curve = until(whole, 0.3) if curve is None else curve
    smaller = usual if smaller is None else smaller
    return project(smaller, curve, PARAMS, TOKENS, **{"forecast": forecast} | choices)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_cooldown_to_come_is_allowed_for(schedule):
    smaller, curve, forecast = made(World(schedule, points=100))
    table = read_table(smaller)
    for share, error in ((0.05, 0.05), (0.3, 0.01), (0.95, 0.004)):
        found = project(table, until(curve, share), PARAMS, TOKENS, forecast=forecast)
        assert found.loss == approx(forecast.loss, rel=error)
        assert found.high / found.low < 1 + 6 * error
        assert found.verdict == "on track"


def test_intervals_hold_and_healthy_runs_pass_on_noisy_training_losses():
    held, alarms = 0, 0
    for seed in range(10):
        smaller, curve, forecast = made(World(noise=0.02, points=100), seed)
        found = project(smaller, until(curve, 0.5), PARAMS, TOKENS, forecast=forecast)
        held += found.low < forecast.loss < found.high < 1.06 * found.low
        alarms += found.alarming
    assert held >= 8
    assert alarms <= 1


@pytest.mark.parametrize(("factor", "verdict"), [(1.02, "behind"), (0.97, "ahead")])
def test_a_run_off_its_forecast_is_told_and_projected_on_its_own_scale(factor, verdict):
    curve = until(made()[1], 0.3)
    found = projected(curve.assign(loss=curve["loss"] * factor))
    assert found.loss == approx(projected().loss * factor)
    assert (found.verdict, found.alarming) == (verdict, verdict == "behind")


def test_a_fault_in_mid_run_shows_however_vague_the_forecast():
    curve, vague = until(made()[1], 0.3), Estimate(3, 2, 4.5)
    assert projected(curve, forecast=vague).verdict == "on track"
    curve.loc[curve["tokens"] > 0.2 * TOKENS, "loss"] *= 1.02
    found = projected(curve, forecast=vague)
    assert (found.verdict, found.setback) == ("behind", approx(0.02, abs=0.005))
    assert found.loss == approx(1.02 * made()[2].loss, rel=0.008)


def test_the_source_gives_the_forecast():
    found = projected(forecast=None)
    assert found.forecast.low < made()[2].loss < found.forecast.high
    assert found.verdict == "on track"


def test_one_smaller_run_gives_a_projection_but_no_verdict():
    smaller = made()[0]
    found = projected(smaller=smaller[smaller["run"] == "2e+08-4e+09"], forecast=None)
    assert found.low < made()[2].loss < found.high
    assert (found.verdict, found.alarming) == ("no forecast", False)


def test_a_spike_changes_nothing_and_is_named_while_it_lasts():
    curve = until(made()[1], 0.3)
    curve.loc[[20, 21, 29], "loss"] *= 1.5
    found = projected(curve)
    assert (found.loss, found.verdict) == (approx(projected().loss, rel=0.003), "on track")
    assert "spike" in found.describe()


@pytest.mark.parametrize("tail", ["NaN", "", "inf", "7.5"])
def test_a_diverged_run_has_no_projection(tail, tmp_path):
    curve = until(made()[1], 0.3).astype({"loss": object})
    curve.loc[25:, "loss"] = tail
    curve.to_csv(tmp_path / "run.csv", index=False)
    found = projected(tmp_path / "run.csv")
    assert (found.verdict, found.alarming, np.isnan(found.loss)) == ("diverged", True, True)


def as_logged_between_evaluations(curve):
    between = pd.DataFrame({"tokens": curve["tokens"] + 1e6, "train_loss": 9.0})
    return pd.concat([curve.rename(columns={"loss": "val_loss"}), between]).sort_values("tokens")


@pytest.mark.parametrize(
    "saved",
    [
        as_logged_between_evaluations,
        lambda curve: curve.assign(step=curve.index + 1, lr=1e-3, run="big", state="running"),
        lambda curve: pd.concat([curve[:20], curve[12:]]),
        lambda curve: pd.DataFrame(
            {"Tokens (B)": curve["tokens"] / 1e9, "ppl": np.exp(curve.loss)}
        ),
        lambda curve: pd.concat([pd.DataFrame({"tokens": [0], "loss": [11]}), curve]),
    ],
)
def test_a_curve_reads_the_same_however_it_was_saved(saved, tmp_path):
    saved(until(made()[1], 0.3)).to_csv(tmp_path / "run.csv", index=False)
    assert projected(tmp_path / "run.csv").loss == approx(projected().loss)


def with_a_run(smaller, change):
    run = smaller[smaller["run"] == "2e+08-8e+09"].assign(run="other")
    return pd.concat([smaller, change(run)])


@pytest.mark.parametrize(
    "saved",
    [
        lambda smaller: smaller.drop(columns="run"),
        lambda smaller: smaller.assign(
            step=smaller["tokens"] / 1e5, lr=1 / (1 + smaller.index % 100)
        ),
        lambda smaller: smaller.sample(frac=1, random_state=0),
        lambda smaller: with_a_run(
            smaller, lambda run: run.assign(loss=run.loss.mask(run.tokens > 4e9, 8))
        ),
        lambda smaller: with_a_run(smaller, lambda run: run[:60].assign(state="crashed")).fillna(
            "done"
        ),
        lambda smaller: pd.concat(
            [smaller, until(made()[1], 0.3).assign(run="big", params=PARAMS)]
        ),
    ],
)
def test_only_finished_runs_count_however_they_were_saved(saved):
    found = projected(smaller=saved(made()[0]))
    assert (found.runs, found.loss) == (12, approx(projected().loss))


def test_a_run_that_stopped_before_its_cooldown_does_not_bend_the_projection():
    found = projected(smaller=with_a_run(made()[0], lambda run: run[:70]))
    assert found.loss == approx(projected().loss, rel=0.002)


def test_a_dense_grid_of_budgets_that_are_nearly_alike():
    sizes, ratios = np.geomspace(1.5e8, 2e8, 10), np.geomspace(15, 25, 6)
    smaller = World(points=20, noise=0.01).sweep(np.random.default_rng(0), sizes, ratios)
    assert projected(smaller=smaller).loss == approx(made()[2].loss, rel=0.03)


def test_cooldowns_that_were_logged_apart_from_their_trunks():
    world, logs = replace(World(), noise=0, luck=0), []
    for params, runs in world.sweep(np.random.default_rng(0)).groupby("params"):
        share = runs["tokens"] / runs.groupby("run")["tokens"].transform("max")
        trunk = runs[share <= 0.8].sort_values("tokens").assign(run=f"trunk {params}")
        logs += [trunk, runs[share > 0.8]]
    found = projected(smaller=pd.concat(logs))
    assert (found.runs, found.loss) == (12, approx(made()[2].loss, rel=0.01))


def test_training_loss_is_not_held_to_a_forecast_of_validation_loss():
    curve = until(made()[1], 0.3).rename(columns={"loss": "train_loss"})
    found = projected(curve, made()[0].rename(columns={"loss": "val_loss"}))
    assert (found.loss, found.verdict) == (approx(projected().loss), "no forecast")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda smaller, _: {"smaller": smaller.groupby("run").tail(1)}, "no finished run with a"),
        (lambda smaller, _: {"smaller": smaller.assign(final=True)}, "no finished run with a"),
        (lambda smaller, _: {"smaller": smaller[9::20].drop(columns="run")}, "no finished run"),
        (lambda smaller, _: {"smaller": "published:hoffmann"}, "is a law"),
        (
            lambda smaller, _: {
                "smaller": pd.concat([smaller.assign(group=name) for name in "ab"])
            },
            "--where",
        ),
        (lambda _, curve: {"curve": curve[:1]}, "too early"),
        (lambda _, curve: {"curve": curve[:0]}, "no rows"),
        (lambda _, curve: {"curve": curve.assign(tokens=curve["tokens"] / 1e4)}, "too early"),
        (lambda _, curve: {"curve": curve.assign(tokens=curve["tokens"] * 2)}, "whole budget"),
        (lambda _, curve: {"curve": curve.rename(columns={"tokens": "step"})}, "--curve-tokens"),
        (lambda _, curve: {"curve": curve.assign(run=curve.index % 2)}, "--run"),
    ],
)
def test_what_cannot_be_projected_is_refused_with_the_reason(change, words):
    with pytest.raises(UserError, match=words):
        projected(**change(*made()[:2]))


@pytest.mark.skipif(not HAGELE.exists(), reason="needs the public curves")
@pytest.mark.parametrize("schedule", ["cosine", "wsd"])
def test_public_runs_are_projected_within_half_a_percent_from_30_percent(schedule):
    points = pd.read_csv(HAGELE).query("group == @schedule")
    compute = (points["params"] * points["tokens"]).groupby(points["run"]).transform("max")
    smaller = read_table(points[compute <= compute.max() / 10])
    targets = points[compute >= compute.max() / 2].groupby("run")
    assert len(targets) == 2
    for _, run in targets:
        params, tokens, loss = run[["params", "tokens", "loss"]].iloc[-1]
        found = project(smaller, run[run["tokens"] <= 0.3 * tokens], params, tokens)
        assert (found.loss, found.alarming) == (approx(loss, rel=0.005), False)
