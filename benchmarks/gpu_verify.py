"""Verifies on a GPU what the tests cannot on a CPU.

python benchmarks/gpu_verify.py PART [--tiny]

families  the default path (bf16, compiled) against eager fp32, for each family
zero      the same for each ZeRO stage
recovery  a branch, a resume, and a real out-of-memory error, against undisturbed runs
"""

import json
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from bench import Bench, finished, run, trunk_note

from scaling.data.prepare import prepare_data, standard_library_files
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Json, Memory

BF16_TOLERANCE = 0.01
REPEAT_TOLERANCE = 0.002
"""A GPU adds some gradients in no fixed task, so even the same run does not repeat exactly."""


def short_runs(bench: Bench, steps: list[int], precision: str = "bf16", **keys: Any) -> Path:
    """At a rate low enough that training does not amplify rounding."""
    batch = bench.pick(8192, 256)
    usual = {
        "data": bench.text(),
        "model": {"context": bench.pick(128, 32)},
        "train": {"lr": 0.001, "batch_tokens": batch, "warmup_tokens": 10 * batch}
        | {"precision": precision},
        "grid": {"params": bench.pick("1M", "20K"), "tokens": [each * batch for each in steps]},
    }
    return bench.sweep(**usual | keys)


def line_pairs(bench: Bench) -> Json:
    """Each line of code with the next, as sentence pairs of every length."""
    files = standard_library_files()[:: bench.pick(2, 32)]
    lines = [
        line for file in files for line in file.read_text("latin-1").split("\n") if line.strip()
    ]
    records = bench.folder / "lines.jsonl"
    records.write_text("\n".join(json.dumps({"a": a, "b": b}) for a, b in pairwise(lines)))
    prepare_data(records, bench.folder / "pairs", vocab=512, fields=["a", "b"])
    return {"path": str(bench.folder / "pairs")}


def families(bench: Bench) -> None:
    runs = [{"family": family} for family in ("decoder", "encoder-decoder", "encoder", "lstm")]
    runs += [{"family": "encoder-decoder", "objective": "translation", "data": line_pairs(bench)}]
    steps = bench.pick([200], [20])
    fp32 = bench.train(short_runs(bench, steps, "fp32", runs=runs, resources={"compile": False}))
    bf16 = bench.train(short_runs(bench, steps, runs=runs))
    exact = {(row["family"], row["objective"]): row for row in fp32}
    for row in bf16:
        kind = row["family"], row["objective"]
        bench.agree(", ".join(kind), [row], [exact[kind]], BF16_TOLERANCE)


def zero(bench: Bench) -> None:
    steps = bench.pick([100, 200], [20, 30])  # The second run restores the first one's shards.
    fp32 = bench.train(short_runs(bench, steps, "fp32", resources={"compile": False}))
    for stage in range(4):
        bf16 = bench.train(short_runs(bench, steps, resources={"zero_stage": stage}))
        bench.agree(f"ZeRO-{stage}", bf16, fp32, BF16_TOLERANCE)


def recovery(bench: Bench) -> None:
    alone = bench.train(short_runs(bench, [300]))
    branched = bench.train(short_runs(bench, [50, 300]))
    bench.agree("a branch against the run alone", branched[1:], alone, REPEAT_TOLERANCE)

    stopped = short_runs(bench, [300])
    folder = bench.pilot(stopped)
    bench.agree("a resumed run", bench.train(stopped), alone, REPEAT_TOLERANCE)
    step = int(re.findall(r"from step (\d+)", log_of(folder))[-1])
    bench.check(f"it went on from step {step}", step > 0)

    context, examples = bench.pick((1024, 256), (64, 2048))
    wide = {
        "data": bench.wide_text(),
        "model": {"context": context, "width": bench.pick(512, 64), "depth": bench.pick(8, 2)},
        "train": {"lr": 0.001, "batch_tokens": context * examples, "warmup_tokens": 1},
        "grid": {"tokens": bench.pick(20, 2) * context * examples},
    }
    roomy = bench.train(bench.sweep(**wide, resources={"micro_batch": examples // 16}))
    greedy = bench.sweep(**wide, resources={"micro_batch": examples})
    with little_memory(bench), bench.training(greedy) as folder:
        squeezed = finished(folder)
    micro_batch = trunk_note(folder, Memory).get("micro_batch", examples)
    bench.check(
        f"out of memory at {examples} examples, done at {micro_batch}", micro_batch < examples
    )
    bench.agree("after running out of memory", squeezed, roomy, REPEAT_TOLERANCE)


def log_of(folder: SweepFolder) -> str:
    return "".join(log.read_text() for log in folder.path.glob("trunks/*/train.log"))


@contextmanager
def little_memory(bench: Bench) -> Iterator[None]:
    """Holds all but 10 GB of the GPU. On the CPU, limits the workers that start meanwhile."""
    if bench.tiny:
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (1_200_000_000, limits[1]))
        yield
        resource.setrlimit(resource.RLIMIT_DATA, limits)
    else:
        import torch

        held = torch.empty(torch.cuda.mem_get_info()[0] - 10**10, dtype=torch.uint8, device="cuda")
        yield
        del held


if __name__ == "__main__":
    run(__doc__, families, zero, recovery)
