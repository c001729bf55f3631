"""A model as a user describes it, and as planning resolves it."""

import math
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from scaling.spec.record import Count, Quantity, Record

Family = Literal["decoder", "encoder-decoder", "encoder", "lstm"]
Positions = Literal["rotary", "learned", "sinusoidal", "relative", "none"]
Norm = Literal["rmsnorm", "layernorm"]
NormPosition = Literal["pre", "post"]
Activation = Literal["swiglu", "gelu", "gelu-tanh", "relu"]
Pattern = Literal["full", "causal", "sliding-window", "block-sparse"]

NORM_EPSILON = 1e-5
ROTARY_BASE = 10_000.0
RELATIVE_BUCKETS = 32
RELATIVE_MAX_DISTANCE = 128
Side = Annotated[Count, Field(le=2**18)]
Ratio = Annotated[Quantity, Field(ge=0.1, le=2**18)]


class ModelSettings(Record):
    """The sweep file's `model`. A field that is left out takes the preset's value."""

    preset: str = "default"
    """A published architecture. With `grid.params` it gives the options but not the size."""
    family: Family | None = None
    """Which stacks the model has. By default a decoder."""
    context: Count | None = None
    """The most positions in a sequence. By default 1,024."""

    width: Side | None = None
    """The size of the residual stream. Like the next six, chosen from `params` unless given."""
    depth: Side | None = None
    """Layers in the decoder, or in the only stack."""
    encoder_depth: Side | None = None
    """Layers in an encoder-decoder's encoder. By default as many as in its decoder."""
    aspect_ratio: Ratio | None = None
    """Width over depth, in place of `depth`."""
    heads: Side | None = None
    """Query heads, which divide the width between them."""
    ff_width: Count | None = None
    """The feed-forward layer's hidden size."""
    ff_ratio: Ratio | None = None
    """`ff_width` over `width`, in place of `ff_width`. By default near 4, or 8/3 for SwiGLU."""
    splittable: bool = False
    """From 2.5B `params`, choose heads in eights and layers in fours, which GPUs can share."""

    kv_heads: Side | None = None
    """Key-value heads, for grouped-query attention. By default one for each query head."""
    positions: Positions | None = None
    """How order enters; `relative` is T5's bucketed bias."""
    norm: Norm | None = None
    """The normalisation layer."""
    norm_position: NormPosition | None = None
    """Before each sublayer, with a last norm on the stack, or after each residual sum."""
    activation: Activation | None = None
    """The feed-forward layer's non-linearity; `gelu-tanh` is GPT-2's approximation."""
    qk_norm: bool | None = None
    """RMSNorm on each head's queries and keys."""
    bias: bool | None = None
    """Biases in the blocks' linear layers."""
    attention: Pattern | None = None
    """What self-attention sees. A decoder never sees ahead, so its `full` is `causal`."""
    window: Count | None = None
    """The sliding window, own position included, or the block size. By default context / 4."""
    global_tokens: Annotated[int, Field(ge=0)] | None = None
    """Leading positions that see, and are seen by, all in `block-sparse`. By default 1."""
    tied_embeddings: bool | None = None
    """One matrix for the input embedding and the output head."""
    embedding_norm: bool | None = None
    """A norm on the embeddings, as in BERT."""
    head_transform: bool | None = None
    """A dense layer, GELU and norm before the output head, as in BERT."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """On the embeddings and on each sublayer's output."""

    custom: Annotated[str, Field(pattern=r"^\w+(\.\w+)*[:.]\w+$")] | None = None
    """A class of your own, as `module:Class`, which is built from a `ModelSpec`."""
    custom_options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for that class."""


class ParamCounts(Record):
    params: int
    """`params_nonembedding` plus one vocabulary matrix, the output head."""
    params_nonembedding: int
    """Everything but the vocabulary matrices and learned positions (Kaplan's count)."""
    params_total: int
    """Every trained number."""
    params_encoder: int
    """The part of `params` in an encoder."""
    params_decoder: int
    """The rest of `params`."""


class CustomSpec(Record):
    """A user's class, with the costs that planning measured on it."""

    module: str
    name: str
    fingerprint: str
    """Of the module's source."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    counts: ParamCounts | None = None
    flops: tuple[float, ...] = ()
    """Training FLOPs for each of `counts.length_terms`."""


class ModelSpec(Record):
    """Everything that decides a model's function. An LSTM has no heads and no `ff_width`."""

    family: Family
    context: int
    vocab_size: int
    width: int
    depth: int
    heads: int
    kv_heads: int
    ff_width: int
    positions: Positions
    norm: Norm
    norm_position: NormPosition
    activation: Activation
    attention: Pattern
    encoder_depth: int = 0
    window: int = 0
    global_tokens: int = 0
    qk_norm: bool = False
    bias: bool = False
    tied_embeddings: bool = False
    embedding_norm: bool = False
    head_transform: bool = False
    dropout: float = 0.0
    custom: CustomSpec | None = None

    @property
    def head_size(self) -> int:
        return self.width // self.heads if self.heads else 0

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def gated(self) -> bool:
        return self.activation == "swiglu"

    @property
    def initial_std(self) -> float:
        """Nguyen and Salazar's small initialisation: 0.02 at a width of 1,000, as in GPT-2."""
        return math.sqrt(0.4 / self.width)

    @property
    def residual_std(self) -> float:
        """Layers that add to the stream start smaller, so its variance is alike at any depth."""
        return self.initial_std / math.sqrt(2 * max(self.depth, self.encoder_depth))
