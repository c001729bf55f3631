"""How order enters a stack: added to its input, rotated into its heads, or as a bias."""

import math

import torch
from torch import Tensor, nn

from scaling.spec.model import RELATIVE_BUCKETS, RELATIVE_MAX_DISTANCE, ROTARY_BASE, ModelSpec

Rotation = tuple[Tensor, Tensor]


def _angles(length: int, size: int) -> Tensor:
    frequencies = ROTARY_BASE ** (-torch.arange(0, size, 2) / size)
    return torch.outer(torch.arange(length, dtype=torch.float32), frequencies)


class Learned(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(spec.context, spec.width) * spec.initial_std)

    def forward(self, x: Tensor, start: int) -> Tensor:
        return x + self.table[start : start + x.shape[1]]


class Sinusoidal(nn.Module):
    """Vaswani et al. 2017: sines, then cosines, added to embeddings scaled by sqrt(width)."""

    table: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        angles = _angles(spec.context, spec.width)
        table = torch.cat([angles.sin(), angles.cos()], dim=1)[:, : spec.width]
        self.register_buffer("table", table, persistent=False)

    def forward(self, x: Tensor, start: int) -> Tensor:
        return x * math.sqrt(x.shape[2]) + self.table[start : start + x.shape[1]]


class Rotary(nn.Module):
    """Su et al. 2021, pairing a head's first half with its second, as Llama does."""

    cos: Tensor
    sin: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        angles = _angles(spec.context, spec.head_size)[:, None]
        cos, sin = angles.cos(), angles.sin()
        self.register_buffer("cos", torch.cat([cos, cos], dim=-1), persistent=False)
        self.register_buffer("sin", torch.cat([-sin, sin], dim=-1), persistent=False)

    def forward(self, start: int, end: int) -> Rotation:
        return self.cos[start:end], self.sin[start:end]


def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    """x: [batch, length, heads, head size]."""
    cos, sin = rotation
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, dims=-1), sin)


class RelativeBias(nn.Module):
    """Raffel et al. 2020: a bias for each head and bucket of distance, shared by all layers."""

    def __init__(self, spec: ModelSpec, bidirectional: bool) -> None:
        super().__init__()
        self.bidirectional = bidirectional
        self.table = nn.Parameter(torch.zeros(RELATIVE_BUCKETS, spec.heads))

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Positions [queries, 1] and [keys] to a bias [1, heads, queries, keys]."""
        back = queries - keys
        buckets = RELATIVE_BUCKETS // 2 if self.bidirectional else RELATIVE_BUCKETS
        distance = back.abs() if self.bidirectional else back.clamp(min=0)
        exact = buckets // 2
        far = (distance.clamp(min=exact) / exact).log() / math.log(RELATIVE_MAX_DISTANCE / exact)
        far = (exact + (far * (buckets - exact)).long()).clamp(max=buckets - 1)
        bucket = torch.where(distance < exact, distance, far)
        if self.bidirectional:
            bucket = bucket + buckets * (back < 0)
        return nn.functional.embedding(bucket, self.table).permute(2, 0, 1).contiguous()[None]
