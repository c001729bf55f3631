"""What a whole sweep costs, against the baseline.

python benchmarks/sweep_speed.py PART [--tiny]

costs       times each size on both sides; run it again until it has them all
projection  projects a five-by-five sweep from those, and checks the method on a small one
real        trains a sweep on the installed Python sources, and tests its forecast
demo-cpu    the demo's grid on two cores
"""

import dataclasses
import json
import os
import site
import sys
import time
from pathlib import Path

import timing
from bench import Bench, finished, run, show
from timing import LLAMA, LOSS_TOLERANCE, Costs

from scaling.advise.sources import predict
from scaling.data.prepare import prepare_data, standard_library_files
from scaling.demo import GRID, VOCABULARY
from scaling.launch.planning.estimate import Estimate, plan
from scaling.launch.usage import spent_gpu_hours
from scaling_base.files import write_atomically

SIZES, TINY_SIZES = ["5M", "11M", "25M", "55M", "124M"], ["15K"]
TOKENS_PER_PARAM = [2.5, 5, 10, 20, 40]
LAST_START_SECONDS = 150
"""No size is begun later than this, so that a call ends within ten minutes."""


def costs_file(bench: Bench) -> Path:
    return Path("runs", bench.pick("sweep-costs.json", "sweep-costs-tiny.json"))


def known_costs(bench: Bench) -> dict[str, dict]:
    return json.loads(file.read_text()) if (file := costs_file(bench)).exists() else {}


def costs(bench: Bench) -> None:
    began, known = time.monotonic(), known_costs(bench)
    for size in [size for size in bench.pick(SIZES, TINY_SIZES) if size not in known]:
        if time.monotonic() - began > LAST_START_SECONDS:
            print(f"Run this again, with {costs_file(bench)} in place, to go on from {size}")
            return
        bench.empty_compile_cache()
        sweep = timing.probe(bench, LLAMA, size)
        sides = {
            "ours": timing.ours(bench, sweep()),
            "ours, warm cache": timing.ours(bench, sweep()),
            "compiled": timing.baseline(sweep(), compiled=True),
            "compiled, warm cache": timing.baseline(sweep(), compiled=True),
            "eager": timing.baseline(sweep(), compiled=False),
        }
        known[size] = {side: dataclasses.asdict(spent) for side, spent in sides.items()}
        write_atomically(costs_file(bench), json.dumps(known))
        rows = [{"seconds": f"{size}, {side}"} | spent for side, spent in known[size].items()]
        seconds = dict.fromkeys(["start", "first_run", "each_run", "score", "save"], ".2f")
        show(rows, seconds="", **seconds, step=".5f", loss=".4f")
        bench.agree(size, [rows[0]] * len(rows), rows, LOSS_TOLERANCE)


def project(estimate: Estimate, known: dict[str, dict]) -> list[dict]:
    """Seconds for each size, from a cold cache. The baseline compiles where that is faster."""
    rows, every = [], estimate.plan.sweep.resources.checkpoint_every
    by_size = sorted(estimate.trunks, key=lambda placed: placed.trunk.runs[0].row.params)
    for size, placed in zip(estimate.plan.sweep.grid["params"], by_size, strict=True):
        runs = placed.trunk.runs
        alone = {
            side: Costs(**spent).seconds(len(runs), sum(run.steps for run in runs), every)
            for side, spent in known[size].items()
        }
        mode = min(("compiled", "eager"), key=alone.__getitem__)
        ours = Costs(**known[size]["ours"]).seconds(len(runs), placed.trunk.steps, every)
        row = {"ours": ours, "ours_unbranched": alone["ours"], "baseline": alone[mode]}
        rows.append(row | {"size": size, "mode": mode, "placed": placed})
    return rows


