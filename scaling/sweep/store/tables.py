"""A sweep folder as tables: one row for each run, and the training curves."""

import io
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.sweep.store.folder import CURVE_COLUMNS, StoredRun, SweepFolder
from scaling.sweep.store.queue import Queue
from scaling.sweep.store.records import Json, Progress
from scaling.sweep.store.variant import group_labels, setting_columns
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
    described = [run.description for run in runs]
    # A set's measure is a column where its name has stood for different texts.
    named = Counter(
        name for name, _ in {item for run in described for item in run.measures.items()}
    )
    rows = []
    for run, group, settings in zip(
        runs, group_labels(described), setting_columns(described), strict=True
    ):
        row = {
            "run": run.name,
            "group": group,
            **run.description.row.model_dump(exclude_unset=True),
        }
        # A user's own option may have the name of one of our columns.
        row |= {key: value for key, value in settings.items() if key not in COLUMNS}
        for suffix, measure in run.description.measures.items():
            if suffix and named[suffix] > 1:
                row[f"measure{suffix}"] = measure
        rows.append(row | state_columns(folder, run, queue))
    return rows


def state_columns(folder: SweepFolder, run: StoredRun, queue: Queue) -> Json:
    """Its state, and as much as it has of its result and scores."""
    outcome, trunk = run.outcome(), folder.trunk(run.description.trunk)
    if outcome and (outcome["state"] == "diverged" or _is_scored(run, outcome)):
        return outcome
    task = queue.tasks.get(trunk.name)
    if task is None or run.name not in task.runs:
        return outcome if "loss" in outcome else outcome | {"state": "cancelled"}
    if cause := trunk.failure(task):
        return outcome | {"state": "failed", "cause": cause}
    if trunk.was_piloted(task):
        return outcome | {"state": "planned"}
    if outcome:
        return outcome | {"state": "queued", "cause": "it is trained, and still to be scored"}
    running = trunk.holder() and (progress := trunk.read(Progress)) and progress.run == run.name
    return {"state": "running" if running else "queued"}


def _is_scored(run: StoredRun, outcome: Json) -> bool:
    return all(
        f"loss{it}" in outcome or f"chance{it}" in outcome for it in run.description.measures
    )


def rows_to_table(rows: list[Json]) -> "pd.DataFrame":
    import pandas as pd

    columns = dict.fromkeys((*COLUMNS, *(key for row in rows for key in row)))
    table = pd.DataFrame(rows, columns=list(columns))
    # A further score that is late, or has failed, must not take a run out of the fits.
    return table.assign(state=table["state"].mask(table["loss"].notna(), "done"))


def runs_table(path: Path | str) -> "pd.DataFrame":
    folder = SweepFolder.open(path)
    return rows_to_table(run_rows(folder, folder.runs(), folder.queue()))


def curves_table(path: Path | str) -> "pd.DataFrame":
    """Training and validation loss by tokens and FLOPs. A branch's curve includes its trunk."""
    return _curves([run for run in SweepFolder.open(path).runs() if run.curve.exists()])


def _curves(runs: list[StoredRun]) -> "pd.DataFrame":
    """Parsed as one text, since pandas takes a millisecond to open each of thousands of files."""
    import pandas as pd

    header = ",".join(CURVE_COLUMNS)
    lines = [f"run,{header}"]
    try:
        for run in runs:
            first, *points = run.curve.read_text("utf-8-sig").split() or [""]
            if first not in (header, header.removesuffix(",validation_loss")):  # As in format 1.
                raise ValueError(f"its header is not {header}")
            lines += [f'"{run.name}",{point}' for point in points]
        table = pd.read_csv(io.StringIO("\n".join(lines)), dtype={"run": str}, index_col=False)
        return table.assign(**{name: pd.to_numeric(table[name]) for name in CURVE_COLUMNS})
    except ValueError as error:
        for run in runs if len(runs) > 1 else ():
            _curves([run])
        raise UserError(f"{runs[0].curve} is damaged ({error}); restore it, or delete it") from None
