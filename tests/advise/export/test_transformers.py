"""The export, read by transformers."""

import json

import pytest
import torch
import transformers
from torch.testing import assert_close

from scaling.advise.export import export_run
from scaling.infer.architectures import to_transformers
from scaling.model import build_model
from scaling.spec.counts import count_params
from tests.advise.export.runs import (
    example,
    large_spec,
    our_rates,
    placed,
    run_as_only_rank,
    train_ours,
    training,
)
from tests.model.specimens import CONTEXT, scrambled, small_spec, tokens


def prepared(folder, monkeypatch, dataset=()):
    """The Trainer of the README's example, before it trains."""
    monkeypatch.chdir(folder)
    names = {"dataset": dataset}
    exec(example(folder, "transformers").removesuffix("trainer.train()\n"), names)
    return names["trainer"]


@pytest.mark.parametrize(
    ("params", "settings"),
    [
        (7e9, {}),
        (7e10, {"width": 8192, "heads": 64, "kv_heads": 8, "tied_embeddings": False}),
        (1e9, {"preset": "llama", "bias": True}),
        (1e9, {"preset": "llama", "attention": "sliding-window"}),
        (1e9, {"preset": "gpt2-small"}),
    ],
)
def test_the_config_builds_our_parameter_count(params, settings, tmp_path):
    spec = large_spec(params, **settings)
    export_run(tmp_path, spec, training(batch_tokens=2**22))
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(tmp_path)
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert model.num_parameters() == count_params(spec).params_total


@pytest.mark.parametrize("preset", ["default", "gpt2-small", "transformer-base", "bert-base"])
def test_weights_start_and_decay_as_ours_do(preset, tmp_path, monkeypatch):
    spec = small_spec(preset=preset, width=128, depth=3)
    export_run(tmp_path, spec, training())
    trainer = prepared(tmp_path, monkeypatch)
    theirs = trainer.model.state_dict(keep_vars=True)
    groups = trainer.create_optimizer().param_groups
    decay = {id(weight): group["weight_decay"] for group in groups for weight in group["params"]}
    for name, ours in to_transformers(spec, build_model(spec).state_dict())[1].items():
        if "token_type" not in name and name != "final_logits_bias":
            assert theirs[name].std().item() == pytest.approx(ours.std().item(), rel=0.1), name
            assert decay[id(theirs[name])] == (0.3 if ours.ndim == 2 else 0), name
    extra = 2 * spec.width + spec.vocab_size if preset == "bert-base" else 0
    trained = trainer.model.num_parameters(only_trainable=True)
    assert trained == count_params(spec).params_total + extra


def their_rates(train):
    """As the README says, its warm-up, and all of its inverse square root, is a step late."""
    late = {"wsd": train.warmup_steps, "cosine": 0, "inverse-sqrt": train.steps}[train.schedule]
    rates = our_rates(train)
    return [0, *rates][:late] + rates[late:]


@pytest.mark.parametrize("schedule", ["wsd", "cosine", "inverse-sqrt"])
@pytest.mark.parametrize(("warmup", "cooldown"), [(1, 1), (17, 41), (60, 140)])
@pytest.mark.filterwarnings("ignore:Detected call of")
def test_the_learning_rate_at_every_step(schedule, warmup, cooldown, tmp_path, monkeypatch):
    train = training(schedule=schedule, steps=200, warmup_steps=warmup, cooldown_steps=cooldown)
    export_run(tmp_path, small_spec(), train)
    trainer = prepared(tmp_path, monkeypatch)
    trainer.create_optimizer_and_scheduler(trainer.args.max_steps)
    for rate in their_rates(train):
        assert trainer.lr_scheduler.get_last_lr()[0] == pytest.approx(rate)
        trainer.lr_scheduler.step()


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"kv_heads": 2}, {}),
        ({"preset": "llama"}, {"schedule": "cosine", "label_smoothing": 0.1}),
        ({"preset": "gpt2-small"}, {"gradient_clip": 0}),
    ],
)
def test_the_trainer_ends_on_our_weights(settings, changes, tmp_path, monkeypatch):
    spec, train = small_spec(**settings), training(**changes)
    export_run(tmp_path, spec, train, placed(recompute=True))
    ours, rows = scrambled(spec), tokens(4 * train.steps, CONTEXT)
    trainer = prepared(tmp_path, monkeypatch, [{"input_ids": row, "labels": row} for row in rows])
    trainer.args.train_sampling_strategy = "sequential"
    trainer.model.load_state_dict(to_transformers(spec, ours.state_dict())[1], strict=False)
    trainer.train()
    train_ours(ours, train, rows.split(4), their_rates(train))
    with torch.no_grad():
        assert_close(trainer.model.eval()(rows).logits, ours(rows), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("gpus", "micro_batch", "used"), [(64, 8, 64), (64, 5, 64), (56, 99, 48)])
def test_a_step_has_our_tokens(gpus, micro_batch, used, tmp_path):
    train = training(batch_tokens=768 * 4096, precision="bf16")
    export_run(tmp_path, large_spec(1e9), train, placed(gpus, micro_batch))
    settings = json.loads((tmp_path / "training_args.json").read_text())
    args = transformers.TrainingArguments(tmp_path, use_cpu=True, **settings)
    assert args.bf16
    assert args.per_device_train_batch_size <= micro_batch
    assert used * args.per_device_train_batch_size * args.gradient_accumulation_steps == 768
    readme = (tmp_path / "README.md").read_text()
    assert f"are for {used} GPUs" in readme
    assert (f"The plan was for {gpus} GPUs" in readme) == (used < gpus)


@pytest.mark.thorough
def test_the_example_trains_with_zero_3(tmp_path):
    export_run(tmp_path, small_spec(), training(), placed(zero_stage=3))
    script = (
        "import deepspeed; deepspeed.ops.__compatible_ops__ = {}  # Compile nothing.\n"
        'dataset = [dict.fromkeys(["input_ids", "labels"], list(range(24)))] * 32\n'
        + example(tmp_path, "transformers").replace("**settings", "**settings, use_cpu=True")
        + "assert trainer.model_wrapped.zero_optimization_stage() == 3\n"
        + "assert trainer.model_wrapped.gradient_clipping() == 0.7\n"
    )
    (tmp_path / "example.py").write_text(script)
    run_as_only_rank("example.py", tmp_path)
    assert (tmp_path / "checkpoints/checkpoint-8").is_dir()
