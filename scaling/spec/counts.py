"""Parameters and FLOPs in closed form.

FLOPs are those of matrix products alone: 2 for each multiply-add, and a backward pass at twice
the forward. Attention is charged for the query-key pairs that its pattern allows.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scaling.spec.model import RELATIVE_BUCKETS, ModelSpec, ParamCounts

__all__ = ["ParamCounts", "count_params", "training_flops"]


def count_params(spec: ModelSpec) -> ParamCounts:
    if spec.custom and spec.custom.counts:
        return spec.custom.counts
    width, vocabulary = spec.width, spec.vocab_size * spec.width
    two_stacks = spec.family == "encoder-decoder"
    encoder = _stack_params(spec, spec.encoder_depth, cross=False) if two_stacks else 0
    rest = _stack_params(spec, spec.depth, cross=two_stacks)
    if spec.head_transform:
        rest += width * width + spec.bias * width + _norm_params(spec)
    params = encoder + rest + vocabulary
    positions = (spec.positions == "learned") * (1 + two_stacks) * spec.context * width
    in_encoder = params if spec.family == "encoder" else encoder
    return ParamCounts(
        params=params,
        params_nonembedding=encoder + rest,
        params_total=params + positions + (not spec.tied_embeddings) * vocabulary,
        params_encoder=in_encoder,
        params_decoder=params - in_encoder,
    )


def _norm_params(spec: ModelSpec) -> int:
    return spec.width * (2 if spec.norm == "layernorm" else 1)


def _stack_params(spec: ModelSpec, depth: int, cross: bool) -> int:
    width, norm = spec.width, _norm_params(spec)
    if spec.family == "lstm":
        return depth * 8 * width * (width + 1) + norm
    attention = 2 * (width + spec.kv_width) * (width + spec.bias)
    attention += spec.qk_norm * 2 * spec.head_size
    feed_forward = _feed_forward_weights(spec)
    feed_forward += spec.bias * ((1 + spec.gated) * spec.ff_width + width)
    block = (1 + cross) * (attention + norm) + feed_forward + norm
    ends = ((spec.norm_position == "pre") + spec.embedding_norm) * norm
    return depth * block + ends + (spec.positions == "relative") * RELATIVE_BUCKETS * spec.heads


def _feed_forward_weights(spec: ModelSpec) -> int:
    return (2 + spec.gated) * spec.width * spec.ff_width


def training_flops(
    spec: ModelSpec, input_length: ArrayLike, source_length: ArrayLike = 0, dense: bool = False
) -> float:
    """Forward and backward FLOPs of one example, or their sum over arrays of lengths.

    `dense` also charges the masked query-key pairs, as PaLM's and llm.c's MFU do.
    """
    inputs, source = np.broadcast_arrays(
        np.asarray(input_length, float), np.asarray(source_length, float)
    )
    if spec.custom and spec.custom.flops:
        terms = zip(spec.custom.flops, length_terms(inputs, source), strict=False)
        return float(sum(flops * term.sum() for flops, term in terms))

    width = spec.width
    head = width * (spec.vocab_size + spec.head_transform * width)
    if spec.family == "lstm":
        return float(6 * inputs.sum() * (spec.depth * 8 * width**2 + head))

    query_output, key_value = 2 * width**2, 2 * width * spec.kv_width
    block = query_output + key_value + _feed_forward_weights(spec)

    def layer(length: Any, decoder: bool) -> Any:
        pairs = length**2 if dense else visible_pairs(spec, length, decoder)
        return length * block + 2 * width * pairs

    products = spec.depth * layer(inputs, spec.family != "encoder") + inputs * head
    if spec.family == "encoder-decoder":
        cross = inputs * query_output + source * key_value + 2 * width * inputs * source
        products += spec.depth * cross + spec.encoder_depth * layer(source, decoder=False)
    return float(6 * products.sum())


def length_terms(inputs: Any, source: Any) -> tuple[Any, ...]:
    """The terms of which a custom class's FLOPs are taken to be a weighted sum."""
    return inputs, inputs**2, source, source**2, inputs * source


def visible_pairs(spec: ModelSpec, length: Any, decoder: bool) -> Any:
    """How many query-key pairs a stack's self-attention allows."""

    def triangle(side: Any) -> Any:
        return side * (side + 1) / 2

    def ahead_of_band(rows: Any) -> Any:
        """Pairs two or more blocks apart, of a key among the first `rows` and a later query."""
        blocks, rest = np.divmod(np.minimum(rows, reach), spec.window)
        beyond = length - 2 * spec.window
        whole = spec.window * (blocks * beyond - spec.window * triangle(blocks - 1))
        return whole + rest * (beyond - blocks * spec.window)

    backward = triangle(length)
    if spec.attention == "sliding-window":
        backward -= triangle(np.maximum(length - spec.window, 0))
    elif spec.attention == "block-sparse":
        reach = np.maximum(np.ceil(length / spec.window) - 2, 0) * spec.window
        backward -= ahead_of_band(length) - ahead_of_band(spec.global_tokens)
    # Every pattern is symmetric where it may look ahead.
    return backward if decoder or spec.attention == "causal" else 2 * backward - length
