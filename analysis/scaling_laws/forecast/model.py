"""The forecast: the surface that extrapolates best, with intervals that hold.

Log loss is the coupled law, plus a smooth misfit, plus noise. docs/forecast.md has the equations
and the measurements, and `scaling_laws.noise` the constants.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from scaling_base.errors import UserError
from scaling_laws.arrays import Array, robust_spread
from scaling_laws.design.gaussian_process import HARMLESS_EPOCHS
from scaling_laws.design.identifiability import identifies_allocation
from scaling_laws.fitting.fitted import FittedLaw
from scaling_laws.forecast.backtest import extrapolation_factors, split
from scaling_laws.forecast.posterior import posterior
from scaling_laws.forecast.surface import Repeats, Surface
from scaling_laws.laws.law import SCALE, Law
from scaling_laws.noise import anchored, priors
from scaling_laws.noise.constants import CONSTANTS, Constants
from scaling_laws.noise.drift import Drift

DRAWS = 400
FEWEST_RUNS = 3
NAMED_PRIORS = ("language", "none")


def _anchored_loss(
    params: Any, tokens: Any, N0: Any, D0: Any, L0: Any, odds: Any, balance: Any, decay: Any,
    tilt: Any, k: Any,
) -> Any:  # fmt: skip
    size = np.log(balance) - decay * tilt / k * np.log(params / N0)
    both = np.logaddexp(size, -decay / tilt / k * np.log(tokens / D0)) - np.log1p(balance)
    return L0 * (1 + odds * np.exp(k * both)) / (1 + odds)


ANCHORED = Law(
    "anchored",
    _anchored_loss,
    dict.fromkeys(("N0", "D0", *anchored.NAMES), replace(SCALE, typical=(0.5, 2))),
    formula="L = L0 (1 + odds ((balance (N0/N)^(decay tilt/k) + (D0/D)^(decay/tilt/k))"
    " / (1 + balance))^k) / (1 + odds)",
)


def fit_forecast(
    runs: pd.DataFrame,
    draws: int = DRAWS,
    seed: int = 0,
    repeats: Repeats | None = None,
    *,
    prior: str | Surface = "language",
    x: str | None = None,
    constants: Constants = CONSTANTS,
) -> Surface:
    """Fits columns params, tokens and loss, and unique_tokens where data repeats; or `x` and loss.

    `prior` is `language`, `none`, or the forecast from an earlier sweep.
    """
    repeats = replace(repeats or Repeats(), error=constants.repeat_error)
    fit = partial(_fit, seed=seed, repeats=repeats, prior=prior, x=x, constants=constants)
    surface = fit(runs, draws)
    unrelated = 1 - surface.prior_weight
    if not (surface.drift and unrelated > 0.05 and (factors := extrapolation_factors(runs, x))):
        return surface
    # No other sweep vouches for these runs, so the drift makes up what their own backtest misses.
    small, large = split(runs, factors[0], x)
    large = large[large["loss"] <= large["loss"].quantile(1 / 3)] if not x else large
    tried = fit(small, min(draws, 40))
    columns = {name: large.get(name) for name in (*tried.inputs, "unique_tokens")}
    missed = np.log(tried.loss(**columns) / large["loss"]) ** 2
    excess = unrelated * max(np.median(missed - np.log(tried.draws(**columns)).var(0)), 0)
    rate = np.sqrt(constants.drift**2 + excess / np.log1p(factors[0] ** (2 if x else 1)) ** 2)
    return replace(surface, drift=replace(surface.drift, rate=float(rate)))


def _fit(
    runs: pd.DataFrame,
    draws: int,
    seed: int,
    repeats: Repeats,
    prior: str | Surface,
    x: str | None,
    constants: Constants,
) -> Surface:
    names = [x, x] if x else ["params", "tokens"]
    params, tokens, loss = amounts = runs[[*names, "loss"]].to_numpy(float).T
    if len(runs) < FEWEST_RUNS or not (np.isfinite(amounts) & (amounts > 0)).all():
        inputs = x or "params, tokens"
        raise UserError(f"a forecast needs {FEWEST_RUNS} runs with positive {inputs} and loss")
    if "unique_tokens" in runs and not x:
        unique = runs["unique_tokens"].to_numpy(float)
        # The discount for repeats is rough, so runs that lean on it are fitted only where needed.
        fresh = ~(tokens > HARMLESS_EPOCHS * unique)
        used = fresh | (not identifies_allocation(runs[fresh]))
        params, tokens, loss = np.array([*repeats.discount(params, tokens, unique), loss])[:, used]
    places = np.log([params, tokens])
    found = posterior(places, np.log(loss), _priors(prior, x, constants), constants)
    laws = [found.centre(), *([found.draws(draws, np.random.default_rng(seed))] if draws else [])]
    theta, _, _, sizes, noises = (np.concatenate(field) for field in zip(*laws, strict=True))
    values = np.exp(np.c_[np.tile(found.runs.misfit.anchor, (len(theta), 1)), theta])
    columns = dict(zip(ANCHORED.constants, values.T, strict=True))
    law = FittedLaw(
        ANCHORED,
        {name: float(column[0]) for name, column in columns.items()},
        runs=len(loss),
        samples={name: column[1:] for name, column in columns.items() if draws},
    )
    drift = Drift(
        draws,
        constants.drift,
        found.stretch,
        0 if x else constants.allocation_drift,
        *_extent({"params": params, "tokens": tokens}),
        best_loss=float(loss.min()),
        noise=found.scatter,
    )
    return Surface(
        "forecast",
        (law,),
        drift=drift if draws else None,
        repeats=repeats,
        observed=replace(found.runs, sizes=sizes, noises=noises),
        x=x,
        prior="earlier" if isinstance(prior, Surface) else "none" if x else prior,
        prior_weight=found.prior_weight,
    )


def _priors(prior: str | Surface, x: str | None, constants: Constants) -> priors.Priors:
    chosen: priors.Priors
    if isinstance(prior, Surface):
        law = prior.members[-1]
        if law.law is not ANCHORED or bool(prior.x) != bool(x):
            wanted = f"in {x} alone" if x else "in params and tokens"
            raise UserError(f"--prior needs runs or a saved fit, with a forecast {wanted}")
        logs = np.log(np.column_stack([*(law.samples or law.constants).values()]))
        chosen = partial(priors.earlier, constants, logs[0, :2], logs[:, 2:])
    elif prior not in NAMED_PRIORS:
        raise UserError(f"there is no prior {prior!r}; give language, none, or an earlier forecast")
    elif prior == "language" and not x:
        chosen = partial(priors.language, constants)
    else:
        chosen = lambda _: priors.unrelated(constants)  # noqa: E731
    return partial(priors.for_one_variable, chosen) if x else chosen


def surface_of(
    law: FittedLaw, runs: pd.DataFrame, repeats: Repeats | None = None, x: str | None = None
) -> Surface:
    """A named law as a surface. Fitted as in its paper, it strays further than the forecast."""
    surface = Surface(law.law.name, (law,), repeats=repeats or Repeats(), x=x)
    if not law.samples:
        return surface
    columns = runs.reindex(columns=list(dict.fromkeys([*surface.inputs, "unique_tokens"])))
    columns = columns.apply(pd.to_numeric, errors="coerce").astype(float)
    with np.errstate(all="ignore"):
        fitted = surface.loss(**columns.to_dict("series"))
    # The law may have been fitted to only some of the runs, and say nothing of the others.
    usable = np.isfinite(fitted) & (fitted > 0)
    if not usable.any():
        return surface
    columns, loss, fitted = columns[usable], runs["loss"].to_numpy(float)[usable], fitted[usable]
    count, order = len(loss), np.argsort(fitted)
    # Residuals understate the noise, since the constants were fitted to them.
    spare = max(count - len(law.constants), count / 3)
    residuals = np.log(loss / fitted)[order] * np.sqrt(count / spare)
    noise = np.hypot(robust_spread(residuals[: max(10, count // 4)]), CONSTANTS.noise)
    worse = slice(count // 2, None)
    excess = np.sqrt(max(np.mean(residuals[worse] ** 2) - noise**2, 0))
    height = np.log(fitted / fitted.min())[order][worse].mean()
    inputs = [name for name in law.law.inputs if name != "unique_tokens"]
    drift = Drift(
        surface.size,
        CONSTANTS.named_law_drift,
        CONSTANTS.unrelated_stretch,
        CONSTANTS.allocation_drift if surface.allocates else 0,
        *_extent({name: columns[x or name].to_numpy(float) for name in inputs}),
        best_loss=float(fitted.min()),
        noise=float(noise),
        noise_growth=float(min(excess / max(height, 0.01), 0.25)),
    )
    return replace(surface, drift=drift)


def _extent(inputs: dict[str, Array]) -> tuple[dict[str, tuple[float, float]], float]:
    positive = {name: column for name, column in inputs.items() if column.min() > 0}
    ranges = {name: (float(each.min()), float(each.max())) for name, each in positive.items()}
    return ranges, float(np.prod([*positive.values()], axis=0).max())
