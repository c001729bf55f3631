"""The default decoder block with its backward pass written out, for small models on a CPU.

There much of a step goes to autograd's bookkeeping, and to loops over rows too short for the
vector units, and compiling takes longer than it saves. This computes what scaling/model/block.py
does, as one autograd node, with activations laid out as [features, tokens] so that every loop is
long. The tests hold its values and gradients against that block's.
"""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from scaling.model.attention import View
from scaling.model.block import Block
from scaling.model.kernels import PLAIN_ATTENTION_MAX_KEYS, product
from scaling.spec.model import NORM_EPSILON, ModelSpec

_DEFAULT_BLOCK = {
    "family": "decoder",
    "positions": "rotary",
    "norm": "rmsnorm",
    "norm_position": "pre",
    "activation": "swiglu",
    "attention": "causal",
}
_ANY_VALUE = {"context", "vocab_size", "width", "depth", "heads", "kv_heads", "ff_width"}
_ANY_VALUE |= {"qk_norm", "tied_embeddings", "embedding_norm", "head_transform"}


def speed_up_blocks(model: nn.Module, spec: ModelSpec) -> None:
    """A block with any further option stays as it is. The weights must be whole, and in fp32."""
    is_default = spec.model_dump(exclude=_ANY_VALUE, exclude_defaults=True) == _DEFAULT_BLOCK
    if is_default and spec.kv_heads == spec.heads and spec.context <= PLAIN_ATTENTION_MAX_KEYS:
        for block in model.modules():
            if isinstance(block, Block):
                block.forward = partial(_forward, block)  # type: ignore[method-assign]


def _forward(block: Any, x: Tensor, view: View) -> Tensor:
    assert view.rotation
    attention, feed_forward = block.attention, block.feed_forward
    return _Block.apply(
        x,
        block.attention_norm.weight,
        attention.query_key_value.weight,
        torch.stack([attention.query_gain, attention.key_gain]) if attention.qk_norm else None,
        attention.output.weight,
        block.feed_forward_norm.weight,
        feed_forward.up.weight,
        feed_forward.down.weight,
        *(table.squeeze(1).T.contiguous() for table in view.rotation),
    )


class _Block(torch.autograd.Function):
    """Each part below returns its result, and a function that takes gradients back through it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *weights: Any) -> Tensor:
        gain, query_key_value, head_gains, output, second_gain, up, down, cos, sin = weights
        stream = x.flatten(0, 1).T.contiguous()
        heads, back_from_heads = _normalised_product(stream, gain, query_key_value)
        mixed, back_from_mixed = _attention(heads, head_gains, cos, sin, len(x))
        stream = product(output, mixed).add_(stream)
        both, back_from_both = _normalised_product(stream, second_gain, up)
        hidden, back_from_hidden = _swiglu(both)

        def backward(gradient: Tensor) -> tuple[Tensor | None, ...]:
            for_stream = gradient.flatten(0, 1).T.contiguous()
            for_down = product(for_stream, hidden.T)
            for_both = back_from_hidden(product(down.T, for_stream))
            for_stream, for_second_gain, for_up = back_from_both(for_both, for_stream)
            for_output = product(for_stream, mixed.T)
            for_heads, for_head_gains = back_from_mixed(product(output.T, for_stream))
            for_stream, *for_first_product = back_from_heads(for_heads, for_stream)
            for_rest = for_head_gains, for_output, for_second_gain, for_up, for_down
            return for_stream.T.view_as(gradient), *for_first_product, *for_rest, None, None

        ctx.take_back = backward
        return product(down, hidden).add_(stream).T.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.__dict__.pop("take_back")(gradient)  # This frees the block's activations.


def _normalise(x: Tensor) -> tuple[Tensor, Any]:
    """RMSNorm without its gain, over the features [..., features, tokens]."""
    scale = (x * x).mean(-2, keepdim=True).add_(NORM_EPSILON).rsqrt_()
    normal = x * scale

    def backward(gradient: Tensor) -> Tensor:
        along = (gradient * normal).mean(-2, keepdim=True)
        return gradient.addcmul_(normal, along, value=-1).mul_(scale)

    return normal, backward


def _normalised_product(stream: Tensor, gain: Tensor, matrix: Tensor) -> tuple[Tensor, Any]:
    """The norm's gain goes into the matrix, which is smaller than the activations."""
    (normal, back_from_normal), scaled = _normalise(stream), matrix * gain

    def backward(gradient: Tensor, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        for_scaled = product(gradient, normal.T)
        for_stream = back_from_normal(product(scaled.T, gradient)).add_(residual)
        return for_stream, (for_scaled * matrix).sum(0), for_scaled.mul_(gain)

    return product(scaled, normal), backward


def _swiglu(both: Tensor) -> tuple[Tensor, Any]:
    gate, value = both.chunk(2)
    sigmoid = gate.sigmoid()
    silu = gate.mul_(sigmoid)

    def backward(gradient: Tensor) -> Tensor:
        """The gradients take the places of the gate and the value."""
        slope = sigmoid.addcmul_(sigmoid, silu, value=-1).add_(silu).mul_(value)
        torch.mul(gradient, silu, out=value)
        torch.mul(gradient, slope, out=gate)
        return both

    return silu * value, backward


def _attention(
    heads: Tensor, gains: Tensor | None, cos: Tensor, sin: Tensor, examples: int
) -> tuple[Tensor, Any]:
    """`heads` are the queries, keys and values [3 × width, tokens]; `cos`, [head size, length]."""
    size, length = cos.shape

    def by_head(x: Tensor) -> Tensor:
        return x.view(-1, size, examples, length).transpose(1, 2).reshape(-1, size, length)

    def by_feature(x: Tensor) -> Tensor:
        return x.view(-1, examples, size, length).transpose(1, 2).reshape(-1, examples * length)

    parts = by_head(heads).unflatten(0, (3, -1))
    both, value = parts[:2], parts[2]
    if gains is not None:
        normal, back_from_normal = _normalise(both)
        both = normal * gains[:, None, :, None]
    query, key = (both * cos).addcmul_(both.roll(size // 2, -2), sin)
    weights = torch.baddbmm(_causal_bias(length), query.mT, key, alpha=size**-0.5).softmax(-1)

    def backward(gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        gradient, for_parts = by_head(gradient), torch.empty_like(parts)
        for_scores = torch.bmm(gradient.mT, value).mul_(weights)
        for_scores.addcmul_(weights, for_scores.sum(-1, keepdim=True), value=-1)
        for_parts[0].baddbmm_(key, for_scores.mT, beta=0, alpha=size**-0.5)
        for_parts[1].baddbmm_(query, for_scores, beta=0, alpha=size**-0.5)
        torch.bmm(gradient, weights, out=for_parts[2])
        for_both, for_gains = for_parts[:2], None
        rolled = for_both.roll(size // 2, -2)
        for_both.mul_(cos).addcmul_(rolled, sin, value=-1)
        if gains is not None:
            for_gains = (for_both * normal).sum((1, 3))
            back_from_normal(for_both.mul_(gains[:, None, :, None]))
        return by_feature(for_parts), for_gains

    return by_feature(torch.bmm(value, weights.mT)), backward


@cache
def _causal_bias(length: int) -> Tensor:
    return torch.full((length, length), -torch.inf).triu(1)