def projection(bench: Bench) -> None:
    sizes, known = bench.pick(SIZES, TINY_SIZES), known_costs(bench)
    if missing := [size for size in sizes if size not in known]:
        sys.exit(f"{costs_file(bench)} lacks {', '.join(missing)}; run the part `costs`")

    def sweep(sizes: list[str], budgets: list[float]) -> Path:
        model = LLAMA | {"context": bench.pick(1024, 32)}
        grid = {"params": sizes, "tokens_per_param": budgets}
        return bench.sweep(data=bench.wide_text(), model=model, grid=grid)

    rows = project(plan(sweep(sizes, TOKENS_PER_PARAM)), known)
    print("Projected seconds, not measured:")
    show(rows, size="", ours=",.0f", ours_unbranched=",.0f", baseline=",.0f", mode="")
    ours, unbranched, theirs = (
        sum(row[side] for row in rows) / 3600 for side in ("ours", "ours_unbranched", "baseline")
    )
    bench.target(
        f"projected: {ours:.2f} GPU-hours against {theirs:.2f}, {theirs / ours:.2f}x fewer "
        f"(target 3x): {unbranched / ours:.2f}x from branching, "
        f"{theirs / unbranched:.2f}x from the rest",
        theirs / ours >= 3,
    )

    small = sweep(sizes[:2], TOKENS_PER_PARAM[: bench.pick(3, 2)])
    rows = project(plan(small), known)
    bench.empty_compile_cache()
    with bench.training(small) as folder:
        our_runs = finished(folder)
    their_sizes = [timing.baseline_runs([row["placed"]], row["mode"] == "compiled") for row in rows]
    their_runs = [run for _, runs in their_sizes for run in runs]
    bench.agree("the small sweep", our_runs, their_runs, LOSS_TOLERANCE)
    for side, measured in (
        ("ours", spent_gpu_hours(folder) * 3600),
        ("baseline", sum(seconds for seconds, _ in their_sizes)),
    ):
        projected = sum(row[side] for row in rows)
        bench.target(
            f"the small sweep, {side}: projected {projected:.0f} s, measured {measured:.0f} s",
            abs(projected / measured - 1) <= 0.1,
        )


def real(bench: Bench) -> None:
    data = bench.text() if bench.tiny else installed_sources(bench.folder / "installed")
    sizes = bench.pick(["1M", "2M", "4M", "8M"], ["10K", "15K", "22K"])
    budgets = bench.pick(["12M", "24M", "48M"], ["40K", "60K", "90K"])
    keys = {"data": data, "model": {"context": bench.pick(256, 32)}}
    with bench.training(bench.sweep(**keys, grid={"params": sizes, "tokens": budgets})) as folder:
        rows = finished(folder)
    larger = bench.pick({"params": "16M", "tokens": "110M"}, {"params": "40K", "tokens": "150K"})
    held_out = bench.sweep(**keys, runs=[larger])
    (target,) = plan(held_out).rows()
    forecast = predict(folder.path, params=target["params"], tokens=target["tokens"]).iloc[0]
    (result,) = bench.train(held_out)
    show([*rows, result], params=",", tokens=",", loss=".4f", tokens_per_second=",.0f", mfu=".1%")
    bench.target(
        f"at {result['flops'] / max(row['flops'] for row in rows):.1f}x the compute: forecast "
        f"{forecast.loss:.4f} ({forecast.low:.4f} to {forecast.high:.4f}), "
        f"trained {result['loss']:.4f}",
        abs(forecast.loss / result["loss"] - 1) <= 0.03,
    )


def installed_sources(out: Path) -> dict:
    files = [file for folder in site.getsitepackages() for file in Path(folder).rglob("*.py")]
    readable = [file for file in files if (text := file.read_bytes()).strip() and text.isascii()]
    prepare_data(standard_library_files() + readable, out, vocab=4096)
    return {"path": str(out), "max_epochs": 4}


def demo_cpu(bench: Bench) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    grid = bench.pick(GRID, {"params": ["15K", "20K"], "tokens": ["30K", "40K"]})
    sweep = bench.sweep(data=bench.text(VOCABULARY), model=LLAMA | {"context": 64}, grid=grid)
    began = time.monotonic()
    rows = bench.train(sweep)
    ours = time.monotonic() - began

    estimate = plan(sweep)
    by_size = sorted(estimate.trunks, key=lambda placed: placed.trunk.runs[0].row.params)
    theirs, their_runs = timing.baseline_runs(by_size, compiled=False, workers=2)
    for row, other in zip(rows, their_runs, strict=True):
        row["baseline_loss"] = other["loss"]
    show(rows, params=",", tokens=",", loss=".4f", baseline_loss=".4f")
    bench.agree("against the baseline", rows, their_runs, LOSS_TOLERANCE)
    branching = estimate.plan.flops_unbranched / estimate.plan.flops
    bench.target(
        f"{ours:.1f} s against {theirs:.1f} s, {theirs / ours:.2f}x faster (target 2x): "
        f"{branching:.2f}x fewer FLOPs from branching, {theirs / ours / branching:.2f}x the rest",
        theirs / ours >= 2,
    )


if __name__ == "__main__":
    run(__doc__, costs, projection, real, demo_cpu)
