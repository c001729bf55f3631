"""The curves of a source's finished runs, and the curve of a run in progress."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, errors_in, suggest
from scaling_base.files import user_path
from scaling_base.layout import some
from scaling_laws.progress.curve import Curve, Measured
from scaling_laws.progress.remaining import Run, TooEarly
from scaling_laws.result import require_one_group
from scaling_laws.tables import columns as names
from scaling_laws.tables.files import numbered, read_cells
from scaling_laws.tables.logs.folder import is_log
from scaling_laws.tables.numbers import texts
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.selection import explained, reasons_to_leave_out
from scaling_laws.tables.states import NEAR_THE_END
from scaling_laws.tables.steps import token_factors
from scaling_laws.tables.table import Table, TableSource, read_table

FEWEST_POINTS = 4
"""Of a finished run's curve."""
FEWEST_UNNAMED_POINTS = 20
"""With neither names nor steps, fewer rows of one size are taken for as many finished runs."""

_NO_CURVES = (
    "has no finished run with a loss curve, and final losses cannot tell what the cooldown will"
    " gain; give a sweep folder, a folder of logs, a W&B project, or a table with run, params,"
    " tokens and loss at each evaluation"
)


@dataclass(frozen=True, eq=False)
class Finished:
    rows: pd.DataFrame
    """One for each run that a law would be fitted to, whether or not it has a curve."""
    runs: list[Run]
    """Those with a curve."""
    results: list[Measured]
    """Their final losses, which may be measured on other text than their curves."""


def finished_runs(table: Table, running: Run, column: str = "loss") -> Finished:
    """The runs that `running` can be compared with. `column` is one of the table's curves."""
    points = table.curves
    if points is None:
        points = table.rows.assign(run=_run_names(table.rows))
    curves = {
        str(name): Curve.of(logged["tokens"], logged[column])
        for name, logged in points.groupby("run")
    }
    fewest = FEWEST_POINTS
    if table.curves is None and "step" not in points and table.rows["run"].is_unique:
        fewest = FEWEST_UNNAMED_POINTS
    if "final" in points and points["final"].all():
        raise UserError(_NO_CURVES)
    rows = table.rows if table.curves is not None else _final_rows(points, curves)
    rows = rows[[not _is_copy(row, curves.get(row["run"]), running) for _, row in rows.iterrows()]]
    rows = rows.assign(reason=reasons_to_leave_out(rows, table.loss_name, ()))
    fitted = rows[rows["reason"] == ""]
    runs = [
        Run(row["run"], row["params"], row["tokens"], curve)
        for _, row in fitted.iterrows()
        if (curve := curves.get(row["run"])) and len(curve.tokens) and not curve.diverged
    ]
    runs = [
        run
        for run in _with_trunks(runs)
        if len(run.curve.tokens) >= fewest and run.share >= NEAR_THE_END
    ]
    if not runs:
        raise UserError(explained(_NO_CURVES, rows))
    require_one_group([str(label) for label in fitted["group"].unique()])
    if table.curves is None:
        results = [run.curve.end() for run in runs]
        return Finished(fitted[fitted["run"].isin([run.name for run in runs])], runs, results)
    losses = fitted.set_index("run")["loss"]
    return Finished(fitted, runs, [Measured(np.log(losses[run.name]), 0) for run in runs])


def _run_names(rows: pd.DataFrame) -> pd.Series:
    """Runs without names stand one after another, and a name may be used for several sizes."""
    keys = [rows[name] for name in ("group", "seed") if name in rows]
    if not rows["run"].is_unique:
        # A size that was derived from FLOPs varies a little along a run.
        keys += [rows["run"], rows["params"].where(rows["derived"] != "params")]
    else:
        keys.append(rows["params"])
        keys.append(rows["tokens"].groupby(keys, dropna=False).diff().le(0))
        keys[-1] = keys[-1].groupby(keys[:-1], dropna=False).cumsum()
    number = rows.groupby(keys, dropna=False).ngroup()
    first = rows["run"].groupby(number).transform("first")
    shared = number.groupby(first).transform("nunique") > 1
    return first.mask(shared, first + " (" + number.astype(str) + ")")


def _final_rows(points: pd.DataFrame, curves: dict[str, Curve]) -> pd.DataFrame:
    """A row for each run, with its peak learning rate and the loss at which its curve ends."""
    rows = points.sort_values("tokens", kind="stable", na_position="first")
    rows = rows.drop_duplicates("run", keep="last").drop(columns="step", errors="ignore")
    if "lr" in rows:
        rows["lr"] = rows["run"].map(points.groupby("run")["lr"].max())
    ends = {
        name: np.inf if curve.diverged else np.exp(curve.end().value)
        for name, curve in curves.items()
        if len(curve.tokens)
    }
    return rows.assign(loss=rows["run"].map(ends).astype(float))


def _is_copy(row: pd.Series, curve: Curve | None, running: Run) -> bool:
    """Whether this is the run in progress itself, which may stand in the same table."""
    ours = running.curve
    if not (curve and len(curve.tokens) and abs(row["params"] / running.params - 1) < 0.01):
        return False
    shared, here, there = np.intersect1d(curve.tokens, ours.tokens, return_indices=True)
    same = np.isclose(curve.log_loss[here], ours.log_loss[there], rtol=0, atol=1e-5)
    # A shorter budget that branched from the same trunk parts from it in its cooldown.
    return len(shared) > 1 and bool(same[:-1].all())


