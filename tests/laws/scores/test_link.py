import numpy as np
import pytest
from scipy.special import expit

from scaling_laws.scores.link import fit_link

LOSSES = np.geomspace(2.8, 4.2, 16)


def truth(loss):
    return 0.25 + 0.65 * expit(3 * (3.0 - loss))


def at(link, loss):
    return np.ravel(link.predict(np.array([loss]), np.array([[loss]])))


def test_a_known_curve_is_followed_among_the_runs_and_beyond_them():
    link = fit_link(LOSSES, truth(LOSSES), 0.25)
    assert link.score(LOSSES) == pytest.approx(truth(LOSSES), abs=0.005)
    (_, near_low, near_high), (score, low, high) = at(link, 2.8), at(link, 2.4)
    assert score == pytest.approx(truth(2.4), abs=0.03)
    assert low < truth(2.4) < high
    assert high - low > 3 * (near_high - near_low)
    assert link.score(link.loss_for(0.75)) == pytest.approx(0.75)


def test_intervals_hold_on_noisy_curves_of_another_shape():
    rng, held = np.random.default_rng(1), []
    for _ in range(30):
        losses = np.r_[2.45, LOSSES]
        gompertz = np.exp(-np.exp(rng.uniform(1, 3) * (losses - rng.uniform(2.8, 3.4))))
        scores = rng.binomial(1000, 0.25 + rng.uniform(0.4, 0.75) * gompertz) / 1000
        _, low, high = at(fit_link(LOSSES, scores[1:], 0.25), 2.45)
        held.append(low <= scores[0] <= high)
        assert high - low < 0.35
    assert np.mean(held) >= 0.8


@pytest.mark.parametrize("chance", [0, 0.25, 0.5])
@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_scores_stay_between_chance_and_one_and_never_fall_with_the_loss(chance, level):
    scores = (level + np.random.default_rng(0).normal(0, 0.05, 16)).clip(0, 1)
    losses = np.geomspace(50, 0.01, 200)
    score, low, high = fit_link(LOSSES, scores, chance).predict(losses, losses[None])
    assert (np.diff([np.full(200, chance), low, score, high, np.ones(200)], axis=0) >= 0).all()
    assert (np.diff(score) >= 0).all()


def test_one_lucky_best_run_is_no_rise():
    scores = np.random.default_rng(0).binomial(600, 0.25, 16) / 600
    scores[0] = 0.32
    assert not fit_link(LOSSES, scores, 0.25).rises
    assert fit_link(LOSSES, np.full(16, 0.98), 0.25).rises


def test_neither_the_unit_of_loss_nor_the_order_of_the_runs_matters():
    scores = truth(LOSSES) + np.random.default_rng(0).normal(0, 0.01, 16)
    nats, bytes_ = fit_link(LOSSES, scores, 0.25), fit_link(LOSSES[::-1] / 3, scores[::-1], 0.25)
    assert at(bytes_, 0.8) == pytest.approx(at(nats, 2.4), abs=1e-6)


def test_very_many_runs_and_runs_of_equal_loss_are_fitted():
    losses = np.geomspace(2.8, 4.2, 50_000).round(3)
    scores = truth(losses) + np.random.default_rng(0).normal(0, 0.01, len(losses))
    assert fit_link(losses, scores, 0.25).score(2.5) == pytest.approx(truth(2.5), abs=0.04)
