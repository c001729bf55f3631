"""Where a run in progress will end, and whether that is as forecast."""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, errors_in
from scaling_base.layout import counted
from scaling_base.quantities import format_quantity, parse_quantity
from scaling_laws.forecast.model import FEWEST_RUNS, fit_forecast
from scaling_laws.progress.curve import Curve, Measured
from scaling_laws.progress.reading import Finished, finished_runs, read_curve
from scaling_laws.progress.remaining import Run, TooEarly, project_log_loss, project_score
from scaling_laws.result import is_saved_fit
from scaling_laws.tables import columns as names
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.states import NEAR_THE_END
from scaling_laws.tables.table import Table, TableSource, read_table
from scaling_laws.wording import Stated, Statement, format_loss

LEAST_MARGIN = 0.014
"""A run this close to its forecast is on track, since few forecasts are better."""
FORECAST_SHARE = 0.5
"""Of the forecast's interval, in the margin. All of it would hide most faults of 2%."""
SETBACK_SPREADS, LEAST_SETBACK = 3, 0.01
SETBACK_ORIGINS = (0.75, 0.5, 0.33)
"""The shares of the curve so far from which its present loss is projected."""
FEWEST_TRAINING_POINTS = 20
"""A curve with fewer is one of evaluations, since trainers log their own loss often."""
VALIDATION = "validation_loss"
"""The column of a sweep's curves that is not their training loss."""

_ONE_IN_TWENTY = NormalDist().inv_cdf(0.95)


@dataclass(frozen=True)
class Estimate:
    """A loss with its 90% interval."""

    loss: float
    low: float
    high: float

    @classmethod
    def of(cls, log_loss: Measured) -> "Estimate":
        reach = _ONE_IN_TWENTY * log_loss.variance**0.5
        return cls(*(math.exp(log_loss.value + side * reach) for side in (0, -1, 1)))

    @property
    def spread(self) -> float:
        """The standard deviation of its log."""
        return math.log(self.high / self.low) / (2 * _ONE_IN_TWENTY)

    def __str__(self) -> str:
        interval = f" ({format_loss(self.low)} to {format_loss(self.high)})"
        return format_loss(self.loss) + (interval if self.low < self.high else "")


@dataclass(frozen=True, repr=False)
class Projection(Stated):
    verdict: str
    """`on track`, `ahead`, `behind`, `diverged`, or `no forecast` to hold it against."""
    share: float
    """Of its tokens, trained so far."""
    loss: float = math.nan
    """Where its curve will end, with a 90% interval. NaN once it has diverged."""
    low: float = math.nan
    high: float = math.nan
    result: Estimate | None = None
    """The same on the scale of the finished runs' final losses, and so of the forecast."""
    forecast: Estimate | None = None
    gap: float | None = None
    """`result` over `forecast`, less one."""
    margin: float | None = None
    """The gap at which it is behind."""
    setback: float | None = None
    """How far it is above the course that it was on itself, if clearly so."""
    runs: int = 0
    """The number of finished curves that it was compared with."""
    loss_name: str = "loss"
    notes: tuple[str, ...] = ()

    @property
    def alarming(self) -> bool:
        return self.verdict in ("behind", "diverged")

    def summary(self) -> dict[str, Any]:
        return asdict(self)

    def statement(self) -> Statement:
        if self.result is None:
            return Statement(f"The run has diverged, by {self.share:.0%} of its tokens.")
        headline = f"At {self.share:.0%} of its tokens, the run is"
        if self.forecast or self.alarming:
            headline += f" {self.verdict}, and is"
        own = Estimate(self.loss, self.low, self.high)
        facts = [(f"Its curve of {self.loss_name} (90%)", str(own))]
        if self.result != own:
            facts.append(("Its final score (90%)", str(self.result)))
        if self.forecast:
            facts.append(("The forecast (90%)", str(self.forecast)))
            facts.append(("Gap", f"{self.gap:+.1%}; on track is within {self.margin:.1%}"))
        return Statement(
            f"{headline} projected to end at {format_loss(self.loss)}.",
            facts,
            notes=list(self.notes),
            assumptions=[
                "It has the schedule, data and measure of loss of the"
                f" {counted(self.runs, 'finished run')} that it was compared with."
            ],
        )


