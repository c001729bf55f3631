"""The law's constants given the runs, averaged over priors and over sizes of misfit and noise.

Each combination is a hypothesis. It is fitted by generalised least squares and weighed by its
Laplace evidence, so runs that follow a law closely overrule a prior, and runs that bend do not.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scaling_laws.arrays import Array, robust_spread
from scaling_laws.noise import anchored
from scaling_laws.noise.constants import Constants
from scaling_laws.noise.misfit import Misfit, Observed, cells
from scaling_laws.noise.priors import Normal, Priors

_MOST_CELLS = 70
_PILOT_ROUNDS = 3
_STEPS = 60
_FEWEST_SHARING = 8


class Hypotheses(NamedTuple):
    """Each field is [hypothesis, ...]. `mean` and `precision` are those of the prior on `theta`."""

    theta: Array
    mean: Array
    precision: Array
    size: Array
    noise: Array

    def chosen(self, index: np.ndarray) -> "Hypotheses":
        return Hypotheses(*(field[index] for field in self))

    def given(self, runs: Observed) -> Observed:
        return replace(runs, sizes=self.size, noises=self.noise)


@dataclass(frozen=True, eq=False)
class Posterior:
    runs: Observed
    hypotheses: Hypotheses
    weights: Array
    curvature: Array
    """[hypothesis, 6, 6]: the posterior precision of theta."""
    prior_weight: float
    """The weight of all priors but the last, which assumes least."""
    stretch: float
    scatter: float
    """The spread of log loss among runs that were averaged into one."""

    def centre(self) -> Hypotheses:
        """The one law that best matches the median forecast, at the runs and 100x beyond."""
        own, every = self.runs.places - self.runs.misfit.anchor[:, None], self.hypotheses
        places = np.hstack([own, own + np.log(10)])
        # To first order, the median of a mixture weighs each mean by the inverse of its spread.
        slopes = anchored.linearised(every.theta, np.full((2, 1), np.log(10)))[1]
        variances = (slopes * np.linalg.solve(self.curvature, slopes)).sum((1, 2))
        weights = self.weights / np.sqrt(variances + self.runs.misfit.constants.noise**2)
        weights /= weights.sum()
        average, theta = (
            weights @ anchored.log_loss(every.theta, places),
            weights[None] @ every.theta,
        )
        size, noise = (np.sqrt([weights @ field**2]) for field in (every.size, every.noise))
        start = Hypotheses(theta, theta, 1e-6 * np.eye(6)[None], size, noise)
        theta = _solve(start, places, average, np.eye(len(average)), 1.0, tolerance=1e-10)[0]
        return start._replace(theta=theta)

    def draws(self, count: int, random: np.random.Generator) -> Hypotheses:
        """Refits with runs and prior jittered, which follow a curved ridge as a normal cannot."""
        shares = (np.arange(count) + 0.5) / count
        drawn = self.hypotheses.chosen(np.searchsorted(self.weights.cumsum(), shares))
        # Each pair of draws has opposite jitters, which keeps their middle at the fit.
        half = random.normal(size=((count + 1) // 2, 6 + len(self.runs.log_loss)))
        normals = np.stack([half, -half], 1).reshape(-1, half.shape[1])[:count]
        roots, runs = np.linalg.cholesky(np.linalg.inv(drawn.precision)), drawn.given(self.runs)
        drawn = drawn._replace(mean=drawn.mean + (roots @ normals[:, :6, None])[..., 0])
        # Turned into the modes and back, so that their arbitrary signs change no draw.
        modes = runs.modes[1]
        jitter = normals[:, 6:] @ modes * np.sqrt(runs.variances) @ modes.T
        return drawn._replace(theta=_fit(drawn, runs, jitter, tolerance=0.05)[0])


def posterior(places: Array, log_loss: Array, priors: Priors, constants: Constants) -> Posterior:
    """`places` is [2, run]: log params and log tokens."""
    cell = cells(places, _MOST_CELLS)
    counts = np.bincount(cell)
    *merged, means = (np.bincount(cell, row) / counts for row in (*places, log_loss))
    runs = _anchored_runs(np.array(merged), means, constants)
    anchor, options = runs.misfit.anchor[:, None], priors(runs.misfit.anchor)
    pilot = _hypotheses(options[-1:], runs, runs.sizes, runs.noises)
    runs = _with_own_heights(runs, pilot)

    # The law is curved, so a cell's mean loss is not the loss at its mean place.
    residuals = log_loss - anchored.log_loss(runs.misfit.theta, places - anchor)
    means = np.bincount(cell, residuals) / counts
    runs = replace(
        runs, log_loss=anchored.log_loss(runs.misfit.theta, runs.places - anchor) + means
    )
    shared = counts[cell] > 1
    within = (residuals - means[cell])[shared] / np.sqrt(1 - 1 / counts[cell][shared])
    for _ in range(len(counts) // 8):
        if not (rest := _without_outlier(runs, pilot)):
            break
        runs = rest

    sizes, noises = np.array(constants.misfit_multiples), np.array(constants.noise_multiples)
    every = _hypotheses(options, runs, constants.misfit * np.r_[0, sizes], constants.noise * noises)
    of_size = [
        each.chance * np.r_[each.exact, (1 - each.exact) * _chances(sizes)] for each in options
    ]
    before = np.multiply.outer(of_size, _chances(noises))
    runs = every.given(runs)
    theta, misses, curvature = _fit(every, runs)
    volumes = np.linalg.slogdet(curvature)[1] - np.linalg.slogdet(every.precision)[1]
    evidence = np.log(before.ravel()) - (misses + volumes + np.log(runs.variances).sum(1)) / 2
    weights = np.exp(evidence - np.logaddexp.reduce(evidence))
    by_prior = weights.reshape(len(options), -1).sum(1)
    return Posterior(
        runs,
        every._replace(theta=theta),
        weights,
        curvature,
        float(by_prior[:-1].sum()),
        float(np.sqrt(by_prior @ np.square([option.stretch for option in options]))),
        robust_spread(within) if len(within) >= _FEWEST_SHARING else 0.0,
    )


def _chances(multiples: Array) -> Array:
    """Cauchy in the log of the multiple."""
    density = 1 / (1 + np.log(multiples) ** 2)
    return density / density.sum()


def _anchored_runs(places: Array, log_loss: Array, constants: Constants) -> Observed:
    """The anchor lies among the largest runs of low loss. A usual law gives the first heights."""
    compute = places.sum(0)
    weights = np.exp(compute - compute.max() - np.argsort(np.argsort(log_loss)) / 3)
    weights /= weights.sum()
    theta = np.r_[weights @ log_loss, np.log(constants.unrelated)]
    misfit = Misfit(places @ weights, theta, compute.max(), constants)
    size, noise = np.array([[constants.assumed_misfit], [constants.noise]])
    return Observed(misfit, places, log_loss, size, noise)


def _with_own_heights(runs: Observed, pilot: Hypotheses) -> Observed:
    """Heights come from a law, and that law from a fit that uses them."""
    for _ in range(_PILOT_ROUNDS):
        theta = _fit(pilot._replace(theta=runs.misfit.theta[None]), runs)[0][0]
        runs = replace(runs, misfit=replace(runs.misfit, theta=theta))
    return runs


def _hypotheses(priors: list[Normal], runs: Observed, sizes: Array, noises: Array) -> Hypotheses:
    """Every combination. The level of the loss is left to the runs."""
    prior, size, noise = np.indices((len(priors), len(sizes), len(noises))).reshape(3, -1)
    means = np.array([[runs.misfit.theta[0], *each.mean] for each in priors])
    precisions = np.tile(np.eye(6), (len(priors), 1, 1))
    precisions[:, 1:, 1:] = np.linalg.inv([each.covariance for each in priors])
    starts = np.tile(runs.misfit.theta, (len(prior), 1))
    return Hypotheses(starts, means[prior], precisions[prior], sizes[size], noises[noise])


def _without_outlier(runs: Observed, pilot: Hypotheses) -> Observed | None:
    """The runs less the one that is furthest from what the others imply, if it is wildly far."""
    kept = np.arange(len(runs.log_loss)) != _surprises(runs, pilot).argmax()
    rest = replace(runs, places=runs.places[:, kept], log_loss=runs.log_loss[kept])
    # A wild run bends the heights so as to excuse itself, so it is judged by those of the others.
    rest = _with_own_heights(
        replace(rest, misfit=replace(rest.misfit, theta=pilot.theta[0])), pilot
    )
    surprise = _surprises(replace(runs, misfit=rest.misfit), pilot)[~kept][0]
    return rest if surprise > runs.misfit.constants.outlier**2 else None


def _surprises(runs: Observed, pilot: Hypotheses) -> Array:
    """Each run's squared distance, in standard deviations, from what all the others imply."""
    theta, modes = runs.misfit.theta, runs.modes[1]
    fitted, slopes = anchored.linearised(theta, runs.places - runs.misfit.anchor[:, None])
    covariance = modes * runs.variances @ modes.T
    inverse = np.linalg.inv(covariance + slopes.T @ np.linalg.solve(pilot.precision[0], slopes))
    residuals = runs.log_loss - fitted - (pilot.mean[0] - theta) @ slopes
    surprises = (inverse @ residuals) ** 2 / np.diag(inverse)
    # What is left without that run tells whether the whole table is noisier than usual.
    usual = (residuals @ inverse @ residuals - surprises) / (len(fitted) - 1)
    return surprises / np.maximum(usual, 1)


