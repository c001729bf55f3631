"""Robust least squares with a prior on the constants, and draws from the posterior."""

from dataclasses import dataclass

import numpy as np
import scipy

from scaling_laws.arrays import Array
from scaling_laws.fitting.fitted import FittedLaw
from scaling_laws.fitting.problem import Problem
from scaling_laws.fitting.refit import refit
from scaling_laws.fitting.search import solve

# The runs and the prior both follow Student's t, so that either can be plainly wrong.
_DEGREES_OF_FREEDOM = 4
_ROUNDS = 6
# How far a misfit reaches in log params and log tokens: over the grid, or along one size.
_MISFIT_LENGTHS = ((1.5, 1.5), (0.05, 3.0))
_MISFIT_TO_NOISE = (1, 3, 10, 30)


@dataclass(frozen=True)
class Posterior:
    problem: Problem
    point: Array
    precisions: Array
    """The precision of each run, and then of each constant's prior."""
    residuals: Array
    """The fitted log loss of each run, less its own."""

    @property
    def constants(self) -> dict[str, float]:
        return self.problem.constants_at(self.point)

    def spread(self, name: str) -> float:
        """The standard deviation of a constant, on its search scale."""
        jacobian = self.problem.linearise(self.point[None])[1][0]
        index = self.problem.free.index(name)
        return float(np.sqrt(np.linalg.inv(jacobian * self.precisions @ jacobian.T)[index, index]))

    def fitted(self, normals: Array) -> FittedLaw:
        """The law, refitted once for each row of `normals` with runs and prior jittered by it."""
        problem, samples = self.problem, {}
        if len(normals):
            starts = np.tile(self.point, (len(normals), 1))
            jitter = normals / np.sqrt(self.precisions)
            points, _ = refit(problem, starts, self.precisions, np.inf, 1e-4, 25, jitter)
            samples = problem.constants(points)
        return FittedLaw(problem.law, self.constants, runs=len(problem.target), samples=samples)


def posterior(
    problem: Problem, spreads: Array, weights: Array, evidence: float, least_scatter: float
) -> Posterior:
    """`spreads` are the prior's. Together the runs count as `evidence` independent ones."""
    assert problem.prior is not None
    count, point, scatter = len(weights), problem.prior, 0.02
    weights = weights / weights.sum() + 1e-12
    trust = np.ones(count + len(point))
    for _ in range(_ROUNDS):
        precisions = trust * np.r_[evidence * weights / scatter**2, spreads**-2]
        point = refit(problem, point[None], precisions, np.inf, 1e-6, steps=40)[0][0]
        residuals = problem.residuals(point[None])[0]
        kept = weights * trust[:count]
        scatter = float(np.sqrt(kept @ residuals[:count] ** 2 / kept.sum() + least_scatter**2))
        surprise = (residuals / np.r_[np.full(count, scatter), spreads]) ** 2
        trust = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + surprise)
    point = solve(problem, point, np.inf, precisions)
    return Posterior(problem, point, precisions, problem.residuals(point[None])[0, :count])


def evidence_of_misfit(fit: Posterior, least_misfit: float) -> float:
    """The log Bayes factor for residuals that vary smoothly over the runs, against pure noise."""
    count, size = len(fit.problem.target), len(fit.point)
    if count <= size + 1:
        return 0.0
    jacobian = fit.problem.linearise(fit.point[None])[1][0]
    scale = np.sqrt(fit.precisions[:count] / fit.precisions[:count].mean())
    # Only what no change of the constants can absorb says anything about the form.
    beyond = np.linalg.svd((jacobian[:, :count] * scale).T)[0][:, size:] * scale[:, None]
    places = np.log(np.array(list(fit.problem.inputs.values())).T)
    noise = np.geomspace(1e-5, 0.2, 80)[:, None, None] ** 2
    misfit = np.maximum(noise, least_misfit**2) * np.array(_MISFIT_TO_NOISE)[:, None]
    left = fit.residuals @ beyond
    smooth = []
    for lengths in _MISFIT_LENGTHS:
        nearness = np.exp(-(((places[:, None] - places) / lengths) ** 2).sum(2) / 2)
        strength, modes = np.linalg.eigh(beyond.T @ nearness @ beyond)
        strength = np.maximum(strength, 1e-12)
        smooth.append(_log_density(left @ modes, noise + misfit * strength / strength.mean()))
    densities = np.array(smooth), _log_density(left, noise)
    with_misfit, without = (scipy.special.logsumexp(logs, b=1 / logs.size) for logs in densities)
    return float(with_misfit - without)


def _log_density(values: Array, variances: Array) -> Array:
    return -0.5 * (np.log(variances) + values**2 / variances).sum(-1)
