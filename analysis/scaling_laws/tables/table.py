"""Any table of runs, in the columns that the rest of the package uses."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, errors_in
from scaling_base.files import user_path
from scaling_laws.cost import Cost
from scaling_laws.tables import columns as names
from scaling_laws.tables.amounts import COUNTS, at_own_cost, choose_count, complete
from scaling_laws.tables.chart_export import is_chart_export, unpivot
from scaling_laws.tables.columns import SCALES
from scaling_laws.tables.conditions import matching
from scaling_laws.tables.files import limit_cells, numbered, read_cells, with_distinct_names
from scaling_laws.tables.groups import group_labels, grouping_columns, without_setting
from scaling_laws.tables.logs.folder import is_log, read_logs
from scaling_laws.tables.numbers import amounts_in, flags, numbers, table_mark, texts
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.sizes import with_sizes
from scaling_laws.tables.states import NEAR_THE_END, read_states
from scaling_laws.tables.steps import UnclearBatch, join_logs, product_of, token_factors

TableSource = str | Path | pd.DataFrame

_MOST_FLOPS_PER_SECOND = 5e15
_FLAG_DEFAULTS = {"final": True, "held_out": False, "diverged": False}


@dataclass(frozen=True, eq=False)
class Table:
    rows: pd.DataFrame
    """run, params, tokens, flops, loss and group, then whatever else the source has.

    Column `derived` names the amount, if any, that was worked out from the other two.
    """
    params_count: str = "params"
    loss_name: str = "loss"
    notes: tuple[str, ...] = ()
    curves: pd.DataFrame | None = None
    x: str | None = None
    """The column of `rows` that `TableOptions.x` names. Params, tokens and flops may be NaN."""


def read_table(source: TableSource, options: TableOptions | None = None) -> Table:
    """Reads a file, a folder of logs, a DataFrame or `wandb:ENTITY/PROJECT`."""
    options = options or TableOptions()
    if isinstance(source, pd.DataFrame):
        with errors_in("the DataFrame"):
            limit_cells(*source.shape)
        return _standardise(numbered(source), options)
    with errors_in(source):
        if str(source).startswith("wandb:"):
            from scaling_laws.tables.wandb_project import WandbProject

            project = WandbProject(str(source).removeprefix("wandb:"))
            table = _standardise(project.summaries(), options)
            rows, curves = project.with_history(table.rows, table.loss_name, options)
            return replace(table, rows=rows, curves=curves)
        if is_log(path := user_path(source)):
            return _from_logs(path, options)
        return _standardise(read_cells(path, options), options)


def _from_logs(path: Path, options: TableOptions) -> Table:
    cells, loss_column, notes = read_logs(path, options)
    table = _standardise(cells, replace(options, loss_column=loss_column))
    rows = table.rows
    # One run alone has only its checkpoints to be fitted by.
    if rows["run"].nunique() > 1:
        end = rows["run"].map(cells["step"].groupby(cells["run"]).max())
        is_last = ~rows["run"].duplicated(keep="last")
        rows = rows.assign(final=is_last & (rows["step"] >= NEAR_THE_END * end))
    return replace(table, rows=rows, notes=(*notes, *table.notes))


def read_points(
    source: TableSource, options: TableOptions, cost: Cost, least: float = 0
) -> pd.DataFrame:
    """Sizes and budgets above `least` to predict at, in their order: a table that needs no loss."""
    is_frame = isinstance(source, pd.DataFrame)
    with errors_in("--at" if is_frame else source):
        cells = numbered(source) if is_frame else read_cells(Path(source), TableOptions())  # type: ignore[arg-type]
        cells = with_distinct_names(cells)
        present = {names.plain(column) for column in cells.columns}
        absent = {
            f"{role}_column": None
            for role in SCALES
            if names.plain(getattr(options, f"{role}_column") or "") not in present
        }
        options = replace(options, **absent)  # type: ignore[arg-type]
        roles = _roles(cells, options)
        losses = names.loss_candidates(list(cells.columns))
        mark = table_mark(cells[losses[0]]) if losses else "."
        points, x, _ = _amounts(cells, roles, options, mark, np.ones(len(cells), bool))
        choose_count(points, complete(points, cost), options.count)
        points = points.drop(columns="derived").set_axis(cells.index)
        for role in [x] if x else ["params", "tokens"]:
            if len(bad := points.index[~(np.isfinite(points[role]) & (points[role] > least))]):
                raise UserError(f"row {bad[0]} has no {'' if least else 'positive '}{role}")
        if x and options.x:
            points[options.x] = points[x]
        if "group" in present:
            points["group"] = texts(cells[names.named(list(cells.columns), "group", "--at")])
        return points.reset_index(drop=True)


def _standardise(cells: pd.DataFrame, options: TableOptions) -> Table:
    cells, notes = with_distinct_names(cells), list[str]()
    if cells.empty:
        raise UserError("has no rows of runs")
    if is_chart_export(cells):
        cells, notes = unpivot(cells, options)
    if options.sizes:
        cells = with_sizes(cells, options.sizes)
    roles = _roles(cells, options)
    loss_column = _loss_column(cells, options, notes)
    mark = table_mark(cells[loss_column])
    loss, _ = numbers(cells[loss_column], mark)
    if not np.isfinite(loss).any() and "state" not in roles:
        raise UserError(f"column {loss_column} holds no numbers; choose another with --loss-column")
    if names.is_perplexity(loss_column):
        loss = np.log(loss, where=loss > 0, out=loss.copy())
        notes.append(f"{loss_column} is a perplexity, so its logarithm is fitted as the loss.")

    rows, x, product = _amounts(cells, roles, options, mark, np.isfinite(loss))
    if product:
        notes.append(f"Tokens that the table does not give were taken as {' × '.join(product)}.")
    unnamed = [f"row {line}" for line in cells.index]
    rows["run"] = [name or row for name, row in zip(rows.get("run", unnamed), unnamed, strict=True)]
    rows["loss"], cells = loss, cells.reset_index(drop=True)
    # Where most rows have a `final_loss`, each is a run of its own, whatever its name.
    if "final" not in loss_column.lower() or np.isnan(loss).mean() > 0.5:
        rows, filled = join_logs(rows, x)
        cells = cells.loc[rows.index]
        if filled:
            notes.append(f"Amounts that were not logged with each {loss_column} follow its step.")
    if (states := read_states(cells, rows, options.finished)) is not None:
        rows["state"] = states
    count = complete(rows, Cost())
    if "flos" in roles.get("flops", "") and rows["derived"].isin(SCALES[:2]).any():
        notes.append(
            "transformers counts total_flos on non-embedding parameters, so what is derived from it"
            " holds for that count of params."
        )

    if x and names.is_sweep_table(cells.columns) and "group" in cells:
        cells["group"] = without_setting(cells["group"], x)
    apart, pooled = grouping_columns(cells, rows, loss_column, options.group_column, x)
    rows["group"] = group_labels(cells[apart], rows["loss"].notna(), options.group_column)
    rows = _with_other_columns(rows, cells, [*roles.values(), loss_column], mark, x)
    if loss_column == "bits_per_byte":
        rows[loss_column] = rows["loss"]
    for _, group in rows.groupby("group"):
        if group["derived"].ne("").any():
            rows.loc[group.index, list(SCALES)] = at_own_cost(group)
    count = choose_count(rows, count, options.count)
    if options.where:
        # A condition may name a column as the file does, or as the result does.
        both = pd.concat([cells, rows.drop(columns=cells.columns, errors="ignore")], axis=1)
        keep = matching(both, rows["group"], options.where, mark)
        rows, cells = rows[keep], cells[keep]
        rows = rows.assign(
            group=group_labels(cells[apart], rows["loss"].notna(), options.group_column)
        )
    named_count = options.params_column if count == "params" else None
    return Table(
        rows.reset_index(drop=True), named_count or count, loss_column, (*notes, *pooled), x=x
    )


def _with_other_columns(
    rows: pd.DataFrame, cells: pd.DataFrame, used: list[str], mark: str, x: str | None
) -> pd.DataFrame:
    if names.is_sweep_table(cells.columns):
        settings = [name for name in names.NOT_IN_SWEEPS if name != x]
        cells = cells.rename(columns={name: f"{name} (setting)" for name in settings})
    others = [
        _plainest(cells[column], mark) for column in cells.columns if column not in (*rows, *used)
    ]
    first = ["run", *SCALES, "loss", "group"]
    return pd.concat([rows[first], rows.drop(columns=first), *others], axis=1).copy()


def _amounts(
    cells: pd.DataFrame, roles: dict[str, str], options: TableOptions, mark: str, needed: np.ndarray
) -> tuple[pd.DataFrame, str | None, list[str]]:
    """Each role's values; the name of the `--x` column; and any factors that gave tokens."""
    rows, factors = _values(cells, roles, mark, needed), list[str]()
    if options.tokens_column and "tokens" not in roles:
        rows["tokens"] = product_of(cells, options.tokens_column.split("*"), mark)
    elif not options.tokens_column and not names.is_sweep_table(cells.columns):
        factors = _fill_tokens(cells, rows, mark, bool(options.x))
    has = {"params": not set(COUNTS.values()).isdisjoint(rows)}
    missing = [role for role in SCALES if not has.get(role, role in rows)]
    if len(missing) > 1 and not options.x:
        raise UserError(
            f"needs two of params, tokens and flops, and has no column for {' or '.join(missing)};"
            f" name one with {' or '.join(f'--{role}-column' for role in missing)}"
            + (', or give a product, as in --tokens-column "step*524288"' if has["params"] else "")
            + f". Its columns: {_listed(list(cells.columns))}"
        )
    return rows, _read_x(cells, rows, roles, options, mark, needed), factors


