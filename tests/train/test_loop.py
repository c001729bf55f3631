"""The DeepSpeed loop against a plain PyTorch one."""

import math

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_model

from scaling.data.batches import training_batches, validation_sets
from scaling.model import build_model
from scaling.spec.schedule import learning_rate
from scaling.sweep.store.folder import find_run
from tests.launch import watch


def cross_entropy(model, batch, **options):
    rows = batch.rows(0, batch.examples)
    logits = model(torch.from_numpy(rows.inputs))
    return F.cross_entropy(
        logits.flatten(0, 1), torch.from_numpy(rows.targets).flatten(), **options
    )


def plain_loop(spec):
    train = spec.train
    torch.manual_seed(train.seed)
    model = build_model(spec.model)
    weights = dict(model.named_parameters())
    hidden = [name for name in weights if "blocks." in name and weights[name].ndim == 2]
    muon = [weights.pop(name) for name in hidden if train.optimizer == "muon"]
    groups = [{"params": [w], "weight_decay": 0.1 * (w.ndim > 1)} for w in weights.values()]
    optimizers = [torch.optim.AdamW(groups, betas=(train.beta1, train.beta2))]
    optimizers += [torch.optim.Muon(muon, adjust_lr_fn="match_rms_adamw")] if muon else []
    batches = training_batches(spec.data, train.batch_tokens, train.seed)
    for step in range(train.steps):
        model.zero_grad()
        cross_entropy(model, batches.at(step), label_smoothing=train.label_smoothing).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(train, step)
            optimizer.step()
    return model


@pytest.mark.parametrize(
    ("train", "resources", "tolerance"),
    [
        ({"label_smoothing": 0.1}, {"micro_batch": 3, "activation_checkpointing": True}, 1e-5),
        ({"optimizer": "muon", "schedule": "cosine"}, {}, 1e-3),  # Muon works in bf16.
        ({"precision": "bf16"}, {"gpus": 2, "zero_stage": 2}, 1e-2),
        ({}, {"gpus": 2, "zero_stage": 3}, 1e-5),
        ({"label_smoothing": 0.1}, {"compile": True, "micro_batch": 4}, 1e-5),
    ],
    ids=["adamw", "muon", "bf16-two-ranks", "zero-3", "compiled"],
)
def test_the_loss_is_a_plain_loops(sweep_file, tmp_path, train, resources, tolerance):
    settings = {"batch_tokens": 256, "warmup_tokens": 2560, "weight_decay": 0.1} | train
    model = {"context": 32, "tied_embeddings": True}
    watch.train(sweep_file(train=settings, resources=resources, model=model), tmp_path / "out")
    run = find_run(tmp_path / "out")
    result, (validation,) = run.outcome(), validation_sets(run.spec.data).values()
    expected = cross_entropy(plain_loop(run.spec), validation).item()
    assert result["tokens"] == 20_480
    assert result["loss"] == pytest.approx(expected, abs=tolerance)
    nats = result["loss"] * validation.target_tokens
    assert result["bits_per_byte"] == pytest.approx(nats / math.log(2) / validation.target_bytes)
    stored = build_model(run.spec.model)
    load_model(stored, run.weights)
    assert cross_entropy(stored, validation).item() == pytest.approx(result["loss"], abs=tolerance)
