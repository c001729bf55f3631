"""What one run costs in time and memory.

python benchmarks/run_speed.py PART [--tiny]

throughput       tokens/s and MFU at 124M and 1.3B
small-models     tokens/s at 5M and 30M, against Llama
encoder-decoder  tokens/s against T5
memory           the peak at 124M, against Llama and against `plan`
plan-time        the estimate after a pilot, against the real time
sharing          the GPU-hours of four small trunks as `plan` shares them, against each alone
overheads        all that a run spends outside its arithmetic; overheads-cpu on the CPU
"""

import time
from pathlib import Path

import timing
from bench import Bench, finished, run, show, trunk_note
from timing import LLAMA, LOSS_TOLERANCE, Costs

from scaling.data.batches import training_batches
from scaling.demo import GRID, VOCABULARY
from scaling.launch.planning.estimate import plan
from scaling.launch.usage import spent_gpu_hours
from scaling.spec.cost.placement import Placement
from scaling.spec.counts import training_flops
from scaling.spec.run import RunSpec
from scaling.sweep.store.records import Json, Speed

T5 = {"preset": "t5-small", "dropout": 0}
BARE_SECONDS = 10


def throughput(bench: Bench) -> None:
    rows, batch = [], bench.pick(2**19, 256)
    gpt2 = {"preset": "gpt2-small"} | bench.pick({}, {"width": 16, "depth": 1})
    for model, steps in ((gpt2, 30), (bench.pick({"width": 2048, "depth": 24}, gpt2), 10)):
        sweep = bench.sweep(
            data=bench.wide_text(),
            model=model | {"context": bench.pick(1024, 32)},
            train={"lr": 1e-4, "batch_tokens": batch, "warmup_tokens": 5 * batch}
            | {"schedule": "cosine"},  # Which has no branch point to write.
            grid={"tokens": steps * batch},
        )
        (row,) = bench.train(sweep)
        shape = plan(sweep).plan.runs[0].spec.model
        dense = training_flops(shape, shape.context, dense=True)
        row["dense_mfu"] = row["mfu"] and row["mfu"] * dense / training_flops(shape, shape.context)
        rows.append(row)
    show(rows, params_total=",", tokens_per_second=",.0f", mfu=".1%", dense_mfu=".1%")
    bench.target("GPT-2 small at 500K tokens/s or more", rows[0]["tokens_per_second"] >= 500_000)
    bench.target("1.3B at 50% MFU or more", (rows[1]["mfu"] or 0) >= 0.5)


def compare(bench: Bench, model: Json, size: str, **keys: Json) -> tuple[Json, dict[str, Costs]]:
    """The plan's row, and the costs of ours and of both baselines."""
    sweep = timing.probe(bench, model, size, **keys)
    sides = {
        "ours": timing.ours(bench, sweep()),
        "compiled": timing.baseline(sweep(), compiled=True),
        "eager": timing.baseline(sweep(), compiled=False),
    }
    planned = plan(sweep()).rows()[0]
    rows = [
        {"side": side, "tokens_per_second": planned["batch_tokens"] / costs.step} | vars(costs)
        for side, costs in sides.items()
    ]
    show(rows, side="", tokens_per_second=",.0f", peak_gpu_bytes=",", loss=".4f")
    bench.agree(size, [rows[0]] * len(rows), rows, LOSS_TOLERANCE)
    return planned, sides


def faster(bench: Bench, model: Json, size: str, target: float) -> None:
    _, sides = compare(bench, model, size)
    ratio = min(sides["compiled"].step, sides["eager"].step) / sides["ours"].step
    bench.target(f"{size}: {ratio:.2f}x the faster baseline (target {target}x)", ratio >= target)


def small_models(bench: Bench) -> None:
    for size in bench.pick(["5M", "30M"], ["15K"]):
        faster(bench, LLAMA, size, 2)


def encoder_decoder(bench: Bench) -> None:
    faster(bench, T5 | {"context": bench.pick(512, 32)}, bench.pick("60M", "20K"), 1.5)


def memory(bench: Bench) -> None:
    resources = {"micro_batch": bench.pick(16, 4)}
    planned, sides = compare(bench, LLAMA, bench.pick("124M", "15K"), resources=resources)
    # The CPU reports no peak, so a toy run shows 1 byte on every side.
    ours, *others = (costs.peak_gpu_bytes or 1 for costs in sides.values())
    for side, theirs in zip(list(sides)[1:], others, strict=True):
        bench.target(f"{ours / theirs:.2f} of the {side} baseline's peak", ours <= 0.75 * theirs)
    bench.target(
        f"plan says {planned['memory_bytes'] / 1e9:.2f} GB, and the peak was {ours / 1e9:.2f}",
        abs(planned["memory_bytes"] / ours - 1) <= 0.15,
    )


