"""Holds a run's result, or its curve so far, against the forecast for it."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, overload

from pydantic import BaseModel

from scaling.advise.recommend.blueprint import sweep_folder
from scaling.advise.recommend.run_file import FORECAST_VERSION
from scaling.spec.record import Quantity
from scaling.sweep.file import SweepFile
from scaling.sweep.grid import expand_points
from scaling.sweep.settings_file import read_settings, validate
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Json
from scaling.sweep.store.tables import curves_table, run_rows, runs_table
from scaling_base.errors import UserError, errors_in, unknown_version
from scaling_base.files import user_path
from scaling_base.layout import counted, some
from scaling_base.quantities import format_quantity, parse_quantity
from scaling_laws.progress.projection import (
    Estimate,
    Projection,
    project,
    project_sweep_run,
)
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.table import Table, TableSource, read_table
from scaling_laws.wording import Stated, Statement, format_loss

SAME_RUN = 0.03
"""How far params and tokens may be from those of the forecast."""


class Forecast(BaseModel):
    """The `forecast` of a run in a sweep file. Other keys are the user's own."""

    loss: Quantity
    low: Quantity | None = None
    high: Quantity | None = None
    params: Quantity | None = None
    tokens: Quantity | None = None
    params_count: str = "params"
    loss_name: str = "loss"
    measure: str | None = None
    byte_measure: str | None = None
    version: int = FORECAST_VERSION

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.loss, self.low or self.loss, self.high or self.loss)


@dataclass(frozen=True)
class Outcome:
    run: str
    state: str
    loss_name: str
    predicted: float
    low: float
    high: float
    loss: float | None
    error: float | None
    """`predicted` over `loss`, less one."""
    inside: bool | None
    """None without a result, without an interval, or with a `mismatch`."""
    mismatch: str | None
    """How the run differs from the one that was forecast."""
    projection: Projection | None = None
    """Of a run in progress."""
    unprojected: str | None = None
    """Why a run in progress has no projection."""

    def verdict(self) -> str:
        if self.projection:
            return self.projection.verdict
        if self.loss is None:
            return "diverged" if self.state == "diverged" else f"no result: {self.state}"
        if self.inside is None:
            return "not comparable" if self.mismatch else "no interval"
        if self.inside:
            return "inside the interval"
        return f"{'better' if self.loss < self.low else 'worse'} than the interval"


@dataclass(frozen=True, repr=False)
class Check(Stated):
    outcomes: tuple[Outcome, ...]

    @property
    def alarming(self) -> bool:
        """Whether a run in progress is behind or has diverged. A finished run raises no alarm."""
        return any(each.projection and each.projection.alarming for each in self.outcomes)

    def summary(self) -> list[dict[str, Any]]:
        return [asdict(outcome) | {"verdict": outcome.verdict()} for outcome in self.outcomes]

    def statement(self) -> Statement:
        judged = [each for each in self.outcomes if each.inside is not None]
        held = sum(bool(each.inside) for each in judged)
        headline = f"{held} of {len(judged)} forecasts held; nine in ten should."
        if len(judged) < 2:
            headline = f"The forecast {'held' if held else 'missed'}."
        headlines = [headline] if judged else []
        notes = [f"{each.run} {each.mismatch}." for each in self.outcomes if each.mismatch]
        for each in self.outcomes:
            if found := each.projection:
                state = "has diverged" if found.verdict == "diverged" else f"is {found.verdict}"
                headlines.append(f"{each.run} {state}, at {found.share:.0%} of its tokens.")
                notes += [f"{each.run}: {note}" for note in found.notes]
            elif each.unprojected:
                notes.append(f"{each.run} cannot be projected: {each.unprojected}.")
        header = ["Run", "Forecast", "90% interval", "Result", "Error", "Verdict"]
        return Statement(
            "\n".join(headlines) or "No forecast can be judged.",
            tables=[[header, *map(_cells, self.outcomes)]],
            notes=notes,
        )


def _cells(outcome: Outcome) -> list[str]:
    result, error = format_loss(outcome.loss or math.nan), outcome.error
    if outcome.projection and (projected := outcome.projection.result):
        result, error = f"projected {projected}", outcome.predicted / projected.loss - 1
    interval = f"{format_loss(outcome.low)} to {format_loss(outcome.high)}"
    return [
        outcome.run,
        format_loss(outcome.predicted),
        interval if outcome.low < outcome.high else "",
        result,
        "" if error is None else f"{error:+.2%}",
        outcome.verdict(),
    ]


