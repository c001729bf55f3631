import json

import numpy as np
import pytest

from scaling_base.errors import UserError
from scaling_laws import compare, decide, fit, predict
from tests.laws.synthetic import grid


@pytest.fixture(scope="module")
def result():
    return fit(grid(noise=0.003), draws=40)


@pytest.mark.parametrize(
    ("params", "tokens", "said"),
    [
        (5e9, 2e11, ""),
        (7e10, 1.4e12, "2,000× the compute of any fitted run"),
        (1e8, 1e12, "tokens per parameter"),
        (5e6, 1e9, "smallest model fitted has 20M"),
    ],
)
def test_a_prediction_says_how_it_lies_beyond_what_was_tested(result, params, tokens, said):
    (row,) = predict(result, params, tokens).to_dict("records")
    assert said in row["note"] and bool(said) == bool(row["note"])
    assert row["extrapolation"] == pytest.approx(params * tokens / 5e19)


def test_a_decision_says_so_from_a_hundred_times(result):
    near, far = (decide(result, factor * 3e20).notes for factor in (90, 200))
    assert "tested" not in " ".join(near) and "200× the compute" in " ".join(far)


def test_an_answer_says_when_it_rests_on_a_prior(result):
    assert "rests on a prior from public" in decide(result, 1e22).describe()
    assert "prior" not in decide(fit(grid(0.003), prior="none", draws=20), 1e22).describe()


def test_the_command_takes_an_earlier_table_as_prior_and_speaks_beside_the_answer(cli, tmp_path):
    for seed, name in enumerate(("old.csv", "new.csv")):
        grid(0.003, seed).to_csv(tmp_path / name, index=False)
    asked = "predict", "new.csv", "--prior", "old.csv", "--params", "70B", "--tokens", "1.4T"
    text = " ".join(cli(*asked, cwd=tmp_path).stdout.split())
    assert "forecasts have been tested" in text and "from the earlier sweep" in text
    (row,) = json.loads(cli(*asked, "--json", cwd=tmp_path).stdout)
    assert row["prior_weight"] > 0.9 and "tested" in row["note"]


@pytest.mark.parametrize(
    ("prior", "message"), [("langauge", "language, none or a SOURCE"), ("published:epoch", "runs")]
)
def test_a_prior_that_is_none_is_refused(prior, message):
    with pytest.raises(UserError, match=message):
        fit(grid(), prior=prior, draws=0)


def test_a_finished_fit_takes_no_prior(result):
    with pytest.raises(UserError, match="only when fitting runs"):
        fit(result, prior="none")


def test_a_column_that_rises_with_compute_is_no_loss():
    runs = grid(noise=0.01)
    with pytest.raises(UserError, match="accuracy rises with compute"):
        fit(runs.assign(accuracy=1.5 / runs.loss), loss_column="accuracy")


def test_an_error_rate_that_is_leaving_chance_gets_no_forecast_but_can_be_compared():
    runs = grid()
    error = 1 / (1 + (runs.params * runs.tokens / 2e19) ** 0.6)
    fits = {
        name: fit(runs.assign(loss=error**power), draws=0) for power, name in enumerate("ab", 1)
    }
    with pytest.raises(UserError, match="plateau"):
        predict(fits["a"], 1e10, 1e11)
    with pytest.raises(UserError, match="plateau"):
        decide(fits["a"], 1e22)
    assert "as trained" not in compare(fits).describe()


def test_a_law_that_collapses_gives_no_exponent():
    runs = grid()
    noise = np.random.default_rng(0).lognormal(0, 1e-4, len(runs))
    found = fit(runs.assign(loss=(2 + 400 / runs.tokens**0.3) * noise), draws=20)
    assert "parametric" not in found.approaches
    assert "chinchilla" in found.laws
