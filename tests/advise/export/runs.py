"""Runs to hand over, and what our own trainer makes of them."""

import importlib
import os
import re
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from scaling.spec.cost.placement import Placement
from scaling.spec.model import ModelSettings
from scaling.spec.schedule import learning_rate
from scaling.spec.shapes import resolve_model
from scaling.spec.training import TrainSpec
from scaling.train.optimizers import build_optimizer


def training(**changes):
    """No value is any trainer's default, so one that is not handed over shows."""
    settings = {
        "optimizer": "adamw",
        "schedule": "wsd",
        "lr": 0.013,
        "batch_tokens": 4 * 24,
        "steps": 8,
        "warmup_steps": 2,
        "cooldown_steps": 3,
        "weight_decay": 0.3,
        "beta1": 0.8,
        "beta2": 0.9,
        "gradient_clip": 0.7,
        "precision": "fp32",
        "seed": 5,
    }
    return TrainSpec(**settings | changes)


def placed(gpus=1, micro_batch=2, zero_stage=0, recompute=False):
    return Placement(
        nodes=1,
        ranks_per_node=gpus,
        micro_batch=micro_batch,
        zero_stage=zero_stage,
        activation_checkpointing=recompute,
        compile=False,
    )


def large_spec(params, **settings):
    return resolve_model(ModelSettings(context=4096, **settings), 50_257, params)


def our_rates(train):
    return [learning_rate(train, step) for step in range(train.steps)]


def train_ours(model, train, batches, rates):
    """Each batch is [sequences, length + 1]."""
    optimizer = build_optimizer(model, train)
    for batch, rate in zip(batches, rates, strict=True):
        logits, targets = model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten()
        loss = F.cross_entropy(logits, targets, label_smoothing=train.label_smoothing)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), train.gradient_clip or torch.inf)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()


def example(folder, trainer):
    """The code in a trainer's section of the exported README."""
    section = (folder / "README.md").read_text().partition(f"\n## {trainer}\n")[2]
    return re.search("```python\n(.*?)```", section, re.DOTALL)[1]


def installed(module):
    """One of the trainers that only the Makefile installs."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def run_as_only_rank(script, folder, *arguments):
    """Runs a script as torchrun would, but with a rendezvous that opens no port."""
    launcher = (
        "import runpy, sys, torch.distributed as dist;"
        f"dist.init_process_group('gloo', 'file://{folder}/rendezvous', rank=0, world_size=1);"
        "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    ranks = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    local = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    environment = os.environ | ranks | local | {"HF_HOME": str(folder / "cache")}
    command = [sys.executable, "-c", launcher, script, *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=600)