@overload
def check(source: str | Path, loss: float | str | None = None) -> Check: ...


@overload
def check(
    source: TableSource,
    *,
    curve: TableSource,
    params: float | str | None = None,
    tokens: float | str | None = None,
    forecast: str | Path | None = None,
    run: str | None = None,
    options: TableOptions | None = None,
    curve_options: TableOptions | None = None,
    **option_fields: Any,
) -> Projection: ...


def check(
    source: TableSource,
    loss: float | str | None = None,
    *,
    curve: TableSource | None = None,
    params: float | str | None = None,
    tokens: float | str | None = None,
    forecast: str | Path | None = None,
    run: str | None = None,
    options: TableOptions | None = None,
    curve_options: TableOptions | None = None,
    **option_fields: Any,
) -> Check | Projection:
    """Checks a sweep folder, or a sweep file with the `loss` of its run as trained elsewhere.

    With a `curve`, it projects that run from the finished runs of `source`. `forecast` is the sweep
    file that froze the run's forecast; the other keywords are those of `scaling_laws.project`.
    """
    options, curve_options = (each or TableOptions() for each in (options, curve_options))
    options = replace(options, **option_fields)
    if curve is None:
        if any([params, tokens, forecast, run]) or not options == curve_options == TableOptions():
            raise UserError("these options describe a run in progress; give its --curve too")
        return _check_frozen(user_path(str(source)), loss)
    if loss is not None:
        raise UserError("--loss is the result of a finished run; give it or --curve, not both")
    if folder := sweep_folder(curve):
        if not (finished := sweep_folder(source)) or any([params, tokens, forecast]):
            raise UserError(f"{curve} is a sweep folder, and goes with only another as SOURCE")
        return _project_chosen(folder, finished, run, options)
    frozen = None
    if forecast:
        _, frozen, _ = _frozen_in(user_path(forecast))
        params, tokens = params or frozen.params, tokens or frozen.tokens
        if params and tokens:
            sizes = {frozen.params_count: parse_quantity(params), "tokens": parse_quantity(tokens)}
            if mismatch := _mismatch(frozen, sizes):
                raise UserError(f"{forecast}: the run {mismatch}")
    if params is None or tokens is None:
        raise UserError("say what the run is: its --params, and the --tokens that it will end at")
    folder = sweep_folder(source)
    return project(
        _table(folder, options, frozen) if folder else source,
        curve,
        params,
        tokens,
        run=run,
        forecast=frozen.estimate if frozen else None,
        options=None if folder else options,
        curve_options=curve_options,
    )


def _check_frozen(path: Path, loss: float | str | None) -> Check:
    if path.is_file():
        return Check((_from_file(path, loss),))
    folder = SweepFolder.open(path)
    if loss is not None:
        raise UserError("--loss goes with a sweep file; a sweep folder has its own results")
    outcomes = []
    for frozen, row in _frozen_runs(folder):
        outcome = _outcome(frozen, row)
        if _is_in_progress(folder, row) and not outcome.mismatch:
            try:
                found = _project_stored(folder, row, frozen, folder, TableOptions())
                outcome = replace(outcome, projection=found)
            except UserError as error:
                outcome = replace(outcome, unprojected=str(error))
        outcomes.append(outcome)
    if not outcomes:
        raise UserError(
            f"{path} has no run with a frozen forecast; submit the file that"
            " `scaling recommend --write FILE` makes, or project a run with --curve"
        )
    return Check(tuple(outcomes))


def _is_in_progress(folder: SweepFolder, row: Json) -> bool:
    """A run that is queued with a curve was interrupted, and will go on."""
    return row["state"] in ("running", "queued") and folder.run(row["run"]).curve.exists()


def _project_chosen(
    folder: SweepFolder, finished: SweepFolder, name: str | None, options: TableOptions
) -> Projection:
    rows = run_rows(folder, folder.runs(), folder.queue())
    found = [row for row in rows if row["run"] == name]
    found = found if name else [row for row in rows if _is_in_progress(folder, row)]
    if len(found) != 1:
        what = f"no run named {name!r}" if name else f"{counted(len(found), 'run')} in progress"
        choices = some([row["run"] for row in found or rows], 30)
        raise UserError(f"{folder.path} has {what}; choose one with --run, from {choices}")
    (row,) = found
    stored = folder.run(row["run"])
    frozen = None
    if content := stored.description.forecast:
        frozen = _forecast(content, stored.path)
        if mismatch := _mismatch(frozen, row):
            raise UserError(f"{row['run']} {mismatch}")
    return _project_stored(folder, row, frozen, finished, options)


