"""Sound models must pass. tests/launch and tests/cuda show faulty ones being stopped."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings

from scaling.launch.planning.estimate import plan
from scaling.train.ranks import Ranks
from scaling.train.self_check import self_check
from tests.model.specimens import specs

ALONE = Ranks(0, 1, torch.device("cpu"), None)


@pytest.mark.parametrize("family", ["decoder", "encoder-decoder", "encoder", "lstm"])
def test_rounding_alone_stops_no_model(sweep_file, family):
    train = {"batch_tokens": 192, "warmup_tokens": 1920, "precision": "bf16"}
    (placed,) = plan(sweep_file(model={"context": 24, "family": family}, train=train)).trunks
    spec = placed.trunk.runs[0].spec

    @settings(max_examples=15, suppress_health_check=list(HealthCheck))
    @given(specs([family], dropout=0.1))
    def passes(model):
        model = model.model_copy(update={"vocab_size": spec.model.vocab_size})
        self_check(spec.model_copy(update={"model": model}), placed.placement, ALONE)

    passes()
