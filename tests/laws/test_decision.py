import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from scaling_base.errors import UserError
from scaling_laws import LAWS, Cost, Fit, FittedLaw, Frontier, Limits, Surface, decide, published
from scaling_laws.decision import compute_wasted


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


constants = st.fixed_dictionaries(
    {
        "E": st.floats(0, 2),
        "A": powers(2, 3),
        "B": powers(2, 3.5),
        "alpha": st.floats(0.25, 0.45),
        "beta": st.floats(0.25, 0.45),
    }
)


def frontier_of(values, cost=None, **limits):
    surface = Surface("chinchilla", (FittedLaw(LAWS["chinchilla"], values),))
    return Frontier(surface, cost or Cost(), Limits(**limits))


@given(constants, powers(15, 26))
def test_the_optimum_and_its_inverse_are_the_closed_forms(values, flops):
    E, A, B, alpha, beta = (values[name] for name in ("E", "A", "B", "alpha", "beta"))
    params = (alpha * A / (beta * B)) ** (1 / (alpha + beta)) * (flops / 6) ** (
        beta / (alpha + beta)
    )
    loss = E + A * params**-alpha + B * (flops / 6 / params) ** -beta
    frontier = frontier_of(values)
    assert frontier.best_params(flops) == approx(params, rel=1e-4)
    assert frontier.budget_for(loss) == approx(flops, rel=1e-5)


@given(
    constants,
    powers(19, 25),
    st.just(0) | powers(9, 14),
    st.none() | powers(9, 13),
    st.just(math.inf) | powers(7, 11),
    st.sampled_from([Cost(), Cost((1e6, 1e12), (1.2e7, 6.1e12))]),
)
def test_no_size_beats_the_optimum_under_limits(values, flops, served, unique, largest, cost):
    frontier = frontier_of(
        values, cost, inference_tokens=served, unique_tokens=unique, max_params=largest
    )
    sizes = np.geomspace(1, min(largest, 1e15), 20_000)
    tokens = flops / cost.per_token(sizes) - served / 3
    brute = frontier.surface.loss(sizes[tokens > 1], tokens[tokens > 1], unique).min()
    assert frontier.best_loss(flops) <= brute * (1 + 1e-7)
    assert frontier.best_loss(flops) == approx(brute, rel=1e-3)
    params = frontier.best_params(flops)
    assert params <= largest
    assert cost.per_token(params) * (frontier.tokens(params, flops) + served / 3) == approx(flops)


@given(constants, powers(17, 25))
def test_the_ends_of_the_near_optimal_range_cost_five_percent_more(values, flops):
    frontier = frontier_of(values)
    smallest, largest = frontier.sizes_within(flops, 0.05)
    assert smallest < frontier.best_params(flops) < largest
    for size in (smallest, largest):
        left = frontier.best_loss(flops) - values["E"] - values["A"] * size ** -values["alpha"]
        assert 6 * size * (values["B"] / left) ** (1 / values["beta"]) == approx(1.05 * flops, 1e-4)


def test_intervals_hold_the_truth_and_agree_with_the_fit(fitted):
    answer, truth = decide(fitted, 1e21), decide(published("epoch"), 1e21)
    assert answer.params_low < truth.params < answer.params_high
    assert answer.tokens_low < truth.tokens < answer.tokens_high
    assert answer.low < truth.loss < answer.high
    assert answer.params == approx(fitted.allocate(1e21).params, rel=1e-3)
    assert answer.beyond_data["flops"] == approx(1e21 / (6 * 6e8 * 6e8 * 80))
    assert [opinion.law for opinion in answer.opinions[:2]] == ["chinchilla", "kaplan"]


def test_a_target_loss_has_a_range_of_compute(fitted):
    answer = decide(fitted, loss=2.3)
    assert answer.loss == approx(2.3)
    least, most = answer.flops_range
    assert least < decide(published("epoch"), loss=2.3).flops < most


def test_the_best_run_wastes_nothing(fitted):
    best = decide(fitted, 1e21)
    rows = compute_wasted(fitted, [best.params, 10 * best.params], [best.tokens, best.tokens / 10])
    assert rows["wasted"][0] == approx(0, abs=1e-4)
    assert rows["wasted_low"][1] < rows["wasted"][1] < rows["wasted_high"][1] < 1
    assert list(rows["optimal_params"]) == approx([best.params] * 2, rel=1e-3)


def test_compute_that_the_data_cannot_use_is_not_spent():
    answer = decide(published("muennighoff"), 1e25, limits=Limits(unique_tokens=1e9))
    assert answer.flops < 1e22 and answer.params < 5e9
    assert "cannot use 1e25 FLOPs" in answer.describe()


def test_far_extrapolation_is_flagged(fitted):
    assert not decide(fitted, 1e21).notes
    assert "Train a run in between" in decide(fitted, 1e25).notes[0]


@pytest.mark.parametrize(
    ("question", "limits", "message"),
    [
        ({"loss": 1.6}, {}, r"out of reach: no budget gets below 1\.69"),
        ({"loss": 2.0}, {"max_params": 1e9}, r"below 2\.053.*raise --max-params"),
        ({"loss": 2.0}, {"unique_tokens": 1e8}, "raise --unique-tokens"),
        ({"flops": 1e15}, {"inference_tokens": 1e15}, "lower --inference-tokens"),
        ({"flops": 1e21}, {"max_params": 7}, "write it like 7B"),
        ({"flops": 21}, {}, "as in --flops 1e21"),
        ({}, {}, "either a budget"),
    ],
)
def test_the_impossible_is_refused_with_a_way_out(question, limits, message):
    with pytest.raises(UserError, match=message):
        decide(published("hoffmann"), **question, limits=Limits(**limits))


def test_runs_that_cannot_tell_the_split_give_no_answer():
    with pytest.raises(UserError, match="one ratio"):
        decide(Fit({}, {}, refusal="every run has one ratio"), 1e21)
