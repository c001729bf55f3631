"""A finished run, loaded from its sweep folder."""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model
from torch import Tensor, nn

from scaling.data.tokens.codec import Codec
from scaling.infer.decoding import Sequences
from scaling.model import build_model
from scaling.spec.data import DataSpec
from scaling.spec.model import ModelSpec
from scaling.sweep.store.folder import find_run
from scaling_base.errors import UserError


@dataclass(frozen=True)
class Trained:
    name: str
    spec: ModelSpec
    data: DataSpec
    model: nn.Module
    tokenizer: Path | None

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.data, self.tokenizer)

    def tensor(self, rows: list[list[int]]) -> Tensor:
        return torch.tensor(rows, device=next(self.model.parameters()).device)

    def check_length(self, ids: list[int], what: str) -> list[int]:
        if not ids:
            raise UserError(f"{what} is empty; give some text")
        if len(ids) > self.spec.context:
            raise UserError(
                f"{what} has {len(ids):,} tokens, and {self.name} reads at most "
                f"{self.spec.context:,}; shorten or split it"
            )
        return ids

    def from_sources(self, sources: list[list[int]]) -> Sequences:
        """An encoder-decoder's sequences, before their first token."""
        assert self.codec.start is not None
        lengths = [len(source) for source in sources]
        longest = max(lengths)
        padded = self.tensor([source + [0] * (longest - len(source)) for source in sources])
        real = self.tensor([list(range(longest))]) < self.tensor([lengths]).T
        starts = self.tensor([[self.codec.start]] * len(sources))
        mask = real if min(lengths) < longest else None
        return Sequences(self.model, self.spec, starts, padded, mask)


def load_run(path: Path, name: str | None = None, trust_code: bool = False) -> Trained:
    """The run named, or the best, on a GPU if there is one.

    A run of a custom class imports that class, so it loads only with `trust_code`.
    """
    run = find_run(path, name)
    spec = run.spec.model
    run.require_trust(trust_code)
    if spec.custom:
        sys.path.insert(0, str(run.custom_code()[0].parent))
    model = build_model(spec)
    try:
        load_model(model, run.weights)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{run.weights} does not hold this run's weights ({error})") from None
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return Trained(run.name, spec, run.spec.data, model.to(device).eval(), run.tokenizer)
