"""Times each command from its start, and its Python twin, on small, usual and ten-times inputs.

python benchmarks/commands.py [COMMAND...]

Losses and weights are made up, so nothing trains.
"""

import itertools
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml

import scaling
from scaling.launch.backends.local import LocalBackend
from scaling.sweep.store.folder import StoredRun, SweepFolder
from scaling.sweep.store.records import Result, Score

GRIDS = {"small": (4, 3, 1), "usual": (10, 10, 5), "ten times": (25, 20, 10)}
"""Sizes, budgets and seeds."""
TEXT_BYTES = {"small": 40_000, "usual": 400_000, "ten times": 4_000_000}
MODELS = {"small": "100K", "usual": "1M", "ten times": "10M"}
PROFILE = Path(__file__).resolve().parents[1] / "slurm" / "h100.yaml"
PROMPT = "def main():"
NOISE = np.random.default_rng(0)


def generate() -> str:
    from scaling.infer.decoding import Decoding

    return scaling.generate_text(scaling.load_run(Path("model")), PROMPT, Decoding())


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir="."))


TWINS: dict[str, Callable[[], object] | None] = {
    "--help": None,
    "data text --vocab 512 --out set": lambda: scaling.prepare_data("text", new_folder(), 512),
    "plan sweep.yaml --cluster h100.yaml": lambda: scaling.plan("sweep.yaml", "h100.yaml").runs,
    "submit sweep.yaml --cluster h100.yaml --out new --dry-run": lambda: scaling.submit(
        "sweep.yaml", "new", "h100.yaml", dry_run=True
    ),
    "status sweep": lambda: scaling.status("sweep"),
    "logs sweep": lambda: scaling.logs("sweep"),
    "cancel sweep": lambda: scaling.cancel("sweep"),
    "export sweep": lambda: scaling.export("sweep"),
    "export sweep --curves": lambda: scaling.export("sweep", curves=True),
    "check sweep": lambda: scaling.check("sweep"),
    "fit sweep": lambda: scaling.fit("sweep"),
    "fit runs.csv --out fit.json": lambda: scaling.fit("runs.csv"),
    "predict fit.json --params 7B --tokens 1T": lambda: scaling.predict("fit.json", 7e9, 1e12),
    "recommend fit.json --flops 1e22": lambda: scaling.recommend("fit.json", flops=1e22),
    "report fit.json --out report.html": lambda: scaling.report("fit.json", "report.html"),
    "next fit.json --flops 1e22 --spend-flops 1e20": lambda: scaling.next_runs(
        "fit.json", 1e22, spend_flops=1e20
    ),
    "compare runs.csv rival.csv": lambda: scaling.compare("runs.csv", "rival.csv"),
    "tune rates.csv": lambda: scaling.tune("rates.csv"),
    f"generate model '{PROMPT}'": generate,
    f"attention model '{PROMPT}'": lambda: scaling.attention_maps(
        scaling.load_run(Path("model")), PROMPT
    ),
    "convert model --out converted": lambda: scaling.convert_run(Path("model"), None, new_folder()),
}


def made_up_loss(params: float, tokens: float) -> float:
    return (1.8 + 480 / params**0.35 + 2100 / tokens**0.37) * NOISE.lognormal(0, 0.003)


def finished_runs(name: str, **sweep: object) -> Iterator[StoredRun]:
    """Writes NAME.yaml, and its runs in the folder NAME."""
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"name": name, **sweep}))
    with patch.object(LocalBackend, "start"):
        submitted = scaling.submit(f"{name}.yaml", name).submitted
    for run in map(SweepFolder.open(name).run, submitted):
        row = run.description.row
        run.save_score(row.measure, Score(loss=made_up_loss(row.params, row.tokens)))
        run.finish(Result(state="done"))
        yield run


