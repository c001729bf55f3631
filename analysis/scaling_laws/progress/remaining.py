"""How far a run's log loss has still to fall, from how far it fell in finished runs.

Each finished run is read at the same share of its own budget, so its fall includes the cooldown,
whatever the schedule. Part of the fall is the recent slope carried on. A Gaussian process takes the
rest to the run's size and budget. docs/on-track.md has the equations and the measurements.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling_base.errors import UserError
from scaling_laws.arrays import Array, matern, robust_spread
from scaling_laws.progress.curve import Curve, Measured

WINDOWS = (0.01, 0.03, 0.1, 0.2, 0.4, 0.7)
"""The widths, in log tokens, over which the present loss may be averaged."""
WINDOW_COST = 0.15
"""The share of any extra fall that a wider window is taken to add to the error."""
LOOK_BACK = 2
"""The slope is measured over this factor in tokens."""
POWER, CARRY_SPREAD = 1.5, 0.8
"""The slope carries on as this power of tokens would, give or take this much in its log."""

FADE = 0.05
"""The share by which the fall usually shrinks, for each factor of e in both size and tokens."""

# The spreads of the Gaussian process, as shares of the fall.
RATIO_TREND, SCALE_TREND = 0.12, 0.06
"""For each factor of e in tokens per parameter, and in both size and tokens."""
MISFIT, LENGTH = 0.015, 2.0
OWN, FAR = 0.007, 0.006
"""A run's own part, and what that gains with its squared distance from the run in progress."""
SPREAD_SPREAD = 0.8
"""How far the logs of `MISFIT` and `OWN` may be from these values."""
LEAST_FALL = 1e-3
OWN_OFFSET = 0.3
"""The part of the spread between curves' ends and final scores that is each run's own."""
SHARED_NOISE, SAME_BUDGET = 0.7, 0.03
"""The correlation of the noise in two runs of one budget, which often read the same batches."""
OUTLIER = 5
"""A run is set aside if it lies this many standard deviations from what the others imply."""
MOST_RUNS = 40

# The standard scores of the slope's carry, the misfit and a run's own part that are averaged over.
_SCORES = np.reshape(np.meshgrid(np.arange(-2.5, 3, 0.5), range(-3, 4), range(-3, 4)), (3, -1, 1))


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
    run: Run,
    share: float,
    finished: Sequence[Run],
    ends: Sequence[Measured],
    until: float = 1,
    offsets: float = 0,
) -> Measured:
    """Where the run will be when the finished runs were at their `ends`, from its first `share`.

    They were there at the share `until`. `offsets` is the spread of what `ends` owe to being
    measured on other text than the curves.
    """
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
    usual_carry = (at_now - until**-POWER) / (at_before - at_now)
    carry = usual_carry * np.exp(CARRY_SPREAD * _SCORES[0])
    noise = (1 + carry) ** 2 * now_variance + carry**2 * before_variance + np.r_[end_variance, 0]
    size = abs(np.median(fall[:3])) + LEAST_FALL
    places = _places(run, runs)
    covariance = _covariance(places, size, offsets, noise)
    # One text's loss is nearly a power of another's, so the offset changes with the level.
    level = offsets * (now - now[-1]) / max(now.std(), 0.01)
    covariance += np.outer(level, level)
    unexplained = fall - carry * slope[:-1] + FADE * size * places[:-1].mean(1)
    rest, variance, weights = _last_given_others(covariance, unexplained)
    final = now[-1] - carry[:, 0] * slope[-1] - rest
    mean = weights @ final
    return Measured(float(mean), float(weights @ (variance + (final - mean) ** 2)))


def project_score(run: Run, finished: Sequence[Run], scores: Sequence[Measured]) -> Measured:
    """As `project_log_loss`, for final scores that are measured on other text than the curves."""
    offsets = np.array(scores)[:, 0] - [each.curve.end().value for each in finished]
    offset = float(np.median(offsets))
    ends = [Measured(value - offset, variance) for value, variance in scores]
    found = project_log_loss(
        run, run.share, finished, ends, offsets=robust_spread(offsets - offset)
    )
    return Measured(found.value + offset, found.variance)


def _places(run: Run, others: Sequence[Run]) -> Array:
    """[other, 2]: log params and log tokens, measured from the run."""
    return np.log([[each.params / run.params, each.tokens / run.tokens] for each in others])


def _covariance(places: Array, size: float, offsets: float, noise: Array) -> Array:
    """[scores, run, run]: of the fall that the slope does not explain. Its mean is left free."""
    ratio, scale = places @ [-RATIO_TREND, RATIO_TREND], places.mean(1) * SCALE_TREND
    misfit_multiple, own_multiple = np.exp(2 * SPREAD_SPREAD * _SCORES[1:])
    apart = np.abs(places[:, None] - places)
    smooth = misfit_multiple[..., None] * MISFIT**2 * matern(np.hypot(*apart.T) / LENGTH)
    smooth += np.outer(ratio, ratio) + np.outer(scale, scale)
    own = size**2 * (OWN**2 + (FAR * (places**2).sum(1)) ** 2) + (OWN_OFFSET * offsets) ** 2
    alone = np.eye(len(places))
    shared = (1 - SHARED_NOISE) * alone + SHARED_NOISE * matern(apart[..., 1] / SAME_BUDGET)
    noises = shared * np.sqrt(noise[:, None] * noise[..., None])
    return 1 + size**2 * smooth + noises + (own_multiple * own)[..., None] * alone


def _last_given_others(covariance: Array, others: Array) -> tuple[Array, Array, Array]:
    """For each set of scores: the last run's mean and variance, and the set's posterior weight."""
    among, across = covariance[:, :-1, :-1], covariance[:, -1, :-1]
    precision = np.linalg.inv(among)
    pulls = np.einsum("sij,sj->si", precision, others)
    deviance = (others * pulls).sum(1) + np.linalg.slogdet(among)[1] + (_SCORES**2).sum((0, 2))
    # Each run is judged by the scores that the others support, so that it cannot excuse itself.
    sharpness = np.diagonal(precision, 0, 1, 2)
    misses = pulls**2 / sharpness
    without = _weights(deviance[:, None] - misses + np.log(sharpness))
    surprise = np.sqrt(1 / (without / (misses + 1e-9)).sum(0))
    if len(surprise) > 4 and surprise.max() > OUTLIER:
        kept = np.delete(np.arange(len(surprise) + 1), surprise.argmax())
        return _last_given_others(covariance[:, kept][:, :, kept], others[:, kept[:-1]])
    explained = np.einsum("si,sij,sj->s", across, precision, across)
    variance = np.maximum(covariance[:, -1, -1] - explained, 0)
    return (across * pulls).sum(1), variance, _weights(deviance)


def _weights(deviance: Array) -> Array:
    likelihood = np.exp((deviance.min(0) - deviance) / 2)
    return likelihood / likelihood.sum(0)
