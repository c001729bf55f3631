"""Sweeps on the CUDA build of torch give the CPU's losses."""

import json
import re

import pytest

from scaling.data.prepare import standard_library_files
from scaling.launch.progress import status
from scaling.sweep.store.folder import SweepFolder
from tests.conftest import thorough
from tests.launch import watch

# A low rate, so that training does not amplify rounding. The cooldown outlasts several stretches.
TRAIN = {"batch_tokens": 256, "warmup_tokens": 1280, "lr": 0.003, "cooldown": 0.5}
MODEL = {"context": 32, "width": 32, "depth": 2, "heads": 2}
GRID = {"tokens": [5120, 7680]}
BF16, FP32 = 5e-3, 1e-5
"""For every step's loss, which in bf16 may be the mean of only 40 targets."""


def assert_same_training(out, reference, tolerance):
    """By size and budget, since precision is part of a run's name."""
    assert set(status(out).runs.gpu) == {"NVIDIA H100 80GB HBM3"}, watch.log(out)
    found, expected = (list(watch.losses(folder).values()) for folder in (out, reference))
    assert found == pytest.approx(expected, rel=tolerance)
    assert watch.curves(out)["loss"] == pytest.approx(
        watch.curves(reference)["loss"], rel=tolerance
    )


def placement(out):
    return SweepFolder(out).runs()[-1].result().environment["placement"]


def test_text_goes_through_to_a_recommendation(cli, sweep_file, on_cpu, tmp_path, out):
    cli("data", *standard_library_files()[::8], "--vocab", 300, "--out", tmp_path / "text")
    sweep = sweep_file(
        data={"path": "text", "validation_tokens": 4096},
        train={"batch_tokens": 1024, "warmup_tokens": "8K", "lr": 0.006},
        model=MODEL,  # Its sizes differ in depth alone, and so share their compiled code.
        grid={"depth": [1, 2, 4], "tokens": ["25K", "40K", "64K"]},
    )
    cli("submit", sweep, "--out", out, "--wait")
    assert placement(out)["compile"]
    assert_same_training(out, cpu := on_cpu(sweep), 0.01)
    assert json.loads(cli("fit", out, "--json").stdout)["laws"]["chinchilla"]
    found, expected = (
        json.loads(cli("recommend", folder, "--flops", "1e11", "--json").stdout)
        for folder in (out, cpu)
    )
    assert found["loss"] == pytest.approx(expected["loss"], rel=0.01)


@pytest.mark.parametrize(
    ("model", "objective", "train"),
    [
        ({"kv_heads": 1}, "next-token", {"optimizer": "muon"}),
        thorough({"preset": "bert-base", "dropout": 0}, "masked-lm", {}),
        ({"preset": "t5-small", "dropout": 0}, "span-corruption", {}),
        thorough({"preset": "transformer-base", "dropout": 0}, "prefix-lm", {}),
        thorough({"family": "encoder-decoder"}, "translation", {"label_smoothing": 0.1}),
        ({"family": "lstm", "depth": 1}, "next-token", {}),
    ],
    ids=["decoder-muon", "encoder", "span-corruption", "prefix-lm", "translation", "lstm"],
)
def test_each_family_and_objective_by_default(
    monkeypatch, sweep_file, pair_set, on_cpu, tmp_path, out, model, objective, train
):
    monkeypatch.setenv("TORCH_LOGS", "recompiles,graph_breaks")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    keys = {"model": MODEL | model, "objective": objective, "train": TRAIN | train, "grid": GRID}
    if objective == "translation":
        keys["data"] = str(pair_set)
    watch.train(sweep := sweep_file(**keys), out)
    assert_same_training(out, on_cpu(sweep), BF16)

    # The self-check has compiled all that two runs need, before their first step.
    before, _, during = watch.log(out).partition(": from step 0")
    assert "Recompiling" not in during
    assert "Graph break" not in before + during
    kernels = [path.read_text() for path in (tmp_path / "inductor").rglob("*.ptx")]
    targets = {re.search(r"\.target (sm_\d+)", kernel)[1] for kernel in kernels}
    assert targets == (set() if model.get("family") == "lstm" else {"sm_90"})


