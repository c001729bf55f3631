"""The batches of training, as a function of the data, batch size, seed and step alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from scaling.data.examples import Pairs, Windows, training_mixture
from scaling.data.objectives import IGNORED, TEXT_OBJECTIVES, Batch, TextObjective
from scaling.data.order import Order, key, random_bits
from scaling.data.tokens.corpus import Corpus, Split, open_corpus
from scaling.spec.data import DataSpec
from scaling_base.errors import UserError

__all__ = ["IGNORED", "Batch", "GlobalBatch", "training_batches", "validation_sets"]

POOL_STEPS = 64
"""Sentence pairs are sorted by length within so many steps."""


@dataclass(frozen=True, slots=True)
class GlobalBatch:
    """One step's examples over all ranks, or a validation set. Nothing is read until `rows`."""

    tokens: int
    """What it consumes of the budget."""
    target_tokens: int
    input_lengths: np.ndarray
    source_lengths: np.ndarray
    _read: Callable[[int, int], Batch]
    target_bytes: int | None = None
    """For a validation set whose tokenizer is known: the UTF-8 bytes of the targets."""

    @property
    def examples(self) -> int:
        return len(self.input_lengths)

    def rows(self, start: int, stop: int) -> Batch:
        """Like a slice, this stops at the last example and may be empty."""
        stop = min(stop, self.examples)
        return self._read(min(start, stop), stop)


