"""Validation loss during training: which examples are scored, and after which steps.

Neither depends on the budget, so a branch has the curve that it would have had alone. The examples
do not depend on the model's size, so that the curves of a sweep compare.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.data.batches import IGNORED, Batch, GlobalBatch, validation_sets
from scaling.spec.data import DataSpec

SHARE_OF_SET, FEWEST_TOKENS, MOST_TOKENS = 1 / 32, 2**12, 2**17
TRAINED_FOR_EACH_SCORED = 32
"""Tokens. Scoring one costs about a third of training on one, so this takes 1% of the time."""
POINTS_PER_DOUBLING = 8


@dataclass(frozen=True)
class ValidationCurve:
    sample: GlobalBatch
    fewest_steps: int
    """Between two points. It is a power of two."""

    @classmethod
    def of(cls, data: DataSpec, batch_tokens: int) -> "ValidationCurve":
        sample = _sample(next(iter(validation_sets(data).values())))
        steps = TRAINED_FOR_EACH_SCORED * max(1, sample.tokens / batch_tokens)
        return cls(sample, 2 ** math.ceil(math.log2(steps)))

    def next_after(self, step: int) -> int:
        interval = max(self.fewest_steps, 2 ** step.bit_length() // 2 // POINTS_PER_DOUBLING)
        return (step // interval + 1) * interval


def _sample(whole: GlobalBatch) -> GlobalBatch:
    """Examples from all through the set, held in memory."""
    tokens = min(max(SHARE_OF_SET * whole.tokens, FEWEST_TOKENS), MOST_TOKENS)
    count = min(max(1, int(whole.examples * tokens / whole.tokens)), whole.examples)
    chosen = np.arange(count) * whole.examples // count
    inputs, targets, sources, _ = zip(
        *(whole.rows(at, at + 1) for at in chosen.tolist()), strict=True
    )
    rows = Batch(_stacked(inputs, 0), _stacked(targets, IGNORED))
    if sources[0] is not None:
        real = _stacked([np.ones_like(source, bool) for source in sources], False)
        rows = rows._replace(source=_stacked(sources, 0), source_mask=None if real.all() else real)
    return GlobalBatch(
        whole.tokens * count // whole.examples,
        int((rows.targets != IGNORED).sum()),
        whole.input_lengths[chosen],
        whole.source_lengths[chosen],
        lambda start, stop: Batch._make(None if it is None else it[start:stop] for it in rows),
    )


def _stacked(rows: Sequence[np.ndarray], padding: int) -> np.ndarray:
    """Each of `rows` is [1, length]."""
    longest = max(row.shape[1] for row in rows)
    return np.concatenate(
        [
            np.pad(row, ((0, 0), (0, longest - row.shape[1])), constant_values=padding)
            for row in rows
        ]
    )