def ordinary_run(bench: Bench) -> Path:
    """Twenty tokens for each parameter."""
    return bench.sweep(
        data=bench.wide_text(),
        model={"context": bench.pick(1024, 32)},
        grid={"params": bench.pick("12M", "12K"), "tokens_per_param": bench.pick(20, 8)},
    )


def plan_time(bench: Bench) -> None:
    bench.empty_compile_cache()
    sweep = ordinary_run(bench)
    estimated = plan(sweep, out=bench.pilot(sweep).path).gpu_hours * 3600
    bench.empty_compile_cache()
    with bench.training(ordinary_run(bench)) as folder:
        finished(folder)
    measured = spent_gpu_hours(folder) * 3600
    bench.target(
        f"after a pilot, plan says {estimated:.0f} s, and the run took {measured:.0f} s",
        abs(estimated / measured - 1) <= 0.1,
    )


def sharing(bench: Bench) -> None:
    def seconds(sweep: Path) -> float:
        with bench.training(sweep) as folder:
            finished(folder)
        return spent_gpu_hours(folder) * 3600

    def four_seeds(**resources: int) -> Path:
        grid = {"params": bench.pick("5M", "12K"), "tokens_per_param": bench.pick(20, 8)}
        model = {"context": bench.pick(1024, 32)}
        grid["seed"] = [0, 1, 2, 3]
        return bench.sweep(data=bench.wide_text(), model=model, grid=grid, resources=resources)

    sweep = four_seeds()
    estimate = plan(sweep, out=bench.pilot(sweep).path)
    count, planned = estimate.trunks[0].trunks_per_gpu, estimate.gpu_hours * 3600
    alone, shared = (seconds(four_seeds(trunks_per_gpu=each)) for each in (1, max(2, count)))
    bench.target(
        f"plan puts {count} on a GPU, for {planned:.0f} s; they took {alone:.0f} s alone, and "
        f"{shared:.0f} s with {max(2, count)} to a GPU",
        (count > 1) == (shared < alone),
    )


def overheads(bench: Bench) -> None:
    against_bare_steps(bench, ordinary_run(bench))


def overheads_cpu(bench: Bench) -> None:
    grid = {axis: values[-1] for axis, values in GRID.items()}
    grid = bench.pick(grid, {"params": "15K", "tokens": "50K"})
    sweep = bench.sweep(data=bench.text(VOCABULARY), model={"context": 64}, grid=grid)
    against_bare_steps(bench, sweep)


def against_bare_steps(bench: Bench, sweep: Path) -> None:
    (placed,) = plan(sweep).trunks
    spec = placed.trunk.runs[0].spec
    with timing.new_processes() as process:
        bare = process.submit(bare_step, spec, placed.placement, bench.pick(BARE_SECONDS, 0.2))
        arithmetic = bare.result() * (spec.train.steps - 1)
    with bench.training(sweep) as folder:
        (row,) = finished(folder)
    speed = trunk_note(folder, Speed)
    total = row["gpu_hours"] * 3600 - speed["startup_seconds"]
    parts = {
        "arithmetic": arithmetic,
        "DeepSpeed and data": speed["seconds_per_step"] * (spec.train.steps - 1) - arithmetic,
        "evaluation": speed["score_seconds"],
        "checkpoint": speed["save_seconds"],
    }
    parts["logging and set-up"] = total - sum(parts.values())
    rows = [
        {"part": part, "seconds": spent, "share": spent / total} for part, spent in parts.items()
    ]
    show(rows, part="", seconds=".2f", share=".1%")
    share = 1 - arithmetic / total
    bench.target(f"overheads are {share:.1%} of the run (target 5% or less)", abs(share) <= 0.05)


def bare_step(spec: RunSpec, placement: Placement, seconds: float) -> float:
    """Seconds for our forward pass, backward pass and update, on a batch that stays in place."""
    import torch
    from plain_loop import DEVICE, clock, pieces

    from scaling.train.optimizers import build_optimizer
    from scaling.train.step import build_module

    torch.set_num_threads(1)
    module = build_module(spec, placement, DEVICE == "cuda").to(DEVICE)
    optimizer, weights = build_optimizer(module.model, spec.train), list(module.parameters())
    for group in optimizer.param_groups:
        group["lr"] = 0.0
    batch = training_batches(spec.data, spec.train.batch_tokens, spec.train.seed).at(0)
    resident = list(pieces(batch, placement.micro_batch))

    def step() -> None:
        for tensors in resident:
            (module(*tensors, None, None).objective / batch.target_tokens).backward()
        torch.nn.utils.clip_grad_norm_(weights, spec.train.gradient_clip, foreach=True)
        optimizer.step()
        for weight in weights:
            weight.grad = None

    step()
    began, steps = clock(), 0
    while time.monotonic() - began < seconds:
        step()
        steps += 1
    return (clock() - began) / steps


if __name__ == "__main__":
    parts = throughput, small_models, encoder_decoder, memory, plan_time, sharing
    run(__doc__, *parts, overheads, overheads_cpu)
