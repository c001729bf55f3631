"""What the null GPU can measure, against the baseline: memory, and the time to compile.

tests/null_gpu/run .venv-cuda python benchmarks/null_gpu.py PART

memory     the peak at 124M, and at 30M with a 128K vocabulary, against compiled Llama
plan       `plan`'s estimate against the peak of what it places, from 5M to 13B
compiling  a cold compilation of 4 and of 24 layers, against Llama's
"""

from pathlib import Path

from bench import GPT2_VOCABULARY, Bench, run, show
from timing import LLAMA

from scaling.launch.planning import estimate
from scaling.spec.cost.memory import peak_bytes
from scaling.spec.cost.placement import Placement
from scaling.spec.run import RunSpec
from scaling.sweep.store.records import Json
from tests.null_gpu.measure import Measured, count, in_new_process, measure

LLAMA3_VOCABULARY = 128_256
H100S = Path(__file__).parents[1] / "slurm" / "h100.yaml"
ONE_MICRO_BATCH = {"train": {"batch_tokens": 16 * 1024}, "resources": {"gpus": 1}}


def placed(
    bench: Bench, vocabulary: int, model: Json, size: Json, **keys: Json
) -> tuple[RunSpec, Placement]:
    data = bench.wide_text() | {"vocab_size": vocabulary, "dtype": "uint16", "max_epochs": 1e9}
    sweep = bench.sweep(data=data, model=model, grid=size | {"tokens_per_param": 20}, **keys)
    (trunk,) = estimate.plan(sweep, H100S).trunks
    return trunk.trunk.runs[0].spec, trunk.placement


def baseline(spec: RunSpec, micro_batch: int) -> Measured:
    import plain_loop

    return count(plain_loop.stepper(spec, *plain_loop.build(spec), micro_batch, compiled=True))


def both(bench: Bench, spec: RunSpec, placement: Placement) -> tuple[Measured, Measured]:
    bench.empty_compile_cache()
    ours = measure(spec, placement)
    bench.empty_compile_cache()
    return ours, in_new_process(baseline, spec, placement.micro_batch)


def memory(bench: Bench) -> None:
    for size, vocabulary, most in (
        ("124M", GPT2_VOCABULARY, 0.75),
        ("30M", LLAMA3_VOCABULARY, 0.5),
    ):
        case = placed(bench, vocabulary, LLAMA, {"params": size}, **ONE_MICRO_BATCH)
        ours, theirs = both(bench, *case)
        bench.check(
            f"{size}: {ours.peak_bytes / 1e9:.2f} GB against {theirs.peak_bytes / 1e9:.2f}, "
            f"{ours.peak_bytes / theirs.peak_bytes:.0%} (target {most:.0%}); "
            f"{ours.launches} launches a step against {theirs.launches}",
            ours.peak_bytes <= most * theirs.peak_bytes,
        )


def plan(bench: Bench) -> None:
    rows = []
    for size in ("5M", "30M", "124M", "400M", "1.3B", "3B", "7B", "13B"):
        for compiled in (False, True):
            resources = {"compile": compiled}
            spec, placement = placed(
                bench, GPT2_VOCABULARY, {"context": 2048}, {"params": size}, resources=resources
            )
            measured, planned = measure(spec, placement), peak_bytes(spec, placement)
            row = {"size": size, "gpus": placement.ranks, "waits": measured.waits}
            row |= {"peak": measured.peak_bytes / 1e9, "error": planned / measured.peak_bytes - 1}
            rows.append(row | placement.model_dump())
    columns = dict.fromkeys(["size", "gpus", "zero_stage", "micro_batch", "compile", "waits"], "")
    show(rows, **columns, peak=".2f", error="+.1%")
    worst = max(abs(row["error"]) for row in rows)
    bench.check(f"plan is off by up to {worst:.1%} (target 15%)", worst <= 0.15)


def compiling(bench: Bench) -> None:
    seconds = {}
    for depth in (4, 24):
        model = LLAMA | {"width": 768, "depth": depth}
        sides = both(bench, *placed(bench, GPT2_VOCABULARY, model, {}, **ONE_MICRO_BATCH))
        seconds[depth] = [side.first_step_seconds for side in sides]
    (shallow, their_shallow), (deep, theirs) = seconds.values()
    bench.check(
        f"24 layers take {deep:.1f} s and 4 take {shallow:.1f} s: {deep / shallow:.2f}x "
        "(target 1.3x)",
        deep <= 1.3 * shallow,
    )
    bench.check(
        f"the baseline takes {theirs:.1f} s ({their_shallow:.1f} s for 4): we take "
        f"{deep / theirs:.2f} of that (target a third)",
        deep <= theirs / 3,
    )


if __name__ == "__main__":
    run(__doc__, memory, plan, compiling)
