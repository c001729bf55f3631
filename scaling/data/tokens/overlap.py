"""How much of a validation set is found among training tokens, as spans of about 25 words."""

from collections.abc import Iterator
from pathlib import Path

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
_STOCK_COUNT = 3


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


def shares_found(spans: list[np.ndarray], train: TokenStream, index: Path) -> list[float]:
    """For the span hashes of each validation set, the share that training holds too.

    Those that the set itself repeats are stock phrases, and never count as found.
    """
    counted = [np.unique(hashes, return_counts=True) for hashes in spans]
    known: np.ndarray
    if index.is_file() and index.stat().st_size >= 8:
        known = np.memmap(index, "<u8", "r", shape=index.stat().st_size // 8)
        counted = [(each[each < _INDEXED_BELOW], n[each < _INDEXED_BELOW]) for each, n in counted]
    else:
        known = _scan(train, HashSet(np.unique(np.concatenate([each for each, _ in counted]))))
    shares = []
    for hashes, counts in counted:
        found = counts[find_sorted(known, hashes)[0]]
        shares.append(float(found[found < _STOCK_COUNT].sum() / max(1, counts.sum())))
    return shares


def _scan(train: TokenStream, wanted: HashSet) -> np.ndarray:
    """The wanted hashes that it comes upon. A copy is followed beyond the sample, to its ends."""
    is_found = np.zeros(len(wanted.hashes), bool)
    blocks = -(-train.tokens // _BLOCK_TOKENS)
    queue = list(seen := set(_sampled_blocks(train, blocks)))
    for block in queue:
        hashes = span_hashes(train, block * _BLOCK_TOKENS, _BLOCK_TOKENS)
        at = wanted.find(hashes)[1]
        if np.count_nonzero(~is_found[at]) > len(hashes) / 8:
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
