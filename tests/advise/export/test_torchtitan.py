"""The export, read and trained by torchtitan."""

import json
import sys
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.testing import assert_close

from scaling.advise.export import export_run
from scaling.infer.architectures import to_transformers
from scaling.model import build_model
from scaling.spec.counts import count_params
from tests.advise.export.runs import (
    installed,
    large_spec,
    our_rates,
    placed,
    run_as_only_rank,
    train_ours,
    training,
)
from tests.model.specimens import CONTEXT, VOCAB, scrambled, small_spec, tokens

OPTIONS = [{}, {"preset": "llama", "kv_heads": 2, "attention": "sliding-window", "window": 5}]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The config, as `torchtitan.train` loads it."""
    monkeypatch.syspath_prepend(tmp_path)
    loader = installed("torchtitan.config").ConfigLoader()
    yield lambda: loader.load(["--module", "torchtitan_recipe", "--config", "run"])
    del sys.modules["torchtitan_recipe"]


@pytest.mark.parametrize("settings", [*OPTIONS, {"positions": "none"}])
@pytest.mark.parametrize("params", [1e9, 7e10])
def test_the_recipe_builds_our_parameter_count(params, settings, tmp_path, read):
    spec, train = large_spec(params, **settings), training(batch_tokens=2**22, precision="bf16")
    export_run(tmp_path, spec, train, placed(gpus=64, micro_batch=6, recompute=True))
    config = read()
    with torch.device("meta"):
        model = config.model.build()
    assert sum(x.numel() for x in model.parameters()) == count_params(spec).params_total
    assert config.training.num_tokens_per_train_step == 2**22
    assert config.training.num_tokens_per_microbatch_per_dp_rank == 4 * 4096
    assert config.precision.param_dtype == "bfloat16"
    assert config.activation_remat


@pytest.mark.parametrize("schedule", ["wsd", "cosine"])
@pytest.mark.parametrize(("warmup", "cooldown"), [(1, 1), (17, 41), (60, 140)])
@pytest.mark.filterwarnings("ignore:Detected call of")
def test_the_learning_rate_at_every_step(schedule, warmup, cooldown, tmp_path, read):
    train = training(schedule=schedule, steps=200, warmup_steps=warmup, cooldown_steps=cooldown)
    export_run(tmp_path, small_spec(), train)
    config, expected = read(), our_rates(train)
    optimizers = config.optim.optimizer.build(model_parts=[config.model.build()])
    scheduler = config.optim.lr_scheduler.build(optimizers=optimizers, training_steps=200)
    rates = []
    for _ in expected:
        rates.append(scheduler.get_host_lrs_per_scheduler()[0][0])
        scheduler.step()
    if "starts to fall one step later" in (tmp_path / "README.md").read_text():
        assert all(expected[i] <= rates[i] <= 1.0001 * expected[i - 1] for i in range(warmup, 200))
        rates, expected = rates[:warmup], expected[:warmup]
    assert rates == pytest.approx(expected)


def write_text(folder, rows):
    """Each row as a document, with a word for each token."""
    words = models.WordLevel({f"w{token}": token for token in range(VOCAB)}, "w0")
    tokenizer = Tokenizer(words)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    for name in ("tokenizer", "data"):
        (folder / name).mkdir()
    tokenizer.save(str(folder / "tokenizer/tokenizer.json"))
    (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps({"eos_token": "w0"}))
    texts = (" ".join(f"w{token}" for token in row[:-1]) for row in rows.tolist())
    (folder / "data/text.jsonl").write_text("\n".join(json.dumps({"text": x}) for x in texts))


def test_the_trainer_starts_like_ours_and_ends_on_our_weights(tmp_path):
    installed("torchtitan")
    rows = tokens(32, CONTEXT + 1)
    rows[:, -1] = 0
    write_text(tmp_path, rows)
    expected = {}
    for settings, clip in zip(OPTIONS, (0.7, 0), strict=True):
        spec, train = small_spec(width=64, **settings), training(gradient_clip=clip)
        folder, ours = tmp_path / f"clip-{clip}", scrambled(spec)
        export_run(folder, spec, train, placed())
        torch.save(to_transformers(spec, ours.state_dict())[1], folder / "weights.pt")
        train_ours(ours, train, rows.split(4), our_rates(train))
        expected[folder] = [
            to_transformers(spec, x.state_dict())[1] for x in (build_model(spec), ours)
        ]
    run_as_only_rank(Path(__file__).with_name("titan_on_cpu.py"), tmp_path, *expected)
    for folder, (initial, weights) in expected.items():
        for name, x in torch.load(folder / "initial.pt").items():
            assert x.std().item() == pytest.approx(initial[name].std().item(), rel=0.1), name
        assert_close(torch.load(folder / "trained.pt"), weights, atol=1e-3, rtol=0)
