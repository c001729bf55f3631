"""Holds a run's result against the forecast that was frozen before it trained."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from scaling.advise.recommend.run_file import FORECAST_VERSION
from scaling.spec.record import Quantity
from scaling.sweep.file import SweepFile
from scaling.sweep.grid import expand_points
from scaling.sweep.settings_file import read_settings, validate
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Json
from scaling.sweep.store.tables import run_rows
from scaling_base.errors import UserError, errors_in, unknown_version
from scaling_base.files import user_path
from scaling_base.quantities import format_quantity, parse_quantity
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

    def verdict(self) -> str:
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

    def summary(self) -> list[dict[str, Any]]:
        return [asdict(outcome) | {"verdict": outcome.verdict()} for outcome in self.outcomes]

    def statement(self) -> Statement:
        judged = [each for each in self.outcomes if each.inside is not None]
        held = sum(bool(each.inside) for each in judged)
        headline = f"{held} of {len(judged)} forecasts held; nine in ten should."
        if len(judged) < 2:
            headline = f"The forecast {'held' if held else 'missed'}."
        rows = [
            [
                each.run,
                format_loss(each.predicted),
                f"{format_loss(each.low)} to {format_loss(each.high)}"
                if each.low < each.high
                else "",
                format_loss(each.loss or math.nan),
                "" if each.error is None else f"{each.error:+.2%}",
                each.verdict(),
            ]
            for each in self.outcomes
        ]
        return Statement(
            headline if judged else "No forecast can be judged.",
            tables=[[["Run", "Forecast", "90% interval", "Result", "Error", "Verdict"], *rows]],
            notes=[f"{each.run} {each.mismatch}." for each in self.outcomes if each.mismatch],
        )


def check(source: str | Path, loss: float | str | None = None) -> Check:
    """Checks a sweep folder, or a sweep file with the `loss` of its run as trained elsewhere."""
    path = user_path(source)
    if path.is_file():
        return Check((_from_file(path, loss),))
    folder = SweepFolder.open(path)
    if loss is not None:
        raise UserError("--loss goes with a sweep file; a sweep folder has its own results")
    if not (outcomes := outcomes_in(folder)):
        raise UserError(
            f"{source} has no run with a frozen forecast; submit the file that"
            " `scaling recommend --write FILE` makes"
        )
    return Check(tuple(outcomes))


def outcomes_in(folder: SweepFolder) -> list[Outcome]:
    runs = [run for run in folder.runs() if run.description.forecast]
    rows = run_rows(folder, runs, folder.queue())
    return [
        _outcome(_forecast(run.description.forecast, run.path), row)
        for run, row in zip(runs, rows, strict=True)
    ]


def _from_file(path: Path, loss: float | str | None) -> Outcome:
    sweep = read_settings(path, SweepFile)
    with errors_in(path):
        targets = [point.target for point in expand_points(sweep) if point.target.forecast]
        if len(targets) != 1:
            raise UserError(f"has {len(targets)} runs with a forecast, and --loss suits only one")
        if loss is None:
            raise UserError("has no result; give its sweep folder instead, or add --loss")
    with errors_in("--loss"):
        if (result := parse_quantity(loss)) <= 0:
            raise UserError(f"{loss} is not a positive number")
    forecast = _forecast(targets[0].forecast, path)
    row = {"run": sweep.name, "state": "done", "tokens": targets[0].tokens}
    return _outcome(forecast, row | {"loss": result, forecast.loss_name: result})


def _forecast(content: Json | None, place: Path) -> Forecast:
    with errors_in(place):
        forecast = validate(Forecast, content, "forecast")
        if forecast.version > FORECAST_VERSION:
            raise unknown_version("the forecast", forecast.version, FORECAST_VERSION)
    return forecast


def _outcome(forecast: Forecast, row: Json) -> Outcome:
    loss = row.get(forecast.loss_name, row.get("loss")) if row["state"] == "done" else None
    low, high = forecast.low or forecast.loss, forecast.high or forecast.loss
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
