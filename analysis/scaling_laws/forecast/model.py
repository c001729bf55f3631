"""The forecast: the surface that extrapolates best, with honest intervals.

No simple form fits real runs everywhere, and its error among runs that are small or far from
compute-optimal spoils what it says of large ones. So the coupled law is fitted twice: to all runs
alike, and to the largest near-optimal ones, with a prior from other sweeps. The second leads beyond
the runs unless the first has plainly left only noise. docs/forecast.md has the measurements.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from scaling_base.errors import UserError
from scaling_laws.arrays import Array, robust_spread
from scaling_laws.fitting.fitted import FittedLaw
from scaling_laws.fitting.problem import Problem
from scaling_laws.forecast.anchored import ANCHORED
from scaling_laws.forecast.backtest import extrapolation_factors, split
from scaling_laws.forecast.drift import SEED_NOISE, Drift
from scaling_laws.forecast.posterior import Posterior, evidence_of_misfit, posterior
from scaling_laws.forecast.surface import Repeats, Surface

DRAWS = 400
FEWEST_RUNS = 3


@dataclass(frozen=True)
class Method:
    """What `benchmarks/forecast.py` chooses, each time without the source that it scores."""

    reducible_ratio: float = 0.65
    """The usual reducible-to-irreducible ratio of the loss, where params × tokens is 1e18."""
    ratio_spread: float = 0.3
    fade: float = 0.04
    """The power of compute by which the usual ratio falls."""
    gap: float = 0.04
    """A run this far above the frontier, in log loss, counts e times less."""
    rate: float = 0.003
    """How fast the error grows for each factor of e in compute beyond the runs."""


# For each constant: its usual value, and the spread of its logarithm.
Prior = dict[str, tuple[float, float]]
_WIDE_PRIOR: Prior = {"balance": (1, 3), "decay": (0.3, 0.7), "tilt": (1, 0.5), "k": (1, 0.4)}
_NARROW_PRIOR: Prior = {"balance": (1, 2), "decay": (0.28, 0.35), "tilt": (1, 0.2), "k": (0.7, 0.6)}

_MOST_POINTS = 200
# Neighbouring runs share the form's error, so many of them say little more than this number.
_MOST_EVIDENCE = 20
# Real runs stray from every form, even where noise hides it.
_PRIOR_LOG_ODDS_OF_MISFIT = 4
# The fit to the largest runs takes over from this fraction of their compute.
_HANDOVER = 0.01
_USUAL_MISS_PER_LOG_FACTOR = 0.005
_NAMED_LAW_DRIFT = 4
_EXPONENT_ERROR = 0.05


def fit_forecast(
    runs: pd.DataFrame,
    draws: int = DRAWS,
    seed: int = 0,
    repeats: Repeats | None = None,
    method: Method | None = None,
) -> Surface:
    """Fits columns params, tokens and loss, and unique_tokens where data repeats."""
    method, repeats = method or Method(), repeats or Repeats()
    params, tokens, loss = amounts = runs[["params", "tokens", "loss"]].to_numpy(float).T
    if len(runs) < FEWEST_RUNS or not (np.isfinite(amounts) & (amounts > 0)).all():
        raise UserError(
            f"a forecast needs {FEWEST_RUNS} runs with positive params, tokens and loss"
        )
    if "unique_tokens" in runs:
        params, tokens = repeats.discount(params, tokens, runs["unique_tokens"].to_numpy(float))
    places, counts = _merged(np.log([params, tokens, loss]))

    whole = _fit_to_all(places, counts, method)
    misfit = evidence_of_misfit(whole, least_misfit=SEED_NOISE / 2)
    largest = _fit_to_largest(places, whole, float(scipy.special.expit(-misfit)), method)
    # Both fits get the same jitter, so that blending them averages no variance away.
    normals = np.random.default_rng(seed).normal(size=(draws, len(whole.precisions)))
    surface = Surface(
        "forecast",
        (whole.fitted(normals), largest.fitted(normals)),
        share=float(scipy.special.expit(misfit + _PRIOR_LOG_ODDS_OF_MISFIT)),
        handover=float((params * tokens).max() * _HANDOVER),
        repeats=repeats,
    )
    if not draws:
        return surface
    return _drifting(surface, runs, method.rate * _surprise(runs, repeats, method))


def surface_of(law: FittedLaw, runs: pd.DataFrame) -> Surface:
    """A named law as a surface. Fitted as in its paper, it strays further than the forecast."""
    surface = Surface(law.law.name, (law,))
    return _drifting(surface, runs, _NAMED_LAW_DRIFT * Method().rate) if law.samples else surface


def _merged(places: Array) -> tuple[Array, Array]:
    """Means of the runs that share a place, on a grid coarse enough to leave few; and counts."""
    step = 0.02
    while True:
        x, y = np.rint((places[:2] - places[:2].min(1, keepdims=True)) / step).astype(int)
        _, cell, counts = np.unique(x * (y.max() + 1) + y, return_inverse=True, return_counts=True)
        if len(counts) <= _MOST_POINTS:
            sums = np.array([np.bincount(cell, row) for row in places])
            return sums / counts, counts.astype(float)
        step *= 1.3


def _near_frontier(places: Array, log_loss: Array, gap: float) -> Array:
    """Weights that fall with loss above the best run of no more compute."""
    order = np.lexsort((log_loss, (places[0] + places[1]).round(2)))
    above = np.empty(len(order))
    above[order] = log_loss[order] - np.minimum.accumulate(log_loss[order])
    return np.exp(-above / gap)


def _by_compute(places: Array) -> Array:
    compute = places[0] + places[1]
    return np.exp(compute - compute.max())


def _fit_to_all(places: Array, counts: Array, method: Method) -> Posterior:
    anchoring = _by_compute(places) * _near_frontier(places, places[2], 0.1)
    problem, spreads = _anchored(places, anchoring, _WIDE_PRIOR, method, widening=2)
    spare = len(counts) - len(spreads)
    # With few runs to spare, a close fit may be luck.
    least_scatter = SEED_NOISE * 0.3 ** max(spare, 0) + 1e-5
    return posterior(problem, spreads, counts, max(spare, len(counts) / 2), least_scatter)


def _fit_to_largest(
    places: Array, whole: Posterior, form_holds: float, method: Method
) -> Posterior:
    def fit(weights: Array, prior: Prior, widening: float) -> Posterior:
        evidence = 1 / (weights @ weights / weights.sum() ** 2 + 1 / _MOST_EVIDENCE)
        problem, spreads = _anchored(places, weights, prior, method, widening)
        return posterior(problem, spreads, weights, evidence, SEED_NOISE)

    def towards_whole(value: float, other: float) -> float:
        return value * (other / value) ** form_holds

    # Weighing runs by their fitted loss gives a lucky seed no extra say, and a mistyped loss none.
    wild = max(6 * robust_spread(whole.residuals), 0.04)
    weights = _near_frontier(places, places[2] + whole.residuals, method.gap)
    weights /= 1 + (whole.residuals / wild) ** 6
    # How the best size grows shows only across budgets, so the largest runs borrow it from the
    # whole frontier or, as far as the form holds, from all the runs.
    frontier = fit(weights, _NARROW_PRIOR, widening=2)
    borrowed = {
        "tilt": (
            towards_whole(frontier.constants["tilt"], whole.constants["tilt"]),
            towards_whole(frontier.spread("tilt"), whole.spread("tilt")),
        ),
        "k": (towards_whole(_NARROW_PRIOR["k"][0], whole.constants["k"]), _NARROW_PRIOR["k"][1]),
    }
    return fit(weights * _by_compute(places), _NARROW_PRIOR | borrowed, widening=1)


def _anchored(
    places: Array, weights: Array, prior: Prior, method: Method, widening: float
) -> tuple[Problem, Array]:
    """The problem anchored at the weighted centre of the runs, and the spreads of its prior."""
    size, data, loss = np.exp(places @ weights / weights.sum()).tolist()
    ratio = method.reducible_ratio * np.clip((size * data / 1e18) ** -method.fade, 0.5, 2)
    usual, spreads = np.array(
        [(loss, 1), (ratio, widening * method.ratio_spread), *prior.values()]
    ).T
    inputs = {"params": np.exp(places[0]), "tokens": np.exp(places[1])}
    return Problem(ANCHORED, inputs, places[2], {"N0": size, "D0": data}, np.log(usual)), spreads


def _drifting(surface: Surface, runs: pd.DataFrame, rate: float) -> Surface:
    params, tokens, loss = runs[["params", "tokens", "loss"]].to_numpy(float).T
    fitted = surface.loss(params, tokens, runs.get("unique_tokens"))
    trade = _EXPONENT_ERROR * (surface.share if len(surface.members) > 1 else 1)
    drift = Drift.around(params, tokens, loss, fitted, surface.size, rate, trade)
    return replace(surface, drift=drift)


def _surprise(runs: pd.DataFrame, repeats: Repeats, method: Method) -> float:
    """How much further than usual to drift, judging by a backtest on these very runs."""
    most = 2.0
    if not (factors := extrapolation_factors(runs)):
        return most
    small, large = split(runs, factors[0])
    surface = fit_forecast(small, draws=0, repeats=repeats, method=method)
    predicted = surface.loss(large["params"], large["tokens"], large.get("unique_tokens"))
    miss = np.median(np.abs(np.log(predicted / large["loss"])))
    return float(
        min(np.hypot(1, miss / np.log1p(factors[0]) / _USUAL_MISS_PER_LOG_FACTOR / 2), most)
    )
