"""Stacks of layers, which map embeddings [batch, length, width] to states of the same shape."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from scaling.model.attention import View
from scaling.model.block import Block
from scaling.model.cache import Cache
from scaling.model.layers import norm
from scaling.model.patterns import visible
from scaling.model.positions import Learned, RelativeBias, Rotary, Sinusoidal
from scaling.spec.model import ModelSpec


class Stack(nn.Module):
    blocks: nn.ModuleList
    recompute = False

    def through_blocks(self, x: Tensor, shared: Any) -> Tensor:
        recompute = self.recompute and torch.is_grad_enabled()
        for block in self.blocks:
            x = checkpoint(block, x, shared, use_reentrant=False) if recompute else block(x, shared)
        return x


class TransformerStack(Stack):
    def __init__(self, spec: ModelSpec, depth: int, decoder: bool) -> None:
        super().__init__()
        self.spec = spec
        self.causal = decoder or spec.attention == "causal"
        added = {"learned": Learned, "sinusoidal": Sinusoidal}.get(spec.positions)
        self.positions = added(spec) if added else None
        self.rotary = Rotary(spec) if spec.positions == "rotary" else None
        relative = spec.positions == "relative"
        self.relative_bias = RelativeBias(spec, not self.causal) if relative else None
        self.embedding_norm = norm(spec) if spec.embedding_norm else None
        cross = decoder and spec.family == "encoder-decoder"
        self.blocks = nn.ModuleList(Block(spec, cross) for _ in range(depth))
        self.norm = norm(spec) if spec.norm_position == "pre" else None

    def forward(
        self,
        x: Tensor,
        real: Tensor | None = None,
        memory: Tensor | None = None,
        memory_real: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """`real` and `memory_real`: [batch, length], false at padding."""
        start = cache.length if cache else 0
        end = start + x.shape[1]
        if self.positions:
            x = self.positions(x, start)
        if self.embedding_norm:
            x = self.embedding_norm(x)
        mask = self.mask(start, end, real, x.device)
        view = View(
            mask=mask,
            causal=self.causal and mask is None and start == 0,
            rotation=self.rotary(start, end) if self.rotary else None,
            memory=memory,
            memory_mask=None if memory_real is None else memory_real[:, None, None],
            cache=cache,
        )
        x = self.through_blocks(F.dropout(x, self.spec.dropout, self.training), view)
        return self.norm(x) if self.norm else x

    def mask(self, start: int, end: int, real: Tensor | None, device: Any) -> Tensor | None:
        """None wherever the kernel needs no mask, or only its own causal one."""
        if not self.spec.window and not self.relative_bias:
            if real is None and (start == 0 or end == start + 1):
                return None
            if real is not None and not self.causal:
                return real[:, None, None]
        keys = torch.arange(end, device=device)
        queries = keys[start:, None]
        mask = visible(self.spec, queries, keys, self.causal)
        if real is not None:
            # Padding sees itself, since a row with nothing to see is NaN in some kernels.
            mask = mask & (real[:, None, None] | (queries == keys))
        if self.relative_bias:
            return torch.where(mask, self.relative_bias(queries, keys), -torch.inf)
        return mask


class LSTMLayer(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.dropout = spec.dropout
        self.lstm = nn.LSTM(spec.width, spec.width, batch_first=True)

    def forward(self, x: Tensor, cache: Cache | None) -> Tensor:
        past = cache.states.get(self) if cache else None
        # Autocast would run cuDNN's LSTM in fp16, where unscaled gradients underflow, and
        # oneDNN's in bf16, which it has only for CPUs with AVX-512.
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            x, (hidden, cell) = self.lstm(x, past and (past[0][None], past[1][None]))
        if cache:
            cache.states[self] = hidden[0], cell[0]
        return F.dropout(x, self.dropout, self.training)


class LSTMStack(Stack):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.dropout = spec.dropout
        self.blocks = nn.ModuleList(LSTMLayer(spec) for _ in range(spec.depth))
        self.norm = norm(spec)

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        # The gates expect inputs of about unit size, and embeddings start at 1 / sqrt(width).
        scaled = F.dropout(x * x.shape[2] ** 0.5, self.dropout, self.training)
        return self.norm(self.through_blocks(scaled, cache).type_as(x))
