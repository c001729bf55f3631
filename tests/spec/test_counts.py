import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from scaling.model import build_model
from scaling.model.patterns import visible
from scaling.spec.counts import count_params, training_flops, visible_pairs
from scaling.spec.model import ModelSettings
from scaling.spec.shapes import resolve_model
from tests.model.specimens import CONTEXT, VOCAB, small_spec, specs, tokens

lengths = st.integers(1, CONTEXT)


@settings(max_examples=60)
@given(specs())
def test_parameter_counts_equal_the_modules(spec):
    sizes = {name: weight.numel() for name, weight in build_model(spec).named_parameters()}
    body = {
        name: size
        for name, size in sizes.items()
        if name not in ("embedding", "head") and "positions" not in name
    }
    counts = count_params(spec)
    assert counts.params_total == sum(sizes.values())
    assert counts.params_nonembedding == sum(body.values())
    assert counts.params == sum(body.values()) + VOCAB * spec.width
    assert counts.params_encoder + counts.params_decoder == counts.params
    if spec.family == "encoder-decoder":
        assert counts.params_encoder == sum(body[n] for n in body if n.startswith("encoder."))


@given(specs(("decoder", "encoder", "encoder-decoder")), lengths, lengths)
def test_dense_flops_equal_torchs_counter(spec, length, source_length):
    source = [tokens(1, source_length)] if spec.family == "encoder-decoder" else []
    # The counter has no formula for the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        build_model(spec)(tokens(1, length), *source).sum().backward()
    assert training_flops(spec, length, source_length, dense=True) == counter.get_total_flops()


def test_an_lstms_flops_match_torchs_counter(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Nor for its fused LSTM.
    spec = small_spec(family="lstm")
    with FlopCounterMode(display=False) as counter:
        build_model(spec)(tokens(1, 64)).sum().backward()
    assert training_flops(spec, 64) == pytest.approx(counter.get_total_flops(), rel=0.01)


@settings(max_examples=150)
@given(specs(("encoder",)), st.integers(1, 40), st.booleans())
def test_attention_is_charged_for_the_pairs_in_its_mask(spec, length, decoder):
    keys = torch.arange(length)
    pairs = visible(spec, keys[:, None], keys, decoder or spec.attention == "causal").sum().item()
    assert visible_pairs(spec, length, decoder) == pairs
    if not decoder:
        saved = training_flops(spec, length, dense=True) - training_flops(spec, length)
        assert saved == 12 * spec.depth * spec.width * (length**2 - pairs)


def test_each_half_of_an_encoder_decoder_pays_for_its_own_tokens():
    spec = resolve_model(ModelSettings(family="encoder-decoder"), 512, 1e9)
    counts = count_params(spec)
    assert training_flops(spec, 32, 32) == pytest.approx(6 * counts.params * 32, rel=0.01)
    assert training_flops(spec, 8, 56) < 0.55 * 6 * counts.params * 64


def test_arrays_of_lengths_give_the_sum():
    spec = small_spec(family="encoder-decoder", attention="block-sparse", window=3)
    inputs, source = np.array([3, 20, 9], np.uint8), np.array([17, 1, 24], np.uint8)
    each = [training_flops(spec, int(a), int(b)) for a, b in zip(inputs, source, strict=True)]
    assert training_flops(spec, inputs, source) == sum(each)
