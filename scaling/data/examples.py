"""A split's tokens as numbered examples: windows of text, or sentence pairs."""

import numpy as np

from scaling.data.objectives import IGNORED, Batch, TextObjective, teacher_forced
from scaling.data.order import Mixture
from scaling.data.tokens.corpus import Corpus, Split
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity


class Windows:
    """Text cut into stretches of one context, regardless of where documents end."""

    def __init__(self, split: Split, objective: TextObjective) -> None:
        self._stream = split.stream
        self._stride = objective.context
        self._width = objective.context + objective.lookahead
        self.count = max(0, split.stream.tokens - objective.lookahead) // objective.context
        self.tokens = self.count * objective.context

    def read(self, indices: np.ndarray) -> np.ndarray:
        starts = (indices * self._stride).tolist()
        return self._stream.read(starts, [self._width] * len(starts)).reshape(-1, self._width)


class Pairs:
    """The sentence pairs of which both sides, with their end tokens, fit the context."""

    def __init__(self, split: Split, context: int) -> None:
        assert split.pair_lengths is not None
        self._stream = split.stream
        sizes = split.pair_lengths.sum(1, dtype=np.int64)
        fits = (split.pair_lengths <= context).all(1)
        self._starts = (sizes.cumsum() - sizes)[fits]
        self.source_lengths, self.target_lengths = split.pair_lengths[fits].T.astype(np.int32)
        self.count = len(self._starts)
        self.tokens = int(sizes[fits].sum())

    def by_length(self, indices: np.ndarray) -> np.ndarray:
        """Sorted so that neighbours need little padding on either side."""
        source, target = self.source_lengths[indices], self.target_lengths[indices]
        return indices[np.lexsort((source - target, np.maximum(source, target)))]

    def read(self, indices: np.ndarray) -> Batch:
        start = self._stream.vocab_size
        source_lengths, target_lengths = self.source_lengths[indices], self.target_lengths[indices]
        source, source_mask = self._padded(self._starts[indices], source_lengths)
        targets, scored = self._padded(self._starts[indices] + source_lengths, target_lengths)
        return Batch(
            teacher_forced(targets, start),
            np.where(scored, targets, IGNORED),
            source,
            None if source_mask.all() else source_mask,
        )

    def _padded(self, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        real = np.arange(lengths.max(initial=1)) < lengths[:, None]
        padded = np.zeros(real.shape, np.int64)
        padded[real] = self._stream.read(starts.tolist(), lengths.tolist())
        return padded, real


def training_mixture(
    corpus: Corpus, sources: list[Windows] | list[Pairs], unique_tokens: int | None
) -> Mixture:
    if not all(source.count for source in sources):
        raise UserError(
            f"data: no training example in {corpus.name} fits model.context; "
            + ("raise it" if corpus.is_pairs else "lower it, or add data")
        )
    mixture = Mixture([source.count for source in sources], corpus.weights)
    if unique_tokens is not None:
        available = tokens_in(mixture.capacity(1), sources)
        if unique_tokens > available:
            raise UserError(
                f"data.unique_tokens: {format_quantity(unique_tokens)} is more than the "
                f"{available:,} tokens in one pass over {corpus.name}; lower it, or add data"
            )
        mixture.keep_only(unique_tokens * sources[0].count // sources[0].tokens)
        if not all(mixture.in_use):
            raise UserError(
                f"data.unique_tokens: {unique_tokens:,} is less than one example of each "
                "source; raise it"
            )
    return mixture


def tokens_in(examples: int, sources: list[Windows] | list[Pairs]) -> int:
    """The budget that so many examples supply."""
    return examples * sources[0].tokens // sources[0].count
