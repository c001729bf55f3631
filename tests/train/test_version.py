"""A run's name promises its result, so a change to results must come with a new version."""

import shutil

import pytest
import yaml

from scaling.spec.run import TRAINING_VERSION
from tests.conftest import ROOT
from tests.launch import watch

RUNS = [
    {"family": "decoder"},
    {"family": "decoder", "optimizer": "muon", "schedule": "cosine"},
    {"family": "encoder", "preset": "bert-base"},
    {"family": "encoder-decoder", "preset": "t5-small", "label_smoothing": 0.1},
    {"family": "lstm"},
]
LOSSES = {1: [4.32607, 4.7351, 4.87471, 5.21986, 5.44209]}
"""By version. Add an entry for a new one, and never edit an old one."""


def test_this_version_trains_as_it_always_has(tmp_path, out):
    shutil.copytree(ROOT / "tests/stored/tokens", tmp_path / "tokens")
    sweep = {
        "name": "version",
        "data": "tokens",
        "model": {"context": 16, "width": 16, "depth": 2, "dropout": 0},
        "train": {"lr": 0.003, "batch_tokens": 64, "warmup_tokens": 320},
        "grid": {"tokens": 1280},
        "runs": RUNS,
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    watch.train(tmp_path / "sweep.yaml", out)
    # Another processor rounds otherwise, most of all in Muon's bf16.
    assert sorted(watch.losses(out).values()) == pytest.approx(LOSSES[TRAINING_VERSION], rel=2e-4)
