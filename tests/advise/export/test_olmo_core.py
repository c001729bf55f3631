"""The export, read and trained by OLMo-core."""

import runpy

import pytest
import torch
from torch.testing import assert_close

from scaling.advise.export import export_run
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
from tests.model.specimens import CONTEXT, scrambled, small_spec, tokens

OPTIONS = [
    {},
    {"preset": "llama", "kv_heads": 2, "attention": "sliding-window", "window": 5},
    {"norm": "layernorm", "bias": True, "positions": "none"},
]


def read(folder):
    config = installed("olmo_core.script_utils").ExperimentConfig
    return config.from_file(folder / "olmo_core.json")


def under_their_names(spec, weights):
    names = {
        "decoder.blocks": "blocks",
        "decoder.norm": "lm_head.norm",
        "attention.output": "attention.w_out",
        "query_gain": "q_norm.weight",
        "key_gain": "k_norm.weight",
        "down": "w2",
    }
    fused = {
        "query_key_value": {"w_q": spec.width, "w_k": spec.kv_width, "w_v": spec.kv_width},
        "up": {"w1": spec.ff_width, "w3": spec.ff_width},
    }
    theirs = {"embeddings.weight": weights.pop("embedding")}
    theirs["lm_head.w_out.weight"] = weights.pop("head", theirs["embeddings.weight"])
    for name, weight in weights.items():
        for old, new in names.items():
            name = name.replace(old, new)
        whole = name.split(".")[-2]
        parts = fused.get(whole, {whole: len(weight)})
        for part, piece in zip(parts, weight.split(list(parts.values())), strict=True):
            theirs[name.replace(whole, part)] = piece
    return theirs


def trainer_for(folder, rows):
    """The exported script's trainer, in this process and so without FSDP."""
    installed("olmo_core")
    rows.numpy().astype("uint16").tofile(folder / "tokens.npy")
    overrides = [
        f"dataset.paths=[{folder}/*.npy]",
        f"dataset.work_dir={folder}/work",
        f"trainer.save_folder={folder}/saved",
        "trainer.no_checkpoints=true",
        "train_module.dp_config=null",
    ]
    return runpy.run_path(folder / "olmo_core_train.py")["build_trainer"](overrides)


@pytest.mark.parametrize("settings", OPTIONS)
@pytest.mark.parametrize("params", [1e9, 7e10])
def test_the_config_builds_our_parameter_count(params, settings, tmp_path):
    spec, train = large_spec(params, **settings), training(batch_tokens=2**22, precision="bf16")
    export_run(tmp_path, spec, train, placed(gpus=64, micro_batch=6))
    config = read(tmp_path)
    model = config.model.build(init_device="meta")
    assert sum(x.numel() for x in model.parameters()) == count_params(spec).params_total
    assert config.data_loader.global_batch_size == 2**22
    assert config.train_module.rank_microbatch_size == 4 * 4096
    assert config.train_module.dp_config.param_dtype.as_pt() == torch.bfloat16


@pytest.mark.parametrize("schedule", ["wsd", "cosine", "inverse-sqrt"])
@pytest.mark.parametrize(("warmup", "cooldown"), [(1, 1), (17, 41), (60, 140)])
def test_the_learning_rate_at_every_step(schedule, warmup, cooldown, tmp_path):
    train = training(schedule=schedule, steps=200, warmup_steps=warmup, cooldown_steps=cooldown)
    export_run(tmp_path, small_spec(), train)
    module = read(tmp_path).train_module
    rates = [module.scheduler.get_lr(module.optim.lr, step, 200) for step in range(1, 201)]
    assert rates == pytest.approx(our_rates(train))


def test_weights_start_as_ours_do(tmp_path):
    spec = small_spec(width=128, depth=3, tied_embeddings=False)
    export_run(tmp_path, spec, training())
    theirs = trainer_for(tmp_path, tokens(4, CONTEXT)).train_module.model.state_dict()
    for name, ours in under_their_names(spec, build_model(spec).state_dict()).items():
        assert theirs[name].std().item() == pytest.approx(ours.std().item(), rel=0.1), name


@pytest.mark.parametrize(
    ("settings", "changes"),
    list(zip(OPTIONS, [{}, {"schedule": "cosine"}, {"gradient_clip": 0}], strict=True)),
)
def test_the_trainer_ends_on_our_weights(settings, changes, tmp_path):
    spec, train = small_spec(**settings), training(**changes)
    export_run(tmp_path, spec, train, placed())
    ours, rows, batches = scrambled(spec), tokens(40, CONTEXT), []
    trainer = trainer_for(tmp_path, rows)
    module = trainer.train_module
    module.model.load_state_dict(under_their_names(spec, ours.state_dict()))

    def record(batch, dry_run=False, step=module.train_batch):
        if not dry_run:
            batches.append(batch["input_ids"].clone())
        step(batch, dry_run)

    module.train_batch = record
    trainer.fit()
    assert [batch.numel() for batch in batches] == [train.batch_tokens] * train.steps
    train_ours(ours, train, batches, our_rates(train))
    with torch.no_grad():
        assert_close(module.model(rows), ours(rows), atol=1e-3, rtol=0)


@pytest.mark.thorough
def test_the_script_trains_with_fsdp_in_bf16(tmp_path):
    installed("olmo_core")
    export_run(tmp_path, small_spec(), training(precision="bf16"), placed(recompute=True))
    tokens(40, CONTEXT).numpy().astype("uint16").tofile(tmp_path / "tokens.npy")
    run_as_only_rank("olmo_core_train.py", tmp_path, f'dataset.paths=["{tmp_path}/*.npy"]')
    assert (tmp_path / "checkpoints/step8").is_dir()
