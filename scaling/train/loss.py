"""Cross-entropy, taken a chunk of tokens at a time so that the logits are never all held.

torch's `linear_cross_entropy` chunks in the same way, but its chunked form cannot be compiled,
has no label smoothing, and cannot pad the vocabulary. The tests hold this one against it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scaling.data.batches import IGNORED
from scaling.model import kernels
from scaling.model.families import has_plain_head
from scaling.spec.cost.memory import loss_chunk_tokens


class Loss(NamedTuple):
    """Sums over a micro-batch's targets."""

    objective: Tensor
    """What to differentiate. Its gradient includes label smoothing."""
    cross_entropy: Tensor


class ModelWithLoss(nn.Module):
    def __init__(self, model: nn.Module, bf16: bool, smoothing: float) -> None:
        super().__init__()
        self.model, self.bf16, self.smoothing = model, bf16, smoothing
        self.plain_head = has_plain_head(model)
        self.chunk_loss: Callable[..., tuple[Tensor, ...]] = chunk_loss
        self.logits_loss: Callable[..., Loss] = logits_loss

    def forward(
        self, inputs: Tensor, targets: Tensor, source: Tensor | None, source_mask: Tensor | None
    ) -> Loss:
        """`inputs` and `targets` are [batch, length]."""
        arguments = (inputs,) if source is None else (inputs, source, source_mask)
        with torch.autocast(inputs.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            if self.plain_head:
                return self.model(*arguments, head=partial(self._head_loss, targets.flatten()))
            logits = self.model(*arguments)
        return self.logits_loss(logits.flatten(0, 1), targets.flatten(), self.smoothing)

    def logits_at(
        self, places: Tensor, inputs: Tensor, source: Tensor | None, source_mask: Tensor | None
    ) -> Tensor:
        """[place, vocabulary], for `places` in the flattened `inputs`."""

        def chosen(tensor: Tensor) -> Tensor:
            return tensor.flatten(0, 1).index_select(0, places)

        arguments = (inputs,) if source is None else (inputs, source, source_mask)
        with torch.autocast(inputs.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            if self.plain_head:
                return self.model(*arguments, head=lambda x, matrix: F.linear(chosen(x), matrix))
            return chosen(self.model(*arguments))

    def _head_loss(self, targets: Tensor, states: Tensor, matrix: Tensor) -> Loss:
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        loss_of = partial(
            self.chunk_loss,
            vocab_size=len(matrix),
            smoothing=self.smoothing,
            with_gradients=torch.is_grad_enabled(),
        )
        nats = _HeadLoss.apply(states.flatten(0, 1).to(dtype), matrix, targets, loss_of)
        return Loss(nats, nats.detach())


def logits_loss(logits: Tensor, targets: Tensor, smoothing: float) -> Loss:
    """For a user's model that makes its own logits [tokens, vocabulary]."""
    log_probs = F.log_softmax(logits, dim=-1, dtype=torch.float32)
    objective = nats = F.nll_loss(log_probs, targets, ignore_index=IGNORED, reduction="sum")
    if smoothing:
        uniform = -(log_probs.mean(dim=-1) * (targets != IGNORED)).sum()
        objective = torch.lerp(nats, uniform, smoothing)
    return Loss(objective, nats.detach())


def chunk_loss(
    states: Tensor,
    matrix: Tensor,
    targets: Tensor,
    vocab_size: int,
    smoothing: float,
    with_gradients: bool,
) -> tuple[Tensor, ...]:
    """The summed cross-entropy of `states` [tokens, width], then its gradients for `states` and
    for `matrix`, whose rows past `vocab_size` are padding."""
    scored, targets = (targets != IGNORED)[:, None], targets.clamp(min=0)[:, None]
    bias = None
    if len(matrix) > vocab_size:
        bias = F.pad(states.new_zeros(vocab_size), (0, len(matrix) - vocab_size), value=-1e30)
    probs = kernels.linear(states, matrix, bias).softmax(-1, torch.float32)
    right = probs.gather(1, targets)
    # The clamp is reached at 87 nats, long after a run has diverged.
    nats = -(right.clamp(min=torch.finfo().tiny).log() * scored).sum()
    if not with_gradients:
        return (nats,)
    # The gradient for the logits is the prediction less the (smoothed) one-hot target.
    spread = smoothing / vocab_size
    errors = (probs.sub_(spread) if smoothing else probs).type_as(states)
    errors.scatter_(1, targets, (right - (1 - smoothing + spread)).type_as(states))
    for_states = kernels.product(errors, matrix) * scored
    return nats, for_states, kernels.product(errors.T, states * scored)


class _HeadLoss(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so nothing is computed twice."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        matrix: Tensor,
        targets: Tensor,
        loss_of: Callable[..., tuple[Tensor, ...]],
    ) -> Tensor:
        tokens, (vocab_size, width) = len(states), matrix.shape
        size = loss_chunk_tokens(tokens, width, vocab_size)
        states, matrix = states.detach(), kernels.aligned(matrix.detach().type_as(states))
        if spare := -tokens % size:  # Chunks of one size need one compiled graph.
            states = F.pad(states, (0, 0, 0, spare))
            targets = F.pad(targets, (0, spare), value=IGNORED)
        nats, for_states, for_matrix = [], [], None
        with torch.autocast(states.device.type, enabled=False):
            for some_states, some_targets in zip(
                states.split(size), targets.split(size), strict=True
            ):
                some_nats, *gradients = loss_of(some_states, matrix, some_targets)
                nats.append(some_nats)
                if gradients:
                    for_states.append(gradients[0])
                    more = gradients.pop()[:vocab_size]
                    for_matrix = more.float() if for_matrix is None else for_matrix.add_(more)
                    del more
        if for_states:
            ctx.gradients = torch.cat(for_states)[:tokens], for_matrix
        return sum(nats[1:], nats[0])

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        for_states, for_matrix = ctx.gradients
        del ctx.gradients  # Autograd takes over a gradient that nobody else holds, without a copy.
        return for_states.mul_(scale), for_matrix.mul_(scale), None, None
