"""How much compute one variant needs to match another, with an interval that holds across scale.

A comparison interpolates, so it uses a plain least-squares law for each variant and not the
forecast. Near its fit a law is linear in the log losses, which makes every estimate a weighted
sum of them, whose variance follows from a model of the noise.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from scaling_laws.arrays import Array
from scaling_laws.design.identifiability import identifies_allocation
from scaling_laws.fitting.fitted import fit_law
from scaling_laws.forecast.surface import Surface
from scaling_laws.laws.chinchilla import CHINCHILLA
from scaling_laws.laws.kaplan import KAPLAN_C
from scaling_laws.laws.law import COEFFICIENT, EXPONENT, IRREDUCIBLE, Law
from scaling_laws.noise.variants import noise_between
from scaling_laws.optimum.frontier import Frontier
from scaling_laws.result import Fit

BUDGETS = 25
WIDEST = 1000
"""A multiplier beyond this, either way, is given as 0 or infinity."""
_MOST_RUNS = 250
_DRAWS = 4000

_SURFACE = replace(CHINCHILLA, delta=math.inf)
_LADDER = Law(
    "ladder",
    lambda flops, E, A, alpha: E + A * flops**-alpha,
    {"E": IRREDUCIBLE, "A": COEFFICIENT, "alpha": replace(EXPONENT, typical=(0.02, 0.5))},
    delta=math.inf,
)


class Trend:
    """One variant's loss against compute: compute-optimal, or as trained if that is unknown."""

    def __init__(self, fit: Fit, ratios: tuple[float, float]) -> None:
        """`ratios` bound the tokens per parameter of the compute-optimal allocation."""
        runs = fit.runs.sort_values(["flops", "params"])
        self.runs = runs.iloc[:: math.ceil(len(runs) / _MOST_RUNS)]
        self.cost, self.ratios = fit.cost, ratios
        distinct = len(runs.drop_duplicates(["params", "tokens"]))
        law = _SURFACE if identifies_allocation(runs) else _LADDER if distinct > 4 else KAPLAN_C
        self.law = fit_law(law, self.runs)
        inputs = {name: self.runs[name].to_numpy(float) for name in law.inputs}
        self.residuals = np.log(self.runs["loss"].to_numpy(float) / self.law.predict(**inputs))
        slopes = self._slopes(inputs)
        self._units = np.linalg.norm(slopes, axis=0) + 1e-300
        self._inverse = np.linalg.pinv(slopes / self._units, 1e-7)
        influence = slopes / self._units @ self._inverse
        self.misses = self.residuals**2 / np.maximum(1 - np.diag(influence), 0.05)
        """Squared residuals, as large as if each run had not pulled the fit towards itself."""
        values, vectors = np.linalg.eigh(influence)
        self.free = vectors[:, values < 0.5]
        """[run, degree of freedom]: the directions in which the fit leaves the noise visible."""

    def at(self, flops: Array) -> tuple[Array, Array]:
        """The log loss of each budget, and [budget, run]: how much each run moves it."""
        inputs = {"flops": flops}
        if "params" in self.law.law.inputs:
            best = Frontier(Surface("trend", (self.law,)), self.cost).best_params(flops)
            largest, smallest = (self.cost.params_at(ratio, flops) for ratio in self.ratios)
            params = np.clip(best, smallest, largest)
            inputs = {"params": params, "tokens": self.cost.tokens(params, flops)}
        weights = self._slopes(inputs) / self._units @ self._inverse
        return np.log(self.law.predict(**inputs)), weights

    def _slopes(self, inputs: dict[str, Array]) -> Array:
        """The slope of log loss in each constant, by a complex step, which has no rounding."""
        function, constants = self.law.law.function, self.law.constants
        nudged = (
            function(**inputs, **constants | {name: complex(value, 1e-20 * (value or 1))})
            for name, value in constants.items()
        )
        return np.transpose([np.log(loss).imag * 1e20 for loss in nudged])


def multipliers(baseline: Trend, variant: Trend, budgets: Array, level: float) -> pd.DataFrame:
    """For each budget, how many times less compute the variant needs for the baseline's loss.

    With probability `level`, every one of the intervals holds at once.
    """
    runs = pd.concat([baseline.runs, variant.runs])
    kernels, variances = noise_between(
        baseline,
        variant,
        places=np.log(runs[["params", "tokens"]].to_numpy(float).T),
        seeds=pd.factorize(runs["seed"])[0] if "seed" in runs else np.zeros(len(runs)),
        branched="measure" in runs,  # Only our own sweeps record a `measure`, and they branch.
        draws=_DRAWS,
    )
    noise, split = np.tensordot(variances.mean(0), kernels, 1), len(baseline.runs)
    target, own = baseline.at(budgets)
    gaps = np.hstack([own, -variant.at(budgets)[1]])
    freedom = min(baseline.free.shape[1], variant.free.shape[1])
    totals = variances @ (gaps @ kernels * gaps).sum((1, 2))
    critical = _critical_value(gaps @ noise @ gaps.T, totals / totals.mean(), freedom, level)

    tried = np.geomspace(budgets[0] / WIDEST, budgets[-1] * WIDEST, 600)
    reached, other = variant.at(tried)
    variance = (
        (own @ noise[:split, :split] * own).sum(1)[:, None]
        + (other @ noise[split:, split:] * other).sum(1)
        - 2 * own @ noise[:split, split:] @ other.T
    )
    short, margin = reached - target[:, None], critical * np.sqrt(np.maximum(variance, 0))
    ratios = np.array(
        [
            budgets / _first_below_zero(short, tried),
            budgets / _first_below_zero(short + margin, tried),
            budgets / _first_below_zero((margin - short)[:, ::-1], tried[::-1]),
        ]
    )
    ratios = np.where(ratios > WIDEST, np.inf, np.where(ratios < 1 / WIDEST, 0, ratios))
    columns = dict(zip(("multiplier", "low", "high"), ratios, strict=True))
    return pd.DataFrame({"flops": budgets, "loss": np.exp(target), **columns})


def _first_below_zero(rows: Array, flops: Array) -> Array:
    """Where each row first turns negative; at the far end if it never does."""
    found = np.full(len(rows), flops[-1] * (flops[-1] / flops[-2]))
    for index, row in enumerate(rows):
        if (row < 0).any():
            ends = [first := int(np.argmax(row < 0)), max(first - 1, 0)]
            found[index] = np.exp(np.interp(0, row[ends], np.log(flops[ends])))
    return found


def _critical_value(covariance: Array, scale: Array, freedom: int, level: float) -> float:
    """The quantile of the largest of several correlated t statistics.

    Each draw has its variance multiplied by its own `scale`.
    """
    spread = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(spread, spread))
    random = np.random.default_rng(0)
    normals = random.standard_normal((_DRAWS, 6)) @ (vectors * np.sqrt(np.abs(values)))[:, -6:].T
    largest = np.abs(normals).max(1) / np.sqrt(random.chisquare(freedom, _DRAWS) / freedom / scale)
    return float(np.quantile(largest, level))
