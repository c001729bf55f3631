"""Fitting and predicting: choose the rows, fit the laws, forecast, backtest and diagnose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, errors_in
from scaling_base.quantities import parse_quantity
from scaling_laws.cost import Cost
from scaling_laws.design.identifiability import refusal_to_allocate
from scaling_laws.diagnosis import diagnose
from scaling_laws.fitting.fitted import fit_law
from scaling_laws.fitting.named_laws import fit_named_laws, model_columns
from scaling_laws.forecast.backtest import Fitter, backtest
from scaling_laws.forecast.model import DRAWS, FEWEST_RUNS, NAMED_PRIORS, fit_forecast, surface_of
from scaling_laws.forecast.surface import Repeats, Surface
from scaling_laws.forecast.validity import refusal_to_forecast, require_a_loss
from scaling_laws.laws import find_law
from scaling_laws.laws.law import Law
from scaling_laws.laws.power import POWER
from scaling_laws.optimum import approaches
from scaling_laws.result import Fit, is_saved_fit, load_fits, only_fit, published, require_one_group
from scaling_laws.tables import selection
from scaling_laws.tables.amounts import with_cost
from scaling_laws.tables.conditions import matching
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.table import Table, TableSource, read_points, read_table

Source = TableSource | Table | Fit

_BACKTESTED_RUNS = 1000
_CURVE_COLUMNS = ["run", "params", "tokens", "flops", "loss"]


def fit(source: Source, options: TableOptions | None = None, **choices: Any) -> Fit:
    """As `fit_groups`, for a source that holds one group."""
    return only_fit(fit_groups(source, options, single=True, **choices))


def fit_groups(
    source: Source,
    options: TableOptions | None = None,
    *,
    laws: Sequence[Law | str] = (),
    pin: Mapping[str, float] | None = None,
    prior: Source | None = None,
    cost: Cost | None = None,
    curves: pd.DataFrame | None = None,
    draws: int = DRAWS,
    single: bool = False,
    **option_fields: Any,
) -> dict[str, Fit]:
    """A fit for each group of a table, a W&B project, a saved fit or a published law.

    `laws` are those that must be fitted, the user's own among them; `pin` fixes constants of
    these, or else of every named law. `prior` is `language` (the default), `none`, or the source of
    an earlier sweep. `curves` has run, tokens and loss.
    """
    options = replace(options or TableOptions(), **option_fields)
    asked = [find_law(law) for law in laws]
    if finished := _finished_fits(source, options):
        if pin or prior is not None:
            raise UserError("--pin and --prior apply only when fitting runs; give the table")
        return {label: replace(done, cost=cost or done.cost) for label, done in finished.items()}
    table = source if isinstance(source, Table) else _table(source, options, asked)  # type: ignore[arg-type]
    table = table if curves is None else replace(table, curves=curves)
    groups = _groups(table.rows)
    if single:
        require_one_group(list(groups))
    assumed = _prior(prior, options)
    return {
        label: _fit_group(replace(table, rows=rows), label, asked, pin or {}, assumed, cost, draws)
        for label, rows in groups.items()
    }


def predict(
    source: Source,
    params: Any = None,
    tokens: Any = None,
    *,
    at: TableSource | None = None,
    unique_tokens: Any = None,
    law: Law | str | None = None,
    score: str | None = None,
    chance: float | str | None = None,
    prior: Source | None = None,
    options: TableOptions | None = None,
    **option_fields: Any,
) -> pd.DataFrame:
    """The columns of `Fit.predict`, for each point in its order.

    `score` names a column of benchmark scores, and adds those of `ScoreForecast.predict`.
    """
    options = replace(options or TableOptions(), **option_fields)
    require_points(params, tokens, at)
    own, name = own_law(law)
    fits = fit_groups(source, options, laws=own, prior=prior, single=at is None)
    return predict_from(fits, params, tokens, at, unique_tokens, name, options, score, chance)


def own_law(law: Law | str | None) -> tuple[list[Law], str | None]:
    """The law as a list of those to fit, if it is the user's own; and its name."""
    return ([law], law.name) if isinstance(law, Law) else ([], law)


def require_points(params: Any, tokens: Any, at: TableSource | None) -> None:
    if (params is None and tokens is None) == (at is None):
        raise UserError("say where to predict: --params and --tokens together, or --at TABLE")