def _fill_tokens(cells: pd.DataFrame, rows: pd.DataFrame, mark: str, optional: bool) -> list[str]:
    """Fills missing tokens with steps × batch, unless the rest of the table speaks against it."""
    stated = rows.reindex(columns=["tokens", "flops", *COUNTS.values()])
    stated = stated.where(stated > 0)
    tokens, size = stated["tokens"], stated[list(COUNTS.values())].bfill(axis=1).iloc[:, 0]
    if tokens.notna().all():
        return []
    try:
        factors = token_factors(cells, mark)
    except UnclearBatch:
        if optional or stated[["tokens", "flops"]].notna().any(axis=None):
            return []
        raise
    product = pd.Series(product_of(cells, factors, mark), rows.index)
    if not factors or not (product[tokens.isna()] > 0).any():
        return []
    if tokens.notna().any():
        agrees = (product / tokens).dropna().between(0.98, 1.02).mean() > 0.9
    else:
        ratio = (stated["flops"] / size / product).dropna()
        agrees = ratio.empty or 3.5 < ratio.median() < 11.5
    if not agrees:
        return []
    rows["tokens"] = tokens.fillna(product)
    return factors


def _roles(cells: pd.DataFrame, options: TableOptions) -> dict[str, str]:
    """The column for each role that the table fills."""
    columns = list(cells.columns)
    roles = {
        role: names.named(columns, name, f"--{role}-column")
        for role in SCALES
        if (name := getattr(options, f"{role}_column"))
        and (name in columns or not (name.lower() == "none" or (role == "tokens" and "*" in name)))
    }
    unclaimed = [column for column in columns if column not in roles.values()]
    for role in names.ROLES:
        if role in SCALES and getattr(options, f"{role}_column"):
            continue
        if names.is_sweep_table(columns):
            found = [role] if role in unclaimed and role not in names.NOT_IN_SWEEPS else []
        else:
            found = names.candidates(columns if role == "step" else unclaimed, role)
        if role == "flops":
            while rates := [name for name in found if _is_throughput(cells[name])]:
                unclaimed = [column for column in unclaimed if column not in rates]
                found = names.candidates(unclaimed, role)
        found += [f"{name} (2)" for name in found if f"{name} (2)" in columns]
        if role in SCALES and any(not cells[name].equals(cells[found[0]]) for name in found[1:]):
            raise UserError(
                f"several columns could be {role}; choose with --{role}-column: {_listed(found)}"
            )
        if found:
            roles[role] = found[0]
    return roles


