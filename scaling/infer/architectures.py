"""Our weights under the names that transformers gives them."""

import torch
from torch import Tensor

from scaling.spec.architectures import Config, transformers_config
from scaling.spec.model import ModelSpec

Weights = dict[str, Tensor]


def to_transformers(spec: ModelSpec, weights: Weights) -> tuple[Config, Weights]:
    """The config and state dict of the transformers model that computes the same logits."""
    config = transformers_config(spec)
    converted = _CONVERTERS[config["model_type"]](spec, weights)
    # A clone shares no memory with its neighbours, which safetensors would refuse.
    packed = torch.contiguous_format
    return config, {name: x.clone(memory_format=packed) for name, x in converted.items()}


def _rename(weights: Weights, ours: str, theirs: str, names: dict[str, str]) -> Weights:
    """The weight and bias of each module in `names` that exists."""
    return {
        f"{theirs}{new}.{kind}": weights[f"{ours}{old}.{kind}"]
        for old, new in names.items()
        for kind in ("weight", "bias")
        if f"{ours}{old}.{kind}" in weights
    }


def _blocks(
    spec: ModelSpec, weights: Weights, stack: str, to: str, names: dict[str, str]
) -> Weights:
    """Rename a stack's blocks, whose fused matrices can also be named in their parts."""
    q, kv, ff = spec.width, spec.kv_width, spec.ff_width
    fused = {
        "query_key_value": {"query": q, "key": kv, "value": kv},
        "key_value": {"key": kv, "value": kv},
        "up": {"gate": ff, "up": ff} if spec.gated else {},
    }
    parts = {name.replace("_gain", "_gain.weight"): x for name, x in weights.items()}
    for name, x in weights.items():
        for whole, sizes in fused.items():
            if sizes and f".{whole}." in name:
                names_of_parts = (name.replace(f".{whole}.", f".{part}.") for part in sizes)
                parts |= zip(names_of_parts, x.split(list(sizes.values())), strict=True)
    two_stacks = spec.family == "encoder-decoder"
    renamed: Weights = {}
    for layer in range(spec.encoder_depth if two_stacks and stack == "encoder" else spec.depth):
        renamed |= _rename(parts, f"{stack}.blocks.{layer}.", f"{to}.{layer}.", names)
    return renamed


def _attention(ours: str, theirs: str, names: str) -> dict[str, str]:
    parts = zip(("query", "key", "value", "output"), names.split(), strict=True)
    return {f"{ours}.{old}": f"{theirs}.{new}" for old, new in parts}


def _head(weights: Weights, name: str = "lm_head.weight") -> Weights:
    return {name: weights["head"]} if "head" in weights else {}


def _llama(spec: ModelSpec, weights: Weights) -> Weights:
    names = _attention("attention", "self_attn", "q_proj k_proj v_proj o_proj") | {
        "attention.query_gain": "self_attn.q_norm",
        "attention.key_gain": "self_attn.k_norm",
        "attention_norm": "input_layernorm",
        "feed_forward_norm": "post_attention_layernorm",
        **{f"feed_forward.{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    }
    return {
        "model.embed_tokens.weight": weights["embedding"],
        "model.norm.weight": weights["decoder.norm.weight"],
        **_blocks(spec, weights, "decoder", "model.layers", names),
        **_head(weights),
    }


def _gpt2(spec: ModelSpec, weights: Weights) -> Weights:
    names = {
        "attention_norm": "ln_1",
        "attention.query_key_value": "attn.c_attn",
        "attention.output": "attn.c_proj",
        "feed_forward_norm": "ln_2",
        "feed_forward.up": "mlp.c_fc",
        "feed_forward.down": "mlp.c_proj",
    }
    blocks = _blocks(spec, weights, "decoder", "transformer.h", names)
    return {
        "transformer.wte.weight": weights["embedding"],
        "transformer.wpe.weight": weights["decoder.positions.table"],
        **_rename(weights, "decoder.", "transformer.", {"norm": "ln_f"}),
        **{name: x.t() for name, x in blocks.items()},
        **_head(weights),
    }


def _t5(spec: ModelSpec, weights: Weights) -> Weights:
    converted = {"shared.weight": weights["embedding"]}
    for stack, last in (("encoder", "layer.1"), ("decoder", "layer.2")):
        names = {
            **_attention("attention", "layer.0.SelfAttention", "q k v o"),
            **_attention("cross_attention", "layer.1.EncDecAttention", "q k v o"),
            "attention_norm": "layer.0.layer_norm",
            "cross_attention_norm": "layer.1.layer_norm",
            "feed_forward_norm": f"{last}.layer_norm",
            "feed_forward.gate": f"{last}.DenseReluDense.wi_0",
            "feed_forward.up": f"{last}.DenseReluDense.{'wi_1' if spec.gated else 'wi'}",
            "feed_forward.down": f"{last}.DenseReluDense.wo",
        }
        converted |= _blocks(spec, weights, stack, f"{stack}.block", names)
        converted[f"{stack}.final_layer_norm.weight"] = weights[f"{stack}.norm.weight"]
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        converted[bias] = weights[f"{stack}.relative_bias.table"]
    # T5 leaves attention scores unscaled, and scales what its output head reads.
    converted |= {n: x * spec.head_size**-0.5 for n, x in converted.items() if ".q." in n}
    converted["decoder.final_layer_norm.weight"] = weights["decoder.norm.weight"] * spec.width**0.5
    return converted


def _marian(spec: ModelSpec, weights: Weights) -> Weights:
    names = {
        **_attention("attention", "self_attn", "q_proj k_proj v_proj out_proj"),
        **_attention("cross_attention", "encoder_attn", "q_proj k_proj v_proj out_proj"),
        "attention_norm": "self_attn_layer_norm",
        "cross_attention_norm": "encoder_attn_layer_norm",
        "feed_forward_norm": "final_layer_norm",
        "feed_forward.up": "fc1",
        "feed_forward.down": "fc2",
    }
    converted = {
        "model.shared.weight": weights["embedding"],
        "final_logits_bias": torch.zeros(1, spec.vocab_size),
    }
    for stack in ("encoder", "decoder"):
        converted |= _blocks(spec, weights, stack, f"model.{stack}.layers", names)
    return converted


def _bert(spec: ModelSpec, weights: Weights) -> Weights:
    names = _attention("attention", "attention", "self.query self.key self.value output.dense") | {
        "attention_norm": "attention.output.LayerNorm",
        "feed_forward.up": "intermediate.dense",
        "feed_forward.down": "output.dense",
        "feed_forward_norm": "output.LayerNorm",
    }
    ends = {
        "encoder.embedding_norm": "bert.embeddings.LayerNorm",
        "head_transform": "cls.predictions.transform.dense",
        "head_norm": "cls.predictions.transform.LayerNorm",
    }
    return {
        "bert.embeddings.word_embeddings.weight": weights["embedding"],
        "bert.embeddings.position_embeddings.weight": weights["encoder.positions.table"],
        "bert.embeddings.token_type_embeddings.weight": torch.zeros(2, spec.width),
        "cls.predictions.bias": torch.zeros(spec.vocab_size),
        **_rename(weights, "", "", ends),
        **_blocks(spec, weights, "encoder", "bert.encoder.layer", names),
    }


_CONVERTERS = {
    **dict.fromkeys(("llama", "mistral", "qwen3"), _llama),
    "gpt2": _gpt2,
    "t5": _t5,
    "marian": _marian,
    "bert": _bert,
}