def predict_from(
    fits: Mapping[str, Fit],
    params: Any,
    tokens: Any,
    at: TableSource | None,
    unique_tokens: Any,
    law: str | None,
    options: TableOptions,
    score: str | None = None,
    chance: float | str | None = None,
) -> pd.DataFrame:
    """With several fits, each row of `at` names its own in a column `group`."""
    if chance is not None and not score:
        raise UserError("--chance needs --score, the column of scores to forecast")

    def predicted(fit: Fit, points: pd.DataFrame) -> pd.DataFrame:
        found = fit.predict(points, law)
        return found.join(fit.scores(score, chance, law).predict(points)) if score else found

    given = {"params": params, "tokens": tokens, "unique_tokens": unique_tokens}
    amounts = {name: _quantities(values) for name, values in given.items() if values is not None}
    first = next((each for each in fits.values() if each.surfaces), next(iter(fits.values())))
    inputs = first.surface(law).inputs
    if at is None:
        if set(inputs) != set(amounts) - {"unique_tokens"}:
            raise UserError(
                f"say where to predict: this law takes {' and '.join(inputs)}; give --params and"
                " --tokens together where it takes those, or else --at TABLE"
            )
        if len({len(values) for values in amounts.values()} - {1}) > 1:
            counts = " for ".join(f"{len(values)} {name}" for name, values in amounts.items())
            raise UserError(f"there are {counts}; pair them")
        columns = dict(zip(amounts, np.broadcast_arrays(*amounts.values()), strict=True))
        return predicted(only_fit(fits), pd.DataFrame(columns))
    points = _points(at, inputs, first, options)
    if "unique_tokens" in amounts:
        points["unique_tokens"] = amounts["unique_tokens"][0]
    if len(fits) == 1 or "group" not in points:
        points["group"] = only_fit(fits).group
    if unknown := set(points["group"]) - set(fits):
        raise UserError(f"there is no group {unknown.pop()!r}; choose from {', '.join(fits)}")
    parts = [predicted(fits[str(label)], rows) for label, rows in points.groupby("group")]
    return pd.concat(parts).sort_index()


def _points(
    at: TableSource, inputs: Sequence[str], fit: Fit, options: TableOptions
) -> pd.DataFrame:
    if set(inputs) == {"params", "tokens"}:
        points = read_points(at, replace(options, x=None), fit.cost)
    else:
        least = 0 if inputs == (fit.x,) else -np.inf
        each = {name: read_points(at, replace(options, x=name), fit.cost, least) for name in inputs}
        points = each[inputs[0]].assign(**{name: read[name] for name, read in each.items()})
    return points.assign(params=points[fit.params_count]) if fit.params_count in points else points


def _table(source: TableSource, options: TableOptions, asked: Sequence[Law]) -> Table:
    """A law that takes other columns than params and tokens needs no table with those."""
    other = [law.inputs[0] for law in asked if not {"params", "tokens"} <= set(law.inputs)]
    try:
        return read_table(source, options)
    except UserError:
        if options.x or not other:
            raise
        return read_table(source, replace(options, x=other[0]))


def _prior(prior: Source | None, options: TableOptions) -> str | Surface:
    if prior is None or (isinstance(prior, str) and prior.lower() in NAMED_PRIORS):
        return (prior or "language").lower()
    with errors_in("--prior (language, none or a SOURCE)"):
        return fit(prior, count=options.count, x=options.x, draws=DRAWS).forecast


def _quantities(values: Any) -> np.ndarray:
    return np.array([parse_quantity(value) for value in np.ravel(values)])


def _finished_fits(source: Source, options: TableOptions) -> dict[str, Fit]:
    """The fits that a source already is; none for one that has yet to be fitted."""
    if isinstance(source, Fit):
        return {source.group: source}
    if not isinstance(source, str | Path):
        return {}
    if str(source).startswith("published:"):
        return {"": published(str(source).removeprefix("published:"))}
    if not is_saved_fit(source):
        return {}
    fits = load_fits(source)
    counts = {done.params_count for done in fits.values()}
    if options.count and not any(count.endswith(options.count) for count in counts):
        raise UserError(f"{source} was fitted on {counts.pop()}; fit the runs again with --count")
    if options.x and options.x.lower() not in {str(done.x).lower() for done in fits.values()}:
        raise UserError(f"{source} is no fit in {options.x}; fit the runs again with --x")
    try:
        labels = pd.Series(list(fits), name="group")
        keep = matching(labels.to_frame(), labels, options.where)
    except UserError as error:
        raise UserError(
            f"{source} is a saved fit, in which only a group can be chosen: {error}"
        ) from None
    return {label: done for (label, done), kept in zip(fits.items(), keep, strict=True) if kept}