def project(
    source: TableSource | Table,
    curve: TableSource,
    params: float | str,
    tokens: float | str,
    *,
    run: str | None = None,
    forecast: Estimate | None = None,
    options: TableOptions | None = None,
    curve_options: TableOptions | None = None,
    **option_fields: Any,
) -> Projection:
    """Projects the final loss of a run that will train `params` on `tokens`, from its `curve`.

    `source` has finished runs' curves, and gives the forecast unless one was frozen. `run` chooses
    among several in `curve`. The other keywords are the fields of `TableOptions`, for `source`.
    """
    options = replace(options or TableOptions(), **option_fields)
    size, budget = _amount(params, "--params"), _amount(tokens, "--tokens")
    is_named = not isinstance(source, Table | pd.DataFrame)
    if is_named and (str(source).startswith("published:") or is_saved_fit(source)):  # type: ignore[arg-type]
        raise UserError(f"{source} is a law; give the finished runs, with their loss curves")
    table = source if isinstance(source, Table) else read_table(source, options)
    preferred = [VALIDATION, "loss"] if _has_validation(table) else [table.loss_name]
    own = curve_options or TableOptions()
    inherited = replace(
        own,
        loss_column=own.loss_column or options.loss_column,
        tokens_column=own.tokens_column or options.tokens_column,
    )
    try:
        logged, name = read_curve(curve, inherited, run, preferred)
    except UserError:  # The curve need not have the columns that were named for the source.
        if inherited == own:
            raise
        logged, name = read_curve(curve, own, run, preferred)
    running = Run(run or "the run", size, budget, logged)
    return _project(running, name, table, forecast, source if is_named else "the source")


def project_sweep_run(
    points: pd.DataFrame,
    params: float,
    tokens: float,
    table: Table,
    forecast: Estimate | None,
    place: object,
) -> Projection:
    """From a run's training and validation loss together, as a sweep folder records them."""
    training, validation = (
        Run("the run", params, tokens, Curve.of(points["tokens"], points[name]))
        for name in ("loss", VALIDATION)
    )
    # Earlier releases recorded no validation loss, and its first points come late.
    with suppress(UserError):
        if _has_validation(table):
            return _project(validation, VALIDATION, table, forecast, place, training)
    return _project(training, "training loss", table, forecast, place)


def _project(
    run: Run,
    loss_name: str,
    table: Table,
    forecast: Estimate | None,
    place: object,
    training: Run | None = None,
) -> Projection:
    """`loss_name` is that of the run's curve, and `place` names the table in a message.

    `training` is the same run with its training loss, where `run` has a validation curve.
    """
    if not run.curve.diverged and len(run.curve.tokens) < 2:
        raise TooEarly("it is too early to tell: the curve needs two points with tokens and a loss")
    if (reached := run.curve.tokens.max(initial=0)) * NEAR_THE_END > run.tokens:
        raise UserError(
            f"the curve has reached {format_quantity(reached)} tokens, which is past the run's"
            f" {format_quantity(run.tokens)}; --tokens is its whole budget"
        )
    if run.curve.diverged:
        return Projection("diverged", reached / run.tokens, loss_name=loss_name)
    column = _column_like(run.curve, loss_name, table)
    with errors_in(place):
        finished = finished_runs(table, run, column)
    second = None
    if training and not training.curve.diverged:
        with suppress(UserError):
            others = finished_runs(table, training, "loss")
            second = project_score(training, others.runs, others.results)
    own, result, setback = _ends(run, finished, second)
    notes = []
    if _has_validation(table) and not _kind(loss_name):
        kind = "validation" if column == VALIDATION else "training"
        notes.append(
            f"Column {loss_name} looks like a {kind} loss, and was taken for one. Name it val_loss"
            " or train_loss to settle that."
        )
    if run.curve.in_spike:
        notes.append("The curve ends in a spike, which is left out unless it lasts.")
    if setback:
        notes.append(f"The loss is {setback:.1%} above the course that the run itself was on.")
    if table.curves is None and {_kind(loss_name), _kind(table.loss_name)} == {"train", "held out"}:
        notes.append(f"The forecast is of {table.loss_name}, so {loss_name} cannot be held to it.")
        forecast = None
    elif not (forecast := forecast or _forecast(run, finished)):
        notes.append(f"A forecast needs {FEWEST_RUNS} finished runs of different size or budget.")
    verdict, gap, margin = "no forecast", None, None
    if forecast:
        gap, margin = result.loss / forecast.loss - 1, margin_of(result.spread, forecast.spread)
        verdict = "behind" if gap > margin else "ahead" if gap < -margin else "on track"
    return Projection(
        "behind" if setback else verdict,
        run.share,
        **asdict(own),
        result=result,
        forecast=forecast,
        gap=gap,
        margin=margin,
        setback=setback,
        runs=len(finished.runs),
        loss_name=loss_name,
        notes=tuple(notes),
    )


