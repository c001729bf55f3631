"""`scaling fit` on tables at and past the stated limits, under a cap of 4 GB.

python benchmarks/table_limits.py [NAME...]
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from scaling_laws.tables.files import MAX_CELLS, MAX_ROWS

CAP_BYTES = 4 * 10**9


def runs(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    params = np.round(10 ** rng.uniform(7, 9, count))
    tokens = np.round(params * 10 ** rng.uniform(0.7, 2, count))
    loss = (1.7 + 406 / params**0.34 + 410 / tokens**0.28) * rng.lognormal(0, 0.003, count)
    return pd.DataFrame({"params": params, "tokens": tokens, "loss": loss.round(5)})


def curves(rows: int, columns: int) -> pd.DataFrame:
    """A hundred runs' checkpoints, with further columns of noise."""
    points = rows // 100
    table = runs(100).loc[np.repeat(range(100), points)].rename_axis("run").reset_index()
    table["step"] = np.tile(np.arange(1, points + 1), 100)
    table["tokens"] = (table["tokens"] * table["step"] / points).round()
    table["loss"] = (table["loss"] * (points / table["step"]) ** 0.05).round(5)
    noise = np.random.default_rng(0).random((rows, columns - table.shape[1])).round(6)
    return table.join(pd.DataFrame(noise).add_prefix("m"))


def events(folder: Path) -> None:
    """Twenty runs of 5,000 steps, with three scalars at each."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    for name, run in runs(20).iterrows():
        writer = EventFileWriter(str(folder / f"run{name}"), max_queue_size=10_000)
        for step in range(1, 5001):
            share = step / 5000
            logged = run * pd.Series({"params": 1, "tokens": share, "loss": share**-0.05})
            for tag, value in logged.items():
                writer.add_event(
                    Event(step=step, summary={"value": [{"tag": tag, "simple_value": value}]})
                )
        writer.close()


def fullest(write: str, **options: object) -> Callable[[Path], object]:
    columns = MAX_CELLS // MAX_ROWS if write != "to_json" else 16
    return lambda path: getattr(curves(MAX_ROWS, columns), write)(path, **options)


TABLES: dict[str, Callable[[Path], object]] = {
    "most_runs.csv": lambda path: runs(MAX_ROWS).to_csv(path, index=False),
    "most_cells.csv": fullest("to_csv", index=False),
    "most_cells.parquet": fullest("to_parquet"),
    "most_bytes.jsonl": fullest("to_json", orient="records", lines=True),
    "most_bytes.json": fullest("to_json", orient="records"),
    "too_many_rows.csv": lambda path: path.write_text("N,D,loss\n" + "1e8,2e9,3.1\n" * 7_000_000),
    "events": events,
}


def measure(path: Path) -> str:
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [sys.executable, "-c", "from scaling.cli.app import main; main()", "fit", path],
            stdout=output,
            stderr=output,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES)),
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        lines = output.read().replace(f"{path}: ", "").splitlines()
    seconds, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    return f"{seconds:6.1f} CPU s {gigabytes:5.2f} GB  {lines[-1 if status else 0][:90]}"


if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        with tempfile.TemporaryDirectory() as scratch:
            # Written by a child, so that its memory is not counted as the command's.
            writer = multiprocessing.get_context("fork").Process(
                target=TABLES[name], args=[path := Path(scratch, name)]
            )
            writer.start()
            writer.join()
            print(f"{name:20}{measure(path)}", flush=True)
