"""Which of transformers' architectures a model is, and its options under their names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scaling.spec.data import DataSpec
from scaling.spec.model import (
    NORM_EPSILON,
    RELATIVE_BUCKETS,
    RELATIVE_MAX_DISTANCE,
    ROTARY_BASE,
    ModelSpec,
)
from scaling.spec.presets import PRESETS
from scaling_base.errors import UserError

Config = dict[str, Any]

_ACTIVATIONS = {"swiglu": "silu", "gelu": "gelu", "gelu-tanh": "gelu_new", "relu": "relu"}


def transformers_config(spec: ModelSpec) -> Config:
    """The content of `config.json`, apart from the special tokens."""
    architecture = find_architecture(spec)
    return architecture.describe(spec) | {
        "architectures": [architecture.name],
        "vocab_size": spec.vocab_size,
        "tie_word_embeddings": spec.tied_embeddings,
        "dtype": "float32",
    }


def special_tokens(spec: ModelSpec, data: DataSpec | None) -> Config:
    """Their ids. Without data, only an encoder-decoder's start is set, to the last id."""
    end = data.end_of_text if data else None
    ids = {"bos": end, "eos": end, "pad": end}
    if spec.family == "encoder-decoder":
        start = data.text_vocab_size if data else spec.vocab_size - 1
        ids |= {"decoder_start": start, "pad": start}
    return {f"{role}_token_id": token for role, token in ids.items()}


def find_architecture(spec: ModelSpec) -> "Architecture":
    if spec.custom or spec.family == "lstm":
        kind = "a custom class" if spec.custom else "an LSTM language model"
        raise UserError(f"transformers has no architecture for {kind}")
    candidates = [each for each in ARCHITECTURES if each.family == spec.family]
    nearest = min(candidates, key=lambda each: len(each.differences(spec)))
    if differences := nearest.differences(spec):
        raise UserError(
            f"transformers has no architecture like this run's; the nearest, {nearest.name}, "
            f"needs {'; '.join(differences)}"
        )
    return nearest


def _sizes(spec: ModelSpec) -> dict[str, Any]:
    return {
        "hidden_size": spec.width,
        "num_hidden_layers": spec.depth,
        "num_attention_heads": spec.heads,
        "intermediate_size": spec.ff_width,
        "hidden_act": _ACTIVATIONS[spec.activation],
        "max_position_embeddings": spec.context,
    }


def _llama(spec: ModelSpec) -> Config:
    """Llama; Mistral, which adds a window; and Qwen3, which adds QK-norm too."""
    config = _sizes(spec) | {
        "model_type": "qwen3" if spec.qk_norm else "mistral" if spec.window else "llama",
        "num_key_value_heads": spec.kv_heads,
        "head_dim": spec.head_size,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": ROTARY_BASE,
        "attention_bias": spec.bias,
        "mlp_bias": spec.bias,
    }
    if spec.window:
        config |= {"sliding_window": spec.window, "use_sliding_window": True}
        config["max_window_layers"] = 0
    return config


def _gpt2(spec: ModelSpec) -> Config:
    return {
        "model_type": "gpt2",
        "n_embd": spec.width,
        "n_layer": spec.depth,
        "n_head": spec.heads,
        "n_inner": spec.ff_width,
        "n_positions": spec.context,
        "activation_function": _ACTIVATIONS[spec.activation],
        "layer_norm_epsilon": NORM_EPSILON,
        "resid_pdrop": spec.dropout,
        "embd_pdrop": spec.dropout,
        "attn_pdrop": 0.0,
    }


def _t5(spec: ModelSpec) -> Config:
    return {
        "model_type": "t5",
        "d_model": spec.width,
        "d_kv": spec.head_size,
        "d_ff": spec.ff_width,
        "num_layers": spec.encoder_depth,
        "num_decoder_layers": spec.depth,
        "num_heads": spec.heads,
        "relative_attention_num_buckets": RELATIVE_BUCKETS,
        "relative_attention_max_distance": RELATIVE_MAX_DISTANCE,
        "feed_forward_proj": "gated-" * spec.gated + _ACTIVATIONS[spec.activation],
        "layer_norm_epsilon": NORM_EPSILON,
        "dropout_rate": spec.dropout,
    }


def _marian(spec: ModelSpec) -> Config:
    config = {
        "model_type": "marian",
        "d_model": spec.width,
        "max_position_embeddings": spec.context,
        "activation_function": _ACTIVATIONS[spec.activation],
        "scale_embedding": True,
        "dropout": spec.dropout,
        "forced_eos_token_id": None,
    }
    for stack, depth in (("encoder", spec.encoder_depth), ("decoder", spec.depth)):
        config |= {f"{stack}_layers": depth, f"{stack}_ffn_dim": spec.ff_width}
        config[f"{stack}_attention_heads"] = spec.heads
    return config


def _bert(spec: ModelSpec) -> Config:
    return _sizes(spec) | {
        "model_type": "bert",
        "layer_norm_eps": NORM_EPSILON,
        "hidden_dropout_prob": spec.dropout,
        "attention_probs_dropout_prob": 0.0,
    }


@dataclass(frozen=True)
class Architecture:
    name: str
    preset: str
    """Whose options a run must have, where `allows` does not say otherwise."""
    describe: Callable[[ModelSpec], Config]
    allows: dict[str, list[Any]]

    @property
    def family(self) -> str:
        return PRESETS[self.preset]["family"]

    def differences(self, spec: ModelSpec) -> list[str]:
        preset = {key: [value] for key, value in PRESETS[self.preset].items()}
        if self.family == "decoder":
            preset["attention"] = ["causal"]
        if self.describe is not _llama:
            preset["kv_heads"] = [spec.heads]
        return [
            f"{key}: {' or '.join(str(value).lower() for value in values)}"
            for key, values in (preset | self.allows).items()
            if key not in ("context", "width", "depth", "dropout")
            and getattr(spec, key) not in values
        ]


_EITHER = [False, True]
_UNGATED = {"activation": ["gelu", "gelu-tanh", "relu"]}
_TIES: dict[str, list[Any]] = {"tied_embeddings": _EITHER}
ARCHITECTURES = [
    Architecture("LlamaForCausalLM", "llama", _llama, _TIES | {"bias": _EITHER}),
    Architecture("MistralForCausalLM", "llama", _llama, _TIES | {"attention": ["sliding-window"]}),
    Architecture(
        "Qwen3ForCausalLM", "default", _llama, _TIES | {"attention": ["causal", "sliding-window"]}
    ),
    Architecture("GPT2LMHeadModel", "gpt2-small", _gpt2, _TIES | _UNGATED),
    Architecture("T5ForConditionalGeneration", "t5-small", _t5, {"activation": [*_ACTIVATIONS]}),
    Architecture("MarianMTModel", "transformer-base", _marian, _UNGATED),
    Architecture("BertForMaskedLM", "bert-base", _bert, {}),
]
