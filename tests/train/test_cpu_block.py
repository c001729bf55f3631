"""The written-out block against the model's own, under autograd."""

import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from scaling.train.cpu_block import speed_up_blocks
from tests.model.specimens import scrambled, small_spec, sources, specs, tokens


def logits_and_gradients(model, spec, inputs):
    torch.manual_seed(0)
    logits = model(inputs, *sources(spec, batch=len(inputs)))
    direction = torch.randn(logits.shape) / logits.numel() ** 0.5
    return logits, torch.autograd.grad(logits, list(model.parameters()), direction)


def assert_changes_nothing(spec, inputs):
    model = scrambled(spec).train()
    expected = logits_and_gradients(model, spec, inputs)
    speed_up_blocks(model, spec)
    assert_close(logits_and_gradients(model, spec, inputs), expected, atol=1e-4, rtol=1e-4)
    return model


@pytest.mark.parametrize("qk_norm", [False, True])
@pytest.mark.parametrize(
    ("width", "heads", "examples", "length"), [(16, 4, 3, 11), (12, 1, 1, 1), (192, 3, 9, 24)]
)
def test_values_and_gradients_are_the_default_blocks(qk_norm, width, heads, examples, length):
    spec = small_spec(width=width, heads=heads, qk_norm=qk_norm)
    model = assert_changes_nothing(spec, tokens(examples, length))
    assert all("forward" in vars(block) for block in model.decoder.blocks)


@given(specs())
def test_no_other_model_is_changed(spec):
    assert_changes_nothing(spec, tokens(2, 12))


@pytest.mark.parametrize(
    "option",
    [
        *({"norm": "layernorm"}, {"norm_position": "post"}, {"activation": "gelu"}, {"bias": True}),
        *({"positions": "none"}, {"attention": "sliding-window"}, {"dropout": 0.2}),
        *(
            {"kv_heads": 2},
            {"family": "encoder"},
            {"attention": "causal"},
            {"embedding_norm": True},
        ),
    ],
    ids=str,
)
def test_each_option_alone_keeps_its_effect(option):
    assert_changes_nothing(small_spec(**option), tokens(2, 12))
