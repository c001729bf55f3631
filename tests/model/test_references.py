"""The same weights give the same logits in transformers and in torch.nn.Transformer."""

import math

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from scaling.infer.architectures import to_transformers
from scaling.infer.convert import save_for_transformers
from scaling.spec.architectures import ARCHITECTURES, special_tokens
from scaling_base.errors import UserError
from tests.model.specimens import scrambled, small_spec, sources, tokens

CASES = [
    ("GPT2LMHeadModel", {"preset": "gpt2-small"}),
    ("GPT2LMHeadModel", {"preset": "gpt2-small", "activation": "relu", "tied_embeddings": False}),
    ("LlamaForCausalLM", {"preset": "llama"}),
    ("LlamaForCausalLM", {"preset": "llama", "kv_heads": 2, "bias": True, "tied_embeddings": True}),
    ("MistralForCausalLM", {"preset": "llama", "attention": "sliding-window", "window": 5}),
    ("Qwen3ForCausalLM", {}),
    ("Qwen3ForCausalLM", {"attention": "sliding-window", "window": 5, "kv_heads": 1}),
    ("T5ForConditionalGeneration", {"preset": "t5-small", "encoder_depth": 3}),
    ("T5ForConditionalGeneration", {"preset": "t5-small", "activation": "swiglu"}),
    ("MarianMTModel", {"preset": "transformer-base", "encoder_depth": 1}),
    ("BertForMaskedLM", {"preset": "bert-base"}),
]


def test_every_architecture_has_a_case():
    assert {name for name, _ in CASES} == {each.name for each in ARCHITECTURES}


@pytest.mark.parametrize(("name", "settings"), CASES)
@torch.no_grad()
def test_logits_match_transformers(name, settings, tmp_path):
    # Longer than T5's farthest bucket.
    spec = small_spec(context=150, **settings)
    model, inputs, source = scrambled(spec), tokens(2, 150), sources(spec, length=140)
    save_for_transformers(spec, model, special_tokens(spec, None), tmp_path)
    theirs, report = getattr(transformers, name).from_pretrained(tmp_path, output_loading_info=True)
    assert theirs.config.architectures == [name]
    assert not any(report.values()), report
    expected = theirs(*source, decoder_input_ids=inputs) if source else theirs(inputs)
    assert_close(model(inputs, *source), expected.logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("norm_position", ["post", "pre"])
@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_logits_match_torchs_transformer(norm_position):
    spec = small_spec(preset="transformer-base", encoder_depth=3, norm_position=norm_position)
    model, inputs, (source, real) = scrambled(spec), tokens(2, 9), sources(spec)
    theirs = nn.Transformer(
        16, 4, 3, 2, 64, dropout=0, batch_first=True, norm_first=norm_position == "pre"
    )
    for stack in ("encoder", "decoder"):
        ours, their_stack = getattr(model, stack), getattr(theirs, stack)
        their_stack.norm = ours.norm
        for block, layer in zip(ours.blocks, their_stack.layers, strict=True):
            layer.self_attn.in_proj_weight = block.attention.query_key_value.weight
            layer.self_attn.in_proj_bias = block.attention.query_key_value.bias
            layer.self_attn.out_proj = block.attention.output
            layer.linear1, layer.linear2 = block.feed_forward.up, block.feed_forward.down
            layer.norm1, layer.norm2 = block.attention_norm, block.feed_forward_norm
            if stack == "decoder":
                cross, their_cross = block.cross_attention, layer.multihead_attn
                their_cross.in_proj_weight.data = torch.cat(
                    [cross.query.weight, cross.key_value.weight]
                )
                their_cross.in_proj_bias.data = torch.cat([cross.query.bias, cross.key_value.bias])
                their_cross.out_proj = cross.output
                layer.norm2, layer.norm3 = block.cross_attention_norm, block.feed_forward_norm

    def embed(x):
        waves = [
            [
                wave(position / 10_000 ** (2 * i / 16))
                for wave in (math.sin, math.cos)
                for i in range(8)
            ]
            for position in range(x.shape[1])
        ]
        return 4 * model.embedding[x] + torch.tensor(waves)

    states = theirs(
        embed(source),
        embed(inputs),
        tgt_mask=nn.Transformer.generate_square_subsequent_mask(9),
        src_key_padding_mask=~real,
        memory_key_padding_mask=~real,
    )
    assert_close(model(inputs, source, real), states @ model.embedding.T, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "lstm"}, "no architecture for an LSTM"),
        ({"attention": "block-sparse"}, "Qwen3ForCausalLM, needs attention: causal or sliding"),
        ({"preset": "gpt2-small", "kv_heads": 2}, "GPT2LMHeadModel, needs kv_heads: 4"),
        ({"family": "encoder-decoder"}, "needs positions: relative; qk_norm: false"),
    ],
)
def test_an_architecture_that_transformers_lacks_is_refused(settings, message):
    spec = small_spec(**settings)
    with pytest.raises(UserError, match=message):
        to_transformers(spec, scrambled(spec).state_dict())
