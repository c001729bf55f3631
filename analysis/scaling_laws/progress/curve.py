"""A logged loss curve without its restarts and spikes, and what can be measured on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scaling_laws.arrays import Array

BIN = 0.005
"""Points this close in log tokens are averaged."""
SPIKE_NOISES, LEAST_SPIKE = 4, 0.005
"""A spike is this many times the noise above the best loss so far, and this much in log loss."""
SPIKE_POINTS, SPIKE_SHARE = 2, 0.03
"""A rise has lasted once it is longer than both: in points, and as a share of the tokens so far."""
DIVERGED_ABOVE = 0.15
"""A lasting rise in log loss."""
END_WINDOWS, END_NOISE = (0.025, 0.05, 0.1), 0.002
"""The last shares of a run through which a line may be fitted, and the noise that needs no more."""


class Measured(NamedTuple):
    """A log loss, and the variance that the curve's noise gives it."""

    value: float
    variance: float


@dataclass(frozen=True, eq=False)
class Curve:
    tokens: Array
    log_loss: Array
    noise: Array
    """The standard deviation of each point."""
    in_spike: bool = False
    """Whether the latest points were left out, as a rise that is too short to judge."""
    diverged: bool = False

    @classmethod
    def of(cls, tokens: ArrayLike, loss: ArrayLike) -> "Curve":
        """From points in the order of logging. NaN is a blank, and infinity a loss that failed."""
        tokens, loss = _last_course(np.asarray(tokens, float), np.asarray(loss, float))
        failed = bool(len(loss)) and not 0 < loss[-1] < np.inf
        usable = (loss > 0) & (loss < np.inf)
        tokens, loss = tokens[usable], loss[usable]
        _, bins, counts = np.unique(np.log(tokens) // BIN, return_inverse=True, return_counts=True)
        tokens, log_loss = (
            np.bincount(bins, tokens) / counts,
            np.log(np.bincount(bins, loss) / counts),
        )
        if len(tokens) < 3:
            return cls(tokens, log_loss, np.zeros(len(tokens)), diverged=failed)

        noise = _noise(np.log(tokens), log_loss)
        best = pd.Series(log_loss).rolling(5, center=True, min_periods=1).median().cummin()
        rise = log_loss - best.shift(fill_value=np.inf).to_numpy()
        kept = rise <= np.maximum(SPIKE_NOISES * noise, LEAST_SPIKE)
        start = np.flatnonzero(kept)[-1] + 1  # Of the rise that the curve ends in, if any.
        if len(tokens) - start > SPIKE_POINTS and tokens[start] < (1 - SPIKE_SHARE) * tokens[-1]:
            kept[start:] = True
            failed = failed or rise[-SPIKE_POINTS - 1 :].min() > DIVERGED_ABOVE
        return cls(tokens[kept], log_loss[kept], noise[kept], not kept[-1], bool(failed))

    def after(self, trunk: "Curve") -> "Curve":
        """This curve, led by the trunk's points from before it began."""
        early = trunk.tokens < self.tokens[0]
        fields = ("tokens", "log_loss", "noise")
        joined = (np.r_[getattr(trunk, name)[early], getattr(self, name)] for name in fields)
        return Curve(*joined)

    def mean(self, start: float, stop: float) -> Measured:
        """The mean between two token counts, of the straight lines that join the points."""
        at = np.log(start) + np.log(stop / start) * (np.arange(200) + 0.5) / 200
        place = np.interp(at, self._log_tokens, np.arange(len(self.tokens)))
        left, right_share = place.astype(int), place % 1
        weights = np.bincount(left, 1 - right_share, len(self.tokens) + 1)
        weights += np.bincount(left + 1, right_share, len(self.tokens) + 1)
        return self._weighted(weights[:-1] / len(at))

    def end(self) -> Measured:
        """The last point or, where that is noisy, the end of a line through the last few."""
        found = Measured(self.log_loss[-1], self.noise[-1] ** 2)
        left = 1 - self.tokens / self.tokens[-1]
        for window in END_WINDOWS:
            near = left <= window
            if found.variance > END_NOISE**2 and near.sum() > 2:
                found = self._weighted(np.linalg.pinv(np.c_[near, near * left])[0])
        return found

    def _weighted(self, weights: Array) -> Measured:
        return Measured(float(weights @ self.log_loss), float(weights**2 @ self.noise**2))

    @cached_property
    def _log_tokens(self) -> Array:
        return np.log(self.tokens)


def _last_course(tokens: Array, loss: Array) -> tuple[Array, Array]:
    """The points by tokens. A run that restarts from a checkpoint replaces what it had logged."""
    logged = (tokens > 0) & (tokens < np.inf) & ~np.isnan(loss)
    tokens, loss = tokens[logged], loss[logged]
    if np.sum(np.diff(tokens) < 0) > len(tokens) / 4:  # The rows are in no order of time.
        order = np.argsort(tokens, kind="stable")
        tokens, loss = tokens[order], loss[order]
    stands = tokens < np.minimum.accumulate(np.r_[tokens, np.inf][::-1])[::-1][1:]
    return tokens[stands], loss[stands]


def _noise(at: Array, values: Array) -> Array:
    """From how far the points nearby lie off the line through their two neighbours."""
    share = (at[1:-1] - at[:-2]) / (at[2:] - at[:-2])
    off = values[1:-1] - (1 - share) * values[:-2] - share * values[2:]
    sizes = pd.Series(np.abs(off) / np.sqrt(1 + share**2 + (1 - share) ** 2))
    nearby: dict[str, Any] = {"window": 41, "center": True, "min_periods": 1}
    without_spikes = sizes.clip(upper=4 * sizes.rolling(**nearby).median())
    variance = (without_spikes**2).rolling(**nearby).mean().to_numpy()
    # A few points may be close to a line by luck.
    return np.pad(np.sqrt(variance.clip(0) * (1 + 4 / len(sizes))), 1, "edge")