def _is_throughput(column: pd.Series) -> bool:
    """Trainers log a GPU's FLOP/s as `tflops` or `throughput/flops`: much the same in all runs."""
    if not re.search(
        r"(^|_)(tflops|(throughput|perf|speed)_\w?flops)$", names.plain(str(column.name))
    ):
        return False
    low, high = pd.Series(amounts_in(column, ".")).quantile([0.1, 0.9])
    return bool(high < min(10 * low, _MOST_FLOPS_PER_SECOND))


def _loss_column(cells: pd.DataFrame, options: TableOptions, notes: list[str]) -> str:
    columns = list(cells.columns)
    if options.loss_column:
        return names.named(columns, options.loss_column, "--loss-column")
    if names.is_sweep_table(columns):
        return "loss"
    found = names.loss_candidates(columns)
    found += [f"{name} (2)" for name in found if f"{name} (2)" in {*columns} - {*found}]
    if not found:
        raise UserError(f"has no loss column; name it with --loss-column, from {_listed(columns)}")
    if len(found) > 1:
        raise UserError(
            f"has {len(found)} columns that could be the loss; choose one with --loss-column:\n  "
            + "\n  ".join(found)
        )
    rest = [column for column in columns if column != found[0] and "loss" in column.lower()]
    if rest := [column for column in rest if not names.plain(column).startswith("task_loss")]:
        notes.append(
            f"Column {found[0]} is fitted; --loss-column chooses another: {_listed(rest)}."
        )
    return found[0]


