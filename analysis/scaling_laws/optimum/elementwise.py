"""scipy's elementwise solvers on a log scale, for functions that take a whole array at once."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from scaling_laws.arrays import Array

Function = Callable[[Array], Array]
_TOLERANCES = {"xatol": 1e-7, "xrtol": 0}
_ROOT_SCAN = np.linspace(0, 1, 9)
# A point just inside each end brackets a minimum that lies close to that end.
_MINIMUM_SCAN = np.array([0, 1e-7, 0.2, 0.4, 0.5, 0.6, 0.7, 0.85, 1 - 1e-7, 1])


def minimise(function: Function, low: ArrayLike, high: ArrayLike) -> Array:
    """The x from `low` to `high` that minimises each element of `function`."""
    from scipy.optimize.elementwise import find_minimum

    logs, values, at = _scan(function, low, high, _MINIMUM_SCAN)
    index, best = np.arange(logs.shape[1]), np.nan_to_num(values, nan=np.inf).argmin(0)
    bracket = [logs[np.clip(best + step, 0, len(logs) - 1), index] for step in (-1, 0, 1)]
    with np.errstate(invalid="ignore"):  # scipy divides 0 by 0 where the function is flat.
        found = find_minimum(at, bracket, args=(index,), tolerances=_TOLERANCES)
    x = np.exp(np.where(found.success, found.x, bracket[1]))
    return np.clip(x.reshape(np.broadcast(low, high).shape), low, high)


def first_root(function: Function, start: ArrayLike, end: ArrayLike) -> Array:
    """The first x from `start` at which each element of `function` falls to 0, or else `end`."""
    from scipy.optimize.elementwise import find_root

    logs, values, at = _scan(function, start, end, _ROOT_SCAN)
    index, reached = np.arange(logs.shape[1]), values <= 0
    first = np.where(reached.any(0), reached.argmax(0), len(logs) - 1)
    before, after = logs[np.maximum(first - 1, 0), index], logs[first, index]
    bracket = np.minimum(before, after), np.maximum(before, after)
    found = find_root(at, bracket, args=(index,), tolerances=_TOLERANCES)
    return np.exp(np.where(found.success, found.x, after)).reshape(np.broadcast(start, end).shape)


def _scan(
    function: Function, start: ArrayLike, end: ArrayLike, shares: Array
) -> tuple[Array, Array, Callable[[Array, np.ndarray], Array]]:
    """[point, element]: log x along the way and the values there; and the function for scipy."""
    first, last = np.broadcast_arrays(np.log(start), np.log(end))
    logs = first.ravel() + shares[:, None] * (last - first).ravel()
    current = logs[0].copy()

    def at(log_x: Array, index: np.ndarray) -> Array:
        # scipy passes only the elements that have not converged, but `function` needs them all.
        current[index] = log_x
        return np.ravel(function(np.exp(current).reshape(first.shape)))[index]

    return logs, np.array([at(row, np.arange(len(row))) for row in logs]), at
