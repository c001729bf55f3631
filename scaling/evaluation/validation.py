"""A model's loss on each of a run's validation sets."""

import math
from collections.abc import Callable, Container, Iterator

from scaling.data.batches import GlobalBatch, validation_sets
from scaling.spec.data import DataSpec
from scaling.sweep.store.records import Score


def score_validation(
    data: DataSpec,
    summed_nats: Callable[[GlobalBatch], float],
    on_scored: Callable[[], None],
    wanted: Container[str] | None = None,
) -> Iterator[tuple[str, Score]]:
    """Each set's fingerprint and score, or only for the fingerprints that are `wanted`."""
    for measure, text in zip(data.measures.values(), validation_sets(data).values(), strict=True):
        if wanted is None or measure in wanted:
            nats = summed_nats(text)
            on_scored()
            bits = nats / math.log(2) / text.target_bytes if text.target_bytes else None
            yield measure, Score(loss=nats / text.target_tokens, bits_per_byte=bits)
