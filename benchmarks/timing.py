"""Times a trunk through `submit`, and the same runs in the baseline, in the same terms."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import Bench, finished, trunk_note

from scaling.launch.planning.estimate import PlacedTrunk, plan
from scaling.launch.usage import spent_gpu_hours
from scaling.spec.run import RunSpec
from scaling.sweep.store.records import Json, Speed

LLAMA = {"qk_norm": False}
"""Our default model without the one thing that Llama lacks."""
LOSS_TOLERANCE = 0.02
PROBE_FLOPS = 1.5e15


@dataclass(frozen=True)
class Costs:
    """One side's seconds for one model."""

    start: float
    """A process, its imports and its device."""
    first_run: float
    """What the first run takes beyond a later one, which is mostly compilation."""
    each_run: float
    """A run's time outside its steps: building or restoring, scoring and saving."""
    step: float
    score: float
    save: float
    peak_gpu_bytes: int | None
    loss: float

    @classmethod
    def of(cls, total: float, runs: list[Json], last: Json) -> "Costs":
        step = last["seconds_per_step"]
        first, later = (run["seconds"] - run["steps"] * step for run in runs)
        start = total - sum(run["seconds"] for run in runs)
        rest = (last[name] for name in ("score_seconds", "save_seconds", "peak_gpu_bytes"))
        return cls(start, first - later, later, step, *rest, runs[-1]["loss"])

    def seconds(self, runs: int, steps: int, checkpoint_seconds: float) -> float:
        training = steps * self.step
        saving = training // checkpoint_seconds * self.save
        return self.start + self.first_run + runs * self.each_run + training + saving


def probe(bench: Bench, model: Json, params: str, **keys: Any) -> Callable[[], Path]:
    """Writes, each time it is called, two short runs of a model at its default batch."""
    keys |= {"data": bench.wide_text(), "model": {"context": bench.pick(1024, 32)} | model}
    (trunk,) = plan(bench.sweep(**keys, grid={"params": params, "tokens_per_param": 5})).trunks
    batch = trunk.trunk.runs[0].row.batch_tokens
    steps = bench.pick(min(max(16, int(PROBE_FLOPS / trunk.trunk.flops_per_step)), 600), 40)
    train = {"lr": 6e-4, "batch_tokens": batch, "warmup_tokens": steps // 4 * batch}
    grid = {"params": params, "tokens": [steps // 2 * batch, steps * batch]}
    return lambda: bench.sweep(**keys, train=train, grid=grid)


def ours(bench: Bench, sweep: Path) -> Costs:
    (placed,) = plan(sweep).trunks
    with bench.training(sweep) as folder:
        rows = finished(folder)
    runs, reached = [], 0
    for run, row in zip(placed.trunk.runs, rows, strict=True):
        runs.append(row | {"steps": run.steps - reached, "seconds": row["gpu_hours"] * 3600})
        reached = run.branch_step
    return Costs.of(spent_gpu_hours(folder) * 3600, runs, trunk_note(folder, Speed))


def baseline(sweep: Path, compiled: bool) -> Costs:
    (placed,) = plan(sweep).trunks
    total, runs = baseline_runs([placed], compiled)
    return Costs.of(total, runs, runs[-1])


def baseline_runs(
    trunks: list[PlacedTrunk], compiled: bool, workers: int = 1
) -> tuple[float, list[Json]]:
    """The seconds that `workers` new processes take over all the runs, and each run's result."""
    runs = [(run, placed.placement.micro_batch) for placed in trunks for run in placed.trunk.runs]
    # Several workers end together if they take the longest runs first.
    queue = sorted(runs, key=lambda pair: -pair[0].steps * (workers > 1))
    began = time.monotonic()
    with new_processes(workers) as pool:
        jobs = {run.name: pool.submit(_train, run.spec, rows, compiled) for run, rows in queue}
        results = [jobs[run.name].result() for run, _ in runs]
        return time.monotonic() - began, results


def new_processes(count: int = 1) -> ProcessPoolExecutor:
    """With the allocator's settings that our own workers have."""
    os.environ.update(MALLOC_TRIM_THRESHOLD_=str(2**30), MALLOC_MMAP_THRESHOLD_=str(2**25))
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _train(spec: RunSpec, micro_batch: int, compiled: bool) -> Json:
    import plain_loop
    import torch

    torch.set_num_threads(1 if plain_loop.DEVICE == "cpu" else torch.get_num_threads())
    while True:
        try:
            return plain_loop.train(spec, micro_batch, compiled)
        except torch.OutOfMemoryError:
            if not (micro_batch := micro_batch // 2):
                raise
            print(f"The baseline ran out of memory; its micro-batch is now {micro_batch}")
