"""The link from loss to score: a sigmoid from chance to a ceiling, plus a random walk, plus noise.

docs/scores.md has the equations and the measurements.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scaling_laws.arrays import Array, interval_of

DRAWS = 1000
_MOST_RUNS = 120
_NEAREST_RUNS = 12
_LEAST_NOISE = 0.003
_CEILINGS = np.linspace(0, 1, 21)[1:]
_LEAST_VISIBLE = 0.01


@dataclass(frozen=True)
class LinkPrior:
    """Progress is the log of the best run's loss over a run's own, so the runs lie below zero."""

    ceiling_power: float = 2
    """The ceiling is a Beta(power, 1) share of the way from chance to 1."""
    misfit: float = 0.04
    """The random walk's step for a unit of progress. The runs may choose a third or thrice it."""
    noise_growth: float = 10
    """How much noisier a run counts as for each unit of progress that it lies behind the best."""
    floor_spread: float = 0.04
    """How far from chance the worst models may score, as they favour one answer."""
    slope: float = 8
    slope_spread: float = 0.8
    midpoint_spread: float = 0.3


PRIOR = LinkPrior()


@dataclass(frozen=True, eq=False)
class Link:
    """Equally plausible curves of the score, at falling losses."""

    chance: float
    best_loss: float
    """The lowest among the runs."""
    losses: Array
    curves: Array
    """[draw, loss]"""
    luck: Array
    """[draw]: what one new run scores above its curve."""
    visible: float
    """The least rise in score that stands out from the noise."""
    rises: bool
    """Whether the runs have visibly left chance, and so say anything of larger ones."""

    @cached_property
    def _median(self) -> Array:
        """A lower loss is never forecast a lower score."""
        median = np.median(self.curves, axis=0)
        both = np.maximum.accumulate(median), np.minimum.accumulate(median[::-1])[::-1]
        return np.mean(both, axis=0).clip(self.chance, 1)

    def score(self, loss: ArrayLike) -> Array:
        return np.interp(self._place(loss), np.arange(len(self.losses)), self._median)

    def each(self, losses: Array) -> Array:
        """[draw, point]: each curve at its own row of `losses`, whose rows are used in turn."""
        place = self._place(losses)[np.arange(DRAWS) % len(losses)]
        left = np.minimum(place.astype(int), len(self.losses) - 2)
        first, second = (np.take_along_axis(self.curves, left + step, 1) for step in (0, 1))
        return first + (place - left) * (second - first)

    def predict(self, loss: Array, draws: Array) -> tuple[Array, Array, Array]:
        """The score at each loss, and its 90% interval, given [draw, point] of that loss."""
        score = self.score(loss)
        low, high = interval_of((self.each(draws) + self.luck[:, None]).clip(self.chance, 1))
        if not self.rises:
            # The task may never rise, or may take off right after the best run at a usual pace.
            pace = PRIOR.slope / 4
            left = (1 - self.score(self.best_loss)) * (loss / self.best_loss) ** pace
            low, high = np.full_like(low, self.chance), np.maximum(high, 1 - left)
        return score, np.minimum(low, score), np.maximum(high, score)

    def loss_for(self, score: float) -> float:
        """The loss at which the forecast reaches the score."""
        return float(np.exp(np.interp(score, self._median, np.log(self.losses))))

    def losses_for(self, score: float) -> Array:
        """[draw]: the highest loss at which a run reaches the score, or 0 if none does."""
        reached = self.curves + self.luck[:, None] >= score
        return np.where(reached.any(axis=1), self.losses[reached.argmax(axis=1)], 0)

    def _place(self, loss: ArrayLike) -> Array:
        return np.interp(-np.log(loss), -np.log(self.losses), np.arange(len(self.losses)))