@pytest.mark.parametrize("stage", [thorough(0), thorough(1), 2, 3])
def test_each_zero_stage_on_two_ranks(monkeypatch, sweep_file, on_cpu, out, stage):
    """The second run resumes from the first one's branch point."""
    monkeypatch.setenv("NULL_GPUS", "2")
    keys = {"model": MODEL, "train": TRAIN | {"precision": "fp32"}, "grid": GRID}
    resources = {"gpus": 2, "zero_stage": stage, "micro_batch": 2}
    watch.train(sweep_file(**keys, resources=resources), out)
    assert_same_training(out, on_cpu(sweep_file(**keys)), FP32)
    assert (placement(out)["zero_stage"], placement(out)["compile"]) == (stage, stage < 3)


def test_running_out_of_memory_shrinks_the_micro_batch(monkeypatch, sweep_file, on_cpu, out):
    """Another program holds nearly all of the GPU."""
    monkeypatch.setenv("NULL_BYTES", "80e9")
    monkeypatch.setenv("NULL_TAKEN_BYTES", str(80e9 - 140e6))
    train = {"batch_tokens": 16_384, "warmup_tokens": 1, "lr": 0.003, "precision": "fp32"}
    sweep = sweep_file(
        model=MODEL, train=train, grid={"tokens": 3 * 16_384}, resources={"compile": False}
    )
    watch.train(sweep, out)
    assert "attempt ended (memory)" in watch.log(out)
    assert 1 < placement(out)["micro_batch"] < 512
    assert_same_training(out, on_cpu(sweep), FP32)


@pytest.mark.thorough
def test_a_node_with_an_empty_cache_takes_the_sweeps_compiled_code(
    monkeypatch, sweep_file, tmp_path, out
):
    monkeypatch.setenv("TORCH_LOGS", "torch._inductor.codecache")
    logs = []
    for seed in range(2):
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / f"node-{seed}"))
        keys = {"model": MODEL, "train": TRAIN | {"seed": seed}, "grid": {"tokens": 3072}}
        watch.train(sweep_file(**keys), out)
        (log,) = set(out.glob("trunks/*/train.log")) - set(logs)
        logs.append(log)
    first, second = (re.findall(r"fx graph cache (hit|miss)", log.read_text()) for log in logs)
    assert first == ["miss"] * 3  # A block's forward and backward pass, and the loss.
    assert second == ["hit"] * 3


WATCHED = """
import ctypes
from scaling.model.families import Decoder

class Watched(Decoder):
    def states(self, inputs, *rest):
        if inputs.is_cuda and self.training:
            names = "null_drains", "null_event_waits"
            driver = ctypes.CDLL(None)
            print("waits:", *(ctypes.c_long.in_dll(driver, name).value for name in names))
        return super().states(inputs, *rest)
"""


def test_the_loop_reads_its_losses_without_draining_the_gpu(sweep_file, tmp_path, out):
    (tmp_path / "watched.py").write_text(WATCHED)
    sweep = sweep_file(
        model=MODEL | {"custom": "watched:Watched"},
        train=TRAIN | {"schedule": "cosine"},
        grid={"tokens": 40 * 256},
        resources={"compile": False},
    )
    watch.train(sweep, out)
    steps = re.findall(r"waits: (\d+) (\d+)", watch.log(out))
    drains, reads = ([int(count) for count in counts] for counts in zip(*steps, strict=True))
    assert len(steps) == 40
    assert len(set(drains[1:])) == 1
    # The first step is timed by itself. The third is launched before the second one is read.
    assert reads[0] < reads[1] == reads[2] < reads[-1]


MISCOMPILED = """
import torch

class Miscompiled(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.embedding = torch.nn.Embedding(spec.vocab_size, spec.width)
        self.head = torch.nn.Linear(spec.width, spec.vocab_size)

    def forward(self, inputs):
        states = self.embedding(inputs)
        return self.head(states.detach() if torch.compiler.is_compiling() else states)
"""


def test_wrong_compiled_code_stops_a_trunk_before_it_trains(sweep_file, tmp_path, out):
    (tmp_path / "miscompiled.py").write_text(MISCOMPILED)
    sweep = sweep_file(model=MODEL | {"custom": "miscompiled:Miscompiled"}, train=TRAIN, grid=GRID)
    cause = watch.train(sweep, out).rows[0]["cause"]
    assert "compiled code disagrees with plain fp32" in cause
    assert "embedding.weight is off by 100%); set resources.compile: false" in cause
    assert watch.starts(out) == 0
