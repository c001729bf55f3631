"""Analysing a sweep of someone's own model class runs none of its code unless it is trusted."""

import shutil
import sys

import pytest
import yaml

import scaling
from scaling.spec.shapes import _resolve
from tests.conftest import ROOT

CUSTOM = "their_model:PowerDecoder"


@pytest.fixture
def theirs(sweep, tmp_path):
    shutil.copy(ROOT / "sweeps/custom_model.py", tmp_path / "their_model.py")
    grid = {"params": ["1M", "2M", "4M"], "tokens": ["20M", "60M", "200M"]}
    folder = sweep(model={"custom": CUSTOM, "context": 64}, grid=grid)
    del sys.modules["their_model"]
    _resolve.cache_clear()
    return folder


def test_the_class_is_imported_only_when_trusted(theirs, tmp_path):
    wary = scaling.recommend(theirs, flops=1e16)
    assert CUSTOM in wary.describe()
    scaling.report(theirs)
    with pytest.raises(scaling.UserError, match="--trust-code"):
        wary.write(tmp_path / "big.yaml")
    with pytest.raises(scaling.UserError, match="--trust-code"):
        scaling.next_runs(theirs, 1e17, spend_flops=1e16)
    assert "their_model" not in sys.modules

    trusted = scaling.recommend(theirs, flops=1e16, trust_code=True)
    assert "their_model" in sys.modules
    assert trusted.decision.params == wary.decision.params
    written = yaml.safe_load(trusted.write(tmp_path / "big.yaml").read_text())
    assert written["model"]["custom"] == CUSTOM
