import numpy as np
import pytest
from pytest import approx

from scaling_laws.progress.curve import Curve

TOKENS = np.arange(1.0, 101)


def law(tokens):
    return 5 * tokens**-0.1


def test_the_mean_of_a_power_law_is_its_value_at_the_geometric_middle():
    assert Curve.of(TOKENS, law(TOKENS)).mean(20, 80).value == approx(np.log(law(40.0)))


def test_the_variance_of_a_mean_is_that_of_repeated_draws():
    random = np.random.default_rng(0)
    noisy = (law(TOKENS) * np.exp(random.normal(0, 0.02, 100)) for _ in range(100))
    curves = [Curve.of(TOKENS, loss) for loss in noisy]
    for found in ([curve.mean(40, 80) for curve in curves], [curve.end() for curve in curves]):
        values, variances = np.transpose(found)
        assert variances.mean() ** 0.5 == approx(values.std(), rel=0.25)
        assert values.std() < 0.015


def test_a_restart_replaces_what_was_logged_after_its_checkpoint():
    abandoned = np.arange(30.5, 70)
    tokens = np.r_[TOKENS[:30], abandoned, TOKENS[25:50]]
    curve = Curve.of(tokens, np.where(np.isin(tokens, abandoned), 9, law(tokens)))
    assert curve.tokens.tolist() == TOKENS[:50].tolist()
    assert not curve.diverged


@pytest.mark.parametrize(
    "order",
    [np.arange(100)[::-1], np.arange(100).repeat(8), np.random.default_rng(0).permutation(100)],
)
def test_rows_may_repeat_or_stand_in_any_order(order):
    assert Curve.of(TOKENS[order], law(TOKENS[order])).log_loss == approx(np.log(law(TOKENS)))


@pytest.mark.parametrize(
    ("rise", "where", "last", "in_spike", "diverged"),
    [
        (2, slice(50, 60), 100, False, False),
        (np.inf, slice(50, 52), 100, False, False),
        (2, slice(98, None), 98, True, False),
        (1.05, slice(90, None), 100, False, False),
        (2, slice(90, None), 100, False, True),
        (np.inf, slice(99, None), 99, False, True),
    ],
)
def test_a_rise_is_a_spike_until_it_lasts(rise, where, last, in_spike, diverged):
    loss = law(TOKENS)
    loss[where] *= rise
    curve = Curve.of(TOKENS, loss)
    assert (curve.tokens[-1], curve.in_spike, curve.diverged) == (last, in_spike, diverged)
    assert curve.mean(45, 65).value == approx(np.log(law(np.sqrt(45 * 65))))
