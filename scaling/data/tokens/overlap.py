"""How much of a validation set is found among training tokens, as spans of about 25 words."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scaling.data.tokens.ngrams import HashSet, find_sorted, ngram_hashes
from scaling.data.tokens.shards import TokenStream
from scaling_base.files import replacing

SCANNED_TOKENS = 1 << 24
"""Of more, only the index of spans is read, or a sample of this size where there is no index."""
_BLOCK_TOKENS = 1 << 14
_SCANNED_SHARD_STARTS = 256
_INDEXED_BELOW = np.uint64((1 << 64) // 256)
"""Spans are sampled by their hash, so that two sets sample the same ones."""
_VALIDATION_TOKENS, _SAMPLED_SPANS = 1 << 21, 1 << 16
_SPANS_OF_A_COPY = 64


def span_hashes(stream: TokenStream, start: int, tokens: int) -> np.ndarray:
    """Of the spans from about so many positions. Indentation and padding count as one token."""
    span = 32 if stream.vocab_size >= 4096 else 64
    ids = stream.read([start], [min(tokens + 2 * span, stream.tokens - start)])
    is_new = np.diff(ids, prepend=-1) != 0
    return ngram_hashes(ids[is_new], span)[: np.count_nonzero(is_new[:tokens])]


def write_span_index(stream: TokenStream, path: Path) -> None:
    """The sorted hashes of one span in 256, which make the search quick at any size."""
    with replacing(path) as scratch:
        with scratch.open("wb") as file:
            for start in range(0, stream.tokens, 4 * _BLOCK_TOKENS):
                hashes = span_hashes(stream, start, 4 * _BLOCK_TOKENS)
                file.write(hashes[hashes < _INDEXED_BELOW].astype("<u8").data)
        if scratch.stat().st_size:
            index = np.memmap(scratch, "<u8", "r+")
            index.sort()
            index.flush()


class Spans(NamedTuple):
    """Some of a validation set's spans."""

    hashes: np.ndarray
    shares: np.ndarray
    """The share of the set that each stands for."""


def sample_spans(stream: TokenStream) -> Spans:
    hashes = span_hashes(stream, 0, _VALIDATION_TOKENS)
    if len(hashes) > _SAMPLED_SPANS:
        hashes = hashes[hashes < np.uint64((_SAMPLED_SPANS << 64) // len(hashes))]
    different, counts = np.unique(hashes, return_counts=True)
    return Spans(different, counts / max(1, len(hashes)))


def find_spans(sets: list[Spans], train: TokenStream, index: Path) -> list[Spans]:
    """Of each validation set's spans, those that training holds."""
    known: np.ndarray
    if index.is_file() and (indexed := index.stat().st_size // 8):
        known = np.memmap(index, "<u8", "r", shape=indexed)
        sets = list(map(_indexable, sets))
    else:
        known = _scan(train, HashSet(np.unique(np.concatenate([each.hashes for each in sets]))))
    found = [find_sorted(known, each.hashes)[0] for each in sets]
    return [Spans(each.hashes[at], each.shares[at]) for each, at in zip(sets, found, strict=True)]


def _indexable(spans: Spans) -> Spans:
    """They are few, so they weigh alike: one that is repeated would otherwise decide the share."""
    count = int(np.searchsorted(spans.hashes, _INDEXED_BELOW))
    return Spans(spans.hashes[:count], np.ones(count) / max(1, count))


def share_of(found: list[Spans]) -> float:
    """A span that several sets hold counts once."""
    hashes, shares = map(np.concatenate, zip(*found, strict=True))
    return min(1, float(shares[np.unique(hashes, return_index=True)[1]].sum()))


def _scan(train: TokenStream, wanted: HashSet) -> np.ndarray:
    """The wanted hashes that it comes upon. A copy is followed beyond the sample, to its ends."""
    is_found = np.zeros(len(wanted.hashes), bool)
    blocks = -(-train.tokens // _BLOCK_TOKENS)
    queue = list(seen := set(_sampled_blocks(train, blocks)))
    for block in queue:
        at = wanted.find(span_hashes(train, block * _BLOCK_TOKENS, _BLOCK_TOKENS))[1]
        if np.count_nonzero(~is_found[at]) >= _SPANS_OF_A_COPY:
            beside = {max(0, block - 1), min(block + 1, blocks - 1)} - seen
            queue += beside
            seen |= beside
        is_found[at] = True
    return wanted.hashes[is_found]


def _sampled_blocks(train: TokenStream, blocks: int) -> Iterator[int]:
    samples = SCANNED_TOKENS // _BLOCK_TOKENS
    yield from ((blocks - 1) * index // samples for index in range(samples + 1))
    starts = train.starts[: -1 : 1 + len(train.shards) // _SCANNED_SHARD_STARTS]
    yield from (start // _BLOCK_TOKENS for start in starts)
