import os
import secrets
from unittest.mock import patch

import pytest

from tests.launch import watch


@pytest.fixture(autouse=True)
def _own_gpus(monkeypatch):
    """Each test has a machine with one GPU, and so waits for no other test's."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("NULL_GPUS", "1")
    monkeypatch.setenv("NULL_MACHINE", secrets.token_hex(4))


@pytest.fixture
def on_cpu(tmp_path):
    """Trains a sweep on the CPU, in fp32, and returns its folder."""

    def train(sweep):
        with patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
            assert set(watch.train(sweep, tmp_path / "cpu").runs.gpu) == {"cpu"}
        return tmp_path / "cpu"

    return train


@pytest.fixture
def gpu_profile(slurm, profile_file, monkeypatch, _own_gpus):
    """Writes a profile for the test cluster's stand-in GPUs."""
    monkeypatch.setenv("NULL_GPUS", "4")

    def write(**keys):
        return profile_file(**{"gpus_per_node": 2, "gpu": "h100", "cpus_per_gpu": 2} | keys)

    return write
