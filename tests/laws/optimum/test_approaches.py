import numpy as np
import pandas as pd
import pytest

from scaling_laws import fit
from tests.laws.synthetic import HOFFMANN, grid, runs_at, true_loss

EXPONENT = HOFFMANN["beta"] / (HOFFMANN["alpha"] + HOFFMANN["beta"])


def test_the_three_approaches_agree_on_a_known_law():
    sizes, budgets = np.geomspace(1e7, 1e10, 25), np.geomspace(1e18, 1e21, 7)
    runs = runs_at([(size, flops / 6 / size) for flops in budgets for size in sizes])
    result = fit(runs, draws=20)
    assert not result.isoflop_points.interpolated.any()
    exponents = {name: approach.exponent for name, approach in result.approaches.items()}
    assert exponents == pytest.approx(
        dict.fromkeys(["envelope", "isoflop", "parametric"], EXPONENT), abs=0.015
    )


def test_the_envelope_follows_the_curves_when_there_are_some():
    runs = grid(sizes=np.geomspace(1e7, 3e9, 12))
    other = HOFFMANN | {"alpha": 0.2, "A": 30}
    tokens = np.geomspace(1e7, 5e10, 60)
    curves = pd.concat(
        pd.DataFrame(
            {"run": run.run, "tokens": tokens, "loss": true_loss(run.params, tokens, other)}
        )
        for run in runs[runs.tokens == 5e10].itertuples()
    )
    exponent = fit(runs, curves=curves, draws=0).approaches["envelope"].exponent
    assert exponent == pytest.approx(other["beta"] / (0.2 + other["beta"]), abs=0.03)


@pytest.mark.parametrize(
    ("group", "exponent"),
    [
        ("rw_base_long_kaplan_nohead", 0.835),
        ("rw_base_long_kaplan", 0.706),
        ("rw_base_short_kaplan", 0.602),
        ("rw_tuned_short_const", 0.497),
    ],
)
def test_isoflop_profiles_show_porians_fall(shared_data, group, exponent):
    result = fit(shared_data / "tables/porian.csv", where={"group": group}, draws=0)
    assert result.approaches["isoflop"].exponent == pytest.approx(exponent, abs=0.035)