def margin_of(projection_spread: float, forecast_spread: float) -> float:
    """The gap to the forecast that about one healthy run in ten exceeds."""
    spread = math.hypot(projection_spread, FORECAST_SHARE * forecast_spread)
    return max(LEAST_MARGIN, _ONE_IN_TWENTY * spread)


def _ends(
    run: Run, finished: Finished, second: Measured | None
) -> tuple[Estimate, Estimate, float | None]:
    """Where its curve will end, its final score, and any setback. `second` is another score."""
    ends = [each.curve.end() for each in finished.runs]
    own = score = project_log_loss(run, run.share, finished.runs, ends)
    if not np.allclose(np.array(ends)[:, 0], np.array(finished.results)[:, 0]):
        score = project_score(run, finished.runs, finished.results)
    if not (setback := _setback(run, finished.runs)):
        if second:
            blend = _blend(score, second)
            own, score = Measured(own.value + blend.value - score.value, own.variance), blend
        return Estimate.of(own), Estimate.of(score), None
    # The slope takes a setback for one that will grow. It is as likely to stay as it is.
    share, rise = setback
    shift = project_log_loss(run, share, finished.runs, ends).value + rise - own.value
    own, score = (Measured(value + shift, variance + shift**2) for value, variance in (own, score))
    return Estimate.of(own), Estimate.of(score), math.expm1(rise)


def _blend(one: Measured, other: Measured) -> Measured:
    """Weighted by precision. Two curves of one run share about half of their error."""
    weight = other.variance / (one.variance + other.variance)
    first, second = weight * one.variance**0.5, (1 - weight) * other.variance**0.5
    value = weight * one.value + (1 - weight) * other.value
    return Measured(value, first**2 + second**2 + first * second)


def _setback(run: Run, finished: list[Run]) -> tuple[float, float] | None:
    """The latest share from which the run has risen above its own course, and by how much.

    A fault in mid-run shows in this way however rough the forecast is.
    """
    start = 0.9 * run.share
    now = run.mean(start, run.share)
    others = [each.mean(start, run.share) for each in finished]
    for share in run.share * np.array(SETBACK_ORIGINS):
        with suppress(TooEarly):
            expected = project_log_loss(run, share, finished, others, (start + run.share) / 2)
            rise, spread = now.value - expected.value, (now.variance + expected.variance) ** 0.5
            if rise > max(LEAST_SETBACK, SETBACK_SPREADS * spread):
                return share, rise
    return None


def _forecast(run: Run, finished: Finished) -> Estimate | None:
    if len(finished.rows.drop_duplicates(["params", "tokens"])) < FEWEST_RUNS:
        return None
    found = fit_forecast(finished.rows).predict(params=run.params, tokens=run.tokens)
    return Estimate(*found[["loss", "low", "high"]].iloc[0].tolist())


def _column_like(curve: Curve, loss_name: str, table: Table) -> str:
    """Of a sweep's two curves, the one that this name means, or else the one that it looks like."""
    if table.curves is None or not _has_validation(table) or _kind(loss_name) == "train":
        return "loss"
    if _kind(loss_name) == "held out" or len(curve.tokens) < FEWEST_TRAINING_POINTS:
        return VALIDATION
    points = table.curves.dropna(subset=VALIDATION)
    longest = table.curves[table.curves["run"] == points.nlargest(1, "flops")["run"].item()]
    training, validation = (
        Curve.of(longest["tokens"], longest[name]).noise[-1] for name in ("loss", VALIDATION)
    )
    is_smooth = validation < training / 2 and curve.noise[-1] < np.sqrt(training * validation)
    return VALIDATION if is_smooth else "loss"


def _has_validation(table: Table) -> bool:
    curves = table.curves
    return curves is not None and VALIDATION in curves and bool(curves[VALIDATION].notna().any())


def _kind(loss_name: str) -> str | None:
    if names.is_held_out(loss_name):
        return "held out"
    return "train" if "train" in loss_name.lower() else None


def _amount(value: float | str, option: str) -> float:
    with errors_in(option):
        if not 0 < (amount := parse_quantity(value)) < math.inf:
            raise UserError(f"{value} is not a positive number")
    return amount
