"""Many fits of one law at once, by damped Gauss-Newton steps under the Huber loss.

scipy solves one problem at a time, which is too slow for hundreds of draws or starting points.
No reported constant comes from here.
"""

from functools import partial

import numpy as np

from scaling_laws.arrays import Array
from scaling_laws.fitting.problem import Problem

_CACHE_ELEMENTS = 3000


def refit(
    problem: Problem,
    starts: Array,
    weights: Array,
    delta: float,
    tolerance: float,
    steps: int,
    offsets: Array | None = None,
) -> tuple[Array, Array]:
    """The points reached from `starts` [batch, constant], and their objectives.

    `weights` is [residual] or [batch, residual]; `offsets` [batch, residual] are added to the
    residuals. A problem stops when a step promises less than `tolerance` of its objective.
    """
    points = np.clip(starts, *problem.bounds)
    weights = np.broadcast_to(weights, (len(points), weights.shape[-1]))
    expand = partial(_expand, problem, weights, offsets, delta)
    # Beyond delta the loss has no curvature. Lending it that of reweighted least squares makes
    # steps safe but slow, so `lent` shrinks while steps succeed, which ends in Newton's method.
    lent = np.full(len(points), 0.5)
    damping = np.full(len(points), 1e-7)
    length = np.ones(len(points))
    active = np.arange(len(points))
    with np.errstate(all="ignore"):
        value, gradient, curvature = expand(active, points, lent)
        active = active[np.isfinite(value)]
        for _ in range(steps):
            step = _step(
                problem, *(part[active] for part in (points, gradient, curvature, damping))
            )
            promising = -(step * gradient[active]).sum(1) > tolerance * value[active] + 1e-30
            active, step = active[promising], step[promising]
            if not len(active):
                break
            trial = np.clip(points[active] + step * length[active, None], *problem.bounds)
            found = expand(active, trial, lent[active] / 2)
            better = found[0] < value[active]
            moved = active[better]
            points[moved] = trial[better]
            value[moved], gradient[moved], curvature[moved] = (part[better] for part in found)
            lent[active] = np.clip(lent[active] * np.where(better, 0.5, 3), 1e-4, 1)
            damping[active] = np.maximum(damping[active] * np.where(better, 0.2, 8), 1e-13)
            length[active] = np.where(better, 1, length[active] * 0.4)
    return points, value


def _expand(
    problem: Problem,
    weights: Array,
    offsets: Array | None,
    delta: float,
    active: np.ndarray,
    points: Array,
    lent: Array,
) -> tuple[Array, Array, Array]:
    """The objective at the points of the `active` problems, with its gradient and curvature."""
    count, size = points.shape
    value, gradient = np.empty(count), np.empty((count, size))
    curvature = np.empty((count, size, size))
    stride = max(1, _CACHE_ELEMENTS // weights.shape[1])
    for first in range(0, count, stride):
        part = slice(first, first + stride)
        weight = weights[active[part]]
        residuals, jacobian = problem.linearise(points[part])
        if offsets is not None:
            residuals += offsets[active[part]]
        clipped = np.clip(residuals, -delta, delta)
        pull = weight * clipped
        value[part] = np.einsum("br,br->b", pull, residuals - clipped / 2)
        gradient[part] = (jacobian @ pull[:, :, None])[:, :, 0]
        stiffness = np.where(clipped == residuals, weight, lent[part, None] * pull / residuals)
        curvature[part] = (jacobian * stiffness[:, None]) @ jacobian.transpose(0, 2, 1)
    value[~np.isfinite(value + curvature.sum((1, 2)))] = np.inf
    return value, gradient, curvature


def _step(
    problem: Problem, points: Array, gradient: Array, curvature: Array, damping: Array
) -> Array:
    low, high = problem.bounds
    blocked = ((points <= low) & (gradient > 0)) | ((points >= high) & (gradient < 0))
    diagonal = np.einsum("bii->bi", curvature)
    scale = ~blocked / np.sqrt(diagonal + 1e-9 * diagonal.max(1, keepdims=True) + 1e-300)
    system = curvature * scale[:, :, None] * scale[:, None, :]
    system += damping[:, None, None] * np.eye(points.shape[1])
    return -scale * np.linalg.solve(system, (scale * gradient)[:, :, None])[:, :, 0]
