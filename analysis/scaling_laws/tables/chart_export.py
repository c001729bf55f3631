"""W&B's export of a chart: one x column, then `RUN - METRIC` for each run, with twins."""

import pandas as pd

from scaling_base.errors import UserError
from scaling_laws.tables.columns import candidates
from scaling_laws.tables.numbers import texts
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.sizes import sizes_in_names


def is_chart_export(cells: pd.DataFrame) -> bool:
    return any(" - " in name and name.endswith("__MIN") for name in cells.columns)


def unpivot(cells: pd.DataFrame, options: TableOptions) -> tuple[pd.DataFrame, list[str]]:
    """A row for each run and x, of which each run's last is final; and notes for the user."""
    axis, *series = cells.columns
    runs: dict[str, dict[str, list[str]]] = {}
    for name in series:
        if " - " in name and not name.endswith(("__MIN", "__MAX", " - _step")):
            run, metric = name.rsplit(" - ", 1)
            runs.setdefault(run, {})[metric] = texts(cells[name])
    frames = []
    for run, metrics in runs.items():
        frame = pd.DataFrame(metrics, cells.index)
        frames.append(frame[(frame != "").any(axis=1)].join(cells[axis]).assign(run=run))
    rows = pd.concat(frames)
    columns = list(rows.columns)
    if not (options.tokens_column or candidates(columns, "tokens") or candidates(columns, "flops")):
        raise UserError(
            f"is a W&B chart against {axis}, which says nothing of tokens; export the runs table,"
            " or the chart with tokens as its x axis, or give wandb:ENTITY/PROJECT"
        )
    rows["final"] = ~rows["run"].duplicated(keep="last").to_numpy()
    if options.params_column or options.sizes or candidates(columns, "params"):
        return rows, []
    rows, note = sizes_in_names(rows, runs)
    return rows, [note]
