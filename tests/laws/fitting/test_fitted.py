import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

from scaling_base.errors import UserError
from scaling_laws import LAWS, Constant, Law, fit, fit_groups, fit_law, published
from scaling_laws.fitting.problem import Problem
from scaling_laws.fitting.refit import refit
from tests.laws.synthetic import HOFFMANN, grid, true_loss


def test_every_reference_optimum_is_reached_on_all_rows(shared_data):
    optima = pd.read_csv(shared_data / "chinchilla_optima.csv", keep_default_na=False)
    assert len(optima) == 21
    for table, sets in optima.groupby("table"):
        fits = fit_groups(shared_data / "tables" / f"{table}.csv", draws=0)
        for reference in sets.itertuples():
            law = fits[reference.group].laws["chinchilla"]
            assert law.runs == reference.rows
            assert law.objective == pytest.approx(reference.objective, rel=1e-6), reference


def test_bootstrap_errors_on_epoch_match_the_reference(shared_data):
    law = fit_law("chinchilla", pd.read_csv(shared_data / "tables/epoch.csv"), draws=4000)
    expected = {"E": 0.026, "A": 125, "B": 1290, "alpha": 0.015, "beta": 0.021}
    assert law.errors == pytest.approx(expected, rel=0.15)


@given(
    floor=st.floats(0.2, 3),
    alpha=st.floats(0.1, 0.8),
    beta=st.floats(0.1, 0.8),
    size_term=st.floats(0.1, 2),
    data_term=st.floats(0.1, 2),
)
def test_any_chinchilla_law_is_recovered(floor, alpha, beta, size_term, data_term):
    law = {"E": floor, "A": size_term * 1e8**alpha, "B": data_term * 1e10**beta}
    law |= {"alpha": alpha, "beta": beta}
    assert fit_law("chinchilla", grid(law=law)).constants == pytest.approx(law, rel=1e-4)


TRUTHS = {
    "kaplan": {"N_c": 6.4e13, "D_c": 1.8e13, "alpha_N": 0.076, "alpha_D": 0.103},
    "kaplan-n": {"N_c": 8.8e13, "alpha_N": 0.076},
    "kaplan-d": {"D_c": 5.4e13, "alpha_D": 0.095},
    "kaplan-c": {"C_c": 1.4e27, "alpha_C": 0.057},
    "coupled": {"E": 1.5, "A": 9e3, "B": 4e4, "alpha": 0.5, "beta": 0.48, "k": 0.55},
    "muennighoff": HOFFMANN | {"R_D": 15.0, "R_N": 5.0},
    "encoder-decoder": {"E": 1.1, "A": 80, "B": 400, "alpha_e": 0.1, "alpha_d": 0.17, "beta": 0.3},
    "lr": {"c": 1.79, "a": -0.713, "b": 0.307},
    "batch": {"c": 0.58, "a": 0.01, "b": 0.571},
}


def scattered_inputs(count=80):
    random = np.random.default_rng(1)
    runs = pd.DataFrame({"params": 10 ** random.uniform(7, 9.5, count)})
    runs["tokens"] = 10 ** random.uniform(9, 11, count)
    return runs.assign(
        flops=6 * runs.params * runs.tokens,
        unique_tokens=runs.tokens / 10 ** random.uniform(0, 2, count),
        params_encoder=runs.params,
        params_decoder=10 ** random.uniform(7, 9.5, count),
    )


@pytest.mark.parametrize("name", TRUTHS)
def test_every_law_recovers_its_constants(name):
    law, runs = LAWS[name], scattered_inputs()
    runs[law.output] = law.function(**runs[list(law.inputs)], **TRUTHS[name])
    assert fit_law(law, runs).constants == pytest.approx(TRUTHS[name], rel=1e-3)


@pytest.mark.parametrize("delta", [1e-3, math.inf])
def test_the_batched_refit_reaches_scipys_optimum_on_each_resample(delta):
    runs = scattered_inputs()
    random = np.random.default_rng(0)
    inputs = {name: runs[name].to_numpy() for name in ("params", "tokens")}
    target = np.log(true_loss(**inputs)) + random.normal(0, 0.005, len(runs))
    problem = Problem(LAWS["chinchilla"], inputs, target)
    start = problem.encode(np.array(list(HOFFMANN.values())))
    picks = random.integers(len(runs), size=(12, len(runs)))
    counts = np.array([np.bincount(pick, minlength=len(runs)) for pick in picks], float)
    points, values = refit(problem, np.tile(start, (len(picks), 1)), counts, delta, 1e-10, 200)

    def residuals(x, rows):
        law = dict(zip(HOFFMANN, [x[0], *np.exp(x[1:3]), *x[3:]], strict=True))
        return (np.log(true_loss(**inputs, law=law)) - target)[rows]

    loss = {"loss": "huber", "f_scale": delta} if math.isfinite(delta) else {}
    for pick, point, value in zip(picks, points, values, strict=True):
        theirs = least_squares(
            residuals, start, args=[pick], ftol=1e-14, xtol=1e-14, gtol=1e-14, **loss
        )
        assert value == pytest.approx(theirs.cost, rel=1e-6)
        assert point == pytest.approx(theirs.x, rel=1e-3)


