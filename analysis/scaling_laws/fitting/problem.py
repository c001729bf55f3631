"""A law and some runs, as residuals of the free constants."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from scaling_laws.arrays import Array
from scaling_laws.laws.law import Law

_RELATIVE_STEP = 1e-8


@dataclass(frozen=True)
class Problem:
    """A `point` holds the free constants on their search scale; `points` is [batch, constant]."""

    law: Law
    inputs: Mapping[str, Array]
    target: Array
    """The log of what the law predicts, for each run."""
    pinned: Mapping[str, float] = field(default_factory=dict)
    prior: Array | None = None
    """The mean of a prior. Each constant's distance from it is one more residual."""

    @cached_property
    def free(self) -> list[str]:
        return [name for name in self.law.constants if name not in self.pinned]

    @cached_property
    def is_log(self) -> Any:
        return np.array([self.law.constants[name].log for name in self.free], bool)

    @cached_property
    def bounds(self) -> Array:
        """[2, constant], on the search scale."""
        return self.encode(np.array([self.law.constants[name].bounds for name in self.free]).T)

    @cached_property
    def scales(self) -> Array:
        """The usual magnitude of each constant, on the search scale."""
        constants = [self.law.constants[name] for name in self.free]
        typical = np.abs([constant.typical for constant in constants]).max(1)
        # An irreducible loss is no larger than the losses, whatever their unit.
        typical = np.fmin(
            typical, [np.exp(self.target.min()) if c.linear else np.inf for c in constants]
        )
        return np.where(self.is_log | (typical == 0), 1.0, typical)

    def encode(self, values: Array) -> Array:
        return np.where(self.is_log, np.log(np.maximum(values, 1e-300)), values)

    def decode(self, points: Array) -> Array:
        return np.exp(points, where=self.is_log, out=points.copy())

    def constants(self, points: Array) -> dict[str, Array]:
        """Every constant by name, pinned ones included."""
        values = dict(zip(self.free, self.decode(points).T, strict=True))
        values |= {name: np.full(len(points), value) for name, value in self.pinned.items()}
        return {name: values[name] for name in self.law.constants}

    def constants_at(self, point: Array) -> dict[str, float]:
        return {name: float(value[0]) for name, value in self.constants(point[None]).items()}

    def rows(self, chosen: Any) -> "Problem":
        inputs = {name: column[chosen] for name, column in self.inputs.items()}
        return replace(self, inputs=inputs, target=self.target[chosen])

    def residuals(self, points: Array) -> Array:
        """[batch, residual]: one for each run, and then one for each constant that has a prior."""
        inputs = {name: column[None] for name, column in self.inputs.items()}
        residuals = np.log(self.law.each(inputs, self.constants(points))) - self.target
        return residuals if self.prior is None else np.hstack([residuals, points - self.prior])

    def linearise(self, points: Array) -> tuple[Array, Array]:
        """The residuals, and their forward differences [batch, constant, residual]."""
        count, size = points.shape
        steps = _RELATIVE_STEP * np.maximum(np.abs(points), self.scales)
        steps = np.where(points + steps > self.bounds[1], -steps, steps)
        nudged = points[:, None] + np.eye(size + 1, size, -1) * steps[:, None]
        found = self.residuals(nudged.reshape(-1, size)).reshape(count, size + 1, -1)
        return found[:, 0], (found[:, 1:] - found[:, :1]) / steps[:, :, None]
