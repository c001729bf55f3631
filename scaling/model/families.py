"""The families. Each maps tokens [batch, length] to logits [batch, length, vocabulary]."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scaling.model import kernels
from scaling.model.cache import Cache
from scaling.model.layers import linear, norm
from scaling.model.stacks import LSTMStack, Stack, TransformerStack
from scaling.spec.custom import instantiate
from scaling.spec.model import ModelSpec


class LanguageModel(nn.Module):
    """Owns the vocabulary matrices itself, so that ZeRO-3 has a tied one at both of its uses."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec

        def vocabulary_matrix() -> nn.Parameter:
            return nn.Parameter(torch.randn(spec.vocab_size, spec.width) * spec.initial_std)

        self.embedding = vocabulary_matrix()
        self.head = None if spec.tied_embeddings else vocabulary_matrix()
        if spec.head_transform:
            self.head_transform, self.head_norm = linear(spec, spec.width, spec.width), norm(spec)

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embedding)

    def head_inputs(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The two factors of the logits: states [..., width] and a matrix [vocabulary, width]."""
        if self.spec.head_transform:
            states = self.head_norm(F.gelu(self.head_transform(states)).type_as(states))
        return states, self.embedding if self.head is None else self.head

    def logits(self, states: Tensor) -> Tensor:
        states, matrix = self.head_inputs(states)
        if states.is_cuda and torch.is_grad_enabled():
            return F.linear(states, kernels.aligned(matrix))[..., : len(matrix)]
        return kernels.linear(states, matrix)

    def encode(self, source: Tensor | None, source_mask: Tensor | None) -> Tensor | None:
        """The memory that `states` attends to, in a family that has one."""
        return None

    def states(
        self, inputs: Tensor, memory: Tensor | None, source_mask: Tensor | None, cache: Cache | None
    ) -> Tensor:
        """What the output head reads. With a cache, `inputs` are only the new tokens."""
        raise NotImplementedError

    def forward(
        self,
        inputs: Tensor,
        source: Tensor | None = None,
        source_mask: Tensor | None = None,
        head: Callable[[Tensor, Tensor], Any] | None = None,
    ) -> Any:
        """`source_mask`: [batch, source length], false at padding. Inputs pad on the right.

        Given a `head`, this returns what it makes of `head_inputs`, in place of the logits.
        """
        states = self.states(inputs, self.encode(source, source_mask), source_mask, None)
        return head(*self.head_inputs(states)) if head else self.logits(states)


class Decoder(LanguageModel):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.decoder = TransformerStack(spec, spec.depth, decoder=True)

    def states(
        self, inputs: Tensor, memory: Tensor | None, source_mask: Tensor | None, cache: Cache | None
    ) -> Tensor:
        return self.decoder(self.embed(inputs), None, memory, source_mask, cache)


class EncoderDecoder(Decoder):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.encoder = TransformerStack(spec, spec.encoder_depth, decoder=False)

    def encode(self, source: Tensor | None, source_mask: Tensor | None) -> Tensor:
        assert source is not None
        return self.encoder(self.embed(source), source_mask)


class Encoder(LanguageModel):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.encoder = TransformerStack(spec, spec.depth, decoder=False)

    def states(self, inputs: Tensor, *_: object) -> Tensor:
        return self.encoder(self.embed(inputs))


class LSTM(LanguageModel):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.decoder = LSTMStack(spec)

    def states(
        self, inputs: Tensor, memory: Tensor | None, source_mask: Tensor | None, cache: Cache | None
    ) -> Tensor:
        return self.decoder(self.embed(inputs), cache)


FAMILIES: dict[str, type[LanguageModel]] = {
    "decoder": Decoder,
    "encoder-decoder": EncoderDecoder,
    "encoder": Encoder,
    "lstm": LSTM,
}


def build_model(spec: ModelSpec) -> nn.Module:
    """A new model, initialised from torch's global generator."""
    return instantiate(spec) if spec.custom else FAMILIES[spec.family](spec)


def has_plain_head(model: nn.Module) -> bool:
    """Whether its `forward` takes a `head`. A user's class may make its logits in its own way."""
    return all(
        getattr(type(model), name, None) is getattr(LanguageModel, name)
        for name in ("forward", "logits")
    )


def checkpoint_activations(model: nn.Module) -> None:
    """Recompute each block in the backward pass, in place of keeping its activations."""
    for module in model.modules():
        if isinstance(module, Stack):
            module.recompute = True