def _fit(
    start: Hypotheses, runs: Observed, jitter: Array | float = 0, tolerance: float = 0.002
) -> tuple[Array, Array, Array]:
    places, spreads = runs.places - runs.misfit.anchor[:, None], np.sqrt(runs.variances)
    return _solve(start, places, runs.log_loss + jitter, runs.modes[1], spreads, tolerance)


def _solve(
    start: Hypotheses,
    places: Array,
    log_loss: Array,
    modes: Array,
    spreads: Array | float,
    tolerance: float,
) -> tuple[Array, Array, Array]:
    """Gauss-Newton steps for all hypotheses at once: theta, its sum of squares and curvature."""
    shape = len(start.theta), len(modes)
    targets, scales = np.broadcast_to(log_loss, shape), np.broadcast_to(spreads, shape)

    def expand(theta: Array, index: np.ndarray) -> tuple[Array, Array, Array]:
        fitted, slopes = anchored.linearised(theta, places)
        residuals = (fitted - targets[index]) @ modes / scales[index]
        slopes = (slopes.reshape(-1, len(modes)) @ modes).reshape(slopes.shape)
        slopes /= scales[index, None]
        away, precision = theta - start.mean[index], start.precision[index]
        pull = (precision @ away[..., None])[..., 0]
        return (
            (residuals**2).sum(1) + (away * pull).sum(1),
            (slopes @ residuals[..., None])[..., 0] + pull,
            slopes @ slopes.transpose(0, 2, 1) + precision,
        )

    theta, active, length = start.theta.copy(), np.arange(shape[0]), np.ones(shape[0])
    misses, gradient, curvature = expand(theta, active)
    for _ in range(_STEPS):
        step = -np.linalg.solve(curvature[active], gradient[active, :, None])[..., 0]
        promise = -(step * gradient[active]).sum(1)
        # A hypothesis that would stay far behind the best, even if its step delivered, is left.
        hopeful = misses[active] - promise < misses.min() + 100 + 3 * len(modes)
        going = (promise * length[active] > tolerance) & hopeful
        if not going.any():
            break
        active, step = active[going], step[going]
        trial = theta[active] + step * (length[active] / np.abs(step).max(1).clip(1))[:, None]
        found = expand(trial, active)
        better = found[0] < misses[active]
        for whole, part in zip((theta, misses, gradient, curvature), (trial, *found), strict=True):
            whole[active[better]] = part[better]
        length[active] = np.minimum(length[active] * np.where(better, 2, 1 / 3), 1)
    return theta, misses, curvature