def write_sweep(sizes: int, budgets: int, seeds: int) -> None:
    Path("web").mkdir()
    with Path("web/train.bin").open("wb") as file:
        file.truncate(200 * 10**9)  # Sparse, so it takes no room.
    np.random.default_rng(0).integers(50_257, size=2**21, dtype="u2").tofile("web/val.bin")
    held_out = {"params": "1B", "tokens": "30B", "held_out": True, "forecast": {"loss": 2.4}}
    list(finished_runs("sweep", data="web", runs=[held_out]))
    grid = {
        "params": np.geomspace(3e7, 6e8, sizes).round().tolist(),
        "tokens": np.geomspace(1e9, 2e10, budgets).round().tolist(),
        "seed": list(range(seeds)),
    }
    for run in finished_runs("sweep", data="web", grid=grid):
        row, steps = run.description.row, run.description.steps
        curve = np.outer(np.geomspace(0.01, 1, 100), [steps, row.tokens, row.flops]).round()
        run.write_curve([*point, made_up_loss(row.params, point[1])] for point in curve.tolist())


def write_tables(sizes: int, budgets: int, seeds: int) -> None:
    axes = np.geomspace(3e7, 6e8, sizes), np.geomspace(1e9, 2e10, budgets), range(seeds)
    runs = pd.DataFrame(itertools.product(*axes), columns=["params", "tokens", "seed"])
    for name, gain in (("rival", 1.2), ("runs", 1)):
        runs["loss"] = list(map(made_up_loss, gain * runs["params"], gain * runs["tokens"]))
        runs.to_csv(f"{name}.csv", index=False)
    rates = runs.drop(columns="seed").assign(lr=np.resize([1e-3, 2e-3, 4e-3], len(runs)))
    rates["tokens"] = 20 * rates["params"]
    rates["loss"] = list(map(made_up_loss, rates["params"], rates["tokens"]))
    rates["loss"] += np.log(rates["lr"] / 2e-3) ** 2 / 20
    rates.to_csv("rates.csv", index=False)


def write_text(size: int) -> None:
    from scaling.data.prepare import standard_library_files

    Path("text").mkdir()
    for number, file in enumerate(standard_library_files()):
        size -= Path("text", f"{number}.txt").write_bytes(Path(file).read_bytes()[:size])
        if not size:
            break


def write_model(params: str, corpus: Path) -> None:
    from safetensors.torch import save_model

    from scaling.model import build_model

    data = {"path": str(corpus), "max_epochs": 100_000}
    grid = {"params": params, "tokens_per_param": 20}
    for run in finished_runs("model", data=data, model={"context": 64}, grid=grid):
        save_model(build_model(run.spec.model), str(run.weights))


def seconds(call: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU time."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    call()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def time_commands(commands: list[str], warm: bool) -> Iterator[tuple[tuple[float, float], ...]]:
    for command in commands:
        words = [Path(sys.executable).with_name("scaling"), *shlex.split(command)]
        times = [seconds(partial(subprocess.run, words, check=True, capture_output=True))]
        if twin := TWINS[command]:
            if not warm:
                twin()
            times.append(seconds(twin))
        yield tuple(times)


def main(names: list[str]) -> None:
    commands = [command for command in TWINS if not names or command.split()[0] in names]
    needed = {word for command in commands for word in command.split()}
    columns = []
    with tempfile.TemporaryDirectory() as scratch:
        for size, grid in GRIDS.items():
            Path(scratch, size).mkdir()
            with chdir(Path(scratch, size)):
                Path("h100.yaml").write_bytes(PROFILE.read_bytes())
                write_tables(*grid)
                write_text(TEXT_BYTES[size])
                with patch("os.fsync"):
                    if needed & {"sweep", "sweep.yaml"}:
                        write_sweep(*grid)
                if "model" in needed:
                    corpus = Path(scratch, "corpus")
                    scaling.prepare_data(Path(scratch, "small", "text"), corpus, 512)
                    write_model(MODELS[size], corpus)
                if "fit.json" in needed and "fit" not in needed:
                    scaling.fit("runs.csv").save("fit.json")
                columns.append(list(time_commands(commands, warm=bool(columns))))
    for clock, title in enumerate(("Seconds", "CPU-seconds")):
        print(f"\n| {title}: command (Python) | {' | '.join(GRIDS)} |\n|---|---|---|---|")
        for command, *row in zip(commands, *columns, strict=True):
            cells = [
                f"{own[clock]:.2f}" + "".join(f" ({each[clock]:.2f})" for each in twin)
                for own, *twin in row
            ]
            print(f"| `{command}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
