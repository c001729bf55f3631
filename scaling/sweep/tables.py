"""A sweep folder as tables: one row for each run, and the training curves."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.sweep.folder import CURVE_COLUMNS, Json, StoredRun, StoredTrunk, SweepFolder
from scaling.sweep.queue import Order, Queue
from scaling.sweep.variant import group_labels, varying_settings
from scaling_base.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    *("run", "state", "params", "params_nonembedding", "params_total", "tokens", "flops", "loss"),
    *("bits_per_byte", "group", "measure", "byte_measure", "held_out", "family", "objective"),
    *("seed", "lr", "batch_tokens", "width", "depth", "params_encoder", "params_decoder"),
    *("unique_tokens", "gpu", "gpu_hours", "tokens_per_second", "mfu", "cause"),
)


def run_rows(folder: SweepFolder, runs: list[StoredRun], queue: Queue) -> list[Json]:
    """What the files say of each run. Until it ends, its tokens and FLOPs are the planned ones."""
    variants = [run.description["variant"] for run in runs]
    groups, varying = group_labels(variants), varying_settings(variants)
    rows = []
    for run, group, settings in zip(runs, groups, varying, strict=True):
        trunk = run.description["trunk"]
        result = run.result() or _unfinished(run, folder.trunk(trunk), queue.orders.get(trunk))
        result.pop("environment", None)
        row = {"run": run.name, "group": group, **run.description["row"], **result}
        # A user's own option may have the name of one of our columns.
        rows.append(row | {key: value for key, value in settings.items() if key not in COLUMNS})
    return rows


def _unfinished(run: StoredRun, trunk: StoredTrunk, order: Order | None) -> Json:
    if order is None or run.name not in order.runs:
        return {"state": "cancelled"}
    if cause := trunk.failure(order):
        return {"state": "failed", "cause": cause}
    if trunk.was_piloted(order):
        return {"state": "planned"}
    training = trunk.holder() and trunk.read("progress").get("run") == run.name
    return {"state": "running" if training else "queued"}


def rows_to_table(rows: list[Json]) -> "pd.DataFrame":
    import pandas as pd

    columns = dict.fromkeys((*COLUMNS, *(key for row in rows for key in row)))
    return pd.DataFrame(rows, columns=list(columns))


def runs_table(path: Path | str) -> "pd.DataFrame":
    folder = SweepFolder.open(path)
    return rows_to_table(run_rows(folder, folder.runs(), folder.queue()))


def curves_table(path: Path | str) -> "pd.DataFrame":
    """Training loss against tokens and FLOPs. A branch's curve includes its trunk."""
    return _curves([run for run in SweepFolder.open(path).runs() if run.curve.exists()])


def _curves(runs: list[StoredRun]) -> "pd.DataFrame":
    """Parsed as one text, since pandas takes a millisecond to open each of thousands of files."""
    import pandas as pd

    header = ",".join(CURVE_COLUMNS)
    lines = [f"run,{header}"]
    try:
        for run in runs:
            first, *points = run.curve.read_text("utf-8-sig").split() or [""]
            if first != header:
                raise ValueError(f"its header is not {header}")
            lines += [f'"{run.name}",{point}' for point in points]
        table = pd.read_csv(io.StringIO("\n".join(lines)), dtype={"run": str}, index_col=False)
        return table.assign(**{name: pd.to_numeric(table[name]) for name in CURVE_COLUMNS})
    except ValueError as error:
        for run in runs if len(runs) > 1 else ():
            _curves([run])
        raise UserError(f"{runs[0].curve} is damaged ({error}); restore it, or delete it") from None
