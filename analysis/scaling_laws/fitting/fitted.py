"""A law with its constants, and how to get one from runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from scaling_base.errors import UserError, suggest
from scaling_laws.arrays import Array, interval_of
from scaling_laws.fitting.problem import Problem
from scaling_laws.fitting.refit import refit
from scaling_laws.fitting.search import best_point, solve
from scaling_laws.laws import find_law
from scaling_laws.laws.law import Law

_RESAMPLED_RUNS = 1000


@dataclass(frozen=True, eq=False)
class FittedLaw:
    law: Law = field(repr=False)
    constants: dict[str, float]
    objective: float | None = None
    """The sum of Huber losses on the log of the output; None for a published law."""
    runs: int = 0
    samples: dict[str, Array] = field(default_factory=dict, repr=False)
    """Each constant in each bootstrap refit."""
    pinned: tuple[str, ...] = ()

    @property
    def _varied(self) -> dict[str, Array]:
        return {name: values for name, values in self.samples.items() if name not in self.pinned}

    @property
    def errors(self) -> dict[str, float]:
        return {name: float(np.std(values)) for name, values in self._varied.items()}

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        ends = {name: interval_of(values) for name, values in self._varied.items()}
        return {name: (float(low), float(high)) for name, (low, high) in ends.items()}

    def predict(self, **inputs: ArrayLike) -> Array:
        return self.law.function(**self._own(inputs), **self.constants)

    @np.errstate(over="ignore")
    def each(self, **inputs: ArrayLike) -> Array:
        """[draw, ...]: what each refit predicts. The inputs' first axis is the draws', or 1."""
        samples = self.samples or {name: np.array([x]) for name, x in self.constants.items()}
        return self.law.each(self._own(inputs), samples)

    def summary(self) -> dict[str, Any]:
        return {
            "formula": self.law.formula,
            "constants": self.constants,
            "errors": self.errors,
            "intervals": self.intervals,
            "pinned": self.pinned,
            "objective": self.objective,
            "runs": self.runs,
        }

    def _own(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        if missing := [name for name in self.law.inputs if name not in inputs]:
            raise UserError(f"law {self.law.name} needs {' and '.join(missing)} to predict")
        return {name: np.asarray(inputs[name], float) for name in self.law.inputs}


def fit_law(
    law: Law | str,
    runs: pd.DataFrame,
    pin: Mapping[str, float] | None = None,
    draws: int = 0,
    seed: int = 0,
) -> FittedLaw:
    """Fits all of `runs` as they are, and refits `draws` resamples of them."""
    law = find_law(law)
    problem = _problem(law, runs, pin or {})
    point = best_point(problem, law.delta) if problem.free else np.empty(0)
    constants = problem.constants_at(point)
    residuals = np.log(law.function(**problem.inputs, **constants)) - problem.target
    samples = {}
    if draws and problem.free:
        samples = problem.constants(_bootstrap(problem, point, draws, seed))
    return FittedLaw(
        law,
        constants,
        objective=float(scipy.special.huber(law.delta, residuals).sum()),
        runs=len(runs),
        samples=samples,
        pinned=tuple(problem.pinned),
    )


def _problem(law: Law, runs: pd.DataFrame, pin: Mapping[str, float]) -> Problem:
    for name, value in pin.items():
        if name not in law.constants:
            raise UserError(f"law {law.name} has no {name} to pin; {suggest(name, law.constants)}")
        low, high = law.constants[name].bounds
        if not low <= value <= high:
            raise UserError(f"{name} of {law.name} lies from {low:g} to {high:g}, not at {value:g}")
    columns = {}
    for name in (*law.inputs, law.output):
        if name not in runs:
            raise UserError(f"law {law.name} needs a column named {name}")
        columns[name] = runs[name].to_numpy(float)
        if not np.isfinite(columns[name]).all():
            raise UserError(f"law {law.name} needs a finite {name} for every run")
    output = columns.pop(law.output)
    if (output <= 0).any():
        raise UserError(f"law {law.name} needs a positive {law.output} for every run")
    if len(runs) < (needed := len(law.constants) - len(pin)):
        raise UserError(
            f"law {law.name} has {needed} constants, and there are only {len(runs)} runs;"
            " add runs, or pin constants"
        )
    return Problem(law, columns, np.log(output), dict(pin))


def _bootstrap(problem: Problem, point: Array, draws: int, seed: int) -> Array:
    random = np.random.default_rng(seed)
    count, delta = len(problem.target), problem.law.delta
    if count > _RESAMPLED_RUNS:
        # Errors shrink as the root of the number of runs, so a sample of them is enough.
        sample = random.choice(count, _RESAMPLED_RUNS, replace=False)
        smaller = problem.rows(sample)
        centre = solve(smaller, point, delta)
        scatter = _bootstrap(smaller, centre, draws, seed) - centre
        return np.clip(point + scatter * math.sqrt(_RESAMPLED_RUNS / count), *problem.bounds)
    picks = random.integers(count, size=(draws, count)) + count * np.arange(draws)[:, None]
    times = np.bincount(picks.ravel(), minlength=draws * count).reshape(draws, count)
    return refit(problem, np.tile(point, (draws, 1)), times.astype(float), delta, 1e-4, steps=40)[0]
