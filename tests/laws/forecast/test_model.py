import numpy as np
import pandas as pd
import pytest

from scaling_base.errors import UserError
from scaling_laws import Frontier, fit, fit_forecast, published
from tests.laws.synthetic import HOFFMANN, SIZES, grid, runs_at, true_loss, true_optimum

LOPSIDED = {"E": 1.2, "A": 3000, "B": 60, "alpha": 0.48, "beta": 0.2}


@pytest.fixture(scope="module")
def noisy():
    return fit(grid(noise=0.003))


def test_the_forecast_has_under_a_third_of_chinchillas_error_on_public_runs(shared_data):
    from benchmarks.forecast import cases, forecaster, predictions, scores

    public = list(cases(shared_data / "tables", stops=(1,)))
    found = scores(predictions(public, forecaster(draws=40))).loc[False]
    assert len(public) == 38
    assert (found["error"] < np.array([0.0341, 0.0442]) / 3).all()
    assert (found["held"] >= 0.85).all()
    assert (found["half-width"] < [0.025, 0.05]).all()


@pytest.mark.parametrize("floor", [0.01, 0.3, 6, 20])
def test_the_prior_yields_to_runs_with_another_floor(floor):
    law, held, weights = HOFFMANN | {"E": floor}, [], []
    for seed in range(8):
        forecast = fit_forecast(grid(0.001, seed, law), draws=60)
        low, high = forecast.interval(1e10, 5e11)
        held.append(low <= true_loss(1e10, 5e11, law) <= high)
        weights.append(forecast.prior_weight)
    assert np.mean(held) >= 7 / 8
    assert np.median(weights) < 0.5


def test_an_earlier_sweep_steadies_a_small_one():
    earlier = fit_forecast(grid(0.001, 99, LOPSIDED))
    other_corpus = LOPSIDED | {name: 1.2 * LOPSIDED[name] for name in "EAB"}
    misses = {"none": [], earlier: []}
    for seed in range(6):
        runs = grid(0.005, seed, other_corpus, (2e7, 4e7, 8e7), (1e9, 2e9, 4e9))
        for prior, found in misses.items():
            size = Frontier(fit_forecast(runs, draws=0, prior=prior)).best_params(1e21)
            found.append(abs(np.log(size / true_optimum(1e21, other_corpus))))
    assert np.mean(misses[earlier]) < np.mean(misses["none"]) / 2


def test_the_covariance_agrees_with_the_draws_and_ties_neighbours(noisy):
    points = [7e9, 8e9, 3e7], [2e11, 2e11, 2e9]
    covariance, draws = noisy.forecast.covariance(*points), np.log(noisy.forecast.draws(*points))
    assert np.sqrt(np.diag(covariance)) == pytest.approx(draws.std(0), rel=0.15)
    correlation = covariance[0] / np.sqrt(covariance[0, 0] * np.diag(covariance))
    assert correlation[1] > 0.8 > 0.3 > abs(correlation[2])


def test_many_seeds_leave_one_runs_luck_in_the_interval():
    runs = pd.concat(grid(0.01, seed) for seed in range(40))
    low, high = fit_forecast(runs, draws=100).interval(124e6, 7e9)
    assert np.log(high / low) / 2 == pytest.approx(1.645 * 0.01, rel=0.2)


def test_small_runs_that_stray_are_followed_but_not_extrapolated():
    runs = grid(0.001)
    runs["loss"] *= 1 + 0.1 * np.sqrt(2e16 / runs.params / runs.tokens) * (runs.params < 2e8)
    forecast = fit_forecast(runs, draws=0)
    assert forecast.loss(runs.params, runs.tokens) == pytest.approx(runs.loss.to_numpy(), rel=0.01)
    assert forecast.loss(5e9, 1e11) == pytest.approx(true_loss(5e9, 1e11), rel=0.015)


@pytest.mark.parametrize("law", [HOFFMANN, LOPSIDED])
def test_runs_that_follow_a_law_exactly_give_that_law(law):
    best = Frontier(fit_forecast(grid(law=law), draws=0)).allocate(1e24)
    assert best.params == pytest.approx(true_optimum(1e24, law), rel=0.01)
    assert best.loss == pytest.approx(true_loss(best.params, best.tokens, law), rel=1e-3)