def _project_stored(
    folder: SweepFolder,
    row: Json,
    frozen: Forecast | None,
    finished: SweepFolder,
    options: TableOptions,
) -> Projection:
    """Projects a run of `folder` from those of `finished`, which may be the same folder."""
    table = _table(finished, options, frozen)
    if not (table.rows["state"] == "done").any():
        raise UserError(
            f"{finished.path} has no finished run to compare it with; name the sweep that has, as"
            f" in `scaling check SWEEP --curve {folder.path}`"
        )
    own = table.rows[table.rows["run"] == row["run"]] if folder == finished else table.rows[:0]
    peers = table.rows[table.rows["group"].isin(own["group"])]
    if (peers["state"] == "done").any():
        table = replace(table, rows=peers)
    curves = curves_table(folder.path)
    return project_sweep_run(
        curves[curves["run"] == row["run"]],
        row[table.params_count],
        row["tokens"],
        table,
        frozen.estimate if frozen else None,
        finished.path,
    )


def _table(folder: SweepFolder, options: TableOptions, frozen: Forecast | None) -> Table:
    """A sweep's runs and curves, in the loss that was forecast if it has that."""
    runs = runs_table(folder.path)
    if frozen and frozen.loss_name in runs:
        options = replace(options, loss_column=options.loss_column or frozen.loss_name)
    with errors_in(folder.path):
        return replace(read_table(runs, options), curves=curves_table(folder.path))


def outcomes_in(folder: SweepFolder) -> list[Outcome]:
    return [_outcome(frozen, row) for frozen, row in _frozen_runs(folder)]


def _frozen_runs(folder: SweepFolder) -> list[tuple[Forecast, Json]]:
    runs = [run for run in folder.runs() if run.description.forecast]
    forecasts = [_forecast(run.description.forecast, run.path) for run in runs]
    return list(zip(forecasts, run_rows(folder, runs, folder.queue()), strict=True))


def _from_file(path: Path, loss: float | str | None) -> Outcome:
    name, forecast, tokens = _frozen_in(path)
    if loss is None:
        raise UserError(f"{path}: has no result; give its sweep folder instead, or add --loss")
    with errors_in("--loss"):
        if (result := parse_quantity(loss)) <= 0:
            raise UserError(f"{loss} is not a positive number")
    row = {"run": name, "state": "done", "tokens": tokens}
    return _outcome(forecast, row | {"loss": result, forecast.loss_name: result})


def _frozen_in(path: Path) -> tuple[str, Forecast, float | None]:
    """A sweep file's name, and the forecast and tokens of the one run that has a forecast."""
    sweep = read_settings(path, SweepFile)
    with errors_in(path):
        targets = [point.target for point in expand_points(sweep) if point.target.forecast]
        if len(targets) != 1:
            raise UserError(f"has {len(targets)} runs with a forecast, and this needs exactly one")
    return sweep.name, _forecast(targets[0].forecast, path), targets[0].tokens


def _forecast(content: Json | None, place: Path) -> Forecast:
    with errors_in(place):
        forecast = validate(Forecast, content, "forecast")
        if forecast.version > FORECAST_VERSION:
            raise unknown_version("the forecast", forecast.version, FORECAST_VERSION)
    return forecast


def _outcome(forecast: Forecast, row: Json) -> Outcome:
    loss = row.get(forecast.loss_name, row.get("loss")) if row["state"] == "done" else None
    low, high = forecast.estimate.low, forecast.estimate.high
    mismatch = _mismatch(forecast, row)
    return Outcome(
        run=row["run"],
        state=row["state"],
        loss_name=forecast.loss_name,
        predicted=forecast.loss,
        low=low,
        high=high,
        loss=loss,
        error=forecast.loss / loss - 1 if loss else None,
        inside=low <= loss <= high if loss and low < high and not mismatch else None,
        mismatch=mismatch,
    )


def _mismatch(forecast: Forecast, row: Json) -> str | None:
    for name in ("measure", "byte_measure"):
        if (frozen := getattr(forecast, name)) and row.get(name, frozen) != frozen:
            return "was scored on other validation text or another tokenizer than the fitted runs"
    for label, expected, found in (
        ("parameters", forecast.params, row.get(forecast.params_count)),
        ("tokens", forecast.tokens, row.get("tokens")),
    ):
        if expected and found and abs(found / expected - 1) > SAME_RUN:
            return (
                f"has {format_quantity(found)} {label}, and the forecast was for"
                f" {format_quantity(expected)}"
            )
    return None
