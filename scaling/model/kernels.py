"""The operations that take a model's time. GPUs and compiled code get torch's own kernels.

On a CPU, torch's defaults are slow in two cases that small sweeps spend most of their time in.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.flop_counter import flop_registry, register_flop_formula

_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_ONEDNN_MIN_PRODUCTS = 4_000_000
_ONEDNN_WEIGHTS = 500_000
"""From this size oneDNN repays its overhead even on the single row that decoding has."""
PLAIN_ATTENTION_MAX_KEYS = 256


def _eager_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. In fp32 that calls MKL, which leaves AVX-512 unused on AMD's CPUs, and so runs
    at half of oneDNN's speed. Without AVX-512, oneDNN gains nothing."""
    if _suits_onednn(x, weight):
        product = _OneDnnProduct.apply(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])
        return product if bias is None else product + bias
    return F.linear(x, weight, bias)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, by the same kernels as `linear`, with no gradient."""
    return _times_transposed(left, right.T) if _suits_onednn(left, right.T) else left @ right


def aligned(matrix: Tensor) -> Tensor:
    """With rows of zeros added on a GPU, where a vocabulary such as GPT-2's 50,257 would get slow,
    unaligned kernels."""
    spare = -len(matrix) % 64
    return F.pad(matrix, (0, 0, 0, spare)) if spare and matrix.is_cuda else matrix


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        _ONEDNN
        and _eager_cpu(x)
        and x.dtype == torch.float32
        and (x.numel() * len(weight) >= _ONEDNN_MIN_PRODUCTS or weight.numel() >= _ONEDNN_WEIGHTS)
        and not torch.is_autocast_enabled("cpu")
    )


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _times_transposed(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        return _times_transposed(gradient, weight.T), _times_transposed(x.T, gradient.T).T


if _ONEDNN and torch.ops.mkldnn._linear_pointwise not in flop_registry:

    @register_flop_formula(torch.ops.mkldnn._linear_pointwise)
    def _flops(left: torch.Size, right: torch.Size, *_: Any, **__: Any) -> int:
        return 2 * math.prod(left) * right[0]


def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool
) -> Tensor:
    """Each is [batch, heads, length, head size]. `mask` is true where allowed, or a bias."""
    group = query.shape[1] // key.shape[1]
    short = key.shape[2] <= PLAIN_ATTENTION_MAX_KEYS
    plain = _eager_cpu(query) and query.dtype == torch.bfloat16 and short
    # The GPU kernel that takes a mask or fp32 does not take grouped heads.
    if group > 1 and (
        plain or mask is not None or (query.dtype == torch.float32 and query.is_cuda)
    ):
        key, value, group = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1), 1
    if not plain:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, is_causal=causal, enable_gqa=group > 1
        )
    # The fused kernel's bf16 backward pass takes several times as long as the plain formula's.
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        bias = torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask
        scores = scores + bias.type_as(scores)
    return scores.softmax(-1) @ value
