import numpy as np
import pytest

from scaling_laws.forecast.model import ANCHORED
from scaling_laws.noise import anchored

THETA = np.log([2.5, 0.7, 1.8, 0.3, 1.2, 0.6])
PLACES = np.array([[-3.0, 0.5, 2, 6], [1.0, -4, 2.5, 3]])


def test_the_saved_law_is_the_one_that_is_fitted():
    saved = ANCHORED.function(*np.exp(PLACES), 1, 1, *np.exp(THETA))
    assert np.exp(anchored.log_loss(THETA, PLACES)) == pytest.approx(saved)


def test_the_slopes_are_those_of_finite_differences():
    value, slopes = anchored.linearised(THETA, PLACES)
    nudged = anchored.log_loss(THETA + 1e-7 * np.eye(6), PLACES)
    np.testing.assert_allclose(slopes, (nudged - value) / 1e-7, atol=1e-6)


def test_no_place_of_equal_compute_beats_the_optimal_one():
    best = anchored.optimal_place(THETA, 5.0)
    losses = anchored.log_loss(THETA, best + np.outer([1, -1], [-0.01, 0, 0.01]))
    assert best.sum() == pytest.approx(5) and losses.argmin() == 1


def test_moving_the_anchor_leaves_the_law_alone():
    step = np.array([2.0, -0.7])
    moved = anchored.log_loss(anchored.moved(THETA, step), PLACES - step[:, None])
    assert moved == pytest.approx(anchored.log_loss(THETA, PLACES))