def _values(
    cells: pd.DataFrame, roles: dict[str, str], mark: str, needed: np.ndarray
) -> pd.DataFrame:
    """Each role's values. Text in place of an amount is refused in the `needed` rows."""
    rows = pd.DataFrame(index=range(len(cells)))
    for role, column in roles.items():
        if role == "run":
            rows[role] = texts(cells[column])
        elif role in _FLAG_DEFAULTS:
            rows[role] = flags(cells[column], column, _FLAG_DEFAULTS[role])
        elif role != "state":
            values, unreadable = numbers(cells[column], mark)
            row = next((row for row in unreadable if needed[row]), None)
            if role in names.AMOUNTS and row is not None:
                raise UserError(
                    f"row {cells.index[row]}, column {column}: {unreadable[row]!r} is not a number;"
                    " write it like 124M, 2.5B, 1e21 or 1,300,000"
                )
            if role == "unique_tokens":
                values = np.where(values > 0, values, np.nan)  # 0 and -1 stand for no limit
            if np.isfinite(values).any() or role in SCALES:
                rows[role] = values * _unit(cells[column], role)
    return rows


def _read_x(
    cells: pd.DataFrame,
    rows: pd.DataFrame,
    roles: dict[str, str],
    options: TableOptions,
    mark: str,
    needed: np.ndarray,
) -> str | None:
    """Adds the column of `--x` to the rows, and gives its name there."""
    if not options.x:
        return None
    stems = {names.split_unit(column)[0]: column for column in cells.columns}
    known = list(dict.fromkeys([*rows.select_dtypes("number").columns, *SCALES]))
    column = names.named([*cells.columns, *known, *stems], options.x, "--x")
    if column not in cells and column not in known:
        column = stems[column]
    if role := next((role for role in known if column == roles.get(role, role)), None):
        return role
    if column in known:
        return column
    stem, unit = names.split_unit(column)
    name = column if unit == 1 else stem
    rows[name] = _values(cells, {"tokens": column}, mark, needed)["tokens"]
    roles[name] = column
    return name


def _unit(column: pd.Series, role: str) -> float:
    unit = names.split_unit(str(column.name))[1] if role in names.AMOUNTS else 1
    if unit != 1 and any(cell[-1:].lower() in tuple("kmbgt") for cell in texts(column)):
        raise UserError(f"column {column.name} has a unit in its name and in its values; keep one")
    return unit


def _plainest(column: pd.Series, mark: str) -> pd.Series:
    """Numbers if every cell is one, and otherwise text."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    cells = pd.Series(texts(column), column.index, name=column.name)
    if "measure" in str(column.name) or numbers(column.head(20), mark)[1] or cells.eq("").all():
        return cells
    values, unreadable = numbers(column, mark)
    return cells if unreadable else pd.Series(values, column.index, name=column.name)


def _listed(columns: list[str]) -> str:
    return ", ".join(columns[:30]) + (", ..." if len(columns) > 30 else "")