def _with_trunks(runs: list[Run]) -> list[Run]:
    """Gives a cooldown that was logged alone the curve of its trunk, which is no finished run."""
    whole = sorted((run for run in runs if run.first_share < 0.5), key=lambda run: run.tokens)
    trunks = {run.params: run for run in whole}
    branches = [run for run in runs if run.first_share >= 0.5 and run.params in trunks]
    outrun = {run.params for run in branches if run.tokens >= trunks[run.params].tokens}
    return [
        *(run for run in whole if run.params not in outrun or run is not trunks[run.params]),
        *(replace(run, curve=run.curve.after(trunks[run.params].curve)) for run in branches),
    ]


def read_curve(
    source: TableSource, options: TableOptions, run: str | None, preferred: list[str]
) -> tuple[Curve, str]:
    """One run's curve, and the name of its loss: the first of `preferred` that it has, if any."""
    options = replace(options, x="tokens", group_column="none")
    if isinstance(source, pd.DataFrame):
        with errors_in("the curve"):
            return _from_table(_cells_table(numbered(source), options, run, preferred), run)
    if str(source).startswith("wandb:"):
        return _from_wandb(str(source), options, run, preferred)
    if is_log(path := user_path(source)):
        table = read_table(path, options)
        with errors_in(source):
            return _from_table(table, run)
    with errors_in(source):
        return _from_table(_cells_table(read_cells(path, options), options, run, preferred), run)


def _cells_table(
    cells: pd.DataFrame, options: TableOptions, run: str | None, preferred: list[str]
) -> Table:
    """The cells as one run's table, in which a loss that turned to NaN is infinite."""
    columns = [str(column) for column in cells.columns]
    cells = cells.set_axis(columns, axis=1)
    if not (named := names.candidates(columns, "run")):
        cells = cells.assign(run=run or "the run")
    elif cells[named[0]].nunique() < len(cells) or run:
        labels = pd.Series(texts(cells[named[0]]), cells.index)
        cells = cells[labels == _chosen(list(labels.unique()), run)]
    else:  # Each checkpoint has a name of its own.
        cells = cells.drop(columns=named).assign(run="the run")
    if cells.empty:
        raise UserError("has no rows; it needs tokens and loss at each evaluation so far")
    if options.loss_column:
        found = [names.named(columns, options.loss_column, "--curve-loss-column")]
    else:
        logged = [name for name in columns if any(texts(cells[name]))]
        losses = names.loss_candidates(logged)
        found = [name for one in preferred for name in logged if one in (name, names.leaf(name))]
        found = found[:1] or [name for name in losses if names.is_held_out(name)] or losses
    if not found and names.loss_candidates(columns):
        raise TooEarly("it is too early to tell: no loss has been logged")
    if len(found) != 1:
        raise UserError(f"choose the loss with --curve-loss-column, from {some(found or columns)}")
    values = pd.Series(texts(cells[found[0]]), cells.index).str.lower()
    blank = values.isin(["", "nan"])
    trailing = blank[::-1].cummin()[::-1]
    # Where every row had a loss, a missing one has failed. Elsewhere it was not due, unless it is
    # written out in a column that leaves the others blank.
    earlier = values[blank & ~trailing]
    failed = trailing & (values.eq("nan") | earlier.empty) & ("nan" not in set(earlier))
    cells = cells.assign(**{found[0]: cells[found[0]].astype(object).mask(failed, "inf")})
    if not (
        options.tokens_column or names.candidates(columns, "tokens") or token_factors(cells, ".")
    ):
        raise UserError(
            "has no column of tokens; name one with --curve-tokens-column, or give a product such"
            f' as "step*524288". Its columns: {some(columns, 30)}'
        )
    return read_table(cells, replace(options, loss_column=found[0]))


def _from_table(table: Table, run: str | None) -> tuple[Curve, str]:
    rows = table.rows[table.rows["run"] == _chosen(list(table.rows["run"].unique()), run)]
    return Curve.of(rows["tokens"], rows["loss"]), table.loss_name


def _from_wandb(
    source: str, options: TableOptions, run: str | None, preferred: list[str]
) -> tuple[Curve, str]:
    from scaling_laws.tables.wandb_project import WandbProject

    with errors_in(source):
        project = WandbProject(source.removeprefix("wandb:"))
        summaries = project.summaries()
        name = _chosen(list(project.runs), run)
        table = _cells_table(summaries, options, name, preferred)
        _, points = project.with_history(table.rows, table.loss_name, options)
        if points is None:
            raise UserError(f"{name} has logged no tokens with its {table.loss_name}")
    curve = Curve.of(points["tokens"], points["loss"])
    failed = curve.diverged or bool(np.isinf(table.rows["loss"]).any())
    return replace(curve, diverged=failed), table.loss_name


def _chosen(runs: list[str], run: str | None) -> str:
    if run is None and len(runs) != 1:
        raise UserError(f"has {len(runs)} runs; choose one with --run, from {some(runs, 30)}")
    if run is not None and run not in runs:
        raise UserError(f"has no run named {run!r}; {suggest(run, runs[:30])}")
    return runs[0] if run is None else run