@pytest.mark.parametrize("law", [HOFFMANN, LOPSIDED])
def test_the_best_size_is_unbiased_and_its_interval_holds_the_truth(law):
    flops, misses, held = 3e22, [], []
    truth = true_optimum(flops, law)
    for seed in range(30):
        best = Frontier(fit_forecast(grid(0.003, seed, law), draws=60)).allocate(flops)
        misses.append(np.log(best.params / truth))
        held.append(best.params_low <= truth <= best.params_high)
    assert abs(np.mean(misses)) < 0.1
    assert np.mean(held) >= 0.8


@pytest.mark.parametrize("law", [None, "chinchilla"])
def test_intervals_widen_with_distance(noisy, law):
    best = noisy.allocate(3e20 * 10.0 ** np.arange(7), law)
    assert (np.diff((best.high - best.low) / best.loss) > 0).all()
    assert (np.diff(best.params_high / best.params_low) > 0).all()
    assert (np.diff(best.loss) < 0).all()


def test_the_interval_is_the_middle_of_the_draws(noisy):
    draws = noisy.forecast.draws([7e9, 70e9], 1e12)
    low, high = noisy.forecast.interval([7e9, 70e9], 1e12)
    assert draws.shape == (noisy.forecast.size, 2)
    assert ((low <= draws) & (draws <= high)).mean(0) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("factor", [0.85, 1.3])
def test_one_mistyped_loss_hardly_moves_the_forecast(factor):
    runs = grid(noise=0.002)
    clean = fit_forecast(runs, draws=0).loss(7e9, 140e9)
    for row in (12, 18, 24):
        typo = runs.assign(loss=runs.loss.mask(runs.index == row, runs.loss * factor))
        assert fit_forecast(typo, draws=0).loss(7e9, 140e9) == pytest.approx(clean, rel=0.015)


def test_the_unit_of_loss_and_the_order_of_rows_do_not_matter():
    runs = grid(noise=0.003)
    nats = fit_forecast(runs, draws=0).loss(7e9, 140e9)
    bits = fit_forecast(runs[::-1].assign(loss=runs.loss / 3), draws=0).loss(7e9, 140e9)
    assert 3 * bits == pytest.approx(nats, rel=1e-4)


def test_a_single_ratio_predicts_along_itself_and_doubts_the_rest():
    result = fit(runs_at([(size, 20 * size) for size in SIZES], noise=0.001))
    along, across = result.forecast.predict([3e9, 1e8], [60e9, 1.8e12]).itertuples()
    assert along.loss == pytest.approx(true_loss(3e9, 60e9), rel=0.02)
    assert along.low < true_loss(3e9, 60e9) < along.high
    assert across.low < true_loss(1e8, 1.8e12) < across.high


def test_the_backtest_never_sees_the_runs_that_it_predicts(noisy):
    runs = grid(noise=0.003)
    runs.loc[24, "loss"] *= 1.05
    moved = fit(runs).backtest
    assert set(moved.law) == {"forecast", "chinchilla", "kaplan"}
    assert set(moved.run) == {"r24"}
    pd.testing.assert_series_equal(moved.predicted, noisy.backtest.predicted)
    assert (moved.error < noisy.backtest.error - 0.04).all()


def test_a_small_grid_gets_a_nearer_backtest():
    result = fit(grid(0.002, sizes=(1e8, 2e8, 4e8), budgets=(2e9, 4e9, 8e9)), draws=20)
    assert set(result.backtest.reach) == {3}


def test_repeated_data_is_discounted_only_when_it_repeats(noisy):
    fresh, spare, repeated = noisy.forecast.loss(1e9, 40e9, [np.inf, 50e9, 2e9])
    assert fresh == spare < repeated < noisy.forecast.loss(1e9, 2e9)


def test_a_table_with_repeats_forecasts_fresh_and_repeated_runs():
    truth = published("muennighoff").forecast
    runs = pd.concat(grid().assign(unique_tokens=unique) for unique in (5e8, 4e9, 1e12))
    runs["loss"] = truth.loss(runs.params, runs.tokens, runs.unique_tokens)
    result = fit(runs, draws=20)
    assert result.forecast.models_repeats
    for unique in (None, 4e9):
        expected = truth.loss(2e9, 1e11, unique)
        assert result.forecast.loss(2e9, 1e11, unique) == pytest.approx(expected, rel=0.02)


def test_predictions_need_positive_amounts(noisy):
    with pytest.raises(UserError, match="positive"):
        noisy.forecast.predict(0, 1e9)