class TextBatches:
    def __init__(self, spec: DataSpec, corpus: Corpus, batch_tokens: int, seed: int) -> None:
        self._objective = TEXT_OBJECTIVES[spec.objective](spec.context, spec.text_vocab_size)
        self._sources = [Windows(split, self._objective) for split in corpus.train]
        mixture = training_mixture(corpus, self._sources, spec.settings.unique_tokens)
        self._order = Order(mixture, seed)
        self._masking = key("masking", seed)
        self._spec = spec
        self._step = _of_windows(self._objective, batch_tokens // spec.context, self._read_step(0))

    def at(self, step: int) -> GlobalBatch:
        alike = self._step
        _check_step(self._spec, step, alike.tokens)
        read = self._read_step(step * alike.examples)
        return GlobalBatch(
            alike.tokens, alike.target_tokens, alike.input_lengths, alike.source_lengths, read
        )

    def _read_step(self, first: int) -> Callable[[int, int], Batch]:
        return lambda start, stop: self._read(first + start, first + stop)

    def _read(self, start: int, stop: int) -> Batch:
        found = self._order.examples(start, stop)
        if len(self._sources) == 1:
            windows = self._sources[0].read(found[1])
        else:
            width = self._objective.context + self._objective.lookahead
            windows = np.empty((stop - start, width), np.int64)
            for index, source in enumerate(self._sources):
                here = found[0] == index
                windows[here] = source.read(found[1, here])
        return self._objective.batch(windows, self._masking, start)


class PairBatches:
    """A pool of steps takes its share of the shuffled pairs, sorts them by length, cuts them
    into batches of equal tokens, and trains on those in a random order."""

    def __init__(self, spec: DataSpec, corpus: Corpus, batch_tokens: int, seed: int) -> None:
        self._pairs = Pairs(corpus.train[0], spec.context)
        mixture = training_mixture(corpus, [self._pairs], spec.settings.unique_tokens)
        self._order = Order(mixture, seed)
        self._shuffling = key("pools", seed)
        self._spec = spec
        self._batch_tokens = batch_tokens
        self._pool = lru_cache(maxsize=2)(self._compute_pool)
        # Both in units of 1 / pairs.count of a token, in which they are whole numbers.
        self._step_size = batch_tokens * self._pairs.count
        self._epoch_size = mixture.in_use[0] * self._pairs.tokens

    def at(self, step: int) -> GlobalBatch:
        _check_step(self._spec, step, self._batch_tokens)
        # A pool stays within an epoch, or it would repeat some pairs before others were seen.
        epoch = step * self._step_size // self._epoch_size
        epoch_start = -(-epoch * self._epoch_size // self._step_size)
        epoch_stop = (epoch + 1) * self._epoch_size // self._step_size
        first, stop = step, step + 1
        if step < epoch_stop:
            first = step - (step - epoch_start) % POOL_STEPS
            stop = min(first + POOL_STEPS, epoch_stop)
        return _of_pairs(self._pairs, self._pool(first, stop)[step - first])

    def _compute_pool(self, first: int, stop: int) -> list[np.ndarray]:
        pairs, steps = self._pairs, stop - first
        positions = (step * self._step_size // pairs.tokens for step in (first, stop))
        indices = pairs.by_length(self._order.examples(*positions)[1])
        sizes = pairs.source_lengths[indices] + pairs.target_lengths[indices]
        later = np.arange(1, steps)
        cuts = np.searchsorted(sizes.cumsum() - sizes / 2, later * sizes.sum() / steps)
        # No batch is empty, even where one pair outweighs a step.
        cuts = np.maximum.accumulate(np.clip(cuts - later, 0, len(indices) - steps)) + later
        batches = np.split(indices, cuts)
        return [batches[i] for i in random_bits(self._shuffling, np.arange(first, stop)).argsort()]


def training_batches(spec: DataSpec, batch_tokens: int, seed: int) -> TextBatches | PairBatches:
    if batch_tokens < spec.example_tokens:
        raise UserError(
            f"batch_tokens: {batch_tokens:,} is less than one example "
            f"({spec.example_tokens:.0f} tokens); raise it"
        )
    kind = PairBatches if spec.objective == "translation" else TextBatches
    return kind(spec, open_corpus(spec.settings), batch_tokens, seed)


def validation_sets(spec: DataSpec) -> dict[str, GlobalBatch]:
    """The first gives a run's loss. None depends on the seed."""
    corpus = open_corpus(spec.settings)
    sets = {}
    for name, split in corpus.validation.items():
        if corpus.is_pairs:
            pairs = Pairs(split, spec.context)
            scored = _of_pairs(pairs, pairs.by_length(np.arange(pairs.count)))
            whole = pairs.tokens == split.stream.tokens
        else:
            whole = spec.objective == "next-token"
            objective = TEXT_OBJECTIVES[spec.objective](spec.context, spec.text_vocab_size)
            scored = _text_validation(split, objective)
        target_bytes = split.text_bytes if whole else None
        if target_bytes is None and corpus.vocabulary.token_bytes is not None:
            target_bytes = _count_bytes(scored, corpus.vocabulary.token_bytes)
        sets[name] = replace(scored, target_bytes=target_bytes or None)
    return sets


def _check_step(spec: DataSpec, step: int, batch_tokens: int) -> None:
    if not 0 <= step < spec.max_tokens // batch_tokens:
        raise UserError(
            f"data: step {step:,} of {batch_tokens:,} tokens is outside the {spec.max_tokens:,} "
            f"that {spec.name} allows; add data, or raise max_epochs"
        )


def _of_windows(
    objective: TextObjective, examples: int, read: Callable[[int, int], Batch]
) -> GlobalBatch:
    return GlobalBatch(
        examples * objective.context,
        examples * objective.target_tokens,
        np.full(examples, objective.input_length),
        np.full(examples, objective.source_length),
        read,
    )


def _of_pairs(pairs: Pairs, indices: np.ndarray) -> GlobalBatch:
    inputs = pairs.target_lengths[indices].astype(np.int64)
    sources = pairs.source_lengths[indices].astype(np.int64)
    target_tokens = int(inputs.sum())
    return GlobalBatch(
        target_tokens + int(sources.sum()),
        target_tokens,
        inputs,
        sources,
        lambda start, stop: pairs.read(indices[start:stop]),
    )


def _text_validation(split: Split, objective: TextObjective) -> GlobalBatch:
    if not objective.lookahead:
        windows, masking = Windows(split, objective), key("validation")
        return _of_windows(
            objective,
            windows.count,
            lambda start, stop: objective.batch(
                windows.read(np.arange(start, stop)), masking, start
            ),
        )
    tokens, context = split.stream.tokens - 1, objective.context
    lengths = np.minimum(context, tokens - np.arange(0, tokens, context))
    read = partial(_every_next_token, split, context)
    return GlobalBatch(tokens, tokens, lengths, np.zeros_like(lengths), read)


def _every_next_token(split: Split, context: int, start: int, stop: int) -> Batch:
    """The last row is padded, so that every context is scored on the very same tokens."""
    inputs = np.zeros((stop - start, context), np.int64)
    targets = np.full_like(inputs, IGNORED)
    if stop > start:
        count = min(inputs.size, split.stream.tokens - 1 - start * context)
        ids = split.stream.read([start * context], [count + 1])
        inputs.ravel()[:count], targets.ravel()[:count] = ids[:-1], ids[1:]
    return Batch(inputs, targets)


def _count_bytes(scored: GlobalBatch, token_bytes: np.ndarray) -> int:
    total = 0
    for start in range(0, scored.examples, 256):
        targets = scored.rows(start, start + 256).targets
        total += int(token_bytes[targets[(targets >= 0) & (targets < len(token_bytes))]].sum())
    return total
