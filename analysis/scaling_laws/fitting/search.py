"""The global optimum of a law on some runs, with no starting values from the user."""

import math
from dataclasses import replace

import numpy as np
import scipy

from scaling_base.errors import UserError
from scaling_laws.arrays import Array
from scaling_laws.fitting.problem import Problem
from scaling_laws.fitting.refit import refit

_SCOUTING_RUNS = 300


def solve(problem: Problem, start: Array, delta: float, precisions: Array | None = None) -> Array:
    """scipy's optimum near `start`, under the Huber loss or, if `delta` is infinite, squares."""
    root = 1.0 if precisions is None else np.sqrt(precisions)
    low, high = problem.bounds
    with np.errstate(all="ignore"):
        found = scipy.optimize.least_squares(
            lambda point: problem.residuals(point[None])[0] * root,
            np.clip(start, low, high),
            lambda point: np.nan_to_num(problem.linearise(point[None])[1][0] * root).T,
            (low, high),
            loss="huber" if math.isfinite(delta) else "linear",
            f_scale=delta if math.isfinite(delta) else 1,
            x_scale="jac",
            ftol=1e-10,
            xtol=1e-10,
            gtol=None,
            max_nfev=200,
        )
    # scipy stays strictly inside the bounds, but a constant that rests on one should equal it.
    return np.select([found.active_mask < 0, found.active_mask > 0], [low, high], found.x)


def best_point(problem: Problem, delta: float) -> Array:
    """Scouts many starts on a sample of the runs, and has scipy fit all the runs from the best."""
    random = np.random.default_rng(0)
    scout = problem.rows(np.sort(random.permutation(len(problem.target))[:_SCOUTING_RUNS]))
    weights = np.ones(len(scout.target))
    with np.errstate(all="ignore"):
        starts = _starts(scout, delta, random)
        values = scipy.special.huber(delta, scout.residuals(starts)).sum(1)
    starts = starts[np.argsort(values)[: 8 if _separable(problem) else 24]]
    if not _separable(problem):
        starts, _ = refit(scout, starts, weights, max(delta, 0.03), 1e-4, steps=30)
    points, values = refit(scout, starts, weights, delta, 1e-5, steps=25)
    if math.isfinite(delta):
        # The Huber loss has shallow minima near its optimum. Fits to random weights find others.
        shaken = random.exponential(size=(8, len(weights))) ** 2
        nearby, _ = refit(scout, points[[np.argmin(values)] * 8], shaken, delta, 1e-3, steps=15)
        nearby, found = refit(scout, nearby, weights, delta, 1e-5, steps=25)
        points, values = np.r_[points, nearby], np.r_[values, found]
    start = points[np.argmin(values)]
    with np.errstate(all="ignore"):
        if not np.isfinite(problem.residuals(start[None])).all():
            raise UserError(
                f"law {problem.law.name} gives no positive {problem.law.output} anywhere in the"
                " typical ranges of its constants; check its formula and those ranges"
            )
    return solve(problem, start, delta)


def _separable(problem: Problem) -> bool:
    """Whether solving for the linear constants leaves so few that guesses cover them densely."""
    linear = [problem.law.constants[name].linear for name in problem.free]
    return any(linear) and linear.count(False) <= 2


def _starts(problem: Problem, delta: float, random: np.random.Generator) -> Array:
    constants = [problem.law.constants[name] for name in problem.free]
    low, high = problem.encode(np.array([constant.typical for constant in constants], float).T)
    count = 64 if _separable(problem) else 256
    strata = random.permuted(np.tile(np.linspace(0, 1, count), (len(low), 1)), axis=1).T
    starts = low + strata * (high - low)
    if simpler := problem.law.extends:
        inputs = {name: problem.inputs[name] for name in simpler.inputs}
        base = replace(problem, law=simpler, inputs=inputs, pinned={})
        known = dict(zip(base.free, best_point(base, delta), strict=True))
        for index, name in enumerate(problem.free):
            starts[::4, index] = known.get(name, starts[::4, index])
    linear = np.array([constant.linear for constant in constants])
    return _project(problem, starts, linear) if linear.any() else starts


def _project(problem: Problem, starts: Array, linear: np.ndarray) -> Array:
    """Variable projection: the linear constants that minimise relative error at each start."""
    values = problem.decode(starts)
    values[:, linear] = 1
    # Adding 1 to a linear constant adds its whole term to the output.
    shifts = [0, *np.eye(len(linear))[linear]]
    relative, *raised = (np.exp(problem.residuals(problem.encode(values + by))) for by in shifts)
    basis = np.nan_to_num(np.stack(raised, 1) - relative[:, None], posinf=0, neginf=0)
    wanted = 1 - np.nan_to_num(relative - basis.sum(1), posinf=0)
    norms = np.sqrt((basis**2).sum(2))[:, :, None] + 1e-300
    basis /= norms
    system = basis @ basis.transpose(0, 2, 1) + 1e-10 * np.eye(linear.sum())
    solved = np.linalg.solve(system, basis @ wanted[:, :, None])
    # A positive term that comes out negative stays alive, as a small share of the output.
    least = np.where(problem.is_log[linear], 0.01 * math.sqrt(len(problem.target)), -np.inf)
    values[:, linear] = (np.maximum(solved, least[:, None]) / norms)[:, :, 0]
    return np.clip(problem.encode(values), *problem.bounds)