def _groups(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Rows by label. Where only one group has losses, the rest are its unfinished runs."""
    scored = rows.loc[rows["loss"].notna(), "group"].unique()
    if len(scored) <= 1:
        return {str(scored[0]) if len(scored) else "": rows}
    return {str(label): group for label, group in rows.groupby("group", sort=False)}


def _fit_group(
    table: Table,
    label: str,
    asked: Sequence[Law],
    pin: Mapping[str, float],
    prior: str | Surface,
    cost: Cost | None,
    draws: int,
) -> Fit:
    rows, cost, notes = with_cost(table.rows, cost)
    inputs, x = model_columns(asked), table.x
    rows = rows.assign(reason=selection.reasons_to_leave_out(rows, table.loss_name, inputs, x))
    runs = rows[rows["reason"] == ""].drop(columns="reason").reset_index(drop=True)
    if not asked or not x:
        require_a_loss(runs, table.loss_name, x)
    trials = selection.trials_among(rows, inputs)
    result = Fit(
        laws=fit_named_laws(runs, trials, asked, pin, draws, x),
        surfaces={},
        runs=runs,
        left_out=rows[rows["reason"] != ""].reset_index(drop=True),
        curves=None if x else _curves(table, rows, cost),
        cost=cost,
        params_count=table.params_count,
        loss_name=table.loss_name,
        group=label,
        refusal=selection.explained(_refusal_in(x, runs) if x else refusal_to_allocate(runs), rows),
        x=x,
    )
    result = _with_surfaces(result, prior, draws)
    if not result.refusal:
        result = _with_approaches(result)
    return replace(result, warnings=(*table.notes, *notes, *diagnose(result, trials, x)))


def _refusal_in(x: str, runs: pd.DataFrame) -> str:
    if runs[x].nunique() < FEWEST_RUNS:
        return f"a law in {x} needs runs at {FEWEST_RUNS} values of it, and these have fewer"
    return f"a law in {x} alone cannot tell the compute-optimal allocation; leave out --x"


def _curves(table: Table, rows: pd.DataFrame, cost: Cost) -> pd.DataFrame | None:
    """Training curves of the fitted runs: those given, or else the table's own checkpoints."""
    fitted = rows[rows["reason"] == ""]
    if table.curves is None:
        checkpoints = rows["reason"] == selection.CHECKPOINT
        if not checkpoints.any():
            return None
        curves = rows[checkpoints | (rows["reason"] == "")]
    else:
        sizes = fitted.drop_duplicates("run").set_index("run")["params"]
        curves = table.curves.assign(params=table.curves["run"].map(sizes))
        if "flops" not in curves:
            curves["flops"] = cost.flops(curves["params"], curves["tokens"])
    amounts = curves[_CURVE_COLUMNS[1:]].astype(float)
    usable = amounts.gt(0).all(axis=1) & amounts.lt(np.inf).all(axis=1)
    if "validation_loss" in curves and curves["validation_loss"].notna().any():
        amounts["validation_loss"] = curves["validation_loss"].astype(float)
    curves = amounts.assign(run=curves["run"]).loc[usable]
    return _smoothed(curves) if len(curves) else None


def _smoothed(curves: pd.DataFrame) -> pd.DataFrame:
    """Means over steps of 2% in tokens: a long curve becomes short, and loses its noise."""
    stretch = np.floor(np.log(curves["tokens"]) / 0.02).rename("stretch")
    means = curves.groupby(["params", "run", stretch]).mean()
    return means.reset_index().filter([*_CURVE_COLUMNS, "validation_loss"])


def _with_surfaces(result: Fit, prior: str | Surface, draws: int) -> Fit:
    runs, laws, x = result.runs, result.laws, result.x
    repeats = Repeats()
    if law := laws.get("muennighoff"):
        repeats = Repeats(law.constants["R_D"], law.constants["R_N"], fitted=True)
    surfaces = {
        name: surface_of(fitted, runs, repeats, x if fitted.law is POWER else None)
        for name, fitted in laws.items()
        if fitted.law.output == "loss"
    }
    if len(runs.drop_duplicates([x] if x else ["params", "tokens"])) < FEWEST_RUNS:
        return replace(result, surfaces=surfaces)

    def refit(name: str, small: pd.DataFrame) -> Surface:
        pin = {constant: laws[name].constants[constant] for constant in laws[name].pinned}
        small = small.sample(min(len(small), _BACKTESTED_RUNS), random_state=0).sort_index()
        return surface_of(fit_law(laws[name].law, small, pin, draws=min(draws, 100)), small)

    forecaster = partial(fit_forecast, draws=draws, repeats=repeats, prior=prior, x=x)
    forecast = forecaster(runs)
    if not x and (refusal := refusal_to_forecast(runs, forecast)):
        return replace(result, surfaces=surfaces, refusal=refusal)
    fitters: dict[str, Fitter] = {"forecast": partial(forecaster, draws=min(draws, 100))}
    fitters |= {name: partial(refit, name) for name in ("chinchilla", "kaplan") if name in laws}
    surfaces = {"forecast": forecast} | surfaces
    return replace(result, surfaces=surfaces, backtest=backtest(runs, fitters, x))


def _with_approaches(result: Fit) -> Fit:
    runs, cost = result.runs, result.cost
    points = approaches.isoflop_points(runs, cost)
    curves = result.curves
    if curves is None or curves["run"].is_unique:
        curves = (runs if curves is None else curves).drop(columns="run")
    law = Surface("chinchilla", (result.laws["chinchilla"],))
    found = {
        "envelope": approaches.envelope(curves, runs["flops"].min(), cost),
        "isoflop": approaches.isoflop(approaches.isoflop_optima(points), cost),
        "parametric": approaches.parametric(law, runs, cost),
    }
    known = {name: approach for name, approach in found.items() if approach}
    return replace(result, approaches=known, isoflop_points=points)
