"""How far a run's log loss has still to fall, from how far it fell in finished runs.

Each finished run is read at the same share of its own budget, so its fall includes the cooldown,
whatever the schedule. Part of the fall is the recent slope carried on. A Gaussian process takes the
rest to the run's size and budget. docs/on-track.md has the equations and the measurements.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling_base.errors import UserError
from scaling_laws.arrays import Array, matern
from scaling_laws.progress.curve import Curve, Measured

WINDOWS = (0.01, 0.03, 0.1, 0.2, 0.4, 0.7)
"""The widths, in log tokens, over which the present loss may be averaged."""
WINDOW_COST = 0.1
"""The share of any extra fall that a wider window is taken to add to the error."""
LOOK_BACK = 2
"""The slope is measured over this factor in tokens."""
POWER, CARRY_SPREAD = 0.5, 0.5
"""The slope carries on as this power of tokens would, give or take this much in its log."""

# The spreads of the Gaussian process, as shares of the fall.
RATIO_TREND, SCALE_TREND = 0.08, 0.03
"""For each factor of e in tokens per parameter, and in both size and tokens."""
MISFIT, LENGTH = 0.015, 2.0
OWN = 0.007
UNLIKE = 0.03
"""Of a finished run's difference in slope, which counts as its noise."""
SPREAD_SPREAD = 0.8
"""How far the logs of `MISFIT` and `OWN` may be from these values."""
OUTLIER = 5
"""A run is set aside if it lies this many standard deviations from what the others imply."""
MOST_RUNS = 40

# The standard scores of the slope's carry, the misfit and a run's own part that are averaged over.
_SCORES = np.reshape(np.meshgrid(np.arange(-2.5, 3, 0.5), range(-2, 4), range(-2, 4)), (3, -1, 1))


class TooEarly(UserError):
    """The curves do not yet overlap enough to be compared."""


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    params: float
    tokens: float
    """Its whole budget."""
    curve: Curve

    @property
    def first_share(self) -> float:
        return self.curve.tokens[0] / self.tokens

    @property
    def share(self) -> float:
        return min(self.curve.tokens[-1] / self.tokens, 1)

    def mean(self, start: float, stop: float) -> Measured:
        """The log loss between two shares of the budget."""
        return self.curve.mean(start * self.tokens, stop * self.tokens)


def project_log_loss(
    run: Run, share: float, finished: Sequence[Run], ends: Sequence[Measured]
) -> Measured:
    """Where the run will be when the finished runs were at their `ends`, from its first `share`."""
    firsts = sorted(each.first_share for each in finished)
    earliest = max(run.first_share, firsts[:3][-1])
    if share < 1.05 * earliest:
        raise TooEarly(
            f"it is too early to tell: the run is at {share:.1%} of its tokens, and the curves can"
            f" be compared only from {earliest:.1%} on"
        )
    nearest = np.argsort(np.abs(_places(run, finished)).sum(1), kind="stable")
    # A run is of use if it logged its loss over most of the stretch that is compared.
    covered = 1.1 * max(earliest, share / LOOK_BACK)
    used = [at for at in nearest if finished[at].first_share <= covered][:MOST_RUNS]
    runs = [*(finished[at] for at in used), run]
    end, end_variance = np.transpose([ends[at] for at in used])

    def error(start: float) -> float:
        fall = runs[0].mean(start, share).value - end[0]
        return run.mean(start, share).variance + (WINDOW_COST * fall) ** 2

    starts = np.maximum(share * np.exp(-np.array(WINDOWS)), np.sqrt(share * earliest))
    start = min(starts, key=error)
    back = max(start / LOOK_BACK, earliest)
    now, now_variance = np.transpose([each.mean(start, share) for each in runs])
    before, before_variance = np.transpose([each.mean(back, start) for each in runs])
    slope, fall = before - now, now[:-1] - end

    at_now, at_before = np.sqrt([start * share, back * start]) ** -POWER
    usual_carry = (at_now - 1) / (at_before - at_now)
    carry = usual_carry * np.exp(CARRY_SPREAD * _SCORES[0])
    noise = (1 + carry) ** 2 * now_variance + carry**2 * before_variance + np.r_[end_variance, 0]
    covariance = _covariance(
        _places(run, runs), np.median(np.abs(fall[:3])), usual_carry * (slope - slope[-1]), noise
    )
    rest, variance, weights = _last_given_others(covariance, fall - carry * slope[:-1])
    final = now[-1] - carry[:, 0] * slope[-1] - rest
    mean = weights @ final
    return Measured(float(mean), float(weights @ (variance + (final - mean) ** 2)))


def _places(run: Run, others: Sequence[Run]) -> Array:
    """[other, 2]: log params and log tokens, measured from the run."""
    return np.log([[each.params / run.params, each.tokens / run.tokens] for each in others])


def _covariance(places: Array, fall: float, unlike: Array, noise: Array) -> Array:
    """[scores, run, run]: of the fall that the slope does not explain. Its mean is left free."""
    size = fall + 1e-3
    ratio, scale = places @ [-RATIO_TREND, RATIO_TREND], places.mean(1) * SCALE_TREND
    misfit, own = np.exp(2 * SPREAD_SPREAD * _SCORES[1:])
    distance = np.linalg.norm(places[:, None] - places, axis=-1)
    smooth = misfit[..., None] * MISFIT**2 * matern(distance / LENGTH)
    smooth += np.outer(ratio, ratio) + np.outer(scale, scale)
    alone = noise + own * ((OWN * size) ** 2 + (UNLIKE * unlike) ** 2)
    return 1 + size**2 * smooth + alone[..., None] * np.eye(len(places))


def _last_given_others(covariance: Array, others: Array) -> tuple[Array, Array, Array]:
    """For each set of scores: the last run's mean and variance, and the set's posterior weight."""
    among, across = covariance[:, :-1, :-1], covariance[:, -1, :-1]
    precision = np.linalg.inv(among)
    pulls = np.einsum("sij,sj->si", precision, others)
    deviance = (others * pulls).sum(1) + np.linalg.slogdet(among)[1] + (_SCORES**2).sum((0, 2))
    weights = np.exp((deviance.min() - deviance) / 2)
    weights /= weights.sum()
    surprise = weights @ (np.abs(pulls) / np.sqrt(np.diagonal(precision, 0, 1, 2)))
    if len(surprise) > 4 and surprise.max() > OUTLIER:
        kept = np.delete(np.arange(len(surprise) + 1), surprise.argmax())
        return _last_given_others(covariance[:, kept][:, :, kept], others[:, kept[:-1]])
    explained = np.einsum("si,sij,sj->s", across, precision, across)
    return (across * pulls).sum(1), np.maximum(covariance[:, -1, -1] - explained, 0), weights
