import json

import pytest
from pytest import approx

from scaling.advise.checking import check
from scaling.advise.recommend.adviser import recommend
from scaling_base.errors import UserError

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
