import json

import numpy as np
import pandas as pd
import pytest
import yaml
from pytest import approx

from scaling.advise.checking import check
from scaling.advise.recommend.adviser import recommend
from scaling.sweep.store.folder import SweepFolder
from scaling_base.errors import UserError
from tests import made_up
from tests.laws.synthetic_curves import World

FORECAST = {"loss": 3.0, "low": 2.9, "high": 3.2}


def one_run(sweep, result, **forecast):
    run = {"params": "30M", "tokens": "1B", "forecast": FORECAST | forecast}
    return sweep(grid={}, runs=[run], result=lambda row: result)


@pytest.mark.parametrize(
    ("result", "forecast", "inside", "words"),
    [
        ({"loss": 3.1}, {}, True, "The forecast held"),
        ({"loss": 3.3}, {}, False, "worse than the interval"),
        ({"loss": 2.8}, {}, False, "better than the interval"),
        ({"loss": 9, "bits_per_byte": 3.1}, {"loss_name": "bits_per_byte"}, True, "held"),
        ({"state": "diverged"}, {}, None, "diverged"),
        ({"loss": 3.1}, {"tokens": "2B"}, None, "the forecast was for 2B"),
        ({"loss": 3.1}, {"measure": "another"}, None, "other validation text"),
    ],
)
def test_verdicts(sweep, result, forecast, inside, words):
    found = check(one_run(sweep, result, **forecast))
    assert found.outcomes[0].inside is inside
    assert words in " ".join(found.describe().split())


def test_the_command_prints_json(cli, sweep):
    (row,) = json.loads(cli("check", one_run(sweep, {"loss": 3.125}), "--json").stdout)
    assert (row["predicted"], row["loss"], row["error"]) == approx((3, 3.125, -0.04))


def test_a_run_from_elsewhere_is_checked_against_its_file(fitted, tmp_path):
    answer = recommend(fitted, flops=1e21)
    file = answer.write(tmp_path / "big.yaml")
    assert check(file, answer.forecast["loss"]).outcomes[0].inside
    assert check(file, answer.forecast["high"] + 0.01).outcomes[0].inside is False
    with pytest.raises(UserError, match="add --loss"):
        check(file)


def test_a_sweep_without_forecasts_says_how_to_get_one(sweep):
    with pytest.raises(UserError, match="recommend --write"):
        check(sweep())


def test_a_newer_forecast_is_refused(sweep):
    with pytest.raises(UserError, match="upgrade"):
        check(one_run(sweep, {}, version=2))


WORLD = World(points=50)
SAMPLE, TRAINING = 0.97, 0.94
"""The validation sample's loss and the training loss, over that of the whole validation set."""


def write_curve(run, share=1, factor=1, validated=True):
    row = run.description.row
    tokens, loss = WORLD.loss(row.params, row.tokens)
    training = TRAINING * loss * np.random.default_rng(int(row.tokens)).normal(1, 0.003, len(loss))
    points = [
        [step, at, 6 * row.params * at, factor * noisy, 1e-3, None, None, factor * SAMPLE * true]
        for step, (at, noisy, true) in enumerate(zip(tokens, training, loss, strict=True), 1)
    ]
    run.write_curve([point[: 7 + validated] for point in points[: round(share * len(points))]])


def final_loss(params, tokens):
    return float(WORLD.loss(params, tokens)[1][-1])


@pytest.fixture
def ladder(sweep):
    """A finished sweep with curves."""
    folder = sweep(result=lambda row: {"loss": final_loss(row["params"], row["tokens"])})
    for run in SweepFolder.open(folder).runs():
        write_curve(run)
    return folder


@pytest.fixture
def start(tmp_path, tokens_folder):
    """Starts a held-out run in a folder. Its forecast is about right."""

    def started(folder):
        end = final_loss(4e8, 12e9)
        forecast = {"loss": end, "low": 0.98 * end, "high": 1.02 * end}
        run = {"params": "400M", "tokens": "12B", "held_out": True}
        run["forecast"] = forecast | {"params": "400M", "tokens": "12B"}
        content = {"name": "small", "data": str(tokens_folder), "runs": [run]}
        (tmp_path / "big.yaml").write_text(yaml.safe_dump(content))
        return made_up.store(tmp_path / "big.yaml", folder)[0]

    return started


@pytest.mark.parametrize("validated", [True, False])
def test_a_held_out_run_in_progress_is_held_to_its_frozen_forecast(ladder, start, validated):
    run = start(ladder)
    assert check(ladder).outcomes[0].verdict() == "no result: queued"
    write_curve(run, 0.02, validated=validated)
    assert "too early" in check(ladder).describe()
    for factor, verdict in ((1, "on track"), (1.025, "behind"), (0.97, "ahead")):
        write_curve(run, 0.4, factor, validated)
        (outcome,) = (found := check(ladder)).outcomes
        assert (outcome.verdict(), found.alarming) == (verdict, verdict == "behind")
        assert f"is {verdict}, at 40%" in found.describe()
        end, scale = factor * outcome.predicted, SAMPLE if validated else TRAINING
        assert outcome.projection.result.loss == approx(end, rel=0.008)
        assert outcome.projection.loss == approx(end * scale, rel=0.008)


def test_a_run_in_a_folder_of_its_own_is_projected_from_the_sweep(ladder, start, tmp_path):
    write_curve(start(tmp_path / "big"), 0.4, 1.025)
    assert "check SWEEP --curve" in " ".join(check(tmp_path / "big").describe().split())
    found = check(ladder, curve=tmp_path / "big")
    assert (found.verdict, found.forecast.loss) == ("behind", final_loss(4e8, 12e9))


@pytest.mark.parametrize(
    ("column", "name"),
    [("loss", "loss"), ("validation_loss", "val_loss"), ("validation_loss", "loss")],
)
def test_a_curve_is_compared_with_the_sweeps_curves_of_its_kind(
    ladder, start, tmp_path, column, name
):
    write_curve(run := start(tmp_path / "big"), 0.4)
    curve = pd.read_csv(run.curve)[["tokens", column]].rename(columns={column: name})
    found = check(ladder, curve=curve, forecast=tmp_path / "big.yaml")
    assert (found.verdict, found.gap) == ("on track", approx(0, abs=0.008))
    with pytest.raises(UserError, match="the forecast was for 12B"):
        check(ladder, curve=curve, forecast=tmp_path / "big.yaml", tokens="20B")


def test_the_exit_status_tells_a_run_that_is_behind(cli, tmp_path):
    WORLD.sweep(np.random.default_rng(0)).to_csv(tmp_path / "smaller.csv", index=False)
    tokens, loss = WORLD.loss(4e8, 8e9)
    for factor, status in ((1, 0), (1.03, 3)):
        curve = pd.DataFrame({"step": tokens[:20] / 1000, "loss": factor * loss[:20]})
        curve.to_csv(tmp_path / "run.csv", index=False)
        done = cli(
            *("check", tmp_path / "smaller.csv", "--curve", tmp_path / "run.csv", "--json"),
            *("--params", "400M", "--tokens", "8B", "--curve-tokens-column", "step*1000"),
            ok=not status,
        )
        found = json.loads(done.stdout)
        assert done.returncode == status
        assert found["low"] < factor * loss[-1] < found["high"] < 1.03 * found["loss"]