def test_the_unit_of_the_loss_changes_no_exponent():
    runs = grid(noise=0.003)
    usual, small = (fit_law("chinchilla", runs.assign(loss=runs.loss * unit)) for unit in (1, 1e-8))
    assert small.constants["alpha"] == pytest.approx(usual.constants["alpha"], rel=1e-5)


def test_a_constant_that_rests_on_its_bound_equals_it():
    assert fit_law("chinchilla", grid(law=HOFFMANN | {"E": -0.2})).constants["E"] == 0


def test_kaplans_joint_form_fits_as_well_as_scipy_from_the_papers_constants():
    runs = grid(noise=0.01)

    def residuals(x):
        size, data, alpha_n, alpha_d = np.exp(x)
        loss = ((size / runs.params) ** (alpha_n / alpha_d) + data / runs.tokens) ** alpha_d
        return np.log(np.array(loss / runs.loss))

    start = np.log([6.4e13, 1.8e13, 0.076, 0.103])
    reference = least_squares(residuals, start, loss="huber", f_scale=1e-3, ftol=1e-14, xtol=1e-14)
    assert 0.98 < fit_law("kaplan", runs).objective / reference.cost < 1 + 1e-6


def test_muennighoffs_decay_fits_no_worse_than_the_published(shared_data):
    runs = pd.read_csv(shared_data / "tables/datablations.csv")
    constants = published("muennighoff").laws["muennighoff"].constants
    theirs = fit_law("muennighoff", runs, pin=constants).objective
    ours = fit_law("muennighoff", runs, pin={name: constants[name] for name in HOFFMANN}).objective
    assert 0.99 * theirs < ours <= theirs


def test_a_pinned_constant_stays_and_the_rest_adapt():
    runs = grid(noise=0.003)
    free, pinned = fit_law("chinchilla", runs), fit_law("chinchilla", runs, {"E": 1.2}, draws=20)
    assert pinned.constants["E"] == 1.2
    assert pinned.constants["beta"] < free.constants["beta"]
    assert pinned.objective > free.objective
    assert set(pinned.errors) == {"A", "B", "alpha", "beta"}


@pytest.mark.parametrize(
    ("pin", "message"), [({"alpah": 0.3}, "did you mean alpha"), ({"E": -1}, "lies from 0")]
)
def test_a_wrong_pin_is_refused(pin, message):
    with pytest.raises(UserError, match=message):
        fit(grid(), laws=["chinchilla"], pin=pin)


def test_a_users_own_law_gets_a_fit_intervals_and_an_optimum():
    shared = Law(
        "shared",
        lambda params, tokens, E, A, B, eta: E + A / params**eta + B / tokens**eta,
        {
            "E": Constant((0.5, 3)),
            "A": Constant((1, 1e4), log=True),
            "B": Constant((1, 1e4), log=True),
            "eta": Constant((0.1, 0.6)),
        },
    )
    truth = {"E": 1.8, "A": 400, "B": 1000, "alpha": 0.33, "beta": 0.33}
    result = fit(grid(noise=0.001, law=truth), laws=[shared], draws=50)
    assert result.laws["shared"].constants["eta"] == pytest.approx(0.33, abs=0.01)
    best = result.allocate(1e21, law="shared")
    assert best.tokens / best.params == pytest.approx(2.5 ** (1 / 0.33), rel=0.1)
    assert best.params_low < best.params < best.params_high


@pytest.mark.parametrize(
    "function",
    [
        lambda params, a, b: 2 + np.tanh(a) * np.log1p(1e8 / params) ** b,
        lambda params, a, b: np.where(params > 1e8, 2 + a, 3 + np.sin(b)),
        lambda params, a, b: np.interp(np.log(params), [16, 21], [3 + a, 2 + b]),
        lambda params, a, b: math.exp(a) + (1e8 / params) ** b,
        lambda params, a, b: 2 + np.max(a) * (1e8 / params) ** b,
    ],
)
def test_a_law_may_use_any_numpy_function(function):
    law = Law("odd", function, {"a": Constant((0.1, 1)), "b": Constant((0.1, 1))})
    runs = scattered_inputs()
    truth = function(runs.params.to_numpy(), 0.7, 0.3)
    noise = np.random.default_rng(0).lognormal(0, 0.001, len(runs))
    found = fit_law(law, runs.assign(loss=truth * noise), draws=30)
    assert found.constants == pytest.approx({"a": 0.7, "b": 0.3}, abs=0.005)
    assert all(0 < error < 0.005 for error in found.errors.values())
    np.testing.assert_allclose(found.each(params=[runs.params]), [truth] * 30, rtol=0.003)


def test_errors_of_a_large_table_shrink_as_the_root_of_its_rows():
    few, many = (
        fit_law("chinchilla", pd.concat(grid(0.01, seed) for seed in range(copies)), draws=60)
        for copies in (20, 320)
    )
    assert few.errors["alpha"] / many.errors["alpha"] == pytest.approx(4, rel=0.4)
