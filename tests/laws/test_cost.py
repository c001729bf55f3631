import numpy as np
import pytest

from scaling_laws import Cost, fit
from tests.laws.synthetic import grid, true_loss


@pytest.mark.parametrize(
    "ratio",
    [
        lambda size: 8 + 0 * size,
        lambda size: 6 + 900 * size ** (-1 / 3),
        lambda size: 3 + 400 * size ** (-1 / 3),
        lambda size: 6 + 3e5 * size ** (-2 / 3),
    ],
)
def test_the_real_cost_is_learnt_and_spent(ratio):
    runs = grid()
    result = fit(runs.assign(flops=ratio(runs.params) * runs.params * runs.tokens), draws=0)
    best = result.allocate(1e23, "chinchilla")
    assert ratio(best.params) * best.params * best.tokens == pytest.approx(1e23, rel=0.01)
    sizes = np.geomspace(1e9, 1e12, 5000)
    brute = sizes[np.argmin(true_loss(sizes, 1e23 / ratio(sizes) / sizes))]
    assert best.params == pytest.approx(brute, rel=0.02)


def test_flops_in_another_unit_are_not_taken_for_a_cost():
    runs = grid()
    result = fit(runs.assign(flops=6e-15 * runs.params * runs.tokens), draws=0)
    assert result.cost == Cost()
    assert any("another unit" in warning for warning in result.warnings)


def test_a_given_cost_turns_flops_into_tokens():
    runs = grid()
    table = runs.assign(flops=3 * runs.params * runs.tokens).drop(columns="tokens")
    result = fit(table, cost=Cost((1e8,), (3e8,)), draws=0)
    np.testing.assert_allclose(result.runs.tokens, runs.tokens)