def fit_link(losses: Array, scores: Array, chance: float, prior: LinkPrior = PRIOR) -> Link:
    """The posterior, on a grid of the sigmoid's three constants and the size of its misfit."""
    chosen = _thinned(np.lexsort((scores, losses)))
    progress, gains = np.log(losses.min() / losses[chosen]), scores[chosen] - chance
    start = progress.min()
    grid = np.r_[
        np.linspace(start - 0.5, start, 20, endpoint=False),
        np.linspace(start, 0, 60, endpoint=False),
        np.linspace(0, 1.2, 120) ** 2,
    ]

    def walk(first: Array, second: Array, misfit: float) -> Array:
        walked = np.minimum.outer(first, second).clip(start) - start
        return prior.floor_spread**2 + misfit**2 * walked

    noise = _scatter(progress[:_NEAREST_RUNS], gains[:_NEAREST_RUNS])
    own_noise = np.diag(noise**2 * (1 + (prior.noise_growth * progress) ** 2))
    misfits = prior.misfit * np.array([1 / 3, 1, 3])
    precisions = np.linalg.inv([walk(progress, progress, each) + own_noise for each in misfits])
    rng = np.random.default_rng(0)
    kinds, shapes = _draw_sigmoids(progress, gains, 1 - chance, precisions, prior, rng)
    curves, residuals = chance + _sigmoid(grid, *shapes), gains - _sigmoid(progress, *shapes)
    # Draws come in opposite pairs, so that the misfit leaves the median where it was.
    normals = np.repeat(rng.normal(size=(2, DRAWS // 2)), 2, axis=1) * (-1) ** np.arange(DRAWS)
    for kind, misfit in enumerate(misfits):
        between, own = walk(progress, grid, misfit), kinds == kind
        weights = precisions[kind] @ between
        variance = np.diag(walk(grid, grid, misfit)) - (between * weights).sum(axis=0)
        curves[own] += residuals[own] @ weights + np.outer(normals[0, own], variance.clip(0) ** 0.5)
    visible = max(noise, _LEAST_VISIBLE)
    # The best run alone may have been lucky, so the rise has to show in the second best.
    worst, best = curves[:, np.searchsorted(grid, [start, progress[1]])].T
    # Runs that are past halfway to a perfect score need not rise any more.
    base = chance if np.median(worst) > (1 + chance) / 2 else np.maximum(worst, chance)
    rises = bool(np.quantile(best - base, 0.05) > visible)
    best_loss = float(losses.min())
    luck = noise * normals[1]
    return Link(chance, best_loss, best_loss / np.exp(grid), curves, luck, visible, rises)


def _scatter(progress: Array, scores: Array) -> float:
    """The noise, from how far each run lies off the line between its neighbours."""
    gaps = 1e-9 - np.diff(progress)
    share = gaps[1:] / (gaps[:-1] + gaps[1:])
    off = scores[1:-1] - share * scores[:-2] - (1 - share) * scores[2:]
    return float(np.sqrt(np.mean(off**2 / (1 + share**2 + (1 - share) ** 2)) + _LEAST_NOISE**2))


def _sigmoid(progress: Array, midpoint: Array, log_slope: Array, height: ArrayLike = 1) -> Array:
    """[curve, point]"""
    logit = np.exp(log_slope)[:, None] * (progress - midpoint[:, None])
    return np.reshape(height, (-1, 1)) * (1 + np.tanh(logit / 2)) / 2


def _draw_sigmoids(
    progress: Array,
    gains: Array,
    room: float,
    precisions: Array,
    prior: LinkPrior,
    rng: np.random.Generator,
) -> tuple[NDArray[np.intp], tuple[Array, Array, Array]]:
    """For each draw: which of the `precisions` it has, and its midpoint, log slope and height."""
    heights = room * _CEILINGS
    fixed = (np.linalg.slogdet(precisions)[1] - precisions @ gains @ gains)[:, None, None] / 2
    fixed = fixed + (prior.ceiling_power - 1) * np.log(_CEILINGS)
    axes = [
        np.linspace(progress.min() - 3 * prior.midpoint_spread, 3 * prior.midpoint_spread, 48),
        np.log(prior.slope) + prior.slope_spread * np.linspace(-4, 5, 24),
    ]
    # The second pass narrows the grid to where the first found the posterior.
    for _ in range(2):
        midpoint, log_slope = (each.ravel() for each in np.meshgrid(*axes, indexing="ij"))
        # The midpoint is as likely anywhere among the runs, and less so the further from them.
        outside = midpoint - midpoint.clip(progress.min(), 0)
        surprise = (outside / prior.midpoint_spread) ** 2
        surprise += ((log_slope - np.log(prior.slope)) / prior.slope_spread) ** 2
        shapes = _sigmoid(progress, midpoint, log_slope)
        weighted = shapes @ precisions
        linear, square = (weighted @ gains)[..., None], (weighted * shapes).sum(-1)[..., None]
        logs = fixed + heights * (linear - heights * square / 2) - surprise[:, None] / 2
        mass = np.exp((logs - logs.max()).clip(-50))
        plane = mass.sum(axis=(0, 2)).reshape(len(axes[0]), -1)
        axes = [_narrowed(axes[0], plane.sum(axis=1)), _narrowed(axes[1], plane.sum(axis=0))]
    total = mass.cumsum()
    picked = np.searchsorted(total, total[-1] * (np.arange(DRAWS // 2) + 0.5) / (DRAWS // 2))
    kind, shape, height = np.unravel_index(np.repeat(rng.permutation(picked), 2), mass.shape)
    return kind, (midpoint[shape], log_slope[shape], heights[height])


def _narrowed(axis: Array, mass: Array) -> Array:
    held = np.flatnonzero(mass > 1e-3 * mass.max())
    ends = axis[np.clip([held[0] - 1, held[-1] + 1], 0, len(axis) - 1)]
    return np.linspace(ends[0], ends[1], len(axis))


def _thinned(order: NDArray[np.intp]) -> NDArray[np.intp]:
    """Of very many runs, the best and an even sample of the rest."""
    if len(order) <= _MOST_RUNS:
        return order
    half = _MOST_RUNS // 2
    return np.r_[order[:half], order[np.linspace(half, len(order) - 1, half).astype(int)]]
